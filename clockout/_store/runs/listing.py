"""Reading how runs stand."""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import cast

from clockout._core.cursors import Cursor
from clockout._core.models import RunInfo, Status
from clockout._store.fields import Run
from clockout._store.redis.connections import as_dict
from clockout._store.store import Store

_PAGE = 500


def from_millis(stored: str | None) -> datetime | None:
    return datetime.fromtimestamp(int(stored) / 1000, UTC) if stored else None


def run_info(id: str, run: Mapping[str, str]) -> RunInfo:
    return RunInfo(
        id=id,
        status=cast(Status, run[Run.status]),
        name=run[Run.name],
        error=json.loads(run.get(Run.error, "null")),
        note=run.get(Run.note) or None,
        since=from_millis(run[Run.started]),
        ended=from_millis(run.get(Run.closed)),
        decider_list=run[Run.decider_list],
        stuck=bool(run.get(Run.is_stuck)),
    )


def _read_runs(store: Store, ids: Sequence[str]) -> list[RunInfo | None]:
    hashes = store.batch([("HGETALL", store.keys.run + id) for id in ids])
    return [run_info(id, as_dict(run)) if run else None for id, run in zip(ids, hashes, strict=True)]


def newest_first(
    store: Store, statuses: Sequence[str], before: Cursor | None = None
) -> Iterator[tuple[Cursor, RunInfo]]:
    """Runs, each with the cursor to pass as `before` for those after it."""
    places = _places(store, statuses, before)
    while page := list(itertools.islice(places, _PAGE)):
        for (cursor, _), run in zip(page, _read_runs(store, [id for _, id in page]), strict=True):
            if run:
                yield cursor, run


def _places(store: Store, statuses: Sequence[str], before: Cursor | None) -> Iterator[tuple[Cursor, str]]:
    """The children that one decision starts have the same score, so a page may end among them."""
    # A run that closes between two of these reads is then seen twice, rather than not at all.
    keys = [store.keys.runs + status for status in sorted(statuses, key=lambda status: status != "running")]

    def read(highest: int | str, lowest: int, *limit: str | int) -> list[Cursor]:
        replies = store.batch([("ZREVRANGEBYSCORE", key, highest, lowest, "WITHSCORES", *limit) for key in keys])
        found = {Cursor(int(float(it[at + 1])), it[at].decode()) for it in replies for at in range(0, len(it), 2)}
        return sorted(found, reverse=True)

    page = [it for it in read(before.started, before.started) if it < before] if before and before.id else []
    highest = "+inf" if before is None else f"({before.started}"
    while True:
        for place, following in itertools.zip_longest(page, page[1:]):
            yield place if following and following.started == place.started else Cursor(place.started), place.id
        if not (page := read(highest, 0, "LIMIT", 0, _PAGE)[:_PAGE]):
            return
        last = page[-1].started
        page = [it for it in page if it.started > last] + read(last, last)
        highest = f"({last}"


def waiting_for_code(store: Store, limit: int) -> list[RunInfo]:
    """The runs whose last decision failed or found no code, the longest waiting first."""
    ids = [id.decode() for id in store.call("ZRANGE", store.keys.stuck, 0, limit - 1)]
    return [run for run in _read_runs(store, ids) if run]


def decider_backlogs(store: Store) -> dict[str, int]:
    names = sorted(name.decode() for name in store.call("SMEMBERS", store.keys.decider_lists))
    return dict(zip(names, store.batch([("LLEN", store.keys.decisions + name) for name in names]), strict=True))
