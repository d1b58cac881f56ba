"""One attempt at a task: calling its activity, and turning what came of it into a settlement."""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Callable
from typing import Any

from clockout._core import failures
from clockout._core.encoding import bounded
from clockout._core.errors import ActivityFailed, ClockoutError, HeartbeatTimeout, InvalidInput, StartToCloseTimeout
from clockout._core.limits import MAX_DETAILS
from clockout._core.text import span
from clockout._core.threads import Errands
from clockout._define.codec import ANY
from clockout._define.options import retry_wait
from clockout._store.fleet import registry
from clockout._store.tasks import claims
from clockout._store.tasks.claims import Claim, Settlement
from clockout_worker.child.child import Child
from clockout_worker.child.slots import Work

log = logging.getLogger("clockout.task")

CRASHED = (
    "its process died under it 3 times (killed for memory, a crash in C code, or os._exit), so it is not run again"
)

_DEFERRAL_STEP = 0.05  # The wait grows slowly, since a worker that knows the type may just have lost the draw.
_DIRECT_HEARTBEATS = 20  # In a second. Any more are stored in the background.


class Desk:
    """What the tasks of one child share."""

    def __init__(self, child: Child) -> None:
        self.child = child
        self.settings = child.settings
        self.hasty_link = child.link.with_patience(0)
        self.errands = Errands("errand")


class ClaimedWork(Work):
    def __init__(self, desk: Desk, claim: Claim, name: str) -> None:
        super().__init__(claim.id, name)
        self.desk = desk
        self.claim = claim
        self.token = claim.token
        self.number = claim.attempt
        self.worker = desk.settings.who.name
        self.task_list = claim.list
        self.run_id = claim.run_id
        self.waited = claim.waited if desk.settings.http else 0.0
        self._quota = (0, 0)
        self._flush_pending = False

    def runs(self) -> bool:
        """Whether it needs a slot. If not, it is settled at once."""
        return self.claim.verdict is None

    def settle(self) -> Settlement | None:
        """None if it has been settled in some other way."""
        raise NotImplementedError

    def heartbeat(self, details: Any) -> None:
        if details is not None:
            details = ANY.dump("the heartbeat's details", details)
            self.claim.new_details = bounded("the heartbeat's details", details, MAX_DETAILS)
        super().heartbeat(details)
        if details is None or self._flush_pending:
            return None
        second = int(self.last_heartbeat)
        self._quota = (second, self._quota[1] + 1 if self._quota[0] == second else 1)
        if not self.is_async and self._quota[1] <= _DIRECT_HEARTBEATS:
            with contextlib.suppress(ClockoutError):
                return self._obey(claims.store_details(self.desk.hasty_link, self.claim))
        self._flush_pending = True
        return self.desk.errands.add(self._flush)

    def _flush(self) -> None:
        stored = self.claim.new_details
        reason = claims.store_details(self.desk.child.link, self.claim)
        time.sleep(0.01)
        self._flush_pending = False
        if self.slots.running.get(self.slot) is self:
            self._obey(reason)
            if self.claim.new_details is not stored and not reason:
                self._flush_pending = True
                self.desk.errands.add(self._flush)

    def _obey(self, reason: str) -> None:
        if reason:
            self.slots.cancel(self, reason)

    def note(self, outcome: str, level: int, message: str, *values: object, trace: str = "") -> None:
        """Count the outcome, and log the task's line."""
        board = self.desk.child.board
        board.count(outcome)
        if self.desk.settings.http and outcome not in ("deferred", "handed_back"):
            board.observe(self.took, self.waited)
        if log.isEnabledFor(level):
            extra = {"task_id": self.id, "run_id": self.run_id, "trace": trace}
            log.log(level, f"%s {message}", self.name, *values, extra=extra)

    def completed(self) -> None:
        if log.isEnabledFor(logging.INFO) or self.desk.settings.http:
            self.note("completed", logging.INFO, "completed in %s", span(self.took))
        else:
            self.desk.child.board.count("completed")

    def deferred(self, why: str) -> Settlement:
        self.note("deferred", logging.DEBUG if self.claim.deferrals else logging.WARNING, "is %s", why)
        return self.claim.deferred(why, min(_DEFERRAL_STEP * (self.claim.deferrals + 1), 10))

    def given_up(self) -> Settlement:
        if self.reason == "shutdown":
            self.note("handed_back", logging.WARNING, "was cancelled by the stop, and is handed back")
        else:
            self.note("cancelled", logging.INFO, "was cancelled")
        return self.claim.handed_back()


class Unrunnable(ClaimedWork):
    """A task that this worker must not, or cannot, run."""

    def __init__(self, desk: Desk, claim: Claim, name: str, kind: str | None, why: str) -> None:
        """With no `kind` of error, it waits for another worker."""
        super().__init__(desk, claim, name)
        self._kind, self._why = kind, why

    def runs(self) -> bool:
        return False

    def settle(self) -> Settlement:
        if self._kind is None:
            return self.deferred(self._why)
        self.note("failed", logging.ERROR, "failed: %s", self._why)
        return self.claim.failed(failures.record(self._kind, self._why))


class ActivityWork(ClaimedWork):
    def __init__(self, desk: Desk, claim: Claim, activity: Any, args: list[Any], kwargs: dict[str, Any]) -> None:
        super().__init__(desk, claim, activity.name)
        self._activity, self._args, self._kwargs = activity, args, kwargs
        self.details = claim.details
        self.is_async = activity._is_async
        self.timeout = claim.options.start_to_close or math.inf
        self.heartbeat_timeout = claim.options.heartbeat_timeout or math.inf
        self._unsettled = threading.Lock()
        self._hopeless = self._called = False

    def function(self) -> Any:
        args, kwargs = self._checked(self._activity._signature.load_input, self._args, self._kwargs)
        self._called = True
        return self._activity._function(*args, **kwargs)

    def _checked(self, convert: Callable[..., Any], *values: Any) -> Any:
        try:
            return convert(*values)
        except InvalidInput as error:
            self._hopeless = True  # Another attempt would have the same input, or repeat the work to no end.
            raise ActivityFailed(str(error), type="InvalidInput", traceback=f"InvalidInput: {error}") from None

    def _encode(self, value: Any) -> bytes:
        return bounded(f"the result of {self.name}", self._activity._signature.dump_result(value))

    def overran(self) -> None:
        """Its timeout is reported now, unless a retry could then overlap it. Alone, it is killed before one is due."""
        retry = self.claim.options.retry_policy
        if self.slots.size > 1 and retry and self.number < retry.attempts:
            return
        if self.timed_out and self._unsettled.acquire(blocking=False):
            self.took = time.monotonic() - self.started
            settlement = self._failed(self._timeout_error(self.reason), self.desk.settings.cancel_timeout)
            who = self.desk.settings.who
            seat = claims.Seat(self.desk.child.link, who.incarnation, self.desk.child.seat, "alone")
            self.desk.errands.add(lambda: seat.exchange([settlement], 0, ()))

    def settle(self) -> Settlement | None:
        if not self._unsettled.acquire(blocking=False):
            return None
        if verdict := self.claim.verdict:
            self._hopeless = verdict == "crashed"
            return self._failed(
                ActivityFailed(CRASHED, type="ProcessDied") if self._hopeless else self._timeout_error(verdict)
            )
        if self.timed_out:
            return self._failed(self._timeout_error(self.reason))
        if self.reason is not None and (self.noticed or self.error is not None):
            return self.given_up()
        if self.error is None:
            try:
                result = self._checked(self._encode, self.value)
            except Exception as error:
                return self._failed(error)
            self.completed()
            return self.claim.completed(result, self.took)
        if self._hopeless and not self._called:
            schema = self._activity._signature.schema()
            if registry.is_superseded(self.desk.child.link, "activity", self.name, schema):
                return self.deferred(f"waiting for a worker whose {self.name} takes its arguments")
        return self._failed(self.error)

    def _timeout_error(self, reason: str | None) -> ActivityFailed:
        if reason == "heartbeat timeout":
            return HeartbeatTimeout(f"no heartbeat came for {span(self.heartbeat_timeout)}", details=self.details)
        return StartToCloseTimeout(f"it ran for longer than {span(self.timeout)}", details=self.details)

    def _failed(self, error: BaseException, least_wait: float = 0) -> Settlement:
        timed_out = self.timed_out or self.claim.verdict not in (None, "crashed")
        stored = failures.describe(without_our_frames(error))
        wait = None if self._hopeless else retry_wait(self.claim.options.retry_policy, self.number, error)
        summary, trace = f"{stored['type']}: {stored['message']}", stored["traceback"] if error is self.error else ""
        if wait is None:
            self.note("timed_out" if timed_out else "failed", logging.ERROR, "failed: %s", summary, trace=trace)
            return self.claim.failed(stored, self.took, timed_out=timed_out)
        wait = max(wait, least_wait)
        self.note("retried", logging.WARNING, "failed, and runs again in %s: %s", span(wait), summary, trace=trace)
        return self.claim.retried(stored, wait, self.took)


def without_our_frames(error: BaseException) -> BaseException:
    trace = error.__traceback__
    while (
        trace
        and trace.tb_next
        and trace.tb_frame.f_globals.get("__name__", "").startswith(("clockout.", "clockout_worker."))
    ):
        trace = trace.tb_next
    return error.with_traceback(trace)


def work_for(desk: Desk, claim: Claim) -> ClaimedWork:
    if claim.is_foreign:
        why = "it was enqueued with plain RQ, and may be a pickle; start the worker with --rq-jobs to run such jobs"
        return Unrunnable(desk, claim, "a job", "Refused", why)
    if claim.is_too_new:
        return Unrunnable(desk, claim, "a task", None, "waiting for a worker with a later release of Clockout")
    try:
        name, args, kwargs = claim.call()
        activity = desk.settings.app._activities.get(name)
        if activity is None:
            return Unrunnable(desk, claim, name, None, f"waiting for a worker that knows the activity {name}")
        return ActivityWork(desk, claim, activity, args, kwargs)
    except Exception as error:
        return Unrunnable(desk, claim, "a task", "InvalidInput", f"its stored data cannot be read: {error}")
