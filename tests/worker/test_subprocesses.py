"""What an attempt started is gone before its task runs again."""

import time

import pytest

from clockout import ActivityFailed, Retry
from clockout_worker.process.shared_status import SharedStatus
from tests.support import app
from tests.support.fleet import is_alive
from tests.support.servers import wait_until
from tests.worker import unruly

UNRULY = "tests.worker.unruly"
AGAIN = Retry(2, delay=0)
leave = unruly.leaves_a_process.options(retry=AGAIN)


@pytest.mark.parametrize("concurrency", [1, 3])
def test_the_processes_of_a_failed_attempt_are_gone_before_its_retry(fleet, client, concurrency):
    fleet.worker("--concurrency", concurrency, app=UNRULY)
    ways = ("shell", "orphan", "system", "session", "setsid", "orphan-group")
    assert [how for how in ways if client.enqueue(leave, how, how, "raise").result(30)] == []


@pytest.mark.parametrize("concurrency", [1, 3])
def test_the_processes_of_a_timed_out_attempt_are_gone_before_its_retry(fleet, client, concurrency):
    fleet.worker("--concurrency", concurrency, "--cancel-timeout", 0.4, app=UNRULY)
    assert client.enqueue(leave.options(start_to_close=0.7), "a", "setsid", "wait").result(30) is False
    timed = unruly.leaves_a_process_async.options(start_to_close=0.7, retry=AGAIN)
    assert client.enqueue(timed, "b").result(30) is False


def test_another_worker_waits_too_when_there_is_no_time_to_clean_up(fleet, client):
    fleet.workers(2, "--cancel-timeout", 0, app=UNRULY)
    assert client.enqueue(leave.options(start_to_close=0.7), "a", "setsid", "wait").result(30) is False


def test_a_command_with_its_own_session_does_not_outlive_a_crash(fleet, client):
    fleet.worker(app=UNRULY)
    assert client.enqueue(leave, "a", "session", "crash").result(30) is False


@pytest.mark.parametrize("ending", ["sleep", "wait"])
def test_a_task_that_is_handed_back_leaves_nothing_for_the_next_worker_to_meet(fleet, client, ending):
    first = fleet.worker("--concurrency", 2, "--term-timeout", 0, "--cancel-timeout", 0.5, app=UNRULY)
    handle = client.enqueue(leave, "a", "setsid", ending)
    fleet.sees("begin a")
    fleet.worker(app=UNRULY)
    first.term()
    assert handle.result(30) is False


def test_a_cancelled_task_takes_its_processes_along_and_spares_its_neighbours(fleet, client):
    fleet.worker("--concurrency", 2, app=UNRULY)
    cancelled = client.enqueue(leave, "a", "shell", "sleep")
    fleet.sees("begin a")
    neighbour = client.enqueue(app.start_subprocess, "b")
    theirs = fleet.sees("begin b")["subprocess"]
    cancelled.cancel()
    wait_until(lambda: cancelled.status() == "cancelled")
    assert (is_alive(unruly.pid_of("a", fleet.folder)), is_alive(theirs)) == (False, True)
    fleet.open("b")
    neighbour.result(20)
    assert fleet.events("begin b") == ["begin b"]


def test_a_retry_waits_while_a_process_may_be_a_neighbours(fleet, client):
    fleet.worker("--concurrency", 2, app=UNRULY)
    client.enqueue(app.hold, "neighbour")
    fleet.sees("begin neighbour")
    handle = client.enqueue(leave, "a", "system", "raise")
    fleet.sees("begin a")
    fleet.worker(app=UNRULY)
    client.enqueue(app.add, 1).result(20)
    assert (handle.status(), is_alive(unruly.pid_of("a", fleet.folder))) == ("running", True)
    fleet.open("neighbour")
    assert handle.result(30) is False


def test_what_the_start_hook_opened_is_there_for_every_task(fleet, client):
    source = """
        import subprocess
        from tests.worker.unruly import app

        helpers = []
        app.on_process_start(lambda: helpers.append(subprocess.Popen(["sleep", "100"])))

        @app.activity
        def helper() -> list:
            return [helpers[0].pid, helpers[0].poll()]
    """
    fleet.worker(app=fleet.write("helped", source))
    before = client.enqueue("helper").result(20)
    with pytest.raises(ActivityFailed):
        client.enqueue(app.fail).result(20)
    assert client.enqueue("helper").result(20) == before == [before[0], None]
    assert client.enqueue(leave, "a", "shell", "raise").result(30) is False
    assert client.enqueue("helper").result(20)[1] is None


def test_a_child_that_dies_while_it_notes_a_command_names_no_other_process():
    """Its supervisor kills what is named. 0 would be the session of all that came from outside a container."""
    status, named = SharedStatus(1), []
    status.occupy(0, "task", time.monotonic())
    (occupant,) = status.occupants()

    class Watched(list):
        def __setitem__(self, at, value):
            super().__setitem__(at, value)
            named.append(set(status.subprocesses(occupant)))

    status._numbers = Watched(status._numbers)
    status.note_subprocess(0, 4321)
    assert set().union(*named) == named[-1] == {4321}
