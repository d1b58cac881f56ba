"""Looking at a fleet. Nothing here changes it.

What only an operator needs is imported when it is used, so that a producer does not pay for it.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from typing import TYPE_CHECKING, Any

from clockout._core.limits import check_id, check_limit
from clockout._core.models import (
    Description,
    Finding,
    LogEntry,
    RunInfo,
    ScheduleInfo,
    TaskInfo,
    TaskListInfo,
    WorkerInfo,
)
from clockout._core.small_tools import do_nothing
from clockout._redis.keys import BUILT_IN_LISTS, OWN_LIST
from clockout._redis.store import Store
from clockout._results import reading, waiting
from clockout._runs import history, listing
from clockout._runs.events import Event, check_page
from clockout._runs.selection import Cursor, RunFilters, RunSelection
from clockout._values.notes import value_or_form
from clockout._vault import packing
from clockout._vault.packing import MOST_SHOWN

if TYPE_CHECKING:
    from clockout._app.calls import Kind
    from clockout._client.run_views import RunViews
    from clockout._fleet.autoscale.goal import ScalingDecision
    from clockout._fleet.outcomes import Outcome
    from clockout._incidents.selection import TaskFilters, TaskSelection
    from clockout._streams.reading import Reader


@dataclass(frozen=True)
class ListedRun:
    run: RunInfo
    # Pass it, as `shown`, as `before` for the runs after this one.
    cursor: Cursor
    # For a shutdown: its `selection`, and the `by` and `origin` of whoever asked.
    request: dict[str, Any] | None


class Inspect:
    def __init__(self, store: Store) -> None:
        self._store = store

    def retrying_for(self, seconds: float) -> "Inspect":
        return Inspect(self._store.retrying_for(seconds))

    def now(self) -> datetime:
        """Redis's time, by which every age is measured."""
        return datetime.fromtimestamp(self._store.clock(), UTC)

    def workers(self) -> list[WorkerInfo]:
        return self.describe_tasks(self.workers_in_brief())

    def workers_in_brief(self) -> list[WorkerInfo]:
        """Their tasks have only ids, until `describe_tasks`."""
        from clockout._fleet import overview

        return overview.workers(self._store)

    def describe_tasks(self, workers: Sequence[WorkerInfo]) -> list[WorkerInfo]:
        from clockout._fleet import overview

        return overview.with_tasks_described(self._store, workers)

    def lists(self, workers: Sequence[WorkerInfo] | None = None) -> list[TaskListInfo]:
        """Give the `workers` if they are at hand."""
        from clockout._fleet import overview

        return overview.task_lists(self._store, self.workers_in_brief() if workers is None else workers)

    def list_names(self) -> list[str]:
        from clockout._tasks.listing import list_names

        return [name for name in list_names(self._store) if not name.startswith(OWN_LIST)]

    def named_input(self, task: Description) -> dict[str, Any]:
        """With names for the arguments that went by position."""
        from clockout._tasks.arguments import Activities

        return Activities(self._store).named(task.name, None, task.input)

    def task_selection(self, given: "TaskFilters") -> "TaskSelection":
        from clockout._incidents.selection import TaskSelection

        return TaskSelection.of(given, self.now)

    def busiest_keys(self, task_list: str, most: int) -> list[tuple[str, int]]:
        from clockout._incidents import busiest_keys

        return busiest_keys.busiest_keys(self._store, task_list, most)

    def registered(self, kind: "Kind") -> list[str]:
        """The names of the activities, or of the workflows, that workers have."""
        from clockout._fleet import catalog

        return catalog.names(self._store, kind)

    def selection(self, given: RunFilters) -> RunSelection:
        return RunSelection.of(given, self.now)

    def count_runs(self, wanted: RunSelection, tell: listing.Tell = do_nothing) -> int:
        return listing.count(self._store, wanted, tell)

    def runs(
        self,
        wanted: RunSelection,
        *,
        limit: int | None = None,
        before: int | str | None = None,
        tell: listing.Tell = do_nothing,
    ) -> list[ListedRun]:
        """The newest first."""
        check_limit(limit)
        after = None if before is None else Cursor.parse(before)
        found = list(islice(listing.newest_first(self._store, wanted, after, tell), limit))
        ids = [run.id for _, run in found if run.decider_list in BUILT_IN_LISTS]
        starts = zip(ids, history.first_events(self._store, ids), strict=True)
        requests = {id: start["input"]["kwargs"] for id, start in starts if start}
        return [ListedRun(self._with_outcome(run), cursor, requests.get(run.id)) for cursor, run in found]

    def last_requests(self) -> list[tuple[RunInfo, dict[str, Any]]]:
        """The last few shutdowns and restarts, each with what was asked for."""
        runs = listing.last_requests(self._store)
        starts = history.first_events(self._store, [run.id for run in runs])
        return [(run, start["input"]["kwargs"]) for run, start in zip(runs, starts, strict=True) if start]

    def outcome_of(self, request: RunInfo) -> "Outcome":
        """How a shutdown or a restart has gone, given its run."""
        from clockout._fleet import outcomes

        return outcomes.of_request(self._store, request)

    def _with_outcome(self, run: RunInfo) -> RunInfo:
        if run.decider_list not in BUILT_IN_LISTS:
            return run
        from clockout._fleet import outcomes

        return outcomes.with_outcome(self._store, run)

    def runs_waiting_for_code(self, limit: int) -> list[RunInfo]:
        """Some of those that are not stuck, the longest waiting first."""
        return [run for run, _ in listing.waiting_for_code(self._store, 20 * limit) if not run.stuck][:limit]

    def read(self, id: str, key: str | None = None) -> TaskInfo | RunInfo:
        """A `key` is the first key of a run, which is then found even if another has taken its id."""
        found = reading.read(self._store, check_id(id), key)
        return self._with_outcome(found) if isinstance(found, RunInfo) else found

    def ended_among(self, ids: Sequence[str]) -> list[TaskInfo]:
        """Those of these tasks that have ended, with their results."""
        from clockout._tasks.listing import ended_among

        return list(ended_among(self._store, ids))

    def whole(self, result: Any) -> Any:
        """The `result` of what `read` or `wait` returns is still packed."""
        return packing.whole(self._store, result)

    def stream(
        self,
        id: str,
        key: str | None,
        after: str | None,
        timeout: float | None,
        rebuild: Callable[[Any], Any] = value_or_form,
    ) -> "Reader":
        from clockout._streams.reading import Reader

        return Reader(self._store, check_id(id), key, after, timeout, rebuild)

    def describe(self, id: str, key: str | None = None, most: float = MOST_SHOWN) -> Description:
        from clockout._results import describing

        return describing.describe(self._store, id, key, most)

    def explain(self, id: str) -> TaskInfo | RunInfo:
        """As `read`, but the note also says what blocks a task, or what holds up one of an open run's."""
        return reading.explained(self._store, self.read(id))

    def why_unserved(self, found: TaskInfo | RunInfo) -> str | None:
        """Says so if no worker is polling the list on which this task or run waits."""
        polling = [worker for worker in self.workers_in_brief() if worker.state != "quiet"]
        if isinstance(found, TaskInfo):
            is_served = found.status == "running" or any(found.task_list in worker.task_lists for worker in polling)
            return None if is_served else f"no Clockout worker is serving task list {found.task_list}"
        name = found.decider_list
        is_served = name in BUILT_IN_LISTS or any(name in worker.decider_lists for worker in polling)
        return None if is_served else f"no Clockout worker is serving decider list {name}"

    def wait(
        self, id: str, timeout: float | None, key: str | None = None, *, ride_out_outages: bool = False
    ) -> TaskInfo | RunInfo:
        """Block until it has ended. After a success, only the id, the status and the result have been read.

        An outage is waited out for no longer than the `timeout`, unless the caller waits in many short turns.
        """
        store = waiting.for_wait(self._store, None if ride_out_outages else timeout)
        return waiting.follow(store, waiting.steps_of_wait(store, id, timeout, key))

    async def wait_async(self, id: str, timeout: float | None, key: str | None = None) -> TaskInfo | RunInfo:
        store = waiting.for_wait(self._store, timeout)
        return await self.async_wait()(store, waiting.steps_of_wait(store, id, timeout, key))

    @staticmethod
    def async_wait() -> Callable[[Store, waiting.Steps[TaskInfo | RunInfo]], Awaitable[TaskInfo | RunInfo]]:
        """Imported on demand, since it brings asyncio."""
        from clockout._results import async_wait

        return async_wait.follow

    def history(
        self,
        id: str,
        key: str | None = None,
        *,
        earlier: int = 0,
        after: int = 0,
        limit: int | None = None,
        most: float = 0,
    ) -> list[Event]:
        """Words stand for a large value of over `most` bytes, and for any that cannot be had."""
        check_page(earlier, after, limit)
        found = history.history(self._store, id, key, earlier=earlier, after=after, limit=limit)
        return [packing.shown_event(self._store, event, most) for event in found]

    @property
    def run_views(self) -> "RunViews":
        from clockout._client.run_views import RunViews

        return RunViews(self._store)

    def log(self, limit: int | None, before: str | None = None) -> list[LogEntry]:
        from clockout._fleet import log

        check_limit(limit)
        return log.read(self._store, limit, before)

    def schedules(self, prefix: str = "", limit: int | None = None, offset: int = 0) -> list[ScheduleInfo]:
        from clockout._fleet.schedules import plans

        plans.check_page(prefix, limit, offset)
        return plans.read_all(self._store, prefix, limit, offset)

    def count_schedules(self, prefix: str = "") -> int:
        from clockout._fleet.schedules import plans

        return plans.count(self._store, prefix)

    def schedule(self, name: str) -> ScheduleInfo:
        from clockout._fleet.schedules import plans

        return plans.read_one(self._store, name)

    def is_schedule_unheard_of(self, name: str) -> bool:
        from clockout._fleet.schedules import plans

        return plans.is_unheard_of(self._store, name)

    def scaling_decisions(self) -> list["ScalingDecision"]:
        from clockout._fleet.autoscale import leadership

        return leadership.decisions(self._store)

    def findings(self, workers: Sequence[WorkerInfo]) -> list[Finding]:
        from clockout._fleet import doctor

        return doctor.examine(self._store, workers)
