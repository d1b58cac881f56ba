"""Any sequence of calls keeps each key's order and each batch's size, tells every ending once, and leaks nothing."""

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

from clockout import Batch, Limit, Refused
from clockout._app.definitions import Definition
from clockout._app.options import TaskOptions
from clockout._fleet import heartbeat, membership, overview
from clockout._fleet.membership import Identity
from clockout._incidents import task_actions
from clockout._runs import cancelling
from clockout._tasks import enqueueing, holdings, polling
from clockout._values.failures import record
from tests.flow.conftest import flow_keys
from tests.flow.test_machine import chosen
from tests.support.repeating import Repeating
from tests.support.stored import KEYS, Timers

pytestmark = pytest.mark.slow

SIZE = 3
KINDS = st.fixed_dictionaries(
    {
        "ordered_by": st.sampled_from(["key", "key", None]),
        "batch": st.sampled_from([None, Batch(SIZE, wait=0), Batch(SIZE, wait=600)]),
        "limit": st.sampled_from([None, None, Limit(2)]),
        "priority": st.sampled_from([0, 0, 5]),
        "delay": st.sampled_from([None, None, None, 600]),
    }
)
OUTCOMES = ("completed", "completed", "failed", "retried", "delayed", "handed_back", "split")


@dataclass
class Task:
    kind: dict
    # None, if it has no order.
    key: str | None
    state: str = "waiting"
    is_cancelled: bool = False
    batch_size: int = SIZE


class Machine(RuleBasedStateMachine):
    def __init__(self, server):
        super().__init__()
        self.raw = server.raw
        self.raw.flushall()
        self.raw.hset(KEYS.hooks, "activity x", "hooks\nhook")
        self.store = Repeating(server.url)
        self.who = Identity("a", 600, "a", task_lists=["default"], processes=1)
        membership.join(self.store, self.who)
        # In the order of their enqueueing. `held` has the claims of each slot.
        self.tasks, self.held, self.endings = {}, [], Counter()

    def teardown(self):
        """Whatever has happened, all that is left can be run."""
        self.a_child_dies()
        for _ in range(len(self.tasks) + 1):
            self.time_passes()
            self.take([], 50)
            while self.held:
                self.settle(0, ["completed"], 0)
        assert [id for id, task in self.tasks.items() if task.state == "waiting"] == []
        hooks = self.poller().settle_and_claim([], 200, ["hooks"])
        assert Counter(claim.arguments[1]["id"] for claim in hooks) == self.endings
        assert flow_keys(self.raw) == []
        self.store.close()

    def poller(self):
        return polling.TaskPoller(self.store, self.who.incarnation, "0", polling.PollerRole.ONE_SLOT)

    def end_as(self, id, state):
        self.tasks[id].state = state
        self.endings[id] += 1

    @initialize(kinds=st.lists(KINDS, min_size=1, max_size=3), repeats=st.booleans())
    def choose(self, kinds, repeats):
        self.kinds, self.store.repeats = kinds, repeats

    @rule(data=st.data(), keys=st.text("xyz", min_size=1, max_size=4))
    def enqueue(self, data, keys):
        kind = data.draw(st.sampled_from(self.kinds))
        target = Definition(
            "activity", None, "x", TaskOptions.check({**kind, "schedule_to_close": 9000}, TaskOptions.declared)
        )
        for key in keys:
            id, call = f"t{len(self.tasks)}", target.prepare((), {"key": key})
            task = enqueueing.TaskData(id, call.data, enqueueing.placement_of(call))
            enqueueing.enqueue(self.store, enqueueing.task_spec("x", call.options), [task])
            self.tasks[id] = Task(kind, kind["ordered_by"] and key)

    @rule(want=st.integers(1, 4))
    def claim(self, want):
        self.take([], want)

    def take(self, settlements, want):
        claimed = self.poller().settle_and_claim(settlements, want, ["default"])
        assert len(claimed) <= want
        for claims in (first.batch or [first] for first in claimed):
            for claim in claims:
                task = self.tasks[claim.id]
                assert task.state == "waiting"
                assert len(claims) <= (task.batch_size if task.kind["batch"] else 1)
                if task.key:
                    open = [
                        id for id, it in self.tasks.items() if it.key == task.key and it.state in ("waiting", "running")
                    ]
                    assert open[0] == claim.id
                    assert task.key not in [self.tasks[it.id].key for slot in self.held for it in slot]
                task.state = "running"
            self.held.append(claims)

    @rule(which=st.integers(0, 20), outcomes=st.lists(st.sampled_from(OUTCOMES), min_size=1), want=st.integers(0, 2))
    def settle(self, which, outcomes, want):
        if not self.held:
            return
        settlements = []
        for claim, outcome in zip(self.held.pop(which % len(self.held)), outcomes * SIZE, strict=False):
            task = self.tasks[claim.id]
            settlements.append(
                {
                    "completed": claim.completed(b"1", 0),
                    "failed": claim.failed(record("E", "m")),
                    "retried": claim.retried(record("E", "m"), 0, 0),
                    "delayed": claim.retried(record("E", "m"), 600, 0),
                    "handed_back": claim.handed_back(),
                    "split": claim.split(1, 0),
                }[outcome]
            )
            if task.state != "running":
                continue
            if outcome in ("completed", "failed") or task.is_cancelled:
                self.end_as(claim.id, "completed" if outcome == "completed" else "failed")
            else:
                task.state, task.batch_size = "waiting", 1 if outcome == "split" else task.batch_size
        self.take(settlements, want)

    @rule()
    def a_child_dies(self):
        holdings.release(self.store, self.who.incarnation, "0", crashed=False, timed_out={})
        for claim in (it for slot in self.held for it in slot if self.tasks[it.id].state == "running"):
            self.tasks[claim.id].state = "waiting"
            if self.tasks[claim.id].is_cancelled:
                self.end_as(claim.id, "failed")
        self.held = []

    @precondition(lambda self: self.tasks)
    @rule(which=st.integers(0, 20), how=st.sampled_from(["cancel", "time out", "delete"]))
    def end(self, which, how):
        task = self.tasks[id := f"t{which % len(self.tasks)}"]
        if how == "cancel":
            with contextlib.suppress(Refused):
                cancelling.cancel(self.store, id)
        elif how == "time out":
            Timers(self.raw).set(f"close {id}")
            heartbeat.upkeep(self.store, 600)
        else:
            list(task_actions.mend(self.store, task_actions.Action.DELETE, chosen(self.store, id), 2**60))
        task.is_cancelled = True
        if task.state == "waiting" or (task.state == "running" and how != "cancel"):
            self.end_as(id, "failed")
        if how == "delete":
            task.state = "deleted"

    @rule(which=st.integers(0, 20))
    def retry_by_hand(self, which):
        held = {it.id for slot in self.held for it in slot}
        if failed := [id for id, it in self.tasks.items() if it.state == "failed" and id not in held]:
            enqueueing.retry(self.store, id := failed[which % len(failed)])
            task = self.tasks.pop(id)
            self.tasks[id] = Task(task.kind, task.key)

    @rule()
    def time_passes(self):
        for kind in ("due", "pool"):
            for state in self.raw.scan_iter(KEYS.task_state + "*"):
                self.raw.hdel(state, "run_at")
            for lane in self.raw.scan_iter(KEYS.lane + "*"):
                for id in self.raw.zrangebyscore(lane, 10**15, "+inf"):
                    self.raw.zincrby(lane, -(10**15), id)
            Timers(self.raw).make_due(kind)
            heartbeat.upkeep(self.store, 600)

    @invariant()
    def the_counts_are_true(self):
        (found,) = overview.task_lists(self.store, (), ["default"])
        assert found.queued + found.blocked + found.scheduled == sum(
            it.state == "waiting" for it in self.tasks.values()
        )
        assert overview.workers(self.store)[0].running == len(self.held)

    @invariant()
    def a_batch_holds_one_permit(self):
        limited = sum(bool(self.tasks[slot[0].id].kind["limit"]) for slot in self.held)
        assert self.raw.hlen(KEYS.permit_holders) == limited <= 2


def test_orders_batches_and_hooks_keep_their_promises(server):
    run_state_machine_as_test(lambda: Machine(server), settings=settings(max_examples=50, stateful_step_count=40))
