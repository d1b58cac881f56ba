"""Finding runs, and seeing what they wait for."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from clockout import InvalidInput
from tests.entities import app
from tests.support.servers import wait_until


def test_runs_are_found_by_tag_status_and_time(either):
    client = either.client
    tags = {"a": ["eu", "big spender: 1"], "b": ["eu"], "c": ["us"], "d": []}
    runs = {id: client.start(app.listener.options(id=id, tags=its)) for id, its in tags.items()}
    runs["b"].terminate()

    def found(**filters):
        ids = [run.id for run in client.runs(**filters)]
        assert client.count_runs(**filters) == len(ids)
        return "".join(ids)

    assert [found(), found(tags=["eu"]), found(tags=tags["a"]), found(tags=["e"])] == ["dcba", "ba", "a", ""]
    assert [found(tags=["eu"], status=it) for it in ("running", "terminated", "stuck")] == ["a", "b", ""]
    assert [found(since=3600), found(until=3600), found(name="echo"), found(name="listener", tags="us")] == [
        "dcba",
        "",
        "",
        "c",
    ]
    assert found(since=datetime.now(UTC) + timedelta(hours=1)) == ""
    assert client.runs(tags=["us"])[0].tags == runs["c"].describe().tags == ["us"]
    client.start(app.listener.options(id="b", tags=["us"]))
    assert [found(tags=["eu"]), found(tags=["us"])] == ["a", "bc"]
    for bad in ({"since": datetime.now()}, {"tag": "eu"}, {"status": "open"}):
        with pytest.raises(InvalidInput):
            client.count_runs(**bad)


def test_the_command_pages_within_its_filters(fleet, client):
    for number in range(5):
        client.start(app.listener.options(id=f"r{number}", tags=["even" if number % 2 == 0 else "odd"]))
    times = {run.id: run.since for run in client.runs()}
    first = fleet.json("runs", "--tag", "even", "--since", "1h", "--limit", "2")
    rest = fleet.json("runs", "--tag", "even", "--before", first[-1]["cursor"])
    assert [(it["id"], it["tags"]) for it in first + rest] == [(id, ["even"]) for id in ("r4", "r2", "r0")]
    assert fleet.json("runs", "--tag", "odd", "--count") == {"count": 2}
    assert fleet.starter("runs", "--count", "--until", times["r0"].isoformat()).stdout == "0\n"
    assert "not a duration" in fleet.starter("runs", "--since", "yesterday", status=2).stderr


def test_result_says_what_an_open_run_waits_for(fleet, client, worker):
    run = client.start(app.stubborn)
    for name in ("other", "other"):
        run.signal(name)
    run.cancel()
    wait_until(lambda: run.describe().waits_for == "signal go")
    client.quiet(all=True)
    said = fleet.starter("result", run.id).stderr
    assert re.fullmatch(
        r"waits for: signal go\nat: app.py:\d+\nunread signals: other \(2\)\ncancellation requested\n", said
    )
    run.signal("more")
    shown = fleet.json("result", run.id)
    assert (shown["unread_signals"], shown["cancel_requested"]) == ({"other": 2, "more": 1}, True)


def test_result_names_a_descendant_that_is_stuck(fleet, client, worker):
    (fleet.folder / "bug").touch()
    run = client.start(app.grandparent)
    wait_until(lambda: client.count_runs(status="stuck"))
    assert "its descendant steps inner is stuck: KeyError" in fleet.starter("result", run.id).stderr
    assert "its child steps inner is stuck: KeyError" in client.run("middle").describe().waits_for


def test_history_pages_and_folds(fleet, client, worker):
    run = client.start(app.steps, ["a"] * 40)
    run.result(30)
    whole = run.history()
    assert [it for after in range(0, len(whole), 70) for it in run.history(after=after, limit=70)] == whole
    assert fleet.json("history", run.id, "--after", "3", "--limit", "2") == whole[3:5]
    assert "add --after 5" in fleet.starter("history", run.id, "--after", "3", "--limit", "2").stderr
    folded = fleet.starter("history", run.id).stdout
    assert ("reserve (40)" in folded, len(folded.splitlines()) < 70) == (True, True)
    assert "reserve (40)" not in fleet.starter("history", run.id, "--events").stdout
    run.reset("last-decision")
    assert "completed" in fleet.starter("history", run.id, "--earlier", "1").stdout.splitlines()[0]
    assert "that far back" in fleet.starter("history", run.id, "--earlier", "2", status=1).stderr


def test_the_commands_speak_to_a_run(fleet, worker):
    start = ("start", "cart", "--id", "cart", "--tag", "eu", "--signal", "drop_in", '"lamp"')
    assert [("joined" in fleet.starter(*start).stderr) for _ in range(2)] == [False, True]
    assert [fleet.json("update", "cart", "add", '"desk"', "--id", "a") for _ in range(2)] == [{"result": 3}] * 2
    assert fleet.json("update", "cart", "add", '"unicorn"', status=1)["error"]["type"] == "LookupError"
    assert "is in the cart" in fleet.starter("update", "cart", "add", '"desk"', status=1).stderr
    assert "Did you mean" in fleet.starter("query", "cart", "content", status=2).stderr
    assert "signal coupon" in fleet.starter("signal", "cart", "coupon", "-1", status=2).stderr
    assert "no handler for the signal 'chekout'" in fleet.starter("signal", "cart", "chekout").stderr
    for _ in range(2):
        fleet.starter("signal", "cart", "checkout", "--id", "click")
    assert fleet.json("query", "cart", "contents") == {"result": ["lamp", "lamp", "desk"]}
    assert (
        fleet.json("start", "cart", "--id", "cart", "--if-open", "join", "--if-closed", "join", "--wait")["result"][-1]
        == "desk"
    )
    assert fleet.json("result", fleet.json("start", "echo", "--delay", "1h")["id"])["waits_for"] == "its time"


def test_runs_are_found_by_the_signal_that_they_wait_for(either):
    listener, cart = (either.settled(either.client.start(it)) for it in (app.listener, app.cart))
    found = {it: {run.id for run in either.client.runs(waits_for_signal=it)} for it in (True, "go", "checkout")}
    assert found == {True: {listener.id, cart.id}, "go": {listener.id}, "checkout": {cart.id}}
