"""`starter tasks`, `show` and `stack`."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import click

from clockout._cli.shared import say
from clockout._cli.values import between, compact, local, plain
from clockout._core.models import AttemptInfo, Description, TaskGroup, TaskInfo
from clockout._core.task_selection import OPEN, TaskSelection
from clockout._core.text import inert
from clockout._service.incidents import GroupBy
from clockout_starter.commands.filters import searching, task_filters
from clockout_starter.render.progress import document, summary
from clockout_starter.render.table import table, terminal_columns
from clockout_starter.session import Session, command, id_argument, limit_option


@command
@click.option("--failed", is_flag=True, help="The same as --status failed, which takes in those that timed out.")
@task_filters
@click.option(
    "--group-by", type=click.Choice(["error", "name"]), help="Count them by activity, or by error and line too."
)
@limit_option
@click.option("--offset", type=click.IntRange(0), default=0, metavar="N", help="Leave out the first N.")
def tasks(session: Session, failed: bool, filters: Any, group_by: GroupBy | None, limit: int, offset: int) -> None:
    """List the tasks that are running or waiting; or, the newest first, those that have ended."""
    given: Any = {name: value for name, value in filters.items() if (name, value) != ("task_list", "")}
    wanted = session.service.inspect.task_selection({"status": "failed"} | given if failed else given)
    incidents = session.service.incidents
    found: list[Any]
    with searching() as on_search:
        if group_by:
            found = incidents.groups(wanted, group_by, on_search)[offset:]
        else:
            found = incidents.find(wanted, limit=limit + 1, offset=offset, on_search=on_search)
    page: list[Any] = found[:limit]
    if group_by:
        session.emit(plain(page), lambda: _group_table(page, group_by) if page else [])
    else:
        session.emit(list(map(document, page)), lambda: _task_table(session, page) if page else [])
    if len(found) > limit:
        say(f"showing the first {limit}; --limit shows more, and --offset {offset + limit} the next")
    elif not page:
        say(inert(_none_found(wanted.for_listing(group_by), is_filtered=bool(given.keys() - {"task_list"}))))
        for doubt in incidents.doubts(wanted):
            say(inert(f"note: {doubt}"))


def _none_found(searched: TaskSelection, *, is_filtered: bool) -> str:
    is_open_only = searched.statuses == OPEN
    if is_filtered:
        return "no running or waiting tasks match; --status looks at others" if is_open_only else "no tasks match"
    where = f" on {searched.task_list}" if searched.task_list else ""
    return f"no {'running or waiting' if is_open_only else 'failed'} tasks{where}"


def _task_table(session: Session, page: list[TaskInfo]) -> list[str]:
    now = session.service.inspect.now()
    rows = [
        (it.id, it.name, it.task_list, it.status, between(it.since if it.is_open else it.ended, now), _note(it))
        for it in page
    ]
    return table(
        ("ID", "ACTIVITY", "LIST", "STATUS", "FOR" if page[0].is_open else "AGO", "NOTE"), rows, terminal_columns()
    )


def _note(task: TaskInfo) -> str:
    if task.due:
        return f"due {local(task.due)}" + ("" if task.note == "scheduled" else f"; {task.note}")
    if summary(task) or task.status != "running":
        return summary(task)
    return f"on {task.worker}" + ("" if task.details is None else f": {compact(task.details)[:200]}")


def _group_table(groups: list[TaskGroup], by: GroupBy) -> list[str]:
    if by == "name":
        return table(("COUNT", "ACTIVITY"), [(it.count, it.name) for it in groups], terminal_columns())
    rows = [(it.count, it.name, it.label, it.example, it.message or "") for it in groups]
    return table(("COUNT", "ACTIVITY", "ERROR", "ID", "ITS MESSAGE"), rows, terminal_columns())


@command
@id_argument
def show(session: Session, id: str) -> None:
    """Show all about a task or run: its input, its times, and every attempt."""
    about = session.service.inspect.describe(id)
    session.emit(plain(about), lambda: _lines(about))


def _lines(about: Description) -> Iterator[str]:
    for field in dataclasses.fields(about):
        value = getattr(about, field.name)
        is_result = field.name == "result" and about.status == "completed"
        if field.name not in ("attempts", "error") and (
            is_result or field.name == "input" or value not in (None, [], {}, False)
        ):
            is_time = field.name in ("enqueued", "due", "started", "ended")
            shown = local(value) if is_time else value if isinstance(value, str) and not is_result else compact(value)
            yield f"{field.name.replace('_', ' '):<16} {shown}"
    for attempt in about.attempts:
        yield from _attempt(attempt)
    if about.error and not (about.attempts and about.attempts[-1].error):
        yield from ("", *_error(about.error))


def _attempt(it: AttemptInfo) -> Iterator[str]:
    took = f", after {between(it.started, it.ended)}" if it.ended else ""
    yield from (
        "",
        f"attempt {it.number}, on {it.worker}, at {local(it.started)}: {it.outcome.replace('_', ' ')}{took}",
    )
    yield from _error(it.error) if it.error else ()


def _error(error: dict[str, Any]) -> list[str]:
    said = f"{error['type']}: {error['message']}"
    text = (
        error["traceback"]
        if error["traceback"] and error["type"] in error["traceback"]
        else f"{error['traceback']}\n{said}"
    )
    return [f"  {line}" for line in text.strip("\n").splitlines()]


@command
@id_argument
def stack(session: Session, id: str) -> None:
    """Show where a running task's code is."""
    text = session.service.incidents.stack(id)
    session.emit({"id": id, "stack": text}, text.splitlines)
