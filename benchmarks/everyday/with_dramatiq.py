import dramatiq

from benchmarks.everyday import inputs
from benchmarks.everyday.inputs import DELAY, DOCUMENTS, ORDERS, Order
from benchmarks.systems.with_dramatiq import noop

echo = dramatiq.actor(inputs.echo, store_results=True)
failure = dramatiq.actor(inputs.fail_for_good, store_results=True, max_retries=0)
retried = dramatiq.actor(inputs.fail_once, store_results=True, min_backoff=1, max_backoff=1)


@dramatiq.actor(store_results=True)
def model(order: dict) -> dict:
    return inputs.echo(Order.model_validate(order)).model_dump(mode="json")


LOADS = {
    "noop": lambda _: noop.send(),
    "model 1": lambda _: model.send(ORDERS[1].model_dump(mode="json")),
    "model 100": lambda _: model.send(ORDERS[100].model_dump(mode="json")),
    "json 1": lambda _: echo.send(DOCUMENTS[1]),
    "json 100": lambda _: echo.send(DOCUMENTS[100]),
    "failure": failure.send,
    "retry": retried.send,
    "delay": lambda _: noop.send_with_options(delay=round(1000 * DELAY)),
    "headers": lambda number: noop.send_with_options(request=f"r-{number}"),
}


def worker(slots: int) -> list[str]:
    return ["-m", "dramatiq", __name__, "--processes", "1", "--threads", str(slots)]


def send(load: str, count: int) -> None:
    for number in range(count):
        LOADS[load](number)
