"""What workflow code can do.

A workflow is replayed from its history, so it must make the same calls each time. Its clock and its chance are the
run's own, and all I/O belongs in activities.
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
    """Facts about the run. `continued` counts its `continue_as_new` calls, each of which resets `history_length`."""

    id: str
    name: str
    parent_id: str | None
    continued: int
    history_length: int
    headers: dict[str, str] = field(default_factory=dict, hash=False)
    # From 1. It counts the tries that the workflow's `retry` option has made with this input.
    attempt: int = 1
    # The tick for which a schedule started it, in UTC. Retries and `continue_as_new` keep it.
    scheduled_for: datetime | None = None


@overload
def execute(activity: Activity[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]: ...
@overload
def execute(activity: Activity[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]: ...
@overload
def execute(activity: str, /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]: ...
async def execute(activity: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Run an activity on a worker, and return its result.

    Raises `ActivityFailed`, or the subclass for a timeout. Cancelling the wait cancels the task.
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

        sizes = await workflow.map(resize, photos, concurrency=20)

    Each item is the one argument of an ordinary task, and at most `concurrency` of those are under way at a time: by
    default 100, or twice the size of the activity's `Batch` if that is more. A map takes the same few events of the
    history for any number of items.

    The first item that fails for good stops the rest, and its `ActivityFailed` is raised. With `return_exceptions`,
    that exception takes the place of the item's result, and the rest go on. Cancelling the wait stops the map.
    """
    target = _sessions.placed(_resolve("activity", activity, "workflow.map"))
    return await _results_of(_current(), target, items, concurrency, return_exceptions)


def session(
    task_list: str = "default", *, idle_timeout: Duration = 3600
) -> _contextlib.AbstractAsyncContextManager[None]:
    """Run this list's activities in one process of one worker, so that they can share its disk and its memory.

        async with workflow.session(task_list="gpu"):
            path = await workflow.execute(download, url)
            await workflow.execute(embed, path)

    The worker that takes the first of them gets the rest, even while it retires. If that process is lost, the
    activities that are open, and any later one, raise `SessionLost`: catch that outside the block, and begin again.
    A session is lost too once it has had no activity waiting or running for `idle_timeout`.
    """
    return _sessions.Session(_check_list("task_list", task_list), _seconds("idle_timeout", idle_timeout))


@overload
def child(workflow: Workflow[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]: ...
@overload
def child(workflow: str, /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]: ...
async def child(workflow: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Run another workflow, with a history of its own, and return its result.

    Raises `WorkflowFailed` or `Cancelled`. The `child_policy` option says what becomes of it if this run closes first.
    """
    target = _resolve("workflow", workflow, "workflow.child")
    return await _result_of(_current(), target, _begin_child(target, args, kwargs, {}))


@overload
def start_child(workflow: Workflow[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, Child[R]]: ...
@overload
def start_child(workflow: str, /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Child[Any]]: ...
async def start_child(workflow: Any, /, *args: Any, **kwargs: Any) -> Any:
    """As `child`, but it returns once the child has started, with a handle to signal, cancel or await."""
    target = _resolve("workflow", workflow, "workflow.start_child")
    return await handles.started(target, _begin_child(target, args, kwargs, {"tells_start": True}))


def run(id: str) -> OtherRun:
    """A handle with which to signal or cancel another run."""
    _current()
    return OtherRun(check_id(id))


async def sleep(duration: Duration) -> None:
    """Wait on a durable timer, as `asyncio.sleep` does in a workflow. A time that has passed is no wait."""
    _current()
    await asyncio.sleep(_from_now("the time to sleep", duration))


@overload
async def wait_signal(name: str, timeout: Duration | None = None) -> Any: ...
@overload
async def wait_signal(name: str, timeout: Duration | None = None, *, type: type[R]) -> R: ...
async def wait_signal(name: str, timeout: Duration | None = None, *, type: Any = Any) -> Any:
    """The payload of the oldest unread signal of this name, rebuilt as `type` if one is given.

    One that does not fit that type is logged and passed over. Raises `TimeoutError` if none comes within `timeout`.
    A timeout of 0 takes one only if it has been sent already.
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
    """Wait until a function of the run's state is true. It is asked after each event, and must change nothing.

    Raises `TimeoutError` if it is still false after `timeout`.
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
    """Call a function, `def` or `async def`, with the payload of each signal of its name, earlier ones too.

    A `Failure` that it does not catch fails the run.
    """
    return _handle("signal", function, name, None)


@overload
def on_query(function: F, /, *, name: str | None = None) -> F: ...
@overload
def on_query(*, name: str | None = None) -> Callable[[F], F]: ...
def on_query(function: Any = None, /, *, name: str | None = None) -> Any:
    """Answer queries with a plain function that changes nothing. It answers after the run has closed too."""
    return _handle("query", function, name, None)


@overload
def on_update(function: F, /, *, name: str | None = None, validator: Callable[..., object] | None = None) -> F: ...
@overload
def on_update(*, name: str | None = None, validator: Callable[..., object] | None = None) -> Callable[[F], F]: ...
def on_update(function: Any = None, /, *, name: str | None = None, validator: Any = None) -> Any:
    """Call a function, `def` or `async def`, once for each update. Its result or its `Failure` goes to the caller.

    The `validator` gets the payload first, changes nothing, and raises to refuse an update without a trace.
    """
    return _handle("update", function, name, validator)


def handlers_finished() -> bool:
    """Whether no handler is in the middle of its work, which the run's end would cancel. It is for `wait_until`."""
    return _current().handlers.are_finished(asyncio.current_task())


async def finish_handlers() -> None:
    """Begin no further handler, and wait for those that are running. It is for just before `continue_as_new`.

    The signals and updates that come meanwhile wait for the continuation.
    """
    run = _current()
    run.refuse_if_reading()
    run.handlers.are_held = True
    await wait_until(_partial(run.handlers.are_finished, asyncio.current_task()))


def emit(value: Any) -> None:
    """Add a chunk to the run's stream, for whoever reads `handle.stream()`. A replay does not add it again."""
    _current().emit(message_payloads.chunk(value))


def now() -> datetime:
    """The time, by Redis's clock and in UTC, of the event that the code has reached."""
    return datetime.fromtimestamp(_current().loop.now, UTC)


def random() -> _random.Random:
    """The run's own generator, which gives the same numbers on every replay. It is not for secrets."""
    run = _current()
    run.refuse_if_reading()
    return run.random


def uuid() -> _uuid.UUID:
    """A new random UUID, the same on every replay."""
    return _uuid.UUID(int=random().getrandbits(128), version=4)


@_contextlib.contextmanager
def unguarded() -> Iterator[None]:
    """Let a block use files, sockets and the environment, and give it the real clock and real chance.

    It is for code that nothing in the run depends on, such as a metric or a cache. The block runs again at every
    replay. Outside a workflow this does nothing.

        with workflow.unguarded():
            PROMPTS.setdefault(name, Path(name).read_text())
    """
    with _lifted():
        yield


def patched(id: str) -> bool:
    """True for runs that first reach this line with this code, and False for those that passed it under older code."""
    run = _current()
    if id not in run.patches.answers:
        run.refuse_if_reading()
    return run.patched(check_name("a patch's id", id))


def continue_as_new(*args: Any, **kwargs: Any) -> NoReturn:
    """End here, and start the workflow again with these arguments and an empty history, under the same id."""
    run = _current()
    run.refuse_if_reading()
    run.main.continue_as_new(run.definition.prepare(args, kwargs))


def info() -> WorkflowInfo:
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
"""A logger that is silent during replay."""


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
