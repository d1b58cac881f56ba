"""Workflows that are wide, deep or busy."""

import asyncio
import contextlib

from clockout import App, Failure, workflow

app = App()


@app.activity
async def step(value):
    return value


@app.workflow
async def fan_out(width, size=0, ending="wait"):
    tasks = [asyncio.create_task(workflow.execute(step, "x" * size)) for _ in range(width)]
    if ending == "wait":
        return len(await asyncio.gather(*tasks))
    await workflow.wait_signal("end")
    if ending == "fail":
        raise Failure("enough")
    if ending == "continue":
        workflow.continue_as_new(0, 0, "complete")
    return 0


@app.workflow
async def stubborn(width, continues=False):
    if continues:
        workflow.continue_as_new(width)
    work = asyncio.gather(*(workflow.execute(step, n) for n in range(width)))
    with contextlib.suppress(asyncio.CancelledError):
        await asyncio.shield(work)
    return len(await work)


@app.workflow
async def tree(children, width):
    await asyncio.gather(*(workflow.child(fan_out, width) for _ in range(children)))


@app.workflow
async def sleepers(children):
    await (asyncio.gather(*(workflow.child(sleepers, 0) for _ in range(children))) if children else asyncio.sleep(600))


@app.workflow
async def chain(depth):
    await (workflow.child(chain.options(id=f"link{depth}"), depth - 1) if depth else workflow.wait_signal("never"))


@app.workflow
async def stream(each, total, so_far=0):
    """It takes numbered signals, and continues as new after `each`."""
    for expected in range(so_far, min(so_far + each, total)):
        if (number := (await workflow.wait_signal("item"))[0]) != expected:
            raise Failure(f"got {number} in place of {expected}")
    if so_far + each < total:
        workflow.continue_as_new(each, total, so_far + each)
    return total


@app.workflow
async def last_look():
    taken = 0
    with contextlib.suppress(TimeoutError):
        while True:
            await workflow.wait_signal("item", timeout=0)
            taken += 1
    return taken
