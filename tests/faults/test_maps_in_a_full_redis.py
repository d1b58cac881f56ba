"""A map that is growing starts no items while Redis is full, and goes on once there is room."""

import pytest

from clockout._values.encoding import dumps
from clockout._vault import packing
from tests.faults.test_connections import documented_acl
from tests.support.by_hand import ByHand
from tests.support.servers import wait_until
from tests.support.stored import Timers
from tests.workflows import mapped
from tests.workflows.test_maps import finish, finish_chores, traces

pytestmark = pytest.mark.slow

# Three of the first fill a piece. The second is a large value.
MEDIUM, LARGE = "m" * 50_000, "l" * 100_000


def room_timers(raw):
    return [it for it in Timers(raw).all() if it.startswith("room ")]


def drain_when_full(client, hand, result):
    """Returns the run, and how many of its 10 items ran."""
    run, count = client.start(mapped.over, "echo", 10, 2), 0
    hand.decide(mapped.app)
    hand.raw.config_set("maxmemory", 1)
    while hand.claim_tasks() or hand.claims:
        claim = hand.claims.pop(next(iter(hand.claims)))
        hand.settle(claim.completed(packing.packed(hand.store, dumps(result), frees_room=True), 0))
        finish_chores(hand)
        count += 1
    return run, count


def pauses_and_goes_on(client, hand, result=MEDIUM, expected=4):
    run, count = drain_when_full(client, hand, result)
    (timer,) = room_timers(hand.raw)
    first = Timers(hand.raw).time_of(timer)
    wait_until(lambda: hand.upkeep() or Timers(hand.raw).time_of(timer) != first)
    assert (count, hand.claim_tasks(), room_timers(hand.raw)) == (expected, 0, [timer])
    hand.raw.config_set("maxmemory", "1gb")
    wait_until(lambda: hand.upkeep() or hand.claim_tasks())
    finish(hand)
    assert (run.result(0), room_timers(hand.raw)) == ([result] * count + [*range(count, 10)], [])


@pytest.mark.parametrize(("result", "expected"), [(MEDIUM, 4), (LARGE, 2)], ids=["pieces", "large"])
def test_it_pauses_and_goes_on(client, hand, server, result, expected):
    pauses_and_goes_on(client, hand, result, expected)
    assert traces(server) == []


def test_with_the_documented_acl(server, make_fleet):
    server.raw.execute_command(*documented_acl().split())
    fleet = make_fleet(f"redis://clockout:hunter2@127.0.0.1:{server.port}/0")
    pauses_and_goes_on(fleet.client, ByHand(fleet.store, server.raw))


def test_without_info_it_does_not_pause(server, make_fleet):
    server.raw.execute_command(*documented_acl().split(), "-info")
    fleet = make_fleet(f"redis://clockout:hunter2@127.0.0.1:{server.port}/0")
    assert drain_when_full(fleet.client, ByHand(fleet.store, server.raw), MEDIUM)[1] == 10


def test_on_a_cluster_a_worker_goes_on_by_itself(cluster, make_fleet):
    fleet, raw = make_fleet(cluster.url), cluster.primary().raw
    run = fleet.client.start(mapped.bulky, 20)
    fleet.worker(app=mapped.__name__)
    fleet.sees("begin 0")
    raw.config_set("maxmemory", 1)
    fleet.open("bulk")
    wait_until(lambda: run.describe().progress["maps"][0]["under_way"] == 0)
    assert run.describe().progress["done"] == 4
    raw.config_set("maxmemory", 0)
    assert run.result(60) == 20


def test_a_small_map_ends(client, hand):
    assert drain_when_full(client, hand, "small")[1] == 10


def test_a_paused_map_goes_with_its_run(client, hand, server):
    run, _ = drain_when_full(client, hand, MEDIUM)
    run.terminate()
    assert (finish(hand), traces(server), room_timers(server.raw)) == ([], [], [])
