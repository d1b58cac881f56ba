"""Turning one annotated value into plain JSON data and back, exactly or not at all.

The sender rebuilds what it is about to store, as the receiver will, and refuses it if that is not what it was given.
What neither the JSON form nor the annotation tells, such as that an untyped part is a Decimal, goes in a note.
Most values are known to arrive equal without all that, and take the way of `shortcut.py`.
"""

import contextlib
import enum
import functools
from collections import deque
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from datetime import datetime, time
from types import UnionType
from typing import Any, NewType, Union, cast, get_args, get_origin

from pydantic import BaseModel, ConfigDict, PydanticUserError, TypeAdapter
from pydantic import ValidationError as PydanticValidationError

from clockout._core.errors import InvalidInput
from clockout._core.limits import LARGE
from clockout._core.small_tools import cached_property
from clockout._core.text import quoted
from clockout._values import allowance, notes, zone_marks, zones
from clockout._values.comparison import Difference, differences, dropped_key, misread, mixed_up_tuples, newly_set
from clockout._values.encoding import as_json
from clockout._values.kinds import Unusual
from clockout._values.lifting import SECRET_TEXTS, Lifted, form_with_secrets
from clockout._values.noting import Found, Noting, Restoring, text_of
from clockout._values.parts import KEY, SCALARS, Path, changed, in_fixed_order, is_record, parts_of, with_readable_keys
from clockout._values.schema_check import TAKES_MORE
from clockout._values.schemas import Schemas
from clockout._values.shape import Shape
from clockout._values.shortcut import Shortcut
from clockout._values.survey import SECRETS, Survey, named, scalar_fault

_CONFIG = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
_WITH_ARRAYS = ConfigDict(**_CONFIG, arbitrary_types_allowed=True)
_KEYS_CLASH = "has keys that JSON would write alike, such as 1 and '1'. Use keys of one type."
_WITH_FIELDS = frozenset({"model", "dataclass", "typed-dict", "call"})

# Set while a run that began under the first engine is replayed. Its history holds values as the first release wrote
# them, so they get no zones, and are not refused for what that release let through.
writes_as_first_release: ContextVar[bool] = ContextVar("writes_as_first_release", default=False)
# Likewise for the first two engines, whose values have no notes: what has no annotation goes in its JSON form alone.
writes_no_notes: ContextVar[bool] = ContextVar("writes_no_notes", default=False)


class Codec:
    """The JSON form of one type. In errors, `what` names the value.

    `is_for_unknown_type` is for a sender that cannot see the annotation, so the receiver must judge the user's classes.
    `is_result` is for a value that may be read by name, so its note has every standard type, and no class.
    `takes_arrays` is for an annotation that names numpy's array, which pydantic knows only as any other class.
    """

    def __init__(
        self,
        annotation: Any = Any,
        *,
        is_for_unknown_type: bool = False,
        is_result: bool = False,
        takes_arrays: bool = False,
    ) -> None:
        self._is_for_unknown_type = is_for_unknown_type
        self.is_result = is_result
        self._annotation = type(None) if annotation is None else annotation
        self._as_they_are = _scalars_of(self._annotation)
        try:
            # Under another name, a dataclass takes the config too.
            hint = cast(Any, NewType)("WithArrays", self._annotation) if takes_arrays else self._annotation
            self.adapter: TypeAdapter[Any] = TypeAdapter(hint, config=_WITH_ARRAYS if takes_arrays else _CONFIG)
        except PydanticUserError as error:
            if error.code != "type-adapter-config-unused":
                raise InvalidInput(f"{quoted(annotation)} is not a type that can travel as JSON") from None
            self.adapter = TypeAdapter(self._annotation)  # A model or dataclass, which has a config of its own.

    @cached_property
    def shape(self) -> Shape:
        return Shape(self.adapter.core_schema)

    @cached_property
    def _shortcut(self) -> Shortcut:
        from_json = functools.partial(self._load_form, "it")
        return Shortcut(self.adapter.core_schema, self._to_json, from_json, notes_types=self.is_result)

    @cached_property
    def schema(self) -> dict[str, Any]:
        """A JSON Schema, for senders that lack the type. It allows anything if the type has none."""
        try:
            return self.adapter.json_schema(schema_generator=Schemas)
        except Exception:
            return {TAKES_MORE: True}

    def dump(self, what: str, value: Any) -> Any:
        """Validate a value, and return it as plain JSON data, which is the same in every process."""
        if type(value) in self._as_they_are:
            if fault := scalar_fault(value):
                raise InvalidInput(f"{what} {fault}")
            return value
        if not writes_no_notes.get():
            try:
                return self._shortcut.stored(value)
            except Unusual:
                pass
        given = Survey(what, value)
        if (given.is_plain and not self._takes_secrets) or writes_no_notes.get():
            return self._in_one_way(self._dump_as_json, what, value, given)
        first, second = self._dump_as_json, self._dump_with_attachments
        if given.has_arrays or given.has_secrets or self._takes_secrets or given.size_of_bytes > LARGE:
            first, second = second, first
        elif not given.has_bytes:
            return self._in_one_way(first, what, value, given)
        try:
            return self._in_one_way(first, what, value, given)
        except InvalidInput as refusal:  # A class may have a way of its own to write its bytes or its array.
            try:
                return self._in_one_way(second, what, value, given)
            except InvalidInput:
                raise refusal from None

    @cached_property
    def _takes_secrets(self) -> bool:
        return not self.shape.classes.isdisjoint(SECRET_TEXTS)

    def _in_one_way(self, dump: Callable[[str, Any, Survey], Any], what: str, value: Any, given: Survey) -> Any:
        try:
            return dump(what, value, given)
        except PydanticValidationError as error:
            raise _invalid(what, error) from None
        except InvalidInput:
            raise
        except (ValueError, TypeError) as error:
            if found := None if self._annotation is not Any else _first_of_unknown_type(value, ()):
                place, name = named(what, found[0]), type(found[1]).__name__
                name += f" with the dtype {found[1].dtype}" if name == "ndarray" else ""
                raise InvalidInput(f"{place} is of type {name}, which is not JSON. Convert it yourself.") from None
            raise InvalidInput(f"{what} is not JSON: {error}") from None

    def load(self, what: str, plain: Any, *, extra: Any = None) -> Any:
        """Rebuild a value from what `dump` gave. `extra` is pydantic's, for the fields that a model does not know."""
        if type(plain) in self._as_they_are:
            return plain
        has_note = type(plain) is dict and notes.MARK in plain
        if self._annotation is Any:
            return notes.value_of(what, plain) if has_note else plain
        if not has_note:
            return self._load_form(what, plain, extra=extra)
        has_objects, (form, note) = bool(notes.attached_to(plain)), notes.with_objects(what, plain)
        if not has_objects:
            try:
                return self._shortcut.restored(self._load_form(what, form, extra=extra), note)
            except Unusual:
                pass
        return self._load_noted(has_objects, what, form, note, extra)

    def load_every_field(self, what: str, plain: Any) -> Any:
        """`refuse_unknown_fields` and `load`, mostly in one pass."""
        if type(plain) in self._as_they_are:
            return plain
        if self._is_the_same_when_strict:
            with contextlib.suppress(InvalidInput):
                return self.load(what, plain, extra="forbid")
        self.refuse_unknown_fields(what, plain)
        return self.load(what, plain)

    @cached_property
    def _is_the_same_when_strict(self) -> bool:
        """Whether a value that has no unknown field is built alike, whether or not those are forbidden."""
        return not (self.shape.keeps_extra_fields or "union" in self.shape.kinds)

    def _load_noted(self, has_objects: bool, what: str, form: Any, note: notes.Note | None, extra: Any = None) -> Any:
        def load_as(kind: type, what: str, plain: Any) -> Any:
            return _codec_of(kind, has_objects)._load_noted(has_objects, what, *notes.split(plain))  # noqa: SLF001

        value = self._load_form(what, form, has_objects=has_objects, extra=extra)
        return Restoring(what, self.shape, value, load_as).restored(value, form, note)

    def _load_form(self, what: str, plain: Any, *, has_objects: bool = False, extra: Any = None) -> Any:
        """A form that `has_objects` has its attachments in it, and so is no JSON."""
        text = None if has_objects else as_json(plain)
        has_zones = text is None or zone_marks.MARK in text
        try:
            if text is None:
                value = self.adapter.validate_python(zone_marks.unmarked(plain), strict=False, extra=extra)
            else:
                value = self.adapter.validate_json(zone_marks.unmarked_json(text) if has_zones else text, extra=extra)
        except PydanticValidationError as error:
            if any(it["type"] == "needs_python_object" for it in error.errors()):
                raise InvalidInput(f"{what} needs a numpy array, which only Python code can send") from None
            raise _invalid(what, error) from None
        return zones.restored(what, self._listed(value), plain) if has_zones else self._listed(value)

    def refuse_unknown_fields(self, what: str, plain: Any) -> None:
        """Raises if the data has a field that `load` would pass over."""
        if self._annotation is Any or type(form := notes.split(plain)[0]) not in (dict, list):
            return
        if self.shape.kinds.isdisjoint(_WITH_FIELDS):
            return
        has_objects, given = bool(notes.attached_to(plain)), notes.with_objects(what, plain)[0]
        try:
            self._load_form(what, given, has_objects=has_objects, extra="forbid")
        except InvalidInput:
            value = self._load_form(what, given, has_objects=has_objects)
            again = form_with_secrets(Lifted(value).hollow, self._to_json) if has_objects else self._to_json(value)
            if _lacks_a_key(again, form):
                raise  # Otherwise a model keeps its extra fields.

    def _dump_as_json(self, what: str, value: Any, given: Survey) -> Any:
        return self._dump_untyped(what, value, given) if self._annotation is Any else self._dump(what, value, given)

    def _dump_with_attachments(self, what: str, value: Any, given: Survey) -> Any:
        is_untyped, in_order = self._annotation is Any, in_fixed_order(value) if given.has_sets else value
        valid = value if is_untyped else self._listed(self.adapter.validate_python(in_order))
        lifted = Lifted(valid)
        if not lifted.parts or (lifted.has_secrets and not allowance.current().is_sealed):
            return self._dump_as_json(what, value, given)
        found = Survey(what, lifted.hollow)
        found.has_secrets = lifted.has_secrets
        if is_untyped:
            return lifted.attached_to(what, self._dump_untyped(what, lifted.hollow, found))
        for path, why in misread(self.shape, lifted.left_out_of(value)):
            raise InvalidInput(f"{named(what, path)} {why}")
        self._check_kept(what, value, valid)
        return self._written(what, valid, found, lifted)

    def _dump_untyped(self, what: str, value: Any, given: Survey) -> Any:
        if given.is_plain:
            plain = self._to_json(value)
            return plain if type(plain) is not dict or notes.MARK not in plain else _with_note(plain, None)
        if writes_no_notes.get():
            if given.fragile:
                raise _not_brought_back(given.fragile)
            return self._form(what, value, given)
        only_set = self._is_for_unknown_type and given.has_unset_fields and _reads_only_set_fields(value)
        plain = self._form(what, value, given, only_set=only_set)
        for path, why in misread(self.shape, value):
            raise InvalidInput(f"{named(what, path)} {why}")
        noting = Noting(value, plain, names_classes=self._is_for_unknown_type and not self.is_result)
        classes = {it.path for it in noting.of_classes}
        for found in noting.lost if self._is_for_unknown_type else (*noting.of_classes, *noting.lost):
            is_in_a_class = any(found.path[:depth] in classes for depth in range(len(found.path)))
            if not is_in_a_class or isinstance(found.part, (*SECRETS, datetime, time)):  # Its class may rebuild it.
                raise InvalidInput(f"{named(what, found.path)} {_why_lost(found.part)}")
        return notes.joined(plain, noting.note)

    def _dump(self, what: str, value: Any, given: Survey) -> Any:
        if not (given.is_plain or writes_as_first_release.get()):
            for path, why in misread(self.shape, value):
                raise InvalidInput(f"{named(what, path)} {why}")
        valid = self._listed(self.adapter.validate_python(value))
        if given.has_sets and valid is not value and valid != value:  # A set may have been given for a list.
            valid = self._listed(self.adapter.validate_python(in_fixed_order(value)))
        if valid is not value and not writes_no_notes.get():  # As when a dict is given for a model.
            with contextlib.suppress(Unusual):
                stored = self._shortcut.stored(valid)
                self._check_kept(what, value, valid)
                return stored
        found = given if valid is value else Survey(what, valid)  # Validation can make a NaN, out of the text "nan".
        if writes_as_first_release.get() and not given.fragile:
            return self._form(what, valid, found)
        if not (given.is_plain and found.is_plain and valid == value):
            self._check_kept(what, value, valid)
        return self._written(what, valid, found, None)

    def _written(self, what: str, valid: Any, found: Survey, lifted: Lifted | None) -> Any:
        try:
            return self._checked(what, valid, found, lifted, only_set=False)
        except InvalidInput:
            if found.has_unset_fields and not writes_no_notes.get():
                with contextlib.suppress(InvalidInput):  # A default need not be valid, as in `name: str = None`.
                    return self._checked(what, valid, found, lifted, only_set=True)
            raise

    def _checked(self, what: str, valid: Any, found: Survey, lifted: Lifted | None, *, only_set: bool) -> Any:
        """What to store for a valid value. Raises unless the receiver would rebuild the value from that."""
        written = lifted.hollow if lifted else valid
        plain = self._form(what, written, found, only_set=only_set)
        if found.has_zones:
            plain = zones.marked(written, plain, lambda path, _: not self.shape.is_untyped(written, path))
        if not found.is_plain or (type(plain) is dict and notes.MARK in plain):
            plain = _with_note(plain, self._note(written, plain))
        if lifted:
            plain = lifted.attached_to(what, plain)
        try:
            arrived = self.load(what, plain)
        except InvalidInput as error:
            raise _unreadable(error) from None
        if lifted or not (found.is_plain and self.shape.is_plain and arrived == valid):
            for difference in differences(self.shape, valid, arrived):
                self._excuse(what, valid, difference)
        if found.has_unset_fields and not writes_no_notes.get():
            for path in newly_set(valid, arrived):
                raise InvalidInput(f"{named(what, path)} was not set, and would arrive as set. Give it a value.")
        return plain

    def _note(self, value: Any, plain: Any) -> notes.Note | None:
        def is_wanted(found: Found) -> bool:
            return not is_record(found.part) and (self.is_result or self.shape.is_untyped(value, found.path))

        return None if writes_no_notes.get() else Noting(value, plain, is_wanted).note

    def _check_kept(self, what: str, value: Any, valid: Any) -> None:
        if not writes_as_first_release.get() and (path := dropped_key(value, valid)):
            raise InvalidInput(f"{named(what, path)} would be left out. Add it to the annotation, or remove it.")
        for path, sent, arrived in () if writes_no_notes.get() else mixed_up_tuples(self.shape, value, valid):
            raise InvalidInput(f"{named(what, path)} {_what_becomes_of(sent, arrived)}")

    def _excuse(self, what: str, value: Any, difference: Difference) -> None:
        """Raises, unless the difference changes no value, or is one that this run's release let through."""
        sent, place = difference.sent, named(what, difference.path)
        is_equal_scalar = type(sent) in SCALARS and sent == difference.arrived
        if is_equal_scalar and self.shape.has_one_type(value, difference.path):
            return  # As in `price: float = 0`, where a default is not validated.
        if isinstance(sent, SECRETS):
            raise InvalidInput(f"{place} {_why_lost(sent)}")
        if not self.shape.is_untyped(value, difference.path):
            raise InvalidInput(f"{place} {_what_becomes_of(sent, difference.arrived)}")
        if not writes_no_notes.get():
            why = _what_becomes_of(sent, difference.arrived) if type(sent) in SCALARS else _why_lost(sent)
            raise InvalidInput(f"{place} {why}")
        if difference.path[-1:] == (KEY,) and not isinstance(sent, str):
            raise _not_brought_back(f"{named(what, difference.path[:-1])} has a key of type {type(sent).__name__}")
        if fragile := Survey(place, sent).fragile:
            raise _not_brought_back(fragile)

    def _to_json(self, value: Any, *, only_set: bool = False) -> Any:
        fallback = None if writes_no_notes.get() else _fallback_form
        return self.adapter.serializer.to_python(
            value,
            mode="json",
            by_alias=True,
            round_trip=True,
            warnings=False,
            exclude_unset=only_set,
            fallback=fallback,
        )

    def _form(self, what: str, value: Any, found: Survey, *, only_set: bool = False) -> Any:
        """The JSON form. With `only_set`, it lacks the fields of models that were not set."""
        ordered = in_fixed_order(value) if found.has_sets else value
        if found.has_secrets:
            plain = form_with_secrets(ordered, functools.partial(self._to_json, only_set=only_set))
        else:
            plain = self._to_json(ordered, only_set=only_set)
        if not found.is_plain:
            Survey(what, plain)
        return with_readable_keys(value, plain) if found.has_renamed_fields and not writes_no_notes.get() else plain

    def _listed(self, value: Any) -> Any:
        """pydantic makes an iterator of whatever is annotated as `Iterable`, and that could be read only once."""
        if not self.shape.has_iterators:
            return value
        return changed(value, lambda part: self._listed(list(part)) if isinstance(part, Iterator) else part)


@functools.lru_cache(maxsize=256)
def _codec_of(kind: type, takes_arrays: bool) -> Codec:
    return Codec(kind, takes_arrays=takes_arrays)


def _fallback_form(part: Any) -> Any:
    """For the standard types that pydantic does not know. In version 2.12, a deque is one of those."""
    return list(part) if isinstance(part, deque) else text_of(part)


def _with_note(plain: Any, note: notes.Note | None) -> Any:
    return plain if writes_no_notes.get() else notes.joined(plain, note)


def _reads_only_set_fields(value: Any) -> bool:
    """Whether it is a model that would refuse its own defaults, and is the same without them."""
    if not isinstance(value, BaseModel):
        return False
    for only_set in (False, True):
        with contextlib.suppress(ValueError):
            text = value.model_dump_json(by_alias=True, round_trip=True, warnings=False, exclude_unset=only_set)
            return value.model_validate_json(text) == value and only_set
    return False


def _scalars_of(annotation: Any) -> frozenset[type]:
    """The types whose values need no converting, as for `int` or `str | None`."""
    if annotation is Any:
        return SCALARS
    choices = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    return frozenset(choices if all(type(choice) is type and choice in SCALARS for choice in choices) else ())


def _lacks_a_key(kept: Any, given: Any) -> bool:
    if isinstance(given, dict):
        return not isinstance(kept, dict) or any(
            key not in kept or _lacks_a_key(kept[key], given[key]) for key in given
        )
    return isinstance(given, list) and isinstance(kept, list) and any(map(_lacks_a_key, kept, given))


def _first_of_unknown_type(value: Any, path: Path) -> tuple[Path, Any] | None:
    """The part that has no JSON form, where pydantic says only that there is one."""
    if (parts := parts_of(value)) is not None:
        return next(filter(None, (_first_of_unknown_type(part, (*path, step)) for step, part in parts)), None)
    try:
        ANY.adapter.dump_python(value, mode="json", fallback=_fallback_form)
    except (ValueError, TypeError):
        return path, value
    return None


def _why_lost(part: Any) -> str:
    """For a part that has no annotation, and that no note can bring back."""
    name = type(part).__name__
    if isinstance(part, SECRETS):
        return (
            f"is of type {name}, and would be stored and shown as plain text. "
            + ("Set CLOCKOUT_KEYS, so that it is sealed; or pass" if type(part) in SECRET_TEXTS else "Pass")
            + " a name by which the worker can look the secret up, or else its get_secret_value()."
        )
    if isinstance(part, datetime | time) and zones.zone_name(part) is None:
        return _what_becomes_of(part, part)
    if is_record(part) or isinstance(part, enum.Enum | tuple):
        return notes.needs_annotation(name)
    if isinstance(part, dict):
        return _KEYS_CLASH
    return f"is of type {name}, which JSON would not bring back as it is. Convert it yourself."


def _not_brought_back(fragile: str) -> InvalidInput:
    return InvalidInput(f"{fragile}, which JSON would not bring back as it is. Convert it yourself.")


def _what_becomes_of(sent: Any, arrived: Any) -> str:
    ours, theirs = type(sent).__name__, type(arrived).__name__
    if isinstance(sent, datetime | time) and isinstance(arrived, datetime | time) and zones.zone_name(sent) is None:
        return "is in a time zone that has no name, which would be lost. Use a ZoneInfo, or a fixed offset."
    if isinstance(sent, dict) and isinstance(arrived, dict) and len(arrived) < len(sent):
        return _KEYS_CLASH
    if ours == theirs:
        return f"would not arrive as it is: {quoted(sent)} would become {quoted(arrived)}"
    if is_record(sent) and isinstance(sent, type(arrived)):
        return f"is of type {ours}, and would arrive as its base, {theirs}. Name {ours} in the annotation."
    advice = "Convert it yourself, or annotate it more narrowly."
    if is_record(sent) and is_record(arrived):
        advice = "Give each a field that tells them apart, such as a Literal."
    return f"is of type {ours}, and would arrive as {theirs}. {advice}"


def _unreadable(error: InvalidInput) -> InvalidInput:
    return InvalidInput(f"{error}, when it is read back from its JSON form")


def _invalid(what: str, error: PydanticValidationError) -> InvalidInput:
    first = error.errors(include_url=False)[0]
    got = "" if first["type"] == "missing" else f" (got {_shown(first['input'])})"
    return InvalidInput(f"{named(what, first['loc'])}: {first['msg']}{got}")


def _shown(value: object) -> str:
    """A lazy string shows itself as the text that it is not."""
    text, kind = quoted(value), type(value)
    return f"{text}, of type {kind.__name__}" if text[:1] in "'\"" and not isinstance(value, str) else text


ANY = Codec()
FOR_UNKNOWN_TYPE = Codec(is_for_unknown_type=True)
