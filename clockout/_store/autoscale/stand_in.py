"""The part of a heartbeat that a fleet needs even when it has no worker."""

from collections.abc import Sequence

from clockout._store.keys import SHUTDOWN_LIST
from clockout._store.scripting.script import WhenFull, script
from clockout._store.store import Store


@script("autoscale/stand_in.lua", WhenFull.RUN)
def _stand_in(*, task_lists: list[str]) -> None:
    """Keep these lists' parked tasks from coming due, and the published types from expiring."""


def keep_parked_and_types(store: Store, lists: Sequence[str]) -> None:
    sizes = store.batch([("EXISTS", store.keys.parked_on + name) for name in lists])
    # A call for each list, since one review keeps only so many groups parked.
    for some in [[name] for name, size in zip(lists, sizes, strict=True) if size] or [[]]:
        _stand_in(store, task_lists=some)


def has_shutdown_decisions(store: Store) -> bool:
    return bool(store.call("EXISTS", store.keys.decisions + SHUTDOWN_LIST))
