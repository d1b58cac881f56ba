"""`starter migrate`, and what processes do when Redis holds another release's format."""

import collections
import contextlib
import itertools
import signal
import sys

import pytest
import rq

from clockout import Client, Refused
from clockout._rq import upkeep
from tests.releases import app, install, snapshot
from tests.releases.conftest import migrate
from tests.releases.record import APP
from tests.support import stored as by_hand
from tests.support.servers import wait_until
from tests.support.stored import KEYS

pytestmark = pytest.mark.slow

ONLY_0_2 = pytest.mark.parametrize("earlier", [install.SECOND], indirect=True)

# An app, and a web process that uses Redis once and then sends work each time that the test opens a gate.
WEB = """
    import datetime, zoneinfo
    import clockout
    from clockout import App, Client, workflow
    from tests.support.ledger import wait_at

    app = App()
    slowly = {"rate": clockout.Rate(1, per=0.2)} if hasattr(clockout, "Rate") else {}

    @app.activity
    def double(n: int) -> int:
        return 2 * n

    @app.workflow
    async def tomorrow(day: datetime.datetime) -> str:
        return (day + datetime.timedelta(days=await workflow.execute(double, 1) / 2)).isoformat()

    if __name__ == "__main__":
        client, eve = Client(), datetime.datetime(2027, 3, 27, 9, tzinfo=zoneinfo.ZoneInfo("Europe/Berlin"))
        for stage in ("before", "during", "after"):
            wait_at(stage)
            client.enqueue(double.options(id=f"plain-{stage}"), 1)
            client.start(tomorrow.options(id=f"run-{stage}"), eve)
            for n in range(2):
                client.enqueue(double.options(id=f"slow-{stage}-{n}", **slowly), n)
            print("sent", stage, flush=True)
"""


class Interrupted(Exception):
    pass


def interrupt(*_):
    raise Interrupted


def is_migrated(server):
    with contextlib.suppress(Refused):
        return migrate(server.url)


def contents(raw):
    return {key: it["value"] for key, it in snapshot.take(raw)["keys"].items() if ":once:" not in key}


def count_in(release, prefix, field):
    keys = install.pinned(release, "redis")["keys"]
    return sum(key.startswith(prefix) and field in it["value"] for key, it in keys.items())


def test_it_says_what_it_has_migrated_and_then_has_nothing_to_do(unmigrated, fleet, release):
    tasks, runs = count_in(release, "rq:job:", "clockout"), count_in(release, "rq:clockout:run:", "status")
    done = fleet.json("migrate")
    # The orders that were waiting for dead workers have ended before the tasks are counted.
    assert (done["from"], done["to"], done["runs"], tasks - 5 < done["tasks"] <= tasks) == (1, 2, runs, True)
    assert fleet.json("migrate") == {"from": 2, "to": 2, "tasks": 0, "runs": 0}
    assert fleet.json("log")[0]["what"] == "from format 1 to 2"


def test_what_dead_workers_held_is_waiting_again_with_no_worker_to_recover_it(stored, client, server):
    assert (client.task("task-running").status(), sum(it.running for it in client.lists())) == ("queued", 0)
    of_claims = (KEYS.leases, KEYS.claims, KEYS.deciding, KEYS.permits, KEYS.permit_holders, KEYS.live_builds)
    assert [key for key in server.key_names() if key.startswith(of_claims)] == []


@pytest.mark.parametrize("release", [install.SECOND])
def test_a_parked_task_keeps_a_timer_only_for_its_deadline(stored, server):
    deadline = int(by_hand.state_of(server.raw, "task-parked-start-by", "start_by"))
    timers = by_hand.Timers(server.raw).all()
    assert {name: due for name, due in timers.items() if "task-parked" in name and not name.startswith("close")} == {
        "start task-parked-start-by": deadline
    }


def test_an_empty_redis_needs_none(fleet, server):
    assert ("nothing to do" in fleet.starter("migrate").stdout, server.key_names()) == (True, [])


def test_a_dry_run_counts_and_changes_nothing(unmigrated, fleet, server, release):
    before = contents(server.raw)
    tasks, runs = count_in(release, "rq:job:", "clockout"), count_in(release, "rq:clockout:run:", "status")
    assert fleet.json("migrate", "--dry-run") == {"from": 1, "to": 2, "tasks": tasks, "runs": runs}
    after = contents(server.raw)
    assert {key: before.get(key) for key in after} == after


def test_until_then_every_process_says_what_to_run(unmigrated, fleet, client):
    with pytest.raises(Refused, match=r"holds Clockout format 1.*run `starter migrate`"):
        client.enqueue(app.add, 1)
    assert "run `starter migrate`" in fleet.starter("workers", status=1).stderr
    assert "run `starter migrate`" in fleet.launch(app=APP).exits(1).log


def test_one_that_was_interrupted_shuts_everybody_out_and_can_be_finished(unmigrated, fleet, client, server):
    with pytest.raises(Interrupted):
        migrate(server.url, interrupt)
    assert "`starter migrate` finishes it" in fleet.starter("workers", status=1).stderr
    assert fleet.json("migrate")["from"] == 1
    fleet.open("a", "b")
    fleet.worker(app=APP)
    assert (client.task("task-running").result(30), client.run("run-undecided").result(30)) == (["a", {"held": "a"}], 8)


def test_every_step_survives_the_loss_of_its_reply(unmigrated, fleet, client, proxy):
    sent = collections.Counter()

    def loses(request):
        sent[script := request.partition(b"*2\r\n$4\r\nINFO\r\n")[0]] += 1  # A look at the replicas rides on some.
        return b"EVAL" in script[:20] and sent[script] == 1

    proxy.loses = loses
    assert (migrate(proxy.url).to_format, len(proxy.lost) > 4) == (2, True)
    fleet.open("a", "b")
    fleet.worker(app=APP)
    assert (client.task("task-running").result(30), client.run("run-undecided").result(30)) == (["a", {"held": "a"}], 8)


def test_doing_it_all_again_changes_nothing_more(stored, server):
    def lasting():
        return {key: it for key, it in contents(server.raw).items() if not key.startswith((KEYS.clock, KEYS.log))}

    once = lasting()
    server.raw.set(KEYS.format, "+2")
    migrate(server.url)
    twice = lasting()
    assert ({key: once.get(key) for key in twice}, [it for it in once if it not in twice and KEYS.task in it]) == (
        twice,
        [],
    )


def test_it_goes_in_bounded_steps_and_reports_each(fleet, server):
    with server.raw.pipeline() as pipeline:
        for number in range(5250):
            job = {
                "clockout": 1,
                "status": "queued",
                "origin": "default",
                "description": "x",
                "data": '["x",null,[],{}]',
            }
            pipeline.hset(f"{KEYS.job}{number}", mapping=job).rpush(KEYS.rq_queue + "default", number)
        pipeline.sadd(KEYS.rq_queues, KEYS.rq_queue + "default").execute()
    server.raw.set(KEYS.format, 1)
    so_far = [0]
    assert migrate(server.url, lambda tasks, _: so_far.append(tasks)).tasks == so_far[-1] == 5250
    assert max(later - earlier for earlier, later in itertools.pairwise(so_far)) < 1100
    assert server.raw.lrange(KEYS.task_list + "default", 0, -1) == [b"%d" % number for number in range(5250)]


def test_it_leaves_another_prefixs_fleet_alone(unmigrated, fleet, server):
    before = contents(server.raw)
    assert fleet.json("migrate", env={"RQ_KEY_PREFIX": "r"})["tasks"] == 0
    assert (server.raw.get(KEYS.format), contents(server.raw).keys() <= before.keys()) == (b"1", True)


def test_it_is_refused_while_an_earlier_worker_has_a_lease(fleet, server, earlier):
    worker = fleet.worker(name="old", app=APP, env=earlier)
    assert "with 1 worker (old)" in fleet.starter("migrate", status=1).stderr
    assert "it would be refused now" in fleet.starter("migrate", "--dry-run").stderr
    assert server.raw.get(KEYS.format) == b"1"
    worker.term().exits()
    assert fleet.json("migrate")["from"] == 1
    assert "format 2" in fleet.launch(app=APP, env=earlier).exits(1).log


@ONLY_0_2
def test_it_is_refused_while_an_earlier_autoscaler_is_acting(fleet, server, earlier):
    fleet.worker(app=APP, env=earlier).term().exits()
    autoscaler = fleet.background("autoscale", "--max", "1", "--wait", "30", "--scale", "true", env=earlier)
    wait_until(lambda: server.raw.exists(KEYS.pools))
    assert "with 1 autoscaler" in fleet.starter("migrate", status=1).stderr
    autoscaler.term().exits()
    assert fleet.json("migrate")["from"] == 1


def test_an_earlier_worker_that_was_frozen_meanwhile_takes_nothing(fleet, server, earlier):
    worker = fleet.worker("--lease", 1, app=APP, env=earlier)
    worker.signal(signal.SIGSTOP, tree=True)
    wait_until(lambda: is_migrated(server))
    task = fleet.client.enqueue(app.add, 1)
    worker.signal(signal.SIGCONT, tree=True)
    worker.says("WRONGTYPE")
    assert (task.status(), fleet.client.workers()) == ("queued", [])


def test_nor_does_it_fire_its_schedules(fleet, server, earlier):
    source = (
        "from tests.releases.app import add, app; app.schedule(add, every=0.2, args=[1], overlap=True, name='often')"
    )
    worker = fleet.worker("--lease", 1, app=fleet.write("often", source), env=earlier).says("schedule often fired")
    worker.signal(signal.SIGSTOP, tree=True)
    wait_until(lambda: is_migrated(server))
    before = server.raw.hgetall(KEYS.schedule + "often"), server.raw.llen(KEYS.rq_queue + "default")
    worker.signal(signal.SIGCONT, tree=True)
    wait_until(lambda: server.raw.info("errorstats").get("errorstat_WRONGTYPE", {}).get("count", 0) > 12)
    assert (server.raw.hgetall(KEYS.schedule + "often"), server.raw.llen(KEYS.rq_queue + "default")) == before
    assert "often" in [it["name"] for it in fleet.json("schedules")]


def test_what_an_earlier_web_process_sends_during_the_upgrade_runs(fleet, server, earlier):
    web = fleet.write("web", WEB)
    fleet.worker(app=web, env=earlier).term().exits()
    producer = fleet.spawn("web", sys.executable, "web.py", env=earlier)

    def send(stage):
        fleet.open(stage)
        producer.says(f"sent {stage}")

    send("before")
    migrate(server.url, lambda *_: send("during"))
    fleet.worker(app=web)
    client = fleet.client
    assert client.task("slow-during-1").result(30) == 2
    send("after")
    is_zone_sent = install.SECOND in earlier["PYTHONPATH"]
    for stage in ("before", "during", "after"):
        assert [client.task(id).result(30) for id in (f"plain-{stage}", f"slow-{stage}-0", f"slow-{stage}-1")] == [
            2,
            0,
            2,
        ]
        run = client.run(f"run-{stage}")
        assert (run.result(30), run.history()[0]["engine"]) == (f"2027-03-28T09:00:00+0{1 + is_zone_sent}:00", 2)


LATE_WEB = """
    from decimal import Decimal
    from clockout import App, Client
    from tests.support.ledger import wait_at

    app = App()

    @app.activity
    def echo(value):
        return value

    if __name__ == "__main__":
        client = Client()
        print(client.enqueue(echo.options(id="price"), Decimal("1.50")).is_new, flush=True)
        wait_at("migrated")
        client.enqueue(echo.options(id="late", delay=0.01), 2)
"""


@ONLY_0_2
def test_its_delayed_task_is_not_taken_for_a_plain_rq_job(fleet, client, server, earlier):
    fleet.worker(app=fleet.write("web", LATE_WEB), env=earlier).term().exits()
    producer = fleet.spawn("web", sys.executable, "web.py", env=earlier).says("True")
    migrate(server.url)
    fleet.open("migrated")
    producer.exits()
    queue = rq.Queue(connection=server.raw)
    wait_until(queue.scheduled_job_registry.get_jobs_to_schedule)
    upkeep.enqueue_due_jobs(queue)
    fleet.worker("--rq-jobs", app="web")
    assert client.task("late").result(30) == 2


@ONLY_0_2
def test_a_call_that_is_sent_again_after_the_upgrade_is_the_same_call(fleet, server, earlier):
    fleet.worker(app=fleet.write("web", LATE_WEB), env=earlier).term().exits()
    fleet.spawn("web", sys.executable, "web.py", env=earlier).says("True")
    migrate(server.url)
    fleet.spawn("web", sys.executable, "web.py").says("False")


def test_a_later_format_stops_a_running_client_and_worker_at_once(fleet, client, server):
    worker = fleet.worker(app=APP)
    run = client.start(app.calls, "hold", "work")
    fleet.sees("begin work")
    server.raw.set(KEYS.format, 3)
    before = contents(server.raw)
    with pytest.raises(Refused, match=r"holds Clockout format 3.*Upgrade"):
        client.enqueue(app.add, 1)
    with pytest.raises(Refused, match="format 3"):
        run.signal("go")
    fleet.open("work")
    assert "holds Clockout format 3" in worker.exits(1).log
    assert "Traceback" not in worker.log
    after = {key: it for key, it in contents(server.raw).items() if ":bell:" not in key}
    assert {key: before.get(key) for key in after} == after
    assert "format 3" in fleet.starter("migrate", status=1).stderr


def test_a_later_format_stops_an_autoscaler(fleet, server):
    autoscaler = fleet.background("autoscale", "--max", 1, "--wait", 5, "--scale", "true").says("acting on")
    server.raw.set(KEYS.format, 3)
    assert "holds Clockout format 3" in autoscaler.exits(1).log
    assert "Traceback" not in autoscaler.log


def test_a_redis_that_names_no_format_takes_todays_at_the_first_write(server):
    with Client(server.url) as client:
        assert (client.tasks(), server.key_names()) == ([], [])
        client.enqueue(app.add, 1)
    assert server.raw.get(KEYS.format) == b"2"
