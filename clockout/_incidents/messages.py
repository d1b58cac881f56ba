"""For an operator who sends a run a signal: what the run takes, and what became of the signal."""

import json
import time
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from clockout._app.published import Published
from clockout._core.errors import Failure, NotFound, RedisUnavailable, Refused, ResultTimeout
from clockout._core.text import suggest
from clockout._redis.fields import Run
from clockout._redis.store import Store
from clockout._results import queries_and_updates, reading, waiting
from clockout._runs import events, history, signals
from clockout._runs.events import Event
from clockout._runs.replay.matching import PASSED_OVER
from clockout._vault import packing

# The seconds to wait for a run: one that a worker can decide, and one that is held up.
_PATIENCE, _LITTLE_PATIENCE = 15.0, 1.0
_MOST_EVENTS = 2000


class Taken(NamedTuple):
    """A message that a run takes. An `awaited` one is a signal that its code has waited for, with no handler."""

    kind: Literal["signal", "awaited", "query", "update"]
    name: str
    schema: Mapping[str, Any]


class Delivery(NamedTuple):
    """What became of a signal."""

    state: Literal["read", "unread", "dropped", "stored"]
    # The rest of a sentence that begins "The run".
    in_words: str


_STORED = Delivery("stored", "has stored it, and is not yet known to have read it")
_UNREAD = Delivery("unread", "keeps it unread, until its code waits for a signal of that name")
_NEVER_READ = Delivery("dropped", "ended without reading it")


class Messenger:
    def __init__(self, store: Store, id: str, key: str) -> None:
        """`key` is the run's first."""
        self._store, self._id, self._key = store, id, key

    def what_it_takes(self) -> list[Taken]:
        """The run's own code says. If no worker answers soon, only the signals that are on record are known."""
        patience, query = self._patience(), {"name": events.WHAT_IT_TAKES, "payload": None}
        store = waiting.for_wait(self._store, patience)
        steps = queries_and_updates.steps_of_ask(store, "query", self._id, self._key, query, patience)
        try:
            answer = events.result_of(waiting.follow(store, steps))
        except (Refused, ResultTimeout, Failure):
            return [Taken("signal", name, {}) for name in signals.names_taken(self._store, self._id)]
        return [Taken(kind, name, json.loads(schema)) for kind, name, schema in answer]

    def doubts(self, signal: Event) -> dict[str, str]:
        """About its `name` or its `payload`. The code may yet come to wait for it, so neither is an error."""
        known = {it.name: it for it in reversed(self.what_it_takes()) if it.kind in ("signal", "awaited")}
        name = signal["name"]
        if known and name not in known:
            hint = suggest(name, known) or f" It takes: {', '.join(sorted(known))}."
            return {"name": f"This run has not waited for a signal named {name}, which may stay unread.{hint}"}
        is_awaited = known and known[name].kind == "awaited"  # A payload that does not fit a handler is refused.
        if is_awaited and (misfit := Published(name, {}, known[name].schema).misfit(signal["payload"])):
            return {"payload": f"The run would drop this signal, since its payload does not fit{misfit}"}
        return {}

    def send(self, signal: Event) -> Delivery:
        """The signal needs an id. It waits a moment, to see what the run does with it."""
        store = self._store
        keys, until = store.keys, time.monotonic() + self._patience()
        run_key, before = store.snapshot(("HGET", keys.run + self._id, Run.run_key), ("LLEN", keys.history + self._id))
        signals.signal(store, self._id, signal, self._key)
        try:
            while not (delivery := self._delivery(signal, run_key, before)) and time.monotonic() < until:
                time.sleep(0.03)
        except (NotFound, RedisUnavailable):
            return _STORED
        return delivery or _STORED

    def _patience(self) -> float:
        run = reading.read(self._store, self._id, self._key)
        is_served = signals.has_decider(self._store, run_id=self._id, requirement=f"workflow {run.name}")
        return _PATIENCE if is_served and not (run.is_open and run.note) else _LITTLE_PATIENCE

    def _delivery(self, signal: Event, run_key: bytes, start: int) -> Delivery | None:
        """None until a decision has seen the signal."""
        store = self._store
        later = history.parse(history.read_stored(store, self._id, start, start + _MOST_EVENTS))
        if store.call("HGET", store.keys.run + self._id, Run.run_key) != run_key:
            return Delivery("stored", "has stored it, and has gone on in a new history")
        ours = (at for at, it in enumerate(later, start + 1) if it.get("signal_id") == signal["signal_id"])
        if (number := next(ours, None)) is None:  # It is a repeat, or it waits outside the history.
            return _STORED
        has_ended, name = events.closed_as(later[-1]) is not None, signal["name"]
        seen = [it for it in later if it["type"] == "DecisionTaskCompleted" and it["seen"] >= number]
        if not seen:
            return _NEVER_READ if has_ended else None
        markers = (it for it in later if it["type"] == "MarkerRecorded" and it["name"] == PASSED_OVER)
        if any(packing.opened_event(store, it)["value"] == number for it in markers):
            return Delivery("dropped", "dropped it, since its payload does not fit the type that the code waits for")
        unread = seen[-1].get("left_unread") or seen[-1].get("waits", {}).get("unread", {})
        if name not in unread and len(unread) >= events.MOST_NAMES:  # A decision lists only so many names.
            return _STORED
        # The signals of one name are read in order, so the unread ones are the newest.
        newer = events.unread_counts({}, later[number - start : seen[-1]["seen"] - start]).get(name, 0)
        if unread.get(name, 0) <= newer:
            return Delivery("read", "has read it")
        return _NEVER_READ if has_ended else _UNREAD
