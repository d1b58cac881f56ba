"""The quick way for a value that is made only of ordinary parts, each of exactly the type that its annotation names.

`codec.py` walks a value many times to prove that it will arrive equal. For text, numbers, Decimals, UUIDs, dates,
enums, lists, dicts, models and dataclasses that is known beforehand, so one walk checks the types and writes the note.
What is stored is the same either way. At anything else the shortcut gives up with `Unusual`, and the codec decides.

This file reads an annotation into tables, and `kinds.py` walks a value by them.
"""

import enum
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

from msgspec import msgpack, to_builtins
from pydantic_core import SchemaError, SchemaValidator

from clockout._values import notes, zone_marks
from clockout._values.kinds import (
    AS_IT_IS,
    INT_FOR_FLOAT,
    JSON_SCALARS,
    NOTED,
    STANDARD,
    UNTYPED,
    DatetimeKind,
    DictKind,
    Kind,
    ListKind,
    Place,
    RecordKind,
    ScalarKind,
    Table,
    Unusual,
    Walk,
    with_marks,
)
from clockout._values.notes import Note
from clockout._values.shape import Schema

# The keys of pydantic's schemas that are understood here. A place whose schema has any other gets an empty table.
_ANYWHERE = {"type", "ref", "metadata", "strict"}
_CONSTRAINTS = {"gt", "ge", "lt", "le", "multiple_of", "min_length", "max_length", "pattern", "allow_inf_nan"}
_CONSTRAINTS |= {"max_digits", "decimal_places", "version", "tz_constraint"}
_OF_A_RECORD = {"cls", "schema", "config", "fields", "frozen", "slots", "post_init", "custom_init", "root_model"}
_OF_A_RECORD |= {"computed_fields", "extra_behavior", "model_name", "dataclass_name", "collect_init_only"}
_OF_A_RECORD |= {"generic_origin"}
_OF_A_FIELD = {"name", "schema", "required", "frozen", "kw_only", "init", "validation_alias", "serialization_alias"}
_IDLE_CONFIG = {"title", "strict", "from_attributes", "validate_default", "validate_by_name", "serialize_by_alias"}
_IDLE_CONFIG |= {"extra_fields_behavior", "validate_by_alias", "hide_input_in_errors", "ser_json_bytes"}
_IDLE_CONFIG |= {"val_json_bytes"}
_VALIDATORS = ("function-before", "function-after", "function-wrap")


class _Tables:
    """Reads pydantic's core schema. With `notes_types`, the note has every standard type, as a result's does."""

    def __init__(self, *, notes_types: bool) -> None:
        self._notes_types = notes_types
        self._definitions: dict[str, Schema] = {}
        self._by_ref: dict[str, Place] = {}
        # Whether validation may change or refuse a value that has the right types.
        self.may_change = False

    def place(self, schema: Schema) -> Place:
        kind, ref = schema["type"], schema.get("ref")
        if "serialization" in schema:
            return Place({})
        if kind == "any":
            return Place(UNTYPED, is_untyped=True)
        if kind == "definitions":
            self._definitions |= {it["ref"]: it for it in schema["definitions"]}
        if kind in ("definitions", "default", *_VALIDATORS):
            self.may_change |= kind in _VALIDATORS
            return self.place(schema["schema"])
        if kind == "definition-ref":
            if (ref := schema["schema_ref"]) not in self._by_ref:
                self._by_ref[ref] = Place({})  # For one that holds itself. It is filled in below.
                self._by_ref[ref].table |= self.place(self._definitions[ref]).table
            return self._by_ref[ref]
        return Place(self._table(schema))

    def _table(self, schema: Schema) -> Table:
        keys = schema.keys() - _ANYWHERE
        match schema["type"]:
            case "nullable":
                return _WithNone(self.place(schema["schema"]))
            case "list" if keys <= {"items_schema", "min_length", "max_length"}:
                self.may_change |= bool(keys & _CONSTRAINTS)
                return {list: ListKind(self.place(schema.get("items_schema", {"type": "any"})))}
            case "dict" if keys <= {"keys_schema", "values_schema"} and _is_any_text(schema.get("keys_schema")):
                return {dict: DictKind(self.place(schema.get("values_schema", {"type": "any"})))}
            case "union" if keys == {"choices"} and all(map(_is_json_scalar, schema["choices"])):
                return dict(JSON_SCALARS[it["type"]] for it in schema["choices"])
            case "tagged-union" if isinstance(schema["discriminator"], str | list):
                tables = (self.place(it).table for it in schema["choices"].values())
                return {kind: it for table in tables for kind, it in table.items() if kind is not dict}
            case "literal" if keys == {"expected"} and _are_distinct_in_json(expected := schema["expected"]):
                return {type(expected[0]): ScalarKind(set(expected).__contains__)}
            case "enum" if _are_distinct_in_json(members := schema["members"]):
                return {schema["cls"]: ScalarKind(set(members).__contains__)}
            case "model" | "dataclass" | "typed-dict" if keys <= _OF_A_RECORD:
                return self._of_record(schema)
            case "datetime" if keys <= {"microseconds_precision", *_CONSTRAINTS}:
                self.may_change |= bool(keys & _CONSTRAINTS)
                return {datetime: DatetimeKind(is_typed=True, is_noted=self._notes_types)}
        return self._of_scalar(schema) if keys <= _CONSTRAINTS else {}

    def _of_scalar(self, schema: Schema) -> Table:
        if schema["type"] in JSON_SCALARS:
            python_type, kind = JSON_SCALARS[schema["type"]]
        elif schema["type"] in STANDARD:
            python_type = STANDARD[schema["type"]][0]
            kind = NOTED[python_type] if self._notes_types else ScalarKind(NOTED[python_type].is_ordinary)
        else:
            return {}
        if schema.keys().isdisjoint(_CONSTRAINTS):
            return {python_type: kind}
        try:
            fits, is_ordinary = SchemaValidator(schema).isinstance_python, kind.is_ordinary
        except SchemaError:  # Its pattern needs the engine that its model names.
            return {}
        return {python_type: ScalarKind((lambda it: is_ordinary(it) and fits(it)) if is_ordinary else fits, kind.note)}

    def _of_record(self, schema: Schema) -> Table:
        inner, config, kind = schema.get("schema", schema), schema.get("config", {}), schema["cls"]
        while inner["type"] in _VALIDATORS and "serialization" not in inner:
            inner, self.may_change = inner["schema"], True
        has_more = "allow" in (config.get("extra_fields_behavior"), inner.get("extra_behavior"))
        has_more |= bool(schema.get("root_model") or schema.get("slots") or getattr(kind, "__private_attributes__", ()))
        settings = {key for key in config.keys() - _IDLE_CONFIG if not key.startswith("str_")}
        if has_more or settings or not config.get("validate_by_alias", True) or inner.keys() - _ANYWHERE - _OF_A_RECORD:
            return {}
        fields = inner["fields"] if isinstance(inner["fields"], Mapping) else {it["name"]: it for it in inner["fields"]}
        slots = {name: it.get("serialization_alias", name) for name, it in fields.items()}
        if len({*slots.values()}) < len(slots) or not all(_is_plain_field(fields[it], it, slots[it]) for it in fields):
            return {}
        self.may_change |= bool(schema.get("post_init") or schema.get("custom_init") or config.keys() - _IDLE_CONFIG)
        is_dict = schema["type"] == "typed-dict"
        if is_dict and any(it["schema"]["type"] == "default" or slots[name] != name for name, it in fields.items()):
            return {}
        record = RecordKind(schema, slots, {name for name, it in fields.items() if it.get("required", True)})
        for name, field in fields.items():
            place = record.places[name] = self.place(field["schema"])
            if place.table == {float: UNTYPED[float]}:
                record.places[name] = Place(place.table | {int: INT_FOR_FLOAT})
        return {dict if is_dict else kind: record}


class _WithNone(Table):
    """The other table may not be filled in yet."""

    def __init__(self, other: Place) -> None:
        super().__init__({type(None): AS_IT_IS})
        self._other = other

    def __missing__(self, python_type: type) -> Kind:
        kind = self[python_type] = self._other.table[python_type]
        return kind


def _is_any_text(schema: Schema | None) -> bool:
    return schema is None or (schema["type"] in ("str", "any") and schema.keys() <= _ANYWHERE)


def _is_json_scalar(choice: Any) -> bool:
    return isinstance(choice, Mapping) and choice["type"] in JSON_SCALARS and choice.keys() <= _ANYWHERE


def _are_distinct_in_json(choices: list[Any]) -> bool:
    """Whether they are of one type, and all text or all integers."""
    forms = {type(it.value if isinstance(it, enum.Enum) else it) for it in choices}
    return len(set(map(type, choices))) == 1 and forms in ({str}, {int})


def _is_plain_field(field: Schema, name: str, slot: str) -> bool:
    is_read_back = field.get("validation_alias", name) == slot and field.get("init", True)
    return is_read_back and field.keys() - _ANYWHERE <= _OF_A_FIELD


class Shortcut:
    """`to_json` and `from_json` are the codec's own. Both methods raise `Unusual`, whatever is wrong."""

    def __init__(
        self, schema: Schema, to_json: Callable[[Any], Any], from_json: Callable[[Any], Any], *, notes_types: bool
    ) -> None:
        tables = _Tables(notes_types=notes_types)
        self._top, self._may_change = tables.place(schema), tables.may_change
        self._to_json, self._from_json = to_json, from_json

    def stored(self, value: Any) -> Any:
        try:
            form, note, packed = self._written(value)
            if self._may_change and self._written(self.restored(self._from_json(form), note))[1:] != (note, packed):
                raise Unusual
        except Exception:  # A validator may raise anything.
            raise Unusual from None
        return notes.joined(form, note)

    def restored(self, value: Any, note: Note | None) -> Any:
        """After `Unusual`, the value may be partly changed."""
        try:
            return self._top.restored(value, note) if note else value
        except Exception:
            raise Unusual from None

    def _written(self, value: Any) -> tuple[Any, Note | None, bytes]:
        """Its form, its note, and its form as bytes, by which 1 differs from 1.0."""
        walk = Walk("it")
        note = self._top.table[type(value)].note_of(value, walk, 0)
        is_json_already = self._top.is_untyped and not note
        form = to_builtins(value) if is_json_already else self._to_json(value)  # Either makes a copy.
        packed = msgpack.encode(form)  # Which refuses a lone surrogate, and a very large integer.
        if zone_marks.MARK in packed:  # Some text may look like a datetime with its zone.
            raise Unusual
        if note and walk.has_marks:
            form, note = with_marks(form, note)
            packed = msgpack.encode(form)
        return form, note, packed
