"""Putting the tasks and decisions of a child that has ended back on their lists, and counting them."""

import math
import time
from functools import partial

from clockout._core.errors import NonDeterminism
from clockout._core.threads import BackgroundQueue, Waker
from clockout._execute import integrations
from clockout._redis.store import Store
from clockout._runs.decider import decisions
from clockout._tasks import holdings
from clockout._tasks.holdings import Blame
from clockout_worker.child import serve_decisions
from clockout_worker.process import process_tree
from clockout_worker.process.shared_status import Command
from clockout_worker.supervisor.child_process import ChildProcess, Death, Serves


class TakingBack:
    """Redis is called on `thread`, and waited for without end."""

    def __init__(self, store: Store, incarnation: str, thread: BackgroundQueue, waker: Waker) -> None:
        self._store = store.retrying_for(math.inf)
        self._incarnation = incarnation
        self._thread = thread
        self._waker = waker
        # What was taken back from children that died or were killed.
        self.handed_back = 0
        # The tasks that they held which went nowhere, having been cancelled.
        self.dropped = 0
        # The tasks that a stop killed.
        self.tasks_killed = 0

    def from_slow_decider(self, decider: ChildProcess, run_id: str) -> None:
        """The other runs that it holds go back to their lists."""
        free = partial(decisions.free_neighbours, incarnation=self._incarnation, poller=decider.name, run_id=run_id)
        self._thread.add(partial(free, self._store))

    def from_dead(self, child: ChildProcess, death: Death, command: Command) -> None:
        """`command` is how far the supervisor has come."""
        if child.serves is Serves.PERIODIC:
            _count_periodic_runs(child, death, command)
        elif child.serves in (Serves.TASKS, Serves.DECISIONS) and command < Command.EXIT:
            self._release(child, death, is_stopping=command > Command.SERVE)

    def _release(self, child: ChildProcess, death: Death, *, is_stopping: bool) -> None:
        """It is not replaced until this is done, or its successor's claims would be taken back too."""
        now, occupants, runs_tasks = time.monotonic(), death.occupants, child.serves is Serves.TASKS
        timed_out = {it.id: it.timeout for it in occupants if it.times_out_at <= now}
        cut_short = sum(it.id not in timed_out for it in occupants) if runs_tasks else 0
        if child.killed and is_stopping:
            self.tasks_killed += cut_short
        # A death in mid-drain is nobody's fault. A task's code may also be run by the encoding of its result.
        is_blamed = (runs_tasks or bool(occupants)) and not is_stopping
        blame = Blame(occupants[0].id, serve_decisions.BLOCKED) if is_blamed and not runs_tasks else None
        crashed = death.crashed and is_blamed

        def release() -> None:
            try:
                returned = holdings.release(
                    self._store, self._incarnation, child.name, crashed=crashed, blame=blame, timed_out=timed_out
                )
                if blame:
                    integrations.tell(lambda it: it.stuck(blame.run_id, "a workflow", NonDeterminism(blame.note)))
                self.handed_back += returned
                self.dropped += max(cut_short - returned, 0)
            finally:  # If Redis has refused, a heartbeat finds what is left to be strays, and gives them back.
                child.status.held.wipe()
                child.releasing = False
                self._waker.set()

        child.releasing = True
        self._thread.add(lambda: process_tree.wait_until_gone(death.doomed))
        self._thread.add(release)


def _count_periodic_runs(child: ChildProcess, death: Death, command: Command) -> None:
    for run in death.occupants:
        if command >= Command.CANCEL and run.times_out_at > time.monotonic():
            child.status.count("periodic_cancelled")
        else:
            child.status.count("periodic_failed" if death.crashed else "periodic_timed_out")
