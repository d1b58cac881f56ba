"""Finding and grouping many tasks; and retrying, cancelling or deleting them, a few in each call."""

import dataclasses
import enum
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Literal, NamedTuple, Self

from clockout._core.errors import InvalidInput, Refused
from clockout._core.ids import new_id
from clockout._core.limits import HOOK, check_id, check_limit, check_number
from clockout._core.models import RunInfo, TaskGroup, TaskInfo
from clockout._core.small_tools import do_nothing, pages_of
from clockout._core.text import counted, first_few, quoted, suggest
from clockout._core.wording import Parameter, Wording
from clockout._fleet import log
from clockout._incidents import finding, previews, stacks
from clockout._incidents.search import Row, Search
from clockout._incidents.selection import OPEN, TaskSelection, TaskStatus
from clockout._redis.scripts.script import WhenFull, script
from clockout._redis.store import Store
from clockout._results import reading
from clockout._runs.events import tally
from clockout._tasks import by_list, listing

ONLY_ASKED = "A running task is only asked to stop. If its code does not look, it may still complete."

_STEP = 100


class Action(enum.StrEnum):
    RETRY = "retry"
    CANCEL = "cancel"
    FORCE = "force"
    DELETE = "delete"


class Chosen(NamedTuple):
    id: str
    stored_status: str


class Acted(NamedTuple):
    changed: int
    # How many of those were running, and so were only asked to stop.
    asked: int


@script("act_on_tasks.lua", WhenFull.REFUSE)
def _act(*, action: Action, tasks: list[Chosen], counted_at: int, nonce: str) -> Acted:
    """Do the action to those of these tasks that still allow it, and count them."""


def mend(store: Store, action: Action, tasks: Sequence[Chosen], counted_at: int) -> Iterator[tuple[int, Acted]]:
    """Act in steps. For each step: how many tasks it came past, and what it did."""
    script = _act if action is Action.RETRY else _act.even_when_full
    for page in pages_of(tasks, _STEP):
        yield len(page), script(store, action=action, tasks=page, counted_at=counted_at, nonce=new_id())


GroupBy = Literal["error", "name"]
# It is told how many tasks a search has looked at, and about how many it will in all.
OnSearch = Callable[[int, int], object]

_ENDED: tuple[TaskStatus, ...] = ("completed", "failed", "cancelled")
# The statuses that each action takes unless it is told otherwise, and those that it can take.
_USUAL: dict[Action, tuple[TaskStatus, ...]] = {
    Action.RETRY: ("failed",),
    Action.CANCEL: OPEN,
    Action.FORCE: OPEN,
    Action.DELETE: ("queued", *_ENDED),
}
_POSSIBLE = {**_USUAL, Action.RETRY: ("failed", "timed_out", "cancelled"), Action.DELETE: (*OPEN, *_ENDED, "timed_out")}
_PAST = {
    Action.RETRY: "retried",
    Action.CANCEL: "cancelled",
    Action.FORCE: "cancelled by force",
    Action.DELETE: "deleted",
}


class Incidents:
    def __init__(self, store: Store) -> None:
        self._store = store

    def find(
        self, wanted: TaskSelection, *, limit: int | None = None, offset: int = 0, on_search: OnSearch = do_nothing
    ) -> list[TaskInfo]:
        check_limit(limit)
        check_number("offset", offset, 0)
        wanted = wanted.for_listing()
        ids = [row.id for row in islice(islice(self._search(wanted, on_search), offset, None), limit)]
        return [task for task in finding.listed(self._store, ids) if wanted.has_status(task.status)]

    def find_page(
        self, wanted: TaskSelection, offset: int, limit: int, on_search: OnSearch = do_nothing
    ) -> finding.Page[TaskInfo]:
        """The last page, if that offset is beyond it."""
        wanted = wanted.for_listing()
        ids = finding.page_of((row.id for row in self._search(wanted, on_search)), offset, limit)
        tasks = [task for task in finding.listed(self._store, ids.items) if wanted.has_status(task.status)]
        return finding.Page(ids.offset, tasks, ids.has_more)

    def groups(self, wanted: TaskSelection, by: GroupBy, on_search: OnSearch = do_nothing) -> list[TaskGroup]:
        """The largest first. By error, they are of one activity, type and line, and by default of failed tasks."""
        if by not in ("error", "name"):
            raise InvalidInput(f"tasks are grouped by 'error' or 'name', not {quoted(by)}")
        wanted = wanted.for_listing(by)
        counts, newest = Counter[tuple[str, str, str]](), dict[tuple[str, str, str], Row]()
        for row in self._search(wanted, on_search, wants_error=by == "error"):
            if by == "error" and not row.error:
                continue
            key = (row.name, row.error, row.line) if by == "error" else (row.name, "", "")
            counts[key] += 1
            newest.setdefault(key, row)
        found = []
        for (name, error, line), count in counts.most_common():
            row = newest[name, error, line]
            message = row.message if error else ""
            found.append(TaskGroup(name, error or None, count, line or None, message or None, row.id))
        return found

    def plan(self, action: Action, wanted: TaskSelection, on_search: OnSearch = do_nothing) -> "ManyTasks":
        if wanted.statuses and wanted.statuses[0] not in _POSSIBLE[action]:
            impossible = "a task that is {} cannot be {}, so {} chooses none"
            raise InvalidInput(
                Wording(impossible, wanted.statuses[0], _PAST[action], Parameter("status", wanted.statuses[0]))
            )
        rows: Iterable[Row] = self._search(wanted.or_else(*_USUAL[action]), on_search)
        if not wanted.name:  # A hook is owed to a task that has ended already.
            rows = (row for row in rows if not (row.name.startswith(HOOK) and row.status in OPEN))
        return ManyTasks(self._store, action, rows, _described(wanted), wanted.error)

    def plan_for(self, action: Action, ids: Sequence[str], *, passes_over: bool = False) -> "ManyTasks":
        """Raises, before anything has changed, if any of them is a run or does not allow it.

        If it `passes_over` those that do not allow it, it raises only when no other is left.
        """
        ids = list(dict.fromkeys(map(check_id, [ids] if isinstance(ids, str) else ids)))
        rows = {row.id: row for row in Search(self._store, TaskSelection()).of_ids(ids)}
        refusals: list[Refused] = []
        for id in ids:
            try:
                self._check_allows(action, id, rows.get(id))
            except Refused as refusal:
                rows.pop(id, None)
                refusals.append(refusal)
        if refusals and not (passes_over and rows):
            raise refusals[0]
        many = ManyTasks(self._store, action, rows.values(), first_few([*rows] or ids))
        many.left_out = [*map(str, refusals)]
        return many

    def _check_allows(self, action: Action, id: str, row: Row | None) -> None:
        if row is None and isinstance(reading.read(self._store, id), RunInfo):
            raise Refused(f"{id} is a run, and only a task can be {_PAST[action]}; see `starter reset` and `terminate`")
        if row and row.status not in _POSSIBLE[action]:
            raise Refused(f"task {id} is {row.status}, and so cannot be {_PAST[action]}")

    def saved_plan(self, action: Action, preview: str) -> "ManyTasks":
        """The one whose `save` returned this id."""
        return ManyTasks.load(self._store, action, preview)

    def act_on(self, action: Action, id: str) -> None:
        if not (one := self.plan_for(action, [id])).run():
            raise Refused(f"task {id} was not {_PAST[action]}: {one.why_passed_over}")

    def doubts(self, wanted: TaskSelection) -> list[str]:
        """Why a filter that has found nothing may not be the all-clear that it looks like."""
        from clockout._fleet import catalog

        found = []
        if wanted.name and wanted.name not in (names := catalog.names(self._store, "activity")):
            found.append(f"No worker has an activity named {quoted(wanted.name)}.{suggest(wanted.name, names)}")
        if wanted.task_list and wanted.task_list not in (lists := listing.list_names(self._store)):
            found.append(f"There is no task list {quoted(wanted.task_list)}.{suggest(wanted.task_list, lists)}")
        if wanted.match:
            found.append("A misspelt argument or header matches nothing.")
        return found

    def stack(self, id: str) -> str:
        return stacks.stack_of(self._store, check_id(id))

    def _search(self, wanted: TaskSelection, on_search: OnSearch, *, wants_error: bool = False) -> Search:
        size = 0

        def on_progress(done: int) -> None:
            nonlocal size
            size = size or search.size()
            on_search(done, max(size, done))

        search = Search(
            self._store, wanted, do_nothing if on_search is do_nothing else on_progress, wants_error=wants_error
        )
        return search


class ManyTasks:
    """An action on the tasks that matched when it was planned. Each step is atomic, so it is safe to interrupt."""

    why_passed_over = "it has changed meanwhile, or is a plain RQ job that only RQ's own tools can do that to"

    def __init__(
        self, store: Store, action: Action, rows: Iterable[Row], described: str, error: str | None = None
    ) -> None:
        self._store, self._action, self._described, self._error = store, action, described, error
        self._verb = "cancel by force" if action is Action.FORCE else action.value
        self._runs: set[str] = set()
        self._tasks: list[Chosen] = []
        self.by_status, self.by_name = Counter[str](), Counter[str]()
        lists: set[str] = set()
        for row in rows:
            lists.add(row.task_list)
            self._tasks.append(Chosen(row.id, row.stored_status))
            self.by_status[row.status] += 1
            self.by_name[row.name] += 1
            if row.run_id:
                self._runs.add(row.run_id)
        if action is Action.RETRY:  # The oldest goes back first.
            self._tasks.reverse()
        elif behind := by_list.those_behind(store, lists):
            self._tasks.sort(key=lambda it: it.id.encode() not in behind)
        self.count, self._past = len(self._tasks), _PAST[action]
        # How many it has come past, how many of those it has changed, and how many of those it has only asked to stop.
        self.reached = self.done = self.asked = 0
        # Why some of the ids that were given are not among them.
        self.left_out: list[str] = []
        self._counted_at = previews.time_now(store)
        self._preview: str | None = None

    def save(self) -> str:
        """Keep it for another process to run, and return the id to give to `load`."""
        return previews.save(self._store, self._action, self._counted_at, [self._described, self._tasks])

    @classmethod
    def load(cls, store: Store, action: Action, preview: str) -> Self:
        """It can be run, but is described only by its count."""
        counted_at, (described, tasks) = previews.load(store, action, preview)
        many = cls(store, action, (), described)
        many._tasks, many.count = [Chosen(*it) for it in tasks], len(tasks)
        many._counted_at, many._preview = counted_at, preview
        return many

    @property
    def in_words(self) -> str:
        """As in `delete 3 tasks (2 failed, 1 queued) of mail`."""
        what = f"{self._verb} {counted(self.count, 'task')}"
        if not self.by_status:
            return what
        statuses = ", ".join(f"{count:,} {status}" for status, count in self.by_status.most_common())
        names = tally(self.by_name) if len(self.by_name) > 1 else next(iter(self.by_name))
        error = f", with the error {quoted(self._error)}" if self._error else ""
        return f"{what} ({statuses.replace('_', ' ')}) of {names}{error}"

    @property
    def outcome_in_words(self) -> str:
        """As in `cancelled 6 tasks, and asked 2 running tasks to stop`."""
        ended = f"{self._past} {counted(self.done - self.asked, 'task')}"
        asked = f"asked {counted(self.asked, 'running task')} to stop"
        return ended if not self.asked else asked if self.asked == self.done else f"{ended}, and {asked}"

    @property
    def consequences(self) -> list[str]:
        found = []
        if self._runs:
            runs = first_few(sorted(self._runs), 3)
            found.append(
                f"{counted(len(self._runs), 'run')} waiting for these will get an error, and may fail: {runs}."
            )
        if self.by_status["running"] and self._action in (Action.FORCE, Action.DELETE):
            found.append("A running task that does not leave costs its process, once the others in that have finished.")
        if self.by_status["running"] and self._action is Action.CANCEL:
            found.append(ONLY_ASKED)
        return found

    def run(self, on_progress: Callable[[int], object] = do_nothing) -> int:
        """Returns how many it changed."""
        try:
            for size, acted in mend(self._store, self._action, self._tasks, self._counted_at):
                self.reached += size
                self.done += acted.changed
                self.asked += acted.asked
                on_progress(self.reached)
            if self._preview:
                previews.forget(self._store, self._preview)
        finally:
            if self.done:
                what = f"{counted(self.done, 'task')}: {self._described}"
                subject: log.Subject | None = None
                if self.count == 1 and self._action is not Action.DELETE:
                    subject = "task", self._tasks[0].id
                log.record(self._store.retrying_for(0), self._verb, what, subject)
        return self.done


def _described(wanted: TaskSelection) -> str:
    """The values of `match` are left out, since they may be secret."""
    given = dataclasses.asdict(wanted) | {
        "statuses": None,
        "status": " or ".join(wanted.statuses),
        "is_of_any_status": None,
        "match": ", ".join(wanted.match),
        "since": wanted.since and wanted.since.isoformat(" ", "seconds"),
        "until": wanted.until and wanted.until.isoformat(" ", "seconds"),
    }
    return ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in given.items() if value) or "all"
