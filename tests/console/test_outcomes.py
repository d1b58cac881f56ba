"""Each message says what really happened, and the log says who did it."""

import json
import re

import pytest
from fastapi.testclient import TestClient
from playwright.sync_api import expect

from clockout import console
from clockout._incidents.messages import Messenger
from clockout._values.sealing import new_key
from tests.console import till
from tests.console.browsing import confirm, dialog, errors, fill, press, talk, toast
from tests.entities import app as entities
from tests.support import app
from tests.support.servers import wait_until

pytestmark = pytest.mark.slow

TILL = till.__name__
TOKEN = {"CLOCKOUT_CONSOLE_TOKEN": "t" * 20}


def test_a_running_task_is_said_to_be_asked_and_not_cancelled(fleet, client, page):
    fleet.worker()
    task = client.enqueue(app.hold, "a")
    fleet.sees("begin a")
    page.goto(f"/tasks/{task.id}")
    press(page, "Cancel…")
    confirm(page, "only asked to stop", "Cancel it")
    expect(dialog(page)).to_contain_text(re.compile("Asked 1 running task to stop.*may still complete", re.S))


def test_a_misspelt_signal_is_questioned_and_then_said_to_be_unread(fleet, client, page):
    fleet.worker(app=TILL)
    run = client.start(till.order.options(id="order"))
    wait_until(lambda: run.describe().waits_for == "signal approve")
    page.goto("/runs/order")
    talk(page, "Signal", "aprove", '{"by": "ada"}')
    confirm(page, "Did you mean", "Go back")
    assert (list(errors(page)), run.describe().unread_signals) == (["name"], {})
    talk(page, "Signal", "aprove", '{"by": "ada"}')
    confirm(page, "may stay unread", "Signal anyway")
    expect(toast(page)).to_contain_text("keeps it unread")


def test_a_signal_that_does_not_fit_is_questioned_and_then_said_to_be_dropped(fleet, client, page):
    fleet.worker(app=TILL)
    run = client.start(till.order.options(id="order"))
    wait_until(lambda: run.describe().waits_for == "signal approve")
    page.goto("/runs/order")
    talk(page, "Signal", "approve", "true")
    confirm(page, "would drop this signal", "Signal anyway")
    confirm(page, "dropped it, since its payload does not fit", "Close")
    talk(page, "Signal", "approve", '{"by": "ada"}')
    expect(toast(page)).to_have_text("Sent approve. The run has read it")
    assert run.result(30) == "5"


def test_a_signal_that_no_worker_has_seen_is_only_said_to_be_stored(client, web):
    client.start(till.order.options(id="order"))
    outcome = web.post("/api/runs/order/signal", json={"name": "approve"}).json()
    assert (outcome["state"], "not yet known to have read it" in outcome["message"]) == ("asked", True)


def test_a_page_sends_nothing_to_a_run_that_has_taken_its_id(fleet, client, page):
    fleet.worker(app=TILL)
    first = client.start(till.tab.options(id="tab"))
    page.goto("/runs/tab")
    page.locator("#live").click()
    first.terminate()
    second = client.start(till.tab.options(id="tab"))
    talk(page, "Signal", "add", "1")
    expect(dialog(page)).to_contain_text("Another run has taken the id tab")
    assert second.query("total") == 0


def test_a_twin_of_a_unique_task_is_said_to_be_merged(fleet, client, page):
    fleet.worker(app=TILL)
    client.pause_list("default")
    first = client.enqueue(till.reindex, "home")
    page.goto("/enqueue?name=reindex")
    fill(page, page="home")
    press(page, "Enqueue")
    expect(dialog(page)).to_contain_text(f"No new task was made: task {first.id} is unique")
    page.get_by_role("link", name="Open it").click()
    expect(page).to_have_url(re.compile(first.id))


def test_a_run_offers_its_handlers_and_keeps_the_answer_of_the_update_that_ends_it(fleet, client, page):
    fleet.worker(app=TILL)
    client.start(till.tab.options(id="tab")).signal("add", 2)
    page.goto("/runs/tab")
    query = talk(page, "Query", "total")
    expect(query.locator("output")).to_have_text(re.compile(r"^total answered, at \d\d:\d\d:\d\d.*2$"))
    expect(query).to_contain_text("It takes total (no payload).")
    expect(page.get_by_role("form", name="Update")).to_contain_text("It takes close (integer).")
    update = talk(page, "Update", "close", "40")
    expect(page.locator(".heading .badge").first).to_have_text("completed")
    expect(update.locator("output")).to_have_text(re.compile("^close answered.*42$"))
    expect(update.get_by_role("button")).to_be_disabled()


def test_the_log_names_whoever_signed_in_and_links_to_what_they_changed(fleet, client, serve, open_page):
    fleet.worker(app=TILL)
    client.start(till.tab.options(id="tab"))
    page = open_page(serve(env=TOKEN))
    page.goto("/runs/tab")
    fill(page, name="Ada Lovelace", token="t" * 20)
    press(page, "Sign in")
    talk(page, "Signal", "add", "1")
    expect(toast(page)).to_contain_text("Sent add")
    expect(talk(page, "Update", "close", "1").locator("output")).to_contain_text("close answered")
    page.goto("/log")
    rows = [
        re.compile(rf"Ada Lovelace \(console\)\s*{it}") for it in (r"update\s*close to tab", r"signal\s*add to tab")
    ]
    expect(page.locator("tbody tr")).to_contain_text(rows)
    page.get_by_role("link", name="add to tab").click()
    expect(page.locator("h1")).to_have_text("tab")
    press(page, "Sign out")
    expect(page.locator("h1")).to_have_text("Sign in")
    page.goto("/log")
    expect(page.locator("h1")).to_have_text("Sign in")


def test_starter_logs_its_signals_and_updates(fleet, client):
    fleet.worker(app=TILL)
    client.start(till.tab.options(id="tab"))
    fleet.starter("signal", "tab", "add", "1")
    fleet.starter("update", "tab", "close", "1")
    assert [(it.action, it.subject_kind, it.subject) for it in client.log()] == [
        ("update", "run", "tab"),
        ("signal", "run", "tab"),
    ]


def test_a_program_names_itself_and_the_cookie_is_secure_behind_a_tls_proxy(client, serve):
    web = serve(env=TOKEN)
    headers = {"Authorization": f"Bearer {'t' * 20}", "From": "deploy script"}
    web.post("/api/lists/pause", json={"name": "default"}, headers=headers)
    assert client.log()[0].who == "deploy script (console)"
    for headers in ({}, {"X-Forwarded-Proto": "https"}, {"Forwarded": "for=192.0.2.1;proto=https"}):
        reply = web.post("/sign-in", json={"name": "Ada", "token": "t" * 20}, headers=headers)
        assert ("Secure" in reply.headers["set-cookie"]) == bool(headers)


def test_a_worker_that_is_not_quiet_is_not_said_to_be_resumed(fleet, client, page):
    fleet.worker(name="w1")
    page.goto("/fleet")
    page.get_by_label("Select w1").check()
    press(page, "Resume…")
    expect(dialog(page)).to_contain_text(re.compile("Nothing was changed.*w1 is not quiet", re.S))
    assert client.log() == []


def test_a_roll_that_is_stopped_says_that_its_worker_still_finishes_its_turn(fleet, client, page):
    fleet.worker()
    client.enqueue(app.hold, "a")
    fleet.sees("begin a")
    client.restart(all=True, id="roll", wait=False)
    page.goto("/fleet/requests/roll")
    expect(page.locator("tbody")).to_contain_text("finishing 1 task")
    press(page, "Stop the roll")
    expect(page.locator("h1")).to_have_text("Stopping the restart of 1 worker")


def test_the_overview_leads_from_a_workflows_failures_to_its_runs(fleet, client, page):
    fleet.worker(app=entities.__name__)
    run = client.start(entities.steps, ["unicorn"])
    wait_until(lambda: run.status() == "failed")
    wait_until(lambda: any(it.name == "steps" for it in client.stats()), 90)
    page.goto("/")
    page.locator("tr", has_text="steps").get_by_role("link").click()
    expect(page.locator("tbody tr")).to_contain_text([re.compile("failed.*LookupError", re.S)])


def test_in_a_sealed_fleet_actions_leave_none_of_their_values_in_redis(fleet, server, serve):
    keys = {"CLOCKOUT_KEYS": new_key()}
    server.raw.config_set("slowlog-log-slower-than", 0)
    server.raw.config_set("slowlog-max-len", 1_000_000)
    fleet.worker(app=TILL, env=keys)
    web = serve(env=keys)

    def post(path, **body):
        return web.post(f"/api/{path}", json=body, headers={"Idempotency-Key": json.dumps(body)}).json()

    post("runs", name="order", id="order")
    wait_until(lambda: web.get("/api/runs/order").json()["waits_for"] == "signal approve")
    assert post("runs/order/signal", name="approve", payload='"a marker"')["state"] in ("dropped", "asked")
    assert post("tasks", name="pay", texts={"amount": "5", "account": "a marker"})["state"] == "done"
    fleet.sees("paid 5 to a marker")
    sent = repr(server.raw.execute_command("SLOWLOG", "GET", -1))
    assert (":outcome" in sent, "a marker" in sent) == (True, False)


def test_a_signal_after_which_the_run_continues_as_new_is_not_said_to_be_unread(fleet, client, web):
    fleet.worker(app=entities.__name__)
    client.start(entities.cart.options(id="cart")).query("contents")
    assert "gone on in a new history" in web.post("/api/runs/cart/signal", json={"name": "renew"}).json()["message"]


def test_a_confirmed_signal_does_not_ask_the_run_again_what_it_takes(fleet, client, monkeypatch):
    asked = []
    monkeypatch.setattr(Messenger, "what_it_takes", lambda _: asked.append(True) or [])
    client.start(till.order.options(id="order"))
    web = TestClient(console.app(fleet.url, authorise=lambda _: "ada"), base_url="http://localhost")
    preview = web.post("/api/runs/order/signal", json={"name": "approve", "dry_run": True}).json()
    web.post("/api/runs/order/signal", json={"name": "approve", **preview["confirm"]}).raise_for_status()
    assert asked == [True]
