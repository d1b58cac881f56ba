"""Any sequence of calls keeps the limits, the rates and the order, starts what may start, and leaks nothing."""

import contextlib
from collections import Counter
from dataclasses import dataclass

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from clockout import Activity, Limit, Rate, Refused
from clockout._app.definitions import definition_of
from clockout._fleet import heartbeat, membership, overview
from clockout._fleet.membership import Identity
from clockout._incidents import task_actions
from clockout._incidents.task_lists import TaskList
from clockout._runs import cancelling
from clockout._tasks import enqueueing, holdings, listing, polling
from clockout._values.failures import record
from tests.flow.conftest import flow_keys
from tests.support.repeating import Repeating
from tests.support.stored import KEYS, Timers

pytestmark = pytest.mark.slow

LIMITS = [Limit(2, name="all"), Limit(1, name="one"), Limit(1, by="tenant", name="each"), None]
RATES = [None, None, Rate(3, per=600, name="all"), Rate(2, per=600, by="tenant", name="each")]
KINDS = st.fixed_dictionaries(
    {
        "priority": st.sampled_from([0, 0, 5, -5]),
        "fair_by": st.sampled_from(["tenant", "tenant", None]),
        "limit": st.sampled_from(LIMITS),
        "rate": st.sampled_from(RATES),
    }
)
OUTCOMES = ("completed", "completed", "failed", "retried", "delayed", "handed_back", "postponed")
workers = st.sampled_from("ab")


@dataclass
class Task:
    kind: dict
    tenant: str
    task_list: str
    state: str = "waiting"
    # Its place among those that have never left the line.
    order: int | None = None
    is_cancelled: bool = False

    def gate(self, option):
        return (given := self.kind[option]) and (option, given.name, given.by and self.tenant)

    @property
    def lane(self):
        fair_key = self.kind["fair_by"] and self.tenant
        return self.task_list, self.kind["priority"], fair_key, self.gate("limit"), self.gate("rate")


def chosen(store, id):
    return [task_actions.Chosen(it.id, it.status) for it in listing.stored_tasks(store, [id])]


class Machine(RuleBasedStateMachine):
    def __init__(self, server, lists):
        super().__init__()
        self.raw, self.lists = server.raw, lists
        self.raw.flushall()
        self.store = Repeating(server.url)
        self.who = {name: Identity(name, 600, name, task_lists=lists, processes=1) for name in "ab"}
        for who in self.who.values():
            membership.join(self.store, who)
        self.tasks, self.paused = {}, set()
        # The claims on the workers' books, each of which has its permit whatever has become of its task.
        self.held = {}
        self.starts, self.holds = Counter(), set()

    def teardown(self):
        for name in self.who:
            self.a_child_dies(name)
        for name in self.lists:
            self.pause(name, paused=False)
            self.purge(name)
        self.time_passes()
        self.claim_all()
        assert flow_keys(self.raw) == []
        self.store.close()

    def poller(self, name):
        return polling.TaskPoller(self.store, self.who[name].incarnation, "0", polling.PollerRole.ONE_SLOT)

    def may_start(self, task):
        limit, rate = task.gate("limit"), task.gate("rate")
        running = sum(self.tasks[claim.id].gate("limit") == limit for _, claim in self.held.values())
        return (
            task.state == "waiting"
            and task.task_list not in self.paused
            and not (limit and running >= task.kind["limit"].count)
            and not (rate and (self.starts[rate] >= task.kind["rate"].count or rate in self.holds))
        )

    @initialize(kinds=st.lists(KINDS, min_size=1, max_size=3), repeats=st.booleans())
    def choose(self, kinds, repeats):
        self.kinds, self.store.repeats = kinds, repeats

    @rule(data=st.data(), tenants=st.text("xyz", min_size=1, max_size=5))
    def enqueue(self, data, tenants):
        kind, task_list = data.draw(st.sampled_from(self.kinds)), data.draw(st.sampled_from(self.lists))
        target = definition_of(Activity.named("x").options(task_list=task_list, schedule_to_close=900, **kind))
        for tenant in tenants:
            id, call = f"t{len(self.tasks)}", target.prepare((), {"tenant": tenant})
            enqueueing.enqueue(
                self.store,
                enqueueing.task_spec("x", call.options),
                [enqueueing.TaskData(id, call.data, enqueueing.placement_of(call))],
            )
            self.tasks[id] = Task(kind, tenant, task_list, order=len(self.tasks))

    @rule(name=workers, want=st.integers(1, 4), data=st.data())
    def claim(self, name, want, data):
        self.take(name, [], want, data.draw(st.sampled_from(self.lists)))

    def take(self, name, settlements, want, task_list):
        claimed = self.poller(name).settle_and_claim(settlements, want, [task_list])
        for claim in claimed:
            task = self.tasks[claim.id]
            assert self.may_start(task)
            ahead = [it for it in self.tasks.values() if it.lane == task.lane and it.state == "waiting"]
            assert task.order is None or all(it.order is None or it.order >= task.order for it in ahead)
            if len(self.lists) == 1:
                assert not [it for it in self.tasks.values() if self.may_start(it) and it.lane[1] > task.lane[1]]
            task.state, task.order = "running", None
            self.held[claim.id] = (name, claim)
            self.starts[task.gate("rate")] += 1
        if len(claimed) < want and len(self.lists) == 1:
            assert not any(map(self.may_start, self.tasks.values()))
        return len(claimed)

    @rule()
    def claim_all(self):
        """A gate that several lists share may wait a moment for one of them."""
        for _ in range(len(self.tasks) + 1):
            for key in self.raw.scan_iter(KEYS.hold + "L*"):
                self.raw.delete(key)
            self.fire("pool")
            for task_list in self.lists:
                self.take("a", [], 50, task_list)
            if not any(map(self.may_start, self.tasks.values())):
                return
        pytest.fail("a task that may start does not")

    @precondition(lambda self: self.tasks)
    @rule(which=st.integers(0, 20), outcome=st.sampled_from(OUTCOMES), want=st.integers(0, 2))
    def settle(self, which, outcome, want):
        """Which list gets a shared gate depends on the clock, so nothing that is drawn may depend on who holds what."""
        if not self.held:
            return
        name, claim = self.held.pop(sorted(self.held)[which % len(self.held)])
        task = self.tasks[claim.id]
        settlement, state = {
            "completed": (claim.completed(b"1", 0), "ended"),
            "failed": (claim.failed(record("E", "m")), "ended"),
            "retried": (claim.retried(record("E", "m"), 0, 0), "waiting"),
            "delayed": (claim.retried(record("E", "m"), 600, 0), "delayed"),
            "handed_back": (claim.handed_back(), "waiting"),
            "postponed": (claim.postponed(600, 0), "delayed"),
        }[outcome]
        if task.state == "running":
            task.state = "ended" if task.is_cancelled else state
            if outcome == "postponed" and not task.is_cancelled:
                self.holds.add(task.gate("rate"))
        self.take(name, [settlement], want, claim.task_list)

    @rule(name=workers)
    def a_child_dies(self, name):
        holdings.release(self.store, self.who[name].incarnation, "0", crashed=False, timed_out={})
        self.give_up_all(name)

    @rule(name=workers)
    def a_worker_dies(self, name):
        self.raw.zadd(KEYS.leases, {self.who[name].incarnation: 1})
        self.raw.hset(KEYS.fleet, mapping={"outage": 0, "pulse": 2**50})
        heartbeat.upkeep(self.store, 600)
        self.give_up_all(name)
        membership.join(self.store, self.who[name])

    def give_up_all(self, name):
        for id in [id for id, (holder, _) in self.held.items() if holder == name]:
            del self.held[id]
            if (task := self.tasks[id]).state == "running":
                task.state = "ended" if task.is_cancelled else "waiting"

    @precondition(lambda self: self.tasks)
    @rule(data=st.data(), how=st.sampled_from(["cancel", "time out", "delete"]))
    def end(self, data, how):
        task = self.tasks[id := data.draw(st.sampled_from(sorted(self.tasks)))]
        if how == "cancel":
            with contextlib.suppress(Refused):
                cancelling.cancel(self.store, id)
        elif how == "time out":
            self.fire(f"close {id}", is_whole_name=True)
        else:
            list(task_actions.mend(self.store, task_actions.Action.DELETE, chosen(self.store, id), 2**60))
        task.is_cancelled = True
        if how != "cancel" or task.state != "running":
            task.state = "ended"

    @rule()
    def time_passes(self):
        for key in [*self.raw.scan_iter(KEYS.starts + "*"), *self.raw.scan_iter(KEYS.hold + "*")]:
            self.raw.delete(key)
        self.starts, self.holds = Counter(), set()
        self.fire("due")
        self.fire("pool")
        for task in self.tasks.values():
            task.state = "waiting" if task.state == "delayed" else task.state

    def fire(self, name, *, is_whole_name=False):
        (Timers(self.raw).set if is_whole_name else Timers(self.raw).make_due)(name)
        heartbeat.upkeep(self.store, 600)

    @rule(data=st.data(), paused=st.sampled_from([True, False, False]))
    def steer(self, data, paused):
        self.pause(data.draw(st.sampled_from(self.lists)), paused=paused)

    def pause(self, name, *, paused):
        (TaskList.pause if paused else TaskList.resume)(TaskList(self.store, name))
        (self.paused.add if paused else self.paused.discard)(name)

    def purge(self, name):
        waiting = [it for it in self.tasks.values() if it.task_list == name and it.state in ("waiting", "delayed")]
        assert TaskList(self.store, name).plan_purge().run() == len(waiting)
        for task in waiting:
            task.state = "ended"

    @invariant()
    def each_claim_has_its_permit_and_there_are_no_others(self):
        limited = {
            f"{id}:{claim.token}".encode() for id, (_, claim) in self.held.items() if self.tasks[id].kind["limit"]
        }
        assert set(self.raw.hkeys(KEYS.permit_holders)) == limited
        assert {it for key in self.raw.scan_iter(KEYS.permits + "*") for it in self.raw.smembers(key)} == limited

    @invariant()
    def a_gate_that_is_open_keeps_no_lane_waiting_for_a_timer(self):
        """Either the lane is ready, or another that has one of its gates is, whose turn will wake it."""
        if len(self.lists) == 1 and any(map(self.may_start, self.tasks.values())):
            assert self.raw.exists(KEYS.ready + self.lists[0], KEYS.task_list + self.lists[0])

    @invariant()
    def the_counts_are_those_of_the_lanes(self):
        for it in overview.task_lists(self.store, (), self.lists):
            lanes = self.raw.hgetall(KEYS.lanes + it.name)
            sizes = {lane: self.raw.zcard(f"{KEYS.lane}{lane.decode()} {it.name}") for lane in lanes}
            pools = Counter()
            for lane, place in lanes.items():
                pools[place] += 0 if place.isdigit() else sizes[lane]
            assert all(sizes.values())
            assert +pools == dict(self.raw.zrange(KEYS.blocked + it.name, 0, -1, withscores=True))
            assert it.queued + it.blocked == sum(sizes.values()) + self.raw.llen(KEYS.task_list + it.name)
            assert 0 <= it.startable <= it.queued


@pytest.mark.parametrize("lists", [["one"], ["one", "another"]], ids=["one list", "two lists"])
def test_flow_control_keeps_its_promises(server, lists):
    run_state_machine_as_test(
        lambda: Machine(server, lists), settings=settings(max_examples=50, stateful_step_count=40)
    )
