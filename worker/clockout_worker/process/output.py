"""Standard output and error that never block for long, whatever their reader does.

A pipe, socket or terminal is swapped for one that the supervisor itself reads, and every child and subprocess inherits
that. So it covers `print`, C code and the app's logging handlers alike. A file is left as it is.
"""

import contextlib
import fcntl
import logging
import os
import select
import stat
import termios
import threading
import time
import tty
from collections import deque

from clockout._core.text import counted
from clockout._core.threads import readable, spawn

log = logging.getLogger("clockout.worker")

_MOST_HELD = 4 * 2**20
_PATIENCE = 0.5
_GATHER_FOR = 0.005
_READ = 65536


class Relay:
    """One thread reads what is written, and another passes it on. Lines are dropped while too many are held."""

    def __init__(self, descriptors: list[int]) -> None:
        self.lines_dropped = 0
        self._descriptors = descriptors
        self._real = os.dup(descriptors[0])
        self._source, sink = _terminal_like(self._real) if os.isatty(self._real) else os.pipe()
        self._changed = threading.Condition()
        self._held: deque[bytes] = deque()
        self._bytes_held = 0
        self._is_reading = self._is_dropping = False
        self._last_progress = time.monotonic()
        spawn("output-reader", self._read)
        spawn("output-writer", self._write)
        for descriptor in descriptors:
            os.dup2(sink, descriptor)
        os.close(sink)

    def flush(self, timeout: float) -> None:
        """Wait until all has been passed on, unless the reader has stopped."""
        until = time.monotonic() + timeout
        while readable([self._source], 0) or self._is_reading or self._bytes_held:
            now = time.monotonic()
            if now > until or (self._bytes_held and now > self._last_progress + 2 * _PATIENCE):
                return
            time.sleep(_GATHER_FOR)

    def restore(self) -> None:
        for descriptor in self._descriptors:
            os.dup2(self._real, descriptor)

    def _read(self) -> None:
        unfinished = b""
        while True:
            if not readable([self._source], 0.05 if unfinished else 3600):
                lines, unfinished = unfinished, b""
                received = b""
            else:
                self._is_reading = True
                try:
                    received = os.read(self._source, _READ)
                except OSError:  # As a terminal says that its last writer has gone.
                    received = b""
                if not received:
                    self._hold(unfinished)
                    return
                text = unfinished + received
                cut = len(text) if len(unfinished) > _READ else text.rfind(b"\n") + 1
                lines, unfinished = text[:cut], text[cut:]
            self._hold(lines)
            self._is_reading = bool(unfinished)
            if len(received) < 2048:  # Or each task's line would cost a waking.
                time.sleep(_GATHER_FOR)

    def _hold(self, lines: bytes) -> None:
        if not lines:
            return
        with self._changed:
            if self._bytes_held > _MOST_HELD and not self._is_dropping:
                self._is_dropping = not self._changed.wait_for(self._has_room, _PATIENCE)
            if self._is_dropping:
                self.lines_dropped += lines.count(b"\n") or 1
                return
            if not self._bytes_held:
                self._last_progress = time.monotonic()
            self._held.append(lines)
            self._bytes_held += len(lines)
            self._changed.notify_all()

    def _has_room(self) -> bool:
        return self._bytes_held <= _MOST_HELD // 2

    def _write(self) -> None:
        reported = 0
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._held)
                lines = self._held.popleft()
            with contextlib.suppress(OSError):  # Its reader has gone for good.
                self._pass_on(lines)
            with self._changed:
                self._bytes_held -= len(lines)
                self._is_dropping = self._is_dropping and not self._has_room()
                dropped = 0 if self._is_dropping else self.lines_dropped - reported
                self._changed.notify_all()
            if dropped:
                log.warning("dropped %s of output, because its reader fell behind", counted(dropped, "line"))
                reported += dropped

    def _pass_on(self, lines: bytes) -> None:
        """In whole lines and small writes, which a pipe never mixes with those of another process."""
        at = 0
        while at < len(lines):
            end = lines.rfind(b"\n", at, at + select.PIPE_BUF) + 1 or at + select.PIPE_BUF
            try:
                at += os.write(self._real, lines[at:end])
                self._last_progress = time.monotonic()
            except BlockingIOError:
                time.sleep(_GATHER_FOR)


_relays: list[Relay] = []
os.register_at_fork(after_in_child=_relays.clear)


def relay_streams() -> None:
    """Two streams that lead to one place share a relay, and so keep their order."""
    by_place: dict[tuple[int, int], list[int]] = {}
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):
            place = os.fstat(descriptor)
            if stat.S_ISFIFO(place.st_mode) or stat.S_ISSOCK(place.st_mode) or os.isatty(descriptor):
                by_place.setdefault((place.st_dev, place.st_ino), []).append(descriptor)
    _relays.extend(map(Relay, by_place.values()))


def flush(timeout: float) -> None:
    for relay in _relays:
        relay.flush(timeout)


def restore_streams() -> None:
    """Before an exec, which ends the relays' threads."""
    flush(_PATIENCE)
    for relay in _relays:
        relay.restore()


def lines_dropped() -> int:
    return sum(relay.lines_dropped for relay in _relays)


def _terminal_like(real: int) -> tuple[int, int]:
    """So that programs still find a terminal there, of the same size."""
    try:
        source, sink = os.openpty()
    except OSError:
        return os.pipe()
    tty.setraw(sink)
    with contextlib.suppress(OSError):
        fcntl.ioctl(sink, termios.TIOCSWINSZ, fcntl.ioctl(real, termios.TIOCGWINSZ, bytes(8)))
    return source, sink
