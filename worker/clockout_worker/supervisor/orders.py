"""A supervisor's part in a shutdown: it decides shutdown workflows, and runs the activity that one sends to it."""

import math
import threading
from collections.abc import Callable

from clockout._core.callbacks import do_nothing
from clockout._core.reports import ExitReport
from clockout._core.threads import BackgroundQueue
from clockout._define.definitions import definition_of
from clockout._execute.activity_call import ActivityCall, Completed, Failed
from clockout._execute.attempt import Attempt
from clockout._execute.invoke import invoke
from clockout._service.shutdown import shutdown_decider
from clockout._store.fleet.membership import Identity
from clockout._store.keys import SHUTDOWN_LIST
from clockout._store.store import Store
from clockout._store.tasks.claims import Claim, PollerRole, Settlement, TaskPoller
from clockout._store.vocabulary import ORDERS_POLLER
from clockout_workflows import shutdown


class Orders:
    """Each of the two has a thread of its own, so that neither holds up the lease or the stop ladder."""

    def __init__(self, store: Store, identity: Identity, retire: Callable[[float | None, int], None]) -> None:
        store = store.retrying_for(math.inf)
        self._identity = identity
        self._retire = retire
        self._poller = TaskPoller(store, identity.incarnation, ORDERS_POLLER, PollerRole.ORDERS)
        self._decider = shutdown_decider(store, identity.incarnation)
        self._activities, self._decisions = BackgroundQueue("orders"), BackgroundQueue("shutdown-decider")
        self._activities.reserve()  # A stop must not depend on a thread that may not be there to be had.
        self._decisions.reserve()
        self._report: ExitReport | None = None
        self._reported = threading.Event()
        self._accepted = False
        self._closing = False
        self.order_bells = store.keys.task_bells([identity.own_list])
        self.decision_bells = store.keys.decision_bells([SHUTDOWN_LIST])

    def take_order(self, _: str = "") -> None:
        self._activities.add(self._serve)

    def decide(self, rung: str) -> None:
        self._decisions.add(lambda: self._decider.serve(rung, lambda: self._closing))

    def answer(self, report: ExitReport, timeout: float) -> None:
        """Complete the activity, if there is one, and make the decision that follows: no other worker may be left."""
        self._report = report
        self._reported.set()
        self._activities.finish_with(self._serve, timeout)
        if self._accepted:
            self._decisions.finish_with(self._decider.serve, min(timeout, 5))

    def close(self) -> None:
        self._closing = True
        self._decisions.finish_with(do_nothing, 2)

    def _serve(self) -> None:
        for claim in self._poller.settle_and_claim([], 1, [self._identity.own_list]):
            self._accepted = True
            self._poller.settle([self._run_activity(claim)])

    def _run_activity(self, claim: Claim) -> Settlement:
        shutdown.drain.set(self._drain)
        name, args, kwargs = claim.call()
        attempt = Attempt(claim.id, name, worker=self._identity.name, run_id=claim.run_id)
        call = ActivityCall(definition_of(shutdown.graceful_shutdown), attempt, args, kwargs)
        match call.conclude(invoke(attempt, call.run)):
            case Completed(result):
                return claim.completed(result, 0)
            case Failed(error):
                return claim.failed(error)
            case _:
                return claim.handed_back()

    def _drain(self, timeout: float | None, running: int) -> ExitReport:
        self._retire(timeout, running)
        self._reported.wait()
        assert self._report is not None
        return self._report
