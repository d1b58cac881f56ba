"""An outage that outlasts a caller's patience, or a record's expiry."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from clockout import Client, RedisUnavailable
from clockout._client.service import Service
from clockout._redis.store import Store
from clockout_starter.commands.waiting import wait_for
from tests.support import app
from tests.support.servers import wait_until
from tests.support.stored import KEYS

pytestmark = pytest.mark.slow


def start_two_busy_workers(fleet):
    fleet.workers(2)
    for key in "ab":
        fleet.client.enqueue(app.hold, key)
        fleet.sees(f"begin {key}")


def test_a_worker_whose_rq_record_expired_meanwhile_raises_no_alarm(fleet, client, server):
    worker = fleet.worker("--lease", 4)
    joined = server.raw.hget(record := KEYS.worker + client.workers()[0].incarnation, "joined")
    server.raw.delete(KEYS.rq_worker + "w1")
    wait_until(lambda: server.raw.hget(KEYS.rq_worker + "w1", "birth"))
    assert server.raw.hget(record, "joined") == joined is not None
    assert "taken for dead" not in worker.term().exits().log


def test_commands_that_lose_redis_say_that_their_requests_go_on(fleet, proxy):
    """Otherwise the operator would repeat them, and retire twice as many."""
    start_two_busy_workers(fleet)
    starters = [
        fleet.background(verb, "--worker", name, "--url", proxy.url).says(name)
        for verb, name in (("shutdown", "w1"), ("restart", "w2"))
    ]
    proxy.cut(refuse=True)
    commands = [it.exits(3).log.rpartition("Follow it with: starter ")[2].splitlines()[0].split() for it in starters]
    fleet.open("a", "b")
    assert [fleet.json(*command)["workers"][0]["outcome"] for command in commands] == ["drained", "restarted"]


@pytest.mark.parametrize("loses_the_reply", [False, True])
def test_a_client_that_loses_redis_names_the_request_to_repeat(fleet, client, proxy, loses_the_reply):
    start_two_busy_workers(fleet)
    if loses_the_reply:
        proxy.loses = lambda request: b"graceful_shutdown" in request and "the request"
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(Client(proxy.url, timeout=4).shutdown, count=1)
        wait_until(lambda: "draining" in fleet.states().values())
        proxy.cut(refuse=True)
        with pytest.raises(RedisUnavailable, match="repeat it only under that id") as raised:
            call.result(30)
    fleet.open("a", "b")
    assert client.shutdown(count=1, id=re.search(r"shutdown-\w+", str(raised.value))[0]).ok
    wait_until(lambda: list(fleet.states().values()) == ["idle"])


def test_a_wait_that_loses_redis_says_that_the_task_goes_on(fleet, client, server, monkeypatch, capsys):
    id, inspect = client.enqueue(app.add, 1, 2).id, Service(fleet.url).inspect
    retrying_for = Store.retrying_for
    monkeypatch.setattr(Store, "retrying_for", lambda store, _: retrying_for(store, 0))
    server.kill()
    with pytest.raises(RedisUnavailable):
        wait_for(inspect, id, None)
    assert f"starter result {id} --wait" in capsys.readouterr().err
