"""Fleet-wide schedules as they are stored: reading them, and pausing them."""

import contextlib
import heapq
import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from clockout._app.schedule import Timing
from clockout._core.errors import InvalidInput, NotFound
from clockout._core.limits import check_limit, check_name, check_number
from clockout._core.models import ScheduleInfo, Status
from clockout._core.small_tools import pages_of
from clockout._core.text import suggest
from clockout._core.times import from_millis
from clockout._fleet.schedules import status, ticks
from clockout._fleet.schedules.ticks import NEVER
from clockout._redis.connections import as_dict
from clockout._redis.fields import Schedule
from clockout._redis.scripts.script import WhenFull, script
from clockout._redis.store import Store
from clockout._results.describing import shown_input
from clockout._vault import packing

KEPT = 30 * 86400  # The seconds by which a schedule in code outlives the last that keeps it.
_PAGE = 500


@dataclass(frozen=True)
class Plan:
    """A schedule as it is stored. actions.py describes its `action`."""

    name: str
    timing: str
    rule: str
    action: Mapping[str, Any]
    overlap: bool = False
    catch_up: int = 1


class StoredPlan(NamedTuple):
    """A schedule that is in force, for whoever fires it without its app's code."""

    plan: Plan
    deploy: str
    next_tick: int


@script("pause.lua", WhenFull.RUN)
def _pause(*, name: str, paused: bool, timing: str, first_tick: int | None) -> None:
    """Pause a schedule, or resume it. `first_tick` is the first from now on, by that `timing`."""


@script("move_tick.lua", WhenFull.RUN)
def _move_tick(*, name: str, stored: str, tick: str) -> None:
    """Replace the next tick of a schedule in code, if it is still the `stored` one."""


def correct_tick(store: Store, name: str, stored: int, next_after: Callable[[int], int | None]) -> int:
    """Return a schedule's next tick, after moving the `stored` one if that is wrong."""
    now = int(1000 * store.clock())
    if stored == (next_after(now) or NEVER):
        return stored
    last_fired = int(store.call("HGET", store.keys.schedule + name, Schedule.last_fired) or 0)
    if (right := ticks.corrected(stored, last_fired, now, next_after)) != stored:
        _move_tick(store, name=name, stored=str(stored), tick=str(right))
    return right


def stored_plans(store: Store, names: Sequence[str] | None = None) -> list[StoredPlan]:
    """The schedules in code that are in force, or those of these names that are."""
    return [
        StoredPlan(
            Plan(
                name,
                found[Schedule.timing],
                found[Schedule.rule],
                json.loads(found[Schedule.action]),
                bool(found.get(Schedule.may_overlap)),
                int(found.get(Schedule.catch_up, 1)),
            ),
            found[Schedule.deploy],
            int(found[Schedule.next_tick]),
        )
        for name, found in (_in_code(store) if names is None else _read(store, names)).items()
        if Schedule.is_put not in found
    ]


def keep(store: Store, stored: Sequence[StoredPlan]) -> None:
    """Put their expiry off, as a worker of their app does. One that has since been put at run time gains none."""
    keys = [store.keys.schedule + it.plan.name for it in stored]
    keys += {f"{store.keys.deploy}{it.deploy}:{part}" for it in stored for part in ("types", "builds")}
    store.batch([("EXPIRE", key, KEPT, "XX") for key in keys])


def set_paused(store: Store, name: str, paused: bool) -> None:
    timing, first = record(store, name)[Schedule.timing], None
    with contextlib.suppress(InvalidInput):  # This machine may lack its time zone.
        first = None if paused else Timing.load(name, json.loads(timing)).next_after(int(1000 * store.clock())) or NEVER
    _pause(store, name=name, paused=paused, timing=timing, first_tick=first)


def is_unheard_of(store: Store, name: str) -> bool:
    """Whether there is none of that name, though it looks like no mistake."""
    return not (_read(store, [name]) or suggest(name, _in_code(store)))


def check_page(prefix: str, limit: int | None, offset: int) -> None:
    if prefix != "":
        check_name("the prefix of a schedule's name", prefix)
    check_limit(limit)
    check_number("offset", offset, 0, 10**9)


def count(store: Store, prefix: str = "") -> int:
    made_at_run_time = int(store.call("ZLEXCOUNT", store.keys.put_schedules, *_range_of(prefix)))
    return made_at_run_time + sum(name.startswith(prefix) for name in _in_code(store))


def read_all(store: Store, prefix: str = "", limit: int | None = None, offset: int = 0) -> list[ScheduleInfo]:
    """By name. Of those that were made at run time, it reads little more than it returns."""
    in_code = [name for name in _in_code(store) if name.startswith(prefix)]
    # However the two kinds are mixed, so many of the others come before the offset, and then one more.
    passed = max(offset - len(in_code) - 1, 0)
    others = _names_of_put(store, prefix, passed)
    if not (first := list(itertools.islice(others, 1))) and passed:
        return []
    later = [name for name in in_code if not passed or name > first[0]]
    start = offset - passed - (len(in_code) - len(later))
    merged = heapq.merge(later, itertools.chain(first, others))
    names = list(itertools.islice(merged, start, None if limit is None else start + limit))
    lateness = status.Lateness(store)
    return [info for page in pages_of(names, _PAGE) for info in _infos(store, _read(store, page), lateness)]


def actions_of_put(store: Store) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """What each schedule that was made at run time starts, by its name."""
    names = _names_of_put(store, "", 0)
    while page := list(itertools.islice(names, _PAGE)):
        yield from ((name, json.loads(found[Schedule.action])) for name, found in _read(store, page).items())


def read_one(store: Store, name: str) -> ScheduleInfo:
    return _infos(store, {name: record(store, name)}, status.Lateness(store))[0]


def record(store: Store, name: str) -> dict[str, str]:
    if not (found := _read(store, [name])):
        raise no_such(store, name)
    return found[name]


def no_such(store: Store, name: str) -> NotFound:
    """It suggests none that was made at run time, which may be another customer's."""
    return NotFound(f"there is no schedule named {name}.{suggest(name, _in_code(store))}")


def _infos(store: Store, records: Mapping[str, Mapping[str, str]], lateness: status.Lateness) -> list[ScheduleInfo]:
    statuses = status.statuses_of(store, [id for it in records.values() if (id := it.get(Schedule.last_id))])
    return [
        _info(store, name, it, statuses.get(it.get(Schedule.last_id, "")), lateness) for name, it in records.items()
    ]


def _info(
    store: Store, name: str, found: Mapping[str, str], last_status: Status | None, lateness: status.Lateness
) -> ScheduleInfo:
    tick, is_paused = int(found[Schedule.next_tick]), Schedule.is_paused in found
    action = json.loads(found[Schedule.action])
    # actions.py stores a task's arguments as its `data`, unless they are in code and in the clear.
    arguments = packing.shown(store, action["data"] if "data" in action else action["input"], most=0)
    return ScheduleInfo(
        name=name,
        rule=found[Schedule.rule],
        target=action["name"],
        paused=is_paused,
        last=from_millis(found.get(Schedule.last_fired)),
        last_id=found.get(Schedule.last_id),
        next=None if is_paused or tick == NEVER else from_millis(tick),
        skipped=int(found.get(Schedule.skipped, 0)),
        catch_up=int(found.get(Schedule.catch_up, 1)),
        in_code=Schedule.is_put not in found,
        timezone=json.loads(found[Schedule.timing])[2],
        input=shown_input(arguments, is_of_run="data" not in action),
        last_status=last_status,
        overdue=lateness.why(found, last_status),
    )


def _range_of(prefix: str) -> tuple[bytes, bytes]:
    start = prefix.encode()
    return b"[" + start, b"(" + start + b"\xff"


def _names_of_put(store: Store, prefix: str, passed: int) -> Iterator[str]:
    key, (start, end) = store.keys.put_schedules, _range_of(prefix)
    rank = store.call("ZLEXCOUNT", key, "-", b"(" + start[1:]) + passed
    page = [it for it in store.call("ZRANGE", key, rank, rank) if it.startswith(start[1:])]
    while page:
        yield from map(bytes.decode, page)
        page = store.call("ZRANGEBYLEX", key, b"(" + page[-1], end, "LIMIT", 0, _PAGE)


def _in_code(store: Store) -> dict[str, dict[str, str]]:
    records: dict[str, dict[str, str]] = {}
    for names in store.scan("SSCAN", store.keys.schedules, 100):
        records |= _read(store, [name.decode() for name in names])
    return {name: found for name, found in sorted(records.items()) if Schedule.is_put not in found}


def _read(store: Store, names: Sequence[str]) -> dict[str, dict[str, str]]:
    hashes = store.batch([("HGETALL", store.keys.schedule + name) for name in names])
    records = zip(names, map(as_dict, hashes), strict=True)
    return {name: found for name, found in records if found and Schedule.is_removed not in found}
