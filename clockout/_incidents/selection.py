"""Which tasks a listing, a grouping or a bulk action is for."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal, Self, TypedDict, get_args

from clockout._core.errors import InvalidInput
from clockout._core.limits import check_filters, check_list, check_name
from clockout._core.text import quoted
from clockout._core.times import Moment, as_datetime
from clockout._core.wording import Parameter, Wording

# `failed` takes in those that timed out, and `open` is the running and the queued.
TaskStatus = Literal["queued", "running", "completed", "failed", "timed_out", "cancelled", "open", "any"]
TASK_STATUSES: tuple[TaskStatus, ...] = get_args(TaskStatus)
OPEN: tuple[TaskStatus, ...] = ("running", "queued")

_NO_LINE = "no line"
_GROUP_LABEL = re.compile(rf"\S+ at (?:\S+:\d+|.+\.py(?::\d+)?|<.+>:\d+|{_NO_LINE})(?:, with .+)?", re.DOTALL)


class TaskFilters(TypedDict, total=False):
    status: TaskStatus | None
    task_list: str | None
    name: str | None
    error: str | None
    match: Mapping[str, Any] | None
    since: Moment | None
    until: Moment | None


def status_with_failed(status: TaskStatus | None, *, failed: bool) -> TaskStatus | None:
    """`failed` is short for that status."""
    if failed and status not in (None, "failed", "timed_out"):
        raise InvalidInput(Wording("{} contradicts {}", Parameter("failed", True), Parameter("status", status)))
    return status or ("failed" if failed else None)


@dataclass(frozen=True)
class TaskSelection:
    # Blank until a listing or an action has filled in its own default.
    statuses: tuple[TaskStatus, ...] = ()
    task_list: str | None = None
    name: str | None = None
    error: str | None = None
    # For a listing. An action takes only the statuses that are usual for it.
    is_of_any_status: bool = False
    # Each value as text, or as JSON if it is none.
    match: Mapping[str, str] = field(default_factory=dict, hash=False)
    # These are about when a task ended; or, while it is open, when it was enqueued or started.
    since: datetime | None = None
    until: datetime | None = None

    @classmethod
    def of(cls, given: TaskFilters, now: Callable[[], datetime]) -> Self:
        check_filters(given, TaskFilters.__optional_keys__, TASK_STATUSES)
        status, task_list, name = given.get("status"), given.get("task_list"), given.get("name")
        error, match = given.get("error"), given.get("match") or {}
        since, until = given.get("since"), given.get("until")
        if error is not None and not (isinstance(error, str) and error.strip()):
            raise InvalidInput(Wording("{} takes some of an error's text, not {}", Parameter("error"), quoted(error)))
        if not isinstance(match, Mapping):
            raise InvalidInput(f"match is a mapping of arguments or headers to values, not {quoted(match)}")
        texts = {check_name("what to match", key).strip(): _as_text(value) for key, value in match.items()}
        if len(texts) < len(match):
            raise InvalidInput("match has the same key twice, but for its spaces")
        return cls(
            OPEN if status == "open" else () if status in (None, "any") else (status,),
            None if task_list is None else check_list("the task list", task_list),
            None if name is None else check_name("an activity's name", name),
            error and error.strip(),
            status == "any",
            texts,
            None if since is None else as_datetime("since", since, now),
            None if until is None else as_datetime("until", until, now),
        )

    def __post_init__(self) -> None:
        if self.since and self.until and self.since > self.until:
            raise InvalidInput(
                Wording("{} is later than {}, so no task can match", Parameter("since"), Parameter("until"))
            )

    def or_else(self, *statuses: TaskStatus) -> Self:
        return self if self.statuses else replace(self, statuses=statuses)

    def for_listing(self, group_by: str | None = None) -> Self:
        if self.is_of_any_status:
            with_errors = self.or_else(*OPEN, "failed", "cancelled")
            return (
                with_errors if self.error or group_by == "error" else self.or_else(*with_errors.statuses, "completed")
            )
        if self.error:
            return self.or_else("failed", *OPEN)
        return self.or_else("failed") if group_by == "error" else self.or_else(*OPEN)

    def has_status(self, status: str) -> bool:
        return status in self.statuses or (status == "timed_out" and "failed" in self.statuses)

    def has_error(self, type: str, message: str, line: str) -> bool:
        return self.error is None or (bool(type) and _is_error(self.error, type, message, line))

    @property
    def needs_text_of_errors(self) -> bool:
        """A reader with no key sees every sealed error as one with no line, and may ask for such a group."""
        return self.error is not None and not re.fullmatch(rf"\S+ at {_NO_LINE}", self.error)


def error_filter_for(label: str, seen_under: str | None) -> str:
    """What takes exactly the tasks of a group, if only those that passed an error filter were counted."""
    if seen_under is None or seen_under.startswith(f"{label}, with ") or seen_under == label:
        return seen_under or label
    return f"{label}, with {seen_under}"


def _is_error(wanted: str, type: str, message: str, line: str) -> bool:
    """Some of its text, in any case; or the label of its group, as in `KeyError at shop.py:12`; or both.

    A label with no line number stands for the whole file.
    """
    for label in (f"{type} at {line or _NO_LINE}", f"{type} at {line.rpartition(':')[0] or _NO_LINE}"):
        if wanted == label:
            return True
        if wanted.startswith(start := f"{label}, with "):
            return _is_error(wanted.removeprefix(start), type, message, line)
    return not _GROUP_LABEL.fullmatch(wanted) and wanted.casefold() in f"{type}: {message}".casefold()


def _as_text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, default=str).removeprefix('"').removesuffix('"')
    return text.strip(" ").encode(errors="replace").decode()
