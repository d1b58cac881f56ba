"""Writing the note that goes with a value's JSON form, and applying it. `notes.py` describes a note.

The annotation has the first word. The note fills in the parts that are under an `Any`, says which fields of a model
were set, and chooses among the classes of a union.
"""

import base64
import contextlib
import enum
import functools
from collections import OrderedDict, deque
from collections.abc import Callable, Mapping
from datetime import datetime, time
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from clockout._core.errors import InvalidInput
from clockout._values import notes
from clockout._values.comparison import is_named_tuple, is_same_time
from clockout._values.notes import CONTAINERS, READERS, Note, rebuilt
from clockout._values.parts import (
    KEY,
    SCALARS,
    Path,
    beside,
    in_fixed_order,
    is_flat,
    is_record,
    lineage,
    root_of,
    with_parts,
)
from clockout._values.shape import Shape
from clockout._values.survey import named
from clockout._values.zones import zone_name


class NotFinite(str):
    """Stands for NaN or an infinity, as text that JSON can carry."""


class Found(NamedTuple):
    """A part of a value, with its steps in the value and in the JSON form."""

    part: Any
    path: Path
    place: Path


class Noting:
    """One walk through a value beside its JSON form.

    `is_wanted` says whether the receiver needs to be told a part's type. With `names_classes`, the note also has the
    names of the user's classes, for a receiver whose annotation is not known here.
    """

    def __init__(
        self, value: Any, form: Any, is_wanted: Callable[[Found], bool] = lambda _: True, *, names_classes: bool = False
    ) -> None:
        self._is_wanted, self._names_classes = is_wanted, names_classes
        # The wanted parts that only an annotation can rebuild, and those that nothing can.
        self.of_classes: list[Found] = []
        self.lost: list[Found] = []
        self.note = self._note(value, form, (), ())

    def _note(self, value: Any, form: Any, path: Path, place: Path) -> dict[str, Any]:
        kind: Any = type(value)
        if kind in SCALARS or is_flat(value):
            return {}
        found, note = Found(value, path, place), dict[str, Any]()
        if is_record(value) or isinstance(value, enum.Enum) or is_named_tuple(value):
            note = self._of_class(found)
        elif standard := _standard_type(kind):
            return self._of_single(found, standard, form) if self._is_wanted(found) else {}
        elif kind is not list and kind is not dict and (self._is_wanted(found) or _has_order(value)):
            note = self._of_container(found)
        if root_of(value) is not value:
            return self._note(value.root, form, (*path, "root"), place) | note
        if isinstance(value, BaseModel) and not value.model_fields_set >= type(value).model_fields.keys():
            note["set"] = sorted(value.model_fields_set)
        return note | self._of_parts(found, form) if isinstance(form, list | dict) else note

    def _of_class(self, found: Found) -> dict[str, Any]:
        if isinstance(found.part, str | int | float):  # Such an enum's member equals its value.
            return {"member_of": type(found.part).__name__} if self._names_classes else {}
        if self._is_wanted(found):
            self.of_classes.append(found)
        return {"class": lineage(found.part)} if self._names_classes else {}

    def _of_container(self, found: Found) -> dict[str, Any]:
        value = found.part
        if isinstance(value, deque) and value.maxlen is not None:
            return {"type": "deque", "maxlen": value.maxlen}
        if container := next((it for it in CONTAINERS if isinstance(value, it)), None):
            return {"type": container.__name__}
        if isinstance(value, str | int | float | list | dict):  # A subclass of these arrives equal, as its base.
            return {}
        self.lost.append(found)
        return self._of_class(found)

    def _of_single(self, found: Found, standard: type, form: Any) -> dict[str, Any]:
        value, note = found.part, dict[str, Any](type=standard.__name__)
        with contextlib.suppress(ValueError, KeyError, OSError):
            if isinstance(value, datetime | time):
                note |= zone_in_note(value)
            if _rebuilds(value, form, note):
                return note
            if _rebuilds(value, form, note := note | {"text": text_of(value)}):
                return note
        self.lost.append(found)
        return {}

    def _of_parts(self, found: Found, form: list[Any] | dict[str, Any]) -> dict[str, Any]:
        value, path, place = found
        parts, keys = dict[str, Any](), dict[str, Any]()
        if isinstance(value, Mapping) and len(value) != len(form) and self._is_wanted(found):
            self.lost.append(found)  # Two of its keys have the same text.
            return {}
        is_mapping = isinstance(value, Mapping)
        for step, part, slot in beside(value, form):
            if slot is None:
                continue
            if type(part) not in SCALARS and (note := self._note(part, form[slot], (*path, step), (*place, slot))):
                parts[str(slot)] = note
            if is_mapping and type(step) is not str:
                keys |= self._of_key(Found(step, (*path, KEY), (*place, KEY)), slot)
        if isinstance(form, list) and parts:
            return notes.of_items([parts.get(str(at)) for at in range(len(form))])
        return {name: held for name, held in (("parts", parts), ("keys", keys)) if held}

    def _of_key(self, key: Found, slot: str) -> dict[str, Any]:
        if isinstance(key.part, str) or not self._is_wanted(key):
            return {}
        form = to_jsonable_python(in_fixed_order(key.part), bytes_mode="base64", fallback=text_of)
        return {slot: [form, self._note(key.part, form, key.path, key.place)]}


def _has_order(value: Any) -> bool:
    """It is noted even under an annotation, since only the note tells that its order makes it another value."""
    return isinstance(value, OrderedDict) and len(value) > 1


def text_of(value: Any) -> str:
    """The text of a standard type that has no parts. It is also the JSON form of those that pydantic does not know."""
    if isinstance(value, bytes | bytearray):
        return base64.urlsafe_b64encode(value).decode()
    if isinstance(value, datetime | time):
        return value.isoformat()
    if isinstance(value, range):
        return f"{value.start}:{value.stop}:{value.step}"
    if not isinstance(value, tuple(READERS)):
        raise TypeError(f"{type(value).__name__} is not a type that can travel as JSON")
    return str(value)


@functools.lru_cache(maxsize=256)
def _standard_type(kind: Any) -> type | None:
    if kind is NotFinite:
        return float
    return next((it for it in READERS if it is not float and issubclass(kind, it)), None)


def zone_in_note(moment: datetime | time) -> dict[str, Any]:
    name, fold = zone_name(moment), moment.fold
    if name and isinstance(moment, datetime) and not isinstance(moment.tzinfo, ZoneInfo):
        fold = moment.astimezone(ZoneInfo(name)).fold  # pytz tells the two passes of an hour apart without a fold.
    return {field: it for field, it in (("zone", name), ("fold", fold)) if it}


def _rebuilds(value: Any, form: Any, note: dict[str, Any]) -> bool:
    try:
        arrived = rebuilt("it", form, note)
    except InvalidInput:
        return False
    if isinstance(value, datetime | time):
        return is_same_time(value, arrived)
    return str(value) == str(arrived) if note["type"] in ("Decimal", "float") else bool(value == arrived)


class Restoring:
    """`load_as` rebuilds a stored part as one class of a union."""

    def __init__(self, what: str, shape: Shape, whole: Any, load_as: Callable[[type, str, Any], Any]) -> None:
        self._what, self._shape, self._whole, self._load_as = what, shape, whole, load_as

    def restored(self, value: Any, form: Any, note: Note | None, path: Path = ()) -> Any:
        if not note:
            return value
        what = named(self._what, path)
        if type(value) is type(form) and self._shape.is_untyped(self._whole, path) and value == form:
            return rebuilt(what, form, note)
        sent, *bases = note.get("class") or [note.get("member_of") or note.get("type")]
        if sent and sent != type(value).__name__:
            if meant := self._shape.classes_at(path).get(sent):
                is_named = "class" in note or "member_of" in note
                rest = {field: it for field, it in note.items() if field not in ("class", "member_of")}
                return self._load_as(meant, what, notes.joined(form, rest)) if is_named else rebuilt(what, form, note)
            if is_record(value) and type(value).__name__ in bases:
                raise InvalidInput(f"{what} is of type {sent}, and would arrive as its base, {type(value).__name__}")
        if root_of(value) is not value:
            rest = {field: it for field, it in note.items() if field != "class"}
            return with_parts(value, [("root", self.restored(value.root, form, rest, (*path, "root")))])
        if sent in ("bytes", "bytearray"):
            return _bytes(what, value, form, note)
        if isinstance(value, datetime | time):
            return _zoned(what, value, form, note)
        return _with_fields_set(self._with_parts_restored(value, form, note, path), note)

    def _with_parts_restored(self, value: Any, form: Any, note: Note, path: Path) -> Any:
        if not isinstance(form, list | dict) or note.keys().isdisjoint(("keys", *notes.OF_PARTS)):
            return value
        if isinstance(value, set | frozenset) and self._shape.is_untyped(self._whole, (*path, 0)):
            return type(value)(rebuilt(named(self._what, path), form, note))  # Its items sort otherwise as JSON.
        parts = []
        for step, part, slot in beside(value, form):
            if slot is None:
                parts.append((step, part))
                continue
            key = self._key(step, note.get("keys", {}).get(slot), path) if isinstance(value, Mapping) else step
            parts.append((key, self.restored(part, form[slot], notes.of_part(note, slot), (*path, step))))
        return with_parts(value, parts) if parts else value

    def _key(self, key: Any, sent: list[Any] | None, path: Path) -> Any:
        if sent is None:
            return key
        if self._shape.is_untyped(self._whole, (*path, KEY)):
            return rebuilt(named(self._what, (*path, KEY)), *sent)
        return self.restored(key, sent[0], sent[1], (*path, KEY))


def _bytes(what: str, value: Any, form: Any, note: Note) -> Any:
    """A model reads its bytes as UTF-8, and all else as base64, so the sender's form may have been misread."""
    sent = rebuilt(what, form, note)
    if isinstance(value, bytes | bytearray):
        return type(value)(sent)
    if isinstance(value, str) and value.encode() != sent:
        raise InvalidInput(f"{what} is of type {note['type']}, and its annotation takes text. Decode it yourself.")
    return value


def _zoned(what: str, moment: datetime | time, form: Any, note: Note) -> Any:
    if "zone" not in note and "fold" not in note:
        return moment
    sent = rebuilt(what, form, note)
    is_unmoved = sent.replace(tzinfo=None) == moment.replace(tzinfo=None)  # A validator may have moved it.
    return sent if is_unmoved and (sent.tzinfo is None) == (moment.tzinfo is None) else moment


def _with_fields_set(value: Any, note: Note) -> Any:
    if "set" not in note or not isinstance(value, BaseModel):
        return value
    known = {*type(value).model_fields, *(value.model_extra or ())}
    made = value.model_copy()
    object.__setattr__(made, "__pydantic_fields_set__", known.intersection(note["set"]))
    return made
