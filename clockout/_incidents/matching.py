"""Whether a task has the arguments or headers that somebody is looking for."""

import contextlib
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

from clockout._app import defaults
from clockout._app.calls import arguments_in, readable_input
from clockout._core.errors import InvalidInput, ValueLost
from clockout._core.text import quoted
from clockout._redis.store import Store
from clockout._tasks.arguments import UNREADABLE, Activities, Parameters
from clockout._tasks.record import Shared
from clockout._vault import packing

# The key of a value that may be anywhere. Further such values are under `*2`, `*3` and so on.
_ANYWHERE = re.compile(r"\*\d*")
_HEX_THAT_READS_AS_A_NUMBER = re.compile(r"\d+[eE]\d+")
_MISSING = object()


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

    def is_in(self, input: Mapping[str, Any]) -> bool:
        if self.key is None:
            return any(map(self._is_within, input.values()))
        value: Any = input
        for step in [self.key] if self.key in input else self.key.split("."):
            value = value.get(step, _MISSING) if isinstance(value, dict) else _MISSING
        return self._is(value)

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

    def _is_within(self, value: Any) -> bool:
        parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        return self._is(value) or any(map(self._is_within, parts))

    def _is(self, value: Any) -> bool:
        if isinstance(value, str):
            return value.strip(" ") == self.text
        wanted = self.values[-1]
        return bool(wanted == value) and isinstance(wanted, bool) == isinstance(value, bool)


class Matcher:
    def __init__(self, store: Store, match: Mapping[str, str]) -> None:
        self._store = store
        self.sought = [Sought.of(key, text) for key, text in match.items()]
        self.activities = Activities(store)
        self._known: dict[tuple[str, str | None], tuple[Parameters, list[list[str]]]] = {}

    def takes_task(self, shared: Shared, packed: bytes) -> bool:
        """It raises for an input that is sealed with another key, since a search would otherwise find too few."""
        parameters, defaulted = self._known.get((shared.name, shared.schema)) or self._learn(shared)
        headers, input = shared.options.headers, None
        for sought, names in zip(self.sought, defaulted, strict=True):
            if headers and sought.is_in(headers):
                continue
            if input is None:
                try:
                    input = parameters.named(readable_input(*arguments_in(packing.unpacked(self._store, packed))))
                except (ValueLost, *UNREADABLE):  # Or the task has just gone, with its large input.
                    return False
            if not (sought.is_in(input) or (names and any(name not in input for name in names))):
                return False
        return True

    def takes_input(self, input: Mapping[str, Any]) -> bool:
        return all(sought.is_in(input) for sought in self.sought)

    def _learn(self, shared: Shared) -> tuple[Parameters, list[list[str]]]:
        parameters = self.activities.parameters(shared.name, shared.schema)
        known = parameters, [sought.defaults_among(shared.name, parameters) for sought in self.sought]
        self._known[shared.name, shared.schema] = known
        return known
