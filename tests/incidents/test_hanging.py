"""`stack`, and `cancel --force`."""

import pytest

from clockout import Cancelled, Refused, Retry
from tests.support import app
from tests.support.fleet import is_alive
from tests.support.servers import wait_until

pytestmark = pytest.mark.slow


def test_a_stack_is_of_that_task_alone_whether_it_is_sync_or_async(fleet, client):
    fleet.worker("--concurrency", 3)
    tasks = {it: client.enqueue(getattr(app, it), it) for it in ("hold", "polite", "polite_async")}
    for name, task in tasks.items():
        fleet.sees(f"begin {name}")
        stack = fleet.json("stack", task.id)["stack"]
        assert [it for it in tasks if f", in {it}\n" in stack] == [name]
    with pytest.raises(Refused, match="no worker is running task"):
        client.enqueue(app.add, 1).stack()


def test_force_ends_a_task_at_once_and_its_neighbour_finishes_first(fleet, client):
    worker = fleet.worker("--concurrency", 2, "--cancel-timeout", 0.2)
    stubborn, neighbour = (client.enqueue(app.hold, key) for key in "ab")
    pid = fleet.sees("begin a")["pid"]
    fleet.sees("begin b")
    assert fleet.json("cancel", stubborn.id, "--force")["status"] == "cancelled"
    with pytest.raises(Cancelled, match="by force"):
        stubborn.result(0)
    worker.says("will be replaced")
    fleet.open("b")
    assert neighbour.result(20) == "w1"
    wait_until(lambda: not is_alive(pid))
    assert client.enqueue(app.add, 1).result(20) == 1
    assert sorted(fleet.events()) == ["begin a", "begin b", "end b"]
    assert stubborn.status() == "cancelled"


def test_a_task_that_holds_the_gil_has_a_stack_and_can_be_forced_at_no_cost_to_its_neighbour(fleet, client):
    fleet.worker("--concurrency", 2, "--cancel-timeout", 0.2)
    neighbour = client.enqueue(app.polite, "a")
    fleet.sees("begin a")
    hog = client.enqueue(app.hog_the_gil)
    fleet.sees("begin hog")
    assert "hog_the_gil" in hog.stack()
    hog.cancel(force=True)
    assert fleet.sees("begin a", 2)["attempt"] == 1
    fleet.open("a")
    assert (neighbour.result(20), hog.status(), fleet.events("begin hog")) == ("a", "cancelled", ["begin hog"])


def test_deleting_a_task_that_hangs_frees_its_slot(fleet, client):
    fleet.worker("--cancel-timeout", 0.2)
    stubborn = client.enqueue(app.hold, "a")
    fleet.sees("begin a")
    assert "costs its process" in fleet.starter("delete", stubborn.id).stderr
    assert client.enqueue(app.add, 1).result(20) == 1


def test_a_preview_names_the_error_and_the_runs_and_doubts_a_misspelt_filter(fleet, client):
    fleet.worker()
    slow_retry = app.fail.options(retry=Retry(attempts=2, delay=600))
    client.enqueue(slow_retry, "no price")
    client.start(app.catching.options(id="order"), "add", {"a": 1}, {"task_list": "nobody"})
    wait_until(lambda: client.tasks(error="no price") and client.tasks(task_list="nobody"))
    assert [it["count"] for it in fleet.json("tasks", "--error", "no price", "--group-by", "error")] == [1]
    assert "with the error 'no price'" in fleet.starter("delete", "--all", "--error", "no price", "--dry-run").stdout
    assert "may fail: order." in fleet.starter("delete", "--all", "--name", "add", "--dry-run").stderr
    assert "Did you mean 'fail'?" in fleet.starter("retry", "--all", "--name", "fial", "--dry-run").stderr
    assert "Did you mean 'default'?" in fleet.starter("tasks", "--failed", "--task-list", "defualt").stderr
    assert "--since is later than --until" in fleet.starter("tasks", "--since", "1m", "--until", "1h", status=2).stderr
    fleet.starter("cancel", "order")
    assert fleet.json("log")[0]["action"] == "cancel"
