"""Steering what is already there: tasks, runs, lists, schedules, and whether workers poll.

What only an operator needs is imported when it is used, so that a producer does not pay for it.
A `key` is the first key of a run. With a key, a call never reaches a later run that has taken the same id.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

from clockout._core.models import ChosenWorker, RunInfo
from clockout._fleet.selection import Selection
from clockout._redis.store import Store
from clockout._results import queries_and_updates, waiting
from clockout._runs import cancelling, events, signals
from clockout._runs.events import Event
from clockout._runs.selection import RunSelection
from clockout._tasks import enqueueing

if TYPE_CHECKING:
    from clockout._app.definitions import Definition
    from clockout._app.schedule import Schedule
    from clockout._fleet.log import Subject
    from clockout._incidents.action_records import Try
    from clockout._incidents.many_runs import ManyRuns
    from clockout._incidents.messages import Messenger
    from clockout._incidents.run_actions import Reset
    from clockout._incidents.task_lists import TaskList


class Control:
    def __init__(self, store: Store) -> None:
        self._store = store

    def retry(self, id: str) -> None:
        enqueueing.retry(self._store, id)

    def force(self, id: str) -> None:
        from clockout._incidents.task_actions import Action, Incidents

        Incidents(self._store).act_on(Action.FORCE, id)

    def delete(self, id: str) -> None:
        from clockout._incidents.task_actions import Action, Incidents

        Incidents(self._store).act_on(Action.DELETE, id)

    def cancel(self, id: str, key: str | None = None) -> None:
        cancelling.cancel(self._store, id, key)

    def terminate(self, id: str, reason: str, key: str | None = None) -> None:
        cancelling.terminate(self._store, id, reason, key)

    def signal(self, id: str, message: Event, key: str | None = None) -> None:
        signals.signal(self._store, id, message, key)

    def ask(self, kind: str, id: str, message: Event, timeout: float | None, key: str | None = None) -> Any:
        """Send a query or an update, and return its result."""
        store = waiting.for_wait(self._store, timeout)
        return events.result_of(
            waiting.follow(store, queries_and_updates.steps_of_ask(store, kind, id, key, message, timeout))
        )

    async def ask_async(self, kind: str, id: str, message: Event, timeout: float | None, key: str | None) -> Any:
        from clockout._results.async_wait import follow

        store = waiting.for_wait(self._store, timeout)
        return events.result_of(
            await follow(store, queries_and_updates.steps_of_ask(store, kind, id, key, message, timeout))
        )

    def plan_reset(self, id: str, to: int | str, key: str | None = None) -> "Reset":
        from clockout._incidents.run_actions import Reset

        return Reset(self._store, id, to, key)

    def many_runs(self, wanted: RunSelection) -> "ManyRuns":
        from clockout._incidents.many_runs import ManyRuns

        return ManyRuns.matching(self._store, wanted)

    def runs_among(self, ids: Iterable[str], *, are_open: bool | None) -> "ManyRuns":
        from clockout._incidents.many_runs import ManyRuns

        return ManyRuns.among(self._store, ids, are_open=are_open)

    def saved_runs(self, wanted: RunSelection, subject: str, preview: str) -> "ManyRuns":
        from clockout._incidents.many_runs import ManyRuns

        return ManyRuns.load(self._store, wanted, subject, preview)

    def pin_run(self, id: str) -> tuple[RunInfo, str]:
        """The run that has this id now, and its first key."""
        from clockout._incidents.many_runs import pin

        return pin(self._store, id)

    def messenger(self, id: str, key: str) -> "Messenger":
        from clockout._incidents.messages import Messenger

        return Messenger(self._store, id, key)

    def delete_run(self, id: str, key: str | None = None) -> None:
        from clockout._incidents.run_actions import delete_run

        delete_run(self._store, id, key)

    def closed_runs(self, wanted: RunSelection) -> "ManyRuns":
        from clockout._incidents.many_runs import ManyRuns

        return ManyRuns.closed(self._store, wanted)

    def quiet(self, selection: Selection) -> list[ChosenWorker]:
        return self._switch("quiet", selection)

    def resume(self, selection: Selection) -> list[ChosenWorker]:
        return self._switch("resume", selection)

    def plan_switch(self, action: Literal["quiet", "resume"], selection: Selection) -> list[ChosenWorker]:
        """Who would be quieted, or resumed."""
        from clockout._fleet import choosing

        return [it.shown for it in choosing.choose(self._store, choosing.Action(f"plan to {action}"), selection)]

    def unseal(self) -> None:
        from clockout._fleet import membership

        membership.unseal(self._store)
        self.log("unseal", "the fleet")

    def task_list(self, name: str) -> "TaskList":
        from clockout._incidents.task_lists import TaskList

        return TaskList(self._store, name)

    def put_schedule(self, schedule: "Schedule", asked: "Definition", resolved: "Definition") -> bool:
        """Returns whether anything changed."""
        from clockout._fleet.schedules import putting

        return putting.put(self._store, schedule, asked, resolved)

    def refuse_to_put_over_code(self, name: str) -> None:
        from clockout._fleet.schedules import putting

        if putting.is_in_code(self._store, name):
            raise putting.cannot_put(name)

    def delete_schedule(self, name: str) -> None:
        from clockout._fleet.schedules import putting

        putting.delete(self._store, name)

    def pause_schedule(self, name: str, paused: bool) -> None:
        from clockout._fleet.schedules import plans

        plans.set_paused(self._store, name, paused)
        self.log("pause schedule" if paused else "resume schedule", name, ("schedule", name))

    def trigger_schedule(self, name: str, id: str | None = None) -> str:
        """Returns the id of the task or run: the one that is given, unless a unique task was waiting already."""
        from clockout._fleet.schedules import firing

        id = firing.trigger(self._store, name, id)
        self.log("trigger schedule", f"{name}, as {id}", ("schedule", name))
        return id

    def try_at_action(self, id: str, digest: str) -> "Try":
        from clockout._incidents.action_records import Try

        return Try(self._store, id, digest)

    def outcome_of_action(self, id: str) -> bytes | None:
        from clockout._incidents.action_records import outcome_of

        return outcome_of(self._store, id)

    def _switch(self, action: str, selection: Selection) -> list[ChosenWorker]:
        from clockout._fleet import choosing

        chosen = [it.shown for it in choosing.choose(self._store, choosing.Action(action), selection)]
        if chosen:
            self.log(action, ", ".join(it.name for it in chosen))
        return chosen

    def log(self, action: str, what: str, subject: "Subject | None" = None) -> None:
        from clockout._fleet import log

        log.record(self._store, action, what, subject)
