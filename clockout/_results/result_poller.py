"""Many waits for results, served by one thread.

The first few waits each block on a connection, and so hear at once. Redis would pay for every key of a shared blocking
read at each result, so a thread polls for the other waits instead: one command asks after hundreds of them.
"""

import contextlib
import os
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, InvalidStateError

from clockout._core.errors import ClockoutError, RedisUnavailable, Refused
from clockout._core.small_tools import pages_of
from clockout._core.threads import spawn
from clockout._redis.connections import Command, Connections
from clockout._redis.store import Store
from clockout._tasks import listing

LONGEST_BLOCK = 2.0  # A task that is deleted, and a job that RQ's tools end, say nothing on their result streams.

_MOST_BLOCKING = 4
_GROUP = 250
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.002, 0.05


class Watch(Future[None]):
    """Done once the task or run may have ended, or one of the streams has an entry after the `cursor`."""

    def __init__(self, id: str, streams: Sequence[str], cursor: bytes, retry_for: float) -> None:
        super().__init__()
        self.id, self.streams, self.cursor, self.retry_for = id, streams, cursor, retry_for

    def end(self, error: Exception | None = None) -> None:
        with contextlib.suppress(InvalidStateError):
            self.set_exception(error) if error else self.set_result(None)


class ResultPoller:
    """The waits of one client in one process."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        # Why the last sweep failed, if it did.
        self.error: ClockoutError | None = None
        self._turns = [threading.Lock() for _ in range(_MOST_BLOCKING)]
        self._lock = threading.Lock()
        self._watches: set[Watch] = set()
        self._is_sweeping = False
        self._last_news = 0.0

    @contextlib.contextmanager
    def any_turn(self) -> Iterator[bool]:
        """Whether the caller may block on a connection of its own."""
        turn = self.take_turn()
        try:
            yield bool(turn)
        finally:
            if turn:
                turn.release()

    def take_turn(self) -> "threading.Lock | None":
        """Whoever gets one may block on a connection of its own, and must then release it."""
        for turn in self._turns:
            if turn.acquire(blocking=False):
                return turn
        return None

    @contextlib.contextmanager
    def watching(self, store: Store, watch: Watch) -> Iterator[Watch]:
        try:
            with self._lock:
                self._watches.add(watch)
                self._last_news = time.monotonic()
                if not self._is_sweeping:
                    self._start(store.retrying_for(0))
            yield watch
        finally:
            with self._lock:
                self._watches.discard(watch)

    def _start(self, store: Store) -> None:
        try:
            spawn("waits", lambda: self._keep(store))
        except RuntimeError as error:
            raise Refused(f"cannot wait for so many results, since this process has no thread left: {error}") from None
        self._is_sweeping, self.error = True, None

    def _keep(self, store: Store) -> None:
        last_answer = last_check = time.monotonic()
        while watches := self._waiting():
            began = time.monotonic()
            # A check costs two commands for each wait, so more waits get fewer checks.
            is_checking = began - last_check > max(LONGEST_BLOCK, len(watches) / 1000)
            try:
                for group in pages_of(watches, _GROUP):
                    self._sweep(store, group, is_checking)
                    last_answer, self.error = time.monotonic(), None
            except Exception as error:
                self._fail(store, watches, error, time.monotonic() - last_answer)
                time.sleep(0.25)
                continue
            now = time.monotonic()
            last_check = now if is_checking else last_check
            pause = min(max((now - self._last_news) / 10, _SHORTEST_PAUSE), _LONGEST_PAUSE)
            time.sleep(max(pause, min(4 * (now - began), 0.25)))

    def _waiting(self) -> list[Watch]:
        """With none left, the thread ends, and the next wait starts another."""
        with self._lock:
            self._watches = {watch for watch in self._watches if not watch.done()}
            self._is_sweeping = bool(self._watches)
            return list(self._watches)

    def _sweep(self, store: Store, watches: list[Watch], is_checking: bool) -> None:
        ended = []
        streams = [(it, stream) for it in watches for stream in it.streams]
        if store.call("EXISTS", *(stream for _, stream in streams)):
            news = store.batch([_anything_after(stream, it.cursor) for it, stream in streams])
            ended += [it for (it, _), is_news in zip(streams, news, strict=True) if is_news]
        if is_checking:
            are_open = listing.which_are_open(store, ids=[it.id for it in watches])
            ended += [it for it, is_open in zip(watches, are_open, strict=True) if not is_open]
        for watch in ended:
            self._last_news = time.monotonic()
            watch.end()

    def _fail(self, store: Store, watches: list[Watch], error: Exception, failing_for: float) -> None:
        may_pass = isinstance(error, RedisUnavailable) and store.redis.has_answered
        self.error = error if isinstance(error, ClockoutError) else None
        for watch in watches:
            if not may_pass or failing_for >= watch.retry_for:
                watch.end(type(error)(*error.args))  # Each gets a traceback of its own.


def _anything_after(stream: str, cursor: bytes) -> Command:
    """A first entry may be a result, which is not read here, so that no reply is large."""
    return ("XLEN", stream) if cursor == b"0" else ("XRANGE", stream, b"(" + cursor, "+", "COUNT", 1)


_pollers: weakref.WeakKeyDictionary[Connections, ResultPoller] = weakref.WeakKeyDictionary()


def poller_of(store: Store) -> ResultPoller:
    poller = _pollers.get(store.redis) or _pollers.setdefault(store.redis, ResultPoller())
    if poller.pid != os.getpid():
        poller = _pollers[store.redis] = ResultPoller()
    return poller
