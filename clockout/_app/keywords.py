"""The options of activities and workflows. Each is declared once, here, with its default and its check.

Only the options that were given are stored, so the defaults are part of the stored format.
"""

import copy
import functools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, TypedDict, get_args

from clockout._app import flow
from clockout._app.flow import Batch, By, Limit, Rate, Unique
from clockout._app.headers import check_headers
from clockout._app.retry import Retry, dump_retry, load_retry
from clockout._core.errors import InvalidInput
from clockout._core.limits import (
    FAILURES_KEPT,
    RESULTS_KEPT,
    Duration,
    check_list,
    check_new_id,
    check_number,
    check_tags,
    millis,
    optional_seconds,
    seconds,
)
from clockout._core.text import quoted

ChildPolicy = Literal["terminate", "request_cancel", "abandon"]
OnCancel = Literal["request", "wait"]
IfOpen = Literal["refuse", "join", "terminate"]
IfFailed = Literal["return", "retry"]
IfClosed = Literal["replace", "refuse", "join"]

_WEEK = 7 * 86400.0
_LAST_YEAR = 2200


@dataclass(frozen=True)
class Option:
    default: Any
    # Takes the option's name and the value given. Returns its JSON form, or raises `InvalidInput`.
    check: Callable[[str, Any], Any]
    # If Lua uses the option, this makes the text that it reads as `spec.options.<name>`. None arrives as nil.
    for_scripts: Callable[[Any], str | None] | None = None
    # Whether it is stored with each task, for the worker to read as `claim.options.<name>`.
    # A function decides that by the value.
    for_workers: bool | Callable[[Any], bool] = False
    # Turns the JSON form back into what a user would give.
    as_given: Callable[[Any], Any] = copy.deepcopy

    def is_for_workers(self, value: Any) -> bool:
        return self.for_workers(value) if callable(self.for_workers) else self.for_workers


def _retention(name: str, value: Duration) -> float:
    return seconds(name, value, zero=True)


def _delay(name: str, value: Duration | None) -> float | None:
    if isinstance(value, datetime):
        raise InvalidInput(f"{name} must be a number of seconds or a timedelta. For a datetime, use run_at")
    return optional_seconds(name, value, zero=True)


def _moment(name: str, value: object) -> float | None:
    if value is None:
        return None
    if not isinstance(value, datetime) or value.utcoffset() is None:
        raise InvalidInput(f"{name} must be a datetime with a time zone, not {quoted(value)}")
    if value.year > _LAST_YEAR:
        raise InvalidInput(f"{name} must be in the year {_LAST_YEAR} or before")
    return max(value.timestamp(), 1)


def _as_datetime(moment: float | None) -> datetime | None:
    return None if moment is None else datetime.fromtimestamp(moment, UTC)


def _switch(_: str, value: object) -> bool:
    return bool(value)


def _slots(name: str, value: int) -> int:
    check_number(name, value, 1)
    return value


def _id(_: str, value: str | None) -> str | None:
    return None if value is None else check_new_id(value)


def _retry(_: str, value: object) -> dict[str, Any] | None:
    if value is None:
        return None
    if not isinstance(value, Retry):
        raise InvalidInput(f"retry must be a clockout.Retry, such as Retry(attempts=3), not {quoted(value)}")
    return dump_retry(value)


def _choice(kind: Any) -> Callable[[str, object], object]:
    def check(name: str, value: object) -> object:
        if value not in (choices := get_args(kind)):
            raise InvalidInput(
                f"{name} is {', '.join(map(repr, choices[:-1]))} or {choices[-1]!r}, not {quoted(value)}"
            )
        return value

    return check


def _signal(_: str, value: object) -> dict[str, Any] | None:
    from clockout._values import message_payloads  # It brings pydantic.

    if value is None:
        return None
    if not isinstance(value, tuple | list) or len(value) not in (2, 3):
        raise InvalidInput(f"signal must be (name, payload) or (name, payload, id), not {quoted(value)}")
    return message_payloads.signal(*value)


def _as_signal(signal: Mapping[str, Any] | None) -> tuple[Any, ...] | None:
    return None if signal is None else tuple(signal[key] for key in ("name", "payload", "signal_id") if key in signal)


def _as_millis(duration: float | None) -> str | None:
    return str(millis(duration)) if duration else None


def whole_seconds(retention: float) -> str:
    """Whoever is waiting needs at least one."""
    return str(max(math.ceil(retention), 1))


def _as_switch(value: bool) -> str | None:
    return "1" if value else None


def _is_turned_off(value: object) -> bool:
    """A task lists the options of flow control that it has. Only that it was turned off must be stored."""
    return value is None


def _rule(kind: type[flow.Rule]) -> Option:
    check, load = functools.partial(flow.check_rule, kind), functools.partial(flow.load_rule, kind)
    return Option(None, check, for_workers=_is_turned_off, as_given=load)


_ON_CANCEL = _choice(OnCancel)
_HEADERS = Option(None, check_headers, for_workers=True)
_PRIORITY = Option(0, flow.check_priority)
_BY = Option(None, flow.check_by, for_workers=_is_turned_off, as_given=flow.load_by)


class OptionsOfAnyActivity(TypedDict, total=False):
    """For `App(defaults=...)`."""

    task_list: Annotated[str, Option("default", check_list)]
    retry: Annotated[Retry | None, Option(None, _retry, for_workers=True, as_given=load_retry)]
    schedule_to_start: Annotated[Duration | None, Option(None, optional_seconds, for_workers=True)]
    start_to_close: Annotated[Duration | None, Option(3600.0, optional_seconds, for_workers=True)]
    schedule_to_close: Annotated[Duration | None, Option(None, optional_seconds, for_workers=True)]
    heartbeat_timeout: Annotated[Duration | None, Option(None, optional_seconds, for_workers=True)]
    keep_result: Annotated[Duration, Option(float(RESULTS_KEPT), _retention)]
    keep_failure: Annotated[Duration, Option(float(FAILURES_KEPT), _retention)]
    priority: Annotated[int, _PRIORITY]
    fair_by: Annotated[By | None, _BY]
    ordered_by: Annotated[By | None, _BY]
    limit: Annotated[Limit | None, _rule(Limit)]
    rate: Annotated[Rate | None, _rule(Rate)]
    unique: Annotated[Unique | None, _rule(Unique)]
    on_cancel: Annotated[OnCancel, Option("request", _ON_CANCEL)]
    input_may_change: Annotated[bool, Option(False, _switch)]


class ActivityKeywords(OptionsOfAnyActivity, total=False):
    """For `@app.activity`."""

    batch: Annotated[Batch | None, Option(None, flow.check_batch, as_given=flow.load_batch)]
    slots: Annotated[int, Option(1, _slots)]


class TaskKeywords(OptionsOfAnyActivity, total=False):
    """For `activity.options`."""

    id: Annotated[str | None, Option(None, _id)]
    delay: Annotated[Duration | None, Option(None, _delay, for_scripts=_as_millis)]
    at_front: Annotated[bool, Option(False, _switch, for_scripts=_as_switch)]
    run_at: Annotated[datetime | None, Option(None, _moment, for_scripts=_as_millis, as_given=_as_datetime)]
    headers: Annotated[Mapping[str, str] | None, _HEADERS]
    if_failed: Annotated[IfFailed, Option("return", _choice(IfFailed), for_scripts=str)]
    on_commit: Annotated[bool, Option(True, _switch)]


class WorkflowKeywords(TypedDict, total=False):
    """For `@app.workflow`."""

    decider_list: Annotated[str, Option("default", check_list, for_scripts=str)]
    timeout: Annotated[Duration | None, Option(None, optional_seconds, for_scripts=_as_millis)]
    keep_history: Annotated[Duration, Option(_WEEK, _retention, for_scripts=whole_seconds)]
    priority: Annotated[int, _PRIORITY]
    retry: Annotated[Retry | None, Option(None, _retry, as_given=load_retry)]
    tags: Annotated[Iterable[str], Option([], check_tags, for_scripts="\n".join)]
    on_cancel: Annotated[OnCancel, Option("request", _ON_CANCEL)]
    input_may_change: Annotated[bool, Option(False, _switch)]


class RunKeywords(WorkflowKeywords, total=False):
    """For `workflow.options`."""

    id: Annotated[str | None, Option(None, _id)]
    child_policy: Annotated[ChildPolicy, Option("terminate", _choice(ChildPolicy), for_scripts=str)]
    headers: Annotated[Mapping[str, str] | None, _HEADERS]
    delay: Annotated[Duration | None, Option(None, _delay, for_scripts=_as_millis)]
    run_at: Annotated[datetime | None, Option(None, _moment, _as_millis, as_given=_as_datetime)]
    on_commit: Annotated[bool, Option(True, _switch)]
    if_open: Annotated[IfOpen, Option("refuse", _choice(IfOpen), for_scripts=str)]
    if_closed: Annotated[IfClosed, Option("replace", _choice(IfClosed), for_scripts=str)]
    signal: Annotated[tuple[str, Any] | tuple[str, Any, str] | None, Option(None, _signal, as_given=_as_signal)]
