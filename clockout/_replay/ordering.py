"""Taking chance out of sets, whose order follows memory addresses."""

import asyncio
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

from clockout._core.errors import NonDeterminism
from clockout._replay.futures import NumberedFuture, NumberedTask

_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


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


def as_futures(given: Iterable[Any]) -> list[asyncio.Future[Any]]:
    """Each awaitable once, as a future: in the caller's order, or if it gave a set, in one that replay repeats."""
    if asyncio.isfuture(given) or asyncio.iscoroutine(given):
        raise TypeError(f"expected an iterable of futures, not {type(given).__name__}")
    members = list(dict.fromkeys(given))
    if isinstance(given, set | frozenset) and not isinstance(given, OrderedSet):
        if sum(map(_has_no_place, members)) > 1:
            raise NonDeterminism(
                "a set of bare asyncio.Future objects has no order that replay could repeat. "
                "Use a list, or make them with asyncio.get_running_loop().create_future()"
            )
        members.sort(key=_place)
    return [asyncio.ensure_future(member) for member in members]


def by_completion(finished: Iterable[asyncio.Future[Any]]) -> list[asyncio.Future[Any]]:
    """A task is stamped a turn after it ends, and a bare future never, so those come last, in the order given."""
    return sorted(finished, key=lambda future: getattr(future, "finished", None) or math.inf)


def _has_no_place(member: object) -> bool:
    return asyncio.isfuture(member) and not isinstance(member, NumberedTask | NumberedFuture)


def _place(member: Any) -> tuple[str, int]:
    """A coroutine that has not begun is known only by its function and its arguments."""
    if frame := getattr(member, "cr_frame", None):
        return f"{member.__qualname__} {_ADDRESS.sub('', repr(dict(frame.f_locals)))}", 0
    return type(member).__name__, getattr(member, "number", 0)
