"""The models that a client returns. Their fields have the same names as in `starter --json`."""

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
    """The id, which tasks and runs share."""
    status: Status
    """A delayed task is `queued`, and an open run is `running`."""
    name: str = ""
    """The name of the activity or workflow."""
    result: Any = None
    """The result in its JSON form. A listing leaves it out."""
    error: dict[str, Any] | None = None
    """The `type`, `message` and `traceback` of a failure."""
    note: str | None = None
    """What holds the work up, in words."""
    since: datetime | None = None
    """When the work started. For a waiting task, when the task was enqueued."""
    ended: datetime | None = None
    """When the work ended."""

    @property
    def is_open(self) -> bool:
        """Whether the status is `queued` or `running`."""
        return self.status in ("queued", "running")


@dataclass(frozen=True, kw_only=True)
class TaskInfo(_Progress):
    """One task, as `Client.tasks` lists it."""

    task_list: str = ""
    """The task's list."""
    attempt: int = 1
    """The number of the current attempt, from 1."""
    worker: str | None = None
    """The worker that is running the task, or that ended it."""
    details: Any = None
    """The progress in the task's last heartbeat."""
    blocked_by: str | None = None
    """The limit, rate or pause that keeps the task from starting."""
    due: datetime | None = None
    """When the task's delay, or its wait for a retry, ends."""
    reason: str | None = None
    """What the task waits for, for a program to read: `delay`, `retry`, `retry after`, `worker` or `token`."""
    input: dict[str, Any] | None = field(default=None, hash=False)
    """The arguments by name, in their JSON form. None if they are `large` or `sealed`."""
    large: dict[str, int] = field(default_factory=dict, hash=False)
    """The size in bytes under the key `input`, if the input is too large to list."""
    sealed: list[str] = field(default_factory=list, hash=False)
    """Has `input`, if the input is encrypted with a key that this client lacks."""
    order_key: str | None = None
    """The task's key under `ordered_by`, in words."""
    behind: str | None = None
    """The id of the earlier task of that key, which this task waits for."""
    batch: int | None = None
    """The most tasks that its batch may have."""
    session: str | None = None
    """The id of the session that the task belongs to."""
    slots: int = 1
    """How many slots the task fills."""
    cancel_requested: bool = False
    """Whether the task is open, and has been asked to stop."""


@dataclass(frozen=True, kw_only=True)
class RunInfo(_Progress):
    """One run, as `Client.runs` lists it."""

    decider_list: str = ""
    """The list on which the run's decisions wait for a worker."""
    stuck: bool = False
    """Whether the workflow's code cannot go on, as after a bug. `note` says why."""
    tags: list[str] = field(default_factory=list, hash=False)
    """The tags that the run was started with."""
    cancel_requested: bool = False
    """Whether the run is open, and has been asked to stop."""
    went_wrong: bool = False
    """Whether this is a shutdown that completed although a worker was lost or a hook failed. `note` says which."""

    @property
    def standing(self) -> str:
        """The status as `starter runs` shows it: `stuck` for a stuck run, and `failed` if `went_wrong` is true."""
        return "stuck" if self.stuck else "failed" if self.went_wrong else self.status


@dataclass(frozen=True)
class AttemptInfo:
    """One attempt at a task, in `Description.attempts`."""

    number: int
    """The attempt's number, from 1."""
    outcome: str
    """A task's status, or else `retried`, `postponed`, `handed_back`, `split` or `lost`."""
    worker: str | None
    """The worker that ran the attempt."""
    started: datetime | None
    """When the attempt began."""
    ended: datetime | None = None
    """When the attempt ended. None while it runs."""
    error: dict[str, Any] | None = None
    """The attempt's failure, with its `type` and `message`."""


@dataclass(frozen=True)
class Chunk:
    """One value that a task or a run has emitted, as a handle's `stream` yields it."""

    id: str
    """The chunk's place in the stream. Give it to `stream(after=...)` to go on from there."""
    value: Any
    """What was emitted. A model arrives as a dict."""
    attempt: int
    """From 1. It rises whenever the work begins again, so that a reader can drop the earlier attempt's chunks."""
    task_id: str | None = None
    """In a run's stream, the task that emitted the chunk. None if the workflow's own code did."""


@dataclass(frozen=True)
class TaskGroup:
    """Tasks that are alike, as `Client.group_tasks` counts them."""

    name: str
    """The name of the tasks' activity."""
    error: str | None
    """The type of their error, if they are grouped by error."""
    count: int
    """How many tasks the group has."""
    line: str | None
    """Where the error was raised, such as `billing.py:8`: the traceback's last line that is not a library's."""
    message: str | None
    """The error's message in the newest task."""
    example: str
    """The id of the newest task."""

    @property
    def label(self) -> str:
        """Text such as `KeyError at billing.py:8`. As the `error` filter, it takes exactly this group."""
        return f"{self.error} at {self.line or 'no line'}" if self.error else ""


@dataclass(frozen=True)
class Stats:
    """The attempts at one activity on one task list that ended in one minute, from `Client.stats`."""

    time: datetime
    """The start of the minute."""
    task_list: str
    """The task list."""
    name: str
    """The activity's name."""
    completed: int
    """How many attempts completed."""
    failed: int
    """How many failed for good. A task that expired while it waited counts, and so does a run that ended badly."""
    retried: int
    """How many failed, and will be tried again."""
    cancelled: int
    """How many were cancelled. A task that was cancelled while it waited does not count."""
    mean_wait: float | None
    """The mean seconds that an attempt waited for a slot."""
    mean_run: float | None
    """The mean seconds that an attempt ran."""


@dataclass(frozen=True)
class LogEntry:
    """One thing that somebody did to the fleet, from `Client.log`."""

    id: str
    """The entry's id, for `Client.log(before=...)`."""
    time: datetime
    """When it was done."""
    who: str
    """The user and host, as the acting process reported them. This is a record, and not proof."""
    action: str
    """What was done, such as `quiet` or `pause schedule`."""
    what: str
    """What it was done to, in words. The values of a `match` filter are left out."""
    subject_kind: SubjectKind | None = None
    """If the entry is about one thing, the kind of that thing."""
    subject: str | None = None
    """The id or name of that thing."""


@dataclass(frozen=True, kw_only=True)
class Description:
    """All about one task or run. A handle's `describe()` returns a description, and an `on_end` hook is given one.

    `input`, `progress` and `result` are in their JSON form, so a `Decimal` is text. A handle's `result()` gives the
    value itself.
    """

    id: str
    """The id of the task or run."""
    name: str
    """The name of the activity or workflow."""
    status: Status
    """A delayed task is `queued`, and an open run is `running`."""
    input: dict[str, Any] = field(default_factory=dict)
    """The arguments by name. Any that have no name are in a list under `*args`."""
    headers: dict[str, str] = field(default_factory=dict)
    """The headers that were sent with the call."""
    attempt: int = 1
    """The count that `Retry` goes by, from 1. It leaves out attempts that were handed back or lost with a worker."""
    progress: Any = None
    """For a task, the details of its last heartbeat.

    For a run with open maps, `done` and `total` count their items. `maps` has the same for each of the first 20 maps,
    with its `activity`, and how many items have `failed` or are `under_way`.
    """
    result: Any = None
    """The result, once the status is `completed`."""
    error: dict[str, Any] | None = None
    """The `type`, `message` and `traceback` of a failure."""
    worker: str | None = None
    """The worker that is running a task, or that ended it."""
    waits_for: str | None = None
    """What the work is waiting for, in words. None once it has ended, or while a worker is running the task."""
    enqueued: datetime | None = None
    """When the call was stored."""
    due: datetime | None = None
    """When a delay, or the wait for a retry, ends."""
    started: datetime | None = None
    """When the run, or the task's latest attempt, began."""
    ended: datetime | None = None
    """When the work ended."""
    tags: list[str] = field(default_factory=list)
    """For a run: the tags that it was started with."""
    waits_at: list[str] = field(default_factory=list)
    """For an open run: the lines at which its code is waiting."""
    unread_signals: dict[str, int] = field(default_factory=dict)
    """For a run: how many signals of each name its code has not taken."""
    cancel_requested: bool = False
    """Whether the work is open, and has been asked to stop."""
    task_list: str | None = None
    """For a task: its list."""
    attempts: list[AttemptInfo] = field(default_factory=list)
    """For a task: its first attempt and its last 25."""
    parent_id: str | None = None
    """The run that this task or child run belongs to."""
    order_key: str | None = None
    """For a task: its key under `ordered_by`, in words."""
    behind: str | None = None
    """For a task: the id of the earlier task of that key, which this task waits for."""
    batch: int | None = None
    """For a task: the most tasks that its batch may have."""
    session: str | None = None
    """For a task: the id of the session that it belongs to."""
    slots: int | None = None
    """For a task: how many slots it fills."""
    large: dict[str, int] = field(default_factory=dict)
    """For a task: the size in bytes of its `input` or `result`, under that key, if it is too large to show."""
    sealed: list[str] = field(default_factory=list)
    """For a task: which of `input` and `result` are encrypted with a key that this client lacks."""


@dataclass(frozen=True, kw_only=True)
class ResetReport:
    """What `RunHandle.reset` did, or would do. Work is counted under names such as `task charge` or `child invoice`."""

    id: str
    """The run's id."""
    to: int
    """The number of the first event that is dropped."""
    runs_again: dict[str, int]
    """The work that began or ended from that event on. It is done again if the code still asks for it."""
    goes_on: dict[str, int]
    """The work that began earlier and is still open, which the run keeps."""
    stops: dict[str, int]
    """The work that began later and is still open. It is told to stop, and the run never hears how it ended."""
    signals: int
    """How many later signals are given to the run again."""
    updates: int
    """How many later updates are given to the run again."""


@dataclass(frozen=True)
class RunningTask:
    """One thing that a worker is running, in `WorkerInfo.tasks`."""

    id: str | None
    """The task's id. None for a periodic function."""
    name: str
    """The name of the activity or function."""
    seconds: float
    """How long it has been running."""
    details: Any = None
    """The progress in its last heartbeat."""


@dataclass(frozen=True)
class WorkerInfo:
    """One worker, as `Client.workers` lists it."""

    name: str
    """The worker's name, which is unique in the fleet."""
    host: str
    """Its `--host`, or else its hostname."""
    pid: int
    """The id of its main process."""
    state: Literal["idle", "busy", "quiet", "draining"]
    """A `quiet` worker takes no new tasks, and a `draining` worker is finishing its tasks before it exits."""
    running: int
    """How many tasks it is running."""
    slots: int
    """How many tasks it can run at once."""
    task_lists: list[str]
    """The lists that it takes tasks from."""
    decider_lists: list[str]
    """The lists that it takes workflows' decisions from."""
    labels: dict[str, str]
    """What `--label` gave it."""
    completed: int
    """How many tasks it has completed."""
    failed: int
    """How many of its tasks have failed."""
    uptime: float
    """The seconds since it started."""
    incarnation: str
    """A random id, which tells this worker from an earlier worker of the same name."""
    rq_jobs: bool
    """Whether it also runs plain RQ jobs."""
    tasks: list[RunningTask]
    """What it is running, the longest-running first."""
    build: str | None = None
    """The id of its version of the code."""
    restarting: bool = False
    """Whether it is in the middle of a restart, through which it keeps its `state`."""
    devices: list[str] = field(default_factory=list)
    """Under `--devices`, the `CUDA_VISIBLE_DEVICES` of each child process that runs tasks."""
    slots_filled: int = 0
    """How many slots are in use: one for a batch, several for a task with `slots`, and none for a periodic function."""
    sessions: int = 0
    """How many sessions it holds. A worker that holds a session is busy."""
    notice_left: float | None = None
    """The seconds until its platform kills it, once the platform has given notice."""


@dataclass(frozen=True)
class TaskListInfo:
    """One task list, as `Client.lists` lists it.

    In `queued` and `startable`, a batch counts as one task. So does a session until a worker holds it, and then the
    session counts as none.
    """

    name: str
    """The list's name."""
    queued: int
    """How many tasks are waiting for a slot."""
    oldest_wait: float | None
    """The seconds for which the oldest queued task has waited."""
    running: int
    """How many tasks are running."""
    scheduled: int
    """How many tasks are waiting for a delay, for a retry, or to be completed by token."""
    failed: int
    """How many failed tasks are kept."""
    workers: int
    """How many workers are taking tasks from the list."""
    parked: int = 0
    """How many tasks are set aside because no live worker can run them."""
    parked_because: list[str] = field(default_factory=list)
    """The commonest reasons for that."""
    blocked: int = 0
    """How many tasks are held back by flow control, such as a full `Limit` or `Rate`."""
    blocked_because: list[str] = field(default_factory=list)
    """The commonest reasons for that."""
    startable: int = 0
    """How many of the queued tasks could start together: exact up to 100 keys, and 0 during a pause."""
    paused: bool = False
    """Whether the list is paused."""
    batched: int = 0
    """How many more tasks are in the queued batches, beyond the one that each batch counts as."""
    extra_slots: int = 0
    """How many more slots the startable tasks would fill, beyond one each."""


@dataclass(frozen=True)
class ChosenWorker:
    """A worker that `Client.quiet` or `Client.resume` chose."""

    name: str
    """The worker's name."""
    host: str
    """Its host."""
    running: int
    """How many tasks it was running."""
    last_of: list[str]
    """The task lists that are left with no worker."""
    empties_host: bool
    """Whether its host is left with no other worker."""
    sessions: int = 0
    """How many sessions it held."""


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
    """One schedule, as `Client.schedules` lists it."""

    name: str
    """The schedule's name."""
    rule: str
    """Its interval or its cron line, in words."""
    target: str
    """The name of the activity or workflow that each tick calls."""
    paused: bool
    """Whether the schedule is paused."""
    last: datetime | None
    """The time of the last tick that fired."""
    last_id: str | None
    """The id of the task or run that the last tick began."""
    next: datetime | None
    """The time of the next tick. None while the schedule is paused."""
    skipped: int
    """How many ticks were skipped because the last tick's work was unfinished."""
    catch_up: int = 1
    """How many missed ticks are made up after downtime."""
    in_code: bool = True
    """True for a schedule from `app.schedule`, and false for a schedule that was made at run time."""
    timezone: str = "UTC"
    """The zone in which the cron line is read."""
    input: dict[str, Any] = field(default_factory=dict, hash=False)
    """The arguments of each tick, as in a `Description`. Large arguments are only described in words."""
    last_status: Status | None = field(default=None, compare=False)
    """The status of `last_id`, for as long as that task or run is kept."""
    overdue: str | None = field(default=None, compare=False)
    """Why the next tick has not fired, once it is over 5 s late."""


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
    """One line of what `starter doctor` reports."""

    level: Literal["ok", "warning", "problem"]
    check: str
    found: str
    advice: str = ""
