"""Cancelling, terminating, resetting and deleting one run, or many."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal

from fastapi import APIRouter, Request
from fastapi.responses import Response
from pydantic import Field

from clockout._cli.typing_text import parse_place
from clockout._client.service import Service
from clockout._console import inputs
from clockout._console.api import bulk
from clockout._console.changes import Doing, Plan, change
from clockout._console.field_errors import BadFields, only_at
from clockout._console.replies import Outcome
from clockout._console.state import Console
from clockout._core.errors import InvalidInput, Refused
from clockout._core.models import RunInfo
from clockout._core.text import counted
from clockout._incidents.many_runs import ManyRuns
from clockout._runs.events import tally
from clockout._runs.replay.rewinding import check_place

router = APIRouter(tags=["runs"])

Verb = Literal["cancel", "terminate", "reset", "delete"]

_CONSEQUENCES = {
    "cancel": "A run's code gets to clean up, unless it is stuck.",
    "terminate": "A run closes at once, with no clean-up.",
    "delete": "A run's histories, values and stream go with it, and cannot be had back.",
}
_DONE = {"cancel": "asked {} to stop", "terminate": "terminated {}", "reset": "reset {}", "delete": "deleted {}"}


class Termination(inputs.Previewed):
    reason: str = ""


class Rewinding(inputs.Previewed):
    to: int | str | None = Field(None, description="An event's number, start, last-decision, last-failure or build:ID.")

    def place(self) -> int | str:
        if self.to is None:
            raise BadFields({"to": "say where to go back to"})
        with only_at("to"):
            check_place(to := parse_place(self.to.strip()) if isinstance(self.to, str) else self.to)
        return to


class Many(inputs.RunFilters, inputs.Counted, Rewinding):
    """Either `ids`, or `all` and any filters. Only a reset has a `to`."""

    ids: list[str] = Field([])
    all: bool = False


@router.post("/runs/{id}/cancel", response_model=Outcome)
def cancel(request: Request, console: Console, id: str, given: inputs.Previewed) -> Response:
    service = console.service

    def plan(_: Doing) -> Plan:
        found, key = _open_run(service, "cancel", id)

        def run() -> Outcome:
            service.control.cancel(id, key)
            service.control.log("cancel", id, ("run", id))
            if found.stuck and not service.inspect.read(id, key).is_open:
                return Outcome(f"cancelled {id}, with no clean-up", 1)
            return Outcome(f"asked {id} to stop", 1, state="asked")

        how = "It is stuck, so it closes with no clean-up." if found.stuck else "Its code gets to clean up."
        lines = [how, *_about(service, found)]
        return Plan(f"cancel 1 run of {found.name}", run, 1, lines, facts=[key, found.stuck], subject=("run", id))

    return change(request, given, plan)


@router.post("/runs/{id}/terminate", response_model=Outcome)
def terminate(request: Request, console: Console, id: str, given: Termination) -> Response:
    service = console.service

    def plan(_: Doing) -> Plan:
        found, key = _open_run(service, "terminate", id)

        def run() -> Outcome:
            service.control.terminate(id, given.reason, key)
            service.control.log("terminate", id, ("run", id))
            return Outcome(f"terminated {id}", 1)

        what = f"close 1 run of {found.name} at once, with no clean-up"
        return Plan(what, run, 1, _about(service, found), facts=key, subject=("run", id))

    return change(request, given, plan)


@router.post("/runs/{id}/delete", response_model=Outcome)
def delete(request: Request, console: Console, id: str, given: inputs.Previewed) -> Response:
    service = console.service

    def plan(_: Doing) -> Plan:
        found, key = service.control.pin_run(id)
        if found.is_open:
            raise Refused(f"cannot delete {id}: it is still open. Cancel or terminate it first")

        def run() -> Outcome:
            service.control.delete_run(id, key)
            return Outcome(f"deleted {id}", 1)

        what = f"delete 1 {found.status.replace('_', ' ')} run of {found.name}"
        return Plan(what, run, 1, [*_about(service, found), _CONSEQUENCES["delete"]], facts=[key, str(found.ended)])

    return change(request, given, plan)


@router.post("/runs/{id}/reset", response_model=Outcome)
def reset(request: Request, console: Console, id: str, given: Rewinding) -> Response:
    def plan(_: Doing) -> Plan:
        to = given.place()
        with only_at("to"):
            planned = console.service.control.plan_reset(id, to)

        def run() -> Outcome:
            planned.run(as_shown=given.seen is not None)
            return Outcome(f"reset {id} to before event {planned.report.to}", 1, result=planned.report)

        report = planned.report
        lines = [f"Runs again: {tally(report.runs_again, 20) or 'nothing'}"]
        for heading, work in (("Goes on", report.goes_on), ("Is stopped", report.stops)):
            lines += [f"{heading}: {tally(work, 20)}"] if work else []
        if report.signals or report.updates:
            lines.append(f"Gets again: {counted(report.signals, 'signal')} and {counted(report.updates, 'update')}")
        if not planned.is_of_open_run:
            lines.append("The run has ended, and opens again.")
        return Plan(
            f"rewind {id} to before event {report.to}",
            run,
            details=lines,
            facts=planned.fingerprint,
            pin=lambda: {"to": report.to},
            subject=("run", id),
            result=report,
        )

    return change(request, given, plan)


@router.post("/runs/{verb}", response_model=Outcome)
def act_on_many(request: Request, console: Console, verb: Verb, given: Many) -> Response:
    """With no status, a reset by filter takes only open runs. A run that no longer matches is passed over."""

    def plan(doing: Doing) -> Plan:
        if given.to is not None and verb != "reset":
            raise BadFields({"to": "only a reset goes back to an event"})
        to = given.place() if verb == "reset" else ""
        many = _chosen(console.service, verb, given)
        count, left_out, lines = many.count, many.refusals, []
        if verb != "reset":
            lines.append(_CONSEQUENCES[verb])
        elif not given.preview:
            count, again = many.preview_reset(to, lambda done: doing.tell(done, many.count))
            lines.append(f"Runs again: {tally(again, 20) or 'nothing'}")
            left_out = [*left_out, *many.refusals]
        lines += bulk.passed_over(left_out, "run", "It leaves out")
        works: dict[Verb, Callable[[Callable[[int], object]], int]] = {
            "cancel": many.cancel,
            "terminate": many.terminate,
            "reset": partial(many.reset, to, as_shown=bool(given.preview)),
            "delete": many.delete,
        }
        what = f"{verb} {counted(count, 'run')}" + (f" of {tally(many.by_name)}" if many.by_name else "")
        run = partial(_run_many, doing, verb, many, works[verb])
        return Plan(
            what,
            run,
            count,
            lines,
            pin=lambda: {"preview": many.save(f"{verb} runs {given.to}")},
            may_be_repeated=bool(given.preview),
        )

    return change(request, given, plan)


def _chosen(service: Service, verb: Verb, given: Many) -> ManyRuns:
    control, wanted = service.control, given.selection(service)
    if bool(given.ids) == given.all or (given.ids and given.model_fields_set & inputs.RunFilters.model_fields.keys()):
        raise InvalidInput("give either ids, or all and any filters")
    if verb in ("cancel", "terminate") and "running" not in wanted.statuses:
        raise InvalidInput(f"cannot {verb} runs that have ended")
    if verb != "delete" and given.all:
        wanted = replace(wanted, status=wanted.status or "running")
    if given.preview:
        return control.saved_runs(wanted, f"{verb} runs {given.to}", given.preview)
    if given.ids:
        return control.runs_among(given.ids, are_open=None if verb == "reset" else verb != "delete")
    return control.closed_runs(wanted) if verb == "delete" else control.many_runs(wanted)


def _run_many(doing: Doing, verb: Verb, many: ManyRuns, work: Callable[[Callable[[int], object]], int]) -> Outcome:
    was_stopped = bulk.run_until_stopped(doing, many.count, work)
    runs, notes = counted(many.done, "run"), bulk.passed_over(many.refusals, "run")
    done = _DONE[verb].format(runs)
    if was_stopped:
        return Outcome(done, many.done, [*notes, bulk.rest_in_words(many.count - many.reached, "run")], "stopped")
    return Outcome(done, many.done, notes, "asked" if verb == "cancel" else "done")


def _open_run(service: Service, verb: str, id: str) -> tuple[RunInfo, str]:
    run, key = service.control.pin_run(id)
    if not run.is_open:
        raise Refused(f"cannot {verb} {id}: it has already ended")
    return run, key


def _about(service: Service, run: RunInfo) -> list[str]:
    """Enough to tell it from another run that has had its id."""
    waits_for = service.inspect.describe(run.id).waits_for
    started = [f"It started at {run.since:%Y-%m-%d %H:%M:%S.%f}"[:-3] + " UTC."] if run.since else []
    return [*started, *([f"It waits for {waits_for}."] if waits_for else [])]
