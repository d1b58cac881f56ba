"""What an operator is told about the signal that they have sent."""

import pytest

from clockout import App, workflow
from clockout._incidents.messages import Messenger
from clockout._runs import signals
from clockout._values import message_payloads

app = App()


@app.workflow
async def takes_one_payment(ends: bool = True) -> None:
    await workflow.wait_signal("pay")
    if not ends:
        await workflow.wait_signal("close")


@pytest.fixture
def fate_of(client, hand, monkeypatch):
    """Sends a signal between some others, lets `then` happen, and gives what its sender is told."""

    def fate_of(name, *, before=(), after=(), ends=True, then=lambda _: hand.decide(app)):
        run, send = client.start(takes_one_payment, ends), signals.signal

        def send_among_others(store, id, ours, key):
            for it in (*before, None, *after):
                send(store, id, message_payloads.signal(it, None) if it else ours, key)
            then(run)

        monkeypatch.setattr(signals, "signal", send_among_others)
        return Messenger(hand.store, run.id, run._key).send(message_payloads.signal(name, None, "ours")).state

    return fate_of


def test_a_signal_was_read_though_one_with_a_longer_name_was_not(fate_of):
    assert fate_of("pay", before=["payment"]) == "read"


@pytest.mark.parametrize("ends", [True, False])
def test_a_signal_was_read_though_a_later_one_of_its_name_was_not(fate_of, ends):
    assert fate_of("pay", after=["pay"], ends=ends) == "read"


@pytest.mark.parametrize(("ends", "expected"), [(True, "dropped"), (False, "unread")])
def test_a_signal_behind_the_one_that_was_read_is_not_read(fate_of, ends, expected):
    assert fate_of("pay", before=["pay"], ends=ends) == expected


@pytest.mark.parametrize(("others", "expected"), [(7, "dropped"), (12, "stored")])
def test_an_unread_signal_among_many_names_is_not_said_to_be_read(fate_of, others, expected):
    assert fate_of("last", before=[f"other-{it}" for it in range(others)], after=["pay"]) == expected


def test_a_signal_is_dropped_if_the_run_is_terminated_before_its_code_has_seen_it(fate_of):
    assert fate_of("pay", then=lambda run: run.terminate()) == "dropped"
