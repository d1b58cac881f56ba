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

from clockout._core.reasons import TIMEOUTS, StopReason
from clockout._core.threads import BackgroundQueue, Waker, spawn
from clockout._execute.attempt import Attempt
from clockout._execute.invoke import Outcome, invoke, invoke_async
from clockout_worker.process.django import FRESH_CONNECTIONS
from clockout_worker.process.shared_status import SharedStatus

log = logging.getLogger("clockout.worker")

# The reasons for a cancellation that are enforced: work that ignores one costs its process.
_ENFORCED = (*TIMEOUTS, StopReason.STOPPED)
_INTERRUPT = signal.SIGURG  # Unlike SIGALRM, tasks have no use for it.
_GRACE = 0.25
_SUPERVISORS_MARGIN = 1.0


class Work:
    """What a slot runs. Once it has been collected, it has an `outcome`."""

    outcome: Outcome
    # The token of its claim, if it has one.
    token = ""
    slot = 0
    # When it was cancelled for a reason that is enforced.
    overdue_since = math.inf

    def __init__(self, attempt: Attempt, function: Callable[[], Any], *, is_async: bool) -> None:
        self.attempt = attempt
        self.function = function
        self.is_async = is_async

    def afterwards(self, outcome: Outcome) -> Outcome:
        """Runs in the slot when a plain function has ended, and cannot be interrupted. It may change the outcome."""
        return outcome

    def interruption(self, overdue_for: float) -> BaseException | None:
        """What to raise in the main thread now that it is cancelled. It first gets a moment to notice by itself."""
        return self.attempt.cancellation() if overdue_for >= _GRACE else None

    def overran(self) -> None:
        """Called again and again, on another thread, while it runs on past its timeout."""


class Slots:
    """One thread starts work and collects it, and another calls `watch`."""

    def __init__(self, status: SharedStatus, cancel_timeout: float, waker: Waker) -> None:
        self.status = status
        self.size = status.slots
        self.running: dict[int, Work] = {}
        # The slots whose work ignored its timeout. The process must be replaced to be rid of it.
        self.abandoned: set[int] = set()
        self._cancel_timeout = cancel_timeout
        self._waker = waker
        self._free = list(range(self.size))
        self._ended: deque[Work] = deque()
        self._wake_pending = False
        self._threads = BackgroundQueue("slot")
        self._tasks: set[asyncio.Task[None]] = set()
        self._raising: tuple[Attempt, BaseException] | None = None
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
            work.slot = self._free.pop()
            self.post_limit(work)
            self.status.occupy(work.slot, work.attempt.id, work.attempt.started)
            self.running[work.slot] = work
            if self.size == 1 and work.is_async:
                self._loop.run_until_complete(self._run_async(work))
            elif self.size == 1:
                self._run(work)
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
        attempt = work.attempt
        deadline = attempt.deadline
        kill_at = min(deadline, work.overdue_since) + self._cancel_timeout + _SUPERVISORS_MARGIN
        self.status.limit(work.slot, deadline, kill_at, deadline < attempt.started + attempt.timeout)

    def cancel(self, work: Work, reason: StopReason) -> None:
        if reason in _ENFORCED and work.overdue_since == math.inf:
            work.overdue_since = time.monotonic()
        work.attempt.cancel(reason)

    def watch(self) -> float:
        """Enforce timeouts. Returns the seconds until the next one."""
        now, soonest = time.monotonic(), math.inf
        for work in list(self.running.values()):
            attempt = work.attempt
            if now < attempt.deadline:
                soonest = min(soonest, attempt.deadline - now)
            else:
                self.cancel(work, attempt.first_timeout)
            if attempt.reason is not None and work.slot not in self.abandoned:
                self._enforce_cancel(work, now - work.overdue_since)
        return soonest

    def _enforce_cancel(self, work: Work, overdue_for: float) -> None:
        attempt = work.attempt
        can_interrupt = self.size == 1 and attempt.interruptible and not attempt.noticed
        if can_interrupt and (error := work.interruption(overdue_for)):
            self._raising = (attempt, error)
            signal.pthread_kill(threading.main_thread().ident or 0, _INTERRUPT)
        if overdue_for >= min(2 * _GRACE, self._cancel_timeout):
            work.overran()
        if overdue_for < self._cancel_timeout:
            return
        log.warning("%s ignored its %s, so its process will be replaced", attempt.name, attempt.reason)
        self.abandoned.add(work.slot)
        by_heartbeat = attempt.first_timeout is StopReason.HEARTBEAT_TIMEOUT
        self.status.limit(work.slot, attempt.deadline, 0 if self.size == 1 else math.inf, by_heartbeat)
        if self.running.get(work.slot) is not work:  # It ended in this very instant.
            self.abandoned.discard(work.slot)
        self._waker.set()

    def _interrupt(self, *_: object) -> None:
        if self._raising is not None:
            attempt, error = self._raising
            if attempt.interruptible and not attempt.noticed:
                attempt.noticed, attempt.interruptible = True, False
                raise error

    def _run(self, work: Work) -> None:
        work.outcome = invoke(work.attempt, work.function, FRESH_CONNECTIONS)
        try:
            work.outcome = work.afterwards(work.outcome)
        finally:
            self._end(work, self._waker.set)

    def _start_async(self, batch: Sequence[Work]) -> None:
        for work in batch:
            self._tasks.add(self._loop.create_task(self._run_async(work)))

    async def _run_async(self, work: Work) -> None:
        work.outcome = await invoke_async(work.attempt, work.function)
        self._tasks.discard(asyncio.current_task())
        self._end(work, self._wake_after_this_turn)

    def _wake_after_this_turn(self) -> None:
        """The others that are ready in this turn of the loop end first, so that one call settles them all."""
        self._loop.call_soon(self._waker.set)

    def _end(self, work: Work, wake_collector: Callable[[], None]) -> None:
        self.status.last_active = time.monotonic()
        del self.running[work.slot]
        self.status.vacate(work.slot)
        self._ended.append(work)
        if self.size > 1 and not self._wake_pending:
            self._wake_pending = True
            wake_collector()

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        loop = asyncio.new_event_loop()
        if self.size > 1:
            spawn("loop", loop.run_forever)
        return loop
