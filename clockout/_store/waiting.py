"""Waiting for a task or run to end."""

import math
import time
from collections.abc import Generator
from typing import Any

from clockout._core.errors import ResultTimeout
from clockout._core.models import RunInfo, TaskInfo
from clockout._core.text import span
from clockout._store.reading import read
from clockout._store.redis.connections import Command
from clockout._store.store import Store
from clockout._store.tasks import results

LONGEST_BLOCK = 2.0  # RQ's tools can end a job without a word on its result stream.


def wait(store: Store, id: str, timeout: float | None) -> TaskInfo | RunInfo:
    """Block until it has ended. After a success, only the id, the status and the result have been read."""
    steps = steps_of_wait(store, id, timeout)
    reply = None
    try:
        while True:
            step = steps.send(reply)
            reply = read(store, id) if step is None else store.call(*step, blocks=LONGEST_BLOCK)
    except StopIteration as end:
        ended: TaskInfo | RunInfo = end.value
        return ended


def steps_of_wait(store: Store, id: str, timeout: float | None) -> Generator[Command | None, Any, TaskInfo | RunInfo]:
    """For the plain and the async client: a command to send, or None for a `read`."""
    until = time.monotonic() + (math.inf if timeout is None else timeout)
    cursor = b"0"
    while True:
        block = max(math.ceil(1000 * min(until - time.monotonic(), LONGEST_BLOCK)), 1)
        if reply := (yield ("XREAD", "BLOCK", block, "STREAMS", store.keys.results + id, cursor)):
            cursor, entry = reply[0][1][-1]
            if success := results.success(id, entry):  # Which is final, and needs no second look.
                return success
        found: TaskInfo | RunInfo = yield None
        if not found.is_open:
            return found
        if timeout is not None and time.monotonic() >= until:
            note = f" ({found.note})" if found.note else ""
            raise ResultTimeout(f"{id} is still {found.status} after {span(timeout)}{note}")
