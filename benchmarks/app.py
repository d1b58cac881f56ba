"""The app behind the figures that have no peer."""

import asyncio
import os
import time

from clockout import App, activity, workflow

app = App()


@app.activity(keep_result=1)
def noop() -> None:
    pass


@app.activity
def busy_until_draining() -> float:
    while not activity.draining():
        time.sleep(0.0005)
    return time.monotonic()


@app.workflow
async def in_sequence(count: int) -> None:
    for _ in range(count):
        await workflow.execute(noop)


@app.workflow
async def fanned_out(count: int) -> None:
    await asyncio.gather(*(workflow.execute(noop) for _ in range(count)))


@app.workflow
async def decider_pid() -> int:
    with workflow.unguarded():
        return os.getpid()
