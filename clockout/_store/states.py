"""Reading how a task or run stands, and waiting for it to end."""

import base64
import json
import math
import time
import zlib
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, cast

from clockout._core.errors import NotFound, ResultTimeout
from clockout._core.failures import record
from clockout._core.text import span
from clockout._store.keys import K
from clockout._store.redis.connection import Command, Link, fields
from clockout._store.tasks.queue import missing

Status = Literal["queued", "running", "completed", "failed", "timed_out", "cancelled", "terminated"]

LONGEST_BLOCK = 2.0  # RQ's tools can end a job without a word on its result stream.
_STATUSES = {"started": "running", "finished": "completed", "canceled": "cancelled", "stopped": "cancelled"}
_TASK_FIELDS = (
    "status",
    "description",
    "origin",
    "worker_name",
    "enqueued_at",
    "started_at",
    "ended_at",
    "co_outcome",
    "co_error",
    "co_note",
    "co_failures",
    "co_details",
    "co_cancel",
)


@dataclass
class State:
    id: str
    status: Status
    is_run: bool = False
    name: str = ""
    list: str = ""
    result: Any = None
    error: dict[str, Any] | None = None
    note: str = ""
    stuck: bool = False
    worker: str = ""
    attempt: int = 1
    details: Any = None
    since: float | None = None
    ended: float | None = None

    @property
    def is_open(self) -> bool:
        return self.status in ("queued", "running")


def rq_time(text: str | bytes | None) -> float | None:
    try:
        return datetime.fromisoformat(text.decode() if isinstance(text, bytes) else text or "").timestamp()
    except ValueError:
        return None


def read(link: Link, id: str) -> State:
    task, run, results = link.snapshot(_task_query(id), ("HGETALL", K.run + id), _result_query(id))
    state = run_state(id, fields(run)) if run else _task_state(id, task)
    if state is None:
        missing(id)
    return _with_result(state, results)


def read_tasks(link: Link, ids: Sequence[str]) -> list[State]:
    """The tasks that still exist, without their results."""
    replies = link.batch([query for id in ids for query in (_task_query(id), _result_query(id))])
    found = zip(map(_task_state, ids, replies[::2]), replies[1::2], strict=True)
    return [state if state.status == "completed" else _with_result(state, last) for state, last in found if state]


def run_state(id: str, run: dict[str, str]) -> State:
    return State(
        id,
        cast(Status, run["status"]),
        is_run=True,
        name=run["name"],
        list=run["list"],
        error=json.loads(run.get("error", "null")),
        note=run.get("note", ""),
        stuck=bool(run.get("stuck")),
        since=int(run["started"]) / 1000,
        ended=int(run["closed"]) / 1000 if "closed" in run else None,
    )


def explained(link: Link, state: State) -> State:
    """Add to an open run what holds one of its tasks up, if something does."""
    if state.is_run and state.is_open and not state.note:
        entries = link.call("HSCAN", K.open + state.id, 0, "COUNT", 50)[1][1::2]
        tasks = read_tasks(link, [entry[5:].decode() for entry in entries[:50] if entry.startswith(b"task ")])
        state.note = next((f"{task.name} is {task.note}" for task in tasks if task.note.startswith("waiting")), "")
    return state


def wait(link: Link, id: str, timeout: float | None) -> State:
    """Block until the task or run has ended."""
    steps = waiting(id, timeout)
    reply = None
    try:
        while True:
            step = steps.send(reply)
            reply = read(link, id) if step is None else link.call(*step, blocks=LONGEST_BLOCK)
    except StopIteration as end:
        state: State = end.value
        return state


def waiting(id: str, timeout: float | None) -> Generator[Command | None, Any, State]:
    """The steps of a wait, for the plain and the async client: a command to send, or None for a `read`."""
    until = time.monotonic() + (math.inf if timeout is None else timeout)
    cursor = b"0"
    while True:
        block = max(math.ceil(1000 * min(until - time.monotonic(), LONGEST_BLOCK)), 1)
        if reply := (yield ("XREAD", "BLOCK", block, "STREAMS", K.results + id, cursor)):
            cursor, entry = reply[0][1][-1]
            if entry[:2] == [b"type", b"1"]:  # Success is final, and needs no second look.
                return _with_result(State(id, "completed"), [(cursor, entry)])
        state: State = yield None
        if not state.is_open:
            return state
        if timeout is not None and time.monotonic() >= until:
            note = f" ({state.note})" if state.note else ""
            raise ResultTimeout(f"{id} is still {state.status} after {span(timeout)}{note}")


def _task_query(id: str) -> Command:
    return ("HMGET", K.job + id, *_TASK_FIELDS)


def _result_query(id: str) -> Command:
    return ("XREVRANGE", K.results + id, "+", "-", "COUNT", 1)


def _task_state(id: str, reply: Sequence[bytes | None]) -> State | None:
    job = {name: (value or b"").decode(errors="replace") for name, value in zip(_TASK_FIELDS, reply, strict=True)}
    if not job["status"]:
        return None
    status = (job["co_outcome"] or "failed") if job["status"] == "failed" else _STATUSES.get(job["status"], "queued")
    state = State(
        id,
        cast(Status, status),
        name=job["description"],
        list=job["origin"],
        worker=job["worker_name"],
        attempt=int(job["co_failures"] or 0) + 1,
        details=json.loads(job["co_details"] or "null"),
        since=rq_time(job["enqueued_at" if status == "queued" else "started_at"]),
        ended=rq_time(job["ended_at"]),
    )
    error = json.loads(job["co_error"] or "null")
    if status == "running":
        state.note = "cancellation requested" if job["co_cancel"] else ""
    elif status == "queued" and error and not job["co_outcome"]:
        state.note = f"waiting for attempt {state.attempt}, after {error['type']}: {error['message']}"
    elif status == "queued":
        state.note = job["co_note"] or ("" if job["status"] == "queued" else job["status"].replace("_", " "))
    elif status != "completed" and job["co_outcome"]:
        state.error = error
    return state


def _with_result(state: State, entries: Sequence[Any]) -> State:
    if state.is_open or not entries:
        return state
    entry = fields(entries[0][1])
    if state.status == "completed":
        try:
            state.result = json.loads(entry.get("json") or base64.b64decode(entry.get("return_value", "")) or "null")
        except ValueError:
            state.note = "its result is not JSON, and nothing is unpickled here; read it with RQ"
    elif state.error is None and entry.get("exc_string"):
        trace = zlib.decompress(base64.b64decode(entry["exc_string"])).decode(errors="replace")
        kind, _, message = trace.strip().rpartition("\n")[2].partition(": ")
        state.error = record(kind, message, trace)
    return state


def read_or(link: Link, known: State) -> State:
    """All that is stored about it; or what is `known`, if that has gone meanwhile."""
    try:
        return read(link, known.id)
    except NotFound:
        return known
