"""The page of the workers, with the autoscaler's decisions and the last shutdowns and restarts."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from fastapi.responses import Response
from pydantic import Field

from clockout._client.inspect import Inspect
from clockout._console import inputs
from clockout._console.pages.rendering import PAGE, render
from clockout._console.state import Console
from clockout._core.models import RunInfo, WorkerInfo
from clockout._fleet.outcomes import Outcome

router = APIRouter()

_RECENT = 6
# A page ends early once its workers have this many tasks, each of which must be read and drawn.
_MOST_TASKS = 500


class _View(inputs.WorkerFilters):
    offset: int = Field(0, ge=0)


@router.get("/fleet")
def fleet(request: Request, console: Console, view: Annotated[_View, Query()]) -> Response:
    service, everybody = console.service, console.workers()
    matching = sorted(filter(view.shows, everybody), key=lambda it: (it.host, it.name))
    page = console.read(view.key, lambda: service.inspect.describe_tasks(_page_of(matching[view.offset :])))
    return render(
        request,
        "fleet.html",
        view=view,
        everybody=everybody,
        matching=len(matching),
        workers=page,
        builds=Counter(it.build for it in everybody).most_common(),
        task_lists=sorted({name for it in everybody for name in it.task_lists}),
        decisions=console.read("decisions", service.inspect.scaling_decisions)[::-1][:_RECENT],
        requests=console.read("requests", lambda: _last_requests(service.inspect)),
    )


def _last_requests(inspect: Inspect) -> list[tuple[RunInfo, dict[str, Any], Outcome]]:
    return [(run, asked, inspect.outcome_of(run)) for run, asked in inspect.last_requests()[:_RECENT]]


def _page_of(workers: Sequence[WorkerInfo]) -> list[WorkerInfo]:
    page, tasks = [], 0
    for worker in workers[:PAGE]:
        if tasks < _MOST_TASKS:
            page.append(worker)
            tasks += worker.running
    return page
