"""What a page does by itself, and how it looks."""

import itertools
from pathlib import Path

import axe_playwright_python
import pytest
from playwright.sync_api import expect

from tests.support import app
from tests.support.servers import wait_until

pytestmark = pytest.mark.slow

NASTY = "<img src=x onerror=alert(1)>\"'{{7*7}}&amp;"


def test_an_update_steals_no_form_focus_scroll_or_selection(client, page):
    tasks = client.enqueue_many(app.add, [{"a": 1}] * 45)
    page.set_viewport_size({"width": 1200, "height": 500})
    page.goto("/tasks")
    rows, box = page.locator("tbody tr"), page.get_by_role("textbox", name="Error")
    box.fill("half typ")
    page.evaluate("scrollTo(0, 60)")
    tasks[-1].cancel()
    expect(rows).to_have_count(44)
    expect(box).to_have_value("half typ")
    expect(box).to_be_focused()
    assert page.evaluate("scrollY") == 60

    def stands_still(task, count):
        task.cancel()
        for _ in range(2):  # The second shows that the first has been dealt with.
            with page.expect_response(lambda it: it.url.endswith("/tasks") and task.id not in it.text()):
                pass
        expect(page.locator("#live")).to_have_text("Paused")
        assert rows.count() == count

    page.get_by_label(f"Select {tasks[0].id}").check()
    stands_still(tasks[0], 44)
    page.get_by_label(f"Select {tasks[0].id}").uncheck()
    expect(rows).to_have_count(43)
    rows.first.locator("a").select_text()
    stands_still(tasks[1], 43)
    assert page.evaluate("getSelection().toString()") == tasks[1].id


def test_an_outage_is_a_banner_over_what_was_last_known_and_heals(client, server, page):
    client.enqueue(app.add.options(task_list="before"), 1)
    page.goto("/lists")
    server.kill()
    expect(page.get_by_role("alert")).to_contain_text("Redis cannot be reached")
    expect(page.locator("main")).to_contain_text("before")
    assert page.reload().status == 503
    server.start()
    client.enqueue(app.add.options(task_list="after"), 1)
    expect(page.locator("main")).to_contain_text("after")
    expect(page.get_by_role("alert")).to_be_hidden()


@pytest.mark.parametrize(("scheme", "width"), [("light", 1300), ("dark", 380)])
def test_every_page_passes_axe_fits_its_screen_and_keeps_text_as_text(fleet, client, web, open_page, scheme, width):
    source = f"from tests.support.app import app, add\napp.schedule(add, cron='0 0 1 1 *', args=[1], name={NASTY!r})"
    fleet.workers(2, "--host", NASTY, "--concurrency", 2, app=fleet.write("scheduled", source))
    client.shutdown(count=1, id="out")
    client.restart(count=1, id="roll")
    client.enqueue(app.fail.options(id="bad"), NASTY)
    client.start(app.catching.options(id="run", tags=[NASTY]), "fail", {"message": NASTY}, {}).result(20)
    client.enqueue(app.hold.options(id="held"), NASTY)
    client.enqueue(app.add.options(task_list=NASTY, priority=1), 1)
    client.pause_list(NASTY)
    wait_until(lambda: client.tasks(failed=True) and client.tasks()[0].details)
    page = open_page(web, color_scheme=scheme, viewport={"width": width, "height": 800})
    axe = next(Path(axe_playwright_python.__file__).parent.glob("axe*.js")).read_text()
    with_text = ["/", "/fleet", "/lists", "/tasks", "/tasks?group_by=error", "/tasks/bad", "/tasks/held", "/runs"]
    with_text += ["/runs/run", "/schedules", "/log", "/fleet/requests/out", "/fleet/requests/roll"]
    for path in itertools.chain(with_text, ["/enqueue?name=typed", "/tasks/missing"]):
        page.goto(path)
        if path in with_text:
            expect(page.locator("main")).to_contain_text("<img src=x onerror=alert(1)>")
        assert page.locator("main img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
        page.evaluate(axe)
        found = page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]
        assert [(it["id"], it["nodes"][0]["html"], it["nodes"][0]["failureSummary"]) for it in found] == [], path


def test_times_are_in_the_readers_zone_and_the_theme_is_remembered(client, web, open_page):
    client.pause_list("default")
    page = open_page(web, timezone_id="Asia/Tokyo")
    page.goto("/log")
    expect(page.locator("time")).to_contain_text("GMT+9")
    page.get_by_label("light and dark").click()
    page.reload()
    assert page.evaluate("getComputedStyle(document.documentElement).colorScheme") == "dark"
    page.keyboard.type("/nothing\n")
    expect(page.locator("h1")).to_have_text("Not found")
