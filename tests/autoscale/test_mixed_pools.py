"""Work that several pools at zero could do wakes one of them."""

import json
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from clockout import Refused
from clockout._app.app import registry_of
from clockout._fleet import build_profile, outboxes
from clockout._fleet.autoscale import leadership, scale_from_zero, waking
from clockout._fleet.autoscale.memory import Memory, Serves
from clockout._fleet.autoscale.places import Places
from clockout._fleet.autoscale.scale_from_zero import Lateness
from clockout._fleet.autoscale.waking import Candidate, Waking, Work
from tests.autoscale import pipeline
from tests.support import stored
from tests.support.machines import set_field
from tests.support.servers import wait_until
from tests.support.stored import KEYS, Timers

pytestmark = pytest.mark.slow

APP = "tests.autoscale.pipeline"
AT_REST, WOKEN = [(0, -1)], [(0, -1), (1, 1)]


@pytest.fixture(autouse=True)
def no_time_to_appear(monkeypatch):
    monkeypatch.setattr(waking, "TIME_TO_APPEAR", 0)


@pytest.fixture
def pools(fleet, autoscale):
    """The autoscalers of pools `a` and `b`, each of which has seen one worker and retired it."""

    def rest(devices="", both_serve=(), before_rest=lambda: None, apps=(APP, APP), **options_of_a):
        flags = {name: (name, *both_serve, "--label", f"pool={name}") for name in "ab"}
        workers = [fleet.launch(*flags[name], name=name, app=app) for name, app in zip("ab", apps, strict=True)]
        for worker in workers:
            worker.says("ready on")
        for name in devices:
            set_field(fleet, name, devices="0,1")
        before_rest()
        scalers = {"a": autoscale(labels={"pool": "a"}, **options_of_a), "b": autoscale(labels={"pool": "b"})}
        wait_until(lambda: all(it.steps for it in scalers.values()))
        return scalers

    return rest


def wakes_only(scalers, name):
    wait_until(lambda: any(it.steps != AT_REST for it in scalers.values()))
    scalers[name].looks(20)
    assert {key: it.steps for key, it in scalers.items() if it.steps != AT_REST} == {name: WOKEN}


@pytest.mark.parametrize("name", "ab")
def test_a_decision_wakes_the_pool_of_its_workflows_first_activity(client, pools, name):
    scalers = pools()
    client.start(f"{name}_first")
    wakes_only(scalers, name)


def test_a_pool_with_devices_is_woken_by_its_task_and_not_by_the_decision_before_it(fleet, client, pools):
    scalers = pools(devices="a")
    client.start(pipeline.a_first)
    wakes_only(scalers, "b")
    fleet.worker("b", "--label", "pool=b", app=APP)
    wait_until(lambda: scalers["a"].steps == WOKEN)
    assert "1 task waiting" in scalers["a"].decisions[-1].reason


def test_where_every_pool_has_devices_one_is_woken(client, pools):
    scalers = pools(devices="ab")
    client.start(pipeline.b_first)
    wakes_only(scalers, "b")


def test_a_workflow_that_only_the_pool_with_devices_has_wakes_that_pool(client, pools):
    scalers = pools(devices="a", apps=(APP, "tests.support.app"))
    client.start(pipeline.a_first)
    wakes_only(scalers, "a")


def test_so_it_does_after_a_live_worker_has_found_that_it_lacks_the_workflow(fleet, client, autoscale):
    fleet.worker("a", app=APP, name="a")
    scaler = autoscale(task_list="a")
    scaler.runs("0 -1")
    fleet.worker("default")
    client.start(pipeline.a_first)
    scaler.runs("0 -1", "1 1")


@pytest.mark.parametrize("cause", ["timer", "query"])
def test_a_timer_or_a_query_wakes_one_pool(fleet, client, server, pools, cause):
    run = client.start(pipeline.waits)

    def timers():
        return [it for it in Timers(server.raw).all() if it.startswith("timer ")]

    scalers = pools(devices="a", before_rest=lambda: wait_until(timers))
    with ThreadPoolExecutor() as thread:
        if cause == "timer":
            Timers(server.raw).set(*timers())
            done = thread.submit(run.result, 60)
        else:
            done = thread.submit(run.query, "ping", timeout=60)
        wakes_only(scalers, "b")
        fleet.worker("b", app=APP)
        assert done.result() == {"timer": None, "query": "pong"}[cause]


def test_a_task_on_a_list_of_both_pools_wakes_one_until_it_is_parked(fleet, server, pools):
    scalers = pools(devices="a", both_serve=["default"], wait=3600)
    stored.enqueue(fleet.store, ["lost"], "unknown")
    wakes_only(scalers, "b")
    fleet.worker("default", "--label", "pool=b", app=APP)
    wait_until(lambda: scalers["a"].steps == WOKEN)


def test_a_parked_task_of_one_pools_list_never_wakes_the_other(fleet, client, pools, monkeypatch):
    stored.enqueue(fleet.store, ["lost"], "unknown", task_list="b")
    scalers = pools(before_rest=lambda: wait_until(lambda: any(it.parked for it in client.lists())))
    monkeypatch.setattr(scale_from_zero, "FIRST_TRY_AFTER", 0)
    wakes_only(scalers, "b")


def test_an_outbox_wakes_one_pool(fleet, pools):
    scalers = pools(devices="a")
    report = b'{"label": "a table"}'
    outboxes.check_in(fleet.store, outbox="o", relay="r", lease=0, takes_over=True, deleted=[], report=report)
    wakes_only(scalers, "b")


def test_another_pool_takes_over_from_an_autoscaler_that_has_gone(client, pools):
    scalers = pools(devices="a")
    client.start(pipeline.b_first)
    wakes_only(scalers, "b")
    scalers["b"].stop()
    wait_until(lambda: scalers["a"].steps == WOKEN)


def test_another_pool_takes_over_if_the_machine_never_comes(client, pools, monkeypatch):
    scalers, after = pools(devices="b"), Lateness.after
    client.start(pipeline.a_first)
    wakes_only(scalers, "a")
    monkeypatch.setattr(Lateness, "after", lambda self, goal, *rest: after(self, replace(goal, boot_timeout=0), *rest))
    wait_until(lambda: scalers["b"].steps == WOKEN)


def test_a_query_that_no_worker_comes_for_is_refused_at_its_timeout(client, autoscale):
    run = client.start(pipeline.waits)
    autoscale().runs("1 1")
    with pytest.raises(Refused, match="no worker that can answer"):
        run.query("ping", timeout=0.5)


def test_a_worker_publishes_that_its_app_has_an_outbox(fleet, autoscale):
    source = "from clockout import App\nfrom clockout.outbox import Outbox\nimport sqlalchemy\napp = App()\n"
    source += "box = Outbox(sqlalchemy.create_engine('sqlite:///box.db'))\nbox.create_table()\napp.outbox(box)"
    fleet.worker("a", app=fleet.write("boxed", source))
    autoscale(min=1).looks()
    pool = leadership.pool_id("{}")
    assert wait_until(lambda: Memory.load(leadership.memory(fleet.store, pool))).serves.outbox_apps == {"boxed"}


def test_a_profile_has_the_list_of_the_first_activity_that_each_workflow_names():
    assert json.loads(build_profile.ability_of(registry_of(pipeline.app)).version)["first_lists"] == {
        "a_first": "a",
        "b_first": "b",
        "by_name": "b",
        "through_a_helper": "b",
        "in_a_handler": "b",
        "waits": "",
    }


DECISION, OUTBOX = Work("decision", "default", "flow"), Work("outbox", "shop")
SERVES = Serves(
    frozenset("a"), frozenset(["default"]), False, first_lists={"flow": ""}, outbox_apps=frozenset(["shop"])
)
PLAIN, DEVICES = Memory(serves=SERVES), Memory(serves=replace(SERVES, has_only_devices=True))
BOOTING = replace(DEVICES, places=Places(booting=(1,)))


@pytest.mark.parametrize(
    ("work", "first", "second"),
    [
        pytest.param(DECISION, PLAIN, Memory(), id="known before unseen"),
        pytest.param(DECISION, Memory(), DEVICES, id="unseen before devices"),
        pytest.param(DECISION, BOOTING, PLAIN, id="already booting"),
        pytest.param(DECISION, DEVICES, replace(PLAIN, lateness=Lateness(0, math.inf)), id="late"),
        pytest.param(OUTBOX, PLAIN, BOOTING, id="an outbox stays off a pool that is passing through"),
        pytest.param(OUTBOX, replace(DEVICES, minimum=1), PLAIN, id="a pool that is always up"),
    ],
)
def test_pools_are_ranked_by_what_is_known_of_them_before_their_names(work, first, second):
    assert Candidate('{"host": "z"}', first).rank(work, 10) < Candidate('{"host": "a"}', second).rank(work, 10)


def alone(fleet, host, memory, is_dry_run=False):
    """A pool's part, as it is before its autoscaler has heard of any other."""
    part = Waking(fleet.store, json.dumps({"host": host}), is_dry_run=is_dry_run)
    part.review(memory, 0, [], is_awake=False)
    return part


def test_of_two_that_each_rank_themselves_first_one_gets_the_claim(fleet, monkeypatch):
    monkeypatch.setattr(leadership, "LEASE", 600)
    first, second = alone(fleet, "x", PLAIN), alone(fleet, "y", PLAIN)
    assert [it.is_ours(DECISION) for it in (first, second, first, second)] == [True, False, True, False]


def test_a_dry_run_takes_no_claim(fleet, server):
    assert (alone(fleet, "x", PLAIN, is_dry_run=True).is_ours(DECISION), server.raw.keys(KEYS.waking + "*")) == (
        True,
        [],
    )


def test_a_pool_with_devices_whose_autoscaler_starts_first_waits_for_others_and_then_goes_alone(fleet, monkeypatch):
    part = alone(fleet, "x", DEVICES)
    monkeypatch.setattr(waking, "TIME_TO_APPEAR", 600)
    assert not part.is_ours(DECISION)
    monkeypatch.setattr(waking, "TIME_TO_APPEAR", 0)
    assert part.is_ours(DECISION)
