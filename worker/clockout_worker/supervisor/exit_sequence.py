"""The last rungs of the stop ladder: store the report, run the hooks, leave the fleet."""

import logging
import math
import time
from collections.abc import Callable
from typing import Any, TypeVar

from clockout._core.errors import ClockoutError
from clockout._core.reports import ExitReport, HookReport
from clockout._store.fleet import membership
from clockout._store.redis.connection import Link
from clockout_worker.settings import Settings
from clockout_worker.supervisor.hooks import Hook

T = TypeVar("T")

log = logging.getLogger("clockout.worker")


class Farewell:
    """Once Redis has been waited for in vain, it is not tried again, and no host hook runs."""

    def __init__(self, settings: Settings, link: Link, report: ExitReport, *, reachable: bool) -> None:
        self._settings = settings
        self._link = link
        self._report = report
        self._hooks: list[HookReport] = []
        self.reachable = reachable

    def store_report(self, patience: float) -> None:
        self._try(membership.store_report, self._report.model_dump(), patience=patience)

    def run_exit_hooks(self, of_children: list[HookReport]) -> None:
        self._hooks += of_children
        for action in (*reversed(self._settings.app._hooks["on_exit"]), *self._settings.exit_hooks):
            self._run(Hook(action))

    def run_host_hooks(self) -> None:
        hooks = [
            Hook(action)
            for action in (*reversed(self._settings.app._hooks["on_host_exit"]), *self._settings.host_hooks)
        ]
        # Asked even with no hook, for a sibling must not wait for this worker, whose exit hooks have ended.
        why_not = self._try(membership.why_host_stays)
        if self._report.reason not in ("shutdown", "idle"):
            why_not = "this worker was not retired"
        for hook in hooks:
            if why_not == "":
                self._hooks.append(HookReport(name=hook.name, status="started"))
                self._store_hooks()
                self._hooks.pop()
            if why_not == "" and self.reachable:
                self._run(hook)
            else:
                self._hooks.append(
                    HookReport(name=hook.name, status="skipped", detail=why_not or "Redis is unreachable")
                )
                log.info("host hook %s is skipped: %s", hook.name, self._hooks[-1].detail)
        self._store_hooks()

    def leave(self) -> None:
        self._try(membership.leave)

    def _run(self, hook: Hook) -> None:
        """It is recorded as started first, in case it cuts the power. An outage does not hold it up."""
        self._note([*self._hooks, HookReport(name=hook.name, status="started")])
        outcome = hook.run(self._report, self._settings.hook_timeout)
        level = logging.INFO if outcome.status == "ok" else logging.ERROR
        log.log(level, "hook %s: %s%s", hook.name, outcome.status, f" ({outcome.detail})" if outcome.detail else "")
        self._hooks.append(outcome)

    def _note(self, hooks: list[HookReport]) -> None:
        if self.reachable:
            try:
                membership.store_hooks(self._link.with_patience(0), self._settings.who, _plain(hooks))
            except ClockoutError as error:
                log.debug("%s", error)

    def _store_hooks(self) -> None:
        self._try(membership.store_hooks, _plain(self._hooks))

    def _try(self, write: Callable[..., T], *values: Any, patience: float | None = None) -> T | None:
        until = time.monotonic() + (self._settings.reconnect_timeout if patience is None else patience)
        link = self._link.with_patience(math.inf, unless=lambda: time.monotonic() >= until)
        try:
            return write(link, self._settings.who, *values) if self.reachable else None
        except ClockoutError as error:
            log.error("giving up on Redis: %s", error)
            self.reachable = False
            return None


def _plain(hooks: list[HookReport]) -> list[dict[str, Any]]:
    return [hook.model_dump() for hook in hooks]
