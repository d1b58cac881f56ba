"""`starter schedules`."""

import click

from clockout._cli.shared import say
from clockout._cli.values import iso, local
from clockout_starter.commands import waiting
from clockout_starter.render.table import listing
from clockout_starter.session import Session, command


@command
@click.argument("action", required=False, type=click.Choice(["pause", "resume", "trigger"]))
@click.argument("name", required=False)
def schedules(session: Session, action: str | None, name: str | None) -> None:
    """Show the schedules, or pause, resume or trigger one.

    A trigger fires it now, even if it is paused, and does not move its next tick.
    """
    if action is None:
        _show(session)
        return
    if name is None:
        raise click.UsageError(f"say which schedule to {action}.")
    waiting.for_starting_worker(name, lambda: session.service.inspect.is_schedule_unheard_of(name))
    if action == "trigger":
        id = session.service.control.trigger_schedule(name)
        session.emit({"name": name, "id": id}, lambda: [id])
    else:
        session.service.control.pause_schedule(name, action == "pause")
        session.emit({"name": name, "paused": action == "pause"}, lambda: [f"{action}d {name}"])


def _show(session: Session) -> None:
    views = session.service.inspect.schedules()
    rows = [
        (it.name, it.target, it.rule, local(it.last), "paused" if it.paused else local(it.next), it.skipped)
        for it in views
    ]
    session.emit(
        [{**vars(it), "last": iso(it.last), "next": iso(it.next)} for it in views],
        lambda: listing(("NAME", "STARTS", "WHEN", "LAST", "NEXT", "SKIPPED"), rows),
    )
    if not views:
        say("no schedules; workers install those of their app when they start")
