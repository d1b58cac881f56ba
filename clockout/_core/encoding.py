"""Writing payloads as JSON, within the size limit."""

import json
from typing import Any

from clockout._core.errors import InvalidInput
from clockout._core.limits import max_payload

_encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, allow_nan=False).encode
_ALWAYS_FITS = 256  # Spares small payloads the look-up of the limit.


def dumps(plain: Any) -> bytes:
    return _encode(plain).encode()


def bounded(what: str, plain: Any, limit: int | None = None) -> bytes:
    """`dumps`, refusing what is larger than `limit`, by default the payload limit."""
    text = dumps(plain)
    if len(text) > _ALWAYS_FITS and len(text) > (most := limit or max_payload()):
        raise InvalidInput(
            f"{what} is {len(text):,} bytes of JSON, over the limit of {most:,}. "
            "Store it elsewhere and pass a reference to it."
        )
    return text
