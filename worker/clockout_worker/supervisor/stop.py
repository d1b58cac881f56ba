"""The start of a stop: drain the children, count what became of their work, and dismiss them."""

import logging
import math
import operator
import time
from collections.abc import Callable
from typing import Literal, NamedTuple

from clockout._core.reports import ExitReport, HookReport
from clockout._core.text import counted
from clockout._execute.ladder import Ladder, Rung
from clockout_worker.leaving import TIME_TO_EXIT
from clockout_worker.notice.countdown import Countdown
from clockout_worker.notice.plan import USUAL_NOTICE, plan
from clockout_worker.process.shared_status import Command, Phase
from clockout_worker.settings import Settings
from clockout_worker.supervisor.children import ChildPool

log = logging.getLogger("clockout.worker")

ExitReason = Literal["shutdown", "signal", "idle", "burst"]
Reason = ExitReason | Literal["restart"]

_SILENT_IN_A_STOP = 2.0
_TIME_TO_DIE = 0.3
_FINISHED = ("completed", "failed", "timed_out", "retried", "cancelled")
_PERIODIC_FINISHED = ("periodic_completed", "periodic_failed", "periodic_timed_out")


class Counts(NamedTuple):
    finished: int = 0
    handed_back: int = 0
    dropped: int = 0
    killed: int = 0
    periodic_cancelled: int = 0
    sessions_lost: int = 0


class Stop:
    """It has begun once it has a `reason`. While it waits it calls `turn`, in which it may be given another."""

    def __init__(self, settings: Settings, children: ChildPool, countdown: Countdown, turn: Callable[[], None]) -> None:
        self._settings = settings
        self._children = children
        self._countdown = countdown
        self._turn = turn
        self._save_at = math.inf
        self._counts_before = Counts()
        self.reason: Reason | None = None
        self.ladder = Ladder(settings.cancel_timeout)
        # How many tasks the worker had when a shutdown chose it.
        self.held_at_order = 0
        # The children's exit hooks that went wrong.
        self.hook_troubles: list[HookReport] = []
        self._tell_children()

    @property
    def is_retirement(self) -> bool:
        return self.reason in ("shutdown", "idle")

    def ask(self, reason: Reason, timeout: float | None) -> None:
        """An order wins over any other reason, and a signal over a restart. `timeout` replaces the worker's own."""
        if self.reason is None or reason == "shutdown" or (self.reason, reason) == ("restart", "signal"):
            if self.reason in (None, "restart"):  # Its report counts from here.
                self._counts_before = self._counts_so_far()
            self.reason = reason
            self.cancel_after(self._settings.shutdown_timeout if timeout is None else timeout)

    def cancel_after(self, timeout: float | None) -> None:
        """Or sooner, for an earlier deadline or a notice."""
        self.ladder.stop(time.monotonic(), timeout)
        self.ladder.hurry(self._countdown.plan.cancel_at, self._countdown.plan.kill_at)
        self._tell_children()

    def expect_usual_notice(self) -> float:
        """For a TERM with no known end. Tasks that can resume are cancelled in time for the usual one, at little cost.

        The rest would have to begin again, so they go on, in case the platform waits. Returns the seconds until then.
        """
        now, needs = time.monotonic(), self._countdown.needs(is_retired=self.is_retirement)
        self._save_at = min(self._save_at, now + plan(USUAL_NOTICE, needs).cancel_at)
        self._tell_children()
        return max(self._save_at - now, 0)

    def _tell_children(self) -> None:
        for child in self._children.all:
            child.status.cancel_at, child.status.save_at = self.ladder.cancel_at, self._save_at

    def drain(self) -> float | None:
        """Let tasks finish, then cancel them, then kill them, and hand the unfinished back.

        Returns how much longer Redis may be waited for, or None if that wait has already run out.
        """
        children, began = self._children, self.ladder.began or 0
        last_worked, rung_before, killed_at = began, Rung.DRAINING, math.inf
        hooks = self._countdown.needs(is_retired=self.is_retirement).hooks
        while True:
            now = time.monotonic()
            rung = self.ladder.climb(now)
            working = [child for child in children.alive() if child.is_working and child.status.command >= Command.STOP]
            if rung >= Rung.CANCELLING:
                children.command(Command.CANCEL)
            is_too_late_to_start = now > began + self._settings.hook_timeout
            for child in working:
                is_late = is_too_late_to_start and child.status.phase == Phase.STARTING
                if rung is Rung.KILLING or is_late or child.is_importing:
                    child.kill()
            for child in children.alive():
                if rung is Rung.KILLING and child.silent_for > _SILENT_IN_A_STOP:
                    child.kill()
            if working and rung > rung_before:
                sessions = sum(child.status.sessions for child in working)
                and_sessions = f", and giving up {counted(sessions, 'session')}" if sessions else ""
                log.warning("%s %s%s", rung.name.lower(), counted(children.running(), "task"), and_sessions)
            rung_before, killed_at = rung, min(killed_at, now if rung is Rung.KILLING else math.inf)
            if working or self.reason == "restart":  # A restart is in no hurry, and so outwaits an outage.
                last_worked = now
            retry_for = last_worked + self._settings.reconnect_timeout - now
            if children.is_drained():
                return max(retry_for, 0)
            # A child that a driver holds may be slow to die, and the hooks cannot wait for that under a notice.
            if retry_for < -1 or now > self._countdown.limit_for_redis(min(last_worked, killed_at), hooks):
                for child in children.alive():
                    if child.status.phase != Phase.DRAINED:
                        child.kill()
                return None
            self._turn()

    def dismiss_children(self) -> None:
        """Let them run their exit hooks, and note those that went wrong."""
        children, settings, leaving = self._children, self._settings, self._children.alive()
        began, hooks = time.monotonic(), len(settings.registry.on_process_exit)
        while True:
            later = settings.last_hooks(is_retired=self.is_retirement)
            exit_by = self._countdown.limit_for_hooks(began, max(hooks, 1), later)
            for child in leaving:
                child.status.exit_by = exit_by
            children.command(Command.EXIT)
            until = min(began + hooks * settings.hook_timeout + TIME_TO_EXIT, exit_by)
            if not children.alive() or time.monotonic() > min(until + 2, exit_by + _TIME_TO_DIE):
                break
            if time.monotonic() > until:
                for child in children.alive():
                    child.kill()
            self._turn()
        self.hook_troubles += [HookReport(**trouble) for child in leaving for trouble in child.status.note or ()]

    def report(self, reason: ExitReason) -> ExitReport:
        counts = self.counts()
        unfinished = max(counts.handed_back + counts.dropped, counts.killed)
        return ExitReport(
            worker=self._settings.identity.name,
            host=self._settings.identity.host,
            reason=reason,
            outcome="handed_back" if unfinished or counts.sessions_lost else "drained",
            # Its polling closed when it was chosen, and a task may have ended before the order arrived.
            tasks_finished=max(counts.finished, self.held_at_order - unfinished - counts.periodic_cancelled),
            tasks_handed_back=counts.handed_back,
            tasks_killed=counts.killed,
            sessions_lost=counts.sessions_lost,
            periodic_cancelled=counts.periodic_cancelled,
            seconds=round(time.monotonic() - (self.ladder.began or 0), 3),
        )

    def counts(self) -> Counts:
        """What has become of the children's work during this stop."""
        return Counts(*map(operator.sub, self._counts_so_far(), self._counts_before))

    def _counts_so_far(self) -> Counts:
        children, taken_back = self._children, self._children.taken_back
        return Counts(
            finished=children.counted(*_FINISHED, *_PERIODIC_FINISHED),
            handed_back=children.counted("handed_back") + taken_back.handed_back,
            dropped=taken_back.dropped,
            killed=taken_back.tasks_killed,
            periodic_cancelled=children.counted("periodic_cancelled"),
            sessions_lost=sum(child.status.sessions_lost for child in children.all),
        )
