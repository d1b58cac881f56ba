"""A decider: it claims a few decisions, has the workflows' code make them, and stores what comes of it.

It answers queries between its turns.
"""

import logging
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from clockout._app.app import Registry
from clockout._core.errors import InvalidInput, NonDeterminism, OutOfReach, RedisFull, ValueLost
from clockout._core.small_tools import do_nothing, never
from clockout._redis.store import Store
from clockout._runs.decider import query_runner, trials
from clockout._runs.decider.decisions import WAITING_FOR_ROOM, Answer, Decision, DecisionPoller, Fate, Verb
from clockout._runs.decider.live_runs import LiveRuns, Watchdog
from clockout._runs.decider.query_runner import QueryRunner
from clockout._runs.decider.workflow_runner import Made, WorkflowRunner, stuck
from clockout._tasks.versions import OtherBuilds

log = logging.getLogger("clockout.decider")

# A turn takes the decisions that are waiting, up to this many. It hands the rest back once it has run this long.
_MOST_DECISIONS = 16
_TURN = 0.01


class _Answered(NamedTuple):
    decision: Decision
    answer: Answer
    # Only if the answer is a commit.
    made: Made | None = None


class Decider:
    def __init__(
        self,
        registry: Registry,
        store: Store,
        poller: DecisionPoller,
        watchdog: Watchdog = do_nothing,
        *,
        is_built_in: bool = False,
    ) -> None:
        self._poller = poller
        self._runs = LiveRuns(registry, store, watchdog, is_built_in=is_built_in)
        others = OtherBuilds(store, poller.incarnation)
        self._runner = WorkflowRunner(self._runs, others)
        self._queries = QueryRunner(self._runs, others)
        self._unsent: list[_Answered] = []
        # A built-in workflow acts inside its decision, so it takes none that it might hand back.
        self._want, self._most = 1, 1 if is_built_in else _MOST_DECISIONS

    def serve(self, bell: str | None = None, stopping: Callable[[], bool] = never) -> None:
        """Decide until the lists are empty, the worker may not claim, or `stopping()`."""
        poller = self._poller
        if bell and bell.startswith(self._runs.store.keys.query_bell):
            self._answer_queries(stopping)
            if bell.endswith(poller.incarnation):
                trials.answer_one(self._runs, poller.incarnation)
            return
        try:
            self.turn(bell, stopping)
            while self._unsent or not (poller.saw_empty or not poller.is_open or stopping()):
                self.turn(None, stopping)
        finally:
            self._drop_unsent()

    def turn(self, bell: str | None = None, stopping: Callable[[], bool] = never) -> list[Fate]:
        """Store the last turn's answers and claim more, in one call, and answer those. Returns the stored fates."""
        fates, claimed = self._send(0 if stopping() else self._want, bell)
        sent, self._unsent = self._unsent, []
        claims = {decision.run_id: decision for decision in claimed}
        for (decision, answer, made), fate in zip(sent, fates, strict=True):
            if made is None:
                continue
            if fate in (Fate.PART_COMMITTED, Fate.COMMITTED):
                made.note_stored(is_whole=fate is Fate.COMMITTED)
            if fate is Fate.PART_COMMITTED:
                made.parts.advance()
            if fate in (Fate.PART_COMMITTED, Fate.OUTRUN) and decision.run_id in claims:
                self._unsent.append(self._next_part(claims.pop(decision.run_id), made))
            elif fate is Fate.COMMITTED and made.decided.closing is None:
                self._runs.cache.keep(decision.key, made.run)  # Only now is all of it certainly history.
            else:
                self._runs.drop(made.run.execution)
            if fate is Fate.COMMITTED and answer.closing and answer.closing.note:
                log.warning("run %s: %s", decision.run_id, answer.closing.note, extra={"run_id": decision.run_id})
        if self._poller.has_queries:  # Now, while the runs that it is about to decide are in the cache.
            self._answer_queries(stopping)
        if claims:
            self._answer(list(claims.values()), stopping)
        return fates

    def close(self) -> None:
        self._drop_unsent()
        self._runs.cache.clear()

    def _send(self, want: int, bell: str | None) -> tuple[list[Fate], list[Decision]]:
        large = [at for at, it in enumerate(self._unsent) if it.made and it.made.parts.is_large()]
        try:
            return self._poller.commit_and_claim([it.answer for it in self._unsent], want, bell, is_large=bool(large))
        except RedisFull:
            if not large:
                raise
        for at in large:
            decision, _, made = self._unsent[at]
            self._unsent[at] = _Answered(decision, decision.answer(Verb.WAIT_FOR_ROOM, WAITING_FOR_ROOM))
            self._drop(made)
        return self._send(want, bell)

    def _answer(self, decisions: list[Decision], stopping: Callable[[], bool]) -> None:
        began, waiting, share_of_call = time.monotonic(), decisions[::-1], 0.0
        while waiting and share_of_call < 1 and time.monotonic() - began < _TURN and not stopping():
            made = self._runner.decide(decision := waiting.pop())
            if isinstance(made, Made):
                self._unsent.append(self._next_part(decision, made))
                share_of_call += made.parts.share_of_call
            else:
                self._unsent.append(_Answered(decision, made))
        # The last goes back first, to keep their order.
        self._unsent += [_Answered(decision, decision.answer(Verb.HAND_BACK)) for decision in waiting]
        if waiting:
            self._want = max(len(decisions) - len(waiting), 1)
        elif share_of_call < 0.5 and time.monotonic() - began < _TURN / 2:
            self._want = min(2 * self._want, self._most)

    def _answer_queries(self, stopping: Callable[[], bool]) -> None:
        """For about the length of a turn. The script wakes a decider for any queries that are left."""
        poller, began, answered = self._poller, time.monotonic(), list[query_runner.Answered]()
        while True:
            wants_more = time.monotonic() - began < _TURN and not stopping()
            poller.is_open, run = query_runner.answer_and_take(
                self._runs.store,
                incarnation=poller.incarnation,
                answers=answered,
                wants_more=wants_more,
                decider_lists=poller.lists,
            )
            if run is None:
                return
            answered = self._queries.answer(run)

    def _next_part(self, decision: Decision, made: Made) -> _Answered:
        try:
            if not (made.parts.has_large_values or made.parts.has_maps):
                return _Answered(decision, made.parts.next_answer(decision), made)
            write = partial(made.parts.next_answer, decision)  # It may be slow, and others then take our runs.
            return _Answered(decision, self._runs.watched(decision.run_id, made.run.execution, write), made)
        except BaseException as error:
            self._drop(made)
            if isinstance(error, OutOfReach):
                return _Answered(decision, decision.out_of_reach(error))
            if isinstance(error, RedisFull):
                return _Answered(decision, decision.answer(Verb.WAIT_FOR_ROOM, WAITING_FOR_ROOM))
            if not isinstance(error, InvalidInput | NonDeterminism | ValueLost):
                raise
            return _Answered(decision, stuck(decision, error))

    def _drop_unsent(self) -> None:
        self._poller.let_go()
        while self._unsent:
            self._drop(self._unsent.pop().made)

    def _drop(self, made: Made | None) -> None:
        if made:
            self._runs.drop(made.run.execution)
