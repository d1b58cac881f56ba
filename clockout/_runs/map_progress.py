"""How far the maps of an open run have come."""

from collections.abc import Sequence
from typing import TypedDict

from clockout._redis.fields import Map
from clockout._redis.store import Store

MOST_SHOWN = 20


class MapProgress(TypedDict):
    activity: str
    # The items that have ended, which counts those that have failed.
    done: int
    total: int
    failed: int
    # Those that are tasks now, whether they run or wait.
    under_way: int


class Progress(TypedDict):
    """A run's `Description.progress`. It has `done` and `total`, as a task's heartbeat may."""

    done: int
    total: int
    maps: list[MapProgress]


def summed(maps: list[MapProgress]) -> Progress | None:
    done, total = sum(it["done"] for it in maps), sum(it["total"] for it in maps)
    return Progress(done=done, total=total, maps=maps) if maps else None


def of_run(store: Store, id: str) -> Progress | None:
    """Of its first few maps, in the order in which they began."""
    names = [it.decode() for it in store.call("ZRANGE", store.keys.maps + id, 0, MOST_SHOWN - 1)]
    return summed([*read(store, names).values()])


def read(store: Store, names: Sequence[str]) -> dict[str, MapProgress]:
    """By their names. Those that have ended are left out."""
    fields = Map.activity, Map.items, Map.completed, Map.failed, Map.under_way
    found = store.batch([("HMGET", store.keys.map + name, *fields) for name in names])
    return {
        name: MapProgress(
            activity=activity.decode(),
            done=int(completed) + int(failed),
            total=int(items),
            failed=int(failed),
            under_way=int(under_way),
        )
        for name, (activity, items, completed, failed, under_way) in zip(names, found, strict=True)
        if activity
    }


def some_tasks(store: Store, names: Sequence[str]) -> list[str]:
    """The ids of a few of the items that these maps have under way."""
    found = store.batch([("SRANDMEMBER", store.keys.map_tasks + name, 5) for name in names])
    return [id.decode() for ids in found for id in ids]


def in_words(progress: MapProgress) -> str:
    """As in `row: 1,200 of 5,000 done, 3 failed, 100 under way`."""
    return f"{progress['activity']}: {counts_in_words(progress)}"


def counts_in_words(progress: MapProgress) -> str:
    failed = f", {progress['failed']:,} failed" if progress["failed"] else ""
    done = f"{progress['done']:,} of {progress['total']:,} done"
    return f"{done}{failed}, {progress['under_way']:,} under way"
