"""Choosing, sorting and folding a run's steps, and putting them and its events into words."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from clockout._cli.values import compact
from clockout._core.models import RunInfo
from clockout._core.text import counted, span
from clockout._results.steps import Step
from clockout._results.timeline import closed_as
from clockout._runs.events import MAP, Event
from clockout._values import envelopes
from clockout._values.notes import json_form

# With more steps than this, a timeline is folded.
MOST_UNFOLDED = 30

Order = Literal["start", "wait", "run", "attempts"]


class Group(NamedTuple):
    """Steps of one name and state. Its figures are the highest that any of them has."""

    name: str
    state: str
    steps: list[Step]

    @property
    def scheduled(self) -> int:
        return self.steps[0].scheduled

    @property
    def ended(self) -> int | None:
        return self.steps[0].ended and max(it.ended or 0 for it in self.steps)

    @property
    def attempt_count(self) -> int:
        return max(it.attempt_count for it in self.steps)

    def spans(self, now: int) -> list[tuple[int, int]]:
        """When any of them ran. A gap that is too short to draw is left out."""
        merged: list[tuple[int, int]] = []
        too_short = ((self.ended or now) - self.scheduled) / 200
        for since, until in sorted(pair for it in self.steps for pair in it.spans(now)):
            if not merged or since - merged[-1][1] > too_short:
                merged.append((since, until))
            elif until > merged[-1][1]:
                merged[-1] = merged[-1][0], until
        return merged

    def ran(self, now: int) -> int | None:
        return _highest(it.ran(now) for it in self.steps)

    def waited(self, now: int) -> int | None:
        return _highest(it.waited(now) for it in self.steps)


def _highest(figures: Iterable[int | None]) -> int | None:
    return max((it for it in figures if it is not None), default=None)


def folded(steps: Iterable[Step]) -> list[Step | Group]:
    """Those of one name and state become one, and so do all timers of a state."""
    groups: dict[tuple[str, str], list[Step]] = {}
    for step in steps:
        groups.setdefault((step.group, step.state), []).append(step)
    return [found[0] if len(found) == 1 else Group(*key, found) for key, found in groups.items()]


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
