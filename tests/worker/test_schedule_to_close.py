"""`schedule_to_close` stops an attempt as any timeout does, and is told of like one."""

import pytest

from clockout import Activity, Retry, ScheduleToCloseTimeout
from tests.support import app
from tests.support.fleet import get
from tests.support.servers import free_port

pytestmark = pytest.mark.slow


def timeouts_counted(port):
    return 'clockout_tasks_total{outcome="timed_out"} 1.0' in get(port, "/metrics")[1]


@pytest.mark.parametrize("slots", [1, 2])
def test_it_ends_a_task_that_blocks(fleet, client, slots):
    worker = fleet.worker("--concurrency", slots, "--cancel-timeout", 0.6, "--http", port := free_port())
    client.enqueue(app.add, 1).result(20)
    with pytest.raises(ScheduleToCloseTimeout):
        client.enqueue(app.hold.options(schedule_to_close=2, retry=Retry(3, delay=0)), "never").result(20)
    worker.says("hold failed: ScheduleToCloseTimeout")
    assert (client.enqueue(app.add, 1).result(20), timeouts_counted(port)) == (1, True)
    worker.term().exits()
    assert fleet.events("begin") == ["begin never"]


def test_a_failure_whose_retry_would_come_too_late_is_told_as_the_last(fleet, client):
    worker = fleet.worker("--http", port := free_port(), app="tests.apps.tenants")
    late = Activity.named("mail").options(schedule_to_close=3, retry=Retry(2, delay=200))
    with pytest.raises(ScheduleToCloseTimeout) as caught:
        client.enqueue(late, "nobody").result(20)
    assert "LookupError: nobody" in caught.value.traceback
    worker.says("ERROR   w1: mail failed, and its schedule_to_close ends before a retry: LookupError")
    assert timeouts_counted(port)
