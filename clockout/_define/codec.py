"""Turning one annotated value into plain JSON data and back, exactly or not at all."""

import dataclasses
import math
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, PydanticUserError, Secret, SecretBytes, SecretStr, TypeAdapter
from pydantic import ValidationError as PydanticValidationError

from clockout._core.encoding import dumps
from clockout._core.errors import InvalidInput
from clockout._core.limits import MAX_DEPTH
from clockout._core.text import quoted

_CONFIG = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
_SCALARS = (int, str, bool, type(None))
_LARGEST_INT = 10**4000  # Python refuses to read or write an integer of over 4,300 digits.


class Codec:
    """The JSON form of one type. `what` names the value in errors."""

    def __init__(self, annotation: Any = Any) -> None:
        self._annotation = type(None) if annotation is None else annotation
        try:
            self.adapter: TypeAdapter[Any] = TypeAdapter(self._annotation, config=_CONFIG)
        except PydanticUserError as error:
            if error.code != "type-adapter-config-unused":
                raise InvalidInput(f"{quoted(annotation)} is not a type that can travel as JSON") from None
            self.adapter = TypeAdapter(self._annotation)  # A model or dataclass, which has a config of its own.

    def dump(self, what: str, value: Any) -> Any:
        """Validate a value, and return it as plain JSON data."""
        if type(value) in _SCALARS and self._annotation in (Any, type(value)):
            _check_scalar(what, value)
            return value
        fragile = list(_fragile_parts(what, value, 0))
        try:
            value = self.adapter.validate_python(value)
            plain = self.adapter.dump_python(value, mode="json", by_alias=True, round_trip=True, warnings=False)
        except PydanticValidationError as error:
            raise _invalid(what, error) from None
        except (ValueError, TypeError) as error:
            raise InvalidInput(f"{what} is not JSON: {error}") from None
        for _ in _fragile_parts(what, plain, 0):  # Validation can make a NaN, out of the text "nan".
            pass
        if fragile and not self._survives(what, value, plain):
            raise InvalidInput(
                f"{fragile[0]}, which JSON would not bring back as it is. Annotate its type, or convert it yourself."
            )
        return plain

    def load(self, what: str, plain: Any) -> Any:
        """Rebuild a value from plain JSON data."""
        if self._annotation is Any or (type(plain) is self._annotation and self._annotation in _SCALARS):
            return plain
        try:
            return self.adapter.validate_json(dumps(plain))
        except PydanticValidationError as error:
            raise _invalid(what, error) from None

    def _survives(self, what: str, value: Any, plain: Any) -> bool:
        try:
            return bool(self.load(what, plain) == value)
        except InvalidInput:
            return False


ANY = Codec()


def _invalid(what: str, error: PydanticValidationError) -> InvalidInput:
    first = error.errors(include_url=False)[0]
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"])
    got = "" if first["type"] == "missing" else f" (got {quoted(first['input'])})"
    return InvalidInput(f"{what}{path}: {first['msg']}{got}")


def _check_scalar(path: str, value: object) -> None:
    if isinstance(value, str):
        if not value.isascii():
            try:
                value.encode()
            except UnicodeEncodeError:
                raise InvalidInput(f"{path} holds a lone surrogate, which UTF-8 cannot carry") from None
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise InvalidInput(f"{path} is {'NaN' if math.isnan(value) else 'infinite'}, which JSON cannot carry")
    elif isinstance(value, int) and abs(value) >= _LARGEST_INT:
        raise InvalidInput(f"{path} is an integer of over 4,000 digits")


def _fragile_parts(path: str, value: Any, depth: int) -> Iterator[str]:
    """Refuse what JSON can never carry, and name the parts that come back only under the right annotation."""
    if value is None or isinstance(value, str | int | float):
        _check_scalar(path, value)
        return
    if depth >= MAX_DEPTH:
        raise InvalidInput(f"{path[:80]}... is nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, Iterator):
        raise InvalidInput(f"{path} is an iterator, which is not JSON. Make it a list.")
    if isinstance(value, bytes | bytearray | set | frozenset | Secret | SecretStr | SecretBytes):
        yield f"{path} is of type {type(value).__name__}"
    if isinstance(value, BaseModel):
        value = dict(value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        for key, item in value.items():
            _check_scalar(f"a key of {path}", key)
            if not isinstance(key, str):
                yield f"{path} has a key of type {type(key).__name__}"
            yield from _fragile_parts(f"{path}.{key}", item, depth + 1)
    elif isinstance(value, list | tuple | set | frozenset | deque):
        for index, item in enumerate(value):
            yield from _fragile_parts(f"{path}[{index}]", item, depth + 1)
