"""Real `worker` and `starter` processes around one Redis, and the ledger that their tasks write."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import textwrap
import urllib.error
import urllib.request
from pathlib import Path

from clockout import Client
from tests.support import forks
from tests.support.servers import wait_until

ROOT = Path(__file__).parents[2]


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def children_of(pid):
    found = []
    with contextlib.suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            found += map(int, (task / "children").read_text().split())
    return found


def get(port, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://127.0.0.1:{port}{path}", timeout=10) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()


class Process:
    def __init__(self, name, command, folder, env, popen=subprocess.Popen):
        self.name = name
        self._log = folder / f"{name}-{os.urandom(3).hex()}.log"
        with self._log.open("w") as output:
            self.popen = popen(
                command,
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.pid = self.popen.pid

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    @property
    def running(self):
        return self.popen.poll() is None

    def says(self, text, times=1):
        wait_until(lambda: not self.running or self.log.count(text) >= times, what=f"{self.name} to say {text!r}")
        assert self.log.count(text) >= times, self.log
        return self

    def signal(self, number, *, tree=False):
        for pid in [self.pid, *(children_of(self.pid) if tree else ())]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def term(self):
        self.signal(signal.SIGTERM)
        return self

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def exits(self, status=0):
        assert self.popen.wait(60) == status, self.log
        return self


class Fleet:
    """While `fresh` is set, each command is a new interpreter. Otherwise most are forks, which cost far less."""

    def __init__(self, folder, url):
        self.folder = folder
        self.url = url
        self.client = Client(url)
        self._store = None
        self.processes = []
        inherited = {key: value for key, value in os.environ.items() if not key.startswith(("CLOCKOUT_", "RQ_"))}
        self.env = {
            **inherited,
            "CLOCKOUT_URL": url,
            "TEST_FOLDER": str(folder),
            "PYTHONPATH": str(ROOT),
            "COLUMNS": "80",
        }
        self.fresh = True
        self._usual_env = dict(self.env)

    @property
    def store(self):
        from clockout._redis.store import Store  # tests/releases imports this file under releases that lack it.

        self._store = self._store or Store(self.url)
        return self._store

    def _popen(self, command, **options):
        return subprocess.Popen(command, **options) if self.fresh else forks.popen(command, self._usual_env, **options)

    def spawn(self, name, *command, env=()):
        """Start any command, never as a fork."""
        return self._start(name, command, env, subprocess.Popen)

    def _start(self, name, command, env, popen):
        self.processes.append(Process(name, [*map(str, command)], self.folder, {**self.env, **dict(env)}, popen))
        return self.processes[-1]

    def launch(self, *flags, name=None, app="tests.support.app", env=(), under=(), popen=None):
        """Start a worker without waiting for it."""
        name = name or f"w{len(self.processes) + 1}"
        named = ["--name", name, *(["--app", app] if app else [])]
        command = [*under, sys.executable, "-m", "clockout_worker", *named, *flags]
        return self._start(name, command, env, popen or self._popen)

    def worker(self, *flags, **options):
        return self.launch(*flags, **options).says("ready on")

    def workers(self, count, *flags, **options):
        return [worker.says("ready on") for worker in [self.launch(*flags, **options) for _ in range(count)]]

    def starter(self, *arguments, status=0, input=b"", env=()):
        command = [sys.executable, "-m", "clockout_starter", *map(str, arguments)]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with self._popen(command, cwd=self.folder, env={**self.env, **dict(env)}, **pipes) as process:
            try:
                stdout, stderr = process.communicate(input, timeout=90)
            finally:
                process.kill()
        done = subprocess.CompletedProcess(command, process.returncode, stdout.decode(), stderr.decode())
        assert done.returncode == status, done.stdout + done.stderr
        assert "clockout_starter/" not in done.stderr, "a traceback of ours"
        return done

    def json(self, *arguments, **options):
        return json.loads(self.starter(*arguments, "--json", **options).stdout)

    def background(self, *arguments, env=(), command="starter"):
        return self._start(command, [sys.executable, "-m", f"clockout_{command}", *arguments], env, self._popen)

    def background_on(self, terminal, *arguments):
        """A `starter` that reads its answers from this end of a pseudo-terminal."""

        def popen(command, **options):
            return subprocess.Popen(command, **options | {"stdin": terminal})

        return self._start("starter", [sys.executable, "-m", "clockout_starter", *arguments], (), popen)

    def write(self, name, source):
        """Write a module where the workers can import it, and return its name."""
        (self.folder / f"{name}.py").write_text(textwrap.dedent(source))
        return name

    def states(self):
        from clockout._fleet import overview

        return {worker.name: worker.state for worker in overview.workers(self.store)}

    def note(self, id):
        """What holds a task or run up."""
        return self.client._service.inspect.read(id).note or ""

    def entries(self):
        ledger = self.folder / "ledger"
        return [json.loads(line) for line in ledger.read_text().split("\n")[:-1]] if ledger.exists() else []

    def events(self, prefix=""):
        return [entry["event"] for entry in self.entries() if entry["event"].startswith(prefix)]

    def sees(self, event, times=1):
        """Wait for an event, and return its last entry."""
        wait_until(lambda: self.events().count(event) >= times, what=f"{times} of {event!r} in the ledger")
        return [entry for entry in self.entries() if entry["event"] == event][times - 1]

    def open(self, *gates):
        for gate in gates:
            (self.folder / f"gate-{gate}").touch()

    def close(self):
        children = [child for process in self.processes if process.running for child in children_of(process.pid)]
        for process in self.processes:
            process.kill()
            print(f"--- {process.name}\n{process.log[-4000:]}")
        try:
            wait_until(lambda: not any(map(is_alive, children)), what="children to die with their supervisors")
        finally:
            for child in filter(is_alive, children):
                os.kill(child, signal.SIGKILL)
        self.client.close()
        if self._store:
            self._store.close()
