"""The handles that `enqueue_many` returns, which keep each other's results from expiring unread.

Redis drops a result after its `keep_result`, and a caller may wait longer than that for the first task. So while one
handle waits, it copies the other tasks' results out of Redis, a few times in each `keep_result`. A short wait copies
nothing.
"""

import contextlib
import dataclasses
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, Self, TypeVar

from clockout._app.definitions import Definition
from clockout._app.options import Options
from clockout._client.handles import TaskHandle, wait_limit
from clockout._client.inspect import Inspect
from clockout._client.service import Service
from clockout._client.submit import Submitted
from clockout._core.limits import LEAST_KEPT, Duration
from clockout._core.models import RunInfo, TaskInfo
from clockout._redis.store import Store
from clockout._results import waiting
from clockout._tasks import listing
from clockout._values import envelopes
from clockout._vault import packing

_COPIES_IN_A_RETENTION = 4

Ended = TaskInfo | RunInfo


class BatchResults:
    def __init__(self, service: Service, options: Options, ids: Callable[[], Iterable[str]]) -> None:
        """`ids` returns the ids of the tasks that have been stored so far."""
        self._store, self._ids = service._store, ids  # noqa: SLF001
        least = options.given.get("keep_result", LEAST_KEPT)
        retention: float = max(min(least, options.keep_failure), 1)  # Redis keeps it a second at least.
        self.copy_every = retention / _COPIES_IN_A_RETENTION
        self._next_copy = time.monotonic() + self.copy_every
        self._copies: dict[str, TaskInfo] = {}
        self._taken = Counter[str]()  # An id comes several times in a batch if `Unique` has merged some calls.
        self._copier = threading.Lock()

    def copy_if_due(self) -> None:
        if time.monotonic() >= self._next_copy:
            self._copy(waiting.for_wait(self._store, None))

    def take(self, id: str) -> TaskInfo | None:
        """The copy of this task's ending, if there is one. The caller now looks after that task itself."""
        self._taken[id] += 1
        copy = self._copies.get(id)
        if copy and copy.status != "completed":  # Somebody may retry it, so the next look goes to Redis.
            self._copies.pop(id, None)
        return copy

    def watch_again(self, id: str) -> None:
        """Undo `take`, for a task that was retried or deleted, or whose wait was cut short."""
        self._copies.pop(id, None)
        del self._taken[id]

    def wait(self, id: str, timeout: float | None) -> Ended:
        store = waiting.for_wait(self._store, timeout)
        with self._steps(store, id, timeout) as steps:
            return self.take(id) or waiting.follow(store, steps)

    async def wait_async(self, id: str, timeout: float | None) -> Ended:
        store = waiting.for_wait(self._store, timeout)
        with self._steps(store, id, timeout) as steps:
            return self.take(id) or await Inspect.async_wait()(store, steps)

    @contextlib.contextmanager
    def _steps(self, store: Store, id: str, timeout: float | None) -> Iterator[waiting.Steps[Ended]]:
        """Of the waits that are under way at one time, only one makes copies."""
        steps, is_copier = waiting.steps_of_wait(store, id, timeout), self._copier.acquire(blocking=False)
        try:
            yield self._with_copying(store, steps) if is_copier else steps
        except BaseException:
            self.watch_again(id)
            raise
        finally:
            if is_copier:
                self._copier.release()

    def _with_copying(self, store: Store, steps: waiting.Steps[Ended]) -> waiting.Steps[Ended]:
        reply = None
        while True:
            try:
                step = steps.send(reply)
            except StopIteration as end:
                found: Ended = end.value
                return found
            if isinstance(step, waiting.Listen):
                step = step._replace(seconds=min(step.seconds, self.copy_every))
            reply = yield step
            if time.monotonic() >= self._next_copy:
                yield partial(self._copy, store)

    def _copy(self, store: Store) -> None:
        wanted = [id for id in Counter(self._ids()) - self._taken if id not in self._copies]
        self._copies.update(
            (task.id, _with_any_large_result(store, task)) for task in listing.ended_among(store, wanted)
        )
        self._next_copy = time.monotonic() + self.copy_every


def _with_any_large_result(store: Store, task: TaskInfo) -> TaskInfo:
    """A large result is stored apart and expires with its task, so the copy must hold the value itself."""
    is_large = envelopes.reference_in(task.result)
    return dataclasses.replace(task, result=packing.shown(store, task.result, math.inf)) if is_large else task


R = TypeVar("R")


class _BatchHandle(TaskHandle[R]):
    __slots__ = ("batch",)

    batch: BatchResults

    @property
    def _results(self) -> BatchResults:
        _ = self._service.inspect  # It raises while the tasks wait for their transaction.
        return self.batch

    def _become(self, sent: Self) -> None:
        super()._become(sent)
        self.batch = sent.batch

    def result(self, timeout: Duration | None = None) -> R:
        return self._unwrap(self._results.wait(self.id, wait_limit(timeout)))

    def retry(self) -> None:
        super().retry()
        self._results.watch_again(self.id)

    def delete(self) -> None:
        super().delete()
        self._results.watch_again(self.id)

    async def _result_async(self, timeout: Duration | None) -> R:
        return await self._unwrap_async(await self._results.wait_async(self.id, wait_limit(timeout)))

    def __repr__(self) -> str:
        return f"<TaskHandle {self.id}>"


def batch_handles(service: Service, target: Definition, tasks: Iterable[Submitted]) -> list[TaskHandle[Any]]:
    if not isinstance(service, Service):  # Under `testing.capture`, no result expires.
        return [TaskHandle(service, id, target, is_new) for id, is_new in tasks]
    handles: list[_BatchHandle[Any]] = [_BatchHandle(service, id, target, is_new) for id, is_new in tasks]
    ids = [handle.id for handle in handles]
    batch = BatchResults(service, target.options, lambda: ids)
    for handle in handles:
        handle.batch = batch
    return list(handles)
