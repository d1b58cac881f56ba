"""Showing a shutdown: a live table on a terminal or a plain line for each change in a pipe, and then its report."""

import sys
import time
from collections.abc import Sequence
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.text import Text

from clockout._cli.fleet_words import order_status, outcome_of
from clockout._cli.shared import say
from clockout._core.models import WorkerInfo
from clockout._core.reports import ShutdownReport
from clockout._core.text import counted, first_few, span
from clockout._fleet.shutdown.asking import Order, OrderState, Request
from clockout_starter.render.chosen import warn_of_last_workers
from clockout_starter.render.fleet import doing
from clockout_starter.render.table import table

_LOOK_EVERY = 0.2
_REMIND_EVERY = 10.0


def report_lines(report: ShutdownReport) -> list[str]:
    if not report.workers:
        return ["no worker needed to be retired"]
    rows = [
        (
            worker.name,
            worker.host,
            outcome_of(worker),
            worker.tasks_finished,
            worker.tasks_handed_back,
            "-" if worker.seconds is None else span(worker.seconds),
            ", ".join(f"{hook.name[:40]} {hook.status}" for hook in worker.hooks) or "-",
        )
        for worker in report.workers
    ]
    lines = table(("WORKER", "HOST", "OUTCOME", "FINISHED", "HANDED BACK", "TOOK", "HOOKS"), rows)
    for worker in report.workers:
        lines += [f"{worker.name}: {hook.name} {hook.status}: {hook.detail}" for hook in worker.hooks if hook.detail]
        if worker.tasks_killed:
            lines.append(f"{worker.name}: killed {counted(worker.tasks_killed, 'task')} that did not stop in time")
        if worker.sessions_lost:
            lines.append(f"{worker.name}: gave up {counted(worker.sessions_lost, 'session')} that had not ended")
        if worker.periodic_cancelled:
            lines.append(f"{worker.name}: cancelled {counted(worker.periodic_cancelled, 'periodic run')}")
    return lines


class LiveProgress:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._known = 0
        self._looked = 0.0
        self._said: dict[str, tuple[object, float]] = {}
        self._live: Live | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def update(self, orders: Sequence[Order]) -> None:
        if new := [order.worker.shown for order in orders[self._known :]]:
            names = first_few([worker.name for worker in new], 10)
            say(f"{self._request.id}: retiring {names}{' instead' if self._known else ''}")
            warn_of_last_workers(new)
            self._known = len(orders)
        if time.monotonic() - self._looked < _LOOK_EVERY:
            return
        self._looked = time.monotonic()
        running = self._request.still_busy()
        if sys.stderr.isatty():
            self._draw(orders, running)
        else:
            self._tell(orders, running)

    def _draw(self, orders: Sequence[Order], running: dict[str, WorkerInfo]) -> None:
        if self._live is None:
            self._live = Live(console=Console(stderr=True), transient=True, auto_refresh=False)
            self._live.start()
        rows = [
            (order.worker.name, _status(order, running.get(order.worker.incarnation)))
            for order in sorted(orders, key=lambda order: order.is_over)
        ]
        lines = table(("WORKER", "NOW"), rows, self._live.console.width)
        self._live.update(Text("\n".join(lines), no_wrap=True), refresh=True)

    def _tell(self, orders: Sequence[Order], running: dict[str, WorkerInfo]) -> None:
        for order in orders:
            id = order.worker.incarnation
            view = running.get(id)
            status = _status(order, view)
            stage = (view.running, order.is_over) if view else status
            before, said_at = self._said.get(id, (None, 0))
            if stage != before or (view and self._looked - said_at > _REMIND_EVERY):
                say(f"{order.worker.name}: {status}")
                self._said[id] = (stage, self._looked)


def _status(order: Order, view: WorkerInfo | None) -> str:
    if view and order.state is not OrderState.REPORTED and not order.is_over:
        return f"{order_status(order, view)}: {doing(view)}"
    return order_status(order, view)
