"""Making decisions, with a bounded cache of live runs so that only new events are read."""

import contextlib
import logging
import traceback
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, TypeVar

from clockout._core import failures
from clockout._core.errors import InvalidInput, NonDeterminism, RedisUnavailable
from clockout._core.events import CLOSINGS, ENGINE, Event
from clockout._core.failures import users_line
from clockout._core.limits import MAX_HISTORY, WARN_HISTORY
from clockout._define.app import App
from clockout._define.definitions import Definition
from clockout._replay.execution import Execution, Halt
from clockout._store.fleet import registry
from clockout._store.redis.connection import Link
from clockout._store.runs.decisions import Answer, DeciderSeat, Decision

T = TypeVar("T")

log = logging.getLogger("clockout.decider")

_CACHED_RUNS = 1000
_CACHED_EVENTS = 500_000


class Decider:
    """`watchdog` is told whose code is about to run, and None when it has returned."""

    def __init__(
        self, app: App, link: Link, seat: DeciderSeat, watchdog: Callable[[Execution | None], object] = bool
    ) -> None:
        self._app = app
        self._link = link
        self._seat = seat
        self._cache: OrderedDict[str, Execution] = OrderedDict()
        self._cached_events = 0
        self._watchdog = watchdog
        self._published: dict[tuple[str, str], dict[str, Any]] = {}

    def serve(self, bell: str = "", stopping: Callable[[], bool] = bool) -> None:
        """Decide until the lists are empty, the worker may not claim, or `stopping()`."""
        seat = self._seat
        decision = seat.exchange((), not stopping(), bell)
        while decision is not None or not (seat.saw_empty or not seat.is_open or stopping()):
            key = decision.key if decision else ""
            answer = () if decision is None else decision.handed_back() if stopping() else self._decide(decision)
            try:
                decision = seat.exchange(answer, not stopping())
            except BaseException:
                self._evict(key)
                raise
            if not seat.committed:
                self._evict(key)

    def _decide(self, decision: Decision) -> Answer:
        definition = self._app._workflows.get(decision.name)
        if definition is None:
            return decision.deferred(f"waiting for a worker that knows the workflow {decision.name}")
        execution = self._take(decision.key) or Execution(definition, self._resolve, self._link)
        keep = False
        try:
            news = decision.events_from(execution.position)
            if len(news) != decision.length - execution.position:
                return decision.handed_back()  # Its history is gone, so the run has closed and the answer is moot.
            if not execution.position and news[0]["engine"] > ENGINE:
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
            definition._signature.load_input(**input)
        except InvalidInput:
            return registry.is_superseded(self._link, "workflow", definition.name, definition._signature.schema())
        return False

    def _resolve(self, kind: registry.Kind, target: Definition | str) -> Definition:
        if isinstance(target, str):
            target = self._app._find(kind, target)
        if target._function:
            return target
        if (key := (kind, target.name)) not in self._published:  # Options are not compared on replay, so may change.
            self._published[key] = (registry.describe(self._link, *key) or {}).get("options", {})
        return target._with(self._published[key] | target._given)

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
    described = failures.describe(error)
    note = f"stuck: {described['type']}: {described['message']}"
    trace: Any = error
    if isinstance(error, NonDeterminism) and str(error).startswith(("event ", "the code ")):
        trace = None
    elif line := users_line(traceback.extract_tb(error.__traceback__)):
        note += f" (at {line}, deciding after event {decision.length})"
    log.error("run %s is %s", decision.run_id, note, exc_info=trace, extra={"run_id": decision.run_id})
    return decision.stuck(failures.record("", note)["message"])
