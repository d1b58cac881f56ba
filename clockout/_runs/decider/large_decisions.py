"""Turning a decision into what the commit script takes. A large decision goes in parts, so that no call is long.

Each part is a whole step in the history. If its decider dies, another replays the code and goes on from there.
"""

from collections import deque
from collections.abc import Mapping
from typing import Any

from clockout._app.calls import Call
from clockout._core.ids import new_id
from clockout._core.limits import LARGE, millis
from clockout._core.small_tools import cached_property
from clockout._redis.scripts.script import WhenFull, script
from clockout._redis.store import Store
from clockout._redis.vocabulary import MOST_CHUNKS
from clockout._runs import events, history, signals
from clockout._runs.decider import staging_items
from clockout._runs.decider.decisions import (
    Answer,
    Closing,
    Command,
    Continuation,
    Decision,
    NewSession,
    NextAttempt,
    OtherRun,
    UpdateStep,
    Verb,
)
from clockout._runs.events import CLOSINGS, Decided, Event
from clockout._runs.replay import digests
from clockout._runs.replay.execution import Execution
from clockout._tasks.enqueueing import new_task
from clockout._values.encoding import dumps, size_of
from clockout._vault import packing

_PART_COMMANDS = 100
_PART_SIGNALS = 1000
_PART_BYTES = 2**19  # A task's input travels twice: for the history, and for the task.
# What a decision may schedule while Redis is full.
_SMALL_COMMANDS = 20
_SMALL_BYTES = 2**16


@script("stage_signals.lua", WhenFull.RUN, stores_values=True)
def _stage_signals(*, stage: str, offset: int, signals: list[bytes]) -> None:
    """Add to the signals that a continuation's history will begin with, if `offset` of them are there."""


class Parts:
    """What is left to store of one decision."""

    def __init__(self, store: Store, run: Execution, decided: Decided, *, note: str, handlers: bytes | None) -> None:
        self.has_large_values = size_of([decided.commands, decided.closing]) > LARGE
        self.has_maps = bool(run.maps) and any(it["type"] == events.MAP for it in decided.commands)
        self._maps, self._store_for_items = run.maps, store
        self._new_values: list[str] = []
        self._store = store.noting_large_values(self._new_values.append) if self.has_large_values else store
        self._proofs, run.proofs = run.proofs, []
        self._decided = decided
        self._note = note and store.keyring.seal_note(note)
        self._handlers = handlers
        self._refusals = [UpdateStep(id, dumps(self._packed(answer))) for id, answer in decided.refusals.items()]
        self._leaves_news = bool(run.unfinished)
        self._keeps_digests = self.has_large_values and run.keeps_digests
        self._chunks = deque(decided.chunks)
        self._sent_chunks: list[bytes] = []
        self._yields_to_signals = decided.yields_to_signals
        self._unread = decided.unread
        self._wanted = signals.as_wanted(decided.wanted)
        # How many events have been searched for signals, and how many commands have been taken.
        self._checked: int = decided.facts["seen"]
        self._taken = 0
        self._sent: list[Command] = []
        self._staged = self._staged_bytes = 0
        # How much the last answer takes of what several answers may add up to in one call.
        self.share_of_call = 0.0

    @cached_property
    def _stage(self) -> str:
        """The name under which a continuation's signals wait. Most decisions need none."""
        return new_id()

    def next_answer(self, decision: Decision) -> Answer:
        """The next part. It is the same part again until `advance` is called."""
        decided, closing, continuation = self._decided, None, None
        # Its chunks go first, so that none comes after a chunk of a task that the code began later.
        if self._chunks and not self._sent_chunks:
            self._sent_chunks = self._take_chunks()
        self._sent = self._sent or ([] if self._chunks else self._take_commands(decision))
        has_more = bool(self._chunks) or self._taken < len(decided.commands)
        if decided.closing and not has_more:
            self._gather_late_signals(decision)
            if CLOSINGS[decided.closing["type"]] == "continued":
                continuation = self._continuation(decided.closing)
            else:
                closing = self._closing(decided.closing)
        size = sum([len(command.attributes) for command in self._sent]) + (len(closing.payload) if closing else 0)
        self.share_of_call = max(len(self._sent) / _SMALL_COMMANDS, size / _SMALL_BYTES)
        if continuation:
            self.share_of_call = 1
        elif self.has_large_values or self.has_maps or len(self._sent_chunks) > _SMALL_COMMANDS:
            self.share_of_call = max(self.share_of_call, 1)
        facts = decided.facts | {"chunks": len(self._sent_chunks)} if self._sent_chunks else decided.facts
        return Answer(
            decision.run_id,
            decision.token,
            Verb.REFUSE if decided.only_refuses else Verb.COMMIT,
            self._note,
            seen=str(decided.facts["seen"]),
            checked=self._checked,
            facts=dumps(facts)[1:-1],
            commands=self._sent,
            chunks=self._sent_chunks,
            new_values=self._new_values,
            proofs=self._proofs,
            is_stuck=decided.bug is not None,
            has_more=has_more,
            will_end=has_more and decided.closing is not None,
            leaves_news=self._leaves_news,
            has_messages=any(it.other or it.update for it in self._sent),
            refusals=self._refusals,
            leaves_updates=decided.is_ending,
            wanted=self._wanted,
            unread=decided.unread_count,
            handlers=self._handlers,
            closing=closing,
            continuation=continuation,
        )

    def advance(self) -> None:
        """The last answer has been committed."""
        self._sent, self._yields_to_signals, self._handlers, self._refusals = [], False, None, []
        self._sent_chunks, self._proofs = [], []
        self._new_values.clear()
        if self._decided.closing:  # It is too late to take any more.
            self._wanted = ""

    def is_large(self) -> bool:
        """Whether the last answer adds much to Redis, and can wait. A decision that ends or cancels must not."""
        if self.share_of_call <= 1:
            return False
        count = size = 0
        for command in self._sent:
            if command.task or command.child:
                count, size = count + 1, size + len(command.attributes)
        return (count > _SMALL_COMMANDS or size > _SMALL_BYTES) and not self._frees_room

    @cached_property
    def _frees_room(self) -> bool:
        return self._decided.closing is not None or any(
            it["type"] in events.REQUESTS_TO_STOP for it in self._decided.commands
        )

    def _packed(self, event: Mapping[str, Any]) -> Mapping[str, Any]:
        return packing.packed_event(self._store, event, frees_room=True)

    def _take_chunks(self) -> list[bytes]:
        part, size = list[bytes](), 0
        while self._chunks and len(part) < MOST_CHUNKS and size < _PART_BYTES:
            part.append(self._store.keyring.seal(self._chunks.popleft()))
            size += len(part[-1])
        return part

    def _take_commands(self, decision: Decision) -> list[Command]:
        commands, size = self._decided.commands, 0
        part: list[Command] = []
        while self._taken < len(commands) and len(part) < _PART_COMMANDS and size < _PART_BYTES:
            part.append(command := self._command(decision, commands[self._taken]))
            size += len(command.attributes) + (size_of(commands[self._taken]) if self.has_large_values else 0)
            self._taken += 1
        return part

    def _gather_late_signals(self, decision: Decision) -> None:
        if self._checked < decision.length:
            late = decision.events_from(self._checked)
            self._unread += [events.carried(it) for it in late if it["type"] == events.SIGNALED]
            self._checked += len(late)

    def _closing(self, event: Event) -> Closing:
        status = CLOSINGS[event["type"]]
        payload = dumps(self._packed(event)["result" if status == "completed" else "error"])
        note = events.closing_note(self._decided)
        children = dumps(ended[: events.MOST_NAMES]) if (ended := self._decided.ended_children) else None
        return Closing(status, payload, self._yields_to_signals, len(self._unread), note, children)

    def _continuation(self, closing: Event) -> Continuation:
        first, keyring = self._packed(closing["next"]), self._store.keyring
        retry = None
        if error := closing.get("error"):
            in_words = f", as attempt {first['attempt']}, after {error['type']}: {error['message']}"
            retry = NextAttempt(
                first["attempt"],
                millis(closing["delay"]),
                dumps(keyring.seal_error(error)),
                keyring.seal_note(in_words),
            )
        group: list[bytes] = []
        size = 0
        rest = self._unread[self._staged :]
        is_one_call = len(rest) <= 2 * _PART_SIGNALS and len(dumps(rest)) <= 8 * _PART_BYTES
        for signal in rest:
            if not is_one_call and (len(group) >= _PART_SIGNALS or size >= _PART_BYTES):
                _stage_signals(self._store, stage=self._stage, offset=self._staged, signals=group)
                self._staged, self._staged_bytes = self._staged + len(group), self._staged_bytes + size
                group, size = [], 0
            group.append(history.attributes(self._packed(signal)))
            size += len(group[-1])
        updates = [it["update_id"] for it in self._unread if "update_id" in it]
        staged = self._stage, self._staged, self._staged_bytes
        return Continuation(first["key"], history.attributes(first), *staged, group, updates, retry)

    def _command(self, decision: Decision, event: Event) -> Command:
        store, frees_room = self._store, self.has_large_values and self._frees_room
        stored: Mapping[str, Any] = event
        if self.has_large_values or store.keyring.seals or "error" in event:
            stored = self._packed(digests.abridged(event) if self._keeps_digests else event)
        recorded = event["type"], str(event.get("seq", 0)), history.attributes(stored)
        match event["type"]:
            case "ActivityTaskScheduled":
                task = new_task(store, event["task_id"], Call.load("activity", event), frees_room=frees_room)
                return Command(*recorded, task=task, details=dumps(stored["details"]) if "details" in event else None)
            case events.MAP:
                items = self._maps[event["seq"]]
                new = staging_items.stage(self._store_for_items, event, items, frees_room=self._frees_room)
                return Command(*recorded, map=new)
            case events.SESSION:
                session = NewSession(
                    event["session_id"], event["name"], millis(event["seconds"]), event["depth"], event["slots"]
                )
                return Command(*recorded, session=session)
            case "TimerStarted":
                return Command(*recorded, timer_millis=millis(event["seconds"]))
            case events.START_CHILD:
                call, key = Call.load("workflow", event), events.derived_key(decision.key, event["seq"])
                child = history.run_spec(store, call, event["run_id"], key, decision.run_id, frees_room=frees_room)
                return Command(*recorded, child=child, is_heard="tells_start" in event)
            case events.SIGNAL_OTHER | events.CANCEL_OTHER:
                id, message = events.addressed(event)
                signal = signals.stored(store, message, frees_room=frees_room) if message else None
                return Command(*recorded, other=OtherRun(id, "is_child" in event, signal))
            case events.UPDATE_ACCEPTED:
                return Command(*recorded, update=UpdateStep(event["update_id"], None))
            case events.UPDATE_COMPLETED:
                return Command(*recorded, update=UpdateStep(event["update_id"], dumps(events.outcome_in(stored))))
        return Command(*recorded, is_heard="waits" in event)
