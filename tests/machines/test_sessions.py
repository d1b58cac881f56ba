"""`workflow.session`, on real workers."""

import pytest

from clockout import Client, Refused, WorkflowFailed
from clockout._values.sealing import new_key
from tests.machines import pipeline
from tests.support.servers import wait_until
from tests.support.stored import KEYS, Timers

pytestmark = pytest.mark.slow


def paused(fleet, client, name="it", **arguments):
    """A run that waits between two steps of its session, and the name of the worker that holds that."""
    run = client.start(pipeline.with_a_pause, name, **arguments)
    worker = fleet.sees(f"kept {name}")["worker"]
    wait_until(lambda: run.describe().waits_for == "signal go")
    return run, worker


def lost(run):
    wait_until(lambda: any(it["type"] == "SessionLost" for it in run.history()), timeout=60)


def session_keys(server):
    ours = (KEYS.session, KEYS.session_tasks, KEYS.sessions_of, KEYS.takers, KEYS.flow, KEYS.timers + "session")
    return [key for key in server.key_names() if key.startswith(ours)]


def test_every_kind_of_step_runs_in_one_process_and_nothing_is_left(client, server, start):
    start("--processes", 2, "--concurrency", 2)
    start()
    runs = [client.start(pipeline.every_kind_of_step, str(number)) for number in range(12)]
    assert [len(set(run.result(120))) for run in runs] == [1] * 12
    assert session_keys(server) == []


def test_an_activity_of_another_list_runs_elsewhere(client, start):
    start("default")
    start("other")
    first, other, last = client.start(pipeline.across_lists).result(60)
    assert first == last != other


def test_a_shutdown_chooses_the_worker_that_holds_no_session(fleet, client, start):
    for _ in range(3):
        start()
    _, holder = paused(fleet, client)
    assert [(it.name, it.sessions) for it in client.workers() if it.state == "busy"] == [(holder, 1)]
    assert "1 session" in fleet.starter("workers").stdout
    assert holder not in [it.name for it in client.shutdown(count=2).workers]


def test_the_last_worker_retires_only_after_its_session_and_takes_nothing_else(fleet, client, start):
    worker = start()
    run, _ = paused(fleet, client)
    shutdown = client.shutdown(count=1, wait=False)
    worker.says("stopping (shutdown)")
    other_task, other_run = client.enqueue(pipeline.whose), client.start(pipeline.with_a_pause, "other")
    run.signal("go")
    assert len(set(run.result(60))) == 1
    worker.exits()
    assert [it.outcome for it in client.shutdown(id=shutdown.id).workers] == ["drained"]
    assert (other_task.describe().status, len(other_run.history())) == ("queued", 1)


def test_a_worker_that_has_never_decided_does_so_for_its_session_after_a_term(fleet, client, start):
    decider = start("--decider-only")
    run = client.start(pipeline.with_a_pause, "it")
    wait_until(client.tasks)
    decider.term().exits()
    worker = start("--term-timeout", 300)
    fleet.sees("kept it")
    worker.term().says("stopping (signal)")
    run.signal("go")
    assert len(set(run.result(60))) == 1
    worker.exits()


def test_a_deadline_ends_the_wait_for_a_session(fleet, client, start):
    worker = start()
    run, _ = paused(fleet, client)
    assert "busy with 1 session" in fleet.starter("shutdown", "--count", 1, "--dry-run").stdout
    (report,) = client.shutdown(count=1, timeout=0.2).workers
    assert (report.outcome, report.sessions_lost) == ("handed_back", 1)
    worker.exits()
    start()
    run.signal("go")
    with pytest.raises(WorkflowFailed, match="SessionLost: worker w1 stopped before"):
        run.result(60)


def test_a_stopping_worker_does_not_wait_for_a_list_that_has_no_worker(fleet, client, server, start):
    worker = start("default")
    run = client.start(pipeline.then_elsewhere)
    run.signal("go")
    wait_until(lambda: client.tasks(task_list="other"))
    client.shutdown(count=1, wait=False)
    wait_until(lambda: Timers(server.raw).make_due("session") or not worker.running)
    worker.exits()
    assert "no worker was left for task list other" in str(run.history())


def test_a_rolling_restart_waits_for_the_session(fleet, client, start):
    worker = start()
    run, _ = paused(fleet, client)
    restart = client.restart(all=True, wait=False)
    worker.says("stopping (restart)")
    run.signal("go")
    assert len(set(run.result(60))) == 1
    assert client.restart(id=restart.id).ok


def test_a_quiet_worker_goes_on_with_its_session(fleet, client, start):
    start()
    run, _ = paused(fleet, client)
    client.quiet(all=True)
    run.signal("go")
    assert len(set(run.result(60))) == 1


def test_the_workflow_begins_again_when_its_worker_is_killed(fleet, client, start):
    worker = start("--lease", 2)
    run = client.start(pipeline.until_done, "hold", "step")
    fleet.sees("at step")
    worker.kill()
    start()
    fleet.sees("at step", 2)
    fleet.open("step")
    assert run.result(60) == ["worker w1 was lost"]


def test_a_crash_of_its_process_loses_it(client, start):
    start()
    assert client.start(pipeline.until_done, "crash_once").result(60) == [
        "worker w1 lost the process that held the session"
    ]


@pytest.mark.parametrize("is_sealed", [False, True])
def test_a_step_that_is_handed_back_in_a_drain_loses_it(fleet, start, request, is_sealed):
    keys = new_key() if is_sealed else None
    fleet.env |= {"CLOCKOUT_KEYS": keys} if keys else {}
    client, worker = Client(fleet.url, keys=keys), start()
    request.addfinalizer(client.close)
    run = client.start(pipeline.until_done, "yields_to_a_drain")
    fleet.sees("working")
    worker.term().says("stopping (signal)")
    fleet.open("look")
    worker.exits()
    fleet.open("end")
    start()
    assert run.result(60) == ["worker w1 stopped before the session had ended at {'page': 38}"]
    assert fleet.events().count("working") == 2


def test_a_child_is_replaced_only_after_its_session(fleet, client, start):
    start("default", "other", "--max-tasks-per-child", 1)
    (pid,) = set(client.start(pipeline.across_lists).result(60))
    assert client.enqueue(pipeline.whose).result(60) != pid


def test_a_forgotten_one_lets_its_worker_go(fleet, client, start):
    worker = start()
    run = client.start(pipeline.with_a_pause, "it", idle_timeout=1)
    fleet.sees("kept it")
    client.shutdown(count=1, wait=False)
    worker.exits()
    assert "idle_timeout" in next(it for it in run.history() if it["type"] == "SessionLost")["error"]["message"]


@pytest.mark.parametrize("end", ["cancel", "terminate"])
def test_it_ends_with_its_run(fleet, client, server, start, end):
    worker = start()
    run, _ = paused(fleet, client)
    client.shutdown(count=1, wait=False)
    worker.says("stopping (shutdown)")
    getattr(run, end)()
    worker.exits()
    assert session_keys(server) == []


def test_a_child_holds_a_bounded_number(fleet, client, start):
    start()
    first, _ = paused(fleet, client, "a")
    paused(fleet, client, "b")
    client.start(pipeline.with_a_pause, "c")
    wait_until(client.tasks)
    for _ in range(2):
        client.enqueue(pipeline.recall, "a").result(60)
    assert fleet.events() == ["kept a", "kept b"]
    first.signal("go")
    fleet.sees("kept c")


def test_the_bound_does_not_stop_sessions_that_wait_for_each_other_in_an_order(client, start):
    runs = [client.start(pipeline.two_in_order) for _ in range(30)]
    start()
    assert {len(set(run.result(120))) for run in runs} == {1}


@pytest.mark.parametrize("in_a_child", [False, True])
def test_the_bound_does_not_stop_sessions_inside_sessions(client, start, in_a_child):
    runs = [client.start(pipeline.nested, 3, in_a_child) for _ in range(25)]
    start()
    assert {run.result(120) for run in runs} == {3}


def test_a_token_that_nobody_uses_does_not_keep_it(client, start):
    start()
    with pytest.raises(WorkflowFailed, match="idle_timeout"):
        client.start(pipeline.left_open).result(60)


def test_a_restart_does_not_wait_for_a_step_that_only_this_worker_can_run(fleet, client, start):
    worker = start("default", "other")
    run = client.start(pipeline.then_elsewhere)
    fleet.sees("kept it")
    restart = client.restart(all=True, wait=False)
    worker.says("stopping (restart)")
    run.signal("go")
    run.result(60)
    assert client.restart(id=restart.id).ok


def test_a_reset_keeps_one_that_is_open(fleet, client, start):
    start()
    run, _ = paused(fleet, client)
    assert run.reset("last-decision").goes_on == {"session default": 1}
    run.signal("go")
    assert len(set(run.result(60))) == 1


def test_a_reset_into_one_that_is_over_is_refused_and_names_its_start(fleet, client, start):
    start()
    run, _ = paused(fleet, client)
    run.signal("go")
    run.result(60)
    began = next(it["id"] for it in run.history() if it["type"] == "SessionStarted")
    with pytest.raises(Refused, match=f"inside a session .* Reset to event {began},"):
        run.reset("last-decision")
    run.reset(began)
    assert len(set(run.result(60))) == 1
    assert fleet.events() == ["kept it"] * 2


OLD = """
    from tests.machines.pipeline import App, keep, recall

    app = App()
    app.activity(keep.__wrapped__)
    app.activity(recall.__wrapped__)
"""
NONE = """
    from clockout import App

    app = App()

    @app.activity
    def unrelated() -> None: ...
"""


def test_a_worker_that_lacks_the_first_step_does_not_keep_it(fleet, client, start):
    fleet.worker("--no-decider", app=fleet.write("none", NONE)).says("ready on")
    start("--decider-only")
    run = client.start(pipeline.until_done, "whose")
    wait_until(lambda: any(it.reason == "worker" for it in client.tasks()))
    start()
    assert run.result(60) == []


def test_a_worker_that_lacks_a_later_step_loses_it(fleet, client, start):
    fleet.worker("--no-decider", app=fleet.write("old", OLD))
    start("--decider-only")
    run = client.start(pipeline.until_done, "whose")
    lost(run)
    assert (
        "cannot run whose, for lack of its code"
        in next(it for it in run.history() if it["type"] == "SessionLost")["error"]["message"]
    )
