"""A short cache of reads from Redis.

Ten tabs then cost what one tab does. Each read has a thread of its own, so a page can show a long search's progress.
"""

import threading
import time
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

from clockout._core.threads import spawn

T = TypeVar("T")
# It is told how far a search has come, and about how far it will go.
Tell = Callable[[int, int], object]

_FRESH_FOR = 1.8  # A little under the time between a page's requests, so that one tab sees news each time.
_PATIENCE = 0.08
# A reading rests for this many times as long as it took, which bounds its share of Redis.
_REST = 5
_ABANDONED_AFTER = 10.0


class _Abandoned(Exception):
    """Nobody is waiting for this search any more."""


class Reading(Generic[T]):
    """One read, on a thread of its own."""

    def __init__(self, read: Callable[[Tell], T], earlier: "Reading[T] | None") -> None:
        self.done = self.total = 0
        self.wanted_at = self._began = self._ended = time.monotonic()
        # The last reading that ended, which is shown until this one ends.
        self.earlier = earlier
        self._outcome: tuple[T] | Exception | None = None
        self._has_ended = threading.Event()
        spawn("console reading", lambda: self._run(read))

    @property
    def is_whole(self) -> bool:
        return self._has_ended.is_set()

    @property
    def age(self) -> float:
        return time.monotonic() - self._began

    @property
    def is_stale(self) -> bool:
        took = self._ended - self._began if isinstance(self._outcome, tuple) else 0
        return self.is_whole and self.age > max(_FRESH_FOR, took * (1 + _REST))

    def wait(self) -> bool:
        """For as long as a page may, counted from when the read began."""
        return self._has_ended.wait(max(_PATIENCE - self.age, 0))

    def whole(self) -> T:
        while not self._has_ended.wait(1):
            self.wanted_at = time.monotonic()
        if isinstance(self._outcome, tuple):
            return self._outcome[0]
        assert self._outcome is not None
        raise self._outcome.with_traceback(None)

    def _run(self, read: Callable[[Tell], T]) -> None:
        try:
            self._outcome = (read(self._tell),)
        except Exception as error:
            self._outcome = error
        self._ended, self.earlier = time.monotonic(), None
        self._has_ended.set()

    def _tell(self, done: int, total: int) -> None:
        self.done, self.total = done, total
        if time.monotonic() - self.wanted_at > _ABANDONED_AFTER:
            raise _Abandoned


class Readings:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latest: dict[Hashable, Reading[Any]] = {}

    def get(self, key: Hashable, read: Callable[[Tell], T]) -> Reading[T]:
        """The latest reading that has ended; or, if there is none, the one under way."""
        with self._lock:
            now = time.monotonic()
            self._latest = {k: it for k, it in self._latest.items() if now - it.wanted_at < _ABANDONED_AFTER}
            reading = self._latest.get(key)
            if reading is None or reading.is_stale:
                reading = self._latest[key] = Reading(read, reading)
            reading.wanted_at = now
        return reading if reading.wait() else reading.earlier or reading

    def forget(self) -> None:
        """After a change, so that whoever made it sees it."""
        with self._lock:
            self._latest = {}
