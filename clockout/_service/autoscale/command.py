"""One run of the scale command."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Mapping

from clockout._core.text import span

_STDERR = 2


class ScaleCommand:
    """It has a session of its own and no pipe, so that the workers which it starts outlive it and the autoscaler."""

    def __init__(
        self, text: str, workers: int, change: int, timeout: float, fleet: Mapping[str, str], folder: str
    ) -> None:
        """`fleet` has the variables that are meant for a worker, such as its Redis."""
        self._timeout = timeout
        self._began = time.monotonic()
        self._process: subprocess.Popen[bytes] | None = None
        # Once it has ended, why it failed, if it did.
        self.failure = ""
        counts = {"CLOCKOUT_WORKERS": str(workers), "CLOCKOUT_CHANGE": str(change)}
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
