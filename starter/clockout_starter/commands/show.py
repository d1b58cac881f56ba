"""`starter show` and `starter stack`: a close look at one task or run."""

import dataclasses
from collections.abc import Iterator

from clockout._cli.values import between, compact, local, plain
from clockout._core.models import AttemptInfo, Description
from clockout._core.text import shorten
from clockout._runs import map_progress
from clockout_starter.render.progress import error_lines
from clockout_starter.session import Session, command, id_argument

_MOST_SHOWN = 4000


@command
@id_argument
def show(session: Session, id: str) -> None:
    """Show everything about a task or run: its input, its times, and every attempt."""
    about = session.service.inspect.describe(id)
    session.emit(plain(about), lambda: _lines(about))


@command
@id_argument
def stack(session: Session, id: str) -> None:
    """Show where a running task's code is."""
    text = session.service.incidents.stack(id)
    session.emit({"id": id, "stack": text}, text.splitlines)


def _lines(about: Description) -> Iterator[str]:
    for field in dataclasses.fields(about):
        if (shown := _field(about, field.name)) is not None:
            yield f"{field.name.replace('_', ' '):<16} {shown}"
    for attempt in about.attempts:
        yield from ("", *_attempt(attempt))
    if about.error and not (about.attempts and about.attempts[-1].error):
        yield from ("", *error_lines(about.error))


def _field(about: Description, name: str) -> str | None:
    """None if it gets no line."""
    value = getattr(about, name)
    if name == "input" or (name == "result" and about.status == "completed"):
        text = compact(value)
        return text if len(text) <= _MOST_SHOWN else f"{shorten(text, _MOST_SHOWN)} (--json has all of it)"
    if name in ("attempts", "error") or value in (None, [], {}, False):
        return None
    if name == "progress" and about.task_list is None:  # It is a run.
        return "; ".join(map(map_progress.in_words, value["maps"]))
    if name in ("enqueued", "due", "started", "ended"):
        return local(value)
    return value if isinstance(value, str) else compact(value)


def _attempt(it: AttemptInfo) -> Iterator[str]:
    took = f", after {between(it.started, it.ended)}" if it.ended else ""
    yield f"attempt {it.number}, on {it.worker}, at {local(it.started)}: {it.outcome.replace('_', ' ')}{took}"
    if it.error:
        yield from error_lines(it.error)
