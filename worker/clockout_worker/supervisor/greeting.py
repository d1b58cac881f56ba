"""A worker's log lines as it starts: warnings about its setting, why it is not ready yet, and "ready"."""

import logging
import time
from collections.abc import Iterable

from clockout._core.models import Finding
from clockout._core.text import counted, span
from clockout._redis.store import Store
from clockout_worker.settings import Settings

log = logging.getLogger("clockout.worker")

_SLOW_START = 5.0


class Greeting:
    """Make it once the worker has joined."""

    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings = settings
        self._store = store
        self._began = time.monotonic()
        self._remind_after = _SLOW_START
        self.has_said_ready = False

    def say_cautions(self, findings: Iterable[Finding]) -> None:
        if self._settings.rq and self._settings.identity.task_lists:
            log.info(
                "if this worker dies, only a Clockout worker can recover its jobs, and `rq worker` never will. "
                "In a canary or a rollback, keep a `worker --decider-only` running"
            )
        for finding in findings:
            if finding.level != "ok":
                log.warning("%s. %s", finding.found, finding.advice)

    def say_still_starting(self) -> None:
        """Call it often. It speaks ever more rarely."""
        if time.monotonic() - self._began >= self._remind_after:
            what = "get through on_process_start" if self._settings.registry.on_process_start else "start"
            log.info("still starting after %s: waiting for a child to %s", span(self._remind_after), what)
            self._remind_after *= 2

    def say_ready(self) -> None:
        identity, self.has_said_ready = self._settings.identity, True
        serves = [*identity.task_lists, *(f"{name} (decisions)" for name in identity.decider_lists)]
        slots = counted(identity.processes * identity.concurrency, "slot")
        if identity.devices:
            slots += f" on device{'s' * (len(identity.devices) > 1)} {','.join(identity.devices)}"
        shown = self._store.redis.shown
        log.info("ready on %s with %s, serving %s", shown, slots, ", ".join(serves) or "only the upkeep")
