"""One child, as its supervisor sees it."""

import contextlib
import enum
import json
import os
from collections.abc import Callable
from dataclasses import dataclass

from clockout_worker.child.child import Child
from clockout_worker.process import forking
from clockout_worker.process.shared_status import Phase, SharedStatus


class Serves(enum.Enum):
    TASKS = enum.auto()
    PERIODIC = enum.auto()
    DECISIONS = enum.auto()
    RQ_CHORES = enum.auto()


@dataclass
class ChildProcess:
    """A child and its successors. One that is `resident` is always replaced; the others when there is work."""

    name: str
    serves: Serves
    serve: Callable[[Child], None]
    status: SharedStatus
    resident: bool = False
    # Whether it is started when suspects are waiting.
    for_suspects: bool = False
    wanted: bool = False
    pid: int = 0
    pipes: tuple[int, ...] = ()
    killed: bool = False
    releasing: bool = False
    replace_at: float = 0
    failed_starts: int = 0

    @property
    def is_working(self) -> bool:
        return bool(self.pid) and (self.status.phase == Phase.STARTING or bool(self.status.occupants()))

    def tell(self, message: object = None) -> None:
        """Best effort: whatever matters is in its shared status, or is told again after the next heartbeat."""
        if self.pid:
            with contextlib.suppress(OSError):
                os.write(self.pipes[0], b"\n" if message is None else json.dumps(message).encode()[:4000] + b"\n")

    def kill(self) -> None:
        self.killed = True
        forking.kill_group(self.pid)

    def close_pipes(self) -> None:
        for descriptor in self.pipes:
            os.close(descriptor)
        self.pipes = ()
