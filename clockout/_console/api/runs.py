"""Finding runs."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Query
from fastapi.responses import Response

from clockout._console import inputs
from clockout._console.readings import Reading, Tell
from clockout._console.replies import as_json
from clockout._console.state import Console, State
from clockout._core.limits import check_id
from clockout._core.models import Description, RunInfo
from clockout._runs import events

router = APIRouter(tags=["runs"])


@dataclass
class Runs:
    runs: list[RunInfo]
    # Give it as `before`, for the next page.
    next: str | None
    # In words, by the ids of those that are open.
    waits_for: dict[str, str]


def search(console: State, page: inputs.RunPage) -> Reading[Runs]:
    def read(tell: Tell) -> Runs:
        inspect, wanted = console.service.inspect, page.selection(console.service)
        listed = inspect.runs(wanted, limit=page.limit + 1, before=page.before, tell=tell)
        more = str(listed[page.limit - 1].cursor.shown) if listed[page.limit :] else None
        runs = [it.run for it in listed[: page.limit]]
        return Runs(runs, more, inspect.run_views.waits_for(runs))

    return console.search(page.key, read)


@router.get("/runs", response_model=Runs)
def runs(console: Console, page: Annotated[inputs.RunPage, Query()]) -> Response:
    return as_json(search(console, page).whole())


@router.get("/runs/{id}", response_model=Description)
def run(console: Console, id: str) -> Response:
    return as_json(console.service.inspect.describe(id))


@router.get("/runs/{id}/history", response_model=list[dict[str, Any]])
def history(
    console: Console, id: str, after: int = 0, limit: Annotated[int, Query(le=10_000)] = 1000, earlier: int = 0
) -> Response:
    page = console.service.inspect.history(check_id(id), earlier=earlier, after=after, limit=limit)
    return as_json(events.exported(page, after))
