"""The decider's side of a run: claiming a decision and committing it, in one call."""

from collections.abc import Sequence
from typing import Any

from clockout._core.encoding import dumps
from clockout._core.events import Event, derived_key
from clockout._core.limits import millis
from clockout._define.options import RunOptions
from clockout._store.redis.connection import Argument, Link
from clockout._store.runs import records as runs
from clockout._store.tasks.claims import call_number
from clockout._store.tasks.queue import TaskSpec

Answer = Sequence[Argument]


class Decision:
    """A decision that this process holds. Its methods write the answer for each way that it can end."""

    def __init__(self, link: Link, token: str, reply: Sequence[Any]) -> None:
        id, key, name, now, length, self._offset, self._news = reply
        self._link = link
        self._token = token
        self.run_id: str = id.decode()
        self.key: str = key.decode()
        self.name: str = name.decode()
        self.now: int = now
        self.length: int = length
        self.has_begun: bool = self._offset > 0

    def events_from(self, position: int) -> list[Event]:
        """The claim brought the newest events. Only what other deciders handled meanwhile costs a round trip."""
        earlier = runs.events(self._link, self.run_id, position, self._offset)
        later = runs.events(self._link, self.run_id, self._offset + len(self._news), self.length)
        return earlier + runs.parse(self._news) + later

    def commit(self, commands: Sequence[Event], note: str) -> Answer:
        words: list[Argument] = [self.run_id, self._token, "commit", self.length, self.now, note]
        for command in commands:
            more = self._arguments(command)
            words += (command["type"], command.get("seq", 0), runs.attributes(command), len(more), *more)
        return words

    def stuck(self, note: str) -> Answer:
        return self.run_id, self._token, "stuck", note

    def deferred(self, note: str) -> Answer:
        return self.run_id, self._token, "deferred", note

    def handed_back(self) -> Answer:
        return self.run_id, self._token, "handed_back"

    def _arguments(self, command: Event) -> Sequence[Argument]:
        match command["type"]:
            case "ActivityTaskScheduled":
                spec = TaskSpec(command["name"], command["options"])
                return command["task_id"], spec.data(command["input"]), *spec.words
            case "TimerStarted":
                return (millis(command["seconds"]),)
            case "StartChildWorkflowExecutionInitiated":
                given, key = command["options"], derived_key(self.key, command["seq"])
                child = runs.run_spec(command["name"], given, command["input"], command["run_id"], key, self.run_id)
                return RunOptions.load(given).child_policy, *child
            case "WorkflowExecutionContinuedAsNew":
                return command["next"]["key"], *map(runs.attributes, [command["next"], *command["signals"]])
            case "WorkflowExecutionCompleted":
                return (dumps(command["result"]),)
            case "WorkflowExecutionFailed" | "WorkflowExecutionCanceled":
                return (dumps(command["error"]),)
        return ()


class DeciderSeat:
    """One decider's place in a worker. An `urgent` one goes on while the worker drains and while Redis is full."""

    def __init__(self, link: Link, incarnation: str, name: str, lists: Sequence[str], *, urgent: bool) -> None:
        self._link = link
        self._incarnation = incarnation
        self._name = name
        self._lists = list(lists)
        self._script, self._role = ("decide!", "shutdown") if urgent else ("decide", "app")
        self.is_open = True
        self.saw_empty = False
        # Whether the last answer certainly became history.
        self.committed = False

    def exchange(self, answer: Answer, want: bool, bell: str = "") -> Decision | None:
        number = call_number()
        state, fate, claimed = self._link.script(
            self._script, self._incarnation, self._name, number, int(want), self._role, ",".join(self._lists), bell,
            *answer,
        )  # fmt: skip
        self._lists.append(self._lists.pop(0))  # Decider lists have no order of priority, so they take turns.
        self.is_open, self.saw_empty, self.committed = state != 0, state == 1 and not claimed, fate == b"committed"
        return Decision(self._link, f"{self._incarnation}.{self._name}.{number}", claimed) if claimed else None
