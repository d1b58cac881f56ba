"""An app whose tasks misbehave towards their process."""

import asyncio
import ctypes
import dataclasses
import os
import signal
import subprocess
import sys
import threading
import time
from typing import Any

from pydantic import BaseModel, model_serializer

from clockout import ActivityFailed, activity
from tests.support.app import app
from tests.support.fleet import is_alive
from tests.support.ledger import folder, is_open, note, wait_at

__all__ = ["app"]


@app.activity
def chatter(lines: int) -> None:
    for number in range(lines):
        print(f"line {number} {'x' * 1000}", flush=True)
    subprocess.run(["head", "-c", "200000", "/dev/zero"], stdout=2, check=True)
    print(file=sys.stderr)


@app.activity
def is_on_terminal() -> bool:
    return sys.stdout.isatty()


@app.activity
async def ends_the_loop(how: str) -> None:
    async def helper():
        if how == "stop":
            asyncio.get_running_loop().stop()
            await asyncio.sleep(0.01)
        raise {"exit": SystemExit(2), "interrupt": KeyboardInterrupt(), "stop": ValueError()}[how]

    await asyncio.gather(helper())


@app.activity
async def blocks_the_loop(key: str) -> int:
    note(f"begin {key}")
    wait_at(key)
    return os.getpid()


def _command(key, how):
    """It records the id of the process that would live on."""
    sleeper = f"sh -c 'echo $$ > {folder()}/pid-{key}; exec sleep 100'"
    ways = {
        "orphan": f"{sleeper} &",
        "system": f"{sleeper} &",
        "setsid": f"setsid {sleeper}; true",
        "orphan-group": f"timeout 100 {sleeper} &",
    }
    return ways.get(how, f"{sleeper} | cat")


def pid_of(key, within=None):
    path = (within or folder()) / f"pid-{key}"
    text = path.read_text() if path.exists() else ""
    return int(text) if text.endswith("\n") else None


@app.activity
def leaves_a_process(key: str, how: str, ending: str) -> bool:
    """Its second run says whether the process of the first is still there."""
    if pid := pid_of(key):
        return is_alive(pid)
    if how == "system":
        os.system(_command(key, how))
    else:
        shell = subprocess.Popen(_command(key, how), shell=True, start_new_session=how == "session")
    while not pid_of(key):
        time.sleep(0.01)
    note(f"begin {key}")
    if ending == "raise":
        raise ValueError
    if ending == "crash":
        os._exit(9)
    if ending == "wait":
        shell.wait()
    if ending == "sleep":
        activity.sleep(100)
    return True


@app.activity
async def leaves_a_process_async(key: str) -> bool:
    if pid := pid_of(key):
        return is_alive(pid)
    await (await asyncio.create_subprocess_shell(_command(key, "shell"))).wait()
    return True


@app.activity
def forks(ending: str) -> int:
    if (pid := os.fork()) == 0:
        if ending == "return":
            return -1
        raise SystemExit(7) if ending == "exit" else ValueError("in the fork")
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


@app.activity
async def forks_async(ending: str) -> int:
    return forks(ending)


@app.activity
async def forks_in_a_helper(ending: str) -> int:
    async def helper():
        return forks(ending)

    return await asyncio.create_task(helper())


class LooksInADict(Exception):
    def __getattr__(self, name):
        return {}[name]


class ExitsWhenShown(Exception):
    def __str__(self):
        sys.exit(1)


class RefusesEverything(Exception):
    def __getattribute__(self, name):
        raise RuntimeError(name)


class Uninitialised(ActivityFailed):
    def __init__(self):
        pass


@dataclasses.dataclass(frozen=True)
class FrozenAndFalse(Exception):
    def __bool__(self):
        return False


ODD_ERRORS = (LooksInADict, ExitsWhenShown, RefusesEverything, Uninitialised, FrozenAndFalse)


@app.activity
def raises(name: str) -> None:
    note(f"raise {name}")
    raise globals()[name]


class Endless(BaseModel):
    @model_serializer
    def hang(self) -> None:
        note("encoding")
        wait_at("never")


@app.activity
def endless_result() -> Endless:
    return Endless()


@app.activity
def allow_threads(allowed: bool) -> None:
    threading.stack_size(0 if allowed else 2**60)


@app.activity
def leaks_descriptors() -> None:
    note("leak")
    while True:
        os.open(os.devnull, os.O_RDONLY)


@app.activity
def deaf(key: str) -> Any:
    note(f"begin {key}")
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGURG])
    while not is_open(key):
        ctypes.CDLL(None).usleep(10_000)
