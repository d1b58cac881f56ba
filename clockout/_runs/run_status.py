"""What an open run is waiting for, in words: its tasks, timers, children and signals, or a decider."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from clockout._core.models import RunInfo
from clockout._core.reasons import Reason
from clockout._core.small_tools import pages_of
from clockout._core.text import counted
from clockout._redis import clocks
from clockout._redis.connections import as_dict
from clockout._redis.fields import NextDecision, Run
from clockout._redis.store import Store
from clockout._runs import events, history, listing, map_progress, signals
from clockout._runs.events import Event
from clockout._tasks.listing import read_tasks

_MOST_NAMED = 3
_MOST_UNSEEN = 1000
_PAGE = 50


class RunState(NamedTuple):
    # The run's hash, which is empty if it has gone.
    stored: dict[str, str]
    # Some of its open commands, by their `seq`, and the `waits` of its last decision.
    commands: dict[str, str]
    waits: Event
    # In words. It is blank if the run is not open.
    waits_for: str = ""
    # Whether that is a task, a map or a child.
    is_at_work: bool = False


def read(store: Store, ids: Sequence[str]) -> list[RunState]:
    """For each of these runs, in a few round trips for them all."""
    return [it for page in pages_of(ids, _PAGE) for it in _read_page(store, page)]


def _read_page(store: Store, ids: list[str]) -> Iterator[RunState]:
    keys = store.keys
    replies = store.snapshot(
        *(("HGETALL", keys.run + id) for id in ids),
        *(("HSCAN", keys.open + id, 0, "COUNT", 20) for id in ids),
        *(("HLEN", keys.open + id) for id in ids),
    )
    hashes, scans, open_counts = pages_of(replies, len(ids))
    runs, commands = [*map(as_dict, hashes)], [as_dict(flat) for _, flat in scans]
    work = [[it for it in found.values() if not it.startswith(("update ", "session "))] for found in commands]
    names = _names(store, [entry for entries in work for entry in entries[:_MOST_NAMED]])
    recorded = listing.recorded_waits(store, ids, runs)
    for run, found, entries, open_count, waits in zip(runs, commands, work, open_counts, recorded, strict=True):
        if run.get(Run.status) != "running":
            yield RunState(run, found, waits)
        elif hold_up := _hold_up(store, run):
            yield RunState(run, found, waits, hold_up)
        else:
            named = [names[it] for it in entries[:_MOST_NAMED]]
            more = open_count - len(found) + len(entries) - len(named)
            words = ", ".join([*events.named_waits(waits), *_summed_up(named, more)])
            # The decisions that release 0.1 stored do not say.
            otherwise = "a signal" if not waits else "its own code: an event, a lock or a future"
            yield RunState(run, found, waits, words or otherwise, any(it != "timer" for it in entries))


def _hold_up(store: Store, run: Mapping[str, str]) -> str | None:
    """What its next decision waits for, if one is called for."""
    note = store.keyring.shown_text(run.get(Run.note, ""))
    is_before_its_time = listing.is_put_off(run) and run.get(Run.decision) == NextDecision.POSTPONED
    if note and (is_before_its_time or listing.is_held_up(run)):
        return note.removeprefix("waiting for ")
    return f"a decider on list {run[Run.decider_list]}" if run.get(Run.decision) else None


def of_open_run(store: Store, run: RunInfo) -> dict[str, Any]:
    """Fields for its `Description`."""
    [(stored, commands, waits, waits_for, _)] = read(store, [run.id])
    timers = [f"{run.id} {seq}" for seq, entry in commands.items() if entry == "timer"]
    scores = store.call("ZMSCORE", f"{store.keys.timers}timer {run.decider_list}", "", *timers)
    is_put_off = run.note and listing.is_put_off(stored)
    due = int(stored.get(Run.due, 0)) if is_put_off else min((int(float(it)) for it in scores if it), default=0)
    is_only_below = run.note and waits_for and not (stored.get(Run.note) or stored.get(Run.decision))
    return {
        "waits_for": f"{waits_for}; {run.note}" if is_only_below else waits_for or None,
        "waits_at": waits.get("at", []),
        "unread_signals": _unread_signals(store, run.id, stored, waits),
        "progress": map_progress.of_run(store, run.id),
        "due": clocks.read(store).as_date(due) if due else None,
    }


def _unread_signals(store: Store, id: str, stored: Mapping[str, str], waits: Event) -> dict[str, int]:
    seen = int(stored.get(Run.seen, 0))
    unseen = history.parse(history.read_stored(store, id, seen, seen + _MOST_UNSEEN))
    outside = signals.backlog_counts(store, id) if Run.backlog_bytes in stored else {}
    return dict(Counter(events.unread_counts(waits, unseen)) + Counter(outside))


def _summed_up(first: list[str], more: int) -> list[str]:
    """The first few, with a count for any that is repeated; and then how many more there are."""
    named = [it if count == 1 else f"{it} ({count})" for it, count in Counter(first).items()]
    return [*named, f"and {counted(more, 'other')}"] if more else named


def _names(store: Store, entries: list[str]) -> dict[str, str]:
    """Each entry is `timer`, `task <id>`, `map <name>`, or a child's policy and id."""
    parts = [entry.partition(" ") for entry in entries]
    tasks = {task.id: task for task in read_tasks(store, [id for kind, _, id in parts if kind == "task"])}
    names = store.batch([("HGET", store.keys.run + id, Run.name) for _, _, id in parts])
    maps = map_progress.read(store, [id for kind, _, id in parts if kind == "map"])

    def name(kind: str, id: str, workflow: bytes | None) -> str:
        if kind == "map":
            return f"map {maps[id]['activity']}" if id in maps else "a map"
        if kind == "task":
            task = tasks.get(id)
            return f"task {task.name if task else id}" + (" (by token)" if task and task.reason == Reason.TOKEN else "")
        return "a timer" if kind == "timer" else f"child {(workflow or b'').decode()}"

    return {entry: name(kind, id, it) for entry, (kind, _, id), it in zip(entries, parts, names, strict=True)}
