"""Forking beside threads, and killing what was forked."""

import contextlib
import os
import signal
import sys
import warnings

from clockout_worker.process import django

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def fork() -> int:
    """The child starts with TERM and INT blocked, so that it cannot run the supervisor's handlers."""
    django.close_connections()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    pid = -1
    try:
        with warnings.catch_warnings():
            # Python warns of forking beside threads. Ours hold no lock that a child needs.
            warnings.simplefilter("ignore", DeprecationWarning)
            pid = os.fork()
    finally:
        if pid:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    if pid == 0:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    return pid


def default_signals() -> None:
    with contextlib.suppress(ValueError):
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)


def kill_group(pid: int) -> None:
    for kill in (os.killpg, os.kill):  # It may not have made its group yet.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            kill(pid, signal.SIGKILL)
