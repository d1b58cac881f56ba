"""The client, for asyncio. `enqueue`, `start` and waits need no thread; other calls run `Client`'s code in one."""

import asyncio
import concurrent.futures.thread  # noqa: F401  asyncio would import it late, perhaps with no descriptor left.
import inspect
import logging
import threading
from collections.abc import Awaitable, Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, ParamSpec, Self, TypeVar, overload

from clockout._app.definitions import Activity, Workflow
from clockout._client import sending, transactions
from clockout._client.async_handles import AsyncRunHandle, AsyncTaskHandle, awaited, lengthy, short
from clockout._client.client import Client, Headers, gives_up
from clockout._client.handles import RunHandle, TaskHandle
from clockout._client.service import Service
from clockout._core.limits import Duration
from clockout._fleet.autoscale.goal import BOOT_TIMEOUT, DOWN_AFTER, ScalingDecision
from clockout._redis.credentials import Provider

P = ParamSpec("P")
R = TypeVar("R")


async def _follow(_: object, request: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """Wait for a shutdown or a restart on a new thread, since it may take hours. A cancelled wait leaves it running."""
    left = threading.Event()
    thread = ThreadPoolExecutor(1, "clockout-request", gives_up.set, (left.is_set,))
    try:
        return await asyncio.wrap_future(thread.submit(request, *args, **kwargs))
    finally:
        left.set()
        thread.shutdown(wait=False)


async def _changing_schedule(service: Service, change: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """Make the change on a thread, which is told of the Django transactions that are open around the event loop."""
    from clockout._client import scheduling

    token = scheduling.around_the_loop.set(await transactions.open_around_the_loop())
    try:
        return await short(service, change, *args, **kwargs)
    finally:
        scheduling.around_the_loop.reset(token)


class AsyncClient:
    """The `Client` for asyncio. It has the same methods, and you await them.

    It takes `url`, `prefix`, `timeout`, `headers`, `incidental_headers`, `keys`, `blob_url` and `credential_provider`
    as `Client` does. It is tied to no event loop, so it can be made at import.

    `enqueue` and `start` run on the event loop, eight at a time, and waiting for a result needs no thread either.
    Other calls run on the client's own threads. `timeout` includes the wait behind other calls, unless Redis is
    answering those.

    Example:
        ```python
        async with AsyncClient() as client:
            task = await client.enqueue(resize, "a.png", width=200)
            print(await task.result(timeout=30))
        ```
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        prefix: str | None = None,
        timeout: Duration | None = None,
        headers: Headers | None = None,
        incidental_headers: Iterable[str] = (),
        keys: str | Iterable[str] | None = None,
        blob_url: str | None = None,
        credential_provider: Provider | None = None,
    ) -> None:
        blocking = Client(
            url,
            prefix=prefix,
            timeout=timeout,
            headers=headers,
            incidental_headers=incidental_headers,
            keys=keys,
            blob_url=blob_url,
            credential_provider=credential_provider,
        )
        self._wrap(blocking)

    def _wrap(self, blocking: Client) -> None:
        self._blocking = blocking
        # Imported now, since an import fails in a process that is out of descriptors.
        _ = self._blocking._own.inspect.async_wait(), self._blocking._own.async_submit

    @overload
    async def enqueue(
        self, activity: Activity[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs
    ) -> AsyncTaskHandle[R]: ...
    @overload
    async def enqueue(self, activity: Activity[P, R], /, *args: P.args, **kwargs: P.kwargs) -> AsyncTaskHandle[R]: ...
    @overload
    async def enqueue(self, activity: str, /, *args: Any, **kwargs: Any) -> AsyncTaskHandle[Any]: ...
    async def enqueue(self, activity: Any, /, *args: Any, **kwargs: Any) -> AsyncTaskHandle[Any]:
        """Store one task that calls `activity` with `args` and `kwargs`, and return its handle.

        Ids, transactions and errors are as for `Client.enqueue`.
        """
        service = self._blocking._service
        target = self._blocking._target("activity", activity, "enqueue")
        target, call = await service.async_submit.prepare(target, args, kwargs)
        if (connections := await transactions.open_around_the_loop()) and call.options.on_commit:
            return AsyncTaskHandle(await short(service, sending.task_at_commit, service, target, call, connections))
        id, is_new = await service.async_submit.enqueue(call)
        return AsyncTaskHandle(TaskHandle(service, id, target, is_new))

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
        """Store a task of `activity` for each mapping of keyword arguments in `inputs`, and return their handles.

        Every input is checked before any is stored, as for `Client.enqueue_many`.
        """
        connections = await transactions.open_around_the_loop()
        handles = await lengthy(self._blocking._service, self._blocking._enqueue_many, activity, inputs, connections)
        return [AsyncTaskHandle(handle) for handle in handles]

    @overload
    async def start(self, workflow: Workflow[P, R], /, *args: P.args, **kwargs: P.kwargs) -> AsyncRunHandle[R]: ...
    @overload
    async def start(self, workflow: str, /, *args: Any, **kwargs: Any) -> AsyncRunHandle[Any]: ...
    async def start(self, workflow: Any, /, *args: Any, **kwargs: Any) -> AsyncRunHandle[Any]:
        """Start a run that calls `workflow` with `args` and `kwargs`, and return its handle.

        Ids, transactions and errors are as for `Client.start`.
        """
        service = self._blocking._service
        target = self._blocking._target("workflow", workflow, "start")
        target, call = await service.async_submit.prepare(target, args, kwargs)
        if (connections := await transactions.open_around_the_loop()) and call.options.on_commit:
            return AsyncRunHandle(await short(service, sending.run_at_commit, service, target, call, connections))
        id, key, is_new = await service.async_submit.start(call)
        return AsyncRunHandle(RunHandle(service, id, target, is_new, key))

    async def task(self, id: str) -> AsyncTaskHandle[Any]:
        """Return the handle of the task that has this `id`, or raise `NotFound`, as `Client.task` does."""
        transactions.refuse_if_unsent(id, await transactions.open_around_the_loop())
        return AsyncTaskHandle(await short(self._blocking._service, self._blocking.task, id))

    async def run(self, id: str) -> AsyncRunHandle[Any]:
        """Return the handle of the run that has this `id`, or raise `NotFound`, as `Client.run` does."""
        transactions.refuse_if_unsent(id, await transactions.open_around_the_loop())
        return AsyncRunHandle(await short(self._blocking._service, self._blocking.run, id))

    complete = awaited(Client.complete, short)
    fail = awaited(Client.fail, short)
    heartbeat = awaited(Client.heartbeat, short)

    put_schedule = awaited(Client.put_schedule, _changing_schedule)
    schedules = awaited(Client.schedules, lengthy)
    delete_schedule = awaited(Client.delete_schedule, _changing_schedule)
    pause_schedule = awaited(Client.pause_schedule, _changing_schedule)
    resume_schedule = awaited(Client.resume_schedule, _changing_schedule)

    shutdown = awaited(Client.shutdown, _follow)
    restart = awaited(Client.restart, _follow)
    quiet = awaited(Client.quiet, short)
    resume = awaited(Client.resume, short)

    async def autoscale(
        self,
        *,
        min: int = 0,
        max: int,
        wait: Duration,
        scale: str | None = None,
        down_after: Duration = DOWN_AFTER,
        boot_timeout: Duration = BOOT_TIMEOUT,
        task_list: str | None = None,
        host: str | None = None,
        labels: Mapping[str, str] | None = None,
        build: str | None = None,
        except_build: str | None = None,
        dry_run: bool = False,
        on_decision: Callable[[ScalingDecision], object] | None = None,
    ) -> None:
        """Size the fleet to its work until this call is cancelled, as `starter autoscale` does.

        The goal (`min`, `max`, `wait`, `down_after`, `boot_timeout`), the filters (`task_list`, `host`, `labels`,
        `build`, `except_build`), `scale` and `dry_run` are those of `Client.autoscale`.

        A plain `on_decision` is called on the autoscaler's own thread. An `async def` runs on the caller's event loop,
        and the autoscaler does not wait for it.
        """
        if inspect.iscoroutinefunction(on_decision):
            on_decision = partial(_start_on, asyncio.get_running_loop(), on_decision)
        stop, thread = threading.Event(), ThreadPoolExecutor(1, "clockout-autoscale")
        given: dict[str, Any] = {"min": min, "max": max, "wait": wait, "scale": scale, "down_after": down_after}
        given |= {"boot_timeout": boot_timeout, "task_list": task_list, "host": host, "labels": labels, "build": build}
        given |= {"except_build": except_build, "dry_run": dry_run, "on_decision": on_decision, "stop": stop}
        running = asyncio.wrap_future(thread.submit(self._blocking.autoscale, **given))
        try:
            await asyncio.shield(running)
        finally:
            stop.set()
            thread.shutdown(wait=False)
            await asyncio.wait([running])

    autoscale_history = awaited(Client.autoscale_history, lengthy)
    workers = awaited(Client.workers, lengthy)
    lists = awaited(Client.lists, lengthy)
    pause_list = awaited(Client.pause_list, short)
    resume_list = awaited(Client.resume_list, short)
    purge_list = awaited(Client.purge_list, lengthy)
    tasks = awaited(Client.tasks, lengthy)
    group_tasks = awaited(Client.group_tasks, lengthy)
    retry_tasks = awaited(Client.retry_tasks, lengthy)
    cancel_tasks = awaited(Client.cancel_tasks, lengthy)
    delete_tasks = awaited(Client.delete_tasks, lengthy)
    stats = awaited(Client.stats, lengthy)
    log = awaited(Client.log, lengthy)
    runs = awaited(Client.runs, lengthy)
    count_runs = awaited(Client.count_runs, lengthy)
    cancel_runs = awaited(Client.cancel_runs, lengthy)
    reset_runs = awaited(Client.reset_runs, lengthy)
    delete_runs = awaited(Client.delete_runs, lengthy)

    async def close(self) -> None:
        """Close the client's connections, as leaving an `async with` block does. A later call opens new connections."""
        self._blocking.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"<AsyncClient {self._blocking._own.shown_url}>"


def _start_on(loop: asyncio.AbstractEventLoop, callback: Callable[..., Any], decision: ScalingDecision) -> None:
    async def call() -> None:
        try:
            await callback(decision)
        except Exception:
            logging.getLogger("clockout.autoscale").exception("could not pass on the decision to %s", decision)

    asyncio.run_coroutine_threadsafe(call(), loop)


def awaiting(client: Client) -> AsyncClient:
    """The async form of a client, which shares its settings and its connections."""
    made = object.__new__(AsyncClient)
    made._wrap(client)
    return made


def blocking_of(client: AsyncClient) -> Client:
    return client._blocking
