"""A week of counts and times by list and activity, which each worker's heartbeat adds to."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from clockout._core.models import Stats
from clockout._core.pages import pages_of
from clockout._store.redis.connections import as_dict
from clockout._store.scripting.script import WhenFull, script
from clockout._store.store import Store
from clockout._store.vocabulary import FLEET_STATS

_WEEK = 7 * 86400
_PAGE = 200


class Tier(NamedTuple):
    """In seconds."""

    step: int
    kept: int


TIERS = [Tier(10, 3600), Tier(60, _WEEK), Tier(3600, _WEEK + 3600)]


class Totals(NamedTuple):
    completed: int = 0
    failed: int = 0
    retried: int = 0
    cancelled: int = 0
    # The attempts that were timed, and their microseconds in all.
    timed: int = 0
    waited: int = 0
    ran: int = 0


class Pair(NamedTuple):
    field: str
    numbers: list[int]


class Step(NamedTuple):
    time: datetime
    # By task list and activity.
    totals: dict[tuple[str, str], Totals]
    # Means over the step, if any worker was there to look.
    workers: float | None
    waiting: float | None


@script("fleet/record_stats.lua", WhenFull.RUN)
def _record_stats(*, nonce: str, tiers: list[Tier], pairs: list[Pair]) -> int:
    """Add to the present step of each tier. Returns the time."""


def record(store: Store, nonce: str, gained: Mapping[tuple[str, str], Totals]) -> int:
    """Returns Redis's time, in milliseconds."""
    pairs = [Pair("\n".join(pair), list(totals)) for pair, totals in gained.items()]
    return _record_stats(store, nonce=nonce, tiers=TIERS, pairs=pairs)


def steps(store: Store, step: int, since: float, until: float) -> Iterator[Step]:
    """Each one that has any part in that time, the oldest first."""
    kept = next(tier.kept for tier in TIERS if tier.step == step)
    starts = range(int(max(since, until - kept - step)) // step * step, int(until) + 1, step)
    for page in pages_of(starts, _PAGE):
        hashes = store.batch([("HGETALL", f"{store.keys.stats}{step}:{start}") for start in page])
        yield from (_step(start, as_dict(flat)) for start, flat in zip(page, hashes, strict=True))


def _step(start: int, stored: dict[str, str]) -> Step:
    looks, workers, waiting = _numbers(stored.pop(FLEET_STATS, "0 0 0"))[:3]
    fields = {field.partition("\n")[::2]: Totals(*_numbers(it)[: len(Totals._fields)]) for field, it in stored.items()}
    return Step(
        datetime.fromtimestamp(start, UTC), fields, *(it / looks if looks else None for it in (workers, waiting))
    )


def _numbers(text: str) -> list[int]:
    return list(map(int, text.split()))


def added(totals: Sequence[Totals]) -> Totals:
    return Totals(*map(sum, zip(*totals, strict=True)))


def shown(time: datetime, task_list: str, name: str, totals: Totals) -> Stats:
    wait, run = (it / totals.timed / 1e6 if totals.timed else None for it in (totals.waited, totals.ran))
    return Stats(time, task_list, name, totals.completed, totals.failed, totals.retried, totals.cancelled, wait, run)
