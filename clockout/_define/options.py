"""The options of activities and workflows, checked where they are written."""

import dataclasses
import random
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self, TypedDict

from clockout._core.errors import Failure, InvalidInput
from clockout._core.limits import MAX_DURATION, Duration, check_id, check_list, seconds
from clockout._core.text import quoted, suggest

ChildPolicy = Literal["terminate", "request_cancel", "abandon"]

_WEEK = 7 * 86400.0


@dataclass(frozen=True, init=False)
class Retry:
    """How often, and how soon, a failed or timed-out activity is run again.

    `attempts` counts the first run. The wait starts at `delay` and is multiplied by `backoff` each time, up to
    `max_delay` (by default 5 minutes, or 10 times `delay` if that is more). Jitter then takes up to a quarter off.
    Errors in `never` (classes or their names) end the task at once.
    """

    attempts: int
    delay: float
    backoff: float
    max_delay: float
    never: tuple[str, ...]

    def __init__(
        self,
        attempts: int = 3,
        *,
        delay: Duration = 1,
        backoff: float = 2,
        max_delay: Duration | None = None,
        never: Iterable[type[BaseException] | str] = (),
    ) -> None:
        if isinstance(attempts, bool) or not isinstance(attempts, int) or attempts < 1:
            raise InvalidInput(f"Retry's attempts must be a whole number from 1 up, not {quoted(attempts)}")
        if not isinstance(backoff, int | float) or not 1 <= backoff <= 1000:
            raise InvalidInput(f"Retry's backoff must be a factor from 1 to 1000, not {quoted(backoff)}")
        kinds = [never] if isinstance(never, str | type) else list(never)
        if not all(isinstance(kind, str | type) for kind in kinds):
            raise InvalidInput(f"Retry's never takes exception classes or their names, not {quoted(kinds)}")
        first = seconds("Retry's delay", delay, zero=True)
        longest = min(max(300, 10 * first), MAX_DURATION) if max_delay is None else max_delay
        vars(self).update(
            attempts=attempts,
            delay=first,
            backoff=backoff,
            max_delay=seconds("Retry's max_delay", longest, zero=True),
            never=tuple(kind if isinstance(kind, str) else kind.__name__ for kind in kinds),
        )


def retry_wait(retry: Retry | None, attempt: int, error: BaseException) -> float | None:
    """The seconds until the next attempt, now that `attempt` ended in `error`. None when there is to be none."""
    if retry is None or attempt >= retry.attempts:
        return None
    names = {kind.__name__ for kind in type(error).__mro__}
    if isinstance(error, Failure):
        names.add(str(error.type))
    if names.intersection(retry.never):
        return None
    try:
        wait = min(retry.delay * float(retry.backoff) ** (attempt - 1), retry.max_delay)
    except OverflowError:
        wait = retry.max_delay if retry.delay else 0
    return wait * _jitter.uniform(0.75, 1)


_jitter = random.SystemRandom()  # Unmoved by a task's `random.seed`, and different in every forked child.


class ActivityKeywords(TypedDict, total=False):
    task_list: str
    retry: Retry | None
    schedule_to_start: Duration | None
    start_to_close: Duration | None
    schedule_to_close: Duration | None
    heartbeat_timeout: Duration | None
    keep_result: Duration
    keep_failure: Duration


class TaskKeywords(ActivityKeywords, total=False):
    id: str | None
    delay: Duration | None
    at_front: bool


class WorkflowKeywords(TypedDict, total=False):
    decider_list: str
    timeout: Duration | None
    keep_history: Duration


class RunKeywords(WorkflowKeywords, total=False):
    id: str | None
    child_policy: ChildPolicy


def check_options(given: Mapping[str, Any], allowed: Iterable[str]) -> dict[str, Any]:
    """The options in their JSON form, with every duration in seconds."""
    for name in given.keys() - set(allowed):
        raise InvalidInput(f"there is no option {name!r} here.{suggest(name, allowed)}")
    return {name: _check(name, value) for name, value in given.items()}


def _check(name: str, value: Any) -> Any:
    if name in ("task_list", "decider_list"):
        return check_list(name, value)
    if name in ("keep_result", "keep_failure", "keep_history"):
        return seconds(name, value, zero=True)
    if name == "at_front":
        return bool(value)
    if name == "child_policy":
        if value not in ("terminate", "request_cancel", "abandon"):
            raise InvalidInput(f"child_policy is 'terminate', 'request_cancel' or 'abandon', not {quoted(value)}")
        return value
    if value is None:
        return None
    if name == "id":
        return check_id(value)
    if name == "retry":
        if not isinstance(value, Retry):
            raise InvalidInput(f"retry must be a clockout.Retry, such as Retry(attempts=3), not {quoted(value)}")
        return {**dataclasses.asdict(value), "never": list(value.never)}
    return seconds(name, value, zero=name == "delay")


@dataclass(frozen=True)
class _Options:
    """Options with their defaults. Only what was given is stored, so the defaults are part of the stored format."""

    @classmethod
    def load(cls, stored: Mapping[str, Any]) -> Self:
        """From the JSON form. Options of a later release are passed over, so that a rolling deploy fails nothing."""
        return cls(**{name: value for name, value in stored.items() if name in cls.__dataclass_fields__})


@dataclass(frozen=True)
class TaskOptions(_Options):
    task_list: str = "default"
    retry: Mapping[str, Any] | None = None
    schedule_to_start: float | None = None
    start_to_close: float | None = 3600.0
    schedule_to_close: float | None = None
    heartbeat_timeout: float | None = None
    keep_result: float = 600.0
    keep_failure: float = _WEEK
    id: str | None = None
    delay: float | None = None
    at_front: bool = False

    @cached_property
    def retry_policy(self) -> Retry | None:
        if self.retry is None:
            return None
        return Retry(**{name: value for name, value in self.retry.items() if name in Retry.__dataclass_fields__})


@dataclass(frozen=True)
class RunOptions(_Options):
    decider_list: str = "default"
    timeout: float | None = None
    keep_history: float = _WEEK
    id: str | None = None
    child_policy: ChildPolicy = "terminate"
