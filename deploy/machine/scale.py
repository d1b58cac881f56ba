#!/usr/bin/env python3
"""Start workers on this machine until it has CLOCKOUT_WORKERS of them. It stops none: a retired worker exits.

    starter autoscale ... --scale 'scale.py FOLDER worker --app tasks'

FOLDER gets the workers' log, and a file for each worker that is locked while it lives. So one that is still starting is
counted, and a repeat starts no more. It needs `starter` on PATH, and CLOCKOUT_URL.
"""

import contextlib
import fcntl
import json
import os
import secrets
import socket
import subprocess
import sys
import time
from pathlib import Path

# The shell keeps the lock, as its stdin, so that no subprocess of a task can inherit it and outlive the worker.
HOLDING_THE_LOCK = ["sh", "-c", '"$@" </dev/null; exit', "sh"]
WATCH_SECONDS = 2


def alive(folder):
    names = set()
    for path in folder.glob("*.worker"):
        with path.open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                names.add(path.stem)
            else:
                path.unlink()
    return names


def draining():
    fleet = json.loads(subprocess.check_output(["starter", "workers", "--json"]))
    return {worker["name"] for worker in fleet if worker["state"] == "draining"}


def start(folder, command):
    name = f"{socket.gethostname()}-{secrets.token_hex(4)}"
    with (folder / f"{name}.worker").open("w") as lock, (folder / "log").open("a") as log:
        fcntl.flock(lock, fcntl.LOCK_EX)
        words = [*HOLDING_THE_LOCK, *command, "--name", name]
        return subprocess.Popen(words, stdin=lock, stdout=log, stderr=log, start_new_session=True)


def scale(folder, command, wanted):
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "scaling").open("w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        leaving = draining()
        started = [start(folder, command) for _ in range(wanted - len(alive(folder) - leaving))]
    until = time.monotonic() + WATCH_SECONDS
    for worker in started:
        with contextlib.suppress(subprocess.TimeoutExpired):
            if status := worker.wait(until - time.monotonic()):
                sys.exit(f"a new worker exited with {status}; see {folder / 'log'}")


if __name__ == "__main__":
    if len(sys.argv) < 3 or not os.environ.get("CLOCKOUT_WORKERS", "").isdecimal():
        sys.exit("usage: CLOCKOUT_WORKERS=N scale.py FOLDER worker [FLAG...]")
    try:
        scale(Path(sys.argv[1]), sys.argv[2:], int(os.environ["CLOCKOUT_WORKERS"]))
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
    except OSError as error:
        sys.exit(str(error))
