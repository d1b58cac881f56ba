"""Retrying, cancelling and deleting many tasks."""

import collections

import pytest

from clockout import Cancelled, NotFound
from clockout._incidents.task_actions import Action
from tests.incidents import app
from tests.support import app as usual
from tests.support.servers import wait_until

pytestmark = pytest.mark.slow


def fail_many(fleet, client, count):
    worker = fleet.worker("-q", "--concurrency", 8, app=app.__name__)
    client.enqueue_many(app.bill, [{"order": it, "how": "other line" if it % 10 else "key"} for it in range(count)])
    wait_until(lambda: client.lists()[0].failed == count, 60)
    return worker


def test_a_retry_by_filter_asks_first_and_runs_each_task_once(fleet, client):
    fail_many(fleet, client, 100)
    fleet.open("mended")
    command = ("retry", "--all", "--error", "no stock")
    assert "retry 90 tasks (90 failed) of bill" in fleet.starter(*command, "--dry-run").stdout
    assert "--yes" in fleet.starter(*command, status=2).stderr
    assert client.lists()[0].failed == 100
    assert fleet.json(*command, "--yes") == {"count": 90}
    wait_until(lambda: len(client.tasks(status="completed")) == 90)
    assert collections.Counter(fleet.events()) == {f"billed {it}": 1 for it in range(100) if it % 10}
    assert client.retry_tasks(dry_run=True) == 10


def test_an_interrupted_action_leaves_the_rest_as_they_were_and_a_repeat_finishes_it(fleet, client):
    fail_many(fleet, client, 600).term().exits()
    service = client._service
    planned = service.incidents.plan(Action.RETRY, service.inspect.task_selection({}))

    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        planned.run(interrupt)
    (view,) = client.lists()
    assert 0 < planned.done == view.queued == 600 - view.failed < 600
    assert client.log()[0].what.startswith(f"{planned.done} tasks")
    assert client.retry_tasks() == 600 - planned.done
    assert (client.lists()[0].queued, len({it.id for it in client.tasks()})) == (600, 600)


def test_a_deletion_spares_what_is_running_and_what_has_moved_on_and_leaves_no_key(fleet, client, server):
    fleet.worker()
    failed, revived = client.enqueue(usual.fail), client.enqueue(usual.fail)
    held = client.enqueue(usual.hold, "a")
    others = [
        client.enqueue(usual.add.options(**it), 1) for it in ({}, {"delay": 600}, {"priority": 5, "task_list": "x"})
    ]
    fleet.sees("begin a")
    planned = client._service.incidents.plan(Action.DELETE, client._service.inspect.task_selection({}))
    revived.retry()
    assert (planned.count, planned.run()) == (5, 4)
    assert [it.id for it in client.tasks()] == [held.id, revived.id]
    for task in (failed, *others):
        assert not [key for key in server.key_names() if task.id in str(key)]
        with pytest.raises(NotFound):
            task.status()


@pytest.mark.parametrize("is_running", [False, True])
def test_a_run_whose_task_is_deleted_is_told(fleet, client, is_running):
    fleet.worker(*([] if is_running else ["--decider-only"]))
    run = client.start(usual.catching, "polite", {"key": "a"}, {})
    (task,) = wait_until(lambda: client.tasks(status="running" if is_running else "queued"))
    assert client.task(task.id).describe().parent_id == run.id
    if is_running:
        fleet.sees("begin a")
    assert fleet.json("delete", task.id) == {"count": 1}
    assert run.result(20)[:2] == ["ActivityFailed", "TaskDeleted"]
    if is_running:
        fleet.sees("cleanup a")


def test_cancelling_by_filter_reaches_the_running_and_the_waiting_and_no_others(fleet, client):
    fleet.worker()
    chosen = [client.enqueue(usual.polite, key) for key in "ab"]
    other = client.enqueue(usual.add, 1)
    fleet.sees("begin a")
    assert fleet.json("cancel", "--all", "--name", "polite", "--yes") == {"count": 2}
    for task in chosen:
        with pytest.raises(Cancelled):
            task.result(20)
    assert (other.result(20), fleet.events()) == (1, ["begin a", "cleanup a"])


def test_deleting_a_running_task_frees_its_permit_only_once_it_has_left(fleet, client):
    fleet.worker("--concurrency", 2, app=app.__name__)
    first, second = (client.enqueue(app.one_at_a_time, key) for key in "ab")
    fleet.sees("begin a")
    first.delete()
    assert client.lists()[0].blocked == 1
    fleet.open("a", "b")
    assert second.result(20) == "b"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["delete"], 2, "either an ID, or --all"),
        (["delete", "kept", "--name", "x"], 2, "filters go with --all"),
        (["delete", "kept", "missing"], 1, "missing"),
        (["retry", "--all", "--status", "queued", "--yes"], 2, "cannot be retried"),
        (["delete", "--all", "--match", "order", "--yes"], 2, "KEY=VALUE"),
    ],
)
def test_a_doubtful_command_changes_nothing(fleet, client, arguments, status, message):
    client.enqueue(usual.add.options(id="kept"), 1)
    assert message in fleet.starter(*arguments, status=status).stderr
    assert client.task("kept").status() == "queued"
