"""What a run's page says of its steps, its values and its stream."""

import re

import pytest
from playwright.sync_api import expect

from clockout import ActivityFailed, Client, WorkflowFailed
from clockout._values.sealing import new_key
from tests.console import stepping
from tests.support.servers import wait_until

pytestmark = pytest.mark.slow


def start_worker(fleet, *flags, **options):
    return fleet.worker("--concurrency", 4, *flags, app=stepping.__name__, **options)


def rows(page):
    return page.get_by_role("region", name="Steps, as a table").locator("tbody tr")


def row(page, text):
    return rows(page).filter(has_text=text)


def state(page, text):
    return row(page, text).locator("td > .badge")


def test_each_open_step_says_how_it_really_stands(fleet, client, page):
    start_worker(fleet)
    client.start(stepping.every_way.options(id="run"))
    page.goto("/runs/run")
    expected = {
        'key="held"': ("running", "on w"),
        'value="queued"': ("queued", "for a slot on list unserved"),
        'key="second"': ("blocked", "by limit 1"),
        "unlucky": ("backing off", "ConnectionError: the bank is down"),
        "unheard_of": ("parked", "knows the activity"),
        "stumble": ("completed", "handed back once"),
        "child buggy": ("stuck", "KeyError"),
        "timer 1h00m": ("waiting", "due in"),
    }
    for name, (badge, words) in expected.items():
        expect(state(page, name)).to_have_text(badge)
        expect(row(page, name)).to_contain_text(words)
    expect(row(page, "stumble").locator("[data-column=Attempts]")).to_have_text("3")
    expect(row(page, "stumble").locator("li .badge")).to_have_text(["handed back", "retried", "completed"])
    expect(row(page, "stumble").get_by_role("link", name="stumble")).to_have_count(0)
    page.get_by_role("link", name="Backing off 1").click()
    expect(rows(page)).to_have_count(1)
    page.get_by_role("link", name="unlucky").click()
    expect(page.locator("h1")).to_have_text("unlucky")


def test_in_a_fan_out_the_failed_call_is_in_view_and_the_slowest_is_a_click_away(fleet, client, page):
    start_worker(fleet)
    run = client.start(stepping.fan_out.options(id="run"), 1000, failing=617, slow=0)
    page.goto("/runs/run")
    expect(row(page, "price \N{MULTIPLICATION SIGN} 998")).to_be_visible(timeout=90_000)
    expect(state(page, "order=617")).to_have_text("failed")
    fleet.open("slow")  # It was the first to start, and is the last to end.
    run.result(60)
    expect(rows(page)).to_have_count(2)
    expect(row(page, "order=617")).to_contain_text("LookupError: no price for order 617")
    page.get_by_role("link", name="Longest run").click()
    expect(page).to_have_url(re.compile(r"/runs/run\?sort=run#steps$"))
    expect(rows(page).first).to_contain_text("order=0,")
    page.get_by_label("Text in arguments or error").fill(" No Price ")
    page.keyboard.press("Enter")
    expect(rows(page)).to_have_count(1)
    rows(page).locator("[data-column=Event] a").click()
    expect(page.locator("#events details[open]")).to_contain_text("raise LookupError")


def test_a_group_that_has_finished_says_so(fleet, client, page):
    start_worker(fleet)
    client.start(stepping.fan_out.options(id="run"), 40, slow=3)
    page.goto("/runs/run?step=price&state=running&text=order%3D3,")
    expect(rows(page)).to_have_count(1)
    fleet.open("slow")
    expect(page.locator("#steps")).to_contain_text("No step matches now")
    page.get_by_role("link", name="all 40 steps").click()
    expect(state(page, "price \N{MULTIPLICATION SIGN} 40")).to_have_text("completed")


def test_an_earlier_history_has_its_own_status_input_result_and_error(fleet, client, page):
    start_worker(fleet)
    client.start(stepping.calling.options(id="run"), "echo", {"value": "oldest"}).result(60)
    with pytest.raises((ActivityFailed, WorkflowFailed)):
        client.start(stepping.calling.options(id="run"), "price", {"order": 7, "failing": 7}).result(60)
    client.start(stepping.listener.options(id="run"), "today")
    page.goto("/runs/run")
    page.get_by_role("link", name="Earlier history").click()
    expect(page.locator(".heading .badge")).to_have_text("failed")
    expect(page.locator("[data-key=error]")).to_contain_text("no price for order 7")
    page.get_by_role("link", name="Earlier history").click()
    expect(page.locator(".heading .badge")).to_have_text("completed")
    expect(page.locator("[data-key=Input]")).to_contain_text('"value": "oldest"')
    expect(page.locator("[data-key=Result] pre")).to_have_text('"oldest"')
    expect(page.locator("main")).not_to_contain_text(re.compile("today|Earlier history|Terminate"))


def test_a_child_has_a_link_only_while_its_id_is_its_own(fleet, client, page):
    start_worker(fleet)
    client.start(stepping.with_child.options(id="run")).result(60)
    page.goto("/runs/run")
    link = page.get_by_role("link", name="child calling")
    expect(link).to_have_attribute("href", "/runs/child")
    client.start(stepping.listener.options(id="child"), "go")
    expect(link).to_have_count(0)
    expect(state(page, "child calling")).to_have_text("completed")


def test_a_map_shows_its_progress_and_the_items_that_failed_or_hold_it_up(fleet, client, page):
    start_worker(fleet)
    client.start(stepping.mapped.options(id="run"), 50, failing=17, slow=5)
    page.goto("/runs/run")
    expect(page.locator("[data-key=maps]")).to_contain_text("49 of 50 done, 1 failed, 1 under way")
    items = row(page, "map price").locator("li")
    expect(items).to_have_text([re.compile(r"item 17\s+failed LookupError"), re.compile(r"item 5\s+running")])
    fleet.open("slow")
    expect(state(page, "map price")).to_have_text("completed")
    expect(row(page, "map price")).to_contain_text("1 failed")
    expect(items).to_have_text([re.compile("item 17.*no price for order 17", re.S)])


def test_a_session_waits_for_a_worker_is_held_by_one_and_is_lost(fleet, client, page):
    start_worker(fleet)
    client.start(stepping.in_session.options(id="run"), "gpu")
    page.goto("/runs/run")
    expect(row(page, "session on gpu")).to_contain_text("for a worker on list gpu")
    holder = start_worker(fleet, "gpu", "--shutdown-timeout", "1", name="holder")
    expect(state(page, "session on gpu")).to_have_text("held")
    expect(row(page, "session on gpu")).to_contain_text("on holder")
    fleet.sees("begin session")
    holder.term()
    expect(state(page, "session on gpu")).to_have_text("lost", timeout=90_000)
    expect(row(page, "session on gpu")).to_contain_text("SessionLost: worker holder")


def test_a_large_value_is_named_with_its_size_and_is_not_loaded(fleet, client, page):
    start_worker(fleet)
    client.start(stepping.calling.options(id="run"), "echo", {"value": "x" * 200 * 1024}).result(60)
    page.goto("/runs/run")
    for card in ("Input", "Result"):
        expect(page.locator(f"[data-key={card}]")).to_contain_text("a large value of 200 KB")
    expect(row(page, "echo")).to_contain_text("a value of 200 KB")
    assert "x" * 100 not in page.content()


@pytest.mark.parametrize("has_key", [True, False])
def test_a_sealed_run_is_shown_as_far_as_the_console_has_the_key(fleet, serve, open_page, has_key):
    keys = {"CLOCKOUT_KEYS": new_key()}
    start_worker(fleet, env=keys)
    fleet.open("spoken")
    with Client(fleet.url, keys=keys["CLOCKOUT_KEYS"]) as client:
        client.start(stepping.calling.options(id="run"), "speak", {"gate": "spoken"}).result(60)
    page = open_page(serve(env=keys if has_key else {}))
    page.goto("/runs/run")
    expect(row(page, "speak")).to_contain_text('gate="spoken"' if has_key else "(sealed)")
    expect(page.locator("[data-key=Input]")).to_contain_text("spoken" if has_key else "Sealed: this console has no key")
    expect(page.locator("[data-key=stream]")).to_contain_text("Hello" if has_key else "Sealed: this console has no key")
    assert "$sealed" not in page.content()


@pytest.mark.parametrize("of", ["run", "task", "task of a run"])
def test_a_stream_renews_and_marks_an_attempt_that_began_again(fleet, client, page, of):
    start_worker(fleet)
    if of == "task":
        page.goto(f"/tasks/{client.enqueue(stepping.speak, 'end').id}")
    else:
        page.goto(f"/runs/{client.start(stepping.calling, 'speak', {'gate': 'end'}).id}")
    if of == "task of a run":
        row(page, "speak").get_by_role("link", name="speak").click()
        expect(page.get_by_role("link", name="its run's stream")).to_be_visible()
    first, second = (page.locator(".passage").nth(at) for at in range(2))
    expect(first).to_contain_text(re.compile("replaced by a later attempt.*a false start", re.S))
    expect(second).to_contain_text(re.compile(r'as attempt 2.*Hello, world\s+{"api_key": "\*\*\*"}', re.S))
    if of != "task of a run":  # Which is gone once it has ended.
        fleet.open("end")
        expect(second).to_contain_text("Goodbye")


def test_a_search_of_steps_gives_no_secret_away(fleet, client, web):
    start_worker(fleet)
    client.start(stepping.calling.options(id="run"), "echo", {"value": {"password": "hunter2"}}).result(60)
    found = {text: "No step matches" not in web.get(f"/runs/run?text={text}").text for text in ("password", "hunt")}
    assert found == {"password": True, "hunt": False}


def test_the_list_says_what_runs_wait_for_and_finds_those_that_wait_for_a_signal(fleet, client, page):
    start_worker(fleet)
    for name in ("approve", "pay"):
        client.start(stepping.listener.options(id=name), name)
    client.start(stepping.calling.options(id="task"), "hold", {"key": "held"})
    client.start(stepping.handling.options(id="timer"), busy=True)
    wait_until(lambda: client.count_runs(waits_for_signal=True) == 2)
    page.goto("/runs")
    waits = ["Waits for a timer", "Waits for task hold", "Waits for signal pay", "Waits for signal approve"]
    expect(page.locator("td.wide")).to_have_text(waits)
    page.get_by_role("link", name="Waiting for a signal").click()
    expect(page.locator("a.id")).to_have_text(["pay", "approve"])
    page.get_by_label("Waits for signal").fill("approve")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile(r"/runs\?signal=approve$"))
    expect(page.locator("a.id")).to_have_text(["approve"])
