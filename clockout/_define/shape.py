"""What an annotation says about the places in a value, read from pydantic's core schema."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from clockout._define.parts import KEY

Schema = Mapping[str, Any]

_ANYTHING: Schema = {"type": "any"}
_PLAIN = ("any", "none", "bool", "int", "float", "str", "list", "dict", "nullable", "union")
_STANDARD = {kind.__name__.lower(): kind for kind in (date, datetime, time, timedelta, Decimal, UUID)}
# Under these keys, a schema holds others that are for the same place.
_SAME_PLACE = ("schema", "json_schema", "lax_schema", "choices", "steps")


class Shape:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        nodes = list(_nodes(schema))
        self._named = {node["ref"]: node for node in nodes if isinstance(node.get("ref"), str)}
        self.has_iterators = any(node["type"] == "generator" for node in nodes)
        self.classes = {node["cls"] for node in nodes if isinstance(node.get("cls"), type)}
        self.classes |= {type(it) for node in nodes if node["type"] == "literal" for it in node["expected"]}
        # Whether it only ever makes JSON's own types, for which `==` is comparison enough.
        self.is_plain = all(node["type"] in _PLAIN for node in nodes)

    def is_untyped(self, path: Sequence[Any]) -> bool:
        """Whether this place is at or under an `Any`, where a value arrives in its JSON form."""
        return any(schema["type"] == "any" for schema in self._at(path))

    def classes_at(self, path: Sequence[Any]) -> dict[str, type]:
        """The classes that the annotation names for this place, by their names."""
        found = (schema.get("cls") or _STANDARD.get(schema["type"]) for schema in self._at(path))
        return {kind.__name__: kind for kind in found if kind}

    def _at(self, path: Sequence[Any]) -> list[Schema]:
        here = list(self._choices(self._schema))
        for step in path:
            here = [it for schema in here for inner in _inside(schema, step) for it in self._choices(inner)]
        return here

    def _choices(self, schema: Any) -> Iterator[Schema]:
        if isinstance(schema, tuple):  # A union's choice, with its label.
            schema = schema[0]
        if schema["type"] == "definition-ref":
            yield from self._choices(self._named[schema["schema_ref"]])
        elif schema.get("root_model"):
            yield {"type": "root", "cls": schema["cls"], "fields": {"root": schema}}
        elif schema["type"] == "call":
            yield schema["arguments_schema"]
        elif inner := next((schema[key] for key in _SAME_PLACE if key in schema), None):
            if "cls" in schema:
                yield {"type": "class", "cls": schema["cls"]}
            if isinstance(inner, Mapping):
                inner = inner.values() if schema["type"] == "tagged-union" else [inner]
            for choice in inner:
                yield from self._choices(choice)
        else:
            yield schema


def _inside(schema: Schema, step: Any) -> list[Schema]:
    kind = schema["type"]
    if kind == "any":
        return [schema]
    if (fields := schema.get("fields", schema.get("arguments_schema"))) is not None:
        if not isinstance(fields, Mapping):
            fields = {key: field for at, field in enumerate(fields) for key in (at, field.get("name"))}
        if step in fields:
            return [fields[step]["schema"]]
        is_private = kind == "model-fields" and str(step).startswith("_")
        return [] if is_private else [schema.get("extras_schema", _ANYTHING)]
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
