"""A confirmation does what its preview showed, or shows what has changed and asks again."""

import os
import pty
import re

import pytest
from playwright.sync_api import expect

from tests.console import till
from tests.console.browsing import confirm, dialog, press, toast
from tests.support import app
from tests.support.servers import wait_until

pytestmark = pytest.mark.slow

TILL = till.__name__


def waiting_order(client, id="order", **options):
    run = client.start(till.order.options(id=id, **options))
    wait_until(lambda: run.describe().waits_for == "signal approve")
    return run


def test_a_reset_that_would_now_repeat_a_payment_says_so_and_asks_again(fleet, client, page):
    fleet.worker(app=TILL)
    run = waiting_order(client)
    page.goto("/runs/order")
    page.get_by_label("Rewind to before").fill("start")
    press(page, "Reset…")
    expect(dialog(page)).to_contain_text("Runs again: nothing")
    run.signal("approve", till.Approval(by="ada"))
    run.result(30)
    confirm(page, "Runs again: nothing", "Reset")
    expect(dialog(page)).to_contain_text("Things have changed")
    expect(dialog(page).locator(".new").first).to_have_text("Runs again: task pay")
    assert (run.status(), len(fleet.events("paid")), client.log()) == ("completed", 1, [])
    confirm(page, "Runs again: task pay", "Reset")
    fleet.sees("paid 5 to ada", 2)


def test_starter_asks_again_too(fleet, client):
    fleet.worker(app=TILL)
    run, (ours, theirs) = waiting_order(client), pty.openpty()
    asking = fleet.background_on(theirs, "reset", "order", "--to", "start").says("Go on?")
    run.signal("approve", till.Approval(by="ada"))
    run.result(30)
    os.write(ours, b"y\n")
    asking.says("Go on?", 2)
    os.write(ours, b"n\n")
    assert re.search("runs again: nothing.*has moved on.*runs again: task pay", asking.exits(1).log, re.S)
    assert (run.status(), len(fleet.events("paid"))) == ("completed", 1)
    for end in (ours, theirs):
        os.close(end)


def test_a_termination_spares_the_run_that_has_taken_the_id_since(fleet, client, page):
    fleet.worker(app=TILL)
    first = waiting_order(client)
    page.goto("/runs/order")
    press(page, "Terminate…")
    expect(dialog(page)).to_contain_text("1 run of order")
    first.terminate()
    second = client.start(till.tab.options(id="order"))
    confirm(page, "1 run of order", "Terminate")
    expect(dialog(page)).to_contain_text(re.compile("1 run of tab.*Things have changed", re.S))
    press(page, "Go back")
    assert second.status() == "running"


def test_a_retirement_asks_again_once_its_worker_has_become_the_last(fleet, client, page):
    workers = {it.name: it for it in fleet.workers(2)}
    page.goto("/fleet")
    press(page, "Retire…")
    expect(dialog(page)).to_contain_text("its lists keep other workers")
    (other,) = (it for it in workers if f"{it} on" not in dialog(page).text_content().lower())
    client.shutdown(workers=[other])
    confirm(page, "Retire 1 worker", "Retire")
    expect(dialog(page).locator(".warning.new")).to_contain_text("Task list default is left with no worker")
    assert [it.state for it in client.workers() if it.name != other] == ["idle"]


def test_quieting_the_last_worker_of_a_list_warns(fleet, page):
    fleet.worker()
    page.goto("/fleet")
    press(page, "Quiet…")
    expect(dialog(page).locator(".warning")).to_contain_text("Task list default is left with no worker")


def test_cancel_all_reaches_the_tasks_that_have_started_since_and_says_that_it_only_asked_them(fleet, client, page):
    tasks = client.enqueue_many(app.polite, [{"key": str(it)} for it in range(8)])
    page.goto("/tasks")
    press(page, "Cancel all…")
    expect(dialog(page)).to_contain_text("Cancel 8 tasks")
    fleet.worker("--concurrency", 2)
    wait_until(lambda: len(fleet.events("begin")) == 2)
    confirm(page, "Cancel 8 tasks", "Cancel them")
    expect(dialog(page)).to_contain_text("Cancelled 6 tasks, and asked 2 running tasks to stop")
    wait_until(lambda: {it.status() for it in tasks} == {"cancelled"})


def test_a_task_that_has_ended_does_not_hold_back_the_rest_of_a_selection(client, page):
    ended, *others = client.enqueue_many(app.add, [{"a": 1}] * 3)
    page.goto("/tasks")
    page.get_by_label("Select all").check()
    ended.cancel()
    press(page, "Cancel…")
    confirm(page, f"It leaves out 1 task: task {ended.id} is cancelled", "Cancel them")
    expect(toast(page)).to_have_text("Cancelled 2 tasks")
    assert [it.status() for it in others] == ["cancelled"] * 2


def test_a_retry_that_was_confirmed_passes_over_a_task_that_has_failed_again_since(fleet, client, web):
    fleet.worker()
    task = client.enqueue(app.fail)
    wait_until(lambda: task.status() == "failed")
    shown = web.post("/api/tasks/retry", json={"all": True, "dry_run": True}).json()
    task.retry()
    wait_until(lambda: task.status() == "failed")
    assert (shown["count"], web.post("/api/tasks/retry", json={"all": True} | shown["confirm"]).json()["count"]) == (
        1,
        0,
    )


def test_runs_are_terminated_by_their_ticks_and_deleted_by_a_filter(fleet, client, page):
    fleet.worker(app=TILL)
    runs = [waiting_order(client, id, tags=[id[0]]) for id in ("a1", "a2", "b1", "b2")]
    page.goto("/runs")
    for id in ("a1", "a2", "b1"):
        page.get_by_label(f"Select {id}").check()
    press(page, "Terminate…")
    expect(dialog(page)).to_contain_text("Terminate 3 runs of order")
    runs[2].terminate()
    successor = waiting_order(client, "b1")
    confirm(page, "Terminate 3 runs", "Terminate")
    expect(dialog(page)).to_contain_text(re.compile("Terminated 2 runs.*Passed over 1 run", re.S))
    assert [it.status() for it in (*runs[:2], successor, runs[3])] == ["terminated"] * 2 + ["running"] * 2
    page.goto("/runs?tag=a")
    press(page, "Delete…")
    confirm(page, "Delete 2 runs", "Delete")
    expect(toast(page)).to_have_text("Deleted 2 runs")
    assert sorted(it.id for it in client.runs()) == ["b1", "b2"]


def test_a_reset_of_many_passes_over_a_run_that_has_moved_on(fleet, client, page):
    fleet.worker(app=TILL)
    moved, still = waiting_order(client, "moved"), waiting_order(client, "still")
    page.goto("/runs")
    page.get_by_label("Select all").check()
    page.get_by_label("Rewind to before").fill("start")
    press(page, "Reset…")
    expect(dialog(page)).to_contain_text("Runs again: nothing")
    moved.signal("approve", till.Approval(by="ada"))
    moved.result(30)
    confirm(page, "Reset 2 runs", "Reset")
    expect(dialog(page)).to_contain_text(re.compile("Reset 1 run.*moved has moved on", re.S))
    assert (moved.status(), len(still.history(earlier=1)) > 0) == ("completed", True)


def test_runs_are_cancelled_by_a_filter_and_one_is_deleted_from_its_page(fleet, client, page):
    fleet.worker(app=TILL)
    run, other = waiting_order(client), client.start(till.tab)
    page.goto("/runs?name=order")
    press(page, "Cancel…")
    confirm(page, "Cancel 1 run of order", "Cancel it")
    expect(toast(page)).to_have_text("Asked 1 run to stop")
    wait_until(lambda: run.status() == "cancelled")
    page.goto("/runs/order")
    press(page, "Delete…")
    confirm(page, "Delete 1 cancelled run", "Delete")
    expect(toast(page)).to_have_text("Deleted order")
    assert [it.id for it in client.runs()] == [other.id]


def test_only_a_schedule_that_was_made_at_run_time_is_deleted(fleet, client, page):
    fleet.worker(app=TILL)
    client.put_schedule("digest", till.refund, cron="0 0 1 1 *", args=[1, "x"])
    page.goto("/schedules")
    expect(page.locator("tr", has_text="nightly").get_by_role("button", name="Delete…")).to_be_disabled()
    page.locator("tr", has_text="digest").get_by_role("button", name="Delete…").click()
    confirm(page, "Delete the schedule digest", "Delete")
    expect(toast(page)).to_have_text("Deleted digest")
    assert [it.name for it in client.schedules()] == ["nightly"]
