"""The time left before the platform kills the worker, and the limit which that puts on each last step of a stop."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from clockout._core.errors import RedisUnavailable
from clockout._core.threads import BackgroundQueue
from clockout_worker.notice.plan import Needs, Plan, plan, share
from clockout_worker.settings import Settings

T = TypeVar("T")

# Any step gets this long, however late it begins.
_LEAST_FOR_A_STEP = 0.3
_LOOK_EVERY = 0.02


class Countdown:
    """Times are from the monotonic clock, and are infinite until a notice comes. One may come during any step."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._calls = BackgroundQueue("last-calls")
        self._is_behind = False
        self._began = self.ends = math.inf
        self.plan = Plan(math.inf, math.inf, math.inf, math.inf)

    def needs(self, *, is_retired: bool) -> Needs:
        settings, registry = self._settings, self._settings.registry
        return Needs(
            settings.cancel_timeout,
            settings.hook_timeout,
            len(registry.on_process_exit) + settings.last_hooks(is_retired=is_retired),
            chose_cancel_timeout=settings.chose_cancel_timeout,
            chose_hook_timeout=settings.start_timeout is not None,
        )

    def start(self, notice: float, *, is_retired: bool) -> None:
        """Of several notices, the one that ends first counts. A signal's handler and any thread may call this."""
        now = time.monotonic()
        if now + notice < self.ends:
            self.plan = Plan(*(now + it for it in plan(notice, self.needs(is_retired=is_retired))))
            self._began, self.ends = min(self._began, now), now + notice

    def left(self) -> float | None:
        return None if self.ends == math.inf else max(self.ends - time.monotonic(), 0)

    def limit_for_hooks(self, began: float, hooks: int, later: int) -> float:
        """When some hooks that `began` together must end, so that the `later` ones can run too."""
        return self._limit(began, share(1, hooks, later))

    def limit_for_redis(self, began: float, later: int) -> float:
        """When a wait for Redis must end, with `later` hooks still to run."""
        return max(self._limit(began, 0.25 if later else 1), self.plan.store_by)

    def _limit(self, began: float, part: float) -> float:
        """A worker that has outlived its notice has only its usual limits."""
        if self.ends == math.inf or began > self.ends:
            return math.inf
        began = max(began, self._began)
        return began + max(part * (self.plan.leave_by - began), _LEAST_FOR_A_STEP)

    def call(self, step: Callable[[], T], later: int) -> T:
        """Take a step that waits for Redis. One that outlasts its limit is left to go on in the background.

        Later steps wait behind that one, and get no time of the hooks' own.
        """
        if self._settings.notice is None and self._settings.notice_from is None:
            return step()
        began, ended, outcome = time.monotonic(), threading.Event(), Future[T]()

        def take() -> None:
            try:
                outcome.set_result(step())
            except BaseException as error:
                outcome.set_exception(error)
            ended.set()

        self._calls.add(take)
        while not ended.wait(_LOOK_EVERY):
            if time.monotonic() > (self.plan.store_by if self._is_behind else self.limit_for_redis(began, later)):
                self._is_behind = True
                raise RedisUnavailable("the notice leaves no more time to wait for Redis")
        return outcome.result()
