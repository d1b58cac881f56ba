"""Small tools for threads. Every thread is a daemon: none may hold up an exit."""

import contextlib
import logging
import os
import queue
import select
import threading
from collections.abc import Callable, Iterable

from clockout._core.errors import ClockoutError

log = logging.getLogger("clockout.worker")


def spawn(name: str, target: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=target, name=f"clockout-{name}", daemon=True)
    thread.start()
    return thread


class Waker:
    """A file descriptor that another thread, a signal handler or a forked child can make readable."""

    def __init__(self) -> None:
        self.fd, self.writer = os.pipe()
        os.set_blocking(self.fd, False)
        os.set_blocking(self.writer, False)

    def set(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self.writer, b"\0")

    def clear(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self.fd, 65536)

    def close(self) -> None:
        os.close(self.fd)
        os.close(self.writer)


def readable(descriptors: Iterable[int], timeout: float) -> list[int]:
    poll = select.poll()
    for descriptor in descriptors:
        poll.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in poll.poll(1000 * min(max(timeout, 0), 3600))]


class BackgroundQueue:
    """Runs calls that may block, in order, on threads that start when they are first needed."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._queue: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._threads = 0

    def add(self, call: Callable[[], object], *, threads: int = 1) -> None:
        """`threads` is how many calls must be able to run at once."""
        self._queue.put(call)
        while self._threads < threads:
            self._threads += 1
            spawn(f"{self._name}-{self._threads}", self._serve)

    def finish_with(self, last: Callable[[], object], timeout: float) -> None:
        """Add one more call, and wait until it has been made."""
        done = threading.Event()
        self.add(last)
        self.add(done.set)
        done.wait(timeout)

    def _serve(self) -> None:
        while True:
            try:
                self._queue.get()()
            except ClockoutError as error:
                log.warning("%s", error)
            except Exception:
                log.exception("%s failed", self._name)
