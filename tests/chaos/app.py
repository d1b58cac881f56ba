"""The app under chaos. Its tasks write their own ledger, and return a mark that no other attempt has."""

import asyncio
import os

from clockout import App, activity, workflow
from clockout._store.scripting import library
from tests.support.ledger import note

app = App()
RETENTION = 4


@app.activity(keep_result=RETENTION, keep_failure=RETENTION)
def work(key: str, seconds: float = 0) -> str:
    mark = f"{key} {os.urandom(4).hex()}"
    note("begin", key=key, mark=mark)
    if seconds:
        activity.sleep(seconds)
    note("end", mark=mark)
    return mark


@app.workflow(keep_history=RETENTION)
async def flow(key: str) -> list[str]:
    first = await workflow.execute(work, f"{key}-0")
    await workflow.sleep(0.05)
    return [first, *await asyncio.gather(*(workflow.execute(work, f"{key}-{n}", 0.01 * n) for n in (1, 2)))]


@app.on_exit
def goodbye(report):
    note("exit", name=report.worker, reason=report.reason)


if os.environ.get("CHAOS_WITHOUT_STALE_CHECK"):
    read, check = library.read, "  if task.claim ~= token then"

    def without_the_check(file):
        return [
            line._replace(text="  if not task.status then") if "settling" in line.place and line.text == check else line
            for line in read(file)
        ]

    library.read = without_the_check
