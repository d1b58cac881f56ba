"""`starter result` and `starter history`."""

import click

from clockout._cli.shared import Exit
from clockout._core.events import exported
from clockout._core.models import RunInfo
from clockout_starter.commands import waiting
from clockout_starter.render import timeline
from clockout_starter.render.table import terminal_columns
from clockout_starter.session import Session, command, id_argument


@command
@id_argument
@waiting.options
def result(session: Session, id: str, wait: bool, timeout: float | None) -> Exit:
    """Print the result of a task or run, or how it stands."""
    found = session.service.inspect.explain(id)
    return waiting.show_outcome(session, id, timeout) if wait and found.is_open else waiting.show(session, found)


@command
@id_argument
@click.option("--events", is_flag=True, help="List every event, however many there are.")
def history(session: Session, id: str, events: bool) -> None:
    """Show a run's events, and a timeline of its activities.

    With --json it prints the history that clockout.testing.replay takes.
    """
    inspect = session.service.inspect
    found, run, now = inspect.history(id), inspect.explain(id), inspect.now()
    assert isinstance(run, RunInfo)
    session.emit(exported(found), lambda: timeline.draw(run, found, now, terminal_columns(), all_events=events))
