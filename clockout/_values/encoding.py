"""Plain data as bytes: compact JSON in UTF-8, with no NaN; or for a large value MessagePack, which needs no base64."""

import base64
import hashlib
import json
from typing import Any

import msgspec

from clockout._core.errors import InvalidInput
from clockout._core.limits import LARGE
from clockout._values import allowance


def bytes_as_text(part: object) -> str:
    """Plain data has `bytes` only as the attachments of a large value."""
    if not isinstance(part, bytes):
        raise TypeError(f"Object of type {type(part).__name__} is not JSON serializable")
    return base64.urlsafe_b64encode(part).decode()


# `json.dumps` builds one of these for each call, which costs more than writing a small payload. msgspec is no
# substitute: it writes NaN as null, and spells some floats in another way, which would change stored digests.
_write = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    None, bytes_as_text, json.encoder.encode_basestring, None, ":", ",", False, False, False
)
_write_quickly = msgspec.json.Encoder().encode
loads = msgspec.json.Decoder().decode
_ALWAYS_FITS = 256  # Spares small payloads the look-up of the limit.

_pack, _unpack = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode
_LIST_OF_ONE = 0x91  # How MessagePack begins one. No JSON begins so.
# For an integer of over 64 bits, and a subclass of one of JSON's types.
_NOT_FOR_MESSAGEPACK = (OverflowError, TypeError)


def dumps(plain: Any) -> bytes:
    return "".join(_write(plain, 0)).encode()


def as_json(plain: Any) -> bytes:
    """Several times as quick as `dumps`, for data that is known to have no NaN."""
    try:
        return _write_quickly(plain)
    except TypeError:  # It has a subclass of one of JSON's types.
        return dumps(plain)


def encoded(what: str, plain: Any) -> bytes:
    """A user's value, for `decoded`. It is JSON unless it is longer than `LARGE`. One past the limit is refused."""
    try:
        data = _pack((plain,))
    except _NOT_FOR_MESSAGEPACK:
        data = b""
    if len(data) <= LARGE:
        data = dumps(plain)
    if len(data) > _ALWAYS_FITS and len(data) > allowance.room():
        raise InvalidInput(f"{what} {allowance.too_large()}")
    return data


def decoded(data: bytes) -> Any:
    return _unpack(data)[0] if data[0] == _LIST_OF_ONE else loads(data)


def size_of(plain: Any) -> int:
    """About how many bytes it takes."""
    try:
        return len(_pack((plain,)))
    except _NOT_FOR_MESSAGEPACK:
        return len(dumps(plain))


def bounded(what: str, plain: Any, limit: int) -> bytes:
    """`dumps`, for what is never stored apart."""
    if len(text := dumps(plain)) > limit:
        raise InvalidInput(
            f"{what} is {len(text):,} bytes of JSON, over the limit of {limit:,}. "
            "Store it elsewhere and pass a reference to it."
        )
    return text


def digest(plain: Any) -> str:
    """The same for equal JSON data, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(loads(dumps(plain)), sort_keys=True).encode()).hexdigest()[:16]


def in_fixed_form(plain: Any) -> bytes:
    """The same for data that is the same but for the order of its keys, and quick for a large value."""
    try:
        return msgspec.msgpack.encode(plain, order="sorted")
    except _NOT_FOR_MESSAGEPACK:
        return json.dumps(plain, sort_keys=True).encode()
