"""Making decisions, with a bounded cache of live runs so that only new events are read."""

import contextlib
import logging
import traceback
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, TypeVar

from clockout._core import failures
from clockout._core.callbacks import do_nothing, never
from clockout._core.errors import InvalidInput, NonDeterminism, RedisUnavailable
from clockout._core.events import CLOSINGS, ENGINE, Event
from clockout._core.failures import users_line
from clockout._core.limits import MAX_HISTORY, WARN_HISTORY
from clockout._define import stored_errors
from clockout._define.calls import Kind
from clockout._define.definitions import Definition
from clockout._define.options import unmet
from clockout._define.registry import Registry
from clockout._replay.execution import Execution, Halt
from clockout._replay.matching import Mismatch
from clockout._store.fleet import types
from clockout._store.runs.decisions import Answer, Decision, DecisionPoller
from clockout._store.store import Store

T = TypeVar("T")

log = logging.getLogger("clockout.decider")

_CACHED_RUNS = 1000
_CACHED_EVENTS = 500_000


class Decider:
    """`watchdog` is told whose code is about to run, and None when it has returned.

    Only the built-in app's workflow may reach the store from inside a decision.
    """

    def __init__(
        self,
        registry: Registry,
        store: Store,
        poller: DecisionPoller,
        watchdog: Callable[[Execution | None], object] = do_nothing,
        *,
        is_built_in: bool = False,
    ) -> None:
        self._registry = registry
        self._store = store
        self._poller = poller
        self._services = store if is_built_in else None
        self._cache: OrderedDict[str, Execution] = OrderedDict()
        self._cached_events = 0
        self._watchdog = watchdog
        self._published: dict[tuple[Kind, str], dict[str, Any]] = {}

    def serve(self, bell: str | None = None, stopping: Callable[[], bool] = never) -> None:
        """Decide until the lists are empty, the worker may not claim, or `stopping()`."""
        poller = self._poller
        decision = poller.commit_and_claim(None, not stopping(), bell)
        while decision is not None or not (poller.saw_empty or not poller.is_open or stopping()):
            key, answer = "", None
            if decision is not None:
                key, answer = decision.key, decision.handed_back() if stopping() else self._decide(decision)
            try:
                decision = poller.commit_and_claim(answer, not stopping())
            except BaseException:
                self._evict(key)
                raise
            if not poller.committed:
                self._evict(key)

    def _decide(self, decision: Decision) -> Answer:
        definition = self._registry.workflows.get(decision.name)
        if definition is None:
            return decision.deferred(f"waiting for a worker that knows the workflow {decision.name}")
        execution = self._take(decision.key) or Execution(definition, self._resolve, self._services)
        keep = False
        try:
            news = decision.events_from(execution.position)
            if len(news) != decision.length - execution.position:
                return decision.handed_back()  # Its history is gone, so the run has closed and the answer is moot.
            if not execution.position and (news[0]["engine"] > ENGINE or unmet(news[0].get("needs", ()))):
                return decision.deferred("waiting for a worker with a later release of Clockout")
            if not decision.has_begun and self._is_for_newer_code(definition, news[0]["input"]):
                return decision.deferred(f"waiting for a worker whose {decision.name} takes its arguments")
            self._published.clear()
            commands = self._watched(execution, lambda: execution.decide(news, decision.now))
            commands, note = _within_limits(decision, commands, len(news))
            answer = decision.commit(commands, note)
            keep = not (commands and commands[-1]["type"] in CLOSINGS)
            return answer
        except RedisUnavailable:
            raise
        except BaseException as error:
            return _stuck(decision, error)
        finally:
            if keep:
                self._keep(decision.key, execution)
            else:
                self._drop(execution)

    def _is_for_newer_code(self, definition: Definition, input: dict[str, Any]) -> bool:
        try:
            definition.signature.load_input(**input)
        except InvalidInput:
            return types.is_superseded(self._store, definition)
        return False

    def _resolve(self, kind: Kind, target: Definition | str) -> Definition:
        if isinstance(target, str):
            target = self._registry.find(kind, target)
        if target.function:
            return target
        if (key := (kind, target.name)) not in self._published:  # Options are not compared on replay, so may change.
            self._published[key] = (types.describe(self._store, *key) or {}).get("options", {})
        return target.with_options(self._published[key] | target.given)

    def _take(self, key: str) -> Execution | None:
        execution = self._cache.pop(key, None)
        self._cached_events -= execution.position if execution else 0
        return execution

    def _keep(self, key: str, execution: Execution) -> None:
        self._cache[key] = execution
        self._cached_events += execution.position
        while len(self._cache) > _CACHED_RUNS or self._cached_events > _CACHED_EVENTS:
            self._evict(next(iter(self._cache)))

    def _evict(self, key: str) -> None:
        if execution := self._take(key):
            self._drop(execution)

    def _drop(self, execution: Execution) -> None:
        with contextlib.suppress(Halt, Exception):
            self._watched(execution, execution.drop)

    def _watched(self, execution: Execution, action: Callable[[], T]) -> T:
        try:
            self._watchdog(execution)
            return action()
        except Halt as halt:  # The watchdog struck between two steps of the workflow's code.
            raise execution.fault or halt from None
        finally:
            self._watchdog(None)


def _within_limits(decision: Decision, commands: list[Event], new_events: int) -> tuple[list[Event], str]:
    length = decision.length + len(commands)
    if length < WARN_HISTORY or (commands and commands[-1]["type"] in CLOSINGS):
        return commands, ""
    advice = "workflow.continue_as_new starts a fresh one"
    if length >= MAX_HISTORY:
        error = failures.record("HistoryLimit", f"the history reached its limit of {MAX_HISTORY:,} events; {advice}")
        return [{"type": "WorkflowExecutionFailed", "error": error}], ""
    note = f"its history has {length:,} events, and the run fails at {MAX_HISTORY:,}; {advice}"
    if length // WARN_HISTORY > (decision.length - new_events) // WARN_HISTORY:
        log.warning("run %s: %s", decision.run_id, note, extra={"run_id": decision.run_id})
    return commands, note


def _stuck(decision: Decision, error: BaseException) -> Answer:
    described = stored_errors.describe(error)
    kind = NonDeterminism.__name__ if isinstance(error, NonDeterminism) else described["type"]
    note = f"stuck: {kind}: {described['message']}"
    trace: Any = error
    if isinstance(error, Mismatch):
        trace = None
    elif line := users_line(traceback.extract_tb(error.__traceback__)):
        note += f" (at {line}, deciding after event {decision.length})"
    log.error("run %s is %s", decision.run_id, note, exc_info=trace, extra={"run_id": decision.run_id})
    return decision.stuck(failures.record("", note)["message"])
