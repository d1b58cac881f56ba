"""Putting tasks on their lists.

If an id is sent again for the same call, the stored task stands for it. For another call, it is refused.
"""

import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from msgspec import Struct

from clockout._app import sameness
from clockout._app.calls import Call, Input, arguments_in
from clockout._app.options import Options, TaskOptions
from clockout._core.errors import NotFound, Refused
from clockout._core.ids import new_id
from clockout._core.limits import LARGE
from clockout._redis.fields import Run
from clockout._redis.scripts.script import ScriptCall, WhenFull, script
from clockout._redis.store import Store
from clockout._redis.vocabulary import MOST_IN_RECORD, REPEAT_WINDOW, WRITE_AGAIN, Placement
from clockout._tasks import listing, record
from clockout._tasks.record import StoredTask, Wants
from clockout._values.envelopes import START_OF_LARGE
from clockout._vault import packing

_GROUP_TASKS = 250
_GROUP_BYTES = 2**20


class TaskSpec(NamedTuple):
    """What the tasks of one activity and one set of options share."""

    name: str
    # The second line of their records.
    shared: bytes
    options: TaskOptions


class TaskInput(NamedTuple):
    """A `TaskData` as a script takes it. Placements go beside, so that tasks which have none pay nothing."""

    id: str
    data: bytes


class TaskData(Struct, frozen=True):
    id: str
    data: bytes
    placement: Placement | None = None


class NewTask(NamedTuple):
    id: str
    data: bytes
    spec: TaskSpec
    placement: Placement | None


class BatchMark(NamedTuple):
    """How far a file of inputs has come."""

    batch: str
    progress: str


class Retried(NamedTuple):
    is_done: bool
    # Otherwise its status, as it is stored, if there is such a task.
    status: str | None


@script("enqueue.lua", WhenFull.REFUSE, stores_values=True)
def _enqueue(
    *, spec: TaskSpec, tasks: list[TaskInput], placements: list[Placement], mark: BatchMark | None, nonce: str | None
) -> Any:
    """Create tasks of one activity. An id that a task of this activity has already is left for `matches`.

    Returns, for each that was there or has a unique twin, its number from 1 and the id of what was there; or, with
    nothing written, an id that something else holds, or `WRITE_AGAIN`.
    The nonce is needed if a repeat of this call could find them run and expired, or must not say they were there.
    """


@script("enqueue_plain.lua", WhenFull.REFUSE, stores_values=True)
def _enqueue_plain(*, task_list: str, shared: bytes, has_rules: bool, ids: list[str], inputs: list[bytes]) -> None:
    """The short way, for small tasks with made-up ids that go straight to the back of their list."""


@script("retry.lua", WhenFull.REFUSE)
def _retry(*, id: str, nonce: str) -> Retried:
    """Put a task that failed, timed out or was cancelled back on its list."""


@script("stop.lua", WhenFull.RUN)
def _stop(*, id: str, nonce: str, incarnation: str, token: str | None) -> None:
    """RQ's stop commands, which apply only while this worker runs the job, and under the `token` if one is given."""


@functools.lru_cache(maxsize=4096)
def task_spec(name: str, options: Options, schema: str | None = None) -> TaskSpec:
    assert isinstance(options, TaskOptions)
    return TaskSpec(name, record.shared_line(name, options, schema), options)


def new_task(store: Store, id: str, call: Call, *, frees_room: bool = False) -> NewTask:
    data = packing.packed(store, call.data, frees_room=frees_room)
    return NewTask(id, data, task_spec(call.name, call.options, call.schema), disguised(store, placement_of(call)))


def packed(store: Store, group: list[TaskData]) -> list[TaskData]:
    """As Redis is to have them. Call it just before they are stored, since nothing refers to a large input yet."""
    if group[0].placement is None and max([len(task.data) for task in group]) <= LARGE:
        seal = store.keyring.seal
        return [TaskData(it.id, seal(it.data)) for it in group] if store.keyring.seals else group
    return [TaskData(it.id, packing.packed(store, it.data), disguised(store, it.placement)) for it in group]


def disguised(store: Store, placement: Placement | None) -> Placement | None:
    if not (placement and store.keyring.seals):
        return placement
    from clockout._tasks.flow.placement import with_disguised_keys

    return with_disguised_keys(store, placement)


def placement_of(call: Call) -> Placement | None:
    if not call.options.has_flow_control:
        return None
    return _place(call.name, call.options, call.keys) if call.keys else _place_without_keys(call.name, call.options)


def _place(name: str, options: Options, keys: Mapping[str, Any] | None = None) -> Placement:
    from clockout._tasks.flow.placement import place  # Most producers have no need of it.

    return place(name, options.given, keys or {})


_place_without_keys = functools.lru_cache(maxsize=4096)(_place)


def in_groups(tasks: Iterable[TaskData]) -> Iterator[list[TaskData]]:
    """Groups small enough for one call not to hold Redis up."""
    group: list[TaskData] = []
    size = 0
    for task in tasks:
        group.append(task)
        size += len(task.data)
        if len(group) >= _GROUP_TASKS or size >= _GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _nonce(options: Options) -> str | None:
    is_soon_gone = options.keep_result < REPEAT_WINDOW or options.keep_failure < REPEAT_WINDOW
    return new_id() if options.id or options.unique or is_soon_gone else None


def _placements(group: list[TaskData]) -> list[Placement]:
    """The tasks of a group all have one, or none has."""
    return [task.placement for task in group if task.placement] if group[0].placement else []


@functools.lru_cache(maxsize=4096)
def _takes_the_short_way(options: Options) -> bool:
    has_timer = options.delay or options.run_at or options.schedule_to_start or options.schedule_to_close
    return not (has_timer or options.at_front or options.has_flow_control or _nonce(options))


def enqueueing(spec: TaskSpec, group: list[TaskData], mark: BatchMark | None = None) -> ScriptCall[Any]:
    """The group is `packed`. The `mark` is stored in the same step.

    Any reply but an empty one, or `WRITE_AGAIN`, is for `matches`.
    """
    options = spec.options
    if _takes_the_short_way(options):
        ids, inputs = [task.id for task in group], [task.data for task in group]
        if max(map(len, inputs)) <= MOST_IN_RECORD and START_OF_LARGE not in b"".join(inputs):
            has_rules = "keep_result" in options.given
            return _enqueue_plain.bind(
                task_list=options.task_list,
                shared=spec.shared,
                has_rules=has_rules,
                ids=ids,
                inputs=inputs,
            )
    tasks: Any = group
    return _enqueue.bind(spec=spec, tasks=tasks, placements=_placements(group), mark=mark, nonce=_nonce(options))


def enqueue(store: Store, spec: TaskSpec, group: list[TaskData], mark: BatchMark | None = None) -> Any:
    while (reply := enqueueing(spec, packed(store, group), mark).run(store)) == WRITE_AGAIN:
        continue
    return reply


def batch_progress(store: Store, batch: str) -> str:
    return str((store.call("GET", store.keys.batch + batch) or b"").decode())


def retry(store: Store, id: str) -> None:
    reply = _retry(store, id=id, nonce=new_id())
    if reply.is_done:
        return
    if reply.status is None and store.call("EXISTS", store.keys.run + id):
        raise NotFound(f"{id} is a run, not a task. To try its failed step again, reset it to last-failure")
    if reply.status is None:
        raise NotFound(f"there is no task with the id {id}; it may have passed its retention, or be a run's")
    status = {"delayed": "scheduled", "parked": "queued", "open": "running"}.get(reply.status, reply.status)
    raise Refused(f"task {id} is {status}, and only a failed or cancelled task can be retried")


def stop(store: Store, id: str, incarnation: str, token: str | None = None) -> None:
    _stop(store, id=id, nonce=new_id(), incarnation=incarnation, token=token)


@script("repeat.lua", WhenFull.REFUSE)
def _repeat(*, spec: TaskSpec, ids: list[str], placement: Placement | None, nonce: str) -> None:
    """Make tasks that have not begun as urgent as this call asks, and do what its `if_failed` says."""


def check(store: Store, spec: TaskSpec, tasks: Iterable[TaskData], schema: Mapping[str, Any]) -> dict[str, str]:
    """Refuse an id that anything but the same call holds. Returns the status of each of the tasks that are there."""
    keys, found = store.keys, {}
    for group in in_groups(tasks):
        if not store.call(
            "EXISTS", *(prefix + task.id for task in group for prefix in (keys.task, keys.job, keys.run))
        ):
            continue
        there = {it.id: it for it in listing.stored_tasks(store, [task.id for task in group], Wants(call=True))}
        runs = store.batch([("HGET", keys.run + task.id, Run.status) for task in group])
        for task, run in zip(group, runs, strict=True):
            if run == b"running":
                raise Refused(f"the id {task.id} belongs to an open run; tasks and runs share their ids")
            if stored := there.get(task.id):
                _refuse_another_call(store, spec, task, stored, schema)
                found[task.id] = stored.status
    return found


def _refuse_another_call(
    store: Store, spec: TaskSpec, task: TaskData, stored: StoredTask, schema: Mapping[str, Any]
) -> None:
    if not stored.record or stored.name != spec.name:
        holder = f"a task of another activity, {stored.name}" if stored.record else "a plain RQ job"
        advice = "All activities share their ids, so give this task another."
        raise Refused(f"the id {task.id} belongs to {holder}. {advice}")
    placement = disguised(store, task.placement)
    if placement and placement.debounce is not None and placement.unique == stored.unique:
        return  # A later call may have replaced its input.
    shared, data = record.parse(stored.record)
    options = {**shared.options.given, "task_list": stored.task_list}
    ours, theirs = _input(task.data), _input(packing.unpacked(store, data))
    sameness.refuse_another_call(task.id, spec.name, spec.options.given, ours, options, theirs, schema)


def _input(data: bytes) -> Input:
    args, kwargs = arguments_in(data)
    return {"args": args, "kwargs": kwargs}


def matches(
    store: Store, spec: TaskSpec, group: list[TaskData], schema: Mapping[str, Any], reply: Any
) -> dict[str, str]:
    """From the reply of `enqueue`: for each task that was not added, the id of the one that stands for it.

    That is its own, or its unique twin's.
    """
    if isinstance(reply, bytes):
        check(store, spec, group, schema)
        raise Refused(f"the id {reply.decode()} belonged to another task or run until a moment ago")
    matched = {group[number - 1].id: id.decode() for number, id in reply}
    # An id that we made up can have been stored only by an earlier try at this very call.
    repeated = [task for task in group if matched.get(task.id) == task.id] if spec.options.id else []
    may_change = ("queued", "delayed", *["failed", "timed_out"] * (spec.options.if_failed == "retry"))
    if ids := [id for id, status in check(store, spec, repeated, schema).items() if status in may_change]:
        _repeat(store, spec=spec, ids=ids, placement=disguised(store, repeated[0].placement), nonce=new_id())
    return matched
