"""Starting runs, and reading their histories."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from clockout._app import headers
from clockout._app.calls import Call
from clockout._app.options import RunOptions
from clockout._core.errors import AlreadyRunning, NotFound, Refused
from clockout._redis.fields import Run
from clockout._redis.scripts.script import ScriptCall, WhenFull, script
from clockout._redis.store import Store
from clockout._redis.vocabulary import Receipt, Start
from clockout._runs import events, signals
from clockout._runs.events import Event
from clockout._runs.signals import Signal, Signalled
from clockout._values.encoding import dumps, loads
from clockout._values.envelopes import SEALED
from clockout._vault import packing

_SEALED = SEALED.encode()


class RunSpec(NamedTuple):
    id: str
    # Tells this run from others that had or will have its id.
    key: str
    name: str
    options: RunOptions
    first_event: bytes
    signal: Signal | None
    sender: str | None


class Started(NamedTuple):
    start: Start
    # The first key of the run that was started or joined.
    key: str
    # Why a run was not joined: it is of this other workflow, or has not taken the signal.
    workflow: str
    signalled: Signalled | None
    # Or it has this first key, and may have other headers.
    in_doubt: str


@script("start.lua", WhenFull.REFUSE, stores_values=True)
def _start(
    *,
    spec: RunSpec,
    joins_open: bool,
    is_checked: bool,
    compared: str | None,
    receipt: Receipt | None,
    written: list[str],
) -> Started:
    """Start a run, or do what its options say if its id is taken. `written` has the ids of its large values."""


class FoundHistory(NamedTuple):
    place: str
    length: int
    run_key: str


@script("find_history.lua", WhenFull.ONLY_READS)
def _find_history(*, id: str, key: str | None, earlier: int) -> FoundHistory:
    """The length is 0 if there is no such history."""


@script("read_events.lua", WhenFull.ONLY_READS)
def _read_events(*, id: str, start: int, stop: int) -> list[bytes]:
    """The first of those events, as many as one call may carry."""


def attributes(event: Mapping[str, Any]) -> bytes:
    """An event as the scripts take it: the inside of its JSON object, without its type."""
    inside = dict(event)
    inside.pop("type", None)
    return dumps(inside)[1:-1]


def run_spec(
    store: Store, call: Call, id: str, key: str, parent: str | None = None, *, frees_room: bool = False
) -> RunSpec:
    assert isinstance(call.options, RunOptions)
    first = events.started(call.name, call.input, call.schema, id, key, parent)
    first |= events.inherited(call.options.given)
    signal = signals.stored(store, call.options.signal, frees_room=frees_room) if call.options.signal else None
    sender = hashlib.sha256(dumps(headers.identifying(first))).hexdigest()[:32] if call.options.id else None
    stored = attributes(packing.packed_event(store, first, frees_room=frees_room))
    return RunSpec(id, key, call.name, call.options, stored, signal, sender)


def starting(
    spec: RunSpec,
    *,
    is_checked: bool = False,
    compared: str | None = None,
    receipt: Receipt | None = None,
    written: Sequence[str] = (),
) -> ScriptCall[Started]:
    """A reply without a key is for `start` to see to."""
    return _start.bind(
        spec=spec,
        joins_open=spec.options.joins_open,
        is_checked=is_checked,
        compared=compared,
        receipt=receipt,
        written=list(written),
    )


def start(
    store: Store, call: Call, id: str, key: str, reply: Started | None = None, receipt: Receipt | None = None
) -> str:
    """Returns the first key of the run that was started or joined. Give the `reply` if a first try has been made."""
    written: list[str] = []
    store = store.noting_large_values(written.append)
    spec, is_checked, compared = run_spec(store, call, id, key), False, None
    while not (
        reply := reply
        or starting(spec, is_checked=is_checked, compared=compared, receipt=receipt, written=written).run(store)
    ).key:
        if reply.workflow:
            raise another_workflow(id, reply.workflow, call)
        if reply.start is Start.VALUE_LOST:
            written.clear()
            spec = run_spec(store, call, id, key)
        elif reply.in_doubt:
            headers.refuse_to_join(id, call.options.given, first_events(store, [id])[0])
            compared = reply.in_doubt
        elif reply.signalled is None:
            raise refusal(id, reply.start)
        else:
            is_checked |= signals.prepare_to_repeat(store, id, call.options.signal, reply.signalled)
        reply = None
    return reply.key


def would_join(store: Store, call: Call) -> bool:
    """For a run with a chosen id that is to be started later. It raises what a start would raise now."""
    id, options = call.options.id, call.options
    status, name = store.call("HMGET", store.keys.run + id, Run.status, Run.name)
    choice = options.if_closed if status != b"running" else "join" if options.joins_open else options.if_open
    if status and choice == "refuse":
        raise refusal(id, Start.HELD_BY_RUN if status == b"running" else Start.HELD_BY_CLOSED_RUN)
    if not status or choice != "join":
        return False
    if name != call.name.encode():
        raise another_workflow(id, name.decode(), call)
    headers.refuse_to_join(id, options.given, first_events(store, [id])[0])
    return True


def no_such_run(id: str) -> NotFound:
    return NotFound(f"there is no run with the id {id}; it may have passed its retention, or be a task's")


def another_workflow(id: str, workflow: str, call: Call) -> Refused:
    return Refused(f"cannot join {id}: it is a run of {workflow}, not of {call.name}")


def refusal(id: str, start: Start) -> Refused:
    if start is Start.HELD_BY_RUN:
        return AlreadyRunning(f"run {id} is still open; wait for it to close, or use another id")
    if start is Start.HELD_BY_CLOSED_RUN:
        return Refused(f"the id {id} has been used, by a run that has closed")
    return Refused(f"the id {id} belongs to a task; tasks and runs share their ids")


def read_stored(store: Store, id: str, start: int, stop: int) -> list[bytes]:
    """The events from index `start` up to `stop`; or fewer, if the history has gone."""
    found: list[bytes] = []
    while start + len(found) < stop and (piece := _read_events(store, id=id, start=start + len(found), stop=stop)):
        found += piece
    return found


def parse(stored: Sequence[bytes]) -> list[Event]:
    """Their values are still packed."""
    parsed: list[Event] = loads(b"[%b]" % b",".join(stored))
    return parsed


def opened(store: Store, stored: Sequence[bytes]) -> list[Event]:
    """Only their large values are still to be fetched."""
    text = b"[%b]" % b",".join(stored)
    parsed: list[Event] = loads(text)
    return [packing.opened_event(store, it) for it in parsed] if _SEALED in text else parsed


def history(
    store: Store, id: str, key: str | None = None, *, earlier: int = 0, after: int = 0, limit: int | None = None
) -> list[Event]:
    """Of the run whose first key is `key`, or else that has the id; or the one that many histories `earlier`.

    Its values are still packed.
    """
    while True:
        place, length, run_key = _find_history(store, id=id, key=key, earlier=earlier)
        if not length and earlier:
            raise NotFound(f"there is no history of the run {id} from that far back; it may have passed its retention")
        if not length:
            raise no_such_run(id)
        found = parse(read_stored(store, place, after, length if limit is None else min(length, after + limit)))
        if place != id or store.call("HGET", store.keys.run + id, Run.run_key) == run_key.encode():
            return found  # Otherwise it continued as new while we read.


def first_events(store: Store, ids: Sequence[str]) -> list[Event]:
    return [json.loads(event or "{}") for event in store.batch([("LINDEX", store.keys.history + id, 0) for id in ids])]


_PAGE = 200


class StoredRun(NamedTuple):
    id: str
    name: str
    decider_list: str
    # Empty if the run is no longer open.
    events: list[bytes]
    is_whole: bool


class OpenRun(NamedTuple):
    id: str
    name: str
    decider_list: str
    history: list[Event]


@script("read_histories.lua", WhenFull.ONLY_READS)
def _read_histories(*, ids: list[str]) -> list[StoredRun]:
    """The first of these runs, as many as one call may carry."""


def count(store: Store) -> int:
    return int(store.call("ZCARD", store.keys.runs + "running"))


def each(store: Store) -> Iterator[OpenRun]:
    """The open runs. A run that is open throughout comes exactly once."""
    for ids in pages_of_ids(store):
        yield from read(store, ids)


def pages_of_ids(store: Store) -> Iterator[list[str]]:
    seen: set[bytes] = set()
    for flat in store.scan("ZSCAN", store.keys.runs + "running", _PAGE):
        yield [id.decode() for id in flat[::2] if id not in seen]
        seen.update(flat[::2])


def read(store: Store, ids: list[str]) -> Iterator[OpenRun]:
    """Those of these runs that are still open."""
    while ids:
        page = _read_histories(store, ids=ids)
        ids = ids[len(page) :]
        for run in page:
            if history := _history(store, run):
                yield OpenRun(run.id, run.name, run.decider_list, history)


def _history(store: Store, run: StoredRun) -> list[Event]:
    try:
        return parse(run.events) if run.is_whole else history(store, run.id)
    except NotFound:
        return []
