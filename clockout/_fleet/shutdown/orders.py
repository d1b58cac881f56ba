"""A shutdown gives each chosen worker an *order*. This reads them, and lib/orders.lua makes every change of state."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from clockout._core.reports import HookReport, ShutdownReport, WorkerReport
from clockout._fleet.choosing import Chosen
from clockout._fleet.membership import Identity
from clockout._redis.connections import as_dict
from clockout._redis.fields import OrderState, Request
from clockout._redis.scripts.script import WhenFull, script
from clockout._redis.store import Store
from clockout._redis.vocabulary import FIRST_ROUND
from clockout._values.encoding import dumps


@dataclass(frozen=True)
class Order:
    """How one chosen worker is getting on."""

    worker: Chosen
    state: OrderState
    report: dict[str, Any]
    hooks: list[dict[str, Any]]
    is_gone: bool

    @property
    def is_over(self) -> bool:
        return self.is_gone or self.state in (OrderState.LOST, OrderState.WITHDRAWN)


@script("give_up.lua", WhenFull.RUN)
def _give_up(*, key: str, incarnation: str, proof: str | None) -> OrderState:
    """Settle the fate of a chosen worker that has not accepted its order within a lease."""


@script("report.lua", WhenFull.RUN)
def _report(*, incarnation: str, report: bytes | None, hooks: bytes | None) -> None:
    """Record how a worker's stop is going."""


def give_up(store: Store, key: str, worker: Chosen, proof: str | None = None) -> OrderState:
    return _give_up(store, key=key, incarnation=worker.incarnation, proof=proof)


def store_report(store: Store, identity: Identity, report: Mapping[str, Any]) -> None:
    _report(store, incarnation=identity.incarnation, report=dumps(report), hooks=None)


def store_hooks(store: Store, identity: Identity, hooks: Sequence[Mapping[str, Any]]) -> None:
    _report(store, incarnation=identity.incarnation, report=None, hooks=dumps(hooks))


def progress(store: Store, key: str) -> tuple[int, list[Order]] | None:
    """How many workers were asked for, and each one's order. None until they have been chosen."""
    record = as_dict(store.call("HGETALL", store.keys.request + key))
    if not record:
        return None
    first = json.loads(record.pop(Request.round + FIRST_ROUND))
    later = [json.loads(text) for name, text in record.items() if name.startswith(Request.round)]
    return first["wanted"], [
        _order(worker, record) for choice in (first, *later) for worker in _by_name(choice["chosen"])
    ]


def _by_name(workers: Iterable[dict[str, Any]]) -> list[Chosen]:
    return sorted((Chosen(**it) for it in workers), key=lambda worker: worker.name)


def _order(worker: Chosen, record: Mapping[str, str]) -> Order:
    id = worker.incarnation
    return Order(
        worker,
        OrderState(record.get(id + Request.state, OrderState.LOST)),
        json.loads(record.get(id + Request.report, "{}")),
        json.loads(record.get(id + Request.hooks, "[]")),
        id + Request.is_gone in record,
    )


def report(id: str, requested: int, given: Sequence[Order]) -> ShutdownReport:
    return ShutdownReport(id=id, requested=requested, workers=[_worker_report(order) for order in given])


def _worker_report(order: Order) -> WorkerReport:
    facts = {"outcome": "draining", **order.report, "name": order.worker.name, "host": order.worker.host}
    if order.state in (OrderState.LOST, OrderState.WITHDRAWN):
        facts["outcome"] = order.state.value
    return WorkerReport.model_validate({**facts, "hooks": [HookReport(**hook) for hook in order.hooks]})
