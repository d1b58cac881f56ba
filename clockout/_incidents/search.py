"""Finding the tasks that match some filters. There is no index, so Redis looks at each, a few hundred in a call."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from clockout._core.small_tools import do_nothing
from clockout._incidents.matching import Matcher
from clockout._incidents.selection import TaskSelection
from clockout._incidents.sieve import Sieve
from clockout._redis.scripts.script import WhenFull, script
from clockout._redis.store import Store
from clockout._tasks import by_list, job_arguments, listing, parked, record
from clockout._tasks.by_list import Place
from clockout._tasks.flow import lists as lanes
from clockout._values.envelopes import SEALED
from clockout._values.failures import line_to_blame

_FIRST_WINDOW = 100
_PAGE = 200
_CHEAP = 500  # Tasks.


# It is told how many tasks have been looked at.
OnProgress = Callable[[int], object]


class Row(NamedTuple):
    """Of a task's error and input, it has what the search needs."""

    id: str
    stored_status: str
    is_rq_job: bool
    name: str
    task_list: str
    time: int
    error: str
    message: str
    line: str
    # A task's call, or a job's description.
    record: bytes | None
    run_id: str | None

    @property
    def status(self) -> str:
        return listing.status_of(self.stored_status)


class Examined(NamedTuple):
    # How many of the ids it has looked at.
    reached: int
    rows: list[Row]


@script("examine.lua", WhenFull.ONLY_READS)
def _examine(
    *,
    ids: list[bytes],
    name: str | None,
    since: int | None,
    before: int | None,
    wants_error: bool,
    wants_input: bool,
) -> Examined:
    """Those that pass the filters which a script can apply."""


class Search:
    """The ended come the newest first. Of the open, the running come first, then those next in line, and the rest."""

    def __init__(
        self, store: Store, wanted: TaskSelection, on_progress: OnProgress = do_nothing, *, wants_error: bool = False
    ) -> None:
        self._store, self._wanted, self._on_progress = store, wanted, on_progress
        self._wants_error = wants_error or wanted.error is not None
        self._lists = listing.list_names(store) if wanted.task_list is None else [wanted.task_list]
        self._looked_at = 0
        self._matcher = Matcher(store, wanted.match)
        sieve = Sieve(store, wanted.name, self._matcher, self._count)
        self._read: by_list.Read = sieve.read if wanted.match or wanted.name else store.batch

    def __iter__(self) -> Iterator[Row]:
        """A task that moves meanwhile may be in two places, but comes once."""
        parts = [self._ended_rows(), self._rows(self._open_places())]
        if self._wanted.is_of_any_status:  # Or else one that ends meanwhile would be in neither.
            parts.reverse()
        seen = set[str]()
        for row in chain(*parts):
            if row.id not in seen:
                seen.add(row.id)
                yield row

    def size(self) -> int:
        """About how many tasks a whole search looks at."""
        store, keys, lists = self._store, self._store.keys, self._lists
        places, others = self._registries(), 0
        if {"running", "queued"}.intersection(self._wanted.statuses):
            places += self._begun_places()
        if "queued" in self._wanted.statuses:
            places += [
                at for it in lists for at in (*by_list.listed_places(store, it), Place(keys.suspects + it, "list"))
            ]
            others = sum(lanes.count(store, it) for it in lists) + sum(it.size for it in parked.groups(store, lists))
        return sum(by_list.sizes_of(store, places)) + others

    def of_ids(self, ids: Sequence[str]) -> list[Row]:
        """Whatever their status."""
        return list(self._examined(id.encode() for id in ids))

    def _count(self, looked_at: int) -> None:
        self._looked_at += looked_at
        self._on_progress(self._looked_at)

    def _ended_rows(self) -> Iterator[Row]:
        ended = (self._rows([[place]], from_end=True) for place in self._sizes(self._registries()))
        yield from heapq.merge(*ended, key=lambda row: row.time, reverse=True)

    def _registries(self) -> list[Place]:
        statuses = {"failed" if it == "timed_out" else it for it in self._wanted.statuses} - {"queued", "running"}
        found = (by_list.ended_places(self._store, name, status) for status in sorted(statuses) for name in self._lists)
        return list(dict.fromkeys(chain.from_iterable(found)))

    def _begun_places(self) -> list[Place]:
        """A task that is left open counts as running."""
        finders = (by_list.running_places, by_list.delayed_places)
        return [place for find in finders for name in self._lists for place in find(self._store, name)]

    def _sizes(self, places: list[Place]) -> dict[Place, int]:
        """Of those that are not empty."""
        return {place: size for place, size in zip(places, by_list.sizes_of(self._store, places), strict=True) if size}

    def _open_places(self) -> Iterable[list[Place]]:
        if "queued" in self._wanted.statuses:
            return self._with_a_second_look()
        return [self._begun_places()] if "running" in self._wanted.statuses else []

    def _with_a_second_look(self) -> Iterator[list[Place]]:
        """A task may move to a place that has been read already. Where a second look is cheap, that finds it."""
        store, lists = self._store, self._lists
        yield from by_list.open_places(store, lists)
        if self._looked_at < _CHEAP:
            yield from reversed(list(by_list.open_places(store, lists)))
        else:
            yield [place for name in lists for place in by_list.running_places(store, name)]

    def _rows(self, groups: Iterable[list[Place]], *, from_end: bool = False) -> Iterator[Row]:
        wanted = self._wanted
        for row in self._examined(self._ids(groups, from_end), newest_first=from_end):
            if (
                wanted.has_status(row.status)
                and wanted.has_error(row.error, row.message, row.line)
                and self._has_values(row)
            ):
                yield row

    def _ids(self, groups: Iterable[list[Place]], from_end: bool) -> Iterator[bytes]:
        """In ever larger windows, each from the start, since an offset into a list that is draining would skip some."""
        seen = set[bytes]()
        for places in groups:
            window = _FIRST_WINDOW
            while sizes := self._sizes(places):
                if window > _FIRST_WINDOW and 20 * window > max(sizes.values()):  # So that little is read twice.
                    window *= 20
                entries = by_list.entries_of(self._store, sizes, window, self._read, from_end=from_end)
                for entry in reversed(list(entries)) if from_end else entries:
                    if (id := entry.partition(b":")[0]) not in seen and listing.ID.fullmatch(id):
                        seen.add(id)
                        yield id
                places, window = [it for it, size in sizes.items() if size > window], 10 * window

    def _examined(self, ids: Iterator[bytes], *, newest_first: bool = False) -> Iterator[Row]:
        wanted, size = self._wanted, _FIRST_WINDOW
        while page := list(islice(ids, size)):
            while page:
                reached, rows = _examine(
                    self._store,
                    ids=page,
                    name=wanted.name,
                    since=record.as_micros(wanted.since) if wanted.since else None,
                    before=record.as_micros(wanted.until) if wanted.until else None,
                    wants_error=self._wants_error,
                    wants_input=bool(wanted.match),
                )
                page, size = page[reached:], _PAGE
                self._count(reached)
                if newest_first:  # An index orders them only to the second.
                    rows.sort(key=lambda row: row.time, reverse=True)
                yield from self._with_rq_errors([*map(self._opened, rows)]) if self._wants_error else rows

    def _opened(self, row: Row) -> Row:
        """With no key, errors can be counted by their types. A search of their text would find too few."""
        if not (row.line.startswith(SEALED) or row.message.startswith(SEALED)):
            return row
        keyring = self._store.keyring
        opened = keyring.open_text if self._wanted.needs_text_of_errors else keyring.shown_text
        return row._replace(message=opened(row.message), line=line_to_blame(opened(row.line)))

    def _with_rq_errors(self, rows: list[Row]) -> list[Row]:
        """RQ's code leaves a job's error only in its result stream, and compressed."""
        ids = [row.id for row in rows if row.is_rq_job and not row.error and row.status == "failed"]
        errors = {task.id: task.error for task in listing.read_tasks(self._store, ids) if task.error}
        found = []
        for row in rows:
            if it := errors.get(row.id):
                row = row._replace(error=it["type"], message=it["message"], line=line_to_blame(it["traceback"]))
            found.append(row._replace(error="Unknown") if row.status == "failed" and not row.error else row)
        return found

    def _has_values(self, row: Row) -> bool:
        if not self._wanted.match:
            return True
        if row.is_rq_job:
            input = job_arguments.described_in((row.record or b"").decode(errors="replace"))
            return self._matcher.takes_input(input or {})
        return self._matcher.takes_task(*record.parse(row.record or b""))
