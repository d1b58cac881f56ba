"""`starter shutdown`."""

import contextlib
from collections.abc import Sequence
from typing import Any

import click

from clockout._cli.fleet_words import why_chosen
from clockout._cli.shared import DURATION, Exit, say
from clockout._client.service import Service
from clockout._core.errors import RedisUnavailable
from clockout._core.models import ChosenWorker, RunsLeftBehind
from clockout._core.reports import ShutdownReport, planned_report
from clockout._core.text import counted
from clockout._fleet.selection import Selection
from clockout._fleet.shutdown.asking import with_runs
from clockout_starter.commands.selectors import keywords, selectors
from clockout_starter.render.chosen import warn_of_last_workers, warn_of_runs
from clockout_starter.render.shutdown import LiveProgress, report_lines
from clockout_starter.render.table import table
from clockout_starter.session import Session, command


@command
@selectors("Retire workers until N are left. Safe to repeat.")
@click.option("--keep", type=int, metavar="N", help="Refuse to leave fewer than N workers.")
@click.option("--timeout", type=DURATION, help="Cancel and requeue tasks that are still running after this long.")
@click.option("--id", metavar="KEY", help="Names the request. A repeat with the same KEY only follows the first.")
@click.option("--dry-run", is_flag=True, help="Say which workers would be chosen, and why.")
@click.option("--no-wait", is_flag=True, help="Return as soon as the workers are chosen.")
def shutdown(session: Session, id: str | None, dry_run: bool, no_wait: bool, **flags: Any) -> Exit:
    """Retire workers, once they have finished their tasks.

    \b
      starter shutdown --count 2

    Each worker takes no more tasks, finishes those that it has, reports back, runs its exit hooks and exits.
    """
    if dry_run:
        selection, service = Selection.of(**keywords(**flags)), session.service
        _show_plan(session, service.shutdown.plan(selection), service.shutdown.runs_left_behind(selection))
        return Exit.OK
    report = _retire(session.service, Selection.unless_joining(id, **keywords(**flags)), id, wait=not no_wait)
    session.emit(report.model_dump(mode="json"), lambda: report_lines(report))
    if no_wait and any(worker.outcome == "draining" for worker in report.workers):
        say(_how_to_follow(report.id))
    return Exit.OK if report.ok else Exit.FAILED


def _retire(service: Service, selection: Selection | None, id: str | None, *, wait: bool) -> ShutdownReport:
    request = service.shutdown.request(selection, id)
    if request.was_made_before:
        say(f"request {request.id} was made before, so this joins it and retires no more")
    try:
        with contextlib.closing(request.follow()) as steps, LiveProgress(request) as progress:
            for orders in steps:
                progress.update(orders)
                if not wait:
                    break
        runs = request.runs_left_behind()
    except (KeyboardInterrupt, RedisUnavailable):
        say("", _how_to_follow(request.id))
        raise
    warn_of_runs(runs)
    return with_runs(request.report(), runs)


def _how_to_follow(id: str) -> str:
    return f"request {id} goes on. Follow it with: starter shutdown --id {id}"


def _show_plan(session: Session, chosen: Sequence[ChosenWorker], runs: RunsLeftBehind) -> None:
    workers = [
        planned_report(it.name, it.host).model_dump(mode="json") | {"running": it.running, "why": why_chosen(it)}
        for it in chosen
    ]
    rows = [(it.name, it.host, why_chosen(it)) for it in chosen]
    of_runs = {"runs_left_behind": runs.count, "runs_unchecked": runs.unchecked}
    session.emit(
        {"id": None, "dry_run": True, "requested": len(chosen), "workers": workers, **of_runs},
        lambda: table(("WORKER", "HOST", "WHY"), rows) if rows else [],
    )
    warn_of_last_workers(chosen)
    warn_of_runs(runs)
    say(f"dry run: this would retire {counted(len(chosen), 'worker')}; nothing was changed")
