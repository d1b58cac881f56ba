"""The page that lists tasks, and the page of one task."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from fastapi.responses import RedirectResponse, Response

from clockout._cli import task_words
from clockout._console import inputs, replies
from clockout._console.masking import masked
from clockout._console.pages.rendering import render
from clockout._console.readings import Tell
from clockout._console.state import Console
from clockout._core.errors import OutOfReach
from clockout._core.limits import check_id
from clockout._core.models import RunInfo, TaskInfo
from clockout._incidents.finding import Page, page_of
from clockout._incidents.selection import error_filter_for
from clockout._vault.packing import MOST_SHOWN

router = APIRouter()


@router.get("/tasks")
def tasks(request: Request, console: Console, view: Annotated[inputs.TaskPage, Query()]) -> Response:
    """The `view` is what was asked for, and the `status` what that comes to."""
    view = view.model_copy(update={"match": [it for it in view.match if it.strip()]})
    usual = "failed" if view.group_by == "error" else "any" if view.match or view.error else "open"
    service, status = console.service, view.status or usual
    wanted = view.model_copy(update={"status": status}).selection(service)

    def search(tell: Tell) -> Page[Any] | OutOfReach:
        try:
            if view.group_by:
                return page_of(service.incidents.groups(wanted, view.group_by, tell), view.offset, view.limit)
            return service.incidents.find_page(wanted, view.offset, view.limit, tell)
        except OutOfReach as error:
            return error

    def arguments(task: TaskInfo) -> list[tuple[str, str]]:
        """Those that were looked for come first."""
        given, sought = task.input or {}, [key.partition(".")[0] for key in wanted.match]
        return task_words.in_brief({key: given[key] for key in sought if key in given} | given, masked)

    lists, activities = console.read(
        "names", lambda: (service.inspect.list_names(), service.inspect.registered("activity"))
    )
    reading = console.search(("page", view.key), search)
    found = reading.whole() if reading.is_whole else None
    return render(
        request,
        "tasks.html",
        view=view,
        shows=status,
        reading=reading,
        page=None if isinstance(found, OutOfReach) else found,
        out_of_reach=str(found) if isinstance(found, OutOfReach) else None,
        doubts=lambda: service.incidents.doubts(wanted),
        error_of=lambda group: error_filter_for(group.label, wanted.error) if group.label else wanted.error,
        arguments=arguments,
        words=task_words,
        lists=lists,
        activities=activities,
    )


@router.get("/find")
def find(request: Request, console: Console, id: str = "") -> Response:
    kind = "runs" if isinstance(console.service.inspect.read(id.strip()), RunInfo) else "tasks"
    return RedirectResponse(f"{replies.root_of(request)}/{kind}/{id.strip()}", 303)


@router.get("/tasks/{id}")
def task(request: Request, console: Console, id: str) -> Response:
    inspect = console.service.inspect
    about = console.read(("about", id), lambda: inspect.describe(check_id(id)))
    if about.task_list is None:
        return find(request, console, id)
    return render(
        request,
        "task.html",
        task=about,
        input=inspect.named_input(about),
        words=task_words,
        most=MOST_SHOWN,
        stream=console.stream(id),
    )
