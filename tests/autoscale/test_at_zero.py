"""Which work wakes a fleet that has no worker, and what an autoscaler does for it meanwhile."""

from datetime import timedelta

import pytest
from rq import Queue

from clockout import Refused
from clockout._fleet.autoscale import scale_from_zero
from clockout._fleet.autoscale.goal import Goal
from clockout._fleet.autoscale.memory import Memory
from clockout._fleet.autoscale.pool import Pool
from clockout._fleet.selection import Selection
from clockout._redis.fields import Schedule
from tests.rq_jobs import jobs
from tests.schedules.support import miss
from tests.support import app, stored
from tests.support.servers import wait_until
from tests.support.stored import KEYS, Timers

pytestmark = pytest.mark.slow

TICKING = "from tests.support.app import app, mark\napp.schedule(mark, {}, args=['tick'])"


@pytest.fixture
def rested(fleet, autoscale):
    """An autoscaler that has seen one worker, and has retired it."""

    def retire(*flags, **options):
        worker = fleet.worker(*flags)
        scaler = autoscale(**options)
        scaler.runs("0 -1")
        worker.exits()
        return scaler

    return retire


def test_a_delayed_task_wakes_it_only_when_it_is_due(client, server, autoscale):
    task, scaler = client.enqueue(app.add.options(delay=600), 1), autoscale()
    scaler.looks()
    assert scaler.commands == []
    Timers(server.raw).set(f"due {task.id}")
    scaler.runs("1 1")


def test_a_workflow_wakes_it_to_start_and_again_for_its_timer(fleet, client, server, autoscale):
    client.start(app.nap, 600)
    scaler = autoscale(down_after=0.5)
    scaler.runs("1 1")
    fleet.worker()
    scaler.runs("1 1", "0 -1")
    (timer,) = (it for it in Timers(server.raw).all() if it.startswith("timer "))
    Timers(server.raw).set(timer)
    scaler.runs("1 1", "0 -1", "1 1")


def test_a_scheduled_rq_job_wakes_it_only_when_it_is_due(server, autoscale):
    job, scaler = Queue(connection=server.raw).enqueue_in(timedelta(hours=1), jobs.add, 1), autoscale()
    scaler.looks()
    assert scaler.commands == []
    server.raw.zadd(KEYS.rq_scheduled + "default", {job.id: 1})
    scaler.runs("1 1")


def test_plain_rq_jobs_do_not_grow_a_pool_that_cannot_run_them(fleet, client, server, autoscale):
    fleet.worker()
    for _ in range(50):
        Queue(connection=server.raw).enqueue(jobs.add, 1)
    look = Pool(fleet.store, Goal(0, 10, 1), Selection(all=True)).look(Memory())
    assert (look.sample.backlog, [it.queued for it in look.lists]) == (0, [50])


def test_the_task_of_the_last_worker_is_recovered_when_that_dies(fleet, client, autoscale):
    worker, task = fleet.worker("--lease", 1), client.enqueue(app.hold, "a")
    fleet.sees("begin a")
    worker.kill()
    autoscale()
    wait_until(lambda: task.status() == "queued")


def test_parked_tasks_and_runs_neither_hold_it_up_nor_wake_it(fleet, client, server, autoscale):
    worker = fleet.worker()
    stored.enqueue(fleet.store, ["lost"], "unknown")
    run = fleet.json("start", "unheard_of", "--decider-list", "default")["id"]
    wait_until(lambda: client.lists()[0].parked and fleet.note(run))
    scaler = autoscale()
    scaler.runs("0 -1")
    worker.exits()
    Timers(server.raw).set(f"decide {run}")
    wait_until(lambda: server.raw.exists(KEYS.decisions + "default"))
    scaler.looks()
    assert scaler.commands == ["0 -1"]


def test_a_suspended_fleet_does_not_grow(client, server, autoscale):
    server.raw.set(KEYS.suspended, 1)
    client.enqueue(app.add, 1)
    scaler = autoscale()
    scaler.looks()
    assert scaler.commands == []
    server.raw.delete(KEYS.suspended)
    scaler.runs("1 1")


def test_filters_keep_it_to_its_own_workers_and_their_lists(fleet, client, rested):
    fleet.worker("elsewhere", name="other")
    scaler = rested("mine", "--label", "pool=a", labels={"pool": "a"})
    client.enqueue_many(app.hold.options(task_list="elsewhere"), [{"key": "a"}] * 3)
    client.enqueue(app.add.options(task_list="nobodys"), 1)
    scaler.looks()
    assert scaler.commands == ["0 -1"]
    client.enqueue(app.add.options(task_list="mine"), 1)
    scaler.runs("0 -1", "1 1")
    assert list(fleet.states()) == ["other"]


def test_without_filters_a_list_wakes_it_unless_its_workers_were_seen_not_to_serve_it(client, rested):
    client.enqueue(app.add.options(task_list="nobodys"), 1)
    scaler = rested("default")
    scaler.looks()
    assert scaler.commands == ["0 -1"]
    client.enqueue(app.add.options(task_list="new"), 1)
    scaler.runs("0 -1", "1 1")


def test_a_schedule_wakes_it_with_the_ticks_that_a_worker_would_give_it(fleet, client, server, autoscale):
    key = KEYS.schedule + "mark"
    fleet.worker(app=fleet.write("mine", TICKING.format("cron='H H 1 1 *', timezone='Asia/Tokyo'"))).term().exits()
    following = server.raw.hget(key, Schedule.next_tick)
    server.raw.hset(key, Schedule.next_tick, 1)
    autoscale().runs("1 1")
    assert (server.raw.hget(key, Schedule.next_tick), [it.name for it in client.tasks()]) == (following, ["mark"])


def test_schedules_and_published_types_do_not_expire(fleet, server, autoscale):
    fleet.worker(app=fleet.write("mine", TICKING.format("cron='@yearly'"))).term().exits()
    keys = [KEYS.schedule + "mark", KEYS.types + "apps", KEYS.types + "activity"]
    for key in keys:
        server.raw.expire(key, 600)
    autoscale()
    wait_until(lambda: all(server.raw.ttl(key) > 86400 for key in keys))


@pytest.mark.parametrize("overlap", [False, True])
def test_a_tick_overlaps_the_last_only_if_its_schedule_allows(fleet, client, server, autoscale, overlap):
    fleet.worker("other", app=fleet.write("mine", TICKING.format(f"every=0.2, overlap={overlap}"))).term().exits()
    queued, skipped = len(client.tasks()), client._service.inspect.schedules()[0].skipped
    autoscale()
    if overlap:
        wait_until(lambda: len(client.tasks()) > queued + 1)
    else:
        wait_until(lambda: client._service.inspect.schedules()[0].skipped > skipped + 1)
        assert len(client.tasks()) == 1


def test_a_tick_fires_once_among_autoscalers_and_a_worker(fleet, autoscale):
    fleet.worker("--decider-only", app=fleet.write("mine", TICKING.format("every=0.2, overlap=True")))
    for _ in range(2):
        autoscale()

    def count():
        next_tick, fired = fleet.store.snapshot(
            ("HGET", KEYS.schedule + "mark", Schedule.next_tick), ("LLEN", KEYS.task_list + "default")
        )
        return int(next_tick) // 200, fired

    ticks_before, fired_before = count()
    wait_until(lambda: count()[1] >= fired_before + 8)
    ticks, fired = count()
    assert fired - fired_before <= ticks - ticks_before


def test_a_restart_wakes_it_once_for_the_new_code(fleet, client, rested):
    scaler = rested()
    assert "an autoscaler" in fleet.starter("restart", "--all").stderr
    scaler.runs("0 -1", "1 1")
    fleet.worker(app=fleet.write("mine", TICKING.format("cron='@yearly'")))
    scaler.runs("0 -1", "1 1", "0 -1")
    scaler.looks()
    assert (len(scaler.commands), [it.name for it in client._service.inspect.schedules()]) == (3, ["mark"])


def test_a_restart_with_filters_wakes_only_the_pool_that_has_them(fleet, client, rested):
    fleet.worker("elsewhere", "--label", "pool=b")
    scaler = rested("--label", "pool=a", labels={"pool": "a"})
    client.restart(all=True, labels={"pool": "b"})
    with pytest.raises(Refused, match="no eligible worker matches"):
        client.restart(all=True, labels={"pool": "misspelt"})
    scaler.looks()
    assert scaler.commands == ["0 -1"]
    assert client.restart(all=True, labels={"pool": "a"}).ok
    scaler.runs("0 -1", "1 1")


@pytest.mark.parametrize("work", ["parked task", "task and no worker", "run is waiting for code"])
def test_stranded_work_gets_a_worker_after_a_while(fleet, client, rested, monkeypatch, work):
    if work == "run is waiting for code":
        fleet.starter("start", "unheard_of", "--decider-list", "default")
    else:
        stored.enqueue(fleet.store, ["lost"], "unknown", task_list="default" if "parked" in work else "unserved")
    scaler = rested("default", down_after=1)
    monkeypatch.setattr(scale_from_zero, "FIRST_TRY_AFTER", 0.1)
    scaler.runs("0 -1", "1 1")
    assert work in wait_until(lambda: scaler.decisions[2:])[0].reason


def test_a_schedule_that_was_put_at_run_time_wakes_it_only_when_it_is_due(client, server, rested):
    scaler = rested()
    client.put_schedule("acme", app.mark, cron="@yearly", args=["acme"])
    scaler.looks()
    assert client.tasks() == []
    miss(server, "acme")
    scaler.runs("0 -1", "1 1")
