"""A supervisor's part in a restart, which a rolling restart (a *roll*) or `--reload` asks for.

Restarts are made one at a time, on a thread of their own. A restart that succeeds does not return, since the exec ends
that thread. The `Restarter` of the new code then stores the outcome.
"""

import contextlib
import logging
import math
import os
import queue
import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NoReturn

from clockout._core.errors import ClockoutError
from clockout._core.limits import millis
from clockout._core.small_tools import do_nothing
from clockout._core.threads import BackgroundQueue
from clockout._fleet.restart import turns
from clockout._redis.fields import TurnState
from clockout._redis.store import Store
from clockout_worker import source
from clockout_worker.restart import launch, reloading
from clockout_worker.restart.arrival import described, time_to_import
from clockout_worker.restart.launch import Handover, SignalLog
from clockout_worker.restart.replacing import replace_process
from clockout_worker.restart.trial import Trial
from clockout_worker.settings import Settings

log = logging.getLogger("clockout.worker")

# The lease is longer by this for the exec, until the new code can renew it.
_TIME_TO_EXEC = 15.0
_REPORT_FOR = 5.0
_STOPPING = (TurnState.SKIPPED, "it is stopping")


class Restarter:
    """`post` has the supervisor's main thread make a call, and `drain` and `resume` are made there."""

    def __init__(
        self,
        settings: Settings,
        store: Store,
        post: Callable[[Callable[[], None]], None],
        drain: Callable[[float | None], None],
        resume: Callable[[], None],
    ) -> None:
        self._settings = settings
        self._incarnation = settings.identity.incarnation
        self._store = store.retrying_for(math.inf)
        self._post = post
        self._drain = drain
        self._resume = resume
        self._thread = BackgroundQueue("restart")
        # How the restart that is under way has ended, as the main thread tells it. The first word counts.
        self._endings: queue.SimpleQueue[tuple[TurnState, str]] = queue.SimpleQueue()
        self._is_stopping = threading.Event()
        self._has_drained = threading.Event()
        # Whether what was on disk at the end of the drain has passed a trial.
        self._is_code_sound = False
        self._roll: str | None = None
        self._is_reload_due = False
        # Whether this is the new code, and its children have yet to start.
        self.is_starting = False

    def start(self) -> None:
        if handover := launch.current().handover:
            self._thread.reserve()
            self.is_starting = True
            self.in_turn(lambda: self._finish(handover.roll, *self._endings.get()))
        else:
            with contextlib.suppress(ClockoutError):
                self._catch_up()
        if self._settings.reload:
            self._thread.reserve()
            reloading.watch(self._settings.source_roots, self._on_change)

    def in_turn(self, call: Callable[[], None]) -> None:
        """Make a call on the thread for restarts, once any that is under way has ended."""
        self._thread.add(call)

    def restart(self, roll: str | None, timeout: float | None) -> None:
        """Try the new code, and then have the supervisor drain. Call it `in_turn`."""
        if why_not := self._advance(roll, TurnState.CHECKING):
            return self._finish(roll, TurnState.SKIPPED, why_not)
        tried = self._code_on_disk()
        if ending := self._try(roll):
            return self._finish(roll, *ending)
        if why_not := self._advance(roll, TurnState.DRAINING):
            log.info("not restarting: %s", why_not)
            return self._finish(roll, TurnState.SKIPPED, why_not)
        self._roll = roll
        self._post(partial(self._drain, timeout))
        self._has_drained.wait()
        while not self._is_stopping.is_set() and (on_disk := self._code_on_disk()) != tried:
            tried = on_disk
            if ending := self._try(roll):
                self._serve_again()
                return self._finish(roll, *ending)
        self._is_code_sound = True
        self._post(do_nothing)
        return self._finish(roll, *self._endings.get())

    def _try(self, roll: str | None) -> tuple[TurnState, str] | None:
        """Returns how the restart ends, if the trial ends it."""
        log.info("trying the code that is on disk")
        try:
            trial = Trial(self._handover(roll), time_to_import(self._settings.start_timeout))
            error = trial.run(self._post, self._is_stopping.is_set)
        except OSError as trouble:
            error = f"cannot try the new code: {trouble}"
        if self._is_stopping.is_set():
            return _STOPPING
        if error:
            log.error("not restarting, and going on with the old code: %s", error)
            return TurnState.FAILED, error
        return None

    def _code_on_disk(self) -> tuple[str, str]:
        """Where a `current` link now leads, and a digest of the app's files there."""
        folder, first = Path(os.path.realpath(launch.current().folder)), launch.current().real_folder
        roots = self._settings.source_roots
        return str(folder), source.digest(
            [folder / it.relative_to(first) if first in it.parents else it for it in roots]
        )

    def _serve_again(self) -> None:
        has_resumed = threading.Event()

        def resume() -> None:
            if not self._is_stopping.is_set():
                self._has_drained.clear()
                self._resume()
            has_resumed.set()

        self._post(resume)
        while not (has_resumed.wait(0.05) or self._is_stopping.is_set()):
            pass

    def _catch_up(self) -> None:
        """A roll cannot choose a worker that is still booting, though that may have imported the old code."""
        store = self._store.retrying_for(_REPORT_FOR)
        for roll in turns.missed(store, incarnation=self._incarnation, age=millis(launch.current().age))[-1:]:
            log.info("request %s came while this worker was starting, so it restarts too", roll.run_id)
            self.in_turn(partial(self.restart, None, roll.timeout))

    def _on_change(self) -> None:
        if not self._is_reload_due:
            self._is_reload_due = True
            self.in_turn(self._reload)

    def _reload(self) -> None:
        self._is_reload_due = False
        self.restart(None, None)

    def _advance(self, roll: str | None, state: TurnState) -> str | None:
        if self._is_stopping.is_set():
            return _STOPPING[1]
        return turns.advance(self._store, incarnation=self._incarnation, roll=roll, state=state, handed_back=0)

    def _finish(self, roll: str | None, outcome: TurnState, why: str) -> None:
        turns.finish(self._store, incarnation=self._incarnation, roll=roll, outcome=outcome, why=why)

    def _handover(self, roll: str | None) -> Handover:
        settings, identity = self._settings, self._settings.identity
        return Handover(
            name=identity.name,
            host=identity.host,
            incarnation=identity.incarnation,
            url=settings.url,
            prefix=self._store.prefix,
            folder=launch.current().folder,
            source_roots=list(map(str, settings.source_roots)),
            roll=roll,
            source=identity.source,
        )

    # The rest is for the main thread.

    def ask_to_replace(self, handed_back: int) -> bool:
        """Say that the worker has drained, and move its turn on to starting if it may. Call it until it returns true.

        It may not if a shutdown has chosen the worker, nor during an outage, in which one might have.
        """
        self._has_drained.set()
        if not self._is_code_sound:
            return False
        store, incarnation, state = self._store.retrying_for(0), self._incarnation, TurnState.STARTING
        try:
            return not turns.advance(
                store, incarnation=incarnation, roll=self._roll, state=state, handed_back=handed_back
            )
        except ClockoutError:
            return False

    def replace_process(self, signals_so_far: Sequence[int]) -> NoReturn:
        lease = millis(self._settings.identity.lease + _TIME_TO_EXEC)
        with contextlib.suppress(ClockoutError):
            turns.keep_lease(self._store.retrying_for(0), incarnation=self._incarnation, lease=lease)
        log.info("restarting")
        signals = SignalLog()
        signals.pass_on(list(signals_so_far))
        replace_process(self._handover(self._roll), signals)

    def note_start(self, trouble: str | None) -> None:
        """The new code's children have all started, or have this trouble."""
        if self.is_starting:
            self.is_starting = False
            started = launch.current()
            is_same = started.handover and started.handover.source == self._settings.identity.source
            remark = f"the app's files are unchanged, in {started.real_folder}" if is_same else ""
            self._endings.put((TurnState.FAILED, trouble) if trouble else (TurnState.RESTARTED, remark))

    def give_way(self, fault: str = "") -> None:
        """The worker is stopping for good."""
        self.is_starting = False
        self._is_stopping.set()
        self._has_drained.set()
        self._endings.put((TurnState.FAILED, fault) if fault else _STOPPING)

    def close(self, error: BaseException | None = None) -> None:
        """Wait until the end of any restart has been stored."""
        self.give_way(described(error) if error else "")
        if self._thread.threads:
            self._thread.finish_with(do_nothing, _REPORT_FOR)
