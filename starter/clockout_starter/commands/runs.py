"""`starter runs`."""

from datetime import datetime
from typing import Any

import click

from clockout._cli.shared import as_flags, say
from clockout._cli.values import between
from clockout._client.inspect import ListedRun
from clockout._core.text import span
from clockout._core.wording import Parameter
from clockout_starter.commands.filters import for_runs, run_filters
from clockout_starter.input.idle_flags import refuse_beside
from clockout_starter.render.progress import document, summary
from clockout_starter.render.table import listing
from clockout_starter.session import Session, command, limit_option


@command
@run_filters
@click.option("--count", is_flag=True, help="Only say how many there are.")
@limit_option
@click.option("--before", metavar="CURSOR", help="Show the next page. Each page prints this cursor.")
def runs(session: Session, filters: Any, count: bool, limit: int, before: str | None) -> None:
    """List runs, the newest first. Shutdowns and restarts are runs too."""
    wanted = session.service.inspect.selection(for_runs(filters))
    if count:
        refuse_beside("--count", "limit", "before")
        total = session.service.inspect.count_runs(wanted)
        return session.emit({"count": total}, lambda: [str(total)])
    found = session.service.inspect.runs(wanted, limit=limit + 1, before=before)
    page, now = found[:limit], session.service.inspect.now()
    waits = session.service.inspect.run_views.waits_for([it.run for it in page])
    rows = [_run_row(listed, waits.get(listed.run.id), now) for listed in page]
    # A cursor is a number, unless the page ends among runs that started together.
    cursors = [it.cursor.shown if it is page[-1] else it.cursor.started for it in page]
    session.emit(
        [
            {**document(it.run), "type": it.run.name, "cursor": cursor, "request": it.request}
            | {"waits_for": waits.get(it.run.id)}
            for it, cursor in zip(page, cursors, strict=True)
        ],
        lambda: listing(("ID", "WORKFLOW", "STATUS", "AGO", "TOOK", "NOTE"), rows),
    )
    if len(found) > limit:
        say(f"there are more: add --before {cursors[-1]}")
    elif not page:
        say("no runs match" if filters else "no runs")
    return None


def _run_row(listed: ListedRun, waits_for: str | None, now: datetime) -> tuple[str, ...]:
    run = listed.run
    tags = f"[{', '.join(run.tags)}]" if run.tags else ""
    cancel = "cancellation requested" if run.cancel_requested else ""
    summed_up = summary(run).removeprefix("stuck: ")
    waits = f"waits for {waits_for}" if waits_for else ""
    note = "; ".join(filter(None, [_request(listed.request), summed_up or waits, cancel, tags]))
    return run.id, run.name, run.standing, between(run.since, now), between(run.since, run.ended or now), note


def _request(asked: dict[str, Any] | None) -> str:
    if asked is None:
        return ""
    given = {name: span(value) if name == "timeout" else value for name, value in asked["selection"].items()}
    flags = " ".join(as_flags(Parameter(*it)) for it in given.items())
    return f"{flags}, by {asked['by']} on {asked['origin']}"
