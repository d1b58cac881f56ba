"""The page that follows a shutdown or a restart."""

from collections.abc import Sequence
from typing import NamedTuple

from fastapi import APIRouter, Request
from fastapi.responses import Response

from clockout._cli.fleet_words import order_status, outcome_of, turn_status
from clockout._client.service import Service
from clockout._console.pages.rendering import render
from clockout._console.state import Console, State
from clockout._core.errors import NotFound
from clockout._core.models import RunInfo, WorkerInfo
from clockout._core.reports import RestartedWorker, ShutdownReport, WorkerReport
from clockout._fleet.outcomes import Outcome
from clockout._fleet.restart.asking import Turn, TurnState
from clockout._fleet.shutdown.asking import Order

router = APIRouter()


class _Row(NamedTuple):
    report: WorkerReport | RestartedWorker
    outcome: str
    # What it is doing now, in words.
    status: str
    # The worker, while it has tasks to finish.
    busy: WorkerInfo | None
    is_over: bool


@router.get("/fleet/requests/{id}")
def progress(request: Request, console: Console, id: str) -> Response:
    run, outcome = console.read(("request", id), lambda: _find(console.service, id))
    busy = console.read(("busy in request", id), lambda: _still_busy(console, outcome))
    workers: Sequence[WorkerReport | RestartedWorker] = outcome.report.workers
    rows = [_row(part, worker, busy) for part, worker in zip(outcome.parts, workers, strict=True)]
    template = "shutdown.html" if isinstance(outcome.report, ShutdownReport) else "restart.html"
    return render(request, template, run=run, outcome=outcome, rows=rows)


def _find(service: Service, id: str) -> tuple[RunInfo, Outcome]:
    run = service.inspect.read(id)
    if isinstance(run, RunInfo) and (service.shutdown.find(id) or service.restart.find(id)):
        return run, service.inspect.outcome_of(run)
    if why := (run.error or {}).get("message"):
        raise NotFound(f"request {id} chose no workers: {why}")
    raise NotFound(f"{id} is no shutdown or restart that is still kept")


def _still_busy(console: State, outcome: Outcome) -> dict[str, WorkerInfo]:
    """The workers that are draining and have tasks to finish, by incarnation."""
    draining = {it.worker.incarnation for it in outcome.parts if _is_draining(it)}
    workers = [it for it in console.workers() if it.incarnation in draining and (it.tasks or it.sessions)]
    return {it.incarnation: it for it in console.service.inspect.describe_tasks(workers)}


def _is_draining(part: Order | Turn) -> bool:
    return not part.is_over if isinstance(part, Order) else part.state is TurnState.DRAINING


def _row(part: Order | Turn, worker: WorkerReport | RestartedWorker, still_busy: dict[str, WorkerInfo]) -> _Row:
    busy = still_busy.get(part.worker.incarnation) if _is_draining(part) else None
    if isinstance(part, Turn):
        return _Row(worker, worker.outcome, turn_status(part, busy), busy, worker.outcome != "pending")
    assert isinstance(worker, WorkerReport)
    return _Row(worker, outcome_of(worker), order_status(part, busy), busy, part.is_over)
