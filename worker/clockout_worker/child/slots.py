"""Running work in a child: on its main thread when it has one slot, otherwise in threads and on an event loop."""

import asyncio
import inspect
import logging
import math
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

from clockout._core.errors import Cancelled
from clockout._core.threads import Errands, Waker, spawn
from clockout._execute.attempt import Attempt
from clockout_worker.loading import close_django_connections
from clockout_worker.process.shared_status import Board, Command

log = logging.getLogger("clockout.worker")

# The reasons for a cancellation that are enforced: work that ignores one costs its process.
ENFORCED = ("timeout", "heartbeat timeout", "stopped")

_INTERRUPT = signal.SIGURG  # Unlike SIGALRM, tasks have no use for it.
_GRACE = 0.25
_SUPERVISORS_MARGIN = 1.0


class Work(Attempt):
    """An attempt as a slot sees it. When it has ended it has a `value` or an `error`."""

    is_async = False
    timeout = math.inf
    heartbeat_timeout = math.inf
    token = ""
    slot = 0
    slots: "Slots"
    value: Any = None
    error: BaseException | None = None
    took = 0.0
    # When it was cancelled for a reason that is enforced.
    overdue_since = math.inf
    interruptible = False

    def function(self) -> Any:
        raise NotImplementedError

    def afterwards(self) -> None:
        """Runs in the slot when a plain function has ended, and cannot be interrupted."""

    def interruption(self, overdue_for: float) -> BaseException | None:
        """What to raise in the main thread now that it is cancelled. It first gets a moment to notice by itself."""
        return Cancelled(f"{self.name} was cancelled ({self.reason})") if overdue_for >= _GRACE else None

    def overran(self) -> None:
        """Called again and again, on another thread, while it runs on past its timeout."""

    def draining(self) -> bool:
        return self.slots.board.command >= Command.STOP

    def heartbeat(self, details: Any) -> None:
        super().heartbeat(details)
        if self.heartbeat_timeout != math.inf and self.reason is None:
            self.slots.post_limit(self)

    @property
    def deadline(self) -> float:
        return min(self.started + self.timeout, self.last_heartbeat + self.heartbeat_timeout)

    @property
    def by_heartbeat(self) -> bool:
        return self.deadline < self.started + self.timeout

    @property
    def timed_out(self) -> bool:
        return self.reason in ("timeout", "heartbeat timeout")


class Slots:
    """One thread starts work and collects it, and another calls `watch`."""

    def __init__(self, board: Board, cancel_timeout: float, waker: Waker) -> None:
        self.board = board
        self.size = board.slots
        self.running: dict[int, Work] = {}
        # The slots whose work ignored its timeout. The process must be replaced to be rid of it.
        self.abandoned: set[int] = set()
        self._cancel_timeout = cancel_timeout
        self._waker = waker
        self._free = list(range(self.size))
        self._ended: deque[Work] = deque()
        self._wake_pending = False
        self._threads = Errands("slot")
        self._tasks: set[asyncio.Task[None]] = set()
        self._raising: tuple[Work, BaseException] | None = None
        if self.size == 1:
            signal.signal(_INTERRUPT, self._interrupt)

    @property
    def free(self) -> int:
        return len(self._free)

    @property
    def is_empty(self) -> bool:
        return len(self._free) + len(self.abandoned) >= self.size

    def start(self, batch: Sequence[Work]) -> None:
        """With one slot, this returns when the work has ended."""
        on_loop = []
        for work in batch:
            work.slot, work.slots = self._free.pop(), self
            self.post_limit(work)
            self.board.occupy(work.slot, work.id, work.started)
            self.running[work.slot] = work
            if self.size == 1:
                self._loop.run_until_complete(self._run_async(work)) if work.is_async else self._run(work)
            elif work.is_async:
                on_loop.append(work)
            else:
                self._threads.add(partial(self._run, work), threads=self.size - self.free - len(on_loop))
        if on_loop:
            self._loop.call_soon_threadsafe(self._start_async, on_loop)

    def collect(self) -> list[Work]:
        """The work that has ended, whose slots are now free."""
        self._wake_pending = False
        ended = [self._ended.popleft() for _ in range(len(self._ended))]
        for work in ended:
            self.abandoned.discard(work.slot)
            self._free.append(work.slot)
        return ended

    def call_hook(self, hook: Callable[[], Any]) -> None:
        """An async hook runs on the loop that async tasks use, since what it opens may belong to that loop."""
        if not inspect.iscoroutine(result := hook()):
            return
        if self.size == 1:
            self._loop.run_until_complete(result)
        else:
            asyncio.run_coroutine_threadsafe(result, self._loop).result()

    def post_limit(self, work: Work) -> None:
        """If this process cannot even enforce the limit, as when C code holds the GIL, the supervisor kills it."""
        deadline = work.deadline
        kill_at = min(deadline, work.overdue_since) + self._cancel_timeout + _SUPERVISORS_MARGIN
        self.board.limit(work.slot, deadline, kill_at, work.by_heartbeat)

    def cancel(self, work: Work, reason: str) -> None:
        if reason in ENFORCED and work.overdue_since == math.inf:
            work.overdue_since = time.monotonic()
        work.cancel(reason)

    def watch(self) -> float:
        """Enforce timeouts. Returns the seconds until the next one."""
        now, soonest = time.monotonic(), math.inf
        for work in list(self.running.values()):
            if now < work.deadline:
                soonest = min(soonest, work.deadline - now)
            else:
                self.cancel(work, "heartbeat timeout" if work.by_heartbeat else "timeout")
            if work.reason is not None and work.slot not in self.abandoned:
                self._press(work, now - work.overdue_since)
        return soonest

    def _press(self, work: Work, overdue_for: float) -> None:
        if self.size == 1 and work.interruptible and not work.noticed and (error := work.interruption(overdue_for)):
            self._raising = (work, error)
            signal.pthread_kill(threading.main_thread().ident or 0, _INTERRUPT)
        if overdue_for >= min(2 * _GRACE, self._cancel_timeout):
            work.overran()
        if overdue_for < self._cancel_timeout:
            return
        log.warning("%s ignored its %s, so its process will be replaced", work.name, work.reason)
        self.abandoned.add(work.slot)
        self.board.limit(work.slot, work.deadline, 0 if self.size == 1 else math.inf, work.by_heartbeat)
        if self.running.get(work.slot) is not work:  # It ended in this very instant.
            self.abandoned.discard(work.slot)
        self._waker.set()

    def _interrupt(self, *_: object) -> None:
        if self._raising is not None:
            work, error = self._raising
            if work.interruptible and not work.noticed:
                work.noticed, work.interruptible = True, False
                raise error

    def _run(self, work: Work) -> None:
        try:
            try:
                close_django_connections(only_stale=True)
                work.interruptible = True
                work.value = work.call(work.function)
            finally:
                work.interruptible = False
                close_django_connections(only_stale=True)
        except BaseException as error:
            work.error = error
        try:
            work.afterwards()
        finally:
            if self._end(work):
                self._waker.set()

    def _start_async(self, batch: Sequence[Work]) -> None:
        for work in batch:
            self._tasks.add(self._loop.create_task(self._run_async(work)))

    async def _run_async(self, work: Work) -> None:
        try:
            work.value = await work.call_async(work.function)
        except BaseException as error:
            work.error = error
        self._tasks.discard(asyncio.current_task())
        if self._end(work):  # After the others that are ready in this turn of the loop, so one call settles them all.
            self._loop.call_soon(self._waker.set)

    def _end(self, work: Work) -> bool:
        """Returns whether the collecting thread needs waking."""
        now = self.board.last_active = time.monotonic()
        work.took = now - work.started
        del self.running[work.slot]
        self.board.vacate(work.slot)
        self._ended.append(work)
        needed, self._wake_pending = self.size > 1 and not self._wake_pending, True
        return needed

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        loop = asyncio.new_event_loop()
        if self.size > 1:
            spawn("loop", loop.run_forever)
        return loop
