"""One attempt at a task or periodic run: what `clockout.activity` reads, and what cancels it."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from types import CoroutineType
from typing import Any

from clockout._core.errors import Cancelled


@dataclass(frozen=True)
class ActivityInfo:
    """Facts about the running task. `details` are the last heartbeat's, from this attempt or an earlier one."""

    id: str
    name: str
    attempt: int
    worker: str
    task_list: str
    run_id: str | None
    details: Any


class Attempt:
    """Shared between the task's own thread and whichever thread cancels it."""

    number = 1
    worker = ""
    task_list = ""
    run_id: str | None = None
    details: Any = None

    # Why it was cancelled, once it was.
    reason: str | None = None
    # Whether the task learned of that. If so, whatever it returns may be partial, and is not taken for a result.
    noticed = False
    # Set while an async task runs.
    future: "asyncio.Task[Any] | None" = None

    _woken: threading.Event | None = None

    def __init__(self, id: str, name: str) -> None:
        self.id = id
        self.name = name
        self.started = self.last_heartbeat = time.monotonic()

    def draining(self) -> bool:
        return False

    def heartbeat(self, details: Any) -> None:
        self.last_heartbeat = time.monotonic()
        if details is not None:
            self.details = details

    def cancel(self, reason: str) -> None:
        if self.reason is not None:
            return
        self.reason = reason
        if self._woken is not None:
            self._woken.set()
        if (future := self.future) is not None:
            with contextlib.suppress(RuntimeError):  # Its loop has closed, so it has ended.
                future.get_loop().call_soon_threadsafe(self._cancel_future)

    def _cancel_future(self) -> None:
        if self.future is not None and not self.noticed:
            self.noticed = self.future.cancel()

    def cancelled(self) -> bool:
        self.noticed = self.reason is not None
        return self.noticed

    def raise_if_cancelled(self) -> None:
        if self.cancelled():
            raise Cancelled(f"{self.name} was cancelled ({self.reason})")

    def sleep(self, seconds: float) -> None:
        woken = self._woken = self._woken or threading.Event()
        if self.reason is None:  # Read after the event is in place, so a cancellation cannot slip between the two.
            woken.wait(seconds)
        self.raise_if_cancelled()

    def call(self, function: Callable[[], Any]) -> Any:
        """Run a plain function as this attempt. It may turn out to wrap an async one, as a lambda or decorator can."""
        token = current.set(self)
        try:
            result = function()
            return asyncio.run(self.call_async(lambda: result)) if isinstance(result, CoroutineType) else result
        finally:
            current.reset(token)

    async def call_async(self, function: Callable[[], Any]) -> Any:
        """Run an async function as this attempt, in an asyncio task that has no other job."""
        current.set(self)
        self.future = asyncio.current_task()
        try:
            self.raise_if_cancelled()
            return await function()
        finally:
            self.future = None


current: ContextVar[Attempt | None] = ContextVar("clockout.attempt", default=None)
