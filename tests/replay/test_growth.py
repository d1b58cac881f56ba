"""What a decision costs does not grow with the runs beside it, or with what waits in its own."""

import asyncio
from types import SimpleNamespace

from clockout import App, Client, Limit, testing, workflow
from clockout._runs.decider.live_runs import LiveRun, RunCache
from clockout._runs.replay.loop import Loop
from clockout._testing.flow import Line
from tests.replay.kit import start


def live_run():
    return LiveRun(SimpleNamespace(loop=SimpleNamespace(tasks={}), maps={}, fetched=0, largest_fetched=0), size=1000)


def test_runs_that_take_turns_are_mostly_found_in_a_cache_that_is_a_little_too_small():
    dropped, found = [], 0
    cache = RunCache(dropped.append, budget=1000 * live_run().weight)
    for turn in range(12_000):
        run = cache.take(key := str(turn % 1200))
        found += run is not None
        cache.keep(key, run or live_run())
    assert found > 6000, "the least recently used would never be found"
    assert 12_000 - found - len(dropped) == 1000


def test_a_signal_wakes_one_waiter(monkeypatch):
    async def flow(count):
        await asyncio.gather(*(workflow.wait_signal("done") for _ in range(count)))

    def steps_with(count):
        calls.clear()
        started = start(flow, count)
        for _ in range(count):
            started.signal("done")
        started.result()
        return len(calls)

    calls, call_soon = [], Loop.call_soon
    monkeypatch.setattr(Loop, "call_soon", lambda *args, **keywords: calls.append(1) or call_soon(*args, **keywords))
    assert steps_with(200) < 11 * steps_with(20)


def test_a_runs_tasks_stay_out_of_the_set_that_asyncio_keeps_for_all_loops():
    async def flow():
        await workflow.wait_signal("never")

    started = start(flow)
    (loop,) = {task.get_loop() for task in started._run.execution.loop.tasks}
    everyones = getattr(asyncio.tasks, "_scheduled_tasks", None) or getattr(asyncio.tasks, "_all_tasks", ())
    assert [task for task in everyones if task.get_loop() is loop] == []


def test_a_run_forgets_the_names_of_signals_that_it_is_done_with():
    async def flow():
        for number in range(100):
            await workflow.wait_signal(f"done-{number}")

    started = start(flow)
    for number in range(50):
        started.signal(f"done-{number}")
    mailbox = started._run.execution.mailbox
    assert ([*mailbox._waiters], [*mailbox._unread]) == (["done-50"], [])


def test_the_kit_does_not_replay_a_whole_history_for_each_query(monkeypatch):
    async def flow():
        total = 0
        workflow.on_query(lambda: total, name="total")
        while True:
            total += await workflow.wait_signal("add")

    def steps_with(count):
        calls.clear()
        started = start(flow)
        for total in range(1, count + 1):
            started.signal("add", 1)
            assert started.query("total") == total
        return len(calls)

    calls, call_soon = [], Loop.call_soon
    monkeypatch.setattr(Loop, "call_soon", lambda *args, **keywords: calls.append(1) or call_soon(*args, **keywords))
    assert steps_with(100) < 11 * steps_with(10)


def test_the_kit_does_not_look_at_every_key_of_a_limit_to_start_a_task(monkeypatch):
    app = App()

    @app.activity(limit=Limit(1, by="tenant"))
    def sync(tenant: int) -> None:
        pass

    def looks_with(tenants):
        looks.clear()
        with testing.capture(app) as queue:
            Client().enqueue_many(sync, [{"tenant": it} for it in range(tenants)])
            assert len(queue.drain()) == tenants
        return len(looks)

    looks, opens = [], Line._opens
    monkeypatch.setattr(Line, "_opens", lambda *args: looks.append(1) or opens(*args))
    assert looks_with(100) < 11 * looks_with(10)
