"""Printing the result or the status of a task or run, and `--wait` for the commands that have it."""

import contextlib
import dataclasses
import functools
import math
import time
from collections.abc import Callable
from typing import Any, cast

import click

from clockout._cli.shared import DURATION, Exit, say
from clockout._cli.values import compact, local
from clockout._client.batch_handles import BatchResults
from clockout._client.inspect import Inspect
from clockout._core.errors import NotFound, RedisUnavailable, ResultTimeout
from clockout._core.models import RunInfo, TaskInfo
from clockout._core.text import span
from clockout._values.notes import json_form
from clockout_starter.render.progress import document, error_lines, summary
from clockout_starter.session import F, Session, together

# In seconds.
OUTAGE_WAITED_OUT = 60
_TIME_TO_START = 10.0


def for_starting_worker(name: str, is_unheard_of: Callable[[], bool]) -> None:
    """A script may start a worker on one line, and use a name from its app on the next."""
    if is_unheard_of():
        say(f"no worker has {name} yet; waiting {span(_TIME_TO_START)} in case one is starting")
        until = time.monotonic() + _TIME_TO_START
        while is_unheard_of() and time.monotonic() < until:
            time.sleep(0.1)


def options(function: F) -> F:
    """`--timeout` implies `--wait`."""

    @functools.wraps(function)
    def run(*arguments: Any, wait: bool, timeout: float | None, **others: Any) -> Any:
        return function(*arguments, wait=wait or timeout is not None, timeout=timeout, **others)

    flags = together(
        click.option("--wait", is_flag=True, help="Wait for the result, and print it."),
        click.option("--timeout", type=DURATION, help="Wait for this long at most, then exit with 1."),
    )
    return cast(F, flags(run))


def wait_for(inspect: Inspect, id: str, timeout: float | None, batch: BatchResults | None = None) -> TaskInfo | RunInfo:
    """Wait, saying so whenever something holds the task or run up. After a timeout, it is still open.

    Meanwhile the results of the rest of its `batch` are kept.
    """
    turn = min(batch.copy_every, 1) if batch else 1
    inspect, told = inspect.retrying_for(OUTAGE_WAITED_OUT), None
    until = time.monotonic() + (math.inf if timeout is None else timeout)
    try:
        while True:
            with contextlib.suppress(ResultTimeout):
                ended = inspect.wait(id, min(max(until - time.monotonic(), 0), turn), ride_out_outages=True)
                whole = read_or(inspect, ended)
                return whole if whole.status == ended.status else ended
            if batch:
                batch.copy_if_due()
            found = inspect.explain(id)
            if found.is_open and time.monotonic() >= until:
                say(f"error: {id} is still {found.status}; follow it with `starter result {id} --wait`")
                return found
            note = found.note or told or inspect.why_unserved(found)
            if found.is_open and note != told:
                say(f"note: {note}")
                told = note
    except (KeyboardInterrupt, RedisUnavailable):
        say("", f"{id} goes on. Follow it with: starter result {id} --wait")
        raise


def read_or(inspect: Inspect, known: TaskInfo | RunInfo) -> TaskInfo | RunInfo:
    """All that is stored about it; or what is `known`, if that has gone meanwhile."""
    try:
        return inspect.read(known.id)
    except NotFound:
        return known


def show_done(session: Session, id: str, message: str) -> Exit:
    """After a change to a task or run. A run's task is gone once it has ended."""
    session.emit(document(read_or(session.service.inspect, TaskInfo(id=id, status="cancelled"))), lambda: [message])
    return Exit.OK


def show_outcome(session: Session, id: str, timeout: float | None) -> Exit:
    found = wait_for(session.service.inspect, id, timeout)
    status = show(session, found)
    return Exit.FAILED if found.is_open else status


def show(session: Session, found: TaskInfo | RunInfo, more: dict[str, Any] | None = None) -> Exit:
    """A result goes to stdout as JSON, an open status as a word, and a failure to stderr. `more` is for `--json`."""
    found = dataclasses.replace(found, result=session.service.inspect.whole(found.result))
    has_failed = not found.is_open and found.status != "completed"
    lines = [] if has_failed else [found.status if found.is_open else compact(json_form(found.result))]
    session.emit(document(found) | (more or {}), lambda: lines)
    if not session.as_json:
        if found.error and found.error["traceback"].startswith(("Traceback", "  + Exception Group")):
            say(*error_lines(found.error))
        if has_failed:
            say(f"error: {found.id} {found.status.replace('_', ' ')}: {summary(found)}".rstrip(": "))
        elif found.note:
            say(f"note: {found.note}")
        if isinstance(found, TaskInfo) and found.due:
            say(f"due: {local(found.due)}")
        if isinstance(found, TaskInfo) and found.status == "running" and found.details is not None:
            say(f"progress: {compact(found.details)}")
    return Exit.FAILED if has_failed else Exit.OK
