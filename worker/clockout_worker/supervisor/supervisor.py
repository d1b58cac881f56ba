"""The supervisor: it holds the lease, keeps its children, and climbs the stop ladder. It never runs a task.

`run` is the whole life of a worker, top to bottom. Other threads and signal handlers only post to its inbox.
"""

import contextlib
import logging
import signal
import time
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal

from clockout._cli.shared import Exit
from clockout._core.errors import ClockoutError, RedisUnavailable, Refused
from clockout._core.ladder import Ladder, Rung
from clockout._core.reports import ExitReport, HookReport
from clockout._core.text import counted, span
from clockout._core.threads import Waker, readable, spawn
from clockout._store import server_check
from clockout._store.fleet import membership
from clockout._store.fleet.heartbeat import Beat, Standing
from clockout._store.fleet.types import Publisher
from clockout._store.rq.commands import Commands
from clockout._store.store import Store
from clockout_worker.child import serve_decisions
from clockout_worker.leaving import TIME_TO_EXIT
from clockout_worker.process.forking import STOP_SIGNALS
from clockout_worker.process.shared_status import Command, Phase
from clockout_worker.restart.arrival import Arrival
from clockout_worker.restart.trial import check_same_fleet
from clockout_worker.settings import Settings
from clockout_worker.supervisor.cautions import cautions
from clockout_worker.supervisor.child_process import Serves
from clockout_worker.supervisor.children import ChildPool
from clockout_worker.supervisor.exit_sequence import ExitSequence
from clockout_worker.supervisor.idleness import Idleness
from clockout_worker.supervisor.lease import Lease
from clockout_worker.supervisor.limits import reserve_descriptors
from clockout_worker.supervisor.orders import Orders
from clockout_worker.supervisor.restarter import Restarter
from clockout_worker.supervisor.rq_commands import obey_rq
from clockout_worker.supervisor.scheduler import Scheduler
from clockout_worker.supervisor.stats import StatsWriter

log = logging.getLogger("clockout.worker")

Reason = Literal["shutdown", "signal", "idle", "burst"]

_TURN = 0.1
_STUCK_AFTER = 15.0
_SILENT_IN_A_STOP = 2.0
_FINISHED = ("completed", "failed", "timed_out", "retried", "cancelled")
_PERIODIC_FINISHED = ("periodic_completed", "periodic_failed", "periodic_timed_out")


class Supervisor:
    def __init__(self, settings: Settings, arrival: Arrival | None = None) -> None:
        self.settings = settings
        self._arrival = arrival
        self._identity = settings.identity
        self._store = settings.store(retry_for=10)
        self._waker = Waker()
        self._inbox: deque[Callable[[], None]] = deque()
        self._ladder = Ladder(settings.cancel_timeout)
        publisher = Publisher(settings.registry, self._identity, settings.app_name)
        self._lease = Lease(self._store, self._identity, publisher, is_burst=settings.burst)
        self._scheduler = Scheduler(self._store, settings)
        self.children = ChildPool(settings, self._store, self._waker)
        self._stats = StatsWriter(self.children)
        self._idleness = Idleness(settings, self.children, self._lease)
        self._restarter = Restarter(settings, self._store, self._post, partial(self._stop, "restart"), self._resume)
        self._is_quiet = self._is_ordered = False
        self._reason: Reason | Literal["restart"] | None = None
        self._hook_troubles: list[HookReport] = []
        self._fault = ""
        self._has_lease_thread = False
        self._signals: list[int] = []
        self._counts_at_stop = (0, 0, 0)
        self._held_at_order = 0
        self._ticking: set[str] = set()
        self._last_turn = time.monotonic()
        self._stage: Literal["starting", "serving", "leaving", "parked"] = "starting"

    def run(self) -> Exit:
        self._join()
        try:
            self._start()
            reason, retry_for = self._serve_until_stopped()
        except BaseException as error:
            self._restarter.close(error)
            self._abandon()
            raise

        self._stage = "leaving"
        self._restarter.close()
        report = self._report(reason)
        exit_sequence = ExitSequence(self.settings, self._store, report, reachable=retry_for is not None)
        exit_sequence.store_report(retry_for or 0)
        if reported := exit_sequence.reachable:
            self._orders.answer(report, self.settings.reconnect_timeout)
        self._dismiss_children()
        if not self._fault:  # A fault is no orderly exit, and an exit hook may power the machine off.
            exit_sequence.run_exit_hooks(self._hook_troubles)
            exit_sequence.run_host_hooks()
        self._orders.close()
        self._lease.close()
        exit_sequence.leave()

        if self._fault:
            raise Refused(self._fault)
        if reported and self.settings.park and report.reason in ("shutdown", "idle"):
            self._park()
        elif not exit_sequence.reachable:
            log.error("stopped without Redis; if it had not settled a task, that runs again once its lease ends")
            return Exit.NO_REDIS
        log.info("stopped")
        return Exit.OK

    def _serve_until_stopped(self) -> tuple[Reason, float | None]:
        """Returns why it stopped, and what `_drain` returned."""
        while True:
            while self._reason is None:
                self._turn()
            retry_for = self._drain()
            while self._reason == "restart":  # Until the process is replaced, a stop wins, or it is called off.
                self._try_to_restart()
            if self._reason is not None:
                return self._reason, retry_for

    def rehearse(self) -> None:
        """In a restart's trial: raise what would keep this worker from joining, and change nothing."""
        reserve_descriptors(sum(child.resident for child in self.children.all))
        check_same_fleet(self.settings.url, self._store)
        with contextlib.suppress(RedisUnavailable):
            self._refuse_rq_jobs()

    def _join(self) -> None:
        reserve_descriptors(sum(child.resident for child in self.children.all))
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in STOP_SIGNALS:
            signal.signal(number, self._on_signal)
        signal.set_wakeup_fd(self._waker.writer, warn_on_full_buffer=False)
        if self._arrival:
            for heard in self._arrival.take_signals():
                self._on_signal(heard)
            self._arrival.rejoin(self._enrol, lambda: bool(self._signals))
        else:
            self._refuse_rq_jobs()
            self._enrol()

    def _refuse_rq_jobs(self) -> None:
        if self.settings.rq and self._store.is_on_cluster():
            raise Refused(
                "--rq-jobs cannot work on a Redis Cluster: RQ's own code, which enqueues and settles such jobs, does "
                "not follow a hash slot that moves. Keep them on one server, or make them activities"
            )
        if not self.settings.rq and (name := membership.headed_by_rq_job(self._store, self._identity.task_lists)):
            raise Refused(
                f"the next job on task list {name} was enqueued with plain RQ. Start the worker with --rq-jobs to run "
                "such jobs; that lets whoever can write to Redis run any code here"
            )

    def _enrol(self) -> None:
        self._findings = server_check.inspect(self._store)
        self._commands = Commands(self._store, self._identity.name)
        self._lease.join()

    def _start(self) -> None:
        store, identity = self._store, self._identity
        self._restarter.start()
        self._orders = Orders(store, identity, partial(self._post, self._on_order), self._restarter)
        self._lease.on_bell(self._orders.order_bells, self._orders.take_order)
        self._lease.on_bell(self._orders.decision_bells, self._orders.decide)
        # The decider's process starts with the first decision, so a worker that gets none does not carry it.
        self._lease.on_bell(store.keys.decider_bells(identity.decider_lists), self._on_first_decision, once=True)
        if not self._signals:
            self.children.start()
        self._lease.start(self)
        self._has_lease_thread = True
        self._start_schedules()
        spawn(
            "rq-commands",
            lambda: obey_rq(self._commands, store, identity.incarnation, lambda: self._post(self._stop, "signal")),
        )
        self._stage = "serving"

        serves = [*identity.task_lists, *(f"{name} (decisions)" for name in identity.decider_lists)]
        slots = counted(identity.processes * identity.concurrency, "slot")
        log.info("ready on %s with %s, serving %s", store.redis.shown, slots, ", ".join(serves) or "only the upkeep")
        for caution in cautions(self.settings):
            log.info("%s", caution)
        for finding in self._findings:
            if finding.level != "ok":
                log.warning("%s. %s", finding.found, finding.advice)

    def _start_schedules(self) -> None:
        """Code that cannot get past `on_process_start` must not replace the schedules of code that works."""
        may_fail = self.settings.registry.on_process_start and not self.children.have_started()
        if not (self._scheduler.has_started or may_fail):
            self._scheduler.start()

    def _abandon(self) -> None:
        """The supervisor itself has failed. Leaving frees its name and its tasks now, and not when its lease ends."""
        self.children.command(Command.EXIT)
        for child in self.children.alive():
            child.kill()
            child.close_pipes()
        self._scheduler.stop()
        if self._has_lease_thread:
            self._lease.close()
        with contextlib.suppress(ClockoutError, OSError):
            membership.leave(self._store.retrying_for(1), self._identity)

    def _stop(self, reason: Reason | Literal["restart"], timeout: float | None = None) -> None:
        """Stop polling and ticking. An order's timeout replaces the worker's own, and a signal wins over a restart."""
        first, now = self._reason is None, time.monotonic()
        if self._reason == "restart" != reason:  # Its report counts from here.
            self._counts_at_stop = self._counts()
        if first or reason == "shutdown" or (self._reason, reason) == ("restart", "signal"):
            self._reason = reason
            if reason != "restart":
                self._restarter.give_way(self._fault)
            self._ladder.stop(now, self.settings.shutdown_timeout if timeout is None else timeout)
        if first:
            self._counts_at_stop = self._counts()
            running = self.running()
            self.children.command(Command.STOP)
            self._scheduler.stop()
            self._lease.beat_now()
            log.info("stopping (%s), with %s to finish", reason, counted(running, "task"))

    def _drain(self) -> float | None:
        """Let tasks finish, then cancel them, then kill them, and hand the unfinished back.

        Returns how much longer Redis may be waited for, or None if that wait has already run out.
        """
        children, settings, began = self.children, self.settings, self._ladder.began or 0
        last_worked, rung_before = began, Rung.DRAINING
        while True:
            now = time.monotonic()
            rung = self._ladder.climb(now)
            working = [child for child in children.alive() if child.is_working]
            if rung >= Rung.CANCELLING:
                children.command(Command.CANCEL)
            for child in working:
                last_worked = now
                if rung is Rung.KILLING or (
                    child.status.phase == Phase.STARTING and now > began + settings.hook_timeout
                ):
                    child.kill()
            for child in children.alive() if rung is Rung.KILLING else ():
                if child.silent_for > _SILENT_IN_A_STOP:
                    child.kill()
            if working and rung > rung_before:
                log.warning("%s %s", rung.name.lower(), counted(self.running(), "task"))
            rung_before = rung
            if self._reason == "restart":  # It is in no hurry, and so outwaits an outage.
                last_worked = now
            retry_for = last_worked + settings.reconnect_timeout - now
            if children.is_drained():
                return max(retry_for, 0)
            if retry_for < -1 and not working:
                for child in children.alive():
                    if child.status.phase != Phase.DRAINED:
                        child.kill()
                return None
            self._turn()

    def _try_to_restart(self) -> None:
        self._dismiss_children()
        handed_back = self._counts()[1] - self._counts_at_stop[1]
        if self._reason == "restart" and self._restarter.may_replace(handed_back) and not self._signals:
            self._orders.close()
            self._lease.close()
            self._restarter.replace_process(self._signals)
        self._turn()

    def _resume(self) -> None:
        """Serve the old code again, after a drain for a restart."""
        self._reason, self._hook_troubles = None, []
        self._ladder = Ladder(self.settings.cancel_timeout)
        self.children.resume()
        self._scheduler = Scheduler(self._store, self.settings)

    def _report(self, reason: Reason) -> ExitReport:
        counts = zip(self._counts(), self._counts_at_stop, strict=True)
        finished, handed_back, dropped = (now - then for now, then in counts)
        cancelled, killed = self.children.counted("periodic_cancelled"), self.children.tasks_killed
        # Its polling closed when it was chosen, and a task may have ended before the order arrived.
        finished = max(finished, self._held_at_order - max(handed_back + dropped, killed) - cancelled)
        return ExitReport(
            worker=self._identity.name,
            host=self._identity.host,
            reason=reason,
            outcome="handed_back" if handed_back or dropped or killed else "drained",
            tasks_finished=finished,
            tasks_handed_back=handed_back,
            tasks_killed=killed,
            periodic_cancelled=cancelled,
            seconds=round(time.monotonic() - (self._ladder.began or 0), 3),
        )

    def _counts(self) -> tuple[int, int, int]:
        children = self.children
        handed_back = children.counted("handed_back") + children.handed_back
        return children.counted(*_FINISHED, *_PERIODIC_FINISHED), handed_back, children.dropped

    def _dismiss_children(self) -> None:
        """Let them run their exit hooks, and note those that went wrong."""
        leaving = self.children.alive()
        self.children.command(Command.EXIT)
        until = (
            time.monotonic() + len(self.settings.registry.on_process_exit) * self.settings.hook_timeout + TIME_TO_EXIT
        )
        while self.children.alive() and time.monotonic() < until + 2:
            for child in self.children.alive() if time.monotonic() > until else ():
                child.kill()
            self._turn()
        self._hook_troubles += [HookReport(**trouble) for child in leaving for trouble in child.status.note or ()]

    def _park(self) -> None:
        self._stage = "parked"
        log.info("parked until TERM")
        while not self._signals:
            self._turn()

    def _turn(self) -> None:
        """Wait a moment, then see to whatever has happened."""
        pause = min((child.status.look_again_in() for child in self.children.alive()), default=_TURN)
        readable([self._waker.fd], min(pause, self._ladder.next_step(time.monotonic())))
        self._waker.clear()
        while self._inbox:
            self._inbox.popleft()()
        self.children.supervise()
        self._last_turn = time.monotonic()
        if (ticking := set(self.status()[1])) != self._ticking:
            self._ticking = ticking
            self._lease.beat_now()
        if self._reason is not None:
            return
        self._start_schedules()
        if self._restarter.is_starting and ((why := self.children.why_not_started()) or self.children.have_started()):
            self._restarter.note_start(why)
        if (why := self.children.why_cannot_start()) and not self.settings.reload:
            self._fail(why)
        elif not self._lease.is_kept():
            self._fail("the thread that renews the lease has died; see the log above")
        elif self._idleness.has_lasted(quiet=self._is_quiet):
            log.info("no work came for %s", span(self.settings.max_idle_time or 0))
            self._stop("idle")

    def _on_order(self, timeout: float | None, held: int) -> None:
        self._held_at_order = held
        self._stop("shutdown", timeout)

    def _on_beat(self, beat: Beat, asked_at: float) -> None:
        if beat.standing is not Standing.MEMBER or (beat.is_quiet, beat.is_ordered) != (
            self._is_quiet,
            self._is_ordered,
        ):
            self.children.wake()
        if beat.is_quiet != self._is_quiet:
            log.info("quiet: taking no new work" if beat.is_quiet else "resumed")
        self._is_quiet, self._is_ordered = beat.is_quiet, beat.is_ordered
        self.children.revoke(beat.revocations)
        self.children.show_stacks(beat.stack_requests)
        if beat.must_retire and self._reason != "shutdown":
            self._stop("shutdown", beat.order_timeout)
        if beat.standing is Standing.DISPLACED and self._reason is None:
            self._fail(f"this worker was taken for dead, and another now has the name {self._identity.name}")
        if beat.has_order_waiting:
            self._orders.take_order()
        if beat.has_suspects and not beat.is_quiet:
            self.children.want_for_suspects()
        if beat.has_decisions:
            self.children.want(serve_decisions.FIRST)
        if self._idleness.ends_burst(beat, asked_at):
            if beat.blocked:
                log.info("this burst leaves %s at a limit, a rate or a pause", counted(beat.blocked, "blocked task"))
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

    def _on_first_decision(self, _: str) -> None:
        self._post(self.children.want, serve_decisions.FIRST)

    def _fail(self, why: str) -> None:
        self._fault = why
        self._stop("signal")

    def _post(self, action: Callable[..., None], *values: Any) -> None:
        self._inbox.append(partial(action, *values))
        self._waker.set()

    # What the lease's thread and the HTTP server ask.

    def heard(self, beat: Beat, asked_at: float) -> None:
        self._post(self._on_beat, beat, asked_at)

    def write_stats(self, store: Store, *, is_last: bool) -> None:
        self._stats.write(store) if is_last else self._stats.write_if_due(store)

    def status(self) -> tuple[bool, Mapping[str, float]]:
        now = time.monotonic()
        runs = {
            it.id: round(now - it.started, 3)
            for child in self.children.serving(Serves.PERIODIC)
            for it in child.status.occupants()
        }
        # A restart is no drain to the fleet, in which the worker still counts, and can be chosen for a shutdown.
        return self._reason not in (None, "restart"), runs

    def running(self) -> int:
        return sum(len(child.status.occupants()) for child in self.children.serving(Serves.TASKS, Serves.PERIODIC))

    def state(self) -> str:
        if self._stage in ("starting", "parked"):
            return self._stage
        if self._reason is not None or self._is_ordered:
            return "draining"
        return "quiet" if self._is_quiet else "busy" if self.running() else "idle"

    def is_stuck(self) -> bool:
        """Whether one of its two loops has stopped turning. Each turns through a drain and through an outage."""
        oldest = min(self._last_turn, self._lease.last_turn + 4 * self._store.redis.timeout)
        return self._stage == "serving" and time.monotonic() - oldest > _STUCK_AFTER

    def trouble(self) -> str | None:
        """Why it cannot work. A worker that is stopping is not asked to."""
        if self.is_stuck():
            return "stuck"
        return self.children.trouble() if self._stage == "serving" and self._reason is None else None

    def workers_recovered(self) -> int:
        return self._lease.workers_recovered

    def is_connected(self) -> bool:
        return self._lease.offline_since is None
