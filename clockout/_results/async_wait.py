"""Waiting for a result on an asyncio loop."""

import asyncio
import contextlib
from typing import Any, TypeVar

import redis

from clockout._redis import async_calls
from clockout._redis.exchange import pack
from clockout._redis.store import Store
from clockout._results import reading, waiting
from clockout._results.result_poller import LONGEST_BLOCK, poller_of

T = TypeVar("T")


async def follow(store: Store, steps: waiting.Steps[T]) -> T:
    reply = None
    try:
        while True:
            step = steps.send(reply)
            if isinstance(step, waiting.Look):
                reply = await _look(store, step)
            else:
                reply = await (_listen(store, step) if isinstance(step, waiting.Listen) else asyncio.to_thread(step))
    except StopIteration as end:
        result: T = end.value
        return result


async def _look(store: Store, look: waiting.Look) -> Any:
    """A few looks at a time go straight to a socket. After any trouble, a call in a thread retries or raises."""
    with poller_of(store).any_turn() as has_turn:
        if has_turn and store.redis.has_answered:
            call = reading.watching(look.id)
            if store.redis.may_go_directly(packed := pack(store.command_for(call))):
                with contextlib.suppress(redis.RedisError, OSError):
                    confirm = reading.confirming_an_end(store).confirm_for(call.script)
                    reply = await async_calls.send(store.redis, packed, confirm, asyncio.to_thread, LONGEST_BLOCK)
                    return reading.watched(store, call.read(reply), look.id), True
    return await asyncio.to_thread(look.run, store)


async def _listen(store: Store, listen: waiting.Listen) -> Any:
    poller, confirming = poller_of(store), store.confirming(bool)
    with poller.any_turn() as has_turn:
        if has_turn:
            return await _block(confirming, listen)
    loop, is_done = asyncio.get_running_loop(), asyncio.Event()

    def wake(_: object) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has been closed.
            loop.call_soon_threadsafe(is_done.set)

    with poller.watching(store, listen.watch(store)) as watch:
        watch.add_done_callback(wake)
        for timeout in listen.timeouts(poller, watch):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await is_done.wait()
    waiting.raise_any_error(poller, watch, listen.until)
    return await asyncio.to_thread(confirming.call, *listen.at_once)


async def _block(store: Store, listen: waiting.Listen) -> Any:
    """On any trouble it looks once without blocking, and that call does the retrying or the raising."""
    packed = pack(listen.blocking)
    if store.redis.has_answered and store.redis.may_go_directly(packed):
        with contextlib.suppress(redis.RedisError, OSError):
            confirm = store.confirm_for(None)
            return await async_calls.send(store.redis, packed, confirm, asyncio.to_thread, LONGEST_BLOCK)
        await asyncio.sleep(0.05)
    return await asyncio.to_thread(store.call, *listen.at_once)
