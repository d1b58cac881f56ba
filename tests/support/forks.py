"""Starting `worker` and `starter` by forking a template that has done their imports, which are most of their cost.

A fork is a real process with its own session, folder, environment and streams. Run as a script, this is the template.
"""

import atexit
import functools
import gc
import importlib
import io
import itertools
import json
import os
import runpy
import socket
import subprocess
import sys
import threading
import time

# A worker's template leaves out what a worker imports on demand, so that an import which comes too late still shows.
_IMPORTS = {
    "clockout_worker": ["clockout_worker.cli", "clockout_worker.starting"],
    "clockout_starter": [
        "clockout_starter.cli",
        "clockout._client.submit",
        "clockout._fleet.shutdown.asking",
        "jsonschema",
    ],
}
# Forks share their template's hash seed, so workers that start one after the other come from different ones.
_TURNS = {"clockout_worker": itertools.cycle([0, 1]), "clockout_starter": itertools.repeat(0)}
# The variables that no import reads. A process in which any other differs from the template's starts afresh.
_READ_LATER = ("CLOCKOUT_", "TEST_", "PYTEST_")
_LARGEST = 2**17


def popen(command, usual_env, **options):
    """Like `subprocess.Popen`, which it is for anything but one of our two commands in the usual environment."""
    is_ours = command[:2] == [sys.executable, "-m"] and command[2] in _IMPORTS
    is_usual = _at_start(options["env"]) == _at_start(usual_env)
    if is_ours and is_usual and len(json.dumps([command, options["env"]])) < _LARGEST / 2:
        return _Fork(_template(command[2], _at_start(usual_env), next(_TURNS[command[2]])), command, **options)
    return subprocess.Popen(command, **options)


def _at_start(env):
    return frozenset(item for item in env.items() if not item[0].startswith(_READ_LATER))


@functools.cache
def _template(module, env, _turn):
    """Starts one, and returns the function that asks it something."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        command = [sys.executable, "-P", __file__, module]
        process = subprocess.Popen(command, env=dict(env), stdin=theirs, start_new_session=True)
    atexit.register(lambda: (process.kill(), process.wait(), ours.close()))
    lock = threading.Lock()

    def ask(request, streams=()):
        with lock:
            socket.send_fds(ours, [json.dumps(request).encode()], streams)
            return json.loads(ours.recv(_LARGEST))

    return ask


class _Fork(subprocess.Popen):
    def __init__(self, ask, command, **options):
        self._ask = ask
        super().__init__(command, **options)

    def _execute_child(self, command, _program, _before, _close, _keep, cwd, env, _info, _flags, _shell, *rest):
        stdin, _, _, stdout, _, stderr = pipes = rest[:6]
        self.pid = self._ask([command, str(cwd), env], [stdin, stdout, stderr])
        self._close_pipe_fds(*pipes)

    def poll(self):
        if self.returncode is None and (status := self._ask(self.pid)) is not None:
            self.returncode = status
        return self.returncode

    def wait(self, timeout=None):
        began = time.monotonic()
        while self.poll() is None:
            if timeout is not None and time.monotonic() - began > timeout:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(0.01)
        return self.returncode


def _warm_up(module):
    gc.disable()
    asked_for = os.environ.get("WORKER_TEMPLATE_IMPORTS", "").split() if module == "clockout_worker" else []
    for name in (*_IMPORTS[module], *asked_for):
        importlib.import_module(name)
    sys.modules["pydantic"].TypeAdapter(int).json_schema()  # Its first use imports the rest of it.
    store = sys.modules["clockout._redis.store"]
    for script in [it for it in gc.get_objects() if type(it) is store.Script]:
        store._assemble(script, "rq", True, False)
    gc.freeze()
    gc.enable()


def _serve(module):
    """Answers a command with the pid of a fork that runs it, and a pid with its exit status."""
    line, statuses = socket.socket(fileno=os.dup(0)), {}
    while (received := socket.recv_fds(line, _LARGEST, 3))[0]:
        request, streams = json.loads(received[0]), received[1]
        if isinstance(request, int):
            if request not in statuses and (ended := os.waitpid(request, os.WNOHANG))[0]:
                statuses[request] = os.waitstatus_to_exitcode(ended[1])
            line.send(json.dumps(statuses.get(request)).encode())
        elif pid := os.fork():
            statuses.pop(pid, None)
            for stream in streams:
                os.close(stream)
        else:
            os.setsid()
            with line:
                line.send(b"%d" % os.getpid())
            _become(*request, streams)
            runpy.run_module(module, run_name="__main__", alter_sys=True)
            return


def _become(command, cwd, env, streams):
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        os.dup2(streams[number], number)
        os.close(streams[number])
        old = getattr(sys, name)
        binary = open(number, old.buffer.mode, 0 if number and old.write_through else -1, closefd=False)  # noqa: SIM115
        new = io.TextIOWrapper(binary, old.encoding, old.errors, "\n", old.line_buffering, old.write_through)
        vars(sys).update({name: new, f"__{name}__": new})
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.orig_argv, sys.argv = command, command[2:]
    sys.path.insert(0, os.getcwd())


if __name__ == "__main__":
    _warm_up(sys.argv[1])
    _serve(sys.argv[1])
