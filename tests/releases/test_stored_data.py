"""What a release stored in Redis opens whole, and its unfinished work finishes."""

import json
from pathlib import Path

import pytest
from rq.job import Job

from clockout import testing
from clockout_starter import cli
from tests.releases import app, snapshot
from tests.releases.install import RELEASES
from tests.releases.record import APP
from tests.support.servers import wait_until


@pytest.fixture(params=RELEASES)
def documents(request, server):
    """Loads the release's snapshot, and gives what its own `starter --json` said of it."""
    folder = Path(__file__).parent / request.param
    snapshot.load(server.raw, json.loads((folder / "redis.json").read_text()))
    return json.loads((folder / "documents.json").read_text())


def narrowed(new, old):
    """The new document, without the keys that the old one did not have."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: narrowed(new[key], old[key]) for key in new.keys() & old.keys()}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(narrowed, new, old))
    return new


def test_everything_reads_as_the_release_read_it(documents, server, capsys):
    """The commands run in this process, since there are so many."""
    for command, old in documents.items():
        failed = command.startswith("result") and old["status"] not in ("queued", "running", "completed")
        status = cli.command.main([*command.split(), "--json", "--url", server.url], standalone_mode=False)
        assert (narrowed(json.loads(capsys.readouterr().out), old), status or 0) == (old, failed), command


def test_its_histories_replay(documents):
    histories = [history for command, history in documents.items() if command.startswith("history run-")]
    assert len(histories) > 10
    for history in histories:
        testing.replay(app.app, history)


def test_its_unfinished_work_finishes(documents, fleet, client, server):
    fleet.open("a", "b", "fixed", "bug")
    fleet.worker("--rq-jobs", "default", "plain", app=APP)
    an_hour_later = {
        timer: 0 for timer in server.raw.zrange(snapshot.TIMERS, 0, -1) if timer.startswith((b"due", b"timer"))
    }
    server.raw.zadd(snapshot.TIMERS, an_hour_later)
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


def test_its_shutdown_requests_can_be_joined(documents, fleet):
    (done,) = fleet.json("shutdown", "--id", "shutdown-done")["workers"]
    assert (done["name"], done["outcome"], done["hooks"][0]["status"]) == ("retired", "drained", "ok")
    (chosen,) = fleet.json("shutdown", "--id", "shutdown-open", status=1)["workers"]
    assert (chosen["name"], chosen["outcome"]) == ("busy", "lost")


def test_its_schedules_fire_and_stay_paused(documents, fleet, client):
    fleet.worker(app=APP)
    assert client.task(fleet.json("schedules", "trigger", "new-year")["id"]).result(20) == 21
    assert {it["name"]: it["paused"] for it in fleet.json("schedules")} == {"new-year": False, "rarely": True}


def test_its_file_of_inputs_is_not_enqueued_again(documents, fleet):
    again = fleet.json("enqueue", "add", "--file", "-", "--id", "file", input=b'{"a": 1}\n{"a": 2}\n{"a": 3}')
    assert (again["count"], again["enqueued"]) == (3, 1)
