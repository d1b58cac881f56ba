"""Reading one history of a run as steps, each as it stands now."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from clockout._core.errors import NotFound
from clockout._redis.fields import Run
from clockout._redis.store import Store
from clockout._results import open_steps
from clockout._results.steps import Step, steps_of
from clockout._runs import history
from clockout._runs.events import Event, closed_as
from clockout._values import envelopes
from clockout._vault import packing

# Open steps that one reading looks up. Any others say only what the history does, until they are `looked_at`.
MOST_LOOKED_UP = 1000
_PIECE = 5000


@dataclass(frozen=True, eq=False)
class Timeline:
    id: str
    # Of the history that the id had when this was read.
    run_key: str
    # Its first and its last event, as they are stored, and how many it has.
    first: Event
    last: Event
    length: int
    has_earlier: bool
    is_open: bool
    # In milliseconds: when it ended, or else when it was read.
    end: int
    # By their `seq`: as the events alone have them, and as they stand.
    recorded: Mapping[int, Step]
    steps: Mapping[int, Step]
    # How many open ones have not been looked up.
    unknown: int

    @property
    def began(self) -> int:
        return int(self.first["time"])


class _Recorded(NamedTuple):
    run_key: str
    first: Event
    last: Event
    length: int
    steps: Mapping[int, Step]


def read(store: Store, id: str, earlier: int = 0, known: Timeline | None = None) -> Timeline:
    """Give what was `known` of the same history, and only its new events are read."""
    before = _Recorded(known.run_key, known.first, known.last, known.length, known.recorded) if known else None
    while not (found := _read_events(store, id, earlier, before)):
        before = None
    run_key, is_open = found.run_key, not closed_as(found.last)
    has_earlier = _exists(store, id, earlier + 1)
    if known and found.steps is known.recorded and not is_open and has_earlier == known.has_earlier:
        return known
    end = max(int(1000 * store.clock()), found.last["time"]) if is_open else found.last["time"]
    going = [it for it in found.steps.values() if it.ended is None]
    going.sort(key=lambda it: it.kind == "task" and it.started is None)
    return Timeline(
        id=id,
        run_key=run_key,
        first=found.first,
        last=found.last,
        length=found.length,
        has_earlier=has_earlier,
        is_open=is_open,
        end=end,
        recorded=found.steps,
        steps={**found.steps, **open_steps.as_they_stand(store, id, run_key, going[:MOST_LOOKED_UP], end)},
        unknown=len(going[MOST_LOOKED_UP:]),
    )


def _read_events(store: Store, id: str, earlier: int, known: _Recorded | None) -> _Recorded | None:
    """In pieces, of which only the steps are kept. None if the history is no longer the one that was begun with."""

    def key_now() -> str:
        return (store.call("HGET", store.keys.run + id, Run.run_key) or b"").decode()

    while True:
        run_key, after = (known.run_key, known.length - 1) if known else (key_now(), 0)
        piece = history.history(store, id, earlier=earlier, after=after, limit=_PIECE)
        # A late result takes the place of the last event, and so may a write that follows a lost one.
        if key_now() != run_key or (known and piece[:1] != [known.last]):
            return None
        known = known or _Recorded(run_key, piece[0], piece[0], 1, {})
        if news := piece[1:]:
            steps = steps_of((_unsealed(store, it) for it in news), known.length, known.steps)
            known = known._replace(last=news[-1], length=known.length + len(news), steps=steps)
        if len(piece) < _PIECE:
            return known


def looked_at(store: Store, timeline: Timeline, steps: Sequence[Step]) -> dict[int, Step]:
    """A few of its steps, with all that can be known: whether a child is still stored, and a map's items."""
    id, key, found = timeline.id, timeline.run_key, {it.seq: it for it in steps}
    unknown = [it for it in steps if it is timeline.recorded[it.seq]]
    found |= open_steps.as_they_stand(store, id, key, unknown, timeline.end)
    found |= {
        it.seq: it for it in open_steps.children(store, key, [it for it in steps if it.kind == "child" and it.ended])
    }
    maps = [it for it in found.values() if it.kind == "map"]
    return found | {it.seq: it for it in open_steps.with_items(store, id, maps, timeline.end)}


def _unsealed(store: Store, event: Event) -> Event:
    """The event with its error or its input unsealed, if we have the key. A large value stays in its envelope."""
    if "error" in event:
        return event | {"error": store.keyring.shown_error(event["error"])}
    if envelopes.token_in(event.get("input")):
        return event | {"input": packing.shown(store, event["input"], 0)}
    return event


def _exists(store: Store, id: str, earlier: int) -> bool:
    with contextlib.suppress(NotFound):
        return bool(history.history(store, id, earlier=earlier, limit=1))
    return False
