"""What the pages say of shutdowns, restarts, workers, lists and schedules."""

import re

import pytest
from playwright.sync_api import expect

from clockout._redis.fields import Schedule
from tests.support import app
from tests.support.servers import wait_until

pytestmark = pytest.mark.slow

YEARLY = "0 0 1 1 *"


def lose(fleet, worker):
    """It dies, and its lease runs out."""
    (incarnation,) = [it.incarnation for it in fleet.client.workers() if it.name == worker.name]
    worker.kill()
    fleet.store.call("ZADD", fleet.store.keys.leases, "XX", 1, incarnation)


def make_overdue(fleet, name):
    fleet.store.call(
        "HSET", fleet.store.keys.schedule + name, Schedule.next_tick, int(fleet.store.clock() - 300) * 1000
    )


def row_of(page, text):
    return page.locator("main").locator("li, tr").filter(has_text=text)


def test_a_shutdown_whose_hook_failed_is_shown_as_failed_everywhere(fleet, client, page):
    fleet.worker("--exit-hook", "false", name="w1")
    assert not client.shutdown(count=1, id="out").ok
    for path in ("/fleet", "/runs"):
        page.goto(path)
        expect(row_of(page, "hook false failed on w1").locator(".badge")).to_have_text("failed")
    for path in ("/runs/out", "/fleet/requests/out"):
        page.goto(path)
        expect(page.locator(".heading .badge").first).to_have_text("failed")
    expect(page.locator("h1")).to_have_text("The shutdown of 1 worker failed")
    assert re.search(r"out +graceful_shutdown +failed", fleet.starter("runs").stdout)


def test_a_shutdown_is_not_listed_as_completed_until_its_hooks_have_run(fleet, client, page):
    fleet.worker(
        "--exit-hook", "for _ in $(seq 3000); do test -e gate-hook && break; sleep 0.1; done", "--hook-timeout", "600"
    )
    fleet.worker("other")
    client.shutdown(count=1, task_list="default", id="out", wait=False)
    client.run("out").result(60)
    page.goto("/fleet")
    badge = page.locator("li[data-key=out] .badge")
    expect(badge).to_have_text("stopping")
    fleet.open("hook")
    expect(badge).to_have_text("completed")


def test_a_shutdown_whose_last_worker_is_lost_has_failed_though_nobody_is_left_to_say_so(fleet, client, page):
    worker = fleet.worker(name="w1")
    client.enqueue(app.hold, "a")
    fleet.sees("begin a")
    client.shutdown(count=1, id="out", wait=False)
    lose(fleet, worker)
    page.goto("/fleet")
    expect(row_of(page, "worker w1 was lost").locator(".badge")).to_have_text("failed")
    page.get_by_role("link", name="out", exact=True).click()
    expect(page.locator("h1")).to_have_text("The shutdown of 1 worker failed")
    expect(page.locator("tbody .badge")).to_have_text("lost")


def test_a_restart_that_halted_says_so(fleet, client, page):
    fleet.worker(name="w1", app=fleet.write("changing", "from tests.support.app import app"))
    fleet.write("changing", "raise KeyError('a bad deploy')")
    assert not client.restart(all=True, id="roll").ok
    page.goto("/fleet")
    expect(row_of(page, "halted at w1").locator(".badge")).to_have_text("failed")
    page.get_by_role("link", name="roll", exact=True).click()
    expect(page.locator("h1")).to_have_text("The restart of 1 worker failed")


def test_a_worker_shows_its_devices_its_session_and_its_notice(fleet, client, page):
    source = """
        from clockout import workflow
        from tests.support.app import app, hold

        @app.workflow
        async def together():
            async with workflow.session():
                await workflow.execute(hold, "a")
    """
    env = {"CUDA_VISIBLE_DEVICES": "3"}
    worker = fleet.worker("--devices", "3", "--notice", "2h", name="w1", app=fleet.write("gpu", source), env=env)
    client.start("together")
    fleet.sees("begin a")
    page.goto("/fleet")
    expect(page.locator("tr[data-key=w1]")).to_contain_text(re.compile(r"1 session\s*device 3"))
    worker.term()
    expect(page.locator("tr[data-key=w1]")).to_contain_text(re.compile(r"notice: (2h00m|1h5\dm) left"))


def test_the_overview_names_and_links_the_list_that_is_furthest_behind(client, page):
    for name in ("paused", "slow", "other"):
        client.enqueue(app.add.options(task_list=name), 1)
    client.pause_list("paused")
    page.goto("/")
    page.get_by_role("link", name=re.compile("^Oldest wait .* on list slow$")).click()
    expect(page.get_by_role("rowheader")).to_have_text([re.compile(r"slow\s+no worker")])


def test_lists_show_batches_heavy_tasks_and_what_waits_behind_each_key(fleet, client, page):
    source = """
        from clockout import App, Batch

        app = App()

        @app.activity(batch=Batch(size=5, wait=0), task_list="rows")
        def record(rows: list[int]) -> None: ...

        @app.activity(slots=4, task_list="video")
        def caption(video: int) -> None: ...
    """
    fleet.worker("other", app=fleet.write("batched", source))
    for number in range(10):
        client.enqueue("record", number)
        client.enqueue("caption", number)
    client.enqueue(app.echo.options(ordered_by="value", id="first"), "acme")
    client.enqueue_many(app.echo.options(ordered_by="value"), [{"value": "acme"}] * 3)
    page.goto("/lists")
    expect(page.locator("[data-key=video]")).to_contain_text("need 30 extra slots")
    expect(page.locator("[data-key=rows]")).to_contain_text("8 queued tasks will go in batches")
    expect(page.locator("[data-key=default]")).to_contain_text("order for value=acme, behind task first, 3 waiting")
    page.get_by_role("link", name="first").click()
    expect(page.locator("h1")).to_have_text("echo")
    assert "heavy on video: the queued tasks" in fleet.starter("lists").stdout


def test_schedules_are_found_by_prefix_and_show_their_zone_and_masked_arguments(client, page):
    for number in range(60):
        client.put_schedule(f"acme/{number:02}", app.add, cron=YEARLY, args=[number])
    client.put_schedule("zed", app.echo, cron=YEARLY, timezone="Europe/Oslo", args=[{"to": "zed", "token": "hunter2"}])
    page.goto("/schedules")
    page.get_by_label("Name begins with").fill("z")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_text([re.compile(r'"to": "zed", "token": "\*\*\*".*Europe/Oslo', re.S)])
    page.goto("/schedules?prefix=acme/")
    page.get_by_role("link", name="Next").click()
    expect(page.locator(".pager")).to_contain_text("51 to 60 of 60")
    page.goto("/schedules?prefix=nobody")
    expect(page.locator("main")).to_contain_text("No schedule matches")


def test_an_overdue_schedule_says_why(fleet, client, page):
    source = f"from tests.support.app import app, add\napp.schedule(add, cron='{YEARLY}', args=[1], name='coded')"
    worker = fleet.worker(app=fleet.write("scheduled", source))
    wait_until(client.schedules)
    worker.term().exits()
    client.put_schedule("put", app.add, cron=YEARLY, args=[1])
    for name in ("coded", "put"):
        make_overdue(fleet, name)
    page.goto("/schedules")
    expect(page.locator("[data-key=put]")).to_contain_text(re.compile(r"overdue by \d+m\d\ds\s*no worker is running"))
    expect(page.locator("[data-key=coded]")).to_contain_text("no worker of its app, scheduled, is running")
    assert "overdue, 1 schedule: no worker is running" in fleet.starter("schedules").stderr


def test_the_last_tick_is_a_link_only_while_it_is_kept(fleet, client, page):
    fleet.worker()
    client.put_schedule("sum", app.add, cron=YEARLY, args=[1])
    task = client.task(fleet.json("schedules", "trigger", "sum")["id"])
    task.result(60)
    page.goto("/schedules")
    expect(page.locator("tbody .badge")).to_have_text("completed")
    page.locator("tbody").get_by_role("link").click()
    expect(page.locator("h1")).to_have_text("add")
    task.delete()
    page.goto("/schedules")
    expect(page.locator("tbody")).to_contain_text("no longer kept")
    expect(page.locator("tbody").get_by_role("link")).to_have_count(0)
