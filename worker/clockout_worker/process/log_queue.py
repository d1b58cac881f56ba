"""Handing Clockout's log records to the app's handlers on a thread of their own, since a handler may block or raise."""

import contextlib
import contextvars
import logging
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator

from clockout._core.errors import Shortage
from clockout._core.threads import spawn
from clockout_worker.logs.records import logger_named

_MOST_HELD = 10_000
_STUCK_AFTER = 1.0
# Its records are the user's own, made in a decider, which has a watchdog.
_NOT_QUEUED = "clockout.workflow"


class _LogQueue(logging.Filter):
    """As a logger's filter, it takes the record away, and calls the logger's handlers with it later."""

    def __init__(self) -> None:
        super().__init__()
        self._own_handler: logging.Handler | None = None
        self.reset()

    def reset(self) -> None:
        self.records_dropped = 0
        self._takes_all = self._has_thread = False
        self._changed = threading.Condition()
        self._held: deque[tuple[logging.LogRecord, contextvars.Context]] = deque()
        self._last_progress = 0.0

    def start(self, own_handler: logging.Handler) -> None:
        """In the supervisor, where every record is queued. A child queues only those that may block."""
        self._start_thread()
        self._takes_all = True
        self.start_in_child(own_handler)

    def start_in_child(self, own_handler: logging.Handler) -> None:
        """A fork needs no such call."""
        self._own_handler = own_handler
        for name in list(logging.root.manager.loggerDict):
            if name.startswith("clockout.") and name != _NOT_QUEUED:
                logging.getLogger(name).addFilter(self)

    def filter(self, record: logging.LogRecord) -> bool:
        if not (self._takes_all or _may_block(logger_named(record.name), self._own_handler)):
            return True
        with self._changed:
            try:
                self._start_thread()
            except Shortage:
                return True
            if len(self._held) >= _MOST_HELD and not self._changed.wait_for(self._has_room, self._patience()):
                self.records_dropped += 1
                return False
            if not self._held:
                self._last_progress = time.monotonic()
            self._held.append((record, contextvars.copy_context()))
            self._changed.notify_all()
        return False

    @contextlib.contextmanager
    def emptied(self, timeout: float) -> Iterator[bool]:
        """Wait for the handlers, unless they are stuck, and give them nothing more meanwhile. Says if they are done."""
        until = time.monotonic() + timeout
        with self._changed:
            while self._held and (wait := min(self._patience(), until - time.monotonic())) > 0:
                self._changed.wait(wait)
            yield not self._held

    def flush(self, timeout: float) -> bool:
        with self.emptied(timeout) as is_empty:
            return is_empty

    def _has_room(self) -> bool:
        return len(self._held) < _MOST_HELD

    def _patience(self) -> float:
        return max(self._last_progress + _STUCK_AFTER - time.monotonic(), 0)

    def _start_thread(self) -> None:
        if not self._has_thread:
            spawn("log", self._serve)
            self._has_thread = True

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._held)
                record, context = self._held[0]
            with contextlib.suppress(BaseException):  # There is nowhere to report it.
                context.run(logging.getLogger(record.name).callHandlers, record)
            with self._changed:
                self._held.popleft()
                self._last_progress = time.monotonic()
                self._changed.notify_all()


def _may_block(first: logging.Logger, own_handler: logging.Handler | None) -> bool:
    """Whether a record would reach any handler but those for stdout and stderr, which `output` keeps from blocking."""
    logger: logging.Logger | None = first
    while logger:
        for handler in logger.handlers:
            is_console = type(handler) is logging.StreamHandler and handler.stream in (sys.__stdout__, sys.__stderr__)
            if not (is_console or handler is own_handler or type(handler) is logging.NullHandler):
                return True
        logger = logger.parent if logger.propagate else None
    return False


LOG_QUEUE = _LogQueue()
os.register_at_fork(after_in_child=LOG_QUEUE.reset)
