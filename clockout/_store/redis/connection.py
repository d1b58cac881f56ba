"""The connection to Redis: raw commands and scripts, repeated through an outage.

Repeating is safe because every write is a script that is written for it. Commands go straight to redis-py's
connections, since its client layer would cost as much again as the round trip.
"""

import copy
import logging
import math
import os
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import hiredis
import redis

from clockout._core.errors import ClockoutError, RedisFull, RedisUnavailable, Refused
from clockout._core.text import redact, span
from clockout._store.keys import FORMAT, K
from clockout._store.redis import scripts, url

T = TypeVar("T")
Argument = bytes | str | int | float
Command = tuple[Argument, ...]

log = logging.getLogger("clockout.redis")

_pack: Callable[[Any], bytes] = hiredis.pack_command
_PASSING = ("BUSY ", "MASTERDOWN", "MISCONF", "NOREPLICAS", "UNBLOCKED")


class Link:
    """Safe to share between threads, and across a fork.

    A call is tried for `patience` seconds, but only once while Redis has never answered: that is a wrong address more
    often than an outage. Endless patience also waits for a full Redis to have room.
    """

    def __init__(self, address: str | None = None, *, timeout: float = 5, patience: float = 10) -> None:
        self.url = url.resolve(address)
        self.shown = url.shown(self.url)
        self.timeout = timeout
        self.patience = patience
        self.pool = url.open_pool(self.url, timeout)
        self._idle: deque[Any] = deque()
        self._pid = os.getpid()
        self._greeted = False
        self._gives_up: Callable[[], bool] = bool
        self._is_fake = False

    def with_patience(self, patience: float, *, unless: Callable[[], bool] = bool) -> Self:
        """The same connections with another patience, which ends early once `unless()` is true."""
        twin = copy.copy(self)
        twin.patience, twin._gives_up = patience, unless
        return twin

    def call(self, *command: Argument, blocks: float = 0) -> Any:
        """One command. `blocks` is how long it may block on the server."""
        return self.persist(self._send, (command,), blocks)[0]

    def batch(self, commands: Sequence[Command]) -> list[Any]:
        """Several reads in one round trip."""
        return self.persist(self._send, commands, 0) if commands else []

    def snapshot(self, *commands: Command) -> list[Any]:
        """Several reads of one instant."""
        words: list[Argument] = []
        for command in commands:
            words += (len(command), *command)
        replies: list[Any] = self.script("snapshot", *words)
        return replies

    def script(self, name: str, *arguments: Argument) -> Any:
        return self.persist(self._script, name, arguments)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().disconnect()
        self.pool.disconnect()

    def connection(self) -> Any:
        """A connection of the caller's own, not yet open."""
        if self._pid != os.getpid():
            self._pid, self._idle = os.getpid(), deque()
            self.pool = url.open_pool(self.url, self.timeout)
        return self.pool.connection_class(**self.pool.connection_kwargs)

    def borrow(self) -> Any:
        try:
            return self._idle.pop() if self._pid == os.getpid() else self.connection()
        except IndexError:
            return self.connection()

    def give_back(self, connection: Any) -> None:
        self._idle.append(connection)

    def persist(self, action: Callable[..., T], *arguments: Any) -> T:
        """Run an action that talks to Redis and may be repeated, turning redis-py's errors into ours."""
        failed_at, pause, logged = None, 0.0, False
        while True:
            try:
                if not self._greeted:
                    self._greet()
                result = action(*arguments)
            except redis.RedisError as cause:
                error = self.explain(cause)
            else:
                if logged and failed_at:
                    log.info("Redis is back after %s", span(time.monotonic() - failed_at))
                return result
            stale = failed_at is None and self._greeted  # A pooled connection may just have been closed while idle.
            failed_at = failed_at or time.monotonic()
            if not self._tries_again(error, stale or time.monotonic() - failed_at < self.patience):
                raise error
            if not stale and not logged:
                log.warning("%s; still trying", error)
                logged = True
            time.sleep(pause)
            pause = min(pause * 2 or 0.02, 0.5)

    def _tries_again(self, error: ClockoutError, in_time: bool) -> bool:
        if self.patience == math.inf:
            return isinstance(error, RedisUnavailable | RedisFull) and not self._gives_up()
        return isinstance(error, RedisUnavailable) and self._greeted and in_time

    def explain(self, cause: Exception) -> ClockoutError:
        text = redact(str(cause)).rstrip(".")
        if isinstance(cause, redis.OutOfMemoryError) or "OOM command not allowed" in text:
            return RedisFull(f"Redis at {self.shown} is out of memory. Raise its maxmemory, or free some")
        if isinstance(cause, redis.ResponseError) and not (
            isinstance(cause, redis.ReadOnlyError | redis.exceptions.MasterDownError) or text.startswith(_PASSING)
        ):
            return Refused(f"Redis at {self.shown} refused a command: {text}")
        while self._idle:  # Whatever broke one connection has probably broken them all.
            try:
                self._idle.pop().disconnect()
            except IndexError:
                break
        return RedisUnavailable(f"cannot use Redis at {self.shown}: {text}")

    def _greet(self) -> None:
        try:
            hello = self._send([("HELLO", 2)], 0)[0]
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
        self._is_fake = facts.get(b"server") == b"fakeredis"
        stored = int(self._send([("GET", K.format)], 0)[0] or FORMAT)
        if stored > FORMAT:
            raise Refused(f"{self.shown} holds Clockout format {stored}, and this release reads {FORMAT}. Upgrade it.")
        self._greeted = True

    def _script(self, name: str, arguments: Sequence[Argument]) -> Any:
        script = scripts.load(name, self._is_fake)
        try:
            return self._send((("EVALSHA", script.digest, 0, *arguments),), 0)[0]
        except redis.exceptions.NoScriptError:
            return self._send((("EVAL", script.text, 0, *arguments),), 0)[0]

    def _send(self, commands: Sequence[Command], blocks: float) -> list[Any]:
        packed = [b"".join(map(_pack, commands))]
        connection = self.borrow()
        try:
            connection.send_packed_command(packed, check_health=False)
            if blocks and not connection.can_read(blocks + self.timeout):
                raise redis.TimeoutError("it stopped answering")
            replies = [connection.read_response() for _ in commands]
        except BaseException:
            connection.disconnect()
            raise
        self.give_back(connection)
        return replies


def fields(flat: Sequence[bytes]) -> dict[str, str]:
    """A reply of alternating names and values, as text."""
    words = iter([word.decode(errors="replace") for word in flat])
    return dict(zip(words, words, strict=True))


def new_id() -> str:
    return os.urandom(12).hex()
