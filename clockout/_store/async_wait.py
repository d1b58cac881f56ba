"""Waiting for a task or run on an asyncio loop."""

import asyncio
import contextlib
from typing import Any

import redis

from clockout._store import states
from clockout._store.redis.connection import Command, Link


async def wait(link: Link, id: str, timeout: float | None) -> states.State:
    steps = states.waiting(id, timeout)
    reply = None
    try:
        while True:
            step = steps.send(reply)
            reply = await (asyncio.to_thread(states.read, link, id) if step is None else _block(link, step))
    except StopIteration as end:
        state: states.State = end.value
        return state


async def _block(link: Link, command: Command) -> Any:
    """Send from a thread, since that may connect, then let the loop watch the socket.

    On any trouble it reports no news, and the `read` that follows does the retrying or the raising.
    """
    loop = asyncio.get_running_loop()
    connection, finished = link.borrow(), False
    try:
        with contextlib.suppress(redis.RedisError, TimeoutError):
            await asyncio.to_thread(connection.send_command, *command)
            socket, ready = connection._sock.fileno(), asyncio.Event()
            loop.add_reader(socket, ready.set)
            try:
                await asyncio.wait_for(ready.wait(), states.LONGEST_BLOCK + link.timeout)
            finally:
                loop.remove_reader(socket)
            reply = await asyncio.to_thread(connection.read_response)
            finished = True
            return reply
        await asyncio.sleep(0.05)
        return None
    finally:
        if finished:
            link.give_back(connection)
        else:
            connection.disconnect()
