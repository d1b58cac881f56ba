"""Drawing a run's history."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from clockout._cli.steps import MOST_UNFOLDED, Group, arguments, as_group, detail, error_of, folded, remarks, took
from clockout._cli.values import local
from clockout._core.models import RunInfo
from clockout._core.text import span
from clockout._results.steps import Step, steps_of
from clockout._results.timeline import Timeline
from clockout._runs.events import Event
from clockout_starter.render.progress import summary
from clockout_starter.render.table import fit, table

_BAR = 30
_MOST_EVENTS = 60


def draw(
    run: RunInfo, history: Sequence[Event], timeline: Timeline, columns: int | None, *, all_events: bool
) -> Iterator[str]:
    began, end, steps = timeline.began, timeline.end, timeline.steps
    status = "stuck" if run.stuck else run.status.replace("_", " ")
    started = local(datetime.fromtimestamp(began / 1000))
    yield f"{run.name} {run.id}: {status}, started {started}, {span((end - began) / 1000)}"
    if note := summary(run):
        yield note
    numbered, half = list(enumerate(history, 1)), _MOST_EVENTS // 2
    hidden = 0 if all_events else max(len(history) - _MOST_EVENTS, 0)
    lines = _event_table(numbered[:half] + numbered[half + hidden :], began, steps, columns)
    if hidden:
        lines.insert(half + 1, f"... {hidden:,} more; --events shows them all, and --after {half} --limit 100 a page")
    yield from ("", *lines)
    if steps:
        shown = folded(steps.values(), end) if len(steps) > MOST_UNFOLDED and not all_events else steps.values()
        bars = [_row(step, began, end) for step in shown]
        yield from ("", *table(("STEP", "░ waiting  █ running", "WAITED", "RAN", "STATE", "DETAIL"), bars, columns))


def draw_page(first: Event, page: Sequence[Event], after: int, columns: int | None) -> list[str]:
    return _event_table(list(enumerate(page, after + 1)), first["time"], steps_of(page), columns) if page else []


def _event_table(
    numbered: Sequence[tuple[int, Event]], began: int, steps: Mapping[int, Step], columns: int | None
) -> list[str]:
    rows = [
        (str(number), f"+{span((event['time'] - began) / 1000)}", event["type"], fit(detail(event, steps), 100))
        for number, event in numbered
    ]
    return table(("ID", "TIME", "EVENT", "DETAIL"), rows, columns)


def _row(step: Step | Group, began: int, end: int) -> tuple[str, ...]:
    if isinstance(step, Group):
        group, name, about = step, f"{step.name} ({step.size:,})", ["each figure is the highest"]
    else:
        group, name = as_group([step], end), step.name
        about = [fit(arguments(step.command), 60), fit(error_of(step), 100), remarks(step)]
    state = group.state.replace("_", " ") + (f", {group.attempts} attempts" if group.attempts > 1 else "")
    return name, _bar(group, began, end), took(group.waited), took(group.ran), state, "; ".join(filter(None, about))


def _bar(group: Group, began: int, end: int) -> str:
    def cell(time: int) -> int:
        return min(max(time - began, 0) * _BAR // max(end - began, 1), _BAR - 1)

    cells = [" "] * _BAR
    for mark, spans in (("░", [(group.scheduled, group.ended or end)]), ("█", group.spans)):
        for since, until in spans:
            for at in range(cell(since), cell(until) + 1):
                cells[at] = mark
    return f"|{''.join(cells)}|"
