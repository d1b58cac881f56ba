"""Listing and counting runs, from the indexes of their statuses and tags."""

import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import cast

from clockout._core.models import RunInfo, Status
from clockout._core.small_tools import do_nothing
from clockout._core.times import from_millis
from clockout._redis.connections import as_dict
from clockout._redis.fields import NextDecision, Run
from clockout._redis.keys import BUILT_IN_LISTS
from clockout._redis.store import Store
from clockout._runs.events import Event
from clockout._runs.selection import Cursor, RunSelection
from clockout._tasks.record import as_micros
from clockout._values.encoding import loads

# It is told how many runs a search has looked at, and of about how many.
Tell = Callable[[int, int], object]

_FIRST_PAGE, _PAGE = 100, 500


def is_held_up(run: Mapping[str, str]) -> bool:
    """Whether its note says why it cannot go on. Any other is a warning, or says that it has a time to begin."""
    return bool(run.get(Run.tries) or run.get(Run.is_stuck))


def is_put_off(run: Mapping[str, str]) -> bool:
    return bool(run.get(Run.note)) and Run.due in run and run.get(Run.seen, "0") == "0" and not is_held_up(run)


def run_info(store: Store, id: str, run: Mapping[str, str]) -> RunInfo:
    is_due = run[Run.status] == "running" and is_put_off(run) and run.get(Run.decision) != NextDecision.POSTPONED
    return RunInfo(
        id=id,
        status=cast(Status, run[Run.status]),
        name=run[Run.name],
        error=store.keyring.shown_error(json.loads(run.get(Run.error, "null"))),
        note=None if is_due else store.keyring.shown_text(run.get(Run.note, "")) or None,
        since=from_millis(run[Run.started]),
        ended=from_millis(run.get(Run.closed)),
        decider_list=run[Run.decider_list],
        stuck=bool(run.get(Run.is_stuck)),
        tags=run[Run.tags].split("\n") if Run.tags in run else [],
        cancel_requested=Run.is_cancelled in run and run[Run.status] == "running",
    )


def _read_runs(store: Store, ids: Sequence[str]) -> list[RunInfo | None]:
    hashes = store.batch([("HGETALL", store.keys.run + id) for id in ids])
    return [run_info(store, id, as_dict(run)) if run else None for id, run in zip(ids, hashes, strict=True)]


def recorded_waits(store: Store, ids: Sequence[str], runs: Sequence[Mapping[str, str]]) -> list[Event]:
    """What the last decision of each run said that its code waits for, if it said."""
    places = [(store.keys.history + id, int(run.get(Run.decided_at, 1)) - 1) for id, run in zip(ids, runs, strict=True)]
    decisions = (loads(it or b"{}") for it in store.batch([("LINDEX", *it) for it in places]))
    return [
        it.get("waits", {}) if it.get("seen") == int(run.get(Run.seen, 0)) else {}
        for it, run in zip(decisions, runs, strict=True)
    ]


def sieved(store: Store, wanted: RunSelection, ids: list[str]) -> list[str]:
    """Those that have the workflow, and wait for the signal, that is wanted. It reads little of each."""
    if wanted.name is not None:
        names = store.batch([("HGET", store.keys.run + id, Run.name) for id in ids])
        ids = [id for id, name in zip(ids, names, strict=True) if name == wanted.name.encode()]
    if wanted.signal is None:
        return ids
    fields = Run.wanted, Run.decision, Run.is_stuck, Run.decided_at, Run.seen
    replies = store.batch([("HMGET", store.keys.run + id, *fields) for id in ids])
    idle = {
        id: {field: it.decode() for field, it in zip(fields, reply, strict=True) if it}
        for id, reply in zip(ids, replies, strict=True)
        if reply[0] != b"" and not any(reply[1:3])
    }
    recorded = zip(idle.items(), recorded_waits(store, [*idle], [*idle.values()]), strict=True)
    return [id for (id, run), waits in recorded if wanted.matches_signals(waits, _taken(run))]


def _taken(run: Mapping[str, str]) -> list[str]:
    return run[Run.wanted].split("\n") if Run.wanted in run else []


def newest_first(
    store: Store, wanted: RunSelection, before: Cursor | None = None, tell: Tell = do_nothing
) -> Iterator[tuple[Cursor, RunInfo]]:
    """Runs, each with the cursor to pass as `before` for those after it."""
    for page in _sieved_pages(store, wanted, before, tell):
        for cursor, run in zip(page.values(), _read_runs(store, [*page]), strict=True):
            if run and wanted.matches(run):
                yield cursor, run


def _sieved_pages(store: Store, wanted: RunSelection, before: Cursor | None, tell: Tell) -> Iterator[dict[str, Cursor]]:
    if wanted.status == "stuck":
        places, total = _stuck_places(store, wanted, before), 0
    else:
        keys, total = _narrowest(store, wanted)
        places = _places(store, keys, wanted.first, wanted.last, before)
    done = 0
    for size in itertools.chain([_FIRST_PAGE], itertools.repeat(_PAGE)):
        if not (page := {id: cursor for cursor, id in itertools.islice(places, size)}):
            return
        yield {id: page[id] for id in sieved(store, wanted, [*page])}
        tell(done := done + len(page), total)


def set_aside(store: Store, wanted: RunSelection) -> Iterator[RunInfo]:
    """Those that match, of the runs that have given their ids up. Each has its place for an id."""
    for flat in store.scan("ZSCAN", store.keys.set_aside, _PAGE):
        for run in _read_runs(store, [place.decode() for place in flat[::2]]):
            if run and run.since and wanted.matches(run) and wanted.first <= as_micros(run.since) <= wanted.last:
                yield run


def last_requests(store: Store) -> list[RunInfo]:
    """The runs of the last few shutdowns and restarts, the newest first."""
    ids = [id.decode() for id in store.call("LRANGE", store.keys.last_requests, 0, -1)]
    return [run for run in _read_runs(store, ids) if run and run.decider_list in BUILT_IN_LISTS]


def count(store: Store, wanted: RunSelection, tell: Tell = do_nothing) -> int:
    if wanted.is_indexed:
        return _narrowest(store, wanted)[1]
    if wanted.status == "stuck" or len(wanted.tags) > 1:
        return sum(1 for _ in newest_first(store, wanted, tell=tell))
    return sum(map(len, _sieved_pages(store, wanted, None, tell)))


def _narrowest(store: Store, wanted: RunSelection) -> tuple[list[str], int]:
    """Of the indexes that have all the runs that are wanted, the smallest: its key for each status, and its size."""
    # A run that closes between two reads is then seen twice, rather than not at all.
    statuses = sorted(wanted.statuses, key=lambda status: status != "running")
    suffixes = [f" {tag}" for tag in wanted.tags] or [""]
    indexes = [[store.keys.runs + status + suffix for status in statuses] for suffix in suffixes]
    sizes = [sum(store.snapshot(*(("ZCOUNT", key, wanted.first, wanted.last) for key in keys))) for keys in indexes]
    return min(zip(indexes, sizes, strict=True), key=lambda it: it[1])


def _stuck_places(store: Store, wanted: RunSelection, before: Cursor | None) -> Iterator[tuple[Cursor, str]]:
    """With those that only wait for code, since they are in the same set."""
    found: set[Cursor] = set()
    for flat in store.scan("ZSCAN", store.keys.stuck, _PAGE):
        scores = store.call("ZMSCORE", store.keys.runs + "running", "", *flat[::2])[1:]
        found |= {Cursor(int(float(score)), id.decode()) for id, score in zip(flat[::2], scores, strict=True) if score}
    in_range = (it for it in found if wanted.first <= it.started <= wanted.last and (before is None or it < before))
    return _with_cursors(sorted(in_range, reverse=True))


def _with_cursors(page: list[Cursor]) -> Iterator[tuple[Cursor, str]]:
    for place, following in itertools.zip_longest(page, page[1:]):
        yield place if following and following.started == place.started else Cursor(place.started), place.id


def _places(
    store: Store, keys: list[str], first: int, last: int, before: Cursor | None
) -> Iterator[tuple[Cursor, str]]:
    """The children that one decision starts have the same score, so a page may end among them."""

    def read(highest: int, lowest: int, *limit: str | int) -> list[Cursor]:
        replies = store.batch([("ZREVRANGEBYSCORE", key, highest, lowest, "WITHSCORES", *limit) for key in keys])
        found = {Cursor(int(float(it[at + 1])), it[at].decode()) for it in replies for at in range(0, len(it), 2)}
        return sorted(found, reverse=True)

    page = []
    if before and before.id and first <= before.started <= last:
        page = [it for it in read(before.started, before.started) if it < before]
    highest, size = last if before is None else min(last, before.started - 1), _FIRST_PAGE
    while True:
        yield from _with_cursors(page)
        if not (page := read(highest, first, "LIMIT", 0, size)[:size]):
            return
        oldest = page[-1].started
        page = [it for it in page if it.started > oldest] + read(oldest, oldest)
        highest, size = oldest - 1, _PAGE


def waiting_for_code(store: Store, limit: int) -> list[tuple[RunInfo, bool]]:
    """The runs whose decision is postponed, the longest waiting first; and for each, whether Redis had no room."""
    ids = [id.decode() for id in store.call("ZRANGE", store.keys.stuck, 0, limit - 1)]
    runs = zip(ids, map(as_dict, store.batch([("HGETALL", store.keys.run + id) for id in ids])), strict=True)
    return [
        (run_info(store, id, run), not run.get(Run.is_stuck) and Run.requirement not in run) for id, run in runs if run
    ]


def decider_backlogs(store: Store) -> dict[str, int]:
    names = sorted(name.decode() for name in store.call("SMEMBERS", store.keys.decider_lists))
    return dict(zip(names, store.batch([("LLEN", store.keys.decisions + name) for name in names]), strict=True))
