"""Showing a shutdown as it goes: a live table on a terminal, and a plain line for each change in a pipe."""

import sys
import time
from collections.abc import Sequence
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.text import Text

from clockout._cli.shared import say
from clockout._core.text import counted, inert
from clockout._store.fleet import overview
from clockout._store.redis.connection import Link
from clockout._store.shutdown.orders import Chosen, Order
from clockout_starter.commands.workers import doing
from clockout_starter.render.output import table

_LOOK_EVERY = 0.2
_REMIND_EVERY = 10.0


def warn_of_last_workers(chosen: Sequence[Chosen]) -> None:
    for worker in chosen:
        if worker.last_of:
            say(inert(f"warning: {worker.name} is the last worker of task list {worker.last_of}; its tasks will wait"))


class Following:
    def __init__(self, link: Link, id: str) -> None:
        self._link = link
        self._id = id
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
        if new := [order.worker for order in orders[self._known :]]:
            names = ", ".join(worker.name for worker in new[:10]) + ", ..." * (len(new) > 10)
            say(inert(f"{self._id}: retiring {names}" + " instead" * bool(self._known)))
            warn_of_last_workers(new)
            self._known = len(orders)
        if time.monotonic() - self._looked < _LOOK_EVERY:
            return
        self._looked = time.monotonic()
        views = overview.workers(self._link, [order.worker.incarnation for order in orders if not order.is_over])
        overview.describe_tasks(self._link, views)
        running = {view.incarnation: view for view in views if view.tasks}
        if sys.stderr.isatty():
            self._draw(orders, running)
        else:
            self._tell(orders, running)

    def _draw(self, orders: Sequence[Order], running: dict[str, overview.WorkerView]) -> None:
        if self._live is None:
            self._live = Live(console=Console(stderr=True), transient=True, auto_refresh=False)
            self._live.start()
        rows = [
            (order.worker.name, _status(order, running.get(order.worker.incarnation)))
            for order in sorted(orders, key=lambda order: order.is_over)
        ]
        lines = table(("WORKER", "NOW"), rows, self._live.console.width)
        self._live.update(Text("\n".join(lines), no_wrap=True), refresh=True)

    def _tell(self, orders: Sequence[Order], running: dict[str, overview.WorkerView]) -> None:
        for order in orders:
            id = order.worker.incarnation
            view = running.get(id)
            status = _status(order, view)
            stage = (view.running, order.is_over) if view else status
            before, said_at = self._said.get(id, (None, 0))
            if stage != before or (view and self._looked - said_at > _REMIND_EVERY):
                say(inert(f"{order.worker.name}: {status}"))
                self._said[id] = (stage, self._looked)


def _status(order: Order, view: overview.WorkerView | None) -> str:
    if order.state == "lost":
        return "lost; its tasks go back to their lists"
    if order.state == "withdrawn":
        return "did not answer, so its order is withdrawn"
    if order.gone:
        return "stopped"
    if order.state == "reported":
        return "drained" + "".join(f"; running hook {it['name']}" for it in order.hooks if it["status"] == "started")
    return f"finishing {counted(view.running, 'task')}: {doing(view)}" if view else "stopping"
