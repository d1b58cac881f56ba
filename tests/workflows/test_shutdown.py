import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from clockout import Client, Refused
from clockout._fleet import membership
from clockout._fleet.heartbeat import Rounds
from clockout._fleet.membership import Identity
from tests.support import app
from tests.support.servers import wait_until


def outcomes(report):
    return {worker.name: worker.outcome for worker in report.workers}


def test_the_idle_two_of_five_leave(fleet, client):
    workers = fleet.workers(5)
    client.enqueue_many(app.hold, [{"key": key} for key in "abc"])
    busy = {fleet.sees(f"begin {key}")["worker"] for key in "abc"}
    report = fleet.json("shutdown", "--count", 2)
    assert report["requested"] == 2
    assert {it["name"]: it["outcome"] for it in report["workers"]} == {
        w.name: "drained" for w in workers if w.name not in busy
    }
    for worker in workers:
        assert worker.running if worker.name in busy else worker.exits()
    history = client.run(report["id"]).history()
    assert [it["name"] for it in history if it["type"] == "ActivityTaskScheduled"] == ["graceful_shutdown"] * 2
    assert history[-1]["type"] == "WorkflowExecutionCompleted"
    (listed,) = fleet.json("runs")
    assert (listed["decider_list"], listed["request"]["selection"]) == ("graceful-shutdown", {"count": 2})
    assert f"--count 2, by {listed['request']['by']} on {listed['request']['origin']}" in fleet.starter("runs").stdout


def test_the_activity_completes_after_the_tasks_and_before_the_hooks(fleet, client):
    worker = fleet.worker("--exit-hook", "touch hooked; while [ ! -e gate-hook ]; do sleep 0.01; done")
    client.enqueue(app.hold, "a")
    backlog = client.enqueue_many(app.mark, [{"key": "x"}] * 1000)
    fleet.sees("begin a")
    starter = fleet.background("shutdown", "--count", 1, "--id", "r")
    starter.says("w1: finishing 1 task: hold").says("w1 is the last worker of task list default")
    assert "ActivityTaskCompleted" not in [event["type"] for event in client.run("r").history()]
    fleet.open("a")
    wait_until((fleet.folder / "hooked").exists)
    (completed,) = [event for event in client.run("r").history() if event["type"] == "ActivityTaskCompleted"]
    assert (completed["result"]["outcome"], completed["result"]["tasks_finished"]) == ("drained", 1)
    assert starter.running
    fleet.open("hook")
    assert "\x1b" not in starter.exits().log
    worker.exits()
    assert (backlog[0].status(), client.run("r").status()) == ("queued", "completed")


def test_an_order_gets_through_while_c_code_holds_the_gil(fleet, client):
    worker = fleet.worker("--cancel-timeout", 0.1)
    handle = client.enqueue(app.hog_the_gil)
    fleet.sees("begin hog")
    (reported,) = fleet.json("shutdown", "--all", "--timeout", "0.1s")["workers"]
    assert (reported["outcome"], reported["tasks_handed_back"], handle.status()) == ("handed_back", 1, "queued")
    worker.exits()


def test_concurrent_and_repeated_requests_neither_overlap_nor_overshoot(fleet):
    fleet.workers(6)

    def ask(**selection):
        return set(outcomes(Client(fleet.url).shutdown(**selection)))

    with ThreadPoolExecutor(4) as pool:
        first, second, twin, same = pool.map(lambda id: ask(count=1, id=id), [None, None, "k", "k"])
        assert twin == same == ask(count=1, id="k")
        assert len(first | second | twin) == 3 == len(fleet.states())
        assert sorted(map(len, pool.map(lambda _: ask(to=1), range(4)))) == [0, 0, 0, 2]
    assert len(fleet.states()) == 1


def test_a_chosen_worker_that_is_killed_is_lost_and_no_other_leaves(fleet, client):
    workers = {worker.name: worker for worker in fleet.workers(3, "--lease", 2)}
    handles = client.enqueue_many(app.hold, [{"key": key} for key in "abc"])
    wait_until(lambda: len(fleet.events("begin")) == 3)
    killed, spared = outcomes(client.shutdown(count=2, id="r", wait=False))
    workers[killed].says("stopping (shutdown)").kill()
    fleet.open(*"abc")
    report = fleet.json("shutdown", "--id", "r", status=1)
    assert {it["name"]: it["outcome"] for it in report["workers"]} == {killed: "lost", spared: "drained"}
    assert killed not in {handle.result(30) for handle in handles}
    assert set(fleet.states()) == set(workers) - {killed, spared}


def test_the_waiting_starter_closes_the_request_when_the_last_worker_dies(fleet, client):
    worker = fleet.worker("--lease", 1)
    handle = client.enqueue(app.hold, "a")
    fleet.sees("begin a")
    starter = fleet.background("shutdown", "--all", "--id", "r").says("finishing 1 task")
    worker.kill()
    assert "lost" in starter.exits(1).log
    assert (handle.status(), client.run("r").status()) == ("queued", "completed")


def test_a_frozen_worker_is_lost_and_obeys_when_it_thaws_but_a_namesake_does_not(fleet, client):
    frozen, killed, _ = fleet.workers(3, "--lease", 2)
    for worker in (frozen, killed):
        worker.signal(signal.SIGSTOP, tree=True)
    assert outcomes(client.shutdown(workers=["w1", "w2"])) == {"w1": "lost", "w2": "lost"}
    killed.kill()
    wait_until(lambda: list(fleet.states()) == ["w3"])
    fleet.worker(name="w2")
    frozen.signal(signal.SIGCONT, tree=True)
    assert "stopping (shutdown)" in frozen.exits().log
    assert fleet.states() == {"w2": "idle", "w3": "idle"}


def test_a_leased_worker_that_does_not_accept_is_withdrawn_and_replaced(fleet, client):
    real = fleet.worker()
    client.enqueue(app.hold, "a")
    fleet.sees("begin a")
    deaf = Identity("deaf", lease=6, host="h", task_lists=["default"], processes=1)
    membership.join(fleet.store, deaf)
    starter = fleet.background("shutdown", "--count", 1, "--id", "r")
    wait_until(lambda: Rounds(fleet.store, deaf, 0).beat(60, False, {}) and "stopping" in real.log)
    assert fleet.states()["deaf"] == "idle"
    fleet.open("a")
    starter.exits(1)
    assert outcomes(client.shutdown(count=1, id="r")) == {"deaf": "withdrawn", "w1": "drained"}


def test_a_refused_request_changes_nothing(fleet, client, server):
    fleet.workers(2, "--label", "zone=a")
    fleet.worker("--decider-only", name="decider")

    def stored():
        """Without what idle workers write by themselves."""
        return [key for key in server.key_names() if not re.search("bell|fleet|stats", key)]

    before = stored()
    refusals = [
        (["--count", 3], 1, "asked to shut down 3 workers, but 2 are eligible (w1, w2); nothing was changed"),
        (["--count", 0], 2, "--count must be a whole number from 1 up"),
        (["--count", 1, "--all"], 2, "not --count and --all together"),
        ([], 2, "say which workers"),
        (["--worker", "w1", "w22"], 1, "no worker named w22; nothing was changed. Did you mean 'w2'?"),
        (["--all", "--label", "zone=b"], 1, "no eligible worker matches --label zone=b"),
        (["--count", 2, "--keep", 1], 1, "fewer than --keep 1"),
    ]
    for flags, status, message in refusals:
        done = fleet.starter("shutdown", *flags, status=status)
        assert message in done.stderr
        assert done.stdout == ""
    with pytest.raises(Refused):
        client.shutdown(count=3, id="again")
    planned = fleet.starter("shutdown", "--count", 2, "--dry-run")
    assert "idle; its lists keep other workers" in planned.stdout
    assert "last worker of default" in planned.stdout
    (worker,) = fleet.json("shutdown", "--count", 1, "--dry-run")["workers"]
    assert (worker["outcome"], worker["tasks_finished"], worker["hooks"], worker["running"]) == ("planned", 0, [], 0)
    assert stored() == before
    assert set(outcomes(client.shutdown(all=True, id="again"))) == {"w1", "w2"}
    assert list(fleet.states()) == ["decider"]


def test_ctrl_c_leaves_the_request_running_and_says_how_to_follow_it(fleet, client):
    worker = fleet.worker()
    client.enqueue(app.hold, "a")
    fleet.sees("begin a")
    starter = fleet.background("shutdown", "--count", 1).says("finishing")
    starter.signal(signal.SIGINT)
    command = starter.exits(130).log.rpartition("Follow it with: starter ")[2].split()
    fleet.open("a")
    worker.exits()
    assert "drained" in fleet.starter(*command).stdout


def test_quiet_stops_polling_until_resume(fleet, client):
    worker = fleet.worker()
    assert fleet.starter("quiet", "--all").stdout == "w1 is quiet\n"
    handle = client.enqueue(app.add, 1)
    worker.says("quiet: taking no new work")
    assert (fleet.json("workers")[0]["state"], handle.status()) == ("quiet", "queued")
    fleet.starter("resume", "--worker", "w1")
    assert handle.result(20) == 1
