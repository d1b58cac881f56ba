"""A page of what a search has found, and all that a listing shows of each task."""

import dataclasses
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

from clockout._app.calls import as_arguments, readable_input
from clockout._core.models import TaskInfo
from clockout._core.small_tools import pages_of
from clockout._redis.store import Store
from clockout._tasks import job_arguments, listing, record
from clockout._tasks.arguments import UNREADABLE, Activities
from clockout._tasks.flow import blocked_reasons
from clockout._tasks.record import StoredTask, Wants
from clockout._values import envelopes
from clockout._values.encoding import loads
from clockout._vault import packing

T = TypeVar("T")


class Page(NamedTuple, Generic[T]):
    offset: int
    items: list[T]
    has_more: bool


def page_of(found: Iterable[T], offset: int, limit: int) -> Page[T]:
    """If there is nothing from that offset on, it is the last page that has something."""
    numbered = enumerate(found)
    passed = deque(islice(numbered, offset), limit)
    if items := [it for _, it in islice(numbered, limit + 1)]:
        return Page(offset, items[:limit], len(items) > limit)
    start = passed[-1][0] // limit * limit if passed else 0
    return Page(start, [it for at, it in passed if at >= start], False)


def listed(store: Store, ids: Sequence[str]) -> list[TaskInfo]:
    """Those that still exist, with their arguments and with what blocks them. No large value is fetched."""
    activities, found = Activities(store), list[TaskInfo]()
    for some in pages_of(ids, 1000):
        stored = list(listing.stored_tasks(store, some, Wants(call=True)))
        tasks = zip(listing.task_infos(store, stored), stored, strict=True)
        found += (_with_input(store, activities, *it) for it in tasks)
    return blocked_reasons.explained(store, found)


def _with_input(store: Store, activities: Activities, task: TaskInfo, stored: StoredTask) -> TaskInfo:
    if not stored.record:
        return dataclasses.replace(task, input=job_arguments.described_in(stored.name))
    try:
        shared, data = record.parse(stored.record)
        opened = packing.shown(store, loads(data), most=0)
        if envelopes.token_in(opened):
            return dataclasses.replace(task, **listing.large_and_sealed(store, input=opened))
        input = readable_input(*as_arguments(opened))
    except UNREADABLE:
        return task
    return dataclasses.replace(task, input=activities.named(shared.name, shared.schema, input))
