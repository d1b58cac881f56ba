"""Checking JSON against a published schema without `jsonschema`, as far as the schema is a plain one.

That library takes longer to import than most commands take to run, and a hundred times as long as an enqueue for a
model of 1 KB. It is still asked about any part with a rarer keyword, and it words every refusal.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from clockout._values.schema_check import DECIMAL_TITLE, REMARKS, Schema, has_format

_BOUNDS = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
}
_PLAIN_KEYWORDS = {
    *("type", "$ref", "anyOf", "items", "properties", "required", "additionalProperties", "enum", "format", *_BOUNDS),
    *(
        "title",
        "description",
        "default",
        "$defs",
        "x-positions",
        "x-more-args",
        "x-validators",
    ),  # These refuse nothing.
}
_TYPES = {
    type(None): ("null",),
    bool: ("boolean",),
    int: ("integer", "number"),
    float: ("number",),
    str: ("string",),
    list: ("array",),
    dict: ("object",),
}
Check = Callable[[Any], bool]


class QuickSchema:
    """Nothing is converted. `ask_library` says whether a value fits a part of the `whole` schema."""

    def __init__(self, whole: Schema, ask_library: Callable[[Any, Any], bool]) -> None:
        self._definitions, self._ask_library = whole.get("$defs", {}), ask_library
        # For each part's id and each type: the part, which keeps that id in use, and its check.
        self._checks: dict[tuple[int, type], tuple[Any, Check | bool]] = {}

    def fits(self, part: Any, value: Any) -> bool:
        try:
            check = self._checks[id(part), type(value)][1]
        except KeyError:
            check = self._check_for(part, type(value))
            self._checks[id(part), type(value)] = part, check
        return check if type(check) is bool else check(value)

    def _check_for(self, part: Any, kind: type) -> Check | bool:
        """For the values of one type. Often the type alone decides."""
        if isinstance(part, bool):
            return part

        def ask_library(value: Any) -> bool:
            return self._ask_library(part, value)

        wanted = part.get("type")
        if kind not in _TYPES or isinstance(wanted, list) or (wanted == "integer" and kind is float):
            return ask_library
        if wanted and wanted not in _TYPES[kind]:
            return False
        if part.get("title") == DECIMAL_TITLE and kind is str and part.keys() <= {"type", "title", "pattern", *REMARKS}:
            return lambda text: has_format("decimal", text) or ask_library(text)
        is_plain = part.keys() <= _PLAIN_KEYWORDS and not (kind is str and part.get("title") == DECIMAL_TITLE)
        named = self._definitions.get(part["$ref"].removeprefix("#/$defs/")) if "$ref" in part else True
        if not is_plain or named is None or ("enum" in part and kind is not str):
            return ask_library
        checks = self._checks_of_keywords(part, kind)
        if "$ref" in part:
            checks.append(partial(self.fits, named))
        return (lambda value: all(it(value) for it in checks)) if checks[1:] else checks[0] if checks else True

    def _checks_of_keywords(self, part: Schema, kind: type) -> list[Check]:
        fits, checks = self.fits, list[Check]()
        known, others = part.get("properties", {}), part.get("additionalProperties", True)
        required = set(part.get("required", ()))

        def fits_a_choice(value: Any) -> bool:
            return any(fits(it, value) for it in part["anyOf"])

        def has_its_fields(value: dict[str, Any]) -> bool:
            for name, it in value.items():
                if not fits(known.get(name, others), it):
                    return False
            return value.keys() >= required

        if "anyOf" in part:
            checks.append(fits_a_choice)
        if "enum" in part:
            checks.append(part["enum"].__contains__)
        if kind is str and "format" in part:
            checks.append(lambda text: has_format(part["format"], text))
        if kind in (int, float) and (bounds := [(_BOUNDS[it], part[it]) for it in part.keys() & _BOUNDS]):
            checks.append(lambda number: all(holds(number, bound) for holds, bound in bounds))
        if kind is list and "items" in part:
            checks.append(lambda items: all(fits(part["items"], it) for it in items))
        if kind is dict and (known or required or others is not True):
            checks.append(has_its_fields)
        return checks
