"""The apps whose workers share this Redis, and where two of them have a function of one name.

A task names its function and no more, so such apps would run each other's. The second one is therefore refused.
Apps that were given names are told apart by those. For others, `AppRecord` weighs whether they are one app's versions.

A client checks too, before it stores a call, that no worker of another app would take it.
"""

import dataclasses
import hashlib
import importlib
import inspect
import json
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.machinery import PathFinder
from types import CodeType
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from clockout._app.definitions import Definition, Owner
from clockout._core.errors import Refused
from clockout._core.text import counted
from clockout._fleet import hooks
from clockout._redis.connections import as_dict
from clockout._redis.store import Store
from clockout._values.encoding import dumps

if TYPE_CHECKING:
    from clockout._app.app import Registry
    from clockout._fleet.membership import Identity


# Under `keys.types`. The first hash has each record under its digest, and its version under a blank.
APPS = "apps"
# For each incarnation, its record's digest and the time at which it published.
WORKERS = "workers"

_JOINS_WITHIN = 30_000  # Milliseconds, from publishing.
_FRESH_FOR = 60.0

KEEP_APART = "Give one of them another name=, or give the function a list of its own, or each app its own prefix."


@dataclass(frozen=True)
class AppRecord:
    """One version of an app, as a worker runs it. `types` and `serves` are by kind."""

    name: str | None
    # The module that `--app` names, and the one that made the `App`.
    entry: str
    home: str
    # For each name: its list, its function's module and, unless an earlier release stored it, a digest of its code.
    types: Mapping[str, Mapping[str, Sequence[str]]]
    serves: Mapping[str, Sequence[str]]
    schedules: Sequence[str] = ()
    # The worker's current folder.
    folder: str = ""

    @classmethod
    def of(cls, registry: "Registry", identity: "Identity | None", entry: str) -> "AppRecord":
        """Without an `identity` it is the app as a client has it, which serves no list."""
        types = {
            kind: {name: [list_of(it), it.module, of_code(it.function)] for name, it in found.items()}
            for kind, found in (("activity", registry.activities), ("workflow", registry.workflows))
        }
        lists = (identity.task_lists, identity.decider_lists) if identity else ((), ())
        serves = {"activity": sorted(lists[0]), "workflow": sorted(lists[1])}
        return cls(registry.name, entry, registry.home, types, serves, sorted(registry.schedules), os.getcwd())

    @property
    def text(self) -> bytes:
        return dumps(vars(self))

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.text).hexdigest()[:16]

    @property
    def label(self) -> str:
        return self.name or self.entry

    @property
    def all_types(self) -> set[tuple[str, str]]:
        return {(kind, name) for kind, types in self.types.items() for name in types}

    def is_version_of(self, other: "AppRecord") -> bool:
        """Unrelated apps are often both in a module named `tasks`, but then have little in common."""
        if self.name and other.name:
            return self.name == other.name
        if self.label == other.label and (self.name or other.name):
            return True
        return is_same_module(self.entry, other.entry) and (self._shares_names(other) or self.shares_code(other))

    def is_renamed(self, other: "AppRecord", *, is_live: bool) -> bool:
        """Whether this process's app and the `other` are one, before and after its module was renamed.

        The two must be alike, and one's files must be gone. `is_live` says whether the `other` has a worker.
        """
        if (self.name and other.name) or not self._shares_names(other):
            return False
        is_alike = self.shares_code(other) or (self.folder == other.folder and not is_live)
        moved = [self.modules - other.modules, other.modules - self.modules]
        return is_alike and not all(any(map(is_module_here, modules)) for modules in moved)

    def shares_code(self, other: "AppRecord") -> bool:
        """Whether most of the functions that both have are alike. A record with no digests is given the benefit."""
        pairs = [(self.types[kind][it][2:], other.types[kind][it][2:]) for kind, it in self.all_types & other.all_types]
        return 2 * sum(ours == theirs or not (ours and theirs) for ours, theirs in pairs) > len(pairs)

    def _shares_names(self, other: "AppRecord") -> bool:
        ours, theirs = self.all_types, other.all_types
        return 2 * len(ours & theirs) >= min(len(ours), len(theirs))

    @property
    def modules(self) -> set[str]:
        return {about[1] for types in self.types.values() for about in types.values()}

    def clashes(self, other: "AppRecord") -> list[tuple[str, str]]:
        """By kind and name: the functions whose work the wrong app would take, and the schedules that both have."""
        if self.is_version_of(other):
            return []
        # Two entry points may import one function.
        may_share = not (self.name and other.name) and not is_same_module(self.entry, other.entry)
        has_one_home = may_share and is_same_module(self.home, other.home)
        found, shared = [], set()
        for kind, name in sorted(self.all_types & other.all_types):
            our_list, ours, *our_code = self.types[kind][name]
            their_list, theirs, *their_code = other.types[kind][name]
            has_moved = has_one_home and our_code == their_code
            if has_moved or (may_share and is_same_module(ours, theirs)):
                shared.add(name)
            elif our_list in other.serves[kind] or their_list in self.serves[kind]:
                found.append((kind, name))
        if not has_one_home:
            found += [("schedule", name) for name in self.schedules if name in other.schedules and name not in shared]
        return found


class Known(NamedTuple):
    record: AppRecord
    digest: str
    # Whether a worker that runs it holds a lease; or that, or is about to take one.
    is_live: bool
    is_wanted: bool
    # Which of the records was the later to be published.
    order: int


class Apps(NamedTuple):
    version: int
    known: list[Known]
    # The incarnations that are no more.
    gone: list[str]

    def current(self) -> list[Known]:
        """Without the versions that have no worker left, and have been followed by another."""
        return [
            it
            for it in self.known
            if it.is_live or not any(_follows(other, it) for other in self.known if other.order > it.order)
        ]


def read(store: Store, *, with_workers: bool = True) -> Apps:
    keys = store.keys
    stored = as_dict(store.call("HGETALL", keys.types + APPS))
    live, wanted, gone = set(), set(), []
    if with_workers and stored:
        workers, leases, clock = store.batch(
            [("HGETALL", keys.types + WORKERS), ("ZRANGE", keys.leases, 0, -1), ("TIME",)]
        )
        leased = set(map(bytes.decode, leases))
        for incarnation, entry in as_dict(workers).items():
            digest, at = entry.split()
            if incarnation in leased:
                live.add(digest)
            elif 1000 * int(clock[0]) < int(at) + _JOINS_WITHIN:
                wanted.add(digest)
            else:
                gone.append(incarnation)
    version, known = int(stored.pop("", 0)), []
    for digest, entry in stored.items():
        order, _, text = entry.partition(" ")
        fields = json.loads(text)
        record = AppRecord(**{it.name: fields[it.name] for it in dataclasses.fields(AppRecord) if it.name in fields})
        known.append(Known(record, digest, digest in live, digest in live | wanted, int(order)))
    return Apps(version, known, gone)


def shared_names(store: Store) -> Iterator[tuple[str, str]]:
    """For doctor: what was found and what to do, for each two apps whose workers are now running each other's work."""
    live = [it.record for it in read(store).known if it.is_live]
    pairs = [(one, other) for at, one in enumerate(live) for other in live[:at] if not _may_be_one(one, other)]
    for clash in sorted({describe_clash(one, other) for one, other in pairs if one.clashes(other)}):
        yield clash, KEEP_APART


def _may_be_one(one: AppRecord, other: AppRecord) -> bool:
    """As during the deploy that renames a module."""
    return not (one.name and other.name) and one.shares_code(other)


def ways_out(store: Store, other: AppRecord) -> str:
    """What to do, for an app that is refused because of the `other`."""
    return (
        f"{KEEP_APART} If this is a new version of {other.label}, say so with App(name={other.label!r}). "
        f"If {other.label} is gone for good, delete the key {store.keys.types}{APPS}"
    )


def describe_clash(one: AppRecord, other: AppRecord) -> str:
    (kind, name), *more = one.clashes(other)
    first, second = sorted([one.label, other.label])
    apps = f"two apps named {first}" if first == second else f"the apps {first} and {second}"
    others = f" (and {counted(len(more), 'other name')})" if more else ""
    if kind == "schedule":
        return f"{apps} both have the schedule {name}{others}, so one would replace the other"
    work = "tasks" if kind == "activity" else "runs"
    return f"{apps} both have the {kind} {name}{others}, so their workers would run each other's {work}"


def list_of(definition: Definition) -> str:
    options = definition.options
    return str(options.task_list if definition.kind == "activity" else options.decider_list)


def is_same_module(one: str, other: str) -> bool:
    """`tasks` and `shop.tasks` may be one file, seen from two folders."""
    return f".{one}".endswith(f".{other}") or f".{other}".endswith(f".{one}")


def of_code(function: Callable[..., Any] | None) -> str:
    """A digest of what a function does, whichever file and line it is on."""
    from clockout._values import callables  # A producer that calls by name has no need of it.

    inner = inspect.unwrap(callables.without_partials(function)) if function else None
    code = getattr(inner, "__code__", None)
    described = _described(code) if isinstance(code, CodeType) else type(inner).__qualname__
    return hashlib.sha256(described.encode()).hexdigest()[:8]


def _described(constant: object) -> str:
    if isinstance(constant, CodeType):
        return repr([constant.co_code, constant.co_names, constant.co_varnames, *map(_described, constant.co_consts)])
    if isinstance(constant, frozenset):  # Its order differs between processes.
        return repr(sorted(map(_described, constant)))
    return hex(constant) if isinstance(constant, int) else repr(constant)


def is_module_here(name: str) -> bool:
    """Whether this process has a file for the module. It imports nothing."""
    importlib.invalidate_caches()
    path, origin = sys.path, None
    for part in name.split("."):
        if not (found := PathFinder.find_spec(part, path)):
            return False
        path, origin = list(found.submodule_search_locations or ()), found.origin
    return origin is not None


def _follows(later: Known, earlier: Known) -> bool:
    """Workers of one version may serve different lists, and none of those replaces another."""
    new, old = later.record, earlier.record
    return new.is_version_of(old) and (new.types != old.types or new.serves == old.serves)


class _Reading:
    """The apps that workers have published, and the calls that have been found safe among them."""

    def __init__(self, known: list[Known], fresh_until: float) -> None:
        self.known = known
        self.fresh_until = fresh_until
        self._excused: set[tuple[str, str, str | None]] = set()

    def rival_for(self, target: Definition) -> AppRecord | None:
        """The other app whose workers would take this call."""
        for it in self.known:
            if _has_its_own(it.record, target) and not self._is_same_app(it, cast("Registry", target.app)):
                return it.record
        return None

    def _is_same_app(self, other: Known, app: "Registry") -> bool:
        key = other.digest, app.home, app.name
        if key not in self._excused:
            ours = AppRecord.of(app, None, app.home)
            if ours.is_version_of(other.record) or ours.is_renamed(other.record, is_live=other.is_live):
                self._excused.add(key)
        return key in self._excused


_UNREAD = _Reading([], 0)
# For each fleet. It outlasts a client, since some make one for each request.
_read: dict[tuple[str, str], _Reading] = {}


class Namesakes:
    """A client's check that no worker of another app would take its call."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._fleet = store.redis.url, store.prefix
        # The apps whose hooks it has announced.
        self._announced: set[Owner] = set()

    def check(self, target: Definition) -> None:
        """Raises `Refused`, but never on old news."""
        if self.is_cleared(target):
            return
        if target.app and target.app.on_end and target.app not in self._announced:
            hooks.announce(self._store, target.app)
            self._announced.add(target.app)
        known = read(self._store, with_workers=False).current()
        if any(_has_its_own(it.record, target) for it in known):  # Then it matters which have workers.
            known = read(self._store).current()
        reading = _read[self._fleet] = _Reading(known, time.monotonic() + _FRESH_FOR)
        if other := reading.rival_for(target):
            raise Refused(
                f"the app {other.label} has its own {target.kind} {target.name}, and its workers serve the list "
                f"{list_of(target)}, so they would run this call of {target.module}.{target.name}. "
                + ways_out(self._store, other)
            )

    def is_cleared(self, target: Definition) -> bool:
        """Whether what was lately read shows that `check` would pass. It asks Redis nothing."""
        if target.app is None:
            return True
        if target.app.on_end and target.app not in self._announced:
            return False
        reading = _read.get(self._fleet, _UNREAD)
        return time.monotonic() < reading.fresh_until and not reading.rival_for(target)


def _has_its_own(record: AppRecord, target: Definition) -> bool:
    """Whether the record has a function of this name that is not plainly the same one, and serves the call's list."""
    app, theirs = target.app, record.types[target.kind].get(target.name)
    if app is None or theirs is None:
        return False
    if app.name and record.name:
        is_other = app.name != record.name
    elif theirs[1] == target.module:
        return False
    else:
        is_other = not (is_same_module(theirs[1], target.module) or is_same_module(record.home, app.home))
    return is_other and list_of(target) in record.serves[target.kind]
