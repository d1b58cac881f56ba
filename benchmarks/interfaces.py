"""What the commands, Django, an outbox and the console cost: `python -m benchmarks.interfaces`."""

import csv
import json
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from pydantic import BaseModel

from benchmarks import rig
from benchmarks.rig import Row, number
from clockout import App, workflow
from tests.support.fleet import Fleet
from tests.support.servers import Redis, free_port

app = App()
# How many lines make an order of 1 KB, and one of 100 KB.
SMALL, LARGE = 14, 1400
ROWS = (5_000, 50_000)


class Line(BaseModel):
    sku: str
    count: int
    price: float
    note: str


class Order(BaseModel):
    customer: str
    lines: list[Line]


@app.activity
def ship(order: Order) -> Order:
    return order


@app.activity
def echo(order):
    return order


@app.workflow
async def pass_on(order: Any, steps: int) -> None:
    for _ in range(steps):
        order = await workflow.execute(echo, order)


def order_of(lines: int) -> dict[str, Any]:
    made = [{"sku": f"SKU-{at:06}", "count": at, "price": at + 0.25, "note": "by the door"} for at in range(lines)]
    return {"customer": "Ada", "lines": made}


def cpu_of_python(fleet: Fleet, *arguments: object, times: int = 7) -> float:
    """The median milliseconds of a new interpreter."""

    def used() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    command, took = [sys.executable, *map(str, arguments)], []
    for _ in range(times):
        before = used()
        subprocess.run(command, env=fleet.env, cwd=fleet.folder, check=True, capture_output=True)
        took.append(1000 * (used() - before))
    return statistics.median(took)


def cpu_of_starter(fleet: Fleet, *arguments: object, times: int = 7) -> float:
    return cpu_of_python(fleet, "-m", "clockout_starter", *arguments, times=times)


def cpu_of_call(call: Callable[[], object], times: int) -> float:
    """The mean microseconds, after a first call."""
    call()
    before = time.process_time()
    for _ in range(times):
        call()
    return 1e6 * (time.process_time() - before) / times


def imports(_: Redis, fleet: Fleet) -> Iterator[Row]:
    bare = cpu_of_python(fleet, "-c", "pass")
    for statement in ("import clockout", "from clockout import App, Client"):
        yield f"`{statement}`", f"{cpu_of_python(fleet, '-c', statement) - bare:.0f} ms"


def commands(_: Redis, fleet: Fleet) -> Iterator[Row]:
    fleet.worker("--quiet", app=__spec__.name)
    for ours, theirs in (("--help", ["--help"]), ("workers", ["info", "--url", fleet.url])):
        of_rq = cpu_of_python(fleet, "-m", "rq.cli", *theirs)
        yield f"`starter {ours}`", f"{cpu_of_starter(fleet, ours):.0f} ms; `rq {theirs[0]}` takes {of_rq:.0f} ms"
    took = cpu_of_starter(fleet, "enqueue", "ship", f"order={json.dumps(order_of(SMALL))}", "--wait")
    yield "`starter enqueue --wait`, with a model of 1 KB", f"{took:.0f} ms"
    (task := fleet.client.enqueue(echo, order_of(10 * LARGE))).result(60)
    yield "`starter result`, for a result of 1 MB", f"{cpu_of_starter(fleet, 'result', task.id, times=3):.0f} ms"


def files(_: Redis, fleet: Fleet) -> Iterator[Row]:
    fleet.worker("--quiet", app=__spec__.name).term().exits()
    order, figures = order_of(3), []
    for count in ROWS:
        (fleet.folder / "rows.json").write_text(f"{json.dumps({'order': order})}\n" * count)
        with (fleet.folder / "rows.csv").open("w", newline="") as table:
            csv.writer(table).writerows([["order"], *[[json.dumps(order)]] * count])
        took = [cpu_of_starter(fleet, "enqueue", "ship", "--file", it, times=1) for it in ("rows.json", "rows.csv")]
        figures.append(f"{count:,} rows: {took[0] / 1000:.1f} s as JSON, {took[1] / 1000:.1f} s as CSV")
    yield "`starter enqueue --file`, with a nested model in each row", "; ".join(figures)
    took = [cpu_of_starter(fleet, "tasks", "--limit", limit, times=1) for limit in (1000, 10_000)]
    yield "`starter tasks`", f"1,000 rows: {took[0]:,.0f} ms; 10,000 rows: {took[1]:,.0f} ms"


def django_task(order: Any) -> None:
    pass


def in_django(_: Redis, fleet: Fleet) -> Iterator[Row]:
    import django
    from django.conf import settings
    from django.db import transaction

    backend = {"BACKEND": "clockout.django.Backend", "OPTIONS": {"url": fleet.url}}
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
    settings.configure(TASKS={"default": backend}, DATABASES={"default": database})
    django.setup()
    import django_tasks

    task, order = django_tasks.task(django_task), order_of(SMALL)
    id = task.enqueue(order).id
    calls = {
        "`Client.enqueue`": lambda: fleet.client.enqueue(echo, order),
        "Django's `enqueue`": lambda: task.enqueue(order),
        "in a transaction": transaction.atomic(lambda: task.enqueue(order)),
        "`get_result`": lambda: task.get_result(id),
    }
    yield "Django, with 1 KB", "; ".join(f"{name}: {number(cpu_of_call(it, 1000))} µs" for name, it in calls.items())


def outbox(_: Redis, fleet: Fleet) -> Iterator[Row]:
    import sqlalchemy

    from clockout.outbox import Outbox

    engine = sqlalchemy.create_engine("sqlite://")
    box, small, large = Outbox(engine, client=fleet.client), order_of(SMALL), order_of(LARGE)
    box.create_table()
    with engine.begin() as connection:
        of_small = cpu_of_call(lambda: box.enqueue(connection, echo, small), 1000)
        of_large = cpu_of_call(lambda: box.enqueue(connection, echo, large), 50)
    yield "`Outbox.enqueue`, into SQLite", f"1 KB: {number(of_small)} µs; 100 KB: {number(of_large)} µs"


def console(_: Redis, fleet: Fleet) -> Iterator[Row]:
    import httpx

    fleet.worker("--quiet", app=__spec__.name)
    task, run = fleet.client.enqueue(echo, order_of(LARGE)), fleet.client.start(pass_on, order_of(LARGE // 4), 20)
    task.result(60)
    run.result(60)
    port = free_port()
    served = fleet.background("console", "--no-token", "--http", str(port)).says("The console is at")
    pages = {"a task with 100 KB in and out": f"/tasks/{task.id}", "a run of 20 steps with 25 KB": f"/runs/{run.id}"}
    figures = []
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as web:
        for what, path in pages.items():
            web.get(path).raise_for_status()
            before = rig.cpu_seconds([served.pid])
            for _ in range(5):
                web.get(path).raise_for_status()
            figures.append(f"{what}: {1000 * (rig.cpu_seconds([served.pid]) - before) / 5:.0f} ms")
    yield "Drawing a page of the console", "; ".join(figures)


if __name__ == "__main__":
    measures = {it.__name__: it for it in (imports, commands, files, in_django, outbox, console)}
    rig.take_measures(__doc__, measures, "interfaces", "; the CPU time of the process that is named, without Redis's.")
