"""An earlier release knows nothing of parked tasks, notices or groups of suspects."""

from tests.releases import app
from tests.releases.record import APP
from tests.support.servers import wait_until
from tests.support.stored import KEYS

OTHER = "from clockout import App\napp = App()\napp.activity(lambda: None, name='other')"


def test_parked_tasks_are_released_for_an_earlier_worker_that_joins(fleet, client, server, earlier):
    fleet.worker(app=fleet.write("other", OTHER))
    task = client.enqueue(app.add, 1)
    wait_until(lambda: client.lists()[0].parked)
    fleet.worker(app=APP, env=earlier)
    assert task.result(30) == 1
    assert client.lists()[0].parked == 0


def test_a_fleet_that_has_rolled_back_runs_what_was_parked(fleet, client, server, earlier):
    task = client.enqueue(app.add, 1)
    fleet.launch("--burst", app=fleet.write("other", OTHER)).exits()
    assert client.lists()[0].parked == 1
    timer = f"due {task.id}"
    assert server.raw.zscore(KEYS.timers, timer) < 1000 * (server.raw.time()[0] + 12)
    server.raw.zadd(KEYS.timers, {timer: 0})  # Rather than wait for it.
    fleet.worker(app=APP, env=earlier)
    assert task.result(40) == 1


def test_an_earlier_command_cancels_a_task_that_todays_worker_runs(fleet, client, earlier):
    fleet.worker(app=APP)
    task = client.enqueue(app.hold, "a")
    fleet.sees("begin a")
    fleet.starter("cancel", task.id, env=earlier)
    wait_until(lambda: task.status() == "cancelled")


def test_an_earlier_worker_runs_a_suspect_of_todays(fleet, client, server, earlier):
    task = client.enqueue(app.add, 1)
    server.raw.hset(KEYS.job + task.id, "co_alone", 50)
    fleet.worker("--concurrency", 2, app=APP, env=earlier)
    assert task.result(30) == 1
