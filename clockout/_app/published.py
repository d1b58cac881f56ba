"""An activity or workflow as its workers describe it, for callers that do not have its code."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from clockout._core.errors import InvalidInput
from clockout._core.small_tools import cached_property
from clockout._core.text import quoted, shorten, suggest
from clockout._values.encoding import digest, dumps
from clockout._values.notes import Note, json_form, needs_annotation, of_part, split
from clockout._values.quick_schema import QuickSchema
from clockout._values.schema_check import OTHER_NAMES, REMARKS, TAKES_MORE, prepared, validator_for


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

    @cached_property
    def has_secrets(self) -> bool:
        return b'"format":"password"' in dumps(self.schema)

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
        if misfit := self._misfit({key: json_form(it) for key, it in given.items()}):
            raise InvalidInput(f"{name}: argument {misfit.removeprefix('.')}")

    def misfits(self, kwargs: Mapping[str, Any]) -> dict[str, str]:
        """What is wrong with each argument, for a form."""
        found = {key: "it needs a value" for key in self.schema["required"] if key not in kwargs}
        for key in kwargs.keys() - self.schema["properties"].keys():
            if self.schema["additionalProperties"] is False:
                found[key] = f"{self.name} has no such argument"
        for error in self._validator.iter_errors({key: json_form(it) for key, it in kwargs.items()}):
            if error.path:
                key, why = error.path[0], _in_words(error).removeprefix(f".{error.path[0]}").lstrip(":. ")
                found[key] = f"{found[key]}; {why}" if key in found else why
        return found

    def unknown_fields(self, value: Any, place: tuple[Any, ...]) -> list[str]:
        """The keys in a value, at any depth, that the models at its place would ignore."""
        if isinstance(value, list):
            return [key for at, it in enumerate(value) for key in self.unknown_fields(it, (*place, at))]
        models = [it for it in self.at(place) if it.get("type") in ("object", None)] if isinstance(value, dict) else []
        if not models:
            return []
        takes_any = any("properties" not in it or it.get("additionalProperties") or it.get(TAKES_MORE) for it in models)
        known = {*chain(*(it.get("properties", ()) for it in models))}
        known.update(*chain(*(it.get(OTHER_NAMES, {}).values() for it in models)))
        own = [] if takes_any else [key for key in value if key not in known]
        return own + [key for step, it in value.items() for key in self.unknown_fields(it, (*place, step))]

    def misfit(self, stored: Any) -> str | None:
        """Where and how a value breaks the whole schema, as in `.price: ...`, if it does."""
        form, note = split(stored)
        return self._misfit(form) or next(self._untyped_classes(form, note, ()), None)

    def at(self, place: Sequence[Any]) -> list[Mapping[str, Any]]:
        """The choices that the schema has for a place in the JSON."""
        here = list(choices_in(self.schema, self.schema))
        for step in place:
            here = [it for schema in here for it in choices_in(self.schema, _inside(schema, step))]
        return here

    def is_untyped(self, place: Sequence[Any]) -> bool:
        """Whether no annotation says what is at this place."""
        return bool(choices := self.at(place)) and all(map(_allows_anything, choices))

    def _untyped_classes(self, form: Any, note: Note | None, place: tuple[Any, ...]) -> Iterator[str]:
        if note and "class" in note and self.is_untyped(place):
            path = "".join(f"[{it}]" if isinstance(it, int) else f".{it}" for it in place)
            yield f"{path} {needs_annotation(note['class'][0])}"
        elif note and isinstance(form, list | dict):
            for slot, part in enumerate(form) if isinstance(form, list) else form.items():
                yield from self._untyped_classes(part, of_part(note, slot), (*place, slot))

    def _misfit(self, value: Any) -> str | None:
        if self.fits(self.schema, value) or self._validator.is_valid(value):
            return None
        return _in_words(*self._validator.iter_errors(value))

    def accepts(self, key: str, value: Any) -> bool:
        """Whether one argument may have this value."""
        if key not in self.schema.get("properties", {}):
            for version in (it for it in self.earlier if key in it.schema["properties"]):
                return version.accepts(key, value)
        part = self.schema.get("properties", {}).get(key, self.schema.get("additionalProperties", True))
        return self.fits(part, value)

    def fits(self, part: Any, value: Any) -> bool:
        """Whether a value is valid by one part of the schema as it is, with nothing converted."""
        return self._quick.fits(part, value)

    @cached_property
    def _quick(self) -> QuickSchema:
        return QuickSchema(self.schema, self._fits_by_library)

    def _fits_by_library(self, part: Any, value: Any) -> bool:
        return bool(self._exact_validator.evolve(schema=prepared(part, converts=False)).is_valid(value))

    @cached_property
    def _validator(self) -> Any:
        return validator_for(self.schema, converts=True)

    @cached_property
    def _exact_validator(self) -> Any:
        return validator_for(self.schema, converts=False)


def choices_in(whole: Mapping[str, Any], part: Any) -> Iterator[Mapping[str, Any]]:
    """The schemas that a part of the `whole` stands for, through its references and unions."""
    if not isinstance(part, dict):
        return
    if "$ref" in part:
        yield from choices_in(whole, whole.get("$defs", {}).get(part["$ref"].rpartition("/")[2]))
    elif choices := part.get("anyOf", part.get("oneOf")):
        for choice in choices:
            yield from choices_in(whole, choice)
    else:
        yield part


def _inside(schema: Mapping[str, Any], step: Any) -> Any:
    if _allows_anything(schema):
        return {}
    if isinstance(step, int):
        first = schema.get("prefixItems", ())
        return first[step] if step < len(first) else schema.get("items")
    found = schema.get("properties", {}).get(step, schema.get("additionalProperties"))
    return {} if found is True else found


def _allows_anything(schema: Mapping[str, Any]) -> bool:
    return schema.keys().isdisjoint(("type", "enum", "const", "not", "allOf", TAKES_MORE))


def _in_words(*errors: Any) -> str:
    """Where and what the most telling of them is."""
    from jsonschema.exceptions import best_match

    error = best_match(errors)
    return f"{error.json_path[1:]}: {shorten(_message_of(error), 200)}"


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
        if holds_names or key not in ("default", "description", "examples", "title", *REMARKS)
    }
