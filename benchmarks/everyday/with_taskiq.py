from typing import Any

from taskiq import SimpleRetryMiddleware

from benchmarks.everyday import inputs
from benchmarks.everyday.inputs import DOCUMENTS, ORDERS, Order
from benchmarks.systems.with_taskiq import broker, noop

broker.add_middlewares(SimpleRetryMiddleware())
if inputs.IS_TRACED:
    from taskiq.middlewares.opentelemetry_middleware import OpenTelemetryMiddleware

    broker.add_middlewares(OpenTelemetryMiddleware(tracer_provider=inputs.tracer_provider()))


@broker.task
async def model(order: Order) -> Order:
    return inputs.echo(order)


@broker.task
async def document(value: Any) -> Any:
    return inputs.echo(value)


@broker.task
async def failure(number: int) -> None:
    inputs.fail_for_good(number)


@broker.task(retry_on_error=True)
async def retried(number: int) -> int:
    return inputs.fail_once(number)


LOADS = {
    "noop": lambda _: noop.kiq(),
    "model 1": lambda _: model.kiq(ORDERS[1]),
    "model 100": lambda _: model.kiq(ORDERS[100]),
    "json 1": lambda _: document.kiq(DOCUMENTS[1]),
    "json 100": lambda _: document.kiq(DOCUMENTS[100]),
    "failure": failure.kiq,
    "retry": retried.kiq,
    "headers": lambda number: noop.kicker().with_labels(request=f"r-{number}").kiq(),
}


def worker(slots: int, *, logs: bool = False) -> list[str]:
    limits = ["--workers", "1", "--max-async-tasks", str(slots), "--max-prefetch", "100"]
    return ["-m", "taskiq", "worker", f"{__name__}:broker", *limits, "--log-level", "INFO" if logs else "WARNING"]


async def send(load: str, count: int) -> None:
    for number in range(count):
        await LOADS[load](number)
