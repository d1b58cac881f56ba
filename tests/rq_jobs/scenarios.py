"""Things that RQ applications do. Each takes a queue, and returns the ids of its jobs once they have come to rest."""

import contextlib
import json
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

from rq import Callback, Repeat, Retry
from rq.command import send_stop_job_command
from rq.exceptions import DuplicateJobError
from rq.group import Group
from rq.job import Dependency
from rq.rate_limit import RateLimit
from rq.serializers import JSONSerializer
from rq.webhook import Webhook

from tests.rq_jobs import jobs
from tests.support.servers import wait_until

SCENARIOS = []
CALLBACKS = {
    "on_success": Callback(jobs.on_success),
    "on_failure": Callback(jobs.on_failure),
    "on_stopped": Callback(jobs.on_stopped),
}


def scenario(function):
    SCENARIOS.append(function)
    return function


def observed(queue):
    return [entry.decode() for entry in queue.connection.lrange(f"observed:{queue.name}", 0, -1)]


def ended(*given):
    wait_until(
        lambda: all(job.get_status() in ("finished", "failed", "stopped") for job in given), what=f"{given} to end"
    )
    return [job.id for job in given]


@contextlib.contextmanager
def occupied(queue):
    """Keep the worker busy, so that what is enqueued meanwhile waits."""
    job = queue.enqueue(jobs.wait_for_key, f"release:{queue.name}", job_id=f"{queue.name}-blocker")
    wait_until(lambda: "waiting" in observed(queue))
    yield job
    queue.connection.set(f"release:{queue.name}", 1)
    ended(job)


@scenario
def callables(queue):
    made = [
        queue.enqueue(jobs.add, 1, b=2, job_id="function"),
        queue.enqueue("tests.rq_jobs.jobs.add", 3, job_id="by-path"),
        queue.enqueue(jobs.add_later, 1, 2, job_id="coroutine"),
        queue.enqueue(jobs.nothing, job_id="none"),
        queue.enqueue(jobs.unserializable, job_id="unserializable"),
        queue.enqueue(jobs.inspect_self, meta={"given": 1}, ttl=900, job_id="self"),
    ]
    if queue.serializer is not JSONSerializer:
        made.append(queue.enqueue(jobs.Counter(40).plus, 2, job_id="method"))
    return ended(*made)


@scenario
def failures(queue):
    broken = queue.create_job(jobs.add, args=[1], job_id="unloadable")
    broken.data = b"neither a pickle nor JSON"
    return ended(
        queue.enqueue(jobs.fail, job_id="raises"),
        queue.enqueue(jobs.leave, job_id="exits"),
        queue.enqueue("tests.rq_jobs.jobs.missing", job_id="unimportable"),
        queue.enqueue_job(broken),
        queue.enqueue(jobs.add, 1, job_id="goes-on"),
    )


@scenario
def timeouts(queue):
    return ended(
        queue.enqueue(jobs.sleep, 30, job_timeout=1, job_id="late", **CALLBACKS),
        queue.enqueue(jobs.outlast_timeout, job_timeout=1, job_id="caught"),
        queue.enqueue(jobs.nothing, job_timeout=-1, job_id="unlimited"),
    )


@scenario
def retention(queue):
    with occupied(queue):
        expired = queue.enqueue(jobs.add, 9, ttl=1, job_id="expired")
        wait_until(lambda: not queue.connection.exists(expired.key))
    queue.enqueue(jobs.add, 0, result_ttl=0, job_id="discarded")
    return ["expired", "discarded", *ended(
        queue.enqueue(jobs.add, 1, result_ttl=-1, job_id="for-ever"),
        queue.enqueue(jobs.add, 2, result_ttl=7000, job_id="kept"),
        queue.enqueue(jobs.fail, failure_ttl=9000, job_id="kept-failure"),
    )]  # fmt: skip


@scenario
def retries(queue):
    ids = []
    for call, options in [
        ((jobs.fail_at_first, 2), {"retry": Retry(2), "job_id": "recovers"}),
        ((jobs.fail_at_first, 9), {"retry": Retry(1, interval=1), "job_id": "exhausted", **CALLBACKS}),
        ((jobs.fail,), {"retry": Retry(5), "job_id": "given-up"}),
        ((jobs.ask_for_retry, 1, 1), {"job_id": "asks"}),
        ((jobs.ask_for_retry, 9, 0), {"job_id": "asks-too-often"}),
    ]:
        ids += ended(queue.enqueue(*call, **options))
    return ids


@scenario
def dependencies(queue):
    with occupied(queue):
        parent, failing = queue.enqueue(jobs.add, 1, job_id="parent"), queue.enqueue(jobs.fail, job_id="failing")
        child = queue.enqueue(jobs.add, 2, depends_on=parent, job_id="child")
        queue.enqueue(jobs.add, 3, depends_on=[parent, failing], job_id="blocked")
        lenient = queue.enqueue(
            jobs.add, 4, depends_on=Dependency([child, failing], allow_failure=True), job_id="lenient"
        )
    return ["blocked", *ended(parent, failing, child, lenient)]


@scenario
def late_dependent(queue):
    with occupied(queue) as running:
        dependent = queue.enqueue(jobs.add, 1, depends_on=running, job_id="late-dependent")
    return ended(running, dependent)


@scenario
def callbacks(queue):
    broken = Callback(jobs.broken_callback)
    return ended(
        queue.enqueue(jobs.add, 1, job_id="called-back", **CALLBACKS),
        queue.enqueue(jobs.fail, job_id="failed-back", **CALLBACKS),
        queue.enqueue(jobs.add, 2, job_id="bad-success", **{**CALLBACKS, "on_success": broken}),
        queue.enqueue(jobs.fail, job_id="bad-failure", on_failure=broken),
    )


@scenario
def stopping(queue):
    job = queue.enqueue(jobs.sleep, 60, job_id="stopped", retry=Retry(3), **CALLBACKS)
    wait_until(lambda: observed(queue).count("sleep"))
    send_stop_job_command(queue.connection, job.id, queue.serializer)
    return ended(job)


@scenario
def webhooks(queue):
    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            queue.connection.rpush(f"observed:{queue.name}", f"webhook {self.path} {sorted(body)}")
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        hooks = [
            Webhook(f"http://127.0.0.1:{server.server_port}/{it}", it, method="POST") for it in ("finished", "failed")
        ]
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        ids = ended(
            queue.enqueue(jobs.add, 1, webhooks=hooks, job_id="hooked"),
            queue.enqueue(jobs.fail, webhooks=hooks, job_id="hooked-failure"),
        )
        wait_until(lambda: sum(it.startswith("webhook") for it in observed(queue)) == 2)
        server.shutdown()
    return ids


@scenario
def scheduling(queue):
    queue.enqueue_in(timedelta(hours=1), jobs.add, 3, job_id="much-later")
    past = ended(queue.enqueue_at(datetime(2020, 1, 1, tzinfo=UTC), jobs.add, 1, job_id="overdue"))
    return ["much-later", *past, *ended(queue.enqueue_in(timedelta(seconds=1), jobs.add, 2, job_id="soon"))]


@scenario
def repeats(queue):
    job = queue.enqueue(jobs.add, 1, repeat=Repeat(times=2, interval=[0, 1]), job_id="repeated")
    wait_until(lambda: len(job.results()) == 3)
    again = queue.enqueue(jobs.enqueue_self_once, job_id="self-enqueued")
    wait_until(lambda: len(again.results()) == 2)
    return ended(job, again)


@scenario
def groups(queue):
    group = Group.create(queue.connection, name="batch")
    ids = ended(*group.enqueue_many(queue, [queue.prepare_data(jobs.add, [n], job_id=f"member-{n}") for n in range(3)]))
    queue.connection.rpush(f"observed:{queue.name}", f"group of {queue.connection.scard(group.key)}")
    return ids


@scenario
def order_and_uniqueness(queue):
    with occupied(queue):
        last = queue.enqueue(jobs.add, 1, job_id="unique", unique=True)
        with contextlib.suppress(DuplicateJobError):
            queue.enqueue(jobs.add, 2, job_id="unique", unique=True)
        first = queue.enqueue(jobs.add, 3, at_front=True, job_id="jumps")
    return ended(first, last)


@scenario
def rate_limits(queue):
    limit = RateLimit(key="one", concurrency=1)
    with occupied(queue):
        made = [
            queue.enqueue(it, *args, rate_limit=limit, job_id=f"limited-{n}")
            for n, (it, *args) in enumerate([(jobs.add, 1), (jobs.fail,), (jobs.add, 2)])
        ]
        assert queue.count == 1
    return ended(*made)


@scenario
def cancelling_and_requeueing(queue):
    with occupied(queue) as running:
        queue.enqueue(jobs.add, 1, job_id="cancelled").cancel()
    job = queue.enqueue(jobs.fail_at_first, 1, job_id="requeued")
    ended(job)
    queue.failed_job_registry.requeue(job.id)
    return ["cancelled", running.id, *ended(job)]
