"""The app that `starter demo` runs. Each task writes to a ledger, from which the demo counts its runs."""

import asyncio
import os

from clockout import App, ExitReport, activity, workflow

app = App()


def _note(event: str) -> None:
    if ledger := os.environ.get("CLOCKOUT_DEMO_LEDGER"):
        with open(ledger, "a") as file:
            file.write(event + "\n")


def _wait_at_the_gate() -> None:
    """The demo opens it once it has chosen among busy workers, however long that takes on its machine."""
    while (gate := os.environ.get("CLOCKOUT_DEMO_GATE")) and not os.path.exists(gate):
        activity.sleep(0.05)


@app.activity
def resize(photo: str, seconds: float = 1.0) -> str:
    _note(f"begin {photo}")
    _wait_at_the_gate()
    activity.sleep(seconds)
    _note(f"end {photo}")
    return f"small-{photo}"


@app.workflow
async def album(photos: list[str], seconds: float = 1.0) -> list[str]:
    return await asyncio.gather(*(workflow.execute(resize, photo, seconds) for photo in photos))


@app.on_exit
def say_goodbye(report: ExitReport) -> None:
    _note(f"hook {report.worker}")
