"""Flushing logs and files as the worker or one of its forks exits, in bounded time, whatever their readers do."""

import atexit
import logging
import os
import signal
from typing import NoReturn

from clockout._execute.invoke import flush_streams
from clockout_worker import integrations
from clockout_worker.logs import held_back
from clockout_worker.process import open_files, output
from clockout_worker.process.log_queue import LOG_QUEUE

_FLUSH_FOR = 2.0
_FORK_FLUSHES_FOR = 1
# The longest that `exit_fork` takes, under its alarm.
TIME_TO_EXIT = integrations.FLUSH_FOR + 2 * _FORK_FLUSHES_FOR


def flush_at_exit() -> None:
    """Call it before the app is imported, so that this comes after the app's own `atexit` functions."""
    atexit.register(_flush)


def flush_logs() -> None:
    if not LOG_QUEUE.flush(_FLUSH_FOR):
        atexit.unregister(logging.shutdown)  # It would wait for the handler that is stuck.


def exit_fork(status: int, *, sets_alarm: bool) -> NoReturn:
    """End a child or a hook, once it has sent what it holds and run the `atexit` functions that it registered.

    The app may have put streams in place that block. With `sets_alarm`, the process then ends all the same.
    """
    try:
        if sets_alarm:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(int(TIME_TO_EXIT))
        LOG_QUEUE.flush(_FORK_FLUSHES_FOR)
        integrations.flush()
        atexit._run_exitfuncs()  # noqa: SLF001
        if sets_alarm:
            signal.alarm(2 * _FORK_FLUSHES_FOR)
        flush_streams()
        open_files.flush()
        held_back.flush()
        flush_streams()
        open_files.flush_all()
    finally:
        os._exit(status)


def _flush() -> None:
    flush_streams()
    output.flush(_FLUSH_FOR)
