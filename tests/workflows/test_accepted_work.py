"""Neither a backlog of signals nor a history's limit destroys work that has been accepted."""

import pytest

from clockout import InvalidInput, Refused, testing
from clockout._results import queries_and_updates
from clockout._runs import signals
from clockout._runs.replay import history_limits
from tests.support.stored import KEYS
from tests.workflows import mail

APP = "tests.workflows.mail"
# More than a history takes before they wait outside it.
MANY = 2500


def send(fleet, run, payloads, name="event"):
    """In one round trip."""
    store = fleet.store
    run.signal(name, payloads[0])
    stored = [signals.stored(store, {"name": name, "payload": it}) for it in payloads[1:]]
    calls = [
        signals._signal.bind(
            id=run.id, key=None, nonce=f"{name}{at}-{payloads[0]}", signal=it, is_checked=True, written=[]
        )
        for at, it in enumerate(stored)
    ]
    store.batch([store.command_for(call) for call in calls])


def events_kept(server):
    return sum(server.raw.llen(key) for key in server.key_names() if key.startswith(KEYS.history))


@pytest.mark.parametrize(("size", "total"), [(500, MANY), (1, 300), (7, 1200)])
def test_a_backlog_drains_in_full_batches_and_in_proportion_to_its_size(fleet, client, server, hand, size, total):
    run = client.start(mail.batcher, size, total)
    send(fleet, run, range(total))
    hand.decide(mail.app)
    assert run.result(0) == -(-total // size)
    assert events_kept(server) < 3 * total + 1000 + 15 * run.result(0)
    assert server.raw.keys(KEYS.signals + "*") == []


def test_each_history_of_it_replays(fleet, client, hand):
    run = client.start(mail.batcher, 700, MANY)
    send(fleet, run, range(MANY))
    hand.decide(mail.app)
    for earlier in range(run.result(0)):
        testing.replay(mail.app, run.history(earlier=earlier))


def test_the_kit_takes_the_same_batches():
    environment = testing.Environment(mail.app)
    with environment.batch():
        run = environment.start(mail.batcher, 10, 25)
        for number in range(25):
            run.signal("event", number)
    assert run.result() == 3


@pytest.mark.parametrize("is_late", [False, True])
def test_a_signal_that_is_waited_for_passes_the_backlog_and_a_timer_that_came_later(fleet, client, hand, is_late):
    run = client.start(mail.gated)
    hand.decide(mail.app)
    send(fleet, run, range(MANY))
    if not is_late:
        hand.decide(mail.app)
        assert run.describe().unread_signals == {"event": MANY}
    run.signal("approve", "yes")
    hand.fire(f"timer {run.id} 1")
    hand.decide(mail.app)
    assert run.result(0) == ["yes", list(range(MANY))]


def test_handlers_get_all_of_a_backlog_in_order_before_the_run_completes(fleet, client, hand):
    run = client.start(mail.basket, 3)
    send(fleet, run, range(1500))
    send(fleet, run, range(3), name="other")
    send(fleet, run, range(1500, 5000))
    hand.decide(mail.app)
    assert run.result(0) == [*range(1500), "other 0", "other 1", "other 2", *range(1500, 5000)]
    assert "unread_signals" not in run.history()[-1]


@pytest.mark.parametrize("kind", ["query", "update"])
def test_a_query_or_an_update_sees_every_signal_that_was_sent_before_it(fleet, client, kind):
    run = client.start(mail.basket)
    send(fleet, run, range(MANY))
    next(
        queries_and_updates.steps_of_ask(
            fleet.store, "update", run.id, None, {"name": "count", "payload": None, "update_id": "u"}, None
        )
    )()
    fleet.worker(app=APP)
    assert (run.query("count") if kind == "query" else run.update("count", id="u")) == MANY


def test_a_backlog_outlives_its_run_for_a_reset(fleet, client, server, hand):
    run = client.start(mail.gated)
    hand.decide(mail.app)
    send(fleet, run, range(MANY))
    hand.fire(f"timer {run.id} 1")
    hand.decide(mail.app)
    (backlog,) = server.raw.keys(KEYS.signals + "*")
    assert (run.status(), run.history()[-1]["unread_signals"], server.raw.ttl(backlog) > 0) == ("failed", MANY, True)
    run.reset("start")
    run.signal("approve", "yes")
    assert server.raw.ttl(backlog) == -1
    hand.decide(mail.app)
    assert run.result(0) == ["yes", list(range(MANY))]


@pytest.fixture
def short_histories(monkeypatch):
    monkeypatch.setattr(history_limits, "MAX_HISTORY", 1000)
    monkeypatch.setattr(history_limits, "WARN_HISTORY", 500)
    monkeypatch.setattr("clockout._testing.steering.MAX_HISTORY", 1000)


@pytest.mark.usefixtures("short_histories")
def test_every_signal_that_is_accepted_is_handled_though_that_takes_the_history_past_its_limit():
    environment = testing.Environment(mail.app)
    with environment.batch():
        run = environment.start(mail.forwarder)
        for payload in [*range(998), "end"]:
            run.signal("event", payload)
        with pytest.raises(Refused, match="1,000 events"):
            run.signal("event")
    assert (run.result(), len(run.history()) > 4000) == (998, True)


def test_senders_are_refused_when_the_history_and_the_backlog_together_are_full(fleet, client, server):
    run = client.start(mail.forwarder)
    send(fleet, run, range(MANY))
    server.raw.rpush(KEYS.history + run.id, *['{"type":"MarkerRecorded"}'] * (50_000 - MANY - 2))
    run.signal("event")
    with pytest.raises(Refused, match="once the run has caught up"):
        run.signal("event")


@pytest.mark.usefixtures("short_histories")
@pytest.mark.parametrize(("window", "fits", "does_not"), [(0, 325, 335), (5, 240, 260)])
def test_a_fan_out_completes_or_is_stopped_before_any_of_it_starts(window, fits, does_not):
    environment, sent = testing.Environment(mail.app), []
    environment.mock(mail.send, lambda value: sent.append(value) or value)
    with pytest.raises(InvalidInput, match=rf"fan-out of {does_not} calls at mail.py:\d+ .*child workflows"):
        environment.run(mail.fan, does_not, window)
    assert sent == []
    assert environment.run(mail.fan, fits, window) == fits


def test_on_a_fleet_it_leaves_the_run_stuck_with_nothing_scheduled(fleet, client, hand):
    run = client.start(mail.fan, 17_000)
    hand.decide(mail.app)
    assert ("none has been started" in fleet.note(run.id), len(run.history()), client.tasks()) == (True, 1, [])
