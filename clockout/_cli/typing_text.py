"""Text that somebody typed, as the value that its argument takes."""

import base64
import contextlib
import json
import math
import os
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from clockout._app.published import Published
from clockout._cli.shared import parse_duration
from clockout._core.errors import InvalidInput
from clockout._core.limits import MAX_DEPTH
from clockout._core.text import quoted
from clockout._values.schema_check import DECIMAL_TITLE


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) != len(pairs):
        keys = [key for key, _ in pairs]
        raise InvalidInput(f"field {quoted(next(key for key in keys if keys.count(key) > 1))} appears twice")
    return members


class _Written(str):
    """A JSON number that a float would not give back digit for digit."""

    def __repr__(self) -> str:
        return str(self)


def _float_or_written(text: str) -> float | _Written:
    return number if repr(number := float(text)) == text and not text.endswith("0") else _Written(text)


DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)
# For arguments. What it gives must go through `with_numbers`.
ARGUMENTS_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_float=_float_or_written)


def with_numbers(published: Published, value: Any, place: tuple[Any, ...] = ()) -> Any:
    """With each number as the type that its place in the arguments takes: a `Decimal` keeps all its digits."""
    if type(value) not in (dict, list, _Written):
        return value
    if isinstance(value, _Written):
        return _number_for(published, value, place)
    if len(place) > MAX_DEPTH:
        return value
    if isinstance(value, dict):
        return {key: with_numbers(published, it, (*place, key)) for key, it in value.items()}
    return [with_numbers(published, it, (*place, at)) for at, it in enumerate(value)]


def _number_for(published: Published, value: _Written, place: tuple[Any, ...]) -> float | Decimal:
    choices, number = [it for it in published.at(place) if it.get("type") == "number"], float(value)
    decimals = [it for it in choices if it.get("title") == DECIMAL_TITLE]
    takes_float, is_kept = len(choices) > len(decimals), fits_a_float(value)
    if decimals and not (takes_float and is_kept):
        if not any(it.keys() <= {"type", "title"} or published.fits(it, number) for it in decimals):
            return number  # It is out of bounds, which the schema checks only for a number.
        with contextlib.suppress(ArithmeticError):
            return Decimal(value)
    if takes_float or is_kept or not math.isfinite(number):
        return number
    advice = "Put it in quotes, or annotate it as Decimal or float"
    raise InvalidInput(f"argument {'.'.join(map(str, place))}: {quoted(value)} would be rounded to {number}. {advice}")


def fits_a_float(text: str) -> bool:
    """Some programs write every float with 17 digits, as in 0.10000000000000001."""
    try:
        return Decimal(text) in (Decimal(repr(float(text))), Decimal(f"{float(text):.17g}") if "." in text else None)
    except ArithmeticError:
        return False


def why_not_json(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
    return f"nested more than {MAX_DEPTH} levels deep" if isinstance(error, RecursionError) else str(error)


def parse_json(what: str, text: str, decoder: json.JSONDecoder = DECODER) -> Any:
    try:
        return decoder.decode(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{what}: {why_not_json(error)}") from None


def parse_payload(text: str, *, is_from_a_shell: bool = True) -> Any:
    try:
        payload = parse_json("the payload", text)
    except InvalidInput as error:
        in_a_shell = """ (in a shell, '"yes"')""" if is_from_a_shell else ""
        raise InvalidInput(f'{error}. Text needs quotes of its own, as in "yes"{in_a_shell}.') from None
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
    if isinstance(value := _first_reading(published, key, text), dict | list):
        return with_numbers(published, parse_json(key, text, ARGUMENTS_DECODER), (key,))
    return value


def is_unannotated(published: Published, key: str) -> bool:
    return bool(published.schema) and all(published.accepts(key, it) for it in list[Any]((None, [{}], 0.5)))


def _first_reading(published: Published, key: str, text: str) -> Any:
    if published.schema.get("properties", {}).get(key, {}).get("format") in ("binary", "base64url"):
        return base64.urlsafe_b64encode(os.fsencode(text)).decode()  # Bytes travel as base64.
    readings = list(_readings(text))
    structure_or_text = next((value for value in readings if isinstance(value, dict | list)), text)
    if not published.schema:  # The worker makes a number of text when it must, but never text of a number.
        return structure_or_text
    if is_unannotated(published, key):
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
