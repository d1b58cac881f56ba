"""What the commands share that act on some ids, or on `--all` that match some filters."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import click

from clockout._cli.shared import say
from clockout._core.errors import RedisFull, RedisUnavailable
from clockout_starter.progress_bar import progress_bar
from clockout_starter.session import together

# An action on many. It takes a function to report its progress to, and returns how many it changed.
Work = Callable[[Callable[[int], object]], int]


class Many(Protocol):
    count: int
    done: int


options = together(
    click.option("--all", "many", is_flag=True, help="Act on all that match the filters, in place of an ID."),
    click.option("--dry-run", is_flag=True, help="Say what would be done, and change nothing."),
    click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation."),
)


def check_choice(ids: Sequence[str], many: bool, filters: Mapping[str, Any]) -> None:
    if bool(ids) == many:
        raise click.UsageError("give either an ID, or --all with filters.")
    if ids and filters:
        raise click.UsageError("filters go with --all, not with an ID.")


def with_progress(many: Many, action: Work) -> int:
    try:
        with progress_bar("working", many.count) as show:
            return action(show)
    except (KeyboardInterrupt, RedisUnavailable, RedisFull):
        say(f"stopped after about {many.done:,} of {many.count:,}. The rest are as they were.")
        raise
