"""The activity log."""

from fastapi import APIRouter, Request
from fastapi.responses import Response

from clockout._console.pages.rendering import PAGE, render
from clockout._console.state import Console

router = APIRouter()


@router.get("/log")
def log(request: Request, console: Console, before: str | None = None) -> Response:
    found = console.read(("log", before), lambda: console.service.inspect.log(PAGE + 1, before))
    return render(request, "log.html", entries=found[:PAGE], before=before, has_more=len(found) > PAGE)
