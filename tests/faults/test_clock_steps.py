"""Redis's clock is set back an hour, or forward, while a fleet is running."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from clockout import Retry
from tests.faults import shop
from tests.support import app
from tests.support.servers import wait_until
from tests.support.shifted_clock import RedisWithOwnClock

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("start_redis")]

HOUR = 3600
TICKING = """
    from tests.support.app import app, mark

    app.schedule(mark, args=["tick"], every=1)
"""


@pytest.fixture
def server(tmp_path):
    made = RedisWithOwnClock(tmp_path / "redis")
    yield made
    made.kill()


def test_a_dead_worker_is_recovered_and_a_live_one_is_not(fleet, client, server):
    doomed = fleet.worker("--lease", 2)
    task = client.enqueue(app.hold, "a")
    fleet.sees("begin a")
    survivor = fleet.worker("--lease", 2)
    server.step_clock(-HOUR)
    doomed.kill()
    fleet.open("a")
    assert task.result(30) == survivor.name
    assert list(fleet.states()) == [survivor.name]
    assert "joined again" not in survivor.log


def test_timers_that_were_set_before_keep_their_lengths(fleet, client, server):
    fleet.worker()
    began = time.monotonic()
    delayed = client.enqueue(app.mark.options(delay=2), "delayed")
    retried = client.enqueue(app.flaky.options(retry=Retry(attempts=2, delay=2)), "a", 1)
    nap = client.start(app.nap, 2)
    fleet.sees("try a")
    wait_until(lambda: any(event["type"] == "TimerStarted" for event in nap.history()))
    server.step_clock(-HOUR)
    assert (delayed.result(30), retried.result(30)[0]) == ("delayed", 2)
    nap.result(30)
    assert fleet.sees("ran delayed")["time"] - began >= 2


def test_a_rate_neither_stalls_nor_forgets_its_last_starts(fleet, client, server):
    fleet.worker(app="tests.faults.shop")
    began = time.monotonic()
    first, second = (client.enqueue(shop.once_in_two_seconds, key) for key in "ab")
    first.result(30)
    server.step_clock(-HOUR)
    second.result(30)
    assert fleet.sees("begin b")["time"] - began >= 2


def test_a_time_of_day_is_not_met_early(fleet, client, server):
    fleet.worker()
    due = datetime.now(UTC) + timedelta(seconds=2)
    task = client.enqueue(app.mark.options(run_at=due), "a")
    server.step_clock(-2)
    task.result(30)
    seconds, micros = server.raw.time()
    assert seconds + micros / 1e6 >= due.timestamp()


def test_a_schedule_goes_on(fleet, server):
    fleet.worker(app=fleet.write("ticking", TICKING))
    fleet.sees("ran tick")
    server.step_clock(-HOUR)
    fleet.sees("ran tick", len(fleet.events("ran tick")) + 2)


def test_an_autoscaler_goes_on(fleet, client, server):
    flags = ("--max", 2, "--wait", 1, "--scale", "touch scaled")
    fleet.background("autoscale", *flags).says("acting on")
    server.step_clock(-HOUR)
    client.enqueue(app.add, 1)
    wait_until((fleet.folder / "scaled").exists)


def test_a_step_forward_fires_the_timers_that_it_skips_and_takes_nobody_for_dead(fleet, client, server):
    workers = fleet.workers(2)
    held, later = client.enqueue(app.hold, "a"), client.enqueue(app.mark.options(delay=HOUR / 8), "later")
    fleet.sees("begin a")
    server.step_clock(HOUR / 7)
    assert later.result(30) == "later"
    fleet.open("a")
    held.result(30)
    assert fleet.events("begin") == ["begin a"]
    assert not any("its lease ended" in it.log for it in workers)
