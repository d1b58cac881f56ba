"""Comparing a value with what would arrive for it, more strictly than `==` does: types and zones count too."""

import dataclasses
import enum
import numbers
from collections.abc import Iterator, Mapping
from datetime import datetime, time
from typing import Any, NamedTuple

from pydantic import BaseModel, RootModel

from clockout._values.parts import KEY, SCALARS, Path, is_array, is_flat, is_record, parts_of
from clockout._values.shape import Shape
from clockout._values.zones import zone_name

# pydantic reads an object of any class as one of these, by way of its `__float__`.
_READ_AS_FLOATS = frozenset({"int", "float", "bool", "datetime", "date", "time", "timedelta"})


class Difference(NamedTuple):
    path: Path
    sent: Any
    arrived: Any


def differences(shape: Shape, sent: Any, arrived: Any, path: Path = ()) -> Iterator[Difference]:
    """The outermost places at which the two differ."""
    if type(sent) in SCALARS and type(arrived) is type(sent) and sent == arrived:
        return
    if is_flat(sent) and type(arrived) is list and sent == arrived and [*map(type, sent)] == [*map(type, arrived)]:
        return
    ours, theirs = parts_of(sent), parts_of(arrived)
    if ours is None or theirs is None:
        if ours is not theirs or not _is_same(shape, sent, arrived):
            yield Difference(path, sent, arrived)
        return
    is_alike = _class_of(sent) is _class_of(arrived) if is_record(sent) else _is_alike(shape, sent, arrived)
    if not is_alike or len(ours) != len(theirs):
        yield Difference(path, sent, arrived)
        return
    is_mapping = isinstance(sent, Mapping)
    if is_mapping and sent.keys() == arrived.keys():  # A TypedDict puts its keys in its own order.
        keys = {key: key for key in arrived}
        theirs = [(keys[key], arrived[key]) for key in sent]
    fields = dataclasses.fields(sent) if dataclasses.is_dataclass(sent) else ()
    uncounted = [it.name for it in fields if not (it.init or it.compare)]
    for (step, part), (their_step, their_part) in zip(ours, theirs, strict=True):
        if is_mapping:
            yield from differences(shape, step, their_step, (*path, KEY))
        if step not in uncounted:
            yield from differences(shape, part, their_part, (*path, step))
    if isinstance(sent, BaseModel):
        private, their_private = sent.__pydantic_private__ or {}, arrived.__pydantic_private__ or {}
        for name, part in private.items():
            yield from differences(shape, part, their_private.get(name), (*path, name))


def newly_set(sent: Any, arrived: Any, path: Path = ()) -> Iterator[Path]:
    """For values that are otherwise the same: the fields of models that were not set, and would arrive as set."""
    if not (parts := None if is_flat(sent) else parts_of(sent)):
        return
    if isinstance(sent, BaseModel) and isinstance(arrived, BaseModel) and not isinstance(sent, RootModel):
        yield from ((*path, name) for name in sorted(arrived.model_fields_set - sent.model_fields_set))
    theirs = dict(parts_of(arrived) or ())
    for step, part in parts:
        yield from newly_set(part, theirs.get(step), (*path, step))


def dropped_key(given: Any, validated: Any, path: Path = ()) -> Path | None:
    """Validation may convert what it is given, but must not leave a part of a dict out, as it does for a TypedDict."""
    if given is validated or type(given) in SCALARS:
        return None
    if isinstance(given, Mapping) and isinstance(validated, Mapping):
        if len(validated) < len(given):
            return (*path, next(key for key in given if key not in validated))
        pairs = [(key, part, validated[key]) for key, part in given.items() if key in validated]
    elif isinstance(given, list | tuple) and isinstance(validated, list | tuple):
        pairs = [(at, *pair) for at, pair in enumerate(zip(given, validated, strict=False))]
    else:
        return None
    return next(filter(None, (dropped_key(part, theirs, (*path, step)) for step, part, theirs in pairs)), None)


def mixed_up_tuples(shape: Shape, given: Any, validated: Any) -> Iterator[Difference]:
    """Where a union has a named tuple and another tuple, validation may turn either into the other."""
    for found in differences(shape, given, validated) if shape.may_mix_up_tuples else ():
        are_tuples = isinstance(found.sent, tuple) and isinstance(found.arrived, tuple)
        if are_tuples and shape.takes_several_tuples(validated, found.path):
            yield found


def misread(shape: Shape, value: Any, path: Path = ()) -> Iterator[tuple[Path, str]]:
    """Where validation would change another library's value without a word. A model's fields are not validated."""
    kind, is_at_risk = type(value), not shape.kinds.isdisjoint(_READ_AS_FLOATS)
    if issubclass(kind, dict) and kind is not dict and _hides_values(value):
        yield path, f"is of type {kind.__name__}, which holds more than it shows as a dict. Make it a dict yourself."
    elif hasattr(kind, "dtype") and hasattr(kind, "ndim") and value.ndim:
        for at, part in enumerate(value if is_at_risk else ()):
            yield from misread(shape, part, (*path, at))
    elif isinstance(value, numbers.Number) or hasattr(kind, "dtype"):
        if is_at_risk and not _is_read_exactly(shape, value):
            yield path, f"is of type {kind.__name__}, and would not arrive equal. Convert it yourself, as with .item()."
    elif not (is_record(value) or is_flat(value)):
        for step, part in parts_of(value) or ():
            yield from misread(shape, part, (*path, step))


def _hides_values(value: dict[Any, Any]) -> bool:
    """As one does that has several for a key."""
    return any(
        isinstance(stored, list) and not isinstance(value[key], list | tuple) for key, stored in dict.items(value)
    )


def _is_read_exactly(shape: Shape, number: Any) -> bool:
    if getattr(getattr(number, "dtype", None), "kind", None) in ("m", "M"):  # A time, whose unit would be dropped.
        return False
    if isinstance(number, int | float | str | bytes) or type(number).__module__ in ("builtins", "decimal", "fractions"):
        return True
    if isinstance(number, numbers.Complex) and not isinstance(number, numbers.Real):
        return not number.imag or "complex" in shape.kinds
    try:
        return bool(float(number) == (int(number) if isinstance(number, numbers.Integral) else number))
    except (TypeError, ValueError, OverflowError):  # So it was not read as a float.
        return True


def _class_of(record: object) -> type:
    """`Page[int]` and `Page` are one class, as they are to `==`."""
    return getattr(record, "__pydantic_generic_metadata__", {}).get("origin") or type(record)


def _is_alike(shape: Shape, sent: Any, arrived: Any) -> bool:
    """A subclass of a built-in type may arrive as its base, unless the annotation names it."""
    if type(sent) is type(arrived):
        return True
    return isinstance(sent, type(arrived)) and type(sent) not in shape.classes and not is_named_tuple(sent)


def is_named_tuple(value: object) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_fields")


def _is_same(shape: Shape, sent: Any, arrived: Any) -> bool:
    if type(sent) in (str, int, float, bool):
        return type(sent) is type(arrived) and bool(sent == arrived)
    if not _is_alike(shape, sent, arrived):
        return False
    if is_array(sent):  # NaN is not equal to itself.
        return (sent.dtype, sent.shape, sent.tobytes()) == (arrived.dtype, arrived.shape, arrived.tobytes())
    if isinstance(sent, datetime | time):
        return is_same_time(sent, arrived)
    has_equality = any("__eq__" in vars(kind) for kind in type(sent).__mro__[:-1])
    if not has_equality and not isinstance(sent, enum.Enum):
        return sent is arrived or not any(differences(shape, _state(sent), _state(arrived)))
    answer = sent == arrived
    return bool(answer.all() if hasattr(answer, "all") else answer)  # An array answers with an array.


def _state(value: object) -> dict[str, Any]:
    return getattr(value, "__dict__", {})


def is_same_time(sent: datetime | time, arrived: datetime | time) -> bool:
    return (
        sent.replace(tzinfo=None) == arrived.replace(tzinfo=None)
        and sent.utcoffset() == arrived.utcoffset()
        and zone_name(sent) == zone_name(arrived)
        and sent.fold <= arrived.fold  # pytz has no folds, and the offset has told.
    )
