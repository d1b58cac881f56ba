"""Taking a value apart, and putting a changed copy of it together: containers, models and dataclasses."""

import copy
import dataclasses
import functools
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime, time
from typing import Any, cast

from pydantic import AliasChoices, BaseModel


@functools.lru_cache(maxsize=1024)
def renames(model: type[BaseModel]) -> dict[str, str]:
    """For each field that the model could not read back, a key that it does read."""
    found, config = {}, model.model_config
    for name, field in model.model_fields.items():
        alias = field.validation_alias if config.get("validate_by_alias", True) else None
        choices: list[Any] = alias.choices if isinstance(alias, AliasChoices) else [alias or name]
        read = [it for it in choices if isinstance(it, str)]
        if config.get("validate_by_name") or config.get("populate_by_name"):
            read.append(name)
        if read and (field.serialization_alias or name) not in read:
            found[name] = read[0]
    return found


# A field's name, a key or an index, and what is there.
Part = tuple[Any, Any]
# The steps that lead to a part.
Path = tuple[Any, ...]
KEY = object()  # The step from a mapping to one of its keys.

SCALARS: frozenset[type] = frozenset({str, int, float, bool, type(None)})


def is_record(value: object) -> bool:
    return hasattr(kind := type(value), "__pydantic_fields__") or hasattr(kind, "__dataclass_fields__")


def is_array(value: Any) -> bool:
    """Whether it is a numpy array that is nothing but its bytes, its dtype and its shape."""
    numpy = sys.modules.get("numpy")
    return numpy is not None and type(value) in (numpy.ndarray, numpy.memmap) and not value.dtype.hasobject


def is_flat(value: Any) -> bool:
    """Whether it is a list of nothing but JSON's own scalars, such as a vector, which a walk need not go into."""
    return type(value) is list and SCALARS.issuperset(map(type, value))


def lineage(value: object) -> list[str]:
    """The name of its class, and for a model or dataclass, those of its bases."""
    kinds = type(value).__mro__[:-1] if is_record(value) else [type(value)]
    return [kind.__name__ for kind in kinds if kind is not BaseModel]


def parts_of(value: Any) -> list[Part] | None:
    """None for a value that has none. Those of a set come in an order that is the same in every process."""
    if type(value) in SCALARS:
        return None
    kind: Any = type(value)
    return _taker_apart(kind)(value)


@functools.lru_cache(maxsize=1024)
def _taker_apart(kind: type) -> Callable[[Any], list[Part] | None]:
    """Chosen once for each type, since asking a value what it is takes longer than taking it apart."""
    if issubclass(kind, list | tuple | deque):
        return lambda value: list(enumerate(value))
    if issubclass(kind, Mapping):
        return lambda value: list(value.items())
    if issubclass(kind, BaseModel):
        return _parts_of_model
    if issubclass(kind, set | frozenset):
        return lambda value: list(enumerate(sorted(value, key=_rank)))
    if dataclasses.is_dataclass(kind):
        names = [it.name for it in dataclasses.fields(kind)]
        return lambda value: [(name, getattr(value, name)) for name in names if hasattr(value, name)]
    return lambda _: None


def _parts_of_model(model: BaseModel) -> list[Part]:
    held = vars(model)
    fields = [(name, held[name]) for name in model.__pydantic_fields__ if name in held]
    return [*fields, *extra.items()] if (extra := model.__pydantic_extra__) else fields


def part_at(value: Any, step: Any) -> Any:
    if isinstance(step, int) and isinstance(value, list | tuple):
        return value[step]
    return dict(parts_of(value) or ()).get(step)


def with_parts(value: Any, parts: list[Part]) -> Any:
    """A copy that has these parts. No validator or `__post_init__` runs again."""
    if isinstance(value, BaseModel):
        made = copy.copy(value)
        for name, part in parts:
            extra = made.model_extra or {}
            (extra if name in extra else vars(made))[name] = part
        return made
    if is_record(value):
        made = copy.copy(value)
        for name, part in parts:
            object.__setattr__(made, name, part)
        return made
    if isinstance(value, dict):
        mapping = copy.copy(value)
        mapping.clear()
        for key, part in parts:
            mapping[key] = part
        return mapping
    if isinstance(value, Mapping):
        return dict(parts)
    items = [part for _, part in parts]
    if isinstance(value, deque):
        return deque(items, value.maxlen)
    return getattr(value, "_make", type(value))(items)


def changed(value: Any, change: Callable[[Any], Any]) -> Any:
    """The value with `change` applied to every part, the innermost first. What does not change is not copied."""
    if parts := parts_of(value):
        new = [(step, changed(part, change)) for step, part in parts]
        if any(before is not after for (_, before), (_, after) in zip(parts, new, strict=True)):
            value = with_parts(value, new)
    return change(value)


def beside(value: Any, plain: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Each part of a value, as its step, itself, and its index or key in the value's JSON form, or else None."""
    parts = parts_of(value) or []
    if not parts:
        return
    in_order = list(plain) if isinstance(plain, dict) else range(len(plain)) if isinstance(plain, list) else []
    keys = plain if isinstance(plain, dict) else ()
    # A dataclass's field may have an alias that only its annotation knows.
    is_dataclass = dataclasses.is_dataclass(value) and isinstance(plain, dict)
    aliases = iter([key for key in in_order if key not in dict(parts)] if is_dataclass else ())
    has_names, is_mapping, kind = is_record(value), isinstance(value, Mapping), cast(Any, type(value))
    other_names = _other_names(kind) if has_names else {}
    for at, (step, part) in enumerate(parts):
        if has_names or (is_mapping and type(step) is str):
            own = step if step in keys else next(aliases, None)
            yield step, part, next((it for it in other_names[step] if it in keys), own) if step in other_names else own
        else:
            yield step, part, in_order[at] if len(in_order) == len(parts) else None


def with_readable_keys(value: Any, plain: Any) -> Any:
    """A value's JSON form, with each field of a model under a key that the model reads."""
    value = root_of(value)
    if not isinstance(plain, list | dict):
        return plain
    made = plain.copy()
    if isinstance(value, BaseModel) and isinstance(made, dict):
        fields = type(value).model_fields
        keys = {fields[name].serialization_alias or name: key for name, key in renames(type(value)).items()}
        made = {keys.get(key, key): part for key, part in made.items()}
    for _, part, slot in list(beside(value, made)):
        if slot is not None:
            made[slot] = with_readable_keys(part, made[slot])
    return made


def root_of(value: Any) -> Any:
    """What a value's JSON form is the form of."""
    return root_of(value.root) if getattr(type(value), "__pydantic_root_model__", False) else value


def in_fixed_order(value: Any) -> Any:
    """The value, with sets that are walked in the same order in every process."""

    def fix(part: Any) -> Any:
        if isinstance(part, set | frozenset):
            return _OrderedSet(part) if isinstance(part, set) else _OrderedFrozenset(part)
        return part

    return changed(value, fix)


class _OrderedSet(set[Any]):
    def __iter__(self) -> Iterator[Any]:
        return iter(sorted(super().__iter__(), key=_rank))


class _OrderedFrozenset(frozenset[Any]):
    def __iter__(self) -> Iterator[Any]:
        return iter(sorted(super().__iter__(), key=_rank))


def _rank(value: Any) -> tuple[str, Any]:
    """A sort key for values of any types. It leaves zones out, since a reader sorts before it has restored them."""
    if isinstance(value, int | float):
        return "number", value
    if isinstance(value, datetime | time):
        return "time", value.isoformat()
    if (parts := parts_of(value)) is not None:
        kind = f"parts of {type(value).__name__ if is_record(value) else ''}"
        return kind, ([_rank(part) for _, part in parts], isinstance(value, frozenset))
    return type(value).__name__, str(value)


@functools.lru_cache(maxsize=1024)
def _other_names(kind: type) -> dict[str, list[str]]:
    """For the fields of a class that its JSON form may have under other keys, those keys."""
    renamed = renames(kind) if issubclass(kind, BaseModel) else {}
    fields = getattr(kind, "__pydantic_fields__", {}).items()
    found = {name: [it for it in (renamed.get(name), field.serialization_alias) if it] for name, field in fields}
    return {name: keys for name, keys in found.items() if keys}
