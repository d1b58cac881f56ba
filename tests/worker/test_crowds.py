"""Workers with many slots, or many task lists."""

import os
import signal
import time

import pytest

from clockout import ActivityFailed
from tests.support import app
from tests.support.servers import wait_until
from tests.support.stored import KEYS, completed_on, state_of
from tests.worker import crowd_app

pytestmark = pytest.mark.slow

CROWD = crowd_app.__name__
LISTS = [f"list{n}" for n in range(600)]


def calls(server, command):
    return server.raw.info("commandstats").get(f"cmdstat_{command}", {}).get("calls", 0)


def test_after_one_crash_all_its_tasks_run_again_at_once(fleet, client):
    fleet.worker("--concurrency", 200, app=CROWD)
    handles = client.enqueue_many(crowd_app.waits, [{"gate": "a"}] * 200)
    os.kill(fleet.sees("begin", 200)["pid"], signal.SIGKILL)
    fleet.sees("begin", 400)
    fleet.open("a")
    assert [handle.result(30) for handle in handles] == [None] * 200


@pytest.mark.parametrize("slots", [16, 33])
def test_in_a_flood_no_more_is_claimed_than_there_are_slots_and_a_stop_repeats_nothing(fleet, client, server, slots):
    client.enqueue_many(app.mark, [{"key": str(n)} for n in range(4000)])
    first, held = fleet.worker("-q", "--concurrency", slots), set()

    def has_finished(count):
        held.add(server.raw.hlen(KEYS.running + "default"))
        return completed_on(server.raw) >= count

    wait_until(lambda: has_finished(500))
    first.term().exits()
    assert server.raw.hlen(KEYS.running + "default") == 0
    fleet.worker("-q", "--concurrency", slots)
    wait_until(lambda: has_finished(4000))
    assert sorted(fleet.events("ran ")) == sorted(f"ran {n}" for n in range(4000))

    client.enqueue_many(app.polite, [{"key": "a"}] * 2 * slots)
    fleet.sees("begin a", slots)
    has_finished(0)
    assert max(held) == slots


def test_the_one_that_kills_its_process_is_found_among_many(fleet, client, server):
    fleet.worker("--concurrency", 40, app=CROWD)
    innocent = client.enqueue_many(crowd_app.waits, [{"gate": "a"}] * 39)
    guilty = client.enqueue(crowd_app.waits, "now", lethal=True)
    fleet.sees("begin", 39)
    fleet.open("now")
    fleet.sees("begin lethal", 2)
    fleet.open("a")
    with pytest.raises(ActivityFailed, match="3 times"):
        guilty.result(60)
    assert [handle.result(30) for handle in innocent] == [None] * 39
    assert {state_of(server.raw, handle.id, "deaths") for handle in innocent} == {None}


def test_the_details_of_many_tasks_are_stored_in_few_calls(fleet, client, server):
    handles = client.enqueue_many(crowd_app.waits, [{"gate": "a"}] * 1000)
    server.raw.config_resetstat()
    fleet.worker("--concurrency", 1000, app=CROWD)
    wait_until(lambda: server.raw.hget(KEYS.task_data + handles[-1].id, "details"))
    assert calls(server, "evalsha") < 400
    assert {task.details for task in client.workers()[0].tasks} == {"begun"}


def test_many_running_tasks_are_all_cancelled(fleet, client):
    fleet.worker("--concurrency", 600, app=CROWD)
    handles = client.enqueue_many(crowd_app.waits, [{"gate": "a"}] * 600)
    fleet.sees("begin", 600)
    for handle in handles:
        handle.cancel()
    wait_until(lambda: not client.lists()[0].running)
    assert {handle.status() for handle in handles} == {"cancelled"}


def test_large_results_that_end_together_cross_a_slow_link(fleet, client, proxy):
    handles = client.enqueue_many(crowd_app.large, [{"gate": "a"}] * 40)
    fleet.worker("--concurrency", 40, "--lease", 3, "--url", proxy.url, app=CROWD)
    fleet.sees("begin", 40)
    proxy.delay = 0.05  # For each megabyte at most.
    fleet.open("a")
    assert {len(handle.result(60)) for handle in handles} == {300_000}


def test_one_result_that_takes_longer_to_send_than_a_call_may_take_arrives(fleet, client, proxy):
    def trickle(request):
        time.sleep(len(request) / 200_000)

    fleet.worker("--lease", 2, "--url", proxy.url, app=CROWD)
    proxy.loses = trickle
    fleet.open("a")
    assert len(client.enqueue(crowd_app.large, "a").result(30)) == 300_000
    assert client.enqueue(crowd_app.waits, "a").result(15) is None, "the worker has heard the reply"


def test_a_task_costs_few_commands_however_many_lists_come_before_its_own(fleet, client, server):
    handles = client.enqueue_many(app.add.options(task_list=LISTS[-1]), [{"a": 1}] * 200)
    server.raw.config_resetstat()
    fleet.launch(*LISTS, "--burst").exits()
    assert {handle.result(0) for handle in handles} == {1}
    assert calls(server, "lpop") < 10 * 200


def test_many_lists_are_served_in_order(fleet, client):
    for name in reversed(LISTS[::6]):
        client.enqueue(app.mark.options(task_list=name), name)
    fleet.launch(*LISTS, "--burst").exits()
    assert fleet.events() == [f"ran {name}" for name in LISTS[::6]]


def test_an_idle_worker_hears_of_work_on_any_of_many_lists(fleet, client):
    fleet.worker(*LISTS)
    assert [client.enqueue(app.echo.options(task_list=name), name).result(20) for name in LISTS[::99]] == LISTS[::99]


def test_a_death_is_logged_and_shown_and_an_orderly_stop_is_not(fleet, client):
    doomed = fleet.worker("--lease", 2, "--host", "h", name="doomed")
    client.enqueue(app.hold, "a")
    fleet.sees("begin a")
    fleet.worker("--lease", 2).term().exits()
    survivor = fleet.worker("--lease", 2)
    doomed.kill()
    survivor.says("worker doomed on h died or was cut off, and its lease ended; recovered 1 task")
    (finding,) = [it for it in fleet.json("doctor")["findings"] if it["check"] == "workers"]
    assert finding["level"] == "warning"
    assert finding["found"].startswith("1 worker died or lost Redis in the last hour: doomed on h")
