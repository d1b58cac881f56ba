"""The state of a rolling restart, or *roll*, in which each chosen worker has a *turn* to restart.

A worker that reloads has no roll. Recent restarts of all workers are kept too, for workers that were still starting.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from clockout._core.reports import RestartedWorker, RestartReport
from clockout._fleet.choosing import Chosen
from clockout._fleet.selection import Selection
from clockout._redis.connections import as_dict
from clockout._redis.fields import Request, TurnState
from clockout._redis.scripts.script import WhenFull, script
from clockout._redis.store import Store
from clockout._redis.vocabulary import FIRST_ROUND


@dataclass(frozen=True)
class Turn:
    """How one chosen worker is getting on."""

    worker: Chosen
    state: TurnState
    # Why it failed or was skipped.
    why: str
    build: str | None
    handed_back: int

    @property
    def is_under_way(self) -> bool:
        return self.state in (TurnState.CHECKING, TurnState.DRAINING, TurnState.STARTING)


class Progress(NamedTuple):
    turns: list[Turn]
    # The id of another roll, which has some of these workers.
    waits_for: str | None


@script("reserve.lua", WhenFull.RUN)
def reserve(*, roll: str, run_id: str, incarnations: list[str], proof: str) -> str | None:
    """Make all these workers the roll's until it ends, or none. Returns the id of a roll that is in the way."""


@script("review.lua", WhenFull.RUN)
def review(*, roll: str, incarnation: str, must_end: bool, proof: str | None) -> TurnState:
    """End the turn of a worker that is not there to take it. With `must_end`, no more will be heard from it."""


@script("advance.lua", WhenFull.RUN)
def advance(*, incarnation: str, roll: str | None, state: TurnState, handed_back: int) -> str | None:
    """A worker goes on to the next step of its restart. Returns why it must not."""


@script("finish.lua", WhenFull.RUN)
def finish(*, incarnation: str, roll: str | None, outcome: TurnState, why: str) -> None:
    """A worker says how its restart has ended."""


@script("keep_lease.lua", WhenFull.RUN)
def keep_lease(*, incarnation: str, lease: int) -> bool:
    """Renew the lease of a worker that has no heartbeat yet. Returns whether a shutdown has chosen it."""


def is_member(store: Store, incarnation: str) -> bool:
    return store.call("ZSCORE", store.keys.leases, incarnation) is not None


def progress(store: Store, roll: str) -> Progress | None:
    """None until the workers have been chosen."""
    record = as_dict(store.call("HGETALL", store.keys.request + roll))
    if (choice := record.get(Request.round + FIRST_ROUND)) is None:
        return None
    chosen = [Chosen(**it) for it in json.loads(choice)["chosen"]]
    return Progress([_turn(worker, record) for worker in chosen], record.get(Request.waits_for))


def _turn(worker: Chosen, record: Mapping[str, str]) -> Turn:
    id = worker.incarnation
    return Turn(
        worker,
        TurnState(record[id + Request.state]),
        record.get(id + Request.why, ""),
        record.get(id + Request.build) or None,
        int(record.get(id + Request.handed_back, 0)),
    )


class Missed(NamedTuple):
    run_id: str
    selection: bytes

    @property
    def timeout(self) -> float | None:
        return Selection(**json.loads(self.selection)).timeout


@script("missed.lua", WhenFull.ONLY_READS)
def missed(*, incarnation: str, age: int) -> list[Missed]:
    """The rolls that would have chosen this worker, but came between its launch, `age` ago, and its joining."""


def since(store: Store, time: float) -> list[tuple[float, Selection]]:
    """When each chose its workers, and which it asked for."""
    found = store.call("ZRANGEBYSCORE", store.keys.restarts, f"({int(1000 * time)}", "+inf")
    return [(it["time"] / 1000, Selection(**json.loads(it["selection"]))) for it in map(json.loads, found)]


def report(id: str, given: Sequence[Turn], *, has_closed: bool = True, is_cancelled: bool = False) -> RestartReport:
    def of(turn: Turn) -> RestartedWorker:
        facts: dict[str, Any] = {"outcome": turn.state.value}
        if turn.state is TurnState.WAITING and has_closed:
            facts = {"outcome": "skipped", "reason": f"the roll was {'stopped' if is_cancelled else 'halted'}"}
        elif turn.state is TurnState.WAITING or turn.is_under_way:
            facts = {"outcome": "pending"}
        elif turn.why:
            facts["error" if turn.state is TurnState.FAILED else "reason"] = turn.why
        name, host = turn.worker.name, turn.worker.host
        return RestartedWorker(name=name, host=host, build=turn.build, tasks_handed_back=turn.handed_back, **facts)

    return RestartReport(id=id, workers=sorted(map(of, given), key=lambda it: it.name), cancelled=is_cancelled)
