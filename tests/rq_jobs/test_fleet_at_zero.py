from datetime import timedelta

from rq import Queue
from rq.job import Job
from rq.serializers import JSONSerializer

from tests.rq_jobs import jobs
from tests.support.servers import wait_until

SOON = timedelta(seconds=1)


def test_a_decider_only_worker_enqueues_the_due_jobs_of_every_list(fleet, server):
    default, later = Queue(connection=server.raw), Queue("made-later", server.raw, serializer=JSONSerializer)
    first = default.enqueue_in(SOON, jobs.add, 1)
    distant = default.enqueue_in(timedelta(hours=1), jobs.add, 2)
    fleet.worker("--decider-only", "--rq-jobs", app=None)
    wait_until(lambda: default.job_ids == [first.id])

    server.raw.client_kill_filter(_type="normal")
    second = later.enqueue_in(SOON, jobs.add, 3, meta={"tenant": "a"})
    wait_until(lambda: later.job_ids == [second.id])
    assert Job.fetch(second.id, server.raw, JSONSerializer).meta == {"tenant": "a"}
    assert [job.get_status() for job in (first, distant, second)] == ["queued", "scheduled", "queued"]
