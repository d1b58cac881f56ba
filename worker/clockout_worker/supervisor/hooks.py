"""Running hooks: each once, each bounded in time, and none able to stop the others."""

import asyncio
import contextlib
import inspect
import logging
import math
import os
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

from clockout._core.reports import ExitReport, HookReport
from clockout._core.text import redact, shorten, span
from clockout_worker.loading import close_django_connections

if TYPE_CHECKING:
    from clockout_worker.child.slots import Slots

log = logging.getLogger("clockout.worker")

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def fork() -> int:
    """The child starts with TERM and INT blocked, so that it cannot run the supervisor's handlers."""
    close_django_connections(only_stale=False)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    pid = -1
    try:
        with warnings.catch_warnings():
            # Python warns of forking beside threads. Ours hold no lock that a child needs.
            warnings.simplefilter("ignore", DeprecationWarning)
            pid = os.fork()
    finally:
        if pid:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    if pid == 0:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    return pid


def default_signals() -> None:
    with contextlib.suppress(ValueError):
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)


def kill_group(pid: int) -> None:
    for kill in (os.killpg, os.kill):  # It may not have made its group yet.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            kill(pid, signal.SIGKILL)


@dataclass(frozen=True)
class Hook:
    """A shell command, or a Python function."""

    action: str | Callable[..., Any]

    @property
    def name(self) -> str:
        name = self.action if isinstance(self.action, str) else getattr(self.action, "__name__", "hook")
        return shorten(redact(name), 200)

    def run(self, report: ExitReport, timeout: float) -> HookReport:
        """In a process group of its own, which can be killed whatever it does."""
        try:
            reader, writer = os.pipe()
            pid = fork()
        except OSError as error:
            return HookReport(name=self.name, status="failed", detail=f"could not start: {error}")
        if pid == 0:
            self._become(report, writer)
        os.close(writer)
        os.set_blocking(reader, False)
        said, until = b"", time.monotonic() + timeout
        for pause in _pauses():
            ended, status = os.waitpid(pid, os.WNOHANG)
            with contextlib.suppress(BlockingIOError):
                heard = os.read(reader, 65536)
                said = (said + heard)[-2000:]
                for line in heard.decode(errors="replace").splitlines() if isinstance(self.action, str) else ():
                    log.info("hook: %s", line)
            if ended or time.monotonic() >= until:
                break
            time.sleep(pause)
        # The pipe stays open, so that what the hook left in the background can still write to it.
        if not ended:
            kill_group(pid)
            return HookReport(name=self.name, status="timed_out", detail=f"killed after {span(timeout)}")
        if (code := os.waitstatus_to_exitcode(status)) == 0:
            return HookReport(name=self.name, status="ok")
        last_words = redact(said.decode(errors="replace").strip().rpartition("\n")[2])
        how = f"killed by signal {-code}" if code < 0 else f"exit status {code}"
        detail = f"{how}: {last_words}" if last_words and isinstance(self.action, str) else last_words or how
        return HookReport(name=self.name, status="failed", detail=shorten(detail, 400))

    def _become(self, report: ExitReport, errors: int) -> NoReturn:
        status = 1
        try:
            os.setpgid(0, 0)
            default_signals()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.environ.update(CLOCKOUT_WORKER=report.worker, CLOCKOUT_HOST=report.host, CLOCKOUT_REASON=report.reason)
            if isinstance(self.action, str):
                os.dup2(errors, 2)
                signal.signal(signal.SIGPIPE, signal.SIG_DFL)
                os.execv("/bin/sh", ["sh", "-c", self.action])
            result = self.action(report) if inspect.signature(self.action).parameters else self.action()
            if inspect.iscoroutine(result):
                asyncio.run(result)
            status = 0
        except SystemExit as leaving:
            status = int(leaving.code not in (None, 0))
        except BaseException as error:
            log.exception("hook %s raised", self.name)
            os.write(errors, " ".join(f"{type(error).__name__}: {error}"[:1000].split()).encode(errors="replace"))
        finally:
            with contextlib.suppress(Exception):
                sys.stdout.flush()
            os._exit(status)


def _pauses() -> Iterator[float]:
    pause = 0.001
    while True:
        yield pause
        pause = min(pause * 1.5, 0.05)


class _TimedOut(BaseException):
    pass


def _time_out(*_: object) -> NoReturn:
    raise _TimedOut


def run_process_exit_hooks(functions: Sequence[Callable[[], Any]], slots: "Slots", timeout: float) -> None:
    """These run in the child itself, beside what they close. Those that go wrong are noted on its board."""
    troubles: list[dict[str, str]] = []
    signal.signal(signal.SIGALRM, _time_out)
    for function in reversed(functions):
        name = Hook(function).name
        late = {"name": name, "status": "timed_out", "detail": f"stopped after {span(timeout)}"}
        slots.board.note = [*troubles, late]  # In case it cannot be interrupted, and the supervisor kills us.
        slots.board.limit(0, math.inf, time.monotonic() + timeout + 1)
        slots.board.occupy(0, "", time.monotonic())
        try:
            try:
                signal.setitimer(signal.ITIMER_REAL, timeout)
                slots.call_hook(function)
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
        except _TimedOut:
            log.error("hook %s was %s", name, late["detail"])
            troubles.append(late)
        except BaseException as error:
            log.exception("hook %s raised", name)
            troubles.append(
                {"name": name, "status": "failed", "detail": redact(f"{type(error).__name__}: {error}")[:200]}
            )
        slots.board.note = troubles
        slots.board.vacate(0)
