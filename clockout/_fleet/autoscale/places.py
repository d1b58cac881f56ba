"""Counting the *places* that the platform holds for workers, such as a deployment's replicas.

A place is filled by a worker, or is about to be, or is vacant because its worker has retired. The total given to the
scale command covers every place that is or may be filled, so that the platform never ends a worker.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from clockout._fleet.autoscale.goal import Goal, Member, Sample

# Its platform may restart a worker that stops unasked. It gets this long while it drains, and again once it is gone.
GRACE = 10.0
# One that stops unasked this soon, with no task done, has made a false start. Each doubles the time until the next.
_SOUND_AFTER = 60.0


@dataclass(frozen=True)
class Filled:
    name: str
    has_order: bool = False
    draining_since: float | None = None
    is_sound: bool = True
    # Set when its notice comes: the workers that were busy then, with itself if it was, and those that were booting.
    in_use_at_notice: int | None = None

    @property
    def is_noticed(self) -> bool:
        return self.in_use_at_notice is not None


_NEW = Filled("", is_sound=False)


@dataclass(frozen=True)
class Away:
    since: float
    had_order: bool


@dataclass(frozen=True)
class Places:
    # By incarnation.
    filled: Mapping[str, Filled] = field(default_factory=dict)
    # By name, the workers that have just gone without being retired by the autoscaler.
    away: Mapping[str, Away] = field(default_factory=dict)
    # When each worker that has yet to join was asked for.
    booting: tuple[float, ...] = ()
    # Those of workers that retired, never joined or left after a notice, until the platform has been told.
    vacant: int = 0
    never_joined: int = 0
    taken_away: int = 0
    # How long a boot takes, and how often in a row boots have been given up.
    boot_time: float = 0
    boots_missed: int = 0
    false_starts: int = 0

    @property
    def taken(self) -> int:
        return len(self.filled) + len(self.away) + len(self.booting)

    @property
    def noticed(self) -> int:
        return sum(it.is_noticed for it in self.filled.values())

    @property
    def trouble(self) -> str:
        if self.false_starts > 1:
            return "the workers that it starts stop soon after joining, with no task done"
        return "the workers that it last asked for did not join" if self.boots_missed else ""

    def coming(self, now: float) -> int:
        """The workers that are not serving, and soon should be."""
        since = [it.draining_since for it in self.filled.values() if it.draining_since is not None]
        return len(self.booting) + len(self.away) + sum(now - it < GRACE for it in since)

    def patience(self, goal: Goal) -> float:
        """It doubles, so that a platform which is always slower than the timeout still gets its workers up."""
        return max(goal.boot_timeout * 2.0 ** min(self.boots_missed, 3), 2 * self.boot_time)

    def asked_for(self, count: int, now: float) -> "Places":
        return replace(self, booting=(*self.booting, *[now] * count))

    def not_asked_for(self, then: float) -> "Places":
        return replace(self, booting=tuple(at for at in self.booting if at != then))

    def released(self, count: int) -> "Places":
        return replace(self, vacant=max(self.vacant - count, 0), never_joined=0, taken_away=0)

    def after(self, goal: Goal, sample: Sample) -> "Places":
        places = _without_the_gone(self, sample)
        for member in sample.members:
            if member.incarnation not in self.filled:
                places = _with_newcomer(places, member)
        filled = {member.incarnation: _filled_by(places, member, sample) for member in sample.members}
        has_proved = any(it.is_sound and not self.filled.get(id, _NEW).is_sound for id, it in filled.items())
        is_forgiven = has_proved or sample.last_restart > 0  # A restart may have brought other code.
        places = replace(places, filled=filled, false_starts=0 if is_forgiven else places.false_starts)
        return _without_the_overdue(places, goal, sample)


def _filled_by(places: Places, member: Member, sample: Sample) -> Filled:
    before, now = places.filled.get(member.incarnation, _NEW), sample.time
    is_sound = before.is_sound or member.finished > 0 or now - member.joined > _SOUND_AFTER
    since = now if before.draining_since is None else before.draining_since
    in_use = before.in_use_at_notice
    if in_use is None and member.state == "noticed":
        in_use = _in_use(places, sample)
    return Filled(member.name, member.has_order, since if member.state == "draining" else None, is_sound, in_use)


def _in_use(places: Places, sample: Sample) -> int:
    """A worker whose notice came earlier is left out, since its replacement is counted."""
    noticed = [it for it in sample.members if it.state == "noticed"]
    just_noticed = [it for it in noticed if not places.filled.get(it.incarnation, _NEW).is_noticed]
    return sum(it.is_busy for it in (*sample.serving, *just_noticed)) + len(places.booting)


def _without_the_gone(places: Places, sample: Sample) -> Places:
    gone = places.filled.keys() - {member.incarnation for member in sample.members}
    noticed = {incarnation for incarnation in gone - sample.chosen if places.filled[incarnation].is_noticed}
    unasked = [places.filled[incarnation] for incarnation in sorted(gone - sample.chosen - noticed)]
    away = {**places.away, **{it.name: Away(sample.time, it.has_order) for it in unasked}}
    false_starts = places.false_starts + sum(not (it.is_sound or it.has_order) for it in unasked)
    vacant, taken_away = places.vacant + len(gone) - len(unasked), places.taken_away + len(noticed)
    return replace(places, away=away, vacant=vacant, taken_away=taken_away, false_starts=false_starts)


def _with_newcomer(places: Places, member: Member) -> Places:
    """It is a worker that was away, or else one that was asked for, or else a replacement for one that went."""
    if member.name not in places.away and places.booting:
        took = max(member.joined - places.booting[0], 0)
        boot_time = 0.7 * places.boot_time + 0.3 * took if places.boot_time else took
        return replace(places, booting=places.booting[1:], boot_time=boot_time, boots_missed=0)
    if places.taken_away and not places.away:  # The platform has filled that place again by itself.
        return replace(places, vacant=places.vacant - 1, taken_away=places.taken_away - 1)
    back = member.name if member.name in places.away else next(iter(places.away), None)
    return replace(places, away={name: it for name, it in places.away.items() if name != back})


def _without_the_overdue(places: Places, goal: Goal, sample: Sample) -> Places:
    """The place of a worker that stopped with no notice is not vacant, since its platform may be refilling it."""
    grace = GRACE * 2 ** min(max(places.false_starts - 1, 0), 3)
    away = {name: it for name, it in places.away.items() if sample.time - it.since < grace}
    retired = sum(it.had_order for name, it in places.away.items() if name not in away)
    places = replace(places, away=away, vacant=places.vacant + retired)
    if places.booting and sample.time - places.booting[-1] > places.patience(goal) and not is_any_exposed(sample):
        lost, missed = len(places.booting), places.boots_missed + 1
        return replace(places, booting=(), vacant=places.vacant + lost, never_joined=lost, boots_missed=missed)
    return places


def is_any_exposed(sample: Sample) -> bool:
    """Whether a platform could take a worker that may be running a task for one that has retired: neither is ready."""
    return any(it.state != "serving" and (it.is_busy or it.state != "quiet") for it in sample.members)
