"""The main journeys, in a real browser."""

import re
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.console.browsing import confirm, press, talk
from tests.entities import app as entities
from tests.incidents import app as incidents
from tests.support import app
from tests.support.servers import free_port, wait_until

pytestmark = pytest.mark.slow


def test_a_bad_deploy_is_found_looked_at_and_retried(fleet, client, page):
    fleet.worker(app=incidents.__name__)
    client.enqueue_many(incidents.bill, [{"order": it, "how": "key" if it else "library"} for it in range(60)])
    wait_until(lambda: client.lists()[0].failed == 60)
    page.goto("/")
    page.get_by_role("link", name=re.compile("^Failed 60")).click()
    page.get_by_role("link", name="no price for 59").click()
    expect(page.locator("main")).to_contain_text('"order": 59')
    expect(page.locator(".attempt pre")).to_contain_text("raise KeyError")
    page.go_back()
    fleet.open("mended")
    press(page, "Delete…")
    expect(page.get_by_role("dialog")).to_contain_text("Delete 59 tasks (59 failed)")
    page.keyboard.press("Escape")
    press(page, "Retry…")
    confirm(page, "Retry 59 tasks", "Retry")
    expect(page.locator("tbody tr")).to_have_count(1)
    wait_until(lambda: len(fleet.events("billed")) == 59)
    page.get_by_role("link", name="Failed", exact=True).click()
    page.get_by_label("Argument or header").fill("order=1")
    press(page, "Delete all…")
    confirm(page, "Press Filter first", "Close")
    page.get_by_label("Select all").check()
    press(page, "Delete…")
    confirm(page, "Delete 1 task", "Delete")
    expect(page.locator("main")).to_contain_text("No failed tasks")
    page.get_by_role("link", name="Activity log").click()
    expect(page.locator("tbody tr")).to_contain_text([re.compile(r"console.*delete.*1 task", re.S), "59 tasks"])


def test_the_last_worker_is_retired_with_a_preview_a_live_drain_and_a_report(fleet, client, page):
    worker = fleet.worker("--exit-hook", "true")
    task = client.enqueue(app.hold, "a")
    fleet.sees("begin a")
    page.goto("/fleet")
    page.locator("main").get_by_role("link", name="hold").click()
    press(page, "Show where it is")
    expect(page.locator(".answer")).to_contain_text("in hold")
    page.go_back()
    press(page, "Retire…")
    expect(page.get_by_role("dialog")).to_contain_text("Task list default is left with no worker")
    confirm(page, "busy with 1 task", "Retire")
    expect(page.locator("tbody")).to_contain_text(re.compile(r"finishing 1 task\s+hold"))
    fleet.open("a")
    expect(page.locator("h1")).to_have_text("Retired 1 worker")
    expect(page.locator("main")).to_contain_text(re.compile(r"1 task finished, and\s+0 handed back.*ok\s+true", re.S))
    assert task.result(0) == worker.exits().name


def test_workers_lists_and_schedules_are_steered(fleet, client, page):
    source = "from tests.support.app import app, mark\napp.schedule(mark, cron='0 0 1 1 *', args=['tick'])"
    fleet.worker(name="w1", app=fleet.write("scheduled", source))
    page.goto("/fleet")
    for button, state in (("Quiet", "quiet"), ("Resume", "idle")):
        page.get_by_label("Select w1").check()
        press(page, f"{button}…")
        confirm(page, f"{button} 1 worker", button)
        expect(page.locator("tbody .badge")).to_have_text(state)
    press(page, "Restart…")
    confirm(page, "Restart 1 worker", "Restart")
    expect(page.locator("h1")).to_have_text("Restarted 1 worker")
    page.goto("/schedules")
    press(page, "Trigger")
    fleet.sees("ran tick")
    press(page, "Pause")
    expect(page.locator("tbody")).to_contain_text("paused")
    page.goto("/lists")
    press(page, "Pause")
    expect(page.locator("tbody")).to_contain_text("paused")
    client.enqueue_many(app.add, [{"a": 1}] * 3)
    press(page, "Purge…")
    confirm(page, "Cancel 3 waiting tasks on default", "Purge")
    expect(page.get_by_role("status")).to_have_text("Cancelled 3 tasks on default")
    assert client.tasks() == []


def test_a_task_is_enqueued_from_a_form_that_keeps_what_was_typed_if_it_is_refused(fleet, client, page):
    fleet.worker()
    page.goto("/enqueue")
    page.get_by_label("Activity").select_option("typed")
    for name, text in {"text": "007", "number": "many", "items": "[1, 2]", "wait": "1.5m"}.items():
        page.locator(f"[name='texts.{name}']").fill(text)
    page.get_by_label("flag").select_option("true")
    press(page, "Enqueue")
    expect(page.locator("[name='texts.number']")).to_be_focused()
    page.locator("[name='texts.number']").fill(str(2**60 + 1))
    page.keyboard.press("Enter")
    expect(page.locator("[data-key=Result]")).to_contain_text(str(2**60 + 1))
    assert client.task(page.url.rpartition("/")[2]).result(0) == ["007", 2**60 + 1, True, [1, 2], 90]


def test_a_run_is_found_by_its_tag_spoken_to_reset_and_ended(fleet, client, page):
    fleet.worker(app=entities.__name__)
    cart = client.start(entities.cart.options(id="cart", tags=["eu"]))
    client.start(entities.cart)
    page.goto("/runs")
    page.get_by_label("Tag", exact=True).fill("eu")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile(r"/runs\?tag=eu$"))
    expect(page.locator("tbody tr")).to_have_count(1)
    page.locator("a.id").click()

    def send(kind, name, payload=""):
        return talk(page, kind, name, payload).locator("output")

    expect(send("Update", "add", '"rug"')).to_have_text(re.compile("^add answered, at .*1$"))
    expect(page.locator("[data-key=timeline]")).to_contain_text(re.compile("reserve.*completed", re.S))
    send("Signal", "drop_in", '"lamp"')
    expect(page.get_by_role("status").last).to_have_text("Sent drop_in. The run has read it")
    expect(send("Query", "contents")).to_contain_text('[ "rug", "lamp" ]')
    page.get_by_label("Rewind to before").fill("start")
    press(page, "Reset…")
    confirm(page, "Runs again: task reserve", "Reset")
    fleet.sees("reserve rug", 2)
    expect(page.get_by_role("link", name="Earlier history")).to_be_visible()
    press(page, "Terminate…")
    confirm(page, "with no clean-up", "Terminate")
    expect(page.locator(".heading .badge")).to_have_text("terminated")
    assert cart.status() == "terminated"


def test_a_browser_signs_in_with_the_token_and_lands_where_it_was_going(serve, open_page):
    page = open_page(serve(env={"CLOCKOUT_CONSOLE_TOKEN": "t" * 20}))
    page.goto("/tasks?status=failed")
    page.get_by_label("Your name").fill("Ada")
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.locator(".field-error")).to_have_text("That is not the token")
    page.get_by_label("Token").fill("t" * 20)
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_contain_text("No failed tasks")
    page.context.clear_cookies()
    expect(page.get_by_role("alert")).to_contain_text("no longer signed in")


def test_the_printed_link_signs_a_browser_in(fleet, open_page):
    process = fleet.background("console", "--http", str(port := free_port())).says("The console is at")
    page = open_page(SimpleNamespace(base_url=f"http://127.0.0.1:{port}"))
    page.goto(process.log.split()[4])
    expect(page.get_by_role("link", name="Overview")).to_be_visible()
    assert page.url == f"http://127.0.0.1:{port}/"


def test_a_stuck_run_says_why_and_is_cancelled(fleet, client, page):
    (fleet.folder / "bug").touch()
    fleet.worker(app=entities.__name__)
    run = client.start(entities.steps.options(id="stuck"), ["a", "bug"])
    page.goto("/runs?status=stuck")
    page.locator("a.id").click()
    expect(page.locator("main")).to_contain_text("KeyError")
    press(page, "Cancel…")
    confirm(page, "clean-up", "Cancel")
    wait_until(lambda: run.status() == "cancelled")
