"""Finding tasks; and retrying, cancelling and deleting them."""

import dataclasses
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request
from fastapi.responses import Response
from pydantic import Field

from clockout._console import inputs
from clockout._console.api import bulk
from clockout._console.changes import Doing, Plan, change
from clockout._console.readings import Tell
from clockout._console.replies import Outcome, as_json
from clockout._console.state import Console
from clockout._core.errors import InvalidInput, Refused
from clockout._core.models import Description, TaskGroup, TaskInfo
from clockout._core.text import counted
from clockout._incidents.task_actions import ONLY_ASKED, Action, ManyTasks

router = APIRouter(tags=["tasks"])


class TaskChoice(inputs.TaskFilters, inputs.Counted):
    """Either `ids`, or `all` and any filters."""

    ids: list[str] = Field([])
    all: bool = False
    at_most: int | None = Field(None, description="Refuse if more than this many match.")


@router.get("/tasks", response_model=list[TaskInfo] | list[TaskGroup])
def tasks(console: Console, page: Annotated[inputs.TaskPage, Query()]) -> Response:
    def search(tell: Tell) -> list[TaskInfo] | list[TaskGroup]:
        incidents, wanted = console.service.incidents, page.selection(console.service)
        if page.group_by:
            return incidents.groups(wanted, page.group_by, tell)[page.offset :][: page.limit]
        return incidents.find(wanted, limit=page.limit, offset=page.offset, on_search=tell)

    return as_json(console.search(page.key, search).whole())


@router.get("/tasks/{id}", response_model=Description)
def task(console: Console, id: str) -> Response:
    return as_json(console.service.inspect.describe(id))


@router.get("/tasks/{id}/stack", response_model=Outcome)
def stack(console: Console, id: str) -> Response:
    return as_json(Outcome("where its code is", text=console.service.incidents.stack(id)))


@router.post("/tasks/{verb}", response_model=Outcome)
def act_on_tasks(
    request: Request, console: Console, verb: Literal["retry", "cancel", "force", "delete"], given: TaskChoice
) -> Response:
    """`force` cancels by force."""

    def plan(doing: Doing) -> Plan:
        service = console.service
        wanted = given.selection(service)
        if bool(given.ids) == given.all or (given.ids and any(dataclasses.astuple(wanted))):
            raise InvalidInput("give either ids, or all and any filters")
        if given.preview:
            many = service.incidents.saved_plan(Action(verb), given.preview)
        elif given.ids:
            many = service.incidents.plan_for(Action(verb), given.ids, passes_over=True)
        else:
            many = service.incidents.plan(Action(verb), wanted, doing.tell)
        if given.at_most is not None and many.count > given.at_most and not given.dry_run:
            raise Refused(f"{many.count:,} match now, and not {given.at_most:,}, so nothing was changed; look again")
        notes = [*many.consequences, *bulk.passed_over(many.left_out, "task", "It leaves out")]
        return Plan(
            many.in_words,
            lambda: _run(doing, many),
            many.count,
            notes,
            pin=lambda: {"preview": many.save()},
            may_be_repeated=bool(given.preview),
        )

    return change(request, given, plan)


def _run(doing: Doing, many: ManyTasks) -> Outcome:
    was_stopped = bulk.run_until_stopped(doing, many.count, many.run)
    notes = [ONLY_ASKED] if many.asked else []
    notes += bulk.passed_over(many.left_out, "task")
    if (passed_over := many.reached - many.done) and doing.since_cut_off is None:
        notes.append(f"Passed over {counted(passed_over, 'task')}: {many.why_passed_over}.")
    if was_stopped:
        notes.append(bulk.rest_in_words(many.count - many.reached, "task"))
    return Outcome(
        many.outcome_in_words, many.done, notes, "stopped" if was_stopped else "asked" if many.asked else "done"
    )
