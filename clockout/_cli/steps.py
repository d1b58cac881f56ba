"""Choosing, sorting and folding a run's steps, and putting them and its events into words."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from clockout._cli.values import compact
from clockout._core.models import RunInfo
from clockout._core.text import counted, span
from clockout._results.steps import Step
from clockout._runs.events import MAP, Event, closed_as
from clockout._values import envelopes
from clockout._values.notes import json_form

# With more steps than this, a timeline is folded.
MOST_UNFOLDED = 30

Order = Literal["start", "wait", "run", "attempts"]


class Group(NamedTuple):
    """Steps of one name and state. Its figures are the highest that any of them has."""

    name: str
    state: str
    size: int
    scheduled: int
    ended: int | None
    waited: int | None
    ran: int | None
    attempts: int
    # When any of them ran.
    spans: list[tuple[int, int]]


def as_group(steps: Sequence[Step], now: int) -> Group:
    """Of one step, it has that step's figures."""
    first = steps[0]
    ended = first.ended and max([it.ended or 0 for it in steps])
    spans = sorted([pair for it in steps for pair in it.spans(now)])
    return Group(
        first.group if steps[1:2] else first.name,
        first.state,
        len(steps),
        first.scheduled,
        ended,
        _highest([it.waited(now) for it in steps]),
        _highest([it.ran(now) for it in steps]),
        max([it.attempt_count for it in steps]),
        _joined(spans, too_short=((ended or now) - first.scheduled) / 200),
    )


def _highest(figures: list[int | None]) -> int | None:
    return max([it for it in figures if it is not None], default=None)


def _joined(spans: list[tuple[int, int]], *, too_short: float) -> list[tuple[int, int]]:
    """A gap that is too short to draw is left out."""
    joined = spans[:1]
    for since, until in spans:
        if since - joined[-1][1] > too_short:
            joined.append((since, until))
        elif until > joined[-1][1]:
            joined[-1] = joined[-1][0], until
    return joined


def folded(steps: Iterable[Step], now: int) -> list[Step | Group]:
    """Those of one name and state become one, and so do all timers of a state."""
    groups = defaultdict[tuple[str, str], list[Step]](list)
    for step in steps:
        groups[step.group, step.state].append(step)
    return [found[0] if len(found) == 1 else as_group(found, now) for found in groups.values()]


def in_order(steps: Iterable[Step], order: Order, now: int) -> list[Step]:
    """The earliest to start first, or else the highest figure. Those that have none come last."""
    keys: dict[Order, Callable[[Step], float]] = {
        "start": lambda it: it.attempts[0].started if it.attempts else it.started or now + it.scheduled,
        "wait": lambda it: _falling(it.waited(now)),
        "run": lambda it: _falling(it.ran(now)),
        "attempts": lambda it: -it.attempt_count,
    }
    return sorted(steps, key=keys[order])


def _falling(figure: int | None) -> int:
    return 1 if figure is None else -figure


def took(milliseconds: int | None) -> str:
    return "-" if milliseconds is None else span(milliseconds / 1000)


def _as_it_is(values: Any) -> Any:
    return values


def arguments(command: Event, masked: Callable[[Any], Any] = _as_it_is) -> str:
    """As they would be written in a call."""
    given = command.get("input")
    if not given or command["type"] == MAP:
        return ""
    if envelopes.token_in(given):
        return envelopes.in_words(given)
    by_place = masked([*map(json_form, given["args"])])
    by_name = masked({name: json_form(it) for name, it in given["kwargs"].items()})
    return ", ".join([*map(compact, by_place), *(f"{name}={compact(it)}" for name, it in by_name.items())])


def error_of(step: Step) -> str:
    return f"{step.error['type']}: {step.error['message']}" if step.error else ""


def remarks(step: Step) -> str:
    """All that its name, its state, its figures and its error leave out."""
    failed = f"{step.failed:,} failed" if step.failed and step.ended else ""
    earlier = [it.outcome for it in step.attempts if it.outcome in ("handed_back", "lost", "postponed", "split")]
    put_back = [f"{it.replace('_', ' ')} {_times(earlier.count(it))}" for it in dict.fromkeys(earlier)]
    untimed = step.attempt_count - len(step.attempts) if step.attempts else 0
    rough = f"{counted(untimed, 'attempt')} not timed" if untimed else ""
    return "; ".join(filter(None, [step.note, failed, step.worker and f"on {step.worker}", *put_back, rough]))


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"


def detail(event: Event, steps: Mapping[int, Step]) -> str:
    step = steps.get(event.get("seq", 0))
    parts = [step.name if step else event.get("name", "")]
    if step and event["type"] == "MarkerRecorded":
        parts.append(event["name"])
    if "item" in event:
        parts.append(f"at item {event['item']:,}")
    if event["type"] == MAP:
        parts.append(f"with a window of {event['concurrency']:,}")
    elif "input" in event:
        parts[0] += f"({arguments(event)})"
    if "worker" in event:
        parts.append(f"on {event['worker']}")
    if "error" in event:
        parts.append(f"{event['error']['type']}: {event['error']['message']}")
    parts += [f"= {compact(json_form(event[key]))}" for key in ("result", "payload", "value") if key in event]
    return " ".join(filter(None, parts))


def ended_run(id: str, history: Sequence[Event]) -> RunInfo:
    """For an earlier history, whose last event says all that is left to say."""
    status: Any = closed_as(history[-1]) or "ended"
    return RunInfo(id=id, status=status, name=history[0]["name"], error=history[-1].get("error"))
