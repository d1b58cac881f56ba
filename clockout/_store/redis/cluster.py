"""Redis Cluster. A fleet lives in one hash slot, so each of its connections goes to the primary that has that slot.

A connection that is told `MOVED` or `ASK` is closed, as in any outage, and its successor asks where the slot is now.
"""

import functools
import re
import time
from collections.abc import Callable, Sequence
from typing import Any

import redis
from redis.crc import key_slot

from clockout._store.redis.split_slot import REMEDY, Address, SplitSlot, split_slot_of

_MIGRATING = f"this fleet's hash slot is migrating to another node ({REMEDY})"
# Early in version 5, redis-py has these classes only for its own cluster client, and leaves the word in the message.
_REDIRECTIONS = (
    (redis.exceptions.MovedError, "MOVED ", "this fleet's hash slot has moved to another node"),
    (redis.exceptions.AskError, "ASK ", _MIGRATING),
    (redis.exceptions.TryAgainError, "TRYAGAIN ", _MIGRATING),
    (redis.exceptions.ClusterDownError, "CLUSTERDOWN ", "the cluster is down"),
)


def with_hash_tag(prefix: str) -> str:
    """Redis hashes only what is inside a key's first braces, if anything is."""
    if re.match(r"[^{]*\{[^}]+\}", prefix):
        return prefix
    return ("{-" if prefix.startswith("}") else "{") + prefix + "}"


def why_redirected(error: Exception) -> str | None:
    if isinstance(error, redis.exceptions.MasterDownError):  # Which redis-py takes for a kind of CLUSTERDOWN.
        return None
    return next(
        (why for kind, word, why in _REDIRECTIONS if isinstance(error, kind) or str(error).startswith(word)), None
    )


class Nodes:
    """What is known of the servers behind a URL. Threads share it without a lock, and a forked child inherits it."""

    def __init__(self, prefix: str) -> None:
        self._prefix = with_hash_tag(prefix)
        self.slot = key_slot(self._prefix.encode())
        # None until the URL or a server has said.
        self.is_cluster: bool | None = None
        self.has_answered = False
        # Those of the slot, as last heard: its primary, and then its replicas.
        self.holders: list[Address] = []
        self._seeds: list[Address] = []
        self._to_ask: list[Address] = []
        self._split: SplitSlot | None = None

    def begin_with(self, seeds: Sequence[Address]) -> None:
        if not self._seeds:
            self._split = split_slot_of(tuple(seeds), self._prefix)
            self._seeds = self._to_ask = list(seeds)
        self.is_cluster = True

    @property
    def may_be_split(self) -> bool:
        """At first, and after any sign of a migration. No other command may be sent until `check_is_whole` passes."""
        return self._split is not None and not self._split.is_ruled_out

    def check_is_whole(self, pool: redis.ConnectionPool, time_left: Callable[[], float]) -> None:
        if self._split:
            primary = self.find_primary(pool, time_left())
            over_tls = issubclass(pool.connection_class, redis.SSLConnection)
            self._split.rule_out(primary, functools.partial(_ask, pool), time_left, over_tls=over_tls)

    def doubt(self, error: Exception) -> None:
        """Ask another node next. One that is cut off from the rest goes on naming the old primary."""
        if self._split and why_redirected(error) == _MIGRATING:
            self._split.suspect()
        to_ask = self._to_ask
        self._to_ask = to_ask[1:] + to_ask[:1]

    def find_primary(self, pool: redis.ConnectionPool, timeout: float) -> Address:
        """Ask one node after another. Each may take half of the time that is left, and the last one all of it."""
        until, to_ask = time.monotonic() + timeout, self._to_ask
        error: redis.RedisError = redis.TimeoutError("no node of the cluster answers")
        for node in to_ask:
            if (left := until - time.monotonic()) <= 0:
                break
            try:
                share = left if node == to_ask[-1] else left / 2
                return self._learn(node, _ask(pool, node, share, ("CLUSTER", "SLOTS")))
            except (redis.AuthenticationError, redis.exceptions.NoPermissionError):
                raise
            except redis.RedisError as trouble:
                error, self._to_ask = trouble, [*(it for it in self._to_ask if it != node), node]
        raise error

    def _learn(self, asked: Address, ranges: list[list[Any]]) -> Address:
        def addresses(holders: list[list[Any]]) -> list[Address]:
            """A node that does not know its own address leaves it empty."""
            return [(host.decode() if host else asked[0], port) for host, port, *_ in holders]

        self.has_answered = True
        holders = next((addresses(holders) for low, high, *holders in ranges if low <= self.slot <= high), None)
        if not holders:
            raise redis.ConnectionError(f"no node of the cluster serves this fleet's hash slot, {self.slot}")
        everyone = [address for _, _, *holders in ranges for address in addresses(holders)]
        known = dict.fromkeys([*self._to_ask, *everyone])
        current = [it for it in known if it != asked and (it in everyone or it in self._seeds)]
        self.holders, self._to_ask = holders, [asked, *current]
        return holders[0]


def follow_the_slot(pool: redis.ConnectionPool, nodes: Nodes) -> None:
    """Have each of the pool's connections find its node as it opens, if the servers are a cluster by then."""
    plain = pool.connection_class

    def connect(connection: Any) -> Any:
        if nodes.is_cluster and connection.follows_the_slot:
            connection.host, connection.port = nodes.find_primary(pool, connection.socket_connect_timeout)
        return plain._connect(connection)  # noqa: SLF001

    pool.connection_class = type(plain.__name__, (plain,), {"_connect": connect, "follows_the_slot": True})


def _ask(pool: redis.ConnectionPool, node: Address, timeout: float, command: tuple[str | int, ...]) -> Any:
    """On a connection of its own, to that very node."""
    place = {"host": node[0], "port": node[1], "socket_timeout": timeout, "socket_connect_timeout": timeout}
    connection: Any = pool.connection_class(**(pool.connection_kwargs | place))
    connection.follows_the_slot = False
    try:
        connection.send_command(*command)
        return connection.read_response()
    finally:
        connection.disconnect()
