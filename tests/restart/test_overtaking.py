"""A shutdown or a TERM wins over a restart, at every stage."""

import pytest

from tests.restart.site import GAP, outcomes
from tests.support.fleet import get, is_alive
from tests.support.servers import free_port, wait_until

pytestmark = pytest.mark.slow


def test_a_term_ends_the_trial(fleet, client, site):
    worker = site.worker()
    site.deploy("v2", "note('trial'); wait_at('never')")
    id = client.restart(all=True, wait=False).id
    trial = fleet.sees("trial")["pid"]
    worker.term().exits()
    wait_until(lambda: not is_alive(trial))
    assert (outcomes(client.restart(id=id)), fleet.events("exit")) == ({"w1": "skipped"}, ["exit v1 signal"])


@pytest.mark.parametrize("reason", ["signal", "shutdown"])
def test_a_stop_in_mid_drain_wins(fleet, client, site, reason):
    worker = site.worker()
    handle = client.enqueue("hold", key="a")
    fleet.sees("begin a")
    site.deploy("v2")
    id = client.restart(all=True, wait=False).id
    worker.says("stopping (restart)")
    worker.term() if reason == "signal" else client.shutdown(1, wait=False)
    assert outcomes(client.restart(id=id)) == {"w1": "skipped"}
    fleet.open("a")
    worker.exits()
    assert (handle.result(1), fleet.events()[-2:]) == ("v1", ["end v1", f"exit v1 {reason}"])


@pytest.mark.parametrize("when", ["before the exec", "in the import"])
def test_a_term_in_the_gap_is_kept_for_the_new_code(fleet, client, site, when):
    if when == "before the exec":
        site.deploy("v1", "import atexit; atexit.register(lambda: (note('gap'), wait_at('gap')))")
    worker = site.worker()
    site.deploy("v2", GAP if when == "in the import" else "")
    id = client.restart(all=True, wait=False).id
    fleet.sees("gap")
    worker.term()
    fleet.open("gap")
    worker.exits()
    assert fleet.events() == ["start v1", "end v1", "gap", "exit v2 signal"]
    assert (outcomes(client.restart(id=id)), client.workers()) == ({"w1": "skipped"}, [])


def test_in_the_gap_a_worker_is_healthy_holds_its_host_and_can_be_retired(fleet, client, site):
    port, flags = free_port(), ("--host", "h", "--host-hook", "touch off", "--lease", 2)
    worker, _ = site.worker(*flags, "--http", port), site.worker(*flags)
    site.deploy("v2", GAP)
    client.restart(workers=["w1"], wait=False)
    fleet.sees("gap")
    assert (get(port, "/healthz"), get(port, "/readyz")) == ((200, "ok\n"), (503, "starting\n"))
    (sibling,) = client.shutdown(workers=["w2"]).workers
    assert sibling.hooks[-1].detail == "w1 is still on this host"

    id = client.shutdown(to=0, wait=False).id
    asked = fleet.store.clock()
    wait_until(lambda: fleet.store.clock() > asked + 2.5, what="the lease, in which an order is to be accepted")
    starter = fleet.background("shutdown", "--id", id).says("retiring w1")
    fleet.open("gap")
    assert "drained" in starter.exits().log
    worker.exits()
    assert (fleet.folder / "off").exists()


def test_a_shutdown_that_overtakes_a_restart_counts_only_what_it_waited_for(fleet, client, site):
    worker = site.worker("--concurrency", 2)
    first, _ = client.enqueue_many("hold", [{"key": key} for key in "ab"])
    wait_until(lambda: len(fleet.events("begin")) == 2)
    client.restart(all=True, wait=False)
    worker.says("stopping (restart)")
    fleet.open("a")
    first.result(30)
    id = client.shutdown(1, wait=False).id
    fleet.open("b")
    assert client.shutdown(id=id).workers[0].tasks_finished == 1
