"""A pool with no workers: when to start a worker in case the code has changed, and whether a wanted worker is late."""

from dataclasses import dataclass, replace

from clockout._fleet.autoscale.goal import Goal, Sample
from clockout._fleet.autoscale.places import GRACE, Places

FIRST_TRY_AFTER = 300.0
_MOST_BETWEEN_TRIES = 3600.0
# What a new worker is given to install its schedules, and to release the work that was waiting for it.
_TIME_TO_LOOK = 3.0
# A command that fails has been tried a few times by then, and a worker that crashed has been replaced.
TIME_TO_ASK = 1.5 * GRACE
# Long enough for another pool to ask for a worker.
_STAYS_LATE = 30.0


@dataclass(frozen=True)
class Rest:
    # When the pool's newest worker joined, or restarted.
    last_join: float = 0
    # Since when work has been stranded with no worker there, and how many workers in a row have left it so.
    stranded_since: float | None = None
    tries: int = 0
    # Why a worker is wanted, if one is.
    why_wake: str = ""

    def after(self, sample: Sample) -> "Rest":
        last_join = max([self.last_join, *(member.joined for member in sample.serving)])
        if sample.serving:
            tries = self.tries if self.stranded_since is None else self.tries + 1
            has_looked = any(sample.time - member.joined >= _TIME_TO_LOOK for member in sample.serving)
            return Rest(last_join, None, tries, "" if has_looked else self.why_wake)
        rest = Rest(last_join)
        if sample.stranded:
            since = sample.time if self.stranded_since is None else self.stranded_since
            rest = Rest(last_join, since, self.tries)
            if sample.time - since >= min(FIRST_TRY_AFTER * 2 ** min(self.tries, 10), _MOST_BETWEEN_TRIES):
                rest = replace(rest, why_wake=f"{sample.stranded}, and the code may have changed")
        if sample.last_restart > last_join:
            return replace(rest, why_wake="a restart was asked for, and no worker has started since")
        return rest


@dataclass(frozen=True)
class Lateness:
    """While a pool is late, work that any of several pools could do wakes another."""

    # Since when the pool has wanted a worker and had none.
    wanting_since: float | None = None
    late_until: float = 0

    def after(self, goal: Goal, places: Places, sample: Sample, wanted: int) -> "Lateness":
        if sample.serving:
            return Lateness()
        if not wanted:
            return Lateness(None, self.late_until)
        since = sample.time if self.wanting_since is None else self.wanting_since
        allowed = max(goal.boot_timeout, 2 * places.boot_time) if places.booting else TIME_TO_ASK
        is_late = sample.time - since > allowed
        return Lateness(since, sample.time + _STAYS_LATE if is_late else self.late_until)
