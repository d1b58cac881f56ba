"""A task's record, for Python. lib/record.lua describes it."""

import functools
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from clockout._app.keywords import whole_seconds
from clockout._app.options import Options, TaskOptions
from clockout._core.limits import millis
from clockout._core.reasons import Reason
from clockout._values.encoding import dumps

_EPOCH = datetime.fromtimestamp(0, UTC)
_RETENTIONS, _DEADLINES = ("keep_result", "keep_failure"), ("schedule_to_start", "schedule_to_close")


class Shared(NamedTuple):
    """The second line: what the tasks of one activity and one set of options have in common."""

    task_list: str
    name: str
    flow_options: list[str]
    # The digest of the schema that their inputs were checked against, if they were.
    schema: str | None
    # Those that a worker reads.
    options: TaskOptions
    # Whether such a task needs nothing more when it succeeds than its result stored, and any permit or place given up.
    is_plain: bool


class Record(NamedTuple):
    shared: Shared
    data: bytes


def shared_line(name: str, options: Options, schema: str | None) -> bytes:
    given, for_workers, times = options.given, options.for_workers(), "\t\t\t"
    if not given.keys().isdisjoint((*_RETENTIONS, *_DEADLINES)):
        keep = [whole_seconds(given[it]) if it in given else "" for it in _RETENTIONS]
        times = "\t".join([*keep, *(str(millis(given.get(it)) or "") for it in _DEADLINES)])
    columns = [options.task_list, name, times, ",".join(options.flow_options), schema or "", ""]
    return "\t".join(columns).encode() + (dumps(for_workers) if for_workers else b"")


@functools.lru_cache(maxsize=4096)
def parse_shared(line: bytes) -> Shared:
    task_list, name, keep_result, _, start, close, flow_options, schema, options = line.decode().split("\t", 8)
    flow = flow_options.split(",") if flow_options else []
    is_plain = not (keep_result or start or close or "unique" in flow)
    return Shared(task_list, name, flow, schema or None, TaskOptions.parse(options.encode() or b"{}"), is_plain)


def parse(record: bytes) -> Record:
    """For the three lines of a call."""
    _, shared, data = record.split(b"\n", 2)
    return Record(parse_shared(shared), data)


def run_id_in(first_line: bytes) -> str | None:
    return first_line.split(b"\t", 2)[1].decode() or None


def as_time(micros: int | None) -> datetime | None:
    return _EPOCH + timedelta(microseconds=micros) if micros else None


def as_micros(time: datetime) -> int:
    return (time - _EPOCH) // timedelta(microseconds=1)


class Wants(NamedTuple):
    """Which of a task's large parts to read."""

    result: bool = False
    call: bool = False
    attempts: bool = False


class Numbered(NamedTuple):
    number: int
    json: bytes | None


class StoredTask(NamedTuple):
    """A task or a plain RQ job, as lib/showing.lua reads it. Its times are microseconds since the epoch."""

    id: str
    is_rq_job: bool
    # queued, delayed, parked, open, running, completed, failed, timed_out or cancelled.
    status: str
    name: str
    task_list: str
    worker: str | None
    created: int | None
    queued_at: int | None
    first_started: int | None
    started: int | None
    ended: int | None
    due: int | None
    failures: int
    reason: Reason | None
    # Why a worker has deferred it; or a job's status, if that is one of RQ's own.
    note: str
    is_asked_to_stop: bool
    lane: str | None
    # In words, as JSON.
    limit_key: bytes | None
    rate_key: bytes | None
    order_key: bytes | None
    unique: str | None
    run_id: str | None
    # Its result or its error; or while it waits for a retry, its last error.
    output: bytes | None
    details: bytes | None
    record: bytes | None
    attempts: list[Numbered]
