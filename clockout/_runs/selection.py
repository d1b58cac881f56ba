"""Which runs a listing, a count or a bulk action is for, and how far a listing has come."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, NamedTuple, Self, TypedDict

from clockout._core.errors import InvalidInput
from clockout._core.limits import check_filters, check_name, check_tags
from clockout._core.models import RUN_STATUSES, RunInfo, RunStatus
from clockout._core.text import quoted
from clockout._core.times import Moment, as_datetime
from clockout._core.wording import Parameter, Wording


class Cursor(NamedTuple):
    started: int
    # The last one listed of those that started together. Blank once they all have been.
    id: str = ""

    @property
    def shown(self) -> int | str:
        return f"{self.started}:{self.id}" if self.id else self.started

    @classmethod
    def parse(cls, shown: int | str) -> Self:
        started, _, id = str(shown).partition(":")
        if not (started.isascii() and started.isdecimal() and len(started) < 30):
            wrong = "{} takes the cursor that the last page gave, not {}"
            raise InvalidInput(Wording(wrong, Parameter("before"), quoted(shown)))
        return cls(int(started), id)


RunFilter = RunStatus | Literal["stuck"]

_EPOCH = datetime.fromtimestamp(0, UTC)
_NEVER = 2**53
ANY_SIGNAL = "*"


class RunFilters(TypedDict, total=False):
    status: RunFilter | None
    name: str | None
    tags: Iterable[str] | None
    since: Moment | None
    until: Moment | None
    waits_for_signal: bool | str | None


@dataclass(frozen=True)
class RunSelection:
    status: RunFilter | None = None
    name: str | None = None
    # It must have them all.
    tags: tuple[str, ...] = ()
    # The first and the last microsecond in which it may have started.
    first: int = 0
    last: int = _NEVER
    # The name of one that it must be waiting for, or `ANY_SIGNAL`.
    signal: str | None = None

    @classmethod
    def of(cls, given: RunFilters, now: Callable[[], datetime]) -> Self:
        check_filters(given, RunFilters.__optional_keys__, [*RUN_STATUSES, "stuck"])
        name, since, until = given.get("name"), given.get("since"), given.get("until")
        return cls(
            given.get("status"),
            None if name is None else check_name("a workflow's name", name),
            tuple(check_tags("tags", given.get("tags"))),
            0 if since is None else _microsecond("since", since, now),
            _NEVER if until is None else _microsecond("until", until, now) - 1,
            _signal(given),
        )

    def for_action(self) -> Self:
        """One that changes runs must say which, and takes only open ones unless it names a status."""
        if self == RunSelection():
            raise InvalidInput("say which runs: by their status, their workflow, a tag or a time")
        return replace(self, status=self.status or "running")

    @property
    def statuses(self) -> tuple[RunStatus, ...]:
        if self.status == "stuck" or self.signal:
            return ("running",)
        return RUN_STATUSES if self.status is None else (self.status,)

    @property
    def is_indexed(self) -> bool:
        """Whether an index has just these runs, so that none is read in vain."""
        return self.status != "stuck" and self.name is None and self.signal is None and len(self.tags) <= 1

    def matches(self, run: RunInfo) -> bool:
        """In all but its time, and the signals that it waits for."""
        has_status = run.status in self.statuses and (run.stuck or self.status != "stuck")
        return has_status and self.name in (None, run.name) and set(self.tags) <= set(run.tags)

    def matches_signals(self, waits: Mapping[str, Any], taken: Collection[str]) -> bool:
        """Takes the `waits` of a run's last decision, and the signals that its code would take.

        A run that waits for a condition waits for each signal that it has a handler for.
        """
        awaited = {*waits.get("signals", ()), *(taken if "until" in waits else ())}
        return self.signal is None or self.signal in awaited or (self.signal == ANY_SIGNAL and bool(awaited))


def _signal(given: RunFilters) -> str | None:
    signal = given.get("waits_for_signal")
    if signal is None or signal is False:
        return None
    if (status := given.get("status")) not in (None, "running"):
        raise InvalidInput(f"a run that is {status} waits for no signal; leave the status out")
    return ANY_SIGNAL if signal is True else check_name("a signal's name", signal)


def _microsecond(what: str, moment: Moment, now: Callable[[], datetime]) -> int:
    return (as_datetime(what, moment, now) - _EPOCH) // timedelta(microseconds=1)
