"""Large values with no set-up, and how long they live."""

import asyncio
import hashlib
import json
import re
import sys
import tracemalloc

import pytest

from clockout import ActivityFailed, AsyncClient, InvalidInput, RedisFull, ValueLost, testing
from tests.support.servers import wait_until
from tests.values import app
from tests.values.app import noise, text
from tests.values.support import APP, MB, hasten, large_values, traces_of_values, wait_until_no_values

pytestmark = pytest.mark.slow


def sha(data):
    return hashlib.sha256(data).hexdigest()


@pytest.mark.parametrize("slots", ["1", "4"])
def test_a_task_takes_and_returns_one(fleet, client, slots):
    fleet.worker("--concurrency", slots, app=APP)
    values = [text(size) for size in (65_000, 66_000, MB, 20 * MB)] + [list(range(200_000)), 10**30 + 1]
    values.append({"rows": [{"n": 2**70, "f": 0.1, "s": "é"}] * 10_000})
    handles = [client.enqueue(app.echo, value) for value in values]
    assert [handle.result(60) for handle in handles] == values
    assert client.task(handles[2].id).result() == values[2]
    many = client.enqueue_many(app.echo, [{"value": value} for value in values[:3]])
    assert [handle.result(60) for handle in many] == values[:3]


def test_the_largest_passes_and_no_call_carries_much_of_it(server, fleet, client):
    server.raw.config_set("proto-max-bulk-len", MB)
    fleet.worker(app=APP)
    assert client.enqueue(app.digest, noise(64 * MB)).result(60) == sha(noise(64 * MB))


def test_it_is_compressed(server, client, fleet):
    client.enqueue(app.echo, "again and again " * MB)
    assert server.raw.memory_usage(large_values(server)[0], samples=0) < 100_000


@pytest.mark.parametrize("make", [bytes, lambda size: "x" * size, lambda size: ["x" * 1024] * (size // 1024)])
def test_one_past_the_limit_is_refused_in_flat_memory(server, client, make):
    value = make(200 * MB)
    client.enqueue(app.echo, 1)
    tracemalloc.start()
    try:
        with pytest.raises(InvalidInput, match=r"over the limit of 64 MB\. Set CLOCKOUT_BLOB_URL"):
            client.enqueue(app.echo, value)
        assert tracemalloc.get_traced_memory()[1] < MB
    finally:
        tracemalloc.stop()
    assert not traces_of_values(server)


def test_a_result_past_the_limit_fails_its_task_with_no_retry(fleet, client):
    fleet.worker(app=APP)
    with pytest.raises(ActivityFailed, match="over the limit of 64 MB"):
        client.enqueue(app.make.options(retry=app.AGAIN), 65 * MB).result(60)
    assert fleet.events() == ["make"]


def test_a_run_passes_one_between_steps_outside_its_history_and_through_a_restart(server, fleet, client):
    worker = fleet.worker(app=APP)
    run = client.start(app.relay, 20 * MB, waits=True)
    run.signal("go")
    wait_until(lambda: run.describe().waits_for == "signal end")
    assert server.raw.memory_usage(f"rq:clockout:history:{run.id}", samples=0) < 10_000
    assert len(large_values(server)) == 1, "the second step's input went with its task"
    worker.term().exits()
    assert "1 open run" in fleet.background("--app", APP, "--check", command="worker").exits().log
    fleet.worker(app=APP)
    run.signal("end")
    assert run.result(60) == sha(noise(20 * MB))
    testing.replay(app.relay, json.loads(json.dumps(run.history())))
    assert "(a value of 20 MB)" in fleet.starter("history", run.id, "--events").stdout


def test_inputs_signals_updates_queries_children_and_continuations(server, fleet, client):
    worker = fleet.worker(app=APP)
    first, second, third, fourth = (text(2 * MB, seed) for seed in range(4))
    assert client.start(app.through_child, first).result(60) == first
    run = client.start(app.keeper, first)
    assert run.query("kept") == first
    run.signal("keep", second)
    assert run.update("swap", third) == second
    assert run.query("echo", first) == first
    worker.term().exits()
    fleet.worker(app=APP)
    assert run.query("kept") == third
    client.start(app.forward, run.id, fourth).result(60)
    run.signal("end", "continue")
    wait_until(lambda: run.history(limit=1)[0]["continued"])
    run.signal("end")
    assert run.result(60) == fourth
    assert client.delete_runs() == 4
    wait_until_no_values(server, "holder")


def test_the_async_client(fleet):
    fleet.worker(app=APP)

    async def use():
        client, value = AsyncClient(fleet.url), text(3 * MB)
        assert await (await client.enqueue(app.echo, value)).result(60) == value
        run = await client.start(app.keeper, value)
        assert await run.update("swap", value[::-1]) == value
        await run.signal("end")
        assert await run.result(60) == value[::-1]

    asyncio.run(use())


def test_a_token_completes_with_one(fleet, client):
    fleet.worker(app=APP)
    task = client.enqueue(app.leave_open)
    client.complete(fleet.sees("token")["token"], text(2 * MB))
    assert task.result(60) == text(2 * MB)


def test_unread_signals_keep_theirs_through_continuations_and_the_backlog(server, fleet, client):
    run = client.start(app.hoarder, 15, [])
    for number in range(15):
        run.signal("item", text(100_000 + 2 * number))
    run.signal("go")
    fleet.worker(app=APP)
    assert run.result(60) == [100_000 + 2 * number for number in range(15)]
    run.delete()
    wait_until_no_values(server)


def test_a_reset_shares_them_with_the_history_that_it_ended(server, fleet, client):
    fleet.worker(app=APP)
    run = client.start(app.relay, MB)
    assert run.result(60) == sha(noise(MB))
    run.reset("last-decision")
    run.result(60)
    (earlier,) = server.raw.lrange(f"rq:clockout:past:{run.id}", 0, -1)
    server.raw.delete(b"rq:clockout:history:" + earlier)  # As when it expires.
    wait_until(
        lambda: (
            hasten(server, "holder") or not server.raw.exists(b"rq:clockout:values-of:rq:clockout:history:" + earlier)
        )
    )
    run.reset(next(it["id"] for it in run.history() if it["type"] == "ActivityTaskCompleted") + 1)
    assert run.result(60) == sha(noise(MB))
    assert fleet.events("make") == ["make"]
    run.delete()
    wait_until_no_values(server)


def test_a_growing_conversation_takes_room_in_proportion(server, fleet, client):
    worker = fleet.worker(app=APP)
    run = client.start(app.conversation, 150, 4000)
    wait_until(lambda: run.describe().waits_for == "signal end", 120)
    assert not large_values(server)
    assert server.raw.memory_usage(f"rq:clockout:history:{run.id}", samples=0) < 3 * 150 * 4000
    worker.term().exits()
    fleet.worker(app=APP)
    run.signal("end")
    assert run.result(60) == 150 * 4000


def test_they_go_with_their_task_or_run(server, fleet, client):
    waiting = client.enqueue(app.echo.options(delay=3600), text(MB))
    fleet.worker(app=APP)
    assert client.enqueue(app.echo.options(keep_result=1), text(MB)).result(60)
    assert client.start(app.mirror.options(keep_history=1), text(MB)).result(60)
    wait_until(lambda: hasten(server, "new_value") or len(large_values(server)) == 1)
    waiting.delete()
    assert not traces_of_values(server)


def test_a_failed_task_keeps_its_input_for_a_retry(server, fleet, client):
    task = client.enqueue(app.digest, noise(MB))
    task.cancel()
    fleet.worker(app=APP)
    hasten(server, "holder")
    wait_until(lambda: server.raw.zrangebyscore("rq:clockout:timers:holder", 1, "+inf"))
    task.retry()
    assert task.result(60) == sha(noise(MB))


def test_one_whose_writer_dies_before_its_task_is_stored_is_removed(server, fleet):
    program = f"""
import os
from clockout import Client
from clockout._tasks import enqueueing
enqueueing.enqueueing = lambda *_: os._exit(9)
from {APP} import echo, text
Client().enqueue(echo, text(2_000_000))
"""
    fleet.spawn("producer", sys.executable, "-c", program).exits(9)
    assert len(large_values(server)) == 1
    fleet.worker(app=APP)
    wait_until_no_values(server, "new_value")


def test_a_repeat_under_one_id_is_compared_by_its_value(client):
    named = app.echo.options(id="one")
    assert client.enqueue(named, text(MB)).is_new
    assert not client.enqueue(named, text(MB)).is_new
    with pytest.raises(Exception, match="one"):
        client.enqueue(named, text(MB, 1))


@pytest.mark.parametrize(("harm", "said"), [("lose", "is missing from Redis"), ("flip", "has been damaged")])
def test_one_that_is_missing_or_damaged_is_a_clear_error(server, fleet, client, harm, said):
    def spoil():
        for key in large_values(server):
            if harm == "lose":
                server.raw.hdel(key, 1)
            elif piece := server.raw.hget(key, 1):
                server.raw.hset(key, 1, piece[:5000] + bytes([piece[5000] ^ 1]) + piece[5001:])
        return large_values(server)

    task, run = client.enqueue(app.digest.options(retry=app.AGAIN), noise(MB)), client.start(app.mirror, text(MB))
    spoil()
    fleet.worker(app=APP)
    with pytest.raises(ActivityFailed, match=said):
        task.result(60)
    assert (task.describe().error["type"], fleet.events()) == ("ValueLost", [])
    wait_until(lambda: said in fleet.note(run.id))
    made = client.enqueue(app.make, MB)
    made.result(60)
    spoil()
    with pytest.raises(ValueLost, match=said):
        made.result()
    assert said in fleet.starter("result", made.id, status=1).stderr


@pytest.mark.redis("--maxmemory", "12mb")
def test_a_full_redis_keeps_no_part_of_one_and_a_result_waits_for_room(server, fleet, client):
    with pytest.raises(RedisFull):
        client.enqueue(app.digest, noise(30 * MB))
    assert not traces_of_values(server)
    worker, task = fleet.worker("--concurrency", "2", app=APP), client.enqueue(app.make, 30 * MB)
    worker.says("waits to store its result")
    server.raw.config_set("maxmemory", "100mb")
    assert task.result(60) == noise(30 * MB)


def test_people_are_shown_its_size_and_can_search_it(fleet, client):
    task = client.enqueue(app.echo, {"tenant": "acme", "rows": text(2 * MB)})
    assert task.describe().input == {"*args": ["(a value of 2 MB)"]}
    assert [it.id for it in client.tasks(match={"value.tenant": "acme"})] == [task.id]
    assert client.tasks(match={"value.tenant": "other"}) == []
    fleet.worker(app=APP)
    assert fleet.json("result", task.id, "--wait")["result"]["rows"] == text(2 * MB)


def test_a_task_does_not_inherit_those_of_an_expired_one_with_its_id(server, fleet, client):
    for seed in range(3):
        client.enqueue(app.echo.options(id="same", task_list="unserved"), text(MB, seed))
        server.raw.delete("rq:clockout:task:same", "rq:clockout:task-state:same")  # As when it expires.
    client.enqueue(app.echo.options(id="same", task_list="unserved"), "small")
    fleet.worker(app=APP)
    wait_until_no_values(server, "holder")


@pytest.mark.parametrize("writer", ["task", "decider"])
def test_work_is_done_again_if_redis_loses_its_value_before_that_is_referred_to(
    server, proxy, make_fleet, client, writer
):
    fleet, lost = make_fleet(proxy.url), []

    def lose(request):
        if re.search(rb"\$large:[0-9a-f]{24}", request) and not lost:
            lost.append(server.raw.delete(*large_values(server)))

    proxy.loses = lose
    fleet.worker(app=APP)
    handle = client.enqueue(app.make, MB) if writer == "task" else client.start(app.long_winded, MB)
    assert (handle.result(60), lost) == (noise(MB) if writer == "task" else "x" * MB, [1])
