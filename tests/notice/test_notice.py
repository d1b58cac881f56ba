"""No KILL is sent. A test shows that a step which would last for ever ends; test_plan.py has the arithmetic."""

import signal

import pytest

from tests.notice import app
from tests.support.servers import wait_until

pytestmark = pytest.mark.slow

HOOKED = """
    from tests.notice.app import app
    from tests.support.ledger import note

    app.on_process_exit(lambda: note("process exit"))
    app.on_exit(lambda: note("exit"))
"""
HANGS = "touch hanging; exec sleep 600"


def test_a_task_saves_and_goes_on_elsewhere_and_the_hooks_run(fleet, client, start):
    worker = fleet.worker("--notice", "1h", "--cancel-timeout", "1h", app=fleet.write("hooked", HOOKED))
    handle = client.enqueue(app.saves, "a")
    fleet.sees("begin a")
    worker.term().exits()
    assert (fleet.events(), fleet.sees("saving a")["left"]) == (["begin a", "saving a", "process exit", "exit"], 0)
    start()
    assert handle.result(30) == "saved"


def test_a_task_that_can_finish_in_time_does(fleet, client, start):
    worker = start("--notice", "1h")
    handle = client.enqueue(app.saves, "a")
    fleet.sees("begin a")
    worker.term().says("the notice ends in")
    fleet.open("a")
    worker.exits()
    assert handle.result(30) == "whole"


def test_a_notice_ends_a_drain_that_had_no_deadline_and_the_host_hook_runs(fleet, client, start):
    worker = start("--notice", "1h", "--cancel-timeout", "1h", "--host", "one", "--host-hook", "true")
    client.enqueue(app.saves, "a")
    fleet.sees("begin a")
    client.shutdown(count=1, id="r", wait=False)
    worker.says("stopping (shutdown)").term().exits()
    (report,) = client.shutdown(count=1, id="r").workers
    assert (report.outcome, [hook.status for hook in report.hooks]) == ("handed_back", ["ok"])


@pytest.mark.parametrize("notice", [0.1, 2])
def test_a_task_that_will_not_stop_is_killed_before_its_cancel_timeout(fleet, client, start, notice):
    worker = start("--notice", notice, "--cancel-timeout", "1h", "--lease", 5)
    client.enqueue(app.deaf, "a")
    fleet.sees("begin a")
    worker.term().popen.wait(60)
    start()
    assert fleet.sees("begin a", 2)["worker"] == "w2"


def test_a_term_cuts_short_a_hook_that_is_running_and_the_next_is_run(fleet, start):
    worker = start("--notice", 2, "--hook-timeout", "1h", "--exit-hook", HANGS, "--exit-hook", "true")
    worker.signal(signal.SIGINT)
    wait_until((fleet.folder / "hanging").exists)
    worker.term().popen.wait(60)
    assert "as the notice was ending" in worker.log
    assert "hook true: " in worker.log


def test_a_term_cuts_short_a_childs_hook_that_is_running(fleet):
    source = HOOKED + "    import time; app.on_process_exit(lambda: (note('hanging'), time.sleep(600)))"
    flags = ("--notice", 2, "--hook-timeout", "1h", "--exit-hook", "true")
    worker = fleet.worker(*flags, app=fleet.write("hooked", source))
    worker.signal(signal.SIGINT)
    fleet.sees("hanging")
    worker.term().popen.wait(60)
    assert "hook true: " in worker.log


@pytest.mark.parametrize("is_busy", [True, False])
def test_a_silent_redis_does_not_keep_the_hooks_from_running(fleet, client, start, server, is_busy):
    flags = ("--notice", 10, "--cancel-timeout", 10, "--reconnect-timeout", "1h", "--hook-timeout", "1h")
    worker = start(*flags, "--exit-hook", "true")
    if is_busy:
        client.enqueue(app.saves, "a")
        fleet.sees("begin a")
    server.process.send_signal(signal.SIGSTOP)
    try:
        worker.term().exits(3)
    finally:
        server.process.send_signal(signal.SIGCONT)
    assert "hook true: " in worker.log


def test_the_fleet_is_told_when_the_notice_ends(fleet, client, start):
    worker = start("--notice", "1h")
    client.enqueue(app.watches, "a")
    fleet.sees("begin a")
    assert client.workers()[0].notice_left is None
    worker.term()
    assert 3500 < wait_until(lambda: client.workers()[0].notice_left) < 3700
    assert 3500 < fleet.json("workers")[0]["notice_left"] < 3700
    assert " left " in fleet.starter("workers", env={"COLUMNS": "200"}).stdout


def test_with_no_flags_only_a_task_that_can_resume_is_cancelled(fleet, client):
    source = """
        from clockout_worker.supervisor import stop
        from tests.notice.app import app
        stop.USUAL_NOTICE = 0.5
    """
    worker = fleet.worker("--concurrency", 2, app=fleet.write("hurried", source))
    saving, other = client.enqueue(app.saves, "a"), client.enqueue(app.cannot_resume, "b")
    fleet.sees("begin a"), fleet.sees("begin b")
    worker.term()
    fleet.sees("saving a")
    wait_until(lambda: saving.status() == "queued")
    fleet.open("b")
    worker.exits()
    assert other.result(30) == "whole"


def test_with_no_flags_a_term_leaves_the_usual_time(fleet, client, start):
    worker = start()
    client.enqueue(app.watches, "a")
    fleet.sees("begin a")
    worker.term()
    assert fleet.sees("draining a")["left"] <= 22


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--notice", "120", "--term-timeout", "300"], "--term-timeout would do nothing"),
        (["--notice", "0"], "at least 0.1s"),
        (["--notice-from", "amazon"], "is not aws, gcp, azure or a URL"),
        (["--notice-from", "http://127.0.0.1:port/"], "is not aws, gcp, azure or a URL"),
    ],
)
def test_flags_that_cannot_work_are_refused(fleet, flags, words):
    assert words in fleet.launch(*flags).exits(2).log
