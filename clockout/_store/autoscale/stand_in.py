"""The part of a heartbeat that a fleet needs even when it has no worker."""

from collections.abc import Sequence
from itertools import compress

from clockout._store.keys import SHUTDOWN_LIST
from clockout._store.scripting.script import WhenFull, script
from clockout._store.store import Store


@script("autoscale/stand_in.lua", WhenFull.RUN)
def _stand_in(*, task_lists: list[str]) -> None:
    """Keep these lists' parked tasks from coming due, and the published types from expiring."""


def keep_parked_and_types(store: Store, lists: Sequence[str]) -> None:
    has_parked = store.batch([("EXISTS", store.keys.parked_on + name) for name in lists])
    for name in compress(lists, has_parked):  # A call for each, since one review keeps only so many groups parked.
        _stand_in(store, task_lists=[name])
    if not any(has_parked):
        _stand_in(store, task_lists=[])


def has_shutdown_decisions(store: Store) -> bool:
    return bool(store.call("EXISTS", store.keys.decisions + SHUTDOWN_LIST))
