"""When the supervisor kills a child: it does not start, is stuck past a timeout, or has fallen silent."""

import math
import time

from clockout._core.text import span
from clockout_worker.process.shared_status import Occupant, Phase
from clockout_worker.settings import Settings
from clockout_worker.supervisor.child_process import ChildProcess

SILENT_AFTER = 1.0

_LEAST_TIME_TO_START = 5.0
_FROZEN_AFTER = 15.0
# A child that has served for this long has put its setbacks behind it.
_SOUND_AFTER = 2.0
_LONGEST_LOOK = 0.5


class ChildWatch:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._last_look = time.monotonic()

    def look_at(self, children: list[ChildProcess], now: float) -> list[tuple[ChildProcess, str]]:
        """Note how each is doing, and return those to kill, with why.

        Only a short time since the last look counts as silence, since the supervisor may have been frozen too.
        """
        watched_for, self._last_look = min(now - self._last_look, _LONGEST_LOOK), now
        return [(child, why) for child in children if (why := self._look_at_one(child, now, watched_for))]

    def _look_at_one(self, child: ChildProcess, now: float, watched_for: float) -> str | None:
        status, occupants = child.status, child.status.occupants()
        child.silent_for = child.silent_for + watched_for if status.pulse == child.last_pulse else 0
        child.last_pulse = status.pulse
        if status.phase == Phase.STARTING:
            allowed = self._time_to_start(child) * 2**child.slow_starts
            if now <= child.forked_at + allowed:
                return None
            child.slow_starts += 1
            child.setbacks += 1
            return f"has not started in {span(allowed)} (--hook-timeout); the next gets twice as long"
        child.has_started = True
        if now > child.forked_at + _SOUND_AFTER:
            child.setbacks = 0
        if any(occupant.kill_at <= now for occupant in occupants):
            return "is stuck past a timeout"
        if child.forced:
            _forget_ended(child, occupants)
            if self._cannot_obey_force(child, now):
                return "does not answer, and has a task that was cancelled by force"
        if occupants:
            child.silent_for = 0  # C code may hold the GIL for as long as its task's timeout allows.
        return f"has been frozen for {span(_FROZEN_AFTER)}" if child.silent_for > _FROZEN_AFTER else None

    def _time_to_start(self, child: ChildProcess) -> float:
        """The app's own code may take as long as it needs. A child that never gets as far as that is stuck."""
        if self._settings.start_timeout is None and (child.status.pulse or child.imports):
            return math.inf
        return max(self._settings.hook_timeout, _LEAST_TIME_TO_START)

    def _cannot_obey_force(self, child: ChildProcess, now: float) -> bool:
        """A child that answers sees to that itself, and spares the task's neighbours."""
        since = max(min(child.forced.values(), default=now), child.status.pulse)
        return now - since > self._settings.cancel_timeout + SILENT_AFTER


def _forget_ended(child: ChildProcess, occupants: list[Occupant]) -> None:
    child.forced = {it.id: child.forced[it.id] for it in occupants if child.forced.get(it.id, 0) > it.started}
