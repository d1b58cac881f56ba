"""The tests' forked workers must be hard to tell from those that users start."""

import json
import os

import pytest

SOURCE = """
import json, os, random, signal, sys

def stream(it):
    return [it.fileno(), it.encoding, it.errors, it.seekable(), it.line_buffering, type(it.buffer).__name__]

alike = {
    "arguments": [sys.argv, sys.orig_argv, sys.modules["__main__"].__spec__.name],
    "places": [os.getcwd(), sys.path],
    "environment": dict(os.environ),
    "streams": [stream(it) for it in (sys.stdin, sys.stdout, sys.stderr)],
    "descriptors": sorted(os.listdir("/proc/self/fd")),
    "signals": [str(signal.getsignal(it)) for it in (signal.SIGINT, signal.SIGPIPE, signal.SIGCHLD)],
    "leads": os.getsid(0) == os.getpid(),
}
with open("seen", "w") as file:
    json.dump({"alike": alike, "parent": os.getppid(), "random": random.random(), "hash": hash("a")}, file)
os._exit(7)
"""


@pytest.fixture
def look(make_fleet):
    fleet = make_fleet("redis://127.0.0.1:1/0")

    def look(*, fresh=False, **env):
        fleet.fresh = fresh
        fleet.launch(name="w", app=fleet.write("probe", SOURCE), env=env).exits(7)
        return json.loads((fleet.folder / "seen").read_text())

    return look


def test_a_fork_finds_what_a_new_interpreter_finds(look):
    fork, fresh = look(CLOCKOUT_BUILD="b"), look(CLOCKOUT_BUILD="b", fresh=True)
    assert fork["parent"] != fresh["parent"] == os.getpid()
    assert fork["alike"] == fresh["alike"]


def test_forks_do_not_share_their_luck(look):
    first, second, third = look(), look(), look()
    assert first["random"] != third["random"]
    assert first["hash"] != second["hash"] or "PYTHONHASHSEED" in os.environ


def test_a_variable_that_an_import_may_read_gets_a_new_interpreter(look):
    assert look(RQ_KEY_PREFIX="other")["parent"] == os.getpid()
