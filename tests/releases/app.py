"""An app that every release can run, since it uses only what the first one made public."""

import asyncio
import os
from datetime import timedelta

import clockout
from clockout import App, Retry, activity, workflow
from tests.support.ledger import is_open, note, wait_at

app = App()
AGES = timedelta(days=365 * 50)  # So that nothing in a snapshot passes its retention.
KEPT = {"keep_result": AGES, "keep_failure": AGES}
RELEASE = "earlier" if "releases" in clockout.__file__.split(os.sep) else "today"


@app.activity(**KEPT)
def add(a: int, b: int = 0) -> int:
    return a + b


@app.activity(**KEPT)
def hold(key: str) -> list:
    note(f"begin {key}", release=RELEASE)
    resumed_from = activity.info().details
    activity.heartbeat({"held": key})
    wait_at(key, activity.sleep)
    return [key, resumed_from]


@app.activity(**KEPT)
def fails_until(gate: str) -> int:
    if not is_open(gate):
        raise ValueError("not yet")
    return activity.info().attempt


@app.workflow(keep_history=AGES)
async def total(numbers: list[int]) -> int:
    return sum(await asyncio.gather(*(workflow.execute(add, number, 1) for number in numbers)))


@app.workflow(keep_history=AGES)
async def sleeper(seconds: float) -> int:
    before = await workflow.execute(add, 1)
    await workflow.sleep(seconds)
    return await workflow.execute(add, before, 1)


@app.workflow(keep_history=AGES)
async def inbox(rounds: int = 1, so_far: tuple[str, ...] = ()) -> list[str]:
    """Each round waits for `go`, and only then reads an `item`."""
    await workflow.wait_signal("go")
    so_far = (*so_far, await workflow.wait_signal("item"))
    if rounds > 1:
        workflow.continue_as_new(rounds - 1, so_far)
    return list(so_far)


@app.workflow(keep_history=AGES)
async def family(child_id: str) -> list:
    return await asyncio.gather(workflow.child(total, [1, 2]), workflow.child(inbox.options(id=child_id)))


@app.workflow(keep_history=AGES)
async def calls(name: str, argument: str):
    return await workflow.execute(name, argument)


@app.workflow(keep_history=AGES)
async def buggy() -> str:
    if not is_open("bug"):  # Stands for a deploy that mends the code.
        raise KeyError("a bug")
    return "mended"


PATIENTLY = Retry(attempts=3, delay=3600)

app.schedule(add, cron="@yearly", args=[20, 1], name="new-year")
app.schedule(total, every=AGES, args=[[5]], name="rarely")
