"""Checking JSON against a published schema, without refusing anything that the function itself would take.

JSON Schema's own rules are stricter than pydantic's in places. In those, this asks pydantic, or leaves the value for
the worker to judge.
"""

import contextlib
import datetime
import decimal
import functools
import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import Any

DECIMAL_TITLE = "Decimal"
# Remarks that `schemas` adds. They are no part of a schema's digest.
TAKES_MORE = "x-takes-more"  # Only the worker can judge this part.
OTHER_NAMES = "x-other-names"  # For a field of an object, the other keys that may stand for it.
STRICT = "x-strict"  # It is not converted from another type.
REMARKS = (TAKES_MORE, OTHER_NAMES, STRICT)

Schema = Mapping[str, Any]
Errors = Iterator[Any]

_FORMATS = {
    "date-time": datetime.datetime,
    "date": datetime.date,
    "time": datetime.time,
    "duration": datetime.timedelta,
    "uuid": uuid.UUID,
    "decimal": decimal.Decimal,
}
_CONVERTED = {"integer": int, "number": float, "boolean": bool}


def validator_for(schema: Schema, *, converts: bool) -> Any:
    """With `converts`, it allows for what validation converts, such as `"5"` for an integer."""
    import jsonschema

    formats = jsonschema.FormatChecker(())
    for name, kind in _FORMATS.items():
        formats.checks(name, raises=ValueError)(functools.partial(_parses_as, kind))
    formats.checks("decimal number", raises=ArithmeticError)(_is_decimal)
    return _validator_class(converts=converts)(prepared(schema, converts=converts), format_checker=formats)


@functools.cache
def _validator_class(*, converts: bool) -> Any:
    from jsonschema import Draft202012Validator, validators

    standard: Mapping[str, Callable[..., Errors]] = Draft202012Validator.VALIDATORS
    ours: dict[str, Any] = {
        "multipleOf": _multiple_of,
        "pattern": _pattern,
        "oneOf": standard["anyOf"],  # Of the choices that fit, pydantic takes one.
        "uniqueItems": lambda *_: (),  # A set drops the repeats.
        "required": functools.partial(_required, standard["required"]),
        "additionalProperties": functools.partial(_additional, standard["additionalProperties"]),
    }
    if converts:
        ours |= {name: functools.partial(_converted, standard[name]) for name in ("type", "enum", "const")}
    extend: Any = validators.extend
    return extend(Draft202012Validator, ours)


def prepared(part: Any, *, converts: bool, holds_names: bool = False) -> Any:
    """A schema as the validator is given it."""
    if isinstance(part, list):
        return [prepared(it, converts=converts) for it in part]
    if not isinstance(part, Mapping):
        return part
    if not holds_names and converts and part.get(TAKES_MORE):
        part = {"$defs": part.get("$defs", {})}
    if not holds_names and len(by_pattern := part.get("patternProperties", ())) == 1:
        # The library would match these keys with Python's `re`.
        ((pattern, values),) = by_pattern.items()
        part = {**part, "patternProperties": {}, "additionalProperties": values, "propertyNames": {"pattern": pattern}}
    if not holds_names and part.get("title") == DECIMAL_TITLE and part.get("type") == "string":
        part = {"format": "decimal number", **part}
    return {
        key: it
        if not holds_names and key in ("const", "enum", "default", OTHER_NAMES)
        else prepared(it, converts=converts, holds_names=not holds_names and key in ("properties", "$defs"))
        for key, it in part.items()
    }


def _converted(standard: Callable[..., Errors], validator: Any, wanted: Any, value: Any, schema: Schema) -> Errors:
    errors = list(standard(validator, wanted, value, schema))
    if errors and isinstance(value, str | int | float) and not schema.get(STRICT):
        if schema.get("format") in _FORMATS and _is_taken(_adapter_for(_FORMATS[schema["format"]]), value):
            return
        kind = _CONVERTED.get(str(schema.get("type")))
        if kind and type(value) is not kind and _is_taken(_adapter_for(kind), value):
            errors = list(validator.descend(_adapter_for(kind).validate_python(value), schema))
    yield from errors


def _multiple_of(_: Any, step: float, value: Any, schema: Schema) -> Errors:
    """19.99 is a multiple of 0.01, though not to the last binary digit."""
    kind = int if type(value) is type(step) is int else float
    if type(value) in (int, float) and not _is_taken(_constrained(kind, "multiple_of", step), value):
        yield _error(f"{value!r} is not a multiple of {step}")


def _pattern(_: Any, pattern: str, value: Any, schema: Schema) -> Errors:
    """pydantic has two engines, and the schema does not say which. So text is refused only if neither matches it."""
    from pydantic_core import SchemaError

    if not isinstance(value, str):
        return
    if schema.get("title") == DECIMAL_TITLE and _is_taken(_adapter_for(decimal.Decimal), value):
        return  # Its pattern does not allow for every way of writing a number, such as 1E+3.
    answers = []
    with contextlib.suppress(SchemaError):
        answers.append(_is_taken(_constrained(str, "pattern", pattern), value))
    if not any(answers):
        with contextlib.suppress(re.error):
            answers.append(bool(re.search(pattern, value)))
    if answers and not any(answers):
        yield _error(f"{value!r} does not match {pattern!r}")


def _required(standard: Callable[..., Errors], validator: Any, names: list[str], value: Any, schema: Schema) -> Errors:
    if isinstance(value, dict) and (others := schema.get(OTHER_NAMES)):
        names = [name for name in names if value.keys().isdisjoint(others.get(name, ()))]
    return standard(validator, names, value, schema)


def _additional(standard: Callable[..., Errors], validator: Any, allowed: Any, value: Any, schema: Schema) -> Errors:
    if isinstance(value, dict) and (others := schema.get(OTHER_NAMES)):
        value = {key: part for key, part in value.items() if not any(key in keys for keys in others.values())}
    return standard(validator, allowed, value, schema)


def _error(message: str) -> Any:
    from jsonschema import ValidationError

    return ValidationError(message)


def has_format(name: str, text: str) -> bool:
    """True for a format that is not checked."""
    return name not in _FORMATS or _is_taken(_adapter_for(_FORMATS[name]), text)


def _parses_as(kind: type, value: object) -> bool:
    if isinstance(value, str):
        _adapter_for(kind).validate_python(value)
    return True


def _is_decimal(value: object) -> bool:
    """NaN passes, since the schema does not say whether it is allowed."""
    return not isinstance(value, str) or decimal.Decimal(value) is not None


def _is_taken(adapter: Any, value: Any) -> bool:
    try:
        adapter.validate_python(value)
    except ValueError:
        return False
    return True


@functools.cache
def _adapter_for(kind: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


@functools.lru_cache(maxsize=256, typed=True)
def _constrained(kind: type, constraint: str, bound: Any) -> Any:
    from pydantic_core import SchemaValidator

    schema: Any = {"type": kind.__name__, constraint: bound}
    return SchemaValidator(schema)
