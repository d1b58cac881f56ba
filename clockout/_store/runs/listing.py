"""Reading how runs stand."""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import cast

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


def newest_first(store: Store, statuses: Sequence[str], before: int | None = None) -> Iterator[tuple[int, RunInfo]]:
    """Runs, each with the cursor to pass as `before` for those after it."""
    while True:
        page = ("+inf" if before is None else f"({before}", 0, "WITHSCORES", "LIMIT", 0, _PAGE)
        pages = store.batch([("ZREVRANGEBYSCORE", store.keys.runs + status, *page) for status in statuses])
        scored = [(int(float(flat[at + 1])), flat[at].decode()) for flat in pages for at in range(0, len(flat), 2)]
        if not scored:
            return
        scored = sorted(scored, reverse=True)[:_PAGE]
        for (cursor, _), run in zip(scored, _read_runs(store, [id for _, id in scored]), strict=True):
            if run:
                yield cursor, run
        before = scored[-1][0]


def waiting_for_code(store: Store, limit: int) -> list[RunInfo]:
    """The runs whose last decision failed or found no code, the longest waiting first."""
    ids = [id.decode() for id in store.call("ZRANGE", store.keys.stuck, 0, limit - 1)]
    return [run for run in _read_runs(store, ids) if run]


def decider_backlogs(store: Store) -> dict[str, int]:
    names = sorted(name.decode() for name in store.call("SMEMBERS", store.keys.decider_lists))
    return dict(zip(names, store.batch([("LLEN", store.keys.decisions + name) for name in names]), strict=True))
