"""Task lists and schedules. Their names can be any text, so they go in the body."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request
from fastapi.responses import Response

from clockout._client.service import Service
from clockout._console import inputs
from clockout._console.api import bulk
from clockout._console.changes import Doing, Plan, change
from clockout._console.replies import Outcome, as_json
from clockout._console.state import Console
from clockout._core.errors import Refused
from clockout._core.models import ScheduleInfo, TaskListInfo
from clockout._core.text import counted

router = APIRouter(tags=["lists and schedules"])


class Named(inputs.Previewed):
    name: inputs.Name


class Purging(Named, inputs.Counted):
    pass


@router.get("/lists", response_model=list[TaskListInfo])
def lists(console: Console) -> Response:
    return as_json(console.lists())


@router.post("/lists/purge", response_model=Outcome)
def purge(request: Request, console: Console, given: Purging) -> Response:
    def plan(doing: Doing) -> Plan:
        task_list = console.service.control.task_list(given.name)
        purge = task_list.saved_purge(given.preview) if given.preview else task_list.plan_purge()

        def run() -> Outcome:
            was_stopped = bulk.run_until_stopped(doing, purge.count, purge.run)
            done, left = f"cancelled {counted(purge.done, 'task')} on {given.name}", purge.count - purge.done
            if was_stopped:
                return Outcome(done, purge.done, [bulk.rest_in_words(left, "task")], "stopped")
            notes = [f"Passed over {counted(left, 'task')} that had started or ended meanwhile."] if left else []
            return Outcome(done, purge.done, notes)

        notes = ["Tasks that are running, or arrive from now on, are left alone."]
        notes += ["A run that waits for a cancelled task gets an error, and may fail."]
        what = f"cancel {counted(purge.count, 'waiting task')} on {given.name}"
        return Plan(
            what,
            run,
            purge.count,
            notes,
            pin=lambda: {"preview": purge.save()},
            may_be_repeated=bool(given.preview),
            subject=("list", given.name),
        )

    return change(request, given, plan)


@router.post("/lists/{switch}", response_model=Outcome)
def pause_or_resume(request: Request, console: Console, switch: Literal["pause", "resume"], given: Named) -> Response:
    def run() -> Outcome:
        task_list = console.service.control.task_list(given.name)
        if switch == "resume":
            task_list.resume()
            return Outcome(f"resumed {given.name}")
        doubts = [doubt] if (doubt := task_list.doubt()) else []
        return Outcome(f"paused {given.name}", details=doubts + [f"{it} will ignore that." for it in task_list.pause()])

    return change(request, given, lambda _: Plan(f"{switch} {given.name}", run, subject=("list", given.name)))


@router.get("/schedules", response_model=list[ScheduleInfo])
def schedules(
    console: Console, prefix: str = "", limit: Annotated[int, Query(ge=1, le=1000)] = 1000, offset: int = 0
) -> Response:
    page = prefix, limit, offset
    return as_json(console.read(("schedules", *page), lambda: console.service.inspect.schedules(*page)))


@router.post("/schedules/{verb}", response_model=Outcome)
def steer_schedule(
    request: Request, console: Console, verb: Literal["pause", "resume", "trigger", "delete"], given: Named
) -> Response:
    """Only a schedule that was made at run time can be deleted."""
    control, name = console.service.control, given.name

    def plan(doing: Doing) -> Plan:
        def run() -> Outcome:
            if verb == "trigger":
                return _trigger(console.service, found, doing)
            if verb == "delete":
                control.delete_schedule(name)
                control.log("delete schedule", name)
            else:
                control.pause_schedule(name, verb == "pause")
            return Outcome(f"{verb}d {name}")

        found = console.service.inspect.schedule(name)
        about = f"It runs {found.target}: {found.rule}."
        notes = [about, "What it has started goes on."] if verb == "delete" else [about]
        return Plan(f"{verb} the schedule {name}", run, details=notes, facts=about, subject=("schedule", name))

    return change(request, given, plan)


def _trigger(service: Service, schedule: ScheduleInfo, doing: Doing) -> Outcome:
    name, id = schedule.name, doing.id
    if doing.since_cut_off is not None and schedule.last:
        has_fired_since = (service.inspect.now() - schedule.last).total_seconds() < doing.since_cut_off + 1
        if has_fired_since and schedule.last_id != id:
            raise Refused(f"{name} has fired since, so that cannot be told")
    if schedule.last_id != id and (id := service.control.trigger_schedule(name, id)) != doing.id:
        merged = f"{name} started nothing new: its unique task {id} is waiting already"
        return Outcome(merged, state="merged", id=id, page=f"/tasks/{id}")
    return Outcome(f"triggered {name}, as {id}", id=id)
