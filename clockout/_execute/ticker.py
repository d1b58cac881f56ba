"""When a periodic task is due. The caller supplies the time, so this is free of clocks and threads."""

import inspect
import math
import random
from collections.abc import Callable
from typing import Any

from clockout._core.errors import InvalidInput
from clockout._core.limits import Duration, check_name, optional_seconds, seconds
from clockout._core.text import quoted


class PeriodicTask:
    """A function and the rate at which it runs."""

    def __init__(
        self,
        function: Callable[[], Any],
        interval: Duration,
        *,
        name: str | None = None,
        immediately: bool = True,
        timeout: Duration | None = None,
        jitter: Duration = 0,
    ) -> None:
        if not callable(function):
            raise InvalidInput(f"a periodic task must be a function, not {quoted(function)}")
        self.function = function
        self.name = check_name("a periodic task's name", name or getattr(function, "__name__", "periodic"))
        code = getattr(function, "_function", function)  # It may be an activity too.
        if inspect.isgeneratorfunction(code) or inspect.isasyncgenfunction(code):
            raise InvalidInput(f"periodic task {self.name} is a generator, so calling it would run none of it")
        self.is_async = inspect.iscoroutinefunction(code)
        self.interval = seconds(f"the interval of {self.name}", interval)
        self.immediately = immediately
        self.timeout = optional_seconds(f"the timeout of {self.name}", timeout)
        self.jitter = seconds(f"the jitter of {self.name}", jitter, zero=True)
        if self.jitter > self.interval:
            raise InvalidInput(f"the jitter of {self.name} cannot be longer than its interval")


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
