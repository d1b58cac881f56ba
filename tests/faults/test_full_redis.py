"""What a Redis at its `maxmemory`, or one that cannot write, still does; and what `doctor` says of it."""

import contextlib

import pytest
from rq import Callback, Queue
from rq.job import Dependency

from clockout import RedisFull
from tests.rq_jobs import jobs
from tests.rq_jobs.scenarios import ended
from tests.support import app, stored
from tests.support.servers import wait_until


# Redis's own histograms would take 1.2 MB, beside the 1.1 MB that version 8 counts for the scripts.
@pytest.mark.redis("--maxmemory", "4mb", "--latency-tracking", "no")
def test_a_backlog_that_fills_redis_drains_by_itself(fleet, client, server):
    with contextlib.suppress(RedisFull):
        while True:
            client.enqueue(app.typed.options(keep_result=0), "x" * 20_000)
    assert client.lists()[0].queued > 50
    fleet.launch("--burst").exits()
    assert client.lists()[0].queued == 0
    wait_until(lambda: not server.raw.keys("rq:clockout:task*"))
    wait_until(lambda: server.raw.dbsize() == len(server.key_names()), what="expired keys to be freed")
    assert sum(server.raw.memory_usage(key) or 0 for key in server.key_names()) < 100_000
    assert client.enqueue(app.add, 1).status() == "queued"


def test_a_full_redis_refuses_new_work_and_a_busy_worker_stops_on_it(fleet, client, server):
    worker = fleet.worker()
    handle = client.enqueue(app.hold, "a")
    fleet.sees("begin a")
    server.raw.config_set("maxmemory", 1)
    with pytest.raises(RedisFull, match="out of memory"):
        client.enqueue(app.add, 1)
    asked = fleet.background("shutdown", "--count", 1)
    worker.says("stopping (shutdown)")
    fleet.open("a")
    worker.exits()
    assert ("drained" in asked.exits().log, handle.result(0)) == (True, "w1")


def test_jobs_that_rqs_code_settles_drain_too(fleet, server, proxy):
    queue = Queue(connection=server.raw)
    failing, calling_back = queue.enqueue(abs, "x"), queue.enqueue(abs, -1, on_success=Callback(print))
    commit = fleet.store.assembled(stored.scripts()["_rq/lua/commit.lua"])
    server.raw.script_load(commit.text)
    proxy.loses = lambda request: not proxy.lost and commit.digest.encode() in request and "commit"
    server.raw.config_set("maxmemory", 1)
    fleet.worker("--rq-jobs", "--url", proxy.url)
    ended(failing, calling_back)
    assert (failing.get_status(), len(failing.results()), calling_back.return_value()) == ("failed", 1, 1)
    assert proxy.lost == ["commit"]


def test_a_job_with_dependents_waits_for_room_and_loses_none(fleet, server):
    queue = Queue(connection=server.raw)
    parent = queue.enqueue(abs, "x")
    dependent = queue.enqueue(jobs.add, 1, depends_on=Dependency([parent], allow_failure=True))
    server.raw.config_set("maxmemory", 1)
    fleet.worker("--rq-jobs").says("out of memory")
    server.raw.config_set("maxmemory", 0)
    ended(parent, dependent)
    assert dependent.return_value() == 1


def problems(fleet):
    return {it["check"]: it["found"] for it in fleet.json("doctor", status=1)["findings"] if it["level"] == "problem"}


@pytest.mark.parametrize(("setting", "said"), [("maxmemory", "is full"), ("min-replicas-to-write", "NOREPLICAS")])
def test_doctor_finds_a_setting_that_stops_writes(fleet, server, setting, said):
    server.raw.config_set(setting, 1)
    assert said in problems(fleet)["writes"]


def test_doctor_finds_a_replica(server, start_redis, make_fleet):
    replica = start_redis("--replicaof", "127.0.0.1", server.port)
    assert "read-only replica" in problems(make_fleet(replica.url))["writes"]


def test_doctor_finds_that_redis_cannot_save(fleet, server):
    (server.folder / "dump.rdb").mkdir()
    server.raw.config_set("save", "3600 1")
    server.raw.bgsave()
    wait_until(lambda: server.raw.info("persistence")["rdb_last_bgsave_status"] == "err")
    found = problems(fleet)
    assert ("MISCONF" in found["writes"], found["persistence"]) == (True, "its last snapshot failed")
