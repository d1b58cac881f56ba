"""What may be sent: how large a value, and whether a secret. That depends on the settings of whoever will store it."""

import os
from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple, ParamSpec, TypeVar

from clockout._core.errors import InvalidInput
from clockout._core.limits import LARGE
from clockout._core.text import in_bytes, quoted

P = ParamSpec("P")
R = TypeVar("R")

BLOB_URL, KEYS = "CLOCKOUT_BLOB_URL", "CLOCKOUT_KEYS"
_MOST_IN_REDIS, _MOST_IN_BLOB_STORE = 64 * 2**20, 2**30


class Allowance(NamedTuple):
    has_blob_store: bool
    is_sealed: bool

    def within(self, action: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        token = _granted.set(self)
        try:
            return action(*args, **kwargs)
        finally:
            _granted.reset(token)


_granted: ContextVar[Allowance | None] = ContextVar("clockout.allowance", default=None)


def current() -> Allowance:
    """That of the client which is being called, and otherwise that of the environment."""
    return _granted.get() or Allowance(bool(os.environ.get(BLOB_URL)), bool(os.environ.get(KEYS)))


def max_payload() -> int:
    """The most bytes in one input, result or message."""
    if (setting := os.environ.get("CLOCKOUT_MAX_PAYLOAD")) is None:
        return _MOST_IN_BLOB_STORE if current().has_blob_store else _MOST_IN_REDIS
    if not setting.isdecimal():
        raise InvalidInput(f"CLOCKOUT_MAX_PAYLOAD must be a number of bytes, not {quoted(setting)}")
    return int(setting)


def room() -> int:
    """The limit, with a little more for what is stored around a value of just that size."""
    most = max_payload()
    return most + min(most // 1024, LARGE)


class Tally:
    """Counts the least bytes that a value takes, so that too large a value is refused before it is walked whole."""

    def __init__(self, what: str) -> None:
        self._what, self.size, self._room = what, 0, LARGE

    def add(self, size: int) -> None:
        self.size += size
        if self.size > self._room:
            self._room = room()
            if self.size > self._room:
                raise InvalidInput(f"{self._what} {too_large()}")


def too_large() -> str:
    """For the end of a refusal."""
    most = max_payload()
    advice = f"Set {BLOB_URL} to allow 1 GB, or split it" if most == _MOST_IN_REDIS else "Split it"
    return f"is over the limit of {in_bytes(most)}. {advice}, or store it elsewhere and pass a reference to it."
