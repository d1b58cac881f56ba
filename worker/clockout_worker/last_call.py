"""Ending the supervisor's process by force. Python would wait for the app's threads and `atexit` functions for ever."""

import contextlib
import os
import time
from typing import NoReturn

from clockout._core.errors import Shortage
from clockout._core.threads import spawn
from clockout_worker.process import output

# The seconds that the app's own code gets to end.
LAST_CALL = 5.0


def exit_soon(status: int) -> None:
    """End the process after `LAST_CALL`, if it has not ended by itself."""

    def enforce() -> None:
        time.sleep(LAST_CALL)
        exit_now(status)

    with contextlib.suppress(Shortage):
        spawn("last-call", enforce)


def exit_now(status: int) -> NoReturn:
    output.flush(2)
    os._exit(status)
