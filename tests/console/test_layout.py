"""Long names, and the colours of badges."""

import re

import pytest

from tests.support.servers import wait_until

pytestmark = pytest.mark.slow

# The controls that reach past the screen's edge, or past that of a table which would have to be scrolled.
OUT_OF_VIEW = """() => [...document.querySelectorAll("main :is(button, .button, input, select)")]
  .filter((it) => it.checkVisibility())
  .filter((it) => {
    const own = it.getBoundingClientRect(), frame = (it.closest(".scroll") ?? document.body).getBoundingClientRect();
    return own.left < frame.left - 1 || own.right > Math.min(frame.right, innerWidth) + 1;
  })
  .map((it) => it.outerHTML.slice(0, 80))"""
SOURCE = """
    from clockout import App, workflow
    from tests.support.app import hold as holding

    app = App()

    @app.activity(name="A" * 200, task_list="L" * 200)
    def step(text: str, fails: bool = False):
        if fails:
            raise KeyError(text)
        holding("a")

    @app.workflow(name="F" * 200)
    async def flow(text: str):
        await workflow.execute(step, text)

    app.schedule(step, cron="0 0 1 1 *", args=["X" * 200], name="S" * 200)
"""


def long(letter):
    return letter * 200


def test_long_names_leave_every_button_in_view_on_every_page(fleet, client, web, open_page):
    flags = [long("L"), "--host", long("H"), "--label", f"{long('K')}={long('V')}", "--concurrency", "2"]
    flags += ["--build", "B" * 64, "--exit-hook", f"false {long('E')}"]
    module = fleet.write("long_names", SOURCE)
    for worker in [fleet.launch(*flags, name=long(letter), app=module) for letter in "WM"]:
        worker.says("ready on")
    client.shutdown(workers=[long("M")], id=long("O"))
    client.restart(all=True, id=long("P"))
    fleet.starter("enqueue", long("A"), f"text={long('X')}", "fails=true", "--id", long("T"))
    fleet.starter("start", long("F"), f"text={long('X')}", "--id", long("R"), "--tag", long("G"))
    fleet.sees("begin a")
    wait_until(lambda: client.tasks(failed=True))
    client.pause_list(long("L"))
    fleet.starter("enqueue", long("A"), f"text={long('X')}", "--id", long("Q"))
    paths = ["/", "/fleet", "/lists", "/schedules", "/log", "/runs", f"/runs/{long('R')}", f"/tasks/{long('T')}"]
    paths += ["/tasks", "/tasks?status=failed", "/tasks?group_by=error", f"/tasks/{long('Q')}", f"/tasks/{long('N')}"]
    paths += [f"/fleet/requests/{long('O')}", f"/fleet/requests/{long('P')}", f"/enqueue?name={long('A')}"]
    paths += [f"/start?name={long('F')}"]
    page = open_page(web)
    for path in paths:
        page.goto(path)
        page.locator("main").get_by_text(re.compile(r"([A-Z])\1{50}")).first.wait_for(state="attached")
        for box in page.locator("td.pick input").all()[:1]:  # Which shows the buttons for a selection.
            box.check()
        for width in (1280, 390):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate(OUT_OF_VIEW) == [], (path, width)
            assert page.evaluate("document.documentElement.scrollWidth") <= width, (path, width)


def test_only_what_has_gone_well_is_green(page):
    page.goto("/lists")
    paint = """(state) => {
      const badge = document.body.appendChild(document.createElement("span"));
      badge.className = `badge ${state}`;
      return getComputedStyle(badge).color;
    }"""
    states = ["done", "asked", "merged", "dropped", "unknown", "refused", "stopping", "failed", "idle", "brand_new"]
    assert [it for it in states if page.evaluate(paint, it) == page.evaluate(paint, "completed")] == ["done"]
