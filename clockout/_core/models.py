"""What can be read about a fleet. The fields have the names that `starter --json` gives them."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, get_args

Status = Literal["queued", "running", "completed", "failed", "timed_out", "cancelled", "terminated"]
RunStatus = Literal["running", "completed", "failed", "timed_out", "cancelled", "terminated"]
RUN_STATUSES: tuple[RunStatus, ...] = get_args(RunStatus)
SubjectKind = Literal["task", "run", "list", "schedule", "request"]


@dataclass(frozen=True, kw_only=True)
class _Progress:
    id: str
    status: Status
    name: str = ""
    # Plain JSON data. A listing leaves it out.
    result: Any = None
    # The `type`, `message` and `traceback` of a failure.
    error: dict[str, Any] | None = None
    # What holds it up, if something does.
    note: str | None = None
    since: datetime | None = None
    ended: datetime | None = None

    @property
    def is_open(self) -> bool:
        return self.status in ("queued", "running")


@dataclass(frozen=True, kw_only=True)
class TaskInfo(_Progress):
    """How a task stands. `since` is when it was enqueued while it waits, and otherwise when it started."""

    task_list: str = ""
    attempt: int = 1
    worker: str | None = None
    # Those of its last heartbeat.
    details: Any = None
    # The limit, rate or pause that keeps it from starting.
    blocked_by: str | None = None
    # In a listing: when its delay, or its wait for a retry, ends.
    due: datetime | None = None
    # What its `note` says in words: `delay`, `retry`, `retry after`, `worker` or `token`.
    reason: str | None = None
    # In a listing: its arguments by name, as JSON data, unless they are large or sealed.
    input: dict[str, Any] | None = field(default=None, hash=False)
    # In a listing: the bytes of its `input` if that is large, and whether it is sealed with a key that is not at hand.
    large: dict[str, int] = field(default_factory=dict, hash=False)
    sealed: list[str] = field(default_factory=list, hash=False)
    # Its key under `ordered_by`, in words; and the earlier task of that key that it waits behind.
    order_key: str | None = None
    behind: str | None = None
    # The most tasks that its batch may have.
    batch: int | None = None
    session: str | None = None
    slots: int = 1
    # Whether it is open, and has been asked to stop.
    cancel_requested: bool = False


@dataclass(frozen=True, kw_only=True)
class RunInfo(_Progress):
    """How a run stands. `since` is when it started."""

    decider_list: str = ""
    stuck: bool = False
    tags: list[str] = field(default_factory=list, hash=False)
    # Whether it is open, and has been asked to stop.
    cancel_requested: bool = False
    # For a shutdown that has completed, although a worker was lost or a hook failed. Its `note` says which.
    went_wrong: bool = False

    @property
    def standing(self) -> str:
        """Its status, as an operator is shown it."""
        return "stuck" if self.stuck else "failed" if self.went_wrong else self.status


@dataclass(frozen=True)
class AttemptInfo:
    """One try at a task. Its `outcome` is a status, or `retried`, `postponed`, `handed_back`, `split` or `lost`."""

    number: int
    outcome: str
    worker: str | None
    started: datetime | None
    ended: datetime | None = None
    error: dict[str, Any] | None = None


@dataclass(frozen=True)
class Chunk:
    """One thing that a task or a run has emitted. Give its `id` to `stream(after=...)` to go on from there."""

    id: str
    value: Any
    # From 1. It rises whenever the work begins again, so that a reader can drop what the earlier attempt emitted.
    attempt: int
    # In a run's stream, the task that emitted it; or None, if the workflow's own code did.
    task_id: str | None = None


@dataclass(frozen=True)
class TaskGroup:
    """Tasks of one activity; and, if they are grouped by error, of one type and `line`. The rest is of its newest."""

    name: str
    error: str | None
    count: int
    line: str | None
    message: str | None
    example: str

    @property
    def label(self) -> str:
        """As the `error` filter takes it, for exactly this group."""
        return f"{self.error} at {self.line or 'no line'}" if self.error else ""


@dataclass(frozen=True)
class Stats:
    """The attempts at one activity on one list that ended in the minute from `time`. The means are in seconds."""

    time: datetime
    task_list: str
    name: str
    completed: int
    failed: int
    retried: int
    cancelled: int
    mean_wait: float | None
    mean_run: float | None


@dataclass(frozen=True)
class LogEntry:
    id: str
    time: datetime
    who: str
    action: str
    what: str
    # If the entry is about one thing: what kind of thing, and its id or name.
    subject_kind: SubjectKind | None = None
    subject: str | None = None


@dataclass(frozen=True, kw_only=True)
class Description:
    """All about one task or run. `input`, `progress` and `result` are plain JSON data."""

    id: str
    name: str
    status: Status
    input: dict[str, Any] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    attempt: int = 1
    # The details of a task's last heartbeat. For a run with maps under way: how many of their items are `done`, of
    # what `total`, and in `maps` the same for each, with its `activity` and how many have `failed` or are `under_way`.
    progress: Any = None
    result: Any = None
    # The `type`, `message` and `traceback` of a failure.
    error: dict[str, Any] | None = None
    # The one that is running a task, or that ended it.
    worker: str | None = None
    # In words, unless a worker is running it or it has ended.
    waits_for: str | None = None
    enqueued: datetime | None = None
    # When a delay or the wait for a retry ends.
    due: datetime | None = None
    # Of a task's latest attempt.
    started: datetime | None = None
    ended: datetime | None = None
    tags: list[str] = field(default_factory=list)
    # For an open run: the lines at which its code waits, and how many signals of each name it has not taken.
    waits_at: list[str] = field(default_factory=list)
    unread_signals: dict[str, int] = field(default_factory=dict)
    cancel_requested: bool = False
    # For a task. The attempts are its first and its last 25.
    task_list: str | None = None
    attempts: list[AttemptInfo] = field(default_factory=list)
    # The run that a task or a child belongs to.
    parent_id: str | None = None
    # For a task, as in `TaskInfo`. The last two are of its `result` too.
    order_key: str | None = None
    behind: str | None = None
    batch: int | None = None
    session: str | None = None
    slots: int | None = None
    large: dict[str, int] = field(default_factory=dict)
    sealed: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class ResetReport:
    """What a reset does. Work is counted under names such as `task charge` or `child invoice`."""

    id: str
    # The first event that is dropped.
    to: int
    # What had begun or ended from there on, and is done again if the code still asks for it.
    runs_again: dict[str, int]
    # What began earlier and is still open, which the run keeps.
    goes_on: dict[str, int]
    # What began later and is still open. It is told to stop, and the run never hears how it ended.
    stops: dict[str, int]
    # How many later signals and updates are given to the run again.
    signals: int
    updates: int


@dataclass(frozen=True)
class RunningTask:
    """What a worker is busy with. A periodic run has no id."""

    id: str | None
    name: str
    seconds: float
    details: Any = None


@dataclass(frozen=True)
class WorkerInfo:
    """One worker. Its `tasks` are the longest-running first."""

    name: str
    host: str
    pid: int
    state: Literal["idle", "busy", "quiet", "draining"]
    running: int
    slots: int
    task_lists: list[str]
    decider_lists: list[str]
    labels: dict[str, str]
    completed: int
    failed: int
    uptime: float
    incarnation: str
    rq_jobs: bool
    tasks: list[RunningTask]
    # None for a worker whose release has no builds.
    build: str | None = None
    # Whether it is in the middle of a restart, through which it keeps its `state` and its place in the fleet.
    restarting: bool = False
    # Under `--devices`, the `CUDA_VISIBLE_DEVICES` of each of its children of tasks.
    devices: list[str] = field(default_factory=list)
    # How many of its `slots` are in use: one for a batch, several for a heavy task, and none for a periodic one.
    slots_filled: int = 0
    # How many sessions it holds. With any, it is busy.
    sessions: int = 0
    # The seconds until its platform kills it, once it is under a notice.
    notice_left: float | None = None


@dataclass(frozen=True)
class TaskListInfo:
    """One task list. `oldest_wait` is in seconds, and `workers` counts those that are polling it.

    `parked` counts the tasks that are off the list because no live worker can run them, and `parked_because` has
    the commonest reasons. `blocked` and `blocked_because` are the same for those at a full limit or rate. Of the
    `queued`, which wait for a slot, about `startable` could start together: none while the list is `paused`.
    A batch counts as one among those, and its other tasks are `batched`. Heavy tasks among those would fill
    `extra_slots` more. A session counts as one until a worker holds it, and then as none.
    """

    name: str
    queued: int
    oldest_wait: float | None
    running: int
    scheduled: int
    failed: int
    workers: int
    parked: int = 0
    parked_because: list[str] = field(default_factory=list)
    blocked: int = 0
    blocked_because: list[str] = field(default_factory=list)
    startable: int = 0
    paused: bool = False
    batched: int = 0
    extra_slots: int = 0


@dataclass(frozen=True)
class ChosenWorker:
    """A worker that was chosen. `last_of` has the task lists that it leaves with no worker."""

    name: str
    host: str
    running: int
    last_of: list[str]
    empties_host: bool
    sessions: int = 0


@dataclass(frozen=True)
class RunsLeftBehind:
    """The open runs that only the chosen workers can decide, and how many others there was no time to look at."""

    count: int = 0
    examples: list[str] = field(default_factory=list)
    unchecked: int = 0

    @property
    def examples_in_words(self) -> str:
        return ", ".join(self.examples) + (", ..." if self.count > len(self.examples) else "")


@dataclass(frozen=True)
class ScheduleInfo:
    name: str
    rule: str
    target: str
    paused: bool
    last: datetime | None
    last_id: str | None
    next: datetime | None
    skipped: int
    catch_up: int = 1
    # False if it was made at run time.
    in_code: bool = True
    timezone: str = "UTC"
    # The arguments of each tick, as in a `Description`. Words stand for large ones.
    input: dict[str, Any] = field(default_factory=dict, hash=False)
    # That of `last_id`, for as long as that task or run is kept.
    last_status: Status | None = field(default=None, compare=False)
    # Why its `next` tick has not fired, once that is late.
    overdue: str | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Migration:
    """What `starter migrate` has brought from one format to another, or would."""

    from_format: int
    to_format: int
    tasks: int
    runs: int
    # In a dry run, why the real one would be refused.
    in_the_way: str | None


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "warning", "problem"]
    check: str
    found: str
    advice: str = ""
