"""What workers report: when they stop or restart, and of a bad ending that no attempt saw."""

import json
from dataclasses import dataclass, field
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

from clockout._core.text import counted


class _Report(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class HookReport(_Report):
    """How one hook went when a worker stopped.

    An `on_process_exit` hook is reported only if it went wrong.

    Attributes:
        name: The hook's function or shell command.
        status: `ok`, `failed`, `timed_out`, `skipped` or `started`. A host hook is `skipped` unless its worker retired
            as the last on its host. A hook that powers off its machine stays at `started`, which is not a failure.
        detail: Why the hook failed, timed out or was skipped. Otherwise it is empty.
    """

    name: str
    status: Literal["ok", "failed", "timed_out", "skipped", "started"]
    detail: str = ""


class ExitReport(_Report):
    """How this worker's stop went. It is passed to `on_exit` and `on_host_exit` hooks that take a parameter.

    Attributes:
        worker: The worker's name.
        host: The worker's `--host`, which is the hostname by default.
        reason: Why the worker stopped: `shutdown` if it was asked to retire, `signal` for a TERM, Ctrl+C or a cloud's
            notice, `idle` for `--max-idle-time`, or `burst` for `--burst`.
        outcome: `drained` if all its tasks and sessions finished, and otherwise `handed_back`.
        tasks_finished: How many tasks ended during the stop, without being handed back.
        tasks_handed_back: How many unfinished tasks went back to their task lists, with no retry spent.
        periodic_cancelled: How many calls of periodic functions were cancelled.
        seconds: How long the stop took, up to the hooks.
        tasks_killed: How many tasks still ran at the end of `--cancel-timeout`, and were killed. A killed task also
            counts as handed back, unless somebody had cancelled it.
        sessions_lost: How many workflow sessions the worker gave up before they had ended.

    Example:
        ```python
        from clockout import App, ExitReport

        app = App()


        @app.on_exit
        def say_goodbye(report: ExitReport) -> None:
            print(f"{report.worker} handed back {report.tasks_handed_back} tasks")
        ```
    """

    worker: str
    host: str
    reason: Literal["shutdown", "signal", "idle", "burst"]
    outcome: Literal["drained", "handed_back"]
    tasks_finished: int
    tasks_handed_back: int
    periodic_cancelled: int
    seconds: float
    tasks_killed: int = 0
    sessions_lost: int = 0


class WorkerReport(_Report):
    """What became of one worker in a shutdown.

    The outcome is one of these:

    - `drained`: all the worker's tasks and sessions finished.
    - `handed_back`: some did not finish, and went back to their task lists or were killed.
    - `lost`: the worker died, or was silent for longer than its lease. Its tasks run elsewhere. It counts towards the
      shutdown, and still retires if it ever returns.
    - `withdrawn`: the worker was alive, but did not accept the shutdown within its lease. Another worker was chosen in
      its place if possible.
    - `draining`: the worker is still stopping, because the caller did not wait.
    - `planned`: this was a dry run.

    Attributes:
        name: The worker's name.
        host: The worker's `--host`.
        outcome: How the worker's stop ended, as listed above.
        tasks_finished: How many tasks ended during the stop, without being handed back.
        tasks_handed_back: How many unfinished tasks went back to their task lists, with no retry spent.
        periodic_cancelled: How many calls of periodic functions were cancelled.
        seconds: How long the stop took, up to the hooks. It is `None` if the worker has not reported.
        hooks: How each hook went, in the order in which they ran.
        tasks_killed: How many tasks still ran at the end of `--cancel-timeout`, and were killed. A killed task also
            counts as handed back, unless somebody had cancelled it.
        sessions_lost: How many workflow sessions the worker gave up before they had ended.
    """

    name: str
    host: str
    outcome: Literal["drained", "handed_back", "lost", "withdrawn", "draining", "planned"]
    tasks_finished: int = 0
    tasks_handed_back: int = 0
    periodic_cancelled: int = 0
    seconds: float | None = None
    hooks: list[HookReport] = []
    tasks_killed: int = 0
    sessions_lost: int = 0


def planned_report(name: str, host: str) -> WorkerReport:
    """What a dry run says of a worker that it would retire."""
    return WorkerReport(name=name, host=host, outcome="planned")


class ShutdownReport(_Report):
    """What a shutdown did, as `Client.shutdown` returns it.

    A lost worker or a failed hook raises no exception, so check `ok`.

    Attributes:
        id: The shutdown's id. Passing it to `shutdown` again follows the same shutdown. It is empty for a dry run.
        requested: How many workers were to retire.
        workers: A report for each worker that was chosen.
        runs_left_behind: How many open runs only the chosen workers have the code to continue.
        runs_unchecked: How many more open runs there was no time to check for that. The check stops after 10 s.

    Example:
        ```python
        from clockout import Client

        report = Client().shutdown(all=True, dry_run=True)
        for worker in report.workers:
            print(worker.name, worker.outcome)
        ```
    """

    id: str
    requested: int
    workers: list[WorkerReport]
    runs_left_behind: int = 0
    runs_unchecked: int = 0

    @property
    def ok(self) -> bool:
        """Whether no worker was lost or withdrawn, and no hook failed or timed out."""
        return not any(
            worker.outcome in ("lost", "withdrawn") or any(h.status in ("failed", "timed_out") for h in worker.hooks)
            for worker in self.workers
        )


class RestartedWorker(_Report):
    """What became of one worker in a rolling restart.

    The outcome is one of these:

    - `restarted`: the worker is running the code on its disk.
    - `failed`: the worker could not restart, which halts the restart. If the new code failed its trial import, the
      worker goes on with the old code.
    - `skipped`: the worker was stopping or gone, or the restart ended before its turn.
    - `pending`: the worker has not restarted yet, because the caller did not wait.

    Attributes:
        name: The worker's name.
        host: The worker's `--host`.
        outcome: How the worker's restart ended, as listed above.
        build: The id of the build that the worker ran last, if that is known.
        error: Why the worker failed, if it did.
        reason: Why the worker was skipped. For a restarted worker, a note if the code on its disk had not changed.
        tasks_handed_back: How many unfinished tasks went back to their task lists, with no retry spent.
    """

    name: str
    host: str
    outcome: Literal["restarted", "failed", "skipped", "pending"]
    build: str | None
    error: str | None = None
    reason: str | None = None
    tasks_handed_back: int = 0


class RestartReport(_Report):
    """What a rolling restart did, as `Client.restart` returns it.

    A worker that fails to restart raises no exception, so check `ok`.

    Attributes:
        id: The restart's id. Passing it to `restart` again follows the same restart.
        workers: What became of each chosen worker, sorted by name.
        cancelled: Whether somebody cancelled the restart before it had ended.
    """

    id: str
    workers: list[RestartedWorker]
    cancelled: bool = False

    @property
    def ok(self) -> bool:
        """Whether no worker failed, and nobody cancelled the restart."""
        return not self.cancelled and all(worker.outcome != "failed" for worker in self.workers)


_VERBS = {"failed": "failed", "timed_out": "timed out", "terminated": "been terminated"}


@dataclass(frozen=True)
class BadEnding:
    kind: Literal["run", "task"]
    # Of its workflow and its decider list, or of its activity and its task list.
    name: str
    list: str
    status: str
    id: str | None = None
    run_id: str | None = None
    error: dict[str, str] = field(default_factory=dict)
    # More than one, with no id and no error, if there were too many to keep each.
    times: int = 1

    @classmethod
    def load(cls, notice: bytes) -> Self:
        stored = json.loads(notice)
        return cls(**stored | {"error": json.loads(stored.get("error", "{}"))})

    def __str__(self) -> str:
        verb = "expired while waiting" if self.kind == "task" else _VERBS[self.status]
        if self.id is None:
            return f"{counted(self.times, f'more {self.kind}')} of {self.name} had {verb}, too many to list"
        verb = verb.replace("been", "was")
        return f"{self.kind} {self.id} of {self.name} {verb}: {self.error['type']}: {self.error['message']}"
