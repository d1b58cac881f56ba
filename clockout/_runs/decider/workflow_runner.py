"""Running workflow code over a decision's new events, and the updates that are waiting."""

import contextlib
import logging
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace

from clockout._core.errors import NonDeterminism, OutOfReach, RedisUnavailable, ValueLost
from clockout._core.ids import new_id
from clockout._core.small_tools import never
from clockout._execute import integrations
from clockout._runs import events, history
from clockout._runs.decider import other_builds
from clockout._runs.decider.decisions import Answer, Decision, Verb
from clockout._runs.decider.large_decisions import Parts
from clockout._runs.decider.live_runs import LiveRun, LiveRuns
from clockout._runs.events import Decided, Event
from clockout._runs.replay import deciding
from clockout._runs.replay.matching import Mismatch
from clockout._runs.replay.payloads import ForLaterBuild
from clockout._tasks import builds, versions
from clockout._values import envelopes, failures, stored_errors
from clockout._values.encoding import dumps
from clockout._vault import large, packing

log = logging.getLogger("clockout.decider.stuck")

_MOST_NAMES = 100
_STAMP_LENGTH = 10


@dataclass
class Made:
    """A decision that the code has made, and that is on its way to Redis."""

    run: LiveRun
    decided: Decided
    parts: Parts
    # What integrations want done once any of it has been stored.
    when_stored: list[Callable[[], object]]

    def note_stored(self, *, is_whole: bool) -> None:
        while self.when_stored:
            self.when_stored.pop()()
        if is_whole and (closing := self.decided.closing):
            execution = self.run.execution
            integrations.tell(lambda it: it.closed_run(execution.start, execution.headers, closing))


class WorkflowRunner:
    def __init__(self, runs: LiveRuns, others: versions.OtherBuilds) -> None:
        self._runs = runs
        self._other_builds = others

    def decide(self, decision: Decision) -> Made | Answer:
        definition = self._runs.registry.workflows.get(decision.name)
        if definition is None:
            unknown = f"waiting for a worker that knows the workflow {decision.name}"
            return decision.deferred(unknown, builds.requires_function("workflow", decision.name))
        run = self._runs.take(decision.key, definition, decision.build_since)
        try:
            return self._make(decision, run)
        except ForLaterBuild as misfit:
            return other_builds.for_later_build(decision, misfit)
        except NonDeterminism as difference:
            for flipped in run.execution.patches.other_readings():
                with contextlib.suppress(NonDeterminism):
                    return self._make(decision, self._runs.fresh(definition, decision.build_since, flipped))
            return self._failed(decision, difference)

    def _failed(self, decision: Decision, error: BaseException) -> Answer:
        unfit = other_builds.unfit_too(decision.name, decision.unfit, self._other_builds)
        return (other_builds.after_failure(decision, error, unfit) or stuck(decision, error))._replace(unfit=unfit)

    def _make(self, decision: Decision, run: LiveRun) -> Made | Answer:
        attempt = deciding.Attempt()
        while True:
            try:
                return self._run_code(decision, run, attempt)
            except deciding.TryAgain as again:
                attempt, spoilt = again.attempt, run.execution
                run = self._runs.fresh(spoilt.definition, decision.build_since, spoilt.patches.flipped)

    def _run_code(self, decision: Decision, run: LiveRun, attempt: deciding.Attempt) -> Made | Answer:
        execution, made = run.execution, None
        assumed = len(execution.patches.assumed)
        try:
            stored = decision.stored_from(execution.position)
            news = history.opened(self._runs.store, stored)
            is_whole = len(stored) == decision.length - execution.position
            if not (is_whole and run.follow(news)):
                if execution.position:
                    raise deciding.TryAgain(attempt)
                return decision.answer(Verb.HAND_BACK)  # Its history is gone, so the run has closed.
            if not execution.position and envelopes.references_in(news[0]):
                news[0] = self._runs.watched(decision.run_id, execution, lambda: execution.whole(news[0]))
            if not execution.position and (
                waits := other_builds.before_code(decision, execution.definition, news[0], self._other_builds)
            ):
                return waits
            run.count(stored)
            execution.has_in_backlog = decision.has_in_backlog
            when_stored = [] if decision.has_begun or execution.services else _begin_run(news[0], execution.trace)
            if updates := decision.updates:
                updates, attempt = self._opened(decision, updates, attempt)
            decided = self._runs.watched(
                decision.run_id,
                execution,
                lambda: deciding.decide(execution, news, updates, decision.now, run.size, attempt),
            )
            if len(execution.patches.assumed) > assumed and (
                waits := other_builds.after_assuming(decision, execution.patches)
            ):
                return waits
            if waits := other_builds.after_unknown_message(decision, execution, decided, news):
                return waits
            if decided.bug is not None and not (decided.commands or decided.only_refuses):
                raise decided.bug  # Storing nothing leaves the way open for code that mends it.
            note = decided.note if decided.bug is None else stuck(decision, decided.bug).note
            if when_stored and execution.trace:
                decided.facts["trace"] = execution.trace
            if not decided.only_refuses:
                run.stamp = decided.facts["stamp"] = new_id()[:_STAMP_LENGTH]
            handlers = None if decided.only_refuses else _changed_handlers(decision, run)
            parts = Parts(self._runs.store, execution, decided, note=note, handlers=handlers)
            made = Made(run, decided, parts, when_stored)
            return made
        except (RedisUnavailable, NonDeterminism, deciding.TryAgain):
            raise
        except OutOfReach as error:
            return decision.out_of_reach(error)
        except BaseException as error:
            return self._failed(decision, error)
        finally:
            execution.has_in_backlog = never
            if made is None:
                self._runs.drop(execution)

    def _opened(
        self, decision: Decision, packed: list[Event], attempt: deciding.Attempt
    ) -> tuple[list[Event], deciding.Attempt]:
        """An update that no decider can read is refused, so that its sender's settings cannot hold the run up."""
        store, updates = self._runs.store, []
        for update in packed:
            try:
                for reference in envelopes.references_in(update).values():
                    large.check_reach(store, reference)
                updates.append(packing.opened_event(store, update))
            except (OutOfReach, ValueLost) as error:
                if isinstance(error, OutOfReach) and decision.has_decider(error.ability):
                    raise
                refusal = events.refused(f"update {update['name']} had no effect, since no worker can read it: {error}")
                attempt = replace(attempt, refusals={**attempt.refusals, update["update_id"]: refusal})
                updates.append(update)
        return updates, attempt


def _changed_handlers(decision: Decision, run: LiveRun) -> bytes | None:
    """What senders check a signal against."""
    handlers, awaited = run.execution.handlers.of_signals(), run.execution.mailbox.names_read
    if not handlers or (handlers, len(awaited)) == run.told_senders:
        return None
    run.told_senders = handlers, len(awaited)
    schemas = {handler.name: handler.schema for handler in handlers[:_MOST_NAMES]}
    names = {"awaited": sorted(awaited)} if len(awaited) + len(handlers) <= _MOST_NAMES else {}
    return dumps({"schemas": schemas, "later_build": decision.later_build, **names})


def _begin_run(start: Event, headers: dict[str, str]) -> list[Callable[[], object]]:
    wanted: list[Callable[[], object] | None] = []
    integrations.tell(lambda it: wanted.append(it.beginning_run(start, headers)))
    return [call for call in wanted if call]


def stuck(decision: Decision, error: BaseException) -> Answer:
    described = stored_errors.describe(error)
    kind = NonDeterminism.__name__ if isinstance(error, NonDeterminism) else described["type"]
    note = f"stuck: {kind}: {described['message']}"
    trace = None if isinstance(error, Mismatch) else error
    if trace is not None and (line := failures.users_line(traceback.extract_tb(error.__traceback__))):
        note += f" (at {line}, deciding after event {decision.length})"
    log.error("run %s is %s", decision.run_id, note, exc_info=trace, extra={"run_id": decision.run_id})
    integrations.tell(lambda it: it.stuck(decision.run_id, decision.name, error))
    return decision.answer(Verb.STUCK, failures.record("", note)["message"])
