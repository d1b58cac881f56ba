"""Waiting for a task or run to end."""

import contextlib
import math
import time
from collections.abc import Generator
from typing import Any, NamedTuple

from clockout._core.errors import ResultTimeout
from clockout._core.models import RunInfo, TaskInfo
from clockout._core.text import span
from clockout._store.crowd import LONGEST_BLOCK, Crowd, Watch, crowd_of
from clockout._store.reading import read
from clockout._store.redis.connections import Command
from clockout._store.store import Store
from clockout._store.tasks import results


class Listen(NamedTuple):
    """For what follows `cursor` on a result stream, for `seconds` at most."""

    stream: str
    cursor: bytes
    seconds: float

    @property
    def blocking(self) -> Command:
        block = max(math.ceil(1000 * min(self.seconds, LONGEST_BLOCK)), 1)
        return "XREAD", "BLOCK", block, "STREAMS", self.stream, self.cursor

    @property
    def at_once(self) -> Command:
        return "XREAD", "STREAMS", self.stream, self.cursor

    @property
    def timeout(self) -> float | None:
        return None if self.seconds == math.inf else self.seconds


def wait(store: Store, id: str, timeout: float | None) -> TaskInfo | RunInfo:
    """Block until it has ended. After a success, only the id, the status and the result have been read."""
    steps = steps_of_wait(store, id, timeout)
    reply = None
    try:
        while True:
            step = steps.send(reply)
            reply = read(store, id) if step is None else _listen(store, id, step)
    except StopIteration as end:
        ended: TaskInfo | RunInfo = end.value
        return ended


def steps_of_wait(store: Store, id: str, timeout: float | None) -> Generator[Listen | None, Any, TaskInfo | RunInfo]:
    """For the plain and the async client: what to listen for, or None for a `read`."""
    until = time.monotonic() + (math.inf if timeout is None else timeout)
    cursor = b"0"
    while True:
        if reply := (yield Listen(store.keys.results + id, cursor, max(until - time.monotonic(), 0))):
            cursor, entry = reply[0][1][-1]
            if success := results.success(id, entry):  # Which is final, and needs no second look.
                return success
        found: TaskInfo | RunInfo = yield None
        if not found.is_open:
            return found
        if timeout is not None and time.monotonic() >= until:
            note = f" ({found.note})" if found.note else ""
            raise ResultTimeout(f"{id} is still {found.status} after {span(timeout)}{note}")


def raise_any_error(crowd: Crowd, watch: Watch) -> None:
    """A wait that ends during an outage must not go on to find that out for itself, as thousands may."""
    if watch.done():
        watch.result()
    elif error := crowd.error:
        raise type(error)(*error.args)


def _listen(store: Store, id: str, listen: Listen) -> Any:
    crowd = crowd_of(store)
    if turn := crowd.take_turn():
        try:
            return store.call(*listen.blocking, blocks=LONGEST_BLOCK)
        finally:
            turn.release()
    with crowd.watching(store, id, listen.cursor) as watch, contextlib.suppress(TimeoutError):
        watch.exception(listen.timeout)
    raise_any_error(crowd, watch)
    return store.call(*listen.at_once)
