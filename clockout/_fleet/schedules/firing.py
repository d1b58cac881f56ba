"""Firing a tick once, whoever else tries it; and firing the schedules that were made at run time, as they come due."""

import enum
import json
import logging
from collections.abc import Sequence
from typing import NamedTuple

from clockout._app.schedule import Timing
from clockout._core.errors import InvalidInput
from clockout._core.ids import new_id
from clockout._fleet.schedules import actions, plans, ticks
from clockout._fleet.schedules.actions import Action, Renewer
from clockout._fleet.schedules.plans import Plan
from clockout._fleet.schedules.ticks import Progress, Tick
from clockout._redis.fields import Schedule
from clockout._redis.scripts.script import WhenFull, script
from clockout._redis.store import Store
from clockout._runs.history import RunSpec
from clockout._tasks.enqueueing import NewTask
from clockout._values.encoding import dumps

_MOST_IN_A_CALL = 100
_RESERVED_FOR = 5000  # If whoever took a schedule has not fired it by then, another may.


class Attempt(NamedTuple):
    name: str
    # The form of the schedule that it was made from.
    deploy: str
    # With no tick, it is fired on request.
    tick: Tick | None
    task: NewTask | None
    run: RunSpec | None
    new_action: bytes | None = None


class Firing(enum.StrEnum):
    FIRED = "fired"
    SKIPPED = "skipped"  # The last one is unfinished.
    WAITING = "waiting"  # The same, for a schedule that makes its ticks up.
    MOVED = "moved"  # It had no tick to fire.
    PAUSED = "paused"
    STALE = "stale"  # Another worker has fired it, or another deploy has replaced it.


class Fired(NamedTuple):
    firing: Firing
    # Of the task or run. A unique task may have been waiting already.
    id: str
    # When to look at the schedule again, if that is known.
    again: int | None


class Taken(NamedTuple):
    name: str
    deploy: str
    timing: str
    action: bytes
    may_overlap: bool
    catch_up: int
    next_tick: int
    owed_until: int
    last_fired: int
    resumes_at: int


class Due(NamedTuple):
    time: int
    schedules: list[Taken]


@script("fire.lua", WhenFull.REFUSE)
def _fire(*, attempts: list[Attempt]) -> list[Fired]:
    """Take each schedule one step on, if nobody else has."""


@script("take_due.lua", WhenFull.REFUSE)
def _take_due(*, most: int, reserve_for: int) -> Due:
    """Some of the schedules that were made at run time and are due. For a while, other callers get others."""


def fire(store: Store, plan: Plan, deploy: str, timing: Timing, now: int) -> Fired:
    """For a schedule in code that is due."""
    fields = Schedule.next_tick, Schedule.owed_until, Schedule.last_fired, Schedule.resumes_at
    progress = Progress(*(int(it or 0) for it in store.call("HMGET", store.keys.schedule + plan.name, *fields)))
    if progress.next_tick > now:
        return Fired(Firing.STALE, "", None)
    tick = ticks.step(timing, progress, now, overlap=plan.overlap, catch_up=plan.catch_up)
    return _fire(store, attempts=[_attempt(store, plan.name, deploy, plan.action, tick)])[0]


def trigger(store: Store, name: str, id: str | None = None) -> str:
    """Fire it now, paused or not, without moving its next tick."""
    id = id or new_id()
    while True:
        record = plans.record(store, name)
        action = json.loads(record[Schedule.action])
        new = actions.to_start(store, Renewer(store).renewed(action) or action, id, int(1000 * store.clock()))
        (fired,) = _fire(store, attempts=[Attempt(name, record[Schedule.deploy], None, *new)])
        if fired.firing is Firing.FIRED:
            return fired.id


def tell(log: logging.Logger, name: str, fired: Fired) -> None:
    if fired.firing is Firing.FIRED:
        log.info("schedule %s fired %s", name, fired.id)
    elif fired.firing is Firing.SKIPPED:
        log.info("schedule %s skipped a tick, since the last one is unfinished", name)


def _attempt(store: Store, name: str, deploy: str, action: Action, tick: Tick) -> Attempt:
    task, run = actions.to_start(store, action, new_id(), tick.time) if tick.time else (None, None)
    return Attempt(name, deploy, tick, task, run)


class DueSchedules:
    """Those that were made at run time. Any worker or autoscaler fires any of them, since that takes no user's code."""

    def __init__(self, store: Store, log: logging.Logger) -> None:
        self._store, self._log = store, log
        self._renewer = Renewer(store)
        self._has_warned = False

    def fire_some(self) -> bool:
        """Returns whether any was due, so that there may be more."""
        now, taken = _take_due(self._store, most=_MOST_IN_A_CALL, reserve_for=_RESERVED_FOR)
        if attempts := self._attempts(taken, now):
            for attempt, fired in zip(attempts, _fire(self._store, attempts=attempts), strict=True):
                tell(self._log, attempt.name, fired)
        return bool(taken)

    def _attempts(self, taken: Sequence[Taken], now: int) -> list[Attempt]:
        """One that cannot be read here, as for lack of its time zone, holds up no other."""
        attempts = []
        for it in taken:
            try:
                attempts.append(self._attempt(it, now))
            except InvalidInput as error:
                if not self._has_warned:
                    self._log.warning("%s; this process leaves schedule %s to others", error, it.name)
                self._has_warned = True
        return attempts

    def _attempt(self, it: Taken, now: int) -> Attempt:
        timing = Timing.load(it.name, json.loads(it.timing))
        progress = Progress(it.next_tick, it.owed_until, it.last_fired, it.resumes_at)
        tick = ticks.step(timing, progress, now, overlap=it.may_overlap, catch_up=it.catch_up)
        renewed = self._renewer.renewed(action := json.loads(it.action))
        attempt = _attempt(self._store, it.name, it.deploy, renewed or action, tick)
        return attempt._replace(new_action=dumps(renewed)) if renewed else attempt
