"""The migration from format 1, which releases 0.1 and 0.2 wrote, to format 2.

It shuts the old workers out, moves the waiting tasks off RQ's queues, converts all other tasks, runs and schedules, and
last takes back what dead workers held. The conversions are in lua/lib. Histories stay as they are, since they cannot be
converted without the user's code.
"""

import contextlib
import json
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from clockout._app.calls import Kind
from clockout._app.published import schema_digest
from clockout._redis import formats
from clockout._redis.fields import Job
from clockout._redis.scripts.script import WhenFull, script
from clockout._redis.store import Store
from clockout._tasks.versions import schema_entry

_KINDS: tuple[Kind, ...] = ("activity", "workflow")
_MARK = formats.unfinished(2)


class Counts(NamedTuple):
    tasks: int = 0
    runs: int = 0


class Page(NamedTuple):
    cursor: str
    counts: Counts
    # The tasks that RQ's tools have saved again, which compresses their inputs.
    compressed: list[str]


class Moved(NamedTuple):
    has_more: bool
    tasks: int
    # How many of the entries are plain RQ jobs, which stay on the queue.
    jobs_left: int
    compressed: list[str]


@script("to_format_2_fleet.lua", WhenFull.RUN, checks_format=False)
def _convert_fleet(*, mark: str, schemas: list[str], has_tasks_converted: bool) -> bool:
    """Shut the old workers out, and note the `schemas`.

    Once it `has_tasks_converted`, also recover some dead workers and convert some timers. True if more is left.
    """


@script("to_format_2_keys.lua", WhenFull.RUN, checks_format=False)
def _convert_keys(*, mark: str, cursor: str, dry_run: bool) -> Page:
    """Convert the tasks, runs and schedules among the next few keys."""


@script("to_format_2_queue.lua", WhenFull.RUN, checks_format=False)
def _convert_queue(*, mark: str, task_list: str, first: int, is_first_try: bool) -> Moved:
    """Convert the next few tasks on one of RQ's queues, and move them to our list in their order."""


@script("to_format_2_input.lua", WhenFull.RUN, checks_format=False)
def _replace_input(*, mark: str, id: str, data: bytes, adopts: bool) -> bool:
    """Store a task's decompressed input. Returns whether it has converted the task too."""


def steps(store: Store, dry_run: bool) -> Iterator[Counts]:
    if not dry_run:
        for schemas in _published_schemas(store):
            _convert_fleet(store, mark=_MARK, schemas=schemas, has_tasks_converted=False)
        for page in store.scan("SSCAN", store.keys.rq_queues, 100):
            for key in page:
                yield from _steps_of_queue(store, key.decode(errors="replace").removeprefix(store.keys.rq_queue))
    cursor = None
    while cursor != "0":
        cursor, counts, compressed = _convert_keys(store, mark=_MARK, cursor=cursor or "0", dry_run=dry_run)
        yield counts._replace(tasks=counts.tasks + sum(_decompress(store, id, adopts=True) for id in compressed))
    while not dry_run and _convert_fleet(store, mark=_MARK, schemas=[], has_tasks_converted=True):
        yield Counts()


def _steps_of_queue(store: Store, task_list: str) -> Iterator[Counts]:
    first, moved = 0, Moved(True, 0, 0, [])
    while moved.has_more:
        moved = _convert_queue(store, mark=_MARK, task_list=task_list, first=first, is_first_try=not moved.compressed)
        for id in moved.compressed:
            _decompress(store, id, adopts=False)
        first += moved.jobs_left
        yield Counts(moved.tasks)


def _decompress(store: Store, id: str, *, adopts: bool) -> bool:
    """A task whose input is damaged stays as it is, for RQ's tools to show."""
    with contextlib.suppress(zlib.error):
        data = zlib.decompress(store.call("HGET", store.keys.job + id, Job.data) or b"")
        return _replace_input(store, mark=_MARK, id=id, data=data, adopts=adopts)
    return False


def _published_schemas(store: Store) -> Iterator[list[str]]:
    """Release 0.1 did not note when it first saw a schema, by which a worker tells an old input from a newer one."""
    for kind in _KINDS:
        for flat in store.scan("HSCAN", store.keys.types + kind, 100):
            yield [
                schema_entry(kind, name.decode(), schema_digest(json.loads(about)["schema"]))
                for name, about in zip(flat[::2], flat[1::2], strict=True)
            ]
