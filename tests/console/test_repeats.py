"""An action is done once, however often it is sent."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from clockout._runs import resetting
from tests.console import till
from tests.console.browsing import confirm, dialog, fill, press, toast
from tests.support import app
from tests.support.sentinel import frozen
from tests.support.servers import wait_until

pytestmark = pytest.mark.slow

TILL = till.__name__
PAY = {"name": "pay", "input": {"amount": 5, "account": "ada"}}


def double_click(button):
    """With time between the two clicks for the first one's answer."""
    button.hover()
    for count in (1, 2):
        button.page.mouse.down(click_count=count)
        button.page.mouse.up(click_count=count)
        button.page.wait_for_timeout(200)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True).first


def test_a_double_click_enqueues_triggers_and_signals_once(fleet, client, page):
    fleet.worker(app=TILL)
    page.goto("/enqueue?name=pay")
    fill(page, amount="5", account="ada")
    double_click(button(page, "Enqueue"))
    expect(page.locator("h1")).to_have_text("pay")
    page.goto("/schedules")
    double_click(button(page, "Trigger"))
    expect(toast(page)).to_contain_text("Triggered nightly")
    run = client.start(till.tab.options(id="tab"))
    page.goto("/runs/tab")
    form = page.get_by_role("form", name="Signal")
    fill(form, name="add", payload="1")
    expect(form).to_contain_text("It takes add")
    double_click(form.get_by_role("button"))
    expect(toast(page)).to_contain_text("Sent add")
    assert run.query("total") == 1
    assert [it.action for it in client.log()] == ["signal", "trigger schedule", "enqueue"]


def test_a_double_click_on_pause_does_not_resume_and_one_on_a_confirmation_does_not_stop_it(client, page):
    client.enqueue_many(app.add, [{"a": 1}] * 5000)
    page.goto("/lists")
    double_click(button(page, "Pause"))
    expect(button(page, "Pause")).to_be_disabled()
    press(page, "Purge…")
    expect(button(page, "Purge")).to_be_enabled()
    double_click(button(page, "Purge"))
    expect(toast(page)).to_have_text("Cancelled 5,000 tasks on default")
    assert ([it.action for it in client.log()], client.lists()[0].paused) == (["purge", "pause list"], True)


def test_a_button_that_slides_under_the_pointer_takes_no_click_at_first(client, page):
    client.enqueue(app.add.options(task_list="m"), 1)
    page.goto("/lists")
    button(page, "Pause").hover()
    # So that the moment for which the button is deaf never passes.
    page.evaluate("() => { const set = setTimeout; setTimeout = (then, after) => after === 600 || set(then, after) }")
    client.enqueue(app.add.options(task_list="a"), 1)
    expect(page.locator("tbody")).to_have_count(2)
    expect(page.locator("tbody[data-key=a]").get_by_role("button", name="Pause")).to_be_disabled()
    page.mouse.down()
    page.mouse.up()
    page.locator("tbody[data-key=m]").get_by_role("button", name="Pause").click()
    expect(toast(page)).to_have_text("Paused m")
    assert [it.what for it in client.log()] == ["m"]


@pytest.mark.parametrize(
    ("path", "body", "logged"),
    [
        ("tasks", PAY, "enqueue"),
        ("runs", {"name": "tab"}, "start"),
        ("runs/tab/signal", {"name": "add", "payload": "1"}, "signal"),
        ("runs/tab/update", {"name": "close", "payload": "1"}, "update"),
        ("runs/tab/terminate", {}, "terminate"),
        ("runs/tab/reset", {"to": "start"}, "reset"),
        ("schedules/trigger", {"name": "nightly"}, "trigger schedule"),
        ("workers/quiet", {"count": 1}, "quiet"),
        ("workers/retire", {"count": 1}, "retire"),
    ],
)
def test_requests_with_one_key_get_one_outcome_from_any_process(fleet, client, serve, path, body, logged):
    fleet.workers(2, app=TILL)
    client.start(till.tab.options(id="tab")).query("total")
    with ThreadPoolExecutor(6) as pool:
        sent = {"url": f"/api/{path}", "json": body, "headers": {"Idempotency-Key": "k"}}
        outcomes = list(pool.map(lambda web: web.post(**sent).json(), [serve(), serve()] * 3))
    assert sorted(it.pop("is_repeat") for it in outcomes) == [False, *[True] * 5]
    assert len({(it["message"], it["id"], it["text"]) for it in outcomes}) == 1
    assert [it.action for it in client.log()] == [logged]


def test_a_key_is_for_one_request_unless_that_was_refused(fleet, client, web):
    fleet.worker(app=TILL)
    key = {"Idempotency-Key": "k"}
    assert web.post("/api/tasks", json=PAY | {"delay": "soon"}, headers=key).status_code == 400
    assert web.get("/api/actions/k").status_code == 404
    made = web.post("/api/tasks", json=PAY, headers=key).json()
    assert "another request" in web.post("/api/tasks", json=PAY | {"delay": "1s"}, headers=key).json()["error"]
    assert web.get("/api/actions/k").json() == made


def lose_replies_from(proxy, marker):
    """From the request that has the marker on, each takes effect and none is answered."""

    def loses(request):
        return "stalled" if marker in request or proxy.lost else None

    proxy.loses = loses


def test_an_outcome_that_is_not_known_is_said_and_logged_and_trying_again_is_safe(
    fleet, client, proxy, serve, open_page
):
    fleet.worker(app=TILL)
    page = open_page(serve("--url", proxy.url))
    page.goto("/enqueue?name=pay")
    fill(page, amount="5", account="stalling")
    lose_replies_from(proxy, b"stalling")
    press(page, "Enqueue")
    expect(dialog(page)).to_contain_text("It is not known whether that was done")
    fleet.sees("paid 5 to stalling")
    proxy.loses = lambda _: None
    assert wait_until(client.log)[0].action == "not known"
    press(page, "Try again")
    expect(page.locator("h1")).to_have_text("pay")
    assert len(client.tasks(status="completed")) + len(client.tasks()) == 1


def test_a_task_that_may_have_run_and_gone_is_not_enqueued_again(fleet, client, proxy, serve):
    fleet.worker(app=TILL)
    web = serve("--url", proxy.url)
    sent = {
        "url": "/api/tasks",
        "json": {"name": "ping", "input": {"key": "stalling"}},
        "headers": {"Idempotency-Key": "k"},
    }
    lose_replies_from(proxy, b"stalling")
    assert web.post(**sent).json()["state"] == "unknown"
    proxy.loses = lambda _: None
    wait_until(lambda: fleet.events("pinged") and not client.tasks(status="completed") and not client.tasks())
    again = web.post(**sent).json()
    assert (again["state"], "cut off" in again["error"], len(fleet.events("pinged"))) == ("unknown", True, 1)


def test_an_action_that_meets_a_stalled_redis_at_once_has_done_nothing(client, server, page):
    task = client.enqueue(app.add, 1)
    page.goto("/lists")
    press(page, "Purge…")
    expect(dialog(page)).to_contain_text("Cancel 1 waiting task")
    with frozen(server):
        confirm(page, "Cancel 1 waiting task", "Purge")
        expect(dialog(page)).to_contain_text("Nothing was changed")
    press(page, "Close")
    expect(page.get_by_role("alert")).to_be_hidden()
    assert (task.status(), client.log()) == ("queued", [])


def test_a_long_action_that_is_stopped_says_how_far_it_came(client, proxy, serve, open_page):
    client.enqueue_many(app.add, [{"a": 1}] * 20_000)
    page = open_page(serve("--url", proxy.url))
    page.goto("/tasks")
    press(page, "Cancel all…")
    expect(dialog(page)).to_contain_text("Cancel 20,000 tasks")
    proxy.delay = 0.1
    confirm(page, "Cancel 20,000 tasks", "Cancel them")
    press(page, "Stop")
    expect(dialog(page)).to_contain_text("It was stopped there")
    done, left = map(int, re.findall(r"(\d+) tasks", dialog(page).text_content().replace(",", "")))
    assert (done + left, client.lists()[0].queued) == (20_000, left)


def cut_off(web, proxy, marker, path, body):
    """Sends a change whose reply from Redis is lost, and returns a function that sends it again."""
    sent = {"url": f"/api/{path}", "json": body, "headers": {"Idempotency-Key": "k"}}
    lose_replies_from(proxy, marker)
    assert web.post(**sent).json()["state"] == "unknown"
    proxy.loses = lambda _: None
    return lambda: web.post(**sent).json()


def digest_of(fleet, script):
    return fleet.store.assembled(script).digest.encode()


def test_a_reset_that_was_cut_off_is_not_planned_anew(fleet, client, proxy, serve):
    fleet.worker(app=TILL)
    run = client.start(till.order.options(id="order", signal=("approve", {"by": "ada"})))
    run.result(30)
    run.reset("start")  # So that Redis has the script.
    run.result(30)
    again = cut_off(
        serve("--url", proxy.url), proxy, digest_of(fleet, resetting._reset), "runs/order/reset", {"to": "start"}
    )
    fleet.sees("paid 5 to ada", 3)
    assert (again()["state"], run.result(30), len(fleet.events("paid"))) == ("unknown", "5", 3)


def test_a_trigger_that_was_cut_off_fires_once_although_its_task_is_gone(fleet, client, proxy, serve):
    fleet.worker(app=TILL)
    client.put_schedule("pings", till.ping, cron="0 0 1 1 *", args=["stalling"])
    again = cut_off(serve("--url", proxy.url), proxy, b"stalling", "schedules/trigger", {"name": "pings"})
    wait_until(lambda: fleet.events("pinged") and not client.tasks(status="any"))
    assert (again()["state"], client.tasks(status="any"), len(fleet.events("pinged"))) == ("done", [], 1)


def test_the_repeat_of_an_update_does_not_reach_the_next_run_of_that_id(fleet, client, web):
    fleet.worker(app=TILL)
    first = client.start(till.tab.options(id="tab"))
    sent = {
        "url": "/api/runs/tab/update",
        "json": {"name": "close", "payload": "1"},
        "headers": {"Idempotency-Key": "k"},
    }
    web.post(**sent)
    first.result(30)
    second = client.start(till.tab.options(id="tab"))
    assert (web.post(**sent).json()["is_repeat"], second.query("total"), second.status()) == (True, 0, "running")


def test_a_console_that_is_stopped_in_the_middle_of_an_action_logs_what_it_has_done(fleet, client, proxy, serve):
    client.enqueue_many(app.add, [{"a": 1}] * 20_000)
    web, console = serve("--url", proxy.url), fleet.processes[-1]
    body = {"all": True} | web.post("/api/tasks/cancel", json={"all": True, "dry_run": True}).json()["confirm"]
    proxy.delay = 0.05
    with web.stream("POST", "/api/tasks/cancel", json=body, headers={"Accept": "application/x-ndjson"}) as reply:
        next(lines := reply.iter_lines())
        console.term()
        outcome = json.loads([*lines][-1])
    console.exits()
    assert (outcome["state"], outcome["count"]) == ("stopped", 20_000 - client.lists()[0].queued)
    assert [it.what for it in client.log()] == [f"{outcome['count']:,} tasks: all"]
