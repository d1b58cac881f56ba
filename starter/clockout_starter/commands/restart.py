"""`starter restart`."""

import contextlib
from typing import Any

import click

from clockout._cli.shared import DURATION, Exit, say
from clockout._core.errors import RedisUnavailable
from clockout._fleet.selection import Selection
from clockout_starter.commands.selectors import keywords, selectors
from clockout_starter.render.restart import Commentary, report_lines
from clockout_starter.session import Session, command


@command
@selectors("Restart all but N workers.", all="Choose every worker, even those that only run workflows.")
@click.option("--batch", type=int, default=1, metavar="N", help="Restart N workers at a time.  [default: 1]")
@click.option("--timeout", type=DURATION, help="Cancel and requeue a worker's tasks that take longer than this.")
@click.option("--id", metavar="KEY", help="Names the request. A repeat with the same KEY only follows the first.")
@click.option("--no-wait", is_flag=True, help="Return as soon as the workers are chosen.")
def restart(session: Session, batch: int, id: str | None, no_wait: bool, **flags: Any) -> Exit:
    """Restart workers in turn, onto the code that is on their disks.

    Each worker tries the new code, finishes its tasks, and replaces itself under the same pid and name. If one fails,
    the rest are not restarted.
    """
    roll = session.service.restart.request(Selection.unless_joining(id, **keywords(**flags)), batch, id)
    if roll.was_made_before:
        say(f"request {roll.id} was made before, so this joins it and restarts no more")
    commentary = Commentary(roll)
    try:
        with contextlib.closing(roll.follow()) as steps:
            for progress in steps:
                commentary.update(progress)
                if no_wait:
                    break
    except (KeyboardInterrupt, RedisUnavailable):
        say("", *_how_to_follow(roll.id))
        raise
    report = roll.report()
    session.emit(report.model_dump(mode="json"), lambda: report_lines(report))
    if any(worker.outcome == "pending" for worker in report.workers):
        say(*_how_to_follow(roll.id))
    elif not report.workers and flags["all"]:
        say("if an autoscaler has this fleet at zero, it now tries the new code; `starter doctor` says if that fails")
    elif report.cancelled:
        say(f"request {roll.id} was cancelled")
    return Exit.OK if report.ok else Exit.FAILED


def _how_to_follow(id: str) -> tuple[str, str]:
    return f"request {id} goes on. Stop it with: starter cancel {id}", f"Follow it with: starter restart --id {id}"
