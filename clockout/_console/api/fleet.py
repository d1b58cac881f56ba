"""Reading about workers, and the fleet as a whole."""

from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import Response

from clockout._console import changes, inputs
from clockout._console.replies import Outcome, as_json
from clockout._console.state import Console
from clockout._core.errors import NotFound
from clockout._core.models import Finding, LogEntry, Stats, WorkerInfo
from clockout._core.reports import RestartReport, ShutdownReport
from clockout._fleet.autoscale.goal import ScalingDecision

router = APIRouter(tags=["fleet"])


@router.get("/workers", response_model=list[WorkerInfo])
def workers(console: Console) -> Response:
    return as_json(console.read("described", lambda: console.service.inspect.describe_tasks(console.workers())))


@router.get("/requests/{id}", response_model=ShutdownReport | RestartReport)
def report(console: Console, id: str) -> Response:
    """That of a shutdown or a restart, so far."""
    service = console.service
    if service.shutdown.find(id) or service.restart.find(id):
        return as_json(service.inspect.outcome_of(service.control.pin_run(id)[0]).report)
    raise NotFound(f"there is no shutdown or restart with the id {id}")


@router.get("/doctor", response_model=list[Finding])
def doctor(console: Console) -> Response:
    return as_json(console.read("findings", lambda: console.service.inspect.findings(console.workers())))


@router.get("/stats", response_model=list[Stats])
def stats(console: Console, since: str = "1h", task_list: str | None = None, name: str | None = None) -> Response:
    """For each minute, list and activity."""
    return as_json(console.service.statistics.by_minute(inputs.moment(since) or 0, task_list, name))


@router.get("/autoscaling", response_model=list[ScalingDecision])
def autoscaling(console: Console) -> Response:
    return as_json(console.read("decisions", console.service.inspect.scaling_decisions))


@router.get("/log", response_model=list[LogEntry])
def log(console: Console, limit: Annotated[int, Query(ge=1, le=1000)] = 50, before: str | None = None) -> Response:
    return as_json(console.service.inspect.log(limit, before))


@router.get("/actions/{id}", response_model=Outcome)
def outcome(console: Console, id: str) -> Response:
    """That of your change whose Idempotency-Key is this id, for a day."""
    if stored := console.service.control.outcome_of_action(changes.action_id(id)):
        return as_json(changes.stored_outcome(stored))
    raise NotFound("no outcome is on record under that key")
