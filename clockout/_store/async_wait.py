"""Waiting for a task or run on an asyncio loop."""

import asyncio
import contextlib
from typing import Any

import redis

from clockout._core.models import RunInfo, TaskInfo
from clockout._store import reading, waiting
from clockout._store.redis.connections import Command
from clockout._store.store import Store


async def wait(store: Store, id: str, timeout: float | None) -> TaskInfo | RunInfo:
    steps = waiting.steps_of_wait(store, id, timeout)
    reply = None
    try:
        while True:
            step = steps.send(reply)
            reply = await (asyncio.to_thread(reading.read, store, id) if step is None else _block(store, step))
    except StopIteration as end:
        state: TaskInfo | RunInfo = end.value
        return state


async def _block(store: Store, command: Command) -> Any:
    """Send from a thread, since that may connect, then let the loop watch the socket.

    On any trouble it reports no news, and the `read` that follows does the retrying or the raising.
    """
    loop = asyncio.get_running_loop()
    connection, finished = store.redis.borrow(), False
    try:
        with contextlib.suppress(redis.RedisError, TimeoutError):
            await asyncio.to_thread(connection.send_command, *command)
            socket, ready = connection._sock.fileno(), asyncio.Event()
            loop.add_reader(socket, ready.set)
            try:
                await asyncio.wait_for(ready.wait(), waiting.LONGEST_BLOCK + store.redis.timeout)
            finally:
                loop.remove_reader(socket)
            reply = await asyncio.to_thread(connection.read_response)
            finished = True
            return reply
        await asyncio.sleep(0.05)
        return None
    finally:
        if finished:
            store.redis.give_back(connection)
        else:
            connection.disconnect()
