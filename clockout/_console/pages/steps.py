"""Which of a run's steps its page shows, and in what order."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from pydantic import Field

from clockout._cli import steps
from clockout._cli.steps import Group, Order
from clockout._console import inputs
from clockout._console.masking import masked, masked_text
from clockout._console.pages.rendering import PAGE
from clockout._console.state import State
from clockout._results.steps import Step
from clockout._results.timeline import Timeline


class StepView(inputs.Input):
    """With none of these, the steps of a long history are folded."""

    step: str | None = None
    state: str | None = None
    # Some of a step's arguments, or of its error.
    text: str | None = None
    sort: Order | None = None
    offset: int = Field(0, ge=0)


class Row(NamedTuple):
    step: Step | Group
    # For one step. They are masked.
    arguments: str = ""
    remarks: str = ""


class Table(NamedTuple):
    rows: list[Row]
    offset: int
    total: int
    is_folded: bool
    # Of all the steps.
    names: list[str]
    # How many have each state, of those that the other filters choose.
    states: dict[str, int]


def table_of(console: State, timeline: Timeline, view: StepView) -> Table:
    chosen: Iterable[Step] = timeline.steps.values()
    names = sorted({it.group for it in chosen})
    if view.step:
        chosen = [it for it in chosen if it.group == view.step]
    if text := (view.text or "").strip().lower():
        chosen = [it for it in chosen if _has(text, it, timeline.recorded[it.seq])]
    states = Counter(it.state for it in chosen)
    if view.state:
        chosen = [it for it in chosen if it.state == view.state]
    is_folded = len(timeline.steps) > steps.MOST_UNFOLDED and not (view.step or view.state or text or view.sort)
    if view.sort:
        chosen = steps.in_order(chosen, view.sort, timeline.end)
    rows = steps.folded(chosen) if is_folded else [*chosen]
    offset = view.offset if view.offset < len(rows) else max(len(rows) - 1, 0) // PAGE * PAGE
    page = rows[offset : offset + PAGE]
    singles, views = [it for it in page if isinstance(it, Step)], console.service.inspect.run_views
    key = "steps", timeline, tuple(it.seq for it in singles)
    found = console.read(key, lambda: views.looked_at(timeline, singles))
    shown = [Row(it) if isinstance(it, Group) else _row(found[it.seq]) for it in page]
    return Table(shown, offset, len(rows), is_folded, names, dict(sorted(states.items())))


def _row(step: Step) -> Row:
    return Row(step, steps.arguments(step.command, masked), steps.remarks(step))


def _has(text: str, step: Step, recorded: Step) -> bool:
    """Only what a page would show is searched, so that a search gives no secret away."""
    if recorded.searched is None:
        recorded.searched = masked_text(steps.arguments(step.command, masked)).lower()
    if text in recorded.searched:
        return True
    return bool(step.error) and text in masked_text(steps.error_of(step)).lower()
