"""Cancelling, terminating, resetting or deleting many runs."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self

from clockout._core.errors import InvalidInput, NotFound, Refused
from clockout._core.limits import check_id
from clockout._core.models import RunInfo
from clockout._core.small_tools import do_nothing, pages_of
from clockout._core.text import counted, first_few
from clockout._fleet import log
from clockout._incidents import previews
from clockout._incidents.previews import Changed
from clockout._incidents.run_actions import Reset, remove_blobs
from clockout._redis.fields import Run
from clockout._redis.keys import BUILT_IN_LISTS
from clockout._redis.store import Store
from clockout._results import reading
from clockout._runs import cancelling, deleting, listing
from clockout._runs.replay import rewinding
from clockout._runs.selection import RunSelection

OnProgress = Callable[[int], object]


class Pinned(NamedTuple):
    """One run, and no later one that takes its id."""

    id: str
    # The run's first key.
    key: str


def pin(store: Store, id: str) -> tuple[RunInfo, str]:
    """The run that has this id now, and its first key."""
    key = store.call("HGET", store.keys.run + check_id(id), Run.first_key)
    if not (isinstance(run := reading.read(store, id, key and key.decode()), RunInfo) and key):
        raise Refused(f"{id} is a task, and not a run")
    return run, key.decode()


def _with_first_keys(store: Store, runs: Sequence[RunInfo]) -> list[tuple[RunInfo, str]]:
    """A run that has gone meanwhile is left out."""
    found = []
    for page in pages_of(runs, 500):
        keys = store.batch([("HGET", store.keys.run + run.id, Run.first_key) for run in page])
        found += [(run, key.decode()) for run, key in zip(page, keys, strict=True) if key]
    return found


class ManyRuns:
    """The runs that matched when this was made. Each is checked again just before it is acted on.

    A shutdown or a restart is never among them.
    """

    def __init__(self, store: Store, wanted: RunSelection, found: Sequence[tuple[RunInfo, str]]) -> None:
        """Each run comes with its first key."""
        self._store, self._wanted = store, wanted
        runs = [run for run, _ in found if run.decider_list not in BUILT_IN_LISTS]
        self._runs = [Pinned(run.id, key) for run, key in found if run.decider_list not in BUILT_IN_LISTS]
        self.count, self.count_open = len(self._runs), sum(run.is_open for run in runs)
        self.by_name = Counter(run.name for run in runs)
        # How many it has come past, how many of those it has changed, and why it passed the others over.
        self.reached = self.done = 0
        self.refusals = [
            f"{run.id} is a shutdown or a restart" for run, _ in found if run.decider_list in BUILT_IN_LISTS
        ]
        self._refused: dict[str, str] = {}  # A run that the preview refused was not counted, and so stays refused.
        self._shown_resets: dict[str, str] = {}

    @classmethod
    def matching(cls, store: Store, wanted: RunSelection) -> Self:
        """Only open ones, unless a status is named."""
        wanted = wanted.for_action()
        found = {run.id: run for _, run in listing.newest_first(store, wanted)}
        return cls(store, wanted, _with_first_keys(store, [*found.values()]))

    @classmethod
    def closed(cls, store: Store, wanted: RunSelection) -> Self:
        if wanted.statuses == ("running",):
            raise InvalidInput("only closed runs can be deleted; cancel or terminate those that are open first")
        found = {run.id: run for _, run in listing.newest_first(store, wanted)}
        found |= {run.id: run for run in listing.set_aside(store, wanted)}
        return cls(store, wanted, _with_first_keys(store, [run for run in found.values() if not run.is_open]))

    @classmethod
    def among(cls, store: Store, ids: Iterable[str], *, are_open: bool | None) -> Self:
        """Those that are open, or closed, or either. Its `refusals` say why it left others out."""
        found, refusals = [], []
        for id in dict.fromkeys(ids):
            try:
                run, key = pin(store, id)
                if are_open not in (None, run.is_open):
                    raise Refused(f"{id} is still open" if run.is_open else f"{id} has ended")
                found.append((dataclasses.replace(run, id=id), key))
            except Refused as refusal:
                refusals.append(str(refusal))
        many = cls(store, RunSelection(), found)
        many.refusals += refusals
        return many

    def save(self, subject: str) -> str:
        """Keep it for another process to act on, and return the id to give to `load` with the same `subject`."""
        counted_runs = [it for it in self._runs if it.id not in self._refused]
        return previews.save(self._store, subject, 0, [counted_runs, self._shown_resets])

    @classmethod
    def load(cls, store: Store, wanted: RunSelection, subject: str, preview: str) -> Self:
        _, (runs, shown_resets) = previews.load(store, subject, preview)
        many = cls(store, wanted, ())
        many._runs, many.count, many._shown_resets = [Pinned(*it) for it in runs], len(runs), shown_resets
        return many

    def cancel(self, on_progress: OnProgress = do_nothing) -> int:
        """Returns how many it reached, as do the others."""
        return self._each(lambda it: cancelling.cancel(self._store, *it), on_progress, "cancel")

    def terminate(self, on_progress: OnProgress = do_nothing) -> int:
        return self._each(lambda it: cancelling.terminate(self._store, it.id, "", it.key), on_progress, "terminate")

    def reset(self, to: int | str, on_progress: OnProgress = do_nothing, *, as_shown: bool = False) -> int:
        """`as_shown` passes over a run that has moved on since `preview_reset`."""

        def reset_one(run: Pinned) -> None:
            planned = Reset(self._store, run.id, to, run.key, is_logged=False)
            if as_shown and planned.fingerprint != self._shown_resets[run.id]:
                raise Changed(f"run {run.id} has moved on since the preview")
            planned.run(as_shown=as_shown)

        rewinding.check_place(to)
        return self._each(reset_one, on_progress, "reset")

    def delete(self, on_progress: OnProgress = do_nothing) -> int:
        try:
            return self._each(lambda it: deleting.delete(self._store, *it, spares_listed=True), on_progress, "delete")
        finally:
            if self.done:
                remove_blobs(self._store)

    def preview_reset(self, to: int | str, on_progress: OnProgress = do_nothing) -> tuple[int, dict[str, int]]:
        """How many of them can be reset to there, and what would then run again."""
        again = Counter[str]()

        def preview_one(run: Pinned) -> None:
            planned = Reset(self._store, run.id, to, run.key)
            again.update(planned.report.runs_again)
            self._shown_resets[run.id] = planned.fingerprint

        rewinding.check_place(to)
        return self._each(preview_one, on_progress), dict(again)

    def _each(self, action: Callable[[Pinned], object], on_progress: OnProgress, logged_as: str = "") -> int:
        self.reached, self.done, self.refusals = 0, 0, []
        try:
            for run in self._runs:
                try:
                    self._check_still_matches(run)
                    action(run)
                    self.done += 1
                except (Refused, InvalidInput) as refusal:
                    self.refusals.append(self._refused.setdefault(run.id, str(refusal)))
                self.reached += 1
                on_progress(self.reached)
        finally:
            if logged_as and self.done:
                what = f"{counted(self.done, 'run')}: {self._described()}"
                log.record(self._store.retrying_for(0), logged_as, what)
        return self.done

    def _check_still_matches(self, pinned: Pinned) -> None:
        if pinned.id in self._refused:
            raise Refused(self._refused[pinned.id])
        try:
            run = reading.read(self._store, *pinned)
        except NotFound:
            raise Refused(f"{pinned.id} is no longer kept") from None
        if not (isinstance(run, RunInfo) and self._wanted.matches(run)):
            raise Refused(f"{pinned.id} no longer matches: it is {run.status.replace('_', ' ')}")
        if self._wanted.signal and not listing.sieved(self._store, self._wanted, [pinned.id]):
            raise Refused(f"{pinned.id} no longer waits for that signal")

    def _described(self) -> str:
        """The first few that it has changed, and the filters that chose them."""
        wanted = self._wanted
        ids = first_few([it.id for it in self._runs[: self.reached] if it.id not in self._refused])
        signal = wanted.signal and f"waiting for the signal {wanted.signal}"
        times = "" if (wanted.first, wanted.last) == (0, RunSelection().last) else "within a time"
        filters = ", ".join(filter(None, [wanted.status, wanted.name, *wanted.tags, signal, times]))
        return f"{filters}; {ids}" if filters else ids
