"""Whatever tells a caller that something is stored first waits for a replica."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from clockout import AsyncClient, Client, InvalidInput, RedisUnavailable
from clockout._redis import replicas, roster, server_check, url
from clockout._redis.store import Store
from clockout._results import result_poller
from clockout._runs.decider import decisions
from clockout._tasks.polling import PollerRole, TaskPoller
from tests.entities import app as entities
from tests.faults import shop
from tests.support import app
from tests.support.sentinel import add_replica, frozen
from tests.support.servers import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def replica(server, start_redis):
    return add_replica(start_redis, server)


@pytest.fixture
def patient(monkeypatch):
    """So that a slow machine does not give up on a replica before the test has looked."""
    monkeypatch.setattr(roster, "PATIENCE", 600)
    monkeypatch.setattr(replicas, "_LONGEST_WAIT", 600)


@pytest.fixture
def hasty(monkeypatch):
    monkeypatch.setattr(roster, "PATIENCE", 1)
    monkeypatch.setattr(replicas, "_LOOK_EVERY", 0.1)


def calls_of(server, command):
    return server.raw.info("commandstats").get(f"cmdstat_{command}", {}).get("calls", 0)


def finding(address):
    (found,) = server_check.inspect_replicas(Store(address))
    return found


def user(server, *rules):
    server.raw.execute_command("ACL", "SETUSER", "app", "on", ">pw", "~*", "&*", "+@all", *rules)
    return server.url.replace("://", "://app:pw@")


def is_waiting(server):
    return any(it["cmd"] == "wait" and "b" in it["flags"] for it in server.raw.client_list())


def held_back(server, replica, calls):
    """Checks that none of the calls returns while the replica is frozen. Returns their results."""
    waiting = set()

    def are_all_waiting():
        waiting.update(it["id"] for it in server.raw.client_list() if it["cmd"] == "wait" and "b" in it["flags"])
        return len(waiting) >= len(calls) or any(it.done() for it in running.values())

    with ThreadPoolExecutor(len(calls)) as pool, frozen(replica):
        running = {name: pool.submit(call) for name, call in calls.items()}
        wait_until(are_all_waiting)
        assert [name for name, it in running.items() if it.done()] == []
    return {name: it.result() for name, it in running.items()}


@pytest.mark.parametrize("timeout", [None, 60])
@pytest.mark.usefixtures("patient")
def test_no_write_is_acknowledged_before_a_replica_has_it(server, replica, timeout):
    client, awaited = Client(server.url, timeout=timeout), AsyncClient(server.url, timeout=timeout)
    run, once = client.start(app.collect, 1), app.add.options(id="once")
    for _ in range(2):
        asyncio.run(awaited.enqueue(once, 1))
    calls = {
        "enqueue": lambda: client.enqueue(app.add, 1).is_new,
        "many": lambda: client.enqueue_many(app.add, [{"a": 1}])[0].is_new,
        "large": lambda: client.enqueue(app.hold, "a" * 100_000).is_new,
        "a repeat, which writes nothing": lambda: not client.enqueue(once, 1).is_new,
        "start": lambda: client.start(app.nap, 0).is_new,
        "signal": lambda: run.signal("item", 1) is None,
        "awaited": lambda: asyncio.run(awaited.enqueue(app.add, 1)).is_new,
        "awaited, on a new connection": lambda: asyncio.run(awaited.start(app.nap, 0)).is_new,
        "a new client": lambda: Client(server.url, timeout=timeout).enqueue(app.add, 1).is_new,
    }
    assert held_back(server, replica, calls) == dict.fromkeys(calls, True)


@pytest.mark.parametrize("may_block", [4, 0])
@pytest.mark.usefixtures("patient")
def test_no_end_is_reported_before_a_replica_has_it(fleet, server, replica, monkeypatch, may_block):
    monkeypatch.setattr(result_poller, "_MOST_BLOCKING", may_block)
    fleet.worker()
    client = Client(server.url)
    task, run = client.enqueue(app.add, 1, 2), client.start(app.total, [1])
    wait_until(lambda: task.status() == run.status() == "completed")
    calls = {
        "result": task.result,
        "awaited": lambda: asyncio.run(task._result_async(None)),
        "run": run.result,
        "status": task.status,
        "describe": lambda: run.describe().result,
    }
    assert list(held_back(server, replica, calls).values()) == [3, 3, 2, "completed", 2]


@pytest.mark.usefixtures("patient")
def test_no_update_is_answered_before_a_replica_has_it(fleet, server, replica):
    fleet.worker(app="tests.entities.app")
    cart = Client(server.url).start(entities.cart)
    assert held_back(server, replica, {"update": lambda: cart.update("add", "rug")}) == {"update": 1}


@pytest.mark.usefixtures("patient")
def test_what_is_still_open_is_read_without_waiting(server, replica):
    task = Client(server.url).enqueue(app.add, 1)
    with frozen(replica):
        assert task.status() == "queued"


@pytest.mark.usefixtures("patient")
def test_a_full_redis_still_confirms_an_end(server, replica):
    (task := Client(server.url).enqueue(app.add, 1)).cancel()
    server.raw.config_set("maxmemory", 1)
    assert held_back(server, replica, {"status": task.status}) == {"status": "cancelled"}


@pytest.mark.usefixtures("patient")
def test_a_timeout_says_that_the_write_may_have_been_stored(server, replica):
    client, awaited = Client(server.url, timeout=1), AsyncClient(server.url, timeout=1)
    for enqueue in (lambda: client.enqueue(app.add, 1), lambda: asyncio.run(awaited.enqueue(app.add, 1))):
        enqueue()
        with frozen(replica), pytest.raises(RedisUnavailable, match="may have been stored"):
            enqueue()
    assert client.lists()[0].queued == 4


@pytest.mark.usefixtures("patient")
def test_a_write_is_not_acknowledged_by_a_server_that_is_demoted_meanwhile(server, replica):
    client = Client(server.url, timeout=1)
    client.enqueue(app.add, 1)
    with frozen(replica), ThreadPoolExecutor(1) as pool:
        call = pool.submit(client.enqueue, app.add, 1)
        wait_until(lambda: server.raw.info("clients")["blocked_clients"] or call.done())
        server.raw.replicaof("127.0.0.1", replica.port)
        assert isinstance(call.exception(), RedisUnavailable)


@pytest.mark.parametrize("was_seen", [True, False])
@pytest.mark.usefixtures("patient")
def test_a_new_process_waits_for_a_replica_that_has_just_dropped_its_link(server, replica, was_seen):
    if was_seen:
        Client(server.url).workers()
    with frozen(replica):
        server.raw.execute_command("CLIENT", "KILL", "TYPE", "replica")
        with pytest.raises(RedisUnavailable, match="may have been stored"):
            Client(server.url, timeout=1).enqueue(app.add, 1)


@pytest.mark.parametrize("rules", [(), ("-info",)])
@pytest.mark.usefixtures("hasty")
def test_a_silent_replica_is_given_up_on_by_all_and_waited_for_once_it_is_back(server, replica, caplog, rules):
    caplog.set_level(logging.INFO)
    client = Client(address := user(server, *rules))
    client.enqueue(app.add, 1)
    assert finding(address).level == "ok"
    with frozen(replica):
        client.enqueue(app.add, 1)
        wait_until(lambda: client.enqueue(app.add, 1) and not client._service._store.has_replicas)
        assert caplog.text.count("writes go on without it") == 1
        marks = calls_of(server, "eval")
        for each in (client, client, client):
            each.enqueue(app.add, 1)
        assert calls_of(server, "eval") - marks < 3
        if not rules:
            newcomer = Store(address)
            assert (newcomer.clock() > 0, newcomer.has_replicas) == (True, False)
            assert f"127.0.0.1:{replica.port} has been silent" in finding(address).found
    wait_until(lambda: client.enqueue(app.add, 1) and client._service._store.has_replicas)
    assert "is back" in caplog.text


@pytest.mark.usefixtures("hasty")
def test_a_replica_that_has_gone_is_given_up_on_and_the_doctor_says_so(fleet, server, replica):
    fleet.client.enqueue(app.add, 1)
    replica.kill()
    assert fleet.client.enqueue(app.add, 1).is_new
    (found,) = [it for it in fleet.json("doctor", status=1)["findings"] if it["check"] == "replicas"]
    assert (found["level"], f"no replica; 127.0.0.1:{replica.port} has been gone" in str(found)) == ("warning", True)


def test_the_doctor_warns_of_a_replica_that_is_syncing(server, start_redis):
    server.raw.config_set("repl-diskless-sync-delay", 600)
    start_redis("--replicaof", "127.0.0.1", server.port)
    wait_until(lambda: server.raw.info("replication")["connected_slaves"])
    assert (finding(server.url).level, "is still syncing" in finding(server.url).found) == ("warning", True)
    assert Client(server.url).enqueue(app.add, 1).is_new
    assert calls_of(server, "wait") == 0


def test_with_no_replica_nothing_more_is_written_and_nothing_waits(server, client):
    client.enqueue(app.add, 1)
    server.raw.config_resetstat()
    for _ in range(100):
        client.enqueue(app.add, 1)
    assert (calls_of(server, "wait"), calls_of(server, "eval"), calls_of(server, "info") < 50) == (0, 0, True)
    assert finding(server.url).found == "no replica"


@pytest.mark.parametrize("rules", [(), ("-info",)])
@pytest.mark.usefixtures("hasty")
def test_a_store_that_does_not_wait_notices_a_replica_that_is_added_later(server, start_redis, rules):
    store = Store(user(server, *rules), waits_for_replica=False)
    assert (store.clock() > 0, store.has_replicas) == (True, False)
    add_replica(start_redis, server)
    wait_until(lambda: store.clock() and store.has_replicas)


@pytest.mark.usefixtures("patient")
def test_only_a_twin_that_waits_does_so(server, replica):
    store = Store(server.url, waits_for_replica=False)
    with frozen(replica):
        decisions.hasten(store.retrying_for(5))
    twin = store.waiting_for_replica(True).retrying_for(5)
    assert list(held_back(server, replica, {"twin": lambda: decisions.hasten(twin)})) == ["twin"]


@pytest.mark.usefixtures("patient")
def test_a_server_that_refuses_wait_is_used_without_it(server, replica, caplog):
    client = Client(address := user(server, "-wait"))
    with frozen(replica):
        assert [client.enqueue(app.add, 1).is_new for _ in range(2)] == [True, True]
    assert (caplog.text.count("refuses WAIT"), client._service._store.has_replicas) == (1, False)
    assert "refuses WAIT" in finding(address).found


@pytest.mark.usefixtures("patient")
def test_the_url_can_turn_waiting_off(server, replica, make_fleet):
    fleet = make_fleet(f"{server.url}?wait_for_replica=no")
    fleet.worker("--rq-jobs")
    with frozen(replica):
        assert fleet.client.enqueue(app.add, 1, 2).result(20) == 3
        decisions.hasten(fleet.store.waiting_for_replica(True))
    assert not fleet.store.has_replicas
    assert finding(fleet.url).found.startswith("1 replica; the URL has wait_for_replica=no")


@pytest.mark.parametrize(
    "form",
    ["redis://h/1?", "rediss://h?", "unix:///a?db=1&", "redis+sentinel://h/main?", "redis+cluster://:hunter2@h?"],
)
def test_every_form_of_url_takes_yes_or_no_and_nothing_else(form):
    assert [Store(f"{form}wait_for_replica={it}").redis.replicas.is_wanted for it in ("yes", "no")] == [True, False]
    assert url.place_of(f"{form}wait_for_replica=no") == url.place_of(form[:-1])
    for wrong in ("never", ""):
        with pytest.raises(InvalidInput, match=r"wait_for_replica in .* must be yes or no") as error:
            Client(f"{form}wait_for_replica={wrong}")
        assert "hunter2" not in str(error.value)


@pytest.fixture
def patient_fleet(fleet):
    """Its workers never give up on a replica."""
    source = """
        from clockout._redis import replicas; from clockout._redis import roster
        from tests.faults.shop import app

        roster.PATIENCE = replicas._LONGEST_WAIT = 600
    """
    fleet.write("patient", source)
    return fleet


@pytest.mark.parametrize("slots", [1, 32])
@pytest.mark.parametrize("kind", ["of a run", "under a limit"])
def test_a_task_that_must_not_overlap_begins_only_once_a_replica_has_its_claim(
    patient_fleet, server, replica, kind, slots
):
    fleet, client = patient_fleet, Client(f"{server.url}?wait_for_replica=no")
    fleet.worker("--concurrency", slots, app="patient")
    for key in ("first", "second"):  # The second time, the worker expects to wait.
        with frozen(replica):
            if key == "first":
                assert client.enqueue(shop.add, 1).result(30) == 1
            work = client.start(shop.one_step, key) if kind == "of a run" else client.enqueue(shop.one_at_a_time, key)
            wait_until(lambda key=key: is_waiting(server) or fleet.events(f"begin {key}"))
            assert fleet.events(f"begin {key}") == []
        fleet.open(key)
        assert work.result(30) == key
    assert fleet.events("begin") == ["begin first", "begin second"]


def test_a_worker_runs_its_exit_hooks_only_once_a_replica_has_its_report(patient_fleet, server, replica):
    worker = patient_fleet.worker("--exit-hook", "touch hooked", app="patient")
    with frozen(replica):
        worker.term()
        wait_until(lambda: is_waiting(server) or not worker.running)
        assert not (patient_fleet.folder / "hooked").exists()
    worker.exits()
    assert (patient_fleet.folder / "hooked").exists()


@pytest.mark.parametrize("why", ["it took long", "the worker is stopping"])
@pytest.mark.usefixtures("patient")
def test_a_worker_waits_for_a_replica_to_have_an_outcome(server, replica, hand, why):
    Client(server.url).enqueue(app.add, 1)
    poller = TaskPoller(hand.store.waiting_for_replica(False), hand.who.incarnation, "0", PollerRole.ONE_SLOT)
    (claim,) = poller.settle_and_claim([], 1, ["default"])
    took, want = (0.1, 1) if why == "it took long" else (0, 0)
    settle = partial(poller.settle_and_claim, [claim.completed(b"1", took)], want, ["default"])
    assert held_back(server, replica, {"settle": settle}) == {"settle": []}
