"""`starter workers`."""

import dataclasses

import click

from clockout._cli.shared import say
from clockout_starter.render.fleet import worker_table
from clockout_starter.render.table import terminal_columns
from clockout_starter.session import Session, command


@command
@click.option("--watch", is_flag=True, help="Show a live view, with the task lists and throughput, until q or Ctrl+C.")
def workers(session: Session, watch: bool) -> None:
    """List the workers and what they are running."""
    if watch:
        if session.as_json:
            raise click.UsageError("--watch is a live view, so it cannot go with --json.")
        from clockout_starter.render.watch import watch_fleet

        watch_fleet(session.service.inspect)
        return
    found = session.service.inspect.workers()
    session.emit(list(map(dataclasses.asdict, found)), lambda: worker_table(found, terminal_columns()) if found else [])
    if not found:
        say("no workers are running")
