"""`starter lists`."""

import dataclasses

import click

from clockout._cli.list_words import notes_on
from clockout._cli.shared import say
from clockout._core.errors import RedisUnavailable
from clockout._core.text import counted, inert
from clockout._incidents.task_lists import TaskList
from clockout_starter.confirming import confirm
from clockout_starter.progress_bar import progress_bar
from clockout_starter.render.fleet import list_table
from clockout_starter.render.table import terminal_columns
from clockout_starter.session import Session, command

_RUNS_SHOWN = 3


@command
@click.argument("action", required=False, type=click.Choice(["pause", "resume", "purge"]))
@click.argument("name", required=False)
@click.option("-y", "--yes", is_flag=True, help="Purge without asking.")
@click.option("--dry-run", is_flag=True, help="Say how many tasks a purge would cancel.")
@click.option("--lift-retry-after", is_flag=True, help="With resume: also free the tasks that a RetryAfter holds back.")
def lists(
    session: Session, action: str | None, name: str | None, yes: bool, dry_run: bool, lift_retry_after: bool
) -> None:
    """Show how many tasks each list has, or pause, resume or purge the list NAME.

    A paused list still accepts tasks, but no worker starts them. A purge cancels every task that is waiting on the
    list, delayed ones too.
    """
    if action != "purge" and (yes or dry_run):
        raise click.UsageError(f"{'--yes' if yes else '--dry-run'} is only for `lists purge`.")
    if action != "resume" and lift_retry_after:
        raise click.UsageError("--lift-retry-after is only for `lists resume`.")
    if action is None:
        return _show(session)
    if name is None:
        raise click.UsageError(f"say which list to {action}.")
    task_list = session.service.control.task_list(name)
    if doubt := task_list.doubt():
        say(f"note: {doubt}")
    if action == "purge":
        return _purge(session, task_list, yes=yes, dry_run=dry_run)
    if action == "resume":
        task_list.resume(lift_retry_after=lift_retry_after)
        return session.emit({"name": name, "paused": False}, lambda: [f"resumed {name}"])
    unheeding = task_list.pause()
    session.emit({"name": name, "paused": True}, lambda: [f"paused {name}"])
    if unheeding:
        say(f"warning: RQ's own workers ignore a pause, so quiet or stop {', '.join(unheeding)}")
    return None


def _show(session: Session) -> None:
    found = session.service.inspect.lists()
    reasons = [f"paused: {it.name}; `starter lists resume` lets it go on" for it in found if it.paused]
    reasons += [f"{kind} on {it.name}: {text}" for it in found for kind, text in notes_on(it)]
    runs = session.service.inspect.runs_waiting_for_code(_RUNS_SHOWN + 1)
    reasons += [f"parked on {it.decider_list}: run {it.id} {it.note}" for it in runs[:_RUNS_SHOWN]]
    if len(runs) > _RUNS_SHOWN:
        reasons.append("more runs are parked; see `starter doctor`")
    session.emit(
        list(map(dataclasses.asdict, found)),
        lambda: [*(list_table(found, terminal_columns()) if found else []), *reasons],
    )
    if not found:
        say("no task lists yet")


def _purge(session: Session, task_list: TaskList, *, yes: bool, dry_run: bool) -> None:
    name, purge = task_list.name, task_list.plan_purge()
    what = inert(f"cancel {counted(purge.count, 'waiting task')} on {name}")
    if dry_run:
        return session.emit({"name": name, "count": purge.count}, lambda: [f"a purge would {what}"])
    if purge.count and not yes:
        say("note: a run that waits for one of them gets an error, and may fail")
        confirm(what, "nothing was purged")
    try:
        with progress_bar("purging", purge.count) as show:
            done = purge.run(show)
    except (KeyboardInterrupt, RedisUnavailable):
        say(f"stopped after about {purge.done:,} of {counted(purge.count, 'task')}. The rest are still waiting.")
        raise
    return session.emit({"name": name, "count": done}, lambda: [f"purged {counted(done, 'task')} from {name}"])
