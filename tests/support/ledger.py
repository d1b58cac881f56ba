"""How code inside a worker talks to the test: it writes to a ledger, and waits at gates."""

import json
import os
import time
from pathlib import Path

from clockout import activity


def folder():
    return Path(os.environ["TEST_FOLDER"])


def note(event, **facts):
    entry = {"event": event, "pid": os.getpid(), "worker": activity.info().worker, "time": time.monotonic(), **facts}
    with (folder() / "ledger").open("a") as ledger:
        ledger.write(json.dumps(entry) + "\n")


def is_open(gate):
    return (folder() / f"gate-{gate}").exists()


def wait_at(gate, sleep=time.sleep):
    while not is_open(gate):
        sleep(0.01)
