"""The supervisor's children: forking them, killing them, and taking back what the dead ones held."""

import contextlib
import logging
import math
import os
import signal
import time
from collections.abc import Iterable

from clockout._core.reasons import StopReason
from clockout._core.threads import BackgroundQueue, Waker
from clockout._store.fleet.heartbeat import Revocation
from clockout._store.store import Store
from clockout._store.tasks import claims
from clockout_worker.child import serve_decisions
from clockout_worker.child.child import Child
from clockout_worker.process import forking
from clockout_worker.process.shared_status import Command, Phase
from clockout_worker.settings import Settings
from clockout_worker.supervisor.child_plan import plan_children
from clockout_worker.supervisor.child_process import ChildProcess, Serves

log = logging.getLogger("clockout.worker")

_SLOW_DECISION = 0.3
_MOST_FAILED_STARTS = 3


class ChildPool:
    def __init__(self, settings: Settings, store: Store, waker: Waker) -> None:
        self._settings = settings
        self._store = store.retrying_for(math.inf)
        self._waker = waker
        self._releases = BackgroundQueue("release")
        self._command = Command.SERVE
        # What was taken back from children that died or were killed.
        self.handed_back = 0
        self.all = list(plan_children(settings))

    def serving(self, *kinds: Serves) -> list[ChildProcess]:
        return [child for child in self.all if child.serves in kinds]

    def alive(self) -> list[ChildProcess]:
        return [child for child in self.all if child.pid]

    def counted(self, *outcomes: str) -> int:
        return sum(child.status.counted(outcome) for child in self.all for outcome in outcomes)

    def want(self, name: str) -> None:
        for child in self.all:
            if child.name == name and not child.pid:
                child.wanted = True

    def want_for_suspects(self) -> None:
        for child in self.all:
            if child.for_suspects:
                self.want(child.name)

    def command(self, command: Command) -> None:
        if command > self._command:
            self._command = command
            for child in self.all:
                child.status.command = command
            self.wake()

    def wake(self) -> None:
        for child in self.all:
            child.tell()

    def revoke(self, revocations: Iterable[Revocation]) -> None:
        for revocation in revocations:
            for child in self.all:
                if child.name == claims.poller_of(revocation.token):
                    child.tell(revocation)

    def cannot_start(self) -> bool:
        return any(child.failed_starts >= _MOST_FAILED_STARTS for child in self.all)

    def is_drained(self) -> bool:
        return not any(child.releasing or (child.pid and child.status.phase != Phase.DRAINED) for child in self.all)

    def supervise(self) -> None:
        """Reap the dead, kill those that are past their limits, and start those that are missing."""
        self._reap()
        now = time.monotonic()
        for child in self.alive():
            if not child.killed and any(occupant.kill_at <= now for occupant in child.status.occupants()):
                log.warning("killing child %s, which is stuck past a timeout", child.name)
                child.kill()
        self._add_decider_if_all_are_slow(now)
        if self._command == Command.SERVE:
            for child in self.all:
                if (child.resident or child.wanted) and not (child.pid or child.releasing) and now >= child.replace_at:
                    self._fork(child)

    def _add_decider_if_all_are_slow(self, now: float) -> None:
        deciders = self.serving(Serves.DECISIONS)
        slow = [any(now - it.started > _SLOW_DECISION for it in d.status.occupants()) for d in deciders if d.pid]
        if slow and all(slow):
            self.want(next((decider.name for decider in deciders if not decider.pid), ""))

    def _fork(self, child: ChildProcess) -> None:
        (messages, to_child), (lifeline, held) = os.pipe(), os.pipe()
        os.set_blocking(to_child, False)
        child.status.reset()
        child.pipes, child.killed, child.wanted = (to_child, held), False, False
        try:
            child.pid = forking.fork()
        except OSError as error:
            log.error("cannot start child %s: %s", child.name, error)
            child.replace_at = time.monotonic() + 1
            child.close_pipes()
        else:
            if child.pid == 0:
                for other in self.all:
                    other.close_pipes()
                runs_hooks = child.serves in (Serves.TASKS, Serves.PERIODIC)
                process = Child(self._settings, child.name, child.status, self._waker)
                process.live(child.serve, messages, lifeline, runs_hooks=runs_hooks)
        os.close(messages)
        os.close(lifeline)

    def _reap(self) -> None:
        """Any child at all, since as PID 1 we inherit orphans."""
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                for child in self.all:
                    if child.pid == ended[0]:
                        self._on_exit(child, os.waitstatus_to_exitcode(ended[1]))

    def _on_exit(self, child: ChildProcess, code: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)  # Its subprocesses.
        child.close_pipes()
        child.pid, now, status = 0, time.monotonic(), child.status
        occupants, crashed = status.occupants(), status.phase != Phase.DRAINED and not child.killed
        if crashed and status.phase != Phase.STARTING:
            how = f"of signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"with status {code}"
            log.warning(
                "child %s died %s%s", child.name, how, "".join(f", running {it.id}" for it in occupants if it.id)
            )
        child.failed_starts = child.failed_starts + 1 if crashed and status.phase == Phase.STARTING else 0
        child.replace_at = now + (0.5 * child.failed_starts or (0.1 if crashed and not occupants else 0))
        child.wanted = child.name == serve_decisions.FIRST
        if child.serves is Serves.PERIODIC:
            for occupant in occupants:
                stopped = occupant.times_out_at > now and self._command >= Command.CANCEL
                status.count(
                    "periodic_cancelled" if stopped else "periodic_failed" if crashed else "periodic_timed_out"
                )
        elif child.serves is not Serves.RQ_CHORES and self._command < Command.EXIT:
            timed_out = {it.id: it.timeout for it in occupants if it.times_out_at <= now}
            # A death in mid-drain is nobody's fault. A task's code may also be run by the encoding of its result.
            blamed = (child.serves is Serves.TASKS or bool(occupants)) and self._command == Command.SERVE
            note = serve_decisions.BLOCKED if blamed else None
            child.releasing = True
            self._releases.add(lambda: self._release(child, crashed and blamed, note, timed_out))
        status.reset_slots()

    def _release(self, child: ChildProcess, crashed: bool, note: str | None, timed_out: dict[str, StopReason]) -> None:
        """It is not replaced until this is done, or its successor's claims would be taken back too."""
        incarnation = self._settings.identity.incarnation
        try:
            self.handed_back += claims.release(
                self._store, incarnation, child.name, crashed=crashed, note=note, timed_out=timed_out
            )
        finally:
            child.releasing = False
            self._waker.set()
