"""What 0.3 stored in format 2 opens whole, and its unfinished work finishes, sealed or not.

`fill_studio.py` says how each task and run came to be there.
"""

import contextlib
import os
import sqlite3

import pytest

from clockout import ActivityFailed, testing
from tests.releases import app, install, shop, snapshot, studio
from tests.releases.conftest import migrate
from tests.releases.fill_studio import WITH_OUTBOX
from tests.releases.record import APP, read
from tests.releases.test_stored_data import comparable, narrowed

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("start_redis")]

# The kinds of key, by their names in the release, that came with it and that the snapshot is meant to have.
NEW_KEYS = """batches behind gathered hooks map map_items map_tasks maps order put_schedules receipts run_stream session
session_tasks sessions_of task task_data task_state task_stream value values_of weights""".split()  # noqa: SIM905


@pytest.fixture(params=["", "sealed-"], ids=["plain", "sealed"])
def pinned(request, monkeypatch):
    if request.param:
        monkeypatch.setenv("CLOCKOUT_KEYS", studio.KEY)
    return lambda name: install.pinned(install.THIRD, request.param + name)


@pytest.fixture
def server(pinned, tmp_path):
    with snapshot.at_its_own_time(pinned("redis"), tmp_path / "redis") as server:
        migrate(server.url)
        yield server


@pytest.fixture
def fleet(fleet):
    if "CLOCKOUT_KEYS" in os.environ:  # A fleet passes no such variable on by itself.
        fleet.env["CLOCKOUT_KEYS"] = studio.KEY
    return fleet


def results(client, *ids):
    return [(client.run if id.startswith("run-") else client.task)(id).result(60) for id in ids]


def chunks(handle):
    return [(it.attempt, it.value) for it in handle.stream(timeout=60)]


def test_it_has_each_new_kind_of_key(pinned):
    layout, stored = install.pinned(install.THIRD, "layout")["keys"], pinned("redis")["keys"]
    assert [kind for kind in NEW_KEYS if not any(key.startswith(layout[kind]) for key in stored)] == []


@pytest.mark.parametrize("form", ["$zlib:", "among"])
def test_it_has_each_short_form_of_a_value(form):
    assert form in str(install.pinned(install.THIRD, "redis"))


def test_only_the_plain_snapshot_has_values_in_the_clear():
    texts = [str(install.pinned(install.THIRD, name)) for name in ("redis", "sealed-redis")]
    assert [[word in text for text in texts] for word in ("from a client", "warm up")] == [[True, False]] * 2


def test_everything_reads_as_the_release_read_it(pinned, server):
    for command, old in pinned("documents").items():
        assert comparable(narrowed(read(server.url, command)[1], old), {}) == comparable(old, {}), command


def test_its_histories_replay(pinned, client):
    ids = [command.split()[1] for command in pinned("documents") if command.startswith("history run-")]
    assert len(ids) > 20
    for history in (client.run(id).history() for id in [*ids, "run-large"]):
        name = history[0]["name"]
        testing.replay(next(getattr(it, name) for it in (app, shop, studio) if hasattr(it, name)), history)


def test_what_has_ended_can_be_read(client):
    assert results(client, "task-noted-completed", "task-large-completed") == [studio.NOTED, studio.LARGE]
    assert chunks(client.task("task-spoken")) == [(1, "one"), (1, "two")]
    with pytest.raises(ActivityFailed, match="attempt 3 was too dark") as failed:
        client.task("task-attempts").result(0)
    assert "in develop" in failed.value.traceback
    attempts = client.task("task-attempts").describe().attempts
    assert [it.error["message"] for it in attempts] == [f"attempt {number} was too dark" for number in (1, 2, 3)]


def test_the_unfinished_work_of_its_new_features_finishes(pinned, fleet, client, server):
    server.step_clock(120)  # So that no batch still waits to be full.
    with contextlib.closing(sqlite3.connect(fleet.folder / "outbox.db")) as database:
        database.executescript("\n".join(pinned("outbox")))
    fleet.open("develop", "speak", "render", "mix", "cut", "index")
    fleet.worker("studio", "later", "--concurrency", 8, app=fleet.write("relaying", WITH_OUTBOX))
    client.task("task-attempts").retry()
    for id in ("run-large", "run-narrating", "run-mapped", "run-mapping"):
        client.run(id).signal("go")
    expected = {
        "task-noted-queued": studio.NOTED,
        "task-large-queued": studio.LARGE,
        "task-partly-set": ["year"],
        "task-attempts": 1,
        **{f"task-batch-{number}": 3 for number in range(3, 6)},
        **({"task-secret": "hush"} if "CLOCKOUT_KEYS" in fleet.env else {}),
        "run-large": [True, True, True],
        "run-mapped": [None, 10, 20],
        "run-mapping": [None, 10, 20, 30, 40, 50, 60],
        "run-session": ["mixed", 2],
        "run-session-unclaimed": ["mixed", 1],
        "task-scene-3": 3,
    }
    assert dict(zip(expected, results(client, *expected), strict=True)) == expected
    assert all(results(client, "task-batch-0", "task-batch-1", "task-batch-2"))
    assert chunks(client.task("task-speaking")) == [(1, "three"), (2, "three")]
    assert chunks(client.run("run-narrating")) == [(1, "begin"), (1, "middle"), (1, "end")]
    assert fleet.events("cut") == ["cut 1", "cut 2", "cut 3"]
    assert sorted(fleet.events("render")) == [f"render {frame}" for frame in (3, 4, 5, 6)]
    for event in ("task-scene-1 completed", "task-scene-4 cancelled", "task-row-waiting completed"):
        fleet.sees(event)
    assert results(client, fleet.json("schedules", "trigger", "put")["id"]) == ["scheduled"]
    assert fleet.events("post") == ["post waiting", "post scheduled"]


def test_the_unfinished_work_of_its_older_features_finishes(pinned, fleet, client):
    fleet.open("a", "b", "fixed", "bug", "export", "charge")
    fleet.worker("default", "strays", "--decider-list", "default", "--decider-list", "strays", app=APP)
    fleet.worker("shop", "later", "ranked", "fair", "mail", "--decider-list", "shop", app=shop.SHOP)
    client.complete(pinned("documents")["show task-token-of-run"]["progress"]["token"], True)
    signals = [("run-continued", "go", None), ("run-child", "go", None), ("run-child", "item", "x")]
    for id, name, payload in (*signals, ("run-cart", "checkout", None), ("run-errands", "go", None)):
        client.run(id).signal(name, payload)
    expected = {
        "task-queued": 5,
        "task-running": ["a", {"held": "a"}],
        "task-priority-low": "low",
        "task-fair-b2": "b2",
        "task-limit-4": 4,
        "task-parked-1": 1,
        "task-headers": {"tenant": "acme"},
        "run-undecided": 8,
        "run-working": ["b", {"held": "b"}],
        "run-parent": [5, ["x"]],
        "run-continued": ["first", "unread"],
        "run-stuck": "mended",
        "run-follower-1": "from a client",
        "run-token": True,
        "run-cart": ["lamp", "rug", "desk"],
        "run-errands": [True, ["gift"]],
    }
    assert dict(zip(expected, results(client, *expected), strict=True)) == expected


def test_what_waited_for_an_hour_goes_on_after_that(fleet, client, server):
    server.step_clock(2 * shop.HOUR)
    fleet.open("a", "b", "fixed", "pay", "crm", "export", "charge")
    fleet.worker(app=APP)
    fleet.worker("shop", "mail", "--decider-list", "shop", app=shop.SHOP)
    expected = {
        "task-delayed": 4,
        "task-retrying": 2,
        "task-retry-after": 1,
        "task-rate-4": 4,
        "task-debounced": "last",
        "run-sleeping": 2,
        "run-delayed": "delayed",
        "run-retrying": ["paid", 2],
    }
    assert dict(zip(expected, results(client, *expected), strict=True)) == expected
