"""Jobs that were enqueued with plain RQ: loading them, and settling them with RQ's own code under our claim."""

import contextlib
import copy
import operator
import threading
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

from clockout._core.errors import ClockoutError, InvalidInput
from clockout._core.ids import new_id
from clockout._redis import url
from clockout._redis.fields import Job as Stored
from clockout._redis.keys import Keys
from clockout._redis.scripts.script import WhenFull, script
from clockout._redis.store import Store
from clockout._tasks.claims import Claim

_JOBS_TIMEOUT = 420  # What `rq worker` allows the commands that a job sends through `job.connection`.
_ONLY_FOR_RUNNING = {"perform", "_execute"}
_TIMES = [(name, name.encode()) for name in ("created_at", "enqueued_at", "started_at", "last_heartbeat")]
_OUR_FIELDS = (Stored.claim, Stored.cancel, Stored.pending_failure, Stored.deaths, Stored.losses, Stored.group_size)

# What a running job may set on itself, and RQ then stores with its success.
changeable = operator.attrgetter(
    "result_ttl", "failure_ttl", "ttl", "timeout", "description", "retries_left", "retry_intervals", "origin", "_data"
)


def overridden(job_class: type[Job]) -> set[str]:
    """The methods and properties of `Job` that it replaces, other than those which call the job's function."""
    own = {name for kind in job_class.__mro__ if kind not in Job.__mro__ for name in vars(kind)}
    replaced = {name for name in own & vars(Job).keys() if hasattr(vars(Job)[name], "__get__")}
    return replaced - _ONLY_FOR_RUNNING - {"__dict__", "__weakref__"}


def check(job_class: type[Job], address: str) -> None:
    """Refuse a class whose jobs our scripts would not find. They would take each id off its list, and drop it."""
    usual, name = Keys(None).job + "ID", f"{job_class.__module__}.{job_class.__qualname__}"
    keys = [(job_class.key_for("ID"), usual), (job_class.dependents_key_for("ID"), f"{usual}:dependents")]
    fields: Any = ["data"]
    pool = url.open_pool(address, 5)
    with contextlib.suppress(Exception):  # A class may need more than an id to make a job.
        job = job_class("ID", connection=redis.Redis(connection_pool=pool))
        keys += [(job.key, usual), (job.dependents_key, f"{usual}:dependents")]
        job.data = b""
        fields = job.to_dict()
    pool.disconnect()
    for key, expected in keys:
        if (key := key.decode() if isinstance(key, bytes) else key) != expected:
            raise InvalidInput(
                f"the job class {name} uses the key {key}, where Clockout looks for {expected}, so its jobs cannot run "
                "here. Keep `rq worker` for them, or give producers and workers an RQ_KEY_PREFIX in place of its prefix"
            )
    if "data" not in fields:
        raise InvalidInput(
            f"the job class {name} stores no `data` field, so its jobs cannot run here. Keep `rq worker` for them"
        )


@script("commit.lua", WhenFull.RUN)
def _commit_when_full(*, id: str, token: str, nonce: str, commands: list[list[bytes]]) -> bool:
    """Run a transaction of RQ's that a full Redis has refused, if the claim holds and the job has no dependents.

    RQ enqueues those afterwards, which would be refused too and never tried again.
    """


class _NotCommitted(BaseException):
    """Escapes RQ's handlers, which swallow any `Exception` from a commit. With no cause, the claim is gone."""


class _FencedPipeline(Pipeline):
    # A job's key, and the token that it must still hold for the transaction to commit.
    fence: tuple[str, str] | None = None
    # Takes the commands that a full Redis refused, and returns whether it has run them after all.
    when_full: Callable[[list[list[bytes]]], bool] | None = None

    def execute(self, raise_on_error: bool = True) -> list[Any]:
        if self.fence is None:
            return super().execute(raise_on_error)
        key, token = self.fence
        immediately: Callable[..., Any] = self.immediate_execute_command
        queued = [words for words, _ in self.command_stack]
        try:
            immediately("WATCH", key)
            if immediately("HGET", key, Stored.claim) != token.encode():
                raise _NotCommitted
            return super().execute(raise_on_error)
        except redis.RedisError as cause:
            if isinstance(cause, redis.OutOfMemoryError) and self._commit_anyway(queued):
                return []
            raise _NotCommitted from cause

    def _commit_anyway(self, queued: list[Sequence[Any]]) -> bool:
        encode: Callable[[Any], bytes] = self.connection_pool.get_encoder().encode
        commands = [[bytes(encode(word)) for word in words] for words in queued]
        if self.when_full is None or any(command[0].startswith(b"EVAL") for command in commands):
            return False
        try:
            return self.when_full(commands)
        except ClockoutError:
            return False


class _FencedRedis(redis.Redis):
    def pipeline(self, transaction: bool = True, shard_hint: Any = None) -> Pipeline:
        return _FencedPipeline(self.connection_pool, self.response_callbacks, transaction, shard_hint)


class _Settler(SimpleWorker):
    """RQ's worker, used for its handlers only. Each ends the execution in the transaction that stores the outcome."""

    claim: Claim
    store: Store

    def _set_connection(self, connection: Any) -> Any:
        return connection

    def cleanup_execution(self, job: Job, pipeline: Any, execution: Execution | None = None) -> None:
        super().cleanup_execution(job, pipeline, execution)
        claim, keys = self.claim, self.store.keys
        pipeline.fence = (keys.job + claim.id, claim.token)
        pipeline.hdel(keys.claims + claim.token.partition(".")[0], f"{claim.id}:{claim.token}")
        pipeline.hdel(keys.job + claim.id, *_OUR_FIELDS)
        if not job.has_rate_limit:
            pipeline.when_full = lambda commands: _commit_when_full(
                self.store, id=claim.id, token=claim.token, nonce=new_id(), commands=commands
            )


class RqJobs:
    """`load` may be called from any thread; the rest from one."""

    def __init__(
        self, store: Store, worker: str, *, serializer: Any, job_class: type[Job], result_ttl: int, keep_failed: bool
    ) -> None:
        self._store = store
        self._job_class = job_class
        self._overridden = overridden(job_class)
        self._for_jobs = redis.Redis(connection_pool=url.open_pool(store.redis.url, _JOBS_TIMEOUT))
        self._of_thread = threading.local()
        self._redis = _FencedRedis(connection_pool=url.open_pool(store.redis.url, store.redis.timeout))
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
        self._settler.store = store
        self._queues: dict[str, Queue] = {}

    def load(self, claim: Claim) -> Job:
        """As `Job.fetch` would, but sparing its two slowest steps: checking the serializer, and `strptime`."""
        if self._overridden:
            return self._store.with_retries(self._load_by_its_class, claim)
        job = self._job_class(claim.id, connection=self._for_jobs)
        job.serializer, stored = self._settler.serializer, claim.job_hash
        times = [(name, stored.pop(field, None)) for name, field in _TIMES]
        job.restore(stored)
        for name, text in times:
            if text:
                setattr(job, name, datetime.fromisoformat(text.decode()))
        return job

    def connection_of_this_thread(self) -> redis.Redis:
        """For a job's `connection`, where sockets cannot pass between threads."""
        if not hasattr(self._of_thread, "client"):
            self._of_thread.client = redis.Redis(connection_pool=url.open_pool(self._store.redis.url, _JOBS_TIMEOUT))
        client: redis.Redis = self._of_thread.client
        return client

    def _load_by_its_class(self, claim: Claim) -> Job:
        job = self._job_class.fetch(claim.id, connection=self._for_jobs, serializer=self._settler.serializer)
        if "prepare_for_execution" in self._overridden:
            pipeline: Any = self._redis.pipeline()
            pipeline.fence = (job.key, claim.token)
            job.prepare_for_execution(self._settler.name, pipeline)
            try:
                with pipeline:
                    pipeline.execute()
            except _NotCommitted as error:  # If the claim is gone, a heartbeat will say so.
                if error.__cause__ is not None:
                    raise error.__cause__ from None
        return job

    def needs_rq(self, job: Job, as_loaded: object) -> bool:
        """Whether a job's success involves more than storing its result. Dependents are checked as it is stored."""
        return bool(
            self._overridden
            or job._success_callback_name
            or job.webhooks
            or job.repeats_left
            or job.has_rate_limit
            or job._dependency_ids
            or (job.group_id and job.result_ttl == 0)
            or changeable(job) != as_loaded
        )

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
        settler, queue = self._settler, self._queue(claim.task_list)
        settler.claim = claim
        run = Execution(claim.token, claim.id, self._redis, settler.name)
        run.created_at = original.started_at or run.created_at
        tried = False

        def attempt() -> bool:
            nonlocal tried
            while True:
                job = copy.copy(original)  # RQ's handlers count retries and repeats down as they go.
                job.connection = self._redis
                held, status = self._store.call("HMGET", job.key, Stored.claim, Stored.rq_status)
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

        return self._store.with_retries(attempt)

    def _queue(self, name: str) -> Queue:
        if name not in self._queues:
            self._queues[name] = Queue(
                name, self._redis, job_class=self._job_class, serializer=self._settler.serializer
            )
            self._queues[name].redis_server_version = (7, 0, 0)  # Spares an `INFO`, which may be forbidden.
        return self._queues[name]


def queues(store: Store, names: Sequence[str], serializer: Any, job_class: type[Job]) -> list[Queue]:
    connection = redis.Redis(connection_pool=url.open_pool(store.redis.url, store.redis.timeout))
    return [Queue(name, connection, job_class=job_class, serializer=serializer) for name in names]
