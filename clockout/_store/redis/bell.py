"""Waiting for work without polling.

Whoever adds work rings a bell, by leaving one token on a small list. One idle process takes the token, claims, and
rings again if work remains. So a task wakes one process however many are idle, and never leaves its own list until
it is claimed. A token that is lost with its taker is replaced by the next heartbeat of any worker.
"""

import math
import select
import time
from collections.abc import Iterable, Sequence

import redis

from clockout._store.keys import K
from clockout._store.redis.connection import Link

_RECONNECT = 0.25


def task_bells(lists: Iterable[str]) -> list[str]:
    return [K.task_bell + name for name in lists]


def decision_bells(lists: Iterable[str]) -> list[str]:
    return [K.decision_bell + name for name in lists]


def supervisor_bells(incarnation: str) -> list[str]:
    return [K.worker_bell + incarnation, K.timer_bell]


class Listener:
    """A `BLPOP` that stays outstanding while its thread also watches a file descriptor and a clock."""

    def __init__(self, link: Link, bells: Sequence[str]) -> None:
        self._link = link
        self._bells = bells
        self._connection = link.connection()
        self._answer_by: float | None = None
        self._retry_at = 0.0

    def wait(self, interrupt: int, timeout: float = math.inf) -> str | None:
        """The bell that rang; `""` if one may have rung unheard; None on a timeout, or once `interrupt` is readable."""
        until = time.monotonic() + timeout
        try:
            while True:
                if (pause := self._retry_at - time.monotonic()) > 0:
                    if readable([interrupt], min(pause, until - time.monotonic())) or time.monotonic() >= until:
                        return None
                    continue
                if self._answer_by is None:
                    self._connection.send_command("BLPOP", *self._bells, self._link.timeout)
                    self._answer_by = time.monotonic() + 2 * self._link.timeout
                socket = self._connection._sock.fileno()
                ready = readable([socket, interrupt], min(until, self._answer_by) - time.monotonic())
                if socket in ready:
                    self._answer_by = None
                    if rung := self._connection.read_response():
                        return str(rung[0].decode())
                elif ready or time.monotonic() >= until:
                    return None
                elif time.monotonic() >= self._answer_by:
                    raise redis.TimeoutError
        except redis.RedisError:
            self.close()
            self._retry_at = time.monotonic() + _RECONNECT
            return ""

    @property
    def is_listening(self) -> bool:
        return self._answer_by is not None

    def listen_to(self, bells: Sequence[str]) -> None:
        """Takes effect once the outstanding wait ends."""
        self._bells = bells

    def close(self) -> None:
        self._connection.disconnect()
        self._answer_by = None


def readable(descriptors: Iterable[int], timeout: float) -> list[int]:
    poll = select.poll()
    for descriptor in descriptors:
        poll.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in poll.poll(1000 * min(max(timeout, 0), 3600))]
