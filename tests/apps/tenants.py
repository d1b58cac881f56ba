"""A multi-tenant app."""

import asyncio
import contextvars
import dataclasses

from clockout import App, Client, Retry, activity, workflow
from tests.support.ledger import note

app = App()
tenant = contextvars.ContextVar("tenant", default=None)
left_behind = contextvars.ContextVar("left_behind", default=None)
client = Client(headers=lambda: {"tenant": tenant.get()} if tenant.get() else {})
seen = []


@app.on_process_start
def start():
    left_behind.set("from the hook")


@app.around_task
def scope():
    token = tenant.set(activity.info().headers.get("tenant"))
    try:
        yield
    except Exception as error:
        seen.append(f"{tenant.get()} {type(error).__name__}")
        if activity.info().worker != "test":
            note(seen[-1])
        if "swallow" not in activity.info().headers:
            raise
    finally:
        tenant.reset(token)


def look():
    before = left_behind.get()
    left_behind.set(tenant.get())
    return [tenant.get(), before]


@app.activity
def plain() -> list:
    return look()


@app.activity
async def awaited() -> list:
    await asyncio.sleep(0)
    return look()


@app.activity
def wrapped():
    return awaited()


@app.activity(retry=Retry(2, delay=0), start_to_close=50, schedule_to_close=60)
def second_time() -> dict:
    activity.heartbeat({"attempt": activity.info().attempt})
    if not activity.info().is_last_attempt:
        raise KeyError("first")
    return dataclasses.asdict(activity.info())


@app.activity
def mail(to: str) -> None:
    if to == "nobody":
        raise LookupError(to)
    if to == "again":
        client.enqueue(mail, to)


@app.activity
def signup(to: str) -> str:
    return client.enqueue(mail, to).id


@app.workflow
async def inner() -> dict:
    return (await workflow.execute(second_time.options(headers={"step": "own"})))["headers"]


@app.workflow
async def outer(rounds: int = 1) -> list:
    if rounds:
        workflow.continue_as_new(rounds - 1)
    return [workflow.info().headers, (await workflow.execute("plain"))[0], await workflow.child(inner)]


@app.workflow
async def approval() -> str:
    await workflow.execute(mail, "boss")
    return await workflow.wait_signal("answer")
