"""Putting the console together."""

from collections.abc import Iterable
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from clockout._client.service import Service
from clockout._console import replies, signing_in
from clockout._console.api import fleet as fleet_api
from clockout._console.api import lists as lists_api
from clockout._console.api import new_work as new_work_api
from clockout._console.api import run_actions, run_messages, workers
from clockout._console.api import runs as runs_api
from clockout._console.api import tasks as tasks_api
from clockout._console.guard import Authorise, Guard, is_public
from clockout._console.pages import fleet, lists, new_work, overview, requests, runs, tasks
from clockout._console.pages.rendering import render
from clockout._console.state import State
from clockout._core.errors import ClockoutError
from clockout._core.version import __version__

# How long a call to Redis may take before the console speaks of an outage.
_TIMEOUT = 3


def build(
    url: str | None, *, authorise: Authorise, hosts: Iterable[str], read_only: bool, prefix: str | None = None
) -> ASGIApp:
    app = FastAPI(
        title="Clockout console",
        version=__version__,
        openapi_url="/api/openapi.json",
        docs_url=None,  # These two would load their scripts from the network.
        redoc_url=None,
    )
    app.state.console = State(
        Service(url, prefix=prefix, timeout=_TIMEOUT),
        read_only=read_only,
        signs_in=isinstance(authorise, signing_in.Token),
    )
    for api in (fleet_api, workers, lists_api, tasks_api, new_work_api, runs_api, run_messages, run_actions):
        app.include_router(api.router, prefix="/api")
    for pages in (overview, fleet, requests, lists, tasks, runs, new_work):
        app.include_router(pages.router, include_in_schema=False)
    if isinstance(authorise, signing_in.Token):
        app.include_router(signing_in.router(authorise), include_in_schema=False)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for kind in (ClockoutError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _show_error)
    return Guard(app, authorise, hosts, read_only=read_only)


def _show_error(request: Request, error: Exception) -> Response:
    status, problem = replies.explain(error)
    if replies.is_for_api(request) or request.headers.get("accept") == "application/json":
        return replies.as_json(problem, status)
    if is_public(request):  # A whole page would show a stranger the address of Redis.
        return PlainTextResponse(problem.error, status)
    return render(request, "error.html", status=status, message=problem.error)
