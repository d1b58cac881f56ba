import os
import pty
import subprocess
import sys
import termios

import pytest
from rq import Queue, SimpleWorker

from clockout import InvalidInput
from clockout._fleet import membership
from clockout._fleet.membership import Identity
from clockout_starter.commands.server import _port_of
from clockout_starter.render import watch
from clockout_starter.session import Session
from tests.support import app, stored
from tests.support.servers import free_port, wait_until

pytestmark = pytest.mark.slow

NASTY = "\x1b[2J\x1b]0;x\x07[bold red]"


def test_arguments_are_typed_by_the_schema_and_text_stays_text(fleet):
    fleet.worker()
    typed = fleet.json("enqueue", "typed", "text=007", "number=007", "flag=True", "items=[1, 2]", "wait=1.5m", "--wait")
    assert (typed["status"], typed["result"], typed["error"]) == ("completed", ["007", 7, True, [1, 2], 90], None)
    assert fleet.json("enqueue", "typed", "text=null", "--input", '{"number": 2}', "--wait")["result"][:2] == [
        "null",
        2,
    ]
    assert fleet.starter("enqueue", "add", "--input", "[1, 2]", "--wait").stdout == "3\n"
    assert [fleet.json("enqueue", "echo", f"value={it}", "--wait")["result"] for it in ("5", "1e3")] == [5, "1e3"]


def test_bad_input_gives_one_message_and_changes_nothing(fleet, server):
    fleet.worker().term().exits()
    before = server.key_names()
    for arguments, status, message in [
        (["enqueue", "ad", "a=1"], 2, "Did you mean 'add'?"),
        (["enqueue", "total"], 2, "use `start`"),
        (["enqueue", "add"], 2, "add is missing argument a"),
        (["enqueue", "add", "a=one"], 2, "add: argument a: 'one' is not of type 'integer'"),
        (["enqueue", "add", "a=1", "c=2"], 2, "add has no argument 'c'. It takes: a, b."),
        (["enqueue", "echo", "--input", '{"value": NaN}'], 2, "argument value is NaN"),
        (["enqueue", "double_price", 'parcel={"id": "x", "price": 1, "sent": "2030-01-01"}'], 2, "parcel.id"),
        (["start", "total", "--input", "{"], 2, "--input: not JSON"),
        (["result", "no/id"], 2, "an id is"),
        (["result", "unknown"], 1, "there is no task or run with the id unknown"),
        (["signal", "unknown", "go", "yes"], 2, "Text needs quotes"),
        (["wrokers"], 2, "Did you mean 'workers'?"),
    ]:
        done = fleet.starter(*arguments, status=status)
        assert message in done.stderr
        assert (done.stdout, done.stderr.count("error:")) == ("", 1)
    assert server.key_names() == before


def test_a_retry_of_a_delayed_task_says_when_it_will_run(fleet):
    fleet.starter("enqueue", "later", "--task-list", "default", "--id", "t1", "--delay", "1h")
    fleet.starter("cancel", "t1")
    assert fleet.starter("retry", "t1").stdout.startswith("t1 will run again at 2")


def test_looking_at_tasks_and_retrying_one(fleet):
    queued = fleet.json("enqueue", "fails_until", "gate=fixed", "--task-list", "default", "--id", "t1")
    assert (queued["id"], queued["status"], fleet.starter("result", "t1").stdout) == ("t1", "queued", "queued\n")
    (view,) = fleet.json("lists")
    assert (view["name"], view["queued"], view["workers"], view["oldest_wait"] > 0) == ("default", 1, 0, True)
    assert "has 1 task and no worker" in fleet.starter("doctor", status=1).stdout
    assert fleet.json("result", "t1", "--timeout", "0.1", status=1)["status"] == "queued"
    fleet.background("result", "t1", "--wait").says("no Clockout worker is serving task list default").kill()
    fleet.worker()
    assert "t1 failed: RuntimeError: not yet" in fleet.starter("result", "t1", "--wait", status=1).stderr
    assert [task["id"] for task in fleet.json("tasks", "--failed")] == ["t1"]
    fleet.open("fixed")
    fleet.starter("retry", "t1")
    assert (fleet.json("result", "t1", "--wait")["result"], fleet.json("tasks", "--failed")) == ("now", [])
    assert "only a failed or cancelled task" in fleet.starter("retry", "t1", status=1).stderr


def test_history_is_a_timeline_and_runs_are_paged(fleet, client):
    fleet.worker()
    ids = [client.start(app.total, [1, 2]).id for _ in range(3)]
    waiting = client.start(app.collect, 1)
    wait_until(lambda: all(client.run(id).status() == "completed" for id in ids))
    events = fleet.json("history", ids[0])
    assert ([it["id"] for it in events[:2]], events[0]["type"], events[0]["time"][:2]) == (
        [1, 2],
        "WorkflowExecutionStarted",
        "20",
    )
    drawn = fleet.starter("history", ids[0]).stdout.splitlines()
    assert len([line for line in drawn if line.startswith("add ") and "█" in line and "completed" in line]) == 2
    first = fleet.starter("runs", "--type", "total", "--limit", 2)
    assert [line.split()[0] for line in first.stdout.splitlines()[1:]] == [ids[2], ids[1]]
    assert [run["id"] for run in fleet.json("runs", "--type", "total", *first.stderr.split()[-2:])] == [ids[0]]
    assert [run["id"] for run in fleet.json("runs", "--status", "running")] == [waiting.id]


def on_a_terminal(fleet, *arguments):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "clockout_starter", *arguments]
    with (
        subprocess.Popen(command, env={**fleet.env, "TERM": "xterm"}, stdout=theirs, stderr=theirs),
        open(ours, "rb", 0) as screen,
    ):
        os.close(theirs)
        try:
            while chunk := screen.read(65536):
                yield chunk.decode(errors="replace")
        except OSError:
            return


def test_escape_codes_and_markup_stay_inert(fleet, client):
    worker = fleet.worker("--concurrency", 2, name="[blink]w", env={"PYTHONUNBUFFERED": "1"})
    run = client.start(app.catching, "fail", {"message": NASTY}, {})
    failed = client.enqueue(app.fail, NASTY)
    client.enqueue(app.hold, NASTY)
    run.result(20)
    wait_until(lambda: failed.status() == "failed" and overview_has_details(fleet))
    outputs = [worker.log, fleet.starter("result", failed.id, status=1).stderr]
    outputs += [
        fleet.starter(*it).stdout for it in (["tasks", "--failed"], ["tasks"], ["workers"], ["history", run.id])
    ]
    for output in outputs:
        assert "[bold red]" in output
        assert not {"\x1b", "\x07"} & set(output)
    screen = ""
    for chunk in on_a_terminal(fleet, "shutdown", "--all"):
        screen += chunk
        if "finishing 1 task: hold" in screen:
            fleet.open(NASTY)
    assert "[blink]w  finishing" in screen
    assert not any(code in screen for code in ("\x1b[2J", "\x1b]0;"))


def overview_has_details(fleet):
    return any(task["details"] for worker in fleet.json("workers") for task in worker["tasks"])


def test_the_live_view_shows_host_and_build_and_quits_on_q(fleet):
    fleet.worker("--host", "box-7", "--build", "v42")
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "clockout_starter", "workers", "--watch"]
    with subprocess.Popen(command, stdin=theirs, stdout=subprocess.PIPE, env=fleet.env, text=True) as view:
        row = next(line for line in view.stdout if line.startswith("w1"))
        os.write(ours, b"q")
        assert view.wait(30) == 0
    assert row.split()[:3] == ["w1", "box-7", "v42"]
    assert termios.tcgetattr(theirs)[3] & termios.ECHO
    os.close(ours)
    os.close(theirs)


def test_the_live_view_fits_80_columns_with_1000_workers(fleet, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("LINES", "24")
    for number in range(1000):
        lists = [f"{'列' * 50}-{number % 20}"]
        membership.join(fleet.store, Identity(f"{'long-' * 20}{number}", 600, "h", task_lists=lists, processes=1))
    stored.enqueue(fleet.store, ["t"])
    frames = watch.frames(fleet.client._service.inspect)
    next(frames)
    frame = next(frames)
    assert (frame[0], frame[3].split()[:2]) == ("1,000 workers (1,000 idle), 0.0 tasks/s", ["default", "1"])
    assert len(frame) <= 24
    assert max(len(line) + line.count("列") for line in frame) <= 80


@pytest.mark.redis("--maxmemory-policy", "allkeys-lru", "--rename-command", "CONFIG", "")
def test_an_unsafe_redis_is_a_warning_for_a_worker_and_a_finding_for_the_doctor(fleet, server):
    worker = fleet.worker().says("may evict tasks").says("append-only file is off")
    SimpleWorker(
        [Queue(connection=server.raw)], name="stock", connection=server.raw
    ).register_birth()  # It is harmless.
    found = {it["check"]: it for it in fleet.json("doctor", status=1)["findings"] if it["level"] != "ok"}
    assert {check: it["level"] for check, it in found.items()} == {
        "eviction": "problem",
        "persistence": "warning",
    }
    assert all(it["advice"] for it in found.values())
    assert worker.running


def test_doctor_says_to_resume_workers_that_are_quiet_for_tasks_and_decisions_alike(fleet, client):
    fleet.worker()
    fleet.starter("quiet", "--all")
    client.enqueue(app.add, 1)
    client.start(app.total, [1])
    assert " ".join(fleet.starter("doctor", status=1).stdout.split()).count("Its workers are quiet") == 2


@pytest.mark.usefixtures("start_redis")
def test_server_keeps_its_data(make_fleet):
    port = free_port()
    fleet = make_fleet(f"redis://127.0.0.1:{port}/0")
    fleet.fresh = True
    running = fleet.background("server", "--port", port).says("Redis is up")
    handle = fleet.client.enqueue(app.add, 1)
    assert "cannot listen on port" in fleet.starter("server", "--port", port, status=1).stderr
    running.term().exits()
    running = fleet.background("server").says("Redis is up")  # On the port of CLOCKOUT_URL.
    assert (handle.status(), fleet.store.call("CONFIG", "GET", "bind")[1]) == ("queued", b"127.0.0.1")
    running.term().exits()


def test_server_refuses_a_url_that_it_cannot_serve_but_only_warns_of_one_in_the_environment(monkeypatch, capsys):
    url = "redis://:secret@127.0.0.1:1/0"
    with pytest.raises(InvalidInput, match="with no password"):
        _port_of(Session(url, as_json=False))
    monkeypatch.setenv("CLOCKOUT_URL", url)
    assert _port_of(Session(None, as_json=False)) is None
    warning = capsys.readouterr().err
    assert ("will need --url" in warning, "secret" in warning) == (True, False)


def test_a_command_that_only_reads_starts_without_pydantic(fleet):
    imports = fleet.starter("lists", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert ("clockout._redis" in imports, "pydantic" in imports) == (True, False)


def test_a_worker_and_the_commands_work_in_an_ascii_locale(fleet, client):
    fleet.fresh, env = True, {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    worker = fleet.worker(env=env)
    (fleet.folder / "names.csv").write_text("value\nZoë\n", encoding="utf-8")
    fleet.starter("enqueue", "echo", "--file", "names.csv", "--id", "name", env=env)
    assert client.task("name-1").result(30) == "Zoë"
    assert fleet.json("result", "name-1", env=env)["result"] == "Zoë"
    assert "Zo" in fleet.starter("show", "name-1", env=env).stdout
    fleet.starter("shutdown", "--all", env=env)
    assert "Traceback" not in worker.exits().log


def test_an_unknown_name_is_waited_for_unless_it_looks_like_a_typo(fleet):
    early, in_vain = (fleet.background("enqueue", name, "a=1", "--wait") for name in ("add", "zzz"))
    early.says("waiting 10s in case one is starting")
    fleet.worker()
    assert early.exits().log.endswith("1\n")
    typo = fleet.starter("enqueue", "addd", status=2).stderr
    assert ("Did you mean 'add'" in typo, "waiting" in typo) == (True, False)
    assert "no worker has registered an activity named 'zzz'" in in_vain.exits(2).log


def test_ctrl_c_inside_an_exec_still_ends_with_its_status(fleet):
    source = """
        import click
        from clockout._cli import shared

        shared.run(click.command("slow")(lambda: exec("raise KeyboardInterrupt")), "slow")
    """
    fleet.spawn("slow", sys.executable, "-m", fleet.write("slow", source)).exits(130)
