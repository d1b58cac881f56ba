"""Filtering, paging, grouping and showing tasks."""

import asyncio
import re
from datetime import UTC, datetime, timedelta

import pytest

from clockout import Activity, ActivityFailed, AsyncClient, InvalidInput
from clockout._tasks import by_list
from tests.incidents import app

pytestmark = pytest.mark.slow


@pytest.fixture
def broken(fleet, client):
    """Orders 0 to 5 have failed, in that order. 6 has completed, 7 is delayed, and 8 waits on another list."""
    fleet.worker(app=app.__name__)
    for order, how in enumerate(["key", "key", "key", "other line", "other line", "library", ""]):
        options = app.bill.options(id=f"o{order}", headers={"tenant": "ab"[order % 2]})
        last = client.enqueue(options, order, how, {"id": order // 3})
    last.result(20)
    client.enqueue(app.bill.options(id="o7", delay=3600), 7)
    client.enqueue(app.bill.options(id="o8", task_list="other"), 8)


@pytest.mark.usefixtures("broken")
def test_each_filter_chooses_the_same_tasks_for_a_client_and_the_command(fleet, client):
    cases = [
        ({}, [], "87"),
        ({"status": "failed"}, ["--status", "failed"], "543210"),
        ({"status": "completed"}, ["--status", "completed"], "6"),
        ({"task_list": "other"}, ["--task-list", "other"], "8"),
        ({"name": "never_works"}, ["--name", "never_works"], ""),
        ({"error": "NO STOCK"}, ["--error", "NO STOCK"], "43"),
        ({"error": "keyerror", "match": {"tenant": "a"}}, ["--error", "keyerror", "--match", "tenant=a"], "420"),
        ({"failed": True, "match": {"order": 1}}, ["--failed", "--match", "order=1"], "1"),
        ({"failed": True, "match": {"customer.id": 1}}, ["--failed", "--match", "customer.id=1"], "543"),
        ({"failed": True, "until": 600}, ["--failed", "--until", "10m"], ""),
        (
            {"failed": True, "since": 600, "offset": 1, "limit": 2},
            ["--failed", "--since=10m", "--offset=1", "--limit=2"],
            "43",
        ),
    ]
    for keywords, flags, orders in cases:
        expected = [f"o{it}" for it in orders]
        assert (
            [it.id for it in client.tasks(**keywords)] == [it["id"] for it in fleet.json("tasks", *flags)] == expected
        )
    middle = client.task("o3").describe().ended
    assert [it.id for it in client.tasks(failed=True, since=middle)] == ["o5", "o4", "o3"]
    assert "showing 3 to 4;" in fleet.starter("tasks", "--failed", "--offset=2", "--limit=2").stderr


def test_failed_is_refused_beside_a_status_that_it_contradicts(fleet, client):
    assert client.tasks(failed=True, status="timed_out") == []
    with pytest.raises(InvalidInput, match="failed=True contradicts status='queued'"):
        client.tasks(failed=True, status="queued")
    refusal = fleet.starter("tasks", "--failed", "--status", "queued", status=2).stderr
    assert "--failed contradicts --status queued" in refusal


@pytest.mark.usefixtures("broken")
def test_failures_are_grouped_by_type_and_line_of_our_own_code_and_not_by_message(fleet, client):
    groups = client.group_tasks("error")
    assert [(it.name, it.error, it.count) for it in groups] == [
        ("bill", "KeyError", 3),
        ("bill", "KeyError", 2),
        ("bill", "JSONDecodeError", 1),
    ]
    assert all(re.fullmatch(r"app\.py:\d+", it.line) for it in groups)
    assert [len(client.tasks(error=it.label)) for it in groups] == [3, 2, 1]
    assert asyncio.run(AsyncClient(fleet.url).group_tasks("error")) == groups
    assert [it["count"] for it in fleet.json("tasks", "--group-by", "error")] == [3, 2, 1]
    assert [(it["name"], it["count"]) for it in fleet.json("tasks", "--group-by", "name")] == [("bill", 2)]


@pytest.mark.usefixtures("broken")
def test_show_has_the_input_and_every_attempt_and_each_time_has_its_zone(fleet, client):
    fleet.open("mended")
    client.task("o0").retry()
    client.task("o0").result(20)
    shown = fleet.json("show", "o0")
    assert (shown["name"], shown["status"], shown["headers"]) == ("bill", "completed", {"tenant": "a"})
    assert shown["input"] == {"order": 0, "how": "key", "customer": {"id": 0}}
    assert [(it["outcome"], it["worker"]) for it in shown["attempts"]] == [("failed", "w1"), ("completed", "w1")]
    assert "no price for 0" in shown["attempts"][0]["error"]["traceback"]
    for command in (["show", "o7"], ["tasks"]):
        assert re.search(
            r"due +\d{4}-\d\d-\d\d \d\d:\d\d:\d\d JST", fleet.starter(*command, env={"TZ": "JST-9"}).stdout
        )
    assert timedelta(minutes=58) < client.tasks()[-1].due - datetime.now(UTC) < timedelta(minutes=61)


def test_a_task_keeps_its_first_and_its_last_25_attempts(fleet, client):
    fleet.worker(app=app.__name__)
    task = client.enqueue(app.never_works)
    with pytest.raises(ActivityFailed):
        task.result(60)
    assert [it.number for it in task.describe().attempts] == [1, *range(6, 31)]


def test_a_search_goes_past_its_first_pages(fleet, client):
    client.enqueue_many(app.bill, [{"order": it} for it in range(2500)])
    assert [client.task(it.id).describe().input for it in client.tasks(match={"order": 2400})] == [{"order": 2400}]
    pages = [client.tasks(offset=at, limit=1000) for at in (0, 1000, 2000)]
    assert len({it.id for page in pages for it in page}) == sum(map(len, pages)) == 2500
    assert client.group_tasks("name")[0].count == 2500


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"status": "broken"}, "is one of queued"),
        ({"nmae": "x"}, "Did you mean 'name'"),
        ({"error": " "}, "some of an error's text"),
        ({"match": "a=b"}, "a mapping"),
        ({"since": datetime(2030, 1, 1)}, "with a zone"),
    ],
)
def test_a_bad_filter_is_refused_rather_than_dropped(client, filters, message):
    with pytest.raises(InvalidInput, match=message):
        client.delete_tasks(**filters)


def test_a_task_that_starts_while_the_open_ones_are_listed_is_among_them(client, hand, monkeypatch):
    task = client.enqueue(Activity.named("x").options(task_list="default"))
    places = by_list.listed_places
    monkeypatch.setattr(by_list, "listed_places", lambda *given: (hand.claim_tasks(), places(*given))[1])
    assert [(it.id, it.status) for it in client.tasks()] == [(task.id, "running")]
