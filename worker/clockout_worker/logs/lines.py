"""Our own format for a record: text or JSON, which hides passwords and can do nothing to a terminal."""

import functools
import json
import logging
from datetime import UTC, datetime
from typing import Any

from clockout._core.limits import MAX_TRACEBACK
from clockout._core.text import inert, redact, shorten
from clockout._values.failures import text_of
from clockout._values.stored_errors import traceback_of
from clockout_worker.logs.records import FIELDS, ids_as_text

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime", *FIELDS}


class Formatter(logging.Formatter):
    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        found = vars(record)
        ids = ids_as_text(found.get("task_id"), found.get("run_id"))
        # Our own lines about a task end in its ids, for the sake of other formats.
        message = redact(record.getMessage().removesuffix(ids))
        trace = record.stack_info or ""
        if record.exc_info and record.exc_info[1] is not None:
            trace = traceback_of(record.exc_info[1])
        trace = trace and shorten(redact(trace.rstrip("\n")), MAX_TRACEBACK)
        if self._as_json:
            when, fields = datetime.fromtimestamp(record.created, UTC), {name: found.get(name) for name in FIELDS}
            own = {"time": when.isoformat(), "level": record.levelname, "logger": record.name, **fields}
            own |= {"message": message, **({"traceback": trace} if trace else {})}
            extra = {str(name): value for name, value in found.items() if name not in _STANDARD}
            named = {f"extra_{name}" if name in own else name: value for name, value in extra.items()}
            return json.dumps({name: _plain(value) for name, value in (own | named).items() if name[:1] != "_"})
        line = f"{_local_time(int(record.created))} {record.levelname:<7} {found.get('worker')}: {message}{ids}"
        line = line if line.isprintable() else inert(line)
        return "\n    ".join([line, *inert(trace.rstrip(), lines=True).split("\n")]) if trace else line


@functools.lru_cache(maxsize=1)
def _local_time(second: int) -> str:
    return f"{datetime.fromtimestamp(second):%Y-%m-%d %H:%M:%S}"


def _plain(value: object) -> Any:
    """What JSON cannot hold becomes text."""
    if value is None or type(value) in (int, bool):
        return value
    if type(value) is str:
        return redact(value)
    try:
        return json.loads(redact(json.dumps(value, default=text_of, allow_nan=False)))
    except Exception:
        return redact(text_of(value))
