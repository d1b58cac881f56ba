"""`starter stats` and `starter log`: what the fleet has done, and what has been done to it."""

from datetime import datetime

import click

from clockout._cli.shared import say
from clockout._cli.values import local, plain
from clockout._core.text import span
from clockout_starter.commands.filters import moment
from clockout_starter.render.table import listing
from clockout_starter.session import Session, command, limit_option


@command
@click.option(
    "--since", metavar="WHEN", default="1h", callback=moment, help="How far back, up to a week.  [default: 1h]"
)
@click.option("--task-list", metavar="LIST", help="Only this list's tasks.")
@click.option("--name", metavar="NAME", help="Only tasks of this activity.")
@click.option("--by-minute", is_flag=True, help="Show a row for each minute. --json always does.")
def stats(session: Session, since: datetime | float, task_list: str | None, name: str | None, by_minute: bool) -> None:
    """Show counts, waits and run times, by list and activity."""
    statistics = session.service.statistics
    found = (statistics.by_minute if by_minute or session.as_json else statistics.in_all)(since, task_list, name)
    rows = [
        (
            *(local(it.time), it.task_list, it.name, it.completed, it.failed, it.retried, it.cancelled),
            *("-" if mean is None else span(mean) for mean in (it.mean_wait, it.mean_run)),
        )
        for it in found
    ]
    headings = ("MINUTE", "LIST", "ACTIVITY", "DONE", "FAILED", "RETRIED", "CANCELLED", "WAIT", "RUN")
    first = 0 if by_minute else 1
    session.emit(plain(found), lambda: listing(headings[first:], [row[first:] for row in rows]))
    if not found:
        say("nothing has been counted in that time; workers add their counts every 10 s")


@command
@limit_option
@click.option("--before", metavar="ID", help="Show the next page. Each page prints this id.")
def log(session: Session, limit: int, before: str | None) -> None:
    """Show who did what to the fleet, and which workers it lost, the newest first."""
    found = session.service.inspect.log(limit + 1, before)
    rows = [(local(it.time), it.who, it.action, it.what) for it in found[:limit]]
    session.emit(plain(found[:limit]), lambda: listing(("TIME", "WHO", "DID", "WHAT"), rows))
    if len(found) > limit:
        say(f"there are more: add --before {found[limit - 1].id}")
    elif not found:
        say("nothing has been logged")
