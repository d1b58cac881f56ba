"""Asking for a shutdown, and following it to its end.

A request is a run of the workflow in `clockout_workflows.shutdown`. Every supervisor decides those runs, and so does
whoever waits for one, since the fleet may be empty, or about to be.
"""

import contextlib
import getpass
import math
import socket
import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any

from clockout._core.callbacks import never
from clockout._core.errors import ClockoutError, InvalidInput, Refused
from clockout._core.limits import check_id
from clockout._core.models import ChosenWorker, RunInfo, TaskInfo, WorkerInfo
from clockout._core.reports import HookReport, ShutdownReport, WorkerReport
from clockout._core.selection import ONE_SELECTOR, Selection
from clockout._core.threads import Waker, spawn
from clockout._core.wording import Wording
from clockout._define.app import registry_of
from clockout._service.decider import Decider
from clockout._store import reading, steering
from clockout._store.fields import OrderState
from clockout._store.fleet import heartbeat, membership, overview
from clockout._store.keys import SHUTDOWN_LIST
from clockout._store.redis.bell import Listener
from clockout._store.runs.decisions import DecisionPoller
from clockout._store.shutdown import choosing, orders
from clockout._store.shutdown.choosing import Action
from clockout._store.shutdown.orders import Order
from clockout._store.store import Store
from clockout._store.vocabulary import REQUEST_EXPIRY

__all__ = ["Order", "OrderState", "Request", "Shutdown", "report", "shutdown_decider"]

# Loaded by name, as a worker loads a user's app: it is written against this package, like any other.
_APP = "clockout_workflows.shutdown"
_OUTAGE_GAP = 2.0


class Shutdown:
    def __init__(self, store: Store) -> None:
        self._store = store

    def plan(self, selection: Selection) -> list[ChosenWorker]:
        """Who would be chosen."""
        return [chosen.shown for chosen in choosing.choose(self._store, Action.PLAN, selection)]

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
            planned = self.plan(Selection.of(**given))
            workers = [WorkerReport(name=it.name, host=it.host, outcome="planned") for it in planned]
            return ShutdownReport(id="", requested=len(workers), workers=workers)
        request = self.request(Selection.unless_joining(id, **given), id)
        with contextlib.closing(request.follow()) as steps:
            for _ in steps:
                if not wait or gives_up():
                    break
        return request.report()

    def request(self, selection: Selection | None, id: str | None) -> "Request":
        """Start the shutdown workflow, or join the earlier request that has this id."""
        store = self._store
        if id is not None and (key := orders.earlier_request(store, check_id(id))):
            return Request(store, id, key, was_made_before=True)
        if selection is None:
            raise InvalidInput(Wording("there is no request {} to join. To make one, add {}.", id, ONE_SELECTOR))
        try:
            self.plan(selection)  # So that a request which cannot be met leaves no trace.
        except Refused:
            if id is None or orders.earlier_request(store, id) is None:  # Unless its twin has just taken the workers.
                raise
        asker = {"selection": selection.plain(), "by": _user(), "origin": socket.gethostname()}
        id, key = orders.request(store, id, {"args": [], "kwargs": asker}, selection.needs)
        return Request(store, id, key, was_made_before=False)


class Request:
    def __init__(self, store: Store, id: str, key: str, *, was_made_before: bool) -> None:
        self._store = store
        self._key = key
        self._requested = 0
        self._orders: list[Order] = []
        self.id = id
        self.was_made_before = was_made_before

    def follow(self) -> Generator[list[Order], None, None]:
        """Yield the orders, many times a second, from when the workers are chosen until they are all done.

        This also does the fleet's upkeep, because a chosen worker that dies may have been the last. Close it to leave
        the request going.
        """
        store, began, upkept, pause = self._store, time.monotonic(), 0.0, 0.005
        with _deciding_as_guest(store):
            while True:
                if time.monotonic() - upkept > 0.5:
                    heartbeat.upkeep(store, _OUTAGE_GAP)
                    upkept = time.monotonic()
                run = reading.read(store, self.id)
                if (found := orders.progress(store, self._key)) is not None:
                    self._requested, self._orders = found
                    yield self._orders
                    if all(order.is_over for order in self._orders) and self._has_closed(run):
                        return
                elif not run.is_open:
                    raise Refused((run.error or {}).get("message", f"request {self.id} chose no workers"))
                elif time.monotonic() - began > REQUEST_EXPIRY:
                    with contextlib.suppress(Refused):
                        steering.terminate(store, self.id, choosing.EXPIRED)
                time.sleep(pause)
                pause = min(pause * 1.5, 0.1)

    def _has_closed(self, run: TaskInfo | RunInfo) -> bool:
        if isinstance(run, RunInfo) and run.stuck:
            raise ClockoutError(f"request {self.id} is stuck; see `starter result {self.id}`")
        return not run.is_open

    def still_busy(self) -> dict[str, WorkerInfo]:
        """The chosen workers that have tasks to finish, by incarnation."""
        draining = overview.workers(self._store, [it.worker.incarnation for it in self._orders if not it.is_over])
        return {it.incarnation: it for it in overview.with_tasks_described(self._store, draining) if it.tasks}

    def report(self) -> ShutdownReport:
        return report(self.id, self._requested, self._orders)


def report(id: str, requested: int, given: Sequence[Order]) -> ShutdownReport:
    return ShutdownReport(id=id, requested=requested, workers=[_worker_report(order) for order in given])


def _worker_report(order: Order) -> WorkerReport:
    facts = {"outcome": "draining", **order.report, "name": order.worker.name, "host": order.worker.host}
    if order.state in (OrderState.LOST, OrderState.WITHDRAWN):
        facts["outcome"] = order.state.value
    return WorkerReport.model_validate({**facts, "hooks": [HookReport(**hook) for hook in order.hooks]})


def shutdown_decider(store: Store, incarnation: str) -> Decider:
    poller = DecisionPoller(store, incarnation, "shutdown", [SHUTDOWN_LIST], for_shutdown=True)
    return Decider(registry_of(import_module(_APP).app), store, poller, is_built_in=True)


@contextlib.contextmanager
def _deciding_as_guest(store: Store) -> Iterator[None]:
    """Decide in the background, under a short lease, so that the last worker's report still reaches its history."""
    guest, done, waker = membership.Identity("", lease=5), threading.Event(), Waker()
    store = store.retrying_for(math.inf, unless=done.is_set)
    decider = shutdown_decider(store, guest.incarnation)

    def serve() -> None:
        listener = Listener(store.redis, store.keys.decision_bells([SHUTDOWN_LIST]))
        with contextlib.suppress(ClockoutError), contextlib.closing(listener), contextlib.closing(decider):
            rung = None
            while not done.is_set():
                membership.join_as_guest(store, guest)
                decider.serve(rung, done.is_set)
                rung = listener.wait(waker.fd, 1)
            membership.leave(store, guest)

    thread = spawn("guest", serve)
    try:
        yield
    finally:
        done.set()
        waker.set()
        thread.join(2)
        if not thread.is_alive():
            waker.close()


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "unknown"
