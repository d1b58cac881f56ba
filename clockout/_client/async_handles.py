"""Handles on tasks and runs, for asyncio."""

from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from functools import partial, wraps
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from clockout._client.handles import Handle, RunHandle, TaskHandle, wait_limit
from clockout._client.service import Service
from clockout._core.limits import Duration
from clockout._core.models import Chunk
from clockout._runs.events import QUERY_TIMEOUT, UPDATE_TIMEOUT
from clockout._values.message_payloads import result_as

P = ParamSpec("P")
R = TypeVar("R")


async def short(service: Service, call: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """Make a quick blocking call on one of the client's threads."""
    return await service.async_submit.blocking(partial(call, *args, **kwargs))


async def lengthy(service: Service, call: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """Make a blocking call that may take long, on threads that quick calls do not wait for."""
    return await service.async_submit.lengthy(partial(call, *args, **kwargs))


def awaited(
    method: Callable[Concatenate[Any, P], R], run: Callable[..., Awaitable[Any]]
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]:
    """The async form of a method of `self._blocking`. `run` makes the call on a thread.

    Editors and `help` show the blocking method's parameters and docstring for the async form too.
    """

    @wraps(method, assigned=("__name__", "__doc__", "__annotations__"))
    async def forward(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = await run(self._blocking._service, getattr(self._blocking, method.__name__), *args, **kwargs)
        return result

    return forward


class _AsyncHandle(Generic[R]):
    _blocking: TaskHandle[R] | RunHandle[R]

    @property
    def id(self) -> str:
        """The id of the task or run."""
        return self._blocking.id

    @property
    def is_new(self) -> bool:
        """Whether the call that returned this handle stored new work. It is false for a repeat of stored work."""
        return self._blocking.is_new

    async def result(self, timeout: Duration | None = None) -> R:
        """Wait until the task or run has ended, and return its result.

        Raises a `Failure` if there is no result, and `ResultTimeout` if `timeout` passes first. Neither a timeout nor
        cancelling this wait stops the work.
        """
        return await self._blocking._result_async(timeout)

    def stream(self, after: str | None = None, *, timeout: Duration | None = None) -> AsyncIterator[Chunk]:
        """Yield the chunks that the task or run emits, for `async for`, until it has ended.

        It begins after the chunk with the id `after`, or else at the oldest chunk that is kept. Raises `ResultTimeout`
        if the work has not ended within `timeout`. Await `result()` afterwards to learn how the work ended.
        """
        handle = self._blocking
        return aiter(handle._service.inspect.stream(handle.id, handle._key, after, wait_limit(timeout)))

    status = awaited(Handle.status, short)
    describe = awaited(Handle.describe, short)

    def __repr__(self) -> str:
        return f"<Async{repr(self._blocking).removeprefix('<')}"


class AsyncTaskHandle(_AsyncHandle[R]):
    """The `TaskHandle` for asyncio. It has the same methods, and you await them."""

    def __init__(self, handle: TaskHandle[R]) -> None:
        self._blocking: TaskHandle[R] = handle

    retry = awaited(TaskHandle.retry, short)
    cancel = awaited(TaskHandle.cancel, short)
    delete = awaited(TaskHandle.delete, short)
    stack = awaited(TaskHandle.stack, lengthy)


class AsyncRunHandle(_AsyncHandle[R]):
    """The `RunHandle` for asyncio. It has the same methods, and you await them."""

    def __init__(self, handle: RunHandle[R]) -> None:
        self._blocking: RunHandle[R] = handle

    signal = awaited(RunHandle.signal, short)

    async def query(
        self, name: str, payload: Any = None, *, type: Any = Any, timeout: Duration | None = QUERY_TIMEOUT
    ) -> Any:
        """Call the run's query handler `name` with the `payload`, and return its answer.

        `type`, `timeout` and the errors are as for `RunHandle.query`.
        """
        plain = await self._blocking._service.control.ask_async(*self._blocking._query(name, payload, timeout))
        return result_as(type, name, plain)

    async def update(
        self,
        name: str,
        payload: Any = None,
        *,
        id: str | None = None,
        type: Any = Any,
        timeout: Duration | None = UPDATE_TIMEOUT,
    ) -> Any:
        """Have the run's update handler `name` called once with the `payload`, and return its result.

        `id`, `type`, `timeout` and the errors are as for `RunHandle.update`. If you cancel this wait, the update may
        still take effect.
        """
        plain = await self._blocking._service.control.ask_async(*self._blocking._update(name, payload, id, timeout))
        return result_as(type, name, plain)

    cancel = awaited(RunHandle.cancel, short)
    terminate = awaited(RunHandle.terminate, short)
    reset = awaited(RunHandle.reset, lengthy)
    delete = awaited(RunHandle.delete, lengthy)
    history = awaited(RunHandle.history, lengthy)
