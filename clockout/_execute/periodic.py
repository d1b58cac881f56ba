"""When a periodic task is due, by a time that the caller supplies; and the loop that runs one in a plain script."""

import asyncio
import contextlib
import logging
import math
import random
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from clockout._app.schedule import PeriodicTask
from clockout._core.errors import InvalidInput
from clockout._core.limits import Duration, optional_seconds, seconds
from clockout._core.reasons import StopReason
from clockout._core.small_tools import do_nothing
from clockout._execute.attempt import Attempt
from clockout._execute.invoke import invoke, invoke_async
from clockout._execute.ladder import Ladder, Rung


class Ticker:
    """Ticks lie on a fixed grid from `origin`, so lateness never adds up. Those that pass during a run are dropped."""

    def __init__(self, task: PeriodicTask, origin: float) -> None:
        self.task = task
        self._origin = origin
        self._tick = 0 if task.immediately else 1
        self.due = self._time_of(self._tick)

    def begin(self, now: float, stopping: bool) -> bool:
        """Whether a run starts now. A stop always wins over a tick, and nothing is due again until `resume`."""
        if stopping or now < self.due:
            return False
        self.due = math.inf
        return True

    def resume(self, now: float) -> None:
        """Wait for the first tick after `now`."""
        self._tick = max(self._tick + 1, math.floor((now - self._origin) / self.task.interval) + 1)
        self.due = self._time_of(self._tick)

    def _time_of(self, tick: int) -> float:
        jitter = random.SystemRandom().uniform(0, self.task.jitter) if self.task.jitter else 0
        return self._origin + tick * self.task.interval + jitter


log = logging.getLogger("clockout.periodic")

Outcome = Literal["finished", "cancelled", "abandoned"]


@dataclass
class _Run:
    attempt: Attempt
    has_ended: bool = False
    was_cancelled: bool = False


class Periodic:
    """Calls a function at a fixed rate until it is stopped, with no worker and no Redis.

    Call `run()` in a script, or `await` the object in an asyncio program. An awaited `Periodic` leaves signals to the
    program, and stops when the wait is cancelled. Each object runs only once.

    Calls never overlap, and ticks that pass during a call are dropped. An exception is logged, and the next tick still
    comes. There is no process to kill, so a call that ignores its `timeout` holds up the next tick.

    Args:
        interval: The time between ticks, in seconds or as a `timedelta`.
        task: The function, `def` or `async def`, which takes no arguments.
        name: The name in the log. The default is the function's name.
        shutdown_timeout: How long a stop lets the current call go on before cancelling it. The default is no limit.
        cancel_timeout: How long a cancelled call gets to clean up. After that it is abandoned, and left running.
        immediately: Whether the first call comes at once, or after one interval.
        timeout: How long each call may take before it is cancelled.
        jitter: Delays each tick at random by up to this long. The delays do not add up.

    Attributes:
        runs: How many calls have begun.
        failures: How many calls have raised an exception or timed out.

    Example:
        ```python
        Periodic(5, poll_inbox, shutdown_timeout=30).run()
        ```
    """

    def __init__(
        self,
        interval: Duration,
        task: Callable[[], object],
        *,
        name: str | None = None,
        shutdown_timeout: Duration | None = None,
        cancel_timeout: Duration = 5,
        immediately: bool = True,
        timeout: Duration | None = None,
        jitter: Duration = 0,
    ) -> None:
        self._task = PeriodicTask(task, interval, name=name, immediately=immediately, timeout=timeout, jitter=jitter)
        self._shutdown_timeout = optional_seconds("shutdown_timeout", shutdown_timeout, zero=True)
        self._cancel_timeout = seconds("cancel_timeout", cancel_timeout, zero=True)
        self._ladder = Ladder(self._cancel_timeout)
        self._clock = time.monotonic
        self._wake: Callable[[], object] = do_nothing
        self._started = False
        self._async_run: asyncio.Task[None] | None = None
        self.runs = 0
        self.failures = 0

    def stop(self) -> None:
        """Begin to stop, and return at once. No new call begins after this.

        You can call this from any thread, from a signal handler, or from the periodic function itself.
        """
        self._ladder.stop(self._clock(), self._shutdown_timeout)
        self._wake()

    def run(self) -> Outcome:
        """Call the function at each tick, and block until stopped.

        On the main thread, TERM and Ctrl+C stop the loop, and a second Ctrl+C cancels the current call at once.

        Returns:
            What became of the last call: `"finished"`, `"cancelled"`, or `"abandoned"` if it ignored its cancellation.
        """
        with self._signals(), contextlib.closing(asyncio.new_event_loop()) as loop, _loop_thread(self._task) as tasks:
            return loop.run_until_complete(self._climb(tasks))

    def __await__(self) -> Generator[Any, None, Outcome]:
        """Signals are left to the program. Cancelling the wait stops it, and raises once the ladder is climbed."""
        return self._climb(None).__await__()

    async def _climb(self, tasks: asyncio.AbstractEventLoop | None) -> Outcome:
        if self._started:
            raise InvalidInput("a Periodic runs once; make a new one")
        self._started = True
        loop, woken = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed, so nobody is left to wake.
                loop.call_soon_threadsafe(woken.set)

        self._wake = wake
        ticker = Ticker(self._task, self._clock())
        run: _Run | None = None
        interrupted: BaseException | None = None
        while True:
            woken.clear()
            now = self._clock()
            rung = self._ladder.climb(now)
            if run is not None and run.has_ended and rung is Rung.RUNNING:
                run = None
                ticker.resume(now)
            if run is None and ticker.begin(now, self._stopping()):
                run = self._begin(tasks or loop)
            if rung is not Rung.RUNNING and (outcome := self._outcome(run, rung)):
                if interrupted:
                    raise interrupted
                return outcome
            wait = min(ticker.due - now, self._ladder.next_step(now), self._enforce(run, rung), 3600)
            timer = loop.call_later(wait, woken.set)
            try:
                await woken.wait()
            except asyncio.CancelledError as error:
                self._ladder.stop(self._clock(), 0 if interrupted else self._shutdown_timeout)
                interrupted = error
            timer.cancel()

    def _stopping(self) -> bool:
        return self._ladder.began is not None

    def _outcome(self, run: _Run | None, rung: Rung) -> Outcome | None:
        if run is None or run.has_ended:
            return "cancelled" if run and run.was_cancelled else "finished"
        if rung is Rung.KILLING:
            log.warning("%s ignored its cancellation, and is abandoned", run.attempt.name)
            return "abandoned"
        return None

    def _enforce(self, run: _Run | None, rung: Rung) -> float:
        """Cancel the run if its time has come. Returns the seconds until it does."""
        if run is None:
            return math.inf
        left = run.attempt.deadline - time.monotonic()
        if rung >= Rung.CANCELLING:
            run.attempt.cancel(StopReason.SHUTDOWN)
        elif left <= 0:
            run.attempt.cancel(StopReason.TIMEOUT)
            if rung is Rung.DRAINING:  # Its own timeout bounds a stop that has none.
                self._ladder.stop(self._clock(), 0)
                return 0
        return left if left > 0 else math.inf

    def _begin(self, loop: asyncio.AbstractEventLoop) -> _Run:
        """A stop may come while the run waits for its thread or its turn, and then it never begins."""
        task = self._task
        run = _Run(Attempt(task.name, task.name, timeout=task.timeout or math.inf, is_draining=self._stopping))
        run.attempt.stops_at = lambda _: self._ladder.cancel_at

        def call() -> None:
            if not self._stopping():
                self.runs += 1
                self._note(run, invoke(run.attempt, task.function).error)
            self._end(run)

        async def call_async() -> None:
            if not self._stopping():
                self.runs += 1
                self._note(run, (await invoke_async(run.attempt, task.function)).error)
            self._end(run)

        def start_async() -> None:
            self._async_run = loop.create_task(call_async())

        if task.is_async:
            loop.call_soon_threadsafe(start_async)
        else:  # A daemon, so that a run which is abandoned does not hold up the exit.
            threading.Thread(target=call, name=task.name, daemon=True).start()
        return run

    def _note(self, run: _Run, error: BaseException | None) -> None:
        reason = run.attempt.reason
        run.was_cancelled = reason is not None and (run.attempt.noticed or error is not None)
        if error is not None and reason is not StopReason.SHUTDOWN:
            self.failures += 1
            with contextlib.suppress(Exception):  # `logging` cannot print every exception.
                log.error("%s %s", run.attempt.name, "timed out" if reason else "failed", exc_info=error)

    def _end(self, run: _Run) -> None:
        run.has_ended = True
        self._wake()

    @contextlib.contextmanager
    def _signals(self) -> Iterator[None]:
        def handle(number: int, _: object) -> None:
            if number == signal.SIGINT and self._stopping():
                self._ladder.stop(self._clock(), 0)
            self.stop()

        numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
        before = {number: signal.signal(number, handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


@contextlib.contextmanager
def _loop_thread(task: PeriodicTask) -> Iterator[asyncio.AbstractEventLoop | None]:
    """A loop of its own for an async task, so that one which blocks cannot hold up the ladder."""
    if not task.is_async:
        yield None
        return
    loop = asyncio.new_event_loop()

    def serve() -> None:
        with contextlib.closing(loop):
            loop.run_forever()

    threading.Thread(target=serve, name=task.name, daemon=True).start()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(loop.stop)
