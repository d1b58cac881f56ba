"""`worker --devices`, and what process hooks are told."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from clockout import ActivityFailed, InvalidInput, ProcessInfo, StartToCloseTimeout
from clockout._tasks.polling import PollerRole, TaskPoller
from clockout_worker import devices
from clockout_worker.process import process_tree
from clockout_worker.process.shared_status import SharedStatus
from clockout_worker.supervisor.child_process import ChildProcess, Serves
from tests.support import app
from tests.support.by_hand import ByHand
from tests.support.fleet import children_of, get, is_alive
from tests.support.servers import wait_until
from tests.support.stored import state_of
from tests.worker import unruly
from tests.worker.test_http import serve

pytestmark = pytest.mark.slow

# A start is two imports, one after the other, and a restart is three.
PATIENCE = 150
APP = "tests.worker.devices_app"
UUID = "GPU-8932f937-d72c-4106-c12f-20bd9faed9f6"
WITH_PERIODIC = f"""
from {APP} import app, note, visible

opened = []
app.on_process_start(lambda: opened.append("connection"))

@app.every(0.1)
def tick():
    note("tick", visible=visible(), opened=opened)
"""
A_THREAD = "import threading, time\nthreading.Thread(target=time.sleep, args=[100], daemon=True).start()\n"


@pytest.fixture(autouse=True)
def _no_platform(monkeypatch):
    monkeypatch.delenv(devices.VISIBLE, raising=False)


def start(fleet, *flags, **options):
    worker = fleet.launch(*flags, **options)
    wait_until(lambda: "ready on" in worker.log or not worker.running, PATIENCE)
    return worker.says("ready on")


def sees(fleet, event, times=1):
    wait_until(lambda: fleet.events().count(event) >= times, PATIENCE)
    return fleet.sees(event, times)


def facts(fleet, event, *names):
    return sorted(tuple(it[name] for name in names) for it in fleet.entries() if it["event"] == event)


def is_a_new_python(pid):
    with contextlib.suppress(OSError):
        return b"importing_child" in Path(f"/proc/{pid}/cmdline").read_bytes()


def extended(fleet, source):
    return fleet.write("extended", f"import os\nfrom {APP} import app, visible\n{source}")


def test_each_child_imports_the_app_with_its_own_device_and_the_supervisor_with_none(fleet):
    worker = start(fleet, "--devices", "3,1", app=APP)
    sees(fleet, "start tasks", 2)
    assert facts(fleet, "start tasks", "index", "device", "visible") == [(0, "3", "3"), (1, "1", "1")]
    assert facts(fleet, "import", "pid", "visible") == sorted(
        [(worker.pid, ""), *facts(fleet, "start tasks", "pid", "device")]
    )
    worker.term().exits()
    assert facts(fleet, "exit tasks", "index", "device") == [(0, "3"), (1, "1")]


@pytest.mark.parametrize("more", ["", A_THREAD], ids=["forks", "own imports"])
def test_helpers_see_no_device_and_periodic_tasks_keep_what_a_plain_hook_opened(fleet, client, more):
    hook = 'echo "[${CUDA_VISIBLE_DEVICES-unset}]" > seen'
    flags = ("--devices", "0", "--exit-hook", hook)
    worker = start(fleet, *flags, app=fleet.write("ticking", WITH_PERIODIC + more), env={devices.VISIBLE: "6"})
    assert client.start(app.total, [1]).result(PATIENCE) == 2
    tick = sees(fleet, "tick")
    assert (tick["visible"], tick["opened"]) == ("", ["connection"])
    worker.term().exits()
    for role in ("periodic", "decider"):
        assert set(facts(fleet, f"start {role}", "device", "visible")) == {(None, "")}
        assert (0, None) in facts(fleet, f"exit {role}", "index", "device")
    assert [it for (it,) in facts(fleet, "import", "visible") if it != ""] == ["6"]
    assert (fleet.folder / "seen").read_text() == "[]\n"


def test_without_devices_hooks_are_told_their_index_and_the_environment_is_left_alone(fleet):
    start(fleet, "--processes", 2, app=APP, env={devices.VISIBLE: "4,5"})
    sees(fleet, "start tasks", 2)
    assert facts(fleet, "start tasks", "index", "device", "visible") == [(0, None, "4,5"), (1, None, "4,5")]
    assert fleet.events("import") == ["import"]


def test_the_variable_stands_in_for_the_flag_and_a_tasks_subprocess_has_its_device(fleet, client):
    start(fleet, app=APP, env={"CLOCKOUT_DEVICES": UUID})
    assert client.enqueue("device_of_subprocess").result(PATIENCE) == UUID


def test_devices_are_listed(fleet, client):
    start(fleet, "--devices", f"0, {UUID}", "--processes", 2, "--concurrency", 3, app=APP)
    start(fleet)
    assert [(it.devices, it.slots) for it in client.workers()] == [(["0", UUID], 6), ([], 1)]
    assert [it["devices"] for it in fleet.json("workers")] == [["0", UUID], []]
    head, *rows = map(str.split, fleet.starter("workers").stdout.splitlines())
    assert [row[head.index("DEVICES")] for row in rows] == ["0,GPU-8932f937", "-"]


def test_a_killed_child_is_replaced_on_its_device_and_the_other_is_left_alone(fleet):
    start(fleet, "--devices", "0,1", app=APP)
    sees(fleet, "start tasks", 2)
    os.kill(dict(facts(fleet, "start tasks", "device", "pid"))["1"], signal.SIGKILL)
    sees(fleet, "start tasks", 3)
    assert facts(fleet, "start tasks", "index", "visible") == [(0, "0"), (1, "1"), (1, "1")]


def test_a_child_that_is_stuck_past_a_timeout_is_replaced_on_its_device(fleet, client):
    start(fleet, "--devices", "2", "--cancel-timeout", 0.2, app=APP)
    with pytest.raises(StartToCloseTimeout):
        client.enqueue(app.hold.options(start_to_close=1), "a").result(PATIENCE)
    assert client.enqueue("device_of_subprocess").result(PATIENCE) == "2"
    assert fleet.events("clash") == []


def test_a_spent_childs_subprocesses_are_gone_before_its_successor_starts(fleet, client):
    start(fleet, "--devices", "2", "--max-tasks-per-child", 1, app=APP)
    client.enqueue("leave_helper_on_device").result(PATIENCE)
    assert sees(fleet, "start tasks", 2)["visible"] == "2"
    assert not is_alive(sees(fleet, "helper")["helper"])
    assert fleet.events("clash") == []


def test_a_device_is_taken_until_the_last_thread_of_a_dying_process_has_gone(caplog):
    program = (
        "import ctypes, sys, threading; threading.Thread(target=sys.stdin.read).start(); "
        "ctypes.CDLL(None).pthread_exit(None)"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE) as dying:
        try:
            wait_until(lambda: process_tree.look_up(dying.pid) is None)
            child = ChildProcess("0", Serves.TASKS, print, SharedStatus(1), ProcessInfo("tasks", 0, "0"))
            child.on_device, child.name_them_at = {dying.pid}, 0
            assert child.is_device_taken()
            assert child.trouble
            assert str(dying.pid) in caplog.text
        finally:
            dying.kill()
    assert not child.is_device_taken()


def test_a_restart_keeps_the_devices_and_its_trial_sees_none(fleet, client):
    start(fleet, "--devices", "0", app=APP, env={devices.VISIBLE: "4,5"})
    client.enqueue("leave_helper_on_device").result(PATIENCE)
    assert fleet.background("restart", "--all").popen.wait(PATIENCE) == 0
    assert client.enqueue("device_of_subprocess").result(PATIENCE) == "4"
    assert [it["visible"] for it in fleet.entries() if it["event"] == "import"] == ["", "4", "", "", "4"]
    assert (client.workers()[0].devices, fleet.events("clash")) == (["4"], [])


def test_a_reload_keeps_the_device(fleet):
    start(fleet, "--devices", "1", "--reload", app=extended(fleet, ""))
    extended(fleet, "from tests.support.ledger import note\napp.on_process_start(lambda: note('new', on=visible()))")
    assert sees(fleet, "new")["on"] == "1"
    assert fleet.events("clash") == []


def test_a_check_sees_no_device(fleet):
    fleet.launch("--devices", "0,1", "--check", app=APP).exits()
    assert [(it["event"], it["visible"]) for it in fleet.entries()] == [("import", "")]


def test_a_devices_own_child_runs_the_suspects_and_only_the_guilty_one_fails(fleet, client):
    start(fleet, "--devices", "0", "--concurrency", 4, app=APP)
    innocent = client.enqueue_many(app.hold, [{"key": "a"}, {"key": "b"}])
    guilty = client.enqueue(app.die, "exit", gate="now")
    wait_until(lambda: len(fleet.events("begin")) == 3, PATIENCE)
    fleet.open("now")
    wait_until(lambda: len(fleet.events("begin")) > 3, PATIENCE)
    fleet.open("a", "b")
    assert [handle.result(PATIENCE) for handle in innocent] == ["w1", "w1"]
    with pytest.raises(ActivityFailed, match="3 times"):
        guilty.result(PATIENCE)
    assert [len(fleet.events(f"begin {key}")) for key in ("a", "b", "exit")] == [2, 2, 4]
    assert client.enqueue(app.add, 1).result(PATIENCE) == 1
    assert facts(fleet, "start tasks", "device") == [("0",)] * 5, "the model is loaded again only after a death"
    assert fleet.events("clash") == []


def test_suspects_are_not_starved_by_a_stream_of_other_tasks(fleet, client):
    relay = "@app.activity\ndef relay() -> None:\n    relay.enqueue()\n"
    start(fleet, "--devices", "0", "--concurrency", 16, "--quiet", app=extended(fleet, relay))
    suspects = client.enqueue_many(app.hold, [{"key": "a"}, {"key": "b"}])
    child = sees(fleet, "begin a")["pid"]
    sees(fleet, "begin b")
    client.enqueue_many("relay", [{}] * 32)
    os.kill(child, signal.SIGKILL)
    sees(fleet, "start tasks", 2)
    fleet.open("a", "b")
    assert [handle.result(PATIENCE) for handle in suspects] == ["w1", "w1"]


def test_a_suspect_that_is_alone_on_its_device_is_blamed_when_its_whole_worker_dies(server, fleet, client):
    suspect = client.enqueue(app.add, 1)
    client.enqueue(app.add, 2)
    for _ in range(2):  # Only a second loss makes suspects.
        lost = ByHand(fleet.store, server.raw)
        assert lost.claim_tasks() == 2
        lost.die()
    worker = ByHand(fleet.store, server.raw)

    def claim(child, role):
        return worker.claim_once(4, TaskPoller(fleet.store, worker.who.incarnation, child, role))

    assert claim("0", PollerRole.MANY_SLOTS) == 0
    assert [claim(child, PollerRole.SUSPECTS) for child in "01"] == [1, 1]
    worker.die()
    assert int(state_of(server.raw, suspect.id, "deaths")) == 1


def test_a_blocked_loop_brings_no_second_child_to_the_device(fleet, client):
    source = "import tests.worker.unruly, clockout_worker.child.slots as slots\nslots._LOOP_IS_LOST = 1.5"
    worker, port = serve(fleet, "--devices", "0", "--concurrency", 2, app=extended(fleet, source))
    blocker = client.enqueue(unruly.blocks_the_loop, "a")
    sees(fleet, "begin a")
    worker.says("the event loop has been blocked")
    later = client.enqueue(app.add, 1)
    client.start(app.nap, 0.3).result(PATIENCE)  # The supervisor has had a turn since, in which it started a decider.
    assert len(list(filter(is_a_new_python, children_of(worker.pid)))) == 1
    assert get(port, "/healthz")[0] == 200
    fleet.open("a")
    blocker.result(PATIENCE)
    assert later.result(PATIENCE) == 1
    assert fleet.events("clash") == []


@pytest.mark.parametrize(
    ("source", "status", "said"),
    [
        ("assert visible(), 'no GPU'", 2, "move that work to @app.on_process_start"),
        ("os.environ['CUDA_VISIBLE_DEVICES'] = '0'", 2, "the app's import changes CUDA_VISIBLE_DEVICES"),
        ("import fcntl\nfcntl.flock(lock := open('lock', 'w'), fcntl.LOCK_EX)", 2, "holds a lock on a file"),
        ("assert not visible()", 1, "That was on device 7"),
        (
            "app.every(9)(lambda: None)\napp.on_process_start(lambda: int(visible()))",
            1,
            "in the periodic child, which runs no tasks and has no device",
        ),
    ],
    ids=["import needs one", "import picks one", "import locks", "import fails on one", "hook needs one"],
)
def test_an_app_that_cannot_work_on_devices_is_told_why(fleet, source, status, said):
    worker = fleet.launch("--devices", "7", app=extended(fleet, source))
    assert worker.popen.wait(PATIENCE) == status
    assert said in worker.log


@pytest.mark.parametrize(
    ("flags", "env", "said"),
    [
        (["--devices", "0,1", "--processes", "1"], {}, "cannot go with --processes 1"),
        (["--devices", "0", "--decider-only"], {}, "--devices would do nothing"),
        (["--devices", ""], {}, "--devices: '' is not a device"),
        (["--devices", "0", "--devices", "0"], {}, "named twice"),
        ([], {"CLOCKOUT_DEVICES": "0 1"}, "CLOCKOUT_DEVICES: '0 1' is not a device"),
    ],
)
def test_flags_that_cannot_be_obeyed_are_refused(fleet, flags, env, said):
    log = fleet.launch(*flags, env=env).exits(2).log
    assert said in log
    assert "Traceback" not in log


@pytest.mark.parametrize(
    ("text", "granted", "chosen"),
    [
        ("1, 00,10", None, ["1", "0", "10"]),
        (f"MIG-{UUID}/1/0,MIG-{UUID}/2/0", None, [f"MIG-{UUID}/1/0", f"MIG-{UUID}/2/0"]),
        ("4,5", "4,5", ["4", "5"]),
        ("0,1", "4,5", ["4", "5"]),
        ("0,1", "1,0", ["0", "1"]),
        ("1,2", "1,2", ["1", "2"]),
        ("1", f"GPU-1,{UUID}", [UUID]),
        ("GPU-8932", UUID, [UUID]),
    ],
)
def test_devices_are_chosen_among_those_of_the_platform(text, granted, chosen):
    assert devices.choose(text, granted) == chosen


@pytest.mark.parametrize(
    ("text", "granted", "said"),
    [
        *((text, None, "is not a device") for text in ("0,", "cuda:0", "-1", "all", "0-3", "\u0663")),
        ("0,00", None, "named twice"),
        (f"GPU-8932,{UUID}", None, "named twice"),
        ("2", "4,5", "2 devices, and not 2"),
        ("0", "", "no device"),
        ("5", "4,-1,5", "1 device,"),
        ("1", "1,2", "could be a name, or a place"),
    ],
)
def test_a_device_that_is_unknown_repeated_or_another_jobs_is_refused(text, granted, said):
    with pytest.raises(InvalidInput, match=said):
        devices.choose(text, granted)
