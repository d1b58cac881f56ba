"""`starter workers` and `starter lists`."""

import dataclasses
from collections.abc import Sequence

import click

from clockout._cli.shared import say
from clockout._core.text import span
from clockout._store.fleet import overview
from clockout._store.fleet.overview import ListView, WorkerView
from clockout_starter.render.output import Session, command, compact, table, terminal_columns


@command
@click.option("--watch", is_flag=True, help="A live view, with the task lists and throughput, until Ctrl+C.")
def workers(session: Session, watch: bool) -> None:
    """List the workers and what they are running."""
    if watch:
        if session.as_json:
            raise click.UsageError("--watch is a live view, so it cannot go with --json.")
        from clockout_starter.render.watch import watch_fleet

        watch_fleet(session.link)
        return
    fleet = overview.workers(session.link)
    overview.describe_tasks(session.link, fleet)
    rows = [
        (it.name, it.host, it.state, slots(it), ",".join(it.task_lists) or "(decider)", span(it.uptime), doing(it))
        for it in fleet
    ]
    headings = ("NAME", "HOST", "STATE", "SLOTS", "LISTS", "UP", "RUNNING")
    session.emit(
        [dataclasses.asdict(worker) for worker in fleet] if session.as_json else None,
        lambda: table(headings, rows, terminal_columns()) if rows else [],
    )
    if not fleet:
        say("no workers are running")


@command
def lists(session: Session) -> None:
    """Show each task list's depth and oldest wait."""
    found = overview.task_lists(session.link, overview.workers(session.link))
    session.emit(
        [dataclasses.asdict(view) for view in found], lambda: list_table(found, terminal_columns()) if found else []
    )
    if not found:
        say("no task lists yet")


def slots(worker: WorkerView) -> str:
    return f"{sum(task.id is not None for task in worker.tasks)}/{worker.slots}"


def doing(worker: WorkerView, most: int = 3) -> str:
    """Its longest-running tasks, each with its age and progress."""
    parts = [
        f"{task.name or task.id} {span(task.seconds)}"
        + ("" if task.details is None else f" {compact(task.details)[:60]}")
        for task in worker.tasks[:most]
    ]
    return ", ".join(parts + [f"{len(worker.tasks) - most} more"] * (len(worker.tasks) > most))


def list_table(views: Sequence[ListView], columns: int | None) -> list[str]:
    rows = [
        (
            it.name,
            it.queued,
            "-" if it.oldest_wait is None else span(it.oldest_wait),
            it.running,
            it.scheduled,
            it.failed,
            it.workers,
        )
        for it in views
    ]
    return table(("LIST", "QUEUED", "OLDEST", "RUNNING", "SCHEDULED", "FAILED", "WORKERS"), rows, columns)
