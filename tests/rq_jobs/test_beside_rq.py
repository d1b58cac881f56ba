import signal
import sys

import pytest
from rq import Callback, Queue, Worker
from rq.command import send_shutdown_command, send_stop_job_command
from rq.job import Dependency

from clockout import ResultTimeout
from tests.rq_jobs import jobs
from tests.rq_jobs.scenarios import CALLBACKS, ended, observed
from tests.support import app
from tests.support.servers import wait_until

pytestmark = pytest.mark.slow


def rq(fleet, *arguments, **options):
    return fleet.spawn("rq", sys.executable, "-m", "rq.cli", *arguments, "--url", fleet.url, **options)


def test_a_mixed_fleet_runs_every_job_once(fleet, queue):
    rq(fleet, "worker", "--name", "stock", "-w", "rq.SimpleWorker").says("Listening on")
    fleet.worker("--rq-jobs", "-q", app=None, name="one")
    fleet.worker("--rq-jobs", "-q", "--concurrency", 4, app=None, name="four")
    made = queue.enqueue_many(
        [
            queue.prepare_data(jobs.add, [n], on_success=Callback("builtins.slice") if n % 5 == 0 else None)
            for n in range(600)
        ]
    )
    wait_until(lambda: queue.finished_job_registry.count == 600, 60)
    assert sorted(observed(queue)) == sorted(f"add {n}" for n in range(600))
    assert {job.latest_result().worker_name for job in made} == {"stock", "one", "four"}


def test_rq_tools_see_and_steer_our_workers(fleet, client, server):
    worker = fleet.worker("--host", "box")
    handle = client.enqueue(app.polite, "a")
    fleet.sees("begin a")
    wait_until(lambda: f"w1 (box unknown {worker.pid}) busy default" in rq(fleet, "info", "--raw").exits().log)
    handle.cancel()

    rq(fleet, "suspend").exits()
    waiting = client.enqueue(app.add, 1)
    wait_until(lambda: Worker.all(server.raw)[0].get_state() == "suspended")
    assert (waiting.status(), fleet.states()) == ("queued", {"w1": "quiet"})
    rq(fleet, "resume").exits()
    assert waiting.result(20) == 1
    send_shutdown_command(server.raw, "w1")
    worker.exits()
    assert Worker.all(server.raw) == []


def test_every_key_lives_under_rq_key_prefix(fleet, server):
    env = {"RQ_KEY_PREFIX": "shop{a}"}
    fleet.worker("--rq-jobs", env=env)
    assert fleet.json("start", "total", "numbers=[1]", "--wait", env=env)["result"] == 2
    rq(fleet, "enqueue", "os.getpid", env=env).exits()
    wait_until(lambda: "1 finished" in rq(fleet, "info", env=env).exits().log)
    assert (fleet.states(), {key.partition(":")[0] for key in server.key_names()}) == ({}, {"shop{a}"})


def test_a_stock_job_is_handed_back_by_a_shutdown_and_recovered_after_a_crash(fleet, client, queue):
    job = queue.enqueue(jobs.wait_for_key, "go", **CALLBACKS)
    fleet.worker("--rq-jobs", app=None)
    wait_until(lambda: observed(queue))
    assert [worker.outcome for worker in client.shutdown(count=1, timeout=0).workers] == ["handed_back"]
    doomed = fleet.worker("--rq-jobs", "--lease", 1, app=None)
    wait_until(lambda: len(observed(queue)) == 2)
    doomed.kill()
    queue.connection.set("go", 1)
    fleet.worker("--rq-jobs", app=None)
    ended(job)
    assert observed(queue) == ["waiting"] * 3 + ["success w3 started"]


def test_rqs_own_code_cannot_settle_a_claim_that_was_lost(fleet, queue):
    frozen = fleet.worker("--rq-jobs", "--lease", 2, app=None)
    job = queue.enqueue(jobs.wait_for_key, "go", on_success=Callback("builtins.slice"))
    wait_until(lambda: observed(queue))
    frozen.signal(signal.SIGSTOP, tree=True)
    queue.connection.set("go", 1)
    fleet.worker("--rq-jobs", app=None)
    ended(job)
    frozen.signal(signal.SIGCONT, tree=True)
    frozen.says("was rejected")
    assert [result.worker_name for result in job.results()] == ["w2"]


def test_a_job_that_keeps_killing_its_process_fails_through_rq(fleet, queue):
    job = queue.enqueue(jobs.die, **CALLBACKS)
    dependent = queue.enqueue(jobs.add, 1, depends_on=Dependency([job], allow_failure=True))
    fleet.launch("--rq-jobs", "--burst", app=None).exits()
    assert (job.get_status(), dependent.get_status()) == ("failed", "finished")
    assert observed(queue) == ["failure AbandonedJobError", "add 1"]


def test_in_a_thread_a_timeout_and_a_stop_cost_the_child(fleet, queue):
    fleet.worker("--rq-jobs", "--concurrency", 3, "--cancel-timeout", 0.1, app=None)
    late, stopped = queue.enqueue(jobs.sleep, 60, job_timeout=1), queue.enqueue(jobs.sleep, 60, **CALLBACKS)
    wait_until(lambda: len(observed(queue)) == 2)
    send_stop_job_command(queue.connection, stopped.id)
    ended(late, stopped)
    assert "JobTimeoutException" in late.latest_result().exc_string
    assert (stopped.get_status(), observed(queue)) == ("stopped", ["sleep", "sleep", "stopped"])


def test_rqs_config_path_and_dequeue_strategy(fleet, server):
    (fleet.folder / "lib").mkdir()
    fleet.write(
        "lib/settings", f"REDIS_HOST = '127.0.0.1'\nREDIS_PORT = {server.port}\nQUEUES = ['a', 'b']\nNAME = 'named'"
    )
    made = [Queue(name, server.raw).enqueue("time.monotonic") for name in "aaabbb"]
    flags = [
        "--rq-jobs",
        "-b",
        "--path",
        "lib",
        "-c",
        "settings",
        "--dequeue-strategy",
        "round_robin",
        "--logging_level",
        "warning",
    ]
    worker = fleet.spawn(
        "w", sys.executable, "-m", "clockout_worker", *flags, env={"CLOCKOUT_URL": "redis://127.0.0.1:1"}
    )
    assert "INFO" not in worker.exits().log
    assert "".join(job.origin for job in sorted(made, key=lambda job: job.return_value())) == "ababab"
    assert made[0].latest_result().worker_name == "named"


def test_django_connections_are_neither_shared_nor_left_stale(fleet, queue):
    fleet.fresh = True
    fleet.write(
        "site_settings",
        "DATABASES = {'default': {'ENGINE': 'django.db.backends.sqlite3', 'NAME': 'db', 'CONN_MAX_AGE': 600}}",
    )
    source = """
        import os
        from django.db import connection
        from django.db.backends.signals import connection_created
        from clockout import App

        app = App()
        opened_in = []
        connection_created.connect(lambda **_: opened_in.append(os.getpid()), weak=False)
        connection.ensure_connection()

        def query(expire=False):
            connection.cursor().execute("select 1")
            if expire:
                connection.close_at = 0
            return opened_in.count(os.getpid())
    """
    made = [queue.enqueue("site_jobs.query", expire) for expire in (False, True, False)]
    fleet.launch(
        "--rq-jobs", "--burst", app=fleet.write("site_jobs", source), env={"DJANGO_SETTINGS_MODULE": "site_settings"}
    ).exits()
    assert [job.return_value() for job in made] == [1, 1, 2]


def test_a_job_may_have_the_id_of_a_task(fleet, client, queue):
    waiting = client.enqueue(app.add.options(id="waiting"), 1)
    delayed = client.enqueue(app.add.options(id="delayed", delay=3600), 2)
    made = [queue.enqueue(jobs.add, n, 100, job_id=id) for n, id in enumerate(["waiting", "delayed"])]
    fleet.worker("--rq-jobs", "--concurrency", 4)
    assert waiting.result(20) == 1
    wait_until(lambda: all(job.is_finished for job in made))
    assert [job.return_value(refresh=True) for job in made] == [100, 101]
    with pytest.raises(ResultTimeout):
        delayed.result(0.2)
    again = queue.enqueue(jobs.add, 7, job_id="waiting")
    wait_until(lambda: again.return_value(refresh=True) == 7)
    assert waiting.result(0) == 1
