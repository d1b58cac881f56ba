"""Fleet-wide schedules: installing them, firing a tick once, and steering them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from clockout._core.encoding import dumps
from clockout._core.errors import NotFound
from clockout._core.text import suggest
from clockout._store.keys import K
from clockout._store.redis.connection import Argument, Link, fields, new_id
from clockout._store.runs import records as runs
from clockout._store.tasks.queue import TaskSpec


@dataclass(frozen=True)
class Plan:
    """A schedule as it is stored. `action` has the `kind`, `name`, `options` and `input` of what it starts."""

    name: str
    timing: str
    rule: str
    action: Mapping[str, Any]
    overlap: bool = False


@dataclass(frozen=True)
class ScheduleView:
    name: str
    rule: str
    target: str
    paused: bool
    last: float | None
    last_id: str | None
    next: float
    skipped: int


@dataclass(frozen=True)
class Deploy:
    """One version of an app: its module, the names of its activities and workflows, and a digest of its schedules."""

    module: str
    types: Sequence[str]
    digest: str


def install(
    link: Link, deploy: Deploy, plans: Sequence[tuple[Plan, int]], *, fresh: bool
) -> tuple[int, list[str], list[int]]:
    """Takes each plan with its first tick. Returns Redis's time, what was removed, and each next tick (or 0)."""
    words: list[Argument] = [deploy.module, deploy.digest, int(fresh), "\n".join(["", *deploy.types, ""])]
    for plan, first in plans:
        words += (plan.name, plan.timing, plan.rule, first, dumps(plan.action))
    now, removed, *ticks = link.script("install_schedules", *words)
    return now, [name.decode() for name in removed], ticks


def fire(link: Link, plan: Plan, deploy: str, tick: int | str, following: int) -> tuple[str, str]:
    """Returns what came of it (see fire.lua), and the id of the task or run."""
    id, action = new_id(), plan.action
    what: Sequence[Argument]
    if action["kind"] == "activity":
        spec = TaskSpec(action["name"], action["options"])
        what = ("task", spec.data(action["input"]), *spec.words)
    else:
        what = ("run", *runs.run_spec(action["name"], action["options"], action["input"], id, id))
    return link.script("fire", plan.name, deploy, tick, following, int(plan.overlap), id, *what).decode(), id


def views(link: Link) -> list[ScheduleView]:
    return [
        ScheduleView(
            name=name,
            rule=record["rule"],
            target=json.loads(record["action"])["name"],
            paused="paused" in record,
            last=int(record["last"]) / 1000 if "last" in record else None,
            last_id=record.get("last_id"),
            next=int(record["next"]) / 1000,
            skipped=int(record.get("skipped", 0)),
        )
        for name, record in _records(link).items()
    ]


def set_paused(link: Link, name: str, paused: bool) -> None:
    _record(link, name)
    link.script("pause_schedule", name, int(paused))


def trigger(link: Link, name: str) -> str:
    """Fire it now, paused or not, without moving its next tick."""
    return fire(link, Plan(name, "", "", json.loads(_record(link, name)["action"])), "", "", 0)[1]


def _records(link: Link) -> dict[str, dict[str, str]]:
    names = sorted(name.decode() for name in link.call("SMEMBERS", K.schedules))
    records = map(fields, link.batch([("HGETALL", K.schedule + name) for name in names]))
    return {name: record for name, record in zip(names, records, strict=True) if record and "removed" not in record}


def _record(link: Link, name: str) -> dict[str, str]:
    records = _records(link)
    if name not in records:
        raise NotFound(f"there is no schedule named {name}.{suggest(name, records)}")
    return records[name]
