"""One attempt at a task or periodic run: what `clockout.activity` reads, and what cancels it."""

import asyncio
import contextlib
import logging
import math
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextvars import Context, ContextVar
from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from clockout._app.options import SCHEDULED_FOR, Options, TaskOptions
from clockout._core import ids
from clockout._core.errors import Cancelled, Stop
from clockout._core.limits import MAX_DETAILS
from clockout._core.reasons import StopReason
from clockout._core.small_tools import never
from clockout._core.times import from_millis
from clockout._values import stored_errors
from clockout._values.encoding import bounded
from clockout._values.notes import value_or_form

log = logging.getLogger("clockout.activity")

_CLOCKS_DIFFER_BY = 0.25
_NO_OPTIONS = TaskOptions({})
_NO_LOCK = contextlib.nullcontext()


@dataclass(frozen=True)
class ActivityInfo:
    """Facts about the running task, from `activity.info()`.

    Attributes:
        id: The task's id. It is the same in every attempt, so it makes a good idempotency key. In a batch it is the
            first task's id and the number of others, as in `3f2a9c+499`.
        name: The activity's name.
        attempt: The number of this attempt, from 1. An attempt that was handed back or lost with its worker is not
            counted.
        worker: The name of the worker.
        task_list: The list that the task came from.
        run_id: The id of the run that started the task, or `None`. A `Unique` task belongs to no run.
        details: The progress that the last heartbeat saved, in this attempt or an earlier one, or `None`.
        headers: The text that travels beside the task's arguments.
        is_last_attempt: Whether no retry follows if this attempt fails.
        start_to_close: The limit on each attempt, in seconds, or `None`.
        heartbeat_timeout: The limit on the time between heartbeats, in seconds, or `None`.
        schedule_to_start: The limit on each wait for a worker, in seconds, or `None`.
        schedule_to_close: The limit on the whole task, in seconds, or `None`.
        token: The secret that completes this attempt after `activity.complete_later()`. Keep it out of logs.
        scheduled_for: The tick for which a schedule enqueued the task, in UTC, or the moment of a manual trigger.
            Retries keep it. It is `None` for any other task, even an activity of a scheduled run.
    """

    id: str
    name: str
    attempt: int
    worker: str
    task_list: str
    run_id: str | None
    details: Any
    headers: dict[str, str] = field(default_factory=dict, hash=False)
    is_last_attempt: bool = True
    start_to_close: float | None = None
    heartbeat_timeout: float | None = None
    schedule_to_start: float | None = None
    schedule_to_close: float | None = None
    token: str = field(default="", repr=False)
    scheduled_for: datetime | None = None

    if not TYPE_CHECKING:  # Or a type checker would allow any attribute.

        def __getattribute__(self, name: str) -> Any:
            if name == "details" and (attempt := running()):
                attempt.can_resume = True
            return super().__getattribute__(name)

    def __repr__(self) -> str:
        """Logging it is no sign that the task can resume."""
        return f"ActivityInfo({', '.join(f'{it.name}={vars(self)[it.name]!r}' for it in fields(self) if it.repr)})"


def _no_stop(_: "Attempt") -> float:
    return math.inf


class Attempt(Struct, eq=False, weakref=True):
    """Shared between the task's own thread and whichever thread cancels it. Times are from the monotonic clock.

    It is a `Struct`, as are the other records that each task needs, since Python takes five times as long to make one.
    """

    id: str
    name: str
    number: int = 1
    worker: str = ""
    task_list: str = ""
    run_id: str | None = None
    # The last heartbeat's, as they are stored.
    details: Any = None
    timeout: float = math.inf
    heartbeat_timeout: float = math.inf
    # When the task's `schedule_to_close` ends.
    closes_at: float = math.inf
    is_draining: Callable[[], bool] = never
    # When a stop will cancel it.
    stops_at: Callable[["Attempt"], float] = _no_stop
    # Whether it has looked for an earlier attempt's details, or asked for its time left, as tasks do that can save.
    can_resume: bool = False
    # Takes a heartbeat's details in place of `record_heartbeat`, where they must also be stored.
    on_heartbeat: Callable[[Any], None] | None = None
    # Takes a chunk, as JSON. Only an activity's task has a stream.
    on_emit: Callable[[bytes], None] | None = None
    options: Options = _NO_OPTIONS
    around_task: Sequence[Callable[[], contextlib.AbstractContextManager[Any]]] = ()
    # Only a plain RQ job has one.
    job: Any = None
    # What its token is made from, if it is an activity's: its claim, and its worker's key.
    token_source: tuple[str, str] | None = None
    is_of_batch: bool = False
    is_left_open: bool = False
    is_handed_back: bool = False
    # Whether a heartbeat's details could not be stored, which is logged once.
    has_lost_details: bool = False

    # A copy of the innermost context that it has had. Whatever is said of it afterwards is said in there.
    context: Context | None = None
    started: float = 0
    last_heartbeat: float = 0
    # The seconds from the start of its task's first attempt to the start of this one.
    tried_before: float = 0
    # Why it was cancelled, once it was.
    reason: StopReason | None = None
    # Whether the task learned of that. If so, whatever it returns may be partial, and is not taken for a result.
    noticed: bool = False
    # The same for one of its helper threads, which does not spare the task's own thread an interruption.
    helper_noticed: bool = False
    # The threads in which it has been stopped by an exception.
    stopped_threads: tuple[int, ...] = ()
    # Set once it has helper threads. Held for a heartbeat, so that none overtakes a hand-back or the attempt's end.
    lock: contextlib.AbstractContextManager[Any] | None = None
    is_over: bool = False
    # Whether a plain function is running, into which a signal's handler may raise.
    interruptible: bool = False
    # Set while an async function runs.
    future: "asyncio.Task[Any] | None" = None
    # False if it was given up before its function could be called.
    has_begun: bool = True
    # Whether no retry follows if it fails.
    is_last: bool = False
    # Set while its result is encoded or its error described, which may run the user's code too.
    concluding_since: float = math.inf
    on_concluded: Callable[[], None] | None = None
    _woken: threading.Event | None = None

    def __post_init__(self) -> None:
        self.started = self.last_heartbeat = time.monotonic()

    @property
    def headers(self) -> Mapping[str, str]:
        return self.options.headers or {}

    @property
    def function_name(self) -> str:
        """An RQ job's `name` is its description, which has its arguments too."""
        if self.job is None:
            return self.name
        try:
            return str(self.job.func_name)
        except Exception:
            return "a job that cannot be read"

    def info(self) -> ActivityInfo:
        return ActivityInfo(
            *(self.id, self.name, self.number, self.worker, self.task_list, self.run_id),
            details=value_or_form(self.details),
            headers=dict(self.headers),
            is_last_attempt=self.is_last,
            start_to_close=None if self.timeout == math.inf else self.timeout,
            heartbeat_timeout=None if self.heartbeat_timeout == math.inf else self.heartbeat_timeout,
            schedule_to_start=self.options.schedule_to_start,
            schedule_to_close=self.options.schedule_to_close,
            token=f"{self.secret}.{self.id}" if self.token_source else "",
            scheduled_for=from_millis(self.options.given.get(SCHEDULED_FOR)),
        )

    @property
    def secret(self) -> str:
        claim, key = self.token_source or ("", "")
        return ids.secret_for(claim, self.id, key)

    @property
    def deadline(self) -> float:
        overall = self.started + self.timeout
        if self.heartbeat_timeout == self.closes_at == math.inf:
            return overall
        return min(overall, self.last_heartbeat + self.heartbeat_timeout, self.closes_at)

    def time_left(self) -> float | None:
        """Its `heartbeat_timeout` does not count, since each heartbeat puts that off."""
        self.can_resume = True
        if self.reason is not None or self.is_handed_back:
            return 0.0
        ends = min(self.started + self.timeout, self.closes_at, self.stops_at(self))
        return None if ends == math.inf else max(ends - time.monotonic(), 0.0)

    @property
    def first_timeout(self) -> StopReason:
        """The timeout that the deadline stands for."""
        by_heartbeat = self.last_heartbeat + self.heartbeat_timeout < min(self.started + self.timeout, self.closes_at)
        return StopReason.HEARTBEAT_TIMEOUT if by_heartbeat else StopReason.TIMEOUT

    @property
    def is_closing(self) -> bool:
        """Whether its `schedule_to_close` is what ends it. Redis's timer for that may be heard a moment early."""
        return self.deadline == self.closes_at < time.monotonic() + _CLOCKS_DIFFER_BY

    def heartbeat(self, details: Any, *, hands_back: bool = False) -> None:
        """Code that has swallowed a stop may have skipped work since, so its details are not believed."""
        with self.lock or _NO_LOCK:
            if self.is_handed_back or (self.stopped_threads and not _is_first_stop(sys.exception())):
                details = None
            self.is_handed_back |= hands_back
            if not self.is_over:
                (self.on_heartbeat or self.record_heartbeat)(details)
        if hands_back and self._woken is not None:
            self._woken.set()
        self.raise_if_cancelled()

    def record_heartbeat(self, details: Any) -> None:
        self.last_heartbeat = time.monotonic()
        if details is not None:
            self.details = details

    def end_concluding(self) -> None:
        self.concluding_since = math.inf
        if self.on_concluded:
            self.on_concluded()

    def cancel(self, reason: StopReason) -> None:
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
            self.stopped_threads += (0,)  # The loop's own is left, for `activity.sleep` to raise `Cancelled` in.

    def notice_cancellation(self) -> bool:
        """Tell the task whether it has been cancelled, and remember that it knows."""
        if self.reason is None:
            return self.is_handed_back
        if current.get() is self:
            self.noticed = True
        else:
            self.helper_noticed = True
        return True

    def raise_if_cancelled(self) -> None:
        if self.notice_cancellation():
            raise self.stopping_with(self.cancellation())

    def stopping_with(self, error: BaseException) -> BaseException:
        """Call it in the thread that is about to raise the error. While its first is handled, details are stored."""
        if (thread := threading.get_ident()) not in self.stopped_threads:
            self.stopped_threads += (thread,)
            vars(error)["is_first_stop"] = True
        return error

    def cancellation(self) -> Cancelled:
        if self.reason is None and self.is_handed_back:
            return Stop(f"{self.name} has handed its task back")
        return Stop(f"{self.name} was cancelled ({self.reason})")

    def sleep(self, seconds: float) -> None:
        woken = self._woken = self._woken or threading.Event()
        # Read after the event is in place, so a cancellation cannot slip between the two.
        if self.reason is None and not self.is_handed_back:
            woken.wait(seconds)
        self.raise_if_cancelled()


def _is_first_stop(error: BaseException | None) -> bool:
    """Or holds that, or was raised while that was handled."""
    waiting, seen = [error], set()
    while waiting:
        if (error := waiting.pop()) is not None and id(error) not in seen:
            if isinstance(error, asyncio.CancelledError) or "is_first_stop" in vars(error):
                return True
            seen.add(id(error))
            waiting += [error.__context__, *(error.exceptions if isinstance(error, BaseExceptionGroup) else ())]
    return False


def stored_details(details: Any) -> tuple[Any, bytes | None]:
    """A heartbeat's, as plain data and as JSON. Both are None if they cannot be stored, which fails nothing."""
    try:
        plain = stored_errors.dump("the heartbeat's details", details)
        return plain, bounded("the heartbeat's details", plain, MAX_DETAILS)
    except Exception as error:  # Writing them may run the user's code.
        note_lost_details(error)
        return None, None


def note_lost_details(why: object) -> None:
    attempt = running()
    if not (attempt and attempt.has_lost_details):
        log.warning("a heartbeat counted, but its details were not stored, and the earlier ones stay: %s", why)
    if attempt:
        attempt.has_lost_details = True


current: ContextVar[Attempt | None] = ContextVar("clockout.attempt", default=None)
# The attribute in which `helper_threads` gives a thread a weak reference to its attempt.
OWNER = "_clockout_attempt"


def running() -> Attempt | None:
    """The attempt that the calling code is a part of, in the task's own thread or in a helper thread."""
    if attempt := current.get():
        return attempt
    owner = vars(threading.current_thread()).get(OWNER)
    attempt = owner and owner()
    return None if attempt is None or attempt.is_over else attempt
