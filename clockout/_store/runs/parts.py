"""Storing a decision in parts, so that no call is long however many commands it has.

Each part is a whole step in the history. If its decider dies, another replays the code and goes on from there.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

from clockout._core import events
from clockout._core.encoding import dumps
from clockout._core.events import CLOSINGS, Event
from clockout._core.ids import new_id
from clockout._core.limits import millis
from clockout._define.calls import Call
from clockout._store.runs import records
from clockout._store.runs.decisions import Answer, Closing, Command, Continuation, Decision
from clockout._store.scripting.script import WhenFull, script
from clockout._store.store import Store
from clockout._store.tasks.queue import new_task

_PART_COMMANDS = 100
_PART_SIGNALS = 1000
_PART_BYTES = 2**19  # A task's input travels twice: for the history, and for the task.
# What a decision may schedule while Redis is full.
_SMALL_COMMANDS = 20
_SMALL_BYTES = 2**16
_CANCELS = ("ActivityTaskCancelRequested", "RequestCancelExternalWorkflowExecutionInitiated")


@script("runs/stage_signals.lua", WhenFull.RUN)
def _stage_signals(*, stage: str, offset: int, signals: list[bytes]) -> None:
    """Add to the signals that a continuation's history will begin with, if `offset` of them are there."""


class Parts:
    """What is left to store of one decision."""

    def __init__(
        self,
        store: Store,
        first: Answer,
        commands: Sequence[Event],
        closing: Event | None,
        unread: list[Event],
        *,
        yields_to_signals: bool,
        describe_unread: Callable[[Sequence[Event]], str],
    ) -> None:
        """`first` has all that the parts share, and what only the first says."""
        self._store = store
        self._answer = first
        self._commands = deque(commands)
        self._closing = closing
        self._frees_room = closing is not None or any(command["type"] in _CANCELS for command in commands)
        self._yields_to_signals = yields_to_signals
        self._describe_unread = describe_unread
        self._sent: list[Command] = []
        self._staged = self._staged_bytes = 0
        self._unread = unread

    @cached_property
    def _stage(self) -> str:
        """The name under which a continuation's signals wait. Most decisions need none."""
        return new_id()

    def next_answer(self, decision: Decision) -> Answer:
        """The same again, until `advance`."""
        self._sent = self._sent or list(self._take_commands(decision))
        answer = self._answer._replace(token=decision.token, commands=self._sent)
        if self._commands:
            return answer._replace(has_more=True, will_end=self._closing is not None and not decision.is_shared)
        if self._closing is None:
            return answer
        late, _ = decision.events_from(answer.checked)
        self._unread += [events.carried(it) for it in late if it["type"] == "WorkflowExecutionSignaled"]
        self._answer = self._answer._replace(checked=answer.checked + len(late))
        return answer._replace(checked=self._answer.checked, **self._ending(self._closing))

    def advance(self) -> None:
        """The last answer has been committed."""
        self._sent, self._yields_to_signals = [], False
        self._answer = self._answer._replace(raises_engine=False)

    def is_large(self) -> bool:
        """Whether the last answer adds much to Redis, and can wait. A decision that ends or cancels must not."""
        if self._frees_room:
            return False
        adding = [command for command in self._sent if command.task or command.child]
        return len(adding) > _SMALL_COMMANDS or sum(len(command.attributes) for command in adding) > _SMALL_BYTES

    def _take_commands(self, decision: Decision) -> Iterator[Command]:
        """The first release knows nothing of parts."""
        count = size = 0
        while self._commands and (decision.is_shared or (count < _PART_COMMANDS and size < _PART_BYTES)):
            yield (command := _command(decision, self._commands.popleft()))
            count, size = count + 1, size + len(command.attributes)

    def _ending(self, closing: Event) -> dict[str, Any]:
        status = CLOSINGS[closing["type"]]
        if status == "continued":
            return {"continuation": self._continuation(closing["next"])}
        payload = dumps(closing["result" if status == "completed" else "error"])
        note = self._describe_unread(self._unread)
        return {"closing": Closing(status, payload, self._yields_to_signals, len(self._unread), note)}

    def _continuation(self, first: Event) -> Continuation:
        group: list[bytes] = []
        size = 0
        for signal in self._unread[self._staged :]:
            if len(group) >= _PART_SIGNALS or size >= _PART_BYTES:
                _stage_signals(self._store, stage=self._stage, offset=self._staged, signals=group)
                self._staged, self._staged_bytes = self._staged + len(group), self._staged_bytes + size
                group, size = [], 0
            group.append(records.attributes(signal))
            size += len(group[-1])
        return Continuation(
            first["key"], records.attributes(first), self._stage, self._staged, group, self._staged_bytes + size
        )


def _command(decision: Decision, event: Event) -> Command:
    recorded = event["type"], str(event.get("seq", 0)), records.attributes(event)
    match event["type"]:
        case "ActivityTaskScheduled":
            return Command(*recorded, task=new_task(event["task_id"], Call.load("activity", event)))
        case "TimerStarted":
            return Command(*recorded, timer_millis=millis(event["seconds"]))
        case "StartChildWorkflowExecutionInitiated":
            call, key = Call.load("workflow", event), events.derived_key(decision.key, event["seq"])
            return Command(*recorded, child=records.run_spec(call, event["run_id"], key, decision.run_id))
    return Command(*recorded)
