"""Steering what is already there: tasks, runs, lists, schedules, and whether workers poll.

What only an operator needs is imported when it is used, so that a producer does not pay for it.
A `key` is the first key of a run, and keeps a call from any other that has its id.
"""

from typing import TYPE_CHECKING, Any

from clockout._core import answers
from clockout._core.events import Event
from clockout._core.models import ChosenWorker
from clockout._core.run_selection import RunSelection
from clockout._core.selection import Selection
from clockout._store import steering, waiting
from clockout._store.asks import asking
from clockout._store.runs import signalling
from clockout._store.store import Store
from clockout._store.tasks import queue

if TYPE_CHECKING:
    from clockout._service.rescue import ManyRuns, Reset
    from clockout._service.task_lists import TaskList


class Control:
    def __init__(self, store: Store) -> None:
        self._store = store

    def retry(self, id: str) -> None:
        queue.retry(self._store, id)

    def force(self, id: str) -> None:
        from clockout._service.incidents import Action, Incidents

        Incidents(self._store).act_on(Action.FORCE, id)

    def delete(self, id: str) -> None:
        from clockout._service.incidents import Action, Incidents

        Incidents(self._store).act_on(Action.DELETE, id)

    def cancel(self, id: str, key: str | None = None, *, is_logged: bool = False) -> None:
        steering.cancel(self._store, id, key)
        if is_logged:
            self.log("cancel", id)

    def terminate(self, id: str, reason: str, key: str | None = None, *, is_logged: bool = False) -> None:
        steering.terminate(self._store, id, reason, key)
        if is_logged:
            self.log("terminate", id)

    def signal(self, id: str, message: Event, key: str | None = None) -> None:
        signalling.signal(self._store, id, message, key)

    def ask(self, kind: str, id: str, message: Event, timeout: float | None, key: str | None = None) -> Any:
        """Send a query or an update, and return its result."""
        store = waiting.for_wait(self._store, timeout)
        return answers.result_of(waiting.follow(store, asking.steps_of_ask(store, kind, id, key, message, timeout)))

    async def ask_async(self, kind: str, id: str, message: Event, timeout: float | None, key: str | None) -> Any:
        from clockout._store.async_wait import follow

        store = waiting.for_wait(self._store, timeout)
        return answers.result_of(await follow(store, asking.steps_of_ask(store, kind, id, key, message, timeout)))

    def plan_reset(self, id: str, to: int | str, key: str | None = None) -> "Reset":
        from clockout._service.rescue import Reset

        return Reset(self._store, id, to, key)

    def many_runs(self, wanted: RunSelection) -> "ManyRuns":
        from clockout._service.rescue import ManyRuns

        return ManyRuns(self._store, wanted)

    def quiet(self, selection: Selection) -> list[ChosenWorker]:
        return self._switch("quiet", selection)

    def resume(self, selection: Selection) -> list[ChosenWorker]:
        return self._switch("resume", selection)

    def task_list(self, name: str) -> "TaskList":
        from clockout._service.task_lists import TaskList

        return TaskList(self._store, name)

    def pause_schedule(self, name: str, paused: bool) -> None:
        from clockout._store.schedules import plans

        plans.set_paused(self._store, name, paused)
        self.log("pause schedule" if paused else "resume schedule", name)

    def trigger_schedule(self, name: str) -> str:
        """Returns the id of the task or run."""
        from clockout._store.schedules import plans

        id = plans.trigger(self._store, name)
        self.log("trigger schedule", f"{name}, as {id}")
        return id

    def _switch(self, action: str, selection: Selection) -> list[ChosenWorker]:
        from clockout._store.shutdown import choosing

        chosen = [it.shown for it in choosing.choose(self._store, choosing.Action(action), selection)]
        if chosen:
            self.log(action, ", ".join(it.name for it in chosen))
        return chosen

    def log(self, action: str, what: str) -> None:
        from clockout._store.fleet import log

        log.record(self._store, action, what)
