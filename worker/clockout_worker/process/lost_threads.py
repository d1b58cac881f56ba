"""Finding the threads that the app's import has started, and that would be missing from a fork."""

import contextlib
import json
import os
import socketserver
import sys
import threading
import traceback
from collections import Counter
from pathlib import Path

from clockout._core.threads import readable
from clockout_worker.logs.held_back import queue_listeners
from clockout_worker.process import forking
from clockout_worker.process.thread_pools import is_idle_in_a_pool

# These start their threads again when a fork first needs them, or serve their forks from where they are.
_READY_FOR_FORKS = {"sentry_sdk", "pymongo", "loguru", "tqdm", "ddtrace", "newrelic", "elasticapm", "gevent"}
_NATIVE_READY_FOR_FORKS = {"jemalloc_bg_thd"}
_TIME_FOR_A_FORK = 5.0


def thread_ids() -> set[int]:
    """Only Linux shows those that C code has started."""
    with contextlib.suppress(OSError):
        return set(map(int, os.listdir("/proc/self/task")))
    return {it.native_id for it in threading.enumerate() if it.native_id}


def lost_in_a_fork(earlier: set[int]) -> list[str]:
    """The names of such threads, apart from the `earlier` ones. Many libraries see to a fork, so one is tried."""
    if not _needed_threads(earlier):
        return []
    restarted = _threads_of_a_fork()
    return sorted(Counter(_needed_threads(earlier)) - Counter(restarted))  # Some stop theirs before a fork.


def _needed_threads(earlier: set[int]) -> list[str]:
    of_python = {it.native_id: it for it in threading.enumerate()}
    names = []
    for id in thread_ids() - earlier - {threading.get_native_id()}:
        if thread := of_python.get(id):
            if _is_needed(thread):
                names.append(_code_of(thread))
        else:
            with contextlib.suppress(OSError):  # It has ended.
                if (name := Path(f"/proc/self/task/{id}/comm").read_text().strip()) not in _NATIVE_READY_FOR_FORKS:
                    names.append(f"{name} (native)")
    return names


def _is_needed(thread: threading.Thread) -> bool:
    owner = getattr(getattr(thread, "_target", None), "__self__", None)
    return not (
        thread.name.startswith("clockout-")
        or _code_of(thread).partition(".")[0] in _READY_FOR_FORKS
        or any(owner is it for it in queue_listeners())
        or is_idle_in_a_pool(thread)
        or isinstance(owner, socketserver.BaseServer)
        or _is_serving_a_port(thread)
    )


def _is_serving_a_port(thread: threading.Thread) -> bool:
    innermost = sys._current_frames().get(thread.ident or 0)
    frames = traceback.walk_stack(innermost) if innermost else ()
    return any(frame.f_code is socketserver.BaseServer.serve_forever.__code__ for frame, _ in frames)


def _code_of(thread: threading.Thread) -> str:
    code = getattr(thread, "_target", None) or type(thread)
    return f"{getattr(code, '__module__', '')}.{getattr(code, '__qualname__', type(code).__name__)}"


def _threads_of_a_fork() -> list[str]:
    reader, writer = os.pipe()
    try:
        if (pid := forking.fork(can_wait=False)) == 0:
            try:
                os.write(writer, json.dumps(_needed_threads(set())).encode())
            finally:
                os._exit(0)
        answer = os.read(reader, 2**20) if readable([reader], _TIME_FOR_A_FORK) else b"[]"
        forking.kill_group(pid)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(pid, 0)
        return list(json.loads(answer))
    except (OSError, ValueError):
        return []
    finally:
        os.close(reader)
        os.close(writer)
