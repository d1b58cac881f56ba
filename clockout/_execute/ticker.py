"""When a periodic task is due. The caller supplies the time, so this is free of clocks and threads."""

import math
import random

from clockout._define.periodic_task import PeriodicTask


class Ticker:
    """Ticks lie on a fixed grid from `origin`, so lateness never adds up. Those that pass during a run are dropped."""

    def __init__(self, task: PeriodicTask, origin: float) -> None:
        self.task = task
        self._origin = origin
        self._tick = 0 if task.immediately else 1
        self.due = self._time_of(self._tick)

    def begin(self, now: float, stopping: bool) -> bool:
        """Whether a run starts now. A stop always wins over a tick, and nothing is due again until `resume`."""
        if stopping or now < self.due:
            return False
        self.due = math.inf
        return True

    def resume(self, now: float) -> None:
        """Wait for the first tick after `now`."""
        self._tick = max(self._tick + 1, math.floor((now - self._origin) / self.task.interval) + 1)
        self.due = self._time_of(self._tick)

    def _time_of(self, tick: int) -> float:
        jitter = random.SystemRandom().uniform(0, self.task.jitter) if self.task.jitter else 0
        return self._origin + tick * self.task.interval + jitter
