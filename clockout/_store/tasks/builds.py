"""What a worker's code is able to run, and what a task that it cannot run requires of another.

A build maps each ability to its version. lib/parking.lua compares the two.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from clockout._core.encoding import dumps
from clockout._core.limits import MAX_NAME
from clockout._define.options import known_needs
from clockout._store.tasks.queue import FORMAT_WITH_NEEDS


class Ability(NamedTuple):
    name: str
    version: str


class Build(NamedTuple):
    digest: str
    abilities: list[Ability]


def build_of(schemas: Mapping[str, Any]) -> Build:
    """The build of a worker of this release, whose activities have these schemas."""
    abilities = [
        Ability(f"format {FORMAT_WITH_NEEDS}", "1"),
        *(Ability(f"need {name}", "1") for name in sorted(known_needs())),
        *(Ability(requires_activity(name), _digest(schemas[name])) for name in sorted(schemas)),
    ]
    return Build(_digest([list(ability) for ability in abilities]), abilities)


def requires_activity(name: str) -> str:
    return f"activity {name}"[: 2 * MAX_NAME]


def requires_other_parameters(name: str, schema: Any) -> str:
    return f"{requires_activity(name)}\t{_digest(schema)}"


def requires_release(format: int | None, needs: Iterable[str]) -> str:
    return "\n".join([f"format {format}", *(f"need {name}" for name in needs if name)])


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(json.loads(dumps(value)), sort_keys=True).encode()).hexdigest()[:16]
