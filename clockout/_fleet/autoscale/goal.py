"""What an autoscaler is told, what it sees, and what it decides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Self

from clockout._core.errors import InvalidInput
from clockout._core.limits import Duration, seconds
from clockout._core.text import quoted
from clockout._core.wording import Parameter, Wording
from clockout._fleet.selection import in_words

DOWN_AFTER = 30.0
BOOT_TIMEOUT = 300.0
BOOT_TIMEOUT_VARIABLE = "CLOCKOUT_BOOT_TIMEOUT"

_MOST_WORKERS = 100_000

# `retiring` is under an order of the autoscaler's, a `noticed` worker's platform is about to kill it, and `draining` is
# any other stop.
# A `silent` worker's lease has ended, but it has not been given up for dead.
MemberState = Literal["serving", "quiet", "draining", "noticed", "retiring", "restarting", "silent"]
ScalingAction = Literal["grow", "retire", "shrink", "failed"]


@dataclass(frozen=True)
class Goal:
    min: int
    max: int
    wait: float
    down_after: float = DOWN_AFTER
    boot_timeout: float = BOOT_TIMEOUT

    @classmethod
    def of(cls, *, min: int, max: int, wait: Duration, down_after: Duration, boot_timeout: Duration) -> Self:
        """From a caller's arguments."""
        for name, value, least in (("min", min, 0), ("max", max, 1)):
            if type(value) is not int or not least <= value <= _MOST_WORKERS:
                rule = "{} must be a whole number from {} to {:,}, not {}"
                raise InvalidInput(Wording(rule, Parameter(name), least, _MOST_WORKERS, quoted(value)))
        if min > max:
            raise InvalidInput(Wording("{} is more than {}", Parameter("min", min), Parameter("max", max)))
        return cls(
            min,
            max,
            seconds("wait", wait),
            seconds("down_after", down_after, zero=True),
            seconds("boot_timeout", boot_timeout),
        )

    @property
    def interval(self) -> float:
        """The seconds between samples."""
        return min(max(self.wait / 8, 0.25), 1)


@dataclass(frozen=True)
class Member:
    """A worker that passes the autoscaler's filters. Its counters are of its whole life.

    Here and in a `Sample`, a task that fills several slots counts as that many tasks.
    """

    incarnation: str
    name: str
    state: MemberState
    slots: int
    joined: float
    running: int = 0
    finished: int = 0
    seconds_worked: float = 0
    has_order: bool = False
    sessions: int = 0

    @property
    def is_busy(self) -> bool:
        return bool(self.running or self.sessions)


@dataclass(frozen=True)
class Sample:
    """One look at the workers, and at the work that they could start now. Times are seconds on Redis's clock."""

    time: float
    members: Sequence[Member]
    backlog: int = 0
    oldest_wait: float = 0
    # Other work that needs a worker, such as "a workflow decision is waiting".
    other_work: str = ""
    # Only while no member is polling: work that other code might take, such as "3 tasks are parked"; and the time of
    # the last restart of all, if that has come since the newest member joined.
    stranded: str = ""
    last_restart: float = 0
    # The incarnations that the autoscaler's shutdown requests have chosen, and whether one has yet to choose.
    chosen: frozenset[str] = frozenset()
    is_choosing: bool = False
    # The tasks that wait behind the backlog, at limits and rates which are not full; and the room that those have.
    behind_gates: int = 0
    room_at_gates: int = 0
    # Of the backlog, the sessions that no worker holds yet.
    new_sessions: int = 0

    @property
    def running(self) -> int:
        return sum(member.running for member in self.members)

    @property
    def serving(self) -> list[Member]:
        """With those that should be serving again in a moment."""
        return [member for member in self.members if member.state in ("serving", "restarting", "silent")]


@dataclass(frozen=True)
class ScalingDecision:
    """One thing that an autoscaler did, or in a dry run would do."""

    time: datetime
    """When it was decided."""
    action: ScalingAction
    """`grow` and `shrink` run the scale command, and `failed` says that the command failed. `retire` starts the
    shutdown that comes before a `shrink`.
    """
    workers: int
    """The number of workers after the change."""
    change: int
    """How many workers are added. It is negative when workers are removed."""
    reason: str
    """Why, in words."""
    filters: dict[str, Any]
    """The autoscaler's filters, which say which workers it looks after."""
    request: str | None = None
    """For `retire`, the id of the shutdown."""
    dry_run: bool = False
    """Whether the autoscaler only said what it would do."""

    @classmethod
    def load(cls, plain: Mapping[str, Any]) -> Self:
        """Make a decision from the JSON data `plain`, such as a line of `starter autoscale --json`."""
        given = {**plain, "time": datetime.fromisoformat(plain["time"])}
        return cls(**given)

    def plain(self) -> dict[str, Any]:
        """Return the decision as JSON data, as `starter autoscale --json` prints it."""
        return {**vars(self), "time": self.time.isoformat(timespec="milliseconds")}

    def __str__(self) -> str:
        action = "failed to go" if self.action == "failed" else self.action
        remarks = [f"{self.change:+}", self.request, in_words(self.filters)]
        step = f"{action} to {self.workers} ({', '.join(str(it) for it in remarks if it)}): {self.reason}"
        return f"would {step}" if self.dry_run else step
