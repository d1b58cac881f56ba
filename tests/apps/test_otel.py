"""One trace, from a request through a workflow to its activities."""

import asyncio
import sys
from collections import Counter
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from clockout import AsyncClient, otel
from tests.apps.traced import plain
from tests.support.servers import wait_until

pytestmark = pytest.mark.slow

APP = "tests.apps.traced"
TRACED = {"TRACING": "by the app"}


@pytest.fixture
def web(fleet):
    """This process, traced. `spans()` has its spans and the workers'."""
    fleet.fresh = True
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    otel.instrument(provider)
    otel.instrument(provider)
    provider.request = lambda: provider.get_tracer("web").start_as_current_span("request")
    provider.spans = lambda: [
        *map(plain, exporter.get_finished_spans()),
        *(entry["span"] for entry in fleet.entries() if entry["event"] == "span"),
    ]
    yield provider
    otel.uninstrument()


def paths(spans):
    by_id = {span["id"]: span for span in spans}

    def path(span):
        return f"{path(by_id[span['parent']])} > {span['name']}" if span["parent"] else span["name"]

    return Counter(map(path, spans))


@pytest.mark.parametrize("has_request", [True, False])
def test_a_run_is_one_trace_and_a_replay_repeats_no_span(fleet, client, web, has_request):
    first = fleet.worker(app=APP, env=TRACED)
    if has_request:
        with web.request():
            run = client.start("order")
    else:
        run = client.run(fleet.json("start", "order")["id"])
    fleet.sees("waiting")
    first.term().exits()
    second = fleet.worker(app=APP, env=TRACED)
    run.signal("go")
    run.result(30)
    second.term().exits()
    top = "request > send default > process order" if has_request else "process order"
    inside = ["", " > process default", " > process default > query"]
    expected = [top + it for it in (*inside, " > pricing", " > close order")]
    expected += [f"{top} > process shipping{it}" for it in (*inside, " > close shipping")]
    assert paths(web.spans()) == Counter(expected + (["request", "request > send default"] if has_request else []))
    assert len({span["trace"] for span in web.spans()}) == 1


def test_a_task_follows_the_messaging_conventions(fleet, client, web):
    worker = fleet.worker("--concurrency", 2, app=APP, env=TRACED)
    with web.request():
        handle = asyncio.run(AsyncClient(fleet.url).enqueue("step", fails=True))
    wait_until(lambda: handle._blocking.status() == "failed")
    worker.term().exits()
    spans = {span["name"]: span for span in web.spans()}
    for operation, kind in (("send", "PRODUCER"), ("process", "CONSUMER")):
        assert spans[f"{operation} default"].items() >= {
            "kind": kind,
            "messaging.system": "clockout",
            "messaging.operation.type": operation,
            "messaging.destination.name": "default",
            "messaging.message.id": handle.id,
            "clockout.activity": "step",
        }.items()  # fmt: skip
    assert (spans["process default"]["ok"], spans["process default"]["error.type"]) == (False, "KeyError")
    assert spans["process default"]["parent"] == spans["send default"]["id"]


@pytest.mark.parametrize("ending", ["a child is replaced", "a child is killed"])
def test_the_apps_own_spans_are_flushed_though_we_trace_nothing(fleet, client, web, ending):
    flags = ("--term-timeout", 0, "--cancel-timeout", 1, "--concurrency", 2)
    worker = fleet.worker(*(flags if "killed" in ending else ("--max-tasks-per-child", 2)), app=APP)
    for handle in client.enqueue_many("step", [{}] * 3):
        handle.result(20)
    if "killed" in ending:
        client.enqueue("deaf")
        fleet.sees("deaf")
    worker.term().exits()
    assert [span["name"] for span in web.spans()].count("query") == 3


def test_it_works_under_opentelemetry_instrument_through_a_restart(fleet, client, web):
    launcher = Path(sys.executable).with_name("opentelemetry-instrument")
    worker = fleet.worker(app=APP, env={"TRACING": "by the launcher"}, under=[launcher])
    for _ in range(2):
        with web.request():
            client.enqueue("step").result(20)
        assert client.restart(all=True).ok
    worker.term().exits()
    assert paths(web.spans())["request > send default > process default > query"] == 2
