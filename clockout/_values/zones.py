"""Carrying the zones of a value's times through its JSON form, in the marks of `zone_marks.py`."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Mapping
from datetime import datetime, time
from typing import Any
from zoneinfo import ZoneInfo

from clockout._core.errors import InvalidInput
from clockout._core.text import quoted
from clockout._values.encoding import as_json
from clockout._values.parts import KEY, SCALARS, Path, beside, root_of, with_parts
from clockout._values.zone_marks import DIGITS, MARK, MARKED, UNMARKED


def zone_name(moment: datetime | time) -> str | None:
    """Blank for no zone or a fixed offset, and None for a zone that has no name."""
    zone = moment.tzinfo
    if isinstance(zone, ZoneInfo):
        return zone.key
    if zone is None or zone.utcoffset(None) is not None:
        return ""
    # pytz's, or dateutil's.
    return getattr(zone, "zone", None) or getattr(zone, "_filename", "").rpartition("zoneinfo/")[2] or None


def needs_mark(moment: datetime | time) -> bool:
    return bool(moment.fold or zone_name(moment))


def marked(value: Any, plain: Any, is_wanted: Callable[[Path, Path], bool], path: Path = (), place: Path = ()) -> Any:
    """A value's JSON form with its zones. `is_wanted` takes a time's steps in the value, and in the JSON."""
    if isinstance(value, datetime | time):
        return _mark(value, plain) if needs_mark(value) and is_wanted(path, place) else plain
    if root_of(value) is not value:
        return marked(value.root, plain, is_wanted, (*path, "root"), place)
    if not isinstance(plain, list | dict):
        return plain
    made, keys = plain.copy(), {}
    for step, part, slot in beside(value, plain):
        if slot is not None:
            made[slot] = marked(part, plain[slot], is_wanted, (*path, step), (*place, slot))
            if isinstance(step, datetime | time):
                keys[slot] = marked(step, slot, is_wanted, (*path, KEY), (*place, KEY))
    return {keys.get(key, key): part for key, part in made.items()} if keys and isinstance(made, dict) else made


def _may_have_marks(plain: Any) -> bool:
    try:
        return MARK in as_json(plain)
    except TypeError:  # It has its attachments in it.
        return True


def restored(what: str, value: Any, plain: Any) -> Any:
    """Give a value that was built from `unmarked(plain)` its zones."""
    if isinstance(value, datetime | time):
        return _restore(what, value, plain)
    if type(value) in SCALARS or not _may_have_marks(plain):
        return value
    if root_of(value) is not value:
        return with_parts(value, [("root", restored(what, value.root, plain))])
    old, new = list(beside(value, plain)), []
    for step, part, slot in old:
        key = restored(what, step, slot) if isinstance(value, Mapping) else step
        new.append((key, part if slot is None else restored(what, part, plain[slot])))
    is_same = all(before[0] is after[0] and before[1] is after[1] for before, after in zip(old, new, strict=True))
    return value if is_same else _derived_again(with_parts(value, new), value)


def _derived_again(value: Any, before: Any) -> Any:
    """A dataclass's `__post_init__` saw only an offset, so what it worked out from a time is worked out afresh."""
    if not dataclasses.is_dataclass(value) or isinstance(value, type):
        return value
    fields = dataclasses.fields(value)
    derived = [
        it.name for it in fields if not it.init and getattr(value, it.name, None) is getattr(before, it.name, None)
    ]
    if derived:
        with contextlib.suppress(TypeError, ValueError, AttributeError):  # It has an InitVar.
            again = dataclasses.replace(value)
            return with_parts(value, [(name, getattr(again, name)) for name in derived])
    return value


def _mark(moment: datetime | time, text: Any) -> Any:
    if not isinstance(text, str) or not (found := UNMARKED.fullmatch(text)):
        return text
    name = zone_name(moment) or ""
    fold = moment.fold
    if name and isinstance(moment, datetime) and not isinstance(moment.tzinfo, ZoneInfo):
        try:  # pytz tells the two passes of an hour apart without a fold.
            fold = moment.astimezone(ZoneInfo(name)).fold
        except (KeyError, ValueError, OSError):
            return text
    letters = "".join(f"{ord(letter) - 32:02}" for letter in name)
    return f"{found[1]}.{found[2] or '':0<6}{DIGITS}{fold}{letters}{found[3]}"


def _restore(what: str, moment: datetime | time, text: Any) -> datetime | time:
    found = MARKED.fullmatch(text) if isinstance(text, str) else None
    if not found or not moment.isoformat().startswith(found[1].replace(" ", "T")):  # A validator has moved it.
        return moment
    name = "".join(chr(int(pair) + 32) for pair in re.findall("..", found[4]))
    try:
        return moment.replace(tzinfo=ZoneInfo(name) if name else moment.tzinfo, fold=int(found[3]))
    except (KeyError, ValueError, OSError):
        raise InvalidInput(f"{what} is in the time zone {quoted(name)}, which is unknown here; update tzdata") from None
