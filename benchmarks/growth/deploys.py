"""What a deploy costs: checking the open runs, and work that waits for the new build."""

import time
from collections.abc import Iterator

from benchmarks.growth.sizes import at_both_sizes, redis_share, working
from benchmarks.rig import Row
from clockout import Activity, Workflow
from tests.support.fleet import Fleet
from tests.support.servers import Redis, wait_until
from tests.support.stored import KEYS

OLD = """
from clockout import App, workflow

app = App(name="shop")

@app.activity
async def step(): ...

@app.workflow
async def order():
    for _ in range(3):
        await workflow.execute(step)
    await workflow.wait_signal("never")
"""
NEW = OLD + "\n@app.activity\nasync def added(): ...\n@app.workflow\nasync def refund(): ...\n"


def check(server: Redis, fleet: Fleet) -> Iterator[Row]:
    def measure(count: int) -> str:
        with working(fleet, fleet.write("old", OLD), "--concurrency", 32):
            for _ in range(count):
                fleet.client.start("order")
            busy = (KEYS.decisions + "default", KEYS.task_list + "default", KEYS.running + "default")
            wait_until(lambda: not any(server.raw.exists(*busy) or time.sleep(0.05) for _ in range(5)), 300)
        began = time.monotonic()
        checking = fleet.launch("--check", app="old").exits()
        took = time.monotonic() - began
        checking.says(f"go on with {count:,} open runs")
        return f"{took:.2f} s from start to exit, so {count / took:,.0f} a second"

    return at_both_sizes(server, "`worker --check` of {} runs of three activities", 2000, measure)


def parked(server: Redis, fleet: Fleet) -> Iterator[Row]:
    def measure(count: int) -> str:
        client = fleet.client
        with working(fleet, fleet.write("old", OLD)):
            tasks = client.enqueue_many(Activity.named("added").options(task_list="default"), [{}] * count)
            runs = [client.start(Workflow.named("refund").options(decider_list="default")) for _ in range(count)]
            wait_until(lambda: server.raw.zcard(KEYS.stuck) == client.lists()[0].parked == count, 120)
            idle = redis_share(server, 5)
            with working(fleet, fleet.write("new", NEW)):
                began = time.monotonic()
                wait_until(lambda: server.raw.exists(KEYS.recent + "completed default", KEYS.runs + "completed") == 2)
                first = time.monotonic() - began
                for handle in (*tasks, *runs):
                    handle.result(120)
                last = time.monotonic() - began
        return f"{idle:.1%} of Redis; one of each done in {first:.2f} s, and all in {last:.1f} s"

    what = "{} tasks and as many runs parked beside an old worker, until a new one joins"
    return at_both_sizes(server, what, 300, measure)


MEASURES = [check, parked]
