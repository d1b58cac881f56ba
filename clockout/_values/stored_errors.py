"""From any exception to the stored form of an error; and the details of an error or a heartbeat.

Any attribute of an exception may be the user's code, and describing an error must never raise another.
"""

import contextlib
import math
import traceback
from types import CodeType, TracebackType
from typing import Any, ClassVar

from clockout._core import errors
from clockout._core.errors import InvalidInput
from clockout._core.limits import MAX_DETAILS, MAX_MESSAGE
from clockout._core.text import shorten
from clockout._values.attachments import ARRAY
from clockout._values.codec import ANY
from clockout._values.encoding import bounded
from clockout._values.failures import attribute_of, record, text_of, type_of
from clockout._values.notes import attached_to
from clockout._values.noting import NotFinite
from clockout._values.parts import changed, is_record, parts_of

_MOST_STACKS = 256


def dump(what: str, details: Any) -> Any:
    with contextlib.suppress(InvalidInput):
        plain = ANY.dump(what, details)
        if not any(it[1] == ARRAY for it in attached_to(plain)):
            return plain
    return ANY.dump(what, changed(details, _storable))


def _storable(part: Any) -> Any:
    """The numbers of numpy, torch and the like become Python's own, and a model or a dataclass a dict of its fields."""
    if is_record(part):
        return dict(parts_of(part) or ())
    if hasattr(type(part), "tolist") and getattr(getattr(part, "dtype", None), "kind", None) not in ("m", "M"):
        return changed(part.tolist(), _finite)
    return _finite(part)


def _finite(part: Any) -> Any:
    return NotFinite(float(part)) if isinstance(part, float) and not math.isfinite(part) else part


def describe(error: BaseException) -> dict[str, Any]:
    """The stored form of an exception. A `Failure` keeps the type and traceback of its first cause."""
    trace = traceback_of(error)
    if not issubclass(type(error), errors.Failure):
        return record(type(error).__name__, text_of(error), trace)
    message, first_trace = attribute_of(error, "message", error), attribute_of(error, "traceback", "")
    details = _plain(attribute_of(error, "details", None))
    return record(type_of(error), text_of(message), text_of(first_trace) or trace, details)


def summary_of(error: BaseException) -> str:
    return f"{type(error).__name__}: {text_of(error)}"


def frames_of(error: BaseException) -> TracebackType | None:
    frames: TracebackType | None = vars(BaseException)["__traceback__"].__get__(error)
    return frames


class _Frames(traceback.StackSummary):
    """A stack whose lines are written once. Python takes many times as long over that as over a whole task."""

    # By each frame's code and instruction. A stack holds its code, so no other code comes to have the same id.
    _known: ClassVar[dict[tuple[int, ...], "_Frames"]] = {}
    _codes: list[CodeType]
    _lines: list[str]

    @classmethod
    def of(cls, error: BaseException) -> "_Frames":
        codes, places, at = list[CodeType](), list[int](), frames_of(error)
        while at:
            codes.append(at.tb_frame.f_code)
            places += id(codes[-1]), at.tb_lasti, at.tb_lineno
            at = at.tb_next
        if (stack := cls._known.get(key := tuple(places))) is None:
            if len(cls._known) >= _MOST_STACKS:
                cls._known.clear()
            whole = traceback.extract_tb(frames_of(error))
            stack = cls(whole[:1])  # Which only says whether there are any.
            stack._codes, stack._lines = codes, whole.format()
            cls._known[key] = stack
        return stack

    def format(self, **_: Any) -> list[str]:
        return self._lines


def _described(error: BaseException) -> traceback.TracebackException:
    whole = traceback.TracebackException(type(error), error, frames_of(error), compact=True, limit=0)
    waiting: list[tuple[traceback.TracebackException, Any]] = [(whole, error)]
    while waiting:
        part, its = waiting.pop()
        part.stack = _Frames.of(its)
        if part.__cause__:
            waiting.append((part.__cause__, its.__cause__))
        if part.__context__:
            waiting.append((part.__context__, its.__context__))
        if part.exceptions:
            waiting += zip(part.exceptions, its.exceptions, strict=True)
    return whole


def traceback_of(error: BaseException) -> str:
    """As Python prints it; or, if the exception defeats that, its own frames without its causes and notes."""
    try:
        return "".join(_described(error).format())
    except BaseException:
        frames = "".join(traceback.format_tb(frames_of(error)))
        return f"Traceback (most recent call last):\n{frames}{summary_of(error)}\n"


def _plain(details: Any) -> Any:
    try:
        plain = dump("the details", details)
        bounded("the details", plain, MAX_DETAILS)
    except BaseException as error:
        return shorten(f"(left out: {text_of(error)})", MAX_MESSAGE)
    return plain
