"""Settling the tasks that a process has finished and claiming more, in one call."""

import enum
import logging
import math
import os
import time
from collections.abc import Callable, Sequence
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

from clockout._core.small_tools import pages_of
from clockout._redis.keys import FOR_JOBS
from clockout._redis.scripts.script import ScriptCall, WhenFull, script
from clockout._redis.store import Store
from clockout._redis.vocabulary import CALL_BYTES, Polling, rq_exc_string
from clockout._tasks.claims import Claim, Past, Setback, Settlement
from clockout._tasks.held_claims import MOST_TASKS, UNWATCHED, HeldClaims, call_number, in_calls
from clockout._values.encoding import loads
from clockout._values.sealing import Keyring

FEW_LISTS = 32  # As many as one claim looks at.

_SURVEY_GAP_PER_KEY = 50e-6  # Which keeps surveys to the same small share of Redis, however many lists there are.
_SURVEY_PART = 1000


class ListsWithWork:
    """Which of a poller's lists may have work, as their bells and a frequent survey tell.

    A list has work if it has a key that begins with one of `keys`.
    """

    def __init__(self, store: Store, *keys: str) -> None:
        self._store = store
        self._keys = keys
        self._names: set[str] = set()
        self._survey_at = -math.inf

    def __bool__(self) -> bool:
        return bool(self._names)

    def first(self, lists: Sequence[str], rung: str | None) -> list[str]:
        """The first few of them. `rung` is the bell that was heard, or "" if one may have rung unheard."""
        if rung == "" or time.monotonic() >= self._survey_at:
            parts = list(pages_of(lists, _SURVEY_PART))
            self._names = {name for key in self._keys for part in parts for name in self._survey(key, part)}
            self._survey_at = time.monotonic() + _SURVEY_GAP_PER_KEY * len(lists) * len(self._keys)
        if rung:
            self._names.add(rung.removeprefix(self._store.keys.task_bell).removesuffix(FOR_JOBS))
        return list(islice(filter(self._names.__contains__, lists), FEW_LISTS))

    def found_empty(self, lists: Sequence[str]) -> None:
        self._names.difference_update(lists)

    def _survey(self, key: str, lists: Sequence[str]) -> list[str]:
        """Redis counts the keys that exist, so only a group of which some do is asked about one by one."""
        groups = list(pages_of(lists, FEW_LISTS))
        counts = list(zip(groups, self._count(key, groups), strict=True))
        whole = [name for group, count in counts if count == len(group) for name in group]
        unsure = [name for group, count in counts if 0 < count < len(group) for name in group]
        found = zip(unsure, self._count(key, [[name] for name in unsure]), strict=True)
        return whole + [name for name, exists in found if exists]

    def _count(self, key: str, groups: Sequence[Sequence[str]]) -> list[int]:
        return self._store.batch([("EXISTS", *(key + name for name in group)) for group in groups])


log = logging.getLogger("clockout.worker")


_WORTH_A_WAIT = 100_000  # In microseconds. Waiting for a replica is cheap beside doing this much work again.


class PollerRole(enum.StrEnum):
    ONE_SLOT = "one slot"
    MANY_SLOTS = "many slots"  # It passes suspects on, to be run in smaller groups.
    SUSPECTS = "suspects"
    ORDERS = "orders"  # The supervisor's, which goes on while the worker drains.


class Takes(enum.StrEnum):
    ANY = "any"
    ANY_FOR_NOW = "for now"  # Its process is to be replaced, once it holds no session.
    OWN_SESSIONS = "own sessions"  # It is leaving.


class Why(enum.StrEnum):
    STALE = "stale"
    DELETED = "deleted"
    MISSING = "missing"
    HAS_DEPENDENTS = "has dependents"


class Successes(NamedTuple):
    """The settlements of one claim that are plain."""

    token: str
    task_list: str
    ids: list[str]
    results: list[bytes]


class TaskSettlement(NamedTuple):
    """All that a script needs of any other `Settlement` of a task."""

    id: str
    token: str
    task_list: str
    result: bytes | None
    details: bytes | None
    setback: Setback | None


class JobSettlement(NamedTuple):
    """With neither a `default_ttl` nor an `error`, the job is handed back."""

    id: str
    token: str
    task_list: str
    took: int
    details: bytes | None
    result: bytes | None
    default_ttl: int | None
    error: bytes | None
    # As RQ's tools show it.
    error_text: bytes | None


class Rejection(NamedTuple):
    id: str
    why: Why


class Span(NamedTuple):
    """The places of a batch among what was claimed, from 1."""

    first: int
    last: int


class Weight(NamedTuple):
    """A heavy task's place among what was claimed, from 1, and how many slots it fills."""

    place: int
    slots: int


class Polled(NamedTuple):
    polling: Polling
    # By Redis's wall clock, in microseconds.
    time: int
    # Of what was claimed. A job has the words of its hash in place of a record.
    ids: list[str]
    records: list[Any]
    pasts: list[Past]
    batches: list[Span]
    weights: list[Weight]
    rejected: list[Rejection]
    makes_room_on: str | None
    # How many it holds, and how many this call has given up.
    sessions: int
    sessions_lost: int


@script("settle_and_claim.lua", WhenFull.RUN, stores_values=True)
def _settle_and_claim(
    *,
    incarnation: str,
    poller: str,
    call_number: str,
    role: PollerRole,
    successes: list[Successes],
    settlements: list[TaskSettlement],
    jobs: list[JobSettlement],
    micros_worked: int,
    batched: int,
    want: int,
    running: int,
    task_lists: list[str],
    bell: str | None,
    process: str,
    most_sessions: int,
    takes: Takes,
) -> Polled:
    """Settle the tasks that a process has finished, and claim one for each of its free slots.

    The `bell` that woke the caller is rung again if work remains. This runs on a full Redis, which nothing else
    would drain.
    """


def assemble_script(store: Store) -> None:
    """Ahead of the first poll, which would otherwise spend tens of milliseconds on that."""
    store.assembled(_settle_and_claim)


_WARNINGS = {
    Why.STALE: (
        "task %s is no longer this worker's, so its outcome here was rejected; "
        "it timed out, or was recovered, or Redis lost its claim"
    ),
    Why.DELETED: "task %s was deleted or timed out while it ran, or Redis lost it, so its outcome is dropped",
    Why.MISSING: "dropped %.200r from a task list: there is no such job",
}


def _must_survive_a_failover(claimed: list[Claim]) -> bool:
    """If Redis forgot such a claim, a run could decide otherwise on a step that has begun, or a limit be exceeded."""
    return any(claim.run_id or claim.flow_options for claim in claimed)


_size_of = attrgetter("size")


def _of_job(it: Settlement) -> JobSettlement:
    error = loads(it.setback.error) if it.setback and it.setback.error else None
    text = error and rq_exc_string(error["traceback"] or f"{error['type']}: {error['message']}")
    stored = it.setback and it.setback.error
    return JobSettlement(it.id, it.token, it.task_list, it.took, it.details, it.result, it.default_ttl, stored, text)


def _claims_in(polled: Polled, token: str, keyring: Keyring) -> list[Claim]:
    """Each is for one slot, so a batch's are inside its first."""
    time = polled.time
    claims = [Claim(id, token, record, time, keyring) for id, record in zip(polled.ids, polled.records, strict=True)]
    for past in polled.pasts:
        claims[past.place - 1].add(past)
    for place, slots in polled.weights:
        claims[place - 1].slots = slots
    for first, last in reversed(polled.batches):
        claims[first - 1].batch = claims[first - 1 : last]
        for claim in claims[first:last] if polled.weights else ():
            claim.slots = claims[first - 1].slots
        del claims[first:last]
    return claims


class TaskPoller:
    """One process's way to its task lists, under a name that is unique in its worker. Only one thread may use it."""

    def __init__(
        self, store: Store, incarnation: str, name: str, role: PollerRole, held: HeldClaims = UNWATCHED
    ) -> None:
        self._store = store
        self._waiting_store = store.waiting_for_replica(True)
        # Whether the last claims had to reach a replica, as the next ones then probably must.
        self._expects_to_wait = False
        self._held = held
        self._incarnation = incarnation
        self._name = name
        self.role = role
        # Whether the worker could claim, at the last call.
        self.is_open = True
        # Whether that call showed the lists to have no more.
        self.saw_empty = False
        # Plain RQ jobs that it could not settle, because they have dependents.
        self.left_to_rq: list[str] = []
        # How many sessions it may hold, how many it held at the last call, and how many it has given up.
        self.most_sessions = 0
        self.sessions = self.sessions_lost = 0
        self.takes = Takes.ANY
        # The list whose heavy task it was waiting to have room for, at the last call.
        self.makes_room_on: str | None = None
        self._process = str(os.getpid())
        # The further slots that each heavy task fills, by its id and its token.
        self._weights: dict[tuple[str, str], int] = {}

    def further_slots(self, ended: Sequence[Settlement]) -> int:
        """Those that its heavy tasks fill, beyond one each."""
        weights = self._weights
        return sum(weights.values()) - sum(weights.get((it.id, it.token), 0) for it in ended) if weights else 0

    def give_up_sessions(self) -> None:
        """It calls as another process would."""
        self._process, self.takes = "none", Takes.OWN_SESSIONS
        self.settle([])

    def settle(self, settlements: list[Settlement]) -> None:
        self.settle_and_claim(settlements, 0, [])

    def let_go(self, claim: Claim) -> None:
        """For a claim that has been settled without this poller."""
        self._held.remove(claim.id, claim.token)
        self._weights.pop((claim.id, claim.token), None)

    def settle_and_claim(
        self,
        settlements: list[Settlement],
        want: int,
        lists: list[str],
        bell: str | None = None,
        running: int = 0,
        meanwhile: Callable[[], object] | None = None,
    ) -> list[Claim]:
        """`running` is how many of its slots are filled. `meanwhile` is called as Redis works."""
        self.left_to_rq = []
        if len(settlements) > MOST_TASKS or sum(map(_size_of, settlements)) > CALL_BYTES:
            *earlier, settlements = in_calls(settlements, _size_of)
            for group in earlier:
                self._call(group, 0, [], None, running, meanwhile)
                meanwhile = None
        return self._call(settlements, min(want, MOST_TASKS), lists, bell, running, meanwhile)

    def _call(
        self,
        settlements: list[Settlement],
        want: int,
        lists: list[str],
        bell: str | None,
        running: int,
        meanwhile: Callable[[], object] | None,
    ) -> list[Claim]:
        number, took, batched = call_number(), 0, 0
        successes: list[Successes] = []
        others: list[Any] = []
        jobs: list[JobSettlement] = []
        for it in settlements:
            if it.is_rq_job:
                jobs.append(_of_job(it))
                continue
            took, batched = took + it.took, batched + it.is_batched
            if self._weights and (further := self._weights.pop((it.id, it.token), 0)):
                # The autoscaler reckons in slots, so a heavy task counts as several.
                took, batched = took + further * it.took, batched - further * it.is_counted
            if not it.is_plain:
                others.append(it)
            elif successes and successes[-1].token == it.token and successes[-1].task_list == it.task_list:
                successes[-1].ids.append(it.id)
                successes[-1].results.append(it.result or b"")
            else:
                successes.append(Successes(it.token, it.task_list, [it.id], [it.result or b""]))
        call = _settle_and_claim.bind(
            incarnation=self._incarnation,
            poller=self._name,
            call_number=number,
            role=self.role,
            successes=successes,
            settlements=others,
            jobs=jobs,
            micros_worked=took,
            batched=batched,
            want=want,
            running=running,
            task_lists=lists,
            bell=bell,
            process=self._process,
            takes=self.takes,
            most_sessions=self.most_sessions,
        )
        held, token = self._held, f"{self._incarnation}.{self._name}.{number}"
        if want:
            held.expect(number)
        try:
            # A process that settles and wants no more is leaving, and its report will count these as finished.
            took += sum(it.took for it in jobs) if jobs else 0
            waits = took >= _WORTH_A_WAIT or (self._expects_to_wait if want else bool(settlements))
            polling, claimed = self._run(call, token, meanwhile, waits=waits)
            for task in claimed:
                if task.slots > 1:
                    self._weights[task.id, token] = task.slots - 1
                if task.batch:
                    held.add_batch([it.id for it in task.batch], token)
                else:
                    held.add(task.id, token)
        finally:  # If Redis has refused the call, a heartbeat finds these to be strays, and gives them back.
            for settlement in settlements:
                if settlement.id not in self.left_to_rq:
                    held.remove(settlement.id, settlement.token)
            if want:
                held.expect_nothing()
        self.is_open = polling is not Polling.CLOSED
        self.saw_empty = polling is Polling.OPEN and len(claimed) < want
        return claimed

    def _run(
        self, call: ScriptCall[Polled], token: str, meanwhile: Callable[[], object] | None, *, waits: bool
    ) -> tuple[Polling, list[Claim]]:
        """If the reply shows that it should have waited for a replica, the call is repeated, as if that was lost."""
        store = self._waiting_store if waits else self._store
        polled = store.run_and_meanwhile(call, meanwhile) if meanwhile else call.run(store)
        claimed, rejected = _claims_in(polled, token, store.keyring), polled.rejected
        if claimed:
            self._expects_to_wait = store.has_replicas and _must_survive_a_failover(claimed)
            if self._expects_to_wait and not waits:
                polled = call.run(self._waiting_store)
                claimed, rejected = _claims_in(polled, token, store.keyring), list({*rejected, *polled.rejected})
        if rejected:
            self._note_rejections(rejected)
        self.sessions, self.makes_room_on = polled.sessions, polled.makes_room_on
        self.sessions_lost += polled.sessions_lost
        return polled.polling, claimed

    def _note_rejections(self, rejected: list[Rejection]) -> None:
        for id, why in rejected:
            if why is Why.HAS_DEPENDENTS:
                self.left_to_rq.append(id)
            else:
                log.warning(_WARNINGS[why], id, extra={} if why is Why.MISSING else {"task_id": id})
