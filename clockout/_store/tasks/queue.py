"""Creating tasks, and steering tasks and runs."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NoReturn

from clockout._core.encoding import bounded, dumps
from clockout._core.errors import InvalidInput, NotFound, Refused
from clockout._core.failures import record
from clockout._core.limits import MAX_HISTORY, check_name, millis
from clockout._define.options import TaskOptions
from clockout._store.keys import K
from clockout._store.redis.connection import Argument, Link, new_id
from clockout._store.redis.scripts import REPEAT_WINDOW

Task = tuple[str, bytes]  # An id and its data.

_WORKER_OPTIONS = ("retry", "start_to_close", "heartbeat_timeout")
_GROUP_TASKS = 250
_GROUP_BYTES = 2**20


class TaskSpec:
    """What the tasks of one activity and one set of options share. `words` is what `task_spec` in Lua reads."""

    def __init__(self, name: str, given: Mapping[str, Any]) -> None:
        options = TaskOptions.load(given)
        self.name = name
        self.id = options.id
        self.is_brief = min(options.keep_result, options.keep_failure) < REPEAT_WINDOW
        self.words: tuple[Argument, ...] = (
            options.task_list,
            name,
            dumps({key: given[key] for key in _WORKER_OPTIONS if key in given}),
            math.ceil(options.start_to_close or -1),
            whole_seconds(options.keep_result),
            whole_seconds(options.keep_failure),
            millis(options.delay),
            int(options.at_front),
            millis(options.schedule_to_start),
            millis(options.schedule_to_close),
        )

    def data(self, input: Mapping[str, Any]) -> bytes:
        """The job's `data`, as RQ's JSON serializer writes it."""
        return bounded(f"the input of {self.name}", [self.name, None, input["args"], input["kwargs"]])


def whole_seconds(retention: float) -> int:
    """RQ counts retention in whole seconds, and whoever is waiting needs at least one."""
    return max(math.ceil(retention), 1)


def in_groups(tasks: Iterable[Task]) -> Iterator[list[Task]]:
    """Groups small enough for one call not to hold Redis up."""
    group: list[Task] = []
    size = 0
    for task in tasks:
        group.append(task)
        size += len(task[1])
        if len(group) >= _GROUP_TASKS or size >= _GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def enqueue(link: Link, spec: TaskSpec, group: Iterable[Task], batch: str = "", mark: str = "") -> int:
    """Returns how many were new. In the same step, `mark` is stored as how far the `batch` has come."""
    words: list[Argument] = []
    for task in group:
        words += task
    reply = link.script("enqueue", *spec.words, batch, mark, new_id() if spec.is_brief else "", *words)
    if isinstance(reply, bytes):
        raise Refused(f"the id {reply.decode()} belongs to an open run; tasks and runs share their ids")
    return int(reply)


def batch_mark(link: Link, batch: str) -> str:
    return str((link.call("GET", K.batch + batch) or b"").decode())


def missing(id: str) -> NoReturn:
    raise NotFound(f"there is no task or run with the id {id}; it may have passed its retention")


def retry(link: Link, id: str) -> None:
    reply = link.script("retry", id, new_id()).decode()
    if reply == "missing":
        raise NotFound(f"there is no task with the id {id}; it may have passed its retention, or be a run's")
    if reply != "ok":
        state = {"finished": "completed", "started": "running"}.get(reply, reply)
        raise Refused(f"task {id} is {state}, and only a failed or cancelled task can be retried")


def signal(link: Link, id: str, name: str, payload: Any) -> None:
    attributes = {"name": check_name("a signal's name", name), "payload": payload}
    _steer(link, "signal", id, bounded(f"signal {name}", attributes)[1:-1])


def cancel(link: Link, id: str) -> None:
    _steer(link, "cancel", id, "")


def terminate(link: Link, id: str, reason: str) -> None:
    if not isinstance(reason, str):
        raise InvalidInput("the reason for a termination must be text")
    _steer(link, "terminate", id, dumps(record("Terminated", reason or "the run was terminated")))


def stop(link: Link, id: str, incarnation: str) -> None:
    """RQ's stop command: it applies only while this worker runs the job."""
    link.script("steer", "stop", id, new_id(), incarnation)


def _steer(link: Link, verb: str, id: str, detail: Argument) -> None:
    reply = link.script("steer", verb, id, new_id(), detail).decode()
    if reply == "missing":
        missing(id)
    if reply != "ok":
        why = {
            "closed": "it has already ended",
            "task": "it is a task, not a run",
            "foreign": "it was enqueued with plain RQ. Use RQ's job.cancel(), which also sees to its dependents",
            "full": f"its history has reached {MAX_HISTORY:,} events. Long runs need workflow.continue_as_new",
        }
        raise Refused(f"cannot {verb} {id}: {why[reply]}")
