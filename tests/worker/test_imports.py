"""What an app sets up as it is imported works in its tasks, as it does in a script."""

import os
import socketserver
import subprocess
import sys
import textwrap
import threading
from http.server import BaseHTTPRequestHandler

import pytest

from clockout._tasks.held_claims import Booked
from clockout_worker.process.shared_memory import SharedMemory, unnamed_file
from clockout_worker.process.shared_status import SharedStatus
from tests.support.fleet import get
from tests.support.servers import free_port, wait_until

pytestmark = pytest.mark.slow

HEAD = """
import os, queue, threading
from clockout import App, activity, workflow
from tests.support.ledger import folder, note, wait_at

app = App()
note("import")
"""

# A pool of one thread, of a kind that nothing could mend in a fork.
HELPER = """
jobs = queue.Queue()

def help_out():
    while True:
        jobs.get()()

threading.Thread(target=help_out, daemon=True).start()

@app.activity
def version() -> str:
    answers = queue.Queue()
    jobs.put(lambda: answers.put(VERSION))
    return answers.get()

VERSION = "v1"
"""


def write(fleet, *parts):
    return fleet.write("shop", HEAD + "".join(map(textwrap.dedent, parts)))


def imports(fleet):
    return len(fleet.events("import"))


def draws(fleet, client, making, drawing):
    source = f"{making}\n@app.activity\ndef draw() -> float:\n    return float({drawing})"
    fleet.worker("--max-tasks-per-child", 1, app=write(fleet, source))
    return {client.enqueue("draw").result(30) for _ in range(3)}


@pytest.mark.parametrize(
    "making",
    [
        "import numpy.random as rng",
        "import numpy; rng = numpy.random.default_rng()",
        "import numpy; rng = numpy.random.default_rng().spawn(1)[0]",
        "import numpy; rng = numpy.random.RandomState()",
        "import random; rng = random.Random()",
    ],
)
def test_children_draw_their_own_numbers_and_are_still_forks(fleet, client, making):
    assert len(draws(fleet, client, making, "rng.random()")) == 3
    assert imports(fleet) == 1


@pytest.mark.parametrize(
    "making",
    [
        "import numpy.random as rng; rng.seed(7)",
        "import numpy; rng = numpy.random.default_rng(0x8C3C010CB4754C905776BDAC5EE7501)",
        "import random; rng = random.Random(); rng.seed(7)",
    ],
)
def test_a_seed_that_the_app_chose_is_kept(fleet, client, making):
    assert len(draws(fleet, client, making, "rng.random()")) == 1


def test_a_thread_pool_works_in_a_fork(fleet, client):
    source = """
        import sys, time
        from concurrent.futures import ThreadPoolExecutor
        pool = ThreadPoolExecutor(1)
        helper = pool.submit(threading.get_ident).result()
        while sys._current_frames()[helper].f_code.co_name != "_worker":
            time.sleep(0.01)

        @app.activity
        def use() -> int:
            return pool.submit(int, "7").result()
    """
    fleet.worker(app=write(fleet, source))
    assert (client.enqueue("use").result(30), imports(fleet)) == (7, 1)


def test_a_library_that_restarts_its_thread_keeps_children_forks(fleet, client):
    source = """
        def restart():
            global jobs
            jobs = queue.Queue()
            threading.Thread(target=help_out, daemon=True).start()
        os.register_at_fork(after_in_child=restart)
    """
    fleet.worker(app=write(fleet, HELPER, source))
    assert (client.enqueue("version").result(30), imports(fleet)) == ("v1", 1)


@pytest.mark.parametrize("slots", [1, 4])
def test_a_thread_of_the_import_is_there_for_tasks(fleet, client, slots):
    worker = fleet.worker("--concurrency", slots, app=write(fleet, HELPER))
    assert client.enqueue("version").result(30) == "v1"
    assert "shop.help_out" in worker.log
    worker.term().exits()


def test_a_thread_that_c_code_started_is_there_for_tasks(fleet, client):
    source = """
        import ctypes
        libc, before = ctypes.CDLL(None), set(os.listdir("/proc/self/task"))
        libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.pause, None)
        (native,) = set(os.listdir("/proc/self/task")) - before

        @app.activity
        def has_thread() -> bool:
            return native in os.listdir("/proc/self/task")
    """
    fleet.worker(app=write(fleet, source))
    assert client.enqueue("has_thread").result(30) is True


def test_a_log_shipper_ships_the_lines_of_tasks_and_workflows(fleet, client):
    source = """
        import logging

        class Shipper(logging.Handler):
            def emit(self, record):
                with workflow.unguarded():
                    jobs.put(lambda: note(record.getMessage()))

        logging.root.addHandler(Shipper())

        @app.activity
        def step() -> None:
            logging.warning("from a task")

        @app.workflow
        async def job() -> None:
            workflow.logger.warning("from a workflow")
            await workflow.execute(step)
    """
    fleet.worker(app=write(fleet, HELPER, source))
    client.start("job").result(30)
    wait_until(lambda: len(fleet.events("from a task") + fleet.events("from a workflow")) == 2)


def test_a_supervisor_sees_what_an_importing_child_holds(fleet, client):
    source = """
        @app.activity
        def hold() -> None:
            note("begin")
            wait_at("end")
    """
    worker = fleet.worker("--lease", 1, app=write(fleet, HELPER, source))
    task = client.enqueue("hold")
    os.kill(fleet.sees("begin")["pid"], 9)
    fleet.sees("begin", 2)
    worker.says(f"running {task.id}").term().says("with 1 task to finish")
    fleet.open("end")
    worker.exits()
    assert (task.result(30), len(fleet.events("begin"))) == (None, 2)


@pytest.mark.parametrize("deploy", ["change", "delete"])
def test_a_later_child_runs_its_workers_code_whatever_is_on_the_disk(fleet, client, deploy):
    fleet.worker("--max-tasks-per-child", 1, app=write(fleet, HELPER))
    if deploy == "change":
        write(fleet, HELPER.replace("v1", "the next"))
    else:
        (fleet.folder / "shop.py").unlink()
    assert [client.enqueue("version").result(30) for _ in range(2)] == ["v1", "v1"]


def test_an_import_may_bind_a_port_and_start_a_thread_too(fleet, client):
    port = free_port()
    source = f"import prometheus_client; prometheus_client.start_http_server({port}, '127.0.0.1')"
    fleet.worker(app=write(fleet, HELPER, source))
    assert (client.enqueue("version").result(30), get(port, "/")[0]) == ("v1", 200)


@pytest.mark.parametrize(
    "once", ["os.mkdir('made')", "import fcntl; lock = open('lock', 'w'); fcntl.flock(lock, fcntl.LOCK_EX)"]
)
def test_an_import_that_works_only_once_still_gets_forks(fleet, client, once):
    source = f"{once}\n@app.activity\ndef one() -> int:\n    return 1"
    worker = fleet.worker("--processes", 2, app=write(fleet, HELPER, source))
    assert client.enqueue("one").result(30) == 1
    assert worker.log.count("cannot be made twice") == 1


def test_a_stop_does_not_wait_for_a_childs_import(fleet):
    source = """
        if (folder() / "imported").exists():
            wait_at("never")
        (folder() / "imported").touch()
    """
    worker = fleet.launch("--hook-timeout", "1h", app=write(fleet, HELPER, source))
    fleet.sees("import", 2)
    worker.term().exits()
    assert "ready on" not in worker.log


def test_no_child_is_a_mere_fork_on_macos(fleet):
    fleet.worker(app=write(fleet, "from clockout_worker.own_import import plan; plan._FORKS_ARE_UNSAFE = True"))
    assert imports(fleet) == 2


@pytest.fixture
def peer_server():
    """Answers with the port that the request came from."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n%05d" % self.client_address[1])

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


@pytest.mark.parametrize(
    ("opening", "asking", "are_forks"),
    [
        ("http.client.HTTPConnection('127.0.0.1', PORT)", "it.request('GET', '/') or it.getresponse().read()", False),
        ("urllib3.HTTPConnectionPool('127.0.0.1', PORT)", "it.request('GET', '/').data", True),
        ("httpx.Client(trust_env=False)", "it.get(f'http://127.0.0.1:{PORT}').content", True),
    ],
)
def test_children_never_share_a_connection(fleet, client, peer_server, opening, asking, are_forks):
    making = f"import http.client, httpx, urllib3\nPORT = {peer_server}\nit = {opening}\n{asking}"
    assert len(draws(fleet, client, making, asking)) == 3
    assert (imports(fleet) == 1) == are_forks


@pytest.mark.parametrize(
    ("opening", "expected"),
    [
        ("import sqlite3; db = sqlite3.connect('db'); db.execute('create table if not exists t(a)')", 2),
        ("import sqlalchemy as s; db = s.create_engine('sqlite:///db'); m = s.MetaData(); T; m.create_all(db)", 1),
        ("import redis; db = redis.Redis.from_url(os.environ['CLOCKOUT_URL']); db.ping()", 1),
    ],
)
def test_a_child_imports_again_only_for_a_database_that_has_no_pool(fleet, opening, expected):
    fleet.worker(app=write(fleet, opening.replace(" T;", " s.Table('t', m, s.Column('a', s.Integer));")))
    assert imports(fleet) == expected


@pytest.mark.parametrize("helper", ["", HELPER], ids=["forks", "own imports"])
def test_each_process_runs_the_atexit_functions_that_it_registered(fleet, helper):
    source = """
        import atexit
        atexit.register(note, "bye to the import")
        app.on_process_start(lambda: atexit.register(note, "bye to the hook"))
    """
    fleet.worker(app=write(fleet, helper, source)).term().exits()
    assert sorted(fleet.events("bye")) == ["bye to the hook"] + ["bye to the import"] * imports(fleet)


@pytest.mark.parametrize("helper", ["", HELPER], ids=["forks", "own imports"])
@pytest.mark.parametrize(
    "handler",
    [
        "RotatingFileHandler('app.log', maxBytes=1000, backupCount=200)",
        "TimedRotatingFileHandler('app.log', when='S', backupCount=200)",
        "TimedRotatingFileHandler('app.log', when='S', backupCount=200, delay=True)",
        "FileHandler('app.log', 'w')",
    ],
)
def test_every_line_reaches_a_log_file_once(fleet, client, handler, helper):
    source = f"""
        import logging, time
        from logging import FileHandler
        from logging.handlers import *
        logging.root.addHandler({handler})

        @app.activity
        def chatter(task: int) -> None:
            for line in range(100):
                logging.warning("line %d %d", task, line)
                time.sleep(0.01)  # So that a handler that goes by the clock rotates meanwhile.
    """
    worker = fleet.worker("--processes", 2, "--max-tasks-per-child", 1, app=write(fleet, helper, source))
    for task in [client.enqueue("chatter", number) for number in range(3)]:
        task.result(30)
    worker.term().exits()
    lines = [line for file in fleet.folder.glob("app.log*") for line in file.read_text().splitlines()]
    expected = [f"line {task} {line}" for task in range(3) for line in range(100)]
    assert sorted(it for it in lines if it.startswith("line")) == sorted(expected)
    assert sum(it.startswith("ready on") for it in lines) == 1


def test_a_task_may_empty_a_log_file_of_its_own(fleet, client):
    source = """
        import logging

        @app.activity
        def report(text: str) -> None:
            logging.FileHandler("report.log", "w").handle(logging.makeLogRecord({"msg": text}))
    """
    fleet.worker(app=write(fleet, source))
    for text in ("first", "second"):
        client.enqueue("report", text).result(30)
    assert (fleet.folder / "report.log").read_text() == "second\n"


def test_importing_children_get_the_new_code_in_a_restart(fleet, client):
    fleet.worker("--rq-jobs", app=write(fleet, HELPER))
    write(fleet, HELPER.replace("v1", "the next"))
    fleet.starter("restart", "--all")
    assert client.enqueue("version").result(30) == "the next"


@pytest.mark.parametrize("library", ["traced", "watched"], ids=["OpenTelemetry", "Sentry"])
def test_tracing_and_sentry_keep_children_forks(fleet, library):
    fleet.worker(app=write(fleet, f"import tests.apps.{library}"))
    assert imports(fleet) == 1


def test_a_claim_that_a_new_python_holds_is_no_stray():
    program = """
        import sys
        from clockout_worker.process.shared_memory import SharedMemory
        from clockout_worker.process.shared_status import SharedStatus
        SharedStatus(2, SharedMemory(int(sys.argv[1]))).held.add("held", sys.argv[2])
    """
    descriptor, token = unnamed_file(), "worker.0.1"
    status = SharedStatus(2, SharedMemory(descriptor))
    command = [sys.executable, "-c", textwrap.dedent(program), str(descriptor), token]
    subprocess.run(command, pass_fds=[descriptor], check=True)
    os.close(descriptor)
    assert status.held.lacks([Booked("held", token), Booked("lost", token)]) == [Booked("lost", token)]


@pytest.mark.parametrize(("seed", "distinct"), [(2**60, 3), (7, 1)])
def test_torchs_generator_is_seeded_anew_unless_the_app_chose_its_seed(fleet, client, seed, distinct):
    stand_in = f"""
        import random
        default_generator = random.Random({seed})
        default_generator.initial_seed = lambda: {seed}
    """
    fleet.write("torch", stand_in)
    assert len(draws(fleet, client, "import torch", "torch.default_generator.random()")) == distinct


@pytest.mark.parametrize(("seed", "distinct"), [("", 3), ("7", 1)])
def test_a_seed_sequence_is_seeded_anew_unless_the_app_chose_its_seed(fleet, client, seed, distinct):
    making = f"import numpy.random as r; seeds = r.SeedSequence({seed})"
    assert len(draws(fleet, client, making, "r.default_rng(seeds.spawn(1)[0]).random()")) == distinct


def in_two_children(fleet, client, making, first, then):
    """Each of two tasks, `n` = 1 and 2, does `first`. Once both have, they return `then`."""
    source = f"""
        @app.activity
        def use(n: int):
            {first}
            note("begun")
            wait_at(f"end-{{n}}")
            return {then}
    """
    worker = fleet.worker("--processes", 2, app=write(fleet, making, source))
    tasks = {}
    for n in (1, 2):
        tasks[n] = client.enqueue("use", n)
        fleet.sees("begun", n)
    results = {n: fleet.open(f"end-{n}") or tasks[n].result(30) for n in (2, 1)}
    worker.term().exits()
    return [results[1], results[2]]


@pytest.mark.parametrize(
    ("making", "sending", "receiving"),
    [
        ("import concurrent.futures as f; it = f.ProcessPoolExecutor(1)", "job = it.submit(abs, n)", "job.result()"),
        ("import multiprocessing; it = multiprocessing.SimpleQueue()", "it.put(n)", "it.get()"),
        ("import socket; a, b = socket.socketpair()", "a.send(bytes([n]))", "b.recv(1)[0]"),
        (
            "import tempfile; it = tempfile.TemporaryFile(buffering=9)",
            "it.write(bytes([n])); it.seek(0)",
            "it.read()[0]",
        ),
    ],
)
def test_children_never_share_a_pipe_or_a_scratch_file(fleet, client, making, sending, receiving):
    assert in_two_children(fleet, client, making, sending, receiving) == [1, 2]
    assert imports(fleet) == 3


def test_each_fork_has_its_own_wake_ups_for_a_loop_of_the_import(fleet, client):
    making = "import asyncio; loop = asyncio.new_event_loop()"
    pair = "[loop.run_until_complete(asyncio.to_thread(abs, n)), os.fstat(loop._ssock.fileno()).st_ino]"
    first, second = in_two_children(fleet, client, making, "pass", pair)
    assert (first[0], second[0], imports(fleet)) == (1, 2, 1)
    assert first[1] != second[1]


@pytest.mark.parametrize(
    "making",
    [
        "import socket; port = socket.create_server(('127.0.0.1', 0))",
        "import logging.handlers as h, multiprocessing as m; h.QueueListener(m.Queue()).start()",
        "copy = os.fdopen(os.dup(2), 'w')",
    ],
)
def test_what_is_safe_to_share_keeps_children_forks(fleet, making):
    fleet.worker(app=write(fleet, making))
    assert imports(fleet) == 1


@pytest.mark.parametrize("helper", ["", HELPER], ids=["forks", "own imports"])
def test_every_write_to_an_open_file_is_kept_once(fleet, client, helper):
    source = """
        out = open("audit.txt", "w")
        out.write("heading ")
        app.on_process_start(lambda: globals().update(late=open("late.txt", "a")))

        @app.activity
        def record(n: int) -> None:
            out.write(f"{n} ")
            late.write(f"{n} ")
    """
    worker = fleet.worker("--processes", 2, "--max-tasks-per-child", 1, app=write(fleet, helper, source))
    for n in range(3):
        client.enqueue("record", n).result(30)
    assert (fleet.folder / "audit.txt").read_text() == "heading 0 1 2 "
    worker.term().exits()
    assert (fleet.folder / "audit.txt").read_text() == "heading 0 1 2 "
    assert sorted((fleet.folder / "late.txt").read_text().split()) == ["0", "1", "2"]


def test_each_fork_reads_a_file_from_where_the_import_left_off(fleet, client):
    (fleet.folder / "data").write_text("x" * 100_000)
    assert in_two_children(fleet, client, "it = open('data'); it.read(1)", "pass", "len(it.read())") == [99_999] * 2
    assert imports(fleet) == 1
