"""An id that another activity holds is refused, and nothing of that call is written."""

import asyncio

import pytest
from rq import Queue

from clockout import AsyncClient, Refused
from tests.rq_jobs import jobs
from tests.support import app

HELD = "belongs to a task of another activity, echo"


@pytest.mark.parametrize(
    ("held", "enqueue"),
    [
        ("x", lambda client, add: client.enqueue(add, 1)),
        ("x", lambda client, add: asyncio.run(AsyncClient(client._service.url).enqueue(add, 1))),
        ("x-1", lambda client, add: client.enqueue_many(add, [{"a": 1}] * 3)),
        ("x-3", lambda client, add: client.enqueue_many(add, [{"a": 1}] * 3)),
        ("x-600", lambda client, add: client.enqueue_many(add, [{"a": 1}] * 600)),
    ],
)
def test_a_client_is_refused(client, server, held, enqueue):
    client.enqueue(app.echo.options(id=held), 1)
    before = server.key_names()
    with pytest.raises(Refused, match=f"the id {held} {HELD}"):
        enqueue(client, app.add.options(id="x"))
    assert sorted(server.key_names()) == sorted(before)


@pytest.mark.parametrize(("held", "flags"), [("x", ["a=1"]), ("x-600", ["--file", "-"])])
def test_the_command_is_refused(fleet, client, server, held, flags):
    client.enqueue(app.echo.options(id=held), 1)
    before = server.key_names()
    arguments = ["enqueue", "add", "--task-list", "default", "--id", "x", *flags]
    assert HELD in fleet.starter(*arguments, input=b'{"a": 1}\n' * 600, status=1).stderr
    assert sorted(server.key_names()) == sorted(before)


def test_an_open_run_late_in_a_large_call_refuses_all_of_it(client):
    client.start(app.total.options(id="x-600"), [1])
    with pytest.raises(Refused, match="belongs to an open run"):
        client.enqueue_many(app.add.options(id="x"), [{"a": 1}] * 600)
    assert client.tasks() == []


def test_a_plain_rq_jobs_id_is_refused(client, server):
    Queue(connection=server.raw).enqueue(jobs.add, 1, job_id="x", description="add")
    with pytest.raises(Refused, match="belongs to a plain RQ job"):
        client.enqueue(app.add.options(id="x"), 1)


def test_a_large_call_of_the_same_activity_may_be_repeated(client):
    for _ in range(2):
        client.enqueue_many(app.add.options(id="x"), [{"a": 1}] * 600)
    assert len(client.tasks()) == 600


def test_a_task_that_takes_a_closed_runs_id_makes_that_an_earlier_history(fleet, client):
    fleet.worker()
    run = client.start(app.total.options(id="x"), [1])
    assert run.result(20) == 2
    assert client.enqueue(app.add.options(id="x"), 5).result(20) == 5
    assert (client.runs(), run.result(0)) == ([], 2)
    assert "completed" in fleet.starter("history", "x", "--earlier", "1").stdout.splitlines()[0]
