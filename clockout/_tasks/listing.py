"""Reading tasks and plain RQ jobs, their results, and the names of the lists."""

import base64
import dataclasses
import json
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import compress
from typing import Any, NamedTuple, TypeVar, cast

from clockout._core.models import AttemptInfo, RunInfo, Status, TaskInfo
from clockout._core.reasons import Reason
from clockout._core.small_tools import pages_of
from clockout._redis.connections import Command, as_dict
from clockout._redis.fields import Result, ResultType
from clockout._redis.scripts.script import WhenFull, script
from clockout._redis.store import Store
from clockout._tasks.record import StoredTask, Wants, as_time
from clockout._values import envelopes
from clockout._values.failures import record
from clockout._values.notes import json_form
from clockout._vault import packing

Info = TypeVar("Info", bound=TaskInfo | RunInfo)


def last_entry_query(store: Store, id: str) -> Command:
    return ("XREVRANGE", store.keys.results + id, "+", "-", "COUNT", 1)


def success(id: str, flat_entry: Sequence[bytes], key: str | None) -> TaskInfo | None:
    """With a `key`, only if it is known to be of the run whose first key that is.

    A plain RQ job's entry does not count, since the job may have the id of the task that is waited for.
    """
    entry = as_dict(flat_entry)
    is_success = entry[Result.type] == ResultType.SUCCESS and key in (None, entry.get(Result.first_key))
    return TaskInfo(id=id, status="completed", **_result(entry)) if is_success and Result.json in entry else None


def with_result(found: Info, entries: Sequence[Any]) -> Info:
    """Add what only the stream knows: a result, or the error of a job that RQ's code settled."""
    if found.is_open or not entries:
        return found
    entry = as_dict(entries[0][1])
    if found.status == "completed":
        return dataclasses.replace(found, **_result(entry))
    return dataclasses.replace(found, error=error_in(entry)) if found.error is None else found


def error_in(entry: Mapping[str, str]) -> dict[str, Any] | None:
    if not entry.get(Result.exc_string):
        return None
    trace = zlib.decompress(base64.b64decode(entry[Result.exc_string])).decode(errors="replace")
    kind, _, message = trace.strip().rpartition("\n")[2].partition(": ")
    return record(kind, message, trace)


def _result(entry: Mapping[str, str]) -> dict[str, Any]:
    try:
        text = entry.get(Result.json) or base64.b64decode(entry.get(Result.return_value, ""))
        return {"result": json.loads(text or "null")}
    except ValueError:
        return {"note": "its result is not JSON, and nothing is unpickled here; read it with RQ"}


_PAGE = 250
ID = re.compile(rb"[A-Za-z0-9_-]+")
# See flow/lua/lib/lanes.lua.
_LANE = re.compile(r"(?:\S+ \S+ \S+ \S+)?(?: (\d+)/\S+)?(?: \*(\d+))?(?: @(.+))?")
_STATUSES = {"delayed": "queued", "parked": "queued", "open": "running"}


class Page(NamedTuple):
    # How many of the ids it has looked at.
    reached: int
    tasks: list[StoredTask]


@script("read.lua", WhenFull.ONLY_READS)
def _read(*, ids: list[str], wants: Wants) -> Page:
    """Those of the first few that exist."""


@script("which_are_open.lua", WhenFull.ONLY_READS)
def which_are_open(*, ids: list[str]) -> list[bool]:
    """For each id, whether a task, a job or a run has it that has not ended."""


def stored_tasks(store: Store, ids: Sequence[str], wants: Wants | None = None) -> Iterator[StoredTask]:
    at = 0
    while at < len(ids):
        reached, tasks = _read(store, ids=list(ids[at : at + _PAGE]), wants=wants or Wants())
        at += reached
        yield from tasks


def status_of(stored: str) -> Status:
    return cast(Status, _STATUSES.get(stored, stored))


def task_info(store: Store, task: StoredTask) -> TaskInfo:
    """Its result is still packed. For an RQ job that has ended, `with_result` adds the rest."""
    status, output = status_of(task.status), json.loads(task.output or "null")
    output = output if status == "completed" else store.keyring.shown_error(output)
    reason = _reason(task)
    return TaskInfo(
        id=task.id,
        status=status,
        name=task.name,
        result=output if status == "completed" else None,
        error=None if status in ("queued", "running", "completed") else output,
        reason=reason,
        note=store.keyring.shown_text(_note(task, reason, output)) or None,
        since=as_time(task.queued_at if status == "queued" else task.started),
        ended=as_time(task.ended),
        due=as_time(task.due),
        task_list=task.task_list,
        attempt=task.failures + 1,
        worker=None if reason is Reason.TOKEN else task.worker,
        details=json_form(packing.shown(store, json.loads(task.details or "null"))),
        order_key=store.keyring.shown_text(json.loads(task.order_key)) if task.order_key else None,
        cancel_requested=task.is_asked_to_stop and status in ("queued", "running"),
        **(_of_lane(task.lane) if task.lane else {}),
    )


def _of_lane(lane: str) -> dict[str, Any]:
    batch, slots, session = cast(re.Match[str], _LANE.match(lane)).groups()
    return {"batch": batch and int(batch), "slots": int(slots or 1), "session": session}


def large_and_sealed(store: Store, **packed: Any) -> dict[str, Any]:
    """The fields of those names, for some of a task's values. Nothing is fetched."""
    large, sealed = {}, []
    for name, value in packed.items():
        if reference := envelopes.reference_in(value):
            large[name] = reference.size
            if reference.key and reference.key not in store.keyring.ids:
                sealed.append(name)
        elif envelopes.token_in(packing.shown(store, value)):
            sealed.append(name)
    return {"large": large, "sealed": sealed}


def _reason(task: StoredTask) -> Reason | None:
    if task.status == "open":
        return Reason.TOKEN
    if task.status == "delayed":
        return task.reason or Reason.DELAY
    return task.reason if task.status in ("queued", "parked") and task.reason is not Reason.RETRY_AFTER else None


def _note(task: StoredTask, reason: Reason | None, last_error: Any) -> str:
    match reason:
        case Reason.DELAY:
            return "scheduled"
        case Reason.RETRY:
            return f"waiting for attempt {task.failures + 1}, after {last_error['type']}: {last_error['message']}"
        case Reason.RETRY_AFTER:
            return "waiting for the end of its RetryAfter"
        case Reason.TOKEN:
            return "waiting to be completed by its token"
        case Reason.WORKER:
            return task.note
    if task.status == "running" and task.is_asked_to_stop:
        return "cancellation requested"
    return task.note.replace("_", " ") if task.is_rq_job else ""


def read_tasks(store: Store, ids: Sequence[str], *, with_results: bool = False) -> list[TaskInfo]:
    """Those that still exist."""
    return task_infos(store, list(stored_tasks(store, ids, Wants(result=with_results))), with_results=with_results)


def task_infos(store: Store, stored: Sequence[StoredTask], *, with_results: bool = False) -> list[TaskInfo]:
    """RQ's code leaves a job's result or error only in its result stream."""
    jobs = [it.id for it in stored if it.is_rq_job and not it.output and (with_results or it.status != "completed")]
    entries = dict(zip(jobs, store.batch([last_entry_query(store, id) for id in jobs]), strict=True))
    return [with_result(task_info(store, it), entries.get(it.id, ())) for it in stored]


def read_listed(store: Store, entries: Iterable[bytes | None]) -> list[TaskInfo]:
    """The tasks among a list's entries, which may hold repeats and rubbish."""
    return read_tasks(store, [entry.decode() for entry in dict.fromkeys(entries) if entry and ID.fullmatch(entry)])


def ended_among(store: Store, ids: Sequence[str]) -> Iterator[TaskInfo]:
    """With their results."""
    for page in pages_of(ids, _PAGE):
        ended = list(compress(page, (not is_open for is_open in which_are_open(store, ids=list(page)))))
        found = read_tasks(store.confirming(bool), ended, with_results=True)
        yield from (task for task in found if not task.is_open)


def attempts_at(store: Store, stored: StoredTask, task: TaskInfo) -> list[AttemptInfo]:
    """The oldest first: those that are kept of the earlier ones, and then any that is running or that ended it."""
    if stored.is_rq_job:
        entries = store.call("XRANGE", store.keys.results + task.id, "-", "+")
        found = [_attempt_at_job(number, as_dict(flat)) for number, (_, flat) in enumerate(entries, 1)]
        running = [AttemptInfo(len(found) + 1, "running", task.worker, task.since)] * (task.status == "running")
        return found + running
    found = [_earlier_attempt(store, number, json.loads(text)) for number, text in stored.attempts if text]
    started = as_time(stored.started)
    if started and task.status != "queued" and not (found and found[-1].started == started):
        number = found[-1].number + 1 if found else 1
        found.append(AttemptInfo(number, task.status, task.worker, started, task.ended, task.error))
    return found


def _earlier_attempt(store: Store, number: int, it: Mapping[str, Any]) -> AttemptInfo:
    error = store.keyring.shown_error(it["error"])
    return AttemptInfo(number, it["outcome"], it["worker"] or None, as_time(it["started"]), as_time(it["ended"]), error)


def _attempt_at_job(number: int, entry: Mapping[str, str]) -> AttemptInfo:
    def time(field: str) -> datetime | None:
        return datetime.fromtimestamp(float(entry[field]), UTC) if entry.get(field) else None

    outcomes: dict[str, str] = {ResultType.SUCCESS: "completed", ResultType.STOPPED: "cancelled"}
    started, ended = time(Result.execution_started_at), time(Result.execution_ended_at)
    outcome = outcomes.get(entry[Result.type], "failed")
    return AttemptInfo(number, outcome, entry.get(Result.worker_name), started, ended, error_in(entry))


def list_names(store: Store) -> list[str]:
    """Ours, and RQ's queues."""
    keys = store.keys
    ours, of_rq = store.batch([("SMEMBERS", keys.lists), ("SMEMBERS", keys.rq_queues)])
    return sorted({key.decode(errors="replace").removeprefix(keys.rq_queue) for key in (*ours, *of_rq)})
