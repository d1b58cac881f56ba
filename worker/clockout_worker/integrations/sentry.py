"""Sentry, 2 and 3: a scope for each attempt, and an event for each bad ending and each run that sticks."""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import sentry_sdk
from sentry_sdk import isolation_scope
from sentry_sdk.integrations import logging as sentry_logging
from sentry_sdk.transport import make_transport
from sentry_sdk.utils import event_from_exception

from clockout._core.errors import NonDeterminism
from clockout._core.reasons import TIMEOUTS
from clockout._core.reports import BadEnding
from clockout._execute.attempt import Attempt
from clockout._execute.integrations import NOTHING, Integration
from clockout._values.stored_errors import frames_of, summary_of
from clockout_worker.logs.records import fields_of

_MOST_REMEMBERED = 10_000


class Sentry(Integration):
    def __init__(self) -> None:
        self._stuck: set[tuple[str, str]] = set()
        self._inherited: list[object] = []
        # Or version 2 would make a second event of each failure's line in the log.
        ignore = getattr(sentry_logging, "ignore_logger_for_events", None) or vars(sentry_logging)["ignore_logger"]
        for name in ("clockout.task", "clockout.periodic", "clockout.decider.stuck", "clockout.endings"):
            ignore(name)
        if django_tasks := sys.modules.get("clockout._django.api"):  # Django logs a failed task too.
            ignore(django_tasks.PACKAGE)

    @contextlib.contextmanager
    def running(self, attempt: Attempt) -> Iterator[None]:
        if not sentry_sdk.get_client().is_active():
            yield
            return
        with isolation_scope() as scope:
            scope.clear_breadcrumbs()
            _describe(scope, attempt)
            with _transaction(attempt) if attempt.task_list else NOTHING:
                yield

    def failed(self, attempt: Attempt, error: BaseException) -> None:
        with sentry_sdk.new_scope() as scope:
            _describe(scope, attempt)  # It may never have run here, as after a crash.
            if attempt.reason in TIMEOUTS or frames_of(error) is None:  # Where it was at that moment is chance.
                scope.fingerprint = ["clockout", type(error).__name__, attempt.function_name]
            _capture(error, "rq" if attempt.job else "clockout")

    def stuck(self, run_id: str, workflow: str, error: BaseException) -> None:
        if (run_id, summary_of(error)) in self._stuck:
            return
        if len(self._stuck) >= _MOST_REMEMBERED:
            self._stuck.clear()
        self._stuck.add((run_id, summary_of(error)))
        with isolation_scope() as scope:
            scope.clear_breadcrumbs()
            scope.set_transaction_name(workflow, "task")
            scope.set_tag("clockout.workflow", workflow)
            scope.set_tag("clockout.run_id", run_id)
            if isinstance(error, NonDeterminism):  # Its frames are ours, and alike for every workflow.
                scope.fingerprint = ["clockout", "NonDeterminism", workflow]
            _capture(error, "clockout")

    def ended_badly(self, ending: BadEnding) -> None:
        """Only the error's text is at hand, so the traceback is sent as text too."""
        error_type = ending.error.get("type", ending.status)
        with isolation_scope() as scope:
            scope.clear_breadcrumbs()
            scope.set_transaction_name(ending.name, "task")
            tags = {"workflow": ending.name, "run_id": ending.id}
            if ending.kind == "task":
                tags = {
                    "activity": ending.name,
                    "task_id": ending.id,
                    "run_id": ending.run_id,
                    "task_list": ending.list,
                }
            for name, value in (tags | {"status": ending.status}).items():
                if value:
                    scope.set_tag(f"clockout.{name}", value)
            scope.fingerprint = ["clockout", ending.kind, ending.status, ending.name, error_type]
            scope.set_extra("traceback", ending.error.get("traceback", ""))
            raised = {"type": error_type, "value": str(ending), "mechanism": {"type": "clockout", "handled": False}}
            sentry_sdk.capture_event({"level": "error", "exception": {"values": [raised]}})

    def forked(self) -> None:
        """A transport of its own. The supervisor's has events that would be sent twice, a connection that two
        processes cannot share, and a lock that a flush may have held."""
        if (client := sentry_sdk.get_client()).transport is None:
            return
        self._inherited.append(client.transport)  # Version 2 takes that lock when a transport is collected.
        client.transport = make_transport(client.options)
        if client.monitor and client.transport:
            client.monitor.transport = client.transport

    def flush(self, timeout: float) -> None:
        sentry_sdk.flush(timeout)


def _describe(scope: sentry_sdk.Scope, attempt: Attempt) -> None:
    fields = fields_of(attempt) | {"activity": attempt.function_name}
    scope.set_transaction_name(attempt.function_name, "task")
    scope.set_context("clockout", fields)
    for name in ("task_id", "run_id", "activity", "task_list"):
        if fields[name]:
            scope.set_tag(f"clockout.{name}", fields[name])
    if attempt.job:  # Under the names that Sentry's own integration with RQ gives them.
        scope.set_extra("rq-job", {"job_id": attempt.id, "func": attempt.function_name, "description": attempt.name})


def _transaction(attempt: Attempt) -> Any:
    """Sentry's integration with RQ leaves the producer's trace in a job's `meta`."""
    sdk: Any = sentry_sdk
    stored = attempt.job.meta.get("_sentry_trace_headers") if attempt.job else attempt.headers
    headers, name = dict(stored) if isinstance(stored, Mapping) else {}, attempt.function_name
    if sentry_sdk.VERSION.startswith("2."):
        return sdk.start_transaction(sdk.continue_trace(headers, op="queue.process", name=name, source="task"))
    sdk.continue_trace(headers)
    facts = {"sentry.op": "queue.process", "messaging.message.id": attempt.id}
    return sdk.start_span(
        name=name, attributes=facts | {"messaging.destination.name": attempt.task_list}, parent_span=None
    )


def _capture(error: BaseException, mechanism: str) -> None:
    client = sentry_sdk.get_client()
    if not client.is_active():
        return
    build: Any = event_from_exception
    options = {"client_options": client.options} if sentry_sdk.VERSION.startswith("2.") else {}
    event, hint = build(
        (type(error), error, frames_of(error)), mechanism={"type": mechanism, "handled": False}, **options
    )
    sentry_sdk.capture_event(event, hint=hint)
