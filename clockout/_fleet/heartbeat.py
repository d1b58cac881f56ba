"""A worker's heartbeat, which renews its lease and does the fleet's upkeep.

Each heartbeat reviews only a few of the worker's claims and lists, so that its cost is flat.
"""

import enum
import math
import time
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

from clockout._core.limits import millis
from clockout._core.reasons import StopReason
from clockout._core.small_tools import pages_of
from clockout._fleet.membership import Identity
from clockout._redis.fields import Upset
from clockout._redis.scripts.script import WhenFull, script
from clockout._redis.store import Store
from clockout._tasks.held_claims import Booked, HeldClaims, call_number, not_held
from clockout._values.encoding import dumps

OUTAGE_GAP = 2.0  # For `upkeep` by a process that has no lease of its own to go by.
LISTS_IN_A_REVIEW = 250
FIRST_CLAIMS = "0"
# In milliseconds.
_HURRIED_GAP = 20
_GAP_WHILE_REVOKING = 100
_RECORD_KEPT = 3600  # The seconds for which Redis keeps the record of a worker that it took for dead.


class Standing(enum.StrEnum):
    MEMBER = "member"
    GONE = "gone"  # It was taken for dead, or Redis lost its data, and it must join again.
    UNLISTED = "unlisted"  # Only its record for RQ is gone, which expires in a long outage. Joining writes it again.
    DISPLACED = "displaced"  # Another worker has its name.


class Revocation(NamedTuple):
    """An attempt that should stop."""

    id: str
    token: str
    reason: StopReason


class StackRequest(NamedTuple):
    """Somebody wants to know where an attempt's code is."""

    nonce: str
    id: str
    token: str


class Death(NamedTuple):
    """A worker whose lease ended, and how many of its tasks went back to their lists."""

    name: str
    host: str
    tasks: int


class LastUpset(NamedTuple):
    kind: Upset
    # When a sign of it was last seen, and when the fleet's log was told of it.
    time: int
    logged: int


class Review(NamedTuple):
    """The part of a worker's claims and lists that one heartbeat looks over."""

    claims_cursor: str
    task_lists: list[str]
    # Whether blocked tasks that will soon need this worker count as `has_tasks`.
    awaits_blocked: bool = False


class Beat(NamedTuple):
    """What a heartbeat learned."""

    standing: Standing
    # The milliseconds until a timer for which this worker should come back.
    next_timer: int | None
    # Whether some worker's lease has ended, and its tasks are not yet back on their lists.
    is_recovering: bool
    is_quiet: bool
    # Its order, if a shutdown has chosen it.
    is_ordered: bool
    has_order_waiting: bool
    must_retire: bool
    order_timeout: float | None
    # What waits on the task lists that were reviewed, and on its decider lists.
    has_tasks: bool
    has_suspects: bool
    has_decisions: bool
    # What it holds.
    is_running: bool
    is_deciding: bool
    revocations: list[Revocation]
    # How many of those, from the first, are notices, which come again until a heartbeat says that they were heard.
    notices: int
    # The workers that this heartbeat recovered.
    deaths: list[Death]
    # Where the next review goes on, and whether this one left tasks to release or entries to prune.
    claims_cursor: str
    has_upkeep_left: bool
    # How many tasks of the reviewed lists are blocked or paused, if the review `awaits_blocked`.
    blocked: int = 0
    stack_requests: list[StackRequest] = []  # noqa: RUF012
    # The claims that the review came past, and how many strays this heartbeat gave back.
    booked: list[Booked] = []  # noqa: RUF012
    strays: int = 0
    # Whether Redis has lost this worker's last heartbeat, and so perhaps more of its record.
    was_forgotten: bool = False
    upset: LastUpset | None = None
    # The notices of _redis/lua/lib/bad_endings.lua that are this worker's to report.
    bad_endings: list[bytes] = []  # noqa: RUF012
    has_unwanted_blobs: bool = False

    @property
    def is_review(self) -> bool:
        return bool(self.claims_cursor)


@script("beat.lua", WhenFull.RUN, stores_values=True)
def send_beat(
    *,
    incarnation: str,
    call_number: str,
    acknowledged: str | None,
    not_held: list[Booked],
    outage_gap: int,
    is_draining: bool,
    notice_left: int | None,
    periodic: bytes,
    periodic_count: int,
    decider_lists: list[str],
    review: Review | None,
    heard: list[str],
    blob_store: str | None,
) -> Beat:
    """Renew a worker's lease, do the fleet's upkeep, and tell the worker what it needs to know.

    `acknowledged` is the `call_number` of its last heartbeat that Redis stored.
    """


@script("upkeep.lua", WhenFull.RUN)
def _upkeep(*, outage_gap: int) -> None:
    """The fleet's upkeep alone, for a client that waits on what may be the last worker."""


def upkeep(store: Store, outage_gap: float) -> None:
    _upkeep(store, outage_gap=millis(outage_gap))


class Rounds:
    """Sends a worker's heartbeats, and remembers which claims and lists the next is to review.

    A heartbeat that comes early, for a timer, reviews nothing.
    """

    def __init__(self, store: Store, identity: Identity, interval: float, *, awaits_blocked: bool = False) -> None:
        self._store = store
        self._identity = identity
        self._blob_store = store.values.blob_url.id if store.values.blob_url else None
        self._interval = interval
        self._awaits_blocked = awaits_blocked
        self._parts = deque(list(pages_of(identity.task_lists, LISTS_IN_A_REVIEW)) or [[]])
        self._claims_cursor = FIRST_CLAIMS
        self._heard: list[str] = []
        self._not_held: list[Booked] = []
        self._upset: LastUpset | None = None
        self._acknowledged: tuple[str | None, float] = None, 0
        self._review_at = -math.inf
        # How many more parts of its lists, and ends of its claims, are to be reached without a pause.
        self._hurried_parts, self._hurried_ends = len(self._parts), 0
        self._was_rung = False
        # When each of the latest reviews began, as long as they have found nothing waiting.
        self._found_empty: deque[float] = deque(maxlen=len(self._parts))
        # Since when all its lists have been seen to be empty, if they have.
        self.lists_empty_since: float | None = None

    @property
    def acknowledged(self) -> str | None:
        """The number of its last heartbeat, if Redis must still have that."""
        number, time_of_it = self._acknowledged
        return number if time.monotonic() - time_of_it < _RECORD_KEPT else None

    def review_next(self, *, was_rung: bool = False) -> None:
        """If the worker's own bell rang and there is no notice of why, everything is reviewed."""
        self._review_at = -math.inf
        self._was_rung |= was_rung

    def beat(
        self, outage_gap: float, draining: bool, periodic: Mapping[str, float], notice_left: float | None = None
    ) -> Beat:
        """`periodic` maps the periodic tasks that are running to the seconds they have run."""
        began, number = time.monotonic(), call_number()
        review = Review(self._claims_cursor, self._parts[0], self._awaits_blocked) if began >= self._review_at else None
        beat = send_beat(
            self._store,
            incarnation=self._identity.incarnation,
            call_number=number,
            acknowledged=self.acknowledged,
            not_held=self._not_held,
            outage_gap=millis(outage_gap),
            is_draining=draining,
            notice_left=None if notice_left is None else millis(notice_left),
            periodic=dumps(periodic),
            periodic_count=len(periodic),
            decider_lists=self._identity.polled_decider_lists,
            review=review,
            heard=self._heard,
            blob_store=self._blob_store,
        )
        self._heard = [f"{it.id}:{it.token}" for it in beat.revocations[: beat.notices]]
        self._not_held = []
        self._acknowledged = None if beat.standing is Standing.GONE else number, began
        if beat.upset != self._upset:  # Strays and lost bells are likely, so everything is reviewed without a pause.
            self._upset, self._review_at = beat.upset, began
            self._hurried_parts, self._hurried_ends = len(self._parts), 2
        if beat.standing is not Standing.MEMBER:
            return beat
        if review is None:
            return _coming_back_within(beat, millis(self._review_at - began))
        if self._was_rung and not beat.notices:
            self._hurried_parts = len(self._parts)
            self._hurried_ends = 1 if self._claims_cursor == FIRST_CLAIMS else 2
        self._was_rung = False
        self._note_backlog(beat, began)
        self._move_on(beat)
        if self._hurried_parts or self._hurried_ends:
            return _coming_back_within(beat, _HURRIED_GAP)
        # A child may miss some of a flood of revocations, so the rest of its claims must not be long in coming.
        if beat.revocations and self._claims_cursor != FIRST_CLAIMS:
            self._review_at = began + _GAP_WHILE_REVOKING / 1000
            return _coming_back_within(beat, _GAP_WHILE_REVOKING)
        self._review_at = began + 0.9 * self._interval
        return beat

    def compare(self, beat: Beat, held: Mapping[str, HeldClaims]) -> None:
        """Have the next heartbeat give back any of the claims that this one listed, and that no poller holds."""
        self._not_held = not_held(beat.booked, held)

    def _note_backlog(self, beat: Beat, began: float) -> None:
        if beat.has_tasks or beat.has_suspects or beat.has_upkeep_left:
            self._found_empty.clear()
        else:
            self._found_empty.append(began)
        self.lists_empty_since = self._found_empty[0] if len(self._found_empty) == len(self._parts) else None

    def _move_on(self, beat: Beat) -> None:
        self._claims_cursor = beat.claims_cursor
        if self._claims_cursor == FIRST_CLAIMS:
            self._hurried_ends = max(self._hurried_ends - 1, 0)
        self._parts.rotate(-1)
        self._hurried_parts = len(self._parts) if beat.has_upkeep_left else max(self._hurried_parts - 1, 0)


def _coming_back_within(beat: Beat, gap: int) -> Beat:
    return beat._replace(next_timer=gap if beat.next_timer is None else min(beat.next_timer, gap))
