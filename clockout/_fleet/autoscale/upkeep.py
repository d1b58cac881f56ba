"""What workers do for the whole fleet, done by an autoscaler too, so that the fleet can have no worker at all.

Each of these is one script that takes effect once, whoever else tries it.
"""

import contextlib
import json
import logging
import math
import threading
import time
from collections.abc import Callable

from clockout._app.calls import OPTIONS, Kind
from clockout._app.schedule import Timing
from clockout._core.errors import ClockoutError, InvalidInput
from clockout._fleet import heartbeat, membership
from clockout._fleet.following import built_in_decider
from clockout._fleet.schedules import firing, plans
from clockout._fleet.schedules.plans import StoredPlan
from clockout._fleet.schedules.ticks import NEVER
from clockout._redis.keys import SHUTDOWN_LIST
from clockout._redis.scripts.script import WhenFull, script
from clockout._redis.store import Store

log = logging.getLogger("clockout.autoscale")

_TURN = 0.2
_REVIEW_EVERY = 1.0
_READ_SCHEDULES_EVERY = 5.0
_KEEP_SCHEDULES_EVERY = 3600.0


@script("stand_in.lua", WhenFull.RUN)
def keep_types() -> None:
    """Keep the published types from expiring."""


class Upkeep:
    def __init__(self, store: Store, may_serve: Callable[[Kind, str], bool]) -> None:
        self._store = store
        self._may_serve = may_serve
        self._was_cut_off = False
        self._plans: dict[str, StoredPlan] = {}
        self._reviewed = self._read = self._kept = -math.inf
        self._last_now = math.inf
        self._unreadable: set[str] = set()
        self._made_at_run_time = firing.DueSchedules(store, log)
        self._has_more_due = False

    def keep(self, stopped: threading.Event) -> None:
        while not stopped.is_set():
            for chore in (
                self._tend_fleet,
                self._fire_schedules,
                self._fire_put_schedules,
                self._decide_shutdowns,
            ):
                try:
                    chore()
                except ClockoutError as error:
                    log.debug("the upkeep must wait: %s", error)
            stopped.wait(0 if self._has_more_due else _TURN)

    def _tend_fleet(self) -> None:
        # Coming back from an outage, it needs less evidence that the workers were cut off too.
        gap, self._was_cut_off = _TURN if self._was_cut_off else heartbeat.OUTAGE_GAP, True
        if time.monotonic() - self._reviewed > _REVIEW_EVERY:
            keep_types(self._store)
            self._reviewed = time.monotonic()
        heartbeat.upkeep(self._store, gap)
        self._was_cut_off = False

    def _fire_put_schedules(self) -> None:
        self._has_more_due = False
        if self._store.call("EXISTS", self._store.keys.due_schedules):
            self._has_more_due = self._made_at_run_time.fire_some()

    def _fire_schedules(self) -> None:
        """Of those in code, only those whose work the pool serves: those of an app that is gone for good must lapse."""
        store = self._store
        if time.monotonic() - self._read > _READ_SCHEDULES_EVERY:
            self._plans = {it.plan.name: it for it in plans.stored_plans(store)}
            self._read = time.monotonic()
        if not self._plans:
            return
        if time.monotonic() - self._kept > _KEEP_SCHEDULES_EVERY:
            plans.keep(store, [it for it in self._plans.values() if self._is_ours(it)])
            self._kept = time.monotonic()
        now = int(1000 * store.clock())
        if now < self._last_now:  # At the start too, since Redis's clock may have been set back before then.
            self._plans = {name: self._corrected(it) for name, it in self._plans.items()}
        self._last_now = now
        due = [name for name, it in self._plans.items() if self._is_due(it, now)]
        current = plans.stored_plans(store, due)
        self._plans = {name: it for name, it in self._plans.items() if name not in due}
        for stored in current:
            self._plans[stored.plan.name] = self._fire(stored, now) if self._is_due(stored, now) else stored

    def _corrected(self, stored: StoredPlan) -> StoredPlan:
        name = stored.plan.name
        with contextlib.suppress(InvalidInput):
            timing = Timing.load(name, json.loads(stored.plan.timing))
            return stored._replace(next_tick=plans.correct_tick(self._store, name, stored.next_tick, timing.next_after))
        return stored

    def _is_due(self, stored: StoredPlan, now: int) -> bool:
        return stored.next_tick <= now and self._is_ours(stored)

    def _is_ours(self, stored: StoredPlan) -> bool:
        kind = stored.plan.action["kind"]
        options = OPTIONS[kind].load(stored.plan.action["options"])
        return self._may_serve(kind, options.task_list if kind == "activity" else options.decider_list)

    def _fire(self, stored: StoredPlan, now: int) -> StoredPlan:
        """Returns it with the time at which to look at it again."""
        plan = stored.plan
        try:
            timing = Timing.load(plan.name, json.loads(plan.timing))
            fired = firing.fire(self._store, plan, stored.deploy, timing, now)
        except InvalidInput as error:
            if plan.name not in self._unreadable:
                log.warning("%s; only workers will fire schedule %s", error, plan.name)
                self._unreadable.add(plan.name)
            return stored._replace(next_tick=NEVER)
        firing.tell(log, plan.name, fired)
        return stored._replace(next_tick=fired.again or now)

    def _decide_shutdowns(self) -> None:
        """The last worker's report comes too late for it to close the run."""
        if not self._store.call("EXISTS", self._store.keys.decisions + SHUTDOWN_LIST):
            return
        guest = membership.Identity("", lease=5)
        membership.join_as_guest(self._store, guest)
        with contextlib.closing(built_in_decider(self._store, guest.incarnation)) as decider:
            decider.serve()
        membership.leave(self._store, guest)
