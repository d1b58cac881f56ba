"""Retiring, restarting, quieting and resuming workers."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from fastapi import APIRouter, Request
from fastapi.responses import Response
from pydantic import Field, field_validator

from clockout._cli.fleet_words import why_chosen
from clockout._client.service import Service
from clockout._console import inputs
from clockout._console.api import bulk
from clockout._console.changes import Doing, Plan, change
from clockout._console.replies import Outcome
from clockout._console.state import Console
from clockout._core.errors import ClockoutError, InvalidInput, Refused
from clockout._core.models import ChosenWorker, RunsLeftBehind
from clockout._core.text import counted, first_few, quoted, span
from clockout._core.threads import spawn
from clockout._fleet.selection import Selection

router = APIRouter(tags=["fleet"])

Chooser = Callable[[Selection], list[ChosenWorker]]


class Choice(inputs.WorkerFilters, inputs.Previewed):
    """One of `count`, `to`, `workers` and `all`, and any filters."""

    count: int | Literal["all"] | None = None
    to: int | None = None
    workers: list[str] | None = None
    all: bool = False
    host: str | None = None
    labels: dict[str, str] | None = None

    @field_validator("count", mode="wrap")
    @classmethod
    def _in_our_words(cls, given: Any, validate: Callable[[Any], Any]) -> Any:
        try:
            return validate(given)
        except ValueError:
            raise InvalidInput(f"{quoted(given)} is not a number of workers, or the word all") from None

    def selection(self, service: Service, choose: Chooser) -> Selection:
        """A request cannot filter by `find` or `state`, so with those it names its workers."""
        given = self.model_dump(include={"count", "to", "workers", "all", "task_list", "host", "build", "labels"})
        if self.count == "all":
            given |= {"count": None, "all": True}
        selection = Selection.of(**given)
        if self.workers or not (self.find or self.state):
            return selection
        shown = {it.name for it in service.inspect.workers_in_brief() if self.shows(it)}
        everybody = replace(selection, count=None, to=None, all=True)
        names = [it.name for it in choose(everybody) if it.name in shown]
        wanted = selection.count or len(names) - (selection.to or 0)
        if not 0 < wanted <= len(names):
            raise Refused(f"the filters leave {counted(len(names), 'eligible worker')}; nothing was changed")
        return replace(everybody, all=False, workers=names[:wanted])


class Retirement(Choice):
    timeout: inputs.Duration | None = Field(None, description="Cancel and hand back what still runs after this long.")
    id: str | None = Field(None, description="A repeat with the same id joins the first request.")

    def selection(self, service: Service, choose: Chooser) -> Selection:
        return replace(super().selection(service, choose), timeout=inputs.duration(self.timeout))

    @property
    def deadline_in_words(self) -> str:
        if (seconds := inputs.duration(self.timeout)) is None:
            return "Each finishes its tasks, however long they take."
        return f"Tasks that are still running after {span(seconds)} are handed back."


class Restarting(Retirement):
    batch: int = Field(1, ge=1)


@router.post("/workers/retire", response_model=Outcome)
def retire(request: Request, console: Console, given: Retirement) -> Response:
    """It answers once the request is made. `/requests/{id}` then has its report."""
    service, shutdown = console.service, console.service.shutdown

    def plan(doing: Doing) -> Plan:
        id = given.id or f"shutdown-{doing.id[:10]}"
        if earlier := shutdown.find(id):
            return _joining(id, earlier.follow)
        selection = given.selection(service, shutdown.plan)
        chosen = shutdown.plan(selection)
        what = (
            f"retire {counted(len(chosen), 'worker')} of {len(console.workers()):,}, with {_tasks_of(chosen)} to finish"
        )
        made = _plan(what, chosen, why_chosen, lambda: _followed(id, shutdown.request(selection, id).follow))
        made.details.append(given.deadline_in_words)
        made.warnings = _lists_left(chosen) | _runs_left(shutdown.runs_left_behind(selection))
        return made

    return change(request, given, plan)


@router.post("/workers/restart", response_model=Outcome)
def restart(request: Request, console: Console, given: Restarting) -> Response:
    service, restart = console.service, console.service.restart

    def plan(doing: Doing) -> Plan:
        id = given.id or f"restart-{doing.id[:10]}"
        if earlier := restart.find(id):
            return _joining(id, earlier.follow)
        selection = given.selection(service, restart.plan)
        chosen = restart.plan(selection)
        what = f"restart {counted(len(chosen), 'worker')}, {given.batch} at a time, onto the code on their disks"
        made = _plan(what, chosen, _work_of, lambda: _followed(id, restart.request(selection, given.batch, id).follow))
        made.details.append(given.deadline_in_words)
        return made

    return change(request, given, plan)


@router.post("/workers/{switch}", response_model=Outcome)
def quiet_or_resume(request: Request, console: Console, switch: Literal["quiet", "resume"], given: Choice) -> Response:
    control = console.service.control
    choose = partial(control.plan_switch, switch)

    def plan(_: Doing) -> Plan:
        asked_for = choose(given.selection(console.service, choose))
        quiet = {it.name for it in console.service.inspect.workers_in_brief() if it.state == "quiet"}
        chosen = [it for it in asked_for if (it.name in quiet) == (switch == "resume")]
        why = "is not quiet" if switch == "resume" else "is quiet already"
        left_out = [f"{it.name} {why}" for it in asked_for if it not in chosen]

        def run() -> Outcome:
            names = [it.name for it in chosen]
            if names:
                (control.quiet if switch == "quiet" else control.resume)(Selection.of(workers=names))
            done = f"{'quieted' if switch == 'quiet' else 'resumed'} {counted(len(names), 'worker')}"
            return Outcome(
                f"{done}: {first_few(names)}" if names else done, len(names), bulk.passed_over(left_out, "worker")
            )

        made = _plan(f"{switch} {counted(len(chosen), 'worker')}", chosen, _work_of, run)
        made.details += bulk.passed_over(left_out, "worker", "It leaves out")
        made.warnings = _lists_left(chosen) if switch == "quiet" else {}
        return made

    return change(request, given, plan)


def _plan(
    what: str, chosen: Sequence[ChosenWorker], why: Callable[[ChosenWorker], str], run: Callable[[], Outcome]
) -> Plan:
    """Its confirmation names the workers, so that those which were shown are those which it takes."""
    exactly = {"workers": [it.name for it in chosen], "count": None, "to": None, "all": False}
    lines = [f"{it.name} on {it.host}: {why(it)}" for it in chosen]
    return Plan(what, run, len(chosen), lines, facts=sorted((it.name, it.host) for it in chosen), pin=lambda: exactly)


def _tasks_of(chosen: Sequence[ChosenWorker]) -> str:
    return counted(sum(it.running for it in chosen), "task")


def _work_of(worker: ChosenWorker) -> str:
    return f"{_tasks_of([worker])} to finish" if worker.running else "idle"


def _lists_left(chosen: Sequence[ChosenWorker]) -> dict[str, str]:
    names = [name for it in chosen for name in it.last_of]
    return {f"list {name}": f"Task list {name} is left with no worker, and its tasks will wait." for name in names}


def _runs_left(runs: RunsLeftBehind) -> dict[str, str]:
    if runs.count:
        examples = runs.examples_in_words
        return {
            "runs": f"Only these workers can decide {counted(runs.count, 'open run')}, which will wait: {examples}."
        }
    unchecked = f"There was no time to try {counted(runs.unchecked, 'open run')} on the builds that stay."
    return {"runs": unchecked} if runs.unchecked else {}


def _joining(id: str, follow: Callable[[], Iterator[Any]]) -> Plan:
    def run() -> Outcome:
        return replace(_followed(id, follow), message=f"request {id} has been made already", state="merged")

    return Plan(f"join request {id}, which has been made already", run, is_bound=False)


def _followed(id: str, follow: Callable[[], Iterator[Any]]) -> Outcome:
    """Somebody must see a request to its end, since it may leave no worker to do that."""

    def to_its_end() -> None:
        with contextlib.suppress(ClockoutError):
            for _ in follow():
                pass

    spawn("console request", to_its_end)
    return Outcome(f"made request {id}", state="asked", id=id, page=f"/fleet/requests/{id}")
