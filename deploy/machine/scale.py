#!/usr/bin/env python3
"""Start CLOCKOUT_CHANGE workers here, up to CLOCKOUT_WORKERS in all. It stops none: a retired worker exits.

    starter autoscale ... --scale 'scale.py FOLDER worker --app tasks'

FOLDER gets the workers' log, and a file for each worker that is locked while it lives. So one that is still starting
counts towards the total.
"""

import contextlib
import fcntl
import os
import subprocess
import sys
import time
import uuid
from pathlib import Path

# The shell keeps the lock, as its stdin, so that no subprocess of a task can inherit it and outlive the worker.
HOLDING_THE_LOCK = ["sh", "-c", '"$@" </dev/null; exit', "sh"]
WATCH_SECONDS = 2


def count_alive(folder):
    count = 0
    for path in folder.glob("*.worker"):
        with path.open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                count += 1
            else:
                path.unlink()
    return count


def start(folder, command):
    with (folder / f"{uuid.uuid4()}.worker").open("w") as lock, (folder / "log").open("a") as log:
        fcntl.flock(lock, fcntl.LOCK_EX)
        words = [*HOLDING_THE_LOCK, *command]
        return subprocess.Popen(words, stdin=lock, stdout=log, stderr=log, start_new_session=True)


def scale(folder, command, total, change):
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "scaling").open("w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        alive = count_alive(folder)
        started = [start(folder, command) for _ in range(min(change, total - alive))]
    until = time.monotonic() + WATCH_SECONDS
    for worker in started:
        with contextlib.suppress(subprocess.TimeoutExpired):
            if status := worker.wait(until - time.monotonic()):
                sys.exit(f"a new worker exited with {status}; see {folder / 'log'}")
    if "CLOCKOUT_CHANGE" in os.environ and len(started) < change:
        sys.exit(
            f"started {len(started)} of {change}, since the total is {total} and {folder} had {alive} already. "
            "If this lasts, see its log, that no other autoscaler has that folder, and that the workers do not --park"
        )


if __name__ == "__main__":
    total = os.environ.get("CLOCKOUT_WORKERS", "")
    change = os.environ.get("CLOCKOUT_CHANGE", total)
    if len(sys.argv) < 3 or not (total.isdecimal() and change.removeprefix("-").isdecimal()):
        sys.exit("usage: CLOCKOUT_WORKERS=N [CLOCKOUT_CHANGE=N] scale.py FOLDER worker [FLAG...]")
    try:
        scale(Path(sys.argv[1]), sys.argv[2:], int(total), int(change))
    except OSError as error:
        sys.exit(str(error))
