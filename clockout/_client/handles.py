"""Handles on tasks and runs."""

from typing import Any, Generic, TypeVar

from clockout._core.events import exported
from clockout._core.failures import rebuild
from clockout._core.limits import Duration, optional_seconds
from clockout._define.codec import ANY
from clockout._define.definitions import Definition
from clockout._store import states
from clockout._store.redis.connection import Link
from clockout._store.runs import records as runs
from clockout._store.tasks import queue as tasks

R = TypeVar("R")

WAITING_PATIENCE = 60.0


class _Handle(Generic[R]):
    __slots__ = ("_definition", "_link", "id")

    def __init__(self, link: Link, id: str, definition: Definition | None) -> None:
        self.id = id
        self._link = link
        self._definition = definition

    def result(self, timeout: Duration | None = None) -> R:
        """Wait for the result. Raises a `Failure` if there is none, and `ResultTimeout` if the wait ends first."""
        limit = optional_seconds("timeout", timeout, zero=True)
        patience = WAITING_PATIENCE if limit is None else min(limit, WAITING_PATIENCE)
        return self._unwrap(states.wait(self._link.with_patience(patience), self.id, limit))

    def status(self) -> states.Status:
        return states.read(self._link, self.id).status

    def cancel(self) -> None:
        """Ask it to stop. Whatever is running gets to clean up, so this returns before it has ended."""
        tasks.cancel(self._link, self.id)

    def _unwrap(self, state: states.State) -> R:
        if state.status != "completed":
            failure = rebuild(state.status, state.error, run=state.is_run)
            if failure.traceback:
                failure.add_note(f"\nOn the worker:\n{failure.traceback}")
            raise failure
        result: R = self._definition._signature.load_result(state.result) if self._definition else state.result
        return result

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"


class TaskHandle(_Handle[R]):
    """One task."""

    __slots__ = ()

    def retry(self) -> None:
        """Run a task that failed, timed out or was cancelled again, with its attempts renewed."""
        tasks.retry(self._link, self.id)


class RunHandle(_Handle[R]):
    """The run that now has this id."""

    __slots__ = ()

    def signal(self, name: str, payload: Any = None) -> None:
        """Send a signal, which the run keeps until it awaits it."""
        tasks.signal(self._link, self.id, name, ANY.dump(f"signal {name}", payload))

    def terminate(self, reason: str = "") -> None:
        """Close the run at once. None of its code runs again."""
        tasks.terminate(self._link, self.id, reason)

    def history(self) -> list[dict[str, Any]]:
        """Its events, as `starter history --json` prints them."""
        return exported(runs.history(self._link, self.id))
