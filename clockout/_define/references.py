"""How a pickle refers to an activity or workflow: by the import that registers it, much as it refers to a function."""

import contextlib
import importlib
import sys
from collections import Counter
from types import FrameType
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

_MAIN = ("__main__", "__mp_main__")


class Reference(NamedTuple):
    # The module that was being imported, if any.
    module: str
    kind: str
    name: str
    # How many of that name it had registered before, in other apps.
    number: int


_registered: WeakValueDictionary[Reference, Any] = WeakValueDictionary()
_so_far: Counter[tuple[str, str, str]] = Counter()


def register(kind: str, name: str, definition: object) -> Reference:
    frame: FrameType | None = sys._getframe()  # noqa: SLF001
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    module = str(frame.f_globals.get("__name__", "")) if frame else ""
    key = (_MAIN[0] if module in _MAIN else module, kind, name)
    reference = Reference(*key, _so_far[key])
    _so_far[key] += 1
    _registered[reference] = definition
    return reference


def follow(reference: Reference) -> Any:
    """None if this process has no such definition, and no import gives it one."""
    if reference not in _registered and reference.module:
        with contextlib.suppress(ModuleNotFoundError):
            importlib.import_module(reference.module)
    return _registered.get(reference)
