"""`starter migrate`."""

import time

import click

from clockout._cli.shared import say
from clockout._core.models import Migration
from clockout._core.text import counted
from clockout_starter.session import Session, command

_SAY_EVERY = 2.0


@command
@click.option("--dry-run", is_flag=True, help="Say what would be migrated, and change nothing.")
def migrate(session: Session, dry_run: bool) -> None:
    """Convert what an earlier release stored in Redis to this release's format.

    Stop the earlier release's workers and autoscalers first. Its producers may go on enqueueing. A migration is
    safe to interrupt and to repeat, but cannot be undone.
    """
    said_at = time.monotonic()

    def show_progress(tasks: int, runs: int) -> None:
        nonlocal said_at
        if time.monotonic() - said_at > _SAY_EVERY:
            said_at = time.monotonic()
            say(f"{_amounts(tasks, runs)} so far")

    try:
        done = session.service.migrate(dry_run=dry_run, on_progress=show_progress)
    except KeyboardInterrupt:
        if not dry_run:
            say("", "The migration is unfinished, and no worker can start. Run `starter migrate` again to finish it.")
        raise
    document = {"from": done.from_format, "to": done.to_format, "tasks": done.tasks, "runs": done.runs}
    session.emit(document, lambda: [_summary(done, dry_run)])
    if done.in_the_way:
        say(f"warning: it would be refused now, since {done.in_the_way}")


def _summary(done: Migration, dry_run: bool) -> str:
    if done.from_format == done.to_format:
        return f"nothing to do: Redis is ready for format {done.to_format}"
    verb = "would migrate" if dry_run else "migrated"
    return f"{verb} {_amounts(done.tasks, done.runs)} from format {done.from_format} to {done.to_format}"


def _amounts(tasks: int, runs: int) -> str:
    return f"{counted(tasks, 'task')} and {counted(runs, 'run')}"
