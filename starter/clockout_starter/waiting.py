"""`--wait`, for the commands that have it."""

import contextlib
import functools
import math
import time
from collections.abc import Callable
from typing import Any, TypeVar, cast

import click

from clockout._cli.shared import DURATION, Exit, say
from clockout._core.errors import ResultTimeout
from clockout._core.text import inert
from clockout._store import states
from clockout._store.fleet import overview
from clockout._store.keys import SHUTDOWN_LIST
from clockout._store.redis.connection import Link
from clockout_starter.render.output import Session, show_state

F = TypeVar("F", bound=Callable[..., Any])


def options(function: F) -> F:
    """`--timeout` implies `--wait`."""

    @functools.wraps(function)
    def run(*arguments: Any, wait: bool, timeout: float | None, **others: Any) -> Any:
        return function(*arguments, wait=wait or timeout is not None, timeout=timeout, **others)

    limited: Any = click.option("--timeout", type=DURATION, help="Wait for this long at most, then exit with 1.")(run)
    return cast(F, click.option("--wait", is_flag=True, help="Wait for the result, and print it.")(limited))


def wait_for(link: Link, id: str, timeout: float | None) -> states.State:
    """Wait, saying so whenever something holds the task or run up. After a timeout, the state is still open."""
    link, told = link.with_patience(60), ""
    until = time.monotonic() + (math.inf if timeout is None else timeout)
    try:
        while True:
            with contextlib.suppress(ResultTimeout):
                ended = states.wait(link, id, min(max(until - time.monotonic(), 0), 1))
                whole = states.read_or(link, ended)  # A wait that ends in success has read only the result.
                return whole if whole.status == ended.status else ended
            state = states.explained(link, states.read(link, id))
            if state.is_open and time.monotonic() >= until:
                say(f"error: {id} is still {state.status}; follow it with `starter result {id} --wait`")
                return state
            if state.is_open and (note := state.note or ("" if told else _unserved(link, state))) not in ("", told):
                say(inert(f"note: {(told := note)}"))
    except KeyboardInterrupt:
        say(f"\n{id} goes on. Follow it with: starter result {id} --wait")
        raise


def show_outcome(session: Session, id: str, timeout: float | None) -> Exit:
    state = wait_for(session.link, id, timeout)
    return max(show_state(session, state), Exit.FAILED if state.is_open else Exit.OK)


def _unserved(link: Link, state: states.State) -> str:
    served = (
        it.decider_lists if state.is_run else it.task_lists for it in overview.workers(link) if it.state != "quiet"
    )
    if state.worker or state.list == SHUTDOWN_LIST or any(state.list in lists for lists in served):
        return ""
    return f"no Clockout worker is serving {'decider' if state.is_run else 'task'} list {state.list}"
