"""Sentry 2 and 3, with a local transport."""

import pytest
from rq import Queue

from clockout import Activity
from tests.support import other_versions
from tests.support.servers import wait_until
from tests.support.stored import KEYS

pytestmark = pytest.mark.slow


@pytest.fixture(params=["2", "3"])
def watched(request, fleet):
    """Starts a worker. Its `events()` stops it, and gives what Sentry got."""
    fleet.fresh = True
    env = {"PYTHONPATH": other_versions.python_path("sentry-sdk<3")} if request.param == "2" else {}

    def start(*flags):
        worker = fleet.worker(*flags, app="tests.apps.watched", env=env)

        def events():
            assert "Sentry" not in worker.term().exits().log
            assert {entry["version"][0] for entry in fleet.entries()} == {request.param}
            sent = [entry["sent"] for entry in fleet.entries()]
            others = [event for event in sent if event.get("message") != "leaving"]
            assert len(others) == len(sent) - 1
            return others

        return events

    return start


def error_of(event):
    error = event["exception"]["values"][-1]
    return error["type"], [frame["function"] for frame in error.get("stacktrace", {}).get("frames", ())]


@pytest.mark.parametrize("slots", [1, 2])
def test_each_failure_arrives_once_with_its_frames_and_only_its_own_scope(fleet, client, server, watched, slots):
    events, users = watched("--rq-jobs", "--concurrency", slots), {}
    for user in ("a", "", "b", ""):
        tasks = [client.enqueue(name, user=user) for name in ("plain", "awaited")]
        job = Queue(connection=server.raw).enqueue("tests.apps.watched.fail", user)
        users |= dict.fromkeys((it.id for it in (*tasks, job)), user)
    wait_until(lambda: client.lists()[0].failed == len(users))
    sent = events()
    assert sorted(event["tags"]["clockout.task_id"] for event in sent) == sorted(users)
    for event in sent:
        user, (kind, frames) = users[event["tags"]["clockout.task_id"]], error_of(event)
        crumbs = [it["message"] for it in event["breadcrumbs"]["values"] if it.get("category") != "redis"]
        assert (event.get("user", {}).get("id", ""), "".join(crumbs)) == (user, user)
        assert (kind, frames[-1], event["tags"]["service"]) == ("ValueError", "fail", "shop")
    assert {event["transaction"] for event in sent} == {"plain", "awaited", "tests.apps.watched.fail"}
    assert sum("rq-job" in event["extra"] for event in sent) == 4


def test_timeouts_crashes_periodic_runs_and_stuck_runs_arrive(fleet, client, watched):
    fleet.env["TICKS"] = "1"
    events = watched("--cancel-timeout", 1)
    run, tasks = client.start("buggy"), [client.enqueue(name) for name in ("die", "slow", "deaf")]
    wait_until(lambda: "stuck" in fleet.note(run.id) and not any(it.status() in ("queued", "running") for it in tasks))
    sent = {event["transaction"]: event for event in events()}
    assert {name: error_of(event)[0] for name, event in sent.items()} == {
        "buggy": "KeyError",
        "slow": "StartToCloseTimeout",
        "deaf": "StartToCloseTimeout",
        "die": "ActivityFailed",
        "tick": "ValueError",
    }
    assert ("slow" in error_of(sent["slow"])[1], error_of(sent["buggy"])[1][-1]) == (True, "buggy")
    assert sent["buggy"]["tags"]["clockout.run_id"] == run.id


def test_a_run_that_ends_badly_and_a_task_that_expires_each_arrive_once(fleet, client, server, watched):
    events = watched()
    client.pause_list("default")
    run, task = client.start("payout"), client.enqueue(Activity.named("die").options(schedule_to_close=0.1))
    wait_until(lambda: (run.status(), task.status()) == ("failed", "timed_out") and not server.raw.exists(KEYS.unheard))
    sent = sorted(events(), key=lambda event: event["transaction"])
    assert [(it["transaction"], error_of(it)[0]) for it in sent] == [
        ("die", "ScheduleToCloseTimeout"),
        ("payout", "Imbalance"),
    ]
    assert (sent[0]["tags"]["clockout.task_id"], sent[1]["tags"]["clockout.run_id"]) == (task.id, run.id)
    assert "in payout" in sent[1]["extra"]["traceback"]


def test_a_fork_does_not_send_what_the_supervisor_has_yet_to(fleet, client, watched):
    fleet.env["GREETS"] = "1"
    events = watched()
    task = client.enqueue("awaited", user="a")
    wait_until(lambda: task.status() == "failed")
    assert sorted(it.get("message") or it["transaction"] for it in events()) == ["awaited", "imported"]
