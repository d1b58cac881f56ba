"""Adding the children's counts of tasks to the fleet's statistics in Redis, every ten seconds."""

import operator
import random
import time
from collections.abc import Sequence

from clockout._core.ids import new_id
from clockout._fleet import statistics
from clockout._fleet.statistics import Totals
from clockout._redis.store import Store
from clockout_worker.process.activity_counts import BUCKETS, ROW, RUN_TIME, TASK_OUTCOMES, WAIT_TIME
from clockout_worker.supervisor.bad_endings import BadEndings
from clockout_worker.supervisor.child_process import Serves
from clockout_worker.supervisor.children import ChildPool

_STEP = statistics.TIERS[0].step


class StatsWriter:
    def __init__(self, children: ChildPool, endings: BadEndings) -> None:
        self._endings = endings
        self._children = children
        self._stored: dict[tuple[str, str], Totals] = {}
        # What a call that failed may or may not have stored. It is sent again as it was.
        self._unsure: tuple[str, dict[tuple[str, str], Totals]] | None = None
        # Its own moment in each step, well clear of the edges.
        self._offset = random.SystemRandom().uniform(0.2, 0.7) * _STEP
        self._due = 0.0

    def write_if_due(self, store: Store) -> None:
        if time.monotonic() >= self._due:
            self.write(store)

    def write(self, store: Store) -> None:
        nonce, totals = self._unsure = self._unsure or (new_id(), self._totals())
        gained = {pair: Totals(*map(operator.sub, it, self._stored.get(pair, Totals()))) for pair, it in totals.items()}
        now = statistics.record(store, nonce, {pair: it for pair, it in gained.items() if any(it)}) / 1000
        self._stored, self._unsure = totals, None
        self._due = time.monotonic() + _STEP - now % _STEP + self._offset

    def _totals(self) -> dict[tuple[str, str], Totals]:
        found: dict[tuple[str, str], Totals] = {}
        for child in self._children.serving(Serves.TASKS):
            counts = child.status.by_activity
            for (name, task_list), at in counts.places():
                row = counts.numbers[at : at + ROW].tolist()
                found[task_list, name] = statistics.added([found.get((task_list, name), Totals()), _of_row(row)])
        for kind, count in self._endings.counts().items():
            found[kind.list, kind.name] = statistics.added(
                [found.get((kind.list, kind.name), Totals()), Totals(failed=count)]
            )
        return found


def _of_row(row: Sequence[float]) -> Totals:
    count = dict(zip(TASK_OUTCOMES, map(int, row), strict=False))
    return Totals(
        completed=count["completed"],
        failed=count["failed"] + count["timed_out"],
        retried=count["retried"],
        cancelled=count["cancelled"],
        timed=int(sum(row[RUN_TIME : RUN_TIME + len(BUCKETS)])),
        waited=int(1e6 * row[WAIT_TIME + len(BUCKETS)]),
        ran=int(1e6 * row[RUN_TIME + len(BUCKETS)]),
    )
