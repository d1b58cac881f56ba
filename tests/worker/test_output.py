"""Nothing that reads a worker's output, or handles its log, can hold it up."""

import contextlib
import os
import re
import socket
import subprocess
import sys

import pytest

import clockout
from tests.support import app
from tests.support.fleet import get
from tests.support.servers import free_port, wait_until
from tests.worker import unruly
from tests.worker.test_http import metrics

pytestmark = pytest.mark.slow


@pytest.fixture
def connect(fleet):
    """Starts a worker whose output goes where only the test reads it."""
    with contextlib.ExitStack() as stack:

        def start(kind, *flags):
            make = {
                "pipe": os.pipe,
                "terminal": os.openpty,
                "socket": lambda: [s.detach() for s in socket.socketpair()],
            }
            reader, writer = make[kind]()
            command = [sys.executable, "-m", "clockout_worker", "--app", "tests.worker.unruly", *map(str, flags)]
            worker = subprocess.Popen(command, env=fleet.env, stdout=writer, stderr=writer, start_new_session=True)
            os.close(writer)
            stack.callback(worker.wait)
            stack.callback(worker.kill)
            return worker, stack.enter_context(open(reader, "rb"))

        yield start


@pytest.mark.parametrize("kind", ["pipe", "socket", "terminal"])
def test_a_reader_that_stops_holds_up_no_task_deadline_or_stop(connect, client, kind):
    worker, _ = connect(kind, "--term-timeout", 0.1)
    client.enqueue(unruly.chatter, 6000).result(30)
    assert client.enqueue(unruly.is_on_terminal).result(20) is (kind == "terminal")
    with pytest.raises(clockout.StartToCloseTimeout):
        client.enqueue(app.oversleep.options(start_to_close=0.1)).result(20)
    worker.terminate()
    assert worker.wait(30) == 0


def test_a_reader_that_returns_gets_whole_lines_and_is_told_what_it_missed(connect, client):
    worker, output = connect("pipe", "-q", "--http", port := free_port())
    while b"append-only" not in output.readline():  # The supervisor's last line, which could land inside one of these.
        pass
    client.enqueue(unruly.chatter, 6000).result(30)
    assert metrics(port)["clockout_log_lines_dropped_total",] > 0
    assert get(port, "/healthz")[0] == 200
    lines = []
    while b"dropped" not in (line := output.readline()):
        lines += [line] if line.startswith(b"line") else []
    assert re.search(rb"dropped [\d,]+ lines of output", line)
    assert lines == [f"line {number} {'x' * 1000}\n".encode() for number in range(len(lines))]
    assert 4000 < len(lines) < 6000
    worker.terminate()
    assert output.read().endswith(b"stopped\n")


def test_a_reader_that_keeps_up_misses_nothing(connect, client):
    client.enqueue(unruly.chatter, 10_000)
    _, output = connect("pipe", "--burst")
    text = output.read()
    assert (text.count(b"line "), text.count(b"\0"), text.endswith(b"stopped\n")) == (10_000, 200_000, True)


@pytest.mark.parametrize("misdeed", ["wait_at('never')", "1 / 0"])
def test_a_handler_of_the_apps_that_blocks_or_raises_holds_up_nothing(fleet, client, misdeed):
    fleet.fresh = True
    source = f"""
        import logging
        from tests.support.app import app
        from tests.support.ledger import note, wait_at

        class Shipper(logging.Handler):
            def emit(self, record):
                note("shipping")
                {misdeed}

        logging.getLogger().addHandler(Shipper())
    """
    worker = fleet.launch("--max-tasks-per-child", 2, app=fleet.write("shipping", source))
    assert [it.result(30) for it in client.enqueue_many(app.add, [{"a": n} for n in range(3)])] == [0, 1, 2]
    assert len({entry["pid"] for entry in fleet.entries()}) >= 2
    worker.term().exits()


def test_a_thread_of_the_apps_cannot_keep_a_stopped_worker_alive(fleet):
    fleet.fresh = True
    source = """
        import threading
        import clockout_worker.last_call
        from tests.support.app import app

        clockout_worker.last_call.LAST_CALL = 0.2
        threading.Thread(target=threading.Event().wait).start()
    """
    fleet.worker(app=fleet.write("clinging", source)).term().exits()
    wait_until(lambda: not fleet.states())
