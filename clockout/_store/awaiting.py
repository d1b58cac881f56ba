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
_FITS_IN_A_SOCKET = 16 * 1024


class Awaiting:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._turns: dict[tuple[asyncio.AbstractEventLoop, bool], asyncio.Semaphore] = {}

    async def run(self, call: ScriptCall[T]) -> T:
        store, began = self._store, time.monotonic()
        async with self._turn():
            packed = pack(("EVALSHA", store.assembled(call.script).digest, 0, *call.words))
            if store.redis.has_answered and len(packed) <= _FITS_IN_A_SOCKET:
                with contextlib.suppress(redis.RedisError, OSError):  # The store explains it, or tries again.
                    return call.read(await self._exchange(packed))
            return await _in_thread(lambda: call.run(store.with_less_time(time.monotonic() - began)))

    async def blocking(self, action: Callable[[], T]) -> T:
        """For a short action, all of which must keep to the store's limit."""
        async with self._turn():
            return await _in_thread(action)

    async def lengthy(self, action: Callable[[], T]) -> T:
        """For one of many calls, each with a limit of its own. It keeps no short action waiting."""
        async with self._turn(is_lengthy=True):
            return await _in_thread(action)

    @contextlib.asynccontextmanager
    async def _turn(self, *, is_lengthy: bool = False) -> AsyncIterator[None]:
        place, limit = (asyncio.get_running_loop(), is_lengthy), self._store.limit
        if (turns := self._turns.get(place)) is None:
            turns = asyncio.Semaphore(MOST_AT_ONCE)
            self._turns = {it: its for it, its in self._turns.items() if not it[0].is_closed()} | {place: turns}
        deadline = asyncio.timeout(None if limit == math.inf else limit)
        try:
            async with deadline, turns:
                if is_lengthy:
                    deadline.reschedule(None)
                yield
        except TimeoutError:
            if not deadline.expired():
                raise
            shown = self._store.redis.shown
            raise RedisUnavailable(f"cannot use Redis at {shown}: it did not answer within {span(limit)}") from None

    async def _exchange(self, packed: bytes) -> Any:
        """For a reply that is small, and so can be read once it has begun to arrive."""
        loop, connections = asyncio.get_running_loop(), self._store.redis
        with connections.for_blocking() as connection:
            if connection._sock is None:
                await _in_thread(connection.connect)
            connection._sock.sendall(packed)
            socket, answered = connection._sock.fileno(), loop.create_future()

            def end(has_answered: bool) -> None:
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


async def _in_thread(action: Callable[[], T]) -> T:
    """Not on the loop's own threads, which the application may be keeping busy."""
    done: concurrent.futures.Future[T] = concurrent.futures.Future()
    context = contextvars.copy_context()

    def act() -> None:
        if done.set_running_or_notify_cancel():
            try:
                done.set_result(context.run(action))
            except BaseException as error:
                done.set_exception(error)

    spawn("client", act)
    return await asyncio.wrap_future(done)
