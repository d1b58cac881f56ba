"""Deleting closed runs."""

import asyncio

import pytest

from clockout import AsyncClient, InvalidInput, NotFound, Refused, testing
from tests.support.servers import wait_until
from tests.values import app
from tests.values.app import text
from tests.values.support import APP, MB

pytestmark = pytest.mark.slow

WORD = "Rumpelstiltskin"
OF_RUNS = (
    ":run:",
    ":history:",
    ":past:",
    ":results:",
    ":signals:",
    ":stream:",
    ":value",
    ":runs:",
    ":tagged",
    "forget",
)


def traces(server):
    return [name for name in server.key_names() if any(kind in name for kind in OF_RUNS)]


def closed_keeper(client, **options):
    run = client.start(app.keeper.options(**options), text(MB))
    run.update("swap", text(MB, 1), id="once")
    run.update("swap", WORD)
    run.signal("end", "continue")
    wait_until(lambda: run.history(limit=1)[0]["continued"])
    run.update("swap", WORD, id="later")
    run.reset("last-decision")
    for _ in range(1100):
        run.signal("unread", WORD)
    run.signal("unread", text(MB, 2))
    run.terminate()
    return run


def test_nothing_is_left_of_it(server, fleet, client):
    fleet.worker(app=APP)
    closed_keeper(client, id="order-1", tags=["a"])
    run = closed_keeper(client, id="order-1", tags=["a"])
    assert {kind for kind in OF_RUNS if any(kind in name for name in traces(server))} == set(OF_RUNS)
    assert fleet.starter("delete", "order-1", "--dry-run").stdout == "this would delete 1 run\n"
    assert fleet.starter("delete", "order-1").stdout == "deleted 1 run\n"
    assert traces(server) == []
    for read in (run.result, run.history, run.delete, lambda: run.history(earlier=1), lambda: list(run.stream())):
        with pytest.raises(NotFound):
            read()
    assert (client.log()[0].action, client.log()[0].what) == ("delete", "run order-1")
    assert client.start(app.mirror.options(id="order-1", if_closed="refuse"), 1).result(60) == 1


def test_an_open_run_and_a_shutdown_are_refused(fleet, client):
    fleet.worker(app=APP)
    run, closed = client.start(app.keeper), client.start(app.mirror, 1)
    closed.result(60)
    with pytest.raises(Refused, match="still open"):
        run.delete()
    assert "still open" in fleet.starter("delete", closed.id, run.id, status=1).stderr
    with pytest.raises(InvalidInput, match="only closed runs"):
        client.delete_runs(status="running")
    with pytest.raises(Refused, match="shutdown"):
        client.run(client.shutdown(1).id).delete()
    assert (closed.result(), run.status()) == (1, "running")


def test_a_handle_deletes_its_own_run_and_not_the_next_of_its_id(fleet, client):
    fleet.worker(app=APP)
    first = client.start(app.mirror.options(id="one"), text(MB))
    first.result(60)
    second = client.start(app.keeper.options(id="one"), text(MB, 1))
    first.delete()
    assert second.query("kept") == text(MB, 1)
    with pytest.raises(NotFound):
        first.result()


def test_a_parent_keeps_the_result_of_a_deleted_child(fleet, client):
    fleet.worker(app=APP)
    parent = client.start(app.through_child, text(MB))
    parent.result(60)
    assert client.delete_runs(name="mirror") == 1
    parent.reset("last-decision")
    assert parent.result(60) == text(MB)


def test_by_filter(server, fleet, client):
    fleet.worker(app=APP)
    failed = client.start(app.doomed.options(id="one", tags=["ann"]), "no")
    wait_until(lambda: failed.status() == "failed")
    runs = [
        client.start(app.mirror.options(id=id, tags=[tag]), 1)
        for id, tag in (("one", "bo"), ("two", "bo"), ("three", "cy"))
    ]
    still_open = client.start(app.keeper.options(tags=["bo"]))
    assert [it.result(60) for it in runs] == [1] * 3
    assert client.delete_runs(tags=["bo"], dry_run=True) == 2
    fleet.starter("delete", "--all", "--tag", "bo", status=2)
    assert fleet.starter("delete", "--all", "--tag", "bo", "--yes").stdout == "deleted 2 runs\n"
    assert sorted(it.tags[0] for it in client.runs()) == ["ann", "bo", "cy"]
    assert failed.history(earlier=1)[0]["name"] == "doomed", "the filter did not choose that run of the id"
    still_open.terminate()
    assert asyncio.run(AsyncClient(fleet.url).delete_runs()) == 3
    assert traces(server) == []


def test_in_the_testing_kit(client):
    with testing.capture(app.app):
        run, other = client.start(app.mirror, 1), client.start(app.keeper)
        assert run.result() == 1
        with pytest.raises(Refused, match="still open"):
            other.delete()
        assert client.delete_runs() == 1
        with pytest.raises(NotFound):
            run.status()


def test_its_unique_tasks_go_too_unless_a_client_shares_them(fleet, client):
    shared = client.enqueue(app.refresh.options(delay=3600), "both")
    fleet.worker(app=APP)
    for tenant in ("own", "both"):
        (run := client.start(app.refresher, tenant)).result(60)
        run.delete()
    assert [it.id for it in client.tasks(status="completed")] == [shared.id]


def test_a_run_that_has_given_its_id_up_can_be_deleted(server, fleet, client):
    fleet.worker(app=APP)
    for id, tag in (("one", "ann"), ("one", "bo"), ("one", "cy"), ("two", "di")):
        client.start(app.mirror.options(id=id, tags=[tag]), tag).result(60)
    assert [client.delete_runs(tags=[tag]) for tag in ("cy", "ann")] == [1, 1]
    assert client._service.inspect.history("one", earlier=1)[-1]["result"] == "bo"
    assert client.delete_runs(tags=["bo"]) == 1
    client.enqueue(app.echo.options(id="two", delay=3600)).delete()
    assert fleet.starter("delete", "two").stdout == "deleted 1 run\n"
    assert traces(server) == []
