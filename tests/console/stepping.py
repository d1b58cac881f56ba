"""Workflows whose steps are in every state."""

import asyncio
from typing import Any

from clockout import App, Limit, Retry, activity, workflow
from tests.support.ledger import note, wait_at

app = App()


@app.activity
def price(order: int, failing: int = -1, slow: int = -1) -> int:
    if order == failing:
        raise LookupError(f"no price for order {order}")
    if order == slow:
        wait_at("slow")
    return order


@app.activity
def price_of(item: list[int]) -> int:
    return price.__wrapped__(*item)


@app.activity
def hold(key: str) -> str:
    note(f"begin {key}")
    wait_at(key)
    return key


@app.activity(limit=Limit(1))
def scarce(key: str) -> None:
    wait_at(key)


@app.activity(retry=Retry(3, delay=3600))
def unlucky() -> None:
    raise ConnectionError("the bank is down")


@app.activity(retry=Retry(3, delay=0))
def stumble() -> str:
    """It hands its first attempt back, and fails its second."""
    if not activity.info().details:
        activity.hand_back("once")
    if activity.info().attempt == 1:
        raise ConnectionError("not yet")
    return "done"


@app.activity(retry=Retry(2, delay=0))
def speak(gate: str) -> None:
    if activity.info().attempt == 1:
        activity.emit("a false start")
        raise ConnectionError("cut off")
    for chunk in ("Hello", ", ", "world", {"api_key": "hunter2"}):
        activity.emit(chunk)
    wait_at(gate)
    activity.emit("Goodbye")


@app.activity
def echo(value: Any) -> Any:
    return value


@app.workflow
async def fan_out(count: int, failing: int = -1, slow: int = -1) -> None:
    await asyncio.gather(*(workflow.execute(price, it, failing, slow) for it in range(count)), return_exceptions=True)


@app.workflow
async def mapped(count: int, failing: int = -1, slow: int = -1) -> None:
    await workflow.map(price_of, [[it, failing, slow] for it in range(count)], return_exceptions=True)


@app.workflow
async def buggy() -> None:
    raise KeyError("the bug")


@app.workflow
async def in_session(task_list: str) -> None:
    async with workflow.session(task_list):
        await workflow.execute(hold.options(task_list=task_list), "session")


@app.workflow
async def every_way() -> None:
    await asyncio.gather(
        workflow.execute(hold, "held"),
        workflow.execute(echo.options(task_list="unserved"), "queued"),
        workflow.execute(scarce, "first"),
        workflow.execute(scarce, "second"),
        workflow.execute(unlucky),
        workflow.execute("unheard_of"),
        workflow.execute(stumble),
        workflow.child(buggy.options(id="buggy")),
        workflow.sleep(3600),
    )


@app.workflow
async def calling(name: str, kwargs: dict[str, Any]) -> Any:
    return await workflow.execute(name, **kwargs)


@app.workflow
async def with_child() -> Any:
    return await workflow.child(calling.options(id="child"), "echo", {"value": 1})


@app.workflow
async def listener(signal: str) -> Any:
    return await workflow.wait_signal(signal)


@app.workflow
async def handling(busy: bool = False) -> None:
    workflow.on_signal(lambda: None, name="poke")
    await (workflow.sleep(3600) if busy else workflow.wait_until(lambda: False))
