"""`starter demo`: the whole story, on a private Redis, with real worker processes."""

import contextlib
import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from clockout import Client, ShutdownReport
from clockout._cli.shared import Exit
from clockout._client.service import Service
from clockout._core.text import counted
from clockout._fleet.selection import Selection
from clockout._values.sealing import new_key
from clockout_starter import serving
from clockout_starter.commands import living_demo
from clockout_starter.commands.console import serving_options
from clockout_starter.input.idle_flags import refuse_beside
from clockout_starter.render.shutdown import LiveProgress, report_lines
from clockout_starter.session import Session, command
from clockout_starter.stage import Stage, set_up
from clockout_workflows.demo import album, resize

_APP = "clockout_workflows.demo"
_WORKERS = ("w1", "w2", "w3", "w4")
_PHOTOS = [f"photo-{number}.png" for number in range(1, 13)]
# In seconds: each worker's first task, and the others.
_LONG, _SHORT = 2.5, 0.4


@command
@click.option("--console", is_flag=True, help="Show a busy fleet in the web console instead, until Ctrl+C.")
@serving_options
def demo(session: Session, console: bool, address: tuple[str, int], no_token: bool) -> Exit:
    """Retire 2 of 4 busy workers, and count that nothing is lost.

    The demo starts a Redis of its own, and leaves nothing behind.
    """
    if session.url:
        raise click.UsageError("--url would do nothing, since the demo starts a Redis of its own.")
    if console:
        serving.check_installed()
    else:
        refuse_beside("a demo that has no --console", "address", "no_token")

    def tell(text: str) -> None:
        click.echo(text, err=session.as_json)

    with set_up() as stage:
        try:
            service = stage.start_redis(tell)
            stage.stop_if_interrupted()
            if console:
                key = os.environ["CLOCKOUT_KEYS"] = new_key()
                tell(f"For other commands: export CLOCKOUT_URL={service.url} CLOCKOUT_KEYS={key}")
                server = serving.ConsoleServer(service.url, address, no_token=no_token)
                words = [*server.in_words, "Ctrl+C stops it, and the fleet."]
                living_demo.play(stage, service.url, server, lambda: session.emit(server.document, lambda: words))
                return Exit.OK
            document = _play(stage, service, tell)
        finally:
            tell("Stopping the workers and Redis.")
    session.emit(document)
    return Exit.OK if document["ok"] else Exit.FAILED


def _play(stage: Stage, service: Service, tell: Callable[[str], None]) -> dict[str, Any]:
    ledger, gate = stage.folder / "ledger", stage.folder / "gate"
    variables = {"CLOCKOUT_DEMO_LEDGER": str(ledger), "CLOCKOUT_DEMO_GATE": str(gate)}
    processes = {
        name: stage.start_worker(service.url, _APP, ["--name", name, "--host", f"host-{name[1:]}"], **variables)
        for name in _WORKERS
    }

    def wait_until_all(state: str) -> None:
        stage.wait_until(
            lambda: [worker.state for worker in service.inspect.workers_in_brief()] == [state] * len(_WORKERS),
            f"the demo's workers did not all become {state}",
        )

    wait_until_all("idle")
    tell(f"Started {counted(len(_WORKERS), 'worker')}: {', '.join(_WORKERS)}.")
    client = Client(service.url)
    jobs, pages = _PHOTOS[:8], _PHOTOS[8:]
    handles = client.enqueue_many(
        resize, [{"photo": it, "seconds": _LONG if it in jobs[:4] else _SHORT} for it in jobs]
    )
    run = client.start(album, pages, _SHORT)
    tell(f"Enqueued {counted(len(jobs), 'task')}, and started a workflow of {len(pages)} more.")
    wait_until_all("busy")
    tell("Every worker is now in the middle of a task.\n\n$ starter shutdown --count 2")
    report = _retire_two(stage, service, once_chosen=gate.touch)
    tell("\n".join(report_lines(report)))
    retired = [processes[worker.name] for worker in report.workers]
    stage.wait_until(lambda: all(it.poll() is not None for it in retired), "the retired workers did not exit")
    statuses = [it.returncode for it in retired]
    left = [worker.name for worker in service.inspect.workers_in_brief()]
    tell(f"\nBoth exited, with status {' and '.join(map(str, statuses))}. {' and '.join(left)} work off the rest.")
    ids = [run.id, *(handle.id for handle in handles)]
    stage.wait_until(lambda: not any(service.inspect.read(id).is_open for id in ids), "the demo's tasks did not end")
    results = [handle.result(0) for handle in handles] + run.result(0)
    counts = _count(ledger)
    tell(
        f"Counted from the ledger that the tasks wrote: {counts['ran_once']} of {counts['tasks']} ran exactly once, "
        f"{counts['lost']} lost, {counts['repeated']} repeated, {counted(len(results), 'result')}, "
        f"{counted(counts['exit_hooks'], 'exit hook')}."
    )
    ok = report.ok and counts["ran_once"] == counts["tasks"] and statuses == [0, 0]
    return {"ok": ok, **counts, "shutdown": report.model_dump(mode="json")}


def _retire_two(stage: Stage, service: Service, once_chosen: Callable[[], object]) -> ShutdownReport:
    request = service.shutdown.request(Selection(count=2), None)
    with contextlib.closing(request.follow()) as steps, LiveProgress(request) as progress:
        for orders in steps:
            stage.stop_if_interrupted()
            once_chosen()
            progress.update(orders)
    return request.report()


def _count(ledger: Path) -> dict[str, int]:
    events = Counter(ledger.read_text().splitlines())
    return {
        "tasks": len(_PHOTOS),
        "ran_once": sum(events[f"begin {photo}"] == events[f"end {photo}"] == 1 for photo in _PHOTOS),
        "lost": sum(not events[f"end {photo}"] for photo in _PHOTOS),
        "repeated": sum(events[f"begin {photo}"] > 1 for photo in _PHOTOS),
        "exit_hooks": sum(events[f"hook {name}"] for name in _WORKERS),
    }
