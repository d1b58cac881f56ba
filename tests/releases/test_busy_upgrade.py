"""A busy fleet of each earlier release is upgraded by the changelog's steps, and nothing is lost or done twice.

`UPGRADE_BULK=500 pytest -s tests/releases/test_busy_upgrade.py` gives each round of the producers 500 plain tasks, and
prints the counts.
"""

import json
import os
import sys
from collections import Counter, defaultdict
from itertools import accumulate

import pytest
from rq.job import Job

from clockout import ActivityFailed
from tests.releases import busy_app
from tests.support.servers import wait_until

pytestmark = pytest.mark.slow

BULK = int(os.environ.get("UPGRADE_BULK", "5"))
PATIENCE = 60 + BULK
APP = busy_app.__name__
FLAGS = ("-q", "--rq-jobs", "--concurrency", 8, "--term-timeout", 0.5)


def lines_of(fleet, name):
    file = fleet.folder / name
    return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []


def start_producer(fleet, name, env=()):
    return fleet.spawn(name, sys.executable, "-m", "tests.releases.busy_producer", name, BULK, env=env)


def sends_a_whole_round(producer):
    producer.says("sent a round", producer.log.count("sent a round") + 2)


def upgrade(fleet, earlier):
    """Returns how many tasks were in each state after the stop, and what the migration said."""
    old_workers = fleet.workers(2, *FLAGS, app=APP, env=earlier)
    old_producer = start_producer(fleet, "old", earlier).says("sent a round", 2)
    wait_until(lambda: lines_of(fleet, "held"))
    wait_until(lambda: {"old-0-order/quick", "old-0-job"} <= {it["key"] for it in lines_of(fleet, "ledger")})
    wait_until(lambda: any("is_tick" in it for it in lines_of(fleet, "ledger")))

    for worker in [it.term() for it in old_workers]:
        worker.exits()
    at_the_stop = fleet.json("lists", env=earlier)
    sends_a_whole_round(old_producer)

    migrated = fleet.json("migrate")
    fleet.background("--app", APP, "--check", command="worker").exits()
    sends_a_whole_round(old_producer)

    fleet.open("upgraded")
    fleet.workers(2, *FLAGS, app=APP)
    sends_a_whole_round(old_producer)

    new_producer = start_producer(fleet, "new").says("sent a round")
    fleet.open("stop-old", "stop-new")
    old_producer.exits()
    new_producer.exits()
    return at_the_stop, migrated


def keys_of_order(id):
    return [*(f"{id}/child/{n}" for n in range(busy_app.BLADES)), f"{id}/quick", f"{id}/flaky"]


def collect_results(fleet, raw, told):
    """Wait for all that the producers were told of. Returns the result of every task and step, by its key."""
    client, results = fleet.client, {}

    def send_items(id, *items):
        wait_until(lambda: id in {run.id for run in client.runs(name="order", limit=100_000)})
        for item in items:
            client.run(id).signal("item", item)

    for it in told["order"]:
        client.run(it["id"]).signal("item", "last")
    for it in told["waiting"]:
        send_items(f"{it['id']}-order", "first", "last")
    for it in (*told["task"], *told["unique"]):
        results[it.get("key", it["id"])] = client.task(it["id"]).result(PATIENCE)
    for it in told["job"]:
        results[it["id"]] = wait_until(Job.fetch(it["id"], raw).return_value, PATIENCE)
    for it in told["failure"]:
        with pytest.raises(ActivityFailed, match=it["id"]) as failed:
            client.task(it["id"]).result(PATIENCE)
        assert "raise ValueError(key)" in failed.value.traceback
    for it in told["nap"]:
        results |= zip((f"{it['id']}/0", f"{it['id']}/1"), client.run(it["id"]).result(PATIENCE), strict=True)
    for kind, child, first in (("order", "", "from the producer"), ("waiting", "-order", "first")):
        for it in told[kind]:
            *marks, one, other = client.run(it["id"]).result(PATIENCE)
            assert (one, other) == (first, "last")
            results |= zip(keys_of_order(it["id"] + child), marks, strict=True)
    return results


def test_all_that_was_acknowledged_is_done_once(fleet, server, earlier):
    at_the_stop, migrated = upgrade(fleet, earlier)
    told = defaultdict(list)
    for it in lines_of(fleet, "told"):
        told[it["kind"]].append(it)
    results = collect_results(fleet, server.raw, told)
    wait_until(lambda: any("is_tick" in it and it["release"] == "today" for it in lines_of(fleet, "ledger")))
    ledger = lines_of(fleet, "ledger")

    assert [key for key, times in Counter(it["key"] for it in ledger).items() if times > 1] == []
    assert {it["key"]: it["mark"] for it in ledger if "is_tick" not in it} == results
    entries = {it["key"]: it for it in ledger}
    assert (entries["old-held"]["release"], entries["old-held"]["checkpoint"]) == ("today", "halfway")
    ran_before_the_call = [it for it in told["unique"] if entries[it["id"]]["time"] < it["called"]]
    assert (ran_before_the_call, [it for it in told["unique"] if entries[it["id"]]["user"] != it["user"]]) == ([], [])
    permits = [step for it in ledger if "limited_since" in it for step in ((it["limited_since"], 1), (it["time"], -1))]
    assert max(accumulate(step for _, step in sorted(permits)), default=0) <= busy_app.LIMIT
    assert fleet.client.runs(status="running") == []

    print("At the stop:", at_the_stop, "\nMigrated:", migrated)
    print("Acknowledged:", {kind: dict(Counter(it["release"] for it in each)) for kind, each in told.items()})
    print("Done once, by the workers of each release:", dict(Counter(it["release"] for it in ledger)))
