"""A form sends what it shows, and its errors are at its fields."""

import re

import pytest
from playwright.sync_api import expect

from clockout import InvalidInput
from tests.console import till
from tests.console.browsing import confirm, dialog, errors, fill, press, talk
from tests.support import app
from tests.support.servers import wait_until

pytestmark = pytest.mark.slow

TILL = till.__name__


def test_choosing_another_activity_shows_its_form_and_enqueues_that_one(fleet, page):
    fleet.worker(app=TILL)
    page.goto("/enqueue?name=pay")
    fill(page, amount="5", account="ada")
    page.get_by_label("Activity").select_option("refund")
    expect(page.locator("[data-for=refund] [name='texts.amount']")).to_have_value("")
    fill(page, amount="7", account="bob")
    press(page, "Enqueue")
    fleet.sees("refunded 7 to bob")
    assert fleet.events("paid") == []


def test_a_choice_that_is_made_before_the_script_has_loaded_is_followed(fleet, page):
    fleet.worker(app=TILL)
    held = []
    page.route("**/static/forms.js", lambda route: held.append(route))
    with page.expect_request("**/static/forms.js"):
        page.goto("/enqueue", wait_until="commit")
    page.get_by_label("Activity").select_option("refund", force=True)
    wait_until(lambda: page.title() and held)[0].continue_()
    expect(page.locator("[data-for=refund]")).to_be_visible()


def test_every_error_is_at_its_field_at_once_and_outlasts_the_pages_renewal(fleet, client, page):
    fleet.worker(app=TILL)
    page.goto("/enqueue?name=pay")
    fill(page, amount="10,10", parts="two", delay="soon", priority="high", headers="tenant", id="a b")
    press(page, "Enqueue")
    expected = {"texts.amount", "texts.account", "texts.parts", "delay", "priority", "headers", "id"}
    assert (set(errors(page)), errors(page)["texts.account"]) == (expected, "It needs a value")
    for _ in range(2):
        with page.expect_response(lambda it: "/enqueue" in it.url):
            pass
    assert set(errors(page)) == expected
    amount = page.locator("[name='texts.amount']")
    expect(amount).to_be_focused()
    expect(amount).to_have_value("10,10")
    expect(dialog(page)).to_be_hidden()
    amount.fill("10.10")
    assert (set(errors(page)), client.tasks()) == (expected - {"texts.amount"}, [])


def test_a_call_by_name_refuses_text_that_is_no_decimal(fleet, client):
    fleet.worker(app=TILL)
    with pytest.raises(InvalidInput, match="argument amount"):
        client.enqueue("pay", "10,10", "ada")
    assert client.enqueue("pay", "1E+3", "ada").result(30) == "1E+3"


def test_a_list_that_nobody_serves_is_questioned(fleet, client, page):
    fleet.worker(app=TILL)
    page.goto("/enqueue?name=pay")
    fill(page, amount="5", account="ada", task_list="defualt")
    press(page, "Enqueue")
    confirm(page, "no Clockout worker is serving task list defualt", "Go back")
    expect(page.get_by_label("List")).to_be_focused()
    assert (list(errors(page)), client.tasks()) == (["task_list"], [])


@pytest.mark.parametrize("path", ["/tasks", "/runs"])
def test_a_bad_filter_stays_in_its_form(page, path):
    page.goto(path)
    fill(page, since="2030-01-31", until="noon")
    page.keyboard.press("Enter")
    assert list(errors(page)) == ["since", "until"]
    expect(page.get_by_label("Since")).to_be_focused()
    page.set_viewport_size({"width": 390, "height": 800})
    first, second = (it.bounding_box() for it in page.locator(".field-error").all())
    assert first["y"] + first["height"] <= second["y"]
    fill(page, since="2h", until="")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile(f"{path}\\?since=2h$"))


def test_a_message_to_a_run_has_its_error_at_the_field_that_is_wrong(fleet, client, page):
    fleet.worker(app=TILL)
    run = client.start(till.tab.options(id="tab"))
    run.query("total")
    page.goto("/runs/tab")
    for kind, name, payload, wrong in [
        ("Signal", "", "{", ["name", "payload"]),
        ("Signal", "add", '"many"', ["payload"]),
        ("Update", "close", '"many"', ["payload"]),
        ("Update", "clsoe", "1", ["name"]),
        ("Query", "totl", "", ["name"]),
    ]:
        assert list(errors(talk(page, kind, name, payload))) == wrong
    assert (run.query("total"), client.log()) == (0, [])


def test_a_run_is_started_from_a_form_which_refuses_an_id_that_is_in_use(fleet, client, page):
    fleet.worker(app=TILL)
    client.start(till.tab.options(id="taken"))
    page.goto("/runs")
    page.get_by_role("link", name="Start a run").click()
    page.get_by_label("Workflow").select_option("order")
    fill(page, amount="19.90", id="taken", tags="eu\nvip", headers="tenant=acme")
    press(page, "Start")
    assert list(errors(page)) == ["id"]
    fill(page, id="order-1")
    press(page, "Start")
    expect(page.locator("h1")).to_have_text("order")
    (run := client.run("order-1")).signal("approve", {"by": "ada"})
    assert (run.result(30), run.describe().tags, run.describe().headers) == ("19.90", ["eu", "vip"], {"tenant": "acme"})


def test_retiring_takes_the_ticked_workers_and_the_deadline_that_was_typed(fleet, client, page):
    busy = fleet.worker(name="busy")
    task = client.enqueue(app.polite, "a")
    fleet.sees("begin a")
    fleet.worker(name="idle")
    page.goto("/fleet")
    page.get_by_label("Hand back after").fill("1s")
    page.get_by_label("Select busy").check()
    expect(page.get_by_label("How many")).to_be_disabled()
    press(page, "Retire…")
    confirm(page, "after 1s are handed back", "Retire")
    busy.exits()
    fleet.sees("begin a", 2)
    assert task.describe().worker == "idle"


def test_retiring_with_no_ticks_keeps_to_the_filters(fleet, client, page):
    workers = [fleet.worker(name=it) for it in ("app-1", "media-1", "media-2")]
    page.goto("/fleet?find=media")
    page.get_by_label("How many").fill("3")
    press(page, "Retire…")
    confirm(page, "filters leave 2 eligible workers", "Close")
    page.get_by_label("How many").fill("all")
    press(page, "Retire…")
    confirm(page, "Retire 2 workers of 3", "Retire")
    for worker in workers[1:]:
        worker.exits()
    wait_until(lambda: [it.name for it in client.workers()] == ["app-1"])


def test_a_models_faults_come_together_and_a_misspelt_field_is_questioned(fleet, client, page):
    fleet.worker(app=TILL)
    page.goto("/enqueue?name=register")
    fill(page, payee='{"name": 1, "country": []}')
    press(page, "Enqueue")
    assert [it in errors(page)["texts.payee"].lower() for it in ("name", "email", "country")] == [True] * 3
    fill(page, payee='{"name": "ada", "email": "a@example.com", "contry": "US"}')
    press(page, "Enqueue")
    confirm(page, "no field contry", "Go back")
    assert (list(errors(page)), client.tasks(status="any")) == (["texts.payee"], [])


@pytest.mark.parametrize(("path", "name"), [("tasks", "ping"), ("runs", "tab")])
def test_the_id_of_a_closed_run_is_questioned(fleet, client, web, path, name):
    fleet.worker(app=TILL)
    client.start(till.order.options(id="old")).terminate()
    body = {"name": name, "id": "old", "input": {"key": "a"} if name == "ping" else {}, "dry_run": True}
    assert list(web.post(f"/api/{path}", json=body).json()["warnings"]) == ["id"]
