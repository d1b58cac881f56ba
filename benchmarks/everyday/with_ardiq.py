import asyncio
from typing import Any

from benchmarks.everyday import inputs
from benchmarks.everyday.inputs import DELAY, DOCUMENTS, ORDERS, Order
from benchmarks.systems.with_ardiq import app, noop, work


@app.task(name="model")
async def model(order: dict) -> dict:
    return inputs.echo(Order.model_validate(order)).model_dump(mode="json")


@app.task(name="document")
async def document(value: Any) -> Any:
    return inputs.echo(value)


@app.task(name="failure", max_retries=0)
async def failure(number: int) -> None:
    inputs.fail_for_good(number)


@app.task(name="retried", backoff_ms=1)
async def retried(number: int) -> int:
    return inputs.fail_once(number)


LOADS = {
    "noop": lambda _: noop.enqueue(),
    "model 1": lambda _: model.enqueue(ORDERS[1].model_dump(mode="json")),
    "model 100": lambda _: model.enqueue(ORDERS[100].model_dump(mode="json")),
    "json 1": lambda _: document.enqueue(DOCUMENTS[1]),
    "json 100": lambda _: document.enqueue(DOCUMENTS[100]),
    "failure": failure.enqueue,
    "retry": retried.enqueue,
    "delay": lambda _: noop.options(delay_ms=round(1000 * DELAY)).enqueue(),
}


def worker(slots: int) -> list[str]:
    return ["-m", __name__, str(slots)]


async def send(load: str, count: int) -> None:
    for number in range(count):
        await LOADS[load](number)


if __name__ == "__main__":
    asyncio.run(work())
