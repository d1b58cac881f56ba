"""The flags that say which workers a command is for."""

from collections.abc import Callable
from typing import Any

import click

from clockout._cli.shared import parse_labels
from clockout_starter.session import F, together

worker_filters = together(
    click.option("--task-list", metavar="LIST", help="Only workers that serve this list."),
    click.option("--host", help="Only workers on this host."),
    click.option("--label", multiple=True, metavar="K=V", help="Only workers with this label. Repeatable."),
    click.option("--build", metavar="ID", help="Only workers of this build."),
    click.option("--except-build", metavar="ID", help="Only workers of any other build."),
)


def selectors(to: str, all: str = "Choose every worker that runs tasks.") -> Callable[[F], F]:
    """`to` and `all` are the help of those flags."""
    return together(
        click.option("--count", type=int, metavar="N", help="Choose exactly N workers."),
        click.option("--to", type=int, metavar="N", help=to),
        click.option("--worker", multiple=True, metavar="NAME...", help="Choose these workers."),
        click.argument("more_workers", nargs=-1, metavar=""),
        click.option("--all", is_flag=True, help=all),
        worker_filters,
    )


def keywords(
    *, worker: tuple[str, ...], more_workers: tuple[str, ...], label: tuple[str, ...], **others: Any
) -> dict[str, Any]:
    """The flags, as the keywords of a `Selection`."""
    if more_workers and not worker:
        raise click.UsageError(f"unexpected argument {more_workers[0]!r}; did you mean --worker or --count?")
    return {"workers": (*worker, *more_workers), "labels": parse_labels(label), **others}
