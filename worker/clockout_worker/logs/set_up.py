"""Our handler is a default. Whatever the app does with `logging` takes effect, and never silences the worker."""

import functools
import io
import logging
import os
import sys
from typing import Any

from clockout_worker.logs import records
from clockout_worker.logs.held_back import queue_listeners
from clockout_worker.logs.lines import Formatter


class Handler(logging.Handler):
    """Writes each record to stderr in one call, unbuffered, so that a fork finds no lock held and no half line."""

    def emit(self, record: logging.LogRecord) -> None:
        if _is_shown_by_the_app(record):
            return
        try:
            line = (self.format(record) + "\n").encode(errors="backslashreplace")
        except Exception:
            self.handleError(record)
            return
        try:
            while line:
                line = line[os.write(2, line) :]
        except OSError:  # A closed stderr must not stop a drain.
            pass


class _NeverDisabled(logging.Logger):
    """`dictConfig` and `fileConfig` disable every logger that is already there, unless they are told not to."""

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, False if name == "disabled" else value)


class Logs:
    """Make it before the app is imported. `level` is None unless a flag gave one."""

    def __init__(self, *, as_json: bool, level: int | None, quiet: bool) -> None:
        self._as_json, self._level, self._quiet = as_json, level, quiet
        self.handler = logging.lastResort = Handler()
        self.handler.setFormatter(Formatter(as_json=as_json))
        logging.root.addHandler(self.handler)
        logging.root.setLevel(max(level or 0, logging.INFO))
        logging.captureWarnings(True)
        for name in ("rq.worker", "rq.job"):  # They would repeat our line for each task.
            logging.getLogger(name).setLevel(max(level or 0, logging.WARNING))
        records.add_fields_to_every_record()
        self._let_basic_config_work()
        self.apply_flags()
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True)

    def apply_flags(self) -> None:
        """Again after the app has had its say, since a flag wins."""
        if self._level:
            logging.getLogger("clockout").setLevel(self._level)
        if self._quiet:
            logging.getLogger("clockout.task").setLevel(max(self._level or 0, logging.WARNING))
        loggers = [it for it in list(logging.root.manager.loggerDict.values()) if isinstance(it, logging.Logger)]
        for logger in (logging.root, *loggers):
            if logger.name.partition(".")[0] == "clockout" and type(logger) is logging.Logger:
                logger.__class__, logger.disabled = _NeverDisabled, False
            for handler in logger.handlers if self._as_json else ():
                if _is_console(handler) and _is_plain(handler.formatter):
                    handler.setFormatter(self.handler.formatter)

    def _let_basic_config_work(self) -> None:
        """It does nothing if the root has a handler. But without one, a bare `logging.info` would call it."""
        basic_config = logging.basicConfig

        @functools.wraps(basic_config)
        def in_place_of_ours(**options: Any) -> None:
            is_only_ours = logging.root.handlers == [self.handler]
            if is_only_ours and options.keys() <= {"level", "force"}:
                logging.root.setLevel(options.get("level") or logging.root.level)
                return
            if is_only_ours:
                logging.root.removeHandler(self.handler)
            basic_config(**options)
            if self._as_json:  # Whoever reads that must go on getting it, though the app now has a file too.
                logging.root.addHandler(self.handler)
            self.apply_flags()

        logging.basicConfig = in_place_of_ours


def _is_plain(formatter: logging.Formatter | None) -> bool:
    """One of another class may well write JSON already, as structlog's can."""
    return formatter is None or type(formatter) is logging.Formatter


def _is_console(handler: logging.Handler) -> bool:
    streams = (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)
    return isinstance(handler, logging.StreamHandler) and handler.stream in streams


def _leads_to_console(handler: logging.Handler) -> bool:
    """Perhaps by way of a `MemoryHandler`'s target, or a `QueueHandler`'s listener."""
    if isinstance(target := getattr(handler, "target", None), logging.Handler):
        return _leads_to_console(target)
    if (queue := getattr(handler, "queue", None)) is not None:
        return any(
            _is_console(it) for listener in queue_listeners() if listener.queue is queue for it in listener.handlers
        )
    return _is_console(handler)


def _is_shown_by_the_app(record: logging.LogRecord) -> bool:
    """What a filter on the root's handler drops is meant to stay hidden. Django's own filters its logger by DEBUG."""
    logger: logging.Logger | None = records.logger_named(record.name)
    while logger:
        for handler in logger.handlers:
            would_show = type(handler) is not Handler and _leads_to_console(handler) and record.levelno >= handler.level
            if would_show and (logger is logging.root or handler.filter(record)):
                return True
        logger = logger.parent if logger.propagate else None
    return False
