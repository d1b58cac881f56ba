"""Resetting or deleting a run, and cancelling, resetting or deleting many."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable

from clockout._core.errors import BlobStoreUnavailable, InvalidInput, NotFound, Refused
from clockout._core.ids import new_id
from clockout._core.limits import check_id
from clockout._core.models import RunInfo
from clockout._core.small_tools import do_nothing
from clockout._core.text import counted
from clockout._fleet import log
from clockout._redis.keys import BUILT_IN_LISTS
from clockout._redis.store import Store
from clockout._results import reading
from clockout._runs import cancelling, deleting, listing, resetting
from clockout._runs.replay import rewinding
from clockout._runs.selection import RunSelection
from clockout._vault import removing

_TRIES = 5


class Reset:
    """One that has been planned, and of which `report` says what it will do."""

    def __init__(self, store: Store, id: str, to: int | str, key: str | None = None, *, is_logged: bool = True) -> None:
        rewinding.check_place(to)
        self._store, self._new_key, self._is_logged = store, new_id(), is_logged
        self._run = resetting.read(store, check_id(id), key)
        form, _, build = str(to).partition(":")
        if form == "build" and resetting.was_decided_earlier_by(store, self._run, build):
            raise Refused(f"run {id} has continued as new under that build, and a reset cannot go back past that")
        self._plan(to)

    def run(self) -> None:
        """`report` then says what it did."""
        store, planned_for = self._store, self._run
        for _ in range(_TRIES):
            if resetting.reset(store, self._run, self._rewind, self._new_key):
                if self._is_logged:
                    log.record(store, "reset", f"{planned_for.id}, to before event {self.report.to}")
                return cancelling.finish_chores(store)
            self._run = resetting.read(store, planned_for.id, None)
            if self._run.key != planned_for.key:
                raise Refused(f"run {planned_for.id} has begun another history since the reset was planned")
            self._plan(self.report.to)
        raise Refused(f"run {planned_for.id} keeps changing too fast to be reset; try again")

    def _plan(self, to: int | str) -> None:
        run, now = self._run, int(1000 * self._store.clock())
        self._rewind = rewinding.plan(run.history, to, is_open=run.is_open, key=self._new_key, now=now)
        self.report = dataclasses.replace(self._rewind.report, id=run.id)


def delete_run(store: Store, id: str, key: str | None) -> None:
    deleting.delete(store, check_id(id), key, spares_listed=False)
    log.record(store, "delete", f"run {id}")
    _remove_blobs(store)


def _remove_blobs(store: Store) -> None:
    """There may be no worker to do that. If their store is down, one will."""
    with contextlib.suppress(BlobStoreUnavailable):
        while removing.remove_some(store):
            pass


class ManyRuns:
    """Those that matched when it was made. Each is looked at again in its turn.

    It never takes a shutdown or a restart.
    """

    def __init__(self, store: Store, wanted: RunSelection, *, are_closed: bool = False) -> None:
        if are_closed and wanted.status in ("running", "stuck"):
            raise InvalidInput("only closed runs can be deleted; cancel or terminate those that are open first")
        self._store, self._wanted = store, wanted if are_closed else wanted.for_action()
        found = {run.id: run for _, run in listing.newest_first(store, self._wanted)}
        if are_closed:
            found |= {run.id: run for run in listing.set_aside(store, wanted)}
        self._runs = [
            run for run in found.values() if run.decider_list not in BUILT_IN_LISTS and not (are_closed and run.is_open)
        ]
        self.count, self.count_open = len(self._runs), sum(run.is_open for run in self._runs)
        # How many it has reached, and why it passed some over.
        self.done = 0
        self.refusals: list[str] = []
        self._refused: dict[str, str] = {}  # A run that the preview refused was not counted, and so stays refused.

    def cancel(self, on_progress: Callable[[int], object] = do_nothing) -> int:
        """Returns how many it reached, as does `reset`."""
        return self._each(lambda id: cancelling.cancel(self._store, id), on_progress, "cancel")

    def reset(self, to: int | str, on_progress: Callable[[int], object] = do_nothing) -> int:
        rewinding.check_place(to)
        return self._each(lambda id: Reset(self._store, id, to, is_logged=False).run(), on_progress, "reset")

    def delete(self, on_progress: Callable[[int], object] = do_nothing) -> int:
        count = self._each(lambda id: deleting.delete(self._store, id, None, spares_listed=True), on_progress, "delete")
        _remove_blobs(self._store)
        return count

    def preview_reset(self, to: int | str) -> tuple[int, dict[str, int]]:
        """How many of them can be reset to there, and what would then run again."""
        rewinding.check_place(to)
        again = Counter[str]()
        count = self._each(lambda id: again.update(Reset(self._store, id, to).report.runs_again), do_nothing)
        return count, dict(again)

    def _each(self, action: Callable[[str], object], on_progress: Callable[[int], object], logged_as: str = "") -> int:
        self.done, self.refusals = 0, []
        try:
            for count, run in enumerate(self._still_matching(), 1):
                try:
                    if run.id in self._refused:
                        raise Refused(self._refused[run.id])
                    action(run.id)
                    self.done += 1
                except (Refused, InvalidInput) as refusal:
                    self.refusals.append(self._refused.setdefault(run.id, str(refusal)))
                on_progress(count)
        finally:
            if logged_as and self.done:
                filters = ", ".join(filter(None, [self._wanted.status, self._wanted.name, *self._wanted.tags]))
                log.record(self._store.retrying_for(0), logged_as, f"{counted(self.done, 'run')}: {filters}")
        return self.done

    def _still_matching(self) -> Iterable[RunInfo]:
        for listed in self._runs:
            with contextlib.suppress(NotFound):
                run = reading.read(self._store, listed.id)
                still_waits = not self._wanted.signal or listing.sieved(self._store, self._wanted, [run.id])
                if isinstance(run, RunInfo) and run.since == listed.since and self._wanted.matches(run) and still_waits:
                    yield run
