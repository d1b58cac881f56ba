"""The activities and workflows that workers have published, for callers that do not have the code."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from clockout._core.encoding import dumps
from clockout._store.keys import K
from clockout._store.redis.connection import Link

Kind = Literal["activity", "workflow"]


def publish(link: Link, types: Iterable[tuple[Kind, str, Mapping[str, Any]]]) -> None:
    """Each description has `options` and `schema`, and replaces any earlier one of its name."""
    link.script("register", *(word for kind, name, about in types for word in (kind, name, dumps(about))))


def describe(link: Link, kind: Kind, name: str) -> dict[str, Any] | None:
    about: dict[str, Any] | None = json.loads(link.call("HGET", K.types + kind, name) or "null")
    return about


def is_superseded(link: Link, kind: Kind, name: str, schema: Mapping[str, Any]) -> bool:
    """Whether a newer worker has other parameters for this type, which may take input that ours do not."""
    about = describe(link, kind, name)
    return about is not None and about["schema"] != json.loads(dumps(schema))


def names(link: Link, kind: Kind) -> list[str]:
    return sorted(name.decode() for name in link.call("HKEYS", K.types + kind))
