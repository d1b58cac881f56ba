"""`starter enqueue` and `starter start`."""

import time
from typing import Any

import click

from clockout._cli.shared import DURATION, Exit, say
from clockout._core.errors import InvalidInput
from clockout._core.text import counted
from clockout._define.definitions import Activity, Workflow
from clockout._service.catalog import Catalog
from clockout._service.target import Target
from clockout._store import states
from clockout._store.redis.connection import new_id
from clockout._store.runs import records as runs
from clockout._store.tasks import queue as tasks
from clockout_starter import waiting
from clockout_starter.input import arguments, batch
from clockout_starter.render.output import Session, command, compact, state_document, summary

_pairs = click.argument("pairs", nargs=-1, metavar="[KEY=VALUE]...")
_input = click.option(
    "--input", metavar="JSON", help="The arguments as a JSON object, or an array for positional ones."
)


@command
@click.argument("name")
@_pairs
@_input
@click.option("--file", metavar="F.jsonl", help="A task for each JSON object in this file, or in standard input for -.")
@click.option(
    "--task-list", metavar="LIST", help="Instead of the activity's own. Needed if no worker has registered it."
)
@click.option("--id", help="Repeating an id adds nothing. With --file, the tasks are ID-1, ID-2 and so on.")
@click.option("--delay", type=DURATION, help="Put it on its list only after this long.")
@waiting.options
def enqueue(
    session: Session,
    name: str,
    pairs: tuple[str, ...],
    input: str | None,
    file: str | None,
    wait: bool,
    timeout: float | None,
    **options: Any,
) -> Exit:
    """Enqueue a task of the activity NAME, and print its id."""
    target = Target(Catalog(session.link), Activity.named(name).options(**_given(options)), Activity)
    args, kwargs = _arguments(target, pairs, input)
    if file is not None:
        if args:
            raise InvalidInput(
                "with --file, --input must be an object: it gives the arguments that all the tasks share"
            )
        return _enqueue_file(session, target, file, kwargs, options["id"] or new_id()[:12], wait, timeout)
    spec = target.task_spec
    id = spec.id or new_id()
    is_new = tasks.enqueue(session.link, spec, [(id, spec.data(target.input(args, kwargs)))])
    if not is_new:
        say(f"note: task {id} exists already, so nothing was added")
    state = states.State(id, "queued", name=name, list=str(spec.words[0])) if is_new else states.read(session.link, id)
    return _finish(session, state, wait, timeout)


@command
@click.argument("name")
@_pairs
@_input
@click.option(
    "--decider-list", metavar="LIST", help="Instead of the workflow's own. Needed if no worker has registered it."
)
@click.option("--id", help="Refused while a run with this id is open.")
@waiting.options
def start(
    session: Session,
    name: str,
    pairs: tuple[str, ...],
    input: str | None,
    wait: bool,
    timeout: float | None,
    **options: Any,
) -> Exit:
    """Start a run of the workflow NAME, and print its id."""
    target = Target(Catalog(session.link), Workflow.named(name).options(**_given(options)), Workflow)
    id = runs.start(session.link, name, target.options, target.input(*_arguments(target, pairs, input)))
    state = states.State(id, "running", is_run=True, name=name, list=target.options.get("decider_list", "default"))
    return _finish(session, state, wait, timeout)


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _arguments(target: Target, pairs: tuple[str, ...], input: str | None) -> tuple[list[Any], dict[str, Any]]:
    assert target.published is not None
    return arguments.parse(target.published, pairs, input)


def _finish(session: Session, state: states.State, wait: bool, timeout: float | None) -> Exit:
    if wait:
        return waiting.show_outcome(session, state.id, timeout)
    session.emit(state_document(state), lambda: [state.id])
    return Exit.OK


def _enqueue_file(
    session: Session, target: Target, path: str, shared: dict[str, Any], id: str, wait: bool, timeout: float | None
) -> Exit:
    total, new = batch.enqueue_file(session.link, target, path, shared, id)
    ids = f": {id}-1" + f" to {id}-{total}" * (total > 1) if total else ""
    there = f" ({total - new:,} more had been already)" if new < total else ""
    document = {"id": id, "status": "queued", "result": None, "error": None, "count": total, "enqueued": new}
    if not wait:
        session.emit(document, lambda: [f"enqueued {counted(new, 'task')}{there}{ids}"])
        return Exit.OK
    began, results, errors = time.monotonic(), [], []
    for number in range(1, total + 1):
        left = None if timeout is None else max(began + timeout - time.monotonic(), 0)
        state = waiting.wait_for(session.link, f"{id}-{number}", left)
        if state.is_open:
            session.emit(document, list)
            return Exit.FAILED
        results.append(state.result)
        if state.status != "completed":
            errors.append(state.error)
            say(f"error: {state.id} {state.status}: {compact(summary(state))}")
    outcome = {"status": "failed", "error": errors[0]} if errors else {"status": "completed"}
    session.emit(document | outcome | {"result": results}, lambda: map(compact, results))
    return Exit.FAILED if errors else Exit.OK
