"""One attempt at a job that was enqueued with plain RQ."""

import logging
import math
import os
import time
from collections.abc import Callable
from typing import Any

from rq import Queue, Retry
from rq.callbacks import execute_failure_callback, execute_stopped_callback, execute_success_callback
from rq.defaults import UNSERIALIZABLE_RETURN_VALUE_PAYLOAD
from rq.exceptions import AbandonedJobError
from rq.job import Job, JobStatus
from rq.job_lifecycle import call_exception_handlers, format_exc_info
from rq.timeouts import BaseDeathPenalty, JobTimeoutException, UnixSignalDeathPenalty
from rq.utils import now

from clockout._core.limits import MAX_TRACEBACK
from clockout._core.text import redact, shorten
from clockout._store.rq.jobs import RqJobs, needs_rq
from clockout._store.tasks.claims import Claim, Settlement
from clockout_worker.child.activity_work import CRASHED, ClaimedWork, Desk, Unrunnable, without_our_frames
from clockout_worker.settings import RqSettings

log = logging.getLogger("clockout.task")


class _Interrupted(BaseException):
    """Unwinds a job that was stopped or must be handed back. RQ's jobs know nothing of `activity.cancelled()`."""


class _NoPenalty(BaseDeathPenalty):
    """A thread cannot be interrupted, so there the slot's own limit bounds a callback."""

    def setup_death_penalty(self) -> None:
        pass

    def cancel_death_penalty(self) -> None:
        pass


class RqWork(ClaimedWork):
    def __init__(self, desk: Desk, claim: Claim, job: Job, jobs: RqJobs, settings: RqSettings) -> None:
        super().__init__(desk, claim, (settings.log_descriptions and job.description) or "a job")
        self._job, self._jobs, self._rq = job, jobs, settings
        self.details = claim.details
        self._alone = desk.child.slots.size == 1
        self._limit = job.timeout or Queue.DEFAULT_TIMEOUT
        self._stopped = self._handed_back = False
        self.timeout = self._limit if self._limit > 0 else math.inf

    def runs(self) -> bool:
        return True  # Even with a verdict, for its callbacks.

    def function(self) -> Any:
        if self.claim.verdict == "crashed":
            raise AbandonedJobError(CRASHED)
        if self.claim.verdict == "stopped":
            self.reason = "stopped"
            raise _Interrupted
        if self.claim.verdict:
            raise self._timeout_error()
        if self._alone:
            os.environ["RQ_JOB_ID"] = self.id
        _ = self._job.func_name  # As under RQ, a job that cannot be read fails before its class's `perform` begins.
        return self._job.perform()

    def _timeout_error(self) -> JobTimeoutException:
        return JobTimeoutException(f"Task exceeded maximum timeout value ({self._limit} seconds)")

    def interruption(self, overdue_for: float) -> BaseException | None:
        return self._timeout_error() if self.timed_out else None if self.reason == "revoked" else _Interrupted()

    def afterwards(self) -> None:
        """RQ's callbacks and exception handlers, in RQ's order. A crash from here on repeats them with the job."""
        job = self._job
        job.ended_at, job._result = now(), self.value
        self._stopped = self.reason == "stopped"
        self._handed_back = self.reason == "shutdown" and (self.noticed or self.error is not None)
        if self.timed_out and not self.noticed:  # In a thread, where it could not be raised.
            self.error = self._timeout_error()
        if self._stopped:
            self._call_back(execute_stopped_callback, job.stopped_callback_timeout)
        elif not self._handed_back and self.error is None and not isinstance(self.value, Retry):
            job._status = JobStatus.FINISHED
            if job._success_callback_name:
                self.error = self._call_back(execute_success_callback, job.success_callback_timeout, self.value)
        if self.error is not None and not (self._stopped or self._handed_back):
            job._status = JobStatus.FAILED
            failed_too = self._call_back(execute_failure_callback, job.failure_callback_timeout, *_exc_info(self.error))
            self.error = failed_too or self.error
            try:
                call_exception_handlers(list(self._rq.exception_handlers), job, *_exc_info(self.error))
            except BaseException:
                log.exception("an exception handler raised")

    def _call_back(self, execute: Callable[..., None], timeout: float, *values: Any) -> BaseException | None:
        self.timeout = time.monotonic() - self.started + timeout
        self.overdue_since = math.inf
        self.slots.post_limit(self)
        try:
            execute(self._job, UnixSignalDeathPenalty if self._alone else _NoPenalty, *values)
        except BaseException as error:
            return error
        return None

    def settle(self) -> Settlement | None:
        job, claim = self._job, self.claim
        if self._handed_back:
            return self.given_up()
        if self._stopped:
            self.note("cancelled", logging.WARNING, "was stopped")
            job.worker_name = job.last_heartbeat = job.ended_at = None  # As RQ leaves a job that it has stopped.
            held = self._jobs.fail(claim, job, "Job stopped by user, work-horse terminated.", stopped=True)
        elif self.error is not None:
            text = shorten(redact(format_exc_info(_exc_info(without_our_frames(self.error)))), MAX_TRACEBACK)
            outcome = "retried" if job.should_retry else "timed_out" if self.timed_out else "failed"
            self.note(outcome, logging.ERROR, "failed: %s", text.strip().rpartition("\n")[2], trace=text)
            held = self._jobs.fail(claim, job, text, stopped=False)
        elif isinstance(self.value, Retry):
            self.note("retried", logging.INFO, "asked to be run again")
            held = self._jobs.retry(claim, job, self.value)
        else:
            self.completed()
            if needs_rq(job):
                return self.settle_success_with_rq()
            return claim.completed_foreign(self._serialized(), self._rq.result_ttl, self.took)
        return None if held else claim.handed_back()  # Which is rejected in turn, and clears it off our books.

    def settle_success_with_rq(self) -> Settlement | None:
        if not self._jobs.succeed(self.claim, self._job):
            return self.claim.handed_back()
        self._job.send_webhooks(JobStatus.FINISHED)
        return None

    def _serialized(self) -> bytes:
        if self.value is None:
            return b""
        try:
            return bytes(self._job.serializer.dumps(self.value))
        except Exception:
            return bytes(self._job.serializer.dumps(UNSERIALIZABLE_RETURN_VALUE_PAYLOAD))


def _exc_info(error: BaseException) -> Any:
    return type(error), error, error.__traceback__


def work_maker(desk: Desk, settings: RqSettings) -> Callable[[Claim], ClaimedWork]:
    name = os.environ["RQ_WORKER_ID"] = desk.settings.who.name
    jobs = RqJobs(
        desk.child.link, name, settings.serializer, settings.job_class, settings.result_ttl, settings.keep_failed
    )

    def make(claim: Claim) -> ClaimedWork:
        try:
            return RqWork(desk, claim, jobs.load(claim), jobs, settings)
        except Exception as error:
            return Unrunnable(desk, claim, "a job", type(error).__name__, f"RQ cannot load it: {error}")

    return make
