"""Taking chance out of asyncio's sets.

`asyncio.wait` and `asyncio.as_completed` put their arguments in a `set`, whose order follows memory addresses, and
they offer no hook. So `asyncio.tasks` is given a `set` of its own. Outside a workflow it is exactly the built-in one.
"""

import asyncio
import builtins
import functools
from collections.abc import Iterable, Iterator
from typing import Any


class OrderedSet(set[Any]):
    """A set that yields its members in the order in which they were added."""

    def __init__(self, members: Iterable[Any] = ()) -> None:
        self._order = dict.fromkeys(members)
        super().__init__(self._order)

    def add(self, member: Any) -> None:
        self._order[member] = None
        super().add(member)

    def __iter__(self) -> Iterator[Any]:
        self._order = {member: None for member in self._order if member in self}
        self._order.update(dict.fromkeys(super().__iter__()))
        return iter(list(self._order))

    def pop(self) -> Any:
        for member in self:
            self.remove(member)
            return member
        raise KeyError("pop from an empty set")


@functools.cache
def install(loop_type: type[asyncio.AbstractEventLoop]) -> None:
    """Called as a process runs its first workflow, so that no other process is touched."""

    def make_set(members: Iterable[Any] = ()) -> set[Any]:
        if not isinstance(asyncio._get_running_loop(), loop_type):
            return builtins.set(members)
        # Coroutines become tasks here, in the caller's order, which also lets `asyncio.wait` take them.
        return OrderedSet(
            asyncio.ensure_future(member) if asyncio.iscoroutine(member) else member
            for member in dict.fromkeys(members)
        )

    vars(asyncio.tasks)["set"] = make_set
