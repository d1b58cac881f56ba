"""Answering queries, from a run's code as its stored decisions have left it.

A query takes no turn among the run's decisions, since it changes nothing.
"""

import contextlib
from functools import partial
from typing import NamedTuple

from clockout._core.errors import NonDeterminism, OutOfReach, RedisFull, RedisUnavailable, ValueLost
from clockout._redis.fields import Run
from clockout._redis.scripts.script import WhenFull, script
from clockout._redis.store import Store
from clockout._runs import events, history
from clockout._runs.decider import other_builds
from clockout._runs.decider.live_runs import LiveRun, LiveRuns
from clockout._runs.events import Event
from clockout._runs.signals import has_decider
from clockout._tasks import builds
from clockout._tasks.versions import OtherBuilds
from clockout._values import failures, stored_errors
from clockout._values.encoding import dumps, loads
from clockout._vault import packing


class Query(NamedTuple):
    name: str
    message: bytes


class QueriedRun(NamedTuple):
    # The run's id; or where the run is kept, if another has that id now.
    place: str
    key: str
    name: str
    is_open: bool
    seen: int
    length: int
    # The stamp of the run's last decision, if that is known.
    stamp: str | None
    build_since: int
    unfit: str | None
    queries: list[Query]


class Answered(NamedTuple):
    name: str
    # None leaves it to another decider, with a note of why.
    answer: bytes | None
    note: str = ""
    # If this build cannot replay the run: where that is, and its new `unfit` requirement.
    place: str = ""
    unfit: str | None = None


class Taken(NamedTuple):
    # Whether the worker may take any.
    is_open: bool
    run: QueriedRun | None


@script("answer_queries.lua", WhenFull.RUN, stores_values=True)
def answer_and_take(*, incarnation: str, answers: list[Answered], wants_more: bool, decider_lists: list[str]) -> Taken:
    """Store some answers, and take the queries of the run that has waited longest."""


def _events_from(store: Store, run: QueriedRun, position: int) -> list[bytes] | None:
    """None if its history has been replaced meanwhile."""
    stored = history.read_stored(store, run.place, position, run.length)
    is_same = store.call("HGET", store.keys.run + run.place, Run.run_key) == run.key.encode()
    return stored if is_same else None


class _NotForUs(Exception):
    """Another decider may be able to answer. Its argument says what that takes."""


class _Replaced(_NotForUs):
    """The stored history is not the one that the run was replayed from."""


class QueryRunner:
    def __init__(self, runs: LiveRuns, others: OtherBuilds) -> None:
        self._runs = runs
        self._other_builds = others

    def answer(self, queried: QueriedRun) -> list[Answered]:
        if not queried.seen:
            refusal = self._stored(events.refused("the run closed before its code had begun"))
            return [Answered(query.name, refusal) for query in queried.queries]
        found: list[Answered] = []
        try:
            while len(found) < len(queried.queries):
                self._answer_some(queried, found)
        except (_NotForUs, OutOfReach, RedisFull) as lack:
            found += [self._left(it, str(lack)) for it in queried.queries[len(found) :]]
        except RedisUnavailable:
            raise
        except BaseException as error:
            why = f"the run cannot be replayed to answer: {stored_errors.summary_of(error)}"
            unfit = other_builds.unfit_too(queried.name, queried.unfit, self._other_builds)
            is_for_other = has_decider(self._runs.store, run_id=queried.place, requirement=unfit)
            answer = None if is_for_other else self._stored(events.refused(why))
            why = self._runs.store.keyring.seal_note(why)
            found += [Answered(it.name, answer, why, queried.place, unfit) for it in queried.queries[len(found) :]]
        return found

    def _stored(self, answer: Event) -> bytes:
        return dumps(packing.packed_event(self._runs.store, answer, frees_room=True))

    def _left(self, query: Query, why: str) -> Answered:
        return Answered(query.name, None, self._runs.store.keyring.seal_note(why))

    def _answer_some(self, queried: QueriedRun, found: list[Answered]) -> None:
        """Until one of them changes the run's state. That copy of the run is dropped, so the change is never seen."""
        run = self._replayed(queried)
        execution, is_sound = run.execution, False
        try:
            for query in queried.queries[len(found) :]:
                found.append(self._answer_one(queried, run, query))
                if execution.handlers.has_spoilt or execution.fault:
                    return
            is_sound = not execution.unfinished
        finally:
            if is_sound:
                self._runs.cache.keep(queried.key, run)
            else:
                self._runs.drop(execution)

    def _answer_one(self, queried: QueriedRun, run: LiveRun, query: Query) -> Answered:
        execution, message = run.execution, loads(query.message)
        if queried.is_open and execution.handlers.hold_signals_back():
            return Answered(query.name, None, "it is ending, and has signals that only its next history will take")
        try:
            message = packing.whole_event(self._runs.store, packing.opened_event(self._runs.store, message))
        except OutOfReach as error:
            return self._left(query, str(error))
        except ValueLost as error:
            return Answered(
                query.name, self._stored(events.refused(f"query {message['name']} cannot be read: {error}"))
            )
        try:
            answer = self._runs.watched(
                execution.start["run_id"], execution, partial(execution.handlers.answer, message)
            )
        except BaseException as error:
            execution.fault = execution.fault or error
            answer = events.refused(f"query {message['name']} failed: {failures.text_of(error)}")
        if answer.get("is_invalid"):
            return self._unless_outdated(queried, query, answer)
        return Answered(query.name, self._stored(answer))

    def _unless_outdated(self, queried: QueriedRun, query: Query, refusal: Event) -> Answered:
        later = builds.requires_build_since(queried.name, queried.build_since + 1)
        if has_decider(self._runs.store, run_id=queried.place, requirement=later):
            return self._left(query, f"waiting for a later build: {refusal['refused']}")
        return Answered(query.name, self._stored(refusal))

    def _replayed(self, queried: QueriedRun) -> LiveRun:
        definition = self._runs.registry.workflows.get(queried.name)
        if definition is None:
            raise _NotForUs(f"waiting for a worker that knows the workflow {queried.name}")
        run = self._runs.take(queried.key, definition, queried.build_since)
        try:
            if run.execution.position:
                with contextlib.suppress(_Replaced):
                    return self._caught_up(queried, run)
                run = self._runs.fresh(definition, queried.build_since, ())
            return self._caught_up(queried, run)
        except NonDeterminism:
            for flipped in run.execution.patches.other_readings():
                with contextlib.suppress(NonDeterminism):
                    return self._caught_up(queried, self._runs.fresh(definition, queried.build_since, flipped))
            raise

    def _caught_up(self, queried: QueriedRun, run: LiveRun) -> LiveRun:
        execution = run.execution
        if queried.stamp and queried.stamp == run.stamp:
            return run
        try:
            stored = _events_from(self._runs.store, queried, execution.position)
            news, assumed = history.opened(self._runs.store, stored or ()), len(execution.patches.assumed)
            if not (stored and run.follow(news) and queried.stamp in (None, run.stamp)):
                raise _Replaced("the run's history has just been replaced")
            start = execution.start or news[0]
            run.count(stored)
            self._runs.watched(start["run_id"], execution, partial(execution.replay, news))
            if len(execution.patches.assumed) > assumed and execution.is_outdated():
                raise _NotForUs("waiting for the later build that has decided it")
        except BaseException:
            self._runs.drop(execution)
            raise
        return run
