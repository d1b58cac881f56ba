"""Jobs that were enqueued with plain RQ: loading them, and settling them with RQ's own code under our claim."""

import copy
import logging
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

import redis
from redis.client import Pipeline
from rq import Queue, Retry
from rq.executions import Execution
from rq.job import Job, JobStatus
from rq.rate_limit import release_slot
from rq.worker import SimpleWorker

from clockout._store.keys import K
from clockout._store.redis import url
from clockout._store.redis.connection import Link
from clockout._store.tasks.claims import Claim

log = logging.getLogger("clockout.worker")

_JOBS_TIMEOUT = 420  # What `rq worker` allows the commands that a job sends through `job.connection`.
_TIMES = [(name, name.encode()) for name in ("created_at", "enqueued_at", "started_at", "last_heartbeat")]
_OUR_FIELDS = ("co_claim", "co_execution", "co_cancel", "co_verdict", "co_deaths", "co_losses", "co_alone")


class _NotCommitted(BaseException):
    """Escapes RQ's handlers, which swallow any `Exception` from a commit. With no cause, the claim is gone."""


class _FencedPipeline(Pipeline):
    claim: Claim | None = None

    def execute(self, raise_on_error: bool = True) -> list[Any]:
        if (claim := self.claim) is None:
            return super().execute(raise_on_error)
        immediately: Callable[..., Any] = self.immediate_execute_command
        try:
            immediately("WATCH", K.job + claim.id)
            if immediately("HGET", K.job + claim.id, "co_claim") != claim.token.encode():
                raise _NotCommitted
            return super().execute(raise_on_error)
        except redis.RedisError as cause:
            raise _NotCommitted from cause


class _FencedRedis(redis.Redis):
    def pipeline(self, transaction: bool = True, shard_hint: Any = None) -> Pipeline:
        return _FencedPipeline(self.connection_pool, self.response_callbacks, transaction, shard_hint)


class _Settler(SimpleWorker):
    """RQ's worker, used for its handlers only. Each ends the execution in the transaction that stores the outcome."""

    claim: Claim

    def _set_connection(self, connection: Any) -> Any:
        return connection

    def cleanup_execution(self, job: Job, pipeline: Any, execution: Execution | None = None) -> None:
        super().cleanup_execution(job, pipeline, execution)
        pipeline.claim = claim = self.claim
        pipeline.hdel(K.claims + claim.token.partition(".")[0], f"{claim.id}:{claim.token}")
        pipeline.hdel(K.job + claim.id, *_OUR_FIELDS)


class RqJobs:
    """`load` may be called from any thread; the rest from one."""

    def __init__(
        self, link: Link, worker: str, serializer: Any, job_class: type[Job], result_ttl: int, keep_failed: bool
    ) -> None:
        self._link = link
        self._job_class = job_class
        self._for_jobs = redis.Redis(connection_pool=url.open_pool(link.url, _JOBS_TIMEOUT))
        self._redis = _FencedRedis(connection_pool=url.open_pool(link.url, link.timeout))
        self._settler = _Settler(
            [],
            name=worker,
            connection=self._redis,
            serializer=serializer,
            job_class=job_class,
            default_result_ttl=result_ttl,
            disable_default_exception_handler=not keep_failed,
            prepare_for_work=False,
        )
        self._queues: dict[str, Queue] = {}

    def load(self, claim: Claim) -> Job:
        """As `Job.fetch` would, but sparing its two slowest steps: checking the serializer, and `strptime`."""
        job = self._job_class(claim.id, connection=self._for_jobs)
        job.serializer, stored = self._settler.serializer, claim.job_hash
        times = [(name, stored.pop(field, None)) for name, field in _TIMES]
        job.restore(stored)
        for name, text in times:
            if text:
                setattr(job, name, datetime.fromisoformat(text.decode()))
        return job

    def succeed(self, claim: Claim, job: Job) -> bool:
        """Each of these returns whether the claim still held."""
        return self._commit(
            claim,
            job,
            lambda job, queue, run: self._settler.handle_job_success(job, queue, queue.started_job_registry, run),
        )

    def retry(self, claim: Claim, job: Job, retry: Retry) -> bool:
        return self._commit(
            claim,
            job,
            lambda job, queue, run: self._settler.handle_job_retry(job, queue, retry, queue.started_job_registry, run),
        )

    def fail(self, claim: Claim, job: Job, text: str, *, stopped: bool) -> bool:
        def handle(job: Job, queue: Queue, run: Execution) -> None:
            self._settler._stopped_job_id = job.id if stopped else None
            self._settler.handle_job_failure(job, queue, exc_string=text, execution=run)

        return self._commit(claim, job, handle)

    def _commit(self, claim: Claim, original: Job, handle: Callable[[Job, Queue, Execution], object]) -> bool:
        settler, queue = self._settler, self._queue(claim.list)
        settler.claim = claim
        run = Execution(claim.token, claim.id, self._redis, settler.name)
        run.created_at = original.started_at or run.created_at
        tried = False

        def attempt() -> bool:
            nonlocal tried
            while True:
                job = copy.copy(original)  # RQ's handlers count retries and repeats down as they go.
                job.connection = self._redis
                held, status = self._link.call("HMGET", job.key, "co_claim", "status")
                if held != claim.token.encode():
                    # With `tried`, the commit may have taken effect and lost its reply, so do what RQ does next.
                    if tried and status in (b"failed", b"finished"):
                        job._status = JobStatus(status.decode())
                        queue.enqueue_dependents(job)
                        release_slot(job)
                    return tried
                tried = True
                try:
                    handle(job, queue, run)
                except _NotCommitted as error:
                    if error.__cause__ is None:
                        return False
                    if not isinstance(error.__cause__, redis.WatchError):
                        raise error.__cause__ from None
                else:
                    return True

        return self._link.persist(attempt)

    def _queue(self, name: str) -> Queue:
        if name not in self._queues:
            self._queues[name] = Queue(
                name, self._redis, job_class=self._job_class, serializer=self._settler.serializer
            )
            self._queues[name].redis_server_version = (7, 0, 0)  # Spares an `INFO`, which may be forbidden.
        return self._queues[name]


def needs_rq(job: Job) -> bool:
    """Whether a job's success involves more than storing its result. Dependents are checked as it is stored."""
    return bool(
        job._success_callback_name
        or job.webhooks
        or job.repeats_left
        or job.has_rate_limit
        or job._dependency_ids
        or (job.group_id and job.result_ttl == 0)
    )


def queues(link: Link, names: Sequence[str], serializer: Any, job_class: type[Job]) -> list[Queue]:
    connection = redis.Redis(connection_pool=url.open_pool(link.url, link.timeout))
    return [Queue(name, connection, job_class=job_class, serializer=serializer) for name in names]
