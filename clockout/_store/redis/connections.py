"""The connections to one Redis. Commands go straight to them, since redis-py's client would double a call's cost."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import hiredis
import redis
from redis._parsers.hiredis import NOT_ENOUGH_DATA

from clockout._core.errors import ClockoutError, RedisFull, RedisUnavailable, Refused
from clockout._core.text import redact
from clockout._store.redis import url

Command = tuple[bytes | str | int | float, ...]

_pack: Callable[[Any], bytes] = hiredis.pack_command
_PASSING = ("BUSY ", "MASTERDOWN", "MISCONF", "NOREPLICAS", "UNBLOCKED")


class Connections:
    """Safe to share between threads, and across a fork. Nothing here tries twice."""

    def __init__(self, address: str | None, timeout: float) -> None:
        self.url = url.resolve(address)
        self.shown = url.shown(self.url)
        self.timeout = timeout
        self.has_answered = False
        self.is_fake = False
        self._pool = url.open_pool(self.url, timeout)
        self._idle: deque[Any] = deque()
        self._pid = os.getpid()

    def send(self, commands: Sequence[Command], blocks: float = 0) -> list[Any]:
        packed = b"".join(map(_pack, commands))
        connection = self.borrow()
        try:
            if blocks:
                connection.send_packed_command([packed], check_health=False)
                if not connection.can_read(blocks + self.timeout):
                    raise redis.TimeoutError("it stopped answering")
                replies = [connection.read_response() for _ in commands]
            else:
                replies = _exchange(connection, packed, len(commands))
        except BaseException:
            connection.disconnect()
            raise
        self.give_back(connection)
        return replies

    def new(self) -> Any:
        """A connection of the caller's own, not yet open."""
        if self._pid != os.getpid():
            self._pid, self._idle = os.getpid(), deque()
            self._pool = url.open_pool(self.url, self.timeout)
        return self._pool.connection_class(**self._pool.connection_kwargs)

    def borrow(self) -> Any:
        try:
            return self._idle.pop() if self._pid == os.getpid() else self.new()
        except IndexError:
            return self.new()

    def give_back(self, connection: Any) -> None:
        self._idle.append(connection)

    def close(self) -> None:
        self._close_idle()
        self._pool.disconnect()

    def explain(self, cause: Exception) -> ClockoutError:
        text = redact(str(cause)).rstrip(".")
        if isinstance(cause, redis.OutOfMemoryError) or "OOM command not allowed" in text:
            return RedisFull(f"Redis at {self.shown} is out of memory. Raise its maxmemory, or free some")
        if isinstance(cause, redis.ResponseError) and not (
            isinstance(cause, redis.ReadOnlyError | redis.exceptions.MasterDownError) or text.startswith(_PASSING)
        ):
            return Refused(f"Redis at {self.shown} refused a command: {text}")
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
        if facts.get(b"mode") == b"cluster":
            raise Refused(f"{self.shown} is a Redis Cluster, which Clockout cannot use. Use one primary, or Sentinel.")
        version = facts[b"version"].decode() if facts.get(b"server") == b"redis" else "7"
        if int(version.split(".")[0]) < 7:
            raise Refused(f"Redis at {self.shown} is version {version}; Clockout needs Redis 7.0 or later, or Valkey.")
        self.is_fake = facts.get(b"server") == b"fakeredis"

    def _close_idle(self) -> None:
        while self._idle:
            try:
                self._idle.pop().disconnect()
            except IndexError:
                break


def _exchange(connection: Any, packed: bytes, count: int) -> list[Any]:
    """The path of every task, straight on redis-py's socket and parser, whose wrappers add a tenth to a call."""
    if connection._sock is None:
        connection.connect()
    socket, parser = connection._sock, connection._parser._reader
    replies: list[Any] = []
    try:
        socket.sendall(packed)
        while len(replies) < count:
            if not (received := socket.recv(65536)):
                raise redis.ConnectionError("Connection closed by server")
            parser.feed(received)
            while (reply := parser.gets()) is not NOT_ENOUGH_DATA:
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
