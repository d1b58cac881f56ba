"""Jobs from producers that still have an earlier rq, which also read the outcomes."""

import sys

import pytest
from rq.command import send_command

from tests.rq_jobs.scenarios import observed
from tests.support import other_versions
from tests.support.servers import wait_until

PRODUCER = """
    import datetime, sys
    import redis
    from rq import Queue, Retry
    from tests.support.servers import wait_until

    queue, stem = Queue(connection=redis.Redis.from_url(sys.argv[1], protocol=2)), sys.argv[2]
    first = queue.enqueue_at(datetime.datetime(2020, 1, 1), "operator.add", 1, 2, job_id=f"{stem}1")
    after = queue.enqueue("operator.add", 3, 4, job_id=f"{stem}2", depends_on=first)
    failing = queue.enqueue("operator.truediv", 1, 0, job_id=f"{stem}3", retry=Retry(1))
    plain = queue.enqueue("operator.add", 5, 6, job_id=f"{stem}4")
    print("enqueued", flush=True)
    wait_until(lambda: (queue.finished_job_registry.count, queue.failed_job_registry.count) == (3, 1))
    assert [job.return_value() for job in (first, after, plain)] == [3, 7, 11]
    assert (failing.get_status(), "ZeroDivisionError" in failing.latest_result().exc_string) == ("failed", True)
    plain.refresh()
    assert plain.is_finished and plain.ended_at >= plain.started_at
"""


@pytest.mark.parametrize(
    ("version", "stem"), [("1.16.2", "user:7:résumé (1).pdf"), ("2.0.0", "report.pdf@"), ("2.12.0", "report-")]
)
def test_their_jobs_are_scheduled_run_retried_and_released_under_any_id_that_they_allow(fleet, version, stem):
    script, path = fleet.write("producer", PRODUCER), other_versions.python_path(f"rq=={version}")
    producer = fleet.spawn("producer", sys.executable, "-m", script, fleet.url, stem, env={"PYTHONPATH": path})
    producer.says("enqueued")
    worker = fleet.worker("--rq-jobs", app=None)
    producer.exits()
    assert "chores failed" not in worker.log


def test_a_job_with_such_an_id_can_be_stopped(fleet, queue):
    job, raw = queue.enqueue("tests.rq_jobs.jobs.sleep", 60), queue.connection
    raw.rename(job.key, "rq:job:a:b.pdf")
    raw.lset(queue.key, 0, "a:b.pdf")
    worker = fleet.worker("--rq-jobs", app=None)
    wait_until(lambda: observed(queue))
    send_command(raw, worker.name, "stop-job", job_id="a:b.pdf")
    wait_until(lambda: raw.hget("rq:job:a:b.pdf", "status") == b"stopped")
