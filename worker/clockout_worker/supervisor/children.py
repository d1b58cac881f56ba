"""The supervisor's children: forking them, telling them things, and replacing those that end."""

import contextlib
import itertools
import logging
import os
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import NoReturn

from clockout._core import errors
from clockout._core.errors import ClockoutError
from clockout._core.reasons import StopReason
from clockout._core.threads import BackgroundQueue, Waker
from clockout._fleet.heartbeat import Revocation, StackRequest
from clockout._incidents.stacks import answer as store_stack
from clockout._redis.store import Store
from clockout._tasks import polling
from clockout._tasks.held_claims import HeldClaims, poller_of
from clockout_worker.child import serve_decisions
from clockout_worker.child.child import SUSPECTS_WAIT, Child, detach, log_failure
from clockout_worker.leaving import exit_fork
from clockout_worker.own_import.handing_over import become_new_python
from clockout_worker.own_import.plan import warn_of_forks
from clockout_worker.process import forking, stacks
from clockout_worker.process.shared_status import Command, Phase
from clockout_worker.settings import Settings
from clockout_worker.supervisor.child_plan import new_status, plan_children
from clockout_worker.supervisor.child_process import ChildProcess, Serves
from clockout_worker.supervisor.child_watch import SILENT_AFTER, ChildWatch
from clockout_worker.supervisor.taking_back import TakingBack

log = logging.getLogger("clockout.worker")

_SLOW_DECISION = 0.3
_MOST_FAILED_STARTS = 3
_MOST_FAILED_IMPORTS = 2
_PUT_OFF_FOR = 10.0


class ChildPool:
    def __init__(self, settings: Settings, store: Store, waker: Waker, is_restarting: Callable[[], bool]) -> None:
        self._settings = settings
        self._store = store.retrying_for(0)
        self._waker = waker
        self._is_restarting = is_restarting
        self._background = BackgroundQueue("release")
        self._watch = ChildWatch(settings)
        self._command = Command.SERVE
        self.taken_back = TakingBack(store, settings.identity.incarnation, self._background, waker)
        # The children that died by themselves, and those that were killed for being stuck.
        self.deaths = {"crashed": 0, "killed": 0}
        self.all = list(plan_children(settings))
        self._cannot_fork = ""

    def start(self) -> None:
        """A worker that cannot have all its children at the start does not start."""
        self._background.reserve()
        if self.serving(Serves.TASKS):
            polling.assemble_script(self._store)  # Or each fork would do so again.
        self.supervise()
        if self._cannot_fork:
            raise errors.Shortage(self._cannot_fork)

    def serving(self, *kinds: Serves) -> list[ChildProcess]:
        return [child for child in self.all if child.serves in kinds]

    def alive(self) -> list[ChildProcess]:
        return [child for child in self.all if child.pid]

    def counted(self, *outcomes: str) -> int:
        return sum(child.status.counted(outcome) for child in self.all for outcome in outcomes)

    def running(self) -> int:
        return sum(len(child.status.occupants()) for child in self.serving(Serves.TASKS, Serves.PERIODIC))

    def held(self) -> dict[str, HeldClaims]:
        """By the names of their pollers."""
        return {child.name: child.status.held for child in self.all}

    def want_decider(self) -> None:
        for child in self.all:
            if child.name == serve_decisions.FIRST and not child.pid:
                child.wanted = True

    def want_for_removals(self) -> None:
        for child in self.serving(Serves.REMOVALS):
            child.wanted = not child.pid

    def want_for_suspects(self) -> None:
        for child in self.all:
            if child.for_suspects and not child.pid:
                child.wanted = True
            elif child.device and child.status.slots > 1:
                child.tell(SUSPECTS_WAIT)

    def command(self, command: Command) -> None:
        if command > self._command:
            self._command = command
            self._pass_command_on()

    def _pass_command_on(self) -> None:
        """While a child holds a session, its run may need this worker for more than that.

        So the deciders go on in a drain. A restart is in no hurry, and all children go on, but open no new session.
        """
        has_sessions = self._command == Command.STOP and any(child.status.sessions for child in self.alive())
        for child in self.all:
            goes_on = has_sessions and (self._is_restarting() or child.serves is Serves.DECISIONS)
            command = Command.SERVE if goes_on else self._command
            child.status.opens_no_sessions = self._command > Command.SERVE
            if child.status.command != command:
                child.status.command = command
                child.tell()
        if has_sessions:
            self.want_decider()

    def resume(self) -> None:
        """Start them again, once they have all been dismissed."""
        self._command = Command.SERVE
        self._pass_command_on()

    def wake(self) -> None:
        for child in self.all:
            child.tell()

    def revoke(self, revocations: Iterable[Revocation]) -> None:
        for revocation in revocations:
            for child in self.all:
                if child.name == poller_of(revocation.token):
                    child.tell(revocation)
                    if revocation.reason is StopReason.FORCED:
                        child.forced.setdefault(revocation.id, time.monotonic())

    def show_stacks(self, requests: Iterable[StackRequest]) -> None:
        for request, child in itertools.product(requests, self.alive()):
            if child.name != poller_of(request.token):
                continue
            if child.status.dumps_go_to and time.monotonic() - child.status.pulse > SILENT_AFTER:
                self._background.add(partial(self._dump_stacks, request.nonce, child.pid, child.status.dumps_go_to))
            else:
                child.tell(request._asdict())

    def _dump_stacks(self, nonce: str, pid: int, descriptor: int) -> None:
        with contextlib.suppress(ClockoutError):
            store_stack(self._store, nonce, stacks.dump(pid, descriptor))

    def why_cannot_start(self) -> str | None:
        for child in self.all:
            if child.failed_starts >= _MOST_FAILED_STARTS:
                in_hook = child.status.pulse and self._settings.registry.on_process_start
                what = "on_process_start" if in_hook else f"starting child {child.name}"
                how = f" ({child.start_error})" if child.start_error else ""
                return f"{what} failed {_MOST_FAILED_STARTS} times in a row{how}; see the log above{self._where(child)}"
        return None

    def _where(self, child: ChildProcess) -> str:
        """For a start that has failed."""
        if child.device:
            return f". That was on device {child.device}"
        if child.info and (child.info.role == "decider" or self._settings.identity.devices):
            return (
                f". That was in the {child.info.role} child, which runs no tasks and has no device. "
                'A hook that is only for tasks can take a ProcessInfo, and return unless its role is "tasks"'
            )
        return ""

    def have_left_devices(self) -> bool:
        return not any(child.is_device_taken() for child in self.all)

    def have_started(self) -> bool:
        return all(child.has_started for child in self.all if child.resident)

    def can_take_tasks(self) -> bool:
        """Whether any child of tasks has started. A worker that runs no tasks waits for none."""
        takers = [child for child in self.serving(Serves.TASKS) if child.resident]
        return not takers or any(child.is_up for child in takers)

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
        watched = [child for child in self.alive() if not child.killed]
        for child, why in self._watch.look_at(watched, now):
            log.warning("killing child %s, which %s", child.name, why)
            self.deaths["killed"] += 1
            child.kill()
        for child in watched:
            if child.status.has_lost_loop and child.resident and child.serves is Serves.TASKS and not child.device:
                self._call_stand_in(child)
        self._relieve_slow_deciders(now)
        if self._command == Command.STOP:
            self._pass_command_on()
        for child in self.all:
            is_wanted = (child.resident or child.wanted) and child.status.command == Command.SERVE
            if is_wanted and not (child.pid or child.releasing or now < child.replace_at or child.is_device_taken()):
                self._fork(child)

    def _call_stand_in(self, child: ChildProcess) -> None:
        """The task that blocks its loop may yet finish, so another child takes its place under another name."""
        if self._command != Command.SERVE:
            return
        if child.stand_in is None:
            status = new_status(child.status.slots, imports=child.imports)
            child.stand_in = ChildProcess(
                f"{child.name}b", child.serves, child.serve, status, child.info, imports=child.imports, stand_in=child
            )
            self.all.append(child.stand_in)
        if not child.stand_in.pid:
            child.resident, child.stand_in.resident = False, True

    def _relieve_slow_deciders(self, now: float) -> None:
        """The other runs that a slow one holds go back to their lists. If all are slow, another is started."""
        deciders = self.serving(Serves.DECISIONS)
        runs = [(d, it) for d in deciders if d.pid for it in d.status.occupants() if it.id]  # A hook has no id.
        slow = [(decider, run) for decider, run in runs if now - run.started > _SLOW_DECISION]
        for decider, run in slow:
            if decider.relieved_at < run.started:
                decider.relieved_at = now
                self.taken_back.from_slow_decider(decider, run.id)
        spares = [decider for decider in deciders if not decider.pid]
        if slow and spares and len(slow) + len(spares) == len(deciders):
            spares[0].wanted = True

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
            self._cannot_fork = f"cannot start child {child.name}: {errors.explain(error) or error}"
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
            detach(lifeline)
            settings, waker = self._settings, self._waker
            if child.imports:
                become_new_python(
                    settings, child.name, child.status, child.serve, waker, messages, lifeline, child.info
                )
            Child(settings, child.name, child.status, waker, child.info).live(child.serve, messages)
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
        death = child.note_exit(code)
        child.status.sessions_lost += child.status.sessions
        if death.crashed:
            self.deaths["crashed"] += 1
        child.wanted = child.name == serve_decisions.FIRST
        self.taken_back.from_dead(child, death, self._command)
        if child.is_importing and not child.device and child.failed_starts >= _MOST_FAILED_IMPORTS:
            self._fall_back_on_forks()

    def _fall_back_on_forks(self) -> None:
        """Only if no child's import has ever worked. Otherwise this is a start that fails, as any may.

        A device's child is never a fork, whose import would have run with no device.
        """
        plan = self._settings.own_import
        if plan and not any(child.imports and (child.has_started or child.status.pulse) for child in self.all):
            warn_of_forks(plan.why, "see the log above")
            for child in (it for it in self.all if not it.device):
                if child.pid and child.imports:
                    child.kill()
                child.imports, child.failed_starts, child.setbacks = False, 0, 0
