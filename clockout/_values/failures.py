"""The stored form of an error: `{"type", "message", "traceback"}`, with `"details"` when there are any."""

import base64
import functools
import os
import re
import traceback
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

from clockout._core import errors
from clockout._core.limits import MAX_MESSAGE, MAX_NAME, MAX_TRACEBACK
from clockout._core.text import redact, shorten
from clockout._values.envelopes import COMPRESSED
from clockout._values.notes import json_form, value_or_form

_OURS = (os.path.dirname(os.path.dirname(__file__)) + os.sep, "<")
_STANDARD = os.path.dirname(os.__file__) + os.sep
_NOT_THE_USERS = ("asyncio", "importlib", "click", "bin")
_WORTH_COMPRESSING = 400
_LINE = re.compile(r'File "([^"\n]*)", line (\d+)')
_TIMEOUTS = {
    kind.__name__: kind
    for kind in (
        errors.ScheduleToStartTimeout,
        errors.StartToCloseTimeout,
        errors.ScheduleToCloseTimeout,
        errors.HeartbeatTimeout,
    )
}


def record(type: str, message: str, trace: str = "", details: Any = None) -> dict[str, Any]:
    """Build a stored error, bounded in size and free of passwords."""
    error = {"type": shorten(type, MAX_NAME), "message": shorten(redact(message), MAX_MESSAGE)}
    error["traceback"] = shorten(redact(trace), MAX_TRACEBACK)
    return error if details is None else {**error, "details": details}


def compressed(error: Mapping[str, Any]) -> Mapping[str, Any]:
    """A traceback is most of a failed task, and shrinks to a third or less. `expanded` undoes this.

    It becomes `$zlib:<file>:<line>:<base64>`, so that a search can still say where the error was raised.
    """
    if len(trace := error["traceback"]) < _WORTH_COMPRESSING and not trace.startswith(COMPRESSED):
        return error
    data = base64.b64encode(zlib.compress(trace.encode(), 3)).decode()
    return {**error, "traceback": f"{COMPRESSED}{_line_in_text(trace)}:{data}"}


def expanded(trace: str) -> str:
    if not trace.startswith(COMPRESSED):
        return trace
    try:
        data = base64.b64decode(trace.rpartition(":")[2], validate=True)
        return zlib.decompress(data).decode()
    except (ValueError, zlib.error):
        return trace


def line_to_blame(trace: str) -> str:
    """The last line of a stored traceback that is not a library's, or else its very last. examine.lua agrees."""
    return trace.removeprefix(COMPRESSED).rpartition(":")[0] if trace.startswith(COMPRESSED) else _line_in_text(trace)


def _line_in_text(trace: str) -> str:
    lines = _LINE.findall(trace)
    own = [it for it in lines if "-packages/" not in it[0] and "/lib/python" not in it[0]] or lines
    return f"{own[-1][0].rpartition('/')[2]}:{own[-1][1]}" if own else ""


def users_line(frames: Iterable[traceback.FrameSummary]) -> str:
    """The last of these lines that is the user's own, as `file:line`."""
    lines = [f"{frame.filename}:{frame.lineno}" for frame in frames if is_users(frame.filename)]
    return lines[-1] if lines else ""


@functools.lru_cache(maxsize=1024)
def is_users(file: str) -> bool:
    return (
        not file.startswith(_OURS)
        and (is_installed(file) or not file.startswith(_STANDARD))
        and f"{os.sep}clockout_worker{os.sep}" not in file
        and os.path.basename(os.path.dirname(file)) not in _NOT_THE_USERS
    )


def is_installed(file: str) -> bool:
    return f"{os.sep}site-packages{os.sep}" in file or f"{os.sep}dist-packages{os.sep}" in file


def rebuild(status: str, error: Mapping[str, Any] | None, *, run: bool) -> errors.Failure:
    """The exception for a task or run that ended as `failed`, `timed_out`, `cancelled` or `terminated`."""
    error = error or {}
    kind: type[errors.Failure]
    if status == "cancelled":
        kind = errors.Cancelled
    elif status == "terminated":
        kind = errors.Terminated
    elif status == "timed_out":
        kind = errors.WorkflowTimedOut if run else _TIMEOUTS.get(error.get("type", ""), errors.ActivityTimedOut)
    else:
        kind = errors.WorkflowFailed if run else errors.ActivityFailed
    return kind(
        error.get("message", status.replace("_", " ")),
        type=error.get("type", ""),
        traceback=error.get("traceback", ""),
        details=value_or_form(error.get("details")),
    )


def readable_error(error: dict[str, Any] | None) -> dict[str, Any] | None:
    """A stored error, with its details in their JSON form."""
    return {**error, "details": json_form(error["details"])} if error and "details" in error else error


def with_note(failure: errors.Failure) -> errors.Failure:
    """For raising to a client, whose own traceback does not show the cause."""
    if failure.traceback:
        failure.add_note(f"\nOn the worker:\n{failure.traceback}")
    return failure


def type_of(error: BaseException) -> str:
    name = type(error).__name__
    return text_of(attribute_of(error, "type", name)) if issubclass(type(error), errors.Failure) else name


def text_of(value: object) -> str:
    try:
        return str.__str__(value.__name__ if issubclass(type(value), type) else str(value))  # type: ignore[attr-defined]
    except BaseException:
        return "(its __str__ raised)"


def attribute_of(error: BaseException, name: str, otherwise: object) -> Any:
    """A subclass of `Failure` may never have called its `__init__`."""
    try:
        return getattr(error, name)
    except BaseException:
        return otherwise
