import re

import pytest

from clockout._fleet import overview
from clockout._fleet.schedules import plans
from tests.support.servers import wait_until

pytestmark = pytest.mark.slow

HEAD = """
    import asyncio, time
    from clockout import activity
    from tests.support.app import app, hold, mark, total
    from tests.support.ledger import is_open, note, wait_at
"""


def deploy(fleet, source, *flags, count=1, name="ticking"):
    return fleet.workers(count, *flags, app=fleet.write(name, HEAD + source), env={"PYTHONDONTWRITEBYTECODE": "1"})


def test_an_overrun_neither_overlaps_nor_runs_again_after_a_stop(fleet, client):
    source = """
    @app.every(0.01)
    def slow():
        note("begin")
        wait_at("slow")
        note("end", draining=activity.draining())

    @app.every(0.01)
    async def failing():
        note("failing")
        raise OSError("again")
    """
    (busy,) = deploy(fleet, source)
    fleet.sees("failing", 10)
    fleet.worker(name="idle")
    wait_until(lambda: "slow" in [task.name for task in overview.workers(fleet.store)[1].tasks])
    assert fleet.json("workers")[1]["state"] == "busy"
    assert [worker.name for worker in client.shutdown(count=1).workers] == ["idle"]
    client.shutdown(count=1, id="r", wait=False)
    busy.says("stopping").says("OSError: again")
    fleet.open("slow")
    (report,) = client.shutdown(count=1, id="r").workers
    assert (report.outcome, report.tasks_finished >= 1, fleet.sees("end")["draining"]) == ("drained", True, True)
    assert [event for event in fleet.events() if event != "failing"] == ["begin", "end"]


def test_periodic_runs_climb_the_stop_ladder(fleet, client):
    source = """
    @app.every(60)
    def tidy():
        try:
            note("begin")
            activity.sleep(60)
        finally:
            time.sleep(0.1)
            note("cleaned up")

    @app.every(60)
    def deaf():
        note("begin")
        wait_at("never")

    @app.every(60, immediately=False)
    def patient():
        note("too early")
    """
    (worker,) = deploy(fleet, source, "--cancel-timeout", 1.5)
    fleet.sees("begin", 2)
    (report,) = client.shutdown(count=1, timeout=0.1).workers
    worker.exits()
    assert (report.periodic_cancelled, fleet.events()) == (2, ["begin", "begin", "cleaned up"])


@pytest.mark.parametrize("neighbour", ["", "app.every(60, name='other')(lambda: None)"])
def test_a_run_that_ignores_its_timeout_is_killed_and_ticks_go_on(fleet, neighbour):
    source = f"""
    @app.every(0.05, timeout=0.1)
    def deaf():
        note("begin")
        while True:
            try:
                time.sleep(60)
            except BaseException:
                pass
    {neighbour}
    """
    deploy(fleet, source, "--cancel-timeout", 0.1)
    assert fleet.sees("begin", 2)["pid"] != fleet.sees("begin")["pid"]


def test_three_workers_fire_each_tick_once_while_one_is_killed(fleet, server):
    workers = deploy(fleet, "\n    app.schedule(mark, every=0.25, args=['tick'], overlap=True)", "--lease", 2, count=3)
    fleet.sees("ran tick", 4)
    workers[0].kill()
    fleet.sees("ran tick", len(fleet.events()) + 6)
    fleet.starter("schedules", "pause", "mark")
    jobs = [key for key in server.key_names() if key.startswith("rq:clockout:task:")]
    assert len(jobs) >= 9

    def fired():
        return sum(worker.log.count("schedule mark fired") for worker in workers)

    wait_until(lambda: fired() >= len(jobs) - 1)  # The killed worker may not have logged its last.
    assert fired() <= len(jobs)
    ticks = {re.search(rb'"scheduled_for":(\d+)', server.raw.get(job))[1] for job in jobs}
    assert len(ticks) == len(jobs)


def test_a_tick_is_skipped_while_the_last_is_unfinished_and_schedules_can_be_steered(fleet):
    deploy(
        fleet,
        "\n    app.schedule(hold, every=0.05, args=['a'])\n    app.schedule(total, cron='0 0 1 1 *', args=[[1]])",
        "--concurrency",
        2,
    )
    wait_until(lambda: plans.read_all(fleet.store)[0].skipped >= 3)
    assert fleet.events() == ["begin a"]
    fleet.starter("schedules", "pause", "hold")
    fleet.open("a")
    run = fleet.starter("schedules", "trigger", "total").stdout.strip()
    assert fleet.client.run(run).result(20) == 2
    held, yearly = fleet.json("schedules")
    assert (held["paused"], held["next"], yearly["last_id"], yearly["next"][5:16]) == (True, None, run, "01-01T00:00")
    assert fleet.events() == ["begin a", "end a"]
    fleet.starter("schedules", "resume", "hold")
    fleet.sees("begin a", 2)
    assert "Did you mean 'hold'" in fleet.starter("schedules", "pause", "hodl", status=1).stderr


def test_a_trigger_waits_for_a_worker_that_is_starting(fleet):
    early = fleet.background("schedules", "trigger", "total").says("in case one is starting")
    deploy(fleet, "\n    app.schedule(total, cron='0 0 1 1 *', args=[[1]])")
    assert fleet.client.run(early.exits().log.split()[-1]).result(20) == 2


def test_it_fires_once_after_downtime(fleet, server):
    source = "\n    app.schedule(mark, cron='0 0 1 1 *', args=['tick'], overlap=True)"
    deploy(fleet, source)[0].term().exits()
    server.raw.hset("rq:clockout:schedules:mark", "next", 1_000_000_000_000)
    for worker in deploy(fleet, source, count=2):
        fleet.sees("ran tick")
        worker.term().exits()
    assert len([key for key in server.key_names() if key.startswith("rq:clockout:task:")]) == 1


def test_a_deploy_stops_the_old_form_even_on_old_workers(fleet):
    old = """
    app.schedule(mark, every=0.05, args=["old"])
    app.schedule(mark, every=0.05, args=["gone"], name="gone")
    """
    (before,) = deploy(fleet, old)
    fleet.sees("ran gone")
    deploy(fleet, "\n    app.schedule(mark, every=0.05, args=['new'])")
    fleet.sees("ran new", 2)
    stale = fleet.events("ran old"), fleet.events("ran gone")
    fleet.sees("ran new", 12)
    assert (fleet.events("ran old"), fleet.events("ran gone"), before.running) == (*stale, True)
    assert [view.name for view in plans.read_all(fleet.store)] == ["mark"]


def test_an_unrelated_app_of_the_same_module_name_leaves_schedules_alone(fleet):
    for name in ("one", "two"):
        source = (
            f"import clockout\napp = clockout.App()\napp.schedule(app.activity(lambda: 1, name='{name}'), every=60)"
        )
        fleet.worker(app=fleet.write("tasks", source), env={"PYTHONDONTWRITEBYTECODE": "1"})
    assert [view.name for view in plans.read_all(fleet.store)] == ["one", "two"]
