"""The page that lists runs, and the page of one run, with its timeline."""

import json
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Annotated, Any
from weakref import WeakValueDictionary

from fastapi import APIRouter, Query, Request
from fastapi.responses import Response
from pydantic import Field

from clockout._cli import steps
from clockout._cli.steps import Group
from clockout._console import inputs
from clockout._console.api.runs import search
from clockout._console.masking import masked
from clockout._console.pages.rendering import PAGE, render
from clockout._console.pages.steps import StepView, table_of, unfiltered
from clockout._console.pages.tasks import find
from clockout._console.state import Console, State
from clockout._core.models import RUN_STATUSES, Description, RunInfo
from clockout._core.text import shorten
from clockout._results.steps import Step
from clockout._results.timeline import MOST_LOOKED_UP, Timeline
from clockout._runs.events import Event

router = APIRouter()

_MOST_OF_AN_EVENT = 10_000  # Characters.


class _View(StepView):
    earlier: int = Field(0, ge=0)
    # The events after this one. By default, those around `event`, which is shown whole; or else the last.
    after: int | None = Field(None, ge=0)
    event: int | None = Field(None, ge=1)


@dataclass(frozen=True)
class _History:
    about: Description
    timeline: Timeline
    unfiltered: list[Step | Group]
    # Why its `input` and its `result` are not shown, if they are not.
    withheld: dict[str, str | None]


# A history stays here for as long as a reading holds it, so that the next reading need fetch only the new events.
_histories = WeakValueDictionary[Hashable, _History]()


@router.get("/runs")
def runs(request: Request, console: Console, view: Annotated[inputs.RunPage, Query()]) -> Response:
    wanted, reading = view.selection(console.service), search(console, view)
    page = reading.whole() if reading.is_whole or wanted.is_indexed else None
    total = None if page is None else _count(console, view) if page.next or view.before else len(page.runs)
    statuses = ("stuck", *RUN_STATUSES)
    return render(request, "runs.html", view=view, reading=reading, page=page, total=total, statuses=statuses)


def _count(console: State, view: inputs.RunPage) -> int | None:
    """None while they are being counted."""
    service, key = console.service, view.model_copy(update={"before": None}).key
    count = console.search((key, "count"), lambda tell: service.inspect.count_runs(view.selection(service), tell))
    return count.whole() if count.is_whole else None


@router.get("/runs/{id}")
def run(request: Request, console: Console, id: str, view: Annotated[_View, Query()]) -> Response:
    inspect = console.service.inspect
    info = console.read(("run", id), lambda: inspect.read(id))
    if not isinstance(info, RunInfo):
        return find(request, console, id)
    history = console.read(("history", id, view.earlier), lambda: _history(console, id, view.earlier))
    timeline = history.timeline
    after = _first_shown(view, timeline.length)
    events = console.read(
        ("events", id, view.earlier, after, timeline.run_key, timeline.length),
        lambda: inspect.history(id, earlier=view.earlier, after=after, limit=min(PAGE, timeline.length - after)),
    )
    return render(
        request,
        "run.html",
        view=view,
        info=info,
        run=history.about,
        withheld=history.withheld,
        run_key=console.read(("run key", id), lambda: console.service.control.pin_run(id)[1]),
        stream=None if view.earlier else console.stream(id),
        timeline=timeline,
        table=table_of(console, timeline, history.unfiltered, view),
        most_looked_up=MOST_LOOKED_UP,
        after=after,
        events=[_row(number, event, timeline) for number, event in enumerate(events, after + 1)],
    )


def _history(console: State, id: str, earlier: int) -> _History:
    inspect, key = console.service.inspect, (console, id, earlier)
    views, known = inspect.run_views, _histories.get(key)
    about = None if earlier else inspect.describe(id, most=0)
    timeline = views.timeline(id, earlier, known.timeline if known else None)
    rows = known.unfiltered if known and known.timeline is timeline else unfiltered(timeline)
    values = {"input": timeline.first["input"], "result": timeline.last.get("result")}
    withheld = {name: views.why_withheld(it) for name, it in values.items()}
    made = _histories[key] = _History(about or views.describe_ended(timeline), timeline, rows, withheld)
    return made


def _first_shown(view: _View, length: int) -> int:
    """How many events come before it."""
    after = view.after if view.after is not None else max(view.event - 6, 0) if view.event else length
    return after if after < length else max(length - PAGE, 0)


def _row(number: int, event: Event, timeline: Timeline) -> dict[str, Any]:
    safe = masked(event)
    detail = shorten(steps.detail(safe, timeline.steps), 200)
    return {"number": number, "event": safe, "detail": detail, "text": _start_of_json(safe)}


def _start_of_json(value: Any) -> str:
    """Indenting is slow, so the part that would be cut off is never made."""
    text = ""
    for piece in json.JSONEncoder(indent=2, ensure_ascii=False).iterencode(value):
        text += piece
        if len(text) > _MOST_OF_AN_EVENT:
            return text[:_MOST_OF_AN_EVENT] + "\N{HORIZONTAL ELLIPSIS}"
    return text
