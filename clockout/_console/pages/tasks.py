"""Tasks: a list of them, one whole, and the form that makes one."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import RedirectResponse, Response

from clockout._console import inputs, replies
from clockout._console.api.tasks import found
from clockout._console.pages.rendering import render
from clockout._console.pages.streams import stream_of
from clockout._console.state import Console
from clockout._core.limits import check_id
from clockout._core.models import RunInfo

router = APIRouter()


@router.get("/tasks")
def tasks(request: Request, console: Console, view: Annotated[inputs.TaskPage, Query()]) -> Response:
    service, reading = console.service, found(console, view)
    wanted = view.selection(service)
    return render(
        request,
        "tasks.html",
        view=view,
        reading=reading,
        statuses=wanted.for_listing(view.group_by).statuses,
        doubts=lambda: service.incidents.doubts(wanted),
        lists=console.lists(),
        activities=console.read("activities", service.inspect.activities),
    )


@router.get("/find")
def find(request: Request, console: Console, id: str = "") -> Response:
    kind = "runs" if isinstance(console.service.inspect.read(id.strip()), RunInfo) else "tasks"
    return RedirectResponse(f"{replies.root_of(request)}/{kind}/{id.strip()}", 303)


@router.get("/tasks/{id}")
def task(request: Request, console: Console, id: str) -> Response:
    about = console.read(("about", id), lambda: console.service.inspect.describe(check_id(id)))
    if about.task_list is None:
        return find(request, console, id)
    return render(request, "task.html", task=about, stream=stream_of(console, id))
