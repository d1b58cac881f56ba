"""Deploys of three builds in a random order, with real workers. `DEPLOY_SEEDS=50` tries more of them."""

import os
import random

import pytest

from clockout._fleet.schedules import plans
from tests.support.servers import wait_until

pytestmark = pytest.mark.slow

STEPS = 14


def produce(client, shop, expected, runs):
    code, basket = shop.code, shop.basket()
    arguments = dict(list({"to": "a", "lang": "de", "cc": "b"}.items())[: shop.version])
    expected[client.enqueue(code.mail, **arguments)] = arguments
    expected[client.enqueue(code.price, basket)] = dict(basket)
    if shop.version >= 2:
        expected[client.enqueue(code.text, "a")] = "a"
    if shop.version >= 3:
        expected[client.start(code.refund)] = "refunded"
    runs[client.start(code.order, basket)] = dict(basket), ["delivered", "paid"]


def schedules(fleet):
    return {it.name: it.rule.split()[1] for it in plans.read_all(fleet.store)}


def has_all(result, given):
    return result.items() >= given.items() if isinstance(given, dict) else result == given


@pytest.mark.parametrize("seed", range(int(os.environ.get("DEPLOY_SEEDS", 3))))
def test_nothing_fails_is_stranded_or_reverts(fleet, client, shop, seed):
    chance, shops = random.Random(seed), [shop(version) for version in (1, 2, 3)]
    live, released, expected, runs = {shops[0].worker(): 1}, 1, {}, {}
    for _ in range(STEPS):
        step = chance.choice(["release", "start", "stop", "restart", "roll back"])
        if step in ("stop", "restart") and live:
            version = live.pop(worker := chance.choice(list(live)))
            worker.term().exits()
        elif step == "roll back":
            for worker in [worker.term() for worker in live if live[worker] == released]:
                del live[worker.exits()]
            version = max(released - 1, 1)
        else:
            version = released = min(released + 1, 3) if step == "release" else released
            version = chance.randint(1, released) if step == "start" else version
        if step != "stop":
            live[shops[version - 1].worker()] = version
            newest = max(live.values())
            if version == newest:
                assert schedules(fleet) == {"tick": str(version)} | ({"only_in_1": "9"} if version == 1 else {})
            else:  # After a rollback, the schedules of a build that has left may be in force for a while.
                assert int(schedules(fleet)["tick"]) >= newest
        produce(client, chance.choice(shops), expected, runs)
        for run, (_, signals) in runs.items():
            if signals and chance.random() < 0.4:
                run.signal(signals.pop())

    shops[2].worker()
    for worker in [worker.term() for worker in live]:
        worker.exits()
    for run, (_, signals) in runs.items():
        for name in reversed(signals):
            run.signal(name)
    assert [(given, got) for it, given in expected.items() if not has_all(got := it.result(40), given)] == []
    for run, (basket, _) in runs.items():
        how, priced = run.result(40)
        is_patched = any(event.get("name") == "patch" for event in run.history())
        assert (how, has_all(priced, basket)) == ("fast" if is_patched else "post", True)
    wait_until(lambda: not any(it.parked for it in client.lists()))
    assert not any("stuck" in process.log for process in fleet.processes)
