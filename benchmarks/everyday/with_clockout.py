from benchmarks.everyday import inputs
from benchmarks.everyday.inputs import DELAY, DOCUMENTS, ORDERS, Order
from benchmarks.systems import URL
from benchmarks.systems.with_clockout import app, client, noop
from clockout import AsyncClient, Retry

if inputs.IS_TRACED:
    from clockout import otel

    otel.instrument(inputs.tracer_provider())

document, failure = app.activity(inputs.echo), app.activity(inputs.fail_for_good)
retried = app.activity(inputs.fail_once, retry=Retry(attempts=2, delay=0))


@app.activity
def model(order: Order) -> Order:
    return inputs.echo(order)


LOADS = {
    "noop": lambda client, _: client.enqueue(noop),
    "model 1": lambda client, _: client.enqueue(model, ORDERS[1]),
    "model 100": lambda client, _: client.enqueue(model, ORDERS[100]),
    "json 1": lambda client, _: client.enqueue(document, DOCUMENTS[1]),
    "json 100": lambda client, _: client.enqueue(document, DOCUMENTS[100]),
    "by name": lambda client, _: client.enqueue("model", DOCUMENTS[1]),
    "failure": lambda client, number: client.enqueue(failure, number),
    "retry": lambda client, number: client.enqueue(retried, number),
    "delay": lambda client, _: client.enqueue(noop.options(delay=DELAY)),
    "headers": lambda client, number: client.enqueue(noop.options(headers={"request": f"r-{number}"})),
}
_async_client = AsyncClient(URL)


def worker(slots: int, *, logs: bool = False) -> list[str]:
    return ["-m", "clockout_worker", "--app", __name__, "--url", URL, f"--concurrency={slots}", *["-q"] * (not logs)]


def send(load: str, count: int) -> None:
    for number in range(count):
        LOADS[load](client, number)


async def send_awaited(load: str, count: int) -> None:
    for number in range(count):
        await LOADS[load](_async_client, number)
