"""The functions that a running task can call, to learn about itself, report progress and stop cleanly.

They also work when you call an activity as an ordinary function, as in a unit test. The activity is then never
draining or cancelled, and its heartbeats and chunks go nowhere.

They work in a task's helper threads too, until the attempt ends. A thread belongs to the task that started it, and a
call in a thread pool belongs to the task that submitted it. Start a thread that serves many tasks in
`on_process_start`, where it belongs to no task.
"""

import asyncio
import time
from typing import Any, NoReturn

from clockout._core.errors import InvalidInput as _InvalidInput
from clockout._core.limits import Duration
from clockout._core.limits import seconds as _seconds
from clockout._execute.attempt import ActivityInfo, Attempt
from clockout._execute.attempt import running as _running

__all__ = [
    "ActivityInfo",
    "cancelled",
    "complete_later",
    "draining",
    "emit",
    "hand_back",
    "heartbeat",
    "info",
    "sleep",
    "time_left",
]


def info() -> ActivityInfo:
    """Return facts about the running task, such as its id, its attempt and its saved progress."""
    return (_running() or Attempt("", "", is_last=True)).info()


def heartbeat(details: Any = None) -> None:
    """Say that the task is alive, and save its progress for a later attempt.

    Each heartbeat restarts the task's `heartbeat_timeout`. Details are stored in the background, so a crash can lose
    the last few. Details that are too large or cannot be stored are logged and left out, and never fail the task.

    A cancelled task can still save details in the `except` or `finally` block that handles the cancellation. If the
    task swallows the cancellation and goes on, later details are dropped, because the task may have skipped work.

    Args:
        details: The progress, up to 64 KB, which the next attempt finds in `info().details`. `None` keeps the
            earlier details. Any value that needs no annotation will do, and so will NaN. A model or a dataclass
            comes back as a dict, and numpy's values as numbers and lists. The console draws
            `{"done": 3, "total": 10}` as a progress bar.

    Raises:
        Cancelled: The task has been cancelled or has timed out. `except Exception` does not catch this.

    Example:
        ```python
        @app.activity(heartbeat_timeout=30)
        def upload(parts: int) -> None:
            for part in range(activity.info().details or 0, parts):
                send(part)
                activity.heartbeat(part + 1)
        ```
    """
    if attempt := _running():
        attempt.heartbeat(details)


def emit(value: Any) -> None:
    """Add a chunk to the task's stream, for whoever reads `handle.stream()`.

    The call returns at once. All of an attempt's chunks are stored before its result. If the task belongs to a run,
    the chunk goes to the run's stream.

    Args:
        value: Any value that needs no annotation, up to 1 MB as JSON. A model arrives as a dict.

    Raises:
        InvalidInput: The value cannot be sent, or the caller is a batch, a periodic function or a plain RQ job.
    """
    from clockout._values.message_payloads import chunk  # It brings pydantic.

    encoded = chunk(value)
    if attempt := _running():
        if attempt.token_source is None:
            raise _InvalidInput("only an activity's task has a stream, not a batch, a periodic run or a plain RQ job")
        if on_emit := attempt.on_emit:
            on_emit(encoded)


def complete_later() -> Any:
    """Leave the task open when the function returns, so that another program can finish the task.

    Give `info().token` to that program, which calls `Client.complete` or `Client.fail`. Each attempt has its own
    token. What the function returns is discarded.

    The open task counts as running, but holds no worker, slot or place under a `Limit`. Its timeouts still apply,
    so raise `start_to_close` if the answer may take over an hour. `starter lists` counts the task as scheduled, and
    a purge leaves it alone. A cancellation ends the task at once, unless it has `on_cancel="wait"`.

    Raises:
        InvalidInput: The caller is a batch, a periodic function or a plain RQ job.

    Example:
        ```python
        @app.activity(start_to_close=7 * 24 * 3600)
        def review(document: str) -> bool:
            send_to_reviewer(document, activity.info().token)
            return activity.complete_later()
        ```
    """
    if attempt := _running():
        if attempt.token_source is None:
            raise _InvalidInput(
                "only an activity's task can be completed later, not a batch, a periodic run or an RQ job"
            )
        attempt.is_left_open = True


def hand_back(details: Any = None) -> NoReturn:
    """End this attempt, and put the task back at the front of its list. No retry is used up.

    Use this to leave early when the worker is stopping. A `return` would complete the task with its work undone.
    A task that is handed back over 20 times in a row with the same details waits a second each time.

    Args:
        details: The progress, which the next attempt finds in `info().details`. These details are final.

    Raises:
        Cancelled: Always, to leave the function. If the task catches it, every later `heartbeat`, `sleep` or
            `hand_back` stores nothing and raises it again.
        InvalidInput: The caller is not an activity that is running as a task.

    Example:
        ```python
        @app.activity
        def convert(pages: int) -> None:
            for page in range(activity.info().details or 0, pages):
                if activity.draining():
                    activity.hand_back(page)
                convert_page(page)
        ```
    """
    attempt = _running()
    if attempt is None or not (attempt.token_source or attempt.is_of_batch):
        raise _InvalidInput("only an activity that runs as a task can hand it back")
    attempt.heartbeat(details, hands_back=True)
    raise AssertionError("a heartbeat raises once its task is handed back")


def draining() -> bool:
    """Return whether the worker has begun to stop.

    This comes before any cancellation. The task may still run to its end, or call `hand_back` to leave sooner.
    """
    attempt = _running()
    return attempt is not None and attempt.is_draining()


def time_left() -> float | None:
    """Return the seconds until this attempt will be cancelled, or `None` if there is no deadline.

    The deadline is the earliest of `start_to_close`, `schedule_to_close` and the deadline of a worker that is
    stopping. `heartbeat_timeout` is not counted. A stop can begin at any moment, so ask again before each long step.
    """
    attempt = _running()
    return None if attempt is None else attempt.time_left()


def cancelled() -> bool:
    """Return whether the task should clean up and leave.

    A task is cancelled by `cancel()`, by a timeout, by its workflow, or by the deadline of a stopping worker. Once
    this function has returned `True`, the task's return value is discarded, since it may be partial. The exception
    is a task that its workflow started with `on_cancel="wait"`.
    """
    attempt = _running()
    return attempt is not None and attempt.notice_cancellation()


def sleep(seconds: Duration) -> Any:
    """Sleep, but wake at once if the task is cancelled. In an `async def` function, await the call.

    Args:
        seconds: How long to sleep, as a number or a `timedelta`.

    Raises:
        Cancelled: The task has been cancelled or has timed out.
    """
    length = _seconds("the time to sleep", seconds, zero=True)
    attempt = _running()
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return _sleep_async(attempt, length)
    return attempt.sleep(length) if attempt else time.sleep(length)


async def _sleep_async(attempt: Attempt | None, length: float) -> None:
    if attempt:
        attempt.raise_if_cancelled()
    try:
        await asyncio.sleep(length)
    except asyncio.CancelledError:
        if attempt:
            attempt.raise_if_cancelled()
        raise
    if attempt and attempt.is_handed_back:
        attempt.raise_if_cancelled()
