"""The supervisor's thread that sends the heartbeats, which renew the lease. Between them it listens for bells."""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Callable, Mapping
from typing import Protocol

from clockout._core.errors import ClockoutError, ShutOut
from clockout._core.text import counted, span
from clockout._core.threads import Waker, readable, spawn
from clockout._fleet import catalog, membership
from clockout._fleet.heartbeat import Beat, LastUpset, Rounds, Standing
from clockout._redis import wake_ups
from clockout._redis.fields import Upset
from clockout._redis.outage import OutageLog
from clockout._redis.store import Store
from clockout._redis.vocabulary import UPSETS
from clockout._runs.decider import decisions
from clockout._tasks.flow import placement
from clockout._tasks.held_claims import HeldClaims
from clockout._vault import names
from clockout_worker.settings import Settings, renewal_interval
from clockout_worker.supervisor.bad_endings import BadEndings
from clockout_worker.supervisor.stats import StatsWriter

log = logging.getLogger("clockout.worker")

_LEAST_GAP = 0.005


class Owner(Protocol):
    """All are called on the lease's thread."""

    def status(self) -> tuple[bool, Mapping[str, float]]:
        """Whether the worker is draining, and its running periodic tasks."""

    def notice_left(self) -> float | None:
        """The seconds until the platform kills the worker, once it is under a notice."""

    def held(self) -> Mapping[str, HeldClaims]:
        """For each of its pollers, by name."""

    def heard(self, beat: Beat, asked_at: float) -> None: ...

    def shut_out(self, why: str) -> None:
        """Redis holds another release's format, or the fleet is sealed and this worker has no key."""


class Lease:
    def __init__(self, store: Store, settings: Settings, stats: StatsWriter, endings: BadEndings) -> None:
        self._store = store.retrying_for(0)
        self._identity = identity = settings.identity
        self._publisher = catalog.Publisher(settings.registry, identity, settings.app_name, store.values.abilities)
        self._stats = stats
        self._endings = endings
        self._interval = renewal_interval(identity.lease)
        self._rounds = Rounds(self._store, identity, self._interval, awaits_blocked=settings.burst)
        self._thread: threading.Thread | None = None
        self._is_quiet = False
        self._is_asked = False
        self._was_forgotten = False
        self._has_beaten = False
        self._upset: LastUpset | None = None
        self._waker = Waker()
        self._closed = False
        self._handlers: dict[str, Callable[[str], None]] = {}
        self._heard_once: list[str] = []
        # How many dead workers its heartbeats have recovered.
        self.workers_recovered = 0
        self.offline_since: float | None = None
        self._outage = OutageLog(log)
        self.last_turn = time.monotonic()

    @property
    def lists_empty_since(self) -> float | None:
        """Since when its heartbeats have seen all the worker's task lists to be empty, if they have."""
        return self._rounds.lists_empty_since

    def last_beat(self) -> str | None:
        return self._rounds.acknowledged

    def join(self, *, keeps_uptime: bool = False) -> None:
        self._publisher.publish(self._store)
        membership.join(
            self._store,
            self._identity,
            self._publisher.build,
            keeps_uptime=keeps_uptime,
            was_forgotten=self._was_forgotten,
        )
        if self._store.keyring.seals:
            names.share(self._store)

    def on_bell(self, bells: list[str], handler: Callable[[str], None], *, once: bool = False) -> None:
        """The handler must not block. With `once`, these bells are no longer listened for after one has rung."""
        if once:
            self._heard_once = bells
        self._handlers.update(dict.fromkeys(bells, handler))

    def start(self, owner: Owner) -> None:
        self._thread = spawn("lease", lambda: self._keep(owner))

    def is_kept(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def beat_now(self) -> None:
        self._is_asked = True
        self._waker.set()

    def close(self) -> None:
        """Returns once no further beat can come, which might otherwise rejoin a worker that has left."""
        self._closed = True
        self._waker.set()
        if self._thread:
            self._thread.join(3 * self._store.redis.timeout)
        self._endings.finish()

    def _bells(self) -> list[str]:
        return [*self._handlers, *self._store.keys.supervisor_bells(self._identity.incarnation)]

    def _keep(self, owner: Owner) -> None:
        alarm = math.inf
        with contextlib.closing(wake_ups.Listener(self._store.redis, self._bells())) as listener:
            while not self._closed:
                self._waker.clear()
                if self._is_asked:
                    self._is_asked = False
                    self._rounds.review_next()
                began = self.last_turn = time.monotonic()
                alarm = min(alarm if alarm > began else math.inf, self._beat(owner, began))
                readable((), began + _LEAST_GAP - time.monotonic())  # However fast bells ring.
                until = min(began + (self._interval if self.offline_since is None else 0.25), alarm)
                while (rung := listener.wait(self._waker.fd, until - time.monotonic())) in self._handlers:
                    self._handlers[rung](rung)
                    if rung in self._heard_once:
                        for name in self._heard_once:
                            del self._handlers[name]
                        listener.listen_to(self._bells())
                    if time.monotonic() >= until:
                        break
                if rung == self._store.keys.worker_bell + self._identity.incarnation:
                    self._rounds.review_next(was_rung=True)
        if self.offline_since is None:
            with contextlib.suppress(ClockoutError):
                self._stats.write(self._store)

    def _beat(self, owner: Owner, began: float) -> float:
        """Returns when the next timer is due, if that is this worker's business."""
        # Coming back from an outage, it needs less evidence that the others were cut off too.
        gap = self._identity.lease / 2 if self.offline_since is None else 1.5 * self._interval
        try:
            beat = self._rounds.beat(gap, *owner.status(), owner.notice_left())
            self._endings.hear(beat.bad_endings, self._store.keyring)
            self._rounds.compare(beat, owner.held())
            self._note_deaths(beat)
            self._note_losses(beat)
            self._was_forgotten |= beat.was_forgotten
            if (self._was_forgotten or beat.standing in (Standing.GONE, Standing.UNLISTED)) and not self._closed:
                beat = self._rejoin(beat)
            if self._is_quiet and not beat.is_quiet:
                decisions.hasten(self._store)
            self._is_quiet = beat.is_quiet
            self._stats.write_if_due(self._store)
        except ShutOut as error:
            owner.shut_out(str(error))
            return math.inf
        except ClockoutError as error:
            self._outage.note(error)
            if self.offline_since is None:
                self.offline_since = began
            return math.inf
        if self.offline_since is not None:
            log.info("Redis is back after %s", span(time.monotonic() - self.offline_since))
            self.offline_since = None
            self._outage.end()
        owner.heard(beat, began)
        return math.inf if beat.next_timer is None else time.monotonic() + beat.next_timer / 1000

    def _note_deaths(self, beat: Beat) -> None:
        self.workers_recovered += len(beat.deaths)
        for death in beat.deaths:
            died = "worker %s on %s died or was cut off, and its lease ended; recovered %s"
            log.warning(died, death.name, death.host, counted(death.tasks, "task"))

    def _note_losses(self, beat: Beat) -> None:
        """An upset from before this worker began is not news, and nor are more signs of the same one."""
        last, upset = self._upset, beat.upset
        is_same = last and upset and (upset.kind, upset.logged) == (last.kind, last.logged)
        if upset and self._has_beaten and not is_same and upset.kind is not Upset.STRAYS:
            log.warning("%s; the fleet goes on from what is stored", UPSETS[upset.kind])
        self._upset, self._has_beaten = upset, True
        if beat.strays:
            strays = "Redis had %s for this worker that it did not hold, as after losing writes; that work runs again"
            log.warning(strays, counted(beat.strays, "claim"))

    def _rejoin(self, beat: Beat) -> Beat:
        try:
            self.join(keeps_uptime=beat.standing is not Standing.GONE)
            placement.put_in_force(self._store, incarnation=self._identity.incarnation)
        except membership.CannotJoin as refusal:
            self._was_forgotten = False
            log.error("this worker cannot join again: %s", refusal)
            return beat._replace(standing=Standing.DISPLACED, next_timer=None)
        self._was_forgotten = False
        if beat.standing is Standing.GONE:
            log.warning("this worker was taken for dead, or Redis lost its data; it has joined again")
        self.beat_now()
        return beat._replace(standing=Standing.GONE) if beat.standing is Standing.DISPLACED else beat
