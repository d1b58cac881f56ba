"""The trial: a fresh process, started as the worker was, which does all that a start does short of joining."""

import contextlib
import faulthandler
import math
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from typing import IO

from clockout._cli.shared import Exit
from clockout._core.errors import Refused
from clockout._core.text import redact, shorten
from clockout._fleet.restart import turns
from clockout._redis.store import Store
from clockout_worker import last_call
from clockout_worker.process.forking import kill_group
from clockout_worker.restart import launch
from clockout_worker.restart.arrival import described, took_too_long
from clockout_worker.restart.launch import TRIAL_FLAG, Handover
from clockout_worker.restart.replacing import cannot_run, forget_stale_bytecode

_PASSED = "passed"
_LAST_WORDS = 600


class Trial:
    """The worker's side. Its exit status may be reaped with the children's, so the verdict comes in a file."""

    def __init__(self, handover: Handover, limit: float) -> None:
        self._handover = handover
        self._limit = limit
        self._process: subprocess.Popen[bytes] | None = None
        self._error: str | None = None

    def run(self, on_main_thread: Callable[[Callable[[], None]], None], gives_up: Callable[[], bool]) -> str | None:
        """Returns what is wrong with the new code. It is started on the thread that forks the children, or one of
        those might inherit the pipe on which `Popen` waits."""
        forget_stale_bytecode(self._handover.source_roots)
        until = time.monotonic() + self._limit
        with tempfile.TemporaryFile() as verdict, tempfile.TemporaryFile() as said:
            on_main_thread(lambda: None if verdict.closed or gives_up() else self._start(verdict, said))
            while not (self._has_ended() or gives_up() or time.monotonic() > until):
                time.sleep(0.02)
            has_ended = self._has_ended()
            if self._process:
                kill_group(self._process.pid)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._process.wait(1)
            if answer := _end_of(verdict, 65536):
                return None if answer == _PASSED else answer
            if not has_ended:
                return took_too_long(self._limit)
            last_words = _end_of(said, _LAST_WORDS) or "it printed nothing, so look for a call of os._exit, or a kill"
            return self._error or f"the process that was to import it ended: {last_words}"

    def _start(self, verdict: IO[bytes], said: IO[bytes]) -> None:
        started = launch.current()
        try:
            self._process = subprocess.Popen(
                [*started.command, TRIAL_FLAG],
                cwd=started.folder,
                env=started.environment(self._handover._replace(verdict=verdict.fileno())),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=said,
                pass_fds=[verdict.fileno()],
                start_new_session=True,
            )
        except OSError as error:
            self._error = cannot_run(error)

    def _has_ended(self) -> bool:
        return bool(self._error or (self._process and self._process.poll() is not None))


def undergo(handover: Handover, limit: float, rehearse: Callable[[], None]) -> Exit:
    """The fresh process's side."""
    assert handover.verdict is not None
    signal.alarm(min(math.ceil(limit + last_call.LAST_CALL), 2**30))  # In case the worker has died, and cannot kill it.
    faulthandler.enable(all_threads=False)
    try:
        rehearse()
        verdict = _PASSED
    except Exception as error:
        verdict = described(error)
    os.write(handover.verdict, verdict.encode(errors="backslashreplace"))
    return Exit.OK


def check_same_fleet(url: str, store: Store) -> None:
    """The app's settings may name the Redis. Another password or address for the same one will do."""
    before = launch.current().handover
    if before is None or (url, store.prefix) == (before.url, before.prefix):
        return
    if not turns.is_member(store, before.incarnation):
        raise Refused(f"it would join another fleet, on {store.redis.shown}. Start a new worker for that")


def _end_of(file: IO[bytes], most: int) -> str:
    file.seek(max(file.seek(0, os.SEEK_END) - 65536, 0))
    return shorten(redact(" ".join(file.read().decode(errors="replace").split())), most)
