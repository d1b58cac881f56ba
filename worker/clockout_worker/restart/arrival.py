"""The new code's first steps, from the exec until it has a heartbeat again.

The worker is the same incarnation throughout. So it keeps its name, its place on its host, its quiet and any order.
"""

import contextlib
import logging
import math
import os
import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn, TypeVar

import click

from clockout._cli.shared import Exit, message_of
from clockout._core.errors import ClockoutError, RedisUnavailable
from clockout._core.limits import millis
from clockout._core.text import redact, shorten, span
from clockout._core.threads import readable, spawn
from clockout._fleet import membership
from clockout._fleet.membership import Identity
from clockout._fleet.restart import turns
from clockout._redis.fields import TurnState
from clockout._redis.outage import OutageLog
from clockout._redis.store import Store
from clockout._redis.vocabulary import BUILT_IN_POLLER, ORDERS_POLLER
from clockout._tasks import holdings
from clockout._values.stored_errors import summary_of
from clockout_worker import last_call
from clockout_worker.restart import launch, reloading
from clockout_worker.restart.launch import Handover, SignalLog
from clockout_worker.restart.replacing import replace_process
from clockout_worker.settings import redis_timeout, renewal_interval

T = TypeVar("T")

log = logging.getLogger("clockout.worker")

_LEAST_TIME_TO_IMPORT = 5.0
_USUAL_TIME_TO_IMPORT = 600.0
_REPORT_FOR = 5.0
_LOOK_EVERY = 0.05


def time_to_import(start_timeout: float | None) -> float:
    """A restart always has a limit, since other workers wait for their turn."""
    return _USUAL_TIME_TO_IMPORT if start_timeout is None else max(start_timeout, _LEAST_TIME_TO_IMPORT)


def took_too_long(limit: float) -> str:
    return f"the app was not imported within {span(limit)}; raise --hook-timeout if it needs longer"


def described(error: BaseException) -> str:
    is_ours = isinstance(error, ClockoutError | click.ClickException)
    return shorten(redact(message_of(error) if isinstance(error, Exception) and is_ours else summary_of(error)), 2000)


class Arrival:
    def __init__(self, handover: Handover, signals: SignalLog, lease: float) -> None:
        self._handover = handover
        self._signals = signals
        self._identity = Identity(handover.name, lease, incarnation=handover.incarnation)
        self._store = Store(handover.url, prefix=handover.prefix, timeout=redis_timeout(lease), retry_for=0)
        self._has_loaded = threading.Event()
        self._helpers: list[threading.Thread] = []
        self._load_by = math.inf
        self._is_ordered = False

    def load(self, load: Callable[[], T], limit: float, *, reloads: bool) -> T:
        """Import the app, while other threads keep the lease, answer probes, and see that it does not take for ever."""
        self._load_by = time.monotonic() + limit
        self._helpers = [
            spawn("arrival", lambda: self._watch(limit)),
            spawn("arrival-lease", self._keep_lease),
            spawn("arrival-probes", self._answer_probes),
        ]
        try:
            return load()
        except Exception as error:
            if reloads:
                self._await_fix(described(error))
            self._give_up(described(error))
            raise
        finally:
            self._end_helpers()

    def take_signals(self) -> list[int]:
        """Those that have come since the old code stopped listening. Call it once the supervisor is."""
        with contextlib.closing(self._signals):
            return self._signals.heard()

    def rejoin(self, join: Callable[[], None], gives_up: Callable[[], bool]) -> None:
        """A worker that is serving outwaits an outage, so this does too."""
        try:
            self._outwait_outage(join, gives_up)
            self._release(gives_up)
        except Exception as error:
            self._give_up(described(error))
            raise
        self._store.close()

    def _release(self, gives_up: Callable[[], bool]) -> None:
        """Put back what the old code's supervisor held: the restart's activity, and perhaps an order or a decision."""
        store = self._store.retrying_for(math.inf, unless=gives_up)
        for poller in (ORDERS_POLLER, BUILT_IN_POLLER):
            holdings.release(store, self._identity.incarnation, poller, crashed=False, timed_out={})

    def _outwait_outage(self, join: Callable[[], None], gives_up: Callable[[], bool]) -> None:
        outage = OutageLog(log)
        while True:
            try:
                return join()
            except RedisUnavailable as error:
                if gives_up():
                    raise
                outage.note(error)
                time.sleep(0.25)

    def _await_fix(self, error: str) -> NoReturn:
        """Under `--reload`, the code was broken again after its trial."""
        self._load_by = math.inf
        changed = threading.Event()
        reloading.watch(list(map(Path, self._handover.source_roots)), changed.set)
        log.error("%s; waiting for a change", error)
        self._finish(error)
        self._release(lambda: bool(self._signals.heard()))  # Or a roll would wait for the fix too.
        while not changed.wait(_LOOK_EVERY):
            if self._signals.heard() or self._is_ordered:
                self._leave()
                raise SystemExit(Exit.OK)
        self._end_helpers()
        self._signals.pass_on(self._signals.heard())
        replace_process(self._handover._replace(roll=None), self._signals)

    def _end_helpers(self) -> None:
        self._has_loaded.set()
        for helper in self._helpers:
            helper.join()

    def _watch(self, limit: float) -> None:
        """A stop is best left to the supervisor, which runs the exit hooks, so the import gets a little longer."""
        stop_at = math.inf
        while not self._has_loaded.wait(_LOOK_EVERY):
            now = time.monotonic()
            if self._signals.heard():
                stop_at = min(stop_at, now + last_call.LAST_CALL)
            if now > min(stop_at, self._load_by):
                is_stopped = stop_at < math.inf
                why = "it was stopped while the app was being imported" if is_stopped else took_too_long(limit)
                log.error("%s", why)
                self._give_up(why, TurnState.SKIPPED if is_stopped else TurnState.FAILED)
                last_call.exit_now(Exit.OK if is_stopped else Exit.FAILED)

    def _keep_lease(self) -> None:
        identity = self._identity
        while not self._has_loaded.is_set():
            with contextlib.suppress(ClockoutError):
                lease = millis(identity.lease)
                self._is_ordered = turns.keep_lease(self._store, incarnation=identity.incarnation, lease=lease)
            self._has_loaded.wait(renewal_interval(identity.lease))

    def _answer_probes(self) -> None:
        """Healthy, and not ready."""
        if (descriptor := launch.current().listener) is None:
            return
        with socket.socket(fileno=os.dup(descriptor)) as listener:
            while not self._has_loaded.is_set():
                with contextlib.suppress(OSError):
                    if readable([descriptor], _LOOK_EVERY):
                        _answer(listener.accept()[0])

    def _give_up(self, why: str, outcome: TurnState = TurnState.FAILED) -> None:
        """The process is about to end. Leaving frees its name for whatever starts it again."""
        self._finish(why, outcome)
        self._leave()

    def _finish(self, why: str, outcome: TurnState = TurnState.FAILED) -> None:
        store, incarnation = self._store.retrying_for(_REPORT_FOR), self._identity.incarnation
        with contextlib.suppress(ClockoutError):
            turns.finish(store, incarnation=incarnation, roll=self._handover.roll, outcome=outcome, why=why)

    def _leave(self) -> None:
        with contextlib.suppress(ClockoutError):
            membership.leave(self._store, self._identity)


def _answer(probe: socket.socket) -> None:
    with probe:
        probe.settimeout(1)
        method, _, rest = probe.recv(65536).partition(b" ")
        is_of_health = rest.startswith(b"/healthz")
        status, body = (b"200 OK", b"ok\n") if is_of_health else (b"503 Service Unavailable", b"starting\n")
        head = b"HTTP/1.0 %b\r\nContent-Length: %d\r\n\r\n" % (status, len(body))
        probe.sendall(head if method == b"HEAD" else head + body)
