"""A running task's stack. Its child reports that, or if C code holds the GIL, the supervisor has it dumped."""

import contextlib
import faulthandler
import itertools
import os
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from clockout._execute import invoke
from clockout._execute.attempt import Attempt

_DUMP = getattr(signal, "SIGRTMAX", 0) - 1  # Only Linux has it, and only there can the dump be read.
_HEADING = "Stack (most recent call last):\n"


def stack_of(attempt: Attempt) -> str:
    for innermost in sys._current_frames().values():
        frames = [frame for frame, _ in traceback.walk_stack(innermost)]
        own = list(itertools.takewhile(lambda frame: not _is_call_of(attempt, frame), frames))
        # An async function's own frames are on a thread only while it runs, which it then does from `_awaited`.
        if 0 < len(own) < len(frames) and (attempt.future is None or frames[len(own)].f_code.co_name == "_awaited"):
            return _text(own[::-1])
    if (future := attempt.future) is not None:
        return _text([it for it in _awaited(future.get_coro()) if not _is_ours(it)])
    return "Its function has not begun, or has returned.\n"


def _is_call_of(attempt: Attempt, frame: FrameType) -> bool:
    return frame.f_code.co_filename == invoke.__file__ and frame.f_locals.get("attempt") is attempt


def _is_ours(frame: FrameType) -> bool:
    return frame.f_code.co_filename == invoke.__file__ or frame.f_globals.get("__name__", "").startswith(
        "clockout_worker."
    )


def _awaited(coroutine: Any) -> Iterator[FrameType]:
    while frame := getattr(coroutine, "cr_frame", None) or getattr(coroutine, "gi_frame", None):
        yield frame
        coroutine = getattr(coroutine, "cr_await", None) or getattr(coroutine, "gi_yieldfrom", None)


def _text(frames: list[FrameType]) -> str:
    shown = itertools.dropwhile(
        lambda frame: frame.f_globals.get("__name__") == "clockout._execute.activity_call", frames
    )
    return _HEADING + "".join(traceback.StackSummary.extract((frame, frame.f_lineno) for frame in shown).format())


def prepare_dumps() -> int:
    """In a child. Returns the descriptor to which they go, or 0."""
    with contextlib.suppress(OSError, AttributeError, ValueError, RuntimeError):
        descriptor = os.memfd_create("stacks")
        faulthandler.register(_DUMP, descriptor, all_threads=True)
        return descriptor
    return 0


def dump(pid: int, descriptor: int) -> str:
    """The threads of a child that are in a task."""
    text = ""
    with contextlib.suppress(OSError), Path(f"/proc/{pid}/fd/{descriptor}").open(errors="replace") as file:
        file.seek(0, os.SEEK_END)
        os.kill(pid, _DUMP)
        time.sleep(0.2)
        text = file.read()
    threads = [it.splitlines()[1:] for it in text.split("\n\n") if invoke.__file__ in it]
    stacks = [
        list(itertools.takewhile(lambda line: f"{os.sep}_execute{os.sep}" not in line, it))[::-1] for it in threads
    ]
    why = "Its process does not answer, as when C code holds the GIL. These are the tasks on its threads.\n"
    return why + "".join(_HEADING + "\n".join(lines) + "\n" for lines in stacks)
