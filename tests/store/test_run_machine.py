"""Any sequence of steering, results, decisions and deaths, with any call repeated, keeps a run whole."""

import asyncio
import contextlib
from collections import Counter
from unittest import mock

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

from clockout import App, Client, Refused, testing, workflow
from clockout._redis.store import Store
from clockout._runs import cancelling, signals
from clockout._runs.decider.decisions import Fate
from clockout._runs.events import CLOSINGS, ENDINGS
from tests.support.by_hand import ByHand
from tests.support.repeating import Repeating
from tests.support.stored import KEYS, Timers

pytestmark = pytest.mark.slow

app = App()
NAMES = ("a", "b")
workers = st.sampled_from(NAMES)
orders = st.lists(st.sampled_from(["tasks", "timer", "child", "continue"]), min_size=1, max_size=3)
ENDS = {
    "cancel": lambda machine: cancelling.cancel(machine.store, "run"),
    "return": lambda machine: machine.signal(["return"]),
    "terminate": lambda machine: cancelling.terminate(machine.store, "run", ""),
}


@app.activity
def step(value):
    return value


@app.workflow
async def helper():
    return await workflow.execute(step, "of the child")


@app.workflow
async def obeys(heard):
    """Each signal is a number and an order. It returns the numbers that it heard."""
    begun = []
    while True:
        number, order = await workflow.wait_signal("order")
        heard = [*heard, number]
        if order == "continue":
            workflow.continue_as_new(heard)
        if order == "return":
            return heard
        if order == "tasks":
            begun += [asyncio.create_task(workflow.execute(step, [number, n])) for n in range(5)]
        else:
            begun.append(asyncio.create_task(asyncio.sleep(600) if order == "timer" else workflow.child(helper)))


class Machine(RuleBasedStateMachine):
    def __init__(self, server, seen):
        super().__init__()
        self.raw, self.seen = server.raw, seen
        self.raw.flushall()
        self.store = Repeating(server.url, "_runs/decider/lua/commit_and_claim.lua")
        self.client = Client(server.url)
        self.hands = {name: ByHand(self.store, self.raw, name) for name in NAMES}
        self.deciders = {name: hand.decider(app) for name, hand in self.hands.items()}
        self.run = self.client.start(obeys.options(id="run"), [])
        self.accepted, self.final, self.ending = [], None, "return"

    def is_open(self):
        return self.run.status() == "running"

    @initialize(ending=st.sampled_from(sorted(ENDS)), first=orders)
    def begin(self, ending, first):
        self.ending = ending
        self.signal(["tasks", *first])
        self.decide("a", 3)

    @rule(repeats=st.booleans())
    def lose_replies(self, repeats):
        self.store.repeats = repeats

    @precondition(lambda self: self.store.sent)
    @rule(data=st.data())
    def an_old_call_arrives_late(self, data):
        Store.run_script(self.store, *self.store.sent[data.draw(st.integers(0, len(self.store.sent) - 1))])

    @rule(orders=orders)
    def signal(self, orders):
        for order in orders:
            self.raw.hdel(KEYS.run + "run", "closing_until")  # As if its sender had waited that out.
            with contextlib.suppress(Refused):
                signals.signal(self.store, "run", {"name": "order", "payload": [len(self.accepted), order]})
                self.accepted.append(order)

    @precondition(lambda self: len(self.accepted) > 6)
    @rule()
    def end(self):
        with contextlib.suppress(Refused):
            ENDS[self.ending](self)

    @rule(name=workers, steps=st.sampled_from([8, 3, 2, 1]))
    def decide(self, name, steps):
        """A step is one call: it commits a part of what the decider holds, and claims what follows."""
        for _ in range(steps):
            self.seen.update(self.deciders[name].turn())

    @rule(name=workers, orders=orders, is_claimed_first=st.booleans())
    def signal_and_decide(self, name, orders, is_claimed_first):
        if is_claimed_first:
            self.decide(name, 1)
        self.signal(orders)
        self.decide(name, 8)

    @rule(name=workers, count=st.integers(1, 4))
    def claim_tasks(self, name, count):
        self.hands[name].claim_once(count)

    @rule(name=workers, count=st.integers(1, 4))
    def complete_tasks(self, name, count):
        for id in list(self.hands[name].claims)[:count]:
            self.hands[name].complete(id, id)

    @rule(name=workers)
    def lose_a_lease_and_rejoin(self, name):
        """It still holds what it held, and will offer it."""
        self.hands[name].die()
        self.hands[name].join()

    @rule()
    def time_passes(self):
        for timer in Timers(self.raw).all():
            if timer.startswith(("timer", "decide")):
                Timers(self.raw).set(timer)
        self.hands["a"].upkeep()

    @invariant()
    def the_history_replays_and_nothing_is_done_or_ended_twice(self):
        history = self.run.history()
        testing.replay(app, history)
        assert max(Counter((it["type"], it["seq"]) for it in history if "seq" in it).values(), default=1) == 1
        assert max(Counter(it["seq"] for it in history if it["type"] in ENDINGS).values(), default=1) == 1
        assert not self.raw.exists(KEYS.stuck)

    @invariant()
    def every_accepted_signal_is_there_once_and_in_order(self):
        start, *later = self.run.history()
        numbers = [it["payload"][0] for it in later if it["type"] == "WorkflowExecutionSignaled"]
        assert start["input"]["kwargs"]["heard"] + numbers == list(range(len(self.accepted)))

    @invariant()
    def a_closed_run_stays_as_it_is(self):
        if not self.is_open():
            self.final = self.final or self.run.history()
            assert self.run.history() == self.final
            assert sum(it["type"] in (*CLOSINGS, "WorkflowExecutionTerminated") for it in self.final) == 1

    def teardown(self):
        try:
            self.it_can_end_and_leaves_nothing_behind()
        finally:
            for decider in self.deciders.values():
                decider.close()
            self.client.close()
            self.store.close()

    def it_can_end_and_leaves_nothing_behind(self):
        self.store.repeats = False
        self.end()
        for hand in self.hands.values():
            hand.die()
        heir = ByHand(self.store, self.raw, "heir")
        while self.raw.exists(KEYS.chores, KEYS.decisions + "default"):
            heir.decide(app)
            heir.upkeep()
        self.seen[self.run.status()] += 1
        assert (self.client.runs(status="running"), heir.claim_tasks()) == ([], 0)
        assert [
            key
            for kind in ("rq:clockout:task:", KEYS.open, KEYS.held, KEYS.unwinding)
            for key in self.raw.keys(kind + "*")
        ] == []
        if self.run.status() == "completed":
            assert self.run.result(0) == list(range(self.accepted.index("return") + 1))


def test_the_store_keeps_a_run_whole(server):
    seen = Counter()
    with mock.patch.multiple("clockout._runs.decider.large_decisions", _PART_COMMANDS=4, _PART_SIGNALS=1):
        run_state_machine_as_test(
            lambda: Machine(server, seen), settings=settings(max_examples=50, stateful_step_count=40)
        )
    assert seen.keys() >= {Fate.COMMITTED, Fate.PART_COMMITTED, Fate.VOID, "completed", "cancelled", "terminated"}
