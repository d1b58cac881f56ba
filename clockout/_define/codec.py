"""Turning one annotated value into plain JSON data and back, exactly or not at all.

The sender rebuilds what it is about to store, as the receiver will, and refuses it if that is not what it was given.
"""

from collections.abc import Iterator
from contextvars import ContextVar
from datetime import datetime, time
from types import UnionType
from typing import Any, Union, get_args, get_origin

from pydantic import ConfigDict, PydanticUserError, TypeAdapter
from pydantic import ValidationError as PydanticValidationError

from clockout._core.cached import cached_property
from clockout._core.encoding import dumps
from clockout._core.errors import InvalidInput
from clockout._core.text import quoted
from clockout._define import zones
from clockout._define.comparison import Difference, differences, dropped_key, misread
from clockout._define.parts import KEY, changed, in_fixed_order, is_record
from clockout._define.shape import Shape
from clockout._define.survey import SECRETS, Survey, named, scalar_fault

_CONFIG = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
SCALARS = (int, str, bool, float, type(None))
_MARK = zones.MARK.encode()

# Set while a run that began under the first engine is replayed. Its history holds values as the first release wrote
# them, so they get no zones, and are not refused for what that release let through.
writes_as_first_release: ContextVar[bool] = ContextVar("writes_as_first_release", default=False)


class Codec:
    """The JSON form of one type. In errors, `what` names the value, and `remedy` is for a part that needs a type."""

    def __init__(self, annotation: Any = Any, *, remedy: str = "Annotate its type") -> None:
        self._remedy = remedy
        self._annotation = type(None) if annotation is None else annotation
        self._as_they_are = _scalars_of(self._annotation)
        try:
            self.adapter: TypeAdapter[Any] = TypeAdapter(self._annotation, config=_CONFIG)
        except PydanticUserError as error:
            if error.code != "type-adapter-config-unused":
                raise InvalidInput(f"{quoted(annotation)} is not a type that can travel as JSON") from None
            self.adapter = TypeAdapter(self._annotation)  # A model or dataclass, which has a config of its own.

    @cached_property
    def shape(self) -> Shape:
        return Shape(self.adapter.core_schema)

    @cached_property
    def schema(self) -> dict[str, Any]:
        """A JSON Schema, for senders that lack the type. It allows anything if the type has none."""
        try:
            return self.adapter.json_schema()
        except Exception:
            return {}

    def dump(self, what: str, value: Any) -> Any:
        """Validate a value, and return it as plain JSON data, which is the same in every process."""
        if type(value) in self._as_they_are:
            if fault := scalar_fault(value):
                raise InvalidInput(f"{what} {fault}")
            return value
        given = Survey(what, value)
        try:
            return self._dump_untyped(what, value, given) if self._annotation is Any else self._dump(what, value, given)
        except PydanticValidationError as error:
            raise _invalid(what, error) from None
        except InvalidInput:
            raise
        except (ValueError, TypeError) as error:
            raise InvalidInput(f"{what} is not JSON: {error}") from None

    def load(self, what: str, plain: Any) -> Any:
        """Rebuild a value from plain JSON data."""
        if self._annotation is Any or type(plain) in self._as_they_are:
            return plain
        text = dumps(plain)
        has_zones = _MARK in text
        try:
            value = self._listed(self.adapter.validate_json(dumps(zones.unmarked(plain)) if has_zones else text))
        except PydanticValidationError as error:
            raise _invalid(what, error) from None
        return zones.restored(what, value, plain) if has_zones else value

    def refuse_unknown_fields(self, what: str, plain: Any) -> None:
        """Raises if the data has a field that `load` would pass over."""
        if self._annotation is not Any and type(plain) in (dict, list) and b"{" in (text := dumps(plain)):
            try:
                self.adapter.validate_json(dumps(zones.unmarked(plain)) if _MARK in text else text, extra="forbid")
            except PydanticValidationError as error:
                if _lacks_a_key(self._to_json(self.load(what, plain)), plain):  # A model may keep extra fields.
                    raise _invalid(what, error) from None

    def _dump_untyped(self, what: str, value: Any, given: Survey) -> Any:
        if given.fragile:
            raise self._not_brought_back(given.fragile)
        plain = self._to_json(value)
        if not given.is_plain:
            Survey(what, plain)
        return plain

    def _dump(self, what: str, value: Any, given: Survey) -> Any:
        if not (given.is_plain or writes_as_first_release.get()):
            for path, why in misread(self.shape, value):
                raise InvalidInput(f"{named(what, path)} {why}")
        valid = self._listed(self.adapter.validate_python(value))
        if given.has_sets and valid is not value and valid != value:  # A set may have been given for a list.
            valid = self._listed(self.adapter.validate_python(in_fixed_order(value)))
        found = given if valid is value else Survey(what, valid)  # Validation can make a NaN, out of the text "nan".
        plain = self._to_json(in_fixed_order(valid) if found.has_sets else valid)
        if not found.is_plain:
            Survey(what, plain)
        if writes_as_first_release.get() and not given.fragile:
            return plain
        if found.has_zones:
            plain = zones.marked(valid, plain, lambda path, _: not self.shape.is_untyped(valid, path))
        try:
            arrived = self.load(what, plain)
        except InvalidInput as error:
            raise self._not_brought_back(found.fragile) if found.fragile else _unreadable(error) from None
        if not (given.is_plain and found.is_plain and valid == value):
            self._check_kept(what, value, valid)
        if not (found.is_plain and self.shape.is_plain and arrived == valid):
            for difference in differences(self.shape, valid, arrived):
                self._excuse(what, valid, difference)
        return plain

    def _check_kept(self, what: str, value: Any, valid: Any) -> None:
        if not writes_as_first_release.get() and (path := dropped_key(value, valid)):
            raise InvalidInput(f"{named(what, path)} would be left out. Add it to the annotation, or remove it.")

    def _excuse(self, what: str, value: Any, difference: Difference) -> None:
        """Raises, unless this is a part with no annotation of its own, which has arrived in its JSON form."""
        is_equal_scalar = type(difference.sent) in SCALARS and difference.sent == difference.arrived
        if is_equal_scalar and self.shape.has_one_type(value, difference.path):
            return  # As in `price: float = 0`, where a default is not validated.
        place = named(what, difference.path)
        fragile = Survey(place, difference.sent).fragile
        if self.shape.is_untyped(value, difference.path):
            if difference.path[-1:] == (KEY,) and not isinstance(difference.sent, str):
                fragile = f"{named(what, difference.path[:-1])} has a key of type {type(difference.sent).__name__}"
            if fragile:
                raise self._not_brought_back(fragile)
        elif fragile and isinstance(difference.sent, SECRETS):
            raise self._not_brought_back(fragile)
        else:
            raise InvalidInput(f"{place} {_what_becomes_of(difference.sent, difference.arrived)}")

    def _not_brought_back(self, fragile: str) -> InvalidInput:
        return InvalidInput(
            f"{fragile}, which JSON would not bring back as it is. {self._remedy}, or convert it yourself."
        )

    def _to_json(self, value: Any) -> Any:
        return self.adapter.dump_python(value, mode="json", by_alias=True, round_trip=True, warnings=False)

    def _listed(self, value: Any) -> Any:
        """pydantic makes an iterator of whatever is annotated as `Iterable`, and that could be read only once."""
        if not self.shape.has_iterators:
            return value
        return changed(value, lambda part: self._listed(list(part)) if isinstance(part, Iterator) else part)


def _scalars_of(annotation: Any) -> frozenset[type]:
    """The types whose values need no converting, as for `int` or `str | None`."""
    if annotation is Any:
        return frozenset(SCALARS)
    choices = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    return frozenset(choices if all(choice in SCALARS for choice in choices) else ())


def _lacks_a_key(kept: Any, given: Any) -> bool:
    if isinstance(given, dict):
        return not isinstance(kept, dict) or any(
            key not in kept or _lacks_a_key(kept[key], given[key]) for key in given
        )
    return isinstance(given, list) and isinstance(kept, list) and any(map(_lacks_a_key, kept, given))


def _what_becomes_of(sent: Any, arrived: Any) -> str:
    ours, theirs = type(sent).__name__, type(arrived).__name__
    if isinstance(sent, datetime | time) and isinstance(arrived, datetime | time) and zones.zone_name(sent) is None:
        return "is in a time zone that has no name, which would be lost. Use a ZoneInfo, or a fixed offset."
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
