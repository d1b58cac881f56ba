"""Real failovers under Sentinel. After a planned one, the old primary takes writes for ten seconds more."""

import asyncio
import contextlib
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from clockout import AsyncClient, Client, RedisUnavailable
from clockout._redis import roster, sentinel
from tests.support import app
from tests.support.sentinel import Watched, catch_up, frozen
from tests.support.servers import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def watched(start_redis, tmp_path):
    return lambda **sizes: Watched(start_redis, tmp_path, **sizes)


@pytest.mark.parametrize(("replicas", "sentinels"), [(1, 1), (2, 3)])
def test_a_planned_failover_loses_no_acknowledged_task(watched, replicas, sentinels):
    servers, stop = watched(replicas=replicas, sentinels=sentinels), threading.Event()
    client, awaited = Client(servers.url), AsyncClient(servers.url)
    ways = (
        lambda: client.enqueue(app.add, 1),
        lambda: asyncio.run(awaited.enqueue(app.add, 1)),
        lambda: Client(servers.url).enqueue(app.add, 1),
    )
    acknowledged = [[] for _ in ways]

    def produce(enqueue, ids):
        while not stop.wait(0.002):
            ids.append(enqueue().id)

    with ThreadPoolExecutor(len(ways)) as pool:
        producers = [pool.submit(produce, *pair) for pair in zip(ways, acknowledged, strict=True)]
        try:
            wait_until(lambda: all(acknowledged))
            successor = servers.fail_over()
            before = [len(ids) for ids in acknowledged]
            wait_until(lambda: all(len(ids) > count + 5 for ids, count in zip(acknowledged, before, strict=True)))
        finally:
            stop.set()
    assert [it.exception() for it in producers] == [None] * len(ways)
    kept = [id.decode() for id in successor.raw.lrange("rq:clockout:list:default", 0, -1)]
    assert sorted(kept) == sorted(id for ids in acknowledged for id in ids)


def test_those_who_do_not_wait_follow_the_switch_while_the_old_primary_is_still_open(watched, make_fleet):
    servers = watched()
    fleet = make_fleet(f"{servers.url}?wait_for_replica=no")
    worker = fleet.worker("--processes", 2)
    held = fleet.client.enqueue(app.hold, "a")
    fleet.sees("begin a")
    result = ThreadPoolExecutor(1).submit(held.result, 60)
    catch_up(servers.primary)
    servers.primary.raw.execute_command("ACL", "SETUSER", "default", "-replicaof", "-slaveof")  # So it is not demoted.
    servers.fail_over()

    def are_ours():
        others = [it for it in servers.primary.raw.client_list() if not it["name"].startswith("sentinel")]
        return [it for it in others if it["cmd"] != "client|list"]

    wait_until(lambda: not are_ours())
    fleet.open("a")
    assert (fleet.client.start(app.total, [1]).result(40), result.result(40)) == (2, "w1")
    assert fleet.client.shutdown(count=1).ok
    worker.exits()
    assert (fleet.events("begin"), servers.primary.raw.role()[0]) == (["begin a"], b"master")


def test_a_write_that_the_replica_missed_is_made_again_after_the_primary_dies(watched, monkeypatch):
    monkeypatch.setattr(roster, "PATIENCE", 600)
    servers = watched(down_after=1000)
    client = Client(servers.url, timeout=60)
    first = client.enqueue(app.add, 1)
    with frozen(servers.replicas[0]):
        servers.primary.raw.execute_command("CLIENT", "KILL", "TYPE", "replica")
        second = ThreadPoolExecutor(1).submit(client.enqueue, app.add, 2)
        wait_until(lambda: servers.primary.raw.llen("rq:clockout:list:default") == 2)
        servers.primary.kill()
    ids = [first.id.encode(), second.result(60).id.encode()]
    assert servers.successor().raw.lrange("rq:clockout:list:default", 0, -1) == ids


def test_a_replica_is_not_given_up_on_while_no_sentinel_can_say_that_it_was_not_promoted(watched, monkeypatch):
    monkeypatch.setattr(roster, "PATIENCE", 1)
    monkeypatch.setattr(sentinel, "_RECENT", 0.5)
    servers = watched()
    client = Client(servers.url, timeout=3)
    catch_up(servers.primary)
    client.enqueue(app.add, 1)
    with frozen(servers.sentinels[0]):
        servers.replicas[0].process.send_signal(signal.SIGKILL)
        with pytest.raises(RedisUnavailable, match="no sentinel names the primary"):
            client.enqueue(app.add, 1)
    assert Client(servers.url).enqueue(app.add, 1).is_new


def test_the_threads_that_ask_the_sentinels_end_with_the_last_connection(watched, monkeypatch):
    monkeypatch.setattr(sentinel, "TIMEOUT", 0.5)
    before = set(threading.enumerate())
    with Client(watched().url, timeout=1) as client:
        client.workers()
        threads = set(threading.enumerate()) - before
    assert threads
    wait_until(lambda: not any(it.is_alive() for it in threads))


@pytest.mark.parametrize("how", ["planned", "killed"])
@pytest.mark.parametrize("when", ["as it begins", "in the drain"])
def test_a_shutdown_retires_exactly_two_workers_through_a_failover(watched, make_fleet, how, when):
    servers = watched(down_after=1000 if how == "killed" else 30_000)
    fleet = make_fleet(servers.url)
    workers = fleet.workers(4, "--exit-hook", "echo $CLOCKOUT_WORKER >> hooked")
    tasks = [fleet.client.enqueue(app.hold, key) for key in "abcd"]
    for key in "abcd":
        fleet.sees(f"begin {key}")
    catch_up(servers.primary)

    with frozen(servers.replicas[0]) if (how, when) == ("killed", "as it begins") else contextlib.nullcontext():
        request = fleet.background("shutdown", "--count", 2)
        if when == "in the drain":
            wait_until(lambda: sum("stopping (shutdown)" in it.log for it in workers) == 2)
        else:
            wait_until(lambda: servers.primary.raw.keys("rq:clockout:run:shutdown-*"))
        if how == "killed":
            servers.primary.raw.execute_command("CLIENT", "KILL", "TYPE", "replica")
            servers.primary.kill()
    successor = servers.fail_over() if how == "planned" else servers.successor()

    wait_until(lambda: sum("stopping (shutdown)" in it.log for it in workers) >= 2)
    fleet.open(*"abcd")
    request.exits()
    assert {task.result(30) for task in tasks} == {it.name for it in workers}
    retired = [it.exits().name for it in workers if "stopping (" in it.log]
    assert sorted((fleet.folder / "hooked").read_text().split()) == retired
    assert (len(retired), len(fleet.states()), len(fleet.events("begin"))) == (2, 2, 4)
    assert successor.raw.role()[0] == b"master"


def test_a_command_that_starts_in_a_failover_waits_for_it_and_the_doctor_then_misses_a_replica(watched, make_fleet):
    servers = watched(down_after=1000)
    catch_up(servers.primary)
    servers.primary.kill()
    with Client(servers.url) as client:
        assert client.enqueue(app.add, 1).is_new
    findings = make_fleet(servers.url).json("doctor", status=1)["findings"]
    assert [it["level"] for it in findings if it["check"] == "replicas"] == ["warning"]
