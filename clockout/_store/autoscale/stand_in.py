"""The part of a heartbeat that a fleet needs even when it has no worker."""

from collections.abc import Sequence

from clockout._store.fleet.heartbeat import LISTS_IN_A_REVIEW
from clockout._store.keys import SHUTDOWN_LIST
from clockout._store.scripting.script import WhenFull, script
from clockout._store.store import Store


@script("autoscale/stand_in.lua", WhenFull.RUN)
def _stand_in(*, task_lists: list[str]) -> None:
    """Keep these lists' parked tasks from coming due, and the published types from expiring."""


def keep_parked_and_types(store: Store, lists: Sequence[str]) -> None:
    sizes = store.batch([("EXISTS", store.keys.parked_on + name) for name in lists])
    with_parked = [name for name, size in zip(lists, sizes, strict=True) if size]
    for at in range(0, max(len(with_parked), 1), LISTS_IN_A_REVIEW):
        _stand_in(store, task_lists=with_parked[at : at + LISTS_IN_A_REVIEW])


def has_shutdown_decisions(store: Store) -> bool:
    return bool(store.call("EXISTS", store.keys.decisions + SHUTDOWN_LIST))
