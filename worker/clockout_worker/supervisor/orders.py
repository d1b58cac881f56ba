"""How orders reach a supervisor: it decides shutdown workflows, runs the activity sent to it, and listens to RQ."""

import logging
import math
import threading
from collections.abc import Callable

from clockout._core.encoding import dumps
from clockout._core.errors import ClockoutError
from clockout._core.limits import check_id
from clockout._core.reports import ExitReport
from clockout._core.threads import Errands
from clockout._store.fleet.membership import Identity
from clockout._store.redis import bell
from clockout._store.redis.connection import Link
from clockout._store.rq.commands import Commands
from clockout._store.tasks import claims
from clockout._store.tasks import queue as tasks
from clockout_workflows import deciding, shutdown

log = logging.getLogger("clockout.worker")


class Orders:
    """Each has a thread of its own, so that neither holds up the lease or the stop ladder."""

    def __init__(self, link: Link, who: Identity, retire: Callable[[float | None, int], None]) -> None:
        link = link.with_patience(math.inf)
        self._own_list = who.own_list
        self._retire = retire
        self._seat = claims.Seat(link, who.incarnation, "orders", "orders")
        self._decider = deciding.shutdown_decider(link, who.incarnation)
        self._activities, self._decisions = Errands("orders"), Errands("shutdown-decider")
        self._report: ExitReport | None = None
        self._reported = threading.Event()
        self._accepted = False
        self._closing = False
        self.bells = [*bell.task_bells([who.own_list]), deciding.BELL]

    def rang(self, rung: str) -> bool:
        if rung == deciding.BELL:
            self._decisions.add(lambda: self._decider.serve(rung, lambda: self._closing))
        else:
            self._activities.add(self._serve)
        return True

    def answer(self, report: ExitReport, timeout: float) -> None:
        """Complete the activity, if there is one, and make the decision that follows: no other worker may be left."""
        self._report = report
        self._reported.set()
        self._finish(self._activities, self._serve, timeout)
        if self._accepted:
            self._finish(self._decisions, self._decider.serve, min(timeout, 5))

    def close(self) -> None:
        self._closing = True
        self._finish(self._decisions, bool, 2)

    @staticmethod
    def _finish(errands: Errands, last: Callable[[], object], timeout: float) -> None:
        done = threading.Event()
        errands.add(last)
        errands.add(done.set)
        done.wait(timeout)

    def _serve(self) -> None:
        for claim in self._seat.exchange((), 1, [self._own_list]):
            self._accepted = True
            shutdown.drain.set(self._drain)
            activity = shutdown.graceful_shutdown
            args, kwargs = activity._signature.load_input(*claim.call()[1:])
            result = dumps(activity._signature.dump_result(activity(*args, **kwargs)))
            self._seat.exchange([claim.completed(result, 0)], 0, ())

    def _drain(self, timeout: float | None, running: int) -> ExitReport:
        self._retire(timeout, running)
        self._reported.wait()
        assert self._report is not None
        return self._report


def obey_rq(commands: Commands, link: Link, who: Identity, stop: Callable[[], None]) -> None:
    """RQ's tools give their orders by publishing them."""
    for command in commands:
        verb = command.get("command")
        if verb == "shutdown":
            stop()
        elif verb in ("stop-job", "stop-execution"):
            try:
                tasks.stop(link, check_id(command.get("job_id", "")), who.incarnation)
            except ClockoutError as error:
                log.warning("cannot obey RQ's %s: %s", verb, error)
        elif verb == "kill-horse":
            log.warning("RQ's kill-horse is ignored, since a child may hold many jobs; use send_stop_job_command")
