"""The activities and workflows that workers have published, for callers that do not have the code."""

import json
from typing import TYPE_CHECKING, Any, NamedTuple

from clockout._core.encoding import dumps
from clockout._define.calls import Kind
from clockout._define.options import TaskOptions
from clockout._store.fleet.membership import Identity
from clockout._store.scripting.script import WhenFull, script
from clockout._store.store import Store

if TYPE_CHECKING:  # They bring pydantic, which a command that only reads has no need of.
    from clockout._define.definitions import Definition
    from clockout._define.registry import Registry


class PublishedType(NamedTuple):
    kind: str
    name: str
    # Its `options` and `schema`, as JSON.
    about: bytes


@script("fleet/publish_types.lua", WhenFull.RUN)
def _publish(*, types: list[PublishedType]) -> None:
    """Each replaces any earlier one of its name."""


class Publisher:
    """Making one builds the schemas, which refuses unusable annotations before the worker takes anything."""

    def __init__(self, registry: "Registry", identity: Identity, app_name: str) -> None:
        self._types = [
            PublishedType(it.kind, it.name, dumps({"options": it.given, "schema": it.signature.schema()}))
            for it in (*registry.activities.values(), *registry.workflows.values())
        ]

    def publish(self, store: Store) -> None:
        """Called before the worker joins, and again if it has to rejoin."""
        _publish(store, types=self._types)


def describe(store: Store, kind: Kind, name: str) -> dict[str, Any] | None:
    about: dict[str, Any] | None = json.loads(store.call("HGET", store.keys.types + kind, name) or "null")
    return about


def is_superseded(store: Store, definition: "Definition") -> bool:
    """Whether a newer worker has other parameters for this type, which may take input that ours do not."""
    about = describe(store, definition.kind, definition.name)
    return about is not None and about["schema"] != json.loads(dumps(definition.signature.schema()))


def names(store: Store, kind: Kind) -> list[str]:
    return sorted(name.decode() for name in store.call("HKEYS", store.keys.types + kind))


def activity_lists(store: Store) -> set[str]:
    published = store.call("HVALS", store.keys.types + "activity")
    return {TaskOptions.load(json.loads(about)["options"]).task_list for about in published}
