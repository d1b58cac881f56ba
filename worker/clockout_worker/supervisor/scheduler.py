"""The supervisor's thread that fires the app's schedules. Every worker tries each tick, and Redis lets one through."""

import hashlib
import json
import logging
import math
import threading

from clockout._core.errors import ClockoutError
from clockout._core.threads import spawn
from clockout._store.schedules import plans as schedules
from clockout._store.store import Store
from clockout_worker.settings import Settings

log = logging.getLogger("clockout.schedule")

_LOOK_EVERY = 10.0  # Well within the 60 s after which a deploy counts as having no worker.


class Scheduler:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store.retrying_for(0)
        self._schedules = list(settings.registry.schedules.values())
        self._plans = [
            schedules.Plan(
                schedule.name,
                json.dumps(schedule.timing),
                schedule.rule,
                {"kind": schedule.call.kind, **schedule.call.plain()},
                schedule.overlap,
            )
            for schedule in self._schedules
        ]
        # Workers whose schedules are all alike are one deploy.
        described = json.dumps([settings.app_name, [vars(plan) for plan in self._plans]], sort_keys=True)
        types = [*settings.registry.activities, *settings.registry.workflows]
        self._deploy = schedules.Deploy(settings.app_name, types, hashlib.sha256(described.encode()).hexdigest()[:16])
        self._stopped = threading.Event()
        self._fresh = True

    def start(self) -> None:
        if self._deploy.module:
            wait = self._try()
            spawn("scheduler", lambda: self._keep(wait))

    def stop(self) -> None:
        self._stopped.set()

    def _keep(self, wait: float) -> None:
        while not self._stopped.wait(wait):
            wait = self._try()

    def _try(self) -> float:
        try:
            return self._look()
        except ClockoutError as error:
            log.debug("schedules must wait: %s", error)
            return 1

    def _look(self) -> float:
        """Fire what is due, and return the seconds until something will be."""
        now = int(self._store.clock() * 1000)
        following = [schedule.next_after(now) for schedule in self._schedules]
        plans = list(zip(self._plans, following, strict=True))
        later, removed, ticks = schedules.install(self._store, self._deploy, plans, just_started=self._fresh)
        self._fresh = False
        for name in removed:
            log.warning("schedule %s is removed, since this version of the app does not have it", name)
        soonest = math.inf
        for (plan, after), tick in zip(plans, ticks, strict=True):
            if 0 < tick <= now:  # However many ticks were missed, it fires once, and the next lies ahead.
                outcome, id = schedules.fire(self._store, plan, self._deploy.digest, tick, after)
                if outcome is schedules.Firing.FIRED:
                    log.info("schedule %s fired %s", plan.name, id)
                elif outcome is schedules.Firing.SKIPPED:
                    log.info("schedule %s skipped a tick, since the last one is unfinished", plan.name)
            if tick:
                soonest = min(soonest, tick if tick > now else after)
        return min(max((soonest - later) / 1000, 0) + 0.002, _LOOK_EVERY)
