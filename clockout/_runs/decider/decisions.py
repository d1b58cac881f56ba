"""The decider's side of a run: answering some decisions and claiming the next, in one call."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

from clockout._core.errors import OutOfReach
from clockout._redis.scripts.script import WhenFull, script
from clockout._redis.store import Store
from clockout._redis.vocabulary import Polling
from clockout._runs import history, signals
from clockout._runs.events import Event
from clockout._runs.history import RunSpec
from clockout._runs.signals import Signal, has_decider
from clockout._tasks import builds
from clockout._tasks.enqueueing import NewTask, TaskSpec
from clockout._tasks.held_claims import UNWATCHED, HeldClaims, call_number

WAITING_FOR_ROOM = "waiting for room in Redis, to schedule its next steps"


class OtherRun(NamedTuple):
    """A run that is to be sent the signal; or without one, to be cancelled."""

    id: str
    is_child: bool
    signal: Signal | None


class UpdateStep(NamedTuple):
    """An update that has been given the answer; or without one, that has been accepted."""

    id: str
    answer: bytes | None


class NewMap(NamedTuple):
    # The name under which its items wait, and how many do. Any others had ended before a reset.
    stage: str
    staged: int
    completed: int
    failed: int
    spec: TaskSpec
    concurrency: int
    keeps_failures: bool
    waits: bool


class NewSession(NamedTuple):
    id: str
    task_list: str
    # In milliseconds.
    idle_timeout: int
    depth: int
    slots: int


class Command(NamedTuple):
    """The event that records a command, and what it takes to carry that kind out."""

    type: str
    seq: str
    attributes: bytes
    task: NewTask | None = None
    child: RunSpec | None = None
    map: NewMap | None = None
    session: NewSession | None = None
    timer_millis: int | None = None
    # Whether the code waits to hear that this child has started, or how what it cancels really ends.
    is_heard: bool = False
    other: OtherRun | None = None
    update: UpdateStep | None = None
    # The heartbeat's details from which a task goes on, after a reset.
    details: bytes | None = None


class Closing(NamedTuple):
    status: str
    # The result or the error.
    payload: bytes
    # Whether the close is void, the first time, if a signal has come that the decision did not see.
    yields_to_signals: bool
    unread_signals: int
    note: str | None
    # The ids of some of the children that it terminates, as JSON.
    ended_children: bytes | None


class NextAttempt(NamedTuple):
    attempt: int
    # In milliseconds.
    delay: int
    error: bytes
    # For the end of the run's note.
    in_words: str


class Continuation(NamedTuple):
    key: str
    first_event: bytes
    # The signals that nobody has read: how many wait under the name `stage`, their size, and the rest.
    stage: str
    staged: int
    staged_bytes: int
    signals: list[bytes]
    # The ids of the updates among them, which a reset has carried over.
    updates: list[str]
    retry: NextAttempt | None


class Verb(enum.StrEnum):
    COMMIT = "commit"
    REFUSE = "refuse"  # It has nothing but refusals of updates.
    STUCK = "stuck"
    DEFER = "defer"  # To a decider that meets the answer's requirement.
    WAIT_FOR_ROOM = "wait for room"
    HAND_BACK = "hand back"


class Answer(NamedTuple):
    """What a decider sends back for a decision that it has claimed."""

    run_id: str
    token: str
    verb: Verb
    note: str
    requirement: str = ""
    # If this build cannot go on with the run: a requirement that shuts it out, with those that failed before.
    unfit: str | None = None
    # The rest is for a commit. How many events the code saw, and how many the decider has searched for signals.
    seen: str = ""
    checked: int = 0
    # Attributes for its `DecisionTaskCompleted`.
    facts: bytes = b""
    commands: list[Command] = []  # noqa: RUF012
    chunks: list[bytes] = []  # noqa: RUF012
    # The ids of the large values that were written for it.
    new_values: list[str] = []  # noqa: RUF012
    # What its effects left in Redis. See `Execution.new_proof`.
    proofs: list[str] = []  # noqa: RUF012
    is_stuck: bool = False
    # Whether further parts follow, and whether the last of them ends the history.
    has_more: bool = False
    will_end: bool = False
    # Whether there may be events that call for another decision, which nobody has noted.
    leaves_news: bool = False
    # Whether any command signals another run or accepts an update.
    has_messages: bool = False
    refusals: list[UpdateStep] = []  # noqa: RUF012
    # Whether the code is ending, and takes no more.
    leaves_updates: bool = False
    # The signals that its code would take, as `Run.wanted` has them, and how many it has left unread.
    wanted: str = ""
    unread: int = 0
    # These replace the run's own.
    handlers: bytes | None = None
    closing: Closing | None = None
    continuation: Continuation | None = None


class Fate(enum.StrEnum):
    """What Redis did with an `Answer`."""

    COMMITTED = "committed"
    # After these two, the next claim is of the same decision, if the worker may still claim.
    PART_COMMITTED = "part committed"
    OUTRUN = "outrun"  # More events came than one call can search for signals.
    VOID = "void"


class ClaimedDecision(NamedTuple):
    run_id: str
    token: str
    key: str
    name: str
    now: int
    length: int
    # How many events earlier decisions have seen, and the first of those that follow.
    seen: int
    news: list[bytes]
    updates: list[bytes]
    # When this worker's build was first seen, and what the run required when it was last deferred.
    build_since: int
    requirement: str | None
    unfit: str | None
    has_backlog: bool


class CommitReply(NamedTuple):
    polling: Polling
    # One for each answer; or none at all, if the call was a repeat.
    fates: list[Fate]
    claimed: list[ClaimedDecision]
    has_queries: bool
    has_sessions: bool


@script("commit_and_claim.lua", WhenFull.REFUSE, stores_values=True)
def _commit_and_claim(
    *,
    incarnation: str,
    poller: str,
    call_number: str,
    for_shutdown: bool,
    answers: list[Answer],
    want: int,
    decider_lists: list[str],
    bell: str | None,
) -> CommitReply:
    """Commit decisions, or parts of them, with all that they schedule; and claim the next."""


@script("free_neighbours.lua", WhenFull.RUN)
def free_neighbours(*, incarnation: str, poller: str, run_id: str) -> None:
    """Take back the other decisions of a poller that is held up in this run's code."""


@script("hasten.lua", WhenFull.RUN)
def hasten() -> None:
    """Have the decisions that are stuck, or that a live worker may now take, tried again at once."""


class Decision:
    """A decision that this process holds."""

    def __init__(self, store: Store, claimed: ClaimedDecision) -> None:
        self._store = store
        self._claimed = claimed
        self.token = claimed.token
        self.run_id = claimed.run_id
        self.key = claimed.key
        self.name = claimed.name
        self.now = claimed.now
        self.length = claimed.length
        self.seen = claimed.seen
        self.has_begun = claimed.seen > 0
        self.build_since = claimed.build_since
        self.requirement = claimed.requirement
        self.unfit = claimed.unfit

    @property
    def later_build(self) -> str:
        """The requirement that only a build later than this worker's meets."""
        return builds.requires_build_since(self.name, self.build_since + 1)

    @property
    def updates(self) -> list[Event]:
        """Their values are still packed, as are those of `events_from`."""
        return history.parse(self._claimed.updates) if self._claimed.updates else []

    def events_from(self, position: int) -> list[Event]:
        return history.parse(self.stored_from(position))

    def stored_from(self, position: int) -> list[bytes]:
        """The claim brought the newest, so only others cost a round trip."""
        store, id, seen, news = self._store, self.run_id, self._claimed.seen, self._claimed.news
        if position == seen and seen + len(news) == self.length:
            return news
        stored = history.read_stored(store, id, position, seen) + news[max(position - seen, 0) :]
        return stored + history.read_stored(store, id, max(position, seen + len(news)), self.length)

    def answer(self, verb: Verb, note: str = "") -> Answer:
        return Answer(self.run_id, self.token, verb, self._store.keyring.seal_note(note))

    def deferred(self, note: str, requirement: str) -> Answer:
        return self.answer(Verb.DEFER, note)._replace(requirement=requirement)

    def out_of_reach(self, error: OutOfReach) -> Answer:
        return self.deferred(f"waiting for a worker that can reach its values, since {error}", error.ability)

    def has_in_backlog(self, name: str) -> bool:
        """Whether a signal of this name waits outside the history."""
        return self._claimed.has_backlog and signals.has_in_backlog(self._store, self.run_id, name)

    def has_decider(self, requirement: str) -> bool:
        return has_decider(self._store, run_id=self.run_id, requirement=requirement)


class DecisionPoller:
    """Claims decisions from some decider lists. A poller that is `for_shutdown` goes on while its worker drains."""

    def __init__(
        self,
        store: Store,
        incarnation: str,
        name: str,
        lists: Sequence[str],
        *,
        for_shutdown: bool,
        held: HeldClaims = UNWATCHED,
    ) -> None:
        self._store = store
        self._held = held
        self.incarnation = incarnation
        self._name = name
        self.lists = list(lists)
        self.for_shutdown = for_shutdown
        self.is_open = True
        self.saw_empty = False
        # Whether the last call saw a query waiting.
        self.has_queries = False
        # Whether the worker holds any session. It decides those runs even when it takes no other work.
        self.has_sessions = False

    def commit_and_claim(
        self, answers: list[Answer], want: int, bell: str | None = None, *, is_large: bool = False
    ) -> tuple[list[Fate], list[Decision]]:
        """A full Redis takes any answers but large ones, since only runs that go on can end and free their memory."""
        if is_large and not self.for_shutdown:
            commit, store = _commit_and_claim, self._store.not_waiting_for_room()
        else:
            commit, store = _commit_and_claim.even_when_full, self._store
        self._held.expect(number := call_number())
        polling, fates, claimed, self.has_queries, self.has_sessions = commit(
            store,
            incarnation=self.incarnation,
            poller=self._name,
            call_number=number,
            for_shutdown=self.for_shutdown,
            answers=answers,
            want=want,
            decider_lists=self.lists,
            bell=bell,
        )
        self._held.remove_all()  # Each call answers all that the last one claimed.
        for it in claimed:
            self._held.add(it.run_id, it.token)
        self._held.expect_nothing()
        self.lists.append(self.lists.pop(0))  # Decider lists have no order of priority, so they take turns.
        self.is_open = polling is not Polling.CLOSED
        self.saw_empty = polling is Polling.OPEN and not claimed
        return fates or [Fate.VOID] * len(answers), [Decision(self._store, it) for it in claimed]

    def let_go(self) -> None:
        """Forget the decisions that this poller will never answer. A heartbeat then gives them back."""
        self._held.remove_all()
        self._held.expect_nothing()
