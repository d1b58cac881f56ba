"""The JSON API, and pages that need no browser."""

import json
import re
import signal
import threading

import httpx
import pytest

from clockout._console import readings
from tests.support import app
from tests.support.fleet import children_of, is_alive
from tests.support.servers import free_port, wait_until

pytestmark = pytest.mark.slow

PAGES = ["/", "/?last=7d", "/fleet", "/lists", "/tasks", "/runs", "/schedules", "/log", "/enqueue", "/start"]


def test_every_read_of_an_empty_fleet_answers_and_each_page_says_what_to_do(web):
    for path in PAGES:
        assert 'class="empty"' in web.get(path).text, path
    spec = web.get("/api/openapi.json").json()
    reads = [path for path, methods in spec["paths"].items() if "get" in methods]
    for path in reads:
        reply = web.get(path.replace("{id}", "missing"), params={"name": "x"} if "query" in path else None)
        assert reply.status_code == (404 if "{id}" in path else 200), reply.text
    assert "due" in spec["components"]["schemas"]["TaskInfo"]["properties"]


def test_bad_input_is_named_and_changes_nothing(client, web):
    task = client.enqueue(app.add, 1)
    for path, body, message in [
        ("tasks/delete", {}, "either ids, or all"),
        ("tasks/delete", {"all": True, "nmae": "other"}, "nmae"),
        ("tasks/delete", {"ids": [task.id], "name": "other"}, "either ids, or all"),
        ("tasks/delete", {"all": True, "since": "yesterday"}, "not a duration"),
        ("workers/retire", {}, "one of count, to, workers or all"),
        ("tasks", {"name": "nothing"}, "no worker has registered"),
        ("runs/x/signal", {"name": "go", "payload": "{"}, "not JSON"),
    ]:
        reply = web.post(f"/api/{path}", json=body)
        assert (reply.status_code, message in reply.json()["error"]) == (400, True), reply.text
    reply = web.post("/api/tasks/delete", content="{all", headers={"content-type": "application/json"})
    assert (reply.status_code, reply.json()) == (
        400,
        {"error": "the body is not JSON, from character 2", "state": "refused"},
    )
    for path in ("/tasks?status=x", "/tasks?match=%3Dx", "/tasks/a%20b", "/runs?before=x", "/log?before=x", "/?last=1"):
        assert web.get(path).status_code == 400, path
    assert task.status() == "queued"


def test_a_confirmation_takes_no_more_than_was_shown(fleet, client, web):
    client.enqueue_many(app.add.options(task_list="x"), [{"a": 1}] * 2)
    confirm = web.post("/api/tasks/delete", json={"all": True, "dry_run": True}).json()["confirm"]
    late = client.enqueue(app.add.options(task_list="x"), 1)
    assert web.post("/api/tasks/delete", json={"all": True, "at_most": 2}).status_code == 409
    assert web.post("/api/tasks/delete", json={"all": True} | confirm).json()["count"] == 2
    assert [it["id"] for it in web.get("/api/tasks").json()] == [late.id]

    workers = {it.name: it for it in fleet.workers(2)}
    confirm = web.post("/api/workers/retire", json={"count": 1, "dry_run": True}).json()["confirm"]
    (shown,), (other,) = confirm["workers"], workers.keys() - confirm["workers"]
    client.quiet(workers=[other])  # Which would now be the better choice.
    changed = web.post("/api/workers/retire", json={"count": 1} | confirm)
    assert (changed.status_code, list(changed.json()["preview"]["warnings"])) == (409, ["list default"])
    id = web.post("/api/workers/retire", json={"count": 1} | changed.json()["preview"]["confirm"]).json()["id"]
    workers[shown].exits()
    assert [(it["name"], it["outcome"]) for it in web.get(f"/api/requests/{id}").json()["workers"]] == [
        (shown, "drained")
    ]


def test_a_group_offers_no_deletion_that_would_take_tasks_which_it_does_not_count(fleet, client, web):
    fleet.worker()
    task = client.enqueue(app.fail)
    wait_until(lambda: task.status() == "failed")

    def groups(**filters):
        query = {"group_by": "name", "error": "ValueError", **filters}
        while "data-working" in (page := web.get("/tasks", params=query).text):
            continue
        return "<table>" in page and page

    assert "/api/tasks/delete" in wait_until(lambda: groups(status="failed"))
    client.enqueue(app.fail.options(delay=3600)).cancel()
    assert 'name="status" value="any"' in wait_until(groups)
    deletion = {"all": True, "status": "any", "name": "fail", "error": "ValueError", "dry_run": True}
    assert web.post("/api/tasks/delete", json=deletion).json()["count"] == 1


def test_the_fleet_page_lists_the_last_requests_newest_first(fleet, client, web):
    fleet.workers(3)
    ids = [client.shutdown(count=1).id for _ in range(3)]
    assert re.findall(r'href="/fleet/requests/([^"]+)"', web.get("/fleet").text) == ids[::-1]


def test_a_long_action_tells_its_progress_and_stops_when_its_caller_hangs_up(client, web):
    client.enqueue_many(app.add, [{"a": 1}] * 30_000)
    asked = {"json": {"all": True}, "headers": {"Accept": "application/x-ndjson"}}
    with web.stream("POST", "/api/tasks/cancel", **asked) as reply:
        for line in map(json.loads, reply.iter_lines()):
            assert line["done"] <= line["total"] == 30_000
            if client.lists()[0].queued < 30_000:
                break
    (entry,) = wait_until(client.log)
    left = client.lists()[0].queued
    assert left > 0
    assert entry.what == f"{30_000 - left:,} tasks: all"


def test_a_long_timeline_is_folded_and_its_events_are_paged(fleet, client, web):
    fleet.worker("-q", "--concurrency", 8)
    client.start(app.total.options(id="big"), list(range(400))).result(60)
    text = web.get("/runs/big").text
    assert ("add \N{MULTIPLICATION SIGN} 400" in text, text.count("<details>")) == (True, 50)
    assert "WorkflowExecutionCompleted" in text
    assert "WorkflowExecutionStarted" in web.get("/runs/big?after=0").text
    assert web.get("/runs/big?step=add&offset=375").text.count('<svg class="bar') == 25
    client.start(app.awaits_child.options(id="parent"), "kid")
    fleet.sees("begin kid")
    assert 'href="/runs/kid"' in web.get("/runs/parent").text
    assert 'href="/runs/parent"' in web.get("/find?id=kid", follow_redirects=True).text


def test_readers_share_one_reading_which_shows_its_progress_and_ends_if_nobody_waits(monkeypatch):
    shared, calls, go_on = readings.Readings(), [], threading.Event()

    def search(tell):
        calls.append(1)
        tell(3, 10)
        go_on.wait()
        tell(10, 10)
        return len(calls)

    (reading,) = {shared.get("key", search) for _ in range(10)}
    assert wait_until(lambda: (reading.is_whole, reading.done, reading.total) == (False, 3, 10))
    go_on.set()
    assert reading.whole() == 1
    shared.forget()
    assert shared.get("key", search).whole() == 2

    def endless(tell):
        while True:
            tell(0, 1)

    monkeypatch.setattr(readings, "_ABANDONED_AFTER", 0)
    abandoned = shared.get("other", endless)
    wait_until(lambda: abandoned.is_whole)


def test_the_demo_keeps_a_fleet_busy_until_ctrl_c_and_leaves_nothing(fleet):
    port = free_port()
    demo = fleet.background("demo", "--console", "--http", str(port)).says("The console is at")
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=30) as web:
        assert web.get("/api/workers").status_code == 401
        web.get(re.search(r"The console is at (\S+)", demo.log)[1])
        wait_until(lambda: len(web.get("/api/workers").json()) >= 5, 90)
        wait_until(lambda: re.search("Waits for.*signal approve", web.get("/runs/order-1000").text), 60)
        assert [web.get(it).status_code for it in PAGES] == [200] * len(PAGES)
    children = children_of(demo.pid)
    demo.signal(signal.SIGINT)
    demo.exits()
    assert len(children) >= 6
    assert not any(map(is_alive, children))
    assert "Traceback" not in demo.log
