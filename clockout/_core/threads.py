"""Small tools for threads and forks. Every thread is a daemon: none may hold up an exit."""

import _thread
import contextlib
import logging
import os
import queue
import select
import threading
from collections.abc import Callable, Iterable, Iterator

from clockout._core.errors import THREADS, ClockoutError, Shortage

log = logging.getLogger("clockout.worker")


def spawn(name: str, target: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=target, name=f"clockout-{name}", daemon=True)
    try:
        thread.start()
    except RuntimeError:
        raise Shortage(f"cannot start the thread {name}. {THREADS}") from None
    return thread


def in_every_fork(call: Callable[[], object]) -> None:
    """Have each fork of this process begin with the call. Windows has no forks, and a client must import there."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=call)


class Waker:
    """A file descriptor that another thread, a signal handler or a forked child can make readable."""

    def __init__(self, pipe: tuple[int, int] | None = None) -> None:
        self.fd, self.writer = pipe or os.pipe()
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
        self._starting = threading.Lock()
        self._start_thread = _thread.start_new_thread
        self.threads = 0

    def reserve(self, threads: int = 1) -> None:
        """Have threads for this many calls at once, or raise `Shortage`."""
        while self.threads < threads:
            with self._starting:
                if self.threads < threads:
                    self._add_thread()
                    self.threads += 1

    def add(self, call: Callable[[], object]) -> None:
        """If no thread at all can be started, the call is made here and now."""
        try:
            if not self.threads:
                self.reserve()
        except Shortage:
            self._make(call)
        else:
            self._queue.put(call)

    def finish_with(self, last: Callable[[], object], timeout: float) -> None:
        """Add one more call, and wait until it has been made."""
        done = threading.Event()
        self.add(last)
        self.add(done.set)
        done.wait(timeout)

    def _add_thread(self) -> None:
        if _thread.start_new_thread is self._start_thread:
            spawn(f"{self._name}-{self.threads + 1}", self._serve)
            return
        try:  # gevent has patched threads since, and a greenlet that waited on this queue would stop its whole thread.
            self._start_thread(self._serve, ())
        except RuntimeError:
            raise Shortage(f"cannot start a thread for {self._name}. {THREADS}") from None

    def _serve(self) -> None:
        while True:
            self._make(self._queue.get())

    def _make(self, call: Callable[[], object]) -> None:
        try:
            call()
        except ClockoutError as error:
            log.warning("%s", error)
        except Exception:
            log.exception("%s failed", self._name)


class ForkGate:
    """Keeps a fork apart from C code that holds a lock without the GIL, which the fork would find locked for ever.

    Any number of threads may be inside `with gate:` at once. A thread that forks does so in `with gate.closed(...)`.
    """

    def __init__(self) -> None:
        # How many of the forks that led to this process were made with a thread inside.
        self.forced_forks = 0
        self._inside = 0
        self.reset()

    def reset(self) -> None:
        """In a new fork, which has none of the threads that were inside."""
        if self._inside:
            self.forced_forks += 1
        self._changed = threading.Condition()
        self._inside = 0
        self._is_closed = False

    def __enter__(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._is_closed)
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._inside -= 1
            self._changed.notify_all()

    @contextlib.contextmanager
    def closed(self, timeout: float) -> Iterator[bool]:
        """Keep new threads out. Yields whether the threads that were inside left within the timeout."""
        try:
            with self._changed:
                self._is_closed = True
                is_empty = self._changed.wait_for(lambda: not self._inside, timeout)
            yield is_empty
        finally:
            with self._changed:
                self._is_closed = False
                self._changed.notify_all()


TLS_HANDSHAKES = ForkGate()
in_every_fork(TLS_HANDSHAKES.reset)
