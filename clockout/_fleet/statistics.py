"""A week of counts and times by list and activity. Each worker's heartbeat adds to them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import dropwhile
from typing import NamedTuple

from clockout._core.limits import check_list, check_name
from clockout._core.models import Stats
from clockout._core.small_tools import pages_of
from clockout._core.times import Moment, as_datetime
from clockout._redis.connections import as_dict
from clockout._redis.scripts.script import WhenFull, script
from clockout._redis.store import Store
from clockout._redis.vocabulary import FLEET_STATS

_MINUTE = 60
_WEEK = 7 * 86400
_MOST_STEPS = 400
_PAGE = 200


class Tier(NamedTuple):
    """In seconds."""

    step: int
    kept: int


TIERS = [Tier(10, 3600), Tier(60, _WEEK), Tier(3600, _WEEK + 3600)]


class Totals(NamedTuple):
    completed: int = 0
    failed: int = 0
    retried: int = 0
    cancelled: int = 0
    # The attempts that were timed, and their microseconds in all.
    timed: int = 0
    waited: int = 0
    ran: int = 0


class Pair(NamedTuple):
    field: str
    numbers: list[int]


class Step(NamedTuple):
    time: datetime
    # By task list and activity.
    totals: dict[tuple[str, str], Totals]
    # Means over the step, if any worker was there to look.
    workers: float | None
    waiting: float | None

    @property
    def is_blank(self) -> bool:
        return self.workers is None and not self.totals


@script("record_stats.lua", WhenFull.RUN)
def _record_stats(*, nonce: str, tiers: list[Tier], pairs: list[Pair]) -> int:
    """Add to the present step of each tier. Returns the time."""


def record(store: Store, nonce: str, gained: Mapping[tuple[str, str], Totals]) -> int:
    """Returns Redis's time, in milliseconds."""
    pairs = [Pair("\n".join(pair), list(totals)) for pair, totals in gained.items()]
    return _record_stats(store, nonce=nonce, tiers=TIERS, pairs=pairs)


def steps(store: Store, step: int, since: float, until: float) -> Iterator[Step]:
    """Each one that has any part in that time, the oldest first."""
    kept = next(tier.kept for tier in TIERS if tier.step == step)
    starts = range(int(max(since, until - kept - step)) // step * step, int(until) + 1, step)
    for page in pages_of(starts, _PAGE):
        hashes = store.batch([("HGETALL", f"{store.keys.stats}{step}:{start}") for start in page])
        yield from (_step(start, as_dict(flat)) for start, flat in zip(page, hashes, strict=True))


def _step(start: int, stored: dict[str, str]) -> Step:
    looks, workers, waiting = _numbers(stored.pop(FLEET_STATS, "0 0 0"))[:3]
    fields = {field.partition("\n")[::2]: Totals(*_numbers(it)[: len(Totals._fields)]) for field, it in stored.items()}
    return Step(
        datetime.fromtimestamp(start, UTC), fields, *(it / looks if looks else None for it in (workers, waiting))
    )


def _numbers(text: str) -> list[int]:
    return list(map(int, text.split()))


def added(totals: Sequence[Totals]) -> Totals:
    return Totals(*map(sum, zip(*totals, strict=True)))


def shown(time: datetime, task_list: str, name: str, totals: Totals) -> Stats:
    wait, run = (it / totals.timed / 1e6 if totals.timed else None for it in (totals.waited, totals.ran))
    return Stats(time, task_list, name, totals.completed, totals.failed, totals.retried, totals.cancelled, wait, run)


class Point(NamedTuple):
    """One step, for the whole fleet. Its size and its backlog are None if no worker was there to look."""

    stats: Stats
    workers: float | None
    waiting: float | None
    # How much of the step its counts are for. With none, it has no rate.
    seconds: int

    def per_minute(self, count: int) -> float | None:
        return count * _MINUTE / self.seconds if self.seconds else None


class Trend(NamedTuple):
    # In seconds.
    step: int
    points: list[Point]
    # Over all that time, for each list and activity, the busiest first.
    totals: list[Stats]


class Statistics:
    def __init__(self, store: Store) -> None:
        self._store = store

    def by_minute(self, since: Moment, task_list: str | None = None, name: str | None = None) -> list[Stats]:
        steps = self._steps(_MINUTE, since, task_list, name)
        return [shown(step.time, *pair, totals) for step in steps for pair, totals in sorted(step.totals.items())]

    def in_all(self, since: Moment, task_list: str | None = None, name: str | None = None) -> list[Stats]:
        return _totals(self._steps(_MINUTE, since, task_list, name))

    def trend(self, seconds: float) -> Trend:
        """In the finest steps that make a chart. A steady load has the same rate at every point."""
        step = next((it.step for it in TIERS if seconds <= min(it.kept, it.step * _MOST_STEPS)), TIERS[-1].step)
        steps = self._steps(step, seconds, None, None)
        # The first step began before the window, and may have expired. The last is still filling.
        inside, earliest = steps[1:], _first_of_the_fleet(steps, step)
        if step <= _MINUTE:
            points = [_point(it, [it], 0 if it.time in earliest else step) for it in inside[:-1]]
        else:
            points = [
                self._by_minutes(it, step, is_first=it.time in earliest)
                if it.time in earliest or it is inside[-1]
                else _point(it, [it], step)
                for it in inside
            ]
            points = points if points[-1].seconds else points[:-1]
        return Trend(step, points, _totals(steps))

    def _by_minutes(self, unfinished: Step, length: int, *, is_first: bool) -> Point:
        """For a long step that the fleet has not been through from end to end: the whole minutes that it has."""
        start = unfinished.time.timestamp()
        minutes = list(steps(self._store, _MINUTE, start, min(start + length, self._store.clock())))[:-1]
        return _point(unfinished, [*dropwhile(lambda it: it.is_blank, minutes)][1:] if is_first else minutes, _MINUTE)

    def _steps(self, step: int, since: Moment, task_list: str | None, name: str | None) -> list[Step]:
        on = task_list and check_list("the task list", task_list)
        of = name and check_name("an activity's name", name)
        now = datetime.fromtimestamp(self._store.clock(), UTC)
        found = steps(self._store, step, as_datetime("since", since, lambda: now).timestamp(), now.timestamp())
        return [
            it._replace(
                totals={pair: its for pair, its in it.totals.items() if on in (None, pair[0]) and of in (None, pair[1])}
            )
            for it in found
        ]


def _first_of_the_fleet(steps: list[Step], length: int) -> set[datetime]:
    """The times of the steps in which the fleet began, if it did among these and then went on.

    A worker's counts come up to one short step late, so that is two of those, or one of any other.
    """
    first = next((at for at, it in enumerate(steps) if not it.is_blank), 0)
    settled = first + (2 if length == TIERS[0].step else 1)
    has_gone_on = settled + 1 >= len(steps) or not steps[settled].is_blank
    return {it.time for it in steps[first:settled]} if first and has_gone_on else set()


def _point(step: Step, parts: Sequence[Step], length: int) -> Point:
    """With the counts of `parts`, each of which is so many seconds long."""
    counts = added([it for part in parts for it in part.totals.values()])
    return Point(shown(step.time, "", "", counts), step.workers, step.waiting, length * len(parts))


def _totals(steps: list[Step]) -> list[Stats]:
    by_pair: dict[tuple[str, str], list[Totals]] = defaultdict(list)
    for step in steps:
        for pair, totals in step.totals.items():
            by_pair[pair].append(totals)
    found = [shown(steps[0].time, *pair, added(totals)) for pair, totals in sorted(by_pair.items())]
    return sorted(found, key=lambda it: -(it.completed + it.failed + it.retried))
