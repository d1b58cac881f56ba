"""What the tasks of one child share, and how their outcomes are counted and logged."""

import logging
import random
from weakref import WeakKeyDictionary

from clockout._core.errors import ActivityFailed, OutOfReach, ValueLost
from clockout._core.reasons import StopReason
from clockout._core.text import span
from clockout._core.threads import BackgroundQueue
from clockout._execute.attempt import Attempt
from clockout._streams.emitting import ChunkWriter
from clockout._tasks.claims import Claim, Settlement
from clockout._tasks.versions import OtherBuilds
from clockout._values import failures
from clockout._values.stored_errors import frames_of
from clockout_worker import integrations
from clockout_worker.child.child import Child
from clockout_worker.child.details import DetailsWriter
from clockout_worker.child.metric_names import metric_name
from clockout_worker.logs.records import ids_as_text
from clockout_worker.process.activity_counts import ActivityCounter, Labels

log = logging.getLogger("clockout.task")

_DEFERRAL_STEP = 0.1  # The wait grows slowly, since a worker that knows the type may just have lost the draw.
_FREE_HAND_BACKS = 20
_MOST_REMEMBERED = 10_000
_chance = random.SystemRandom()  # Unmoved by a task's `random.seed`.


class TaskContext:
    def __init__(self, child: Child) -> None:
        self.child = child
        self.settings = child.settings
        self.background = BackgroundQueue("background")
        self.details = DetailsWriter(child, self.background)
        self.chunks = ChunkWriter(child.store)
        self.other_builds = OtherBuilds(child.store, child.settings.identity.incarnation)
        self._is_draining = child.is_draining
        self._stops_at = child.status.stops_at
        self._worker = child.settings.identity.name
        self._known = child.settings.registry.activities
        labels = Labels(self._known, child.settings.identity.task_lists)
        self._by_activity = ActivityCounter(child.status.by_activity, labels)
        # How often in a row each task has been handed back here with the same details.
        self._hand_backs: dict[str, int] = {}
        # Those at plain RQ jobs, whose names are known only once they have been loaded.
        self._rq_attempts: WeakKeyDictionary[Claim, Attempt] = WeakKeyDictionary()

    def attempt_at(self, claim: Claim, name: str, timeout: float, heartbeat_timeout: float) -> Attempt:
        attempt = Attempt(
            claim.id,
            name,
            claim.attempt,
            self._worker,
            claim.task_list,
            claim.run_id,
            claim.details,
            timeout=timeout,
            heartbeat_timeout=heartbeat_timeout,
            is_draining=self._is_draining,
            stops_at=self._stops_at,
        )
        if claim.is_rq_job:
            self._rq_attempts[claim] = attempt
        return attempt

    def count(self, claim: Claim, outcome: str, took: float = 0) -> None:
        self.child.status.count(outcome)
        name = claim.activity if claim.activity in self._known else metric_name(self._rq_attempts.pop(claim, None))
        if outcome in ("deferred", "handed_back"):
            return self._by_activity.count((name, claim.task_list), outcome)
        return self._by_activity.count_timed((name, claim.task_list), outcome, took, claim.waited)

    @staticmethod
    def log(
        claim: Claim, level: int, message: str, name: str, *values: object, error: BaseException | None = None
    ) -> None:
        """The ids are in the message too, since the app's format may not show a record's fields.

        `log.log` would walk the stack to find its caller, which takes as long as the rest.
        """
        if not log.isEnabledFor(level):
            return
        frames = None if error is None else frames_of(error)
        exc_info = None if error is None or frames is None else (type(error), error, frames)
        values = name, *values, ids_as_text(claim.id, claim.run_id)
        record = log.makeRecord(log.name, level, __file__, 0, message + "%s", values, exc_info, "log")
        vars(record).update(
            task_id=claim.id, run_id=claim.run_id, activity=name, task_list=claim.task_list, attempt=claim.attempt
        )
        log.handle(record)

    def note_completed(self, claim: Claim, name: str, took: float) -> None:
        self.count(claim, "completed", took)
        if log.isEnabledFor(logging.INFO):
            self.log(claim, logging.INFO, "%s completed in %s", name, span(took))

    def defer(self, claim: Claim, name: str, why: str, requirement: str) -> Settlement:
        """Leave the task to a worker that meets the requirement."""
        self.count(claim, "deferred")
        self.log(claim, logging.DEBUG if claim.deferrals else logging.WARNING, "%s is %s", name, why)
        # Idle workers are woken in turn, so tasks that came back at the same pace would keep meeting the same ones.
        wait = _chance.uniform(0, min(_DEFERRAL_STEP * (claim.deferrals + 1), 10))
        return claim.deferred(why, wait, requirement)

    def cannot_read(self, claim: Claim, error: OutOfReach | ValueLost) -> Settlement:
        """A task waits for a value that is out of reach, and spends no retry."""
        if isinstance(error, ValueLost):
            return self.refuse(claim, claim.activity, ValueLost.__name__, f"its input cannot be read: {error}")
        return self.defer(
            claim, claim.activity, f"waiting for a worker that can read its input, since {error}", error.ability
        )

    def refuse(self, claim: Claim, name: str, error_type: str, why: str) -> Settlement:
        """Fail a task that no worker of this kind could run."""
        self.count(claim, "failed")
        self.log(claim, logging.ERROR, "%s failed: %s", name, why)
        integrations.report(Attempt(claim.id, name, task_list=claim.task_list), ActivityFailed(why, type=error_type))
        return claim.failed(failures.record(error_type, why))

    def give_up(
        self, claim: Claim, name: str, reason: StopReason | None, took: float, *, has_begun: bool
    ) -> Settlement:
        if reason is StopReason.SHUTDOWN:
            self.count(claim, "handed_back")
            why = "was cancelled by the stop" if self.child.is_draining() else "could not begin"
            self.log(claim, logging.WARNING, "%s %s, and is handed back", name, why)
        elif reason is None:
            self.count(claim, "handed_back")
            if self._is_going_round(claim):
                self.log(
                    claim, logging.WARNING, "%s keeps handing its task back with no progress, so it waits 1s", name
                )
                return claim.handed_back(has_begun=has_begun, wait=1)
            self.log(claim, logging.INFO, "%s has handed its task back", name)
        else:
            self.count(claim, "cancelled", took)
            self.log(claim, logging.INFO, "%s was cancelled", name)
        return claim.handed_back(has_begun=has_begun)

    def _is_going_round(self, claim: Claim) -> bool:
        """A task that is handed back comes straight back, and would keep a slot and Redis busy with nothing."""
        before = self._hand_backs.pop(claim.id, 0)
        if self.child.is_draining() or claim.has_other_details:
            return False
        if len(self._hand_backs) >= _MOST_REMEMBERED:
            del self._hand_backs[next(iter(self._hand_backs))]
        self._hand_backs[claim.id] = before + 1
        return before >= _FREE_HAND_BACKS
