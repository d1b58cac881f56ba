"""The handles that a client returns, through which a caller waits for, looks at and steers one task or run."""

import math
from collections.abc import Iterator
from typing import Any, Generic, Self, TypeVar

from clockout._app.definitions import Definition
from clockout._client.service import Service
from clockout._core.limits import Duration, optional_seconds
from clockout._core.models import Chunk, Description, ResetReport, RunInfo, Status, TaskInfo
from clockout._runs.events import QUERY_TIMEOUT, UPDATE_TIMEOUT, Event, exported
from clockout._values import envelopes, message_payloads
from clockout._values.failures import rebuild, with_note
from clockout._values.notes import value_of

R = TypeVar("R")
# The arguments of `Control.ask`, for a query or an update.
_Request = tuple[str, str, Event, float | None, str | None]


class Handle(Generic[R]):
    """What the handles of tasks and of runs share."""

    __slots__ = ("_definition", "_key", "_service", "id", "is_new")

    id: str
    """The id of the task or run."""
    is_new: bool
    """Whether the call that returned this handle stored new work. It is false for a repeat of stored work."""

    def __init__(
        self, service: Service, id: str, definition: Definition | None, is_new: bool = False, key: str | None = None
    ) -> None:
        self.id = id
        self.is_new = is_new
        self._service = service
        self._definition = definition
        # A run's first key, which keeps the handle with that run when another run takes the id.
        self._key = key

    def result(self, timeout: Duration | None = None) -> R:
        """Wait until the task or run has ended, and return its result.

        One client can wait for any number of results, on at most 20 connections. Four waits at a time are told at
        once. The others are polled, which adds up to 50 ms, or some tenths of a second among thousands.

        Args:
            timeout: How long to wait. By default there is no limit.

        Raises:
            Failure: There is no result. The error is an `ActivityFailed`, a `WorkflowFailed` or a `Cancelled`.
            ResultTimeout: The wait ended first. The task or run goes on.
            NotFound: The task or run has expired, or was deleted.
        """
        return self._unwrap(self._service.inspect.wait(self.id, wait_limit(timeout), self._key))

    def stream(self, after: str | None = None, *, timeout: Duration | None = None) -> Iterator[Chunk]:
        """Yield the chunks that the task or run emits, as they come, until it has ended.

        The stream does not say how the work ended, so call `result()` afterwards.

        Args:
            after: Begin after the chunk with this id. By default it begins at the oldest chunk that is kept.
            timeout: The limit for the whole loop. By default there is none.

        Raises:
            ResultTimeout: The work has not ended within `timeout`.
            ValueLost: The reader has fallen behind the oldest chunk that is kept.

        Example:
            ```python
            for chunk in handle.stream():
                print(chunk.value, end="")
            ```
        """
        return iter(self._service.inspect.stream(self.id, self._key, after, wait_limit(timeout)))

    def status(self) -> Status:
        """Return the status now. A delayed task is `"queued"`, and an open run is `"running"`."""
        return self._service.inspect.read(self.id, self._key).status

    def describe(self) -> Description:
        """Return the input, progress, times and outcome of the task or run, and what it is waiting for."""
        return self._service.inspect.describe(self.id, self._key)

    def _become(self, sent: Self) -> None:
        """Take over the state of `sent`, once the transaction in which this handle was given out has committed."""
        self.id, self.is_new, self._service, self._key = sent.id, sent.is_new, sent._service, sent._key

    async def _result_async(self, timeout: Duration | None) -> R:
        return await self._unwrap_async(await self._service.inspect.wait_async(self.id, wait_limit(timeout), self._key))

    async def _unwrap_async(self, ended: TaskInfo | RunInfo) -> R:
        if envelopes.reference_in(ended.result):
            return await self._service.async_submit.lengthy(lambda: self._unwrap(ended))
        return self._unwrap(ended)

    def _unwrap(self, ended: TaskInfo | RunInfo) -> R:
        if ended.status != "completed":
            raise with_note(rebuild(ended.status, ended.error, run=isinstance(ended, RunInfo)))
        known, stored = self._definition, self._service.inspect.whole(ended.result)
        result: R = known.signature.load_result(stored) if known else value_of(f"the result of {self.id}", stored)
        return result

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"


class TaskHandle(Handle[R]):
    """One task: wait for its result, look at it, or stop it.

    `enqueue` and `client.task(id)` return a handle. `R` is the type of the task's result.
    """

    __slots__ = ()

    def retry(self) -> None:
        """Run a task again that has failed, timed out or been cancelled. It keeps its id, and gets its attempts anew.

        Raises:
            Refused: The task is open, or has completed.
        """
        self._service.control.retry(self.id)

    def cancel(self, *, force: bool = False) -> None:
        """Cancel the task. A waiting task ends at once, and a running task is asked to stop and gets to clean up.

        The call does not wait for the clean-up.

        Args:
            force: Mark a running task as cancelled at once. If its code has not returned after the worker's
                `--cancel-timeout`, its child process is replaced.

        Raises:
            Refused: The task has ended.
        """
        if force:
            self._service.control.force(self.id)
        else:
            self._service.control.cancel(self.id, self._key)

    def delete(self) -> None:
        """Remove the task for good, with its result and its stream. A running task is ended by force.

        A run that waits for the task gets an `ActivityFailed` of the type `TaskDeleted`.
        """
        self._service.control.delete(self.id)

    def stack(self) -> str:
        """Return the stack trace of a running task, to see where it hangs. This can take a few seconds.

        Raises:
            Refused: No worker is running the task, or its worker does not answer.
        """
        return self._service.incidents.stack(self.id)


class RunHandle(Handle[R]):
    """One run of a workflow: wait for its result, talk to it, or stop it.

    A handle from `start` stays with its own run, through continuations, retries and resets, even if another run takes
    the id. A handle from `client.run(id)` is for whichever run has the id. `R` is the type of the run's result.
    """

    __slots__ = ()

    def signal(self, name: str, payload: Any = None, *, id: str | None = None) -> None:
        """Send the run a signal, and return once the signal is stored.

        The run keeps the signal until its code takes it, even if no worker is up or no handler has this name.

        Args:
            name: The signal's name.
            payload: The value for the handler, or for `workflow.wait_signal`.
            id: Makes the call safe to repeat, since a second signal with this name and id is dropped. A run remembers
                an id for its `keep_history`, and for a day at least.

        Raises:
            InvalidInput: The payload does not fit the JSON Schema of the handler's parameter.
            Refused: The run has closed, or its history is full.
        """
        self._service.control.signal(
            self.id, self._service.allowing(message_payloads.signal, name, payload, id), self._key
        )

    def query(
        self, name: str, payload: Any = None, *, type: Any = Any, timeout: Duration | None = QUERY_TIMEOUT
    ) -> Any:
        """Ask the run a question, and return what its query handler returns.

        The handler sees every signal that was sent before. A closed run answers too.

        Args:
            name: The handler's name.
            payload: The handler's argument, if it takes one.
            type: The type to read the answer as. Without it, a model arrives as a dict.
            timeout: How long to wait for the answer.

        Raises:
            InvalidInput: No handler has this name, or the payload does not fit.
            Refused: The run is stuck, or its `delay` outlasts `timeout`, or no worker is up. Under an autoscaler, the
                call waits for a worker until `timeout`.
            Failure: The handler raised it.
            ResultTimeout: No answer came in time.
        """
        return message_payloads.result_as(type, name, self._service.control.ask(*self._query(name, payload, timeout)))

    def update(
        self,
        name: str,
        payload: Any = None,
        *,
        id: str | None = None,
        type: Any = Any,
        timeout: Duration | None = UPDATE_TIMEOUT,
    ) -> Any:
        """Have the run's update handler called once, and return what the handler returns.

        After `InvalidInput` or `Refused`, the update has had no effect.

        Args:
            name: The handler's name.
            payload: The handler's argument, if it takes one.
            id: Makes the call safe to repeat, since a repeat with this name and id gets the first outcome.
            type: The type to read the result as. Without it, a model arrives as a dict.
            timeout: How long to wait for the outcome.

        Raises:
            InvalidInput: No handler has this name, or the payload does not fit.
            Refused: The validator refused the update, or the run is closed or stuck, or its `delay` outlasts `timeout`.
            Failure: The handler raised it. It is `Cancelled` if the run ended while the handler was running.
            ResultTimeout: No outcome came in time. The message says whether the update was withdrawn or goes on.

        Example:
            ```python
            count = run.update("add", "lamp", id="request-2")
            ```
        """
        plain = self._service.control.ask(*self._update(name, payload, id, timeout))
        return message_payloads.result_as(type, name, plain)

    def cancel(self) -> None:
        """Ask the run to stop. Its code gets `asyncio.CancelledError`, and may clean up.

        None of the run's tasks starts until its code has seen the request. The call does not wait for the clean-up.
        A run that is stuck, or whose `delay` is not over, closes at once with no clean-up.

        Raises:
            Refused: The run has closed.
        """
        self._service.control.cancel(self.id, self._key)

    def terminate(self, reason: str = "") -> None:
        """Close the run at once, and cancel its tasks. None of the workflow's code runs again, so it cannot clean up.

        A task that completes all the same is added to the history, marked `late`.

        Args:
            reason: Text to record in the history.

        Raises:
            Refused: The run has closed.
        """
        self._service.control.terminate(self.id, reason, self._key)

    def reset(self, to: int | str, *, dry_run: bool = False) -> ResetReport:
        """Rewind the run, open or closed, to just before an event. Today's code goes on from there.

        **Whatever the code asks for again is done again**, including signals to other runs.

        - Signals and updates that came later are given to the run again. An update's caller keeps its first answer.
        - Open tasks and children that began earlier go on. Later tasks are cancelled, and later children get their
          `child_policy`. An abandoned child that is started again under its id is taken over.
        - A child that had closed starts from nothing, without its earlier signals. A timer that had fired stays fired.
        - A later cancellation is dropped, and the workflow's `timeout` starts afresh.
        - The parent of a closed run is not told of the new ending.

        Args:
            to: The first event to drop. A number names an event, and a decision is dropped whole. `"start"` is the
                first decision of the current history, and `"last-decision"` is the last. `"last-failure"` runs the
                last failed task or child again: a task from its last heartbeat, and a map for its unfinished items.
                `"build:ID"` is the first decision of that build.
            dry_run: Only report what would be done.

        Raises:
            InvalidInput: The history has no event of that number.
            Refused: The current history has no such decision or failure, or the event is in a session that is over.
        """
        reset = self._service.control.plan_reset(self.id, to, self._key)
        if not dry_run:
            reset.run()
        return reset.report

    def delete(self) -> None:
        """Remove a closed run for good, with its earlier histories, its large values and its stream.

        Its unread signals and the outcomes of its updates go too, and so do the `Unique` tasks that it began and no
        client shares. Its children are runs of their own, and stay. The answer to a query stays for 10 s, and the id
        of a signal for as long as the run would have remembered it.

        Raises:
            Refused: The run is open. Cancel or terminate it first.
        """
        self._service.control.delete_run(self.id, self._key)

    def history(self, *, earlier: int = 0, after: int = 0, limit: int | None = None) -> list[dict[str, Any]]:
        """Return the run's events, as `starter history --json` prints them and `testing.replay` takes them.

        Args:
            earlier: With 1, read the previous history under this id, which a continuation, a retry, a reset or a new
                run ended. With 2, read the history before that. Each is kept for the workflow's `keep_history`.
            after: Begin after the event with this number.
            limit: The most events to return.
        """
        found = self._service.inspect.history(
            self.id, self._key, earlier=earlier, after=after, limit=limit, most=math.inf
        )
        return exported(found, after)

    def _query(self, name: str, payload: Any, timeout: Duration | None) -> _Request:
        message = self._service.allowing(message_payloads.message, "query", name, payload)
        return "query", self.id, message, wait_limit(timeout), self._key

    def _update(self, name: str, payload: Any, id: str | None, timeout: Duration | None) -> _Request:
        message = self._service.allowing(message_payloads.update, name, payload, id)
        return "update", self.id, message, wait_limit(timeout), self._key


def wait_limit(timeout: Duration | None) -> float | None:
    """A caller's `timeout` in seconds. Zero means one look, with no wait."""
    return optional_seconds("timeout", timeout, zero=True)
