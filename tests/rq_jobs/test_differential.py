"""Each scenario runs under `rq worker` and under ours, and RQ's public API must show the same of both.

This is also the guard against RQ changing its layout, and so decides the range of rq in pyproject.toml.
"""

import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from rq import Queue, Worker
from rq.job import Job

from tests.rq_jobs import jobs
from tests.rq_jobs.scenarios import SCENARIOS, ended, observed
from tests.support.servers import wait_until

pytestmark = pytest.mark.slow

REGISTRIES = ("started", "finished", "failed", "deferred", "scheduled", "canceled", "ready")
NAMES = [scenario.__name__ for scenario in SCENARIOS]


def roughly(ttl):
    return ttl if ttl < 0 else -(-ttl // 250)


def job_facts(queue, id):
    if not Job.exists(id, queue.connection):
        return None
    job = Job.fetch(id, queue.connection, queue.serializer)
    results = [
        (
            it.type.name,
            repr(it.return_value),
            (it.exc_string or "").strip().rpartition("\n")[2],
            it.worker_name,
            bool(it.execution_id),
            it.execution_started_at <= it.execution_ended_at if it.execution_ended_at else None,
        )
        for it in job.results()
    ]
    return {
        "status": job.get_status(),
        "return value": repr(job.return_value()),
        "results": results,
        "meta": job.meta,
        "worker": job.worker_name,
        "times": [time is not None for time in (job.enqueued_at, job.started_at, job.last_heartbeat)],
        "counts": (job.retries_left, job.number_of_retries, job.repeats_left),
        "executions": job.get_executions(),
        "dependents": set(job.dependent_ids),  # RQ reads them from a Redis set.
        "ttls": [roughly(queue.connection.ttl(key)) for key in (job.key, f"rq:results:{id}", job.dependencies_key)],
        "expires": id in queue.finished_job_registry
        and queue.connection.zscore(queue.finished_job_registry.key, job.id) is not None,
    }


def play(server, serializer):
    seen = {}
    for scenario in SCENARIOS:
        queue = Queue(scenario.__name__, server.raw, serializer=serializer)
        ids = scenario(queue)
        ended(
            Queue("last", server.raw, serializer=serializer).enqueue(jobs.nothing)
        )  # So the job before is quite done.
        registries = {
            name: sorted(getattr(queue, f"{name}_job_registry").get_job_ids(cleanup=False)) for name in REGISTRIES
        }
        seen[queue.name] = {"queued": queue.job_ids, "observed": observed(queue), **registries}
        seen |= {f"{queue.name}: {id}": job_facts(queue, id) for id in ids}
    (worker,) = wait_until(lambda: [it for it in Worker.all(server.raw) if it.get_state() == "idle"])
    counters = worker.successful_job_count, worker.failed_job_count, worker.total_working_time > 2
    return {**seen, "worker": (worker.name, worker.queue_names(), *counters, worker.get_current_job_id())}


@pytest.mark.parametrize(
    ("serializer", "more"),
    [("pickle", []), ("json", ["--results-ttl", "4000", "--job-class", "tests.rq_jobs.jobs.LoudJob"])],
)
def test_rq_shows_the_same_under_both_workers(start_redis, make_fleet, serializer, more):
    servers = start_redis(), start_redis()
    flags = [
        *NAMES,
        "last",
        "--serializer",
        serializer,
        "--with-scheduler",
        "--exception-handler",
        "tests.rq_jobs.jobs.handler",
        *more,
    ]
    env = {"no_proxy": "127.0.0.1"}
    command = [sys.executable, "-m", "rq.cli", "worker", "--url", servers[0].url, "--name", "w", *flags]
    stock_worker = make_fleet(servers[0].url).spawn("stock", *command, env=env).says("Listening on")
    make_fleet(servers[1].url).worker("--rq-jobs", *flags, name="w", app=None, env=env)
    try:
        with ThreadPoolExecutor(2) as pool:
            stock, ours = pool.map(play, servers, [serializer] * 2)
    finally:
        stock_worker.signal(signal.SIGKILL, tree=True)  # With its scheduler. On TERM, RQ can take a minute to exit.
    assert stock["callables: function"]["return value"] == "3"
    differences = [
        f"{name}\n  rq:   {facts}\n  ours: {ours[name]}" for name, facts in stock.items() if facts != ours[name]
    ]
    assert not differences, "\n".join(differences)
