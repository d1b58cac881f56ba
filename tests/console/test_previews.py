"""A confirmation takes the tasks that its preview counted, and no others."""

import pytest

from clockout._incidents import previews
from tests.support import app

pytestmark = pytest.mark.slow

ACTIONS = {
    "lists/purge": {"name": "default"},
    "tasks/cancel": {"all": True},
    "tasks/delete": {"all": True, "status": "queued"},
}
each_action = pytest.mark.parametrize("action", ACTIONS)


def preview(web, action):
    """Returns the count, and the request that confirms it."""
    shown = web.post(f"/api/{action}", json=ACTIONS[action] | {"dry_run": True}).json()
    return shown["count"], {"url": f"/api/{action}", "json": ACTIONS[action] | shown["confirm"]}


def waiting(client):
    return [it.id for it in client.tasks(status="queued")]


@each_action
def test_a_task_that_arrives_later_is_spared_even_under_a_counted_id(client, serve, action):
    reused, _ = client.enqueue_many(app.add.options(id="a"), [{"a": 1}] * 2)
    count, confirmation = preview(serve(), action)
    reused.delete()
    client.enqueue(app.add.options(id="a-1"), 2)
    client.enqueue(app.add.options(id="late"), 3)
    another_process = serve()
    assert (count, another_process.post(**confirmation).json()["count"]) == (2, 1)
    assert waiting(client) == ["a-1", "late"]


@each_action
def test_an_older_task_that_comes_to_match_later_is_spared(client, web, action):
    client.enqueue(app.add, 1)
    (older := client.enqueue(app.add, 2)).cancel()
    count, confirmation = preview(web, action)
    older.retry()
    assert (count, web.post(**confirmation).json()["count"], waiting(client)) == (1, 1, [older.id])


def test_a_counted_task_that_has_started_since_is_still_cancelled(fleet, client, web):
    task = client.enqueue(app.hold, "a")
    _, confirmation = preview(web, "tasks/cancel")
    fleet.worker()
    fleet.sees("begin a")
    assert web.post(**confirmation).json()["count"] == 1
    assert fleet.note(task.id) == "cancellation requested"


def test_a_preview_serves_once_and_only_its_own_action(client, web):
    client.enqueue(app.add, 1)
    _, confirmation = preview(web, "tasks/cancel")
    assert web.post("/api/tasks/delete", json=confirmation["json"]).status_code == 409
    assert web.post("/api/tasks/cancel", json={"all": True, "preview": "made up"}).status_code == 409
    assert web.post("/api/tasks/cancel", json=confirmation["json"] | {"dry_run": True}).status_code == 400
    assert [web.post(**confirmation).status_code for _ in range(2)] == [200, 409]


def test_a_list_is_purged_while_redis_is_full(client, server, web):
    client.enqueue(app.add, 1)
    server.raw.config_set("maxmemory", 1)
    assert web.post(**preview(web, "lists/purge")[1]).json()["count"] == 1


def test_a_large_preview_is_stored_in_parts_that_expire(client, server, monkeypatch):
    monkeypatch.setattr(previews, "_PART", 100)
    client.enqueue_many(app.add, [{"a": 1}] * 300)
    task_list = client._service.control.task_list("default")
    saved = task_list.plan_purge().save()
    (key,) = server.raw.keys("*preview*")
    assert (server.raw.hlen(key) > 1, server.raw.ttl(key) > 0) == (True, True)
    assert (task_list.saved_purge(saved).run(), server.raw.exists(key)) == (300, 0)
