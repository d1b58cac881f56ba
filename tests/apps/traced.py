"""An app whose spans are exported only by a flush."""

import os
import time

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter

from clockout import App, otel, workflow
from tests.support.ledger import note


def plain(span):
    return {
        "name": span.name,
        "kind": span.kind.name,
        "trace": span.context.trace_id,
        "id": span.context.span_id,
        "parent": span.parent and span.parent.span_id,
        "ok": span.status.is_ok,
        **span.attributes,
    }


class ToLedger(SpanExporter):
    def export(self, spans):
        for span in spans:
            note("span", span=plain(span))


provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(ToLedger(), schedule_delay_millis=3_600_000))
tracer = provider.get_tracer("shop")
if os.environ.get("TRACING") == "by the app":
    otel.instrument(provider)
elif os.environ.get("TRACING") == "by the launcher":
    trace.set_tracer_provider(provider)
app = App()


@app.activity
async def step(fails: bool = False):
    with tracer.start_as_current_span("query"):
        if fails:
            raise KeyError("no")


@app.activity
def deaf():
    note("deaf")
    time.sleep(600)


@app.workflow
async def shipping():
    await workflow.execute(step)


@app.workflow
async def order():
    with tracer.start_as_current_span("pricing"):
        pass
    await workflow.execute(step)
    note("waiting")
    await workflow.wait_signal("go")
    await workflow.child(shipping)
