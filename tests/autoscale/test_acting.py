"""An autoscaler beside real workers: what it asks of its command, and when it keeps still."""

import asyncio
import threading

import pytest

from clockout import AsyncClient, InvalidInput
from clockout._fleet.autoscale import cautions, leadership, policy
from clockout._fleet.autoscale.goal import ScalingDecision
from tests.support import app
from tests.support.fleet import is_alive
from tests.support.servers import wait_until
from tests.support.stored import KEYS


def test_it_grows_for_a_task_and_tells_the_platform_after_the_worker_has_retired(fleet, client, autoscale):
    scaler = autoscale()
    task = client.enqueue(app.hold, "a")
    scaler.runs("1 1")
    worker = fleet.worker("--exit-hook", "echo hook >> scaled")
    fleet.sees("begin a")
    scaler.looks()
    assert fleet.states() == {"w1": "busy"}
    fleet.open("a")
    scaler.runs("1 1", "hook", "0 -1")
    worker.exits()
    assert task.result(5) == "w1"
    assert [(it.action, it.workers, it.change) for it in scaler.decisions] == [
        ("grow", 1, 1),
        ("retire", 0, -1),
        ("shrink", 0, -1),
    ]
    assert client.autoscale_history() == scaler.decisions
    assert client.run(scaler.decisions[1].request).result(10)["workers"][0]["outcome"] == "drained"


def two_busy_workers(fleet, client):
    """Each has three of its four slots free, so one is spare."""
    for key in "ab":
        fleet.worker("--concurrency", 4, "--shutdown-timeout", 0, "--cancel-timeout", 0.1, name=key)
        client.enqueue(app.hold, key)
        fleet.sees(f"begin {key}")
        client.quiet(workers=[key])
    client.resume(all=True)


def draining(fleet):
    return wait_until(lambda: [name for name, state in fleet.states().items() if state == "draining"])[0]


def test_a_long_task_drains_in_peace_while_the_fleet_grows_past_it(fleet, client, autoscale):
    two_busy_workers(fleet, client)
    scaler = autoscale(max=3, wait=0.2)
    leaving = draining(fleet)
    scaler.looks()
    assert scaler.commands == []
    client.enqueue_many(app.hold, [{"key": "more"}] * 20)
    scaler.runs("3 1")
    fleet.worker("--concurrency", 4)
    fleet.open(leaving)
    scaler.runs("3 1", "2 -1", "3 1")
    assert fleet.events().count(f"begin {leaving}") == fleet.events().count(f"end {leaving}") == 1


def test_the_next_autoscaler_tells_the_platform_of_a_retirement_that_outlived_the_last(fleet, client, autoscale):
    two_busy_workers(fleet, client)
    first = autoscale()
    leaving = draining(fleet)
    first.stop()
    fleet.open(leaving)
    wait_until(lambda: leaving not in fleet.states())
    autoscale().runs("1 -1")


def test_of_two_one_acts_and_the_other_takes_over_its_boots(autoscale):
    first = autoscale(min=2)
    first.runs("2 2")
    second = autoscale(min=3)
    second.looks(10)
    assert second.decisions == []
    first.stop()
    second.runs("2 2", "3 1")


def test_a_leader_that_has_been_replaced_in_mid_turn_does_not_act(fleet, server, autoscale, monkeypatch):
    decide = policy.decide

    def frozen_meanwhile(*given, **others):
        for key in server.raw.keys(KEYS.autoscaler + "*"):
            server.raw.hset(key, "leader", "another")
        return decide(*given, **others)

    monkeypatch.setattr(policy, "decide", frozen_meanwhile)
    scaler = autoscale(min=1)
    scaler.looks()
    assert (scaler.commands, scaler.decisions, fleet.client.autoscale_history()) == ([], [], [])


def test_a_dry_run_says_each_step_once_and_writes_nothing(client, server, autoscale):
    client.enqueue(app.add, 1)
    client.enqueue(app.add.options(delay=0.001), 1)
    before = server.raw.info()["rdb_changes_since_last_save"]
    scaler = autoscale(dry_run=True)
    scaler.looks(10)
    assert [(it.action, it.workers, it.dry_run) for it in scaler.decisions] == [("grow", 1, True)]
    assert (scaler.commands, server.raw.info()["rdb_changes_since_last_save"]) == ([], before)


def test_a_command_that_fails_backs_off_and_its_workers_are_not_waited_for(fleet, autoscale):
    scaler = autoscale(min=1, scale=f"test -e {fleet.folder}/tried || {{ touch {fleet.folder}/tried; exit 7; }}")
    wait_until(lambda: len(scaler.decisions) == 3)
    _, failed, again = scaler.decisions
    assert (failed.action, again.action, again.workers, again.change) == ("failed", "grow", 1, 1)
    assert "exited with status 7" in failed.reason
    assert (again.time - failed.time).total_seconds() > 1.9


def test_doctor_reports_a_command_that_fails_and_a_restart_ends_its_backoff(fleet, client, autoscale, monkeypatch):
    monkeypatch.setattr("clockout._fleet.autoscale.scaler._FIRST_BACKOFF", 60)
    scaler = autoscale(min=1, scale="exit 7")
    wait_until(lambda: len(client.autoscale_history()) == 2)
    assert "its scale command exited with status 7" in fleet.starter("doctor", status=1).stdout
    client.restart(all=True)
    wait_until(lambda: len(scaler.decisions) > 2)


def test_a_worker_whose_import_outlasts_the_boot_timeout_exits(fleet, autoscale):
    autoscale(min=1, boot_timeout=1, scale=f"echo $CLOCKOUT_BOOT_TIMEOUT >> {fleet.folder}/scaled").looks()
    limit = wait_until((fleet.folder / "scaled").read_text).split()[0]
    fleet.fresh = True
    worker = fleet.launch(
        app=fleet.write("hangs", "import time\ntime.sleep(600)"), env={"CLOCKOUT_BOOT_TIMEOUT": limit}
    )
    assert "not imported within 1s" in worker.exits(1).log
    assert "hangs.py:2" in worker.log


def test_a_command_that_hangs_is_stopped(fleet, autoscale, monkeypatch):
    monkeypatch.setattr("clockout._fleet.autoscale.scaler._COMMAND_TIMEOUT", 1)
    scaler = autoscale(min=1, scale=f"sleep 100 & echo $! > {fleet.folder}/pid; wait")
    wait_until(lambda: len(scaler.decisions) >= 2)
    assert "was stopped after" in scaler.decisions[1].reason
    wait_until(lambda: not is_alive(int((fleet.folder / "pid").read_text())))


def test_it_does_nothing_in_an_outage_and_goes_on_afterwards(client, proxy, autoscale, caplog):
    scaler = autoscale(url=proxy.url)
    scaler.looks()
    proxy.cut(refuse=True)
    wait_until(lambda: "doing nothing" in caplog.text)
    client.enqueue(app.add, 1)
    assert scaler.commands == []
    proxy.cut(refuse=False)
    scaler.runs("1 1")


def test_a_worker_whose_lease_ended_in_an_outage_stays_in_the_total(server, hand, autoscale):
    server.raw.zadd(KEYS.leases, {hand.who.incarnation: 1})
    server.raw.hset(KEYS.worker + hand.who.incarnation, "until", 1)
    autoscale(min=2).runs("2 1")


def test_a_worker_that_is_restarting_is_not_replaced(fleet, client, autoscale):
    fleet.worker()
    client.enqueue(app.hold, "a")
    fleet.sees("begin a")
    scaler, roll = autoscale(min=1), fleet.background("restart", "--all")
    wait_until(lambda: scaler.looks(1).members[0].state == "restarting")
    fleet.open("a")
    roll.exits()
    scaler.looks()
    assert scaler.decisions == []


def test_stored_decisions_are_bounded_and_every_key_expires(fleet, server, autoscale, monkeypatch):
    monkeypatch.setattr(leadership, "DECISIONS_KEPT", 2)
    scaler = autoscale(min=1, boot_timeout=0.1, scale="true")
    wait_until(lambda: len(scaler.decisions) >= 3)
    scaler.stop()
    assert fleet.client.autoscale_history() == scaler.decisions[-2:]
    assert [key for key in server.key_names() if server.raw.ttl(key) == -1] == [KEYS.clock, KEYS.format]


def test_the_command_follows_a_link_that_has_moved(fleet, client, autoscale, monkeypatch):
    current = fleet.folder / "current"
    for version in ("v1", "v2"):
        (fleet.folder / version).mkdir()
    current.symlink_to("v1")
    monkeypatch.chdir(current)
    monkeypatch.setenv("PWD", str(current))
    scaler = autoscale(scale=f'echo "$PWD $(pwd -P)" >> {fleet.folder}/scaled')
    scaler.looks()
    current.unlink()
    current.symlink_to("v2")
    client.enqueue(app.add, 1)
    scaler.runs(f"{current} {fleet.folder}/v2")


def test_a_worker_that_misses_the_filters_is_named(fleet, autoscale, caplog, monkeypatch):
    autoscale(min=1, labels={"pool": "a"}).runs("1 1")
    fleet.worker(name="unlabelled")
    monkeypatch.setattr(cautions, "_LEAST_TIME_TO_BOOT", 0)
    wait_until(lambda: 'unlabelled joined, and did not pass the filters {"labels": {"pool": "a"}}' in caplog.text)


def test_filters_that_overlap_draw_a_warning(fleet, autoscale, caplog):
    fleet.worker("--label", "pool=a", name="both")
    autoscale(min=1).looks()
    autoscale(min=1, labels={"pool": "a"})
    wait_until(lambda: "worker both also belongs to an autoscaler with the filters {}" in caplog.text)


def test_a_callback_that_raises_does_not_stop_it(client, caplog):
    stop = threading.Event()

    def raising(decision):
        if decision.action == "shrink":
            stop.set()
        raise KeyError("mistake")

    client.autoscale(min=1, max=1, wait=1, boot_timeout=0.1, scale="true", on_decision=raising, stop=stop)
    assert caplog.text.count("KeyError: 'mistake'") == 2


@pytest.mark.parametrize("is_async", [False, True])
def test_the_async_twin_runs_until_it_is_cancelled_and_then_gives_up_the_lead(fleet, server, is_async):
    async def main():
        client, decisions = AsyncClient(fleet.url), []

        async def note(decision):
            decisions.append(decision)

        on_decision = note if is_async else decisions.append
        running = asyncio.create_task(client.autoscale(min=1, max=1, wait=1, scale="true", on_decision=on_decision))
        while not decisions and not running.done():
            await asyncio.sleep(0.01)
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        assert await client.autoscale_history() == decisions
        return decisions

    assert list(map(type, asyncio.run(main()))) == [ScalingDecision]
    (key,) = server.raw.keys(KEYS.autoscaler + "*")
    assert int(server.raw.hget(key, "until")) <= 1000 * fleet.store.clock()


@pytest.mark.parametrize(
    ("given", "says"),
    [
        ({"min": 3}, "min=3 is more than max=2"),
        ({"max": 0}, "max= must be a whole number from 1"),
        ({"min": True}, "min= must be a whole number from 0"),
        ({"wait": 0}, "wait must be more than zero"),
        ({"scale": None}, "give scale="),
        ({"scale": ["ls"]}, "must be a shell command"),
        ({"stop": True}, "stop must be a threading.Event"),
        ({"on_decision": asyncio.sleep}, "only AsyncClient awaits one"),
        ({"task_list": "a,b"}, "cannot hold a comma"),
    ],
)
def test_bad_input_is_refused(client, given, says):
    with pytest.raises(InvalidInput, match=says):
        client.autoscale(**{"max": 2, "wait": 1, "scale": "true", **given})
