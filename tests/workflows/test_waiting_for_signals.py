"""Finding the runs that wait for a signal."""

import pytest

from clockout import InvalidInput
from tests.console import stepping


@pytest.fixture
def waiting(client, hand):
    for name in ("approve", "pay"):
        client.start(stepping.listener.options(id=name), name)
    client.start(stepping.handling.options(id="condition"))
    client.start(stepping.handling.options(id="timer"), busy=True)
    client.start(stepping.fan_out.options(id="task"), 1)
    hand.decide(stepping.app)


@pytest.mark.parametrize(
    ("signal", "expected"),
    [(True, ["approve", "condition", "pay"]), ("pay", ["pay"]), ("poke", ["condition"]), ("other", [])],
)
def test_runs_are_found_and_counted_by_the_signal(client, waiting, signal, expected):
    assert sorted(it.id for it in client.runs(waits_for_signal=signal)) == expected
    assert client.count_runs(waits_for_signal=signal) == len(expected)


def test_a_run_that_has_been_sent_its_signal_no_longer_waits_for_it(client, waiting):
    client.run("pay").signal("pay")
    assert client.runs(waits_for_signal="pay") == []


def test_a_bulk_action_passes_over_a_run_that_has_stopped_waiting(client, waiting):
    service = client._service
    many = service.control.many_runs(service.inspect.selection({"waits_for_signal": True}))
    client.run("pay").signal("pay")
    assert (many.count, many.cancel(), client.run("pay").describe().cancel_requested) == (3, 2, False)


def test_a_closed_run_cannot_be_asked_for(client):
    with pytest.raises(InvalidInput, match="a run that is failed waits for no signal"):
        client.runs(status="failed", waits_for_signal=True)


def test_starter_has_the_filter_and_says_what_each_run_waits_for(fleet, waiting):
    assert fleet.json("runs", "--waits-for-signal", "--count") == {"count": 3}
    assert [(it["id"], it["waits_for"]) for it in fleet.json("runs", "--waits-for-signal", "pay")] == [
        ("pay", "signal pay")
    ]
    assert "waits for task price" in fleet.starter("runs").stdout
