"""Schedules against a model, on a Redis whose clock the test moves; and the search for missed ticks, against a walk."""

import contextlib
from dataclasses import dataclass, field

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from clockout import Client, NotFound
from clockout._app.schedule import Timing
from clockout._fleet.schedules import firing
from clockout._redis.store import Store
from clockout._tasks import record
from tests.schedules.app import digest
from tests.schedules.support import fire_due
from tests.support.shifted_clock import RedisWithOwnClock
from tests.support.stored import KEYS

pytestmark = pytest.mark.slow

# In seconds. The clock stays in the middle of a unit, so the time that the test takes does not count.
UNIT = 10_000
NAMES = st.sampled_from(["a", "b"])


@dataclass
class Modelled:
    every: int
    overlap: bool = False
    catch_up: int = 1
    is_paused: bool = False
    is_last_open: bool = False
    was_resumed: bool = False  # While it owed the ticks that it owes now.
    due: list = field(default_factory=list)
    owed: list = field(default_factory=list)

    def fire(self):
        """Returns the ticks that start."""
        started = []
        if self.was_resumed and self.catch_up <= 1:
            self.owed = []
        while self.owed or self.due:
            if self.is_last_open and not self.overlap and self.catch_up > 1:
                break
            if self.owed and self.catch_up > 1:
                tick = self.owed.pop(0)
            else:
                latest, self.due, self.owed = [*self.owed, *self.due][::-1][: self.catch_up], [], []
                if not latest:
                    break
                tick, *self.owed = reversed(latest)
                self.was_resumed = False
            if self.overlap or not self.is_last_open:
                started.append(tick)
                self.is_last_open = True
        return started


def machine_for(server, client, store):
    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            server.raw.flushall()
            seconds = server.raw.time()[0]
            server.step_clock(UNIT - seconds % UNIT + UNIT / 2)
            self.now, self.schedules, self.seen = seconds // UNIT + 1, {}, set()

        @rule(name=NAMES, every=st.integers(1, 2), overlap=st.booleans(), catch_up=st.integers(0, 3))
        def put(self, name, every, overlap, catch_up):
            client.put_schedule(name, digest, every=every * UNIT, args=[name], overlap=overlap, catch_up=catch_up)
            it = self.schedules.setdefault(name, Modelled(every))
            if it.every != every:
                it.due, it.owed = [], []
            it.every, it.overlap, it.catch_up = every, overlap, catch_up

        @rule(name=NAMES)
        def delete(self, name):
            with contextlib.nullcontext() if self.schedules.pop(name, None) else pytest.raises(NotFound):
                client.delete_schedule(name)

        @rule(name=NAMES, is_paused=st.booleans())
        def pause_or_resume(self, name, is_paused):
            if it := self.schedules.get(name):
                (client.pause_schedule if is_paused else client.resume_schedule)(name)
                if it.is_paused and not is_paused:
                    it.due, it.was_resumed = [], bool(it.owed)
                it.is_paused = is_paused

        @rule(units=st.integers(1, 5), is_a_worker_lost=st.booleans())
        def pass_time(self, units, is_a_worker_lost):
            if is_a_worker_lost:
                firing._take_due(store, most=1, reserve_for=5000)
            server.step_clock(units * UNIT)
            for it in self.schedules.values():
                it.due += [tick for tick in range(self.now + 1, self.now + units + 1) if tick % it.every == 0]
            self.now += units

        @rule(after_finishing=st.booleans())
        def fire(self, after_finishing):
            if after_finishing:
                client.cancel_tasks()
                for it in self.schedules.values():
                    it.is_last_open = False
            server.step_clock(31)  # One that waits for its last task is looked at again by then.
            fire_due(store)
            started = {name: [] for name in "ab"}
            for id in server.raw.lrange(KEYS.task_list + "default", 0, -1):
                if id not in self.seen:
                    self.seen.add(id)
                    shared, data = record.parse(server.raw.get(KEYS.task + id.decode()))
                    started["a" if b'"a"' in data else "b"].append(shared.options.given["scheduled_for"] / 1000 / UNIT)
            expected = {name: it.fire() for name, it in self.schedules.items() if not it.is_paused}
            assert started == {"a": [], "b": []} | expected

        @invariant()
        def only_those_that_are_not_paused_wait(self):
            listed = {it.name: it.paused for it in client.schedules()}
            assert listed == {name: it.is_paused for name, it in self.schedules.items()}
            waiting = {name.decode() for name in server.raw.zrange(KEYS.due_schedules, 0, -1)}
            assert waiting == {name for name, is_paused in listed.items() if not is_paused}
            assert bool(waiting) == bool(server.raw.exists(KEYS.timers + "schedules"))

    return Machine


@pytest.mark.usefixtures("start_redis")
def test_each_tick_starts_as_the_model_says(tmp_path):
    server = RedisWithOwnClock(tmp_path / "own")
    try:
        with Client(server.url) as client, contextlib.closing(Store(server.url)) as store:
            machine = machine_for(server, client, store)
            run_state_machine_as_test(machine, settings=settings(max_examples=25, stateful_step_count=40))
    finally:
        server.kill()


LINES = ["*/20 * * * *", "30 2 * * *", "* 3 * * SUN", "0 0 L * *", "H H * * MON-FRI"]


@settings(max_examples=60)
@given(
    st.sampled_from([*LINES, None]),
    st.integers(1_790_000_000_000, 1_830_000_000_000),
    st.integers(0, 40 * 86_400_000),
    st.integers(1, 90),
)
def test_the_latest_ticks_are_those_that_a_walk_ends_with(line, since, length, most):
    timing = Timing("it", None if line else 7000.5, line, "Europe/Berlin" if line else "UTC")
    walked, tick = [], since - 1
    while (tick := timing.next_after(tick)) <= since + length:
        walked.append(tick)
    assert timing.last_ticks(since, since + length, most) == walked[-most:]
