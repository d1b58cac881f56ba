"""The supervisor: it holds the lease, keeps its children, and climbs the stop ladder. It never runs a task.

`run` is the whole life of a worker, top to bottom. Other threads and signal handlers only post to its inbox.
"""

import logging
import signal
import time
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal

from clockout._cli.shared import Exit
from clockout._core.errors import Refused
from clockout._core.ladder import Ladder, Rung
from clockout._core.reports import ExitReport, HookReport
from clockout._core.text import counted, span
from clockout._core.threads import Waker, spawn
from clockout._store.fleet import membership
from clockout._store.fleet.membership import Beat
from clockout._store.redis import bell, server
from clockout._store.rq.commands import Commands
from clockout_worker import loading
from clockout_worker.child import serve_decisions
from clockout_worker.child.serve_tasks import SOLO
from clockout_worker.process.shared_status import Command, Phase
from clockout_worker.settings import Settings
from clockout_worker.supervisor.children import Seats
from clockout_worker.supervisor.exit_sequence import Farewell
from clockout_worker.supervisor.hooks import STOP_SIGNALS
from clockout_worker.supervisor.idleness import Idleness
from clockout_worker.supervisor.lease import Lease
from clockout_worker.supervisor.orders import Orders, obey_rq
from clockout_worker.supervisor.scheduler import Scheduler

log = logging.getLogger("clockout.worker")

Reason = Literal["shutdown", "signal", "idle", "burst"]

_TURN = 0.1
_STUCK_AFTER = 15.0
_FINISHED = ("completed", "failed", "timed_out", "retried", "cancelled")
_PERIODIC_FINISHED = ("periodic_completed", "periodic_failed", "periodic_timed_out")


class Supervisor:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._who = settings.who
        self._link = settings.link(patience=10)
        self._waker = Waker()
        self._inbox: deque[Callable[[], None]] = deque()
        self._ladder = Ladder(settings.cancel_timeout)
        self._lease = Lease(self._link, self._who, list(loading.published_types(settings.app)))
        self._scheduler = Scheduler(self._link, settings)
        self.seats = Seats(settings, self._link, self._waker)
        self._idleness = Idleness(settings, self.seats, self._lease)
        self._flags: frozenset[str] = frozenset()
        self._reason: Reason | None = None
        self._fault = ""
        self._signals: list[int] = []
        self._counts_at_stop = (0, 0)
        self._held_at_order = 0
        self._ticking: set[str] = set()
        self._last_turn = time.monotonic()
        self._stage: Literal["starting", "serving", "leaving", "parked"] = "starting"

    def run(self) -> Exit:
        self._start()
        while self._reason is None:
            self._turn()

        patience = self._drain()
        self._stage = "leaving"
        report = self._report(self._reason)
        farewell = Farewell(self.settings, self._link, report, reachable=patience is not None)
        farewell.store_report(patience or 0)
        if reported := farewell.reachable:
            self._orders.answer(report, self.settings.reconnect_timeout)
        troubles = self._dismiss_children()
        if not self._fault:  # A fault is no orderly exit, and an exit hook may power the machine off.
            farewell.run_exit_hooks(troubles)
            farewell.run_host_hooks()
        self._orders.close()
        self._lease.close()
        farewell.leave()

        if self._fault:
            raise Refused(self._fault)
        if reported and self.settings.park and report.reason in ("shutdown", "idle"):
            self._park()
        elif not farewell.reachable:
            log.error("stopped without Redis; if it had not settled a task, that runs again once its lease ends")
            return Exit.NO_REDIS
        log.info("stopped")
        return Exit.OK

    def _start(self) -> None:
        link, who = self._link, self._who
        signal.set_wakeup_fd(self._waker.writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in STOP_SIGNALS:
            signal.signal(number, self._on_signal)
        if not self.settings.rq and (name := membership.headed_by_foreign_job(link, who.task_lists)):
            raise Refused(
                f"the next job on task list {name} was enqueued with plain RQ. Start the worker with --rq-jobs to run "
                "such jobs; that lets whoever can write to Redis run any code here"
            )
        findings = server.inspect(link)
        commands = Commands(link, who.name)
        self._lease.join()

        self._orders = Orders(link, who, partial(self._post, self._on_order))
        self._lease.on_bell(self._orders.bells, self._orders.rang)
        # The decider's process starts with the first decision, so a worker that gets none does not carry it.
        self._lease.on_bell(bell.decision_bells(who.decider_lists), self._on_first_decision)
        if not self._signals:
            self.seats.tend()
        self._lease.start(self)
        self._scheduler.start()
        spawn("rq-commands", lambda: obey_rq(commands, link, who, lambda: self._post(self._stop, "signal")))
        self._stage = "serving"

        serves = [*who.task_lists, *(f"{name} (decisions)" for name in who.decider_lists)]
        slots = counted(who.processes * who.concurrency, "slot")
        log.info("ready on %s with %s, serving %s", link.shown, slots, ", ".join(serves) or "only the upkeep")
        for finding in findings:
            if finding.level != "ok":
                log.warning("%s. %s", finding.found, finding.advice)

    def _stop(self, reason: Reason, timeout: float | None = None) -> None:
        """Stop polling and ticking. An order's timeout replaces the worker's own."""
        first, now = self._reason is None, time.monotonic()
        if first or reason == "shutdown":
            self._reason = reason
            self._ladder.stop(now, self.settings.shutdown_timeout if timeout is None else timeout)
        if first:
            self._counts_at_stop = self._counts()
            running = self.running()
            self.seats.command(Command.STOP)
            self._scheduler.stop()
            self._lease.beat_now()
            log.info("stopping (%s), with %s to finish", reason, counted(running, "task"))

    def _drain(self) -> float | None:
        """Let tasks finish, then cancel them, then kill them, and hand the unfinished back.

        Returns how much longer Redis may be waited for, or None if that wait has already run out.
        """
        seats, settings, began = self.seats, self.settings, self._ladder.began or 0
        last_worked, rung_before = began, Rung.DRAINING
        while True:
            now = time.monotonic()
            rung = self._ladder.climb(now)
            working = [seat for seat in seats.alive() if seats.is_working(seat)]
            if rung >= Rung.CANCELLING:
                seats.command(Command.CANCEL)
            for seat in working:
                last_worked = now
                if rung is Rung.KILLING or (seat.board.phase == Phase.STARTING and now > began + settings.hook_timeout):
                    seat.kill()
            if working and rung > rung_before:
                log.warning("%s %s", rung.name.lower(), counted(self.running(), "task"))
            rung_before = rung
            patience = last_worked + settings.reconnect_timeout - now
            if seats.is_drained():
                return max(patience, 0)
            if patience < -1 and not working:
                for seat in seats.alive():
                    if seat.board.phase != Phase.DRAINED:
                        seat.kill()
                return None
            self._turn()

    def _report(self, reason: Reason) -> ExitReport:
        finished, handed_back = (now - then for now, then in zip(self._counts(), self._counts_at_stop, strict=True))
        cancelled = self.seats.counted("periodic_cancelled")
        # Its polling closed when it was chosen, and a task may have ended before the order arrived.
        finished = max(finished, self._held_at_order - handed_back - cancelled)
        return ExitReport(
            worker=self._who.name,
            host=self._who.host,
            reason=reason,
            outcome="handed_back" if handed_back else "drained",
            tasks_finished=finished,
            tasks_handed_back=handed_back,
            periodic_cancelled=cancelled,
            seconds=round(time.monotonic() - (self._ladder.began or 0), 3),
        )

    def _counts(self) -> tuple[int, int]:
        seats = self.seats
        return seats.counted(*_FINISHED, *_PERIODIC_FINISHED), seats.counted("handed_back") + seats.handed_back

    def _dismiss_children(self) -> list[HookReport]:
        """Let them run their exit hooks. Returns those that went wrong."""
        leaving = self.seats.alive()
        self.seats.command(Command.EXIT)
        until = time.monotonic() + len(self.settings.app._hooks["on_process_exit"]) * self.settings.hook_timeout + 2
        while self.seats.alive() and time.monotonic() < until + 2:
            for seat in self.seats.alive() if time.monotonic() > until else ():
                seat.kill()
            self._turn()
        return [HookReport(**trouble) for seat in leaving for trouble in seat.board.note or ()]

    def _park(self) -> None:
        self._stage = "parked"
        log.info("parked until TERM")
        while not self._signals:
            self._turn()

    def _turn(self) -> None:
        """Wait a moment, then see to whatever has happened."""
        pause = min((seat.board.look_again_in() for seat in self.seats.alive()), default=_TURN)
        bell.readable([self._waker.fd], min(pause, self._ladder.next_step(time.monotonic())))
        self._waker.clear()
        while self._inbox:
            self._inbox.popleft()()
        self.seats.tend()
        self._last_turn = time.monotonic()
        if (ticking := set(self.status()[1])) != self._ticking:
            self._ticking = ticking
            self._lease.beat_now()
        if self._reason is not None:
            return
        if self.seats.cannot_start():
            self._fail("on_process_start failed 3 times in a row; see the log above")
        elif not self._lease.is_kept():
            self._fail("the thread that renews the lease has died; see the log above")
        elif self._idleness.has_lasted(quiet="quiet" in self._flags):
            log.info("no work came for %s", span(self.settings.max_idle_time or 0))
            self._stop("idle")

    def _on_order(self, timeout: float | None, held: int) -> None:
        self._held_at_order = held
        self._stop("shutdown", timeout)

    def _on_beat(self, beat: Beat, asked_at: float) -> None:
        flags = beat.flags
        if beat.state != "ok" or ({"quiet", "ordered"} & (flags ^ self._flags)):
            self.seats.nudge()
        if "quiet" in flags ^ self._flags:
            log.info("quiet: taking no new work" if "quiet" in flags else "resumed")
        self._flags = flags
        self.seats.revoke(beat.revoked)
        if "retire" in flags and self._reason != "shutdown":
            self._stop("shutdown", beat.order_timeout)
        if beat.state == "displaced" and self._reason is None:
            self._fail(f"this worker was taken for dead, and another now has the name {self._who.name}")
        if "orders" in flags:
            self._orders.rang("")
        if "suspects" in flags and "quiet" not in flags:
            self.seats.want(SOLO)
        if beat.has_decisions(self._who.decider_lists):
            self.seats.want(serve_decisions.FIRST)
        if self._idleness.ends_burst(beat, asked_at):
            self._stop("burst")

    def _on_signal(self, number: int, _: object = None) -> None:
        self._signals.append(number)
        self._post(self._obey_signal, number, self._signals.count(number))

    def _obey_signal(self, number: int, nth: int) -> None:
        self._stop("signal")
        if number == signal.SIGTERM:
            self._ladder.stop(time.monotonic(), self.settings.term_timeout)
        elif nth > 1:
            self._ladder.stop(time.monotonic(), 0)
        elif self.running():
            log.info("press Ctrl+C again to cancel what is running and hand it back")

    def _on_first_decision(self, _: str) -> bool:
        self._post(self.seats.want, serve_decisions.FIRST)
        return False

    def _fail(self, why: str) -> None:
        self._fault = why
        self._stop("signal")

    def _post(self, action: Callable[..., None], *values: Any) -> None:
        self._inbox.append(partial(action, *values))
        self._waker.set()

    # What the lease's thread and the HTTP server ask.

    def heard(self, beat: Beat, asked_at: float) -> None:
        self._post(self._on_beat, beat, asked_at)

    def status(self) -> tuple[bool, Mapping[str, float]]:
        now = time.monotonic()
        runs = {
            it.id: round(now - it.started, 3) for seat in self.seats.of("periodic") for it in seat.board.occupants()
        }
        return self._reason is not None, runs

    def running(self) -> int:
        return sum(len(seat.board.occupants()) for seat in self.seats.of("tasks", "periodic"))

    def state(self) -> str:
        if self._stage in ("starting", "parked"):
            return self._stage
        if self._reason is not None or "ordered" in self._flags:
            return "draining"
        return "quiet" if "quiet" in self._flags else "busy" if self.running() else "idle"

    def is_stuck(self) -> bool:
        """Whether one of its two loops has stopped turning. Each turns through a drain and through an outage."""
        oldest = min(self._last_turn, self._lease.last_turn + 4 * self._link.timeout)
        return self._stage == "serving" and time.monotonic() - oldest > _STUCK_AFTER

    def is_connected(self) -> bool:
        return self._lease.offline_since is None
