"""`asyncio.TaskGroup`, as it works inside a workflow.

Before Python 3.13, asyncio's own leaves its task counted as cancelled after a member fails, so that a later timeout
comes out as a cancellation. A run must not depend on which Python has it.
"""

import asyncio
from typing import Any, Self, cast

from clockout._replay.loop import Loop


class TaskGroup(asyncio.TaskGroup):
    def __init__(self) -> None:
        super().__init__()
        self._owner: asyncio.Task[Any] | None = None
        self._members: dict[asyncio.Task[Any], None] = {}
        self._failures: list[BaseException] = []
        self._is_in_body = self._is_stopping = self._has_interrupted_body = False
        self._emptied: asyncio.Future[None] | None = None
        # How many cancellations of the owner were outstanding when it came in.
        self._cancels_before = 0

    async def __aenter__(self) -> Self:
        if self._owner is not None:
            raise RuntimeError("this TaskGroup has already been entered")
        self._owner = cast(asyncio.Task[Any], asyncio.current_task())
        self._is_in_body, self._cancels_before = True, self._owner.cancelling()
        return self

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        if self._is_stopping or not (self._is_in_body or self._members):
            coro.close()
            raise RuntimeError("this TaskGroup " + ("is shutting down" if self._is_stopping else "is not open"))
        task = asyncio.get_running_loop().create_task(coro, **options)
        self._members[task] = None
        task.add_done_callback(self._on_member_done)
        return task

    async def __aexit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        assert self._owner is not None
        self._is_in_body, loop = False, cast(Loop, self._owner.get_loop())
        if loop.is_dropped:
            return
        if self._has_interrupted_body:
            self._owner.uncancel()
        if error is not None:
            self._stop_members()
        cancellation = await self._wait_for_members()
        if isinstance(error, asyncio.CancelledError):
            cancellation = error
        elif error is not None:
            self._failures.append(error)
        if self._failures:
            if cancellation:
                loop.call_soon(self._repeat_lost_cancellation, self._owner)
            raise BaseExceptionGroup("unhandled errors in a TaskGroup", self._failures) from None
        if cancellation:
            raise cancellation

    async def _wait_for_members(self) -> asyncio.CancelledError | None:
        cancellation = None
        while self._members:
            self._emptied = asyncio.Future()
            try:
                await self._emptied
            except asyncio.CancelledError as error:
                cancellation = error
                self._stop_members()
        return cancellation

    def _on_member_done(self, task: asyncio.Task[Any]) -> None:
        del self._members[task]
        if not self._members and self._emptied and not self._emptied.done():
            self._emptied.set_result(None)
        if not task.cancelled() and (error := task.exception()) is not None:
            self._failures.append(error)
            if self._is_in_body and self._owner and not self._is_stopping:
                self._has_interrupted_body = self._owner.cancel()
            self._stop_members()

    def _stop_members(self) -> None:
        if not self._is_stopping:
            self._is_stopping = True
            for task in self._members:
                task.cancel()

    def _repeat_lost_cancellation(self, owner: asyncio.Task[Any]) -> None:
        """The failures were raised in its place. By now, a timeout that caused it has taken it back."""
        if owner.cancelling() > self._cancels_before:
            owner.uncancel()
            owner.cancel()
