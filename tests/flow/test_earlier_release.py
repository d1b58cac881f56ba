"""Flow control beside a worker and a producer that know nothing of it."""

from clockout import Limit, Retry
from tests.flow.conftest import flow_keys
from tests.releases import app
from tests.releases.record import APP
from tests.support.servers import wait_until
from tests.support.stored import KEYS

LIMITED = app.hold.options(limit=Limit(1))
DECLARES_A_LIMIT = """
from clockout import App, Limit
from tests.releases.app import hold

app = App()
app.activity(hold.__wrapped__, limit=Limit(1))
"""


def test_it_runs_no_limited_task_even_one_that_its_own_timer_has_put_on_the_list(fleet, client, earlier):
    fleet.worker("--concurrency", 4, app=APP, env=earlier)
    tasks = [client.enqueue(LIMITED, "a"), client.enqueue(LIMITED.options(delay=0.05), "a")]
    wait_until(lambda: "later release" in fleet.note(tasks[1].id))
    assert "with flow control, which w1 cannot see" in fleet.starter("doctor", status=1).stdout
    waiting = fleet.background("result", tasks[0].id, "--wait").says("it has flow control, which w1 cannot see")
    waiting.kill()
    fleet.worker("--concurrency", 4, app=APP, name="w2")
    wait_until(lambda: client.lists()[0].blocked == 1)
    fleet.open("a")
    assert [task.result(30)[0] for task in tasks] == ["a", "a"]
    assert [it["release"] for it in fleet.entries()] == ["today", "today"]


def test_it_does_not_take_the_bell_that_is_rung_for_a_lane(fleet, client, server, earlier):
    fleet.worker(app=APP, env=earlier)
    client.enqueue(LIMITED, "a")
    client.enqueue(app.add, 1).result(20)
    assert server.raw.exists(KEYS.lane_bell + "default")


def test_the_permit_comes_back_when_it_has_recovered_the_dead(fleet, client, server, earlier):
    doomed = fleet.worker("--lease", 1, app=APP)
    task = client.enqueue(LIMITED, "a")
    fleet.sees("begin a")
    fleet.worker(app=APP, env=earlier)
    doomed.kill()
    wait_until(lambda: task.status() == "queued")
    assert server.raw.hlen(KEYS.permit_holders) == 1
    fleet.open("a")
    fleet.worker(app=APP)
    assert (task.result(30)[0], flow_keys(server.raw)) == ("a", [])


def test_what_its_starter_enqueues_by_name_comes_under_the_limit(fleet, client, earlier):
    fleet.worker("--concurrency", 4, app=fleet.write("limited", DECLARES_A_LIMIT))
    for _ in range(3):
        fleet.starter("enqueue", "hold", "key=a", env=earlier)
    wait_until(lambda: client.lists()[0].blocked == 2)
    assert client.lists()[0].running == 1


def test_a_task_that_its_starter_cancels_and_retries_runs_once(fleet, client, server, earlier):
    task = client.enqueue(LIMITED, "a")
    for verb in ("cancel", "retry"):
        fleet.starter(verb, task.id, env=earlier)
    fleet.open("a")
    fleet.launch("--burst", "--concurrency", 2, app=APP).exits()
    assert (fleet.events(), flow_keys(server.raw)) == (["begin a"], [])


def test_it_is_named_as_one_that_ignores_a_pause(fleet, earlier):
    fleet.worker(name="old", app=APP, env=earlier)
    fleet.worker(name="new", app=APP)
    assert fleet.starter("lists", "pause", "default").stderr.endswith("so quiet or stop old\n")
    assert "is ignored by old\n" in fleet.starter("doctor", status=1).stdout


def test_it_takes_an_endless_retry(fleet, client, earlier):
    fleet.worker(app=APP, env=earlier)
    task = client.enqueue(app.fails_until.options(retry=Retry(attempts=None, delay=0)), "go")
    wait_until(lambda: task.describe().attempt > 20)
    fleet.open("go")
    assert task.result(20) > 20
