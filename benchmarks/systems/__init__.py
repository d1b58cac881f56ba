"""One module for each system under test, each with the same few names.

`worker(slots)` is the command that runs it. `enqueue()` stores one no-op task, `enqueue_many(n)` stores many as fast as
the system can, and `round_trip()` waits for a result. A workflow engine has `workflows(n)`, which runs n at once.
"""

import os
import struct
import time

URL = os.environ.get("BENCH_URL", "")
_stamps = os.open(os.environ.get("BENCH_STAMPS", os.devnull), os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def stamp() -> int:
    """The whole body of the no-op task: rates come from these times, taken inside the tasks."""
    os.write(_stamps, struct.pack("d", time.monotonic()))
    return 1
