"""Huey pickles its arguments and results, so it checks no model."""

from benchmarks.everyday import inputs
from benchmarks.everyday.inputs import DELAY, DOCUMENTS, ORDERS
from benchmarks.systems.with_huey import huey, noop

echo, failure, retried = huey.task()(inputs.echo), huey.task()(inputs.fail_for_good), huey.task(1)(inputs.fail_once)

LOADS = {
    "noop": lambda _: noop(),
    "model 1": lambda _: echo(ORDERS[1]),
    "model 100": lambda _: echo(ORDERS[100]),
    "json 1": lambda _: echo(DOCUMENTS[1]),
    "json 100": lambda _: echo(DOCUMENTS[100]),
    "failure": failure,
    "retry": retried,
    "delay": lambda _: noop.schedule(delay=DELAY),
}


def worker(slots: int, *, logs: bool = False) -> list[str]:
    return ["-m", "huey.bin.huey_consumer", f"{__name__}.huey", "--workers", str(slots), *["--quiet"] * (not logs)]


def send(load: str, count: int) -> None:
    for number in range(count):
        LOADS[load](number)
