"""The quick way for a value that is made only of ordinary parts, each of exactly the type that its annotation names.

`codec.py` walks a value many times to prove that it will arrive equal. For text, numbers, Decimals, UUIDs, dates,
enums, lists, dicts, models and dataclasses that is known beforehand, so one walk checks the types and writes the note.
What is stored is the same either way. At anything else the shortcut gives up with `Unusual`, and the codec decides.

For each place in the annotation there is a *table*, which has a `_Kind` for each type that may stand there.
"""

import enum
import math
from collections.abc import Callable, Mapping
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from msgspec import msgpack
from pydantic import BaseModel
from pydantic_core import SchemaError, SchemaValidator, TzInfo, to_jsonable_python

from clockout._core.limits import MAX_DEPTH
from clockout._values import notes, zone_marks, zones
from clockout._values.allowance import Tally
from clockout._values.notes import Note
from clockout._values.noting import zone_in_note
from clockout._values.shape import Schema


class Unusual(Exception):
    """The shortcut does not apply."""


class _Walk(Tally):
    has_marks = False


class _Kind:
    """A type that has no parts. `note` is what the receiver is told of it, if anything."""

    def __init__(self, is_ordinary: Callable[[Any], object] | None = None, note: Note | None = None) -> None:
        self.is_ordinary, self.note = is_ordinary, note

    def note_of(self, value: Any, walk: _Walk, depth: int) -> Note | None:
        if self.is_ordinary and not self.is_ordinary(value):
            raise Unusual
        if type(value) is str:
            walk.add(len(value))
        return self.note

    def restored(self, value: Any, note: Note) -> Any:
        """A value that has just been validated, with its note applied. Its parts are changed in place."""
        if len(note) != 1 or note.get("type") != type(value).__name__:
            raise Unusual
        return value


_Table = dict[type, _Kind]

# The walks pass over these two without a call.
_TEXT, _AS_IT_IS = _Kind(), _Kind()
_MANY = 16


class _Place:
    def __init__(self, table: _Table, *, is_untyped: bool = False) -> None:
        self.table, self._is_untyped = table, is_untyped

    def restored(self, value: Any, note: Note) -> Any:
        return notes.rebuilt("it", value, note) if self._is_untyped else self.table[type(value)].restored(value, note)


class _List(_Kind):
    def __init__(self, items: _Place) -> None:
        super().__init__()
        self._items = items

    def note_of(self, value: list[Any], walk: _Walk, depth: int) -> Note | None:
        if depth >= MAX_DEPTH:
            raise Unusual
        if not value:
            return None
        walk.add(len(value))
        table = self._items.table
        if len(value) >= _MANY and len(types := set(map(type, value))) == 1 and type(table[type(value[0])]) is _Kind:
            kind = table[type(value[0])]
            if kind.is_ordinary and not all(map(kind.is_ordinary, value)):
                raise Unusual
            walk.add(sum(map(len, value)) if str in types else 0)
            return kind.note and {"each": kind.note}
        found = [table[type(it)].note_of(it, walk, depth + 1) for it in value]
        return notes.of_items(found) if any(found) else None

    def restored(self, value: list[Any], note: Note) -> Any:
        if not note.keys() <= notes.OF_PARTS:
            raise Unusual
        for at, part in enumerate(value):
            if its := notes.of_part(note, at):
                value[at] = self._items.restored(part, its)
        return value


class _Dict(_Kind):
    def __init__(self, values: _Place) -> None:
        super().__init__()
        self._values = values

    def note_of(self, value: dict[Any, Any], walk: _Walk, depth: int) -> Note | None:
        if depth >= MAX_DEPTH:
            raise Unusual
        table, size, parts = self._values.table, 0, {}
        for key, part in value.items():
            if type(key) is not str or not (key.isascii() or key.encode()):  # pydantic would mend a lone surrogate.
                raise Unusual
            size += len(key)
            if (kind := table[type(part)]) is _TEXT:
                size += len(part)
            elif kind is not _AS_IT_IS and (note := kind.note_of(part, walk, depth + 1)):
                parts[key] = note
        walk.add(size)
        return {"parts": parts} if parts else None

    def restored(self, value: dict[Any, Any], note: Note) -> Any:
        if len(note) != 1:
            raise Unusual
        for key, its in note["parts"].items():
            value[key] = self._values.restored(value[key], its)
        return value


class _Record(_Kind):
    """A model, a dataclass or a TypedDict. A field's *slot* is its key in the JSON form."""

    def __init__(self, schema: Schema, slots: dict[str, str], required: set[str]) -> None:
        super().__init__()
        self._is_model, self._is_dict = schema["type"] == "model", schema["type"] == "typed-dict"
        self._slots, self._required, self._all = slots, required, set(slots)
        self._names = {slot: name for name, slot in slots.items()}
        self.places: dict[str, _Place] = {}

    def note_of(self, value: Any, walk: _Walk, depth: int) -> Note | None:
        fields, places, size, parts = value if self._is_dict else value.__dict__, self.places, 0, {}
        if depth >= MAX_DEPTH or (len(fields) != len(places) and not fields.keys() >= self._required):
            raise Unusual
        for name, part in fields.items():
            if (kind := places[name].table[type(part)]) is _TEXT:
                size += len(part)
            elif kind is not _AS_IT_IS and (note := kind.note_of(part, walk, depth + 1)):
                parts[self._slots[name]] = note
        walk.add(size + len(fields))
        if self._is_model and not (given := value.__pydantic_fields_set__) >= self._all:
            return {"set": sorted(given), "parts": parts} if parts else {"set": sorted(given)}
        return {"parts": parts} if parts else None

    def restored(self, value: Any, note: Note) -> Any:
        if len(note) != ("parts" in note) + (self._is_model and "set" in note):
            raise Unusual
        if "parts" in note:
            fields = value if self._is_dict else value.__dict__
            for slot, its in note["parts"].items():
                name = self._names[slot]
                fields[name] = self.places[name].restored(fields[name], its)
        if "set" in note:
            _set_fields_set(value, self._all.intersection(note["set"]))
        return value


_set_fields_set = vars(BaseModel)["__pydantic_fields_set__"].__set__
_MINUTE = timedelta(minutes=1)
# In a note that is not finished: the form that a datetime has with its zone, and the rest of its note.
_MARKED = "marked"


class _Datetime(_Kind):
    """Under an annotation its zone goes into its form, as `zones.py` says. Otherwise only its note has that."""

    def __init__(self, *, is_typed: bool, is_noted: bool) -> None:
        super().__init__(note={"type": datetime.__name__} if is_noted else None)
        self._is_typed = is_typed

    def note_of(self, value: datetime, walk: _Walk, depth: int) -> Note | None:
        zone = value.tzinfo
        if (value.utcoffset() or _MINUTE) % _MINUTE:  # Its JSON form would lose the seconds.
            raise Unusual
        if not value.fold and (zone is None or type(zone) in (timezone, TzInfo)):
            return self.note
        if type(zone) is not ZoneInfo or ZoneInfo(zone.key) is not zone:
            raise Unusual
        note = self.note and {**self.note, **zone_in_note(value)}
        walk.has_marks |= self._is_typed
        return (
            {_MARKED: (zones.marked(value, to_jsonable_python(value), lambda *_: True), note)}
            if self._is_typed
            else note
        )

    def restored(self, value: datetime, note: Note) -> Any:
        if note != {"type": datetime.__name__, **zone_in_note(value)}:
            raise Unusual
        return value


def _with_marks(form: Any, note: Note) -> tuple[Any, Note | None]:
    """Move the marked forms of datetimes from an unfinished note into the form."""
    if _MARKED in note:
        return tuple(note[_MARKED])
    if note.keys().isdisjoint(notes.OF_PARTS):
        return form, note
    finished: dict[Any, Note | None] = {}
    for slot in range(len(form)) if isinstance(form, list) else note["parts"]:
        its = notes.of_part(note, slot)
        form[slot], finished[slot] = _with_marks(form[slot], its) if its else (form[slot], None)
    rest = {field: it for field, it in note.items() if field not in notes.OF_PARTS}
    if parts := {slot: it for slot, it in finished.items() if it}:
        rest |= notes.of_items([*finished.values()]) if isinstance(form, list) else {"parts": parts}
    return form, rest or None


_JSON_SCALARS: dict[str, tuple[type, _Kind]] = {
    "none": (type(None), _AS_IT_IS),
    "bool": (bool, _AS_IT_IS),
    "int": (int, _AS_IT_IS),
    "str": (str, _TEXT),
    "float": (float, _Kind(math.isfinite)),
}
_STANDARD: dict[str, tuple[type, Callable[[Any], object] | None]] = {
    "decimal": (Decimal, Decimal.is_finite),
    "uuid": (UUID, None),
    "date": (date, None),
}
# As in `price: float = 0`, where a default is not validated.
_INT_FOR_FLOAT = _Kind(lambda number: abs(number) < 2**53)

_UNTYPED: _Table = dict(_JSON_SCALARS.values())
_UNTYPED |= {kind: _Kind(is_ordinary, {"type": kind.__name__}) for kind, is_ordinary in _STANDARD.values()}
_UNTYPED |= {datetime: _Datetime(is_typed=False, is_noted=True)}
_UNTYPED |= {list: _List(_Place(_UNTYPED)), dict: _Dict(_Place(_UNTYPED))}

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
        self._by_ref: dict[str, _Place] = {}
        # Whether validation may change or refuse a value that has the right types.
        self.may_change = False

    def place(self, schema: Schema) -> _Place:
        kind, ref = schema["type"], schema.get("ref")
        if "serialization" in schema:
            return _Place({})
        if kind == "any":
            return _Place(_UNTYPED, is_untyped=True)
        if kind == "definitions":
            self._definitions |= {it["ref"]: it for it in schema["definitions"]}
        if kind in ("definitions", "default", *_VALIDATORS):
            self.may_change |= kind in _VALIDATORS
            return self.place(schema["schema"])
        if kind == "definition-ref":
            if (ref := schema["schema_ref"]) not in self._by_ref:
                self._by_ref[ref] = _Place({})  # For one that holds itself. It is filled in below.
                self._by_ref[ref].table |= self.place(self._definitions[ref]).table
            return self._by_ref[ref]
        return _Place(self._table(schema))

    def _table(self, schema: Schema) -> _Table:
        keys = schema.keys() - _ANYWHERE
        match schema["type"]:
            case "nullable":
                return _WithNone(self.place(schema["schema"]))
            case "list" if keys <= {"items_schema", "min_length", "max_length"}:
                self.may_change |= bool(keys & _CONSTRAINTS)
                return {list: _List(self.place(schema.get("items_schema", {"type": "any"})))}
            case "dict" if keys <= {"keys_schema", "values_schema"} and _is_any_text(schema.get("keys_schema")):
                return {dict: _Dict(self.place(schema.get("values_schema", {"type": "any"})))}
            case "union" if keys == {"choices"} and all(map(_is_json_scalar, schema["choices"])):
                return dict(_JSON_SCALARS[it["type"]] for it in schema["choices"])
            case "tagged-union" if isinstance(schema["discriminator"], str | list):
                tables = (self.place(it).table for it in schema["choices"].values())
                return {kind: it for table in tables for kind, it in table.items() if kind is not dict}
            case "literal" if keys == {"expected"} and _are_distinct_in_json(expected := schema["expected"]):
                return {type(expected[0]): _Kind(set(expected).__contains__)}
            case "enum" if _are_distinct_in_json(members := schema["members"]):
                return {schema["cls"]: _Kind(set(members).__contains__)}
            case "model" | "dataclass" | "typed-dict" if keys <= _OF_A_RECORD:
                return self._of_record(schema)
            case "datetime" if keys <= {"microseconds_precision", *_CONSTRAINTS}:
                self.may_change |= bool(keys & _CONSTRAINTS)
                return {datetime: _Datetime(is_typed=True, is_noted=self._notes_types)}
        return self._of_scalar(schema) if keys <= _CONSTRAINTS else {}

    def _of_scalar(self, schema: Schema) -> _Table:
        if schema["type"] in _JSON_SCALARS:
            python_type, kind = _JSON_SCALARS[schema["type"]]
        elif schema["type"] in _STANDARD:
            python_type = _STANDARD[schema["type"]][0]
            kind = _UNTYPED[python_type] if self._notes_types else _Kind(_UNTYPED[python_type].is_ordinary)
        else:
            return {}
        if schema.keys().isdisjoint(_CONSTRAINTS):
            return {python_type: kind}
        try:
            fits, is_ordinary = SchemaValidator(schema).isinstance_python, kind.is_ordinary
        except SchemaError:  # Its pattern needs the engine that its model names.
            return {}
        return {python_type: _Kind((lambda it: is_ordinary(it) and fits(it)) if is_ordinary else fits, kind.note)}

    def _of_record(self, schema: Schema) -> _Table:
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
        record = _Record(schema, slots, {name for name, it in fields.items() if it.get("required", True)})
        for name, field in fields.items():
            place = record.places[name] = self.place(field["schema"])
            if place.table == {float: _UNTYPED[float]}:
                record.places[name] = _Place(place.table | {int: _INT_FOR_FLOAT})
        return {dict if is_dict else kind: record}


class _WithNone(_Table):
    """The other table may not be filled in yet."""

    def __init__(self, other: _Place) -> None:
        super().__init__({type(None): _AS_IT_IS})
        self._other = other

    def __missing__(self, python_type: type) -> _Kind:
        kind = self[python_type] = self._other.table[python_type]
        return kind


def _is_any_text(schema: Schema | None) -> bool:
    return schema is None or (schema["type"] in ("str", "any") and schema.keys() <= _ANYWHERE)


def _is_json_scalar(choice: Any) -> bool:
    return isinstance(choice, Mapping) and choice["type"] in _JSON_SCALARS and choice.keys() <= _ANYWHERE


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
        walk = _Walk("it")
        note, form = self._top.table[type(value)].note_of(value, walk, 0), self._to_json(value)
        packed = msgpack.encode(form)  # Which refuses a lone surrogate, and a very large integer.
        if zone_marks.MARK in packed:  # Some text may look like a datetime with its zone.
            raise Unusual
        if note and walk.has_marks:
            form, note = _with_marks(form, note)
            packed = msgpack.encode(form)
        return form, note, packed
