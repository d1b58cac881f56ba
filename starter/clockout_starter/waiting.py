"""`--wait`, for the commands that have it."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

import click

from clockout._commands import DURATION, say
from clockout._errors import ResultTimeout
from clockout._text import inert
from clockout.store import states
from clockout.store.link import Link

F = TypeVar("F", bound=Callable[..., Any])


def options(function: F) -> F:
    function = click.option("--timeout", type=DURATION, help="With --wait: give up, with status 1, after this.")(
        function
    )
    return click.option("--wait", is_flag=True, help="Wait for the result, and print it.")(function)


def wait_for(link: Link, id: str, timeout: float | None) -> states.State:
    """Wait, saying so whenever something holds the task or run up."""
    link, began, told = link.with_patience(60), time.monotonic(), ""
    try:
        while True:
            left = None if timeout is None else max(timeout - (time.monotonic() - began), 0)
            try:
                ended = states.wait(link, id, 1 if left is None else min(left, 1))
            except ResultTimeout:
                state = states.read(link, id)
                if left is not None and left <= 1 and state.is_open:
                    raise ResultTimeout(
                        f"{id} is still {state.status}; follow it with `starter result {id} --wait`"
                    ) from None
                if state.note not in ("", told):
                    say(inert(f"note: {(told := state.note)}"))
            else:
                whole = states.read_or(link, ended)  # A wait that ends in success has read only the result.
                return whole if whole.status == ended.status else ended
    except KeyboardInterrupt:
        say(f"\n{id} goes on. Follow it with: starter result {id} --wait")
        raise
