"""What workflow code can call: `from clockout import workflow`.

A workflow is replayed from its history, so it must make the same calls, with the same inputs, each time. The standard
library's clocks and random values are safe, since they give the same values in every replay. Code that uses a file,
a socket, a subprocess, a thread or an environment variable leaves the run stuck, before it has any effect. That work
belongs in activities.

An installed library gets the run's clock and random values too. It may read its own files and settings, but may not
use the network. `asyncio` works as usual, and a race is won by the event that came first in the history.

When the workflow's function ends, the asyncio tasks that it leaves behind are cancelled. The run closes once they have
cleaned up.
"""

import asyncio
import contextlib as _contextlib
import logging
import random as _random
import uuid as _uuid
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, MutableMapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial as _partial
from typing import Any, Literal, NoReturn, ParamSpec, TypeVar, overload

from clockout._app import options
from clockout._app.calls import Kind
from clockout._app.definitions import Activity, Definition, Workflow
from clockout._app.definitions import target_of as _target_of
from clockout._app.handlers import Handler as _Handler
from clockout._app.handlers import MessageKind as _MessageKind
from clockout._core.errors import Failure, InvalidInput
from clockout._core.limits import Duration, check_id, check_name
from clockout._core.limits import check_list as _check_list
from clockout._core.limits import seconds as _seconds
from clockout._core.text import quoted as _quoted
from clockout._core.times import from_millis
from clockout._runs import events
from clockout._runs.replay import handles, payloads
from clockout._runs.replay import sessions as _sessions
from clockout._runs.replay.execution import current as _current
from clockout._runs.replay.guard.guard import lifted as _lifted
from clockout._runs.replay.handles import Child, OtherRun
from clockout._runs.replay.handles import result_of as _result_of
from clockout._runs.replay.mapping import results_of as _results_of
from clockout._runs.replay.underway import Underway as _Underway
from clockout._values import message_payloads
from clockout._values.callables import is_async as _is_async
from clockout._values.parameter_codecs import codec_for_type as _codec_for_type

__all__ = [
    "Child",
    "OtherRun",
    "WorkflowInfo",
    "child",
    "continue_as_new",
    "emit",
    "execute",
    "finish_handlers",
    "handlers_finished",
    "info",
    "logger",
    "map",
    "now",
    "on_query",
    "on_signal",
    "on_update",
    "patched",
    "random",
    "run",
    "session",
    "sleep",
    "start_child",
    "unguarded",
    "uuid",
    "wait_signal",
    "wait_until",
]

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class WorkflowInfo:
    """Facts about the current run, from `workflow.info()`.

    Attributes:
        id: The run's id.
        name: The workflow's name.
        parent_id: The id of the run that started this run as a child, or `None`.
        continued: How many times the run has called `continue_as_new`.
        history_length: How many events of its current history the code has reached.
        headers: The run's headers. Its activities and children inherit them.
        attempt: 1 at first, and one more each time that the workflow's `retry` option starts the run again.
        scheduled_for: The time, in UTC, of the schedule's tick that started the run, or `None`. Retries and
            `continue_as_new` keep it. Children do not inherit it.
    """

    id: str
    name: str
    parent_id: str | None
    continued: int
    history_length: int
    headers: dict[str, str] = field(default_factory=dict, hash=False)
    attempt: int = 1
    scheduled_for: datetime | None = None


@overload
def execute(activity: Activity[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]: ...
@overload
def execute(activity: Activity[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]: ...
@overload
def execute(activity: str, /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]: ...
async def execute(activity: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Run an activity on a worker, and return its result.

    In a replay, this returns the recorded result, and the activity does not run again. The task inherits the run's
    headers, and its `priority` unless the activity has its own. The history keeps a large result, but only a digest of
    a large argument.

    Cancelling the wait asks the task to stop, and raises `asyncio.CancelledError` at once. If the activity has
    `on_cancel="wait"`, the wait lasts until the task has ended, even through the loss of its worker. A task that
    completes anyway then returns its result, and the cancellation is raised at the next `await` that is not handling
    an exception. A task that stops or fails is not retried, and its `Failure` is the cancellation's `__cause__`.

    A cancelled `asyncio.gather` gives its results only if all its branches completed, so let each branch record its
    own. When one branch fails, only an `asyncio.TaskGroup` stops the others and waits for them.

    Args:
        activity: The activity, a copy from its `options(...)`, or its name.
        *args: The activity's positional arguments.
        **kwargs: The activity's keyword arguments.

    Raises:
        ActivityFailed: The task failed or timed out, and has no retries left.
        Cancelled: Somebody cancelled the task from outside the workflow.
        SessionLost: The task was in a session that has been lost.

    Example:
        ```python
        small = await workflow.execute(resize, "a.png")
        small = await workflow.execute(resize.options(start_to_close=30), "b.png")
        ```
    """
    run = _current()
    target = _sessions.placed(_resolve("activity", activity, "workflow.execute"))
    command = {"type": "ActivityTaskScheduled", **target.prepare(args, kwargs, in_workflow=True).plain()}
    command["task_id"] = target.options.id or f"{run.key}-{run.next_seq()}"
    return await _result_of(run, target, _sessions.end_if_too_late(run.begin(command, callee=target.signature)))


@overload
async def map(
    activity: Activity[[T], Awaitable[R]],
    items: Iterable[T],
    *,
    concurrency: int | None = None,
    return_exceptions: Literal[False] = False,
) -> list[R]: ...
@overload
async def map(
    activity: Activity[[T], Awaitable[R]],
    items: Iterable[T],
    *,
    concurrency: int | None = None,
    return_exceptions: bool,
) -> list[R | Failure]: ...
@overload
async def map(
    activity: Activity[[T], R],
    items: Iterable[T],
    *,
    concurrency: int | None = None,
    return_exceptions: Literal[False] = False,
) -> list[R]: ...
@overload
async def map(
    activity: Activity[[T], R], items: Iterable[T], *, concurrency: int | None = None, return_exceptions: bool
) -> list[R | Failure]: ...
@overload
async def map(
    activity: str, items: Iterable[Any], *, concurrency: int | None = None, return_exceptions: bool = False
) -> list[Any]: ...
async def map(activity: Any, items: Any, *, concurrency: int | None = None, return_exceptions: bool = False) -> Any:
    """Run an activity once for each item, and return the results in the items' order.

    Each item becomes an ordinary task, with the activity's retries, timeouts and flow control. All the items are
    checked before the first starts. A map adds three events to the history, whatever its size. Its items and results
    are all held in the decider's memory, and its results stay in Redis as long as the history.

    Cancelling the wait stops the map: no further item starts, and the items under way are cancelled. If the activity
    has `on_cancel="wait"`, a map that is cancelled or has failed waits for those items to end.

    A deploy may change `concurrency` and the activity's options. It may not change an open run's items, their order or
    `return_exceptions`, even with `input_may_change`.

    Args:
        activity: An activity that takes one argument, or its name. For several values, use a model or a tuple.
        items: One argument for each task. A `set` is refused, since it has no order.
        concurrency: The most items that are under way at once, counting those that wait for a retry or a limit. The
            default is 100, or twice the size of the activity's `Batch` if that is more.
        return_exceptions: Put a failed item's exception in place of its result, and go on with the other items.

    Raises:
        ActivityFailed: An item failed with no retries left, and `return_exceptions` is false. The map has stopped.

    Example:
        ```python
        thumbnails = await workflow.map(resize, ["a.png", "b.png"], concurrency=20)
        ```
    """
    target = _sessions.placed(_resolve("activity", activity, "workflow.map"))
    return await _results_of(_current(), target, items, concurrency, return_exceptions)


def session(
    task_list: str = "default", *, idle_timeout: Duration = 3600
) -> _contextlib.AbstractAsyncContextManager[None]:
    """Run a block's activities in one process of one worker, so that they can share its disk and its memory.

    The first activity waits on its task list as usual. The worker that takes it gets the others ahead of other work,
    even while that worker is stopping. Between them, the worker runs other tasks. Leaving the block cancels the
    activities that are still open. A child process is not replaced for its age or its size while it has a session.

    A session waits while every child process has its `--sessions-per-child`. But a child takes more, up to 200, if its
    own sessions may be waiting for them, as with a session inside another.

    The session is lost when:

    - its process or its worker dies;
    - its worker is stopping, and the deadline passes, or one of the activities is handed back, or the run has waited
      30 s on a task list that has no worker and no autoscaler;
    - its worker lacks the code or the slots for a later activity;
    - `idle_timeout` passes.

    The open activities, and any later ones, then raise `SessionLost`. Catch it outside the block, and enter a new
    session. Its `details` are those of the running activity's last heartbeat or hand-back.

    Args:
        task_list: The session covers the activities and maps of this list. Others run anywhere.
        idle_timeout: How long the session may have no activity running or waiting.

    Example:
        ```python
        async with workflow.session(task_list="gpu"):
            path = await workflow.execute(download, url)
            await workflow.execute(embed, path)
        ```
    """
    return _sessions.Session(_check_list("task_list", task_list), _seconds("idle_timeout", idle_timeout))


@overload
def child(workflow: Workflow[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]: ...
@overload
def child(workflow: str, /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]: ...
async def child(workflow: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Run another workflow, with a history of its own, and return its result.

    The `child_policy` option says what happens to the child if this run closes or continues as new first:
    `"terminate"` (the default), `"request_cancel"` or `"abandon"`. A child that is cleaning up after a cancellation is
    left to finish, unless this run is terminated. An abandoned child is never cancelled.

    Args:
        workflow: The workflow, a copy from its `options(...)`, or its name.
        *args: The workflow's positional arguments.
        **kwargs: The workflow's keyword arguments.

    Raises:
        WorkflowFailed: The child failed, timed out or was terminated.
        Cancelled: The child was cancelled.
    """
    target = _resolve("workflow", workflow, "workflow.child")
    return await _result_of(_current(), target, _begin_child(target, args, kwargs, {}))


@overload
def start_child(workflow: Workflow[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, Child[R]]: ...
@overload
def start_child(workflow: str, /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Child[Any]]: ...
async def start_child(workflow: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Start a child workflow, and return a handle as soon as the child has started.

    `workflow`, `args` and `kwargs` are as for `child`.

    Example:
        ```python
        parcel = await workflow.start_child(delivery, "lamp")
        await parcel.signal("address", "1 High Street")
        receipt = await parcel
        ```
    """
    target = _resolve("workflow", workflow, "workflow.start_child")
    return await handles.started(target, _begin_child(target, args, kwargs, {"tells_start": True}))


def run(id: str) -> OtherRun:
    """Return a handle with which to signal or cancel the run that has this `id`.

    Example:
        ```python
        await workflow.run("cart-7").signal("checkout")
        ```
    """
    _current()
    return OtherRun(check_id(id))


async def sleep(duration: Duration) -> None:
    """Wait for `duration`, in seconds or as a `timedelta`, on a timer that is stored in Redis.

    The wait keeps no worker busy, and survives restarts. A negative duration is no wait. In a workflow,
    `asyncio.sleep` uses the same timer.
    """
    _current()
    await asyncio.sleep(_from_now("the time to sleep", duration))


@overload
async def wait_signal(name: str, timeout: Duration | None = None) -> Any: ...
@overload
async def wait_signal(name: str, timeout: Duration | None = None, *, type: type[R]) -> R: ...
async def wait_signal(name: str, timeout: Duration | None = None, *, type: Any = Any) -> Any:
    """Wait for a signal, and return its payload.

    Signals wait in order until the code takes them, so a signal that was sent earlier is not missed. A run that closes
    with unread signals says so in the log and in `starter result`. To miss none, end the workflow by calling this with
    `timeout=0` until it raises. A signal that arrives as the run closes is then either read, or refused to its sender.

    Args:
        name: The signal's name.
        timeout: How long to wait. `None` waits for ever, and 0 takes only a signal that has been sent already.
        type: Validate the payload, and rebuild it as this type. A signal that does not fit is logged and skipped.

    Raises:
        TimeoutError: No signal came in time. If the workflow does not catch this, the run fails.

    Example:
        ```python
        is_approved = await workflow.wait_signal("answer", timeout=timedelta(days=3), type=bool)
        ```
    """
    run = _current()
    check_name("a signal's name", name)
    codec = run.handlers.awaited[name] = _codec_for_type(type)
    wait = None if timeout is None else _from_now("timeout", timeout)
    deadline = None if wait is None else run.loop.now + wait
    while True:
        if wait == 0 and not run.mailbox.has(name):
            await run.look_for(name)
        try:
            async with asyncio.timeout_at(None if run.mailbox.has(name) else deadline):
                signal = await run.mailbox.take(name)
        except TimeoutError:
            raise TimeoutError(f"no signal {name} came in time") from None
        if payloads.was_passed_over(run, signal):
            continue
        event = run.whole(signal.event)
        try:
            load = _partial(message_payloads.load, codec, event)
            return payloads.load_whole(run, codec, f"signal {name}", event["payload"], load)
        except InvalidInput as error:  # The sender's mistake must not leave the run stuck.
            payloads.pass_over(run, signal, error)


async def wait_until(condition: Callable[[], object], timeout: Duration | None = None) -> None:
    """Wait until a condition is true, typically because a handler has changed a variable.

    Args:
        condition: A plain function with no arguments. It is called after each event, and must change nothing.
        timeout: How long to wait. `None` waits for ever.

    Raises:
        TimeoutError: The condition is still false after `timeout`.

    Example:
        ```python
        await workflow.wait_until(lambda: len(items) >= 10, timeout=3600)
        ```
    """
    run = _current()
    if not callable(condition) or _is_async(condition):
        raise InvalidInput(f"wait_until takes a plain function, as in lambda: done, not {_quoted(condition)}")
    deadline = None if timeout is None else run.loop.now + _from_now("timeout", timeout)
    if condition():
        return
    try:
        async with asyncio.timeout_at(deadline) as limit:
            await run.conditions.until(condition)
    except TimeoutError:
        if not limit.expired():
            raise
        raise TimeoutError("the condition did not come true in time") from None


@overload
def on_signal(function: F, /, *, name: str | None = None) -> F: ...
@overload
def on_signal(*, name: str | None = None) -> Callable[[F], F]: ...
def on_signal(function: Any = None, /, *, name: str | None = None) -> Any:
    """Decorate a function, inside a workflow, to handle the signals of its name.

    The handler also gets the signals that came before it was defined. Handlers start in the history's order, and an
    async handler runs beside the others from its first `await`. A signal is not lost when the run completes: either
    its handler starts first, or the sender gets `Refused`.

    A signal whose payload does not fit is logged and skipped. A `Failure` that the handler does not catch fails the
    run.

    Args:
        function: A `def` or an `async def`. It takes one payload or none, which is validated by its annotation.
        name: The signal's name, if that is not the function's.

    Example:
        ```python
        @workflow.on_signal
        def add(item: str) -> None:
            items.append(item)
        ```
    """
    return _handle("signal", function, name, None)


@overload
def on_query(function: F, /, *, name: str | None = None) -> F: ...
@overload
def on_query(*, name: str | None = None) -> Callable[[F], F]: ...
def on_query(function: Any = None, /, *, name: str | None = None) -> Any:
    """Decorate a function, inside a workflow, to answer the queries of its name.

    A query sees every signal that was sent before it, and adds nothing to the history. A closed run answers too.
    Define the handler before the workflow's first `await`.

    The handler must change nothing, and even reading a `defaultdict` is a change. A worker that notices a change logs
    it, and undoes it by replaying the run. It checks about 1,000 objects, and none inside C libraries.

    Args:
        function: A plain `def`. It takes one payload or none, which is validated by its annotation.
        name: The query's name, if that is not the function's.

    Example:
        ```python
        @workflow.on_query
        def count() -> int:
            return len(items)
        ```
    """
    return _handle("query", function, name, None)


@overload
def on_update(function: F, /, *, name: str | None = None, validator: Callable[..., object] | None = None) -> F: ...
@overload
def on_update(*, name: str | None = None, validator: Callable[..., object] | None = None) -> Callable[[F], F]: ...
def on_update(function: Any = None, /, *, name: str | None = None, validator: Any = None) -> Any:
    """Decorate a function, inside a workflow, to handle the updates of its name.

    An update may change the run's state, and its caller gets the handler's result or `Failure`. Each update takes
    effect once, whichever worker dies. Define the handler before the workflow's first `await`.

    A bug in the handler before its first `await` refuses the update, which then has no effect. A later bug leaves the
    run stuck. If the run ends while the handler is running, the caller gets `Cancelled`. If the handler calls
    `continue_as_new`, the caller gets `None`.

    Args:
        function: A `def` or an `async def`. It takes one payload or none, which is validated by its annotation.
        name: The update's name, if that is not the function's.
        validator: A plain function that gets the payload first, and must change nothing. If it raises or returns
            `False`, the caller gets `Refused`, and the history has no trace of the update.

    Example:
        ```python
        @workflow.on_update(validator=lambda item: item not in items)
        def add(item: str) -> int:
            items.append(item)
            return len(items)
        ```
    """
    return _handle("update", function, name, validator)


def handlers_finished() -> bool:
    """Return whether no signal handler or update handler is still running.

    A run that ends cancels its running handlers, so add this to the workflow's last condition.

    Example:
        ```python
        await workflow.wait_until(lambda: done and workflow.handlers_finished())
        ```
    """
    return _current().handlers.are_finished(asyncio.current_task())


async def finish_handlers() -> None:
    """Start no more handlers, and wait for the running handlers to finish.

    Call this just before `continue_as_new`. Signals and updates that arrive meanwhile go to the continued run.
    """
    run = _current()
    run.refuse_if_reading()
    run.handlers.are_held = True
    await wait_until(_partial(run.handlers.are_finished, asyncio.current_task()))


def emit(value: Any) -> None:
    """Add `value` to the run's stream, for whoever reads `handle.stream()`. A replay does not add it again.

    Chunks are not in the history. A run keeps one stream through `continue_as_new`, retries and resets.
    """
    _current().emit(message_payloads.chunk(value))


def now() -> datetime:
    """Return the time of the event that the code has reached, in UTC and by Redis's clock.

    This time is the same in every replay, and moves only between events. In a workflow, `datetime.now()` and
    `time.time()` give it too. Their local zone is that of the worker which first ran the line.
    """
    return datetime.fromtimestamp(_current().loop.now, UTC)


def random() -> _random.Random:
    """Return the run's own generator, which gives the same numbers in every replay. Do not use it for secrets."""
    run = _current()
    run.refuse_if_reading()
    return run.random


def uuid() -> _uuid.UUID:
    """Return a new random UUID, which is the same in every replay."""
    return _uuid.UUID(int=random().getrandbits(128), version=4)


@_contextlib.contextmanager
def unguarded() -> Iterator[None]:
    """Let a `with` block use files, sockets, the environment, the real clock and real random values.

    Use this only for code that nothing in the run depends on, such as a metric or a cache. The block runs again in
    every replay. Outside a workflow, this does nothing.

    Example:
        ```python
        with workflow.unguarded():
            if os.getenv("TRACE_ORDERS"):
                print("deciding")
        ```
    """
    with _lifted():
        yield


def patched(id: str) -> bool:
    """Return whether this run takes the new branch of a change to the workflow.

    The answer is true in runs that first reach this line under the new code, and false in runs that passed it under the
    old code. Workers that lack the patch leave alone the runs that took it. `worker --check` says when you can remove
    the call and the old branch.

    Replay compares the kind, the name and the input of each call with the history. So a patch is needed to add, remove
    or change a call that open runs have passed, or to draw another random value there. It is also needed if a signal
    or an update that a run has taken would now be handled differently. These changes need no patch:

    - options, a timer's length, and the order of calls that were started together;
    - a new parameter of an activity or a child, or a new field of a model, if it is left at its default;
    - the input of a call that has `input_may_change=True`, which says that the recorded result will still do;
    - a signal's `type`, if it still fits the signals that the run has taken.

    Args:
        id: A name for this change, which no other change to the workflow has.

    Example:
        ```python
        if workflow.patched("resize-first"):
            await workflow.execute(resize, "a.png")
        ```
    """
    run = _current()
    if id not in run.patches.answers:
        run.refuse_if_reading()
    return run.patched(check_name("a patch's id", id))


def continue_as_new(*args: Any, **kwargs: Any) -> NoReturn:
    """Start the workflow again under the same id, with `args` and `kwargs` and an empty history.

    This does not return. Call it now and then in a workflow that goes on for ever, since a history holds at most
    50,000 events. Unread signals carry over, and the `timeout` starts afresh. Open children get their `child_policy`.
    The old history is kept for `keep_history`.

    Example:
        ```python
        await workflow.finish_handlers()
        workflow.continue_as_new(items)
        ```
    """
    run = _current()
    run.refuse_if_reading()
    run.main.continue_as_new(run.definition.prepare(args, kwargs))


def info() -> WorkflowInfo:
    """Return facts about the current run, such as its id and its headers."""
    run = _current()
    start = run.start
    return WorkflowInfo(
        id=start["run_id"],
        name=start["name"],
        parent_id=start["parent_id"],
        continued=start["continued"],
        history_length=run.event_number,
        headers=dict(start.get("headers") or {}),
        attempt=start.get("attempt", 1),
        scheduled_for=from_millis(start.get("scheduled_for")),
    )


class _Logger(logging.LoggerAdapter[logging.Logger]):
    def isEnabledFor(self, level: int) -> bool:
        try:
            replaying = _current().is_replaying
        except InvalidInput:
            replaying = False
        return not replaying and super().isEnabledFor(level)

    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, MutableMapping[str, Any]]:
        try:
            return msg, {**kwargs, "extra": {"run_id": info().id, **(kwargs.get("extra") or {})}}
        except InvalidInput:
            return msg, kwargs


logger: logging.LoggerAdapter[logging.Logger] = _Logger(logging.getLogger("clockout.workflow"))
"""A logger for workflow code. It is silent during a replay, so each line is logged once."""


def _from_now(what: str, duration: Duration) -> float:
    length = duration.total_seconds() if isinstance(duration, timedelta) else duration
    return 0 if isinstance(length, int | float) and length < 0 else _seconds(what, length, zero=True)


def _resolve(kind: Kind, given: object, caller: str) -> Definition:
    run = _current()
    target = run.resolve(kind, given if isinstance(given, str) else _target_of(kind, given, caller))
    if target.given_for_call and run.loop.rules.refuses_idle_options:
        options.refuse_in_workflow(target.name, target.given_for_call)
    return target.inheriting(run.headers, [*run.start.get("incidental", ()), *run.trace], run.start.get("priority"))


def _begin_child(target: Definition, args: Any, kwargs: Any, more: events.Event) -> _Underway:
    run, options, target = _current(), target.options, _sessions.as_child(target)
    if "join" in (options.if_open, options.if_closed):
        raise InvalidInput("a child is always a new run, and cannot join one; use workflow.run(id).signal(...)")
    command = {"type": events.START_CHILD, **target.prepare(args, kwargs, in_workflow=True).plain(), **more}
    command["run_id"] = options.id or events.derived_key(run.key, run.next_seq())
    return run.begin(command, callee=target.signature)


def _handle(kind: _MessageKind, function: Any, name: str | None, validator: Any) -> Any:
    run = _current()

    def register(function: F) -> F:
        run.refuse_if_reading()
        run.handlers.add(_Handler(kind, function, name, validator))
        return function

    return register if function is None else register(function)
