"""Finding tasks in a browser, and what their rows and pages tell."""

import re

import pytest
from playwright.sync_api import expect

from clockout import Activity, Client
from clockout._values.sealing import new_key
from tests.console.browsing import confirm, press
from tests.incidents import shop

pytestmark = pytest.mark.slow


@pytest.fixture
def by_hand(fleet):
    return shop.hand_for(fleet)


def ids(page):
    return page.locator("tbody td:nth-child(2)")


def row(page, text):
    return page.locator("tbody tr", has_text=text)


def search(page, text):
    page.get_by_label("Argument or header").fill(text)
    with page.expect_navigation():
        press(page, "Filter")


def test_a_search_by_argument_covers_every_status_unless_one_is_chosen(client, by_hand, page):
    client.enqueue(Activity.named("charge").options(id="done"), 7, "NOK", "swordfish")
    by_hand.claim_tasks()
    by_hand.complete("done")
    client.enqueue(shop.charge.options(id="waiting"), 7)
    client.enqueue(shop.charge.options(id="other"), 77, "USD")
    page.goto("/tasks")
    for text, expected in (("currency=EUR", ["waiting"]), ("NOK", ["done"]), (" order = 7 ", ["waiting", "done"])):
        search(page, text)
        expect(ids(page)).to_have_text(expected)
    expect(page.locator(".tabs [aria-current]")).to_have_text("Any")
    expect(row(page, "done").locator(".arguments")).to_have_text('order=7 currency="NOK" password="***"')
    page.get_by_role("link", name="Open", exact=True).click()
    expect(ids(page)).to_have_text(["waiting"])
    page.goto("/tasks/done")
    expect(page.locator("main")).to_contain_text('"password": "***"')


def test_deleting_all_that_a_search_found_spares_the_running_and_the_rest(client, by_hand, page):
    client.enqueue(shop.charge.options(id="running"), 7)
    by_hand.claim_tasks()
    client.enqueue(shop.charge.options(id="waiting"), 7)
    client.enqueue(shop.charge.options(id="other"), 77)
    page.goto("/tasks?match=7")
    press(page, "Delete all…")
    confirm(page, "Delete 1 task", "Delete")
    expect(ids(page)).to_have_text(["running"])
    assert [it.id for it in client.tasks()] == ["running", "other"]


def test_groups_by_error_offer_no_action_on_the_tasks_that_they_leave_out(client, by_hand, page):
    client.enqueue(shop.charge.options(id="failed"), 1)
    shop.fail(by_hand, "failed", "KeyError", "no price")
    client.enqueue(shop.charge, 2)
    page.goto("/tasks?group_by=error&status=any")
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.get_by_role("button", name="all…")).to_have_count(0)


def test_emptying_the_last_page_shows_the_rest(client, by_hand, page):
    for number in range(3):
        client.enqueue(shop.charge.options(id=f"t{number}"), number)
        shop.fail(by_hand, f"t{number}", "KeyError", "no price")
    page.goto("/tasks?status=failed&limit=2&offset=2")
    expect(ids(page)).to_have_text(["t0"])
    page.get_by_label("Select all").check()
    press(page, "Delete…")
    confirm(page, "Delete 1 task", "Delete")
    expect(ids(page)).to_have_text(["t2", "t1"])


@pytest.mark.parametrize(
    ("query", "group", "taken"),
    [
        ("", "took too long", ["timeout"]),
        ("", "my shop.py", ["price", "stock"]),
        ("&error=price", "my shop.py", ["price"]),
    ],
)
def test_a_groups_buttons_take_exactly_that_group(client, by_hand, page, query, group, taken):
    errors = {
        "timeout": ("Timeout", "took too long"),
        "raised": ("Timeout", "no price in time", "shop.py"),
        "price": ("KeyError", "no price", "my shop.py"),
        "stock": ("KeyError", "no stock", "my shop.py"),
    }
    for id, error in errors.items():
        client.enqueue(shop.charge.options(id=id), 1)
        shop.fail(by_hand, id, *error, timed_out=id == "timeout")
    page.goto(f"/tasks?group_by=error{query}")
    row(page, group).get_by_role("button", name="Delete…").click()
    expect(page.get_by_role("dialog")).to_contain_text(f"Delete {len(taken)} task")
    page.keyboard.press("Escape")
    row(page, group).get_by_role("button", name="Retry…").click()
    confirm(page, f"Retry {len(taken)} task", "Retry")
    expect(row(page, group)).to_have_count(0)
    assert sorted(it.id for it in client.tasks()) == taken


def test_an_ordered_task_leads_to_the_one_that_it_waits_behind(client, page):
    for id in ("first", "second"):
        client.enqueue(shop.post.options(id=id), "acme")
    page.goto("/tasks")
    expect(row(page, "second")).to_contain_text(re.compile(r"order for account=acme, behind task\s+first"))
    page.get_by_role("link", name="second", exact=True).click()
    page.locator(".facts").get_by_role("link", name="first").click()
    expect(page.locator(".heading code")).to_have_text("first")
    expect(page.locator(".facts")).to_contain_text(re.compile(r"In order for\s*account=acme"))


def test_a_task_says_that_it_waits_for_a_batch_and_then_that_it_ran_in_one(fleet, client, page):
    task = client.enqueue(shop.embed.options(id="a"), "text")
    page.goto("/tasks")
    expect(page.locator("tbody")).to_contain_text("a batch of 2 that is not yet full")
    fleet.worker(app=shop.__name__)
    client.enqueue(shop.embed, "more")
    task.result(60)
    page.goto("/tasks/a")
    expect(page.locator(".facts")).to_contain_text("Ran in a batch of up to 2")


def test_a_task_shows_its_session_and_its_weight(fleet, client, page):
    fleet.worker("--concurrency", 2, app=shop.__name__)
    client.start(shop.on_one_worker)
    fleet.sees("training")
    page.goto("/tasks")
    expect(page.locator("tbody .tag")).to_have_text(["in a session", "2 slots"])
    ids(page).get_by_role("link").click()
    expect(page.locator(".facts")).to_contain_text(re.compile(r"Session\s*\S+.*Weight\s*2 slots", re.S))
    fleet.open("trained")


def test_a_cancellation_that_is_not_heeded_is_shown(client, by_hand, page):
    task = client.enqueue(shop.charge.options(id="deaf"), 1)
    by_hand.claim_tasks()
    task.cancel()
    page.goto("/tasks")
    expect(row(page, "deaf")).to_contain_text("cancellation requested, but it still runs")
    page.goto("/tasks/deaf")
    expect(page.locator(".facts")).to_contain_text("Requested, but the task has not stopped yet")


def test_a_large_input_is_said_to_be_large(client, page):
    client.enqueue(shop.charge.options(id="big"), 1, extra="x" * 3_000_000)
    for path in ("/tasks", "/tasks/big"):
        page.goto(path)
        expect(page.locator("main .tag")).to_have_text(re.compile(r"large, [\d.]+ M"))


def test_a_console_with_no_key_says_what_is_sealed(fleet, page):
    Client(fleet.url, keys=new_key()).enqueue(shop.post.options(id="private"), "acme")
    for path in ("/tasks", "/tasks/private"):
        page.goto(path)
        expect(page.locator("main .tag").first).to_have_text("sealed")
        expect(page.locator("main")).not_to_contain_text("acme")
    assert page.goto("/tasks?match=account%3Dacme").ok
    expect(page.locator("main")).to_contain_text(re.compile("cannot search these tasks.*sealed", re.S))
