"""Finding runs, and talking to one."""

import json
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from fastapi.responses import Response
from pydantic import Field

from clockout._cli.typing_text import parse_payload, parse_place
from clockout._console import inputs
from clockout._console.masking import masked
from clockout._console.readings import Reading, Tell
from clockout._console.replies import Outcome, act, as_json
from clockout._console.state import Console, State
from clockout._core.errors import Refused
from clockout._core.limits import check_id
from clockout._core.models import Description, RunInfo
from clockout._core.text import counted
from clockout._runs import events
from clockout._runs.events import QUERY_TIMEOUT, UPDATE_TIMEOUT
from clockout._values import message_payloads
from clockout._values.notes import json_form

router = APIRouter(tags=["runs"])


@dataclass
class Runs:
    runs: list[RunInfo]
    # Give it as `before`, for the next page.
    next: str | None
    # In words, by the ids of those that are open.
    waits_for: dict[str, str]


class Question(inputs.Input):
    name: str
    payload: str = Field("null", description="JSON, as text.")


class Message(Question):
    id: str | None = Field(None, description="A repeat with the same id takes no effect.")


class Termination(inputs.Previewed):
    reason: str = ""


class Rewinding(inputs.Previewed):
    to: int | str = Field(description="An event's number, start, last-decision, last-failure or build:ID.")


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


@router.get("/runs/{id}/query", response_model=Outcome)
def query(console: Console, id: str, given: Annotated[Question, Query()]) -> Response:
    message = message_payloads.message("query", given.name, parse_payload(given.payload))
    return as_json(_answer(given.name, console.service.control.ask("query", check_id(id), message, QUERY_TIMEOUT)))


@router.post("/runs/{id}/update", response_model=Outcome)
def update(request: Request, console: Console, id: str, given: Message) -> Response:
    message = message_payloads.update(given.name, parse_payload(given.payload), given.id)
    control = console.service.control
    return act(request, lambda _: _answer(given.name, control.ask("update", check_id(id), message, UPDATE_TIMEOUT)))


@router.post("/runs/{id}/signal", response_model=Outcome)
def signal(request: Request, console: Console, id: str, given: Message) -> Response:
    def action(_: object) -> Outcome:
        known = console.service.inspect.signal_names(id)
        console.service.control.signal(id, message_payloads.signal(given.name, parse_payload(given.payload), given.id))
        doubt = f"It may stay unread: this run is known to take only {', '.join(known)}."
        return Outcome(f"sent {given.name}", details=[doubt] if known and given.name not in known else [])

    return act(request, action)


@router.post("/runs/{id}/cancel", response_model=Outcome)
def cancel(request: Request, console: Console, id: str, given: inputs.Previewed) -> Response:
    def action(_: object) -> Outcome:
        run = _run(console, id)
        if given.dry_run:
            how = "It is stuck, so it closes with no clean-up." if run.stuck else "Its code gets to clean up."
            return Outcome(f"cancel 1 run of {run.name}", 1, [how, *_waits(console, id)])
        console.service.control.cancel(id, is_logged=True)
        return Outcome(f"asked {id} to stop", 1)

    return act(request, action, dry_run=given.dry_run)


@router.post("/runs/{id}/terminate", response_model=Outcome)
def terminate(request: Request, console: Console, id: str, given: Termination) -> Response:
    def action(_: object) -> Outcome:
        run = _run(console, id)
        if given.dry_run:
            return Outcome(f"close 1 run of {run.name} at once, with no clean-up", 1, _waits(console, id))
        console.service.control.terminate(id, given.reason, is_logged=True)
        return Outcome(f"terminated {id}", 1)

    return act(request, action, dry_run=given.dry_run)


@router.post("/runs/{id}/reset", response_model=Outcome)
def reset(request: Request, console: Console, id: str, given: Rewinding) -> Response:
    def action(_: object) -> Outcome:
        to = parse_place(given.to) if isinstance(given.to, str) else given.to
        planned = console.service.control.plan_reset(id, to)
        if not given.dry_run:
            planned.run()
            return Outcome(f"reset {id} to before event {planned.report.to}", 1, result=planned.report)
        report = planned.report
        lines = [f"Runs again: {events.tally(report.runs_again, 20) or 'nothing'}"]
        for heading, work in (("Goes on", report.goes_on), ("Is stopped", report.stops)):
            lines += [f"{heading}: {events.tally(work, 20)}"] if work else []
        if report.signals or report.updates:
            lines.append(f"Gets again: {counted(report.signals, 'signal')} and {counted(report.updates, 'update')}")
        return Outcome(f"rewind {id} to before event {report.to}", 1, lines, {"to": report.to}, result=report)

    return act(request, action, dry_run=given.dry_run)


def _run(console: State, id: str) -> RunInfo:
    if not isinstance(run := console.service.inspect.read(id), RunInfo):
        raise Refused(f"{id} is a task, and not a run")
    return run


def _waits(console: State, id: str) -> list[str]:
    waits_for = console.service.inspect.describe(id).waits_for
    return [f"It waits for {waits_for}."] if waits_for else []


def _answer(name: str, stored: Any) -> Outcome:
    result = json_form(stored)
    return Outcome(f"{name} answered", result=result, text=json.dumps(masked(result), indent=2, ensure_ascii=False))
