"""Forking beside threads, and killing what was forked."""

import atexit
import contextlib
import os
import signal
import warnings
from functools import partial
from operator import methodcaller

from clockout._core.threads import TLS_HANDSHAKES
from clockout._execute import integrations
from clockout._execute.invoke import flush_streams
from clockout_worker.logs import held_back
from clockout_worker.process import django, idle_loops, open_files, randomness, thread_pools
from clockout_worker.process.log_queue import LOG_QUEUE

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_MENDS = (
    open_files.after_fork,
    idle_loops.after_fork,
    held_back.after_fork,
    thread_pools.after_fork,
    randomness.reseed,
    partial(integrations.tell, methodcaller("forked")),
)


class NotNow(Exception):
    """Another thread is in a TLS handshake."""


def fork(*, can_wait: bool) -> int:
    """With `can_wait`, it raises `NotNow` rather than hold the caller up.

    Otherwise it outwaits any handshake but one that has stalled, and so is waiting for the network with no lock held.
    """
    with TLS_HANDSHAKES.closed(0.05 if can_wait else 2) as is_safe:
        if can_wait and not is_safe:
            raise NotNow
        with contextlib.suppress(Exception):
            django.close_connections()
        with LOG_QUEUE.emptied(0.2):
            flush_streams()
            open_files.flush()
            held_back.note_listeners()
            thread_pools.before_fork()
            return _fork()


def _fork() -> int:
    """The child starts with TERM and INT blocked, so that it cannot run the supervisor's handlers."""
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
        atexit._clear()  # noqa: SLF001 (Those so far are the supervisor's to run.)
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for mend in _MENDS:
            with contextlib.suppress(Exception):
                mend()
    return pid


def default_signals() -> None:
    with contextlib.suppress(ValueError):
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)


def kill_group(pid: int) -> None:
    for kill in (os.killpg, os.kill):  # It may not have made its group yet.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            kill(pid, signal.SIGKILL)
