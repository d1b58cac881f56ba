"""Why an attempt is told to stop, and why a task is waiting. The values are stored with tasks."""

import enum


class StopReason(enum.StrEnum):
    CANCELLED = "cancelled"  # Somebody asked.
    UNWANTED = "unwanted"  # Its own run asked, and no longer waits for it.
    AWAITED = "awaited"  # Its own run asked, and waits to hear how it really ends.
    FORCED = "forced cancellation"  # It has ended already, and its attempt must go, even at the cost of its process.
    STOPPED = "stopped"  # RQ's stop command, for a plain RQ job.
    REVOKED = "revoked"  # Its claim has been taken away.
    SHUTDOWN = "shutdown"
    TIMEOUT = "timeout"
    HEARTBEAT_TIMEOUT = "heartbeat timeout"
    CRASHED = "crashed"  # Its process has died under it too often.


class Reason(enum.StrEnum):
    """Why a task is not simply waiting for a slot."""

    DELAY = "delay"
    RETRY = "retry"
    RETRY_AFTER = "retry after"
    WORKER = "worker"  # It waits for a worker whose code can run it.
    TOKEN = "token"


TIMEOUTS = (StopReason.TIMEOUT, StopReason.HEARTBEAT_TIMEOUT)

# How the error begins when a stuck run is cancelled. The reason that it was stuck follows.
CANCELLED_WHILE_STUCK = "the run was cancelled with no clean-up, since it was "
