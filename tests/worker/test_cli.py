import pickle
import subprocess
import sys

import pytest
from rq import Queue
from rq.job import Job

from tests.support import app
from tests.support.servers import free_port


@pytest.mark.parametrize(
    ("flags", "source", "message"),
    [
        (["--app", "min"], "", "there is no module min in"),
        (["--app", "mine"], "import nothing_like_it", "ModuleNotFoundError: No module named 'nothing_like_it' (at "),
        (["--app", "mine"], "from clockout import App\nfleet = App()", "Try --app mine:fleet"),
        (
            ["--app", "mine"],
            "from clockout import App\napp = App()\n@app.activity\ndef f(x: 'Gone'): ...",
            "annotations of f",
        ),
        ([], "", "say what to run"),
        (["--rq-jobs", "--lease", "soon"], "", "'soon' is not a duration"),
        (["--rq-jobs", "--label", "zone"], "", "KEY=VALUE"),
        (["--rq-jobs", "a,b"], "", "cannot hold a comma"),
        (["--rq-jobs", "--max-jobs", "5"], "", "Use --max-tasks-per-child"),
        (["--rq-jobs", "--serializer", "nowhere.Nothing"], "", "cannot load --serializer"),
        (["--decider-only", "--serializer", "json"], "", "needs --rq-jobs"),
        (["--decider-only", "--results-ttl", "0"], "", "--results-ttl is for jobs enqueued with plain RQ"),
        (["--decider-only", "--disable-job-desc-logging"], "", "needs --rq-jobs"),
        (["--decider-only", "--processes", "4"], "", "--processes would do nothing"),
        (["--decider-only", "--max-memory-per-child", "1GB"], "", "--max-memory-per-child would do nothing"),
        (["--rq-jobs", "-v", "--logging-level", "ERROR"], "", "cannot go with --logging-level"),
    ],
)
def test_bad_input_gives_one_message_and_changes_nothing(fleet, server, flags, source, message):
    fleet.write("mine", source)
    log = fleet.launch(*flags, app=None).exits(2).log
    assert message in log
    assert (log.count("error:"), "Traceback" in log, server.key_names()) == (1, False, [])


def test_no_redis_is_status_3_without_the_password(make_fleet):
    fleet = make_fleet(f"redis://user:hunter2@127.0.0.1:{free_port()}/0")
    fleet.fresh = True
    for output in (fleet.launch().exits(3).log, fleet.starter("doctor", status=3).stderr):
        assert "cannot use Redis at redis://user:***@127.0.0.1" in output
        assert "hunter2" not in output


def test_plain_rq_jobs_are_never_unpickled_without_the_flag(fleet, client, server):
    queue = Queue(connection=server.raw)
    head = queue.enqueue("os.getpid")
    assert "--rq-jobs" in fleet.launch().exits(1).log
    assert head.get_status() == "queued"
    head.delete()

    class Trap:
        def __reduce__(self):
            return open, (str(fleet.folder / "unpickled"), "w")

    fleet.worker()
    job = queue.enqueue("builtins.print", Trap(), meta={"trap": Trap()})
    assert client.enqueue(app.add, 1).result(20) == 1
    assert "--rq-jobs" in fleet.starter("doctor", status=1).stdout
    assert ([it.id for it in client.tasks()], job.get_status()) == ([job.id], "queued")
    assert not (fleet.folder / "unpickled").exists()
    assert pickle.loads(Job.fetch(job.id, server.raw).data)[0] == "builtins.print", "kept whole"


@pytest.mark.parametrize("name", ["worker", "starter"])
def test_version_and_shell_completion(make_fleet, name):
    fleet = make_fleet("redis://127.0.0.1:1/0")
    command = (sys.executable, "-m", f"clockout_{name}")
    assert fleet.spawn(name, *command, "--version").exits().log.startswith("clockout 0.")
    typed, offered = {"worker": ("--conc", "--concurrency"), "starter": ("shu", "shutdown")}[name]
    env = {f"_{name.upper()}_COMPLETE": "bash_complete", "COMP_WORDS": f"{name} {typed}", "COMP_CWORD": "1"}
    assert fleet.spawn(name, *command, env=env).exits().log == f"plain,{offered}\n"


def test_help_waits_for_no_slow_import():
    command = [sys.executable, "-X", "importtime", "-m", "clockout_worker", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert imported & {"click", "pydantic", "redis", "asyncio"} == {"click"}
