"""`starter reset`, for one run or by filter."""

import dataclasses
import sys
from collections.abc import Iterator
from typing import Any

import click

from clockout._cli.shared import say
from clockout._cli.typing_text import parse_place
from clockout._core.models import ResetReport
from clockout._core.text import counted
from clockout._incidents.many_runs import ManyRuns
from clockout._incidents.previews import Changed
from clockout._runs.events import tally
from clockout_starter.commands import bulk
from clockout_starter.commands.filters import for_runs, run_filters
from clockout_starter.confirming import confirm
from clockout_starter.session import Session, command

_REFUSALS_SHOWN = 3


@command
@click.argument("id", required=False)
@bulk.options
@click.option(
    "--to",
    required=True,
    metavar="EVENT",
    help="The first event to drop: a number from `starter history`, start, last-decision, last-failure or build:ID.",
)
@run_filters
def reset(session: Session, id: str | None, many: bool, to: str, dry_run: bool, yes: bool, filters: Any) -> None:
    """Rewind a run to just before an event, and run it again from there.

    \b
      starter reset order-42 --to last-failure

    The run may have ended. It gets its later signals and updates again. build:ID is that build's first event.

    The command first says what will run again, and on a terminal it asks. In a script, --all needs --yes.
    """
    bulk.check_choice([] if id is None else [id], many, filters)
    place = parse_place(to)
    if id is not None:
        return _reset_one(session, id, place, dry_run=dry_run, asks=not yes and sys.stdin.isatty())
    runs = session.service.control.many_runs(session.service.inspect.selection(for_runs(filters)))
    count, again = runs.preview_reset(place)
    what = f"reset {counted(count, 'run')}, and run again: {tally(again) or 'nothing'}"
    if dry_run:
        _say_refusals(runs)
        return session.emit({"count": count, "runs_again": again}, lambda: [f"this would {what}"])
    if count and not yes:
        confirm(what, "nothing was reset")
    elif count:
        say(f"this will {what}")
    count = bulk.with_progress(runs, lambda on_progress: runs.reset(place, on_progress, as_shown=not yes))
    _say_refusals(runs)
    return session.emit({"count": count}, lambda: [f"reset {counted(count, 'run')}"])


def _reset_one(session: Session, id: str, to: int | str, *, dry_run: bool, asks: bool) -> None:
    planned = session.service.control.plan_reset(id, to)
    if dry_run:
        return session.emit(dataclasses.asdict(planned.report), lambda: _preview(planned.report))
    while True:
        say(*_preview(planned.report))
        if asks:
            confirm(f"reset {id}", "nothing was reset")
        try:
            planned.run(as_shown=asks)
            break
        except Changed as change:
            say(f"{change}, so nothing was reset. As things stand now:")
    done = f"reset {id}; `starter history {id} --earlier 1` shows the history that it had"
    return session.emit(dataclasses.asdict(planned.report), lambda: [done])


def _preview(report: ResetReport) -> Iterator[str]:
    yield f"{report.id} goes back to before event {report.to}"
    yield f"  runs again: {tally(report.runs_again, 20) or 'nothing'}"
    if report.goes_on:
        yield f"  goes on:    {tally(report.goes_on, 20)}"
    if report.stops:
        yield f"  is stopped: {tally(report.stops, 20)}, which may yet finish, unheard"
    if report.signals or report.updates:
        yield f"  gets again: {counted(report.signals, 'signal')} and {counted(report.updates, 'update')}"


def _say_refusals(runs: ManyRuns) -> None:
    if runs.refusals:
        reasons = "; ".join(runs.refusals[:_REFUSALS_SHOWN])
        say(f"note: passed over {counted(len(runs.refusals), 'run')}: {reasons}")
