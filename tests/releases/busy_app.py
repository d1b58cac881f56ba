"""The app of a fleet that is upgraded while it is busy. It uses only what the docs of 0.1 and 0.2 show.

Every task returns a mark that no other attempt has, and writes that mark in the ledger as its last act.
"""

import asyncio
import json
import os
import time

import clockout
from clockout import App, Retry, activity, workflow
from tests.releases.app import RELEASE
from tests.support.ledger import folder, is_open, wait_at

app = App()
HAS_FLOW_CONTROL = hasattr(clockout, "Limit")
LIMIT = 2
BLADES = 5


def write(file, **facts):
    with (folder() / file).open("a") as lines:
        lines.write(json.dumps({"time": time.monotonic(), "release": RELEASE, **facts}) + "\n")


def finish(key, **facts):
    """It is also the plain RQ job."""
    write("ledger", key=key, mark=(mark := f"{key} {os.urandom(4).hex()}"), **facts)
    return mark


@app.activity
def work(key: str) -> str:
    return finish(key)


@app.activity
def hold(key: str) -> str:
    """It is running at the stop, and so is handed back with its checkpoint."""
    checkpoint = activity.info().details
    activity.heartbeat("halfway")
    write("held", key=key)
    wait_at("upgraded", activity.sleep)
    return finish(key, checkpoint=checkpoint)


@app.activity(retry=Retry(attempts=1000, delay=1, max_delay=1))
def flaky(key: str) -> str:
    if not is_open("upgraded"):
        raise ConnectionError("not yet")
    return finish(key)


@app.activity
def broken(key: str) -> str:
    raise ValueError(key)


@app.activity
def tick() -> str:
    return finish(activity.info().id, is_tick=True)


app.schedule(tick, every=0.5)

if HAS_FLOW_CONTROL:

    @app.activity(fair_by="tenant", limit=clockout.Limit(LIMIT, by="tenant"), rate=clockout.Rate(200))
    def limited(key: str, tenant: str) -> str:
        began = time.monotonic()
        wait_at("upgraded", activity.sleep)
        activity.sleep(0.02)
        return finish(key, limited_since=began)

    @app.activity(unique=clockout.Unique(by="user"))
    def refresh(user: int) -> str:
        return finish(activity.info().id, user=user)


@app.workflow
async def fan(key: str) -> list[str]:
    return await asyncio.gather(*(workflow.execute(work, f"{key}/{n}") for n in range(BLADES)))


@app.workflow
async def order(key: str) -> list[str]:
    """A child, a fan-out with a step that fails until the upgrade, a timer, and then two signals."""
    marks = await workflow.child(fan, f"{key}/child")
    marks += await asyncio.gather(workflow.execute(work, f"{key}/quick"), workflow.execute(flaky, f"{key}/flaky"))
    await workflow.sleep(0.5)
    return [*marks, await workflow.wait_signal("item"), await workflow.wait_signal("item")]


@app.workflow
async def nap(key: str, marks: list[str]) -> list[str]:
    """It sleeps, works and continues as new, and then does the first two again."""
    await workflow.sleep(1)
    marks = [*marks, await workflow.execute(work, f"{key}/{len(marks)}")]
    if len(marks) < 2:
        workflow.continue_as_new(key, marks)
    return marks


@app.workflow
async def waiting(key: str) -> list[str]:
    """Its timer and its child are open through the whole upgrade."""
    timer = asyncio.ensure_future(workflow.sleep(3600))
    marks = await workflow.child(order.options(id=f"{key}-order"), f"{key}-order")
    timer.cancel()
    return marks
