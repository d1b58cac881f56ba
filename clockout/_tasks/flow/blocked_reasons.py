"""What flow control holds up, and why: for some tasks, and for a whole list."""

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from clockout._core.models import TaskInfo
from clockout._core.small_tools import pages_of
from clockout._core.text import counted, span
from clockout._redis.scripts.script import WhenFull, script
from clockout._redis.store import Store

_PAGE = 200
_LANES_SURVEYED = 100
_LANES_THAT_STAND_FOR_THE_REST = 20
_REASONS_SHOWN = 5


class HoldUp(NamedTuple):
    """A gate that is closed, a batch that gathers, or a key whose first task has not ended.

    Its times are milliseconds, and only a rate has a `per`.
    """

    gate: str
    activity: str
    key: str
    most: int
    per: int | None
    retry_after: int | None
    waiting: int
    gathers_for: int | None
    # The first task of the key, and how often that has failed.
    ahead: str | None
    failures_ahead: int

    @property
    def cause(self) -> str:
        if self.ahead:
            failed = f", which has failed {counted(self.failures_ahead, 'time')}" if self.failures_ahead else ""
            return f"order for {self.key}, behind task {self.ahead}{failed}"
        if self.gathers_for:
            return f"a batch of {self.most:,} that is not yet full ({span(self.gathers_for / 1000)} more)"
        if self.retry_after:
            return f"a RetryAfter for {self.key} ({span(self.retry_after / 1000)} more)"
        if self.per is None:
            return f"limit {self.most:,} for {self.key}"
        per = f"{self.per / 1000:g}s" if self.per <= 600_000 else span(self.per / 1000)
        return f"rate {self.most:,} per {per} for {self.key}"

    def __str__(self) -> str:
        return f"{self.cause}, {self.waiting:,} waiting"


class Standing(NamedTuple):
    # The unique task that a run's own stands for. The rest is then of that one.
    follows: str | None
    is_paused: bool
    hold_up: HoldUp | None


class Room(NamedTuple):
    gate: str
    tasks: int


class ReadyLane(NamedTuple):
    size: int
    batch_size: int
    slots: int
    session: str | None
    rooms: list[Room]
    # If its gate has closed since it was last looked at.
    hold_up: HoldUp | None
    queued_at: int
    ready_since: int


class Surveyed(NamedTuple):
    waiting: int
    blocked: int
    lanes: list[ReadyLane]
    hold_ups: list[HoldUp]
    # The tasks of sessions that are ready; and how many of those sessions no worker holds yet.
    in_sessions: int
    new_sessions: int


class ListFlow(NamedTuple):
    """The tasks in a list's lanes. Of the `queued`, the gates would let about `startable` start together.

    A batch counts as one among those, and its other tasks are `batched`. A session counts as one until a worker holds
    it, and then as none, since no other worker could take its tasks.
    """

    queued: int = 0
    startable: int = 0
    blocked: int = 0
    reasons: Sequence[str] = ()
    # When the one that has waited longest for a slot began to, in seconds since the epoch.
    waiting_since: float | None = None
    # How many of the startable have others behind them that their gates would not let start yet.
    room: int = 0
    # The longest `RetryAfter` among the reasons, in seconds.
    held_for: float = 0
    batched: int = 0
    # The further slots that the heavy ones among the startable would fill.
    extra_slots: int = 0


@script("explain.lua", WhenFull.ONLY_READS)
def _explain(*, ids: list[str]) -> list[Standing]:
    """For each of these tasks."""


@script("survey.lua", WhenFull.ONLY_READS)
def _survey(*, task_list: str, most_lanes: int, most_reasons: int) -> Surveyed:
    """A list's first ready lanes, and the gates at which most of its tasks are blocked."""


def explained(store: Store, tasks: Sequence[TaskInfo]) -> list[TaskInfo]:
    """The same tasks, of which those that are blocked say by what."""
    ids = [task.id for task in tasks if task.status == "queued"]
    pages = pages_of(ids, _PAGE)
    standings = dict(zip(ids, (it for page in pages for it in _explain(store, ids=page)), strict=True))
    return [_with_standing(store, task, standings[task.id]) if task.id in standings else task for task in tasks]


def _with_standing(store: Store, task: TaskInfo, standing: Standing) -> TaskInfo:
    if standing.hold_up and standing.hold_up.ahead:
        task = dataclasses.replace(task, behind=standing.hold_up.ahead)
    if cause := f"the pause of task list {task.task_list}" if standing.is_paused else standing.hold_up:
        words = store.keyring.shown_text(str(cause))
        return dataclasses.replace(task, blocked_by=words, note=f"blocked by {words}")
    return dataclasses.replace(task, note=f"waiting for task {standing.follows}") if standing.follows else task


def of_list(store: Store, task_list: str) -> ListFlow:
    waiting, blocked, lanes, hold_ups, in_sessions, new_sessions = _survey(
        store, task_list=task_list, most_lanes=_LANES_SURVEYED, most_reasons=_REASONS_SHOWN
    )
    closed = [lane for lane in lanes if lane.hold_up]
    blocked += sum(lane.size for lane in closed)
    ready = [lane for lane in lanes if not lane.hold_up]
    since = [max(it.queued_at / 1e6, it.ready_since / 1000) for it in ready]
    queued = waiting - blocked
    first_steps = [lane.slots for lane in ready if lane.session]
    for_sessions = new_sessions * sum(first_steps) // len(first_steps) if first_steps else new_sessions
    ready = [lane for lane in ready if not lane.session]
    others, starts = queued - in_sessions + sum(lane.size for lane in closed if lane.session), _starts(ready)
    slots = [count * lane.slots for lane, count in zip(ready, starts, strict=True)]
    tasks = [min(count * lane.batch_size, lane.size) for lane, count in zip(ready, starts, strict=True)]
    capped = [count if taken < lane.size else 0 for lane, count, taken in zip(ready, slots, tasks, strict=True)]
    startable = _for_all(starts, ready, others) + new_sessions
    return ListFlow(
        queued=queued,
        startable=startable,
        blocked=blocked,
        reasons=[*map(store.keyring.shown_text, _reasons(hold_ups, closed, blocked))],
        waiting_since=min(since, default=None),
        room=_for_all(capped, ready, others),
        held_for=max((it.retry_after or 0 for it in hold_ups), default=0) / 1000,
        batched=_for_all(tasks, ready, others) - _for_all(starts, ready, others),
        extra_slots=max(_for_all(slots, ready, others) + for_sessions - startable, 0),
    )


def count_new_sessions(store: Store, task_lists: Sequence[str]) -> int:
    """Those that have a task ready, and that no worker holds yet."""
    return sum(store.batch([("ZCOUNT", store.keys.takers + name, 1, "+inf") for name in task_lists]))


def _starts(lanes: Sequence[ReadyLane]) -> list[int]:
    """How many of each lane's tasks or batches could start, if all took their turns now."""
    used: Counter[str] = Counter()
    starts = []
    for lane in lanes:
        calls = math.ceil(lane.size / lane.batch_size)
        count = max(min([calls, *(room.tasks - used[room.gate] for room in lane.rooms)]), 0)
        used.update({room.gate: count for room in lane.rooms})
        starts.append(count)
    return starts


def _for_all(counts: Sequence[int], lanes: Sequence[ReadyLane], queued: int) -> int:
    """A sum over these lanes and the unseen. The last stand for those, since the first use up the shared gates."""
    unseen = queued - sum(lane.size for lane in lanes)
    last = slice(-_LANES_THAT_STAND_FOR_THE_REST, None)
    return sum(counts) + (unseen * sum(counts[last]) // sum(lane.size for lane in lanes[last]) if lanes else 0)


def _reasons(hold_ups: Sequence[HoldUp], closed: Sequence[ReadyLane], blocked: int) -> list[str]:
    by_gate = {it.gate: it for it in reversed(hold_ups)}
    for lane in closed:  # Each counts itself and its gate's pool.
        assert lane.hold_up
        known = by_gate.get(lane.hold_up.gate)
        by_gate[lane.hold_up.gate] = known._replace(waiting=known.waiting + lane.size) if known else lane.hold_up
    oldest = next((it for it in hold_ups if it.ahead), None)  # The key that has been held up the longest.
    shown = sorted(by_gate.values(), key=lambda it: (it is not oldest, -it.waiting))[:_REASONS_SHOWN]
    reasons = [str(it) if it.key == it.activity else f"{it.activity}: {it}" for it in shown]
    others = blocked - sum(it.waiting for it in shown)
    return [*reasons, f"{counted(others, 'more task')} for other reasons"] if others > 0 else reasons
