"""A supervisor's part in shutdowns and restarts: it decides those workflows, and runs the activities that they send."""

import math
import threading
from collections.abc import Callable
from functools import partial

from clockout._app.definitions import Definition, definition_of
from clockout._core.reports import ExitReport
from clockout._core.small_tools import do_nothing
from clockout._core.threads import BackgroundQueue
from clockout._execute.activity_call import ActivityCall, Completed, Failed
from clockout._execute.attempt import Attempt
from clockout._execute.invoke import invoke
from clockout._fleet.following import built_in_decider
from clockout._fleet.membership import Identity
from clockout._fleet.restart import workflow as restart
from clockout._fleet.shutdown import workflow as shutdown
from clockout._redis.keys import BUILT_IN_LISTS
from clockout._redis.store import Store
from clockout._redis.vocabulary import BUILT_IN_POLLER, ORDERS_POLLER
from clockout._tasks.claims import Claim, Settlement
from clockout._tasks.held_claims import HeldClaims
from clockout._tasks.polling import PollerRole, TaskPoller
from clockout_worker.supervisor.restarter import Restarter


class Orders:
    """Decisions have one thread and activities another, so that neither holds up the lease or a stop."""

    def __init__(
        self, store: Store, identity: Identity, retire: Callable[[float | None, int], None], restarter: Restarter
    ) -> None:
        self._store = store = store.retrying_for(math.inf).waiting_for_replica(True).in_the_clear()
        self._restarter = restarter
        self._identity = identity
        self._retire = retire
        self.held = {ORDERS_POLLER: HeldClaims(), BUILT_IN_POLLER: HeldClaims()}
        self._poller = self._new_poller()
        self._decider = built_in_decider(store, identity.incarnation, self.held[BUILT_IN_POLLER])
        self._activities, self._decisions = BackgroundQueue("orders"), BackgroundQueue("shutdown-decider")
        self._activities.reserve()  # A stop must not depend on a thread that may not be there to be had.
        self._decisions.reserve()
        self._report: ExitReport | None = None
        self._reported = threading.Event()
        self._accepted = False
        self._closing = False
        self.order_bells = store.keys.task_bells([identity.own_list])
        self.decision_bells = store.keys.decision_bells(BUILT_IN_LISTS)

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
        own_list = self._identity.own_list
        # The plain look spares a worker that gets no order the assembling of the poller's script.
        while not self._closing and self._store.call("EXISTS", self._store.keys.task_list + own_list):
            if not (claimed := self._poller.settle_and_claim([], 1, [own_list])):
                return
            (claim,), self._accepted = claimed, True
            if claim.activity == restart.restart_worker.name:  # On another thread, so that a shutdown can overtake it.
                self._restarter.in_turn(partial(self._restart, claim))
            else:
                shutdown.drain.set(self._drain)
                self._poller.settle([self._run_activity(definition_of(shutdown.graceful_shutdown), claim)])

    def _restart(self, claim: Claim) -> None:
        restart.restart.set(self._restarter.restart)
        self._new_poller().settle([self._run_activity(definition_of(restart.restart_worker), claim)])

    def _new_poller(self) -> TaskPoller:
        return TaskPoller(
            self._store, self._identity.incarnation, ORDERS_POLLER, PollerRole.ORDERS, self.held[ORDERS_POLLER]
        )

    def _run_activity(self, activity: Definition, claim: Claim) -> Settlement:
        name, (args, kwargs) = claim.activity, claim.arguments
        attempt = Attempt(claim.id, name, worker=self._identity.name, run_id=claim.run_id)
        call = ActivityCall(activity, attempt, args, kwargs)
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
