"""What every command shares: `--url` and `--json`, the service behind them, and printing that keeps text inert."""

import functools
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import click

from clockout._cli.shared import URL_HELP
from clockout._client.service import Service
from clockout._core.limits import check_id
from clockout._core.small_tools import cached_property
from clockout._core.text import inert

F = TypeVar("F", bound=Callable[..., Any])


@dataclass
class Session:
    url: str | None
    as_json: bool
    # None puts the document on one line, for a command that prints several.
    indent: int | None = 2

    @cached_property
    def service(self) -> Service:
        return Service(self.url)

    def emit(self, document: Any, text: Callable[[], Iterable[str]] = tuple) -> None:
        """Print the result: the document under `--json`, and otherwise the lines of `text()`."""
        if self.as_json:
            click.echo(json.dumps(document, indent=self.indent))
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
        click.Option(["--json", "as_json"], is_flag=True, help="Print JSON."),
    ]
    return made


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """One decorator for several options, which the help lists in this order."""

    def decorate(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


id_argument = click.argument("id", callback=lambda _, __, value: check_id(value))
limit_option = click.option(
    "--limit", type=click.IntRange(1, 10_000), default=50, metavar="N", help="Show at most N.  [default: 50]"
)
