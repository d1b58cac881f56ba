"""`starter enqueue` and `starter start`."""

from typing import Any, get_args

import click

from clockout._app.definitions import Activity, Definition, Workflow, definition_of
from clockout._app.keywords import IfClosed, IfOpen
from clockout._cli.shared import DURATION, Exit, parse_pairs, say
from clockout._cli.typing_text import parse_payload
from clockout._cli.values import compact
from clockout._core.errors import InvalidInput
from clockout._core.ids import new_id
from clockout._core.models import RunInfo, TaskInfo
from clockout._core.small_tools import do_nothing
from clockout._core.text import counted
from clockout._values.notes import json_form
from clockout_starter.commands import waiting
from clockout_starter.commands.batch_waiting import BatchWait
from clockout_starter.input import arguments, batch
from clockout_starter.input.cells import Locale
from clockout_starter.render.progress import document, summary
from clockout_starter.session import Session, command, together

_call = together(
    click.argument("name"),
    click.argument("pairs", nargs=-1, metavar="[KEY=VALUE]..."),
    click.option("--input", metavar="JSON", help="The arguments as a JSON object, or an array for positional ones."),
    click.option("--header", multiple=True, metavar="K=V", help="A header to send with the call. Repeatable."),
)
_priority = click.option("--priority", type=int, metavar="N", help="From -100 to 100; higher runs first.")


@command
@_call
@click.option("--file", metavar="FILE", help="Enqueue a task for each JSON object or CSV row. - is standard input.")
@click.option("--encoding", metavar="NAME", help="The file's encoding, such as cp1252, unless it is UTF-8 or UTF-16.")
@click.option(
    "--decimal", type=click.Choice([".", ","]), help="The decimal mark of a CSV file, for a number such as 1,234."
)
@click.option(
    "--dates", type=click.Choice(["dmy", "mdy"]), help="Whether the day or the month comes first in 1/2/2030."
)
@click.option(
    "--task-list", metavar="LIST", help="The list to put the task on. Needed if no worker has registered the activity."
)
@click.option("--id", help="The task's id; a repeat adds nothing. With --file, the ids are ID-1, ID-2 and so on.")
@click.option("--delay", type=DURATION, help="Run the task no sooner than this, such as 90s or 2h.")
@_priority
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
    """Enqueue a task of the activity NAME, and print its id.

    \b
      starter enqueue resize photo=cat.png width=200 --wait
      starter enqueue resize --file photos.csv
    """
    locale = Locale(*(options.pop(it) for it in Locale._fields))
    if any(locale) and file is None:
        raise click.UsageError("--encoding, --decimal and --dates go with --file.")
    target = _target(session, Activity.named(name), options)
    args, kwargs = _arguments(target, pairs, input)
    if file is not None:
        if args:
            raise InvalidInput(
                "with --file, --input must be an object: it gives the arguments that all the tasks share"
            )
        id = options["id"] or new_id()[:12]
        batch_wait = BatchWait(session.service, target, id) if wait else None
        on_stored = batch_wait.on_stored if batch_wait else do_nothing
        enqueued = batch.enqueue_file(session.service.submit, target, file, kwargs, id, locale, on_stored)
        return _finish_batch(session, id, enqueued, batch_wait, timeout)
    id, is_new = session.service.submit.enqueue(target.prepare(args, kwargs))
    if not is_new:
        has_replaced = id != options["id"] and target.options.unique and target.options.unique["debounce"] is not None
        say(f"note: task {id} exists already, {'and now has this input' if has_replaced else 'so nothing was added'}")
        return _finish(session, session.service.inspect.read(id), wait, timeout)
    task = TaskInfo(id=id, status="queued", name=name, task_list=target.options.task_list)
    return _finish(session, task, wait, timeout)


@command
@_call
@click.option(
    "--decider-list",
    metavar="LIST",
    help="The list of the workers that run its code. Needed if no worker has registered the workflow.",
)
@click.option("--id", help="The run's id. By default, a start is refused while a run with this id is open.")
@click.option("--if-open", type=click.Choice(get_args(IfOpen)), help="What to do if a run with this id is open.")
@click.option("--if-closed", type=click.Choice(get_args(IfClosed)), help="What to do if a run with this id has ended.")
@click.option(
    "--signal",
    nargs=2,
    metavar="NAME JSON",
    help="Send this signal too. If the run is open already, only send the signal.",
)
@click.option(
    "--tag",
    "tags",
    multiple=True,
    metavar="TAG",
    help="A tag to find the run by, in place of the workflow's own. Repeatable.",
)
@click.option("--delay", type=DURATION, help="Begin no sooner than this, such as 90s or 2h.")
@_priority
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
    """Start a run of the workflow NAME, and print its id.

    \b
      starter start checkout order=42 --id order-42 --wait
    """
    if signal := options["signal"]:
        options["signal"] = signal[0], parse_payload(signal[1])
    target = _target(session, Workflow.named(name), options | {"tags": options["tags"] or None})
    id, key, is_new = session.service.submit.start(target.prepare(*_arguments(target, pairs, input)))
    if not is_new:
        say(f"note: run {id} exists already, so this joined it")
        return _finish(session, session.service.inspect.read(id, key), wait, timeout)
    run = RunInfo(
        id=id, status="running", name=name, decider_list=target.options.decider_list, tags=target.options.tags
    )
    return _finish(session, run, wait, timeout)


def _target(session: Session, named: Activity[..., Any] | Workflow[..., Any], flags: dict[str, Any]) -> Definition:
    given = {name: value for name, value in flags.items() if value is not None}
    if headers := parse_pairs("header", given.pop("header")):
        given["headers"] = headers
    target, submit = definition_of(named.options(**given)), session.service.submit
    waiting.for_starting_worker(target.name, lambda: submit.is_unheard_of(target))
    return submit.resolve(target)


def _arguments(target: Definition, pairs: tuple[str, ...], input: str | None) -> tuple[list[Any], dict[str, Any]]:
    assert target.published is not None
    return arguments.parse(target.published, pairs, input)


def _finish(session: Session, found: TaskInfo | RunInfo, wait: bool, timeout: float | None) -> Exit:
    if wait:
        return waiting.show_outcome(session, found.id, timeout)
    session.emit(document(found), lambda: [found.id])
    return Exit.OK


def _finish_batch(
    session: Session, id: str, enqueued: batch.Enqueued, wait: BatchWait | None, timeout: float | None
) -> Exit:
    total, new, twins = enqueued
    queued = {"id": id, "status": "queued", "result": None, "error": None, "count": total, "enqueued": new}
    if not wait:
        session.emit(queued, lambda: [_batch_in_words(id, enqueued)])
        return Exit.OK
    results, errors = [], []
    for found in wait.endings(twins, timeout):
        if found.is_open:
            session.emit(queued)
            return Exit.FAILED
        results.append(json_form(session.service.inspect.whole(found.result)))
        if found.status != "completed":
            errors.append(found.error)
            say(f"error: {found.id} {found.status}: {compact(summary(found))}")
    outcome = {"status": "failed", "error": errors[0]} if errors else {"status": "completed"}
    session.emit(queued | outcome | {"result": results}, lambda: map(compact, results))
    return Exit.FAILED if errors else Exit.OK


def _batch_in_words(id: str, enqueued: batch.Enqueued) -> str:
    total, new, twins = enqueued
    said = f"enqueued {counted(new, 'task')}"
    if twins:
        said += f" ({total - new:,} more were the same as one that is waiting, or had been already)"
    elif new < total:
        said += f" ({total - new:,} more had been already)"
    return said + {0: "", 1: f": {id}-1"}.get(total, f": {id}-1 to {id}-{total}")
