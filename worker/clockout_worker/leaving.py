"""The last moments of the `worker` command, in which neither the app nor a log reader may keep it alive."""

import atexit
import contextlib
import logging
import os
import time

from clockout._core.shortages import Shortage
from clockout._core.threads import spawn
from clockout._execute.forks import flush_streams
from clockout_worker.process import output
from clockout_worker.process.log_queue import LOG_QUEUE

_FLUSH_FOR = 2.0
LAST_CALL = 5.0


def flush_at_exit() -> None:
    """Call it before the app is imported, so that this comes after the app's own `atexit` functions."""
    atexit.register(_flush)


def flush_logs() -> None:
    if not LOG_QUEUE.flush(_FLUSH_FOR):
        atexit.unregister(logging.shutdown)  # It would wait for the handler that is stuck.


def exit_soon(status: int) -> None:
    """Python waits for the app's threads and `atexit` functions, which may never end."""

    def enforce() -> None:
        time.sleep(LAST_CALL)
        output.flush(_FLUSH_FOR)
        os._exit(status)

    with contextlib.suppress(Shortage):
        spawn("last-call", enforce)


def _flush() -> None:
    flush_streams()
    output.flush(_FLUSH_FOR)
