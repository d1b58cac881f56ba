"""What an annotation says about the places in a value, read from pydantic's core schema."""

from collections.abc import Iterator, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from clockout._values.parts import KEY, Path, is_record, part_at

Schema = Mapping[str, Any]

_ANYTHING: Schema = {"type": "any"}
_EXTRA: Schema = {"type": "extra"}  # A field that is not declared, which is untyped unless another choice declares it.
_PLAIN = ("any", "none", "bool", "int", "float", "str", "list", "dict", "nullable", "union")
_NAMED_TUPLES = ("named-tuple", "arguments")  # Which it is depends on the version of pydantic.
_STANDARD = {kind.__name__.lower(): kind for kind in (date, datetime, time, timedelta, Decimal, UUID)}
# Under these keys, a schema holds others that are for the same place.
_SAME_PLACE = ("schema", "json_schema", "lax_schema", "choices", "steps")


class Shape:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        nodes = list(_nodes(schema))
        self._named = {node["ref"]: node for node in nodes if isinstance(node.get("ref"), str)}
        self.kinds = {node["type"] for node in nodes}
        self.keeps_extra_fields = any(
            "allow" in (it.get("extra_behavior"), it.get("config", {}).get("extra_fields_behavior")) for it in nodes
        )
        self.has_iterators = "generator" in self.kinds
        self.may_mix_up_tuples = "union" in self.kinds and not self.kinds.isdisjoint(_NAMED_TUPLES)
        self.validators = [it["function"]["function"] for it in nodes if isinstance(it.get("function"), dict)]
        self.classes = {node["cls"] for node in nodes if isinstance(node.get("cls"), type)}
        self.classes |= {type(it) for node in nodes if node["type"] == "literal" for it in node["expected"]}
        # Whether it only ever makes JSON's own types, for which `==` is comparison enough.
        self.is_plain = all(node["type"] in _PLAIN for node in nodes)

    def is_untyped(self, value: Any, path: Path) -> bool:
        """Whether this place in a value is at or under an `Any`, where a part arrives in its JSON form."""
        kinds = {schema["type"] for schema in self._at(value, path)}
        return "any" in kinds or kinds == {"extra"}

    def has_one_type(self, value: Any, path: Path) -> bool:
        return len({schema["type"] for schema in self._at(value, path)}) == 1

    def takes_several_tuples(self, value: Any, path: Path) -> bool:
        return sum(schema["type"] in ("tuple", *_NAMED_TUPLES) for schema in self._at(value, path)) > 1

    def _at(self, value: Any, path: Path) -> list[Schema]:
        here = list(self._choices(self._schema))
        for step in path:
            if is_record(value):  # Of a union, only its own class counts.
                here = [it for it in here if isinstance(value, it.get("cls", ()))] or here
            here = self._inside(here, step)
            value = value.get(step) if isinstance(value, Mapping) else part_at(value, step)
        return here

    def classes_at(self, path: Path) -> dict[str, type]:
        """The classes that the annotation names for this place, by their names."""
        here = list(self._choices(self._schema))
        for step in path:
            here = self._inside(here, step)
        found = (schema.get("cls") or _STANDARD.get(schema["type"]) for schema in here)
        return {kind.__name__: kind for kind in found if kind}

    def _inside(self, here: list[Schema], step: Any) -> list[Schema]:
        found: list[Schema] = []
        for schema in here:
            if schema.get("root_model"):
                found += self._choices(schema["schema"])
            elif schema["type"] in ("model", "dataclass"):
                found += self._inside(list(self._choices(schema["schema"])), step)
            else:
                found += [it for inner in _parts(schema, step) for it in self._choices(inner)]
        return found

    def _choices(self, schema: Any) -> Iterator[Schema]:
        if isinstance(schema, tuple):  # A union's choice, with its label.
            schema = schema[0]
        if schema["type"] == "definition-ref":
            yield from self._choices(self._named[schema["schema_ref"]])
        elif schema["type"] == "call":
            yield schema["arguments_schema"]
        elif "cls" not in schema and (inner := next((schema[key] for key in _SAME_PLACE if key in schema), None)):
            if isinstance(inner, Mapping):
                inner = inner.values() if schema["type"] == "tagged-union" else [inner]
            for choice in inner:
                yield from self._choices(choice)
        else:
            yield schema


def _parts(schema: Schema, step: Any) -> list[Schema]:
    kind = schema["type"]
    if kind in ("any", "extra"):
        return [schema]
    if (fields := schema.get("fields", schema.get("arguments_schema"))) is not None:
        if not isinstance(fields, Mapping):
            fields = {key: field for at, field in enumerate(fields) for key in (at, field.get("name"))}
        if step in fields:
            return [fields[step]["schema"]]
        may_be_extra = kind == "typed-dict" or (kind == "model-fields" and not str(step).startswith("_"))
        return [schema.get("extras_schema", _EXTRA)] if may_be_extra else []
    if kind == "tuple":
        items = schema["items_schema"]
        return items if "variadic_item_index" in schema else [it for at, it in enumerate(items) if at == step]
    if kind.endswith("dict") or "values_schema" in schema:
        return [schema.get("keys_schema" if step is KEY else "values_schema", _ANYTHING)]
    if kind in ("list", "set", "frozenset", "generator") or "items_schema" in schema:
        return [schema.get("items_schema", _ANYTHING)]
    return []


def _nodes(schema: Any) -> Iterator[Schema]:
    if isinstance(schema, dict):
        is_node = isinstance(schema.get("type"), str)
        if is_node:
            yield schema
        for key, inner in schema.items():
            if not (is_node and key in ("default", "metadata")):
                yield from _nodes(inner)
    elif isinstance(schema, list | tuple):
        for inner in schema:
            yield from _nodes(inner)
