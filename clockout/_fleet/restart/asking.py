"""Asking for a rolling restart, and following it to its end."""

import contextlib
from collections.abc import Callable, Generator, Mapping
from typing import Any

from clockout._core.limits import check_count
from clockout._core.models import ChosenWorker, WorkerInfo
from clockout._core.reports import RestartReport
from clockout._core.small_tools import never
from clockout._fleet import choosing, following, overview
from clockout._fleet.choosing import Action
from clockout._fleet.requests import RESTART
from clockout._fleet.restart import turns
from clockout._fleet.restart.turns import Progress, Turn
from clockout._fleet.selection import Selection
from clockout._redis.fields import TurnState
from clockout._redis.store import Store

__all__ = ["Progress", "Restart", "Roll", "Turn", "TurnState"]


class Restart:
    def __init__(self, store: Store) -> None:
        self._store = store

    def run(
        self, given: Mapping[str, Any], batch: int, id: str | None, *, wait: bool, gives_up: Callable[[], bool] = never
    ) -> RestartReport:
        """The whole of a restart, for a caller that shows no progress. `given` has the keywords of a `Selection`."""
        roll = self.request(Selection.unless_joining(id, **given), batch, id)
        following.follow_silently(roll.id, roll.follow(), wait=wait, gives_up=gives_up)
        return roll.report()

    def request(self, selection: Selection | None, batch: int, id: str | None) -> "Roll":
        """Start the restart workflow, or join the earlier request that has this id."""
        check_count("batch", batch, 1)
        return Roll(self._store, following.make(self._store, RESTART, Action.PLAN_RESTART, selection, id, batch=batch))

    def find(self, id: str) -> "Roll | None":
        made = following.find(self._store, RESTART, id)
        return made and Roll(self._store, made)

    def plan(self, selection: Selection) -> list[ChosenWorker]:
        """Who would be chosen."""
        return [chosen.shown for chosen in choosing.choose(self._store, Action.PLAN_RESTART, selection)]


class Roll:
    def __init__(self, store: Store, made: following.Made) -> None:
        self._store = store
        self.id, self._key, self.was_made_before = made
        self._turns: list[Turn] = []
        self._has_closed = self._is_cancelled = False

    def follow(self) -> Generator[Progress, None, None]:
        """Yield its progress, many times a second, until no worker is left to restart. Close it to leave it going."""
        store, key = self._store, self._key
        with contextlib.closing(following.watch(store, self.id, lambda: turns.progress(store, key))) as looks:
            for run, progress in looks:
                self._turns, self._has_closed = progress.turns, following.has_closed(run)
                self._is_cancelled = run.status in ("cancelled", "terminated")
                yield progress
                if self._has_closed:
                    under_way = [turn.worker.incarnation for turn in progress.turns if turn.is_under_way]
                    if not under_way:
                        return
                    for incarnation in under_way:  # The run is no longer there to notice a death.
                        turns.review(store, roll=key, incarnation=incarnation, must_end=False, proof=None)

    def still_busy(self) -> dict[str, WorkerInfo]:
        """The workers that are draining and have tasks to finish, by incarnation."""
        draining = [turn.worker.incarnation for turn in self._turns if turn.state is TurnState.DRAINING]
        found = overview.with_tasks_described(self._store, overview.workers(self._store, draining)) if draining else []
        return {worker.incarnation: worker for worker in found if worker.tasks}

    def report(self) -> RestartReport:
        return turns.report(self.id, self._turns, has_closed=self._has_closed, is_cancelled=self._is_cancelled)
