"""The connections to one Redis. Commands go straight to them, since redis-py's client would double a call's cost."""

import contextlib
import errno
import math
import os
import queue
import re
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import hiredis
import redis
from redis._parsers import hiredis as hiredis_parser

from clockout._core.errors import ClockoutError, RedisFull, RedisUnavailable, Refused
from clockout._core.text import redact
from clockout._store.redis import cluster, url

Command = tuple[bytes | str | int | float, ...]

MOST_SHARED = 16  # Connections for short calls, however many threads make them.
_FITS_IN_A_SOCKET = 16 * 1024
NO_DESCRIPTOR = (errno.EMFILE, errno.ENFILE)

pack: Callable[[Any], bytes] = hiredis.pack_command
_PASSING = ("BUSY ", "MASTERDOWN", "MISCONF", "NOREPLICAS", "UNBLOCKED")
# What comes before Redis's own words, when it refuses a transaction.
_PREAMBLE = re.compile(r"^.*(?: of pipeline caused error|Transaction discarded because of): ", re.DOTALL)
_NOT_ENOUGH_DATA = getattr(hiredis_parser, "NOT_ENOUGH_DATA", False)  # Early in version 5, it is hiredis's default.
_SLOWEST_LINK = 32 * 1024  # Bytes a second.


class Connections:
    """Safe to share between threads, and across a fork. Nothing here tries twice."""

    def __init__(self, address: str | None, timeout: float, nodes: cluster.Nodes) -> None:
        self.nodes = nodes
        self.url = url.resolve(address)
        self.shown = url.shown(self.url)
        self.timeout = timeout
        self.has_answered = False
        self.is_fake = False
        # If calls have a limit, this has the time `at` which each thread's must end.
        self.deadlines: threading.local | None = None
        self._begin()

    def send(self, commands: Sequence[Command], blocks: float = 0) -> list[Any]:
        if self._pid != os.getpid():
            self._begin()
        if self.nodes.may_be_split:
            self.nodes.check_is_whole(self._pool, self._time_left)
        packed = b"".join(map(pack, commands))
        if blocks:
            with self.for_blocking() as connection:
                connection.send_packed_command([packed], check_health=False)
                if not connection.can_read(blocks + self.timeout):
                    raise redis.TimeoutError("it stopped answering")
                return [connection.read_response() for _ in commands]
        idle = self._idle
        try:
            connection = idle.get_nowait()
        except queue.Empty:
            connection = self._one_more()
        try:
            exchange = _exchange if len(packed) < _SLOWEST_LINK else _exchange_slowly
            if self.deadlines:
                exchange = self._exchange_in_time
            replies = exchange(connection, packed, len(commands))
            self._answers += 1
        except BaseException:
            connection.disconnect()
            raise
        finally:
            idle.put(connection)
        return replies

    def send_and_meanwhile(self, command: Command, meanwhile: Callable[[], object]) -> list[Any]:
        """Call `meanwhile`, once, while Redis works on the command. On any trouble there is no reply in the list.

        It waits for nothing before `meanwhile`: not for a connection to open, nor for a large command to be sent.
        """
        packed = pack(command)
        may_go = self.may_go_directly(packed)
        with self.for_blocking() as connection:
            is_sent = may_go and _send_at_once(connection, packed)
            meanwhile()
            try:
                if may_go:
                    return _exchange(connection, b"" if is_sent else packed, 1)
            except (redis.RedisError, OSError):
                connection.disconnect()
        return []

    def may_go_directly(self, packed: bytes) -> bool:
        """Whether a command can be written to a socket without `send`, and so with no waiting."""
        return len(packed) <= _FITS_IN_A_SOCKET and not self.nodes.may_be_split

    def new(self) -> Any:
        """A connection of the caller's own, not yet open."""
        if self._pid != os.getpid():
            self._begin()
        return self._pool.connection_class(**self._pool.connection_kwargs)

    @contextlib.contextmanager
    def for_blocking(self) -> Iterator[Any]:
        """A connection that keeps no short call waiting. Whoever blocks sees to it that only a few do."""
        try:
            connection = self._idle_blocking.pop() if self._pid == os.getpid() else self.new()
        except IndexError:
            connection = self.new()
        try:
            yield connection
        except BaseException:
            connection.disconnect()
            raise
        self._idle_blocking.append(connection)

    def close(self) -> None:
        self._close_idle()
        self._pool.disconnect()

    def explain(self, cause: Exception) -> ClockoutError:
        text = redact(_PREAMBLE.sub("", str(cause))).rstrip(".")
        if isinstance(cause, redis.OutOfMemoryError) or "OOM command not allowed" in text:
            return RedisFull(f"Redis at {self.shown} is out of memory. Raise its maxmemory, or free some")
        if why := cluster.why_redirected(cause):
            text = why
        elif "SELECT is not allowed in cluster mode" in text:
            return Refused(f"{self.shown} is a cluster, which has only database 0. Use RQ_KEY_PREFIX instead.")
        elif "cluster support disabled" in text:
            return Refused(f"{self.shown} is no cluster. Take `+cluster` out of the URL.")
        elif isinstance(cause, redis.ResponseError) and not (
            isinstance(cause, redis.ReadOnlyError | redis.exceptions.MasterDownError) or text.startswith(_PASSING)
        ):
            return Refused(f"Redis at {self.shown} refused a command: {text}")
        if any(os.strerror(number) in text for number in NO_DESCRIPTOR):
            return RedisUnavailable(
                f"cannot use Redis at {self.shown}: this process has too many open files. Raise its `ulimit -n`"
            )
        self.nodes.doubt(cause)
        self._close_idle()  # Whatever broke one connection has probably broken them all.
        return RedisUnavailable(f"cannot use Redis at {self.shown}: {text}")

    def check_server(self) -> None:
        try:
            hello = self.send([("HELLO", 2)])[0]
        except redis.ResponseError as error:
            if "unknown command" not in str(error):
                raise
            hello = []  # A proxy, or a server so old that it will refuse our scripts.
        facts = dict(zip(hello[::2], hello[1::2], strict=True))
        version = facts[b"version"].decode() if facts.get(b"server") == b"redis" else "7"
        if int(version.split(".")[0]) < 7:
            raise Refused(f"Redis at {self.shown} is version {version}; Clockout needs Redis 7.0 or later, or Valkey.")
        self.is_fake = facts.get(b"server") == b"fakeredis"
        if self.nodes.is_cluster is None and facts.get(b"mode") == b"cluster":
            self._join_cluster()
        elif self.nodes.is_cluster is None:
            self.nodes.is_cluster = False

    def _join_cluster(self) -> None:
        """For a plain URL. The node that it names may not be the one with the fleet's slot."""
        place = self._pool.connection_kwargs
        if "path" in place:
            raise Refused(
                f"{self.shown} is a node of a cluster, whose others a Unix socket cannot reach. Use its port."
            )
        self.nodes.begin_with([(place.get("host", "localhost"), place.get("port", 6379))])
        self.nodes.has_answered = True
        self._close_idle()

    def _time_left(self) -> float:
        return min(max(getattr(self.deadlines, "at", math.inf) - time.monotonic(), 0.001), self.timeout)

    def _exchange_in_time(self, connection: Any, packed: bytes, count: int) -> list[Any]:
        if connection._sock is None:
            connection.socket_connect_timeout = connection.socket_timeout = self._time_left()
            connection.connect()
        connection._sock.settimeout(self._time_left())
        return _exchange(connection, packed, count)

    def _begin(self) -> None:
        """A forked child starts afresh."""
        self._pool = url.open_pool(self.url, self.timeout, self.nodes)
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._idle_blocking: deque[Any] = deque()
        # Weak, so that one that an interrupted call has dropped makes room for another.
        self._shared: weakref.WeakSet[Any] = weakref.WeakSet()
        self._lock = threading.Lock()
        self._answers = 0
        self._pid = os.getpid()

    def _one_more(self) -> Any:
        """A new connection, or else the next that is free, for as long as Redis is answering the others."""
        while True:
            with self._lock:
                if len(self._shared) < MOST_SHARED:
                    self._shared.add(connection := self.new())
                    return connection
            answers = self._answers
            try:
                return self._idle.get(timeout=self.timeout)
            except queue.Empty:
                if answers == self._answers:
                    raise redis.TimeoutError("it stopped answering") from None

    def _close_idle(self) -> None:
        if self._pid != os.getpid():
            return
        with contextlib.suppress(IndexError):
            while True:
                self._idle_blocking.pop().disconnect()
        with contextlib.suppress(queue.Empty):
            for _ in range(self._idle.qsize()):
                connection = self._idle.get_nowait()
                connection.disconnect()
                self._idle.put(connection)  # It opens again when it is used.


def _send_at_once(connection: Any, packed: bytes) -> bool:
    if connection._sock is None:
        return False
    try:
        connection._sock.sendall(packed)
    except OSError:
        connection.disconnect()
        return False
    return True


def _exchange_slowly(connection: Any, packed: bytes, count: int) -> list[Any]:
    """A large call gets more time, or on a slow link it would be sent again for ever."""
    if connection._sock is None:
        connection.connect()
    connection._sock.settimeout(connection.socket_timeout + len(packed) / _SLOWEST_LINK)
    replies = _exchange(connection, packed, count)
    connection._sock.settimeout(connection.socket_timeout)
    return replies


def _exchange(connection: Any, packed: bytes, count: int) -> list[Any]:
    """The path of every task, straight on redis-py's socket and parser, whose wrappers add a tenth to a call."""
    if connection._sock is None:
        connection.connect()
    socket, parser = connection._sock, connection._parser._reader
    replies: list[Any] = []
    try:
        if packed:
            socket.sendall(packed)
        while len(replies) < count:
            if not (received := socket.recv(65536)):
                raise redis.ConnectionError("Connection closed by server")
            parser.feed(received)
            while (reply := parser.gets()) is not _NOT_ENOUGH_DATA:
                if isinstance(reply, redis.RedisError):
                    raise reply
                replies.append(reply)
    except TimeoutError:
        raise redis.TimeoutError("it stopped answering") from None
    except OSError as error:
        raise redis.ConnectionError(f"the connection broke: {error}") from None
    return replies


def as_dict(flat: Sequence[bytes]) -> dict[str, str]:
    """A reply of alternating names and values, as text."""
    words = iter([word.decode(errors="replace") for word in flat])
    return dict(zip(words, words, strict=True))
