"""Every error that Clockout raises, and the words for a machine that has run out of something."""

import errno
import time
from datetime import timedelta
from typing import Any

_LONGEST_WAIT = 366 * 86400  # Which refuses a timestamp, as some APIs give in place of seconds.


class ClockoutError(Exception):
    """The base of every Clockout error."""


class InvalidInput(ClockoutError, ValueError):
    """A name, option, argument or value is malformed or over a limit. Nothing was changed."""


class Refused(ClockoutError):
    """The request is well formed, but cannot be met now. Nothing was changed."""


class AlreadyRunning(Refused):
    """A run with this id is still open. To get that run instead, start with `.options(id=..., if_open="join")`."""


class NotFound(Refused):
    """Nothing is stored under this id or name. It never existed, or it has expired or been deleted."""


class RedisUnavailable(ClockoutError):
    """Redis cannot be reached, or is not accepting commands.

    A write may have been stored all the same. Give a task or a run an `id` if you will repeat the call.
    """


class RedisFull(ClockoutError):
    """Redis has reached its `maxmemory`, and refused the write."""


class OutOfReach(ClockoutError):
    """This process cannot read or store a value now. If `ability` is given, a process that has that ability can."""

    def __init__(self, message: str, ability: str = "") -> None:
        super().__init__(message)
        self.ability = ability


class BlobStoreUnavailable(OutOfReach):
    """The store for large values cannot be reached, or this process has a different `CLOCKOUT_BLOB_URL`, or none."""


class MissingKey(OutOfReach, Refused):
    """A value is encrypted with a key that this process does not have. Add the key to `CLOCKOUT_KEYS`."""


class ValueLost(ClockoutError):
    """A stored value is missing or damaged, or a stream's reader has fallen behind the oldest chunk that is kept.

    A task whose input is lost fails with no retry. A run is stuck until the value is put back.
    """


class ShutOut(Refused):
    """The fleet takes nothing from this process, so it is no use trying again."""


class ResultTimeout(ClockoutError, TimeoutError):
    """The wait for a result ended first. The task or run itself goes on."""


class RetryAfter(ClockoutError):
    """Raise this in an activity to run the task again later, as when an API says to slow down.

    The other waiting tasks under the same `Rate` and key wait just as long. If the `Rate` has no `by` and the activity
    has `fair_by`, only the tasks with the same `fair_by` value wait. Unless `counts` is true, only `schedule_to_close`
    ends a task that always raises this.

    Args:
        delay: Seconds, a `timedelta`, or the text of an HTTP `Retry-After` header. It can be up to a year.
        counts: Whether to spend an attempt of the task's `Retry`, so that the task fails after the last attempt. By
            default no attempt is spent.

    Example:
        ```python
        if response.status_code == 429:
            raise RetryAfter(response.headers["Retry-After"])
        ```
    """

    def __init__(self, delay: float | timedelta | str, *, counts: bool = False) -> None:
        super().__init__(delay)
        self.delay, self.counts = _seconds_from_now(delay), counts

    def __str__(self) -> str:
        return f"{'it asked to ' * bool(self.counts)}run again in {self.delay:g} s"


def _seconds_from_now(delay: float | timedelta | str) -> float:
    """A time that has passed is no wait."""
    try:
        if isinstance(delay, str) and ":" in delay:
            from email.utils import parsedate_to_datetime

            seconds = parsedate_to_datetime(delay).timestamp() - time.time()
        else:
            seconds = delay.total_seconds() if isinstance(delay, timedelta) else float(delay)
    except (TypeError, ValueError, OverflowError):
        seconds = float("nan")
    if isinstance(delay, bool) or not seconds <= _LONGEST_WAIT:
        raise InvalidInput(
            f"RetryAfter takes seconds, a timedelta or a Retry-After header, up to a year, not {delay!r:.60}"
        )
    return max(seconds, 0.0)


class NonDeterminism(ClockoutError):
    """Replayed workflow code did not make the calls that its history records.

    The usual cause is a change to a workflow that has open runs. Guard such a change with `workflow.patched`.
    """


class Failure(ClockoutError):
    """A task or run ended without a result.

    The original exception may have been raised on another machine, so a failure carries only a description of it.
    Each argument is also an attribute.

    Args:
        message: The original exception's message.
        type: The name of the original exception's class. By default it is the name of this class.
        traceback: The original traceback, as text.
        details: Data that goes with the failure, such as the progress in a task's last heartbeat. It needs no
            annotation, and a model arrives as a dict.
    """

    def __init__(self, message: str = "", *, type: str = "", traceback: str = "", details: Any = None) -> None:
        super().__init__(message)
        self.message = message
        self.type = type or self.__class__.__name__
        self.traceback = traceback
        self.details = details

    def __str__(self) -> str:
        return str(self.message) if self.type == self.__class__.__name__ else f"{self.type}: {self.message}"


class ActivityFailed(Failure):
    """An activity raised an exception, and has no attempts left."""


class ActivityTimedOut(ActivityFailed):
    """The base of the four activity timeouts."""


class ScheduleToStartTimeout(ActivityTimedOut):
    """No worker took the task within its `schedule_to_start`. The task is not retried."""


class StartToCloseTimeout(ActivityTimedOut):
    """An attempt ran for longer than its `start_to_close`, which is one hour by default."""


class ScheduleToCloseTimeout(ActivityTimedOut):
    """The task, with all its waits and attempts, took longer than its `schedule_to_close`. It is not retried."""


class HeartbeatTimeout(ActivityTimedOut):
    """An attempt sent no heartbeat for its `heartbeat_timeout`. `details` has the progress that it last sent."""


class SessionLost(Failure):
    """The process that held a `workflow.session` is gone, and so is whatever the session's activities left there.

    `details` has the progress that the running activity last gave to `heartbeat` or `hand_back`.
    """


class WorkflowFailed(Failure):
    """A run failed. Raise it in a workflow to fail the run on purpose."""


class WorkflowTimedOut(WorkflowFailed):
    """A run outlasted its workflow's `timeout`."""


class Terminated(WorkflowFailed):
    """Somebody closed the run with `terminate`, so its code did not clean up."""


class Cancelled(Failure):
    """A task or run was cancelled. Inside an activity, it means that it is time to clean up and leave.

    Inside an activity, `except Exception` does not catch it, but `except Cancelled` does.
    """


class _NoException(type):
    def mro(cls) -> list[type]:
        return [cls, Cancelled, BaseException, object]


class Stop(Cancelled, metaclass=_NoException):
    """The `Cancelled` that is raised inside an activity.

    Callers catch `Cancelled` as a `Failure`, so `Cancelled` must stay an `Exception`. This class leaves out the bases
    above `Cancelled`, and so passes through `except Exception`, as `KeyboardInterrupt` does.
    """

    type, traceback, details = "Cancelled", "", None

    @property
    def message(self) -> str:  # type: ignore[override]
        return str(self)


DESCRIPTORS = "Raise the limit on open files (`ulimit -n`, or systemd's LimitNOFILE)"
THREADS = "Raise the limit on processes and threads (`ulimit -u`, or systemd's TasksMax), or that on memory"

_ADVICE = {
    errno.EMFILE: DESCRIPTORS,
    errno.ENFILE: "Raise the machine's limit on open files (fs.file-max)",
    errno.EAGAIN: THREADS,
    errno.ENOMEM: "Free some memory, or raise the limit on it",
}


class Shortage(Refused):
    """There are no descriptors, threads, processes or memory to be had."""


def explain(error: OSError) -> str | None:
    """What the machine has run out of, and what to do. None if the error is not about a shortage."""
    advice = _ADVICE.get(error.errno or 0)
    return advice and f"{error.strerror}. {advice}"
