"""The end of a stop, once the children have drained: store the report, run the hooks, and leave the fleet."""

import contextlib
import logging
import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from clockout._core.errors import ClockoutError, RedisUnavailable
from clockout._core.reports import ExitReport, HookReport
from clockout._fleet import membership
from clockout._fleet.shutdown import orders
from clockout._redis.store import Store
from clockout_worker.notice.countdown import Countdown
from clockout_worker.settings import Settings
from clockout_worker.supervisor.hooks import Hook

T = TypeVar("T")

log = logging.getLogger("clockout.worker")


class ExitSequence:
    """Once Redis has been waited for in vain, it is not tried again, and no host hook runs."""

    def __init__(
        self,
        settings: Settings,
        store: Store,
        countdown: Countdown,
        report: ExitReport,
        *,
        is_retired: bool,
        reachable: bool,
    ) -> None:
        self._settings = settings
        self._store = store.waiting_for_replica(True)
        self._countdown = countdown
        self._report = report
        self._is_retired = is_retired
        self._hooks_to_come = countdown.needs(is_retired=self._is_retired).hooks
        self._hooks: list[HookReport] = []
        self.reachable = reachable

    def store_report(self, retry_for: float) -> None:
        self._try(orders.store_report, self._report.model_dump(), retry_for=retry_for)

    def run_exit_hooks(self, of_children: list[HookReport]) -> None:
        self._hooks += of_children
        self._hooks_to_come = self._settings.last_hooks(is_retired=self._is_retired)
        for hook in _hooks(self._settings.registry.on_exit, self._settings.exit_hooks):
            self._run(hook)

    def run_host_hooks(self, last_beat: Callable[[], str | None]) -> None:
        hooks = _hooks(self._settings.registry.on_host_exit, self._settings.host_hooks)
        # Asked even with no hook, for a sibling must not wait for this worker, whose exit hooks have ended.
        ask = partial(membership.why_host_stays, has_hooks=self._is_retired and bool(hooks), acknowledged=last_beat)
        why_not = self._try(ask)
        if not self.reachable:
            why_not = "Redis is unreachable"
        if not self._is_retired:
            why_not = "this worker was not retired"
        for hook in hooks:
            if why_not is None:
                self._try(orders.store_hooks, self._with_started(hook))
            if why_not is None and self.reachable:
                self._run(hook)
            else:
                detail = why_not or "Redis is unreachable"
                self._hooks.append(HookReport(name=hook.name, status="skipped", detail=detail))
                log.info("host hook %s is skipped: %s", hook.name, detail)
        self._hooks_to_come = 0
        self._try(orders.store_hooks, [hook.model_dump() for hook in self._hooks])

    def wait_for(self, step: Callable[[], object]) -> None:
        """Take another step that may wait for Redis, for no longer than a notice allows."""
        with contextlib.suppress(RedisUnavailable):
            self._countdown.call(step, self._hooks_to_come)

    def leave(self) -> None:
        self._try(membership.leave)

    def _run(self, hook: Hook) -> None:
        """It is recorded as started first, in case it cuts the power. An outage does not hold it up."""
        if self.reachable:
            try:
                store, started = self._store.retrying_for(0), self._with_started(hook)
                self.wait_for(partial(orders.store_hooks, store, self._settings.identity, started))
            except ClockoutError as error:
                log.debug("%s", error)
        self._hooks_to_come -= 1
        limit = partial(self._countdown.limit_for_hooks, time.monotonic(), 1, self._hooks_to_come)
        outcome = hook.run(self._report, self._settings.hook_timeout, limit)
        level = logging.INFO if outcome.status == "ok" else logging.ERROR
        log.log(level, "hook %s: %s%s", hook.name, outcome.status, f" ({outcome.detail})" if outcome.detail else "")
        self._hooks.append(outcome)

    def _with_started(self, hook: Hook) -> list[dict[str, Any]]:
        return [it.model_dump() for it in (*self._hooks, HookReport(name=hook.name, status="started"))]

    def _try(self, write: Callable[..., T], *values: Any, retry_for: float | None = None) -> T | None:
        until = time.monotonic() + (self._settings.reconnect_timeout if retry_for is None else retry_for)
        store = self._store.retrying_for(math.inf, unless=lambda: time.monotonic() >= until)
        step = partial(write, store, self._settings.identity, *values)
        try:
            return self._countdown.call(step, self._hooks_to_come) if self.reachable else None
        except ClockoutError as error:
            log.error("giving up on Redis: %s", error)
            self.reachable = False
            return None


def _hooks(functions: Sequence[Callable[..., Any]], commands: Sequence[str]) -> list[Hook]:
    return [*map(Hook, reversed(functions)), *map(Hook, commands)]
