"""From any exception to the stored form of an error. Its details are a payload, so this needs the codec."""

import traceback
from typing import Any

from clockout._core import errors
from clockout._core.encoding import bounded
from clockout._core.failures import record
from clockout._core.limits import MAX_DETAILS, MAX_MESSAGE
from clockout._core.text import shorten
from clockout._define.codec import ANY


def describe(error: BaseException) -> dict[str, Any]:
    """The stored form of an exception. A `Failure` keeps the type and traceback of its first cause."""
    trace = "".join(traceback.format_exception(error))
    if isinstance(error, errors.Failure):
        return record(_text(error.type), _text(error.message), _text(error.traceback) or trace, _plain(error.details))
    return record(type(error).__name__, _text(error), trace)


def _text(value: object) -> str:
    """Describing an error must never raise another."""
    try:
        return value.__name__ if isinstance(value, type) else str(value)
    except Exception:
        return "(its __str__ raised)"


def _plain(details: Any) -> Any:
    try:
        plain = ANY.dump("the details", details)
        bounded("the details", plain, MAX_DETAILS)
    except Exception as error:
        return shorten(f"(left out: {_text(error)})", MAX_MESSAGE)
    return plain
