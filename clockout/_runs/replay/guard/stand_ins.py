"""Putting guarded functions in the place of the standard library's. Outside workflow code they call the real ones.

The app may have taken a function already, as with `from time import time` or `default_factory=datetime.now`, so those
places are found too. A decider keeps the stand-ins for good. Any other process, such as a test's, has them only while
workflow code runs, and so can still use freezegun, time-machine or a mock.
"""

import asyncio
import contextlib
import ctypes
import functools
import gc
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from random import Random
from types import BuiltinFunctionType, ClassMethodDescriptorType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from clockout._runs.replay.guard import sources
from clockout._runs.replay.guard.callers import APP, caller_at, is_of_app
from clockout._runs.replay.guard.guard import Guard, running
from clockout._runs.replay.guard.sources import Source

_FUNCTIONS = (BuiltinFunctionType, FunctionType, MethodType)
# The rest of the standard library keeps the real ones, as for the timeouts of `threading`.
_STANDARD_OWNERS = ("time", "os", "random", "uuid", "secrets")
_ABSENT = object()
_UUID4 = uuid.uuid4


def _watcher() -> tuple[Guard, str] | None:
    """The guard of the run whose code made the call that is being handled, and the caller."""
    guard = running()
    if guard is None or not guard.is_watching:
        return None
    caller = caller_at(sys._getframe(2), guard.app_package)
    return None if caller is None else (guard, caller)


def _repeating(real: Callable[..., Any], source: Source) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        if asyncio._get_running_loop() and (watcher := _watcher()):
            if watcher[0].is_enforcing:
                return source(*watcher, *args, **kwargs)
            watcher[0].has_reached_outside = True
            watcher[0].has_drawn_numbers |= watcher[1] == APP and isinstance(getattr(real, "__self__", None), Random)
        return real(*args, **kwargs)

    return call


def _checking(real: Callable[..., Any], source: Source) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        if asyncio._get_running_loop() and (watcher := _watcher()):
            source(*watcher, *args, **kwargs)
        return real(*args, **kwargs)

    return call


def _audit(event: str, args: tuple[Any, ...], audited: dict[str, Source] = sources.AUDITED) -> None:
    if event in audited and (watcher := _watcher()):
        audited[event](*watcher, *args)


class _StandIn(functools.partial[Any]):
    """Like the function that it stands for, it becomes no method, and is found in `os.supports_dir_fd` and the like."""

    __wrapped__: Any

    def __get__(self, *_: object) -> "_StandIn":
        return self

    def __eq__(self, other: object) -> bool:
        return other is self or other == self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)


class _Place(NamedTuple):
    names: dict[str, Any]
    name: str
    real: Any
    stand_in: Any


class _Places:
    def __init__(self) -> None:
        self._places: list[_Place] = []
        self._classes: set[type] = set()
        self._stand_ins: dict[Any, _StandIn] = {}
        self._searched: set[str] = set()
        self._module_count = 0
        self._lock = threading.RLock()
        self._holders = 0
        self.are_for_good = False
        for table, wrap in ((sources.REPEATED, _repeating), (sources.CHECKED, _checking)):
            for (owner, name), source in table.items():
                if hasattr(owner, name):
                    self._add(owner, name, functools.partial(wrap, source=source))

    def _add(self, owner: Any, name: str, wrap: Callable[[Any], Any]) -> None:
        taken = getattr(owner, name)
        if not isinstance(owner, type):
            self._add_stand_in(taken, wrap(taken))
            return
        # `datetime` refuses `setattr`, so a class's own dict is written to.
        (names,) = gc.get_referents(vars(owner))
        real = names.get(name, _ABSENT)
        stand_in: Any
        if isinstance(real, ClassMethodDescriptorType):
            stand_in = classmethod(call := wrap(real))
            self._add_stand_in(taken, functools.partial(call, owner))
        else:
            stand_in = wrap(taken)
        self._places.append(_Place(names, name, real, stand_in))
        self._classes.add(owner)

    def _add_stand_in(self, real: Any, call: Callable[..., Any]) -> None:
        stand_in = self._stand_ins[real] = _StandIn(call)
        functools.update_wrapper(stand_in, real, updated=())

    def hold(self) -> None:
        if self.are_for_good and self._module_count == len(sys.modules):
            return
        with self._lock:
            if self.are_for_good or not self._holders:
                self._search()
                self._swap((it.names, it.name, it.real, it.stand_in) for it in self._places)
            self._holders += 1

    def release(self) -> None:
        if self.are_for_good:
            return
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._swap((it.names, it.name, it.stand_in, it.real) for it in self._places)

    def _swap(self, changes: Iterator[tuple[dict[str, Any], str, Any, Any]]) -> None:
        for names, name, before, after in changes:
            if names.get(name, _ABSENT) is not before:  # Somebody else has replaced it.
                continue
            if after is _ABSENT:
                del names[name]
            else:
                names[name] = after
        for owner in self._classes:
            ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))

    def _search(self) -> None:
        if self._module_count == len(sys.modules):
            return
        if not self._module_count:
            sys.addaudithook(_audit)
        for module_name, module in list(sys.modules.items()):
            is_left = module_name.partition(".")[0] in sys.stdlib_module_names and module_name not in _STANDARD_OWNERS
            if not (is_left or module_name in self._searched) and issubclass(type(module), ModuleType):
                self._searched.add(module_name)
                names = object.__getattribute__(module, "__dict__")  # A lazy module stays unloaded.
                found = ((name, real, self._for(real)) for name, real in list(names.items()))
                self._places += [_Place(names, *it) for it in found if it[2]]
        for kind in () if self.are_for_good else _all_classes():  # Later classes have taken the stand-ins.
            self._replace_factories(kind)
        self._module_count = len(sys.modules)

    def _for(self, real: Any) -> _StandIn | None:
        is_function = type(real) in _FUNCTIONS and type(getattr(real, "__func__", real)) in _FUNCTIONS
        if not is_function:
            return None
        # The standard `uuid4` draws from `os.urandom`.
        if (
            real not in self._stand_ins
            and real.__name__ in sources.UUID_MAKERS
            and real is not _UUID4
            and _is_a_librarys(real)
        ):
            self._add_stand_in(real, _repeating(real, functools.partial(sources.uuid_like, real)))
        return self._stand_ins.get(real)

    def _replace_factories(self, kind: Any) -> None:
        """Those of a dataclass or a pydantic model. They stay replaced."""
        own = type.__getattribute__(kind, "__dict__")
        if "__dataclass_fields__" in own:
            for cell in getattr(own.get("__init__"), "__closure__", None) or ():
                with contextlib.suppress(ValueError):  # It is empty.
                    cell.cell_contents = self._for(cell.cell_contents) or cell.cell_contents
        fields = own.get("__pydantic_fields__") or {}
        if "__pydantic_generic_metadata__" in own and (
            stale := [it for it in fields.values() if self._for(it.default_factory)]
        ):
            for field in stale:
                field.default_factory = self._stand_ins[field.default_factory]
            kind.model_rebuild(force=True, raise_errors=False)


def _is_a_librarys(function: Any) -> bool:
    """And not a method, nor the app's own, which may give anything."""
    is_plain = type(function) is not MethodType
    return is_plain and (not hasattr(function, "__code__") or not is_of_app(function.__module__, ""))


def _all_classes() -> Iterator[type]:
    seen, waiting = set[int](), [object]
    while waiting:
        for kind in type.__subclasses__(waiting.pop()):
            if (key := object.__hash__(kind)) not in seen:
                seen.add(key)
                waiting.append(kind)
                yield kind


_places = _Places()
hold, release = _places.hold, _places.release


@contextlib.contextmanager
def held() -> Iterator[None]:
    """For many decisions in a row, each of which would otherwise put the stand-ins in place and take them away."""
    hold()
    try:
        yield
    finally:
        release()


def keep_for_good() -> None:
    _places.hold()
    _places.are_for_good = True
