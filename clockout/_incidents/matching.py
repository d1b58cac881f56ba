"""Whether a task has the arguments or headers that somebody is looking for."""

import contextlib
import functools
import json
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple, Self

from clockout._app import defaults
from clockout._app.calls import arguments_in, readable_input
from clockout._app.published import Published
from clockout._core.errors import InvalidInput, ValueLost
from clockout._core.small_tools import never
from clockout._core.text import quoted
from clockout._redis.store import Store
from clockout._tasks import versions
from clockout._tasks.arguments import UNREADABLE, Activities, Parameters
from clockout._tasks.record import Shared
from clockout._values.notes import value_or_form
from clockout._values.schema_check import DECIMAL_TITLE
from clockout._values.zone_marks import unmarked
from clockout._vault import packing

# The key of a value that may be anywhere. Further such values are under `*2`, `*3` and so on.
_ANYWHERE = re.compile(r"\*\d*")
_HEX_THAT_READS_AS_A_NUMBER = re.compile(r"\d+[eE]\d+")
_WITH_A_POINT = re.compile(r"-?\d+\.\d*")
_MISSING = object()

# The way to a part of an input: an argument's name, and then keys and indexes.
Path = tuple[Any, ...]


def parse_match(given: Iterable[str]) -> dict[str, str]:
    """From what somebody typed: each is `KEY=VALUE`, or a value alone."""
    found: dict[str, str] = {}
    for number, text in enumerate(given, 1):
        key, equals, value = (part.strip() for part in text.partition("="))
        if not key:
            raise InvalidInput(f"a match is written KEY=VALUE or VALUE, which {quoted(text)} is not")
        if not equals or key == "*":
            key, value = f"*{number}" if "*" in found else "*", value if equals else key
        if found.setdefault(key, value) != value:
            raise InvalidInput(f"match {quoted(key)} was given twice, with different values")
    return found


def without_last_zeros(text: str) -> str:
    """`20.90` becomes `20.9`, and `20.00` becomes `20`. Any other text stays as it is."""
    return text.rstrip("0").removesuffix(".") if text.endswith("0") and _WITH_A_POINT.fullmatch(text) else text


class Sought(NamedTuple):
    # A header, an argument or a dotted path into one; or None for any of those.
    key: str | None
    text: str
    # The text; and what it is as JSON, if that is something else.
    values: list[Any]

    @classmethod
    def of(cls, key: str, text: str) -> Self:
        values = [text]
        with contextlib.suppress(ValueError, RecursionError):
            if not isinstance(value := json.loads(text), str) and not _HEX_THAT_READS_AS_A_NUMBER.fullmatch(text):
                json.dumps(value, allow_nan=False, ensure_ascii=False).encode()  # Or else no task can have it.
                values.append(value)
        return cls(None if _ANYWHERE.fullmatch(key) else key, text, values)

    def is_in(self, input: Mapping[str, Any], is_decimal: Callable[[Path], bool] = never) -> bool:
        """A `Decimal` is stored as text. Only if `is_decimal` says so is the text `20.90` taken for `20.9`."""
        if self.key is None:
            return any(self._is_within(it, (name,), is_decimal) for name, it in input.items())
        value: Any = input
        path = (self.key,) if self.key in input else tuple(self.key.split("."))
        for step in path:
            value = value.get(step, _MISSING) if isinstance(value, dict) else _MISSING
        return self._is(value, path, is_decimal)

    def defaults_among(self, activity: str, parameters: Parameters) -> list[str]:
        """The arguments whose defaults have it."""
        return [
            name
            for name, parts in parameters.defaults.items()
            if any(
                self.key in (None, path) and digest == defaults.digest_of(activity, path, value)
                for path, digest in parts
                for value in self.values
            )
        ]

    def _is_within(self, value: Any, path: Path, is_decimal: Callable[[Path], bool]) -> bool:
        parts = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
        return self._is(value, path, is_decimal) or any(
            self._is_within(it, (*path, step), is_decimal) for step, it in parts
        )

    def _is(self, value: Any, path: Path, is_decimal: Callable[[Path], bool]) -> bool:
        if isinstance(value, str):
            is_same_number = len(self.values) > 1 and without_last_zeros(value) == without_last_zeros(self.text)
            return self.text in (value.strip(" "), unmarked(value)) or (is_same_number and is_decimal(path))
        wanted = self.values[-1]
        return bool(wanted == value) and isinstance(wanted, bool) == isinstance(value, bool)


class Matcher:
    def __init__(self, store: Store, match: Mapping[str, str]) -> None:
        self._store = store
        self.sought = [Sought.of(key, text) for key, text in match.items()]
        self.activities = Activities(store)
        self._published = functools.cache(self._read_published)
        self._known: dict[tuple[str, str | None], tuple[Parameters, list[list[str]]]] = {}

    def takes_task(self, shared: Shared, packed: bytes) -> bool:
        """It raises for an input that is sealed with another key, since a search would otherwise find too few."""
        parameters, defaulted = self._known.get((shared.name, shared.schema)) or self._learn(shared)
        headers, input = shared.options.headers, None
        is_decimal: Callable[[Path], bool] = never
        for sought, names in zip(self.sought, defaulted, strict=True):
            if headers and sought.is_in(headers):
                continue
            if input is None:
                try:
                    args, kwargs = arguments_in(packing.unpacked(self._store, packed))
                    input = parameters.named(readable_input(args, kwargs))
                except (ValueLost, *UNREADABLE):  # Or the task has just gone, with its large input.
                    return False
                is_decimal = functools.partial(self._is_decimal, shared, args, kwargs)
            if not (sought.is_in(input, is_decimal) or (names and any(name not in input for name in names))):
                return False
        return True

    def takes_input(self, input: Mapping[str, Any]) -> bool:
        return all(sought.is_in(input) for sought in self.sought)

    def _is_decimal(self, shared: Shared, args: list[Any], kwargs: dict[str, Any], path: Path) -> bool:
        """By the annotation at that place; or, where that does not tell, by the type that the value was sent as."""
        choices = [it for it in self._published(shared.name, shared.schema).at(path) if it.get("type") != "null"]
        if choices and all(it.get("title") == DECIMAL_TITLE for it in choices):
            return True
        try:
            given = {"*args": [*map(value_or_form, args)], **{name: value_or_form(it) for name, it in kwargs.items()}}
            named = self.activities.parameters(shared.name, shared.schema).named(given)
            return isinstance(functools.reduce(operator.getitem, path, named), Decimal)
        except (KeyError, *UNREADABLE):
            return False

    def _read_published(self, name: str, digest: str | None) -> Published:
        """The version that a task was checked against. Its schema is empty if the fleet no longer has that."""
        abouts = (json.loads(it.about) for it in versions.newest_first(self._store, "activity", name))
        found = (Published(name, {}, it["schema"]) for it in abouts)
        return next((it for it in found if digest in (None, it.digest)), Published(name, {}, {}))

    def _learn(self, shared: Shared) -> tuple[Parameters, list[list[str]]]:
        parameters = self.activities.parameters(shared.name, shared.schema)
        known = parameters, [sought.defaults_among(shared.name, parameters) for sought in self.sought]
        self._known[shared.name, shared.schema] = known
        return known
