"""The supervisor's children: forking them, killing them, and taking back what the dead ones held."""

import contextlib
import json
import logging
import math
import os
import signal
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from clockout._core.threads import Errands, Waker
from clockout._store.redis.connection import Link
from clockout._store.tasks import claims
from clockout_worker.child import serve_decisions
from clockout_worker.child.child import Child
from clockout_worker.child.serve_periodic import serve_periodic
from clockout_worker.child.serve_tasks import SOLO, serve_tasks
from clockout_worker.process.shared_status import Board, Command, Phase
from clockout_worker.settings import Settings
from clockout_worker.supervisor import hooks

log = logging.getLogger("clockout.worker")

_DECIDERS = 4
_SLOW_DECISION = 0.3
_MOST_FAILED_STARTS = 3


@dataclass
class Seat:
    """A place for one child. `resident` seats are always refilled; the others when there is work for them."""

    name: str
    kind: str
    serve: Callable[[Child], None]
    board: Board
    resident: bool
    wanted: bool = False
    pid: int = 0
    pipes: tuple[int, ...] = ()
    killed: bool = False
    releasing: bool = False
    refill_at: float = 0
    failed_starts: int = 0

    def tell(self, message: object = None) -> None:
        """Best effort: whatever matters is on the board, or is told again after the next heartbeat."""
        if self.pid:
            with contextlib.suppress(OSError):
                os.write(self.pipes[0], b"\n" if message is None else json.dumps(message).encode()[:4000] + b"\n")

    def kill(self) -> None:
        self.killed = True
        hooks.kill_group(self.pid)


class Seats:
    def __init__(self, settings: Settings, link: Link, waker: Waker) -> None:
        self._settings = settings
        self._link = link
        self._waker = waker
        self._releases = Errands("release")
        self._command = Command.SERVE
        # What was taken back from children that died or were killed.
        self.handed_back = 0
        who = settings.who
        self.all = [Seat(str(n), "tasks", serve_tasks, Board(who.concurrency), True) for n in range(who.processes)]
        if who.processes and who.concurrency > 1:
            self.all.append(Seat(SOLO, "tasks", serve_tasks, Board(1), False))
        if settings.runs_periodic:
            self.all.append(Seat("periodic", "periodic", serve_periodic, Board(len(settings.app._periodic)), True))
        for n in range(1, _DECIDERS + 1) if who.decider_lists else ():
            self.all.append(Seat(f"decider{n}", "decisions", serve_decisions.serve_decisions, Board(1), False))
        if settings.rq and who.processes:
            from clockout_worker.rq.serve_chores import serve_rq

            self.all.append(Seat("rq", "rq", serve_rq, Board(1), True))

    def of(self, *kinds: str) -> list[Seat]:
        return [seat for seat in self.all if seat.kind in kinds]

    def alive(self) -> list[Seat]:
        return [seat for seat in self.all if seat.pid]

    def counted(self, *outcomes: str) -> int:
        return sum(seat.board.counted(outcome) for seat in self.all for outcome in outcomes)

    def want(self, name: str) -> None:
        for seat in self.all:
            seat.wanted |= seat.name == name and not seat.pid

    def command(self, command: Command) -> None:
        if command > self._command:
            self._command = command
            for seat in self.all:
                seat.board.command = command
            self.nudge()

    def nudge(self) -> None:
        for seat in self.all:
            seat.tell()

    def revoke(self, revoked: Iterable[tuple[str, str, str]]) -> None:
        for claim in revoked:
            for seat in self.all:
                if seat.name == claim[1].split(".")[1]:
                    seat.tell(claim)

    def cannot_start(self) -> bool:
        return any(seat.failed_starts >= _MOST_FAILED_STARTS for seat in self.all)

    def is_working(self, seat: Seat) -> bool:
        return bool(seat.pid) and (seat.board.phase == Phase.STARTING or bool(seat.board.occupants()))

    def is_drained(self) -> bool:
        return not any(seat.releasing or (seat.pid and seat.board.phase != Phase.DRAINED) for seat in self.all)

    def tend(self) -> None:
        """Bury the dead, kill those that are past their limits, and fill the empty seats."""
        self._reap()
        now = time.monotonic()
        slow_deciders = 0
        for seat in self.alive():
            occupants = seat.board.occupants()
            if not seat.killed and any(occupant.kill_at <= now for occupant in occupants):
                log.warning("killing child %s, which is stuck past a timeout", seat.name)
                seat.kill()
            slow_deciders += seat.kind == "decisions" and any(now - it.started > _SLOW_DECISION for it in occupants)
        deciders = self.of("decisions")
        if slow_deciders and slow_deciders == sum(bool(seat.pid) for seat in deciders):
            self.want(next((seat.name for seat in deciders if not seat.pid), ""))
        for seat in self.all if self._command == Command.SERVE else ():
            if (seat.resident or seat.wanted) and not (seat.pid or seat.releasing) and now >= seat.refill_at:
                self._fork(seat)

    def _fork(self, seat: Seat) -> None:
        (messages, to_child), (lifeline, held) = os.pipe(), os.pipe()
        os.set_blocking(to_child, False)
        seat.board.reset()
        seat.pipes, seat.killed, seat.wanted = (to_child, held), False, False
        try:
            seat.pid = hooks.fork()
        except OSError as error:
            log.error("cannot start child %s: %s", seat.name, error)
            seat.refill_at = time.monotonic() + 1
            self._close(seat)
        else:
            if seat.pid == 0:
                for other in self.all:
                    self._close(other)
                child = Child(self._settings, seat.name, seat.board, self._waker)
                child.live(seat.serve, messages, lifeline, runs_hooks=seat.kind in ("tasks", "periodic"))
        os.close(messages)
        os.close(lifeline)

    @staticmethod
    def _close(seat: Seat) -> None:
        for descriptor in seat.pipes:
            os.close(descriptor)
        seat.pipes = ()

    def _reap(self) -> None:
        """Any child at all, since as PID 1 we inherit orphans."""
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                for seat in self.all:
                    if seat.pid == ended[0]:
                        self._bury(seat, os.waitstatus_to_exitcode(ended[1]))

    def _bury(self, seat: Seat, status: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(seat.pid, signal.SIGKILL)  # Its subprocesses.
        self._close(seat)
        seat.pid, now, board = 0, time.monotonic(), seat.board
        occupants, crashed = board.occupants(), board.phase != Phase.DRAINED and not seat.killed
        if crashed and board.phase != Phase.STARTING:
            how = f"of signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"with status {status}"
            log.warning(
                "child %s died %s%s", seat.name, how, "".join(f", running {it.id}" for it in occupants if it.id)
            )
        seat.failed_starts = seat.failed_starts + 1 if crashed and board.phase == Phase.STARTING else 0
        seat.refill_at = now + (0.5 * seat.failed_starts or (0.1 if crashed and not occupants else 0))
        seat.wanted = seat.name == serve_decisions.FIRST
        if seat.kind == "periodic":
            for occupant in occupants:
                stopped = occupant.times_out_at > now and self._command >= Command.CANCEL
                board.count("periodic_cancelled" if stopped else "periodic_failed" if crashed else "periodic_timed_out")
        elif seat.kind != "rq" and self._command < Command.EXIT:
            verdicts = {
                it.id: "heartbeat timeout" if it.by_heartbeat else "timeout"
                for it in occupants
                if it.times_out_at <= now
            }
            # A death in mid-drain is nobody's fault. A task's code may also be run by the encoding of its result.
            blamed = (seat.kind == "tasks" or bool(occupants)) and self._command == Command.SERVE
            note = serve_decisions.BLOCKED if blamed else ""
            seat.releasing = True
            self._releases.add(lambda: self._release(seat, crashed and blamed, note, verdicts))
        board.reset_slots()

    def _release(self, seat: Seat, crashed: bool, note: str, verdicts: dict[str, str]) -> None:
        """The seat stays empty until this is done, or its next child's claims would be taken back too."""
        link, incarnation = self._link.with_patience(math.inf), self._settings.who.incarnation
        try:
            self.handed_back += claims.release(
                link, incarnation, seat.name, crashed=crashed, note=note, verdicts=verdicts
            )
        finally:
            seat.releasing = False
            self._waker.set()
