"""What every command shares: `--url` and `--json`, and printing that keeps users' text inert."""

import functools
import json
import shutil
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import click

from clockout._cli.shared import URL_HELP, Exit, say
from clockout._core.limits import check_id
from clockout._core.text import inert
from clockout._store.redis.connection import Link
from clockout._store.states import State


@dataclass
class Session:
    url: str | None
    as_json: bool

    @cached_property
    def link(self) -> Link:
        return Link(self.url)

    def emit(self, document: Any, text: Callable[[], Iterable[str]]) -> None:
        """Print the result: the document under `--json`, and otherwise the lines of `text()`."""
        if self.as_json:
            click.echo(json.dumps(document, indent=2))
        elif lines := list(text()):
            click.echo("\n".join(map(inert, lines)))


def command(function: Callable[..., int | None]) -> click.Command:
    """Make a command whose function gets a `Session` first."""

    @functools.wraps(function)
    def run(url: str | None, as_json: bool, **options: Any) -> int | None:
        return function(Session(url, as_json), **options)

    made = click.command()(run)
    made.params += [
        click.Option(["-u", "--url"], metavar="URL", help=URL_HELP),
        click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON document."),
    ]
    return made


id_argument = click.argument("id", callback=lambda _, __, value: check_id(value))


def width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def fit(text: str, columns: int) -> str:
    if width(text) <= columns:
        return text
    text = text[: max(columns - 1, 0)]
    while text and width(text) >= columns:
        text = text[:-1]
    return text + "…"


def terminal_columns() -> int | None:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], columns: int | None = None) -> list[str]:
    """Aligned lines, with numbers to the right. In `columns`, the last is cut first, then the widest but for ids."""
    given = list(rows)
    numeric = [bool(given) and all(isinstance(row[at], int) for row in given) for at in range(len(headings))]
    cells = [list(headings), *([f"{it:,}" if isinstance(it, int) else inert(str(it)) for it in row] for row in given)]
    widths = [max(map(width, column)) for column in zip(*cells, strict=True)]
    if columns is not None:
        room = columns - 2 * (len(widths) - 1)
        widths[-1] = min(widths[-1], max(room - sum(widths[:-1]), 12))
        cuttable = [at for at, heading in enumerate(headings) if heading != "ID"]
        while sum(widths) > room and widths[widest := max(cuttable, key=widths.__getitem__)] > 4:
            widths[widest] -= 1
    lines = []
    for row in cells:
        parts = []
        for cell, size, right in zip(row, widths, numeric, strict=True):
            cell = fit(cell, size)
            gap = " " * (size - width(cell))
            parts.append(gap + cell if right else cell + gap)
        lines.append("  ".join(parts).rstrip())
    return lines


def iso(time: float | None) -> str | None:
    return None if time is None else datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds")


def local(time: float | None) -> str:
    return "-" if time is None else f"{datetime.fromtimestamp(time):%Y-%m-%d %H:%M:%S}"


def compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def summary(state: State) -> str:
    return f"{state.error['type']}: {state.error['message']}" if state.error else state.note


def state_document(state: State) -> dict[str, Any]:
    document = {"id": state.id, "status": state.status, "result": state.result, "error": state.error}
    more: dict[str, Any] = {"kind": "run" if state.is_run else "task", "name": state.name, "note": state.note or None}
    if state.is_run:
        more |= {"decider_list": state.list, "stuck": state.stuck}
    else:
        more |= {"task_list": state.list, "attempt": state.attempt, "worker": state.worker or None}
        more |= {"details": state.details}
    return document | more | {"since": iso(state.since), "ended": iso(state.ended)}


def show_state(session: Session, state: State) -> Exit:
    """A result goes to stdout as JSON, an open status as a word, and a failure to stderr."""
    session.emit(
        state_document(state),
        lambda: [compact(state.result)] if state.status == "completed" else [state.status] * state.is_open,
    )
    if not session.as_json:
        if state.error and state.error["traceback"].startswith(("Traceback", "  + Exception Group")):
            say(state.error["traceback"].rstrip())
        if not state.is_open and state.status != "completed":
            say(inert(f"error: {state.id} {state.status.replace('_', ' ')}: {summary(state)}".rstrip(": ")))
        elif state.note:
            say(inert(f"note: {state.note}"))
        if state.status == "running" and state.details is not None:
            say(inert(f"progress: {compact(state.details)}"))
    return Exit.OK if state.is_open or state.status == "completed" else Exit.FAILED
