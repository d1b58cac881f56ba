"""Running workflow code over a decision's new events, and keeping runs alive between their decisions."""

import contextlib
import functools
import logging
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from clockout._core import failures
from clockout._core.errors import InvalidInput, NonDeterminism, RedisUnavailable
from clockout._core.events import ENGINE, Decided, Event
from clockout._define import stored_errors
from clockout._define.calls import Kind
from clockout._define.definitions import Definition
from clockout._define.options import unmet
from clockout._define.registry import Registry
from clockout._replay import deciding
from clockout._replay.execution import Execution, Halt
from clockout._replay.matching import Mismatch
from clockout._service.run_cache import LiveRun, RunCache
from clockout._store.fleet import types
from clockout._store.runs.decisions import Answer, Decision, Verb
from clockout._store.runs.parts import Parts
from clockout._store.store import Store

T = TypeVar("T")

log = logging.getLogger("clockout.decider")


Watchdog = Callable[[Execution | None, str], object]


@dataclass
class Made:
    """A decision that the code has made, and that is on its way to Redis."""

    run: LiveRun
    decided: Decided
    parts: Parts


class WorkflowRunner:
    """`watchdog` is told whose code is about to run, with the run's id, and None when it has returned.

    Only the built-in app's workflows may reach the store from inside a decision.
    """

    def __init__(self, registry: Registry, store: Store, watchdog: Watchdog, *, is_built_in: bool) -> None:
        self._registry = registry
        self._store = store
        self._services = store if is_built_in else None
        self._watchdog = watchdog
        self._published: dict[tuple[Kind, str], dict[str, Any]] = {}
        self.cache = RunCache(self.drop)

    def decide(self, decision: Decision) -> Made | Answer:
        definition = self._registry.workflows.get(decision.name)
        if definition is None:
            verb = Verb.DEFER if types.describe(self._store, "workflow", decision.name) else Verb.PARK
            return decision.answer(verb, f"waiting for a worker that knows the workflow {decision.name}")
        self._published.clear()
        try:
            return self._run_code(decision, definition, self.cache.take(decision.key), None)
        except deciding.LookAgain as again:
            return self._run_code(decision, definition, None, again.event_number)

    def _run_code(
        self, decision: Decision, definition: Definition, cached: LiveRun | None, look_ahead_from: int | None
    ) -> Made | Answer:
        run = cached or LiveRun(Execution(definition, self._resolve, self._services))
        execution, made = run.execution, None
        try:
            news, size = decision.events_from(execution.position)
            if len(news) != decision.length - execution.position:
                return decision.answer(Verb.HAND_BACK)  # Its history is gone, so the run has closed.
            if not execution.position and (why := self._why_it_waits(decision, definition, news[0])):
                return decision.answer(Verb.DEFER, why)
            raises_engine = not (decision.has_begun or (decision.is_shared and news[0]["engine"] == 1))
            if raises_engine:
                news[0]["engine"] = ENGINE
            run.size += size
            decided = self._watched(
                decision.run_id,
                execution,
                lambda: deciding.decide(execution, news, decision.now, run.size, look_ahead_from),
            )
            if decided.bug is not None and not decided.commands:
                raise decided.bug  # Storing nothing leaves the way open for code that mends it.
            note = decided.note if decided.bug is None else stuck(decision, decided.bug).note
            is_resumed = bool(execution.unfinished)
            parts = Parts(self._store, decided, note=note, raises_engine=raises_engine, leaves_news=is_resumed)
            made = Made(run, decided, parts)
            return made
        except (RedisUnavailable, deciding.LookAgain):
            raise
        except BaseException as error:
            return stuck(decision, error)
        finally:
            if made is None:
                self.drop(execution)

    def _why_it_waits(self, decision: Decision, definition: Definition, start: Event) -> str | None:
        if start["engine"] > ENGINE or unmet(start.get("needs", ())):
            return "waiting for a worker with a later release of Clockout"
        if not decision.has_begun:
            is_superseded = functools.partial(types.is_superseded, self._store, definition)
            try:
                definition.signature.load_input(**start["input"], is_superseded=is_superseded)
            except InvalidInput:
                if is_superseded():
                    return f"waiting for a worker whose {decision.name} takes its arguments"
        return None

    def _resolve(self, kind: Kind, target: Definition | str) -> Definition:
        if isinstance(target, str):
            target = self._registry.find(kind, target)
        if target.function:
            return target
        if (key := (kind, target.name)) not in self._published:  # Options are not compared on replay, so may change.
            self._published[key] = (types.describe(self._store, *key) or {}).get("options", {})
        return target.with_options(self._published[key] | target.given)

    def drop(self, execution: Execution) -> None:
        with contextlib.suppress(Halt, Exception):
            self._watched(execution.start.get("run_id", ""), execution, execution.drop)

    def _watched(self, run_id: str, execution: Execution, action: Callable[[], T]) -> T:
        try:
            self._watchdog(execution, run_id)
            return action()
        except Halt as halt:  # The watchdog struck between two steps of the workflow's code.
            raise execution.fault or halt from None
        finally:
            self._watchdog(None, "")


def stuck(decision: Decision, error: BaseException) -> Answer:
    described = stored_errors.describe(error)
    kind = NonDeterminism.__name__ if isinstance(error, NonDeterminism) else described["type"]
    note = f"stuck: {kind}: {described['message']}"
    trace = None if isinstance(error, Mismatch) else error
    if trace is not None and (line := failures.users_line(traceback.extract_tb(error.__traceback__))):
        note += f" (at {line}, deciding after event {decision.length})"
    log.error("run %s is %s", decision.run_id, note, exc_info=trace, extra={"run_id": decision.run_id})
    return decision.answer(Verb.STUCK, failures.record("", note)["message"])
