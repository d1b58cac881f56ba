"""Reading tasks, by id and by list."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import islice
from typing import NamedTuple, cast

from clockout._core.models import Status, TaskInfo
from clockout._store.fields import Task
from clockout._store.redis.connections import Command
from clockout._store.store import Store
from clockout._store.tasks import parked, results

_PAGE = 500
_JOB_ID = re.compile(rb"[A-Za-z0-9_-]+")
_STATUSES = {"started": "running", "finished": "completed", "canceled": "cancelled", "stopped": "cancelled"}
_FIELDS = (
    *(Task.status, Task.name, Task.task_list, Task.worker_name, Task.enqueued_at, Task.started_at, Task.ended_at),
    *(Task.outcome, Task.error, Task.note, Task.failures, Task.details, Task.cancel, Task.parked_in),
)


def rq_time(text: str | bytes | None) -> datetime | None:
    try:
        return datetime.fromisoformat(text.decode() if isinstance(text, bytes) else text or "")
    except ValueError:
        return None


def task_query(store: Store, id: str) -> Command:
    return ("HMGET", store.keys.job + id, *_FIELDS)


def task_info(id: str, reply: Sequence[bytes | None]) -> TaskInfo | None:
    """From the reply to `task_query`."""
    job = _as_text(reply)
    if not job[Task.status]:
        return None
    status = _status(job)
    note = _hold_up(job) or ("" if job[Task.status] == "queued" else job[Task.status].replace("_", " "))
    if status != "queued":
        note = "cancellation requested" if status == "running" and job[Task.cancel] else ""
    has_failed = job[Task.outcome] and status not in ("queued", "running", "completed")
    return TaskInfo(
        id=id,
        status=status,
        name=job[Task.name],
        error=json.loads(job[Task.error] or "null") if has_failed else None,
        note=note or None,
        since=rq_time(job[Task.enqueued_at if status == "queued" else Task.started_at]),
        ended=rq_time(job[Task.ended_at]),
        task_list=job[Task.task_list],
        attempt=int(job[Task.failures] or 0) + 1,
        worker=job[Task.worker_name] or None,
        details=json.loads(job[Task.details] or "null"),
    )


def _as_text(reply: Sequence[bytes | None]) -> dict[str, str]:
    return {name: (value or b"").decode(errors="replace") for name, value in zip(_FIELDS, reply, strict=True)}


def _status(job: dict[str, str]) -> Status:
    stored = job[Task.status]
    return cast(Status, (job[Task.outcome] or "failed") if stored == "failed" else _STATUSES.get(stored, "queued"))


def _hold_up(job: dict[str, str]) -> str:
    """Why a task that has been claimed before is waiting again."""
    if not job[Task.error] or job[Task.outcome] or job[Task.parked_in]:
        return job[Task.note]
    error = json.loads(job[Task.error])
    return f"waiting for attempt {int(job[Task.failures] or 0) + 1}, after {error['type']}: {error['message']}"


def first_hold_up(store: Store, ids: Sequence[str]) -> str | None:
    for job in map(_as_text, store.batch([task_query(store, id) for id in ids])):
        if _status(job) == "queued" and (why := _hold_up(job)):
            return f"{job[Task.name]} is {why}"
    return None


def read_tasks(store: Store, ids: Sequence[str]) -> list[TaskInfo]:
    """The tasks that still exist, without their results."""
    return [task for at in range(0, len(ids), _PAGE) for task in _read_page(store, ids[at : at + _PAGE])]


def _read_page(store: Store, ids: Sequence[str]) -> list[TaskInfo]:
    found = [task for task in map(task_info, ids, store.batch([task_query(store, id) for id in ids])) if task]
    unexplained = [task.id for task in found if not (task.is_open or task.status == "completed" or task.error)]
    entries = dict(
        zip(unexplained, store.batch([results.last_entry_query(store, id) for id in unexplained]), strict=True)
    )
    return [results.with_result(task, entries.get(task.id, ())) for task in found]


def read_listed(store: Store, entries: Iterable[bytes | None]) -> list[TaskInfo]:
    """The tasks among a list's entries, which may hold repeats and rubbish."""
    ids = [entry.decode() for entry in dict.fromkeys(entries) if entry and _JOB_ID.fullmatch(entry)]
    kinds = store.batch([("TYPE", store.keys.job + id) for id in ids])
    return read_tasks(store, [id for id, kind in zip(ids, kinds, strict=True) if kind == b"hash"])


def list_names(store: Store) -> list[str]:
    keys = store.call("SMEMBERS", store.keys.queues)
    return sorted(key.decode(errors="replace").removeprefix(store.keys.queue) for key in keys)


class _Place(NamedTuple):
    key: str
    is_sorted_set: bool


def open_tasks(store: Store, lists: Sequence[str], limit: int | None) -> list[TaskInfo]:
    """The running tasks, then those next in line, then those scheduled for later, then the parked."""
    keys = store.keys
    kinds = ((keys.started, True), (keys.suspects, False), (keys.queue, False), (keys.scheduled, True))
    places = [_Place(key + name, is_sorted_set) for key, is_sorted_set in kinds for name in lists]
    places += [_Place(group.key, True) for group in parked.groups(store, lists)]
    return list(islice((task for task in _tasks_at(store, places, limit) if task.is_open), limit))


def waiting_ids(store: Store, task_list: str) -> list[bytes]:
    """The delayed and the parked are read first, since they move to the list. There may be rubbish among them."""
    keys = store.keys
    places = [
        _Place(keys.scheduled + task_list, True),
        *(_Place(it.key, True) for it in parked.groups(store, [task_list])),
    ]
    places += [_Place(keys.suspects + task_list, False), _Place(keys.queue + task_list, False)]
    found: dict[bytes, None] = {}
    for place in places:
        size = store.call("ZCARD" if place.is_sorted_set else "LLEN", place.key)
        found.update(dict.fromkeys(_entries(store, place, range(size))))
    return list(found)


def failed_tasks(store: Store, lists: Sequence[str], limit: int | None) -> list[TaskInfo]:
    """The newest first."""
    places = [_Place(store.keys.failed + name, True) for name in lists]
    found = [task for task in _tasks_at(store, places, limit, from_end=True) if not task.is_open]
    return sorted(found, key=lambda task: -task.ended.timestamp() if task.ended else 0)[:limit]


def _tasks_at(store: Store, places: list[_Place], limit: int | None, *, from_end: bool = False) -> Iterator[TaskInfo]:
    """Each task once, from up to `limit` entries of each place."""
    seen: set[bytes] = set()
    sizes = store.batch([("ZCARD" if place.is_sorted_set else "LLEN", place.key) for place in places])
    for place, size in zip(places, sizes, strict=True):
        count = size if limit is None else min(size, limit)
        entries = _entries(store, place, range(size - count, size) if from_end else range(count))
        ids = [id for id in dict.fromkeys(entry.partition(b":")[0] for entry in entries) if id not in seen]
        seen.update(ids)
        for at in range(0, len(ids), _PAGE):
            yield from read_listed(store, ids[at : at + _PAGE])


def _entries(store: Store, place: _Place, indexes: range) -> list[bytes]:
    """The last page is read first. Workers take from the head, which then repeats some entries but hides none."""
    verb = "ZRANGE" if place.is_sorted_set else "LRANGE"
    pages = [store.call(verb, place.key, at, min(at + _PAGE, indexes.stop) - 1) for at in reversed(indexes[::_PAGE])]
    return [entry for page in reversed(pages) for entry in page]
