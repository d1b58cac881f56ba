"""The exec of a restart. The new code gets the folder, environment and descriptors that the worker began with."""

import atexit
import contextlib
import importlib.util
import os
import signal
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn

from clockout._core.errors import Refused, Shortage
from clockout._core.threads import spawn
from clockout_worker import last_call, leaving, source
from clockout_worker.process import output
from clockout_worker.process.forking import STOP_SIGNALS
from clockout_worker.restart import launch
from clockout_worker.restart.launch import Handover, SignalLog


def replace_process(handover: Handover, signals: SignalLog) -> NoReturn:
    started = launch.current()
    forget_stale_bytecode(handover.source_roots)
    leaving.flush_logs()
    with contextlib.suppress(Shortage):  # The app may have things to flush, or helpers to end.
        spawn("atexit", atexit._run_exitfuncs).join(last_call.LAST_CALL)
    output.restore_streams()
    passed = {*signals.pipe, *([] if started.listener is None else [started.listener])}
    for number in passed | (launch.inheritable_descriptors() - started.descriptors):
        with contextlib.suppress(OSError):
            os.set_inheritable(number, number in passed)
    environment = started.environment(handover._replace(listener=started.listener, signals=signals.pipe))
    signal.alarm(0)
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        os.chdir(started.folder)
        os.execve(started.command[0], started.command, environment)
    except OSError as error:
        raise Refused(cannot_run(error)) from None


def cannot_run(error: OSError) -> str:
    started = launch.current()
    return f"cannot run {started.command[0]} in {started.folder}: {error.strerror}"


def forget_stale_bytecode(roots: Iterable[str]) -> None:
    """Python trusts it if the source has the same size and the same second, as after a quick edit or some copies."""
    for file in (file for root in roots for file in source.files(Path(root))):
        with contextlib.suppress(OSError):
            cached = Path(importlib.util.cache_from_source(str(file)))
            if cached.stat().st_mtime < file.stat().st_ctime + 1:
                cached.unlink()
