"""Making asyncio's functions do as combinators.py says inside a workflow, and as before everywhere else.

Each function's code is replaced, rather than its name, because an app may have imported the function already.
"""

import asyncio
import builtins
import functools
import inspect
import types
from collections.abc import Iterable
from typing import Any

from clockout._runs.replay.combinators import OURS, TaskGroup
from clockout._runs.replay.futures import OrderedSet
from clockout._runs.replay.loop import Loop

_PLAIN = "def {name}(*args, **kwargs): return _clockout_choose({name!r})(*args, **kwargs)"
_ASYNC = "async def {name}(*args, **kwargs): return await _clockout_choose({name!r})(*args, **kwargs)"


@functools.cache
def install() -> None:
    """Called as a process runs its first workflow, so that no other process is touched."""
    originals = {name: _copy(getattr(asyncio.tasks, name)) for name in (*OURS, "all_tasks")}

    def choose(name: str) -> Any:
        loop = asyncio._get_running_loop()
        if not isinstance(loop, Loop):
            return originals[name]
        if name == "all_tasks":
            return lambda *_, **__: {task for task in loop.tasks if not task.done()}
        return OURS[name] if loop.rules.has_own_joins else originals[name]

    vars(asyncio.tasks).update(_clockout_choose=choose, set=_first_engines_set)
    for name, original in originals.items():
        if inspect.isfunction(function := getattr(asyncio.tasks, name)):  # From 3.14, `all_tasks` is C, and needs none.
            made: dict[str, Any] = {}
            source = (_ASYNC if inspect.iscoroutinefunction(function) else _PLAIN).format(name=name)
            exec(compile(source, "<clockout>", "exec"), made)
            function.__code__, function.__wrapped__ = made[name].__code__, original  # type: ignore[attr-defined]
    asyncio.TaskGroup.__new__ = staticmethod(_new_task_group)  # type: ignore[assignment,method-assign]


def _new_task_group(kind: type, *_args: Any, **_kwargs: Any) -> Any:
    loop = asyncio._get_running_loop()
    is_ours = kind is asyncio.taskgroups.TaskGroup and isinstance(loop, Loop) and loop.rules.has_own_joins
    return object.__new__(TaskGroup if is_ours else kind)


def _copy(function: Any) -> Any:
    if not inspect.isfunction(function):
        return function
    made = types.FunctionType(function.__code__, function.__globals__, function.__name__, function.__defaults__)
    made.__kwdefaults__ = function.__kwdefaults__
    return made


def _first_engines_set(members: Iterable[Any] = ()) -> set[Any]:
    """Engine 1 used asyncio's own functions, with a `set` that keeps the caller's order."""
    if not isinstance(asyncio._get_running_loop(), Loop):
        return builtins.set(members)
    # Coroutines become tasks here, which also lets `asyncio.wait` take them.
    return OrderedSet(asyncio.ensure_future(it) if asyncio.iscoroutine(it) else it for it in dict.fromkeys(members))
