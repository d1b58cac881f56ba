"""What workflows cost with real arguments, on a worker and in `clockout.testing`: `python -m benchmarks.workflows`."""

import gc
import statistics
import time
import timeit
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial

from pydantic import BaseModel

from benchmarks import rig
from benchmarks.growth.sizes import working
from benchmarks.rig import Row
from clockout import App, Client, Retry, activity, testing, workflow
from tests.support.fleet import Fleet
from tests.support.servers import Redis

app = App()


class Address(BaseModel):
    street: str
    city: str
    postcode: str


class Line(BaseModel):
    product: str
    price: float
    tags: list[str]
    to: Address


class Order(BaseModel):
    placed: datetime
    lines: list[Line]


def order_of(kilobytes: int) -> Order:
    to = Address(street="1 Harbour Street", city="Oslo", postcode="0150")
    lines = [Line(product=f"item-{it:05}", price=it / 4, tags=["red", "large"], to=to) for it in range(8 * kilobytes)]
    return Order(placed=datetime(2030, 1, 1, tzinfo=UTC), lines=lines)


SMALL, LARGE = order_of(1), order_of(100)


@app.activity
def check(order: Order) -> Order:
    return order


@app.activity(retry=Retry(attempts=2, delay=0))
def fail_once() -> None:
    if activity.info().attempt == 1:
        raise ConnectionError("the bank closed the connection")


@app.workflow
async def in_steps(order: Order, steps: int) -> Order:
    for _ in range(steps):
        order = await workflow.execute(check, order)
    return order


@app.workflow
async def with_retries() -> None:
    for _ in range(3):
        await workflow.execute(fail_once)


@app.workflow
async def with_children(order: Order) -> None:
    for _ in range(3):
        await workflow.child(in_steps, order, 0)


@app.workflow
async def basket(order: Order) -> None:
    def replace(new: Order) -> None:
        nonlocal order
        order = new

    workflow.on_signal(replace)
    workflow.on_update(replace)

    @workflow.on_query
    def read() -> Order:
        return order

    await workflow.wait_signal("close")


def median_ms(action: Callable[[], object], times: int) -> str:
    """After one call that warms up."""
    took = []
    for _ in range(times + 1):
        began = time.perf_counter()
        action()
        took.append(1000 * (time.perf_counter() - began))
    return f"{rig.number(statistics.median(took[1:]))} ms"


def at_two_sizes(small: Callable[[], object], large: Callable[[], object]) -> str:
    """Means over the same amount of work. A median would spare only the small one Python's rare full collections."""

    def mean_ms(action: Callable[[], object], times: int) -> str:
        action()
        return f"{rig.number(1000 * timeit.timeit(action, gc.enable, number=times) / times)} ms"

    return f"{mean_ms(small, 50)} and {mean_ms(large, 5)}"


def on_a_worker(_: Redis, fleet: Fleet) -> Iterator[Row]:
    client = fleet.client

    def whole_run(times: int, *call: object) -> str:
        return median_ms(lambda: client.start(*call).result(), times)

    with working(fleet, __spec__.name):
        yield "A run of three steps that each take and return a model of 1 KB", whole_run(100, in_steps, SMALL, 3)
        yield "The same with a model of 100 KB", whole_run(5, in_steps, LARGE, 3)
        yield "A run of three steps that each fail once", whole_run(100, with_retries)
        yield "A run of three children that each take and return 1 KB", whole_run(100, with_children, SMALL)
        run = client.start(basket, SMALL)
        update, query = partial(run.update, "replace", SMALL), partial(run.query, "read", type=Order)
        yield "An update, and a query, of 1 KB", f"{median_ms(update, 200)} and {median_ms(query, 200)}"
        yield "Sending a signal of 1 KB to a handler", median_ms(partial(run.signal, "replace", SMALL), 200)


def long_histories(_: Redis, fleet: Fleet) -> Iterator[Row]:
    with working(fleet, __spec__.name):
        runs = [fleet.client.start(in_steps, SMALL, steps) for steps in (100, 1000)]
        for run in runs:
            run.result()
    replays = (partial(testing.replay, app, run.history()) for run in runs)
    yield "`history()` of 100 steps of 1 KB, and of 1,000", at_two_sizes(*(run.history for run in runs))
    yield "Replaying those histories", at_two_sizes(*replays)


def in_tests(_: Redis, __: Fleet) -> Iterator[Row]:
    def simulate(steps: int) -> None:
        testing.Environment(app).run(in_steps, SMALL, steps)

    def drain(tasks: int) -> None:
        with testing.capture(app) as queue:
            client = Client()
            for _ in range(tasks):
                client.enqueue(check, SMALL)
            assert len(queue.drain()) == tasks

    for what, action in (("`Environment.run` with {} steps", simulate), ("`capture` and `drain` of {} tasks", drain)):
        yield f"{what.format(30)} of 1 KB, and 300", at_two_sizes(partial(action, 30), partial(action, 300))


if __name__ == "__main__":
    measures = {it.__name__: it for it in (on_a_worker, long_histories, in_tests)}
    rig.take_measures(
        __doc__,
        measures,
        "workflows",
        "; on one worker with one slot. Figures at two sizes are means, and the rest medians.",
    )
