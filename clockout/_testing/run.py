"""A simulated run: its history, its decisions, its updates and its ends."""

import logging
import sys
import time
from collections.abc import Container, Mapping
from typing import Any

from clockout._app.calls import Call
from clockout._app.definitions import Definition
from clockout._core.errors import AlreadyRunning, InvalidInput, NonDeterminism, Refused
from clockout._core.limits import LARGE, MAX_STALL, SET_ASIDE, millis
from clockout._core.models import Description, Status
from clockout._core.reports import BadEnding
from clockout._core.times import from_millis
from clockout._redis.vocabulary import Start
from clockout._runs import events
from clockout._runs.events import Decided, Event
from clockout._runs.history import refusal
from clockout._runs.replay import deciding, digests
from clockout._runs.replay.checking import check_replay
from clockout._runs.replay.execution import Execution
from clockout._runs.replay.guard import stand_ins
from clockout._runs.replay.rewinding import Rewind
from clockout._testing.commands import Work
from clockout._testing.streams import Stream
from clockout._testing.task import common_facts, run_hooks
from clockout._testing.world import World, as_stored
from clockout._values import failures
from clockout._values.encoding import dumps, loads

log = logging.getLogger("clockout.decider")

_LAST_EVENT_BY_STATUS = {status: type for type, status in events.LAST_EVENTS.items()}


class Updates:
    """A run's updates, by their ids."""

    def __init__(self) -> None:
        self.waiting: dict[str, Event] = {}
        self.accepted: set[str] = set()
        self.answers: dict[str, Event] = {}

    def refuse(self, refusals: Mapping[str, Event]) -> None:
        self.answers |= refusals
        self.waiting = {id: update for id, update in self.waiting.items() if id not in refusals}

    def note(self, command: Event) -> None:
        """One that a reset has run again was answered the first time."""
        id = command["update_id"]
        if command["type"] == events.UPDATE_ACCEPTED:
            del self.waiting[id]
            self.accepted.add(id)
        elif id in self.accepted:
            self.accepted.remove(id)
            self.answers[id] = events.outcome_in(command)

    def abandon(self, but: Container[str] = ()) -> None:
        for id in [id for id in self.accepted if id not in but]:
            self.accepted.remove(id)
            self.answers[id] = {"error": failures.record("Cancelled", "the run closed before the update had finished")}


class SimulatedRun:
    def __init__(
        self,
        world: World,
        definition: Definition,
        call: Call,
        id: str,
        key: str,
        parent: "tuple[SimulatedRun, int] | None" = None,
    ) -> None:
        if definition.function is None:
            raise InvalidInput(f"the code of workflow {definition.name} is not at hand; give Environment the app")
        _free_id(world, id, call)
        world.runs.pop(id, None)  # They are in the order of their starts.
        world.holders[id], world.runs[id] = lambda: self.status == "running", self
        self.id, self.first_key, self.definition, self.options = id, key, definition, call.options
        self.started = world.now
        self.status: Status = "running"
        self.updates, self.work = Updates(), Work(world, self)
        self.signal_ids: set[str] = set()
        self.is_cancelled = self.was_reset = self.is_deleted = False
        self.stream, self.round = Stream(world), 0
        # Why its last decision failed, if it did.
        self.stuck_by: BaseException | None = None
        self._world, self._parent = world, parent
        self._is_queued = False
        # The copy of the run that answers queries.
        self._replayed: Execution | None = None
        self._awaited: tuple[Event, list[str]] = {}, []
        first = events.started(definition.name, call.input, call.schema, id, key, parent[0].id if parent else None)
        delay = world.delay_of(self.options)
        self._begin(first | events.inherited(self.options.given), delay)
        self._start_timeout(delay)
        if self.options.signal:
            self.add_signal(self.options.signal)

    @property
    def parent_run(self) -> "SimulatedRun | None":
        return self._parent[0] if self._parent else None

    def adopt(self, parent: "SimulatedRun", seq: int) -> "SimulatedRun":
        self._parent = parent, seq
        return self

    def append(self, event: Event) -> None:
        stored = dumps(event)
        self._size += len(stored) if len(stored) <= LARGE else digests.size_in_history(event)
        self.history.append({**loads(stored), "time": self._world.now})

    def append_late(self, event: Event) -> None:
        """For work that is wound up. If the run has closed, its last event stays the last."""
        last = [] if self.status == "running" else [self.history.pop()]
        self.append({**event, "late": True})
        self.history += last

    def notify(self, event: Event) -> None:
        self.append(event)
        self.queue_decision()

    def queue_decision(self) -> None:
        if not self._is_queued and self.due <= self._world.now:
            self._is_queued = True
            self._world.undecided.append(self.decide)

    def add_signal(self, signal: Event) -> None:
        if id := events.signal_id(signal):
            self.signal_ids.add(id)
        self.notify({"type": events.SIGNALED, **signal})

    def request_cancel(self) -> None:
        if self.status == "running" and self.due > self._world.now:
            self.cancel_without_code("the run was cancelled before its time")
        elif self.status == "running" and not self.is_cancelled:
            self.is_cancelled = True
            self.notify({"type": "WorkflowExecutionCancelRequested"})

    def cancel_without_code(self, why: str) -> None:
        self._close("cancelled", {"error": failures.record("Cancelled", why)}, {"without_code": True})

    def terminate(self, why: str) -> None:
        if self.status == "running":
            self._close("terminated", {"error": failures.record("Terminated", why or "the run was terminated")}, {})

    def rewind(self, rewind: Rewind, key: str) -> None:
        if self.status == "running":
            self._wind_up(force=False, kept=rewind.kept, updates=rewind.updates)
            self.append(
                {"type": "WorkflowExecutionTerminated", "error": failures.record("Terminated", "the run was reset")}
            )
        else:
            self._parent = None
        self.status, self.is_cancelled, self.was_reset = "running", rewind.is_cancelled, True
        self.round += 1
        self._open_history(key, rewind.history)
        self._start_timeout(0)
        self.queue_decision()

    @property
    def awaited(self) -> tuple[Event, list[str]]:
        """For `RunSelection.matches_signals`."""
        return ({}, []) if self._is_queued or self.stuck_by else self._awaited

    def decide(self) -> None:
        """Make the next decision, if one is due."""
        is_due, self._is_queued = self._is_queued, False
        if not is_due or self.status != "running" or self.due > self._world.now:
            return
        decided = self._run_code(deciding.Attempt())
        self.updates.refuse(decided.refusals)
        if decided.only_refuses:
            return
        self._world.bugs[self.id] = decided.bug
        self._awaited = decided.facts.get("waits", {}), decided.wanted
        self.append(
            {"type": "DecisionTaskCompleted", **decided.facts, "commands": len(decided.commands), "worker": "test"}
        )
        for command in decided.commands:
            self.append(digests.abridged(command))
        for chunk in decided.chunks:
            self.stream.add(chunk, self.round + 1)
        for command in decided.commands:
            self.work.perform(command)
        if decided.closing:
            # A worker replays a run after any restart, so code that cannot be replayed must not pass here.
            whole = as_stored([*self.history, decided.closing])
            check_replay(self.definition, self._world.resolve, whole, is_same_code=True)
            self._end(decided.closing, decided)

    def answer(self, query: Event) -> Event:
        """From a replay, as on another worker. That copy of the run serves later queries too, unless one changes it."""
        if self._replayed is None:
            self._replayed = Execution(self.definition, self._world.resolve)
            self._world.on_drop[self, "replayed"] = self._drop_replayed
        execution, is_sound = self._replayed, False
        try:
            with stand_ins.held():
                execution.replay(as_stored(self.history[execution.position :]))
            if not execution.start:
                raise Refused("the run closed before its code had begun")
            answer = execution.handlers.answer(as_stored(query))
            is_sound = not (execution.handlers.has_spoilt or execution.fault)
            return answer
        finally:
            if not is_sound:
                self._drop_replayed()

    def _drop_replayed(self) -> None:
        if self._replayed:
            self._replayed.drop()
            self._replayed = None

    def _open_history(self, key: str, history: list[Event]) -> None:
        self._drop_replayed()
        self.history, self.key, self.due, self._size = history, key, 0, sum(map(digests.size_in_history, history))
        self.execution = Execution(self.definition, self._world.resolve)
        self._world.histories.setdefault(self.id, []).append(history)
        self._world.on_drop[self] = lambda: self.execution.drop()

    def _begin(self, started: Event, delay: float) -> None:
        self._open_history(started["key"], [])
        if delay:
            self.due = due = self._world.now + millis(delay)
            started = {**started, "due": due}
            self._world.later(delay, lambda: self.status == "running" and self.due == due, self.queue_decision)
        self.notify(started)

    def _start_timeout(self, delay: float) -> None:
        self._timeout = timeout = object()
        if self.options.timeout:
            late = failures.record("WorkflowTimedOut", "the run outlasted its timeout")
            self._world.later(
                delay + self.options.timeout,
                lambda: self.status == "running" and self._timeout is timeout,
                lambda: self._close("timed_out", {"error": late}, {}),
            )

    def _run_code(self, attempt: deciding.Attempt) -> Decided:
        execution, began, self.stuck_by = self.execution, time.monotonic(), None
        progress, news = execution.progress + execution.items_handled, as_stored(self.history[execution.position :])
        updates = as_stored(list(self.updates.waiting.values()))
        shared = self._world.module_state(execution)
        try:
            shared.begin()
            decided = deciding.decide(execution, news, updates, self._world.now, self._size, attempt)
            shared.check()
            stall = (time.monotonic() - began) / max(execution.progress + execution.items_handled - progress, 1)
            if stall >= MAX_STALL and sys.gettrace() is None:  # A debugger may hold it up.
                raise NonDeterminism(f"the code blocked or looped for {MAX_STALL:g} s; move that work to an activity")
            return decided
        except BaseException as error:
            execution.drop()
            self.execution = Execution(self.definition, self._world.resolve)
            if not isinstance(error, deciding.TryAgain):
                self.stuck_by = error
                raise
            attempt = error.attempt
        return self._run_code(attempt)

    def _end(self, closing: Event, decided: Decided) -> None:
        if "next" not in closing:
            if note := events.closing_note(decided):
                log.warning("run %s: %s", self.id, note, extra={"run_id": self.id})
            more: Event = {"unread_signals": len(decided.unread)} if decided.unread else {}
            if decided.ended_children:
                more["terminated_children"] = decided.ended_children[: events.MOST_NAMES]
            return self._close(events.CLOSINGS[closing["type"]], events.outcome_in(closing), more)
        self._wind_up(force=False, updates={it["update_id"] for it in decided.unread if "update_id" in it})
        self.was_reset, self.round = False, self.round + ("error" in closing)
        self.append({"type": closing["type"], **events.outcome_in(closing)})
        self._begin(closing["next"], 0 if self.is_cancelled else closing.get("delay", 0))
        if "error" not in closing:
            self._start_timeout(0)
        for signal in decided.unread:
            self.append(signal)
        if self.is_cancelled:
            self.append({"type": "WorkflowExecutionCancelRequested"})
        return None

    def _wind_up(self, *, force: bool, kept: Container[int] = (), updates: Container[str] = ()) -> None:
        self.work.wind_up(force=force, but=kept)
        self.updates.abandon(but=updates)
        self.execution.drop()

    def _close(self, status: Any, outcome: Event, more: Event) -> None:
        self.status, self.stuck_by = status, None
        self.append({"type": _LAST_EVENT_BY_STATUS[status], **outcome, **more})
        self._wind_up(force=status == "terminated")
        del self._world.on_drop[self]
        if status not in ("completed", "cancelled"):
            ending = BadEnding("run", self.definition.name, "", status, self.id, error=outcome["error"])
            logging.getLogger("clockout.endings").error("%s", ending, extra={"run_id": self.id})
        if self.definition.app and self.definition.app.on_end:
            run_hooks(self._world, self.definition, self._as_ended(outcome))
        if self._parent:
            parent, seq = self._parent
            parent.work.end_child(seq, self, {"type": f"Child{_LAST_EVENT_BY_STATUS[status]}", **outcome})

    def _as_ended(self, outcome: Event) -> Description:
        start, started = self.history[0], from_millis(self.started)
        return Description(
            **common_facts(self.id, self.definition.name, self.options, start["input"], outcome),
            status=self.status,
            attempt=start.get("attempt", 1),
            enqueued=started,
            started=started,
            ended=from_millis(self._world.now),
            tags=list(self.options.tags),
            parent_id=start["parent_id"],
        )


def _free_id(world: World, id: str, call: Call) -> None:
    before = world.runs.get(id)
    if before and before.status == "running" and call.options.if_open == "terminate":
        before.terminate("a new run took its id")
    elif world.is_in_use(id):
        raise AlreadyRunning(f"the id {id} is in use")
    elif before and call.options.if_closed != "replace":
        raise refusal(id, Start.HELD_BY_CLOSED_RUN)
    if before and before.status in ("failed", "timed_out"):  # It can still be found, and reset.
        before.id = place = id + SET_ASIDE + before.first_key
        world.runs[place], world.histories[place] = before, list(world.histories[id])
