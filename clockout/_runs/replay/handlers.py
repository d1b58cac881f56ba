"""One run's handlers, and calling them. A signal's or an update's handler runs as a task, and a query's in place."""

import asyncio
import contextlib
import contextvars
import inspect
import json
import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from clockout._app.handlers import Handler, MessageKind
from clockout._core.errors import InvalidInput
from clockout._core.text import suggest
from clockout._runs import events
from clockout._runs.events import Event
from clockout._runs.replay.bugs import FAILURES, Halt, leaves
from clockout._runs.replay.main_task import Continue
from clockout._runs.replay.matching import Mismatch
from clockout._runs.replay.payloads import copy_of, load_whole, pass_over, was_passed_over
from clockout._runs.replay.signals import Signal, slot_for
from clockout._runs.replay.unchanged import Snapshot
from clockout._values import failures, stored_errors
from clockout._values.codec import Codec

if TYPE_CHECKING:
    from clockout._runs.replay.execution import Execution

log = logging.getLogger("clockout.workflow")


class Handlers:
    def __init__(self, run: "Execution") -> None:
        self._run = run
        self._known: dict[tuple[MessageKind, str], tuple[Handler, contextvars.Context]] = {}
        # The slots of the mailbox that have a handler.
        self._slots: dict[str, Handler] = {}
        # The type that the code last asked for, of each signal that it has waited for with no handler.
        self.awaited: dict[str, Codec] = {}
        self._running: set[asyncio.Task[Any]] = set()
        # The signals whose handlers were cancelled because the run was ending.
        self.cut_short: list[str] = []
        # What is being called that may only read, as in `query total`.
        self.reading: str | None = None
        # Whether such a call has changed the run's state all the same.
        self.has_spoilt = False
        # Whether the code has asked that no further one begin.
        self.are_held = False

    @property
    def take_no_more(self) -> bool:
        return self.are_held or self._run.main.is_ending

    def hold_signals_back(self) -> bool:
        """Whether a signal that has a handler waits for the run's next history."""
        return self.take_no_more and any(map(self._run.mailbox.has_unread, self._slots))

    def add(self, handler: Handler) -> None:
        """It replaces any of its name, and is called in a copy of the present context."""
        self._known[handler.kind, handler.name] = handler, contextvars.copy_context()
        if handler.kind != "query":
            self._slots[slot_for(handler.name, is_update=handler.kind == "update")] = handler

    def of_signals(self) -> list[Handler]:
        return [handler for handler in self._slots.values() if handler.kind == "signal"]

    def are_finished(self, apart_from: object) -> bool:
        return all(task is apart_from for task in self._running)

    def take_signal(self) -> bool:
        """Begin on the oldest signal that has a handler. Returns whether there was any."""
        if not self._slots or self.take_no_more or not (signal := self._run.mailbox.take_oldest(self._slots)):
            return False
        handler = self._slots[signal.slot]
        self._begin(handler, signal.event, partial(self._arguments_of_signal, handler, signal))
        return True

    def take_update(self, accepted: Event) -> None:
        try:
            handler = self._find("update", accepted["name"])
            arguments = handler.arguments(copy_of(self._run.whole(accepted)))
        except InvalidInput as error:
            raise Mismatch(f"the run took update {accepted['name']}, but the code no longer would: {error}") from None
        self._begin(handler, accepted, lambda: arguments)

    def refusal(self, update: Event, *, is_validated: bool) -> Event | None:
        """The answer to an update that must leave no trace."""
        try:
            handler, arguments = self._prepare("update", update)
        except InvalidInput as error:
            return events.invalid(str(error))
        if handler.validator is None or is_validated:
            return None
        try:
            with self._only_reading(f"the validator of update {handler.name}", handler.validator):
                if self._context_of(handler).run(handler.validator, *arguments) is False:
                    raise ValueError("its validator returned False")
        except Exception as error:
            why = failures.text_of(error)
            return events.refused(f"update {handler.name} was refused: {why or type(error).__name__}")
        return None

    def answer(self, query: Event) -> Event:
        if query["name"] == events.WHAT_IT_TAKES:
            return {"result": self._what_it_takes()}
        try:
            handler, arguments = self._prepare("query", query)
        except InvalidInput as error:
            return events.invalid(str(error))
        try:
            with self._only_reading(f"query {handler.name}", handler.function):
                value = self._context_of(handler).run(handler.function, *arguments)
                return {"result": handler.dump_result(value)}
        except Exception as error:
            return {"error": stored_errors.describe(error)}

    def _what_it_takes(self) -> list[list[str]]:
        """The kind, the name and the payload's schema of each handler, and of each signal that has been `awaited`."""
        found = [(it.kind, it.name, it.schema) for it, _ in self._known.values()]
        awaited = [("awaited", name, codec.schema) for name, codec in [*self.awaited.items()][-events.MOST_NAMES :]]
        return [[kind, name, json.dumps(schema)] for kind, name, schema in (*found, *awaited)]

    def _find(self, kind: MessageKind, name: str) -> Handler:
        if (kind, name) not in self._known:
            known = sorted(its_name for its_kind, its_name in self._known if its_kind == kind)
            hint = suggest(name, known) or f" It has: {', '.join(known) or 'none'}."
            raise InvalidInput(f"run {self._run.start['run_id']} has no {kind} named {name!r}.{hint}")
        return self._known[kind, name][0]

    def _prepare(self, kind: MessageKind, message: Event) -> tuple[Handler, tuple[Any, ...]]:
        """The sender is waiting, and so can be told of a field that would be dropped."""
        handler, message = self._find(kind, message["name"]), self._run.whole(message)
        arguments = handler.arguments(copy_of(message))
        if arguments:
            handler.payload.refuse_unknown_fields(f"{kind} {handler.name}", message["payload"])
        return handler, arguments

    def _context_of(self, handler: Handler) -> contextvars.Context:
        return self._known[handler.kind, handler.name][1].copy()

    @contextlib.contextmanager
    def _only_reading(self, what: str, function: Callable[..., Any]) -> Iterator[None]:
        loop = self._run.loop
        before, had_ready, self.reading = Snapshot(function), loop.has_ready, what
        try:
            with loop:
                yield
        finally:
            self.reading = None
            if before.has_changed() or (loop.has_ready and not had_ready):
                self.has_spoilt = True
                id = self._run.start["run_id"]
                log.warning("run %s: %s changed the run's state, which costs a replay to undo", id, what)

    def _arguments_of_signal(self, handler: Handler, signal: Signal) -> tuple[Any, ...] | None:
        if was_passed_over(run := self._run, signal):
            return None
        event = run.whole(signal.event)
        try:
            what = f"{handler.kind} {handler.name}"
            return load_whole(run, handler.payload, what, event["payload"], partial(handler.arguments, event))
        except InvalidInput as error:
            pass_over(run, signal, error)
            return None

    def _begin(self, handler: Handler, message: Event, load: Callable[[], tuple[Any, ...] | None]) -> None:
        self._running.add(
            self._run.loop.create_task(self._call(handler, message, load), context=self._context_of(handler))
        )

    async def _call(self, handler: Handler, message: Event, load: Callable[[], tuple[Any, ...] | None]) -> None:
        run, task = self._run, asyncio.current_task()
        try:
            ending = await self._ending_of(handler, load())
            if handler.kind == "update":
                run.issue(
                    {"type": events.UPDATE_COMPLETED, "name": handler.name, "update_id": message["update_id"], **ending}
                )
        except Halt:
            pass
        except BaseException as bug:
            if run.loop.is_dropped:
                raise
            run.fault = run.fault or bug  # Nobody could await it.
        finally:
            self._running.discard(task)

    async def _ending_of(self, handler: Handler, arguments: tuple[Any, ...] | None) -> Event:
        """What an update's caller is told."""
        if arguments is None:
            return {"error": failures.record("InvalidInput", "after a reset, its payload no longer fits")}
        try:
            value = handler.function(*arguments)
            value = await value if inspect.isawaitable(value) else value
        except BaseException as error:
            if leaves(error, (Continue,)):
                return {"result": None}
            if isinstance(error, asyncio.CancelledError):
                return self._cancelled(handler)
            if not (causes := leaves(error, FAILURES)):
                raise
            if handler.kind == "signal":
                self._run.main.fail(causes[0])
            return {"error": stored_errors.describe(causes[0])}
        return {"result": handler.dump_result(value)} if handler.kind == "update" else {}

    def _cancelled(self, handler: Handler) -> Event:
        run = self._run
        if handler.kind == "signal" and run.main.is_ending:
            self.cut_short.append(handler.name)
            if not run.is_replaying:
                advice = "await workflow.wait_until(workflow.handlers_finished) first"
                log.warning("run %s ended during its handler of %s; %s", run.start["run_id"], handler.name, advice)
        why = "the run ended before the update had finished" if run.main.is_ending else "the update was cancelled"
        return {"error": failures.record("Cancelled", why)}
