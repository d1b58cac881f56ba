"""The workflow's own function, from its call to the command that closes the run."""

import asyncio
import contextvars
from collections.abc import Callable
from typing import Any, NoReturn

from clockout._app.calls import Call, Input
from clockout._app.definitions import Definition
from clockout._app.retry import load_retry, retry_wait
from clockout._core.errors import Failure, InvalidInput
from clockout._runs import events
from clockout._runs.events import Event
from clockout._runs.replay.bugs import FAILURES, leaves
from clockout._runs.replay.loop import Loop
from clockout._runs.replay.payloads import copy_of
from clockout._values import failures, stored_errors
from clockout._values.codec import writes_as_first_release, writes_no_notes
from clockout._values.encoding import encoded


class Continue(BaseException):
    """Unwinds a workflow that continues as new."""


class MainTask:
    """`on_end` is given the closing command, or the bug that keeps the run from closing.

    `on_ending` is called earlier, when the result or the next input is fixed and only clean-up is left.
    """

    def __init__(
        self,
        definition: Definition,
        loop: Loop,
        on_ending: Callable[[], None],
        on_end: Callable[[Event | BaseException], None],
    ) -> None:
        self._on_ending = on_ending
        self._definition = definition
        self._loop = loop
        self._on_end = on_end
        self._task: asyncio.Task[None] | None = None
        self._next_call: Call | None = None
        # The command that closes the run if the code ends by being cancelled.
        self._when_cancelled: Event | None = None
        # Why the run fails, if a retry may mend that.
        self._failure: BaseException | None = None
        self.is_over_limit = False
        # Why the function does not take the run's input, if it does not.
        self.refusal: InvalidInput | None = None
        # Whether the function has ended, and only what it left behind is still running.
        self.has_returned = False

    @property
    def is_ending(self) -> bool:
        """Whether its result or its next input is fixed."""
        return self.has_returned or self._next_call is not None

    def begin(self, start: Event, context: contextvars.Context) -> None:
        self._task = self._loop.create_task(self._run(start), context=context)

    def cancel(self) -> None:
        cancelled = failures.record("Cancelled", "the run was cancelled")
        self._interrupt({"type": "WorkflowExecutionCanceled", "error": cancelled})

    def fail(self, failure: BaseException) -> None:
        """For what a signal's handler did not catch. The code is cancelled, so that it cleans up."""
        if self._when_cancelled is None and not self.is_ending:
            self._interrupt({"type": "WorkflowExecutionFailed", "error": stored_errors.describe(failure)})
            self._failure = failure

    def end_at_limit(self, why: str) -> None:
        self.is_over_limit = True
        if self._when_cancelled is None:  # Otherwise it is cleaning up already.
            self._interrupt(events.failed_at_limit(why))

    def continue_as_new(self, call: Call) -> NoReturn:
        """Unwind the workflow, from whichever of its tasks this is, so that its clean-up runs first."""
        self._next_call = call
        self._on_ending()
        if self._task and asyncio.current_task() is not self._task and not self.has_returned:
            self._task.cancel()
        raise Continue

    def _interrupt(self, closing: Event) -> None:
        self._when_cancelled, self._failure = closing, None
        if self._task:
            self._task.cancel()

    async def _run(self, start: Event) -> None:
        writes_as_first_release.set(not self._loop.rules.checks_values)
        writes_no_notes.set(not self._loop.rules.notes_values)
        try:
            closing = await self._call(copy_of(start["input"]) if "retry" in start else start["input"])
            self.has_returned = True
            self._on_ending()
            await self._loop.finish_what_is_left()
            if "error" not in closing and (unseen := self._loop.bugs.errors()):  # Its result cannot be trusted.
                raise unseen[0]
        except BaseException as error:
            if not self._loop.is_dropped:
                self._on_end(error)
        else:
            self._on_end(_continuation(start, self._next_call) if self._next_call else self._retried(start, closing))

    def _retried(self, start: Event, closing: Event) -> Event:
        """A further attempt is a continuation with the same input."""
        if self._failure is None or closing["type"] != "WorkflowExecutionFailed":
            return closing
        attempt, since = start.get("attempt", 1), start.get("first_tried") or events.time_of(start)
        tried_for = self._loop.now - since / 1000
        if (wait := retry_wait(load_retry(start.get("retry")), attempt, self._failure, tried_for)) is None:
            return closing
        first = _successor(start, start["input"], start.get("schema"), start["continued"]) | {"attempt": attempt + 1}
        if "within" in start["retry"]:
            first["first_tried"] = since
        return {"type": "WorkflowExecutionContinuedAsNew", "next": first, "error": closing["error"], "delay": wait}

    async def _call(self, input: Input) -> Event:
        """Returns the command that closes the run. A bug is raised instead."""
        signature = self._definition.signature
        try:
            try:
                args, kwargs = signature.load_input(**input)
            except InvalidInput as error:
                self.refusal = error
                raise Failure(str(error), type="InvalidInput") from None
            in_order, by_name = signature.with_fresh_defaults(args, kwargs)
            value = await self._definition.code()(*in_order, **by_name)
        except BaseException as error:
            if self._loop.is_dropped:
                raise
            if self._next_call and leaves(error, (Continue, asyncio.CancelledError)):
                return {}
            self._next_call = None
            if isinstance(error, asyncio.CancelledError) and self._when_cancelled:
                return self._when_cancelled
            if causes := leaves(error, FAILURES):
                if not (self._when_cancelled or self.refusal):
                    self._failure = causes[0]
                return {"type": "WorkflowExecutionFailed", "error": stored_errors.describe(causes[0])}
            raise
        result: Any = None if self._next_call else signature.dump_result(value)
        encoded(signature.what_it_returns, result)
        return {"type": "WorkflowExecutionCompleted", "result": result}


def _continuation(start: Event, call: Call) -> Event:
    first = _successor(start, call.input, call.schema, start["continued"] + 1)
    return {"type": "WorkflowExecutionContinuedAsNew", "next": first}


def _successor(start: Event, input: Input, schema: str | None, continued: int) -> Event:
    key = events.derived_key(start["key"], "next")
    first = events.started(start["name"], input, schema, start["run_id"], key, start["parent_id"], continued)
    return first | events.inherited(start)
