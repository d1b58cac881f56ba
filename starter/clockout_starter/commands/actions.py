"""`starter retry`, `cancel`, `delete` and `terminate`."""

import contextlib
from typing import Any

import click

from clockout._cli.shared import Exit, say
from clockout._cli.steps import ended_run
from clockout._cli.values import local
from clockout._core.errors import NotFound, Refused
from clockout._core.limits import check_id
from clockout._core.models import RunInfo, TaskInfo
from clockout._core.text import counted
from clockout._incidents.selection import OPEN, TASK_STATUSES
from clockout._incidents.task_actions import Action
from clockout_starter.commands import bulk
from clockout_starter.commands.filters import OF_RUNS, OF_TASKS, filters, for_runs, searching, task_filters
from clockout_starter.commands.waiting import read_or, show_done
from clockout_starter.confirming import confirm
from clockout_starter.render.progress import document
from clockout_starter.session import Session, command, id_argument

_ids = click.argument("ids", metavar="[ID]...", nargs=-1, callback=lambda _, __, ids: tuple(map(check_id, ids)))


@command
@_ids
@bulk.options
@task_filters
def retry(session: Session, ids: tuple[str, ...], many: bool, dry_run: bool, yes: bool, filters: Any) -> Exit:
    """Run failed or cancelled tasks again.

    \b
      starter retry --all --name charge --error "timed out"

    --all takes the failed tasks, unless --status says otherwise.
    """
    bulk.check_choice(ids, many, filters)
    if len(ids) != 1 or dry_run:
        return _act_on_tasks(session, Action.RETRY, ids, filters, dry_run=dry_run, yes=yes)
    session.service.control.retry(ids[0])
    session.service.control.log("retry", f"1 task: {ids[0]}", ("task", ids[0]))
    task = read_or(session.service.inspect, TaskInfo(id=ids[0], status="queued"))
    due = task.due if isinstance(task, TaskInfo) else None
    outcome = f"will run again at {local(due)}" if due else "is back on its list"
    session.emit(document(task), lambda: [f"{task.id} {outcome}"])
    return Exit.OK


@command
@_ids
@bulk.options
@click.option("--runs", is_flag=True, help="With --all: delete runs, not tasks. --type and --tag imply it.")
@filters((*TASK_STATUSES, "terminated"), (*OF_TASKS, *OF_RUNS))
def delete(
    session: Session, ids: tuple[str, ...], many: bool, dry_run: bool, yes: bool, runs: bool, filters: Any
) -> Exit:
    """Delete tasks, or runs that have ended.

    A run's earlier histories, values and streams go with it. A run that waits for a deleted task gets an error.

    --all takes every task that is not running, unless --status says otherwise.
    """
    bulk.check_choice(ids, many, filters | ({"runs": True} if runs else {}))
    if runs or filters.get("status") == "terminated" or not filters.keys().isdisjoint(OF_RUNS):
        if not filters.keys().isdisjoint(OF_TASKS):
            raise click.UsageError("--task-list, --name, --error and --match are for tasks, not for runs.")
        closed = session.service.control.closed_runs(session.service.inspect.selection(for_runs(filters)))
        what = f"delete {counted(closed.count, 'closed run')}"
        return _act_on_runs(session, closed, closed.delete, what, "deleted", dry_run=dry_run, yes=yes)
    found = [_last_to_have(session, id) for id in dict.fromkeys(ids)]
    if any(isinstance(it, RunInfo) for it in found):
        return _delete_each_run(session, found, dry_run=dry_run)
    return _act_on_tasks(session, Action.DELETE, ids, filters, dry_run=dry_run, yes=yes)


@command
@_ids
@click.option("--force", is_flag=True, help="End a running task at once, and kill its process if need be.")
@bulk.options
@click.option("--runs", is_flag=True, help="With --all: runs, not tasks. --type, --tag and --status stuck imply it.")
@filters((*OPEN, "stuck"), (*OF_TASKS, *OF_RUNS))
def cancel(
    session: Session, ids: tuple[str, ...], force: bool, many: bool, dry_run: bool, yes: bool, runs: bool, filters: Any
) -> Exit:
    """Ask tasks or runs to stop.

    Their code gets to clean up first. A stuck run cannot, and ends at once.
    """
    bulk.check_choice(ids, many, filters | ({"runs": True} if runs else {}))
    if runs or filters.get("status") == "stuck" or not filters.keys().isdisjoint(OF_RUNS):
        if force or not filters.keys().isdisjoint(OF_TASKS):
            raise click.UsageError("--force, --task-list, --name, --error and --match are for tasks, not for runs.")
        chosen = session.service.control.many_runs(session.service.inspect.selection(for_runs(filters)))
        what = f"cancel {counted(chosen.count, 'open run')}"
        return _act_on_runs(session, chosen, chosen.cancel, what, "cancelled", dry_run=dry_run, yes=yes)
    if force and len(ids) == 1 and not dry_run:
        session.service.control.force(ids[0])
        return show_done(session, ids[0], f"cancelled {ids[0]} by force")
    if dry_run and not force:
        found = [session.service.inspect.read(id) for id in dict.fromkeys(ids)]
        if any(isinstance(it, RunInfo) for it in found):
            return _would_cancel(session, found)
    if force or many or dry_run:
        return _act_on_tasks(session, Action.FORCE if force else Action.CANCEL, ids, filters, dry_run=dry_run, yes=yes)
    return _cancel_each(session, ids)


@command
@id_argument
@click.option("--reason", default="", help="Why, for the run's history.")
def terminate(session: Session, id: str, reason: str) -> Exit:
    """End a run at once, with no clean-up. `starter cancel` lets its code clean up."""
    session.service.control.terminate(id, reason)
    session.service.control.log("terminate", id, ("run", id))
    return show_done(session, id, f"terminated {id}")


def _would_cancel(session: Session, found: list[TaskInfo | RunInfo]) -> Exit:
    for it in found:
        if not it.is_open:
            raise Refused(f"{it.id} is {it.status}, and so cannot be cancelled")
    session.emit({"count": len(found)}, lambda: [f"this would ask {it.id} to stop" for it in found])
    return Exit.OK


def _cancel_each(session: Session, ids: tuple[str, ...]) -> Exit:
    if len(ids) > 1:
        for id in ids:  # So that a misspelt one changes nothing.
            session.service.inspect.read(id)
    found = [_cancel_one(session, id) for id in dict.fromkeys(ids)]
    asked = "asked {0} to stop; `starter result {0} --wait` shows how it ends"
    lines = [asked.format(it.id) if it.is_open else f"cancelled {it.id}" for it in found]
    session.emit(document(found[0]) if len(ids) == 1 else {"count": len(found)}, lambda: lines)
    return Exit.OK


def _cancel_one(session: Session, id: str) -> TaskInfo | RunInfo:
    before = session.service.inspect.read(id)
    session.service.control.cancel(id)
    session.service.control.log("cancel", id, ("run" if isinstance(before, RunInfo) else "task", id))
    found = read_or(session.service.inspect, TaskInfo(id=id, status="cancelled"))
    if found.error and isinstance(before, RunInfo) and before.stuck:  # None of its code could clean up.
        say(f"note: {found.error['message']}")
    return found


def _last_to_have(session: Session, id: str) -> TaskInfo | RunInfo:
    """A run that gave its id up is still stored, whatever has become of its successor."""
    try:
        return session.service.inspect.read(id)
    except NotFound as missing:
        with contextlib.suppress(NotFound):
            return ended_run(id, session.service.inspect.history(id, earlier=1))
        raise missing from None


def _delete_each_run(session: Session, found: list[TaskInfo | RunInfo], *, dry_run: bool) -> Exit:
    for it in found:  # So that a mistake in one changes nothing.
        if not isinstance(it, RunInfo):
            raise click.UsageError(f"{it.id} is a task. Delete tasks and runs in separate commands.")
        if it.is_open:
            raise Refused(f"cannot delete {it.id}: it is still open. Cancel or terminate it first")
    for it in () if dry_run else found:
        session.service.control.delete_run(it.id)
    verb = "this would delete" if dry_run else "deleted"
    session.emit({"count": len(found)}, lambda: [f"{verb} {counted(len(found), 'run')}"])
    return Exit.OK


def _act_on_runs(
    session: Session, runs: bulk.Many, action: bulk.Work, what: str, done: str, *, dry_run: bool, yes: bool
) -> Exit:
    """`what` is such as "cancel 3 open runs", and `done` such as "cancelled"."""
    if dry_run:
        session.emit({"count": runs.count}, lambda: [f"this would {what}"])
        return Exit.OK
    if runs.count and not yes:
        confirm(what, f"nothing was {done}")
    count = bulk.with_progress(runs, action)
    session.emit({"count": count}, lambda: [f"{done} {counted(count, 'run')}"])
    return Exit.OK


def _act_on_tasks(
    session: Session, action: Action, ids: tuple[str, ...], given: Any, *, dry_run: bool, yes: bool
) -> Exit:
    incidents = session.service.incidents
    with searching() as on_search:
        wanted = session.service.inspect.task_selection(given)
        tasks = incidents.plan_for(action, ids) if ids else incidents.plan(action, wanted, on_search)
    for note in tasks.consequences if tasks.count else incidents.doubts(wanted):
        say(f"note: {note}")
    if dry_run:
        session.emit({"count": tasks.count}, lambda: [f"this would {tasks.in_words}"])
        return Exit.OK
    if tasks.count and not (yes or ids):
        confirm(tasks.in_words, "nothing was changed")
    count = bulk.with_progress(tasks, tasks.run)
    session.emit({"count": count}, lambda: [tasks.outcome_in_words])
    if count < tasks.count:
        say(f"passed over {counted(tasks.count - count, 'task')}: {tasks.why_passed_over}")
    return Exit.FAILED if ids and count < tasks.count else Exit.OK
