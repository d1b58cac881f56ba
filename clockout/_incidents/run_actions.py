"""Resetting or deleting one run."""

import contextlib
import dataclasses

from clockout._core.errors import BlobStoreUnavailable, Refused
from clockout._core.ids import new_id
from clockout._core.limits import check_id
from clockout._fleet import log
from clockout._incidents.previews import Changed
from clockout._redis.store import Store
from clockout._runs import cancelling, deleting, resetting
from clockout._runs.replay import rewinding
from clockout._values.encoding import digest
from clockout._vault import removing

_TRIES = 5


class Reset:
    """A reset that has been planned. `report` says what it will do."""

    def __init__(self, store: Store, id: str, to: int | str, key: str | None = None, *, is_logged: bool = True) -> None:
        rewinding.check_place(to)
        self._store, self._new_key, self._is_logged = store, new_id(), is_logged
        self._run = resetting.read(store, check_id(id), key)
        form, _, build = str(to).partition(":")
        if form == "build" and resetting.was_decided_earlier_by(store, self._run, build):
            raise Refused(f"run {id} has continued as new under that build, and a reset cannot go back past that")
        self._plan(to)

    @property
    def is_of_open_run(self) -> bool:
        return self._run.is_open

    @property
    def fingerprint(self) -> str:
        """Equal for two plans that would do the same to the same history."""
        return digest([self._run.key, self._run.is_open, dataclasses.asdict(self.report)])

    def run(self, *, as_shown: bool = False) -> None:
        """`report` then says what it did.

        If it must be `as_shown` and the run has moved on, it raises `Changed`, and `report` says what it would do now.
        """
        store, planned_for, shown = self._store, self._run, self.fingerprint
        for _ in range(_TRIES):
            if resetting.reset(store, self._run, self._rewind, self._new_key):
                if self._is_logged:
                    log.record(
                        store, "reset", f"{planned_for.id}, to before event {self.report.to}", ("run", planned_for.id)
                    )
                return cancelling.finish_chores(store)
            self._run = resetting.read(store, planned_for.id, None)
            if self._run.key != planned_for.key:
                raise Refused(f"run {planned_for.id} has begun another history since the reset was planned")
            self._plan(self.report.to)
            if as_shown and self.fingerprint != shown:
                raise Changed(f"run {planned_for.id} has moved on since the preview")
        raise Refused(f"run {planned_for.id} keeps changing too fast to be reset; try again")

    def _plan(self, to: int | str) -> None:
        run, now = self._run, int(1000 * self._store.clock())
        self._rewind = rewinding.plan(run.history, to, is_open=run.is_open, key=self._new_key, now=now)
        self.report = dataclasses.replace(self._rewind.report, id=run.id)


def delete_run(store: Store, id: str, key: str | None) -> None:
    deleting.delete(store, check_id(id), key, spares_listed=False)
    log.record(store, "delete", f"run {id}")
    remove_blobs(store)


def remove_blobs(store: Store) -> None:
    """Do it now, since there may be no worker. If the blob store is down, a worker will do it later."""
    with contextlib.suppress(BlobStoreUnavailable):
        while removing.remove_some(store):
            pass
