"""One run's code, alive in memory: events go in, and commands come out.

The code meets events one at a time, in the history's order and at the history's times, so that it cannot tell how they
were batched. `engines.py` has the rules in which older histories differ.
"""

import asyncio
import contextvars
import logging
import math
import random
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

from clockout._app.calls import Kind
from clockout._app.definitions import Definition
from clockout._core.errors import ClockoutError, InvalidInput, NonDeterminism
from clockout._core.ids import new_id
from clockout._core.limits import MAX_HISTORY, MAX_STREAM, SPLIT_IT, seconds
from clockout._core.small_tools import cached_property, do_nothing, never
from clockout._core.text import in_bytes
from clockout._execute import integrations
from clockout._runs import events
from clockout._runs.events import Event
from clockout._runs.replay import engines, lines, patching
from clockout._runs.replay.bugs import Halt
from clockout._runs.replay.guard.guard import Guard, lifted
from clockout._runs.replay.handlers import Handlers
from clockout._runs.replay.items import Items
from clockout._runs.replay.loop import Loop
from clockout._runs.replay.main_task import Continue, MainTask
from clockout._runs.replay.matching import AFTER_BUG, PATCH, Callee, ChangedInputs, Mismatch, Recorded
from clockout._runs.replay.patches import Patches
from clockout._runs.replay.payloads import copy_of
from clockout._runs.replay.recorded import RecordedDecision, decisions_in
from clockout._runs.replay.signals import Conditions, FirstEnginesMailbox, Mailbox, Signal
from clockout._runs.replay.underway import Underway
from clockout._values import envelopes

log = logging.getLogger("clockout.workflow")

# Turns the name of an activity or workflow into its definition, and lets a definition through.
Resolver = Callable[[Kind, Definition | str], Definition]


class Execution:
    """After `decide` raises, or if its commands are not committed, this object is spoilt and must be dropped."""

    def __init__(
        self,
        definition: Definition,
        resolve: Resolver,
        services: Any = None,
        *,
        is_same_code: bool = False,
        patches: Patches | None = None,
    ) -> None:
        """Only the built-in workflow has `services`. It has no use for our changes to asyncio."""
        if services is None:
            patching.install()
        self.definition = definition
        self.resolve = resolve
        self.services = services
        self.loop = Loop(self)
        self.guard = guard = Guard(self)
        self.loop.guard = guard if services is None else None
        self.mailbox = Mailbox()
        self.handlers = Handlers(self)
        self.conditions = Conditions()
        self.patches = patches or Patches()
        # Whether a later build that has this workflow is live.
        self.is_outdated: Callable[[], bool] = never
        # Whether a signal of this name waits outside the history.
        self.has_in_backlog: Callable[[str], bool] = never
        # Puts an event's large values in its place. Without a store, no event has any.
        self.fetch: Callable[[Event], Event] = lambda event: event
        # The bytes of all the large values that have been fetched, and of the largest.
        self.fetched = self.largest_fetched = 0
        # What the code has emitted that is not stored yet.
        self.chunks: list[bytes] = []
        # Those of the effects of the decision that is being made.
        self.proofs: list[str] = []
        # What its new decisions have left out: signals that did not fit, and unknown fields.
        self.dropped: list[str] = []
        self.main = MainTask(definition, self.loop, self._on_ending, self._on_end)
        self.start: Event = {}
        # What the ids of its tasks and children are made from. A reset changes it.
        self.key = ""
        # The headers that integrations added in its first decision, which has them as `trace`.
        self.trace: dict[str, str] = {}
        # How many events have been consumed.
        self.position = 0
        # Rises with every event and command, so that a watchdog can tell slow progress from none.
        self.progress = 0
        # Rises with every item of a map that is handled. That is no stall, but other runs should not wait for it.
        self.items_handled = 0
        # The maps that have not ended, by their seqs.
        self.maps: dict[int, Items] = {}
        self.closing: Event | None = None
        self.fault: BaseException | None = None
        # What the decision that is being made must record beside its commands, for replay to repeat it.
        self.facts: Event = {}
        # The first part of a decision that was replayed, if its later parts are still to be stored.
        self.unfinished: Event | None = None
        # The number of the event that the code has reached.
        self.event_number = 0
        # How many of its decisions had no command.
        self.idle_decisions = 0
        self._asked_about: set[str] = set()
        self._bytes_emitted = 0
        self._seq = 0
        self._open: dict[int, Underway] = {}
        self._has_waited = False
        self._commands: list[Event] = []
        self._recorded: Recorded | None = None
        self._changed_inputs = ChangedInputs(guard, is_same_code=is_same_code)

    @property
    def is_replaying(self) -> bool:
        return (self._recorded is not None and not self._recorded.has_run_out) or self.loop.is_dropped

    @property
    def headers(self) -> dict[str, str]:
        """What its activities and children inherit."""
        return {**self.start["headers"], **self.trace} if "headers" in self.start else self.trace

    @property
    def keeps_digests(self) -> bool:
        """Of large inputs. Code that is not guarded may make values up, which replay then takes from the inputs."""
        return self.services is None and self.loop.rules.guards_code

    @property
    def how_it_ended(self) -> str:
        return f"refused the run's input ({self.main.refusal})" if self.main.refusal else "ended"

    @cached_property
    def random(self) -> random.Random:
        return random.Random(self.start["key"])

    @property
    def draws(self) -> list[int] | None:
        """How far the app's code has come in the guard's chance and in `workflow.random()`, if it has used either."""
        own = vars(self).get("random")
        if not (self.guard.app_draws or own) or not self.loop.rules.guards_code:
            return None
        return [self.guard.app_draws, own.getstate()[1][-1] if own else 0]

    def decide(self, news: Sequence[Event], now: int) -> list[Event]:
        """Take the history from `position` on. Replay the decisions that it records, then make a new one.

        If the last of those is `unfinished`, its remaining commands are returned instead.
        """
        batch = self.catch_up(news)
        if not self.unfinished:
            self.go_on(batch, now, None)
        return self.take_commands()

    def catch_up(self, news: Sequence[Event]) -> Sequence[Event]:
        """Replay, and return the events that no decision has seen."""
        first = self.position
        self.replay(news)
        if self.closing and not self.unfinished:
            raise Mismatch(f"the code {self.how_it_ended}, but the history goes on after event {self.position}")
        return news[self.position - first :]

    def go_on(self, batch: Sequence[Event], now: int, look_ahead_from: int | None) -> None:
        """Begin a new decision."""
        self.facts = {} if look_ahead_from is None else {"look_ahead_from": look_ahead_from}
        self._asked_about.clear()
        self._run(batch, now)

    def would_notice(self, event: Event) -> bool:
        kind = event["type"]
        if kind == "ChildWorkflowExecutionStarted":
            return event["seq"] in self._open and "tells_start" in self._open[event["seq"]].command
        return event["seq"] in self._open if kind in events.ENDINGS else kind in events.WAKING

    def accept(self, update: Event, now: int) -> None:
        """Add an update to the decision, after its events and at its time."""
        self.loop.now, self.event_number = max(self.loop.now, now / 1000), self.position
        self.mailbox.looked_for.clear()
        issued = len(self._commands)
        with self.loop:
            self.handlers.take_update(self.issue({**update, "type": events.UPDATE_ACCEPTED}))
            self._finish_step(issued)

    def replay(self, news: Sequence[Event]) -> None:
        first, self.unfinished = self.position, None
        for decision in decisions_in(news, first):
            self._replay_decision(decision, news[self.position - first : decision.event["seen"] - first])

    def end_at_limit(self, why: str) -> list[Event]:
        """Add to the decision just made: the code is cancelled, and the run fails once it has cleaned up."""
        self.facts["limit"] = why
        self._run_to_limit(why)
        return self.take_commands()

    def drop(self) -> None:
        self.loop.drop()

    def halt(self, fault: BaseException) -> NoReturn:
        """Fail the decision, whatever the workflow's code catches."""
        self.fault = self.fault or fault
        raise Halt

    def whole(self, event: Event) -> Event:
        """The event with its large values. Each is fetched as the code comes to it, so that few are in memory."""
        if not (references := envelopes.references_in(event)):
            return event
        for reference in references.values():
            self.fetched += reference.size
            self.largest_fetched = max(self.largest_fetched, reference.size)
        try:
            with lifted():
                return self.fetch(event)
        except ClockoutError as error:
            self.halt(error)

    def take_commands(self) -> list[Event]:
        commands, self._commands = self._commands, []
        return [*commands, self.closing] if self.closing else commands

    def _replay_decision(self, decision: RecordedDecision, batch: Sequence[Event]) -> None:
        for number, command in decision.commands.items():
            if "input" in command:
                decision.commands[number] = self.whole(command)
        self._recorded = recorded = Recorded(decision, self._changed_inputs)
        self.facts, self.trace = decision.event, decision.event.get("trace", self.trace)
        self.patches.begin(decision.event)
        self._run(batch, decision.event["now"])
        for command in decision.commands.values():
            if command["type"] == events.UPDATE_ACCEPTED and not self.closing:
                self.accept(command, decision.event["now"])
        if "limit" in decision.event:
            self._run_to_limit(decision.event["limit"])
        if recorded.remarks:
            self.patches.check_asked(sorted(id for name, id in recorded.remarks if name == PATCH))
        recorded.check_all_taken(f"{self.how_it_ended} instead" if self.closing else "did not issue it")
        if self.draws != decision.event.get("draws"):
            raise Mismatch(
                f"by event {decision.number} the code has drawn more or fewer random values or UUIDs than it did, so "
                "the later ones would change. Put a new draw behind workflow.patched, and one that fills a cache "
                "inside workflow.unguarded"
            )
        if not self.closing:
            recorded.check_signals_taken(self.mailbox.counts())
            self.patches.begin(None)
        del self.chunks[: None if decision.is_whole else decision.chunks]
        self._recorded, self.unfinished = None, None if decision.is_whole else decision.event

    def _run(self, batch: Sequence[Event], now: int) -> None:
        """The code runs after each event, so that a race is won by whichever side comes first in the history."""
        loop, numbered = self.loop, list(enumerate(batch, self.position + 1))
        if not self.start:
            loop.rules, self.key = engines.rules_of(batch[0]), batch[0]["key"]
            self.mailbox = self.mailbox if loop.rules.steps_through_events else FirstEnginesMailbox()
        reset = None  # The last stands for any before it.
        for number, event in numbered:
            if event["type"] == events.SIGNALED:
                self.mailbox.expect(Signal(number, event))
            elif event["type"] == events.RESET:  # Even what comes before it must not have the ids of dropped work.
                reset, self.key = event, event["key"]
            elif event["type"] == events.ITEMS_ENDED and event["seq"] in self.maps:
                self.maps[event["seq"]].ended.append(event)
            elif event["type"] == "DecisionTaskCompleted" and not event["commands"]:
                self.idle_decisions += 1
        if not loop.rules.steps_through_events:
            loop.now, self.event_number = now / 1000, self.position
        with loop:
            if reset:  # Before the code can speak to any of that work.
                self._begin_again(reset)
            for number, event in numbered:
                self.progress += 1
                if not self.closing and (event["type"] in events.WAKING or self.would_notice(event)):
                    self._step(number, event)
        self.position += len(batch)

    def _begin_again(self, reset: Event) -> None:
        for seq in reset["again"]:
            if seq in self._open:
                command = self._open[seq].again(self.key, events.time_of(reset) / 1000)
                details = reset.get("details", {}).get(str(seq))
                self.issue(command if details is None else command | {"details": details}, self._open[seq].callee)

    def _step(self, number: int, event: Event) -> None:
        loop, issued = self.loop, len(self._commands)
        if loop.rules.steps_through_events:
            loop.now, self.event_number = max(loop.now, events.time_of(event) / 1000), number
        self.mailbox.looked_for.clear()
        if number == self.facts.get("look_ahead_from"):
            self._handle_signals_ahead()
        if not self.closing:
            self._apply(number, event)
        self._finish_step(issued)

    def _handle_signals_ahead(self) -> None:
        """This step would complete the run, so the handlers first get the signals that are stored behind it."""
        handled = {handler.name for handler in self.handlers.of_signals()}
        for name in handled:
            while self.mailbox.is_ahead(name):
                self.mailbox.let_in(name)
        while handled and not self._is_over() and self.handlers.take_signal():
            self.loop.run_ready(self._is_over)

    def _finish_step(self, issued: int) -> None:
        self._run_ready()
        if self.loop.bugs.errors() and any(command["type"] in events.UNDOING for command in self._commands[issued:]):
            self.loop.bugs.raise_any_accident()

    def _run_ready(self) -> None:
        """The code goes as far as it can with each signal before a handler is given the next."""
        self.loop.run_ready(self._is_over)
        while not self._is_over() and (self.conditions.wake_one() or self.handlers.take_signal()):
            self.loop.run_ready(self._is_over)
        if self.fault:
            raise self.fault

    def _run_to_limit(self, why: str) -> None:
        with self.loop:
            self.main.end_at_limit(why)
            self._run_ready()

    def _is_over(self) -> bool:
        return self.closing is not None or self.fault is not None

    def _apply(self, number: int, event: Event) -> None:
        kind = event["type"]
        if kind in events.ENDINGS:
            self.maps.pop(event["seq"], None)
            if underway := self._open.pop(event["seq"], None):
                underway.end(self.whole(event))
        elif kind == "ChildWorkflowExecutionStarted":
            self._open[event["seq"]].start()
        elif kind == "WorkflowExecutionStarted":
            self.start, context = self.whole(event), contextvars.Context()
            integrations.tell(lambda it: context.run(it.entering_run, self))
            self.main.begin(self.start, context)
        elif kind == events.SIGNALED:
            self.mailbox.reach(Signal(number, event))
        elif kind == "WorkflowExecutionCancelRequested":
            self.main.cancel()

    def _on_ending(self) -> None:
        if self.loop.rules.tracks_signals:
            self.mailbox.shut_out(task for task in self.loop.tasks if task is not asyncio.current_task())

    def _on_end(self, outcome: Event | BaseException) -> None:
        if isinstance(outcome, BaseException):
            self.fault = self.fault or outcome
            return
        self.closing = self._changed_inputs.as_new(outcome)

    # What `clockout.workflow` and the loop ask for.

    def issue(self, command: Event, callee: Callee | None = None) -> Event:
        """Add a command to the decision, or on replay find it in the history. Returns it as recorded."""
        if self.loop.is_dropped:
            raise GeneratorExit
        self.refuse_if_reading()
        if self._is_over():
            raise Halt
        self.progress += 1
        try:
            if self._recorded is not None and not self._recorded.has_run_out:
                return self._recorded.take(command, callee)
            command = self._changed_inputs.as_new(command)
        except NonDeterminism as difference:
            line = lines.at_fault(self.loop)
            self.halt(Mismatch(f"{difference} (at {line})") if line else difference)
        if len(self._commands) > MAX_HISTORY:
            self.halt(
                InvalidInput(
                    f"one decision issued over {MAX_HISTORY:,} commands, more than a history holds. {SPLIT_IT}"
                )
            )
        self._commands.append(command)
        return command

    def refuse_if_reading(self) -> None:
        if self.handlers.reading:
            raise InvalidInput(f"{self.handlers.reading} may only read the run's state; to change it, use an update")

    def emit(self, chunk: bytes) -> None:
        self.refuse_if_reading()
        if self.loop.is_dropped or self._is_over():
            return
        self._bytes_emitted = len(chunk) + (self._bytes_emitted if self.chunks else 0)
        if self._bytes_emitted > MAX_STREAM:
            self.halt(InvalidInput(f"one decision emitted over {in_bytes(MAX_STREAM)}, more than a stream holds"))
        self.chunks.append(chunk)

    def count_item(self) -> None:
        self.items_handled += 1

    def next_seq(self) -> int:
        return self._seq + 1

    def begin(
        self, command: Event, on_end: Callable[[], None] | None = None, *, callee: Callee | None = None
    ) -> Underway:
        """Issue a command that a later event will end. The `callee` is a call's signature, or a map's items."""
        self.refuse_if_reading()
        self.loop.note_any_clean_up()
        self._seq += 1
        if bug := self.loop.bug_being_handled():
            command = {**command, AFTER_BUG: bug}
        underway = Underway(command, self.issue({**command, "seq": self._seq}, callee), self.loop.now, on_end)
        underway.callee = callee
        self._open[underway.seq] = underway
        self._has_waited |= underway.waits
        return underway

    def open_work(self) -> Iterable[Underway]:
        return self._open.values()

    def has_waited_work(self) -> bool:
        return self._has_waited and any(it.waits for it in self._open.values())

    def undo(self, underway: Underway) -> None:
        """Ask for it to be cancelled. Its ending is still heard if the code waits for that, or has its handle."""
        if underway.is_undone or underway.ending:
            return
        underway.is_undone, is_heard = True, underway.waits or underway.has_started
        if not is_heard:
            del self._open[underway.seq]
        if not (self.loop.is_dropped or self._is_over()):
            command = {"type": events.UNDOING[underway.command["type"]], "seq": underway.seq}
            self.issue(command | {"waits": True} if underway.waits else command)

    def start_timer(self, length: float, fire: Callable[[], None]) -> Callable[[], object]:
        if length == math.inf:
            return do_nothing
        underway = self.begin({"type": "TimerStarted", "seconds": seconds("a timer's length", length)}, fire)
        return lambda: self.undo(underway)

    async def look_for(self, name: str) -> None:
        """The code asks whether a signal is there, and it has come to none. One may be later in the batch, or in the
        backlog, for which this waits. If there is none and the run then closes, it is given a second look."""
        mailbox, looks_ahead = self.mailbox, self.loop.rules.looks_ahead

        def is_settled() -> bool:
            return mailbox.has_unread(name) or mailbox.is_ahead(name) or not self._is_in_backlog(name)

        if looks_ahead and not is_settled():
            mailbox.looking_for.append(name)
            try:
                await self.conditions.until(is_settled)
            finally:
                mailbox.looking_for.remove(name)
        if mailbox.has(name):
            return
        if mailbox.is_ahead(name) and (looks_ahead or self.event_number >= self.facts.get("look_ahead_from", math.inf)):
            mailbox.let_in(name)
        else:
            mailbox.looked_for.add(name)

    def _is_in_backlog(self, name: str) -> bool:
        """The store is asked once in a decision, which records the answer."""
        if self._recorded is None and name not in self._asked_about:
            self._asked_about.add(name)
            with lifted():
                if self.has_in_backlog(name):
                    self.facts.setdefault("backlog", []).append(name)
        return name in self.facts.get("backlog", ())

    def patched(self, id: str) -> bool:
        if (answer := self.patches.answers.get(id)) is not None:
            return answer
        decision = self.facts if self.is_replaying else None
        return self.patches.answer(id, is_marked=self.remark(PATCH, id), decision=decision)

    def has_remark(self, name: str, value: object) -> bool:
        """Whether the decision that is being replayed recorded this marker."""
        return self._recorded is not None and (name, value) in self._recorded.remarks

    def remark(self, name: str, value: object) -> bool:
        """Record a marker now, or on replay say whether it was."""
        if self.has_remark(name, value):
            return True
        if self.is_replaying:
            return False
        self.issue({"type": "MarkerRecorded", "name": name, "value": value})
        return True

    def record(self, name: str, effect: Callable[[Any], Any]) -> Any:
        """Call `effect(services)` inside the decision, and replay its result from then on.

        The decision may be lost after the effect, so the effect must be safe to repeat. The effect may be lost before
        the decision is stored, so each script that writes must be given a `new_proof()`.
        """
        value = None if self.is_replaying else effect(self.services)
        return copy_of(self.issue({"type": "MarkerRecorded", "name": name, "value": value})["value"])

    def new_proof(self) -> str:
        """An id for an effect's script to store with its writes. Without it in Redis, the decision is made again."""
        self.proofs.append(proof := new_id())
        return proof

    def report(self, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if self._is_over() or isinstance(error, Halt | Continue):
            return
        if self.loop.rules.notices_bugs and "handle" in context and error is not None:  # A bug in a callback.
            self.fault = error
        elif not self.is_replaying:
            log.error("run %s: %s", self.start.get("run_id"), context["message"], exc_info=error)


def current() -> Execution:
    loop = asyncio._get_running_loop()
    if not isinstance(loop, Loop) or not isinstance(loop.owner, Execution):
        raise InvalidInput(
            "this works only inside a running workflow. Start one with Client.start, or with clockout.testing"
        )
    return loop.owner
