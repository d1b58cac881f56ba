"""Room for what a later release will add: options that a worker must have, and new fields in a shutdown."""

import sys

import pytest

from clockout import Activity
from clockout._store.shutdown import requests
from tests.releases.record import APP
from tests.support.servers import wait_until

# Today's release, with one more option of each kind. This is all that declaring one takes.
LATER = """
from clockout._define.keywords import Option
from clockout._define.options import RunOptions, TaskOptions

for kind in (TaskOptions, RunOptions):
    kind.declared["colour"] = Option(None, lambda _, value: value, is_needed=True)

from tests.releases.app import add, app, inbox, total

if __name__ == "__main__":
    from clockout import Client

    Client().enqueue(add.options(id="task", colour="red"), 1)
    Client().enqueue(add.options(id="plain", colour=None), 2)
    run = Client().start(inbox.options(id="run", colour="red"), 2)
    for name in ("item", "item", "go"):
        run.signal(name, "x")
"""


@pytest.mark.parametrize("release", ["earlier", "today"])
def test_work_waits_for_a_worker_that_has_what_it_needs(fleet, client, earlier, release):
    def waits(id):
        return "a later release" in (fleet.json("result", id)["note"] or "")

    later = fleet.write("later", LATER)
    fleet.worker(app=APP, env=earlier if release == "earlier" else {})
    fleet.spawn("producer", sys.executable, "later.py").exits()
    assert client.task("plain").result(20) == 2
    wait_until(lambda: waits("task") and waits("run"))
    capable = fleet.worker(app=later)
    assert client.task("task").result(30) == 1
    run = client.run("run")
    wait_until(lambda: run.history()[0]["continued"] and run.history()[-1]["type"] == "DecisionTaskCompleted")
    capable.term().exits()
    run.signal("go")
    wait_until(lambda: waits("run"), what="its continuation to have the same needs")


def test_a_shutdown_with_new_fields_is_obeyed(fleet, client, server):
    worker = fleet.worker()
    asked = {"selection": {"count": 1, "mood": "calm"}, "by": "a", "origin": "b", "ticket": 7}
    id, _ = requests.start(fleet.store, requests.SHUTDOWN, None, {"args": [], "kwargs": asked})
    assert [it.outcome for it in client.shutdown(id=id).workers] == ["drained"]
    assert "--count 1 --mood calm, by a on b" in fleet.starter("runs").stdout
    worker.exits()


def test_a_shutdown_with_only_a_new_selector_retires_nobody(fleet, client):
    fleet.worker()
    asked = {"selection": {"percent": 10}, "by": "a", "origin": "b"}
    id, _ = requests.start(fleet.store, requests.SHUTDOWN, None, {"args": [], "kwargs": asked})
    wait_until(lambda: client.run(id).status() == "failed")
    assert fleet.states() == {"w1": "idle"}


def test_an_order_with_a_new_argument_is_obeyed(fleet, client):
    worker = fleet.worker()
    own_list = f"clockout.worker.{client.workers()[0].incarnation}"
    order = Activity.named("graceful_shutdown").options(task_list=own_list)
    assert client.enqueue(order, timeout=None, running=0, ticket=7).result(20)["outcome"] == "drained"
    worker.exits()
