"""An activity's defaults as a worker publishes them, so that a search finds the tasks that left an argument out.

A default may be a secret. So only its digest is published. A weak secret could be guessed from that, so there is none
for a name that looks like a secret's, or for what may have come from the environment.
"""

import contextlib
import functools
import inspect
import linecache
from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Decimal
from enum import Enum
from itertools import islice
from typing import TYPE_CHECKING, Any

from clockout._core.secret_names import is_secret
from clockout._values import callables
from clockout._values.encoding import digest

if TYPE_CHECKING:
    from clockout._app.signature import Signature

# For each argument that has a default: the path and the digest of that, and of each of its parts.
Defaults = Mapping[str, Sequence[Sequence[str]]]

_MOST_PARTS = 50


def published(activity: str, function: Callable[..., Any], signature: "Signature") -> Defaults:
    found = {}
    with contextlib.suppress(Exception):  # No default keeps a worker from starting.
        *_, innermost = callables.layers(function, through_decorators=True)
        source = _source_of(inspect.getfile(innermost))
        for name, parameter in callables.signature_of(function).parameters.items():
            schema = signature.whole_schema["properties"].get(name, {})
            if "default" in schema:
                is_no_text = isinstance(parameter.default, Enum | Decimal)
                parts = _safe_parts(name, schema["default"], None if is_no_text else source)
                found[name] = [(path, digest_of(activity, path, it)) for path, it in parts]
    return found


def _safe_parts(name: str, default: Any, source: str | None) -> list[tuple[str, Any]]:
    """With a `source`, each key, text and long number must be written out in that."""

    def is_written(value: Any) -> bool:
        if isinstance(value, str):
            return source is None or f'"{value}"' in source or f"'{value}'" in source
        is_long = isinstance(value, int | float) and abs(value) >= 1000
        return source is None or not is_long or str(int(value)) in source.replace("_", "")

    def is_safe(path: str, value: Any) -> bool:
        keys = path.replace("[]", "").split(".")[1:]
        return all(map(is_written, [*keys, value])) and not is_secret(path)

    parts = list(islice(parts_of(name, default), _MOST_PARTS))
    safe = [it for it in parts if is_safe(*it)]
    is_all_safe = len(safe) == len(parts) < _MOST_PARTS
    return [(path, it) for path, it in safe if is_all_safe or not isinstance(it, dict | list)]


@functools.lru_cache(maxsize=8)
def _source_of(file: str) -> str:
    return "".join(linecache.getlines(file))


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
