"""`starter result`, `history`, `runs` and `tasks`."""

import itertools
from typing import Any

import click

from clockout._cli.shared import Exit, say
from clockout._core.events import exported
from clockout._core.limits import check_list
from clockout._core.text import inert, span
from clockout._store import states
from clockout._store.fleet import overview
from clockout._store.runs import records as stored_runs
from clockout._store.shutdown import orders
from clockout_starter import waiting
from clockout_starter.render import timeline
from clockout_starter.render.output import (
    Session,
    command,
    compact,
    id_argument,
    show_state,
    state_document,
    summary,
    table,
    terminal_columns,
)

_limit = click.option(
    "--limit", type=click.IntRange(1, 10_000), default=50, metavar="N", help="At most this many.  [default: 50]"
)


@command
@id_argument
@waiting.options
def result(session: Session, id: str, wait: bool, timeout: float | None) -> Exit:
    """Print the result of a task or run, or how it stands."""
    state = states.explained(session.link, states.read(session.link, id))
    return waiting.show_outcome(session, id, timeout) if wait and state.is_open else show_state(session, state)


@command
@id_argument
@click.option("--events", is_flag=True, help="List every event, however many there are.")
def history(session: Session, id: str, events: bool) -> None:
    """Show a run's events, and a timeline of its activities.

    With --json it prints the history that clockout.testing.replay takes.
    """
    found = stored_runs.history(session.link, id)
    state, now = states.explained(session.link, states.read(session.link, id)), overview.clock(session.link)
    session.emit(exported(found), lambda: timeline.draw(state, found, now, terminal_columns(), all_events=events))


@command
@click.option("--status", type=click.Choice([*stored_runs.STATUSES, "stuck"]), help="Only runs with this status.")
@click.option("--type", "name", metavar="NAME", help="Only runs of this workflow.")
@_limit
@click.option("--before", type=click.IntRange(0), metavar="CURSOR", help="The next page, as the last one said.")
def runs(session: Session, status: str | None, name: str | None, limit: int, before: int | None) -> None:
    """List runs, the newest first. Shutdown requests are runs too."""
    statuses = stored_runs.STATUSES if status is None else ["running" if status == "stuck" else status]
    matches = (
        (cursor, state)
        for cursor, state in stored_runs.newest_first(session.link, statuses, before)
        if name in (None, state.name) and (state.stuck or status != "stuck")
    )
    found = list(itertools.islice(matches, limit + 1))
    page, now = found[:limit], overview.clock(session.link)
    ids = [state.id for _, state in page if state.name == orders.WORKFLOW]
    starts = zip(ids, stored_runs.first_events(session.link, ids), strict=True)
    requests = {id: start["input"]["kwargs"] for id, start in starts if start}
    rows = [
        (
            state.id,
            state.name,
            "stuck" if state.stuck else state.status,
            span(now - (state.since or now)),
            span((state.ended or now) - (state.since or now)),
            "; ".join(filter(None, [_request(requests.get(state.id)), summary(state).removeprefix("stuck: ")])),
        )
        for _, state in page
    ]
    session.emit(
        [
            {**state_document(state), "type": state.name, "cursor": cursor, "request": requests.get(state.id)}
            for cursor, state in page
        ],
        lambda: table(("ID", "WORKFLOW", "STATUS", "AGO", "TOOK", "NOTE"), rows, terminal_columns()) if rows else [],
    )
    if len(found) > limit:
        say(f"there are more: add --before {page[-1][0]}")
    elif not page:
        say("no runs match" if status or name else "no runs")


def _request(asked: dict[str, Any] | None) -> str:
    if asked is None:
        return ""
    words = []
    for flag, value in asked["selection"].items():
        values = [f"{key}={it}" for key, it in value.items()] if isinstance(value, dict) else value
        for one in values if isinstance(values, list) else [values]:
            words += [f"--{flag.replace('_', '-').removesuffix('s')}"] + [str(one)] * (one is not True)
    return f"{' '.join(words)}, by {asked['by']} on {asked['origin']}"


@command
@click.option("--failed", is_flag=True, help="Those that failed or timed out, the newest first.")
@click.option("--task-list", metavar="LIST", help="Only this list's.")
@_limit
def tasks(session: Session, failed: bool, task_list: str | None, limit: int) -> None:
    """List the tasks that are running or waiting."""
    lists = [check_list("the task list", task_list)] if task_list else overview.list_names(session.link)
    found = overview.tasks(session.link, lists, failed=failed, limit=limit + 1)
    page, now = found[:limit], overview.clock(session.link)
    rows = [
        (
            state.id,
            state.name,
            state.list,
            state.status,
            span(now - ((state.ended if failed else state.since) or now)),
            summary(state) or _progress(state),
        )
        for state in page
    ]
    headings = ("ID", "ACTIVITY", "LIST", "STATUS", "AGO" if failed else "FOR", "NOTE")
    session.emit(
        [state_document(state) for state in page], lambda: table(headings, rows, terminal_columns()) if rows else []
    )
    if len(found) > limit:
        say(f"showing the first {limit}; --limit shows more")
    elif not page:
        say(
            inert(
                f"no {'failed' if failed else 'running or waiting'} tasks" + (f" on {task_list}" if task_list else "")
            )
        )


def _progress(state: states.State) -> str:
    if state.status != "running":
        return ""
    return f"on {state.worker}" + ("" if state.details is None else f": {compact(state.details)[:200]}")
