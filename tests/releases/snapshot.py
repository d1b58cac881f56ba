"""A Redis database as JSON, which any server can load and a reviewer can read.

Bytes are written as Latin-1. Loading starts each key's time to live afresh, and ends every lease. There are two ways to
keep a snapshot from going stale. `at_its_own_time` sets Redis's clock back to the snapshot. `load` is for format 1,
whose tests also need RQ's own code, which reads this machine's clock. It moves on each time that decides what happens
next. The names here are those that the releases stored, so they are not taken from today's code.
"""

import contextlib
import re

from tests.support.shifted_clock import RedisWithOwnClock

OURS = "rq:clockout:"
SECONDS, MILLIS, MICROS = 0.001, 1, 1000
HOUR = 3_600_000

# By how their keys begin: the sorted sets whose scores are times, with their units.
SCORES = {
    **dict.fromkeys(("rq:scheduled:", "rq:finished:", "rq:failed:", "rq:canceled:"), SECONDS),
    **{OURS + it: MILLIS for it in ("timers", "lane-timers", "leases", "pools", "gate:", "lost:", "fleet:deaths")},
    **{OURS + it: MILLIS for it in ("restarts", "queried:")},
    **{OURS + it: MICROS for it in ("lane:", "share:", "parked:", "updates:")},
}
# The hashes with fields that are times.
FIELDS = {
    "rq:job:": ("co_start_by", "co_latest", "co_open_until"),
    OURS + "run:": ("due", "closing"),
    OURS + "parking:": ("wanted_until", "kept_at"),
    OURS + "ask:": ("taken",),
    OURS + "worker:": ("until", "joined"),
    OURS + "autoscaler:": ("until",),
    OURS + "types:build:": ("serving until", "rules asserted"),
    OURS + "fleet": ("pulse", "outage", "alarm"),
}
# Times inside text. In an autoscaler's memory they are seconds.
IN_TEXT = {
    OURS + "hold:": r"^\d{13}",
    OURS + "starts:": r"^\d{13}",
    OURS + "lanes:": r"^\d{13}$",
    OURS + "history:": r'(?<="due":)\d{13}',
    OURS + "restarts": r'(?<="time":)\d{13}',
    OURS + "autoscaler:": r"(?<=[:\[,])\d{10}(?=\.)",
}


def text(value):
    if isinstance(value, dict):
        return {text(key): text(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [text(item) for item in value]
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def binary(value):
    if isinstance(value, dict):
        return {binary(key): binary(item) for key, item in value.items()}
    return [binary(item) for item in value] if isinstance(value, list) else value.encode("latin-1")


def now(raw):
    seconds, micros = raw.time()
    return seconds * 1000 + micros // 1000


def take(raw):
    read = {
        "string": raw.get,
        "hash": lambda key: dict(sorted(raw.hgetall(key).items())),
        "list": lambda key: raw.lrange(key, 0, -1),
        "set": lambda key: sorted(raw.smembers(key)),
        "zset": lambda key: dict(sorted(raw.zrange(key, 0, -1, withscores=True))),
        "stream": raw.xrange,  # An entry's fields keep their order, since a script reads the first by its place.
    }
    keys = {}
    for key in sorted(raw.scan_iter()):
        if (kind := raw.type(key).decode()) != "none" and (value := read[kind](key)) not in (None, {}, []):
            keys[text(key)] = {"type": kind, "ttl": raw.pttl(key), "value": text(value)}
    return {"taken": now(raw), "keys": keys}


def entry_for(key, table):
    return next((it for start, it in table.items() if key.startswith(start)), None)


def moved_text(value, pattern, shift):
    if isinstance(value, dict):
        return {moved_text(name, pattern, shift): moved_text(it, pattern, shift) for name, it in value.items()}
    if isinstance(value, list):
        return [moved_text(it, pattern, shift) for it in value]
    return re.sub(pattern, lambda it: str(int(it[0]) + (shift if len(it[0]) == 13 else shift // 1000)), value)


def moved(key, stored, shift):
    """A key's name and value, `shift` milliseconds later."""
    value = stored["value"]
    if step := re.fullmatch(rf"({OURS}stats:\d+:)(\d+)", key):
        return f"{step[1]}{int(step[2]) + shift_of_statistics(shift) // 1000}", value
    if pattern := entry_for(key, IN_TEXT):
        value = moved_text(value, pattern, shift)
    if stored["type"] == "zset" and (unit := entry_for(key, SCORES)):
        value = {name: str(float(score) + round(shift * unit)) for name, score in value.items()}
    if stored["type"] == "hash" and (fields := entry_for(key, FIELDS)):
        value = value | {it: str(int(value[it]) + shift) for it in fields if value.get(it, "0") != "0"}
    return key, value


def shift_of_statistics(shift):
    """Whole hours, so that each step still begins where one should, and lies in the same longer step."""
    return shift // HOUR * HOUR


def with_leases_ended(key, stored, value, time):
    if key in (OURS + "leases", OURS + "pools"):
        return {name: str(min(float(end), time)) for name, end in value.items()}
    if stored["type"] == "hash":
        return value | {it: str(min(int(value[it]), time)) for it in ("until", "serving until") if it in value}
    return value


def load(raw, snapshot, age=0):
    """Load it as if it had been taken `age` seconds ago. Returns by how many milliseconds its times have moved."""
    shift = (now(raw) - snapshot["taken"]) // 1000 * 1000 - 1000 * age  # RQ's registries have whole seconds.
    load_moved(raw, snapshot, shift)
    return shift


@contextlib.contextmanager
def at_its_own_time(snapshot, folder):
    """A new Redis that holds the snapshot, and whose clock goes on from the moment at which that was taken."""
    server = RedisWithOwnClock(folder)
    try:
        server.step_clock((snapshot["taken"] - now(server.raw)) / 1000)
        load_moved(server.raw, snapshot, 0)
        yield server
    finally:
        server.kill()


def load_moved(raw, snapshot, shift):
    pipeline = raw.pipeline(transaction=False)
    for name, stored in snapshot["keys"].items():
        key, value = moved(name, stored, shift)
        value = binary(with_leases_ended(key, stored, value, snapshot["taken"] + shift - 1))
        match stored["type"]:
            case "string":
                pipeline.set(key, value)
            case "hash":
                pipeline.hset(key, mapping=value)
            case "list":
                pipeline.rpush(key, *value)
            case "set":
                pipeline.sadd(key, *value)
            case "zset":
                pipeline.zadd(key, {member: float(score) for member, score in value.items()})
            case "stream":
                for id, entry in value:
                    pipeline.xadd(key, entry, id)
        if stored["ttl"] > 0:
            pipeline.pexpire(key, stored["ttl"])
    pipeline.execute()
