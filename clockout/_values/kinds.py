"""The walk of `shortcut.py`: for each ordinary type, how to check a value, write its note, and apply that note.

For each place in an annotation there is a *table*, which has a `Kind` for each type that may stand there.
"""

import math
from collections.abc import Callable
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from itertools import chain, islice, repeat
from operator import itemgetter, length_hint
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel
from pydantic_core import TzInfo, to_jsonable_python

from clockout._core.limits import MAX_DEPTH
from clockout._values import notes, zones
from clockout._values.allowance import Tally
from clockout._values.notes import Note
from clockout._values.noting import zone_in_note
from clockout._values.shape import Schema


class Unusual(Exception):
    """The shortcut does not apply."""


class Walk(Tally):
    has_marks = False


# The notes of many values, in their order; or None, if none of them has one.
_Notes = list[Note | None] | None


class Kind:
    def note_of(self, value: Any, walk: Walk, depth: int) -> Note | None:
        """What the receiver is told of this value, if anything."""
        raise NotImplementedError

    def notes_of(self, values: list[Any], walk: Walk, depth: int) -> _Notes:
        """The same for many values. Most kinds take them a column at a time, so that the loops run in C."""
        return [self.note_of(it, walk, depth) for it in values]

    def restored(self, value: Any, note: Note) -> Any:
        """A value that has just been validated, with its note applied. Its parts are changed in place."""
        if len(note) != 1 or note.get("type") != type(value).__name__:
            raise Unusual
        return value


class ScalarKind(Kind):
    def __init__(self, is_ordinary: Callable[[Any], object] | None = None, note: Note | None = None) -> None:
        self.is_ordinary, self.note = is_ordinary, note

    def note_of(self, value: Any, walk: Walk, depth: int) -> Note | None:
        if self.is_ordinary and not self.is_ordinary(value):
            raise Unusual
        if type(value) is str:
            walk.add(len(value))
        return self.note

    def notes_of(self, values: list[Any], walk: Walk, depth: int) -> _Notes:
        if type(values[0]) is str:
            walk.add(sum(map(len, values)))
        if self.is_ordinary and not all(map(self.is_ordinary, values)):
            raise Unusual
        return [self.note] * len(values) if self.note else None


Table = dict[type, Kind]

# The walks pass over these two without a call.
_TEXT, AS_IT_IS = ScalarKind(), ScalarKind()
# So many values in one place are quicker to take together.
_MANY = 16


class Place:
    def __init__(self, table: Table, *, is_untyped: bool = False) -> None:
        self.table, self.is_untyped = table, is_untyped

    def notes_of(self, values: list[Any], walk: Walk, depth: int) -> _Notes:
        table = self.table
        kinds = {table[it] for it in set(map(type, values))} if len(values) >= _MANY else set()
        if kinds == {_TEXT, AS_IT_IS}:
            walk.add(sum(map(length_hint, values)))
            return None
        if len(kinds) == 1:
            found = kinds.pop().notes_of(values, walk, depth)
        else:
            found = [table[type(it)].note_of(it, walk, depth) for it in values]
        return found if found and any(found) else None

    def restored(self, value: Any, note: Note) -> Any:
        return notes.rebuilt("it", value, note) if self.is_untyped else self.table[type(value)].restored(value, note)


class ListKind(Kind):
    def __init__(self, items: Place) -> None:
        self._items = items

    def note_of(self, value: list[Any], walk: Walk, depth: int) -> Note | None:
        if depth >= MAX_DEPTH:
            raise Unusual
        if not value:
            return None
        walk.add(len(value))
        found = self._items.notes_of(value, walk, depth + 1)
        return notes.of_items(found) if found else None

    def notes_of(self, values: list[list[Any]], walk: Walk, depth: int) -> _Notes:
        if depth >= MAX_DEPTH:
            raise Unusual
        walk.add(sum(map(len, values)))
        if not (found := self._items.notes_of([*chain.from_iterable(values)], walk, depth + 1)):
            return None
        rest = iter(found)
        return [notes.of_items(own) if any(own := [*islice(rest, len(it))]) else None for it in values]

    def restored(self, value: list[Any], note: Note) -> Any:
        if not note.keys() <= notes.OF_PARTS:
            raise Unusual
        for at, part in enumerate(value):
            if its := notes.of_part(note, at):
                value[at] = self._items.restored(part, its)
        return value


class DictKind(Kind):
    def __init__(self, values: Place) -> None:
        self._values = values

    def note_of(self, value: dict[Any, Any], walk: Walk, depth: int) -> Note | None:
        if depth >= MAX_DEPTH:
            raise Unusual
        table, size, parts = self._values.table, 0, {}
        for key, part in value.items():
            if type(key) is not str or not (key.isascii() or key.encode()):  # pydantic would mend a lone surrogate.
                raise Unusual
            size += len(key)
            if (kind := table[type(part)]) is _TEXT:
                size += len(part)
            elif kind is not AS_IT_IS and (note := kind.note_of(part, walk, depth + 1)):
                parts[key] = note
        walk.add(size)
        return {"parts": parts} if parts else None

    def notes_of(self, values: list[dict[Any, Any]], walk: Walk, depth: int) -> _Notes:
        widths = set(map(len, values))
        walk.add(sum(map(len, values)) - len(values))  # Before anything is copied. Only one key of each can be blank.
        keys = [*chain.from_iterable(values)]
        if depth >= MAX_DEPTH or not set(map(type, keys)) <= {str}:
            raise Unusual
        walk.add(sum(map(len, keys)) - len(keys) + len(values))
        "".join(set(keys)).encode()  # Which refuses a lone surrogate.
        parts = [*chain.from_iterable(map(dict.values, values))]
        width = widths.pop() if len(widths) == 1 else 1  # Rows of one width mostly have one type in each column.
        columns = [self._values.notes_of(parts[at::width], walk, depth + 1) for at in range(width)]
        if not any(columns):
            return None
        rest = chain.from_iterable(zip(*(column or repeat(None) for column in columns), strict=False))
        found = ({key: note for key, note in zip(value, rest, strict=False) if note} for value in values)
        return [{"parts": it} if it else None for it in found]

    def restored(self, value: dict[Any, Any], note: Note) -> Any:
        if len(note) != 1:
            raise Unusual
        for key, its in note["parts"].items():
            value[key] = self._values.restored(value[key], its)
        return value


class RecordKind(Kind):
    """A model, a dataclass or a TypedDict. A field's *slot* is its key in the JSON form."""

    def __init__(self, schema: Schema, slots: dict[str, str], required: set[str]) -> None:
        self._is_model, self._is_dict = schema["type"] == "model", schema["type"] == "typed-dict"
        self._slots, self._required, self._all = slots, required, set(slots)
        self._names = {slot: name for name, slot in slots.items()}
        self.places: dict[str, Place] = {}

    def note_of(self, value: Any, walk: Walk, depth: int) -> Note | None:
        fields, places, size, parts = value if self._is_dict else value.__dict__, self.places, 0, {}
        if depth >= MAX_DEPTH or (len(fields) != len(places) and not fields.keys() >= self._required):
            raise Unusual
        for name, part in fields.items():
            if (kind := places[name].table[type(part)]) is _TEXT:
                size += len(part)
            elif kind is not AS_IT_IS and (note := kind.note_of(part, walk, depth + 1)):
                parts[self._slots[name]] = note
        walk.add(size + len(fields))
        return self._note(value, parts)

    def notes_of(self, values: list[Any], walk: Walk, depth: int) -> _Notes:
        rows = values if self._is_dict else [*map(vars, values)]
        if depth >= MAX_DEPTH or set(map(len, rows)) != {len(self.places)}:
            return super().notes_of(values, walk, depth)
        walk.add(len(rows) * len(self.places))
        parts: list[dict[str, Note]] = [{} for _ in rows]
        for name, place in self.places.items():
            slot, column = self._slots[name], place.notes_of([*map(itemgetter(name), rows)], walk, depth + 1)
            for own, note in zip(parts, column or (), strict=False):
                if note:
                    own[slot] = note
        return [*map(self._note, values, parts)]

    def _note(self, value: Any, parts: dict[str, Note]) -> Note | None:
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


class DatetimeKind(Kind):
    """Under an annotation its zone goes into its form, as `zones.py` says. Otherwise only its note has that."""

    def __init__(self, *, is_typed: bool, is_noted: bool) -> None:
        self.note: Note | None = {"type": datetime.__name__} if is_noted else None
        self._is_typed = is_typed

    def note_of(self, value: datetime, walk: Walk, depth: int) -> Note | None:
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


def with_marks(form: Any, note: Note) -> tuple[Any, Note | None]:
    """Move the marked forms of datetimes from an unfinished note into the form."""
    if _MARKED in note:
        return tuple(note[_MARKED])
    if note.keys().isdisjoint(notes.OF_PARTS):
        return form, note
    finished: dict[Any, Note | None] = {}
    for slot in range(len(form)) if isinstance(form, list) else note["parts"]:
        its = notes.of_part(note, slot)
        form[slot], finished[slot] = with_marks(form[slot], its) if its else (form[slot], None)
    rest = {field: it for field, it in note.items() if field not in notes.OF_PARTS}
    if parts := {slot: it for slot, it in finished.items() if it}:
        rest |= notes.of_items([*finished.values()]) if isinstance(form, list) else {"parts": parts}
    return form, rest or None


JSON_SCALARS: dict[str, tuple[type, ScalarKind]] = {
    "none": (type(None), AS_IT_IS),
    "bool": (bool, AS_IT_IS),
    "int": (int, AS_IT_IS),
    "str": (str, _TEXT),
    "float": (float, ScalarKind(math.isfinite)),
}
STANDARD: dict[str, tuple[type, Callable[[Any], object] | None]] = {
    "decimal": (Decimal, Decimal.is_finite),
    "uuid": (UUID, None),
    "date": (date, None),
}
# As in `price: float = 0`, where a default is not validated.
INT_FOR_FLOAT = ScalarKind(lambda number: abs(number) < 2**53)
NOTED = {kind: ScalarKind(is_ordinary, {"type": kind.__name__}) for kind, is_ordinary in STANDARD.values()}

UNTYPED: Table = {**dict(JSON_SCALARS.values()), **NOTED}
UNTYPED |= {datetime: DatetimeKind(is_typed=False, is_noted=True)}
UNTYPED |= {list: ListKind(Place(UNTYPED)), dict: DictKind(Place(UNTYPED))}
