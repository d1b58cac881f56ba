"""Finding runs."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Query
from fastapi.responses import Response

from clockout._console import inputs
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


def found(console: State, page: inputs.RunPage) -> Runs:
    def read() -> Runs:
        listed = console.service.inspect.runs(page.selection(console.service), limit=page.limit + 1, before=page.before)
        more = str(listed[page.limit - 1].cursor.shown) if listed[page.limit :] else None
        return Runs([it.run for it in listed[: page.limit]], more)

    return console.read(page.key, read)


@router.get("/runs", response_model=Runs)
def runs(console: Console, page: Annotated[inputs.RunPage, Query()]) -> Response:
    return as_json(found(console, page))


@router.get("/runs/{id}", response_model=Description)
def run(console: Console, id: str) -> Response:
    return as_json(console.service.inspect.describe(id))


@router.get("/runs/{id}/history", response_model=list[dict[str, Any]])
def history(
    console: Console, id: str, after: int = 0, limit: Annotated[int, Query(le=10_000)] = 1000, earlier: int = 0
) -> Response:
    page = console.service.inspect.history(check_id(id), earlier=earlier, after=after, limit=limit)
    return as_json(events.exported(page, after))
