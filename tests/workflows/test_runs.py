import signal

import pytest

import clockout
from clockout import Workflow, testing
from clockout._results import reading
from tests.support import app
from tests.support.fleet import children_of
from tests.support.servers import wait_until


def count(run, kind):
    return sum(event["type"] == kind for event in run.history())


def stuck(fleet, run):
    return wait_until(lambda: (state := reading.read(fleet.store, run.id)).stuck and state.note)


def test_runs_fan_out_and_sleep_across_deciders_and_leave_no_jobs(fleet, client, server):
    fleet.workers(2)
    runs = [client.start(app.total, list(range(n))) for n in (0, 3, 250)]
    assert [run.result(30) for run in runs] == [0, 6, 31375]
    assert client.start(app.nap, 0.3).result(20) >= 0.3
    testing.replay(app.app, runs[2].history())
    assert not [key for key in server.key_names() if key.startswith(("rq:clockout:task:", "rq:clockout:open:"))]


def test_failures_and_timeouts_are_catchable_with_their_facts(fleet, client):
    fleet.worker("--concurrency", 2)
    kind, cause, message, trace, _ = client.start(app.catching, "fail", {}, {}).result(20)
    assert (kind, cause, message, "raise ValueError" in trace) == ("ActivityFailed", "ValueError", "boom", True)
    for option, error in [
        ("start_to_close", "StartToCloseTimeout"),
        ("schedule_to_close", "ScheduleToCloseTimeout"),
        ("heartbeat_timeout", "HeartbeatTimeout"),
    ]:
        caught = client.start(app.catching, "polite", {"key": option}, {option: 0.5}).result(20)
        assert caught[0] == error
    assert caught[4] == {"step": 1}
    unserved = {"task_list": "nobody", "schedule_to_start": 0.1}
    assert client.start(app.catching, "add", {"a": 1}, unserved).result(20)[0] == "ScheduleToStartTimeout"


def test_one_open_run_for_each_id_and_ids_are_shared_with_tasks(fleet, client):
    named = app.collect.options(id="same")
    run = client.start(named, 1)
    with pytest.raises(clockout.AlreadyRunning):
        client.start(named, 1)
    with pytest.raises(clockout.Refused, match="belongs to an open run"):
        client.enqueue(app.add.options(id="same"), 1)
    client.enqueue(app.add.options(id="task"), 1)
    with pytest.raises(clockout.Refused, match="belongs to a task"):
        client.start(app.collect.options(id="task"), 1)
    run.terminate()
    fleet.worker()
    assert client.start(named, 0).result(20) == []
    assert [it["status"] for it in fleet.json("runs")] == ["completed"]


def test_signals_keep_their_order_through_continue_as_new(fleet, client):
    run = client.start(app.collect, 2, rounds=3)
    for number in range(6):
        run.signal("item", {"n": number, "empty": []})
    fleet.worker()
    assert run.result(20) == [{"n": number, "empty": []} for number in range(6)]
    assert run.history()[0]["continued"] == 2


def test_cancellation_reaches_a_childs_activity_and_clean_up_runs(fleet, client):
    fleet.worker()
    run = client.start(app.awaits_child, "kid")
    fleet.sees("begin kid")
    fleet.starter("cancel", run.id)
    for handle in (run, client.run("kid")):
        with pytest.raises(clockout.Cancelled):
            handle.result(20)
    assert fleet.events() == ["begin kid", "cleanup kid", "ran undo kid"]


@pytest.mark.parametrize("ending", ["terminated", "timed_out"])
def test_a_run_that_closes_cancels_its_activity_for_good(fleet, client, server, ending):
    fleet.worker()
    run = client.start(app.guarded.options(timeout=2 if ending == "timed_out" else None), "a")
    fleet.sees("begin a")
    if ending == "terminated":
        assert fleet.json("terminate", run.id, "--reason", "enough")["error"]["message"] == "enough"
    assert fleet.sees("cleanup a")["cancelled"]
    wait_until(lambda: not [key for key in server.key_names() if key.startswith("rq:clockout:task:")])
    assert (run.status(), fleet.events()) == (ending, ["begin a", "cleanup a"])


def test_the_three_child_policies(fleet, client):
    fleet.worker("--concurrency", 4)
    ends = {"terminate": "terminated", "request_cancel": "cancelled", "abandon": "running"}
    for policy, status in ends.items():
        run = client.start(app.parent, policy, policy)
        fleet.sees(f"begin {policy}")
        run.signal("leave")
        assert run.result(20) == "left"
        wait_until(lambda policy=policy, status=status: client.run(policy).status() == status)
    fleet.open("abandon")
    assert client.run("abandon").result(20) == "abandon"
    assert fleet.events("ran") == ["ran undo request_cancel", "ran undo abandon"]


DEPLOY = """
    from clockout import App, workflow
    from tests.support.app import add, echo

    app = App(name="evolving")
    app.activity(add.__wrapped__)

    @app.workflow
    async def evolving():
        first = await workflow.execute({activity}, 1)
        await workflow.wait_signal("go")
        return first / {divisor}
"""


def test_changed_or_buggy_code_leaves_a_run_stuck_until_it_is_fixed(fleet, client):
    def deploy(name, **code):
        for worker in fleet.processes:
            worker.term().exits()
        fleet.worker(app=fleet.write(name, DEPLOY.format(**code)))

    deploy("v1", activity="add", divisor=1)
    run = client.start("evolving")
    wait_until(lambda: count(run, "DecisionTaskCompleted") == 2)
    deploy("v2", activity="echo", divisor=1)
    run.signal("go")
    assert "event 3 is ActivityTaskScheduled add, but the code issued ActivityTaskScheduled echo" in stuck(fleet, run)
    assert [it["id"] for it in fleet.json("runs", "--status", "stuck")] == [run.id]
    assert f"`starter cancel` on {run.id}" in fleet.starter("doctor", status=1).stdout
    deploy("v3", activity="add", divisor=0)
    wait_until(lambda: "ZeroDivisionError" in stuck(fleet, run) and "v3.py:12" in stuck(fleet, run))
    deploy("v4", activity="add", divisor=2)
    assert run.result(20) == 0.5


@pytest.mark.parametrize("how", ["sleep", "loop", "c"])
def test_a_decision_that_blocks_is_failed_and_other_runs_go_on(fleet, client, how):
    fleet.worker()
    blocked = client.start(app.blocking, how)
    fleet.sees(f"deciding {how}")
    assert client.start(app.total, [1]).result(20) == 2
    assert "move that work to an activity" in stuck(fleet, blocked)
    assert how == "c" or "tests/support/app.py:" in stuck(fleet, blocked)
    assert blocked.status() == "running"


@pytest.mark.parametrize("fault", ["kill", "freeze", "kill the child"])
def test_a_decider_that_is_lost_in_mid_decision_schedules_nothing_twice(fleet, client, fault):
    victim = fleet.worker("--lease", 2, "--decider-only")
    fleet.worker("--no-decider")
    run = client.start(app.slow_decision, "a")
    assert fleet.sees("deciding a")["pid"] in children_of(victim.pid)
    if fault == "kill the child":
        fleet.spawn("kill", "kill", "-9", fleet.sees("deciding a")["pid"]).exits()
    else:
        victim.signal(signal.SIGKILL if fault == "kill" else signal.SIGSTOP, tree=True)
        fleet.worker("--decider-only")
    fleet.open("a")
    assert run.result(30) == "second a"
    victim.signal(signal.SIGCONT, tree=True)
    if fault == "freeze":
        victim.says("joined again").term().exits()
    assert (count(run, "ActivityTaskScheduled"), fleet.events("ran")) == (2, ["ran first a", "ran second a"])


def test_a_close_is_void_when_a_signal_that_it_looked_for_arrived_meanwhile(fleet, client):
    fleet.worker()
    run = client.start(app.last_look, "a")
    fleet.sees("deciding a")
    run.signal("late", "just in time")
    fleet.open("a")
    assert run.result(20) == "just in time"


def test_a_long_history_is_warned_of_and_then_refused(fleet, client):
    source = """
        from clockout import App, workflow

        app = App()

        @app.workflow
        async def marks():
            for round in range(5):
                for n in range(10_001):
                    workflow.patched(f"{round}-{n}")
                await workflow.wait_signal("more")
    """
    worker = fleet.worker(app=fleet.write("long", source))
    run = client.start(Workflow.named("marks"))
    worker.says("the run fails at 50,000; workflow.continue_as_new")
    wait_until(lambda: "continue_as_new" in fleet.note(run.id))
    for _ in range(4):
        run.signal("more")
    with pytest.raises(clockout.WorkflowFailed, match=r"HistoryLimit.*continue_as_new"):
        run.result(60)


def test_a_run_that_waits_for_an_unknown_activity_says_so(fleet, client):
    source = """
        from clockout import App, workflow

        app = App()

        @app.workflow
        async def typo():
            await workflow.execute("ecoh")
    """
    fleet.worker(app=fleet.write("mine", source))
    run = client.start("typo")
    wait_until(lambda: "knows the activity ecoh" in (fleet.json("result", run.id)["note"] or ""))
    assert "parked" in fleet.starter("history", run.id).stdout.splitlines()[-1].split()


def test_a_bug_in_a_background_task_leaves_the_run_stuck_at_its_line_until_it_is_fixed(fleet, client):
    source = """
        import asyncio
        from clockout import App, workflow

        app = App(name="accounts")

        @app.workflow
        async def account():
            amounts = []

            async def deposits():
                while True:
                    amounts.append((await workflow.wait_signal("deposit"))%s)

            handler = asyncio.create_task(deposits())
            await workflow.wait_signal("close")
            return sum(amounts)
    """
    buggy = fleet.worker(app=fleet.write("buggy", source % '["amount"]'))
    run = client.start(Workflow.named("account"))
    run.signal("deposit", {"amuont": 1})
    assert "KeyError: 'amount' (at " in (note := stuck(fleet, run))
    assert "buggy.py:13" in note
    run.signal("deposit", {"amount": 100})
    run.signal("close")
    buggy.term().exits()
    assert run.status() == "running"
    fleet.worker(app=fleet.write("mended", source % '.get("amount", 0)'))
    assert run.result(30) == 100
