"""Beside a worker and a client that know nothing of handlers, tags or tokens."""

import pytest

from clockout import Activity, Refused, Retry, StartToCloseTimeout, Workflow
from tests.support.servers import wait_until
from tests.support.stored import KEYS

SHOP = """
from clockout import App, activity, workflow
from tests.support.ledger import note

app = App()
IS_NEW = hasattr(workflow, "on_signal")

@app.activity
def ask() -> bool:
    note("asked", token=activity.info().token) if IS_NEW else note("asked by the old code")
    activity.complete_later()

@app.activity
def step() -> None: ...

def listen(items):
    workflow.on_signal(items.append, name="add")
    workflow.on_query(lambda: items, name="items")

@app.workflow
async def cart() -> list:
    items = []
    if IS_NEW:
        workflow.on_signal(items.append, name="add")
        workflow.on_update(lambda item: items.append(item), name="put")
        workflow.on_query(lambda: items, name="items")
    await workflow.wait_signal("end")
    return items

@app.workflow
async def late() -> list:
    items = []
    await workflow.wait_signal("first")
    if IS_NEW:
        listen(items)
    await workflow.wait_signal("end")
    return items
"""


@pytest.fixture
def shop(fleet):
    return fleet.write("shop", SHOP)


def test_it_leaves_a_run_with_handlers_alone_and_swallows_nothing(fleet, client, earlier, shop):
    fleet.worker(app=shop, env=earlier)
    new = fleet.worker(app=shop)
    runs = [client.start("cart") for _ in range(5)]
    for run in runs:
        run.signal("add", 1)
        run.update("put", 2)
        assert run.query("items") == [1, 2]
    new.term().exits()
    for run in runs:
        run.signal("add", 3)
        run.signal("end")
    wait_until(lambda: all("later release" in fleet.note(run.id) for run in runs))
    fleet.worker(app=shop)
    assert [run.result(30) for run in runs] == [[1, 2, 3]] * 5
    assert {it["worker"] for run in runs for it in run.history() if "worker" in it} == {"w2", "w3"}


def test_it_lets_go_of_a_run_that_it_began_once_that_gains_a_handler(fleet, client, earlier, shop):
    fleet.worker(app=shop, env=earlier)
    run = client.start("late")
    wait_until(lambda: len(run.history()) > 1)
    client.quiet(workers=["w1"])
    new = fleet.worker(app=shop)
    run.signal("first")
    run.signal("add", 1)
    assert run.query("items", timeout=30) == [1]
    new.term().exits()
    client.resume(workers=["w1"])
    run.signal("add", 2)
    run.signal("end")
    wait_until(lambda: "later release" in fleet.note(run.id))
    fleet.worker(app=shop)
    assert run.result(30) == [1, 2]


def test_it_fires_the_timeout_of_a_task_that_was_left_open_but_runs_none(fleet, client, earlier, shop):
    new = fleet.worker(app=shop)
    task = client.enqueue(Activity.named("ask").options(start_to_close=600, retry=Retry(1)))
    wait_until(lambda: task.describe().waits_for == "its token")
    new.term().exits()
    fleet.store.call("ZADD", KEYS.timers, 1, f"due {task.id}")
    fleet.worker(app=shop, env=earlier)
    wait_until(lambda: "later release" in fleet.note(task.id))
    with pytest.raises(Refused, match="not that of an open attempt"):
        client.complete(fleet.sees("asked")["token"], True)
    fleet.worker(app=shop)
    with pytest.raises(StartToCloseTimeout):
        task.result(30)
    assert fleet.events() == ["asked"]


def test_the_index_of_tags_catches_up_with_what_it_has_closed(fleet, client, earlier, shop):
    fleet.worker(app=shop)
    run = client.start(Workflow.named("cart").options(tags=["eu"]))
    fleet.starter("terminate", run.id, env=earlier)
    wait_until(lambda: [client.count_runs(tags=["eu"], status=it) for it in ("running", "terminated")] == [0, 1])
