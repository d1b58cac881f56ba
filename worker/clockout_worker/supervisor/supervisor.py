"""The supervisor: it holds the lease, keeps its children, and sees a stop through. It never runs a task.

`run` is the whole life of a worker, top to bottom. Other threads and signal handlers only post to its inbox.
"""

import contextlib
import logging
import math
import signal
import time
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal

from clockout._cli.shared import Exit
from clockout._core.errors import ClockoutError, RedisUnavailable, Refused
from clockout._core.text import counted, span
from clockout._core.threads import Waker, readable, spawn
from clockout._fleet import membership
from clockout._fleet.heartbeat import Beat, Standing
from clockout._redis import server_check
from clockout._rq.commands import Commands
from clockout._tasks.held_claims import HeldClaims
from clockout_worker.notice.countdown import Countdown
from clockout_worker.process.forking import STOP_SIGNALS
from clockout_worker.process.shared_status import Command
from clockout_worker.restart.arrival import Arrival
from clockout_worker.restart.trial import check_same_fleet
from clockout_worker.settings import Settings
from clockout_worker.supervisor.bad_endings import BadEndings
from clockout_worker.supervisor.child_process import Serves
from clockout_worker.supervisor.children import ChildPool
from clockout_worker.supervisor.exit_sequence import ExitSequence
from clockout_worker.supervisor.greeting import Greeting
from clockout_worker.supervisor.idleness import Idleness
from clockout_worker.supervisor.lease import Lease
from clockout_worker.supervisor.orders import Orders
from clockout_worker.supervisor.restarter import Restarter
from clockout_worker.supervisor.rq_commands import obey_rq
from clockout_worker.supervisor.scheduler import Scheduler
from clockout_worker.supervisor.start_checks import check_fleet, reserve_descriptors
from clockout_worker.supervisor.stats import StatsWriter
from clockout_worker.supervisor.stop import ExitReason, Reason, Stop

log = logging.getLogger("clockout.worker")

_TURN = 0.1
_STUCK_AFTER = 15.0
_FIRST_LOOK = 3.0
# For a cloud's notice that has already ended. Tasks are cancelled at once, and the machine may last this long.
_BORROWED_TIME = 10.0


class Supervisor:
    def __init__(self, settings: Settings, arrival: Arrival | None = None) -> None:
        self.settings = settings
        self._arrival = arrival
        self._identity = settings.identity
        self._store = settings.store(retry_for=10)
        self._waker = Waker()
        self._inbox: deque[Callable[[], None]] = deque()
        self.children: ChildPool = ChildPool(settings, self._store, self._waker, lambda: self._stop.reason == "restart")
        self.bad_endings = BadEndings()
        self._lease = Lease(self._store, settings, StatsWriter(self.children, self.bad_endings), self.bad_endings)
        self._scheduler = Scheduler(self._store, settings)
        self._idleness = Idleness(settings, self.children, self._lease)
        self._countdown = Countdown(settings)
        self._stop = Stop(settings, self.children, self._countdown, self._turn)
        drain = partial(self._ask_to_stop, "restart")
        self._restarter = Restarter(settings, self._store, self._post, drain, self._resume)
        self._is_quiet = self._is_ordered = self._has_cloud_notice = False
        self._fault = ""
        self._signals: list[int] = []
        self._ticking: set[str] = set()
        self._last_turn = time.monotonic()
        self._stage: Literal["starting", "serving", "leaving", "parked"] = "starting"

    def run(self) -> Exit:
        self._watch_for_notice()
        self._join()
        try:
            self._start()
            reason, retry_for = self._serve_until_stopped()
        except BaseException as error:
            self._restarter.close(error)
            self._abandon()
            raise

        self._stage = "leaving"
        report, is_retired = self._stop.report(reason), self._stop.is_retirement
        exit_sequence = ExitSequence(
            self.settings, self._store, self._countdown, report, is_retired=is_retired, reachable=retry_for is not None
        )
        exit_sequence.wait_for(self._restarter.close)
        exit_sequence.store_report(retry_for or 0)
        if reported := exit_sequence.reachable:
            exit_sequence.wait_for(partial(self._orders.answer, report, self.settings.reconnect_timeout))
        self._stop.dismiss_children()
        if not self._fault:  # A fault is no orderly exit, and an exit hook may power the machine off.
            exit_sequence.run_exit_hooks(self._stop.hook_troubles)
            exit_sequence.run_host_hooks(self._lease.last_beat)
        exit_sequence.wait_for(self._orders.close)
        exit_sequence.wait_for(self._lease.close)
        exit_sequence.leave()

        if self._fault:
            raise Refused(self._fault)
        if reported and self.settings.park and (is_retired or self._has_cloud_notice):
            self._park()
        elif not exit_sequence.reachable:
            log.error("stopped without Redis; if it had not settled a task, that runs again once its lease ends")
            return Exit.NO_REDIS
        log.info("stopped")
        return Exit.OK

    def _serve_until_stopped(self) -> tuple[ExitReason, float | None]:
        """Returns why it stopped, and what `Stop.drain` returned."""
        while True:
            while self._stop.reason is None:
                self._turn()
            retry_for = self._stop.drain()
            while self._stop.reason == "restart":  # Until the process is replaced, a stop wins, or it is called off.
                self._try_to_restart()
            if self._stop.reason is not None:
                return self._stop.reason, retry_for

    def rehearse(self) -> None:
        """In a restart's trial: raise what would keep this worker from joining, and change nothing."""
        reserve_descriptors(self.children.all)
        check_same_fleet(self.settings.url, self._store)
        with contextlib.suppress(RedisUnavailable):
            check_fleet(self.settings, self._store)

    def _watch_for_notice(self) -> None:
        """The first look is waited for, so that a machine which is about to go starts no task."""
        if self.settings.notice_from:
            from clockout_worker.notice import clouds  # Few workers need an HTTP client.

            has_looked = clouds.watch(self.settings.notice_from, self._on_cloud_notice)
            has_looked.wait(0 if self._arrival else _FIRST_LOOK)  # After a restart, its lease is running.

    def _join(self) -> None:
        reserve_descriptors(self.children.all)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in STOP_SIGNALS:
            signal.signal(number, self._on_signal)
        signal.set_wakeup_fd(self._waker.writer, warn_on_full_buffer=False)
        if self._arrival:
            for heard in self._arrival.take_signals():
                self._on_signal(heard)
            self._arrival.rejoin(self._enrol, lambda: bool(self._signals))
        else:
            check_fleet(self.settings, self._store)
            self._enrol()

    def _enrol(self) -> None:
        self._findings = server_check.inspect(self._store)
        self._commands = Commands(self._store, self._identity.name)
        self._lease.join()
        self._greeting = Greeting(self.settings, self._store)

    def _start(self) -> None:
        store, identity = self._store, self._identity
        self._restarter.start()
        self._orders = Orders(store, identity, partial(self._post, self._on_order), self._restarter)
        self._lease.on_bell(self._orders.order_bells, self._orders.take_order)
        self._lease.on_bell(self._orders.decision_bells, self._orders.decide)
        self._lease.on_bell([store.keys.schedule_bell], lambda _: self._scheduler.wake())
        # The decider's process starts with the first decision, so a worker that gets none does not carry it.
        self._lease.on_bell(store.keys.decider_bells(identity.polled_decider_lists), self._on_first_decision, once=True)
        if not (self._signals or self._has_cloud_notice):
            self.children.start()
        self._lease.start(self)
        self._start_schedules()
        stop = partial(self._post, self._ask_to_stop, "signal")
        spawn("rq-commands", lambda: obey_rq(self._commands, store, identity.incarnation, stop))
        self._stage = "serving"
        self._greeting.say_cautions(self._findings)
        self._greet()

    def _greet(self) -> None:
        """A burst may be over before the supervisor has seen its children start."""
        if self._greeting.has_said_ready or self._stop.reason not in (None, "burst"):
            return
        if self.children.can_take_tasks():
            self._greeting.say_ready()
        else:
            self._greeting.say_still_starting()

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
        self._lease.close()
        with contextlib.suppress(ClockoutError, OSError):
            membership.leave(self._store.retrying_for(1), self._identity)

    def _ask_to_stop(self, reason: Reason, timeout: float | None = None) -> None:
        """Stop polling and ticking."""
        is_first = self._stop.reason is None
        self._stop.ask(reason, timeout)
        if self._stop.reason != "restart":
            self._restarter.give_way(self._fault)
        if is_first:
            running = self.children.running()
            self.children.command(Command.STOP)
            self._scheduler.stop()
            self._lease.beat_now()
            log.info("stopping (%s), with %s to finish", reason, counted(running, "task"))

    def _try_to_restart(self) -> None:
        stop = self._stop
        stop.dismiss_children()
        is_ready = stop.reason == "restart" and self.children.have_left_devices()
        if is_ready and self._restarter.ask_to_replace(stop.counts().handed_back) and not self._signals:
            self._orders.close()
            self._lease.close()
            self._restarter.replace_process(self._signals)
        self._turn()

    def _resume(self) -> None:
        """Serve the old code again, after a drain for a restart."""
        self._stop = Stop(self.settings, self.children, self._countdown, self._turn)
        self.children.resume()
        self._scheduler = Scheduler(self._store, self.settings)

    def _park(self) -> None:
        self._stage = "parked"
        log.info("parked until TERM")
        while not self._signals:
            self._turn()

    def _turn(self) -> None:
        """Wait a moment, then see to whatever has happened."""
        pause = min((child.status.look_again_in() for child in self.children.alive()), default=_TURN)
        readable([self._waker.fd], min(pause, self._stop.ladder.next_step(time.monotonic())))
        self._waker.clear()
        while self._inbox:
            self._inbox.popleft()()
        self.children.supervise()
        self._last_turn = time.monotonic()
        if (ticking := set(self.status()[1])) != self._ticking:
            self._ticking = ticking
            self._lease.beat_now()
        if self._stop.reason is None:
            self._while_serving()
        self._greet()

    def _while_serving(self) -> None:
        self._start_schedules()
        self._idleness.watch(is_quiet=self._is_quiet)
        if self._restarter.is_starting and ((why := self.children.why_not_started()) or self.children.have_started()):
            self._restarter.note_start(why)
        if (why := self.children.why_cannot_start()) and not self.settings.reload:
            self._fail(why)
        elif not self._lease.is_kept():
            self._fail("the thread that renews the lease has died; see the log above")
        elif self._idleness.has_lasted():
            log.info("no work came for %s", span(self.settings.max_idle_time or 0))
            self._ask_to_stop("idle")

    def _on_order(self, timeout: float | None, held: int) -> None:
        self._stop.held_at_order = held
        self._ask_to_stop("shutdown", timeout)

    def _on_beat(self, beat: Beat, asked_at: float) -> None:
        has_changed = (beat.is_quiet, beat.is_ordered) != (self._is_quiet, self._is_ordered)
        if has_changed or beat.standing is not Standing.MEMBER:
            self.children.wake()
        if beat.is_quiet != self._is_quiet:
            log.info("quiet: taking no new work" if beat.is_quiet else "resumed")
        self._is_quiet, self._is_ordered = beat.is_quiet, beat.is_ordered
        self.children.revoke(beat.revocations)
        self.children.show_stacks(beat.stack_requests)
        if beat.must_retire and self._stop.reason != "shutdown":
            self._ask_to_stop("shutdown", beat.order_timeout)
        if beat.standing is Standing.DISPLACED and self._stop.reason is None:
            self._fail(f"this worker was taken for dead, and another now has the name {self._identity.name}")
        if beat.has_order_waiting:
            self._orders.take_order()
        if beat.has_suspects and not beat.is_quiet:
            self.children.want_for_suspects()
        if beat.has_decisions:
            self.children.want_decider()
        if beat.has_unwanted_blobs:
            self.children.want_for_removals()
        if self._idleness.ends_burst(beat, asked_at):
            if beat.blocked:
                log.info("this burst leaves %s at a limit, a rate or a pause", counted(beat.blocked, "blocked task"))
            self._ask_to_stop("burst")

    def _on_signal(self, number: int, _: object = None) -> None:
        self._signals.append(number)
        if number == signal.SIGTERM and self.settings.notice:  # Here, since the inbox is not read while a hook runs.
            self._countdown.start(self.settings.notice, is_retired=self._stop.is_retirement)
        self._post(self._obey_signal, number, self._signals.count(number))

    def _obey_signal(self, number: int, nth: int) -> None:
        if number == signal.SIGTERM:
            self._obey_term(self.settings.term_timeout)
            return
        self._ask_to_stop("signal")
        if nth > 1:
            self._stop.cancel_after(0)
        elif self.children.running():
            log.info("press Ctrl+C again to cancel what is running and hand it back")

    def _on_cloud_notice(self, left: float) -> None:
        """On the watcher's thread, again and again."""
        settings, notice = self.settings, min(left or _BORROWED_TIME, self.settings.notice or math.inf)
        if self._has_cloud_notice and time.monotonic() + notice > self._countdown.ends - 1:
            return
        self._has_cloud_notice = True
        self._countdown.start(notice, is_retired=self._stop.is_retirement)
        self._post(log.warning, "the cloud takes this machine away %s", f"in {span(left)}" if left else "now")
        self._post(self._obey_term, settings.term_timeout if left else 0)

    def _obey_term(self, timeout: float | None) -> None:
        """The deadlines are set first, so that a task which sees the drain also sees its time left."""
        stop, left = self._stop, self._countdown.left()
        stop.cancel_after(timeout)
        is_unbounded = left is None and timeout is None and self.settings.shutdown_timeout is None
        save_in = stop.expect_usual_notice() if is_unbounded else None
        self._ask_to_stop("signal")
        if left is not None:
            self._lease.beat_now()
            cancel_in = max(stop.ladder.cancel_at - time.monotonic(), 0)
            log.info("the notice ends in %s, so tasks are cancelled in %s", span(left), span(cancel_in))
        elif save_in is not None and self.children.running():
            log.info("with no --notice, tasks that can resume are cancelled in %s, and the rest go on", span(save_in))

    def _on_first_decision(self, _: str) -> None:
        self._post(self.children.want_decider)

    def _on_shut_out(self, why: str) -> None:
        """No outcome could be stored, so there is nothing to drain for."""
        self._fail(why)
        self._stop.cancel_after(0)

    def _fail(self, why: str) -> None:
        self._fault = why
        self._ask_to_stop("signal")

    def _post(self, action: Callable[..., None], *values: Any) -> None:
        self._inbox.append(partial(action, *values))
        self._waker.set()

    # What the lease's thread and the HTTP server ask.

    def heard(self, beat: Beat, asked_at: float) -> None:
        self._post(self._on_beat, beat, asked_at)

    def shut_out(self, why: str) -> None:
        self._post(self._on_shut_out, why)

    def notice_left(self) -> float | None:
        return self._countdown.left()

    def held(self) -> Mapping[str, HeldClaims]:
        return self.children.held() | self._orders.held

    def status(self) -> tuple[bool, Mapping[str, float]]:
        now = time.monotonic()
        runs = {
            it.id: round(now - it.started, 3)
            for child in self.children.serving(Serves.PERIODIC)
            for it in child.status.occupants()
        }
        # A restart is no drain to the fleet, in which the worker still counts, and can be chosen for a shutdown.
        return self._stop.reason not in (None, "restart"), runs

    def state(self) -> str:
        if self._stage in ("starting", "parked"):
            return self._stage
        if self._stop.reason is not None or self._is_ordered:
            return "draining"
        if self._is_quiet:
            return "quiet"
        if not self.children.can_take_tasks():
            return "starting"
        return "busy" if self.children.running() else "idle"

    def trouble(self) -> str | None:
        """Why it cannot work. Its two loops must turn even in a drain or an outage; its children need not."""
        if self._stage != "serving":
            return None
        oldest = min(self._last_turn, self._lease.last_turn + 4 * self._store.redis.timeout)
        if time.monotonic() - oldest > _STUCK_AFTER:
            return "stuck"
        return self.children.trouble() if self._stop.reason is None else None

    def workers_recovered(self) -> int:
        return self._lease.workers_recovered

    def is_connected(self) -> bool:
        return self._lease.offline_since is None
