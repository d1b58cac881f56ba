"""A worker makes progress, or says that it cannot and gives its work back."""

import os
import signal
import subprocess

import pytest
from rq import Queue

import clockout
from clockout import ActivityFailed, Retry
from tests.support import app
from tests.support.fleet import children_of, get, is_alive
from tests.support.servers import free_port, wait_until
from tests.worker import unruly
from tests.worker.test_http import metrics, serve

pytestmark = pytest.mark.slow

UNRULY = "tests.worker.unruly"
SLOTS = pytest.mark.parametrize("concurrency", [1, 4])


def tuned(fleet, module, **constants):
    """The unruly app, in a worker that loses patience sooner."""
    lines = [f"import clockout_worker.{module} as tuned", f"vars(tuned).update({constants})"]
    return fleet.write("tuned", "\n".join([*lines, f"from {UNRULY} import app"]))


def limited(limit):
    return ["sh", "-c", f'ulimit {limit}; exec "$@"', "sh"]


@SLOTS
def test_async_code_cannot_end_the_event_loop(fleet, client, concurrency):
    fleet.worker("--concurrency", concurrency, app=UNRULY)
    pid = client.enqueue(app.process_id).result(20)
    for how, error in (("exit", "SystemExit"), ("interrupt", "KeyboardInterrupt"), ("stop", "ValueError")):
        with pytest.raises(ActivityFailed) as caught:
            client.enqueue(unruly.ends_the_loop, how).result(20)
        assert (caught.value.type, client.enqueue(app.add_async, 1).result(20)) == (error, 1)
    assert client.enqueue(app.process_id).result(20) == pid


def test_a_blocked_loop_takes_nothing_and_hands_back_what_never_began(fleet, client):
    worker = fleet.worker("--concurrency", 8, app=tuned(fleet, "child.slots", _LOOP_IS_LOST=600))
    blocker = client.enqueue(unruly.blocks_the_loop, "a")
    fleet.sees("begin a")
    handles = client.enqueue_many(app.add_async.options(start_to_close=0.5), [{"a": n} for n in range(5)])
    worker.says("the event loop is blocked")
    wait_until(lambda: {handle.status() for handle in handles} == {"queued"})
    fleet.open("a")
    assert [handle.result(20) for handle in handles] == list(range(5))
    assert blocker.result(20) == client.enqueue(app.process_id).result(20)


def test_a_child_whose_loop_stays_blocked_is_replaced_and_healthz_fails_when_none_can_be(fleet, client):
    _, port = serve(fleet, "--concurrency", 2, app=tuned(fleet, "child.slots", _LOOP_IS_LOST=1.1))
    first = client.enqueue(unruly.blocks_the_loop, "a")
    fleet.sees("begin a")
    assert client.enqueue(app.add_async, 1).result(20) == 1
    assert get(port, "/healthz")[0] == 200
    client.enqueue(unruly.blocks_the_loop, "b")
    wait_until(lambda: get(port, "/healthz") == (503, "its event loop is blocked\n"))
    fleet.open("a")
    pid = first.result(20)
    assert client.enqueue(app.add_async, 2).result(20) == 2
    assert (get(port, "/healthz")[0], is_alive(pid)) == (200, False)


@SLOTS
def test_a_tasks_fork_ends_where_the_task_does(fleet, client, concurrency):
    fleet.worker("--concurrency", concurrency, app=UNRULY)
    for activity in (unruly.forks, unruly.forks_async):
        assert [client.enqueue(activity, ending).result(20) for ending in ("exit", "return", "raise")] == [7, 0, 1]
    assert [client.enqueue(unruly.forks_in_a_helper, ending).result(20) for ending in ("exit", "return")] == [7, 0]


@pytest.mark.parametrize("flags", [(), ("--rq-jobs",)])
def test_an_odd_exception_fails_its_task_once_under_its_own_name(fleet, client, server, flags):
    worker = fleet.worker(*flags, app=UNRULY)
    names = [kind.__name__ for kind in unruly.ODD_ERRORS]
    for name in names:
        if flags:
            job = Queue(connection=server.raw).enqueue("tests.worker.unruly.raises", name)
            wait_until(lambda job=job: job.get_status() == "failed")
            assert name in job.latest_result().exc_string
        else:
            with pytest.raises(ActivityFailed) as caught:
                client.enqueue(unruly.raises.options(retry=Retry(2, never=[name])), name).result(20)
            assert (caught.value.type, "in raises" in caught.value.traceback) == (name, True)
    assert (fleet.events(), "died" in worker.log) == ([f"raise {name}" for name in names], False)


def test_encoding_a_result_is_under_the_tasks_timeout(fleet, client):
    fleet.worker("--cancel-timeout", 0, app=UNRULY)
    with pytest.raises(clockout.StartToCloseTimeout):
        client.enqueue(unruly.endless_result.options(start_to_close=0.5)).result(30)


def test_encoding_a_result_cannot_hold_up_a_stop(fleet, client):
    worker = fleet.worker("--term-timeout", 0, "--cancel-timeout", 0, "--reconnect-timeout", 600, app=UNRULY)
    handle = client.enqueue(unruly.endless_result)
    fleet.sees("encoding")
    worker.term().exits()
    assert handle.status() == "queued"


def test_too_few_descriptors_are_refused_before_the_name_is_taken(fleet):
    worker = fleet.launch("--processes", 32, under=limited("-n 64")).exits(1)
    assert ("ulimit -n" in worker.log, "Traceback" in worker.log, fleet.states()) == (True, False, {})


def test_a_low_soft_limit_on_descriptors_is_raised(fleet, client):
    fleet.worker("--processes", 8, under=limited("-Sn 24"))
    assert client.enqueue(app.add, 1).result(20) == 1


@pytest.mark.parametrize("thread", ["release", "lease", "rq-commands", "watch"])
def test_too_few_threads_end_the_worker_in_plain_words_and_free_its_name(fleet, thread):
    fleet.fresh = True
    source = f"""
        import threading
        from tests.support.app import app

        def start(thread, really=threading.Thread.start):
            if thread.name.startswith("clockout-{thread}"):
                raise RuntimeError("can't start new thread")
            really(thread)

        threading.Thread.start = start
    """
    worker = fleet.launch(app=fleet.write("starved", source)).exits(1)
    assert ("ulimit -u" in worker.log, "Traceback" in worker.log, fleet.states()) == (True, False, {})


def test_a_child_that_can_start_no_more_threads_works_with_those_it_has(fleet, client):
    worker = fleet.worker("--concurrency", 8, app=UNRULY)
    client.enqueue(unruly.allow_threads, False).result(20)
    handles = client.enqueue_many(app.mark, [{"key": str(n)} for n in range(20)])
    assert [handle.result(20) for handle in handles] == [str(n) for n in range(20)]
    assert (len(fleet.events()), len({entry["pid"] for entry in fleet.entries()})) == (20, 1)
    worker.says("runs 1 task at once")


def test_a_task_that_leaks_every_descriptor_costs_only_its_child(fleet, client):
    fleet.worker(app=UNRULY, under=limited("-n 128"))
    with pytest.raises(ActivityFailed, match="Too many open files"):
        client.enqueue(unruly.leaks_descriptors).result(20)
    assert client.enqueue(app.mark, "a").result(20) == "a"


def test_a_child_that_never_starts_is_killed_and_a_slow_one_is_given_longer(fleet, client):
    source = """
        import time
        import clockout_worker.supervisor.child_watch
        from tests.support.app import app
        from tests.support.ledger import note, wait_at

        clockout_worker.supervisor.child_watch._LEAST_TIME_TO_START = 0

        @app.on_process_start
        def load():
            note("starting")
            wait_at("start")
            time.sleep(0.5)
    """
    worker, port = serve(fleet, "--hook-timeout", 0.2, app=fleet.write("slow", source), until="has not started")
    wait_until(lambda: get(port, "/healthz") == (503, "its children keep failing\n"))
    assert metrics(port)["clockout_child_deaths_total", "killed"] >= 3
    fleet.open("start")
    assert client.enqueue(app.add, 1).result(30) == 1
    wait_until(lambda: get(port, "/healthz")[0] == 200)
    worker.says("has not started in 400ms")


def test_a_frozen_child_is_replaced(fleet, client):
    worker = fleet.worker(app=tuned(fleet, "supervisor.child_watch", _FROZEN_AFTER=1))
    pid = client.enqueue(app.process_id).result(20)
    os.kill(pid, signal.SIGSTOP)
    assert client.enqueue(app.process_id).result(30) != pid
    worker.says("has been frozen")


def test_deaths_are_counted(fleet, client):
    worker, port = serve(fleet)
    client.enqueue(app.add, 1).result(20)
    assert metrics(port)["clockout_workers_recovered_total",] == 0
    os.kill(children_of(worker.pid)[0], signal.SIGKILL)
    wait_until(lambda: metrics(port)["clockout_child_deaths_total", "crashed"] == 1)
    assert metrics(port)["clockout_child_deaths_total", "killed"] == 0


def test_no_child_is_forked_during_a_tls_handshake(start_redis, make_fleet, tmp_path):
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port()
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", certificate]
    subprocess.run(
        [*request, "-subj", "/CN=t", "-addext", "subjectAltName=IP:127.0.0.1"], check=True, capture_output=True
    )
    server = start_redis(
        "--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no"
    )
    fleet = make_fleet(f"rediss://127.0.0.1:{port}/0?ssl_ca_certs={certificate}")
    fleet.fresh = True
    source = """
        import os, ssl, threading, time
        from tests.support.app import app
        from tests.support.ledger import note

        inside = set()

        def handshake(socket, really=ssl.SSLSocket.do_handshake):
            if threading.current_thread() is not threading.main_thread():
                inside.add(socket)
                note("handshake")
                time.sleep(0.3)
            try:
                really(socket)
            finally:
                inside.discard(socket)

        ssl.SSLSocket.do_handshake = handshake
        os.register_at_fork(after_in_child=lambda: note("forked inside" if inside else "forked outside"))
    """
    fleet.worker("--max-tasks-per-child", 1, app=fleet.write("watched", source))
    fleet.client.enqueue_many(app.add, [{"a": 1}] * 1000)
    for _ in range(3):
        forks = len(fleet.events("forked"))
        wait_until(lambda forks=forks: len(fleet.events("forked")) > forks + 1)
        handshakes = len(fleet.events("handshake"))
        server.raw.client_kill_filter(_type="pubsub")
        fleet.sees("handshake", handshakes + 1)
    assert fleet.events("forked inside") == []


def test_the_report_says_that_a_cancelled_task_was_killed(fleet, client):
    fleet.worker("--cancel-timeout", 0.1, app=UNRULY)
    handle = client.enqueue(unruly.deaf, "a")
    fleet.sees("begin a")
    handle.cancel()
    shown = fleet.starter("shutdown", "--all", "--timeout", 0.1, "--id", "r").stdout
    (report,) = client.shutdown(id="r").workers
    assert (report.tasks_finished, report.tasks_handed_back, report.tasks_killed) == (0, 0, 1)
    assert (report.outcome, handle.status()) == ("handed_back", "cancelled")
    assert ("killed 1 task" in shown, "drained" in shown) == (True, False)
