"""Calls one system's functions in a process of its own: a JSON request on each line in, an answer on each line out."""

import asyncio
import importlib
import inspect
import json
import os
import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any


def _timed(call: Callable[[], Any], times: int) -> tuple[list[float], Any]:
    took, value = [], None
    for _ in range(times):
        began = time.perf_counter()
        value = call()
        took.append(time.perf_counter() - began)
    return took, value


async def _timed_awaiting(call: Callable[[], Awaitable[Any]], times: int) -> tuple[list[float], Any]:
    """The repeats share one coroutine, so that entering the event loop is not timed."""
    took, value = [], None
    for _ in range(times):
        began = time.perf_counter()
        value = await call()
        took.append(time.perf_counter() - began)
    return took, value


def main() -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    system = importlib.import_module(f"benchmarks.{sys.argv[1]}.with_{sys.argv[2]}")
    runner = asyncio.Runner()
    for name, times, args, kwargs in map(json.loads, sys.stdin):
        call = partial(getattr(system, name), *args, **kwargs)
        answer = runner.run(_timed_awaiting(call, times)) if inspect.iscoroutinefunction(call) else _timed(call, times)
        print(json.dumps(answer), file=answers)
    os._exit(0)


if __name__ == "__main__":
    main()
