"""Making sure, after a migration, that all of a fleet's keys are on the node that serves its slot.

A node stops answering `ASK` once it takes the slot for its own, with or without the keys. `redis-cli --cluster fix`
begins so, and so does a replica that takes over in mid-migration. A script that ran then would take the missing keys
for deleted, or make them anew.
"""

import mmap
from collections.abc import Callable
from typing import Any

import redis

Address = tuple[str, int]
# Sends a command to a node, and returns the reply.
Ask = Callable[[Address, tuple[str | int, ...]], Any]

REMEDY = 'if it does not end, see "An interrupted migration" in the manual\'s page on Redis'


class SplitSlot:
    """Whether the slot may be split. A child that is busy for a whole migration learns of it from its supervisor."""

    def __init__(self, slot: int, absent_key: str) -> None:
        self._slot, self._absent_key = slot, absent_key
        self._is_suspected = mmap.mmap(-1, 1)  # Shared with forked processes.
        # Kept between tries, or a caller with little time would never get round a large cluster.
        self._found_empty: set[Address] = set()

    @property
    def is_suspected(self) -> bool:
        return bool(self._is_suspected[0])

    def suspect(self) -> None:
        self._is_suspected[0], self._found_empty = True, set()

    def rule_out(self, primary: Address, ask: Ask, *, over_tls: bool) -> None:
        """Raises an outage's error, unless no other primary has any of the slot's keys."""
        ask(primary, ("EXISTS", self._absent_key))  # While that is answered `ASK`, the others need not be troubled.
        for node in _primaries(_if_allowed(ask, primary, ("CLUSTER", "SHARDS")) or [], primary[0], over_tls):
            if node != primary and node not in self._found_empty:
                self._check_is_empty(node, ask)
                self._found_empty.add(node)
        self._is_suspected[0], self._found_empty = False, set()

    def _check_is_empty(self, node: Address, ask: Ask) -> None:
        name = f"{node[0]}:{node[1]}"
        try:
            count = _if_allowed(ask, node, ("CLUSTER", "COUNTKEYSINSLOT", self._slot))
        except redis.RedisError as error:
            raise redis.ConnectionError(
                f"this fleet's hash slot was migrating, and {name} cannot be asked if it has any of the keys: {error}"
            ) from None
        if count:
            raise redis.ConnectionError(
                f"this fleet's hash slot is migrating: {name} has keys of it, but does not serve it ({REMEDY})"
            )


def _if_allowed(ask: Ask, node: Address, command: tuple[str | int, ...]) -> Any:
    """A user or a service without the command can never tell, and must not wait for ever."""
    try:
        return ask(node, command)
    except redis.ResponseError as error:
        if str(error).startswith("BUSY "):
            raise
        return None


def _primaries(shards: list[list[Any]], asked_host: str, over_tls: bool) -> list[Address]:
    """Those with no slot yet too, which `CLUSTER SLOTS` leaves out. A failed one has handed its keys to a replica."""

    def named(flat: list[Any]) -> dict[bytes, Any]:
        return dict(zip(flat[::2], flat[1::2], strict=True))

    port = b"tls-port" if over_tls else b"port"
    nodes = [named(node) for shard in shards for node in named(shard)[b"nodes"]]
    return [
        (node[b"endpoint"].decode() if node[b"endpoint"] else asked_host, node.get(port) or node[b"port"])
        for node in nodes
        if node[b"role"] == b"master" and not node[b"health"].startswith(b"fail") and node.keys() & {port, b"port"}
    ]
