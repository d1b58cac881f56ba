"""A stored task's arguments by their names, which only its activity's workers may know."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import DecodeError

from clockout._app.defaults import Defaults
from clockout._app.published import schema_digest
from clockout._redis.store import Store
from clockout._tasks import versions

# What reading a damaged input may raise. One such task must not spoil a listing or a search.
UNREADABLE = (DecodeError, ValueError, TypeError, AttributeError, IndexError)


class Parameters(NamedTuple):
    """Of one version of an activity."""

    schema: str | None
    positions: Sequence[str]
    defaults: Defaults

    def named(self, input: Mapping[str, Any]) -> Mapping[str, Any]:
        """For a readable input. What has no name stays under `*args`."""
        if not (in_order := input.get("*args")):
            return input
        by_position = dict(zip(self.positions, in_order, strict=False))
        rest = in_order[len(by_position) :]
        by_name = {name: it for name, it in input.items() if name != "*args"}
        return by_position | ({"*args": rest} if rest else {}) | by_name


class Activities:
    """What workers have published of each. It is read once, when it is first needed."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._versions: dict[str, list[Parameters]] = {}

    def versions(self, name: str) -> list[Parameters]:
        """The newest first. An activity that no worker has had gets one that knows nothing."""
        if name not in self._versions:
            abouts = dict.fromkeys(it.about for it in versions.newest_first(self._store, "activity", name))
            self._versions[name] = [*map(_parameters, abouts)] or [Parameters(None, (), {})]
        return self._versions[name]

    def parameters(self, name: str, schema: str | None = None) -> Parameters:
        """Of the version that a task was checked against, if the fleet still has that; and otherwise of the newest."""
        found = self.versions(name)
        return next((it for it in found if it.schema == schema), found[0]) if found[1:] else found[0]

    def named(self, name: str, schema: str | None, input: Mapping[str, Any]) -> dict[str, Any]:
        return dict(self.parameters(name, schema).named(input) if "*args" in input else input)


def _parameters(stored: bytes) -> Parameters:
    about = json.loads(stored)
    return Parameters(schema_digest(about["schema"]), about["schema"].get("x-positions", ()), about.get("defaults", {}))
