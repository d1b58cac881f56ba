"""Starting runs, and reading their histories."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from clockout._core.encoding import bounded, dumps
from clockout._core.errors import AlreadyRunning, NotFound, Refused
from clockout._core.events import Event, started
from clockout._core.limits import millis
from clockout._define.options import RunOptions
from clockout._store.keys import K
from clockout._store.redis.connection import Argument, Link, fields, new_id
from clockout._store.states import State, run_state
from clockout._store.tasks.queue import whole_seconds

STATUSES = ("running", "completed", "failed", "timed_out", "cancelled", "terminated")
_PAGE = 500


def attributes(event: Mapping[str, Any]) -> bytes:
    """An event as the scripts take it: the inside of its JSON object, without its type."""
    return dumps({key: value for key, value in event.items() if key != "type"})[1:-1]


def run_spec(
    name: str, given: Mapping[str, Any], input: Mapping[str, Any], id: str, key: str, parent: str | None = None
) -> tuple[Argument, ...]:
    """What `start_run` in Lua reads. The `key` tells this run from others that had or will have its id."""
    options = RunOptions.load(given)
    bounded(f"the input of {name}", input)
    first = attributes(started(name, input, id, key, parent))
    return id, key, name, options.decider_list, first, millis(options.timeout), whole_seconds(options.keep_history)


def start(link: Link, name: str, given: Mapping[str, Any], input: Mapping[str, Any]) -> str:
    key = new_id()
    id: str = given.get("id") or key
    check_started(id, link.script("start", *run_spec(name, given, input, id, key)))
    return id


def check_started(id: str, reply: bytes) -> None:
    if reply == b"run":
        raise AlreadyRunning(f"run {id} is still open; wait for it to close, or use another id")
    if reply == b"task":
        raise Refused(f"the id {id} belongs to a task; tasks and runs share their ids")


def events(link: Link, id: str, start: int, stop: int) -> list[Event]:
    """The events from index `start` up to `stop`."""
    found: list[Event] = []
    for at in range(start, stop, _PAGE):
        found += parse(link.call("LRANGE", K.history + id, at, min(at + _PAGE, stop) - 1))
    return found


def parse(stored: Sequence[bytes]) -> list[Event]:
    parsed: list[Event] = json.loads(b"[%b]" % b",".join(stored))
    return parsed


def history(link: Link, id: str) -> list[Event]:
    while True:
        key, length = link.snapshot(("HGET", K.run + id, "key"), ("LLEN", K.history + id))
        if key is None:
            raise NotFound(f"there is no run with the id {id}; it may have passed its retention, or be a task's")
        found = events(link, id, 0, length)
        if link.call("HGET", K.run + id, "key") == key:  # Otherwise it continued as new while we read.
            return found


def newest_first(link: Link, statuses: Sequence[str], before: int | None = None) -> Iterator[tuple[int, State]]:
    """Runs, each with the cursor to pass as `before` for those after it."""
    while True:
        top = "+inf" if before is None else f"({before}"
        pages = link.batch(
            [("ZREVRANGEBYSCORE", K.runs + status, top, 0, "WITHSCORES", "LIMIT", 0, _PAGE) for status in statuses]
        )
        scored = [(int(float(page[at + 1])), page[at].decode()) for page in pages for at in range(0, len(page), 2)]
        if not scored:
            return
        scored = sorted(scored, reverse=True)[:_PAGE]
        hashes = link.batch([("HGETALL", K.run + id) for _, id in scored])
        for (cursor, id), run in zip(scored, hashes, strict=True):
            if run:
                yield cursor, run_state(id, fields(run))
        before = scored[-1][0]


def first_events(link: Link, ids: Sequence[str]) -> list[Event]:
    return [json.loads(event or "{}") for event in link.batch([("LINDEX", K.history + id, 0) for id in ids])]


def waiting_for_code(link: Link, limit: int) -> list[State]:
    """The runs whose last decision failed or found no code, the longest waiting first."""
    ids = [id.decode() for id in link.call("ZRANGE", K.stuck, 0, limit - 1)]
    hashes = link.batch([("HGETALL", K.run + id) for id in ids])
    return [run_state(id, fields(run)) for id, run in zip(ids, hashes, strict=True) if run]
