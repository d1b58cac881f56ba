"""Asking for a shutdown, and following it to its end."""

import contextlib
from collections.abc import Callable, Generator, Mapping
from typing import Any

from clockout._core.models import ChosenWorker, RunsLeftBehind, WorkerInfo
from clockout._core.reports import ShutdownReport, planned_report
from clockout._core.small_tools import never
from clockout._fleet import choosing, following, overview
from clockout._fleet.choosing import Action
from clockout._fleet.requests import SHUTDOWN
from clockout._fleet.selection import Selection
from clockout._fleet.shutdown import left_behind, orders
from clockout._fleet.shutdown.orders import Order
from clockout._redis.fields import OrderState
from clockout._redis.store import Store

__all__ = ["Order", "OrderState", "Request", "Shutdown", "with_runs"]


class Shutdown:
    def __init__(self, store: Store) -> None:
        self._store = store

    def plan(self, selection: Selection) -> list[ChosenWorker]:
        """Who would be chosen."""
        return [chosen.shown for chosen in choosing.choose(self._store, Action.PLAN, selection)]

    def runs_left_behind(self, selection: Selection) -> RunsLeftBehind:
        """By those who would be chosen."""
        return left_behind.count(self._store, choosing.choose(self._store, Action.PLAN, selection))

    def run(
        self,
        given: Mapping[str, Any],
        id: str | None,
        *,
        wait: bool,
        dry_run: bool,
        gives_up: Callable[[], bool] = never,
    ) -> ShutdownReport:
        """The whole of a shutdown, for a caller that shows no progress. `given` has the keywords of a `Selection`."""
        if dry_run:
            selection = Selection.of(**given)
            workers = [planned_report(it.name, it.host) for it in self.plan(selection)]
            planned = ShutdownReport(id="", requested=len(workers), workers=workers)
            return with_runs(planned, self.runs_left_behind(selection))
        request = self.request(Selection.unless_joining(id, **given), id)
        following.follow_silently(request.id, request.follow(), wait=wait, gives_up=gives_up)
        return with_runs(request.report(), request.runs_left_behind())

    def request(self, selection: Selection | None, id: str | None) -> "Request":
        """Start the shutdown workflow, or join the earlier request that has this id."""
        return Request(self._store, following.make(self._store, SHUTDOWN, Action.PLAN, selection, id))

    def find(self, id: str) -> "Request | None":
        made = following.find(self._store, SHUTDOWN, id)
        return made and Request(self._store, made)


class Request:
    def __init__(self, store: Store, made: following.Made) -> None:
        self._store = store
        self.id, self._key, self.was_made_before = made
        self._requested = 0
        self._orders: list[Order] = []

    def follow(self) -> Generator[list[Order], None, None]:
        """Yield the orders, many times a second, from when the workers are chosen until they are all done.

        Close it to leave the request going.
        """
        store, key = self._store, self._key
        with contextlib.closing(following.watch(store, self.id, lambda: orders.progress(store, key))) as looks:
            for run, found in looks:
                self._requested, self._orders = found
                yield self._orders
                if all(order.is_over for order in self._orders) and following.has_closed(run):
                    return

    def still_busy(self) -> dict[str, WorkerInfo]:
        """The chosen workers that have tasks to finish, by incarnation."""
        draining = overview.workers(self._store, [it.worker.incarnation for it in self._orders if not it.is_over])
        return {it.incarnation: it for it in overview.with_tasks_described(self._store, draining) if it.tasks}

    def runs_left_behind(self) -> RunsLeftBehind:
        leaving = [it.worker for it in self._orders if it.state is not OrderState.WITHDRAWN]
        return left_behind.count(self._store, leaving)

    def report(self) -> ShutdownReport:
        return orders.report(self.id, self._requested, self._orders)


def with_runs(report: ShutdownReport, runs: RunsLeftBehind) -> ShutdownReport:
    return report.model_copy(update={"runs_left_behind": runs.count, "runs_unchecked": runs.unchecked})
