"""Which of a pool's autoscalers acts, what that leader stores for its successor, and the log of decisions."""

import enum
import hashlib
import json
from typing import NamedTuple

from clockout._core.limits import millis
from clockout._fleet import overview
from clockout._fleet.autoscale.goal import ScalingDecision
from clockout._redis.fields import Autoscaler
from clockout._redis.scripts.script import WhenFull, script
from clockout._redis.store import Store
from clockout._values.encoding import dumps

LEASE = 5.0
DECISIONS_KEPT = 1000
_KEEP = 30 * 86400


class Standing(enum.StrEnum):
    LEADING = "leading"  # Nobody else has led since its last turn.
    TAKING_OVER = "taking over"
    STANDING_BY = "standing by"


class Turn(NamedTuple):
    standing: Standing
    memory: bytes | None


@script("lead.lua", WhenFull.RUN)
def _lead(*, pool: str, filters: str, leader: str, lease: int, keep: int) -> Turn:
    """Take or renew the lead, unless another has it."""


@script("commit.lua", WhenFull.RUN)
def _commit(
    *,
    pool: str,
    leader: str,
    lease: int,
    memory: bytes,
    decision: bytes | None,
    in_words: str | None,
    decisions_kept: int,
    keep: int,
) -> bool:
    """Store what the leader knows and has decided, and renew its lease. False, with no change, if that has ended."""


def pool_id(filters: str) -> str:
    return hashlib.sha256(filters.encode()).hexdigest()[:16]


def lead(store: Store, pool: str, filters: str, leader: str) -> Turn:
    return _lead(store, pool=pool, filters=filters, leader=leader, lease=millis(LEASE), keep=_KEEP)


def commit(
    store: Store, pool: str, leader: str, memory: bytes, decision: ScalingDecision | None, *, lease: float = LEASE
) -> bool:
    """A `lease` of 0 gives the lead up."""
    return _commit(
        store,
        pool=pool,
        leader=leader,
        lease=millis(lease),
        memory=memory,
        decision=dumps(decision.plain()) if decision else None,
        in_words=str(decision) if decision and not decision.dry_run else None,
        decisions_kept=DECISIONS_KEPT,
        keep=_KEEP,
    )


def memory(store: Store, pool: str) -> bytes | None:
    stored: bytes | None = store.call("HGET", store.keys.autoscaler + pool, Autoscaler.memory)
    return stored


def withdraw(store: Store, filters: str) -> None:
    store.call("ZREM", store.keys.pools, filters)


def troubles(store: Store) -> dict[str, str]:
    """By their filters, what keeps autoscalers from getting workers."""
    said = {
        it: json.loads(memory(store, pool_id(it)) or "{}").get("trouble") for it in overview.autoscaled_pools(store)
    }
    return {filters: trouble for filters, trouble in said.items() if trouble}


def decisions(store: Store) -> list[ScalingDecision]:
    """The oldest first."""
    return [ScalingDecision.load(json.loads(it)) for it in store.call("ZRANGE", store.keys.scalings, 0, -1)]
