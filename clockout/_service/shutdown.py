"""Asking for a shutdown, and following it to its end."""

import contextlib
import getpass
import socket
import time
from collections.abc import Iterator, Sequence

from clockout._core.errors import ClockoutError, InvalidInput, Refused
from clockout._core.limits import check_id
from clockout._core.reports import HookReport, ShutdownReport, WorkerReport
from clockout._store import states
from clockout._store.fleet import membership, overview
from clockout._store.redis.connection import Link
from clockout._store.shutdown import orders
from clockout._store.shutdown.orders import Order, Selection
from clockout._store.tasks import queue as tasks

_EXPIRY = 60
_OUTAGE_GAP = 2.0


class Request:
    """Creating one starts the shutdown workflow, or joins the earlier request that has this id."""

    def __init__(self, link: Link, selection: Selection | None, id: str | None) -> None:
        self._link = link
        self.requested = 0
        self.orders: list[Order] = []
        earlier = None if id is None else orders.earlier_request(link, check_id(id))
        self.joined = earlier is not None
        if id is not None and earlier is not None:
            self.id, self._key = id, earlier
            return
        if selection is None:
            raise InvalidInput(f"there is no request {id} to join. To make one, add --count, --to, --worker or --all.")
        try:
            orders.choose(link, "plan", selection)  # So that a request which cannot be met leaves no trace.
        except Refused:
            if id is None or orders.earlier_request(link, id) is None:  # Unless its twin has just taken the workers.
                raise
        asker = {"selection": selection.plain(), "by": _user(), "origin": socket.gethostname()}
        self.id, self._key = orders.request(link, id, {"args": [], "kwargs": asker})

    def follow(self) -> Iterator[list[Order]]:
        """Yield the orders, many times a second, from when the workers are chosen until they are all done.

        This also does the fleet's upkeep, because a chosen worker that dies may have been the last.
        """
        link, began, upkept, pause = self._link, time.monotonic(), 0.0, 0.005
        while True:
            if time.monotonic() - upkept > 0.5:
                membership.upkeep(link, _OUTAGE_GAP)
                upkept = time.monotonic()
            run = states.read(link, self.id)
            if (found := orders.progress(link, self._key)) is not None:
                self.requested, self.orders = found
                yield self.orders
                if all(order.is_over for order in self.orders) and not (run.is_open and self._can_be_decided(run)):
                    return
            elif not run.is_open:
                raise Refused((run.error or {}).get("message", f"request {self.id} chose no workers"))
            elif time.monotonic() - began > _EXPIRY:
                with contextlib.suppress(Refused):
                    tasks.terminate(link, self.id, orders.EXPIRED)
            time.sleep(pause)
            pause = min(pause * 1.5, 0.1)

    def _can_be_decided(self, run: states.State) -> bool:
        if run.stuck:
            raise ClockoutError(f"request {self.id} is stuck; see `starter result {self.id}`")
        return membership.anybody_leased(self._link, overview.clock(self._link))

    def report(self) -> ShutdownReport:
        return report(self.id, self.requested, self.orders)


def report(id: str, requested: int, given: Sequence[Order]) -> ShutdownReport:
    return ShutdownReport(id=id, requested=requested, workers=[_worker_report(order) for order in given])


def _worker_report(order: Order) -> WorkerReport:
    facts = {"outcome": "draining", **order.report, "name": order.worker.name, "host": order.worker.host}
    if order.state in ("lost", "withdrawn"):
        facts["outcome"] = order.state
    return WorkerReport.model_validate({**facts, "hooks": [HookReport(**hook) for hook in order.hooks]})


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "unknown"
