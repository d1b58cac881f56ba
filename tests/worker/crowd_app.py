"""Tasks that run in hundreds."""

import asyncio
import os

from clockout import App, activity
from tests.support.ledger import is_open, note

app = App()


@app.activity
async def waits(gate: str, lethal: bool = False) -> None:
    note("begin lethal" if lethal else "begin")
    activity.heartbeat("begun")
    while not is_open(gate):
        await asyncio.sleep(0.2)
    if lethal:
        os._exit(1)


@app.activity
async def large(gate: str) -> str:
    await waits(gate)
    return "x" * 300_000
