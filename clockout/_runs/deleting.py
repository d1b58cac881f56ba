"""Deleting a closed run, with all that is stored of it.

Its earlier histories go first, and the run itself last. So a deletion that is interrupted can be asked for again.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from clockout._core.errors import Refused
from clockout._core.limits import SET_ASIDE
from clockout._redis.keys import BUILT_IN_LISTS
from clockout._redis.scripts.script import WhenFull, script
from clockout._redis.store import Store
from clockout._runs import cancelling, history
from clockout._runs.events import MAP, Event

_PAGE = 200


class Earlier(NamedTuple):
    """A history under a place of its own. It has a first key if it is the last of a run that has given its id up."""

    place: str
    first_key: str | None
    length: int
    is_listed: bool
    is_open: bool


class ClosedRun(NamedTuple):
    place: str
    key: str
    first_key: str
    is_open: bool
    decider_list: str
    length: int


@script("find_to_delete.lua", WhenFull.ONLY_READS)
def _find(*, id: str, key: str | None) -> ClosedRun | None:
    """The run with this first key, or else the last that has had the id."""


@script("earlier_histories.lua", WhenFull.ONLY_READS)
def _earlier_histories(*, id: str, after: str | None) -> list[Earlier]:
    """The next few that this id has had, the newest first."""


@script("delete.lua", WhenFull.RUN)
def _delete(*, run: str, key: str, place: str | None, outcomes: list[str], shared: list[str]) -> bool:
    """Delete the outcomes of some updates, the `shared` tasks that nobody else wants, and any history at `place`.

    False if the `run` is open again.
    """


def delete(store: Store, id: str, key: str | None, *, spares_listed: bool) -> None:
    """A deletion by filter `spares_listed` earlier runs of the id, since it judges each. One that is open is spared."""
    if not (run := _find(store, id=id, key=key)):
        raise history.no_such_run(id)
    if run.decider_list in BUILT_IN_LISTS:
        raise Refused(f"cannot delete {id}: it is a shutdown or a restart, whose id guards against a repeat")
    if run.is_open:
        raise still_open(id)

    def remove(**what: Any) -> None:
        if not _delete(store, run=run.place, key=run.key, **what):
            raise still_open(id)

    cancelling.finish_chores(store)  # Its tasks that are waiting have its values too.
    doomed = reversed(_earlier_than(store, run, spares_listed))
    for place, first_key, length in (*doomed, (run.place, run.first_key, run.length)):
        keys: list[str] = []  # A history has one, and another for each reset.
        for start in range(0, length, _PAGE):
            events = history.parse(history.read_stored(store, place, start, min(start + _PAGE, length)))
            keys += [it["key"] for it in events if "key" in it]
            outcomes = [f"{first_key}:{it['update_id']}" for it in events if "update_id" in it]
            if outcomes:
                remove(place=None, outcomes=outcomes, shared=[])
            shared = (f"{its_key}-{step}-shared" for step in _unique_steps(events) for its_key in keys)
            while some := list(islice(shared, _PAGE)):
                remove(place=None, outcomes=[], shared=some)
        remove(place=place, outcomes=[], shared=[])


def _unique_steps(events: list[Event]) -> Iterator[str]:
    """For each call of a unique activity: its seq, and in a map the item's index too."""
    for event in events:
        if event.get("options", {}).get("unique"):
            seq = str(event["seq"])
            yield from (f"{seq}-{index}" for index in range(event["count"])) if event["type"] == MAP else [seq]


def _earlier_than(store: Store, run: ClosedRun, spares_listed: bool) -> list[tuple[str, str, int]]:
    """The place of each history, the first key of its run, and its length."""
    found: list[tuple[str, str, int]] = []
    id, is_set_aside, _ = run.place.partition(SET_ASIDE)
    # One that has been set aside has the histories since under its place, and those from before under its old id.
    for under, after in [(run.place, None), *[(id, run.place)] * bool(is_set_aside)]:
        first_key, is_spared = run.first_key, False
        while page := _earlier_histories(store, id=under, after=after):
            for it in page:
                if it.first_key:
                    first_key, is_spared = it.first_key, it.is_open or (spares_listed and it.is_listed)
                if not is_spared:
                    found.append((it.place, first_key, it.length))
            after = page[-1].place
    return found


def still_open(id: str) -> Refused:
    return Refused(f"cannot delete {id}: it is still open. Cancel or terminate it first")
