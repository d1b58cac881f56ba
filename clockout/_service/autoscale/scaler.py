"""Telling the platform: the scale command runs once at a time, and less often while it fails."""

import math
import sys
import time
from typing import NamedTuple

from clockout._core.folders import folder_as_entered
from clockout._core.scaling import BOOT_TIMEOUT_VARIABLE, Goal
from clockout._core.text import span
from clockout._service.autoscale.command import ScaleCommand
from clockout._service.autoscale.policy import Step
from clockout._store.store import Store

_COMMAND_TIMEOUT = 60.0
_FIRST_BACKOFF = 2.0
_LONGEST_BACKOFF = 60.0


class Ended(NamedTuple):
    step: Step
    decided_at: float
    # What went wrong, and what follows from that. Blank after a success.
    failure: str


class _Running(NamedTuple):
    command: ScaleCommand
    step: Step
    decided_at: float


class Scaler:
    def __init__(self, text: str, goal: Goal, store: Store) -> None:
        self._text = text
        self._timeout = min(_COMMAND_TIMEOUT, goal.boot_timeout)
        self._fleet = {"CLOCKOUT_URL": store.redis.url, "RQ_KEY_PREFIX": store.prefix}
        self._folder = folder_as_entered(sys.argv[0] if sys.argv else "")
        self._running: _Running | None = None
        self._failures = 0
        self._not_before = self._last_restart = 0.0
        # How the command last failed, until it has worked again.
        self.failure = ""

    @property
    def is_busy(self) -> bool:
        """From `start` until `conclude` or `abandon`."""
        return self._running is not None

    @property
    def is_backing_off(self) -> bool:
        return time.monotonic() < self._not_before

    def note_restart(self, at: float) -> None:
        """A new one may have mended whatever made the command fail."""
        if at > self._last_restart:
            self._last_restart, self._not_before = at, 0

    def start(self, step: Step, decided_at: float, boot_timeout: float) -> None:
        fleet = {**self._fleet, BOOT_TIMEOUT_VARIABLE: str(math.ceil(boot_timeout))}
        command = ScaleCommand(self._text, step.workers, step.change, self._timeout, fleet, self._folder)
        self._running = _Running(command, step, decided_at)

    def wait(self, seconds: float) -> bool:
        """Returns whether a command has ended, and so is ready for `conclude`."""
        return self._running is not None and self._running.command.wait(seconds)

    def stop(self) -> None:
        """It then counts as having failed."""
        if self._running:
            self._running.command.end()

    def abandon(self) -> None:
        """Stop it, and conclude nothing."""
        self.stop()
        self._running = None

    def conclude(self) -> Ended:
        assert self._running is not None
        (command, step, decided_at), self._running = self._running, None
        self.failure = command.failure
        if not command.failure:
            self._failures = 0
            return Ended(step, decided_at, "")
        backoff = min(_FIRST_BACKOFF * 2.0 ** min(self._failures, 10), _LONGEST_BACKOFF)
        self._failures, self._not_before = self._failures + 1, time.monotonic() + backoff
        failure = f"the scale command {command.failure}; it will not run again for {span(backoff)}"
        return Ended(step, decided_at, failure)
