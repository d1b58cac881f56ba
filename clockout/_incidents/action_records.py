"""Doing an operator's action once, however often it is sent, and keeping how it went.

An action has an id, and each time that it is sent is a try. One try has the turn, and the others wait for its outcome.
The outcome is stored together with the action's entries of the log. A try that is cut off leaves no outcome, so the
next one does the work again, by the same plan and under the same ids.
"""

import contextlib
import enum
import logging
import threading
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


class TurnState(enum.StrEnum):
    OURS = "ours"
    TAKEN = "taken"  # Another try has the turn.
    ENDED = "ended"
    ANOTHER = "another"  # The id is that of an action which asked for something else.


class Turn(NamedTuple):
    state: TurnState
    # The plan that a try has begun to run, if one has, and how many milliseconds ago.
    plan: str | None
    age: int
    outcome: bytes | None


@script("begin_action.lua", WhenFull.RUN)
def _begin(*, id: str, digest: str, this_try: str, plan: str | None, turn_seconds: int, kept_seconds: int) -> Turn:
    """Take the turn, or keep it. The first `plan` that is given is kept."""


@script("end_action.lua", WhenFull.RUN)
def _end(
    *, id: str, this_try: str, outcome: bytes | None, did_nothing: bool, entries: list[NewEntry], kept_seconds: int
) -> None:
    """Give the turn up. If no try has changed anything, the id is free again."""


class Try:
    def __init__(self, store: Store, id: str, digest: str) -> None:
        """The `digest` is of what was asked for."""
        self._store, self._id, self._digest, self._own_id = store, id, digest, new_id()
        self.entries: list[NewEntry] = []
        self._has_ended = threading.Event()
        self._keeper: threading.Thread | None = None
        # If an earlier try has begun to change things: the digest of its plan, and how many seconds ago that was.
        self.earlier_plan: str | None = None
        self.since_earlier: float | None = None

    def begin(self, on_wait: Callable[[], object]) -> bytes | None:
        """Returns the outcome of an earlier try; or None, once this one has the turn."""
        while (turn := self._take_turn()).state is TurnState.TAKEN:
            on_wait()
            time.sleep(0.05)
        if turn.state is TurnState.ANOTHER:
            raise Refused("that idempotency key has been used for another request")
        if turn.plan:
            self.earlier_plan, self.since_earlier = turn.plan, turn.age / 1000
        if turn.state is TurnState.OURS:
            self._keeper = spawn("console turn", self._keep_turn)
        return turn.outcome

    def begin_changing(self, plan: str) -> None:
        if self._take_turn(plan).state is not TurnState.OURS:
            raise Refused("another try at this action has taken over")

    def holding_the_log(self) -> contextlib.AbstractContextManager[None]:
        """What is logged meanwhile is stored by `end`."""
        return log.holding_back(self.entries)

    def end(self, outcome: bytes | None = None, *, did_nothing: bool = False, in_an_outage: bool = False) -> None:
        """If Redis is away, this goes on in the background until it is back."""
        self._has_ended.set()
        if self._keeper:
            self._keeper.join()
        ending = _end.bind(
            id=self._id,
            this_try=self._own_id,
            outcome=outcome,
            did_nothing=did_nothing and not self.earlier_plan,
            entries=self.entries,
            kept_seconds=_KEPT,
        )

        def patiently() -> None:
            try:
                ending.run(self._store.retrying_for(_STORING_TRIED_FOR))
            except ClockoutError as error:
                for entry in self.entries:
                    logging.getLogger("clockout").warning("could not log this: %s %s %s (%s)", *entry[:3], error)

        if not in_an_outage:
            with contextlib.suppress(RedisUnavailable):
                return ending.run(self._store)
        spawn("console log", patiently)
        return None

    def _keep_turn(self) -> None:
        while not self._has_ended.wait(_TURN / 5):
            with contextlib.suppress(ClockoutError):
                self._take_turn()

    def _take_turn(self, plan: str | None = None) -> Turn:
        return _begin(
            self._store,
            id=self._id,
            digest=self._digest,
            this_try=self._own_id,
            plan=plan,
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
