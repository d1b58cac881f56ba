"""The runs whose code is alive in a decider: making them, keeping them within a budget of memory, and dropping them."""

import contextlib
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from clockout._app.app import Registry
from clockout._app.calls import Kind
from clockout._app.definitions import Definition
from clockout._redis.store import Store
from clockout._runs.events import Event
from clockout._runs.replay.bugs import Halt
from clockout._runs.replay.execution import Execution
from clockout._runs.replay.guard.guard import lifted
from clockout._runs.replay.patches import Patches
from clockout._tasks import versions
from clockout._vault import packing

_BUDGET = 256 * 2**20
# What a live run costs beside its payloads, roughly.
_RUN_BYTES = 16_000
_TASK_BYTES = 2_500


@dataclass
class LiveRun:
    execution: Execution
    # The bytes of history that it has consumed, any of which its code may be holding on to.
    size: int = 0
    _counted: int = 0
    # Its handlers of signals, and how many other names it had waited for, when those were last stored.
    told_senders: object = None
    # The stamp of the last decision that this copy of the run made or replayed.
    stamp: object = None

    def follow(self, news: Sequence[Event]) -> bool:
        """Takes the stored events from its position on. False if they are not of the history that it has lived.

        Redis may have gone back in time, and then forward in another way. But a history only grows, so one that has
        the last part of this run's last decision has all that came before.
        """
        decisions = [it for it in news if it["type"] == "DecisionTaskCompleted"]
        if self.execution.position and not any(_stamp_of(it) == self.stamp and not it.get("more") for it in decisions):
            return False
        self.stamp = _stamp_of(decisions[-1]) if decisions else None
        return True

    def count(self, stored: Sequence[bytes]) -> None:
        """Takes the events from its position on, some of which it may have been given before."""
        position = self.execution.position
        self.size += sum(map(len, stored[max(self._counted - position, 0) :]))
        self._counted = max(self._counted, position + len(stored))

    @property
    def weight(self) -> int:
        """Of its large values, it is taken to hold on to two."""
        run = self.execution
        values = min(run.fetched, 2 * run.largest_fetched) + sum([it.size for it in run.maps.values()])
        return _RUN_BYTES + _TASK_BYTES * len(run.loop.tasks) + self.size + values


def _stamp_of(decision: Event) -> object:
    """Format 1 had no stamps."""
    return decision.get("stamp") or decision["time"]


class RunCache:
    """When it is full, a run is dropped at random. Runs take turns, so the least recently used is the next needed."""

    def __init__(self, drop: Callable[[Execution], None], budget: int = _BUDGET) -> None:
        self._drop = drop
        self._budget = budget
        self._weight = 0
        self._runs: list[tuple[str, LiveRun, int]] = []
        self._places: dict[str, int] = {}
        self._chance = random.Random()

    def take(self, key: str) -> LiveRun | None:
        if (place := self._places.pop(key, None)) is None:
            return None
        _, run, weight = self._runs[place]
        self._weight -= weight
        last = self._runs.pop()
        if place < len(self._runs):
            self._runs[place], self._places[last[0]] = last, place
        return run

    def clear(self) -> None:
        for key in list(self._places):
            if run := self.take(key):
                self._drop(run.execution)

    def keep(self, key: str, run: LiveRun) -> None:
        """The newest run always stays, since a run that is too large would otherwise be replayed at every decision."""
        weight = run.weight
        if twin := self.take(key):  # A query has replayed it, while this one was being stored.
            self._drop(twin.execution)
        while self._runs and self._weight + weight > self._budget:
            if dropped := self.take(self._chance.choice(self._runs)[0]):
                self._drop(dropped.execution)
        self._places[key] = len(self._runs)
        self._runs.append((key, run, weight))
        self._weight += weight


T = TypeVar("T")

# A watchdog is called with the execution whose code is about to run and the run's id, and with None afterwards.
Watchdog = Callable[[Execution | None, str], object]


class LiveRuns:
    """Only the built-in app's workflows may reach the store from inside a decision."""

    def __init__(self, registry: Registry, store: Store, watchdog: Watchdog, *, is_built_in: bool) -> None:
        self.registry = registry
        self.store = store
        self.cache = RunCache(self.drop)
        self._services = store if is_built_in else None
        self._watchdog = watchdog
        self._published: dict[tuple[Kind, str], dict[str, Any]] = {}

    def take(self, key: str, definition: Definition, build_since: int) -> LiveRun:
        """From the cache if it is there. Whoever takes it must keep it or drop it."""
        self._published.clear()
        return self.cache.take(key) or self.fresh(definition, build_since, ())

    def fresh(self, definition: Definition, build_since: int, flipped: Iterable[str]) -> LiveRun:
        execution = Execution(definition, self._resolve, self._services, patches=Patches(build_since, flipped))
        execution.is_outdated = partial(self._has_later_build, definition.name, build_since)
        execution.fetch = partial(packing.whole_event, self.store)
        return LiveRun(execution)

    def drop(self, execution: Execution) -> None:
        with contextlib.suppress(Halt, Exception):
            self.watched(execution.start.get("run_id", ""), execution, execution.drop)

    def watched(self, run_id: str, execution: Execution, action: Callable[[], T]) -> T:
        try:
            self._watchdog(execution, run_id)
            return action()
        except Halt as halt:  # The watchdog struck between two steps of the workflow's code.
            raise execution.fault or halt from None
        finally:
            self._watchdog(None, "")

    def _has_later_build(self, workflow: str, since: int) -> bool:
        with lifted():
            return since > 0 and any(it.since > since for it in versions.newest_first(self.store, "workflow", workflow))

    def _resolve(self, kind: Kind, target: Definition | str) -> Definition:
        if isinstance(target, str):
            target = self.registry.find(kind, target)
        if target.function:
            return target
        if (key := (kind, target.name)) not in self._published:  # Options are not compared on replay, so may change.
            with lifted():
                self._published[key] = versions.describe(self.store, *key) or {"options": {}, "schema": {}}
        return target.as_described(self._published[key]["options"], self._published[key]["schema"])
