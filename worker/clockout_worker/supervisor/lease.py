"""The supervisor's thread that renews the lease, does the fleet's upkeep, and listens for the bells meant for it."""

import contextlib
import logging
import math
import time
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from clockout._core.errors import ClockoutError, Refused
from clockout._core.text import span
from clockout._core.threads import Waker, spawn
from clockout._store.fleet import membership, registry
from clockout._store.fleet.membership import Beat, Identity
from clockout._store.redis import bell
from clockout._store.redis.connection import Link

log = logging.getLogger("clockout.worker")

_LEAST_GAP = 0.005


class Owner(Protocol):
    """Both are called on the lease's thread."""

    def status(self) -> tuple[bool, Mapping[str, float]]:
        """Whether the worker is draining, and its running periodic tasks."""

    def heard(self, beat: Beat, asked_at: float) -> None: ...


class Lease:
    def __init__(self, link: Link, who: Identity, types: list[tuple[registry.Kind, str, dict[str, Any]]]) -> None:
        self._link = link.with_patience(0)
        self._who = who
        self._types = types
        self._interval = min(who.lease / 4, 1)
        self._waker = Waker()
        self._closed = False
        self._handlers: dict[str, Callable[[str], bool]] = {}
        self.offline_since: float | None = None
        self.last_turn = time.monotonic()

    def join(self) -> None:
        membership.join(self._link, self._who)
        registry.publish(self._link, self._types)

    def on_bell(self, bells: list[str], handler: Callable[[str], bool]) -> None:
        """The handler must not block. It returns whether to go on listening for these bells."""
        self._handlers.update(dict.fromkeys(bells, handler))

    def start(self, owner: Owner) -> None:
        self._thread = spawn("lease", lambda: self._keep(owner))

    def is_kept(self) -> bool:
        return self._thread.is_alive()

    def beat_now(self) -> None:
        self._waker.set()

    def close(self) -> None:
        """Returns once no further beat can come, which might otherwise rejoin a worker that has left."""
        self._closed = True
        self._waker.set()
        self._thread.join(3 * self._link.timeout)

    def _bells(self) -> list[str]:
        return [*self._handlers, *bell.supervisor_bells(self._who.incarnation)]

    def _keep(self, owner: Owner) -> None:
        alarm = math.inf
        with contextlib.closing(bell.Listener(self._link, self._bells())) as listener:
            while not self._closed:
                self._waker.clear()
                began = self.last_turn = time.monotonic()
                alarm = min(alarm if alarm > began else math.inf, self._beat(owner, began))
                bell.readable((), began + _LEAST_GAP - time.monotonic())  # However fast bells ring.
                until = min(began + (self._interval if self.offline_since is None else 0.25), alarm)
                while (rung := listener.wait(self._waker.fd, until - time.monotonic())) in self._handlers:
                    handler = self._handlers[rung]
                    if not handler(rung):
                        self._handlers = {key: other for key, other in self._handlers.items() if other is not handler}
                        listener.listen_to(self._bells())
                    if time.monotonic() >= until:
                        break

    def _beat(self, owner: Owner, began: float) -> float:
        """Returns when the next timer is due, if that is this worker's business."""
        # Coming back from an outage, it needs less evidence that the others were cut off too.
        gap = self._who.lease / 2 if self.offline_since is None else 1.5 * self._interval
        try:
            beat = membership.beat(self._link, self._who, gap, *owner.status())
            if beat.state == "gone" and not self._closed:
                beat = self._rejoin(beat)
        except ClockoutError as error:
            if self.offline_since is None:
                log.warning("%s; still trying", error)
                self.offline_since = began
            return math.inf
        if self.offline_since is not None:
            log.info("Redis is back after %s", span(time.monotonic() - self.offline_since))
            self.offline_since = None
        owner.heard(beat, began)
        return math.inf if beat.next_timer is None else time.monotonic() + beat.next_timer

    def _rejoin(self, beat: Beat) -> Beat:
        try:
            self.join()
        except Refused:
            return Beat("displaced", None, beat.flags, beat.order_timeout, beat.revoked)
        log.warning("this worker was taken for dead, or Redis lost its data; it has joined again")
        self.beat_now()
        return beat
