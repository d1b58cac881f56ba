"""`starter schedules`."""

import time
from collections import Counter
from typing import Any

import click

from clockout._cli.shared import DURATION, parse_pairs, say
from clockout._cli.values import iso, local
from clockout._core.limits import check_name
from clockout._core.models import ScheduleInfo
from clockout._core.text import counted
from clockout_starter.commands import waiting
from clockout_starter.render.table import listing
from clockout_starter.session import Session, command

_MOST_IN_A_TABLE = 1000
_FOR_LISTING = ("prefix", "limit", "offset")


@command
@click.argument("action", required=False, type=click.Choice(["put", "delete", "pause", "resume", "trigger"]))
@click.argument("name", required=False)
@click.argument("call", nargs=-1, metavar="[TARGET [KEY=VALUE]...]")
@click.option("--every", type=DURATION, help="For put: the interval between ticks.")
@click.option("--cron", metavar="LINE", help="For put: a cron line, in place of --every.")
@click.option("--timezone", metavar="ZONE", help="For put: the zone of the cron line.  [default: UTC]")
@click.option("--overlap", is_flag=True, default=None, help="For put: fire even while the last tick is unfinished.")
@click.option("--catch-up", type=int, metavar="N", help="For put: how many missed ticks to make up.  [default: 1]")
@click.option("--input", metavar="JSON", help="For put: the arguments as a JSON object, or an array.")
@click.option("--header", multiple=True, metavar="K=V", help="For put: a header to send with each tick. Repeatable.")
@click.option("--task-list", metavar="LIST", help="For put: TARGET is an activity, and goes to this list.")
@click.option("--decider-list", metavar="LIST", help="For put: TARGET is a workflow, and goes to this list.")
@click.option("--priority", type=int, metavar="N", help="For put: from -100 to 100, instead of the target's own.")
@click.option("--prefix", metavar="TEXT", help="List only the schedules whose names begin with TEXT.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="List at most N.  [default: 1000 in a table]")
@click.option("--offset", type=click.IntRange(0), metavar="N", help="Leave out the first N.")
def schedules(session: Session, action: str | None, name: str | None, call: tuple[str, ...], **flags: Any) -> None:
    """List the schedules, or put, delete, pause, resume or trigger the schedule NAME.

    \b
      starter schedules put nightly report region=eu --cron "0 3 * * *"

    `put` makes or replaces a schedule of the activity or workflow TARGET. The schedule stays until it is deleted.

    `trigger` fires a schedule now, even if it is paused, and does not move its next tick.
    """
    given = {flag: value for flag, value in flags.items() if value not in (None, ())}
    for flag in given:
        if action != (None if flag in _FOR_LISTING else "put"):
            where = "the listing" if flag in _FOR_LISTING else "`schedules put`"
            raise click.UsageError(f"--{flag.replace('_', '-')} goes only with {where}.")
    if action is None:
        _show(session, **given)
    elif name is None:
        raise click.UsageError(f"say which schedule to {action}.")
    elif action == "put":
        _put(session, name, call, given)
    elif call:
        raise click.UsageError(f"`schedules {action}` takes one name.")
    else:
        _steer(session, action, name)


def _steer(session: Session, action: str, name: str) -> None:
    control = session.service.control
    check_name("a schedule's name", name)
    if action == "delete":
        control.delete_schedule(name)
        control.log("delete schedule", name)
        session.emit({"name": name, "deleted": True}, lambda: [f"deleted {name}"])
        return
    waiting.for_starting_worker(name, lambda: session.service.inspect.is_schedule_unheard_of(name))
    if action == "trigger":
        id = control.trigger_schedule(name)
        session.emit({"name": name, "id": id}, lambda: [id])
    else:
        control.pause_schedule(name, action == "pause")
        session.emit({"name": name, "paused": action == "pause"}, lambda: [f"{action}d {name}"])


def _put(session: Session, name: str, call: tuple[str, ...], given: dict[str, Any]) -> None:
    # These bring pydantic, which a listing has no need of.
    from clockout._app.definitions import Activity, Workflow, definition_of
    from clockout._client import scheduling
    from clockout_starter.input import arguments

    if not call:
        raise click.UsageError("say what it starts, as in `schedules put NAME ACTIVITY --every 1h`.")
    if ("every" in given) == ("cron" in given):
        raise click.UsageError("give either --every or --cron.")
    service, (target, *pairs) = session.service, call
    options: dict[str, Any] = {it: given[it] for it in ("task_list", "decider_list", "priority") if it in given}
    if headers := parse_pairs("header", given.get("header", ())):
        options["headers"] = headers
    if "task_list" in options or "decider_list" in options:
        is_activity = "task_list" in options
    else:
        unknown = definition_of(Activity.named(target))
        waiting.for_starting_worker(target, lambda: service.submit.is_unheard_of(unknown))
        is_activity = scheduling.target_of(service, target).kind == "activity"
    asked = definition_of((Activity.named(target) if is_activity else Workflow.named(target)).options(**options))
    published = service.submit.resolve(asked).published
    assert published is not None
    timing: dict[str, Any] = {"every": None, "cron": None, "timezone": "UTC", "overlap": False, "catch_up": 1}
    timing |= {flag: given[flag] for flag in timing.keys() & given.keys()}
    schedule, put = scheduling.prepare(
        service, name, asked, *arguments.parse(published, pairs, given.get("input")), **timing
    )
    if warning := schedule.warning(int(1000 * time.time())):
        say(f"warning: {warning}")
    if has_changed := put():
        service.control.log("put schedule", name)
    info = service.inspect.schedule(name)
    outcome = f"put {name}" if has_changed else f"{name} is unchanged"
    after = "it is paused" if info.paused else f"its next tick is at {local(info.next)}"
    session.emit(_document(info) | {"changed": has_changed}, lambda: [f"{outcome}; {after}"])


def _show(session: Session, prefix: str = "", limit: int | None = None, offset: int = 0) -> None:
    inspect = session.service.inspect
    limit = limit or (None if session.as_json else _MOST_IN_A_TABLE)
    views = inspect.schedules(prefix, limit, offset)
    rows = (
        (it.name, it.target, it.rule, local(it.last), "paused" if it.paused else local(it.next), it.skipped)
        for it in views
    )
    session.emit(
        list(map(_document, views)), lambda: listing(("NAME", "STARTS", "WHEN", "LAST", "NEXT", "SKIPPED"), list(rows))
    )
    for why, count in Counter(it.overdue for it in views if it.overdue).most_common():
        say(f"warning: overdue, {counted(count, 'schedule')}: {why}")
    if len(views) == limit and (more := inspect.count_schedules(prefix) - offset - limit) > 0:
        say(f"and {more:,} more; use --prefix, --offset or --limit")
    if not (views or prefix or offset):
        say("no schedules; workers install those of their app when they start, and `schedules put` makes others")


def _document(info: ScheduleInfo) -> dict[str, Any]:
    return {**vars(info), "last": iso(info.last), "next": iso(info.next)}
