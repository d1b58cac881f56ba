"""Tasks that no live worker can run wait off their list."""

import pytest

import clockout
from clockout import Activity
from clockout._redis.fields import Parking
from tests.support import app
from tests.support.servers import wait_until
from tests.support.stored import KEYS, state_of

pytestmark = pytest.mark.slow

OLD = "from clockout import App\napp = App(name='tests.support.app')\napp.activity(lambda a: a, name='add')"


@pytest.fixture
def old(fleet):
    """An earlier version of the usual app, whose only activity is `add`, with fewer parameters."""
    return fleet.write("old", OLD)


def counts(client):
    (view,) = client.lists()
    return view.queued + view.scheduled, view.parked


@pytest.mark.parametrize("headers", [None, {"tenant": "a"}])
def test_a_pile_is_parked_in_few_calls_and_shown_with_its_reason(fleet, client, server, old, headers):
    pile = client.enqueue_many(app.echo.options(headers=headers), [{}] * 1000)
    pile += client.enqueue_many(app.mark, [{"key": "a"}] * 1000)
    known = client.enqueue(Activity.named("add").options(task_list="default"), 1)
    server.raw.config_resetstat()
    fleet.launch("--burst", app=old).exits()
    assert server.raw.info("commandstats")["cmdstat_evalsha"]["calls"] < 500
    assert (known.result(0), counts(client), fleet.json("lists")[0]["parked"]) == (1, (0, 2000), 2000)
    assert "knows the activity mark" in fleet.json("result", pile[-1].id)["note"]
    said = fleet.starter("doctor", status=1).stdout
    assert "default has 1,000 tasks waiting for a worker that knows the activity echo" in said
    assert len(client.tasks(limit=5000)) == 2000


def test_a_burst_worker_that_knows_them_runs_them_all_in_order(fleet, client, server, old):
    client.enqueue_many(app.mark, [{"key": str(n)} for n in range(250)])
    fleet.launch("--burst", app=old).exits()
    fleet.launch("--burst").exits()
    assert fleet.events() == [f"ran {n}" for n in range(250)]
    assert [key for key in server.key_names() if "park" in key or key.startswith(KEYS.timers)] == []


def test_they_stay_parked_when_a_worker_of_the_same_code_joins(fleet, client, server, old):
    fleet.worker(app=old)
    task = client.enqueue(app.echo)
    wait_until(lambda: counts(client) == (0, 1))
    fleet.worker(app=old)
    (group,) = server.raw.keys(KEYS.parking + "*")
    for _ in range(2):
        look = server.raw.hget(group, Parking.looked_at)
        wait_until(lambda look=look: server.raw.hget(group, Parking.looked_at) != look)
    assert state_of(server.raw, task.id, "deferrals") == b"1"


def test_a_worker_that_resumes_takes_what_was_parked_while_it_was_quiet(fleet, client, old):
    fleet.worker(app=old)
    fleet.worker(name="new")
    fleet.starter("quiet", "--worker", "new")
    unknown, newer = client.enqueue(app.echo, 1), client.enqueue(app.add, 1, 2)
    wait_until(lambda: counts(client) == (0, 2))
    assert "takes its arguments" in fleet.note(newer.id)
    fleet.starter("resume", "--worker", "new")
    assert (unknown.result(30), newer.result(30)) == (1, 3)


def test_a_parked_task_can_be_cancelled_and_retried(fleet, client, server, old):
    task = client.enqueue(app.echo, 1)
    fleet.launch("--burst", app=old).exits()
    task.cancel()
    assert (task.status(), [key for key in server.key_names() if "park" in key]) == ("cancelled", [])
    task.retry()
    assert counts(client) == (1, 0)


def test_a_parked_task_that_is_deleted_is_no_longer_counted(fleet, client, old):
    fleet.worker(app=old)
    task = client.enqueue(app.echo)
    wait_until(lambda: counts(client) == (0, 1))
    task.delete()
    wait_until(lambda: counts(client) == (0, 0))


@pytest.mark.parametrize(
    ("option", "error"),
    [("schedule_to_start", clockout.ScheduleToStartTimeout), ("schedule_to_close", clockout.ScheduleToCloseTimeout)],
)
def test_a_parked_task_times_out(fleet, client, old, option, error):
    fleet.worker(app=old)
    task = client.enqueue(app.echo.options(**{option: 1.5}))
    wait_until(lambda: counts(client) == (0, 1))
    with pytest.raises(error):
        task.result(20)
    assert counts(client) == (0, 0)


def test_parked_tasks_do_not_keep_a_worker_from_being_idle(fleet, client, old):
    client.enqueue(app.echo)
    fleet.launch("--max-idle-time", 1, app=old).exits()
    assert counts(client) == (0, 1)
