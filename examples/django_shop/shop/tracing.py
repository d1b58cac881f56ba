"""One trace for a request and the tasks that it enqueues."""

import os

import clockout.otel
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter


def set_up():
    provider = TracerProvider()
    if os.environ.get("SHOP_TRACES"):
        provider.add_span_processor(BatchSpanProcessor(ConsoleSpanExporter()))
    trace.set_tracer_provider(provider)
    clockout.otel.instrument()


def middleware(get_response):
    def handle(request):
        with trace.get_tracer("shop").start_as_current_span(request.method, kind=trace.SpanKind.SERVER) as span:
            response = get_response(request)
            response["Trace-Id"] = trace.format_trace_id(span.get_span_context().trace_id)
            return response

    return handle
