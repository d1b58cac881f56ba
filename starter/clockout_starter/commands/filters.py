"""The flags that choose tasks or runs, for the commands that list them and those that take `--all`."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import Any, cast

import click

from clockout._cli.shared import parse_duration
from clockout._core.errors import InvalidInput
from clockout._core.models import RUN_STATUSES
from clockout._core.small_tools import do_nothing
from clockout._core.text import quoted
from clockout._incidents.matching import parse_match
from clockout._incidents.selection import TASK_STATUSES
from clockout._runs.selection import ANY_SIGNAL
from clockout_starter.progress_bar import progress_bar
from clockout_starter.session import F, together

OF_RUNS = ("workflow", "tags", "waits_for_signal")
OF_TASKS = ("task_list", "name", "error", "match")


def moment(_: click.Context, __: click.Parameter, text: str | None) -> datetime | float | None:
    """A duration, or a time, which is local unless it has a zone."""
    if text is None:
        return None
    if not re.fullmatch(r"\d{8,}", text) and (ago := parse_duration(text)) is not None:  # That is a date.
        return ago
    try:
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError):
        why = f"{quoted(text)} is not a duration such as 2h, or a time such as 2030-01-31T09:00"
        raise click.BadParameter(why) from None


def _match(context: click.Context, _: click.Parameter, given: Sequence[str]) -> dict[str, str]:
    """Only a listing takes a value alone. For a command that changes tasks, it may be a key that has lost its value."""
    for text in given:
        if "=" not in text and context.command.name != "tasks":
            raise InvalidInput(f"a match is written KEY=VALUE, or '*=VALUE' for any key, which {quoted(text)} is not")
    return parse_match(given)


_FLAGS = {
    "task_list": click.option("--task-list", metavar="LIST", help="Only this list's tasks."),
    "name": click.option("--name", metavar="NAME", help="Only tasks of this activity."),
    "error": click.option("--error", metavar="TEXT", help="Only tasks whose error has this text."),
    "match": click.option(
        "--match",
        multiple=True,
        metavar="KEY=VALUE",
        callback=_match,
        help="Only tasks with this argument or header. The key * stands for any. Repeatable.",
    ),
    "workflow": click.option("--type", "workflow", metavar="NAME", help="Only runs of this workflow."),
    "tags": click.option("--tag", "tags", multiple=True, metavar="TAG", help="Only runs with this tag. Repeatable."),
    "waits_for_signal": click.option(
        "--waits-for-signal",
        is_flag=False,
        flag_value=ANY_SIGNAL,
        metavar="[NAME]",
        help="Only runs that wait for a signal, or for the signal NAME.",
    ),
    "since": click.option(
        "--since", metavar="WHEN", callback=moment, help="Only those since 2h ago, say, or since 2030-01-31T09:00."
    ),
    "until": click.option(
        "--until", metavar="WHEN", callback=moment, help="Only those before then, written as for --since."
    ),
}


def filters(statuses: Sequence[str], names: Sequence[str]) -> Callable[[F], F]:
    """The command gets them as one keyword, `filters`, which has those that were given."""
    flags = {"status": click.option("--status", type=click.Choice(statuses), help="Only those with this status.")}
    flags |= {name: _FLAGS[name] for name in (*names, "since", "until")}

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def run(*arguments: Any, **options: Any) -> Any:
            values = {name: options.pop(name) for name in flags}
            given = {name: value for name, value in values.items() if value not in (None, (), {})}
            return function(*arguments, filters=given, **options)

        return cast(F, together(*flags.values())(run))

    return decorate


run_filters = filters((*RUN_STATUSES, "stuck"), OF_RUNS)
task_filters = filters(TASK_STATUSES, OF_TASKS)


def for_runs(given: dict[str, Any]) -> Any:
    """The filters, under the names that a `RunSelection` has for them."""
    return {"name" if name == "workflow" else name: value for name, value in given.items()}


@contextlib.contextmanager
def searching() -> Iterator[Callable[[int, int], object]]:
    """Shows a bar once a search has turned out to be long."""
    with contextlib.ExitStack() as stack:
        show: Callable[[int], object] = do_nothing

        def on_search(done: int, total: int) -> None:
            nonlocal show
            if show is do_nothing and done > 5000:
                show = stack.enter_context(progress_bar("searching", total))
            show(done)

        yield on_search
