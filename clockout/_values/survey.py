"""One look through a value: refusing what JSON can never carry, and noting what needs care."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, time
from itertools import chain, islice
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr

from clockout._core.errors import InvalidInput
from clockout._core.limits import LARGE, MAX_DEPTH
from clockout._values import allowance
from clockout._values.parts import KEY, is_array, parts_of, renames
from clockout._values.zones import needs_mark

_LARGEST_INT = 10**4000  # Python refuses to read or write an integer of over 4,300 digits.
SECRETS = (Secret, SecretStr, SecretBytes)
_FRAGILE = (bytes, bytearray, set, frozenset, *SECRETS)
_JSON_TYPES: frozenset[type] = frozenset({str, int, float, bool, type(None), list, dict})
_TEXT = frozenset({str})
# A container with so many parts is first looked at in bulk, so many at a time.
_MANY, _BULK = 16, 4096


def named(what: str, path: Sequence[Any]) -> str:
    """A place in a value, as in `charge: argument order.items[2]`."""
    return what + "".join(f"[{it}]" if type(it) is int else "'s key" if it is KEY else f".{it}" for it in path)


def scalar_fault(value: object) -> str | None:
    if isinstance(value, str):
        if len(value) > LARGE and len(value) > allowance.room():
            return allowance.too_large()
        if not value.isascii():
            try:
                value.encode()
            except UnicodeEncodeError:
                return "holds a lone surrogate, which UTF-8 cannot carry"
    elif isinstance(value, float):
        if not math.isfinite(value):
            return f"is {'NaN' if math.isnan(value) else 'infinite'}, which JSON cannot carry"
    elif isinstance(value, int) and abs(value) >= _LARGEST_INT:
        return "is an integer of over 4,000 digits"
    return None


class Survey:
    def __init__(self, what: str, value: Any) -> None:
        self._what = what
        self._path: list[Any] = []
        # Whether it is made of JSON's own types and nothing else.
        self.is_plain = True
        self.has_sets = self.has_zones = self.has_unset_fields = self.has_renamed_fields = False
        # Says which is the first part that comes back only under the right annotation.
        self.fragile: str | None = None
        # Of the parts that can travel as attachments: the size of its bytes, and whether it has any other.
        self.has_bytes = self.has_arrays = self.has_secrets = False
        self.size_of_bytes = 0
        self._tally = allowance.Tally(what)
        self._count = self._tally.add
        self._look(value)

    def _is_plain_in_bulk(self, parts: Iterable[Any], depth: int, types: frozenset[type] = _JSON_TYPES) -> bool:
        """Several times as quick as `_look`, which is left to say what is wrong and where."""
        rest = iter(parts)
        while some := list(islice(rest, _BULK)):
            if depth >= MAX_DEPTH or not (kinds := set(map(type, some))) <= types:
                return False
            self._count(len(some))
            for kind in kinds:
                alike = some if len(kinds) == 1 else [it for it in some if type(it) is kind]
                if not self._are_plain(kind, alike, depth):
                    return False
        return True

    def _are_plain(self, kind: type, parts: list[Any], depth: int) -> bool:
        if kind in (str, list, dict):
            size = sum(map(len, parts))
            self._count(size)
        if kind is str:
            return all(map(str.isascii, parts)) or not any(map(scalar_fault, parts))
        if kind is float:
            self._count(8 * len(parts))
            return all(map(math.isfinite, parts))
        if kind is int:
            return bool(max(map(abs, parts)) < _LARGEST_INT)
        if kind not in (list, dict):
            return True
        self._tally.size -= size  # Its parts count themselves. That was only to refuse a long one at once.
        if kind is dict and not self._is_plain_in_bulk(chain.from_iterable(parts), depth, _TEXT):
            return False
        return self._is_plain_in_bulk(
            chain.from_iterable(map(dict.values, parts) if kind is dict else parts), depth + 1
        )

    def _look(self, value: Any) -> None:
        kind = type(value)
        if value is None or isinstance(value, (str, int, float)):
            if fault := scalar_fault(value):
                raise InvalidInput(f"{self._here()} {fault}")
            if value is not None and kind not in (str, int, float, bool):
                self.is_plain = False
            if type(value) is str:
                self._count(len(value))
            return
        if len(self._path) >= MAX_DEPTH:
            raise InvalidInput(f"{self._here()[:80]}... is nested more than {MAX_DEPTH} levels deep")
        if kind is not list and kind is not dict:
            self._note(value)
        elif len(value) >= _MANY:
            before = self._tally.size
            if self._are_plain(kind, [value], len(self._path)):
                return
            self._tally.size = before
        if isinstance(value, list | tuple | set | frozenset | dict):
            self._count(len(value))
        if kind is dict or isinstance(value, Mapping):
            self._look_at_keys(value)
        path = self._path
        for step, part in parts_of(value) or ():
            path.append(step)
            self._look(part)
            path.pop()

    def _note(self, value: Any) -> None:
        self.is_plain = False
        if isinstance(value, Iterator):
            raise InvalidInput(f"{self._here()} is an iterator, which is not JSON. Make it a list.")
        if isinstance(value, _FRAGILE):
            self.fragile = self.fragile or f"{self._here()} is of type {type(value).__name__}"
            self.has_sets |= isinstance(value, set | frozenset)
            self.has_secrets |= isinstance(value, SECRETS)
            if isinstance(value, bytes | bytearray):
                self.has_bytes, self.size_of_bytes = True, self.size_of_bytes + len(value)
                self._count(len(value))
        elif is_array(value):
            self.has_arrays = True
            self._count(value.nbytes)
        elif isinstance(value, datetime | time):
            self.has_zones |= needs_mark(value)
        elif isinstance(value, BaseModel):
            self.has_unset_fields |= not value.model_fields_set >= type(value).model_fields.keys()
            self.has_renamed_fields |= bool(renames(type(value)))

    def _look_at_keys(self, value: Mapping[Any, Any]) -> None:
        for key in value:
            if fault := scalar_fault(key):
                raise InvalidInput(f"a key of {self._here()} {fault}")
            if not isinstance(key, str):
                self.fragile = self.fragile or f"{self._here()} has a key of type {type(key).__name__}"
            if type(key) is not str:
                self._note(key)

    def _here(self) -> str:
        return named(self._what, self._path)
