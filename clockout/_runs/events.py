"""The events of a history, under Amazon SWF's names.

An event is a JSON object with a `type`; the store adds `time`, in milliseconds. A command is the event that will
record it. Each activity, map, timer, session and child of a run has a `seq`, which its later events repeat.

The answer to a query or an update has a `result`, an `error` of its handler, or why it was `refused`.
"""

import hashlib
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from clockout._core.errors import InvalidInput, Refused
from clockout._core.limits import MAX_MESSAGE, check_limit, check_number
from clockout._core.text import counted, first_few, shorten
from clockout._values import failures

Event = dict[str, Any]

# The rules by which new histories are replayed. replay/engines.py says when to raise it.
ENGINE = 3

# How many names of signals a decision lists.
MOST_NAMES = 10

SIGNALED = "WorkflowExecutionSignaled"
UPDATE_ACCEPTED = "WorkflowExecutionUpdateAccepted"
UPDATE_COMPLETED = "WorkflowExecutionUpdateCompleted"
RESET = "WorkflowExecutionReset"
START_CHILD = "StartChildWorkflowExecutionInitiated"
MAP = "MapScheduled"
# The outcomes of a map's items, just before the event that ends the map.
ITEMS_ENDED = "MapItemsEnded"
# It has its task list as its `name`, and its idle timeout as its `seconds`.
SESSION = "SessionStarted"
SESSION_ENDED = "SessionEnded"
SESSION_LOST = "SessionLost"
SIGNAL_OTHER = "SignalExternalWorkflowExecutionInitiated"
CANCEL_OTHER = "CancelExternalWorkflowExecutionInitiated"

# The commands that begin work, each with the one that asks for it to be cancelled.
UNDOING = {
    "ActivityTaskScheduled": "ActivityTaskCancelRequested",
    MAP: "MapCancelRequested",
    "TimerStarted": "TimerCanceled",
    SESSION: SESSION_ENDED,
    START_CHILD: "RequestCancelExternalWorkflowExecutionInitiated",
}

# Those of the latter whose work may take a while to stop.
REQUESTS_TO_STOP = {UNDOING[it] for it in ("ActivityTaskScheduled", MAP, START_CHILD)}

# The events that end a command, and the status that each stands for.
ENDINGS = {
    "ActivityTaskCompleted": "completed",
    "ActivityTaskFailed": "failed",
    "ActivityTaskTimedOut": "timed_out",
    "ActivityTaskCanceled": "cancelled",
    "ScheduleActivityTaskFailed": "failed",
    "MapCompleted": "completed",
    "MapFailed": "failed",
    "MapTimedOut": "timed_out",
    "MapCanceled": "cancelled",
    "TimerFired": "completed",
    SESSION_LOST: "failed",
    "ChildWorkflowExecutionCompleted": "completed",
    "ChildWorkflowExecutionFailed": "failed",
    "ChildWorkflowExecutionTimedOut": "timed_out",
    "ChildWorkflowExecutionCanceled": "cancelled",
    "ChildWorkflowExecutionTerminated": "terminated",
    "StartChildWorkflowExecutionFailed": "failed",
    "ExternalWorkflowExecutionSignaled": "completed",
    "SignalExternalWorkflowExecutionFailed": "failed",
    "ExternalWorkflowExecutionCancelRequested": "completed",
    "CancelExternalWorkflowExecutionFailed": "failed",
}

# The events that the code can notice.
WAKING = {*ENDINGS, "WorkflowExecutionStarted", SIGNALED, "WorkflowExecutionCancelRequested", RESET}

# The commands that close a run.
CLOSINGS = {
    "WorkflowExecutionCompleted": "completed",
    "WorkflowExecutionFailed": "failed",
    "WorkflowExecutionCanceled": "cancelled",
    "WorkflowExecutionContinuedAsNew": "continued",
}

# The events with which a history can end: those commands, and two that come from outside the code.
LAST_EVENTS = CLOSINGS | {"WorkflowExecutionTimedOut": "timed_out", "WorkflowExecutionTerminated": "terminated"}


@dataclass(slots=True)
class Decided:
    """What a run's code made of its new events."""

    commands: list[Event]
    closing: Event | None
    # For its `DecisionTaskCompleted`: `seen`, `now`, and whatever else replay needs.
    facts: Event
    note: str = ""
    # A bug in a task that nobody has awaited, which leaves the run stuck unless the code still does.
    bug: BaseException | None = None
    # Whether the close must be made again if a signal arrives before it is stored.
    yields_to_signals: bool = False
    unread: list[Event] = field(default_factory=list)
    # The names of the signals that the code would take now, and how many it has left unread.
    wanted: list[str] = field(default_factory=list)
    unread_count: int = 0
    # What the code has emitted, as JSON.
    chunks: list[bytes] = field(default_factory=list)
    # The ids of the children that its close terminates.
    ended_children: list[str] = field(default_factory=list)
    # The signals whose handlers were still running when it closed.
    cut_short: list[str] = field(default_factory=list)
    # The answer to each update that was refused, by its id.
    refusals: dict[str, Event] = field(default_factory=dict)
    # Whether those are all that it has, so that nothing is recorded.
    only_refuses: bool = False
    # Whether its result or its next input is fixed, so that it takes no more updates.
    is_ending: bool = False


def todays_engine() -> Event:
    """For a history's first event. All of its code's chance comes from the `seed`."""
    return {"engine": ENGINE, "seed": os.urandom(16).hex()}


def started(
    name: str, input: Mapping[str, Any], schema: str | None, id: str, key: str, parent: str | None, continued: int = 0
) -> Event:
    return {
        "type": "WorkflowExecutionStarted",
        **todays_engine(),
        "name": name,
        "run_id": id,
        "key": key,
        "parent_id": parent,
        "continued": continued,
        "input": input,
        "schema": schema,
    }


# How many sessions are open around a child run, in its parents.
SESSION_DEPTH = "session_depth"
_INHERITED = (SESSION_DEPTH, "headers", "incidental", "priority", "retry", "tags", "scheduled_for")


def inherited(source: Mapping[str, Any]) -> Event:
    """What a run's first event takes from its options, or from the first event of the history before it."""
    return {name: source[name] for name in _INHERITED if source.get(name)}


def failed_at_limit(why: str) -> Event:
    return {"type": "WorkflowExecutionFailed", "error": failures.record("HistoryLimit", why)}


def closed_as(last: Event) -> str | None:
    """The status of the history that ends with this event, or `continued`. None if the history is open."""
    status = LAST_EVENTS.get(last["type"])
    return "failed" if status == "continued" and "error" in last else status  # With an error, the run was retried.


def signal_id(signal: Mapping[str, Any]) -> str | None:
    """One request may give its id to signals of several names."""
    return f"{signal['signal_id']}/{signal['name']}" if "signal_id" in signal else None


def carried(signal: Event) -> Event:
    """A signal as the next history takes it over."""
    return {key: value for key, value in signal.items() if key not in ("id", "time")}


def addressed(command: Event) -> tuple[str, Event | None]:
    """The id of the other run, and the attributes of the signal that it is sent, unless it is to be cancelled."""
    (id,), given = command["input"]["args"], command["input"]["kwargs"]
    sent = {"sent": command["sent"]} if "sent" in command else {}
    return id, {"name": command["name"], **given, **sent} if command["type"] == SIGNAL_OTHER else None


def outcome_in(event: Mapping[str, Any]) -> Event:
    return {key: event[key] for key in ("result", "error") if key in event}


def named_waits(waits: Event) -> list[str]:
    """From the `waits` of a decision: those that are no commands."""
    return [*(f"signal {name}" for name in waits.get("signals", ())), *(["a condition"] if "until" in waits else [])]


def unread_counts(waits: Event, unseen: Sequence[Event]) -> dict[str, int]:
    """The signals that a decision's `waits` has as unread, and those among the events that it did not see."""
    return dict(Counter(waits.get("unread", {})) + Counter(it["name"] for it in unseen if it["type"] == SIGNALED))


def time_of(event: Event) -> int:
    """In milliseconds, also for an event that has been `exported`. A run that was put off begins when it is `due`."""
    time = event.get("due") or event["time"]
    return time if isinstance(time, int) else round(datetime.fromisoformat(time).timestamp() * 1000)


def derived_key(key: str, step: int | str) -> str:
    """The key of a child or a continuation: unique, the same on every replay, and no longer than its parent's."""
    return hashlib.sha256(f"{key} {step}".encode()).hexdigest()[:24]


def exported(history: Sequence[Event], after: int = 0) -> list[Event]:
    """A history, or its part that follows the event `after`, as users see it: numbered, with readable times."""
    return [
        {"id": number, **event, "time": datetime.fromtimestamp(event["time"] / 1000, UTC).isoformat()}
        for number, event in enumerate(history, after + 1)
    ]


def check_page(earlier: int, after: int, limit: int | None) -> None:
    check_number("earlier", earlier, 0)
    check_number("after", after, 0)
    check_limit(limit)


def describe(command: Mapping[str, Any]) -> str:
    return f"{command['type']} {command['name']}" if "name" in command else str(command["type"])


def tally(names: Mapping[str, int], most: int = 5) -> str:
    """As in `paid, item (3)`."""
    common = Counter(names).most_common(most)
    listed = ", ".join(name if count == 1 else f"{name} ({count:,})" for name, count in common)
    return listed + (f", and {counted(len(names) - most, 'other')}" if len(names) > most else "")


def closing_note(decided: Decided) -> str | None:
    """What a run that closes says of the signals that it never took or finished with, and the children that it ends."""
    parts = []
    if unread := decided.unread:
        parts.append(f"{counted(len(unread), 'unread signal')}: {tally(Counter(it['name'] for it in unread))}")
    if cut_short := decided.cut_short:
        parts.append(f"{counted(len(cut_short), 'unfinished handler')}: {tally(Counter(cut_short))}")
    if children := decided.ended_children:
        named = first_few(children, 3)
        parts.append(f"{len(children):,} of its children still open, which child_policy terminates: {named}")
    return f"it closed with {', and '.join(parts)}" if parts else None


# The query that every run answers. No handler can have this name.
WHAT_IT_TAKES = "\nwhat it takes"
# The seconds for which a caller waits, unless it says otherwise.
QUERY_TIMEOUT = 10.0
UPDATE_TIMEOUT = 60.0


def refused(why: str) -> dict[str, Any]:
    return {"refused": shorten(why, MAX_MESSAGE)}


def invalid(why: str) -> dict[str, Any]:
    """For an unknown name, or a payload that does not fit."""
    return refused(why) | {"is_invalid": True}


def result_of(answer: Mapping[str, Any]) -> Any:
    if "refused" in answer:
        raise (InvalidInput if answer.get("is_invalid") else Refused)(answer["refused"])
    if error := answer.get("error"):
        raise failures.with_note(
            failures.rebuild("cancelled" if error["type"] == "Cancelled" else "failed", error, run=True)
        )
    return answer["result"]
