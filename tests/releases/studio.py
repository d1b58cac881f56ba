"""An app that uses what came with release 0.3. Its lists are its own, so it can share a fleet with the other apps."""

import asyncio
from collections import Counter
from decimal import Decimal

import sqlalchemy
from pydantic import BaseModel, SecretStr

from clockout import App, Batch, Description, Retry, SessionLost, activity, workflow
from clockout.outbox import Outbox
from tests.releases.app import AGES, KEPT
from tests.support.ledger import is_open, note, wait_at

STUDIO = "tests.releases.studio"
# The key of the sealed snapshot. It protects nothing.
KEY = "A" * 43 + "="
LARGE = "a long text " * 6000
NOTED = (Decimal("1.50"), {1: b"\xff"}, frozenset("a"), Counter("aab"), [Decimal(1), "1"] * 3)

app = App(name="studio", defaults={"task_list": "studio", "decider_list": "studio", "keep_history": AGES, **KEPT})


def engine_in(folder):
    return sqlalchemy.create_engine(f"sqlite:///{folder}/outbox.db?timeout=60", poolclass=sqlalchemy.NullPool)


def outbox_in(folder, client=None):
    return Outbox(engine_in(folder), client=client)


class Patch(BaseModel):
    title: str = ""
    year: int = 0


@app.activity
def echo(value):
    return value


@app.activity
def fields_set(patch: Patch) -> list[str]:
    return sorted(patch.model_fields_set)


@app.activity
def reveal(secret: SecretStr) -> str:
    return secret.get_secret_value()


@app.activity(retry=Retry(attempts=3, delay=0.01))
def develop() -> int:
    if not is_open("develop"):
        error = ValueError(f"attempt {activity.info().attempt} was too dark")
        error.add_note("grain " * 80)  # A long traceback is stored compressed.
        raise error
    return activity.info().attempt


@app.activity
def speak(words: list[str], gate: str = "") -> int:
    for word in words:
        activity.emit(word)
    if gate:
        wait_at(gate, activity.sleep)
    return len(words)


@app.activity
def render(frame: int) -> int:
    """The first frame fails, and those from the fourth on take until the gate is open."""
    note(f"render {frame}")
    if frame == 0:
        raise ValueError("no such frame")
    if frame > 2:
        wait_at("render", activity.sleep)
    return frame * 10


@app.activity(slots=2)
def mix() -> str:
    note("mix")
    wait_at("mix", activity.sleep)
    return "mixed"


@app.activity(ordered_by="reel")
def cut(reel: str, scene: int) -> int:
    note(f"cut {scene}")
    wait_at("cut", activity.sleep)
    return scene


@app.activity(batch=Batch(size=3, wait=60))
def index(titles: list[str]) -> list[int]:
    """Each title's result is the size of its batch."""
    note("index")
    wait_at("index", activity.sleep)
    return [len(titles)] * len(titles)


@app.activity
def post(letter: str) -> str:
    note(f"post {letter}")
    return letter


@app.on_end(cut, post)
def ended(it: Description) -> None:
    note(f"{it.id} {it.status}")


@app.workflow
async def editing(text: str) -> list:
    """Its history has a large input, a large result and a large signal, and a noted value."""
    copied, noted = await asyncio.gather(workflow.execute(echo, text), workflow.execute(echo, NOTED))
    sent = await workflow.wait_signal("text")
    await workflow.wait_signal("go")
    return [copied == text, sent == text, noted == NOTED]


@app.workflow
async def narrating() -> None:
    workflow.emit("begin")
    await workflow.execute(speak, ["middle"])
    await workflow.wait_signal("go")
    workflow.emit("end")


@app.workflow
async def rendering(count: int) -> list[int | None]:
    frames = await workflow.map(render, range(count), concurrency=2, return_exceptions=True)
    await workflow.wait_signal("go")
    return [None if isinstance(it, Exception) else it for it in frames]


@app.workflow(retry=Retry(attempts=5, delay=0.01, on=[SessionLost]))
async def recording(task_list: str) -> list:
    async with workflow.session(task_list=task_list):
        await workflow.execute(echo.options(task_list=task_list), "warm up")
        return [await workflow.execute(mix.options(task_list=task_list)), workflow.info().attempt]
