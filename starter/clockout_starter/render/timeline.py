"""Drawing a run's history."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from clockout._core.events import ENDINGS, Event
from clockout._core.models import RunInfo
from clockout._core.text import span
from clockout_starter.render.progress import summary
from clockout_starter.render.table import fit, table
from clockout_starter.render.values import compact, local

_BAR = 30
_MOST_EVENTS = 60


@dataclass
class _Step:
    """An activity, timer or child. Times are in milliseconds."""

    name: str
    scheduled: int
    started: int | None
    ended: int | None = None
    status: str = "running"
    attempts: int = 1


def draw(
    run: RunInfo, history: Sequence[Event], now: datetime, columns: int | None, *, all_events: bool
) -> Iterator[str]:
    began = history[0]["time"]
    end = int(now.timestamp() * 1000) if run.is_open else history[-1]["time"]
    status = "stuck" if run.stuck else run.status.replace("_", " ")
    started = local(datetime.fromtimestamp(began / 1000))
    yield f"{run.name} {run.id}: {status}, started {started}, {span((end - began) / 1000)}"
    if note := summary(run):
        yield note
    steps = _steps(history)
    rows = [
        (number, f"+{span((event['time'] - began) / 1000)}", event["type"], fit(_detail(event, steps), 100))
        for number, event in enumerate(history, 1)
    ]
    hidden = 0 if all_events else max(len(rows) - _MOST_EVENTS, 0)
    half = _MOST_EVENTS // 2
    lines = table(("ID", "TIME", "EVENT", "DETAIL"), rows[:half] + rows[half + hidden :], columns)
    if hidden:
        lines.insert(half + 1, f"... {hidden:,} more; --events shows them all")
    yield from ("", *lines)
    if steps:
        bars = [(step.name, _bar(step, began, end), _took(step, end), _outcome(step, run)) for step in steps.values()]
        yield from ("", *table(("STEP", "░ waiting  █ running", "TOOK", "OUTCOME"), bars, columns))


def _steps(history: Sequence[Event]) -> dict[int, _Step]:
    steps: dict[int, _Step] = {}
    for event in history:
        kind, time, step = event["type"], event["time"], steps.get(event.get("seq", 0))
        if kind == "ActivityTaskScheduled":
            steps[event["seq"]] = _Step(event["name"], time, None)
        elif kind == "StartChildWorkflowExecutionInitiated":
            steps[event["seq"]] = _Step(f"child {event['name']}", time, time)
        elif kind == "TimerStarted":
            steps[event["seq"]] = _Step(f"timer {span(event['seconds'])}", time, None)
        elif step and kind == "ActivityTaskStarted":
            step.started, step.attempts = step.started or time, event["attempt"]
        elif step and kind == "MarkerRecorded":  # Its worker did not know the activity, and put it back.
            step.started = None
        elif step and (kind in ENDINGS or "Cancel" in kind):
            step.attempts = event.get("attempt", step.attempts)
            step.ended, step.status = time, "fired" if kind == "TimerFired" else ENDINGS.get(kind, "cancelled")
    return steps


def _bar(step: _Step, began: int, end: int) -> str:
    def cell(time: int) -> int:
        return min((time - began) * _BAR // max(end - began, 1), _BAR - 1)

    first, last = cell(step.scheduled), cell(step.ended or end)
    start = last + 1 if step.started is None else cell(step.started)
    return f"|{' ' * first + '░' * (start - first) + '█' * (last + 1 - start):<{_BAR}}|"


def _took(step: _Step, end: int) -> str:
    return span(((step.ended or end) - (step.started or step.scheduled)) / 1000)


def _outcome(step: _Step, run: RunInfo) -> str:
    status = step.status.replace("_", " ")
    if step.ended is None:
        status = "left open" if not run.is_open else "running" if step.started else "waiting"
    return status + (f", attempt {step.attempts}" if step.attempts > 1 else "")


def _detail(event: Event, steps: dict[int, _Step]) -> str:
    step = steps.get(event.get("seq", 0))
    parts = [step.name if step else event.get("name", "")]
    if step and event["type"] == "MarkerRecorded":
        parts.append(event["name"])
    if "input" in event:
        given = [*map(compact, event["input"]["args"])]
        parts[0] += f"({', '.join(given + [f'{key}={compact(it)}' for key, it in event['input']['kwargs'].items()])})"
    if "worker" in event:
        parts.append(f"on {event['worker']}")
    if "error" in event:
        parts.append(f"{event['error']['type']}: {event['error']['message']}")
    parts += [f"= {compact(event[key])}" for key in ("result", "payload", "value") if key in event]
    return " ".join(filter(None, parts))
