"""OpenTelemetry tracing. It needs only the API, which comes with the extra `clockout[otel]`."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

try:
    from opentelemetry import context, propagate, trace
    from opentelemetry.trace import SpanContext, SpanKind, StatusCode, TraceFlags
except ModuleNotFoundError as missing:
    missing.add_note("clockout.otel needs opentelemetry-api, which comes with the extra clockout[otel]")
    raise

from clockout._core.text import redact
from clockout._core.version import __version__
from clockout._execute import integrations
from clockout._runs import events
from clockout._runs.events import Event
from clockout._values.failures import type_of
from clockout._values.stored_errors import summary_of

if TYPE_CHECKING:
    from clockout._execute.attempt import Attempt

__all__ = ["instrument", "uninstrument"]


def instrument(tracer_provider: trace.TracerProvider | None = None) -> None:
    """Trace what this process enqueues, starts and runs. Call it in the web process, and in the worker's app.

    The trace travels in the task's headers, through your propagators. These spans are made:

    - `send LIST`, a producer span, for each enqueue or start;
    - `process LIST`, a consumer span, for each attempt of a task;
    - `process WORKFLOW` when a run begins;
    - `close WORKFLOW` when the run's code ends, with `clockout.status`. A run that is terminated or times out has none.

    Where they apply, spans have the attributes `clockout.activity`, `clockout.workflow`, `clockout.run_id` and
    `clockout.attempt`.

    A replay repeats no span, not even those that your workflow code makes, if your sampler follows a span's parent as
    the default does. But the last step of a stuck run makes its spans again each time that it is tried.

    Args:
        tracer_provider: The provider to use in place of the global one.
    """
    uninstrument()
    integrations.ACTIVE.append(_OpenTelemetry(trace.get_tracer("clockout", __version__, tracer_provider)))


def uninstrument() -> None:
    """Stop the tracing that `instrument` began."""
    integrations.ACTIVE[:] = [it for it in integrations.ACTIVE if not isinstance(it, _OpenTelemetry)]


class _Instrumentor:
    """The entry point for `opentelemetry-instrument`."""

    def instrument(self, **options: Any) -> None:
        instrument(options.get("tracer_provider"))


class _OpenTelemetry(integrations.Integration):
    def __init__(self, tracer: trace.Tracer) -> None:
        self._tracer = tracer

    @contextlib.contextmanager
    def sending(self, what: integrations.Sending, headers: dict[str, str]) -> Iterator[None]:
        where = what.options.task_list if what.kind == "activity" else what.options.decider_list
        facts = _messaging("send", where) | {f"clockout.{what.kind}": what.name}
        many = len(what.ids) != 1
        facts |= {"messaging.batch.message_count": len(what.ids)} if many else {"messaging.message.id": what.ids[0]}
        with _current(self._tracer.start_span(f"send {where}", kind=SpanKind.PRODUCER, attributes=facts)):
            propagate.inject(headers)
            yield

    @contextlib.contextmanager
    def running(self, attempt: "Attempt") -> Iterator[None]:
        if not attempt.task_list:  # A periodic run is no message.
            yield
            return
        facts = _messaging("process", attempt.task_list)
        facts |= {"messaging.message.id": attempt.id, "messaging.client.id": attempt.worker}
        facts |= {"clockout.activity": attempt.function_name, "clockout.attempt": attempt.number}
        facts |= {"clockout.run_id": attempt.run_id} if attempt.run_id else {}
        token = context.attach(_extract(attempt.headers))
        try:
            name = f"process {attempt.task_list}"
            with _current(span := self._tracer.start_span(name, kind=SpanKind.CONSUMER, attributes=facts)):
                yield
                if attempt.noticed or (attempt.reason and time.monotonic() >= attempt.deadline):
                    _fail(span, str(attempt.reason), f"it returned after it was cancelled ({attempt.reason})")
        finally:
            context.detach(token)

    def entering_run(self, run: integrations.LiveRun) -> None:
        parent = _extract(run.headers)
        span = _SilentInReplay(run, trace.get_current_span(parent).get_span_context())
        context.attach(trace.set_span_in_context(span, parent))

    def beginning_run(self, start: Event, headers: dict[str, str]) -> Callable[[], object]:
        """A span that is never ended is never sent."""
        parent = _extract(start.get("headers") or {})
        facts = _messaging("process", None) | {"messaging.message.id": start["run_id"]} | _of_run(start)
        span = self._tracer.start_span(f"process {start['name']}", parent, SpanKind.CONSUMER, facts)
        propagate.inject(headers, trace.set_span_in_context(span, parent))
        return span.end

    def closed_run(self, start: Event, headers: Mapping[str, str], closing: Event) -> None:
        facts = _of_run(start) | {"clockout.status": events.CLOSINGS[closing["type"]]}
        span = self._tracer.start_span(f"close {start['name']}", _extract(headers), attributes=facts)
        if error := closing.get("error"):
            _fail(span, error["type"], f"{error['type']}: {error['message']}")
        span.end()


class _SilentInReplay(trace.NonRecordingSpan):
    """The parent of the spans that workflow code makes. In a replay it is not sampled, and so nor are they."""

    def __init__(self, run: integrations.LiveRun, real: SpanContext) -> None:
        super().__init__(real)
        self._run = run
        self._unsampled = SpanContext(real.trace_id or 1, real.span_id or 1, True, TraceFlags(0))

    def get_span_context(self) -> SpanContext:
        return self._unsampled if self._run.is_replaying else super().get_span_context()


def _extract(headers: Mapping[str, str]) -> context.Context:
    return propagate.extract(headers, context.Context())


def _messaging(operation: str, destination: str | None) -> dict[str, Any]:
    facts = {
        "messaging.system": "clockout",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
    }
    return facts | {"messaging.destination.name": destination} if destination else facts


def _of_run(start: Event) -> dict[str, Any]:
    return {"clockout.workflow": start["name"], "clockout.run_id": start["run_id"]}


@contextlib.contextmanager
def _current(span: trace.Span) -> Iterator[None]:
    with trace.use_span(span, end_on_exit=True, record_exception=False, set_status_on_exception=False):
        try:
            yield
        except BaseException as error:
            with contextlib.suppress(Exception):  # Its attributes may be the user's code.
                span.record_exception(error)
            _fail(span, type_of(error), summary_of(error))
            raise


def _fail(span: trace.Span, kind: str, description: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR, redact(description))
