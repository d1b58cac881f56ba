"""Pausing, resuming and purging one task list."""

from collections.abc import Callable

from clockout._core.errors import InvalidInput
from clockout._core.limits import check_list
from clockout._core.small_tools import do_nothing
from clockout._core.text import counted, suggest
from clockout._fleet import log
from clockout._incidents import previews
from clockout._redis.keys import OWN_LIST
from clockout._redis.store import Store
from clockout._tasks import by_list, listing
from clockout._tasks.flow import lists


class TaskList:
    def __init__(self, store: Store, name: str) -> None:
        self._store = store
        self.name = check_list("the task list", name)
        if name.startswith(OWN_LIST):
            raise InvalidInput(f"{name} is a worker's own list, on which it gets its orders")

    def doubt(self) -> str | None:
        """A list may be paused before its first use, so an unknown name is no error."""
        known = listing.list_names(self._store)
        if self.name in known:
            return None
        return f"no task or worker has used a list named {self.name!r}.{suggest(self.name, known)}"

    def pause(self) -> list[str]:
        """Returns the workers that will not heed it."""
        lists.set_paused(self._store, task_list=self.name, paused=True)
        log.record(self._store, "pause list", self.name, ("list", self.name))
        return lists.stock_workers(self._store, self.name)

    def resume(self, *, lift_retry_after: bool = False) -> None:
        lists.set_paused(self._store, task_list=self.name, paused=False)
        log.record(self._store, "resume list", self.name, ("list", self.name))
        if lift_retry_after:
            lists.lift_retry_after(self._store, self.name)

    def plan_purge(self) -> "Purge":
        ids = by_list.purgeable_ids(self._store, self.name)
        return Purge(self._store, self.name, ids, previews.time_now(self._store))

    def saved_purge(self, preview: str) -> "Purge":
        """The one whose `save` returned this id."""
        counted_at, ids = previews.load(self._store, f"purge {self.name}", preview)
        return Purge(self._store, self.name, [id.encode(errors="surrogateescape") for id in ids], counted_at, preview)


class Purge:
    """A purge of the tasks that were waiting when it was planned, and of no later ones."""

    def __init__(
        self, store: Store, task_list: str, ids: list[bytes], counted_at: int, preview: str | None = None
    ) -> None:
        self._store, self._task_list, self._ids, self._counted_at = store, task_list, ids, counted_at
        self._preview = preview
        self.count, self.done = len(ids), 0

    def save(self) -> str:
        """Keep it for another process to run, and return the id to give to `saved_purge`."""
        ids = [id.decode(errors="surrogateescape") for id in self._ids]
        return previews.save(self._store, f"purge {self._task_list}", self._counted_at, ids)

    def run(self, on_progress: Callable[[int], object] = do_nothing) -> int:
        """Returns how many it cancelled. Any that has started meanwhile is left alone."""

        def advance(count: int) -> None:
            self.done = count
            on_progress(count)

        try:
            lists.purge(self._store, self._task_list, self._ids, self._counted_at, advance)
            if self._preview:
                previews.forget(self._store, self._preview)
            return self.done
        finally:
            if self.done:
                what = f"{counted(self.done, 'task')} from {self._task_list}"
                log.record(self._store.retrying_for(0), "purge", what, ("list", self._task_list))
