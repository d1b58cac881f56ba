"""Every error that Clockout raises."""

from typing import Any


class ClockoutError(Exception):
    """The base of every Clockout error."""


class InvalidInput(ClockoutError, ValueError):
    """A name, option, argument or value is malformed or over a limit. Nothing was changed."""


class Refused(ClockoutError):
    """A well-formed request cannot be met as things stand. Nothing was changed."""


class AlreadyRunning(Refused):
    """A run with this id is still open."""


class NotFound(Refused):
    """Nothing is stored under this id: it never existed, or its retention has passed."""


class RedisUnavailable(ClockoutError):
    """Redis cannot be reached, or is not accepting commands."""


class RedisFull(ClockoutError):
    """Redis has reached its `maxmemory`, and refused the write."""


class ResultTimeout(ClockoutError, TimeoutError):
    """The wait for a result ended first. The task or run itself goes on."""


class NonDeterminism(ClockoutError):
    """Workflow code did not repeat what its history records."""


class Failure(ClockoutError):
    """A task or run ended without a result.

    `type`, `message` and `traceback` describe the cause, which may have been raised on another machine.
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
    """An activity raised, and has no attempts left."""


class ActivityTimedOut(ActivityFailed):
    """The base of the four activity timeouts."""


class ScheduleToStartTimeout(ActivityTimedOut):
    """No worker took the task in time."""


class StartToCloseTimeout(ActivityTimedOut):
    """An attempt ran for too long."""


class ScheduleToCloseTimeout(ActivityTimedOut):
    """The task, with all its waits and attempts, took too long."""


class HeartbeatTimeout(ActivityTimedOut):
    """An attempt went too long without a heartbeat. `details` holds the last ones that it sent."""


class WorkflowFailed(Failure):
    """A run failed. Raise it in a workflow to fail the run on purpose."""


class WorkflowTimedOut(WorkflowFailed):
    """A run outlasted its workflow's `timeout`."""


class Terminated(WorkflowFailed):
    """A run was terminated."""


class Cancelled(Failure):
    """A task or run was cancelled. Inside an activity: it is time to clean up and leave."""
