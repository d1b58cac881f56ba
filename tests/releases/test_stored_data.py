"""What a release stored in Redis opens whole, and its unfinished work finishes."""

import re
from datetime import datetime, timedelta

from rq.job import Job

from clockout import testing
from tests.releases import app, shop, snapshot
from tests.releases.conftest import TWO_HOURS_LATER, WITH_CLAIMS
from tests.releases.record import APP, read
from tests.support.servers import wait_until


def narrowed(new, old):
    """The new document, without the keys that the old one did not have."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: narrowed(new[key], old[key]) for key in new.keys() & old.keys()}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(narrowed, new, old))
    return new


def comparable(document, shifts):
    """With the times under these keys moved by so many milliseconds, and without what counts up or down."""
    if isinstance(document, list):
        return [comparable(it, shifts) for it in document]
    if not isinstance(document, dict):
        return re.sub(r"\(\w+ more\)", "(a while more)", document) if isinstance(document, str) else document
    made = {key: comparable(it, shifts) for key, it in document.items()}
    for key, shift in shifts.items():
        if isinstance(time := made.get(key), str):
            made[key] = datetime.fromisoformat(time) + timedelta(milliseconds=shift)
        elif time:
            made[key] += shift
    made.pop("overdue", None)
    if "oldest_wait" in made:
        made["oldest_wait"] = made["oldest_wait"] is not None
    return made


def is_open_and_undecided(command, document, documents):
    """The migration gives such a run today's engine."""
    words = command.split()
    if words[0] != "history" or len(words) > 2 or any(it["type"] == "DecisionTaskCompleted" for it in document):
        return False
    return documents[f"result {words[1]}"]["status"] == "running"


@WITH_CLAIMS
def test_everything_reads_as_the_release_read_it(stored, server):
    for command, old in stored.documents.items():
        failed = command.startswith("result") and old["status"] not in ("queued", "running", "completed")
        is_stats = command.startswith("stats")
        shifts = {"time": snapshot.shift_of_statistics(stored.shift)} if is_stats else {"due": stored.shift}
        status, new = read(server.url, command)
        if command.startswith("log"):
            assert new.pop(0)["action"] == "migrate"
        if is_open_and_undecided(command, old, stored.documents):
            old[0]["engine"] = 2
        if command == "show task-cancelling":  # The release said this only of runs.
            old["cancel_requested"] = True
        new = comparable(narrowed(new, old), dict.fromkeys(shifts, 0))
        assert (new, status) == (comparable(old, shifts), failed), command


def test_its_histories_replay(stored, server):
    """Both as the release exported them, and as they are read today."""
    commands = [command for command in stored.documents if command.startswith("history run-")]
    assert len(commands) > 10
    for command in commands:
        for history in (stored.documents[command], read(server.url, command)[1]):
            testing.replay(getattr(app, history[0]["name"], None) or getattr(shop, history[0]["name"]), history)


@TWO_HOURS_LATER
def test_its_unfinished_work_finishes(stored, fleet, client, server):
    fleet.open("a", "b", "fixed", "bug")
    fleet.worker("--rq-jobs", "default", "plain", app=APP)
    for id in ("task-failed", "task-cancelled"):
        client.task(id).retry()
    for id, name, payload in (("run-continued", "go", None), ("run-child", "go", None), ("run-child", "item", "x")):
        client.run(id).signal(name, payload)
    tasks = {"queued": 5, "delayed": 4, "retrying": 2, "running": ["a", {"held": "a"}], "failed": 1, "cancelled": 3}
    runs = {
        "undecided": 8,
        "sleeping": 2,
        "working": ["b", {"held": "b"}],
        "parent": [5, ["x"]],
        "continued": ["first", "unread"],
        "stuck": "mended",
    }
    assert {state: client.task(f"task-{state}").result(30) for state in tasks} == tasks
    assert {state: client.run(f"run-{state}").result(30) for state in runs} == runs
    assert wait_until(Job.fetch("job-queued", server.raw).return_value) == 3


def test_its_shutdown_requests_can_be_joined(stored, fleet):
    (done,) = fleet.json("shutdown", "--id", "shutdown-done")["workers"]
    assert (done["name"], done["outcome"], done["hooks"][0]["status"]) == ("retired", "drained", "ok")
    (chosen,) = fleet.json("shutdown", "--id", "shutdown-open", status=1)["workers"]
    assert (chosen["name"], chosen["outcome"]) == ("busy", "lost")


def test_its_schedules_fire_and_stay_paused(stored, fleet, client):
    fleet.open("a", "b")  # Or the dead worker's tasks would take the only slot.
    fleet.worker(app=APP)
    assert client.task(fleet.json("schedules", "trigger", "new-year")["id"]).result(20) == 21
    paused = {it["name"]: it["paused"] for it in fleet.json("schedules") if it["target"] in ("add", "total")}
    assert paused == {"new-year": False, "rarely": True}


def test_its_file_of_inputs_is_not_enqueued_again(stored, fleet):
    again = fleet.json("enqueue", "add", "--file", "-", "--id", "file", input=b'{"a": 1}\n{"a": 2}\n{"a": 3}')
    assert (again["count"], again["enqueued"]) == (3, 1)
