"""An activity's defaults as a worker publishes them, so that a search finds the tasks that left an argument out.

A default may be a secret. So only its digest is published, and not even that if its name looks like a secret's.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

from clockout._core.secret_names import is_secret
from clockout._values.encoding import digest

if TYPE_CHECKING:
    from clockout._app.signature import Signature

# For each argument that has a default: the path and the digest of that, and of each of its parts.
Defaults = Mapping[str, Sequence[Sequence[str]]]

_MOST_PARTS = 50


def published(activity: str, signature: "Signature") -> Defaults:
    found = {}
    with contextlib.suppress(Exception):  # No default keeps a worker from starting.
        for name, schema in signature.whole_schema["properties"].items():
            if "default" in schema:
                parts = list(islice(parts_of(name, schema["default"]), _MOST_PARTS))
                has_secret = len(parts) == _MOST_PARTS or any(is_secret(path) for path, _ in parts)
                safe = [
                    (path, it)
                    for path, it in parts
                    if not (is_secret(path) or (has_secret and isinstance(it, dict | list)))
                ]
                found[name] = [(path, digest_of(activity, path, it)) for path, it in safe]
    return found


def parts_of(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The value and all that it holds, each with its dotted path."""
    yield path, value
    if isinstance(value, dict):
        for key, part in value.items():
            yield from parts_of(f"{path}.{key}", part)
    elif isinstance(value, list):
        for part in value:
            yield from parts_of(f"{path}[]", part)


def digest_of(activity: str, path: str, value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return digest([activity, path, value.strip(" ") if isinstance(value, str) else value])
