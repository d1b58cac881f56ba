"""Each bad ending gives one line in a log, one count in the metrics and one in the statistics."""

import json
import re

import pytest

from clockout import Activity, Retry
from clockout._fleet.heartbeat import Rounds
from tests.support import app
from tests.support.fleet import get
from tests.support.servers import free_port, wait_until
from tests.support.stored import KEYS

pytestmark = pytest.mark.slow

SHOP = """
    from clockout import workflow
    from tests.support.app import app, fail

    @app.workflow
    async def calls_failing():
        await workflow.execute(fail)
"""


def lines_about(workers, id):
    return [line for it in workers for line in it.log.splitlines() if re.search(rf"ERROR.* (run|task) {id} of ", line)]


def counted(ports):
    found = {}
    for port in ports:
        for series, value in re.findall(
            r"^clockout_((?:run_failures|tasks_expired)_total\S+) (\S+)$", get(port, "/metrics")[1], re.M
        ):
            found[series] = found.get(series, 0) + float(value)
    return {series: count for series, count in found.items() if count}


def test_each_is_heard_once_whichever_process_ended_it(fleet, client):
    before_any_worker = client.start(app.nap, 600)
    before_any_worker.terminate("no longer wanted")
    ports = [free_port(), free_port()]
    workers = [fleet.worker("--http", port, app=fleet.write("shop", SHOP)) for port in ports]
    client.start(app.total, [1]).result(20)
    client.start(app.nap, 600).cancel()
    endings = {
        before_any_worker.id: "of nap was terminated: Terminated: no longer wanted",
        client.start("calls_failing").id: "of calls_failing failed: ValueError: boom",
        client.start(app.nap.options(timeout=0.1), 600).id: "of nap timed out",
        client.enqueue(
            app.add.options(task_list="unserved", schedule_to_start=0.1), 1
        ).id: "of add expired while waiting",
        client.enqueue(app.add.options(task_list="unserved", schedule_to_close=0.1), 1).id: "ScheduleToCloseTimeout",
    }
    wait_until(lambda: all(lines_about(workers, id) for id in endings))
    assert counted(ports) == {
        'run_failures_total{outcome="terminated",workflow="nap"}': 1,
        'run_failures_total{outcome="timed_out",workflow="nap"}': 1,
        'run_failures_total{outcome="failed",workflow="calls_failing"}': 1,
        'tasks_expired_total{activity="add",task_list="unserved"}': 2,
    }
    for worker in workers:
        worker.term().exits()
    assert {id: [words in line for line in lines_about(workers, id)] for id, words in endings.items()} == {
        id: [True] for id in endings
    }
    failed = {}
    for it in client.stats():
        failed[it.task_list, it.name] = failed.get((it.task_list, it.name), 0) + it.failed
    assert (failed["default", "nap"], failed["default", "calls_failing"], failed["unserved", "add"]) == (2, 1, 2)


def test_a_task_whose_worker_has_reported_its_deadline_is_not_reported_again(fleet, client, server):
    worker = fleet.worker()
    task = client.enqueue(app.fail.options(retry=Retry(2, delay=600), schedule_to_close=1))
    wait_until(lambda: task.status() == "timed_out" and not server.raw.exists(KEYS.unheard))
    assert worker.term().exits().log.count("ERROR") == 1


@pytest.fixture
def beat(fleet, hand):
    rounds = Rounds(fleet.store, hand.who, interval=0)
    return lambda: [json.loads(it) for it in rounds.beat(600, False, {}).bad_endings], rounds


def expire(client, hand, count):
    client.enqueue_many(Activity.named("mail").options(task_list="default", schedule_to_start=0.001), [{}] * count)
    wait_until(lambda: hand.upkeep() or not hand.raw.exists(KEYS.timer_queues))


def test_a_notice_comes_again_if_the_heartbeats_reply_is_lost(client, hand, beat):
    take, rounds = beat
    take()
    expire(client, hand, 1)
    acknowledged = rounds._acknowledged
    lost = take()
    rounds._acknowledged = acknowledged
    assert (len(lost), take(), take()) == (1, lost, [])


def test_past_ten_thousand_they_are_still_counted(client, hand, beat):
    expire(client, hand, 10_050)
    notices = [notice for taken in iter(beat[0], []) for notice in taken]
    assert (len(notices), notices[-1]["times"], hand.raw.keys(KEYS.unheard + "*")) == (10_001, 50, [])


def test_at_zero_workers_an_autoscaler_shows_that_one_is_waiting(fleet, client):
    port = free_port()
    fleet.background("autoscale", "--max", 1, "--wait", 5, "--scale", "true", "--http", port).says("acting on")
    client.start(app.nap.options(timeout=0.1), 600)
    wait_until(lambda: "clockout_bad_endings_unheard 1.0" in get(port, "/metrics")[1])
    fleet.worker().says("timed out")
    wait_until(lambda: "clockout_bad_endings_unheard 0.0" in get(port, "/metrics")[1])
