"""The apps whose workers share this Redis, and where two of them have a function of one name.

A task names its function and no more, so such apps would run each other's. Two that were given different names are
refused. Otherwise it may be one app in the middle of a deploy, so the worker, the client and doctor only warn.
"""

import dataclasses
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from clockout._core.encoding import dumps
from clockout._core.text import counted
from clockout._store.redis.connections import as_dict
from clockout._store.store import Store

if TYPE_CHECKING:  # They bring pydantic, which a command that only reads has no need of.
    from clockout._define.definitions import Definition
    from clockout._define.registry import Registry
    from clockout._store.fleet.membership import Identity

# Under `keys.types`. The first hash has each record under its digest, and its version under a blank.
APPS = "apps"
# For each incarnation, its record's digest and the time at which it published.
WORKERS = "workers"

_JOINS_WITHIN = 30_000

KEEP_APART = "Give one of the functions another name=, or a list of its own, or give each app its own prefix."
IF_ONE_APP = "If they are two versions of one app, give both the same App(name=...)."


@dataclass(frozen=True)
class AppRecord:
    """One version of an app, as a worker runs it. `types` and `serves` are by kind."""

    name: str | None
    # The module that `--app` names, and the one that made the `App`.
    entry: str
    home: str
    # For each name, its list and its function's module.
    types: Mapping[str, Mapping[str, Sequence[str]]]
    serves: Mapping[str, Sequence[str]]

    @classmethod
    def of(cls, registry: "Registry", identity: "Identity", entry: str) -> "AppRecord":
        types = {
            kind: {name: [list_of(it), it.module] for name, it in definitions.items()}
            for kind, definitions in (("activity", registry.activities), ("workflow", registry.workflows))
        }
        serves = {"activity": sorted(identity.task_lists), "workflow": sorted(identity.decider_lists)}
        return cls(registry.name, entry, registry.home, types, serves)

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
        """Unrelated apps are often both in a module named `tasks`, but then have few of their names in common."""
        if self.name and other.name:
            return self.name == other.name
        ours, theirs = self.all_types, other.all_types
        return is_same_module(self.entry, other.entry) and 2 * len(ours & theirs) >= min(len(ours), len(theirs))

    def clashes(self, other: "AppRecord") -> list[tuple[str, str]]:
        """The functions, by kind and name, for which a worker of one of the two would take the other's work."""
        if self.is_version_of(other):
            return []
        # Two entry points may import one function.
        may_share = not (self.name and other.name) and not is_same_module(self.entry, other.entry)
        found = []
        for kind, name in sorted(self.all_types & other.all_types):
            (our_list, ours), (their_list, theirs) = self.types[kind][name], other.types[kind][name]
            do_meet = our_list in other.serves[kind] or their_list in self.serves[kind]
            if do_meet and not (may_share and is_same_module(ours, theirs)):
                found.append((kind, name))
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
        record = AppRecord(**{it.name: fields[it.name] for it in dataclasses.fields(AppRecord)})
        known.append(Known(record, digest, digest in live, digest in live | wanted, int(order)))
    return Apps(version, known, gone)


def shared_names(store: Store) -> Iterator[tuple[str, str]]:
    """For doctor: what was found and what to do, for each two apps whose workers are now running each other's work."""
    live = [it.record for it in read(store).known if it.is_live]
    found = {describe_clash(one, other) for at, one in enumerate(live) for other in live[:at] if one.clashes(other)}
    for clash in sorted(found):
        yield clash, f"{KEEP_APART} {IF_ONE_APP}"


def describe_clash(one: AppRecord, other: AppRecord) -> str:
    (kind, name), *more = one.clashes(other)
    first, second = sorted([one.label, other.label])
    apps = f"two apps named {first}" if first == second else f"the apps {first} and {second}"
    others = f" (and {counted(len(more), 'other name')})" if more else ""
    work = "tasks" if kind == "activity" else "runs"
    return f"{apps} both have the {kind} {name}{others}, so their workers would run each other's {work}"


def list_of(definition: "Definition") -> str:
    options = definition.options
    return str(options.task_list if definition.kind == "activity" else options.decider_list)


def is_same_module(one: str, other: str) -> bool:
    """`tasks` and `shop.tasks` may be one file, seen from two folders."""
    return f".{one}".endswith(f".{other}") or f".{other}".endswith(f".{one}")


def _follows(later: Known, earlier: Known) -> bool:
    """Workers of one version may serve different lists, and none of those replaces another."""
    return later.record.is_version_of(earlier.record) and later.record.types != earlier.record.types
