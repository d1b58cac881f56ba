"""Runs: a list of them, and one with its timeline."""

from datetime import UTC, datetime
from typing import Annotated, Any, NamedTuple

from fastapi import APIRouter, Query, Request
from fastapi.responses import Response
from pydantic import Field

from clockout._cli import steps
from clockout._cli.steps import Step
from clockout._client.service import Service
from clockout._console import inputs
from clockout._console.api.runs import found
from clockout._console.masking import masked
from clockout._console.pages.rendering import PAGE, render
from clockout._console.pages.tasks import find
from clockout._console.state import Console
from clockout._core.models import RUN_STATUSES, RunInfo
from clockout._core.text import shorten
from clockout._runs.events import Event

router = APIRouter()

_MOST_UNFOLDED = 30


class _View(inputs.Input):
    earlier: int = Field(0, ge=0)
    # The events after this one. By default, the last.
    after: int | None = Field(None, ge=0)
    # Only the steps of this name and status, one by one.
    step: str | None = None
    ended: str | None = None
    offset: int = Field(0, ge=0)


class _History(NamedTuple):
    events: list[Event]
    steps: dict[int, Step]
    folded: list[Step]


@router.get("/runs")
def runs(request: Request, console: Console, view: Annotated[inputs.RunPage, Query()]) -> Response:
    service, page = console.service, found(console, view)
    count = console.search((view.key, "count"), lambda _: service.inspect.count_runs(view.selection(service)))
    total = count.whole() if count.is_whole else None
    return render(request, "runs.html", view=view, page=page, total=total, statuses=("stuck", *RUN_STATUSES))


@router.get("/runs/{id}")
def run(request: Request, console: Console, id: str, view: Annotated[_View, Query()]) -> Response:
    inspect = console.service.inspect
    info = console.read(("run", id), lambda: inspect.read(id))
    if not isinstance(info, RunInfo):
        return find(request, console, id)
    about, (_, key) = console.read(
        ("about run", id), lambda: (inspect.describe(id), console.service.control.pin_run(id))
    )
    history = console.read(("history", id, view.earlier), lambda: _history(console.service, id, view.earlier))
    is_live = info.is_open and not view.earlier
    began, last = history.events[0]["time"], history.events[-1]["time"]
    end = max(int(datetime.now(UTC).timestamp() * 1000), last) if is_live else last
    shown = history.folded
    if view.step:
        shown = [it for it in history.steps.values() if it.group == view.step and view.ended in (None, it.status)]
    after = max(len(history.events) - PAGE, 0) if view.after is None else view.after
    page = enumerate(history.events[after : after + PAGE], after + 1)
    return render(
        request,
        "run.html",
        view=view,
        info=info,
        run=about,
        run_key=key,
        is_live=is_live,
        began=began,
        end=end,
        steps=shown[view.offset : view.offset + PAGE],
        step_count=len(shown),
        has_earlier=_has_earlier(history.events),
        after=after,
        event_count=len(history.events),
        events=[_row(number, event, history) for number, event in page],
    )


def _history(service: Service, id: str, earlier: int) -> _History:
    events = service.inspect.history(id, earlier=earlier)
    found = steps.steps_of(events)
    return _History(events, found, steps.folded(found.values()) if len(found) > _MOST_UNFOLDED else [*found.values()])


def _has_earlier(events: list[Event]) -> bool:
    return bool(events[0].get("continued")) or any(it["type"] == "WorkflowExecutionReset" for it in events)


def _row(number: int, event: Event, history: _History) -> dict[str, Any]:
    safe = masked(event)
    return {"number": number, "event": safe, "detail": shorten(steps.detail(safe, history.steps), 200)}
