"""Finding the tasks and plain RQ jobs of a list, wherever they wait."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, compress
from typing import Literal, NamedTuple

from clockout._core.limits import HOOK
from clockout._core.small_tools import pages_of
from clockout._redis.store import Store
from clockout._redis.vocabulary import HOOKS_LANE
from clockout._tasks import listing, parked
from clockout._tasks.claims import Claim
from clockout._tasks.flow import lists as lanes
from clockout._tasks.record import Wants

_PAGE = 500
_SHORT = 20
_SIZE = {"list": "LLEN", "sorted set": "ZCARD", "hash": "HLEN"}


class Range(NamedTuple):
    """The command that reads some of a place."""

    command: str
    key: str
    first: int
    last: int


# It gives the entries of each range, or those of them that are wanted.
Read = Callable[[Sequence[Range]], list[list[bytes]]]


class Place(NamedTuple):
    key: str
    kind: Literal["list", "sorted set", "hash"] = "sorted set"

    def range(self, first: int, last: int) -> Range:
        return Range("LRANGE" if self.kind == "list" else "ZRANGE", self.key, first, last)


def running_places(store: Store, name: str) -> list[Place]:
    return [Place(store.keys.running + name, "hash"), Place(store.keys.rq_started + name)]


def listed_places(store: Store, name: str) -> list[Place]:
    return [Place(store.keys.task_list + name, "list"), Place(store.keys.rq_queue + name, "list")]


def delayed_places(store: Store, name: str) -> list[Place]:
    """The tasks that are left open are among these."""
    return [Place(f"{store.keys.timers}due {name}"), Place(store.keys.rq_scheduled + name)]


def ended_places(store: Store, name: str, status: str) -> list[Place]:
    """`status` is completed, failed or cancelled. RQ counts a job that was stopped among the failed."""
    keys = store.keys
    of_rq = {
        "completed": [keys.rq_finished],
        "failed": [keys.rq_failed],
        "cancelled": [keys.rq_canceled, keys.rq_failed],
    }
    ours = [Place(f"{keys.kept}{status} {name}"), Place(f"{keys.recent}{status} {name}", "list")]
    return [*ours, *(Place(registry + name) for registry in of_rq[status])]


def open_places(store: Store, lists: Sequence[str]) -> Iterator[list[Place]]:
    """Of the running tasks, then those next in line, then the blocked, those scheduled for later, and the parked."""
    keys = store.keys
    yield [place for it in lists for place in running_places(store, it)]
    yield [Place(keys.suspects + it, "list") for it in lists]
    has_lanes = store.batch([("EXISTS", keys.lanes + name) for name in lists])
    with_lanes = [name for name, has in zip(lists, has_lanes, strict=True) if has]
    ready = [lane for name in with_lanes for lane in lanes.first_ready(store, name)]
    yield [Place(lane.key) for lane in ready if lane.priority > 0]
    yield [place for name in lists for place in listed_places(store, name)]
    yield [Place(lane.key) for lane in ready if lane.priority <= 0]
    for name in with_lanes:
        yield from ([Place(lane.key) for lane in page] for page in lanes.in_pages(store, name))
    yield [Place(keys.behind + name) for name in lists]
    yield [place for name in lists for place in delayed_places(store, name)]
    yield [Place(group.key) for group in parked.groups(store, lists)]


def waiting_ids(store: Store, task_list: str) -> list[bytes]:
    """Those that move to the list are read first. There may be rubbish among them."""
    places = [*delayed_places(store, task_list), *(Place(it.key) for it in parked.groups(store, [task_list]))]
    places += [Place(store.keys.behind + task_list)]
    places += [Place(store.keys.suspects + task_list, "list"), *listed_places(store, task_list)]
    in_lanes = ([Place(lane.key) for lane in page] for page in lanes.in_pages(store, task_list))
    return list(dict.fromkeys(entry for some in chain([places], in_lanes) for entry in entries_at(store, some, None)))


def those_behind(store: Store, lists: Iterable[str]) -> set[bytes]:
    """The tasks that wait for an earlier one of their key. Whoever ends many takes these first, or they would start."""
    return set(entries_at(store, [Place(store.keys.behind + name) for name in lists], None))


def purgeable_ids(store: Store, task_list: str) -> list[bytes]:
    """Its `waiting_ids`, but for hooks, and those that have ended deep in the list or wait for their tokens."""
    ids, spared = waiting_ids(store, task_list), set[bytes]()
    if store.call("EXISTS", stale := store.keys.stale + task_list):
        spared = {id for page in pages_of(ids, _PAGE) for id in compress(page, store.call("SMISMEMBER", stale, *page))}
    later = [*delayed_places(store, task_list)[:1], *(Place(it.key) for it in parked.groups(store, [task_list]))]
    in_doubt = listing.stored_tasks(store, [id.decode() for id in entries_at(store, later, None)])
    spared |= {task.id.encode() for task in in_doubt if task.status == "open" or task.name.startswith(HOOK)}
    spared |= set(entries_at(store, [Place(f"{store.keys.lane}{HOOKS_LANE} {task_list}")], None))
    behind = those_behind(store, [task_list])
    return sorted((id for id in ids if id not in spared), key=lambda id: id not in behind)


def calls_on(store: Store, task_list: str, *, are_running: bool) -> Iterator[Claim]:
    """Its tasks that are running, or else waiting, as a claim would give them. None of them is really claimed."""
    ids = (
        entries_at(store, running_places(store, task_list)[:1], None) if are_running else waiting_ids(store, task_list)
    )
    for task in listing.stored_tasks(store, [id.decode(errors="replace") for id in ids], Wants(call=True)):
        if task.record and not task.ended and (task.status == "running") == are_running:
            yield Claim(task.id, "", task.record, 0, store.keyring)


def sizes_of(store: Store, places: Sequence[Place]) -> list[int]:
    return store.batch([(_SIZE[place.kind], place.key) for place in places])


def entries_at(store: Store, places: list[Place], limit: int | None) -> Iterator[bytes]:
    return entries_of(store, dict(zip(places, sizes_of(store, places), strict=True)), limit, store.batch)


def entries_of(
    store: Store, sizes: Mapping[Place, int], limit: int | None, read: Read, *, from_end: bool = False
) -> Iterator[bytes]:
    """The short places are read together, since lanes are many. A hash has no order, and so is read whole."""
    most = min(limit or _SHORT, _SHORT)
    short = [place for place, size in sizes.items() if 0 < size <= most and place.kind != "hash"]
    at_hand = dict(zip(short, read([it.range(0, _PAGE) for it in short]), strict=True))
    for place, size in sizes.items():
        count = size if limit is None else min(size, limit)
        if place in at_hand or not size:
            yield from at_hand.get(place, ())
        elif place.kind == "hash":
            yield from sorted(id for flat in store.scan("HSCAN", place.key, _PAGE) for id in flat[::2])
        else:
            yield from _entries(read, place, range(size - count, size) if from_end else range(count))


def _entries(read: Read, place: Place, indexes: range) -> list[bytes]:
    """The last page is read first. Workers take from the head, which then repeats some entries but hides none."""
    pages = [read([place.range(at, min(at + _PAGE, indexes.stop) - 1)])[0] for at in reversed(indexes[::_PAGE])]
    return [entry for page in reversed(pages) for entry in page]
