"""A web process that sends a round of every kind of work, again and again, and writes down what it was told.

Usage: `python -m tests.releases.busy_producer NAME BULK`. A round has BULK plain tasks, and one of each other kind.
"""

import itertools
import os
import sys
import time
from datetime import timedelta

import redis
import rq

from clockout import Client
from tests.releases import busy_app as app
from tests.support.ledger import is_open

NAME, BULK = sys.argv[1], int(sys.argv[2])
client, queue = Client(), rq.Queue(connection=redis.Redis.from_url(os.environ["CLOCKOUT_URL"]))


def told(kind, id, **facts):
    app.write("told", kind=kind, id=id, **facts)


def enqueue(kind, activity, key, *arguments, **options):
    told(kind, client.enqueue(activity.options(id=key, **options), key, *arguments).id)


def start(workflow, key, *arguments):
    told(workflow.__name__, (run := client.start(workflow.options(id=key), key, *arguments)).id)
    return run


def send_round(stem):
    keys = [f"{stem}-bulk-{number}" for number in range(BULK)]
    for key, task in zip(keys, client.enqueue_many(app.work, [{"key": key} for key in keys]), strict=True):
        told("task", task.id, key=key)
    enqueue("task", app.work, f"{stem}-delayed", delay=2)
    enqueue("task", app.flaky, f"{stem}-flaky")
    enqueue("failure", app.broken, f"{stem}-broken")
    enqueue("task", app.work, "sent-in-every-round")
    told("job", queue.enqueue(app.finish, f"{stem}-job", job_id=f"{stem}-job").id)
    told("job", queue.enqueue_in(timedelta(seconds=2), app.finish, f"{stem}-later", job_id=f"{stem}-later").id)
    if app.HAS_FLOW_CONTROL:
        enqueue("task", app.limited, f"{stem}-limited", "acme")
        enqueue("task", app.work, f"{stem}-urgent", priority=5)
        for user in (1, 1, 2):
            called = time.monotonic()
            told("unique", client.enqueue(app.refresh.options(delay=1), user).id, user=user, called=called)
    start(app.nap, f"{stem}-nap", [])
    start(app.order, f"{stem}-order").signal("item", "from the producer")


enqueue("task", app.hold, f"{NAME}-held")
start(app.waiting, f"{NAME}-waiting")
for number in itertools.count():
    send_round(f"{NAME}-{number}")
    print("sent a round", flush=True)
    if is_open(f"stop-{NAME}"):
        break
    time.sleep(0.7)
