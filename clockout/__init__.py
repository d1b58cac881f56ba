"""A worker fleet on Redis that scales down without losing work.

The public API is what this module exports, with the modules `activity`, `workflow`, `testing`, `otel`, `console`,
`django` and `outbox`.
"""

from typing import TYPE_CHECKING

from clockout._core.errors import (
    ActivityFailed,
    ActivityTimedOut,
    AlreadyRunning,
    BlobStoreUnavailable,
    Cancelled,
    ClockoutError,
    Failure,
    HeartbeatTimeout,
    InvalidInput,
    MissingKey,
    NonDeterminism,
    NotFound,
    RedisFull,
    RedisUnavailable,
    Refused,
    ResultTimeout,
    RetryAfter,
    ScheduleToCloseTimeout,
    ScheduleToStartTimeout,
    SessionLost,
    StartToCloseTimeout,
    Terminated,
    ValueLost,
    WorkflowFailed,
    WorkflowTimedOut,
)
from clockout._core.version import __version__ as __version__

if TYPE_CHECKING:
    from clockout import activity, workflow
    from clockout._app.app import App
    from clockout._app.definitions import Activity, Workflow
    from clockout._app.flow import Batch, Header, Limit, Rate, Unique
    from clockout._app.process_hooks import ProcessInfo
    from clockout._app.retry import Retry
    from clockout._client.async_client import AsyncClient
    from clockout._client.async_handles import AsyncRunHandle, AsyncTaskHandle
    from clockout._client.client import Client
    from clockout._client.handles import RunHandle, TaskHandle
    from clockout._core.models import (
        AttemptInfo,
        ChosenWorker,
        Chunk,
        Description,
        LogEntry,
        ResetReport,
        RunInfo,
        RunningTask,
        ScheduleInfo,
        Stats,
        TaskGroup,
        TaskInfo,
        TaskListInfo,
        WorkerInfo,
    )
    from clockout._core.reports import (
        ExitReport,
        HookReport,
        RestartedWorker,
        RestartReport,
        ShutdownReport,
        WorkerReport,
    )
    from clockout._execute.periodic import Periodic
    from clockout._fleet.autoscale.goal import ScalingDecision

__all__ = [
    "Activity",
    "ActivityFailed",
    "ActivityTimedOut",
    "AlreadyRunning",
    "App",
    "AsyncClient",
    "AsyncRunHandle",
    "AsyncTaskHandle",
    "AttemptInfo",
    "Batch",
    "BlobStoreUnavailable",
    "Cancelled",
    "ChosenWorker",
    "Chunk",
    "Client",
    "ClockoutError",
    "Description",
    "ExitReport",
    "Failure",
    "Header",
    "HeartbeatTimeout",
    "HookReport",
    "InvalidInput",
    "Limit",
    "LogEntry",
    "MissingKey",
    "NonDeterminism",
    "NotFound",
    "Periodic",
    "ProcessInfo",
    "Rate",
    "RedisFull",
    "RedisUnavailable",
    "Refused",
    "ResetReport",
    "RestartReport",
    "RestartedWorker",
    "ResultTimeout",
    "Retry",
    "RetryAfter",
    "RunHandle",
    "RunInfo",
    "RunningTask",
    "ScalingDecision",
    "ScheduleInfo",
    "ScheduleToCloseTimeout",
    "ScheduleToStartTimeout",
    "SessionLost",
    "ShutdownReport",
    "StartToCloseTimeout",
    "Stats",
    "TaskGroup",
    "TaskHandle",
    "TaskInfo",
    "TaskListInfo",
    "Terminated",
    "Unique",
    "ValueLost",
    "WorkerInfo",
    "WorkerReport",
    "Workflow",
    "WorkflowFailed",
    "WorkflowTimedOut",
    "activity",
    "workflow",
]

if not TYPE_CHECKING:  # A type checker that saw this hook would accept any misspelt name.

    def __getattr__(name: str) -> object:
        """Each name is imported on first use, so that a command which only reads Redis does not pay for pydantic."""
        match name:
            case "activity":
                import clockout.activity as home

                return home
            case "workflow":
                import clockout.workflow as home

                return home
            case "App":
                from clockout._app import app as home
            case "Activity" | "Workflow":
                from clockout._app import definitions as home
            case "Batch" | "Header" | "Limit" | "Rate" | "Unique":
                from clockout._app import flow as home
            case "ProcessInfo":
                from clockout._app import process_hooks as home
            case "Retry":
                from clockout._app import retry as home
            case "Client" | "RunHandle" | "TaskHandle":
                from clockout._client import client as home
            case "AsyncClient" | "AsyncRunHandle" | "AsyncTaskHandle":
                from clockout._client import async_client as home
            case "Periodic":
                from clockout._execute import periodic as home
            case "ScalingDecision":
                from clockout._fleet.autoscale import goal as home
            case "ExitReport" | "HookReport" | "RestartedWorker" | "RestartReport" | "ShutdownReport" | "WorkerReport":
                from clockout._core import reports as home
            case _ if name in __all__:
                from clockout._core import models as home
            case _:
                raise AttributeError(f"module 'clockout' has no attribute {name!r}")
        return getattr(home, name)

    def __dir__() -> list[str]:
        return __all__
