"""Ending a worker whose app takes longer to import than its autoscaler waits, so that a new worker can be started."""

import contextlib
import logging
import os
import sys
import threading
import traceback
from collections.abc import Iterator

from clockout._cli.shared import Exit
from clockout._core.errors import InvalidInput
from clockout._core.text import quoted, span
from clockout._core.threads import spawn
from clockout._fleet.autoscale.goal import BOOT_TIMEOUT_VARIABLE
from clockout._values.failures import users_line
from clockout_worker import last_call

log = logging.getLogger("clockout.worker")


@contextlib.contextmanager
def enforced() -> Iterator[None]:
    text = os.environ.pop(BOOT_TIMEOUT_VARIABLE, "")
    if not text:
        yield
        return
    if not (text.isascii() and text.isdecimal() and len(text) < 10):
        raise InvalidInput(f"{BOOT_TIMEOUT_VARIABLE} must be a whole number of seconds, not {quoted(text)}")
    has_loaded, importer = threading.Event(), threading.get_ident()

    def watch() -> None:
        if not has_loaded.wait(int(text)):
            line = users_line(traceback.extract_stack(sys._current_frames()[importer]))  # noqa: SLF001
            late = "the app was not imported within %s, the autoscaler's --boot-timeout%s"
            log.error(late, span(int(text)), f" (at {line})" if line else "")
            last_call.exit_now(Exit.FAILED)

    watcher = spawn("boot-timeout", watch)
    try:
        yield
    finally:
        has_loaded.set()
        watcher.join()
