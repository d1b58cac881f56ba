"""The arrival rate and the run time, from the differences between samples. Nothing is counted on a task's path."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from clockout._core.scaling import Sample

_RATE_WINDOWS = (5.0, 15.0, 45.0, 120.0)
# The run time is that of about this many tasks, or of this many seconds' if they are fewer.
_TASKS_REMEMBERED = 1000
_SECONDS_REMEMBERED = 20.0
# Samples that are further apart say nothing of the load now.
_LONGEST_GAP = 15.0


class _Arrivals(NamedTuple):
    seconds: float
    tasks: int


@dataclass(frozen=True)
class Estimate:
    # Tasks a second; and the seconds for which one holds a slot, if one has ever been seen to.
    rate: float = 0
    run_time: float | None = None
    # Whether any task waited, ran or ended since the sample before.
    is_active: bool = False
    _last: Sample | None = None
    # The newest first.
    _arrivals: tuple[_Arrivals, ...] = ()
    # Sums that fade: tasks that finished, the seconds that they took, and the seconds for which slots were seen held.
    _finished: float = 0
    _worked: float = 0
    _held: float = 0
    # For how long tasks have been running with none finishing.
    _stalled: float = 0

    def after(self, sample: Sample) -> "Estimate":
        last, running = self._last, sample.running
        if last is None or not 0 < sample.time - last.time < _LONGEST_GAP:
            return Estimate(0, self.run_time, bool(sample.backlog or running), sample)
        gap = sample.time - last.time
        finished, worked = _progress(last, sample)
        arrived = finished + sample.backlog + running - last.backlog - last.running
        arrivals = _within((_Arrivals(gap, arrived), *self._arrivals), _RATE_WINDOWS[-1])

        kept = 1.0
        if running or finished:
            kept = math.exp(-gap / max(_SECONDS_REMEMBERED, 5 * (self.run_time or 0)))
            kept = min(kept, max(_TASKS_REMEMBERED, 4 * running) / max(self._finished + finished, 1))
        all_finished, all_worked = kept * self._finished + finished, kept * self._worked + worked
        held = kept * self._held + gap * (last.running + running) / 2
        stalled = self._stalled + gap if last.running and running and not finished else 0

        run_time = self.run_time
        if all_finished > 0:
            # The tasks that have finished leave out the long ones that are running, and then get one all at once. So
            # their mean is kept between what the slots' time comes to if those all end now, and if they count for none.
            least, most = held / (all_finished + running), (held + gap) / all_finished
            run_time = max(min(all_worked / all_finished, most), least)
        if stalled:
            run_time = max(run_time or 0, stalled)
        is_active = bool(sample.backlog or running or finished)
        return Estimate(_rate(arrivals), run_time, is_active, sample, arrivals, all_finished, all_worked, held, stalled)


def _progress(last: Sample, sample: Sample) -> tuple[int, float]:
    """The tasks that finished between two samples, and their seconds. A worker that leaves takes its counters along."""
    before = {member.incarnation: member for member in last.members}
    finished, worked = 0, 0.0
    for member in sample.members:
        earlier = before.pop(member.incarnation, None)
        if earlier is None or earlier.finished > member.finished:
            finished, worked = finished + member.finished, worked + member.seconds_worked
        else:
            finished += member.finished - earlier.finished
            worked += member.seconds_worked - earlier.seconds_worked
    return finished, worked


def _within(arrivals: Sequence[_Arrivals], window: float) -> tuple[_Arrivals, ...]:
    seconds = 0.0
    for count, it in enumerate(arrivals, 1):
        if (seconds := seconds + it.seconds) >= window:
            return tuple(arrivals[:count])
    return tuple(arrivals)


def _rate(arrivals: Sequence[_Arrivals]) -> float:
    """That of the longest window with which the shorter ones agree, as far as chance allows."""
    if len(arrivals) < 3:
        return 0
    shorter: list[_Arrivals] = []
    rate = 0.0
    for window in _RATE_WINDOWS:
        part = _within(arrivals, window)
        counts = sorted(it.tasks for it in part)
        # A batch that is enqueued at once is a backlog, and no rate.
        most = 2 * max(counts[-min(3, len(counts))], 0) + 2
        seconds, tasks = sum(it.seconds for it in part), max(sum(max(min(it, most), -most) for it in counts), 0)
        expected = [(it.seconds * tasks / seconds, it.tasks) for it in shorter]
        if any(abs(seen - mean) > 3 * math.sqrt(mean) + 1 for mean, seen in expected):
            break
        rate = tasks / seconds
        shorter.append(_Arrivals(seconds, tasks))
    return rate
