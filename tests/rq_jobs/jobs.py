"""The functions that the stock RQ jobs call. Whatever they observe, they append to a Redis list."""

import asyncio
import os
import time

from rq import Retry, get_current_job
from rq.job import Job


def observed(job, what):
    job.connection.rpush(f"observed:{job.origin}", what)


def add(a, b=0):
    observed(get_current_job(), f"add {a}")
    return a + b


async def add_later(a, b):
    await asyncio.sleep(0)
    return [a + b, get_current_job().id]


def nothing():
    pass


def unserializable():
    return lambda: None


class Counter:
    def __init__(self, start):
        self.start = start

    def plus(self, number):
        return self.start + number


class Unloadable:
    def __reduce__(self):
        return int, ("not a number",)


def inspect_self():
    job = get_current_job()
    job.meta["progress"] = job.meta["given"] + 1
    job.save_meta()
    executions = [(it.job_id, it.worker_name) for it in job.get_executions()]
    started = job.id in job.started_job_registry
    return [
        job.get_status().value,
        job.worker_name,
        started,
        executions,
        os.environ["RQ_JOB_ID"],
        job.connection.ttl(job.key),
    ]


def fail():
    observed(get_current_job(), "fail")
    raise ValueError("boom")


def leave():
    raise SystemExit(3)


def fail_at_first(times):
    job = get_current_job()
    if job.connection.incr(f"tries:{job.id}") <= times:
        raise OSError("not yet")
    return "at last"


def ask_for_retry(times, interval):
    job = get_current_job()
    return Retry(max=2, interval=interval) if job.connection.incr(f"tries:{job.id}") <= times else "at last"


def sleep(seconds):
    observed(get_current_job(), "sleep")
    time.sleep(seconds)


def outlast_timeout():
    try:
        time.sleep(30)
    except Exception as error:
        return type(error).__name__


def wait_for_key(key):
    job = get_current_job()
    observed(job, "waiting")
    while not job.connection.exists(key):
        time.sleep(0.01)
    return job.worker_name


def enqueue_self_once():
    job = get_current_job()
    if job.connection.incr(f"tries:{job.id}") == 1:
        job.finished_job_registry.get_queue().push_job_id(job.id)


def die():
    os._exit(9)


def on_success(job, connection, result):
    observed(job, f"success {result} {job.get_status().value}")


def on_failure(job, connection, kind, error, trace):
    observed(job, f"failure {kind.__name__}")


def on_stopped(job, connection):
    observed(job, "stopped")


def broken_callback(*_):
    raise LookupError("in a callback")


def handler(job, kind, error, trace):
    observed(job, f"handler {kind.__name__}")
    if job.id == "given-up":
        job.retries_left = 0


class LoudJob(Job):
    def perform(self):
        observed(self, "perform")
        return super().perform()


def keep_for(seconds):
    job = get_current_job()
    job.result_ttl, job.description = seconds, "changed"
