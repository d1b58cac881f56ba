"""An activity or workflow as its workers describe it, for callers that do not have its code."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from clockout._core.errors import InvalidInput
from clockout._core.small_tools import cached_property
from clockout._core.text import quoted, shorten, suggest
from clockout._values.encoding import digest, dumps
from clockout._values.notes import Note, json_form, needs_annotation, of_part, split
from clockout._values.schema_check import REMARKS, TAKES_MORE, prepared, validator_for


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
        alone = Published(self.name, self.options, {**self.schema, "required": []})
        for key, value in kwargs.items():
            try:
                alone.check((), {key: value})
            except InvalidInput as error:
                found[key] = str(error).removeprefix(f"{self.name}: argument {key}").lstrip(":. ")
        return found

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
        """Whether a value is valid by one part of the schema as it is, with nothing converted."""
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
