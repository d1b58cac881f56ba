"""`starter shutdown`, `quiet` and `resume`."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from clockout._cli.shared import DURATION, Exit, parse_labels, say
from clockout._core.reports import ShutdownReport
from clockout._core.text import counted, inert, span
from clockout._service.shutdown import Request
from clockout._store.redis.connection import Link
from clockout._store.shutdown import orders
from clockout._store.shutdown.orders import Chosen, Selection
from clockout_starter.render.output import Session, command, table
from clockout_starter.render.shutdown import Following, warn_of_last_workers
from clockout_workflows import deciding

F = TypeVar("F", bound=Callable[..., Any])


def _selectors(to: str) -> Callable[[F], F]:
    options = [
        click.option("--count", type=int, metavar="N", help="Exactly N workers."),
        click.option("--to", type=int, metavar="N", help=to),
        click.option("--worker", multiple=True, metavar="NAME...", help="These workers."),
        click.argument("more_workers", nargs=-1, metavar=""),
        click.option("--all", is_flag=True, help="Every worker that runs tasks."),
        click.option("--task-list", metavar="LIST", help="Only workers that serve this list."),
        click.option("--host", help="Only workers on this host."),
        click.option("--label", multiple=True, metavar="K=V", help="Only workers with this label. Repeatable."),
    ]

    def decorate(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def _selection(flags: dict[str, Any]) -> Selection:
    if flags["more_workers"] and not flags["worker"]:
        raise click.UsageError(f"unexpected argument {flags['more_workers'][0]!r}; did you mean --worker or --count?")
    workers, labels = (*flags["worker"], *flags["more_workers"]), parse_labels(flags["label"])
    return Selection.of(
        flags["count"], flags["to"], workers, flags["all"], flags["task_list"], flags["host"], labels,
        flags.get("keep"), flags.get("timeout"),
    )  # fmt: skip


@command
@_selectors("As many as it takes to leave N. Safe to repeat.")
@click.option("--keep", type=int, metavar="N", help="Refuse to leave fewer than N.")
@click.option("--timeout", type=DURATION, help="Cancel and hand back tasks that are still running after this long.")
@click.option("--id", metavar="KEY", help="A repeat with the same key joins the first request.")
@click.option("--dry-run", is_flag=True, help="Say who would be chosen, and why.")
@click.option("--no-wait", is_flag=True, help="Return as soon as the workers are chosen.")
def shutdown(session: Session, id: str | None, dry_run: bool, no_wait: bool, **flags: Any) -> Exit:
    """Retire workers, once they have finished their tasks.

    Each stops polling, finishes what it is running, reports back, runs its exit hooks and exits.
    """
    if id and not dry_run and all(value is None or value is False or value == () for value in flags.values()):
        selection = None
    else:
        selection = _selection(flags)
    if dry_run and selection:
        _show_plan(session, orders.choose(session.link, "plan", selection))
        return Exit.OK
    report = retire(session.link, selection, id, wait=not no_wait)
    session.emit(report.model_dump(mode="json"), lambda: report_lines(report))
    if no_wait and any(worker.outcome == "draining" for worker in report.workers):
        say(_how_to_follow(report.id))
    return Exit.OK if report.ok else Exit.FAILED


def retire(link: Link, selection: Selection | None, id: str | None, *, wait: bool) -> ShutdownReport:
    request = Request(link, selection, id)
    if request.joined:
        say(f"request {request.id} was made before, so this joins it and retires no more")
    try:
        with deciding.as_guest(link), Following(link, request.id) as following:
            for progress in request.follow():
                following.update(progress)
                if not wait:
                    break
    except KeyboardInterrupt:
        say("\n" + _how_to_follow(request.id))
        raise
    return request.report()


def _how_to_follow(id: str) -> str:
    return f"request {id} goes on. Follow it with: starter shutdown --id {id}"


def report_lines(report: ShutdownReport) -> list[str]:
    if not report.workers:
        return ["no worker needed to be retired"]
    rows = [
        (
            worker.name,
            worker.host,
            worker.outcome,
            worker.tasks_finished,
            worker.tasks_handed_back,
            "-" if worker.seconds is None else span(worker.seconds),
            ", ".join(f"{hook.name[:40]} {hook.status}" for hook in worker.hooks) or "-",
        )
        for worker in report.workers
    ]
    lines = table(("WORKER", "HOST", "OUTCOME", "FINISHED", "HANDED BACK", "TOOK", "HOOKS"), rows)
    for worker in report.workers:
        lines += [f"{worker.name}: {hook.name} {hook.status}: {hook.detail}" for hook in worker.hooks if hook.detail]
        if worker.periodic_cancelled:
            lines.append(f"{worker.name}: cancelled {counted(worker.periodic_cancelled, 'periodic run')}")
    return lines


def _show_plan(session: Session, chosen: Sequence[Chosen]) -> None:
    workers = [{"name": it.name, "host": it.host, "running": it.running, "why": _why(it)} for it in chosen]
    rows = [(it.name, it.host, _why(it)) for it in chosen]
    session.emit(
        {"id": None, "dry_run": True, "requested": len(chosen), "workers": workers},
        lambda: table(("WORKER", "HOST", "WHY"), rows) if rows else [],
    )
    warn_of_last_workers(chosen)
    say(f"dry run: this would retire {counted(len(chosen), 'worker')}; nothing was changed")


def _why(worker: Chosen) -> str:
    reasons = [f"busy with {counted(worker.running, 'task')}" if worker.running else "idle"]
    reasons += ["empties its host"] * worker.empties_host
    reasons += [f"last worker of {worker.last_of}" if worker.last_of else "its lists keep other workers"]
    return "; ".join(reasons)


@command
@_selectors("As many as it takes to leave N polling.")
def quiet(session: Session, **flags: Any) -> None:
    """Make workers take no more tasks, without exiting."""
    chosen = _switch(session, "quiet", _selection(flags), "is quiet")
    warn_of_last_workers(chosen)


@command
@_selectors("As many as it takes to have N polling.")
def resume(session: Session, **flags: Any) -> None:
    """Make quiet workers take tasks again."""
    _switch(session, "resume", _selection(flags), "is polling again")


def _switch(session: Session, action: orders.Action, selection: Selection, done: str) -> list[Chosen]:
    chosen = orders.choose(session.link, action, selection)
    workers = [{"name": it.name, "host": it.host, "running": it.running} for it in chosen]
    session.emit({"requested": len(chosen), "workers": workers}, lambda: [f"{it.name} {done}" for it in chosen])
    if not chosen:
        say(inert(f"no worker needed to {'be quieted' if action == 'quiet' else 'resume'}"))
    return chosen
