"""An activity or workflow as its workers describe it, for callers that do not have its code."""

import datetime
import decimal
import uuid
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from clockout._core.errors import InvalidInput
from clockout._core.text import quoted, shorten, suggest

_FORMATS = {
    "date-time": datetime.datetime,
    "date": datetime.date,
    "time": datetime.time,
    "duration": datetime.timedelta,
    "uuid": uuid.UUID,
    "decimal": decimal.Decimal,
}


class Published:
    """An empty schema allows any input."""

    def __init__(self, name: str, options: Mapping[str, Any], schema: Mapping[str, Any]) -> None:
        self.name = name
        self.options = options
        self.schema = schema

    def check(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Refuse plain JSON arguments that the function would."""
        if not self.schema:
            return
        positions, name = self.schema["x-positions"], self.name
        if len(args) > len(positions) and not self.schema["x-more-args"]:
            raise InvalidInput(f"{name} takes {len(positions)} arguments in order, not {len(args)}")
        given = dict(zip(positions, args, strict=False))
        for key in given.keys() & kwargs.keys():
            raise InvalidInput(f"{name} got argument {key} twice")
        given.update(kwargs)
        known = self.schema["properties"]
        if self.schema["additionalProperties"] is False:
            for key in given.keys() - known.keys():
                hint = suggest(key, known) or f" It takes: {', '.join(known) or 'nothing'}."
                raise InvalidInput(f"{name} has no argument {quoted(key)}.{hint}")
        if absent := [key for key in self.schema["required"] if key not in given]:
            raise InvalidInput(f"{name} is missing argument {', '.join(absent)}")
        if not self._validator.is_valid(given):
            from jsonschema.exceptions import best_match

            error = best_match(self._validator.iter_errors(given))
            raise InvalidInput(f"{name}: argument {error.json_path[2:]}: {shorten(error.message, 200)}")

    def accepts(self, key: str, value: Any) -> bool:
        """Whether one argument may have this value."""
        part = self.schema.get("properties", {}).get(key, self.schema.get("additionalProperties", True))
        return self.fits(part, value)

    def fits(self, part: Any, value: Any) -> bool:
        """Whether a value is valid by one part of the schema."""
        return bool(self._validator.evolve(schema=part).is_valid(value))

    @cached_property
    def _validator(self) -> Any:
        import jsonschema

        formats = jsonschema.FormatChecker(())
        for name, kind in _FORMATS.items():
            formats.checks(name, raises=ValueError)(_parses_as(kind))
        return jsonschema.Draft202012Validator(self.schema, format_checker=formats)


def _parses_as(kind: type) -> Callable[[object], bool]:
    def check(value: object) -> bool:
        if isinstance(value, str):
            if kind not in _adapters:
                from pydantic import TypeAdapter

                _adapters[kind] = TypeAdapter(kind)
            _adapters[kind].validate_python(value)
        return True

    return check


_adapters: dict[type, Any] = {}
