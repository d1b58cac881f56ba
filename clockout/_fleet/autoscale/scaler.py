"""Running the user's scale command: one at a time, and less often while it fails."""

import contextlib
import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from typing import NamedTuple

from clockout._core.folders import folder_as_entered
from clockout._core.text import span
from clockout._fleet.autoscale.goal import BOOT_TIMEOUT_VARIABLE, Goal
from clockout._fleet.autoscale.policy import Step
from clockout._redis.store import Store

_STDERR = 2
_COMMAND_TIMEOUT = 60.0
_FIRST_BACKOFF = 2.0
_LONGEST_BACKOFF = 60.0


class ScaleCommand:
    """It has a session of its own and no pipe, so that the workers which it starts outlive it and the autoscaler."""

    def __init__(self, text: str, step: Step, timeout: float, fleet: Mapping[str, str], folder: str) -> None:
        """`fleet` has the variables that are meant for a worker, such as its Redis."""
        self._timeout = timeout
        self._began = time.monotonic()
        self._process: subprocess.Popen[bytes] | None = None
        # Once it has ended, why it failed, if it did.
        self.failure = ""
        counts = {
            "CLOCKOUT_WORKERS": str(step.workers),
            "CLOCKOUT_CHANGE": str(step.change),
            "CLOCKOUT_NOTICED": str(step.noticed),
        }
        try:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", text],
                cwd=folder,
                env={**os.environ, **fleet, **counts, "PWD": folder},
                stdin=subprocess.DEVNULL,
                stdout=_STDERR,
                start_new_session=True,
            )
        except OSError as error:
            self.failure = f"could not start: {error}"

    def wait(self, seconds: float) -> bool:
        """Returns whether it has ended. One that has outlasted its timeout is ended here."""
        if self._process is None:
            return True
        try:
            status = self._process.wait(seconds)
        except subprocess.TimeoutExpired:
            if time.monotonic() - self._began < self._timeout:
                return False
            self.end()
            return True
        if status:
            self.failure = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        self._process = None
        return True

    def end(self) -> None:
        """Only the shell is ever killed. What it has started gets a TERM, on which a worker drains."""
        if (process := self._process) is None:
            return
        self.failure = f"was stopped after {span(time.monotonic() - self._began)}"
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGTERM)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(1)
        with contextlib.suppress(PermissionError, subprocess.TimeoutExpired):
            process.kill()
            process.wait(1)
        self._process = None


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
        command = ScaleCommand(self._text, step, self._timeout, fleet, self._folder)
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
