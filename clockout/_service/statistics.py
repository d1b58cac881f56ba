"""Reading the fleet's statistics."""

from collections import defaultdict
from datetime import UTC, datetime
from typing import NamedTuple

from clockout._core.limits import check_list, check_name
from clockout._core.models import Stats
from clockout._core.times import Moment, as_datetime
from clockout._store.fleet import stats
from clockout._store.fleet.stats import Step, Totals
from clockout._store.store import Store

_MINUTE = 60
_MOST_STEPS = 400


class Point(NamedTuple):
    """One step, for the whole fleet. Its size and its backlog are None if no worker was there to look."""

    stats: Stats
    workers: float | None
    waiting: float | None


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
        return [stats.shown(step.time, *pair, totals) for step in steps for pair, totals in sorted(step.totals.items())]

    def in_all(self, since: Moment, task_list: str | None = None, name: str | None = None) -> list[Stats]:
        return _totals(self._steps(_MINUTE, since, task_list, name))

    def trend(self, seconds: float) -> Trend:
        """In the finest steps that make a chart. The one that is still filling is left out if they are short."""
        step = next(
            (it.step for it in stats.TIERS if seconds <= min(it.kept, it.step * _MOST_STEPS)), stats.TIERS[-1].step
        )
        steps = self._steps(step, seconds, None, None)
        whole = steps[:-1] if step <= _MINUTE else steps
        points = [
            Point(stats.shown(it.time, "", "", stats.added([*it.totals.values()])), it.workers, it.waiting)
            for it in whole
        ]
        return Trend(step, points, _totals(steps))

    def _steps(self, step: int, since: Moment, task_list: str | None, name: str | None) -> list[Step]:
        on = task_list and check_list("the task list", task_list)
        of = name and check_name("an activity's name", name)
        now = datetime.fromtimestamp(self._store.clock(), UTC)
        found = stats.steps(self._store, step, as_datetime("since", since, lambda: now).timestamp(), now.timestamp())
        return [
            it._replace(
                totals={pair: its for pair, its in it.totals.items() if on in (None, pair[0]) and of in (None, pair[1])}
            )
            for it in found
        ]


def _totals(steps: list[Step]) -> list[Stats]:
    by_pair: dict[tuple[str, str], list[Totals]] = defaultdict(list)
    for step in steps:
        for pair, totals in step.totals.items():
            by_pair[pair].append(totals)
    found = [stats.shown(steps[0].time, *pair, stats.added(totals)) for pair, totals in sorted(by_pair.items())]
    return sorted(found, key=lambda it: -(it.completed + it.failed + it.retried))
