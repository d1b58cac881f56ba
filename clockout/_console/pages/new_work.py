"""The forms that enqueue a task and start a run."""

from fastapi import APIRouter, Request
from fastapi.responses import Response

from clockout._app.calls import Kind
from clockout._app.definitions import Activity, Workflow, definition_of
from clockout._console.form_fields import fields_of
from clockout._console.pages.rendering import render
from clockout._console.state import Console, State

router = APIRouter()


@router.get("/enqueue")
def enqueue(request: Request, console: Console, name: str = "") -> Response:
    return _form(request, console, "activity", name)


@router.get("/start")
def start(request: Request, console: Console, name: str = "") -> Response:
    return _form(request, console, "workflow", name)


def _form(request: Request, console: State, kind: Kind, name: str) -> Response:
    service = console.service
    names = console.read(("names", kind), lambda: service.inspect.registered(kind))
    target = None
    if name:
        target = service.submit.resolve(
            definition_of(Activity.named(name) if kind == "activity" else Workflow.named(name))
        )
    fields = fields_of(target.published.schema) if target and target.published else []
    return render(request, "new_work.html", kind=kind, names=names, name=name, target=target, fields=fields)
