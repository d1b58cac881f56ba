"""Log lines, as text or JSON, that carry the worker, task and run ids and can do nothing to a terminal."""

import contextlib
import json
import logging
import os
from datetime import UTC, datetime

from clockout._core.limits import MAX_TRACEBACK
from clockout._core.text import inert, redact, shorten
from clockout._define.stored_errors import traceback_of
from clockout._execute.attempt import current


class Handler(logging.Handler):
    """Writes each record to stderr in one call, unbuffered, so that a fork finds no lock held and no half line."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json
        self.worker = ""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            line = (self.format(record) + "\n").encode(errors="backslashreplace")
        except Exception:
            self.handleError(record)
            return
        with contextlib.suppress(OSError):  # A closed stderr must not stop a drain.
            while line:
                line = line[os.write(2, line) :]

    def format(self, record: logging.LogRecord) -> str:
        attempt = current.get()
        ids = {
            "task_id": getattr(record, "task_id", attempt and attempt.id),
            "run_id": getattr(record, "run_id", attempt and attempt.run_id),
        }
        message = redact(record.getMessage())
        trace = getattr(record, "trace", "")
        if record.exc_info and record.exc_info[1] is not None:
            trace = shorten(redact(traceback_of(record.exc_info[1]).rstrip("\n")), MAX_TRACEBACK)
        when = datetime.fromtimestamp(record.created, UTC)
        if self._as_json:
            fields = {"time": when.isoformat(), "level": record.levelname, "logger": record.name, "worker": self.worker}
            return json.dumps({**fields, **ids, "message": message, **({"traceback": trace} if trace else {})})
        tags = "".join(f" {key[:-3]}={value}" for key, value in ids.items() if value)
        line = inert(f"{when.astimezone():%Y-%m-%d %H:%M:%S} {record.levelname:<7} {self.worker}: {message}{tags}")
        return line + "".join(f"\n    {part}" for part in inert(trace.rstrip(), lines=True).split("\n") if trace)


def set_up(*, as_json: bool, level: int, quiet: bool) -> Handler:
    handler = Handler(as_json)
    logging.basicConfig(level=max(level, logging.INFO), handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("clockout").setLevel(level)
    if quiet:
        logging.getLogger("clockout.task").setLevel(max(level, logging.WARNING))
    for name in ("rq.worker", "rq.job"):  # They would repeat our line for each task.
        logging.getLogger(name).setLevel(max(level, logging.WARNING))
    return handler
