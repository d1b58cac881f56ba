"""Running a script from asyncio. The loop watches one of the store's own sockets, so no thread is involved.

A thread does only what is rare and may block: opening a connection, a large call, and trying again.
"""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import math
import time
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar

import redis

from clockout._core.errors import RedisUnavailable
from clockout._core.text import span
from clockout._core.threads import spawn
from clockout._store.redis.connections import pack
from clockout._store.scripting.script import ScriptCall
from clockout._store.store import Store

T = TypeVar("T")

MOST_AT_ONCE = 8  # On each loop.


class Awaiting:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._last_answer = -math.inf
        self._turns: dict[tuple[asyncio.AbstractEventLoop, bool], asyncio.Semaphore] = {}

    async def run(self, call: ScriptCall[T]) -> T:
        store = self._store
        async with self._turn():
            began = time.monotonic()
            if store.redis.has_answered:
                packed = pack(store.command_for(call))
                if store.redis.may_go_directly(packed):
                    with contextlib.suppress(redis.RedisError, OSError):  # The store explains it, or tries again.
                        return call.read(await self._exchange(packed))
            return await self._in_thread(lambda: call.run(store.with_less_time(time.monotonic() - began)))

    async def blocking(self, action: Callable[[], T]) -> T:
        """For a short action, all of which must keep to the store's limit."""
        async with self._turn():
            return await self._in_thread(action)

    async def lengthy(self, action: Callable[[], T]) -> T:
        """For one of many calls, each with a limit of its own. It keeps no short action waiting."""
        async with self._turn(is_lengthy=True):
            return await self._in_thread(action)

    @contextlib.asynccontextmanager
    async def _turn(self, *, is_lengthy: bool = False) -> AsyncIterator[None]:
        """The limit does not run out while Redis is answering other calls, so a large burst is only slow."""
        loop, limit = asyncio.get_running_loop(), self._store.limit
        limits_only_the_wait = is_lengthy or limit == math.inf
        limit = min(limit, self._store.retry_for)
        if (turns := self._turns.get(place := (loop, is_lengthy))) is None:
            turns = asyncio.Semaphore(MOST_AT_ONCE)
            self._turns = {it: its for it, its in self._turns.items() if not it[0].is_closed()} | {place: turns}
        if limits_only_the_wait and not turns.locked():
            async with turns:
                yield
            return

        timer: asyncio.TimerHandle

        def give_up_unless_answered() -> None:
            nonlocal timer
            if (left := self._last_answer + limit - time.monotonic()) > 0:
                timer = loop.call_later(left, give_up_unless_answered)
            else:
                deadline.reschedule(0)

        deadline, timer = asyncio.timeout(None), loop.call_later(limit, give_up_unless_answered)
        try:
            async with deadline, turns:
                if limits_only_the_wait:
                    timer.cancel()
                yield
        except TimeoutError:
            if not deadline.expired():
                raise
            shown = self._store.redis.shown
            raise RedisUnavailable(f"cannot use Redis at {shown}: it did not answer within {span(limit)}") from None
        finally:
            timer.cancel()

    async def _exchange(self, packed: bytes) -> Any:
        """For a reply that is small, and so can be read once it has begun to arrive."""
        loop, connections = asyncio.get_running_loop(), self._store.redis
        with connections.for_blocking() as connection:
            if connection._sock is None:
                await self._in_thread(connection.connect)
            connection._sock.sendall(packed)
            socket, answered = connection._sock.fileno(), loop.create_future()

            def end(has_answered: bool) -> None:
                if has_answered:
                    self._last_answer = time.monotonic()
                if not answered.done():
                    answered.set_result(has_answered)

            loop.add_reader(socket, end, True)
            timer = loop.call_later(connections.timeout, end, False)
            try:
                if not await answered:
                    raise redis.TimeoutError
            finally:
                timer.cancel()
                loop.remove_reader(socket)
            return connection.read_response()

    async def _in_thread(self, action: Callable[[], T]) -> T:
        """Not on the loop's own threads, which the application may be keeping busy."""
        done: concurrent.futures.Future[T] = concurrent.futures.Future()
        context = contextvars.copy_context()

        def act() -> None:
            if done.set_running_or_notify_cancel():
                try:
                    result = context.run(action)
                    self._last_answer = time.monotonic()
                    done.set_result(result)
                except BaseException as error:
                    done.set_exception(error)

        spawn("client", act)
        return await asyncio.wrap_future(done)
