"""Any sequence of the store's calls, with any of them repeated, keeps the guarantees."""

import contextlib
from collections import Counter

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from clockout import Refused
from clockout._fleet import choosing, heartbeat, membership, requests
from clockout._fleet.choosing import Action
from clockout._fleet.heartbeat import Rounds
from clockout._fleet.membership import Identity
from clockout._fleet.selection import Selection
from clockout._fleet.shutdown import orders
from clockout._redis.store import Store
from clockout._results import reading
from clockout._runs import cancelling
from clockout._tasks import builds, holdings, parked, polling
from clockout._values.failures import record
from tests.support import stored
from tests.support.repeating import Repeating
from tests.support.stored import KEYS, Timers

pytestmark = pytest.mark.slow

NAMES = ("a", "b", "c")
BUILD = builds.build_of({"activity x": "1"})
workers = st.sampled_from(NAMES)
OUTCOMES = ("completed", "failed", "retried", "delayed", "handed_back", "deferred", "parked")


class Machine(RuleBasedStateMachine):
    def __init__(self, server):
        super().__init__()
        self.raw = server.raw
        self.raw.flushall()
        self.store = Repeating(server.url, "_tasks/lua/settle_and_claim.lua", "_tasks/lua/release.lua")
        self.who = {  # Leases of different lengths, so that ties between workers always break the same way.
            name: Identity(name, 600 * n, name, task_lists=["default"], processes=1) for n, name in enumerate(NAMES, 1)
        }
        for who in self.who.values():
            membership.join(self.store, who, BUILD)
        self.live, self.ordered = set(NAMES), {}
        self.held = []  # Every claim not yet settled by its holder, stale ones too.
        self.owner, self.cancelled, self.final = {}, set(), {}
        self.ids = []

    def teardown(self):
        self.store.close()

    def poller(self, name):
        return polling.TaskPoller(self.store, self.who[name].incarnation, "0", polling.PollerRole.ONE_SLOT)

    @rule(repeats=st.booleans())
    def lose_replies(self, repeats):
        self.store.repeats = repeats

    @precondition(lambda self: self.store.sent)
    @rule(data=st.data())
    def an_old_call_arrives_late(self, data):
        call = data.draw(st.integers(0, len(self.store.sent) - 1))
        Store.run_script(self.store, *self.store.sent[call])

    @rule(delay=st.sampled_from([None, None, 600]), count=st.integers(1, 3))
    def enqueue(self, delay, count):
        new = [f"t{len(self.ids) + n}" for n in range(count)]
        stored.enqueue(self.store, new, delay=delay)
        self.ids += new

    @rule(name=workers, want=st.integers(1, 2))
    def claim(self, name, want):
        claimed = self.poller(name).settle_and_claim([], want, ["default"])
        assert len(claimed) <= (want if name in self.live and name not in self.ordered else 0)
        for claim in claimed:
            assert claim.id not in self.owner
            assert claim.id not in self.final
            self.owner[claim.id] = (name, claim.token)
            self.held.append((name, claim))

    @precondition(lambda self: self.held)
    @rule(data=st.data(), outcome=st.sampled_from(OUTCOMES))
    def settle(self, data, outcome):
        name, claim = self.held.pop(data.draw(st.integers(0, len(self.held) - 1)))
        settlement = {
            "completed": claim.completed(f'"{claim.token}"'.encode(), 0),
            "failed": claim.failed(record("E", "m")),
            "retried": claim.retried(record("E", "m"), 0, 0),
            "delayed": claim.retried(record("E", "m"), 600, 0),
            "handed_back": claim.handed_back(),
            "deferred": claim.deferred("why", 600, "activity x"),
            "parked": claim.deferred("why", 600, "activity that nobody has"),
        }
        self.poller(name).settle([settlement[outcome]])
        if self.owner.get(claim.id) == (name, claim.token):
            if outcome == "completed" or (outcome == "failed" and claim.id not in self.cancelled):
                self.final[claim.id] = (outcome, claim.token if outcome == "completed" else None)
            self.give_up(claim.id)

    def give_up(self, id):
        del self.owner[id]
        if id in self.cancelled:
            self.final.setdefault(id, ("cancelled", None))

    def give_up_all(self, name):
        for id in [id for id, (owner, _) in self.owner.items() if owner == name]:
            self.give_up(id)

    @rule(name=workers)
    def a_child_dies(self, name):
        holdings.release(self.store, self.who[name].incarnation, "0", crashed=True, timed_out={})
        self.give_up_all(name)

    @rule(name=workers)
    def expire_a_lease(self, name):
        self.raw.zadd(KEYS.leases, {self.who[name].incarnation: 1}, xx=True)
        self.raw.hset(KEYS.fleet, mapping={"outage": 0, "pulse": 2**50})
        heartbeat.upkeep(self.store, 600)
        self.live.discard(name)
        self.give_up_all(name)

    @rule(name=workers)
    def rejoin(self, name):
        membership.join(self.store, self.who[name], BUILD)
        self.live.add(name)

    @rule(name=workers)
    def beat(self, name):
        Rounds(self.store, self.who[name], 0).beat(600, False, {})

    @rule()
    def time_passes(self):
        Timers(self.raw).make_due("due")
        heartbeat.upkeep(self.store, 600)

    @precondition(lambda self: self.ids)
    @rule(data=st.data())
    def cancel(self, data):
        id = data.draw(st.sampled_from(self.ids))
        with contextlib.suppress(Refused):
            cancelling.cancel(self.store, id)
            assert id not in self.final
            self.cancelled.add(id)
            if id not in self.owner:
                self.final[id] = ("cancelled", None)

    @rule(count=st.integers(1, 2))
    def order_a_shutdown(self, count):
        eligible = self.live - self.ordered.keys()
        id, key = requests.start(self.store, requests.SHUTDOWN, None, {"args": [], "kwargs": {}})
        try:
            chosen = choosing.choose(self.store, Action.RETIRE, Selection(count=count), key, id)
        except Refused:
            assert len(eligible) < count
        else:
            assert len({worker.name for worker in chosen} & eligible) == count == len(chosen)
            self.ordered |= {worker.name: (key, worker) for worker in chosen}

    @precondition(lambda self: self.ordered)
    @rule(data=st.data())
    def withdraw_an_order(self, data):
        name = data.draw(st.sampled_from(sorted(self.ordered)))
        if orders.give_up(self.store, *self.ordered[name]) == "withdrawn":
            assert name in self.live
            del self.ordered[name]

    @invariant()
    def every_task_is_in_one_place_and_settled_once(self):
        listed = Counter(id.decode() for id in self.raw.lrange(KEYS.task_list + "default", 0, -1))
        listed.update(it[4:] for it in Timers(self.raw).all() if it.startswith("due"))
        owned = {f"{id}:{token}".encode() for id, (_, token) in self.owner.items()}
        running = self.raw.hgetall(KEYS.running + "default")
        assert {b"%b:%b" % (id, entry.split()[0]) for id, entry in running.items()} == owned
        assert {
            claim for name in self.live for claim in self.raw.hkeys(KEYS.claims + self.who[name].incarnation)
        } == owned
        groups = parked.groups(self.store, ["default"])
        listed.update(id.decode() for group in groups for id in self.raw.zrange(group.key, 0, -1))
        indexes = (self.raw.lrange(f"{KEYS.recent}{status} default", 0, -1) for status in ("completed", "cancelled"))
        ended = Counter(
            id.decode() for ids in (*indexes, self.raw.zrange(KEYS.kept + "failed default", 0, -1)) for id in ids
        )
        for id in self.ids:
            state = reading.read(self.store, id)
            waiting = ("running" if id in self.owner else "queued", None)
            assert (state.status, state.result) == self.final.get(id, waiting)
            assert (listed[id], ended[id]) == (state.status == "queued", id in self.final)


def test_the_store_keeps_its_guarantees(server):
    run_state_machine_as_test(lambda: Machine(server), settings=settings(max_examples=60, stateful_step_count=40))
