"""Workflow code's handles on the activities and other runs that it waits for."""

import asyncio
import contextlib
from collections.abc import Generator
from functools import partial
from typing import Any, Generic, TypeVar, cast

from clockout._app.definitions import Definition
from clockout._core.errors import ActivityFailed, Failure, InvalidInput, NotFound, Refused, SessionLost
from clockout._runs import events
from clockout._runs.events import Event
from clockout._runs.replay.execution import Execution, current
from clockout._runs.replay.futures import NumberedTask
from clockout._runs.replay.payloads import load_whole
from clockout._runs.replay.underway import Underway
from clockout._values import failures, message_payloads
from clockout._values.notes import value_or_form


async def result_of(run: Execution, target: Definition, underway: Underway) -> Any:
    ending = await ending_of(run, target, underway)
    if failure := failure_in(target, ending):
        raise failure
    return result_in(run, target, ending)


async def ending_of(run: Execution, target: Definition, underway: Underway) -> Event:
    """Cancelling the wait cancels the work."""
    task = cast(NumberedTask, asyncio.current_task())
    earlier_cancellations = task.cancelling()
    try:
        ending = await underway.ended()
    except asyncio.CancelledError as cancellation:
        if run.main.has_returned and target.kind == "workflow":  # It is merely outlived, and left to its child policy.
            raise
        run.undo(underway)
        if not underway.waits:
            raise
        while underway.ending is None:
            with contextlib.suppress(asyncio.CancelledError):
                await underway.ended()
        ending = underway.ending
        if failure := failure_in(target, ending):
            raise cancellation from failure
        task.cancel_again(earlier_cancellations)
    return ending


def result_in(run: Execution, target: Definition, ending: Event) -> Any:
    signature, plain = target.signature, ending["result"]
    try:
        return load_whole(
            run, signature.result, signature.what_it_returns, plain, partial(signature.load_result, plain)
        )
    except InvalidInput as misfit:
        if "by_token" not in ending:
            raise
        raise ActivityFailed(str(misfit), type="InvalidInput") from None  # An outsider's mistake is no bug of ours.


def failure_in(target: Definition, ending: Event) -> Failure | None:
    if ending["type"] == events.SESSION_LOST:
        return SessionLost(ending["error"]["message"], details=value_or_form(ending["error"].get("details")))
    status = events.ENDINGS[ending["type"]]
    return None if status == "completed" else failures.rebuild(status, ending["error"], run=target.kind == "workflow")


R = TypeVar("R")


class RunRefused(Failure, Refused):
    """As a `Failure`, it fails the run that does not catch it."""


class RunNotFound(RunRefused, NotFound):
    pass


class OtherRun:
    """A workflow's handle on another run, from `workflow.run(id)`.

    Each message goes to the run that has the id at that moment, and is delivered once, however often the sender is
    replayed. An error that the sender does not catch fails the sender's run.

    Attributes:
        id: The other run's id.
    """

    _is_child = False

    def __init__(self, id: str) -> None:
        self.id = id

    async def signal(self, name: str, payload: Any = None) -> None:
        """Send the run the signal `name`, with an optional `payload`.

        Raises:
            NotFound: No run has the id.
            Refused: The run has closed.
        """
        message = message_payloads.message("signal", name, payload)
        plain = message.pop("payload")
        await self._send({"type": events.SIGNAL_OTHER, **message}, payload=plain)

    async def cancel(self) -> None:
        """Ask the run to stop, without waiting until it has. This raises the same errors as `signal`."""
        await self._send({"type": events.CANCEL_OTHER})

    async def _send(self, command: Event, **arguments: Any) -> None:
        """Replay tells namesakes apart by their `input`."""
        run = current()
        command["input"] = {"args": [self.id], "kwargs": arguments}
        ending = await run.begin(command | {"is_child": True} if self._is_child else command).ended()
        if error := ending.get("error"):
            raise (RunNotFound if error["type"] == "NotFound" else RunRefused)(error["message"], type=error["type"])

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"


class Child(OtherRun, Generic[R]):
    """A child workflow that has started, from `workflow.start_child`.

    Await the handle for the child's result. Cancelling that wait cancels the child.

    Attributes:
        id: The child's id.
    """

    _is_child = True

    def __init__(self, id: str, target: Definition, underway: Underway) -> None:
        super().__init__(id)
        self._target = target
        self._underway = underway

    async def result(self) -> R:
        """Wait for the child to close, and return its result.

        Raises:
            WorkflowFailed: The child failed, timed out or was terminated.
            Cancelled: The child was cancelled.
        """
        result: R = await result_of(current(), self._target, self._underway)
        return result

    async def cancel(self) -> None:
        """Ask the child to stop, without waiting until it has. If the child has closed, this does nothing."""
        try:
            await super().cancel()
        except RunRefused:
            return

    def __await__(self) -> Generator[Any, None, R]:
        return self.result().__await__()


async def started(target: Definition, underway: Underway) -> Child[Any]:
    try:
        await underway.started()
    except asyncio.CancelledError:
        if not current().main.has_returned:  # Nobody will have its handle.
            current().undo(underway)
        raise
    if not underway.has_started and underway.ending and (failure := failure_in(target, underway.ending)):
        raise failure
    return Child(underway.command["run_id"], target, underway)
