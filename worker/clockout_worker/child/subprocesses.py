"""Which of a child's subprocesses belong to which attempt.

What is started through `subprocess`, as asyncio's subprocesses are, has a known owner. The rest (a fork, `os.system`,
the orphan of a shell) is known only by when it began, and may be that of any attempt that was running then.
"""

import functools
import os
import resource
import subprocess
from collections.abc import Callable
from typing import Any, NamedTuple

from clockout._execute.attempt import Attempt, current
from clockout_worker.child import process_state
from clockout_worker.process import process_tree
from clockout_worker.process.process_tree import Process

# An attempt's id and start. The attempt itself would keep its input in memory.
_Owner = tuple[str, float]
_THE_CHILD: _Owner = ("", 0)
_FORGET_EVERY = 1000


class Leftovers(NamedTuple):
    own: list[int]
    unowned: list[int]


class Subprocesses:
    def __init__(self) -> None:
        self._owners: dict[int, _Owner] = {}
        self._forget_at = _FORGET_EVERY
        self._is_visible = False

    def track(self, on_start: Callable[[Attempt, int], None]) -> None:
        """From now on. What is running already was opened by `on_process_start`, and is no attempt's."""
        self._is_visible = process_tree.is_visible()
        if not self._is_visible:
            return
        self._owners = {process.pid: _THE_CHILD for process in self._roots(set())}
        start = subprocess.Popen.__init__

        @functools.wraps(start)
        def start_and_note(popen: Any, *args: Any, **kwargs: Any) -> None:
            start(popen, *args, **kwargs)
            if attempt := current.get():
                self._note(popen.pid, (attempt.id, attempt.started))
                on_start(attempt, popen.pid)

        subprocess.Popen.__init__ = start_and_note  # type: ignore[method-assign,assignment]

    def left_by(self, attempt: Attempt) -> Leftovers:
        """The tops of the trees of processes that it started, or may have, and that still run."""
        found = Leftovers([], [])
        if not (self._is_visible and _may_have_descendants()):
            return found
        me, owners = (attempt.id, attempt.started), self._owners.copy()
        for process in self._roots({pid for pid, owner in owners.items() if owner == me}):
            owner = owners.get(process.pid) or owners.get(process.group)
            if process.may_have_started_since(attempt.started) and owner in (me, None):
                (found.own if owner else found.unowned).append(process.pid)
        return found

    def _roots(self, groups: set[int]) -> list[Process]:
        """This process's children, and the orphans in its session and in these groups."""
        me = os.getpid()
        pids = process_tree.members_of({me, *groups}) - {me}
        if _has_children():
            pids |= process_tree.children_of(me)
        return [process for process in map(process_tree.look_up, pids) if process and process.parent not in pids]

    def _note(self, pid: int, owner: _Owner) -> None:
        self._owners[pid] = owner
        if len(self._owners) >= self._forget_at:
            for known in list(self._owners):
                if not (_exists(known) or _exists(-known)):
                    self._owners.pop(known, None)
            self._forget_at = len(self._owners) + _FORGET_EVERY


def _may_have_descendants() -> bool:
    """False spares a failed task a look at every process of the machine.

    A child that has ended counts in `getrusage` once it is waited for, unless SIGCHLD is ignored.
    """
    return _has_children() or any(resource.getrusage(resource.RUSAGE_CHILDREN)) or process_state.may_ignore_children


def _has_children() -> bool:
    """Cheaper than asking each of many threads."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _exists(pid_or_group: int) -> bool:
    try:
        os.kill(pid_or_group, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
