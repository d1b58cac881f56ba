"""The status of a task or run, as words and as a JSON document."""

from typing import Any

from clockout._cli.values import plain
from clockout._core.models import RunInfo, TaskInfo
from clockout._core.text import inert
from clockout._values.failures import readable_error
from clockout._values.notes import json_form


def summary(found: TaskInfo | RunInfo) -> str:
    return f"{found.error['type']}: {found.error['message']}" if found.error else found.note or ""


def error_lines(error: dict[str, Any]) -> list[str]:
    """An error with its traceback. It is indented, so that no message in it can pass for a line of the command's."""
    text, message = error["traceback"], error["message"]
    if not (text and error["type"] in text):
        text = f"{text}\n{error['type']}: {message}"
    text = text.replace(f": {message}", f": {inert(message)}")
    return [f"  {line}" for line in text.strip("\n").split("\n")]


def document(found: TaskInfo | RunInfo) -> dict[str, Any]:
    kind = "run" if isinstance(found, RunInfo) else "task"
    return {**plain(found), "result": json_form(found.result), "error": readable_error(found.error), "kind": kind}
