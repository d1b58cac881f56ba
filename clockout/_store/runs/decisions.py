"""The decider's side of a run: claiming a decision and committing it, in one call."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

from clockout._core.encoding import dumps
from clockout._core.events import CLOSINGS, Event, derived_key
from clockout._core.limits import millis
from clockout._define.calls import Call
from clockout._store.runs import records
from clockout._store.runs.records import RunSpec
from clockout._store.scripting.script import WhenFull, script
from clockout._store.store import Store
from clockout._store.tasks.claims import call_number
from clockout._store.tasks.queue import NewTask, new_task
from clockout._store.vocabulary import Polling


class Command(NamedTuple):
    """The event that records a command, and what it takes to carry that kind out."""

    type: str
    seq: str
    attributes: bytes
    task: NewTask | None = None
    child: RunSpec | None = None
    timer_millis: int | None = None


class Closing(NamedTuple):
    status: str
    # The result or the error.
    payload: bytes


class Continuation(NamedTuple):
    key: str
    first_event: bytes
    # Those that nobody has read.
    signals: list[bytes]


class Verb(enum.StrEnum):
    COMMIT = "commit"
    STUCK = "stuck"
    DEFER = "defer"
    HAND_BACK = "hand back"


class Answer(NamedTuple):
    run_id: str
    token: str
    verb: Verb
    note: str
    # How many events the decision saw, and when it began.
    seen: str
    began: str
    commands: list[Command]
    closing: Closing | None = None
    continuation: Continuation | None = None


class ClaimedDecision(NamedTuple):
    run_id: str
    key: str
    name: str
    now: int
    length: int
    # How many events earlier decisions have seen, and the first of those that follow.
    seen: int
    news: list[bytes]


class Decided(NamedTuple):
    polling: Polling
    # Whether the answer certainly became history.
    committed: bool
    claimed: ClaimedDecision | None


@script("runs/commit_and_claim.lua", WhenFull.REFUSE)
def _commit_and_claim(
    *,
    incarnation: str,
    poller: str,
    call_number: str,
    for_shutdown: bool,
    answer: Answer | None,
    want: bool,
    decider_lists: list[str],
    bell: str | None,
) -> Decided:
    """Commit a decision with all that it schedules, and claim the next one."""


class Decision:
    """A decision that this process holds. Its methods write the answer for each way that it can end."""

    def __init__(self, store: Store, token: str, claimed: ClaimedDecision) -> None:
        self._store = store
        self._token = token
        self._claimed = claimed
        self.run_id = claimed.run_id
        self.key = claimed.key
        self.name = claimed.name
        self.now = claimed.now
        self.length = claimed.length
        self.has_begun = claimed.seen > 0

    def events_from(self, position: int) -> list[Event]:
        """The claim brought the newest events. Only what other deciders handled meanwhile costs a round trip."""
        seen, news = self._claimed.seen, self._claimed.news
        earlier = records.read_events(self._store, self.run_id, position, seen)
        later = records.read_events(self._store, self.run_id, seen + len(news), self.length)
        return earlier + records.parse(news) + later

    def commit(self, commands: Sequence[Event], note: str) -> Answer:
        answer = self._answer(Verb.COMMIT, note)
        for command in commands:
            status = CLOSINGS.get(command["type"])
            if status is None:
                answer.commands.append(self._command(command))
            elif status == "continued":
                first, signals = command["next"], list(map(records.attributes, command["signals"]))
                return answer._replace(continuation=Continuation(first["key"], records.attributes(first), signals))
            else:
                payload = command["result" if status == "completed" else "error"]
                return answer._replace(closing=Closing(status, dumps(payload)))
        return answer

    def stuck(self, note: str) -> Answer:
        return self._answer(Verb.STUCK, note)

    def deferred(self, note: str) -> Answer:
        return self._answer(Verb.DEFER, note)

    def handed_back(self) -> Answer:
        return self._answer(Verb.HAND_BACK, "")

    def _answer(self, verb: Verb, note: str) -> Answer:
        return Answer(self.run_id, self._token, verb, note, str(self.length), str(self.now), [])

    def _command(self, event: Event) -> Command:
        recorded = event["type"], str(event.get("seq", 0)), records.attributes(event)
        match event["type"]:
            case "ActivityTaskScheduled":
                return Command(*recorded, task=new_task(event["task_id"], Call.load("activity", event)))
            case "TimerStarted":
                return Command(*recorded, timer_millis=millis(event["seconds"]))
            case "StartChildWorkflowExecutionInitiated":
                call, key = Call.load("workflow", event), derived_key(self.key, event["seq"])
                return Command(*recorded, child=records.run_spec(call, event["run_id"], key, self.run_id))
        return Command(*recorded)


class DecisionPoller:
    """One decider's way to its lists. The one `for_shutdown` goes on in a drain, and while Redis is full."""

    def __init__(self, store: Store, incarnation: str, name: str, lists: Sequence[str], *, for_shutdown: bool) -> None:
        self._store = store
        self._incarnation = incarnation
        self._name = name
        self._lists = list(lists)
        self._for_shutdown = for_shutdown
        self._script = _commit_and_claim.even_when_full if for_shutdown else _commit_and_claim
        self.is_open = True
        self.saw_empty = False
        self.committed = False

    def commit_and_claim(self, answer: Answer | None, want: bool, bell: str | None = None) -> Decision | None:
        number = call_number()
        polling, self.committed, claimed = self._script(
            self._store,
            incarnation=self._incarnation,
            poller=self._name,
            call_number=number,
            for_shutdown=self._for_shutdown,
            answer=answer,
            want=want,
            decider_lists=self._lists,
            bell=bell,
        )
        self._lists.append(self._lists.pop(0))  # Decider lists have no order of priority, so they take turns.
        self.is_open = polling is not Polling.CLOSED
        self.saw_empty = polling is Polling.OPEN and not claimed
        return Decision(self._store, f"{self._incarnation}.{self._name}.{number}", claimed) if claimed else None
