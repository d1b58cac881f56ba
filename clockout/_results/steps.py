"""A history as steps: what its events say of each task, map, timer, session and child. Times are in milliseconds."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any, Literal, NamedTuple

from clockout._app import options
from clockout._core.text import counted, span
from clockout._runs import events
from clockout._runs.events import ENDINGS, MAP, SESSION, START_CHILD, Event

Kind = Literal["task", "map", "timer", "session", "child"]

_KINDS: dict[str, Kind] = {
    "ActivityTaskScheduled": "task",
    MAP: "map",
    "TimerStarted": "timer",
    SESSION: "session",
    START_CHILD: "child",
}
_ENDINGS = ENDINGS | {
    "TimerFired": "fired",
    "TimerCanceled": "cancelled",
    events.SESSION_ENDED: "completed",
    events.SESSION_LOST: "lost",
}
ASKED_TO_STOP = "asked_to_stop"


class Attempt(NamedTuple):
    number: int
    outcome: str
    worker: str | None
    started: int
    ended: int | None
    error_type: str | None = None


class Item(NamedTuple):
    """An item of a map, which has failed or is under way."""

    number: int
    state: str
    note: str
    # Of its task, while there is one.
    id: str | None = None


@dataclass(slots=True)
class Step:
    seq: int
    kind: Kind
    # Steps of one group are calls of the same thing.
    group: str
    # The event that began it.
    command: Event
    scheduled: int
    # The number of the last event that is about it.
    event: int
    # Of an open step, a history knows only `waiting` or `started`. open_steps.py finds out more.
    state: str = "waiting"
    started: int | None = None
    ended: int | None = None
    worker: str | None = None
    error: dict[str, Any] | None = None
    # The first attempt and the latest few. Empty if the step simply ran once.
    attempts: Sequence[Attempt] = ()
    note: str = ""
    # The id of the step's task or child, once that has been found to be still stored.
    id: str | None = None
    # For a map: how many of its items have failed, its packed outcomes, and some of its items.
    failed: int = 0
    outcomes: Any = None
    items: Sequence[Item] = ()
    # For whoever searches, to keep its arguments as text.
    searched: str = ""

    @property
    def name(self) -> str:
        if self.kind == "timer":
            return f"timer {span(self.command['seconds'])}"
        return f"{self.group} over {counted(self.command['count'], 'item')}" if self.kind == "map" else self.group

    @property
    def attempt_count(self) -> int:
        """Those that were handed back or lost count too."""
        return self.attempts[-1].number if self.attempts else int(self.kind == "task" and self.started is not None)

    def spans(self, now: int) -> list[tuple[int, int]]:
        """From when to when it ran."""
        if self.attempts:
            return [(it.started, it.ended or self.ended or now) for it in self.attempts]
        return [] if self.started is None else [(self.started, self.ended or now)]

    def ran(self, now: int) -> int | None:
        if self.attempts:
            return sum(until - since for since, until in self.spans(now))
        return None if self.started is None else (self.ended or now) - self.started

    def waited(self, now: int) -> int | None:
        """All the time in which it did not run. None if it ran unseen, as when it shared another's task."""
        ran = self.ran(now)
        return None if ran is None and self.state == "completed" else (self.ended or now) - self.scheduled - (ran or 0)


# For copying a step, several times as fast as `copy` does.
_fields_of = attrgetter(*(it.name for it in fields(Step)))


def steps_of(history: Iterable[Event], after: int = 0, known: Mapping[int, Step] | None = None) -> dict[int, Step]:
    """By their `seq`. Give the `known` steps of the events up to `after`, which are left as they are."""
    known = known or {}
    steps = dict(known)
    sessions = {it.command["session_id"]: it.seq for it in known.values() if it.kind == "session"}

    def own(seq: int) -> Step:
        if steps[seq] is known.get(seq):
            steps[seq] = Step(*_fields_of(steps[seq]))
        return steps[seq]

    for number, event in enumerate(history, after + 1):
        type, seq = event["type"], event.get("seq", 0)
        if kind := _KINDS.get(type):
            steps[seq] = _begun(kind, event, number)
            if kind == "session":
                sessions[event["session_id"]] = seq
        elif seq in steps:
            step = own(seq)
            _apply(step, event, number)
            if sessions and (around := sessions.get(step.command.get("options", {}).get(options.SESSION))) in steps:
                _follow_first_task(own(around), step, type)
        elif type == events.RESET:
            for again in event["again"]:  # Each is begun anew by a later event.
                steps.pop(again, None)
        elif type in events.LAST_EVENTS:
            for step in [own(it.seq) for it in steps.values() if it.ended is None]:
                step.ended, step.state = event["time"], ASKED_TO_STOP if step.state == ASKED_TO_STOP else "left_open"
    return steps


def _begun(kind: Kind, command: Event, number: int) -> Step:
    seq, time = command["seq"], command["time"]
    if kind == "task":
        return Step(seq, kind, command["name"], command, time, number)
    if kind == "timer":
        return Step(seq, kind, "timer", command, time, number)
    if kind == "session":
        return Step(seq, kind, f"session on {command['name']}", command, time, number)
    return Step(seq, kind, f"{kind} {command['name']}", command, time, number, "started", time)


def _apply(step: Step, event: Event, number: int) -> None:
    type, step.event = event["type"], number
    if type == "ActivityTaskStarted":
        step.started, step.worker, step.state = step.started or event["time"], event.get("worker"), "started"
    elif type in _ENDINGS:
        step.ended, step.state, step.error = event["time"], _ENDINGS[type], event.get("error")
        if "attempts" in event:
            step.attempts = [Attempt(**it) for it in event["attempts"]]
            step.worker = step.attempts[-1].worker if step.attempts else None
        elif "attempt" in event and step.started:  # Format 1 kept only their number.
            step.attempts = [Attempt(event["attempt"], step.state, step.worker, step.started, step.ended)]
        if step.kind == "map":
            step.failed, step.note = event.get("failed", 0), f"at item {event['item']:,}" if "item" in event else ""
        elif type == "StartChildWorkflowExecutionFailed":
            step.started = None
    elif type == "MarkerRecorded":  # Its worker did not know the activity, and put it back.
        step.started, step.worker, step.state = None, None, "waiting"
    elif type == events.ITEMS_ENDED:
        step.outcomes = event["result"]
    elif type in events.REQUESTS_TO_STOP and step.ended is None:
        step.state = ASKED_TO_STOP


def _follow_first_task(session: Step, task: Step, event_type: str) -> None:
    """A session is held by the worker that takes its first task."""
    if session.ended is not None or task.kind != "task":
        return
    if session.started is None and (started := task.attempts[0].started if task.attempts else task.started):
        session.started, session.worker, session.state = started, task.worker, "started"
    elif event_type == "MarkerRecorded" and (session.started or 0) >= task.scheduled:
        session.started, session.worker, session.state = None, None, "waiting"
