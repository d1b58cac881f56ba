"""One run's code, alive in memory: events go in, and commands come out."""

import asyncio
import contextvars
import copy
import logging
import math
import random
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NoReturn

from clockout._core import events, failures
from clockout._core.callbacks import do_nothing
from clockout._core.encoding import bounded
from clockout._core.errors import Failure, InvalidInput, NonDeterminism
from clockout._core.events import Event
from clockout._core.limits import MAX_HISTORY, seconds
from clockout._define import stored_errors
from clockout._define.calls import Kind
from clockout._define.definitions import Definition
from clockout._replay import ordering
from clockout._replay.loop import Loop
from clockout._replay.matching import PATCH, Mismatch, Recorded
from clockout._replay.signals import Mailbox

log = logging.getLogger("clockout.workflow")

# Turns the name of an activity or workflow into its definition, and lets a definition through.
Resolver = Callable[[Kind, Definition | str], Definition]


class Halt(BaseException):
    """Unwinds workflow code whose decision is over, past any `except Exception`."""


class _Continue(BaseException):
    pass


class Execution:
    """After `decide` raises, or if its commands are not committed, this object is spoilt and must be dropped."""

    def __init__(self, definition: Definition, resolve: Resolver, services: Any = None) -> None:
        """Only the built-in workflow has `services`. It has no use for our changes to asyncio."""
        if services is None:
            ordering.install(Loop)
        self.definition = definition
        self.resolve = resolve
        self.services = services
        self.loop = Loop(self)
        self.mailbox = Mailbox()
        self.start: Event = {}
        # How many events have been consumed.
        self.position = 0
        # Rises with every event and command, so that a watchdog can tell slow progress from none.
        self.progress = 0
        self.closing: Event | None = None
        self.fault: BaseException | None = None
        self._main: asyncio.Task[Any] | None = None
        self._cancel_requested = False
        self._next_input: Mapping[str, Any] | None = None
        self._ending = False
        self._seq = 0
        self._open: dict[int, Callable[[Event], None]] = {}
        self._patches: dict[str, bool] = {}
        self._commands: list[Event] = []
        self._recorded: Recorded | None = None

    @property
    def is_replaying(self) -> bool:
        return self._recorded is not None or self.loop.is_dropped

    @cached_property
    def random(self) -> random.Random:
        return random.Random(self.start["key"])

    def decide(self, news: Sequence[Event], now: int) -> list[Event]:
        """Take the history from `position` on. Replay the decisions that it records, then make a new one."""
        first = self.position
        self.replay(news)
        if self.closing:
            raise Mismatch(f"the code ended, but the history goes on after event {self.position}")
        self._run(news[self.position - first :], now)
        commands, self._commands = self._commands, []
        return [*commands, self.closing] if self.closing else commands

    def replay(self, news: Sequence[Event]) -> None:
        first = self.position
        for at, event in enumerate(news):
            if event["type"] == "DecisionTaskCompleted" and event["seen"] > self.position:
                self._recorded = Recorded(first + at + 1, news[at + 1 : at + 1 + event["commands"]])
                self._run(news[self.position - first : event["seen"] - first], event["now"])
                self._recorded.check_all_taken("ended instead" if self.closing else "did not issue it")
                self._recorded = None

    def waiting_at(self) -> list[traceback.FrameSummary]:
        return [frame for task in self.loop.tasks for frame in _frames(task.get_coro())]

    def drop(self) -> None:
        self.loop.drop()

    def halt(self, fault: BaseException) -> NoReturn:
        """Fail the decision, whatever the workflow's code catches."""
        self.fault = self.fault or fault
        raise Halt

    def _run(self, batch: Sequence[Event], now: int) -> None:
        """The code runs after each event, so that a race is won by whichever side comes first in the history."""
        self.loop.now = now / 1000
        for event in batch:  # Up front, so that code which looks for signals before it ends sees them all.
            if event["type"] == "WorkflowExecutionSignaled":
                self.mailbox.put(event)
        with self.loop.entered():
            for event in batch:
                self.progress += 1
                self._apply(event)
                self.loop.run_ready(self._is_over)
                if self.fault:
                    raise self.fault
        self.position += len(batch)

    def _is_over(self) -> bool:
        return self.closing is not None or self.fault is not None

    def _apply(self, event: Event) -> None:
        kind = event["type"]
        if kind in events.ENDINGS:
            if deliver := self._open.pop(event["seq"], None):
                deliver(event)
        elif kind == "WorkflowExecutionStarted":
            self.start = event
            self._main = self.loop.create_task(self._run_to_close(), context=contextvars.Context())
        elif kind == "WorkflowExecutionSignaled":
            self.mailbox.wake(event["name"])
        elif kind == "WorkflowExecutionCancelRequested" and self._main:
            self._cancel_requested = True
            self._main.cancel()

    async def _run_to_close(self) -> None:
        try:
            closing = await self._call()
            self._ending = True
            await self.loop.finish_other_tasks()
        except BaseException as error:
            self.fault = self.fault or (None if self.loop.is_dropped else error)
        else:
            self.closing = self._continuation(self._next_input) if self._next_input else closing

    async def _call(self) -> Event:
        """Returns the command that closes the run. A bug is raised instead."""
        signature = self.definition.signature
        try:
            try:
                args, kwargs = signature.load_input(**self.start["input"])
            except InvalidInput as error:
                raise Failure(str(error), type="InvalidInput") from None
            value = await self.definition.code()(*args, **kwargs)
        except BaseException as error:
            if self.loop.is_dropped:
                raise
            if self._next_input and _leaves(error, (_Continue, asyncio.CancelledError)):
                return {}
            self._next_input = None
            if isinstance(error, asyncio.CancelledError) and self._cancel_requested:
                cancelled = failures.record("Cancelled", "the run was cancelled")
                return {"type": "WorkflowExecutionCanceled", "error": cancelled}
            if causes := _leaves(error, (Failure, TimeoutError)):
                return {"type": "WorkflowExecutionFailed", "error": stored_errors.describe(causes[0])}
            raise
        result = None if self._next_input else signature.dump_result(value)
        bounded(f"the result of {self.definition.name}", result)
        return {"type": "WorkflowExecutionCompleted", "result": result}

    def continue_as_new(self, input: Mapping[str, Any]) -> NoReturn:
        """Unwind the workflow, from whichever of its tasks this is, so that its clean-up runs first."""
        self._next_input = input
        if self._main and asyncio.current_task() is not self._main and not self._ending:
            self._main.cancel()
        raise _Continue

    def _continuation(self, input: Mapping[str, Any]) -> Event:
        start, key = self.start, events.derived_key(self.start["key"], "next")
        first = events.started(start["name"], input, start["run_id"], key, start["parent_id"], start["continued"] + 1)
        first |= events.marks_for(start.get("needs", []))
        return {"type": "WorkflowExecutionContinuedAsNew", "next": first, "signals": self.mailbox.unread()}

    def issue(self, command: Event) -> Event:
        """Add a command to the decision, or on replay find it in the history. Returns it as recorded."""
        if self.loop.is_dropped:
            raise GeneratorExit
        if self._is_over():
            raise Halt
        self.progress += 1
        if self._recorded is None:
            if len(self._commands) > MAX_HISTORY:
                self.halt(InvalidInput(f"one decision issued over {MAX_HISTORY:,} commands, more than a history holds"))
            self._commands.append(command)
            return command
        try:
            return self._recorded.take(command)
        except NonDeterminism as difference:
            self.halt(difference)

    def next_seq(self) -> int:
        return self._seq + 1

    def begin(self, command: Event, deliver: Callable[[Event], None], undo: str) -> Callable[[], None]:
        """Issue a command that a later event will end. Returns the function that asks for it to be cancelled."""
        self._seq += 1
        seq = self.issue({**command, "seq": self._seq})["seq"]
        self._open[seq] = deliver

        def cancel() -> None:
            if self._open.pop(seq, None) and not (self.loop.is_dropped or self._is_over()):
                self.issue({"type": undo, "seq": seq})

        return cancel

    async def outcome(self, command: Event, undo: str) -> Event:
        """Issue a command and wait for the event that ends it."""
        ended = self.loop.create_future()
        cancel = self.begin(command, lambda event: None if ended.done() else ended.set_result(event), undo)
        try:
            event: Event = await ended
        except asyncio.CancelledError:
            # A child that is merely outlived by its parent is left to its child policy.
            if not (self._ending and "run_id" in command):
                cancel()
            raise
        return event

    def start_timer(self, length: float, fire: Callable[[], None]) -> Callable[[], object]:
        if length == math.inf:
            return do_nothing
        command = {"type": "TimerStarted", "seconds": seconds("a timer's length", length)}
        return self.begin(command, lambda _: fire(), "TimerCanceled")

    def patched(self, id: str) -> bool:
        if id not in self._patches:
            self._patches[id] = self._recorded is None or id in self._recorded.patches
            if self._recorded is None:
                self.issue({"type": "MarkerRecorded", "name": PATCH, "value": id})
        return self._patches[id]

    def record(self, name: str, effect: Callable[[Any], Any]) -> Any:
        """Call `effect(services)` inside the decision, and replay its result from then on.

        The decision may be lost after the effect, so the effect must be safe to repeat.
        """
        value = None if self.is_replaying else effect(self.services)
        return copy.deepcopy(self.issue({"type": "MarkerRecorded", "name": name, "value": value})["value"])

    def report(self, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if not (self.is_replaying or self._is_over() or isinstance(error, Halt | _Continue)):
            log.error("run %s: %s", self.start.get("run_id"), context["message"], exc_info=error)


def _leaves(error: BaseException, kinds: tuple[type[BaseException], ...]) -> list[BaseException]:
    """The exception, or the members of its group, if they are all of these kinds."""
    if isinstance(error, BaseExceptionGroup):
        members = [_leaves(member, kinds) for member in error.exceptions]
        return [leaf for leaves in members for leaf in leaves] if all(members) else []
    return [error] if isinstance(error, kinds) else []


def _frames(coroutine: Any) -> Iterator[traceback.FrameSummary]:
    while frame := getattr(coroutine, "cr_frame", None):
        yield traceback.FrameSummary(frame.f_code.co_filename, frame.f_lineno, "", lookup_line=False)
        coroutine = coroutine.cr_await


def current() -> Execution:
    loop = asyncio._get_running_loop()
    if not isinstance(loop, Loop) or not isinstance(loop.owner, Execution):
        raise InvalidInput(
            "this works only inside a running workflow. Start one with Client.start, or with clockout.testing"
        )
    return loop.owner
