"""With SHOP_TRACES set, spans go to that file. A real shop would give the processor an OTLP exporter."""

import os

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

import clockout.otel

tracer = trace.get_tracer("shop")

if path := os.environ.get("SHOP_TRACES"):
    file = open(path, "a")  # noqa: SIM115  It stays open for as long as the process lives.
    exporter = ConsoleSpanExporter(out=file, formatter=lambda span: span.to_json(indent=None) + "\n")
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    clockout.otel.instrument()
