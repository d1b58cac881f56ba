"""The supervisor's children: forking them, killing them, and taking back what the dead ones held."""

import contextlib
import itertools
import logging
import math
import os
import signal
import time
from collections.abc import Iterable
from functools import partial
from typing import NoReturn

from clockout._core import shortages
from clockout._core.errors import ClockoutError, NonDeterminism
from clockout._core.reasons import StopReason
from clockout._core.text import span
from clockout._core.threads import BackgroundQueue, Waker
from clockout._execute import integrations
from clockout._store.fleet.heartbeat import Revocation, StackRequest
from clockout._store.runs import decisions
from clockout._store.stacks import answer as store_stack
from clockout._store.store import Store
from clockout._store.tasks import holdings, polling
from clockout._store.tasks.holdings import Blame
from clockout_worker.child import serve_decisions
from clockout_worker.child.child import Child, log_failure
from clockout_worker.leaving import exit_fork
from clockout_worker.process import forking, process_tree, stacks
from clockout_worker.process.shared_status import Command, Occupant, Phase, SharedStatus
from clockout_worker.settings import Settings
from clockout_worker.supervisor.child_plan import plan_children
from clockout_worker.supervisor.child_process import ChildProcess, Serves

log = logging.getLogger("clockout.worker")

_SLOW_DECISION = 0.3
_MOST_FAILED_STARTS = 3
_LEAST_TIME_TO_START = 5.0
_PUT_OFF_FOR = 10.0
_FROZEN_AFTER = 15.0
# A child that has served for this long has put its setbacks behind it.
_SOUND_AFTER = 2.0
_LONGEST_LOOK = 0.5
_SILENT_AFTER = 1.0


class ChildPool:
    def __init__(self, settings: Settings, store: Store, waker: Waker) -> None:
        self._settings = settings
        self._store = store.retrying_for(math.inf)
        self._waker = waker
        self._releases = BackgroundQueue("release")
        self._command = Command.SERVE
        # What was taken back from children that died or were killed.
        self.handed_back = 0
        # The tasks that they held which went nowhere, having been cancelled.
        self.dropped = 0
        # The tasks that a stop killed.
        self.tasks_killed = 0
        # The children that died by themselves, and those that were killed for being stuck.
        self.deaths = {"crashed": 0, "killed": 0}
        self.all = list(plan_children(settings))
        self._last_look = time.monotonic()
        self._cannot_fork = ""

    def start(self) -> None:
        """A worker that cannot have all its children at the start does not start."""
        self._releases.reserve()
        self.supervise()
        if self._cannot_fork:
            raise shortages.Shortage(self._cannot_fork)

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

    def resume(self) -> None:
        """Start them again, once they have all been dismissed."""
        self._command = Command.SERVE
        self.tasks_killed = 0
        for child in self.all:
            child.status.command = Command.SERVE

    def wake(self) -> None:
        for child in self.all:
            child.tell()

    def revoke(self, revocations: Iterable[Revocation]) -> None:
        for revocation in revocations:
            for child in self.all:
                if child.name == polling.poller_of(revocation.token):
                    child.tell(revocation)
                    if revocation.reason is StopReason.FORCED:
                        child.forced.setdefault(revocation.id, time.monotonic())

    def show_stacks(self, requests: Iterable[StackRequest]) -> None:
        for request, child in itertools.product(requests, self.alive()):
            if child.name != polling.poller_of(request.token):
                continue
            if child.status.dumps_go_to and time.monotonic() - child.status.pulse > _SILENT_AFTER:
                self._releases.add(partial(self._dump_stacks, request.nonce, child.pid, child.status.dumps_go_to))
            else:
                child.tell(request._asdict())

    def _dump_stacks(self, nonce: str, pid: int, descriptor: int) -> None:
        with contextlib.suppress(ClockoutError):
            store_stack(self._store.retrying_for(0), nonce, stacks.dump(pid, descriptor))

    def why_cannot_start(self) -> str | None:
        for child in self.all:
            if child.failed_starts >= _MOST_FAILED_STARTS:
                in_hook = child.status.pulse and self._settings.registry.on_process_start
                what = "on_process_start" if in_hook else f"starting child {child.name}"
                how = f" ({child.start_error})" if child.start_error else ""
                return f"{what} failed {_MOST_FAILED_STARTS} times in a row{how}; see the log above"
        return None

    def have_started(self) -> bool:
        return all(child.has_started for child in self.all if child.resident)

    def why_not_started(self) -> str | None:
        """Also if a child has been given time to start, again and again, in vain."""
        troubles = (child.trouble for child in self.all if child.resident and not child.has_started)
        return self.why_cannot_start() or next(filter(None, troubles), None)

    def trouble(self) -> str | None:
        """Why the worker cannot work, if none of its children of some kind can."""
        for kind in Serves:
            troubles = [child.trouble for child in self.serving(kind) if child.resident or child.wanted or child.pid]
            if troubles and all(troubles):
                return troubles[0]
        return None

    def is_drained(self) -> bool:
        return not any(child.releasing or (child.pid and child.status.phase != Phase.DRAINED) for child in self.all)

    def supervise(self) -> None:
        """Reap the dead, kill those that are past their limits, and start those that are missing."""
        self._reap()
        now = time.monotonic()
        watched_for, self._last_look = min(now - self._last_look, _LONGEST_LOOK), now
        for child in self.alive():
            if not child.killed:
                self._look_at(child, now, watched_for)
        self._relieve_slow_deciders(now)
        if self._command == Command.SERVE:
            for child in self.all:
                if (child.resident or child.wanted) and not (child.pid or child.releasing) and now >= child.replace_at:
                    self._fork(child)

    def _look_at(self, child: ChildProcess, now: float, watched_for: float) -> None:
        """Only `watched_for` counts as silence, since the supervisor may have been frozen too."""
        status, occupants = child.status, child.status.occupants()
        child.silent_for = child.silent_for + watched_for if status.pulse == child.last_pulse else 0
        child.last_pulse = status.pulse
        child.has_started |= status.phase != Phase.STARTING
        if status.phase == Phase.STARTING:
            allowed = max(self._settings.hook_timeout, _LEAST_TIME_TO_START) * 2**child.slow_starts
            if now > child.forked_at + allowed:
                child.slow_starts += 1
                child.setbacks += 1
                self._kill(child, f"has not started in {span(allowed)} (--hook-timeout); the next gets twice as long")
        elif any(occupant.kill_at <= now for occupant in occupants):
            self._kill(child, "is stuck past a timeout")
        elif child.forced and self._cannot_obey_force(child, occupants, now):
            self._kill(child, "does not answer, and has a task that was cancelled by force")
        elif occupants:
            child.silent_for = 0  # C code may hold the GIL for as long as its task's timeout allows.
        elif child.silent_for > _FROZEN_AFTER:
            self._kill(child, f"has been frozen for {span(_FROZEN_AFTER)}")
        if status.phase != Phase.STARTING and now > child.forked_at + _SOUND_AFTER:
            child.setbacks = 0
        if status.has_lost_loop and child.resident and child.serves is Serves.TASKS:
            self._call_stand_in(child)

    def _cannot_obey_force(self, child: ChildProcess, occupants: list[Occupant], now: float) -> bool:
        """A child that answers sees to that itself, and spares the task's neighbours."""
        child.forced = {it.id: child.forced[it.id] for it in occupants if child.forced.get(it.id, 0) > it.started}
        since = max(min(child.forced.values(), default=now), child.status.pulse)
        return now - since > self._settings.cancel_timeout + _SILENT_AFTER

    def _kill(self, child: ChildProcess, why: str) -> None:
        log.warning("killing child %s, which %s", child.name, why)
        self.deaths["killed"] += 1
        child.kill()

    def _call_stand_in(self, child: ChildProcess) -> None:
        """The task that blocks its loop may yet finish, so another child takes its place under another name."""
        if self._command != Command.SERVE:
            return
        if child.stand_in is None:
            status = SharedStatus(child.status.slots)
            child.stand_in = ChildProcess(f"{child.name}b", child.serves, child.serve, status, stand_in=child)
            self.all.append(child.stand_in)
        if not child.stand_in.pid:
            child.resident, child.stand_in.resident = False, True

    def _relieve_slow_deciders(self, now: float) -> None:
        """The other runs that a slow one holds go back to their lists. If all are slow, another is started."""
        deciders, incarnation = self.serving(Serves.DECISIONS), self._settings.identity.incarnation
        slow = [(d, it) for d in deciders if d.pid for it in d.status.occupants() if now - it.started > _SLOW_DECISION]
        for decider, run in slow:
            if decider.relieved_at < run.started:
                decider.relieved_at = now
                free = partial(decisions.free_neighbours, incarnation=incarnation, poller=decider.name, run_id=run.id)
                self._releases.add(partial(free, self._store))
        if slow and len(slow) == sum(bool(decider.pid) for decider in deciders):
            self.want(next((decider.name for decider in deciders if not decider.pid), ""))

    def _fork(self, child: ChildProcess) -> None:
        now, its_ends = time.monotonic(), []
        child.status.reset()
        try:
            for _ in ("messages", "lifeline"):
                reader, writer = os.pipe()
                its_ends.append(reader)
                child.pipes += (writer,)
            os.set_blocking(child.pipes[0], False)
            child.pid = forking.fork(can_wait=now < (child.put_off_since or now) + _PUT_OFF_FOR)
        except forking.NotNow:
            child.put_off_since = child.put_off_since or now
            child.close_pipes()
        except OSError as error:
            self._cannot_fork = f"cannot start child {child.name}: {shortages.explain(error) or error}"
            log.error("%s", self._cannot_fork)
            child.replace_at = now + 1
            child.setbacks += 1
            child.close_pipes()
        else:
            if child.pid == 0:
                self._become(child, *its_ends)
            child.killed = child.wanted = False
            child.forked_at, child.put_off_since, child.silent_for = time.monotonic(), None, 0
        for descriptor in its_ends:
            os.close(descriptor)

    def _become(self, child: ChildProcess, messages: int, lifeline: int) -> NoReturn:
        """Whatever goes wrong here, the fork must not return into the supervisor's code."""
        try:
            for other in self.all:
                other.close_pipes()
            process = Child(self._settings, child.name, child.status, self._waker)
            process.live(child.serve, messages, lifeline, runs_hooks=child.serves in (Serves.TASKS, Serves.PERIODIC))
        except BaseException as error:
            log_failure(child.name, error)
        finally:
            exit_fork(1, sets_alarm=True)

    def _reap(self) -> None:
        """Any child at all, since as PID 1 we inherit orphans."""
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                for child in self.all:
                    if child.pid == ended[0]:
                        self._on_exit(child, os.waitstatus_to_exitcode(ended[1]))

    def _on_exit(self, child: ChildProcess, code: int) -> None:
        now, status = time.monotonic(), child.status
        occupants, crashed = status.occupants(), status.phase != Phase.DRAINED and not child.killed
        child.close_pipes()
        child.kill_leftovers(occupants)
        doomed, child.doomed, child.pid = child.doomed, set(), 0
        if crashed:
            self.deaths["crashed"] += 1
        if crashed and code == 1 and not occupants:
            child.setbacks += 1
        elif not child.killed:
            child.setbacks = 0
        if crashed and (status.phase != Phase.STARTING or code != 1):
            how = f"of signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"with status {code}"
            log.warning(
                "child %s died %s%s", child.name, how, "".join(f", running {it.id}" for it in occupants if it.id)
            )
        child.failed_starts = child.failed_starts + 1 if crashed and status.phase == Phase.STARTING else 0
        child.start_error = status.note[0]["detail"] if child.failed_starts and status.note else ""
        child.has_started |= status.phase != Phase.STARTING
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
            is_in_a_run = blamed and child.serves is Serves.DECISIONS
            blame = Blame(occupants[0].id, serve_decisions.BLOCKED) if is_in_a_run else None
            cut_short = [it for it in occupants if child.serves is Serves.TASKS and it.id not in timed_out]
            if child.killed and self._command > Command.SERVE:
                self.tasks_killed += len(cut_short)
            child.releasing = True
            self._releases.add(lambda: process_tree.wait_until_gone(doomed))
            self._releases.add(lambda: self._release(child, crashed and blamed, blame, timed_out, len(cut_short)))
        status.reset_slots()

    def _release(
        self, child: ChildProcess, crashed: bool, blame: Blame | None, timed_out: dict[str, StopReason], cut_short: int
    ) -> None:
        """It is not replaced until this is done, or its successor's claims would be taken back too."""
        incarnation = self._settings.identity.incarnation
        try:
            returned = holdings.release(
                self._store, incarnation, child.name, crashed=crashed, blame=blame, timed_out=timed_out
            )
            if blame:
                integrations.tell(lambda it: it.stuck(blame.run_id, "a workflow", NonDeterminism(blame.note)))
            self.handed_back += returned
            self.dropped += max(cut_short - returned, 0)
        finally:
            child.releasing = False
            self._waker.set()
