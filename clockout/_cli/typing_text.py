"""Text that somebody typed, as the value that its argument takes."""

import base64
import contextlib
import json
import os
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from clockout._cli.shared import parse_duration
from clockout._core.errors import InvalidInput
from clockout._core.limits import MAX_DEPTH
from clockout._core.text import quoted
from clockout._define.published import Published


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) != len(pairs):
        keys = [key for key, _ in pairs]
        raise InvalidInput(f"field {quoted(next(key for key in keys if keys.count(key) > 1))} appears twice")
    return members


DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


def why_not_json(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
    return f"nested more than {MAX_DEPTH} levels deep" if isinstance(error, RecursionError) else str(error)


def parse_json(what: str, text: str) -> Any:
    try:
        return DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{what}: {why_not_json(error)}") from None


def parse_payload(text: str) -> Any:
    try:
        payload = parse_json("the payload", text)
    except InvalidInput as error:
        raise InvalidInput(f'{error}. Text needs quotes of its own, as in "yes" (in a shell, \'"yes"\').') from None
    json.loads(text, parse_float=_refuse_if_rounded)
    return payload


def _refuse_if_rounded(number: str) -> None:
    if Decimal(number) != Decimal(repr(float(number))):
        raise InvalidInput(f"the number {quoted(number)} would be rounded; for a Decimal, put it in quotes")


def parse_place(text: str) -> int | str:
    """Where a reset goes back to: an event's number, or else a word such as `start`."""
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 20 else text


def typed(published: Published, key: str, text: str) -> Any:
    """The first reading that the schema allows. Text comes first, so that it stays text wherever text will do."""
    if published.schema.get("properties", {}).get(key, {}).get("format") in ("binary", "base64url"):
        return base64.urlsafe_b64encode(os.fsencode(text)).decode()  # Bytes travel as base64.
    readings = list(_readings(text))
    structure_or_text = next((value for value in readings if isinstance(value, dict | list)), text)
    if not published.schema:  # The worker makes a number of text when it must, but never text of a number.
        return structure_or_text
    if published.accepts(key, None) and published.accepts(key, [{}]) and published.accepts(key, 0.5):  # Unannotated.
        exact = [value for value in readings[1:2] if isinstance(value, dict | list) or json.dumps(value) == text]
        return exact[0] if exact else text
    return next((value for value in readings if published.accepts(key, value)), structure_or_text)


def _readings(text: str) -> Iterator[Any]:
    yield text
    with contextlib.suppress(ValueError, RecursionError):
        yield DECODER.decode(text.lower() if text in ("True", "False") else text)
    with contextlib.suppress(ValueError):
        yield int(text)
    with contextlib.suppress(ValueError):
        yield float(text)
    if (length := parse_duration(text)) is not None:
        yield f"PT{length:f}S"
