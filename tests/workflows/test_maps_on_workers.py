"""`workflow.map` with real workers and commands."""

import pytest
from fastapi.testclient import TestClient

from clockout import Client, WorkflowFailed, console, testing
from clockout._values.sealing import new_key
from tests.support.servers import wait_until
from tests.support.stored import KEYS
from tests.values.test_sealing import WORD, leaks
from tests.workflows import mapped

pytestmark = pytest.mark.slow

APP = mapped.__name__
CALLER = """
    from clockout import App, workflow

    app = App(name="caller")

    @app.workflow(decider_list="callers")
    async def by_name() -> list[str]:
        return await workflow.map("limited", ["a", "b", "a"])
"""


def test_more_items_than_a_history_could_hold(fleet, client):
    fleet.worker("-q", "--concurrency", 32, app=APP)
    run = client.start(mapped.total, 17_000)
    assert run.result(600) == 17_000
    assert len(run.history()) == 7


def test_items_are_retried_and_have_the_runs_headers(fleet, client):
    fleet.worker(app=APP)
    run = client.start(mapped.over.options(headers={"tenant": "acme"}), "second_time", 3)
    assert run.result(60) == [[number, "acme", run.id] for number in range(3)]


def test_a_killed_worker_and_decider_repeat_only_the_item_that_was_running(fleet, client, server):
    first = fleet.worker(app=APP)
    run = client.start(mapped.over, "gated", 10, 3)
    fleet.sees("begin 5")
    first.kill()
    (incarnation,) = server.raw.zrange(KEYS.leases, 0, -1)
    fleet.worker(app=APP)

    def lease_has_run_out():
        server.raw.hset(KEYS.fleet, mapping={"outage": 0, "pulse": 2**50})
        server.raw.zadd(KEYS.leases, {incarnation: 1}, xx=True)
        return server.raw.zscore(KEYS.leases, incarnation) is None

    wait_until(lease_has_run_out)
    fleet.sees("begin 5", 2)
    fleet.open("five")
    assert run.result(60) == [*range(10)]
    assert sorted(fleet.events()) == sorted(f"begin {number}" for number in [*range(10), 5])


def test_an_item_that_is_left_open_keeps_its_place_until_its_token_is_used(fleet, client):
    fleet.worker(app=APP)
    run = client.start(mapped.over, "asks", 2, 1)
    for number in range(2):
        token = fleet.sees(f"asked {number}")["token"]
        assert len(fleet.events()) == number + 1
        client.complete(token, 10 + number)
    assert run.result(60) == [10, 11]


def test_the_commands_and_the_console_show_the_progress(fleet, client):
    fleet.worker(app=APP)
    run = client.start(mapped.over, "gated", 2000, 3)
    fleet.sees("begin 5")
    words = "gated: 5 of 2,000 done, 3 under way"
    assert words in fleet.starter("show", run.id).stdout
    assert fleet.json("show", run.id)["progress"]["done"] == 5
    assert "map gated over 2,000 items" in fleet.starter("history", run.id).stdout
    with TestClient(console.app(fleet.url, authorise=lambda _: "ann", hosts=["testserver"])) as web:
        page = web.get(f"/runs/{run.id}").text
    assert words in page
    assert 'value="5" max="2000"' in page


def test_an_activity_of_another_app_is_mapped_by_name(fleet, client):
    fleet.worker(app=APP)
    fleet.worker(app=fleet.write("caller", CALLER))
    assert client.start("by_name").result(60) == ["a", "b", "a"]


@pytest.mark.redis("--appendonly", "yes", "--appendfsync", "always")
def test_a_sealed_fleet_stores_no_item_result_or_error_in_plain_text(fleet, server):
    fleet.env["CLOCKOUT_KEYS"] = key = new_key()
    fleet.worker(app=APP)
    items = [WORD, WORD * 10_000, f"fail {WORD}"]
    with Client(fleet.url, keys=key) as client:
        run = client.start(mapped.over, "echo", items, 1, True)
        assert run.result(60) == [*items[:2], "ActivityFailed ValueError"]
        testing.replay(mapped.app, run.history())
        assert client.start(mapped.over, "limited", [WORD]).result(60) == [WORD]
        failing = client.start(mapped.over, "echo", items, 1)
        for _ in range(2):
            with pytest.raises(WorkflowFailed, match=WORD):
                failing.result(60)
            failing.reset("last-failure")
        wait_until(lambda: failing.status() == "failed")
    written = b"".join(file.read_bytes() for file in server.folder.glob("appendonlydir/*.aof"))
    assert b"MapItemsEnded" in written
    assert leaks(written) == []
