"""Pin a release: write a snapshot of what it stores, what it reads there, and its public surface.

`python -m tests.releases.record 0.3.0` records the working tree. With a commit in place of the version, it records that
earlier release, with the release's own code. A second argument names another folder than the pin's own.
"""

import argparse
import base64
import contextlib
import getpass
import importlib
import io
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path
from unittest import mock

from rq import Queue

import clockout
from clockout_starter import cli
from tests.releases import app, install, snapshot, surface
from tests.support import servers
from tests.support.fleet import ROOT, Fleet
from tests.support.servers import wait_until

APP = "tests.releases.app"
# For the workers. A folder cannot be taken out of a traceback that is sealed, so it must not get in.
WITHOUT_FOLDERS = """
    from importlib.machinery import SourceFileLoader

    def get_code(loader, name, usual=SourceFileLoader.get_code):
        if name.startswith("tests."):
            return compile(loader.get_source(name), name.replace(".", "/") + ".py", "exec")
        return usual(loader, name)

    SourceFileLoader.get_code = get_code
"""


def fill(fleet, raw):
    """Leave tasks, runs, schedules and shutdown requests in every state.

    Returns the ids of the tasks and runs, and a worker that is still draining.
    """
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
    return [*ids, "run-child", "shutdown-done", "shutdown-open", "job-queued"], worker


def fill_for(commit, fleet, raw):
    if commit == install.FIRST:
        ids, worker = fill(fleet, raw)
        worker.signal(signal.SIGSTOP, tree=True)
        return ids
    from tests.releases.fill_shop import Filler  # The first release cannot import it.

    return Filler(fleet, raw).fill(fill)


def read(url, command):
    """A command's exit status and its document. It runs in this process, since there are so many."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        status = cli.command.main([*command.split(), "--json", "--url", url], standalone_mode=False)
    return status or 0, json.loads(printed.getvalue())


def documents(commit, url, ids):
    """What `starter --json` says of a database that nobody is changing."""
    commands = ["runs", "tasks", "tasks --failed", "schedules"]
    if commit != install.FIRST:
        commands = ["runs --limit 500", "tasks --limit 500", "tasks --failed", "schedules", "lists", "workers"]
        commands += [
            "runs --tag eu",
            "runs --status stuck",
            "tasks --status cancelled",
            "tasks --failed --group-by error",
        ]
        commands += ["stats --since 3h", "log --limit 500", "autoscale --history"]
        commands += [f"history run-{it} --earlier 1" for it in ("continued", "retrying", "reset", "reused")]
        commands += [f"show {id}" for id in ids]
    commands += [f"history {id}" for id in ids if id.startswith(("run-", "shutdown-", "restart-"))]
    commands += [f"result {id}" for id in ids]
    return {command: read(url, command)[1] for command in commands}


def layout(release):
    """The name of every key and field that the release declares, and what Redis knows it by."""
    package = "clockout._store" if release == install.SECOND else "clockout._redis"
    fields, keys = (importlib.import_module(f"{package}.{name}") for name in ("fields", "keys"))
    hashes = [it for it in vars(fields).values() if isinstance(it, type) and hasattr(it, "KEY")]
    return {
        "keys": {name: key for name, key in vars(keys.Keys("rq")).items() if name != "prefix"},
        "fields": {it.KEY: {name: field for name, field in vars(it).items() if name[0].islower()} for it in hashes},
    }


@contextlib.contextmanager
def private_fleet(commit):
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        server = servers.Redis(Path(folder) / "redis")
        stack.callback(server.kill)
        fleet = stack.enter_context(contextlib.closing(Fleet(Path(folder), server.url)))
        fleet.env |= install.environment(commit) if commit in install.RELEASES else {}
        yield fleet, server.raw


def without_folders(text):
    """Tracebacks name the folders of whoever records, also where RQ's format compresses them."""

    def compressed(found):
        trace = without_folders(zlib.decompress(base64.b64decode(found[1])).decode())
        return f'"exc_string": "{base64.b64encode(zlib.compress(trace.encode())).decode()}"'

    for path in (Path(clockout.__file__).parents[1], ROOT, sys.base_prefix):
        text = text.replace(f"{path}/", "")
    return re.sub(r'"exc_string": "([^"]+)"', compressed, text)


def anonymous(content):
    """As JSON, without the folders, the user and the host of whoever records."""
    text = without_folders(json.dumps(content, indent=1))
    for name, stand_in in ((getpass.getuser(), "ann"), (socket.gethostname(), "box")):
        text = re.sub(rf"(?<![\w+/-]){re.escape(name)}(?![\w+/=-])", stand_in, text)
    return text + "\n"


def stored_in_format_1(commit):
    with private_fleet(commit) as (fleet, raw):
        ids = fill_for(commit, fleet, raw)
        taken = snapshot.take(raw)
        assert str(fleet.folder) not in json.dumps(taken), "something has stored the fleet's folder"
    with private_fleet(commit) as (fleet, raw):
        snapshot.load_moved(raw, taken, 0)
        return {"redis": taken, "documents": documents(commit, fleet.url, ids)}


def stored_in_format_2(variables):
    from tests.releases.fill_studio import StudioFiller  # The earlier releases cannot import it.

    with mock.patch.dict(os.environ, variables):
        with private_fleet(install.THIRD) as (fleet, raw):
            fleet.write("sitecustomize", WITHOUT_FOLDERS)
            fleet.env |= {"PYTHONPATH": f"{fleet.folder}{os.pathsep}{ROOT}", **variables}
            ids = (filler := StudioFiller(fleet, raw)).fill(fill)
            taken = json.loads(anonymous(snapshot.take(raw)).replace(str(fleet.folder), "folder"))
        with tempfile.TemporaryDirectory() as folder, snapshot.at_its_own_time(taken, Path(folder)) as server:
            read_back = documents(install.THIRD, server.url, ids)
    assert without_folders(text := json.dumps(read_back)) == text, "something has stored the name of a folder"
    return {"redis": taken, "documents": read_back, "outbox": filler.outbox_as_sql}


def record(release, folder):
    if release in install.RELEASES:
        fixtures = stored_in_format_1(release)
    else:
        from tests.releases.studio import KEY

        sealed = stored_in_format_2({"CLOCKOUT_KEYS": KEY})
        fixtures = stored_in_format_2({}) | {f"sealed-{name}": it for name, it in sealed.items()}
    with private_fleet(release) as (fleet, _):
        fixtures["surface"] = {"names": surface.names(), "flags": surface.flags(), "json": surface.json_keys(fleet)}
    folder.mkdir(exist_ok=True)
    for name, content in fixtures.items():
        (folder / f"{name}.json").write_text(anonymous(content))
    if release != install.FIRST:
        (folder / "layout.json").write_text(json.dumps(layout(release), indent=1) + "\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", choices=install.PINNED)
    parser.add_argument("folder", type=Path, nargs="?")
    release, folder = vars(parser.parse_args()).values()
    if release in install.RELEASES and app.RELEASE == "today":
        again = [sys.executable, "-P", "-m", "tests.releases.record", *sys.argv[1:]]
        sys.exit(subprocess.run(again, env={**os.environ, **install.environment(release)}).returncode)
    if release == install.THIRD and clockout.__version__ != release:
        parser.error(f"the working tree is {clockout.__version__}, and no longer {release}")
    record(release, folder := folder or Path(__file__).parent / release)
    print(f"recorded {release} in {folder}")


if __name__ == "__main__":
    main()
