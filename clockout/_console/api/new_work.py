"""Enqueueing a task and starting a run, from a program's JSON or from what somebody typed into a form."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import Response
from pydantic import Field

from clockout._app.calls import Call
from clockout._app.definitions import Activity, Definition, Workflow, definition_of
from clockout._app.published import Published
from clockout._cli.shared import parse_pairs
from clockout._cli.typing_text import typed
from clockout._client.service import Service
from clockout._console import inputs
from clockout._console.changes import Doing, Plan, change
from clockout._console.field_errors import Checks, only_at
from clockout._console.replies import Outcome
from clockout._console.state import Console
from clockout._core.errors import InvalidInput, NotFound, Refused
from clockout._core.models import RunInfo, TaskInfo
from clockout._core.text import first_few, quoted

router = APIRouter()


class NewWork(inputs.Previewed):
    """The options are checked together with the arguments, so that all their errors come at once."""

    name: str
    input: dict[str, Any] = Field({}, description="Its arguments.")
    texts: dict[str, str] = Field({}, description="Arguments as somebody typed them, to be read by its schema.")
    id: str | None = None
    delay: str | None = None
    priority: int | str | None = None
    headers: str | None = Field(None, description="KEY=VALUE, one to a line.")


class Enqueueing(NewWork):
    task_list: str | None = None


class Starting(NewWork):
    decider_list: str | None = None
    tags: str | None = Field(None, description="One to a line.")


@router.post("/tasks", response_model=Outcome, tags=["tasks"])
def enqueue(request: Request, console: Console, given: Enqueueing) -> Response:
    service = console.service

    def plan(doing: Doing) -> Plan:
        call, warnings = _call(service, Activity.named(given.name), given)
        own_id = given.id or doing.id

        def run() -> Outcome:
            if doing.since_cut_off is not None and doing.since_cut_off > call.options.keep_result:
                _refuse_unless_there(service, own_id)
            id, is_new = service.submit.enqueue(call, own_id)
            if is_new or id == doing.id:
                service.control.log("enqueue", f"{call.name}, as {id}", ("task", id))
                return Outcome(f"enqueued {id}", 1, id=id, page=f"/tasks/{id}")
            why = "has that id already" if id == own_id else "is unique, and was waiting already"
            if id != own_id and call.options.unique and call.options.unique.get("debounce"):
                notes = ["That task now has these arguments, and its debounce may put it off."]
            else:
                notes = [
                    "That task keeps its own arguments. While it waits, the sooner time and higher priority count."
                ]
            service.control.log("merged", f"{call.name}, into {id}", ("task", id))
            return Outcome(f"no new task was made: task {id} {why}", 0, notes, "merged", id=id, page=f"/tasks/{id}")

        waiting = TaskInfo(id="", status="queued", task_list=call.options.task_list)
        return Plan(f"enqueue {call.name}", run, warnings=warnings | _doubts(service, given, waiting))

    return change(request, given, plan)


@router.post("/runs", response_model=Outcome, tags=["runs"])
def start(request: Request, console: Console, given: Starting) -> Response:
    service = console.service

    def plan(doing: Doing) -> Plan:
        call, warnings = _call(service, Workflow.named(given.name), given)
        with only_at("id"):
            try:
                if doing.since_cut_off is None:
                    service.submit.would_join(call)
            except Refused as refusal:
                raise InvalidInput(str(refusal)) from None

        def run() -> Outcome:
            id = service.submit.start(call, doing.id).id
            service.control.log("start", f"{call.name}, as {id}", ("run", id))
            return Outcome(f"started {id}", 1, id=id, page=f"/runs/{id}")

        waiting = RunInfo(id="", status="running", decider_list=call.options.decider_list)
        return Plan(f"start a run of {call.name}", run, warnings=warnings | _doubts(service, given, waiting))

    return change(request, given, plan)


def _call(
    service: Service, named: Activity[..., Any] | Workflow[..., Any], given: NewWork
) -> tuple[Call, dict[str, str]]:
    """The checked call, and any warnings about its arguments."""
    checks = Checks()
    own = given.model_dump(exclude={"name", "input", "texts", *inputs.Previewed.model_fields}, exclude_none=True)
    for option, text in own.items():
        with checks.at(option):
            named = named.options(**{option: _READERS.get(option, str)(text)})
    target: Definition | None = None
    with checks.at("name"):
        target = service.submit.resolve(definition_of(named))
    arguments = _arguments(target.published, given, checks) if target and target.published else {}
    checks.finish()
    assert target
    warnings = {}
    for key in given.texts:
        if target.published and (unknown := target.published.unknown_fields(arguments[key], (key,))):
            warnings[f"texts.{key}"] = f"Its type has no field {first_few(unknown)}, which would be ignored."
    return target.prepare((), arguments), warnings


def _arguments(published: Published, given: NewWork, checks: Checks) -> dict[str, Any]:
    arguments = dict(given.input)
    for key, text in given.texts.items():
        with checks.at(f"texts.{key}"):
            arguments[key] = typed(published, key, text)
    with contextlib.suppress(InvalidInput):
        published.that_takes((), arguments)
        return arguments
    for key, why in published.misfits(arguments).items():
        with checks.at(f"input.{key}" if key in given.input else f"texts.{key}"):
            raise InvalidInput(why)
    return arguments


def _whole_number(text: int | str) -> int:
    try:
        return int(text)
    except ValueError:
        raise InvalidInput(f"{quoted(text)} is not a whole number") from None


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


_READERS: Mapping[str, Callable[[Any], Any]] = {
    "delay": inputs.duration,
    "priority": _whole_number,
    "headers": lambda text: parse_pairs("header", _lines(text)),
    "tags": _lines,
}


def _doubts(service: Service, given: NewWork, waiting: TaskInfo | RunInfo) -> dict[str, str]:
    found = {}
    if why := service.inspect.why_unserved(waiting):
        found["task_list" if isinstance(waiting, TaskInfo) else "decider_list"] = f"It would wait, since {why}."
    with contextlib.suppress(NotFound):
        if given.id and isinstance(holder := service.inspect.read(given.id), RunInfo) and not holder.is_open:
            status = holder.status.replace("_", " ")
            found["id"] = f"A {status} run of {holder.name} has that id, and would become its earlier history."
    return found


def _refuse_unless_there(service: Service, id: str) -> None:
    """An earlier try's task could have run and expired by now, and then its id would not stop a second."""
    try:
        service.inspect.read(id)
    except NotFound:
        raise Refused("its task would no longer be kept, so that cannot be told") from None
