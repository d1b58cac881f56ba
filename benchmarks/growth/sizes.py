"""Taking a measure at two sizes."""

import contextlib
import time
from collections.abc import Callable, Iterator

from benchmarks.rig import Row
from tests.support.fleet import Fleet, Process
from tests.support.servers import Redis


@contextlib.contextmanager
def working(fleet: Fleet, app: str, *flags: object) -> Iterator[Process]:
    worker = fleet.worker("-q", *flags, app=app)
    try:
        yield worker
    finally:
        worker.kill()


def redis_seconds(server: Redis) -> float:
    used = server.raw.info("cpu")
    return used["used_cpu_sys"] + used["used_cpu_user"]


def redis_share(server: Redis, seconds: float) -> float:
    before = redis_seconds(server)
    time.sleep(seconds)
    return (redis_seconds(server) - before) / seconds


def clear_slow_log(server: Redis, *, keep_from_micros: int = 1000) -> None:
    server.raw.config_set("slowlog-log-slower-than", keep_from_micros, "slowlog-max-len", 100_000)
    server.raw.slowlog_reset()


def logged_calls(server: Redis) -> list[float]:
    """How many milliseconds each call in the slow log took."""
    return [entry[2] / 1000 for entry in server.raw.execute_command("SLOWLOG", "GET", -1)]


def at_both_sizes(server: Redis, what: str, size: int, measure: Callable[[int], str]) -> Iterator[Row]:
    """`what` has a place for the size. The longest call is of any kind, from the set-up on."""
    for count in (size, 10 * size):
        server.raw.flushall()
        clear_slow_log(server, keep_from_micros=100)
        figure = measure(count)
        longest = max(logged_calls(server), default=0.1)
        yield what.format(f"{count:,}"), f"{figure}; the longest call {longest:.1f} ms"
