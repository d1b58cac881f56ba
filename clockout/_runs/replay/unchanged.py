"""Telling whether a function that should only read has changed anything that it can reach."""

import asyncio
import contextvars
import functools
import gc
import logging
import operator
import random
from array import array
from collections.abc import Callable
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any

_MOST_OBJECTS = 1000
_ATOMS = frozenset({str, int, float, bool, bytes, type(None)})
# Not the run's own state: the program, and the machinery that runs it.
_OUTSIDE = (
    *(type, ModuleType, CodeType, FrameType, BuiltinFunctionType, logging.Logger, logging.LoggerAdapter),
    *(asyncio.AbstractEventLoop, asyncio.Future, contextvars.Context),
)


@functools.lru_cache(maxsize=1024)
def _is_opaque(kind: type) -> bool:
    """Whether its objects change without a change of any reference."""
    return issubclass(kind, random.Random | bytearray | array)


@functools.lru_cache(maxsize=1024)
def _is_state(kind: type) -> bool:
    return not (issubclass(kind, _OUTSIDE) or kind.__module__.startswith("clockout."))


class Snapshot:
    """What each object refers to, for all that a function reaches through its closure, its defaults or its `self`.

    Any change to a container, an attribute or a variable changes a reference. The nearest objects come first, and of a
    large state only those are looked into.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._objects: list[Any] = []
        self._opaque: list[Any] = []
        seen, level = set[int](), [function]
        while level and len(seen) < _MOST_OBJECTS:
            holders, following = [], list[Any]()
            for it in level[:_MOST_OBJECTS]:
                kind: type = type(it)
                if kind in _ATOMS or id(it) in seen:
                    continue
                seen.add(id(it))
                if kind is FunctionType:  # Not its globals.
                    following += [*(it.__closure__ or ()), it.__defaults__, it.__kwdefaults__]
                elif _is_opaque(kind):
                    self._opaque.append(it)
                elif _is_state(kind):
                    holders.append(it)
            self._objects += holders
            level = following + gc.get_referents(*holders)
        # A dict of text does not show its keys to the collector.
        self._dicts = [it for it in self._objects if isinstance(it, dict)]
        self._references, self._contents = self._read()

    def _read(self) -> tuple[list[Any], list[Any]]:
        references = gc.get_referents(*self._objects) + [key for it in self._dicts for key in dict.keys(it)]
        sizes = [len(it) for it in self._objects if type(it) in (list, dict, set)]
        return references, [sizes, *(it.getstate() if isinstance(it, random.Random) else it[:] for it in self._opaque)]

    def has_changed(self) -> bool:
        references, contents = self._read()
        is_same = len(references) == len(self._references) and all(map(operator.is_, references, self._references))
        return not is_same or contents != self._contents
