"""An activity or workflow as its workers describe it, for callers that do not have its code."""

import contextlib
import datetime
import decimal
import uuid
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from clockout._core.cached import cached_property
from clockout._core.encoding import digest
from clockout._core.errors import InvalidInput
from clockout._core.text import quoted, shorten, suggest

DECIMAL_TITLE = "Decimal"
_FORMATS = {
    "date-time": datetime.datetime,
    "date": datetime.date,
    "time": datetime.time,
    "duration": datetime.timedelta,
    "uuid": uuid.UUID,
    "decimal": decimal.Decimal,
}


class Published:
    """An empty schema allows any input. `earlier` has the other schemas that the fleet has for it, in mid-deploy."""

    def __init__(
        self, name: str, options: Mapping[str, Any], schema: Mapping[str, Any], earlier: Sequence["Published"] = ()
    ) -> None:
        self.name = name
        self.options = options
        self.schema = schema
        self.earlier = earlier
        self.digest = schema_digest(schema) if schema else None

    def that_takes(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> "Published":
        """The newest version that does. If none does, this one's refusal is raised."""
        try:
            self.check(args, kwargs)
        except InvalidInput:
            for version in self.earlier:
                with contextlib.suppress(InvalidInput):
                    return version.that_takes(args, kwargs)
            raise
        return self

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
        if misfit := self.misfit(given):
            raise InvalidInput(f"{name}: argument {misfit.removeprefix('.')}")

    def misfit(self, value: Any) -> str | None:
        """Where and how a value breaks the whole schema, as in `.price: ...`, if it does."""
        if self._validator.is_valid(value):
            return None
        from jsonschema.exceptions import best_match

        error = best_match(self._validator.iter_errors(value))
        path = error.json_path[1:]
        return f"{path}: {shorten(_message_of(error), 200)}"

    def accepts(self, key: str, value: Any) -> bool:
        """Whether one argument may have this value."""
        if key not in self.schema.get("properties", {}):
            for version in (it for it in self.earlier if key in it.schema["properties"]):
                return version.accepts(key, value)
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


def _message_of(error: Any) -> str:
    """A type that cannot travel has a schema that says why, which may be one of several choices."""
    for it in (error, *error.context):
        if it.validator == "not" and isinstance(it.validator_value, dict) and "description" in it.validator_value:
            return str(it.validator_value["description"])
    return str(error.message)


def schema_digest(schema: Mapping[str, Any]) -> str:
    """Of what decides which inputs fit. A default may be worked out at each import, and so is no part of that."""
    return digest(_without_remarks(schema))


def _without_remarks(part: Any, *, holds_names: bool = False) -> Any:
    if isinstance(part, list):
        return [_without_remarks(it) for it in part]
    if not isinstance(part, Mapping):
        return part
    return {
        key: _without_remarks(it, holds_names=not holds_names and key in ("properties", "$defs"))
        for key, it in part.items()
        if holds_names or key not in ("default", "description", "examples", "title")
    }


def _parses_as(kind: type) -> Callable[[object], bool]:
    def check(value: object) -> bool:
        if isinstance(value, str):
            _adapter_for(kind).validate_python(value)
        return True

    return check


@cache
def _adapter_for(kind: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)
