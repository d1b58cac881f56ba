"""Doing an operator's action once, however often it is sent, and keeping how it went.

An action has an id, and each time that it is sent is a try. One try has the turn, and the others wait for its outcome.
The outcome is stored together with the action's entries of the log. A try that is cut off leaves no outcome, so the
next one does the work again, under the same ids.
"""

import contextlib
import enum
import logging
import time
from collections.abc import Callable
from typing import NamedTuple

from clockout._core.errors import ClockoutError, RedisUnavailable, Refused
from clockout._core.ids import new_id
from clockout._core.threads import spawn
from clockout._fleet import log
from clockout._fleet.log import NewEntry
from clockout._redis.scripts.script import WhenFull, script
from clockout._redis.store import Store

# In seconds.
_KEPT = 86400
_TURN = 15
_STORING_TRIED_FOR = 3600


class Standing(enum.StrEnum):
    OURS = "ours"
    TAKEN = "taken"  # Another try has the turn.
    ENDED = "ended"
    ANOTHER = "another"  # The id is that of an action which asked for something else.


class Turn(NamedTuple):
    standing: Standing
    first_try: str
    # Milliseconds since the first try.
    age: int
    outcome: bytes | None


@script("begin_action.lua", WhenFull.RUN)
def _begin(*, id: str, digest: str, this_try: str, turn_seconds: int, kept_seconds: int) -> Turn:
    """Take the turn, or keep it."""


@script("end_action.lua", WhenFull.RUN)
def _end(
    *, id: str, this_try: str, outcome: bytes | None, did_nothing: bool, entries: list[NewEntry], kept_seconds: int
) -> None:
    """Give the turn up. If the first try `did_nothing`, the id is free again."""


class Try:
    def __init__(self, store: Store, id: str, digest: str) -> None:
        """The `digest` is of what was asked for."""
        self._store, self._id, self._digest, self._own_id = store, id, digest, new_id()
        self._entries: list[NewEntry] = []
        self._renewed_at = 0.0
        # How many seconds ago an earlier try began, if one did and left no outcome.
        self.since_cut_off: float | None = None

    def begin(self, on_wait: Callable[[], object]) -> bytes | None:
        """Returns the outcome of an earlier try; or None, once this one has the turn."""
        while (turn := self._take_turn()).standing is Standing.TAKEN:
            on_wait()
            time.sleep(0.05)
        if turn.standing is Standing.ANOTHER:
            raise Refused("that idempotency key has been used for another request")
        self.since_cut_off = None if turn.first_try == self._own_id else turn.age / 1000
        return turn.outcome

    def keep_turn(self) -> None:
        if time.monotonic() - self._renewed_at > _TURN / 5:
            self._take_turn()

    def holding_the_log(self) -> contextlib.AbstractContextManager[None]:
        """What is logged meanwhile is stored by `end`."""
        return log.holding_back(self._entries)

    def end(self, outcome: bytes | None = None, *, did_nothing: bool = False, in_an_outage: bool = False) -> None:
        """If Redis is away, this goes on in the background until it is back."""
        ending = _end.bind(
            id=self._id,
            this_try=self._own_id,
            outcome=outcome,
            did_nothing=did_nothing,
            entries=self._entries,
            kept_seconds=_KEPT,
        )

        def patiently() -> None:
            try:
                ending.run(self._store.retrying_for(_STORING_TRIED_FOR))
            except ClockoutError as error:
                for entry in self._entries:
                    logging.getLogger("clockout").warning("could not log this: %s %s %s (%s)", *entry[:3], error)

        if not in_an_outage:
            with contextlib.suppress(RedisUnavailable):
                return ending.run(self._store)
        spawn("console log", patiently)
        return None

    def _take_turn(self) -> Turn:
        self._renewed_at = time.monotonic()
        return _begin(
            self._store,
            id=self._id,
            digest=self._digest,
            this_try=self._own_id,
            turn_seconds=_TURN,
            kept_seconds=_KEPT,
        )


def outcome_of(store: Store, id: str) -> bytes | None:
    """It waits a little for a try that is under way. None if there is no outcome."""
    name, until = f"{store.keys.once}action:{id}", time.monotonic() + _TURN
    while True:
        outcome, turn = store.call("MGET", f"{name}:outcome", f"{name}:turn")
        if outcome is not None or turn is None or time.monotonic() > until:
            return None if outcome is None else bytes(outcome)
        time.sleep(0.05)
