"""New ids; and the token, `<secret>.<task id>`, with which an attempt is completed from outside."""

import hashlib
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from clockout._core.errors import InvalidInput

MADE_UP = "~"  # What the id of a query or an update begins with, if its caller gave none.


def new_id() -> str:
    return os.urandom(12).hex()


def new_ids() -> Iterator[str]:
    """An endless supply, which asks the kernel for many ids at once."""
    while True:
        yield from os.urandom(12 * 64).hex(" ", 12).split()


class Token(NamedTuple):
    secret: str
    task_id: str


def secret_for(claim: str, task_id: str, key: str) -> str:
    """`key` is random, and only one worker and Redis know it. A script computes the same, and Lua has only SHA-1."""
    return hashlib.sha1(f"{claim} {task_id} {key}".encode()).hexdigest()[:32]


def parse(token: str) -> Token:
    """The error does not quote the token, since a mistyped token gives most of the real one away."""
    if not isinstance(token, str) or not (found := re.fullmatch(r"([0-9a-f]{32})\.([A-Za-z0-9_-]{1,300})", token)):
        raise InvalidInput("that is not a task's token; an activity gets its own from activity.info().token")
    return Token(*found.groups())


def stale(task_id: str) -> str:
    return (
        f"the token is not that of an open attempt at task {task_id}, which may have ended, timed out or been retried"
    )


def cancelled(task_id: str) -> str:
    return f"task {task_id} has been cancelled"
