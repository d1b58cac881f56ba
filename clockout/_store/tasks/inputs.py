"""Reading the inputs of the tasks that wait on a list, however they wait."""

from collections.abc import Iterator
from typing import NamedTuple

from clockout._store.scripting.script import WhenFull, script
from clockout._store.store import Store
from clockout._store.tasks import listing
from clockout._store.tasks.claims import Claim, ClaimedTask

_PAGE = 500


class Inputs(NamedTuple):
    # How many of the ids it has looked at.
    reached: int
    tasks: list[ClaimedTask]


@script("tasks/read_inputs.lua", WhenFull.ONLY_READS)
def _read_inputs(*, ids: list[bytes]) -> Inputs:
    """Those that are our own tasks and are waiting, as a claim would deliver them."""


def waiting_on(store: Store, task_list: str) -> Iterator[Claim]:
    """None of them is really claimed."""
    ids, at = listing.waiting_ids(store, task_list), 0
    while at < len(ids):
        reached, tasks = _read_inputs(store, ids=ids[at : at + _PAGE])
        at += reached
        yield from (Claim("", task) for task in tasks)
