"""How a value is stored: as its JSON form, with a note of whatever that form leaves out.

Most values need no note, and are stored as they are. Otherwise the note goes under one reserved key:

    Decimal("19.99")              {"$clockout": {"note": {"type": "Decimal"}, "form": "19.99"}}
    {"price": Decimal("19.99")}   {"price": "19.99", "$clockout": {"note": {"parts": {"price": {"type": "Decimal"}}}}}

Only the top of a value is ever read for that key. A user's dict that has the key itself is stored in the first way, as
a `form`, so it is never mistaken for a note.

A note may have these fields:

    type      the name of a type that is listed here
    text      what to rebuild that type from, if the JSON form will not do
    zone      the name of a time's zone; and `fold`
    maxlen    of a deque
    class     the names of a user's class and of its bases. Only an annotation can rebuild it: nothing is imported
    member_of the name of an enum whose members equal their values, so that any receiver may take it
    set       the fields of a model that were set, unless all were
    parts     the notes of its parts, by their keys or indexes in the JSON form
    each      in place of `parts`, the note that all items of a list share
    among     in place of `parts`, the few notes that a list's items have; and `which` of them each item has
    keys      for each key that is not text, its own JSON form and note
    attached  at the top only, the parts that travel beside the form: see `attachments.py`

Only the standard types that are listed here can be rebuilt from a note, so stored data never chooses what code runs.
"""

import base64
import functools
import ipaddress
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from clockout._core.errors import InvalidInput
from clockout._core.text import quoted
from clockout._values import attachments, envelopes
from clockout._values.attachments import ATTACHED
from clockout._values.envelopes import MARK as MARK


def _duration(text: str) -> Any:
    from pydantic_core import SchemaValidator, core_schema  # A command that only reads has no other need of it.

    return SchemaValidator(core_schema.timedelta_schema()).validate_python(text)


_READ_BY_CALLING = (
    *(Decimal, UUID, Fraction, complex, float, ZoneInfo, Path, PurePosixPath, PureWindowsPath),
    *(ipaddress.IPv4Interface, ipaddress.IPv4Address, ipaddress.IPv4Network),
    *(ipaddress.IPv6Interface, ipaddress.IPv6Address, ipaddress.IPv6Network),
)
# The types that have no parts, each with what reads its text. A subclass comes before its base.
READERS: dict[type, Callable[[str], Any]] = {
    datetime: datetime.fromisoformat,
    date: date.fromisoformat,
    time: time.fromisoformat,
    timedelta: _duration,
    bytes: base64.urlsafe_b64decode,
    bytearray: lambda text: bytearray(base64.urlsafe_b64decode(text)),
    range: lambda text: range(*map(int, text.split(":"))),
    **{kind: kind for kind in _READ_BY_CALLING},
}
CONTAINERS = (tuple, set, frozenset, deque, OrderedDict, Counter)

_READERS = {kind.__name__: read for kind, read in READERS.items()}
_CONTAINERS: dict[str, Any] = {kind.__name__: kind for kind in CONTAINERS}


def value_of(what: str, stored: Any) -> Any:
    """Raises `InvalidInput` for a part that only an annotation could rebuild."""
    return rebuilt(what, *with_objects(what, stored))


def value_or_form(stored: Any) -> Any:
    """For a reader that must raise nothing, as of the details of a heartbeat or an error."""
    try:
        return value_of("the details", stored)
    except InvalidInput:
        return json_form(stored)


Note = Mapping[str, Any]


def rebuilt(what: str, form: Any, note: Note | None) -> Any:
    if not note:
        return form
    if "class" in note:
        raise InvalidInput(f"{what} {needs_annotation(note['class'][0])}")
    name = note.get("type", "")
    if name in _READERS:
        return _single(what, note.get("text", form), note)
    if name and name not in _CONTAINERS:
        raise InvalidInput(f"{what} is of type {quoted(name)}, which this release of Clockout does not know")
    if isinstance(form, list):
        form = [rebuilt(f"{what}[{at}]", part, of_part(note, at)) for at, part in enumerate(form)]
    elif isinstance(form, dict):
        keys = {slot: rebuilt(f"{what}'s key", *key) for slot, key in note.get("keys", {}).items()}
        form = {keys.get(at, at): rebuilt(f"{what}.{at}", part, of_part(note, at)) for at, part in form.items()}
    if "maxlen" in note:
        return deque(form, note["maxlen"])
    return _CONTAINERS[name](form) if name else form


def needs_annotation(class_name: str) -> str:
    return (
        f"is of type {class_name}, which only an annotation can rebuild. "
        f"Name {class_name} in the annotation where it arrives, or convert it yourself."
    )


def _single(what: str, text: Any, note: Note) -> Any:
    try:
        value = _READERS[note["type"]](text)
    except (ValueError, TypeError, KeyError, AttributeError, ArithmeticError, OSError):
        raise InvalidInput(f"{what} is not a valid {note['type']}: {quoted(text)}") from None
    if zone := note.get("zone"):
        try:
            value = value.replace(tzinfo=ZoneInfo(zone))
        except (KeyError, ValueError, OSError):
            raise InvalidInput(
                f"{what} is in the time zone {quoted(zone)}, which is unknown here; update tzdata"
            ) from None
    return value.replace(fold=1) if note.get("fold") else value


def joined(form: Any, note: Note | None) -> Any:
    """What is stored for a value."""
    if type(form) is dict and MARK not in form:
        return {**form, MARK: {"note": note}} if note else form
    return {MARK: {"note": note or {}, "form": form}} if note or type(form) is dict else form


def split(stored: Any) -> tuple[Any, Note | None]:
    """The JSON form and the note."""
    if type(stored) is not dict or type(held := stored.get(MARK)) is not dict or type(held.get("note")) is not dict:
        return stored, None
    form = held["form"] if "form" in held else {key: part for key, part in stored.items() if key != MARK}
    return form, held["note"]


def json_form(stored: Any) -> Any:
    """What people are shown, and what a JSON Schema describes."""
    if envelopes.token_in(stored) or envelopes.digest_in(stored):
        return envelopes.in_words(stored)
    form, note = split(stored)
    return attachments.shown(form, note[ATTACHED]) if note and ATTACHED in note else form


def attached_to(stored: Any) -> Sequence[attachments.Attachment]:
    found: Sequence[attachments.Attachment] = (split(stored)[1] or {}).get(ATTACHED, ())
    return found


def with_objects(what: str, stored: Any) -> tuple[Any, Note | None]:
    """As `split`, with any attachments in their places."""
    return _with_attachments_as(functools.partial(attachments.filled, what), stored)


def with_digests(stored: Any) -> tuple[Any, Note | None]:
    """As `split`, for comparing: a digest stands for each attachment."""
    return _with_attachments_as(attachments.with_digests, stored)


def without_secrets(stored: Any) -> Any:
    form, note = split(stored)
    return joined(form, attachments.masked(note)) if note and ATTACHED in note else stored


def _with_attachments_as(put_in: Callable[[Any, Any], Any], stored: Any) -> tuple[Any, Note | None]:
    form, note = split(stored)
    if not note or ATTACHED not in note:
        return form, note
    return put_in(form, note[ATTACHED]), {field: it for field, it in note.items() if field != ATTACHED} or None


OF_PARTS = frozenset({"parts", "each", "among", "which"})
_MOST_AMONG = 32


def of_items(found: Sequence[Note | None]) -> dict[str, Any]:
    """A list's note, from those of its items."""
    among: list[Note | None] = []
    which = []
    for note in found:
        if note not in among:
            among.append(note)
            if len(among) > min(_MOST_AMONG, len(found) // 2):
                return {"parts": {str(at): it for at, it in enumerate(found) if it}}
        which.append(among.index(note))
    return {"among": among, "which": which} if among[1:] else {"each": among[0]}


def of_part(note: Note, slot: str | int) -> Note | None:
    found: Note | None
    if "which" in note:
        found = note["among"][note["which"][slot]] if isinstance(slot, int) and slot < len(note["which"]) else None
    else:
        found = note.get("each") or note.get("parts", {}).get(str(slot))
    return found
