"""The app under chaos. Its tasks write their own ledger, and return a mark that no other attempt has."""

import asyncio
import contextlib
import functools
import json
import os
import time

import sqlalchemy

from clockout import App, Batch, Limit, Rate, Retry, SessionLost, Unique, activity, workflow
from clockout.outbox import Outbox
from tests.support.ledger import folder, wait_at

app = App()
RETENTION = 4
NEWEST = 3
LIMIT = 2
ITEMS = 12
WEIGHT = 2
ATTEMPTS = 3
CHUNKS = 3
LINKS = 3
# Every mark has it. Marks go into results, errors, chunks and inputs, so a sealed fleet's files must not have it.
SECRET = "swordfish"
RATE = (40, 0.25)
# A worker has the version that was deployed when it started. The producer has the newest throughout.
VERSION = int((folder() / "deployed").read_text()) if "TEST_FOLDER" in os.environ else NEWEST


def engine_in(folder):
    return sqlalchemy.create_engine(f"sqlite:///{folder}/outbox.db?timeout=120")


if "TEST_FOLDER" in os.environ:
    app.outbox(Outbox(engine_in(folder())))


@functools.cache
def _ledger():
    return os.open(folder() / "ledger", os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def note(event, **facts):
    """The ledger stays open, since opening it for each entry would cost about as much as a task."""
    entry = {"event": event, "pid": os.getpid(), "worker": activity.info().worker, "time": time.monotonic(), **facts}
    os.write(_ledger(), f"{json.dumps(entry)}\n".encode())


def _begin(key, event="begin", **facts):
    mark, info = f"{key} {SECRET}{os.urandom(4).hex()}", activity.info()
    if info.headers:
        facts["headers"] = dict(info.headers)
    note(event, key=key, mark=mark, **{"id": info.id} | facts)
    return mark


def _work(key, seconds, **facts):
    mark = _begin(key, **facts)
    if seconds:
        activity.sleep(seconds)
    note("end", mark=mark)
    return mark


def _work_1(key: str, seconds: float = 0) -> str:
    return _work(key, seconds)


def _work_2(key: str, seconds: float = 0, since_2: bool = False) -> str:
    return _work(key, seconds)


def _work_3(key: str, seconds: float = 0, since_2: bool = False, since_3: bool = False) -> str:
    return _work(key, seconds)


work = app.activity(
    (_work_1, _work_2, _work_3)[VERSION - 1], name="work", keep_result=RETENTION, keep_failure=RETENTION
)


@app.activity(
    fair_by="tenant",
    limit=Limit(LIMIT, by="tenant"),
    rate=Rate(*RATE),
    keep_result=RETENTION,
    keep_failure=RETENTION,
)
def limited(key: str, tenant: int, seconds: float) -> str:
    return _work(key, seconds, tenant=tenant)


@app.activity(ordered_by="line", keep_result=RETENTION, keep_failure=RETENTION)
def ordered(key: str, line: int, seconds: float) -> str:
    return _work(key, seconds, line=line)


@app.activity(retry=Retry(attempts=ATTEMPTS, delay=0.05), keep_result=RETENTION, keep_failure=RETENTION)
def shaky(key: str, is_doomed: bool) -> str:
    if is_doomed or activity.info().attempt == 1:
        raise ValueError(_work(key, 0, event="failing"))
    return _work(key, 0)


@app.on_end(ordered, shaky)
def heard(ended):
    note("hook", key=ended.id, result=ended.result, error=ended.error)


@app.activity(unique=Unique(by="user"), keep_result=RETENTION, keep_failure=RETENTION)
def refresh(user: str) -> str:
    return _work(activity.info().id, 0)


@app.activity(keep_result=RETENTION, keep_failure=RETENTION)
def speak(key: str) -> str:
    mark = _begin(key)
    for number in range(CHUNKS):
        activity.emit(f"{mark} {number}")
        activity.sleep(0.03)
    note("end", mark=mark)
    return mark


@app.activity(batch=Batch(size=8, wait=0.2), keep_result=RETENTION, keep_failure=RETENTION)
def gathered(keys: list[str]) -> list[str]:
    batch = os.urandom(8).hex()
    marks = [_work(key, 0.005, id=key, batch=batch) for key in keys]
    note("end", mark=batch)
    return marks


@app.workflow(keep_history=RETENTION)
async def flow(key: str) -> list[str]:
    pauses = 2 if VERSION > 1 and workflow.patched("pause-twice") else 1
    first = await workflow.execute(work, f"{key}-0")
    for _ in range(pauses):
        await workflow.sleep(0.05)
    return [first, *await asyncio.gather(*(workflow.execute(work, f"{key}-{n}", 0.01 * n) for n in (1, 2)))]


@app.workflow(keep_history=RETENTION)
async def spread(key: str) -> list[str]:
    return await workflow.map(work, [f"{key}-{n}" for n in range(ITEMS)], concurrency=3)


@app.workflow(keep_history=RETENTION)
async def link(key: str) -> str:
    return await workflow.execute(work, key)


@app.workflow(keep_history=RETENTION)
async def chain(key: str, marks: list[str]) -> list[str]:
    """Each history emits the last child's mark, runs one more child, and continues as new."""
    if marks:
        workflow.emit(marks[-1])
    if len(marks) < LINKS:
        workflow.continue_as_new(key, [*marks, await workflow.child(link, f"{key}-{len(marks)}")])
    return marks


IN_MEMORY = set()


@app.activity(slots=WEIGHT)
def remember(token: str) -> None:
    IN_MEMORY.add(token)


@app.activity(slots=WEIGHT)
def recall(token: str) -> bool:
    note("heavy", mark=(mark := os.urandom(8).hex()))
    activity.sleep(0.03)
    note("end", mark=mark)
    return token in IN_MEMORY


@app.workflow(keep_history=RETENTION)
async def pinned() -> list[bool]:
    """Returns whether each later step of its session found what the first had left in memory."""
    while True:
        with contextlib.suppress(SessionLost):
            async with workflow.session():
                await workflow.execute(remember, token := str(workflow.uuid()))
                return await asyncio.gather(*(workflow.execute(recall, token) for _ in range(5)))


def padding_of(key, size):
    return (f"{key} ü " * size)[:size]


@app.activity(keep_result=RETENTION, keep_failure=RETENTION)
def large(key: str, padding: str) -> str:
    assert padding == padding_of(key, len(padding))
    return f"{_work(key, 0)}\n{padding}"


@app.workflow(keep_history=RETENTION)
async def tally() -> list[str]:
    keys = []

    @workflow.on_update
    def add(key: str) -> int:
        keys.append(key)
        return len(keys)

    await workflow.wait_signal("close")
    return keys


@app.activity
def blade(fan: str) -> None:
    note("blade", fan=fan)
    activity.sleep(0.05)


@app.workflow(keep_history=RETENTION)
async def fan(key: str) -> None:
    mapped = workflow.map(blade, [key] * 50, concurrency=10)
    await asyncio.gather(mapped, *(workflow.execute(blade, key) for _ in range(50)), workflow.sleep(3600))


@app.workflow(keep_history=RETENTION)
async def collect() -> list[str]:
    """Returns the payloads of the signals that it took. One that begins with `close` ends it."""
    taken = []

    @workflow.on_signal
    def add(payload: str) -> None:
        taken.append(payload)

    await workflow.wait_until(lambda: any(payload.startswith("close") for payload in taken))
    return taken


@app.activity(keep_result=0)
def tick() -> None:
    (folder() / "ticked").touch()


app.schedule(tick, every=1, overlap=True)


@app.activity(keep_result=0)
def on_time() -> None:
    assert activity.info().scheduled_for
    (folder() / "was-on-time").touch()


def put_schedule(client):
    client.put_schedule("on-time", on_time, every=1, overlap=True, catch_up=200)


@app.on_exit
def goodbye(report):
    if (folder() / f"hold-{report.worker}").exists():
        (folder() / f"held-{report.worker}").touch()
        wait_at(report.worker)
    note("exit", name=report.worker, reason=report.reason)


@app.on_host_exit
def power_off(report):
    """It only says that it would."""
    note("host hook", name=report.worker, host=report.host)
