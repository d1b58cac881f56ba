"""What `doctor` makes of tasks that have waited for long."""

import pytest

from clockout import Limit
from tests.support import app


@pytest.fixture
def five_minutes_on(fleet, client, monkeypatch):
    """What it then finds of a worker that is held up by one task."""

    def findings():
        inspect, clock = client._service.inspect, type(fleet.store).clock
        workers = inspect.workers_in_brief()
        monkeypatch.setattr(type(fleet.store), "clock", lambda store: clock(store) + 300)
        return [it for it in inspect.findings(workers) if it.check == "waits"]

    fleet.worker()
    client.enqueue(app.hold.options(limit=Limit(1)), "a")
    fleet.sees("begin a")
    return findings


def test_a_wait_of_five_minutes_for_a_slot_is_a_warning(client, five_minutes_on):
    client.enqueue(app.add, 1)
    (finding,) = five_minutes_on()
    assert (finding.level, finding.found.endswith("behind, with 1 task queued for 1 worker")) == ("warning", True)


@pytest.mark.parametrize("options", [{"delay": 3600}, {"limit": Limit(1)}], ids=["delay", "limit"])
def test_a_wait_that_was_asked_for_is_in_order(client, five_minutes_on, options):
    client.enqueue(app.hold.options(**options), "b")
    assert [it.level for it in five_minutes_on()] == ["ok"]


def test_a_paused_list_is_not_behind(client, five_minutes_on):
    client.pause_list("default")
    client.enqueue(app.add, 1)
    assert [it.level for it in five_minutes_on()] == ["ok"]
