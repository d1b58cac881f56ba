"""Pin a release: `python -m tests.releases.record COMMIT` writes its fixtures, using that release's own code."""

import base64
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

from rq import Queue

from tests.releases import app, install, snapshot, surface
from tests.support import servers
from tests.support.fleet import ROOT, Fleet
from tests.support.servers import wait_until

APP = "tests.releases.app"


def fill(fleet, raw):
    """Leave tasks, runs, schedules and shutdown requests in every state. Returns the ids of the tasks and runs."""
    client, ids = fleet.client, []

    def task(id, activity, *args, until=None, **options):
        ids.append(id)
        handle = client.enqueue(activity.options(id=id, **options), *args)
        wait_until(lambda: until in (None, handle.status()))
        return handle

    def run(id, workflow, *args, until=None, **options):
        ids.append(id)
        handle = client.start(workflow.options(id=id, **options), *args)
        wait_until(lambda: until in (None, handle.status(), handle.history()[-1]["type"]))
        return handle

    def says(id, text):
        wait_until(lambda: text in (fleet.json("result", id)["note"] or ""))

    fleet.worker("--exit-hook", "true", name="retired", app=APP)
    client.shutdown(count=1, id="shutdown-done")
    worker = fleet.worker("--concurrency", 8, "--lease", 2, name="busy", app=APP)
    task("task-completed", app.add, 1, 2, until="completed")
    task("task-failed", app.fails_until, "fixed", until="failed")
    task("task-timed-out", app.hold, "late", start_to_close=0.2, until="timed_out")
    task("task-cancelled", app.add, 3, delay=3600).cancel()
    task("task-delayed", app.add, 4, delay=3600)
    task("task-retrying", app.fails_until, "fixed", retry=app.PATIENTLY)
    says("task-retrying", "attempt 2")
    task("task-running", app.hold, "a", until="running")
    run("run-completed", app.total, [1, 2], until="completed")
    run("run-failed", app.calls, "fails_until", "fixed", until="failed")
    run("run-timed-out", app.inbox, timeout=0.1, until="timed_out")
    run("run-cancelled", app.inbox).cancel()
    run("run-terminated", app.inbox).terminate("enough")
    run("run-sleeping", app.sleeper, 3600, until="TimerStarted")
    run("run-working", app.calls, "hold", "b", until="ActivityTaskStarted")
    run("run-parent", app.family, "run-child")
    run("run-stuck", app.buggy)
    continued = run("run-continued", app.inbox, 2)
    for name, payload in (("item", "first"), ("item", "unread"), ("go", None)):
        continued.signal(name, payload)
    wait_until(lambda: continued.history()[0]["continued"] and len(continued.history()) == 3)
    says("run-stuck", "stuck")
    fleet.starter("schedules", "pause", "rarely")
    fleet.starter("enqueue", "add", "--file", "-", "--id", "file", "--wait", input=b'{"a": 1}\n{"a": 2}')
    client.shutdown(count=1, id="shutdown-open", wait=False)
    worker.says("stopping (shutdown)")
    task("task-queued", app.add, 5)
    run("run-undecided", app.total, [7])
    Queue("plain", connection=raw).enqueue("operator.add", 1, 2, job_id="job-queued")
    worker.signal(signal.SIGSTOP, tree=True)
    return [*ids, "run-child", "shutdown-done", "shutdown-open", "job-queued"]


def documents(fleet, ids):
    """What `starter --json` says of a database that nobody is changing."""
    commands = [["runs"], ["tasks"], ["tasks", "--failed"], ["schedules"]]
    commands += [["history", id] for id in ids if id.startswith(("run-", "shutdown-"))]
    commands += [["result", id] for id in ids]
    found = {}
    for command in commands:
        fails = command[0] == "result" and command[1].endswith(("failed", "timed-out", "cancelled", "terminated"))
        found[" ".join(command)] = fleet.json(*command, status=int(fails))
    return found


@contextlib.contextmanager
def private_fleet(commit):
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        server = servers.Redis(Path(folder) / "redis")
        stack.callback(server.kill)
        fleet = stack.enter_context(contextlib.closing(Fleet(Path(folder), server.url)))
        fleet.env |= install.environment(commit)
        yield fleet, server.raw


def without_folders(text, commit):
    """Tracebacks name the folders of whoever records, also where RQ's format compresses them."""

    def compressed(found):
        trace = without_folders(zlib.decompress(base64.b64decode(found[1])).decode(), commit)
        return f'"exc_string": "{base64.b64encode(zlib.compress(trace.encode())).decode()}"'

    for path in (install.installed(commit), ROOT, sys.base_prefix):
        text = text.replace(f"{path}/", "")
    return re.sub(r'"exc_string": "([^"]+)"', compressed, text)


def record(commit):
    with private_fleet(commit) as (fleet, raw):
        ids = fill(fleet, raw)
        fixtures = {"redis": snapshot.take(raw), "documents": documents(fleet, ids)}
    with private_fleet(commit) as (fleet, _):
        fixtures["surface"] = {"names": surface.names(), "flags": surface.flags(), "json": surface.json_keys(fleet)}
    for name, content in fixtures.items():
        text = without_folders(json.dumps(content, indent=1), commit)
        (Path(__file__).parent / commit / f"{name}.json").write_text(text + "\n")


if __name__ == "__main__":
    if app.RELEASE == "today":
        again = [sys.executable, "-P", "-m", "tests.releases.record", sys.argv[1]]
        sys.exit(subprocess.run(again, env={**os.environ, **install.environment(sys.argv[1])}).returncode)
    record(sys.argv[1])
