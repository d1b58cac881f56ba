"""Undoing what an attempt has done to its process, which a script would have left behind by exiting.

That is its timers, its handlers of signals, its working folder and its umask. The functions that change these
note how to undo it, so an attempt that calls none of them pays nothing.
"""

import contextlib
import functools
import os
import signal
import sys
import traceback
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any

from clockout._core.small_tools import do_nothing
from clockout._execute.attempt import Attempt, current
from clockout_worker.child.cancelling import INTERRUPT
from clockout_worker.process.forking import STOP_SIGNALS

_WORKERS_SIGNALS = (*STOP_SIGNALS, INTERRUPT)
_TIMERS = (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)
_SIGNALS: Any = sys.modules["_signal"]  # Which `signal.signal` calls, by whatever name that was imported.

_set_handler, _set_timer, _alarm = _SIGNALS.signal, signal.setitimer, signal.alarm
_chdir, _umask = os.chdir, os.umask

# For each thing that has been changed: the last attempt to change it, and what puts it back as it was before the first.
changes: dict[Hashable, tuple[Attempt, Callable[[], object]]] = {}
# Whether SIGCHLD has ever been ignored here.
may_ignore_children = signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN


def watch() -> None:
    """Call it before the app is imported, which may keep these functions under names of its own."""

    @functools.wraps(_set_handler)
    def set_handler(number: int, handler: Any, /) -> Any:
        global may_ignore_children
        may_ignore_children |= (number, handler) == (signal.SIGCHLD, signal.SIG_IGN)
        before = _set_handler(number, handler)
        # A library may set its handler only once. Without it, that signal would end the process.
        is_first = before == signal.SIG_DFL and callable(handler) and number != signal.SIGCHLD
        put_back = do_nothing if before is None or is_first else partial(_set_handler, number, before)
        _note(("handler", number), put_back, always=number in _WORKERS_SIGNALS)
        return before

    @functools.wraps(_set_timer)
    def set_timer(which: int, seconds: float, interval: float = 0.0, /) -> tuple[float, float]:
        before = _set_timer(which, seconds, interval)
        _note_timer(which, before[1])
        return before

    @functools.wraps(_alarm)
    def alarm(seconds: int, /) -> int:
        _note_timer(signal.ITIMER_REAL, signal.getitimer(signal.ITIMER_REAL)[1])
        return _alarm(seconds)

    @functools.wraps(_chdir)
    def chdir(path: Any) -> None:
        with contextlib.suppress(OSError):
            _note("folder", partial(_chdir, os.getcwd()))
        _chdir(path)

    @functools.wraps(_umask)
    def umask(mask: int, /) -> int:
        before = _umask(mask)
        _note("umask", partial(_umask, before))
        return before

    _SIGNALS.signal = set_handler
    vars(signal).update(setitimer=set_timer, alarm=alarm)
    vars(os).update(chdir=chdir, umask=umask)
    os.supports_fd.add(chdir)


def undo(attempt: Attempt) -> None:
    """As it ends. Timers go first, so that none rings for a handler that has gone."""
    for what, (owner, put_back) in sorted(changes.copy().items(), key=lambda it: it[0] not in _TIMERS):
        if owner is attempt:
            changes.pop(what, None)
            with contextlib.suppress(OSError, ValueError):
                put_back()


@contextlib.contextmanager
def around_start_hooks() -> Iterator[None]:
    """What they set up is meant to last. But the worker needs its own signals, and an alarm would ring in some task."""
    handlers = {number: signal.getsignal(number) for number in _WORKERS_SIGNALS}
    yield
    for number, handler in handlers.items():
        signal.signal(number, handler)
    for which in _TIMERS:
        if not signal.getitimer(which)[1]:
            _set_timer(which, 0)


def _note_timer(which: int, interval: float) -> None:
    """One that repeats, as a profiler's does, is started again."""
    _note(which, partial(_set_timer, which, interval, interval))


def _note(what: Hashable, put_back: Callable[[], object], *, always: bool = False) -> None:
    """What a module does as it is imported is meant to last, since no later task will import it again."""
    if (attempt := current.get()) and (always or not _is_importing()):
        changes[what] = attempt, changes.get(what, (attempt, put_back))[1]


def _is_importing() -> bool:
    return any(frame.f_code.co_name == "_find_and_load" for frame, _ in traceback.walk_stack(sys._getframe()))
