"""`starter tasks`."""

from typing import Any

import click

from clockout._cli.shared import say
from clockout._cli.task_words import in_brief, traits, withheld
from clockout._cli.values import between, compact, local, plain
from clockout._core.models import TaskGroup, TaskInfo
from clockout._incidents.selection import OPEN, TaskSelection, status_with_failed
from clockout._incidents.task_actions import GroupBy
from clockout_starter.commands.filters import searching, task_filters
from clockout_starter.render.progress import document, summary
from clockout_starter.render.table import fit, listing
from clockout_starter.session import Session, command, limit_option


@command
@click.option("--failed", is_flag=True, help="Short for --status failed, which includes tasks that timed out.")
@task_filters
@click.option(
    "--group-by",
    type=click.Choice(["error", "name"]),
    help="Count the tasks by their error, or by their activity's name.",
)
@limit_option
@click.option("--offset", type=click.IntRange(0), default=0, metavar="N", help="Leave out the first N.")
def tasks(session: Session, failed: bool, filters: Any, group_by: GroupBy | None, limit: int, offset: int) -> None:
    """List the tasks that are running or waiting. With --status, list those that have ended, the newest first.

    \b
      starter tasks --failed --group-by error
      starter tasks --status any --match customer=42
    """
    given: Any = {name: value for name, value in filters.items() if (name, value) != ("task_list", "")}
    status = status_with_failed(given.get("status"), failed=failed)
    wanted = session.service.inspect.task_selection(given | {"status": status})
    incidents = session.service.incidents
    found: list[Any]
    with searching() as on_search:
        if group_by:
            found = incidents.groups(wanted, group_by, on_search)[offset:]
        else:
            found = incidents.find(wanted, limit=limit + 1, offset=offset, on_search=on_search)
    page: list[Any] = found[:limit]
    if group_by:
        session.emit(plain(page), lambda: _group_table(page, group_by))
    else:
        session.emit(list(map(document, page)), lambda: _task_table(session, page) if page else [])
    if len(found) > limit:
        shown = f"{offset + 1} to {offset + limit}" if offset else f"the first {limit}"
        say(f"showing {shown}; --limit shows more, and --offset {offset + limit} the next")
    elif offset and not page:
        say(f"there are no more than {offset:,}, which --offset leaves out")
    elif not page:
        say(_none_found(wanted.for_listing(group_by), is_filtered=bool(given.keys() - {"task_list"})))
        for doubt in incidents.doubts(wanted):
            say(f"note: {doubt}")


def _none_found(searched: TaskSelection, *, is_filtered: bool) -> str:
    is_open_only = searched.statuses == OPEN
    if is_filtered:
        return "no running or waiting tasks match; --status any looks at all" if is_open_only else "no tasks match"
    where = f" on {searched.task_list}" if searched.task_list else ""
    kind = "running or waiting " if is_open_only else "failed " if searched.statuses == ("failed",) else ""
    return f"no {kind}tasks{where}"


def _task_table(session: Session, page: list[TaskInfo]) -> list[str]:
    now = session.service.inspect.now()
    rows = []
    for it in page:
        age, name = (
            between(it.since if it.is_open else it.ended, now),
            it.name.partition("(")[0] if it.input else it.name,
        )
        note = "; ".join(filter(None, [_note(it), *traits(it)]))
        rows.append((it.id, name, it.task_list, it.status, age, _arguments(it), note))
    age = "FOR" if all(it.is_open for it in page) else "AGE" if any(it.is_open for it in page) else "AGO"
    return listing(("ID", "ACTIVITY", "LIST", "STATUS", age, "ARGUMENTS", "NOTE"), rows)


def _arguments(task: TaskInfo) -> str:
    return fit(withheld(task, "input") or " ".join(f"{name}={text}" for name, text in in_brief(task.input or {})), 60)


def _note(task: TaskInfo) -> str:
    if task.due:
        return f"due {local(task.due)}" + ("" if task.reason == "delay" else f"; {task.note}")
    if summary(task) or task.status != "running":
        return summary(task)
    return f"on {task.worker}" + ("" if task.details is None else f": {compact(task.details)[:200]}")


def _group_table(groups: list[TaskGroup], by: GroupBy) -> list[str]:
    if by == "name":
        return listing(("COUNT", "ACTIVITY"), [(it.count, it.name) for it in groups])
    rows = [(it.count, it.name, it.label, it.example, it.message or "") for it in groups]
    return listing(("COUNT", "ACTIVITY", "ERROR", "ID", "ITS MESSAGE"), rows)
