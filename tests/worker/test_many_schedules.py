"""Schedules cost nothing while they are not due, however many there are."""

from types import SimpleNamespace

import pytest

from clockout import App
from clockout._app.app import registry_of
from clockout._fleet.membership import Identity
from clockout._fleet.schedules import plans
from clockout_worker.supervisor.scheduler import Scheduler
from tests.support.stored import KEYS

pytestmark = pytest.mark.slow


def scheduler(fleet, count, cron="0 3 1 1 *", only=None):
    app = App()
    for number in range(count) if only is None else only:
        report = app.activity(lambda: None, name=f"report_{number:04}")
        if only is None:
            app.schedule(report, cron=cron)
    made = Scheduler(
        fleet.store, SimpleNamespace(registry=registry_of(app), app_name="nightly", identity=Identity("w", 1))
    )
    made._look()
    return made


def check(made):
    made._check_at = 0
    made._look()


def rules(fleet):
    return [it.rule.removesuffix(" (UTC)") for it in plans.read_all(fleet.store)]


def test_a_look_and_a_stored_schedule_do_not_grow_with_their_number(fleet, server):
    costs = []
    for count in (50, 500):
        server.raw.flushall()
        made = scheduler(fleet, count)
        server.raw.config_resetstat()
        check(made)
        stats, stored = server.raw.info("stats"), server.raw.hgetall(KEYS.schedule + "report_0001")
        costs.append((stats["total_commands_processed"], stats["total_net_input_bytes"], len(repr(stored))))
    assert all(large < 1.3 * small for small, large in zip(*costs, strict=True)), costs


def test_one_check_restores_them_all_after_a_rollback(fleet, server):
    old, new = scheduler(fleet, 100), scheduler(fleet, 130, "0 4 1 1 *")
    check(old)
    assert rules(fleet) == ["0 4 1 1 *"] * 130
    server.raw.delete(KEYS.deploy + new._deploy.digest)
    check(old)
    assert rules(fleet) == ["0 3 1 1 *"] * 100


def test_one_check_restores_them_all_after_a_loss_of_data(fleet, server):
    made = scheduler(fleet, 100)
    server.raw.flushall()
    check(made)
    assert len(rules(fleet)) == 100


def test_a_version_with_one_function_in_common_removes_them_all(fleet):
    old = scheduler(fleet, 100)
    scheduler(fleet, 100, only=[1])
    check(old)
    assert rules(fleet) == []


def test_all_that_are_due_together_fire(fleet, client, server):
    scheduler(fleet, 60)
    for name in server.raw.scan_iter(KEYS.schedule + "*"):
        server.raw.hset(name, "next", 1)
    scheduler(fleet, 60)
    assert len({task.name for task in client.tasks()}) == len(client.tasks()) == 60


def test_a_line_that_runs_out_fires_its_last_tick_and_the_worker_goes_on(fleet, client):
    source = """
        import time
        from tests.support.app import app, mark
        soon = time.time() + 5
        last = time.gmtime(soon + max(8 - soon % 60, 0))  # A second below 8 could be read as a weekday.
        app.schedule(mark, cron=time.strftime("%M %H %d %m * %S %Y", last), args=["last"], name="last")
        app.schedule(mark, every=0.2, args=["other"])
    """
    worker = fleet.worker(app=fleet.write("ending", source)).says("schedule last has no tick left")
    fleet.sees("ran last")
    fleet.sees("ran other", len(fleet.events("ran other")) + 2)
    assert (fleet.json("schedules")[0]["next"], fleet.events("ran last")) == (None, ["ran last"])
    assert "Traceback" not in worker.log


def test_a_worker_warns_of_a_doubtful_line_and_runs_it(fleet):
    cron = "0 0 13 * FRI"
    source = f"from tests.support.app import app, mark\napp.schedule(mark, cron={cron!r}, args=['x'])"
    worker = fleet.worker(app=fleet.write("doubtful", source)).says("doubtful cron line")
    assert "Its next ticks: " in worker.log
    assert rules(fleet) == [cron]
