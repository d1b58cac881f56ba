"""A shutdown request in Redis, from its start to each worker's report. lib/orders.lua makes every change of state."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from clockout._core.encoding import dumps
from clockout._core.ids import new_id
from clockout._define.calls import Call, Input
from clockout._define.options import RunOptions
from clockout._store.fields import OrderState, Request, Run
from clockout._store.fleet.membership import Identity
from clockout._store.keys import SHUTDOWN_LIST
from clockout._store.redis.connections import as_dict
from clockout._store.runs import records
from clockout._store.runs.records import RunSpec
from clockout._store.scripting.script import WhenFull, script
from clockout._store.shutdown.choosing import Chosen
from clockout._store.store import Store
from clockout._store.vocabulary import FIRST_ROUND, Start

WORKFLOW = "graceful_shutdown"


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


class Requested(NamedTuple):
    start: Start
    # That of the run which now has the id.
    key: str


@script("shutdown/request.lua", WhenFull.RUN)
def _request(*, spec: RunSpec) -> Requested:
    """Start a shutdown run, unless an earlier request under this id is open or chose its workers."""


@script("shutdown/give_up.lua", WhenFull.RUN)
def _give_up(*, key: str, incarnation: str) -> OrderState:
    """Settle the fate of a chosen worker that has not accepted its order within a lease."""


@script("shutdown/report.lua", WhenFull.RUN)
def _report(*, incarnation: str, report: bytes | None, hooks: bytes | None) -> None:
    """Record how a worker's stop is going."""


def request(store: Store, id: str | None, input: Input, needs: Sequence[str] = ()) -> tuple[str, str]:
    """Start the shutdown workflow, or join an earlier request with this id. Returns the run's id and key."""
    key = new_id()
    id = id or f"shutdown-{key[:10]}"
    call = Call("workflow", WORKFLOW, RunOptions({"decider_list": SHUTDOWN_LIST}), input)
    start, key = _request(store, spec=records.run_spec(call, id, key, needs=needs))
    if start is not Start.HELD_BY_RUN or store.call("HGET", store.keys.run + id, Run.name) != WORKFLOW.encode():
        records.check_started(id, start)
    return id, key


def earlier_request(store: Store, id: str) -> str | None:
    """The key of the request under this id, if it is open or chose its workers."""
    key, name, status = store.call("HMGET", store.keys.run + id, Run.run_key, Run.name, Run.status)
    if name == WORKFLOW.encode() and (status == b"running" or store.call("EXISTS", store.keys.request + key.decode())):
        return str(key.decode())
    return None


def give_up(store: Store, key: str, worker: Chosen) -> OrderState:
    return _give_up(store, key=key, incarnation=worker.incarnation)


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
    return sorted(map(Chosen.load, workers), key=lambda worker: worker.name)


def _order(worker: Chosen, record: Mapping[str, str]) -> Order:
    id = worker.incarnation
    return Order(
        worker,
        OrderState(record.get(id + Request.state, OrderState.LOST)),
        json.loads(record.get(id + Request.report, "{}")),
        json.loads(record.get(id + Request.hooks, "[]")),
        id + Request.is_gone in record,
    )
