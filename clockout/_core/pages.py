"""Taking a long sequence a part at a time, so that no one call holds Redis up."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")


def pages_of(items: Sequence[T], size: int) -> Iterator[list[T]]:
    return (list(items[at : at + size]) for at in range(0, len(items), size))
