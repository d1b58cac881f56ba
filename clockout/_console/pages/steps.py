"""Which of a run's steps its page shows, and in what order."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
from pydantic import Field

from clockout._cli import steps
from clockout._cli.steps import Group, Order
from clockout._console import inputs
from clockout._console.masking import masked, masked_text
from clockout._console.pages.rendering import PAGE
from clockout._console.state import State
from clockout._results.steps import Step
from clockout._results.timeline import Timeline
from clockout._values.envelopes import MARK


class StepView(inputs.Input):
    """With none of these, the steps of a long history are folded."""

    step: str | None = None
    state: str | None = None
    # Some of a step's arguments, or of its error.
    text: str | None = None
    sort: Order | None = None
    offset: int = Field(0, ge=0)


class Row(NamedTuple):
    figures: Group
    # Unless it stands for several. Its arguments are masked.
    step: Step | None = None
    arguments: str = ""
    remarks: str = ""


class Table(NamedTuple):
    rows: list[Row]
    offset: int
    total: int
    # Of all the steps.
    names: list[str]
    # How many have each state, of those that the other filters choose.
    states: dict[str, int]


def unfiltered(timeline: Timeline) -> list[Step | Group]:
    found = timeline.steps.values()
    return steps.folded(found, timeline.end) if len(found) > steps.MOST_UNFOLDED else [*found]


def table_of(console: State, timeline: Timeline, whole: Sequence[Step | Group], view: StepView) -> Table:
    """`whole` is what is `unfiltered`."""
    chosen: Iterable[Step] = timeline.steps.values()
    names = sorted({it.group for it in chosen})
    if view.step:
        chosen = [it for it in chosen if it.group == view.step]
    if text := (view.text or "").strip().lower():
        chosen = _with_text(text, chosen)
    states = Counter([it.state for it in chosen])
    if view.state:
        chosen = [it for it in chosen if it.state == view.state]
    if view.sort:
        chosen = steps.in_order(chosen, view.sort, timeline.end)
    rows = [*chosen] if view.step or view.state or text or view.sort else whole
    offset = view.offset if view.offset < len(rows) else max(len(rows) - 1, 0) // PAGE * PAGE
    page = rows[offset : offset + PAGE]
    singles, views = [it for it in page if isinstance(it, Step)], console.service.inspect.run_views
    key = "steps", timeline, tuple(it.seq for it in singles)
    found = console.read(key, lambda: views.looked_at(timeline, singles))
    shown = [Row(it) if isinstance(it, Group) else _row(found[it.seq], timeline.end) for it in page]
    return Table(shown, offset, len(rows), names, dict(sorted(states.items())))


def _row(step: Step, now: int) -> Row:
    return Row(steps.as_group([step], now), step, steps.arguments(step.command, masked), steps.remarks(step))


def _with_text(text: str, among: Iterable[Step]) -> list[Step]:
    """Only what a page would show is searched, so that a search gives no secret away.

    Making that is slow, so a step is passed over if its stored arguments lack one of the text's words.
    """
    words = [it.encode() for it in re.findall("[a-z]+|[0-9]+", text)]

    def in_arguments(step: Step) -> bool:
        if not step.searched:
            stored = msgspec.json.encode(step.command.get("input")).lower()
            if MARK.encode() not in stored and not all(map(stored.__contains__, words)):
                return False
            step.searched = masked_text(steps.arguments(step.command, masked)).lower()
        return text in step.searched

    def in_error(step: Step) -> bool:
        error = steps.error_of(step)
        return text in error.lower() and text in masked_text(error).lower()

    return [it for it in among if in_arguments(it) or (it.error and in_error(it))]
