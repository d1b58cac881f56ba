"""`starter doctor`."""

import dataclasses
from collections.abc import Iterator

from clockout._cli.shared import Exit
from clockout._core.text import counted
from clockout._store.fleet import overview
from clockout._store.keys import SHUTDOWN_LIST
from clockout._store.redis import server
from clockout._store.redis.connection import Link
from clockout._store.redis.server import Finding
from clockout._store.runs import records as runs
from clockout_starter.render.output import Session, command


@command
def doctor(session: Session) -> Exit:
    """Check Redis and the fleet, and say what to do.

    The exit status is 1 if there is a problem. Warnings leave it at 0.
    """
    link = session.link
    fleet = overview.workers(link)
    findings = [
        *server.inspect(link),
        *_or_ok("lists", "every list with a backlog has a worker", _unserved(link, fleet)),
        *_or_ok("runs", "no run is stuck", _stuck(link)),
        *_or_ok("stock workers", "no stock RQ worker serves a list of Clockout tasks", _stock(link, fleet)),
    ]
    healthy = all(finding.level != "problem" for finding in findings)
    document = {"url": link.shown, "ok": healthy, "findings": [dataclasses.asdict(finding) for finding in findings]}
    session.emit(document, lambda: [f"{link.shown}, {counted(len(fleet), 'worker')}", *_lines(findings)])
    return Exit.OK if healthy else Exit.FAILED


def _lines(findings: list[Finding]) -> Iterator[str]:
    for finding in findings:
        yield f"{finding.level:<8} {finding.check}: {finding.found}"
        if finding.advice:
            yield f"{'':<8} {finding.advice}"


def _or_ok(check: str, fine: str, found: Iterator[tuple[str, str]]) -> list[Finding]:
    return [Finding("problem", check, *trouble) for trouble in found] or [Finding("ok", check, fine)]


def _unserved(link: Link, fleet: list[overview.WorkerView]) -> Iterator[tuple[str, str]]:
    stock = {name for lists in overview.stock_workers(link).values() for name in lists}
    for view in overview.task_lists(link, fleet):
        if view.queued and not view.workers and view.name not in stock:
            quiet = any(view.name in worker.task_lists and worker.state == "quiet" for worker in fleet)
            advice = (
                "Its workers are quiet: `starter resume`, or `rq resume`."
                if quiet
                else "Start a worker that serves it."
            )
            yield f"task list {view.name} has {counted(view.queued, 'task')} and no worker", advice
    served = {name for worker in fleet if worker.state in ("idle", "busy") for name in worker.decider_lists}
    for name, waiting in overview.decider_backlogs(link).items():
        if waiting and name not in served and name != SHUTDOWN_LIST:
            found = f"decider list {name} has {counted(waiting, 'decision')} and no worker"
            yield found, "Start a worker whose app has those workflows, without --no-decider."


def _stuck(link: Link) -> Iterator[tuple[str, str]]:
    for state in runs.waiting_for_code(link, 20):
        advice = f"Deploy code that can run it, and it goes on; or `starter terminate {state.id}`."
        yield f"run {state.id} of {state.name} is {state.note}", advice


def _stock(link: Link, fleet: list[overview.WorkerView]) -> Iterator[tuple[str, str]]:
    """A stock worker would fail our tasks, whose functions it cannot import."""
    ours = overview.activity_lists(link) | {name for it in fleet if not it.rq_jobs for name in it.task_lists}
    for worker, lists in overview.stock_workers(link).items():
        for name in ours.intersection(lists):
            yield (
                f"stock RQ worker {worker} serves task list {name}, and would fail the Clockout tasks on it",
                "Replace it with `worker --rq-jobs`, or give the activities a task list of their own.",
            )
