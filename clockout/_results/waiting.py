"""Waiting for a task or run to end, or for any other entry on a result stream.

Workers do not wait for a replica when they store a result. Whoever reads an entry does, before acting on it.
"""

import contextlib
import math
import time
from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeVar

from clockout._core.errors import Refused, ResultTimeout
from clockout._core.models import RunInfo, TaskInfo
from clockout._core.text import span
from clockout._redis.connections import Command
from clockout._redis.store import Store
from clockout._redis.vocabulary import last_place
from clockout._results import reading
from clockout._results.result_poller import LONGEST_BLOCK, ResultPoller, Watch, poller_of
from clockout._tasks import listing

T = TypeVar("T")

_RETRY_WHILE_WAITING = 60.0
_LOOK_FOR_REDIS = 0.25
POLL = 0.05
MOST_ENTRIES = 100  # Of one stream, in one reply. A result stream has fewer.


class Listen(NamedTuple):
    """A step of a wait: listen for what follows `cursor` on some result streams, for `seconds` at most.

    The whole wait, of which this may be a small part, ends at `until`.
    """

    id: str
    streams: tuple[str, ...]
    cursor: bytes
    seconds: float
    until: float

    @property
    def blocking(self) -> Command:
        block = max(math.ceil(1000 * min(self.seconds, LONGEST_BLOCK)), 1)
        return "XREAD", "BLOCK", block, *self.at_once[1:]

    @property
    def at_once(self) -> Command:
        return "XREAD", "COUNT", MOST_ENTRIES, "STREAMS", *self.streams, *[self.cursor] * len(self.streams)

    def timeouts(self, poller: ResultPoller, watch: Watch) -> Iterator[float | None]:
        """How long to wait for the watch: its `seconds`, and then on through an outage, which the poller waits out."""
        yield None if self.seconds == math.inf else self.seconds
        while poller.error and not watch.done() and (left := self.until - time.monotonic()) > 0:
            yield min(left, _LOOK_FOR_REDIS)

    def watch(self, store: Store) -> Watch:
        return Watch(self.id, self.streams, self.cursor, store.retry_for)


class Look(NamedTuple):
    """A step of a wait: read how the task or run stands, and ask a task to announce its end on its result stream."""

    id: str

    def run(self, store: Store) -> tuple[TaskInfo | RunInfo, bool]:
        """Also returns whether the end will be announced. A Redis user who may only read cannot ask for that."""
        call, confirming = reading.watching(self.id), reading.confirming_an_end(store)
        try:
            # Where it can, it uses the connection that will then listen, and so finds out quickly if that is stale.
            with poller_of(store).any_turn() as has_turn:
                found = call.read(confirming.run_script(call.script, call.words, blocks=POLL if has_turn else 0))
        except Refused:
            return reading.read(store, self.id), False
        return reading.watched(store, found, self.id), True


# A wait, for the plain and the async client alike. It yields what to listen for or a call to make, and gets the reply.
Steps = Generator[Listen | Look | Callable[[], Any], Any, T]


def for_wait(store: Store, timeout: float | None) -> Store:
    """An outage is waited out for a minute, but no longer than the `timeout`."""
    return store.retrying_for(_RETRY_WHILE_WAITING if timeout is None else min(timeout, _RETRY_WHILE_WAITING))


def follow(store: Store, steps: Steps[T]) -> T:
    reply = None
    try:
        while True:
            step = steps.send(reply)
            if isinstance(step, Listen):
                reply = _listen(store, step)
            else:
                reply = step.run(store) if isinstance(step, Look) else step()
    except StopIteration as end:
        result: T = end.value
        return result


def steps_of_wait(store: Store, id: str, timeout: float | None, key: str | None = None) -> Steps[TaskInfo | RunInfo]:
    """Until it has ended. After a success, only the id, the status and the result have been read."""
    until, cursor = time.monotonic() + (math.inf if timeout is None else timeout), b"0"
    streams = tuple(store.keys.results + place for place in ((id, last_place(id, key)) if key else (id,)))
    found: TaskInfo | RunInfo | None = None
    will_hear = True
    if key is None and timeout != 0:  # A run always says when it ends.
        found, will_hear = yield Look(id)
    while not found or found.is_open:
        left = max(until - time.monotonic(), 0)
        if found and not left:
            note = f" ({found.note})" if found.note else ""
            raise ResultTimeout(f"{id} is still {found.status} after {span(timeout or 0)}{note}")
        if left and (reply := (yield Listen(id, streams, cursor, left if will_hear else min(left, POLL), until))):
            cursor, entry = reply[0][1][-1]
            if success := listing.success(id, entry, key):  # Which is final, and needs no second look.
                return success
        if key is None and will_hear and time.monotonic() < until:
            found, will_hear = yield Look(id)
        else:
            found = yield partial(reading.read, store, id, key)
    return found


def raise_any_error(poller: ResultPoller, watch: Watch, until: float) -> None:
    """A wait that ends during an outage must not go on to find that out for itself, as thousands may."""
    if watch.done():
        watch.result()
    elif (error := poller.error) and time.monotonic() >= until:
        raise type(error)(*error.args)


def _listen(store: Store, listen: Listen) -> Any:
    poller, confirming = poller_of(store), store.confirming(bool)
    with poller.any_turn() as has_turn:
        if has_turn:
            return confirming.call(*listen.blocking, blocks=LONGEST_BLOCK)
    with poller.watching(store, listen.watch(store)) as watch:
        for timeout in listen.timeouts(poller, watch):
            with contextlib.suppress(TimeoutError):
                watch.exception(timeout)
    raise_any_error(poller, watch, listen.until)
    return confirming.call(*listen.at_once)
