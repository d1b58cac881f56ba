"""What stock RQ workers do between jobs, for lists that may have none of them left."""

import enum
import logging
from collections.abc import Callable, Sequence
from typing import Any

from rq import Queue
from rq.group import Group
from rq.registry import ScheduledJobRegistry, clean_registries
from rq.scheduler import RQScheduler
from rq.scripts import acquire_or_refresh_lock, release_lock
from rq.worker import SimpleWorker
from rq.worker_registration import clean_worker_registry

from clockout._core.ids import new_id
from clockout._core.limits import millis
from clockout._redis.scripts.script import WhenFull, script
from clockout._redis.store import Store

_LOCK_SECONDS = 15
_WATCH = 1.0


class _DueJobs(ScheduledJobRegistry):
    """They are due by Redis's clock. A task that an earlier release has put among them is left to a heartbeat."""

    def __init__(self, queue: Queue) -> None:
        super().__init__(queue=queue)  # type: ignore[no-untyped-call]

    def get_jobs_to_schedule(self, timestamp: int | None = None, chunk_size: int = 1000) -> list[str]:
        ids = super().get_jobs_to_schedule(self.connection.time()[0], chunk_size)
        with self.connection.pipeline(transaction=False) as asking:
            for id in ids:
                asking.hexists(self.job_class.key_for(id), "clockout")
            return [id for id, is_task in zip(ids, asking.execute(), strict=True) if not is_task]


def enqueue_due_jobs(queue: Queue) -> None:
    """Under RQ's own lock, so that a stock scheduler beside us never enqueues the same job."""
    registry, lock, owner = _DueJobs(queue=queue), RQScheduler.get_locking_key(queue.name), new_id()
    if not registry.get_jobs_to_schedule():
        return
    if acquire_or_refresh_lock(queue.connection, lock, owner, _LOCK_SECONDS) != "acquired":
        return
    try:
        scheduler: Any = RQScheduler(
            [queue],
            queue.connection,
            logging_level=logging.WARNING,
            serializer=queue.serializer,
            job_class=queue.job_class,
        )
        scheduler._connection, scheduler._scheduled_job_registries = queue.connection, [registry]
        scheduler.enqueue_scheduled_jobs()
    finally:
        release_lock(queue.connection, lock, owner)


def clean(queue: Queue, exception_handlers: Sequence[Callable[..., Any]]) -> None:
    """Release dependents and rate limits that a crash left waiting, and fail the jobs of dead stock workers."""
    if not queue.acquire_maintenance_lock():
        return
    try:
        clean_registries(queue, list(exception_handlers))
        clean_worker_registry(queue)
        if queue.intermediate_queue.get_job_ids():
            stock = SimpleWorker(
                [queue], serializer=queue.serializer, job_class=queue.job_class, prepare_for_work=False
            )
            queue.intermediate_queue.cleanup(stock, queue)
            queue.connection.expire(stock.key, 0)
        if Group.acquire_maintenance_lock(queue.connection, 599):
            Group.clean_registries(connection=queue.connection)
    finally:
        queue.release_maintenance_lock()


class Watch(enum.StrEnum):
    BY_ANOTHER = "by another"
    EMPTY = "empty"
    RANG = "rang"


@script("watch.lua", WhenFull.RUN)
def _watch(*, task_list: str, incarnation: str, millis: int) -> Watch:
    """Elect the one worker that watches a list for RQ's producers, which ring no bell, and ring for them."""


def watch(store: Store, name: str, incarnation: str) -> bool:
    """Block for a moment, to ring a list's bell when RQ pushes to it. False if another worker is doing so.

    Moving the head of a list onto itself waits for a job without hiding it, but wakes every waiter. So one is elected.
    """
    found = _watch(store, task_list=name, incarnation=incarnation, millis=millis(3 * _WATCH))
    if found is Watch.EMPTY:
        queue = store.keys.rq_queue + name
        store.call("BLMOVE", queue, queue, "LEFT", "LEFT", _WATCH, blocks=_WATCH)
    elif found is Watch.RANG:
        store.call("BLPOP", store.keys.empty_bell + name, _WATCH, blocks=_WATCH)
    return found is not Watch.BY_ANOTHER
