"""The client, for asyncio. Short calls run `Client`'s code in a thread; a wait holds no thread."""

import asyncio
from collections.abc import Awaitable, Iterable, Mapping
from typing import Any, Generic, ParamSpec, Self, TypeVar, overload

from clockout._client.client import Client
from clockout._client.handles import WAITING_PATIENCE, RunHandle, TaskHandle
from clockout._core.limits import Duration, optional_seconds
from clockout._core.reports import ShutdownReport
from clockout._define.definitions import Activity, Workflow
from clockout._service.shutdown import Request
from clockout._store import async_wait, states
from clockout._store.shutdown.orders import Selection

P = ParamSpec("P")
R = TypeVar("R")


class _AsyncHandle(Generic[R]):
    _handle: TaskHandle[R] | RunHandle[R]

    @property
    def id(self) -> str:
        return self._handle.id

    async def result(self, timeout: Duration | None = None) -> R:
        """Wait for the result. Raises a `Failure` if there is none, and `ResultTimeout` if the wait ends first."""
        limit = optional_seconds("timeout", timeout, zero=True)
        link = self._handle._link.with_patience(WAITING_PATIENCE if limit is None else min(limit, WAITING_PATIENCE))
        return self._handle._unwrap(await async_wait.wait(link, self.id, limit))

    async def status(self) -> states.Status:
        return await asyncio.to_thread(self._handle.status)

    async def cancel(self) -> None:
        await asyncio.to_thread(self._handle.cancel)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"


class AsyncTaskHandle(_AsyncHandle[R]):
    """`TaskHandle`, with every method awaited."""

    def __init__(self, handle: TaskHandle[R]) -> None:
        self._handle: TaskHandle[R] = handle

    async def retry(self) -> None:
        await asyncio.to_thread(self._handle.retry)


class AsyncRunHandle(_AsyncHandle[R]):
    """`RunHandle`, with every method awaited."""

    def __init__(self, handle: RunHandle[R]) -> None:
        self._handle: RunHandle[R] = handle

    async def signal(self, name: str, payload: Any = None) -> None:
        await asyncio.to_thread(self._handle.signal, name, payload)

    async def terminate(self, reason: str = "") -> None:
        await asyncio.to_thread(self._handle.terminate, reason)

    async def history(self) -> list[dict[str, Any]]:
        return await asyncio.to_thread(self._handle.history)


class AsyncClient:
    """`Client`, with every method awaited. It is tied to no event loop."""

    def __init__(self, url: str | None = None) -> None:
        self._client = Client(url)

    @overload
    async def enqueue(
        self, activity: Activity[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs
    ) -> AsyncTaskHandle[R]: ...
    @overload
    async def enqueue(self, activity: Activity[P, R], /, *args: P.args, **kwargs: P.kwargs) -> AsyncTaskHandle[R]: ...
    @overload
    async def enqueue(self, activity: str, /, *args: Any, **kwargs: Any) -> AsyncTaskHandle[Any]: ...
    async def enqueue(self, activity: Any, /, *args: Any, **kwargs: Any) -> AsyncTaskHandle[Any]:
        return AsyncTaskHandle(await asyncio.to_thread(lambda: self._client.enqueue(activity, *args, **kwargs)))

    @overload
    async def enqueue_many(
        self, activity: Activity[..., Awaitable[R]], inputs: Iterable[Mapping[str, Any]], /
    ) -> list[AsyncTaskHandle[R]]: ...
    @overload
    async def enqueue_many(
        self, activity: Activity[..., R], inputs: Iterable[Mapping[str, Any]], /
    ) -> list[AsyncTaskHandle[R]]: ...
    @overload
    async def enqueue_many(
        self, activity: str, inputs: Iterable[Mapping[str, Any]], /
    ) -> list[AsyncTaskHandle[Any]]: ...
    async def enqueue_many(self, activity: Any, inputs: Iterable[Mapping[str, Any]], /) -> list[AsyncTaskHandle[Any]]:
        handles = await asyncio.to_thread(lambda: self._client.enqueue_many(activity, inputs))
        return [AsyncTaskHandle(handle) for handle in handles]

    @overload
    async def start(self, workflow: Workflow[P, R], /, *args: P.args, **kwargs: P.kwargs) -> AsyncRunHandle[R]: ...
    @overload
    async def start(self, workflow: str, /, *args: Any, **kwargs: Any) -> AsyncRunHandle[Any]: ...
    async def start(self, workflow: Any, /, *args: Any, **kwargs: Any) -> AsyncRunHandle[Any]:
        return AsyncRunHandle(await asyncio.to_thread(lambda: self._client.start(workflow, *args, **kwargs)))

    async def task(self, id: str) -> AsyncTaskHandle[Any]:
        return AsyncTaskHandle(await asyncio.to_thread(self._client.task, id))

    async def run(self, id: str) -> AsyncRunHandle[Any]:
        return AsyncRunHandle(await asyncio.to_thread(self._client.run, id))

    async def shutdown(
        self,
        count: int | None = None,
        *,
        to: int | None = None,
        workers: Iterable[str] | None = None,
        all: bool = False,
        task_list: str | None = None,
        host: str | None = None,
        labels: Mapping[str, str] | None = None,
        keep: int | None = None,
        timeout: Duration | None = None,
        id: str | None = None,
        wait: bool = True,
    ) -> ShutdownReport:
        """Cancelling the wait leaves the request running."""
        selection = Selection.of(count, to, workers, all, task_list, host, labels, keep, timeout)
        request = await asyncio.to_thread(Request, self._client._link, selection, id)
        steps = request.follow()
        while await asyncio.to_thread(next, steps, None) is not None and wait:
            pass
        return request.report()

    async def close(self) -> None:
        self._client.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"<AsyncClient {self._client._link.shown}>"
