import glob
import random

import pytest

from clockout import ActivityFailed, NotFound
from tests.support import app
from tests.support.servers import wait_until
from tests.support.stored import KEYS

pytestmark = pytest.mark.slow


def test_deleted_jobs_and_rubbish_are_logged_and_no_key_comes_back(fleet, client, server):
    worker = fleet.worker()
    running, queued = client.enqueue(app.polite, "a"), client.enqueue(app.mark, "b")
    garbled = client.enqueue(app.mark, "c")
    fleet.sees("begin a")
    server.raw.delete(KEYS.task + queued.id)
    server.raw.append(KEYS.task + garbled.id, b"\xff\x00")
    server.raw.setrange(KEYS.task + garbled.id, server.raw.strlen(KEYS.task + garbled.id) - 3, b"\xff")
    server.raw.set(KEYS.task + "no-record", "x")
    server.raw.set("rq:job:a-string", "x")
    server.raw.rpush(
        "rq:clockout:list:default", b"\xff\x1b[2J", "", "a-string", "no-record", *(f"gone-{n}" for n in range(1000))
    )
    for command in ("lists", "tasks", "doctor"):
        fleet.starter(command)
    running.delete()
    assert client.enqueue(app.add, 1).result(20) == 1
    assert fleet.events() == ["begin a", "cleanup a"]
    with pytest.raises(ActivityFailed, match="cannot be read"):
        garbled.result(0)
    with pytest.raises(NotFound):
        running.result(0)
    assert [
        key
        for key in server.key_names()
        if ("task" in key and (running.id in key or queued.id in key)) or "running:" in key
    ] == []
    assert "\x1b" not in worker.says(f"{running.id} was deleted").says(f"dropped '{queued.id}'").log


def test_a_run_hears_that_its_activity_was_deleted(fleet, client, server):
    fleet.worker("other")
    run = client.start(app.catching, "add", {"a": 1}, {"id": "doomed"})
    wait_until(lambda: server.raw.exists(KEYS.task + "doomed"))
    client.task("doomed").delete()
    assert run.result(20)[:2] == ["ActivityFailed", "TaskDeleted"]


def test_thousands_of_large_failures_stay_bounded(fleet, client, server):
    fleet.launch("--logging_level", "critical")
    before = server.raw.info("memory")["used_memory"]
    message = random.Random(0).randbytes(1500).hex()  # It does not compress, so the error lies beside its record.
    handles = client.enqueue_many(app.fail.options(keep_failure=900), [{"message": message, "repeat": 67}] * 2000)
    with pytest.raises(ActivityFailed, match="characters cut"):
        handles[-1].result(90)
    assert server.raw.info("memory")["used_memory"] - before < 2000 * 16_000
    assert all(0 < server.raw.ttl(kind + handles[0].id) <= 900 for kind in (KEYS.task, KEYS.task_data))


def test_heartbeat_details_have_a_limit(fleet, client):
    worker = fleet.worker()
    task = client.enqueue(app.beat, "x" * 70_000)
    task.result(20)
    worker.says("the heartbeat's details is 70,002 bytes of JSON, over the limit of 65,536")
    assert task.describe().progress is None


@pytest.mark.parametrize("offset", ["+10m", "-10m"])
def test_a_worker_whose_clock_is_off_kills_nobody_and_fires_nothing_early(fleet, client, offset):
    libraries = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
    if not libraries:
        pytest.skip("needs libfaketime")
    fleet.worker("--lease", 3, "--no-decider")
    held = client.enqueue(app.hold, "a")
    fleet.sees("begin a")
    skewed = {"LD_PRELOAD": libraries[0], "FAKETIME": offset, "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
    # A fork can inherit libfaketime's lock and hang. The short timeout has that child replaced in time.
    fleet.worker("--lease", 3, "--hook-timeout", 5, env=skewed)
    later, sleeping = client.enqueue(app.mark.options(delay=300), "early"), client.start(app.nap, 300)
    assert 590 < abs(client.enqueue(app.clock).result(20) - app.clock()) < 610
    assert 3.2 <= client.start(app.nap, 3.2).result(30) < 300
    assert (later.status(), sleeping.status(), fleet.states()) == ("queued", "running", {"w1": "busy", "w2": "idle"})
    fleet.open("a")
    assert (held.result(20), fleet.events()) == ("w1", ["begin a", "end a"])
