"""`starter result` and `starter history`."""

import contextlib
import math
import sys
import time
from collections.abc import Iterable, Iterator

import click

from clockout._cli.shared import Exit, say
from clockout._cli.steps import ended_run
from clockout._cli.values import iso, local
from clockout._core.errors import ResultTimeout
from clockout._core.models import Description, RunInfo
from clockout._runs.events import check_page, exported, tally
from clockout._values.notes import json_form
from clockout_starter.commands import waiting
from clockout_starter.render import chunks, timeline
from clockout_starter.render.table import terminal_columns
from clockout_starter.session import Session, command, id_argument


@command
@id_argument
@waiting.options
@click.option("--follow", is_flag=True, help="Print the chunks that it emits as they come, and then the result.")
def result(session: Session, id: str, wait: bool, timeout: float | None, follow: bool) -> Exit:
    """Print the result of a task or run, or its status if it has not ended."""
    if follow:
        began, session.indent = time.monotonic(), None
        with contextlib.suppress(ResultTimeout):
            chunks.show(session.service.inspect.stream(id, None, None, timeout, json_form), as_json=session.as_json)
        return waiting.show_outcome(session, id, timeout and max(began + timeout - time.monotonic(), 0))
    found = session.service.inspect.explain(id)
    if found.is_open and wait:
        return waiting.show_outcome(session, id, timeout)
    if not (found.is_open and isinstance(found, RunInfo)):
        return waiting.show(session, found)
    about = session.service.inspect.describe(id)
    standing = {"waits_for": about.waits_for, "waits_at": about.waits_at, "unread_signals": about.unread_signals}
    status = waiting.show(session, found, standing | {"due": iso(about.due)})
    if not session.as_json:
        for line in _what_it_waits_for(about, found.note):
            say(line)
    return status


def _what_it_waits_for(run: Description, note: str | None) -> Iterator[str]:
    waits_for = (run.waits_for or "").removesuffix(f"; {note}")
    if waits_for and not (note or "").endswith(waits_for):
        yield f"waits for: {waits_for}"
    if run.due:
        yield f"due: {local(run.due)}"
    if run.waits_at:
        yield f"at: {', '.join(run.waits_at)}"
    if run.unread_signals:
        yield f"unread signals: {tally(run.unread_signals)}"
    if run.cancel_requested:
        yield "cancellation requested"


@command
@id_argument
@click.option("--events", is_flag=True, help="List every event and every step, however many there are.")
@click.option("--after", type=int, default=0, metavar="N", help="Show only the events after number N.")
@click.option("--limit", type=int, metavar="N", help="Show at most N events.")
@click.option(
    "--earlier", type=int, default=0, metavar="N", help="Show the history from N continuations or resets ago."
)
def history(session: Session, id: str, events: bool, after: int, limit: int | None, earlier: int) -> None:
    """Show a run's events, and a timeline of its activities.

    With --json it prints the history that clockout.testing.replay takes.
    """
    inspect = session.service.inspect
    check_page(earlier, after, limit)
    asked = limit and min(limit + 1, sys.maxsize)
    found = inspect.history(id, earlier=earlier, after=after, limit=asked, most=math.inf if session.as_json else 0)
    page, columns = found[:limit], terminal_columns()

    def text() -> Iterable[str]:
        if after or limit:
            return timeline.draw_page(inspect.history(id, earlier=earlier, limit=1)[0], page, after, columns)
        run = ended_run(id, page) if earlier else inspect.explain(id)
        assert isinstance(run, RunInfo)
        return timeline.draw(run, page, inspect.run_views.timeline(id, earlier), columns, all_events=events)

    session.emit(exported(page, after), text)
    if len(found) > len(page):
        say(f"there are more: add --after {after + len(page)}")
    elif not page:
        say(f"no event follows event {after}")
