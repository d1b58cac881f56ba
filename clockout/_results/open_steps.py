"""Looking up a run's open steps in Redis. A history says only that a step has begun, and how it ended."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import chain, islice

from clockout._core.errors import ValueLost
from clockout._core.models import AttemptInfo, TaskInfo
from clockout._core.reasons import Reason
from clockout._core.text import span
from clockout._redis.fields import Map, Run, Session, Value, Worker
from clockout._redis.store import Store
from clockout._results.steps import ASKED_TO_STOP, Attempt, Item, Step
from clockout._runs import map_progress, run_status
from clockout._tasks import listing
from clockout._tasks.flow import blocked_reasons
from clockout._tasks.record import Wants, as_micros
from clockout._values import envelopes
from clockout._values.encoding import loads
from clockout._vault import large

_STATES = {
    Reason.DELAY: "scheduled",
    Reason.RETRY: "backing_off",
    Reason.RETRY_AFTER: "backing_off",
    Reason.WORKER: "parked",
}
_MOST_ITEMS = 20
_MOST_MAPS = 10
_MOST_PIECES = 32  # Of a map's outcomes, in which to look for its failures. Each has about 128 KB.


def as_they_stand(store: Store, id: str, run_key: str, steps: Sequence[Step], now: int) -> dict[int, Step]:
    """By their `seq`. Any that has ended meanwhile is left out."""

    def of(kind: str) -> list[Step]:
        return [it for it in steps if it.kind == kind and it.ended is None]

    found = chain(
        _tasks(store, id, of("task"), now),
        children(store, run_key, of("child")),
        _sessions(store, of("session")),
        _maps(store, id, of("map")),
        (replace(it, note=_due(it.scheduled + 1000 * it.command["seconds"], now)) for it in of("timer")),
    )
    return {it.seq: it for it in found}


def _due(time: float, now: int) -> str:
    return f"due in {span((time - now) / 1000)}" if time > now else f"overdue by {span((now - time) / 1000)}"


def _millis(time: datetime) -> int:
    return as_micros(time) // 1000


def _tasks(store: Store, run_id: str, steps: list[Step], now: int) -> Iterator[Step]:
    by_id = {it.command["task_id"]: it for it in steps}
    stored = [it for it in listing.stored_tasks(store, [*by_id], Wants(attempts=True)) if it.run_id == run_id]
    tasks = blocked_reasons.explained(store, [listing.task_info(store, it) for it in stored])
    for record, task in zip(stored, tasks, strict=True):
        step, (state, note) = by_id[task.id], _state_of(task, now)
        tried = listing.attempts_at(store, record, task)
        attempts = [_attempt(it, it.started) for it in tried if it.started]
        yield replace(
            step,
            id=task.id,
            state=ASKED_TO_STOP if step.state == ASKED_TO_STOP else state,
            note=note,
            attempts=attempts,
            started=attempts[0].started if attempts else None,
            worker=task.worker if task.status == "running" else None,
            error=next((it.error for it in reversed(tried) if it.error), None),
        )


def _attempt(it: AttemptInfo, started: datetime) -> Attempt:
    ended, error_type = _millis(it.ended) if it.ended else None, it.error["type"] if it.error else None
    return Attempt(it.number, it.outcome, it.worker, _millis(started), ended, error_type)


def _state_of(task: TaskInfo, now: int) -> tuple[str, str]:
    """And a note."""
    if task.reason == Reason.TOKEN:
        return "waiting", "to be completed by its token"
    if task.status == "running":
        return "running", ""
    if task.blocked_by:
        return "blocked", f"by {task.blocked_by}"
    if task.due:
        return _STATES[Reason(task.reason or Reason.DELAY)], _due(_millis(task.due), now)
    if task.reason == Reason.WORKER:
        return "parked", task.note or ""
    if task.note and not task.reason:  # It shares a unique task.
        return "waiting", task.note.removeprefix("waiting ")
    return "queued", f"for a slot on list {task.task_list}"


def children(store: Store, parent_key: str, steps: Sequence[Step]) -> Iterator[Step]:
    """Those whose runs are still stored under their ids."""
    found = run_status.read(store, [it.command["run_id"] for it in steps])
    for step, run in zip(steps, found, strict=True):
        stored = run.stored
        is_adopted = (stored.get(Run.parent_key), stored.get(Run.parent_seq)) == (parent_key, str(step.seq))
        if not (is_adopted or (step.started and stored.get(Run.started) == str(step.scheduled))):
            continue
        step, status = replace(step, id=step.command["run_id"]), stored[Run.status]
        if step.state in ("left_open", ASKED_TO_STOP) and step.ended:
            step.note = f"it is {status.replace('_', ' ')} now"
        elif step.ended is None and stored.get(Run.is_stuck):
            step.state, step.note = "stuck", run.waits_for.removeprefix("stuck: ")
        elif step.ended is None and status == "running":
            state = "running" if run.is_at_work else "waiting"
            step.state, step.note = step.state if step.state == ASKED_TO_STOP else state, f"waits for {run.waits_for}"
        if step.ended is None and stored.get(Run.seen) == "0" and stored.get(Run.first_key) == stored.get(Run.run_key):
            step.started = None  # None of its code has run.
        if attempt := stored.get(Run.attempt):
            step.note = ", ".join(filter(None, [f"attempt {attempt}", step.note]))
        yield step


def _sessions(store: Store, steps: list[Step]) -> Iterator[Step]:
    keys = store.keys
    ids = [it.command["session_id"] for it in steps]
    holders = store.batch([("HGET", keys.session + id, Session.holder) for id in ids])
    incarnations = [(it or b"").decode().partition(".")[0] for it in holders]
    workers = store.batch([("HGET", keys.worker + it, Worker.name) for it in incarnations])
    tasks = store.batch([("SCARD", keys.session_tasks + id) for id in ids])
    for step, holder, worker, has_tasks in zip(steps, holders, workers, tasks, strict=True):
        if holder:
            yield replace(step, state="held", worker=worker.decode() if worker else step.worker)
        else:
            note = f"for a worker on list {step.command['name']}" if has_tasks else "for its first task"
            yield replace(step, state="waiting", note=note, started=None, worker=None)


def _map_names(store: Store, run_id: str, steps: Sequence[Step]) -> list[str]:
    entries = store.batch([("HGET", store.keys.open + run_id, it.seq) for it in steps])
    return [(it or b"").decode().removeprefix("map ") for it in entries]


def _maps(store: Store, run_id: str, steps: list[Step]) -> Iterator[Step]:
    names = _map_names(store, run_id, steps)
    found = map_progress.read(store, names)
    for step, name in zip(steps, names, strict=True):
        if progress := found.get(name):
            state = step.state if step.state == ASKED_TO_STOP else "under_way"
            yield replace(step, state=state, note=map_progress.counts_in_words(progress), failed=progress["failed"])


def with_items(store: Store, run_id: str, maps: Sequence[Step], now: int) -> Iterator[Step]:
    """The first few of these, each with some of the items that have failed, and of those that are under way."""
    maps = [it for it in maps if it.failed or it.ended is None][:_MOST_MAPS]
    for step, name in zip(maps, _map_names(store, run_id, maps), strict=True):
        pieces = _outcomes_so_far(store, name) if step.ended is None else _outcomes(store, step)
        items: list[Item] = []
        with contextlib.suppress(ValueLost):
            items += islice(_failures(store, pieces), min(step.failed, _MOST_ITEMS))
        yield replace(step, items=[*sorted(items), *(_under_way(store, name, now) if step.ended is None else ())])


def _outcomes(store: Store, step: Step) -> Iterator[bytes]:
    if reference := envelopes.reference_in(step.outcomes):
        yield from large.gathered_pieces(store, reference)
    elif isinstance(step.outcomes, list):
        yield json.dumps(step.outcomes).encode()


def _outcomes_so_far(store: Store, name: str) -> Iterator[bytes]:
    keys = store.keys
    stage = (store.call("HGET", keys.map + name, Map.stage) or b"").decode()
    pieces, latest = store.snapshot(("HGET", keys.value + stage, Value.pieces), ("GET", keys.gathered + stage))
    yield b"[%b]" % (latest or b"")[:-1]
    yield from large.gathered_pieces(store, envelopes.Reference(stage, 0, int(pieces or 0), envelopes.GATHERED, "", ""))


def _failures(store: Store, pieces: Iterator[bytes]) -> Iterator[Item]:
    for piece in islice(pieces, _MOST_PIECES):
        for outcome in loads(piece) if b'"error"' in piece else ():
            if error := store.keyring.shown_error(outcome.get("error")):
                yield Item(outcome["item"], outcome["status"], f"{error['type']}: {error['message']}")


def _under_way(store: Store, name: str, now: int) -> list[Item]:
    """The earliest items, which are those that hold the map up."""
    _, members = store.call("SSCAN", store.keys.map_tasks + name, 0, "COUNT", 1000)
    numbers = sorted(int(it.rpartition(b"-")[2]) for it in members)[:_MOST_ITEMS]
    items = []
    for task in blocked_reasons.explained(store, listing.read_tasks(store, [f"{name}-{it}" for it in numbers])):
        state, note = _state_of(task, now)
        if state == "running" and task.since:
            note = f"for {span((now - _millis(task.since)) / 1000)}, on {task.worker}"
        items.append(Item(int(task.id.rpartition("-")[2]), state, note, task.id))
    return items
