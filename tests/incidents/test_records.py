"""The fleet's statistics, and its log."""

import collections
import getpass

import pytest

from clockout._fleet import log, statistics
from clockout._fleet.statistics import Totals
from tests.support import app
from tests.support.stored import KEYS

pytestmark = pytest.mark.slow


def totals(client):
    found = collections.defaultdict(collections.Counter)
    for it in client.stats():
        found[it.task_list, it.name].update(completed=it.completed, failed=it.failed, retried=it.retried)
    return {pair: dict(+counts) for pair, counts in found.items()}


def test_the_counts_are_exact_through_replaced_children_a_restart_and_a_stop(fleet, client):
    worker = fleet.worker("default", "other", "--max-tasks-per-child", 4, "--processes", 2)
    for _ in range(2):
        client.enqueue(app.fail)
        tasks = client.enqueue_many(app.add, [{"a": 1}] * 10)
        tasks += [client.enqueue(app.flaky, "a", 2), client.enqueue(app.add.options(task_list="other"), 1)]
        for task in tasks:
            task.result(30)
        assert client.restart(all=True).ok
    worker.term().exits()
    assert totals(client) == {
        ("default", "add"): {"completed": 20},
        ("default", "fail"): {"failed": 2},
        ("default", "flaky"): {"completed": 2, "retried": 4},
        ("other", "add"): {"completed": 2},
    }
    printed = fleet.json("stats", "--name", "add", "--task-list", "default")
    assert sum(it["completed"] for it in printed) == 20
    assert all(it["mean_wait"] > 0 and it["mean_run"] > 0 for it in printed)


def test_the_statistics_are_bounded_and_a_repeated_call_counts_once(fleet, client, server):
    gained = {("default", f"activity {it}"): Totals(completed=1) for it in range(200)}
    for _ in range(2):
        statistics.record(fleet.store, "one", gained)
    assert (len(client.stats()), sum(it.completed for it in client.stats())) == (51, 200)
    lives = sorted(server.raw.ttl(key) for key in server.raw.scan_iter(KEYS.stats + "*"))
    assert [round(it / 3600) for it in lives] == [1, 168, 169]


def test_the_log_says_who_did_what_and_which_worker_was_lost(fleet, client, hand):
    fleet.worker()
    hand.die()
    client.pause_list("default")
    client.enqueue_many(app.echo, [{"value": "hunter2"}] * 3)
    client.cancel_tasks(match={"value": "hunter2"})
    client.enqueue(app.add, 1)
    client.purge_list("default")
    client.restart(count=1)
    client.shutdown(count=1)
    entries = client.log()[::-1]
    assert [it.action for it in entries] == ["lost worker", "pause list", "cancel", "purge", "restart", "retire"]
    assert "hand" in entries[0].what
    assert (entries[2].what, entries[2].who.partition("@")[0]) == ("3 tasks: match value", getpass.getuser())
    assert [it["action"] for it in fleet.json("log", "--limit", 2, "--before", entries[4].id)] == ["purge", "cancel"]


def test_the_log_is_bounded(fleet, client, server):
    with server.raw.pipeline() as many:
        for _ in range(11_000):
            many.xadd(KEYS.log, {"who": "a", "action": "b", "what": "c"})
        many.execute()
    log.record(fleet.store, "purge", "all")
    assert 10_000 <= len(client.log()) <= 10_200
    assert server.raw.ttl(KEYS.log) > 0
