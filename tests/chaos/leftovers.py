"""What a chaos run leaves in Redis once its retention has passed."""

import re

from tests.chaos.app import RETENTION
from tests.chaos.stores import STEP_BACK

PERMANENT = {"rq:clockout:format", "rq:clockout:decider-lists", "rq:clockout:lists"}
PERMANENT |= {"rq:clockout:clock", "rq:clockout:clock:ahead", "rq:clockout:sealed", "rq:clockout:naming"}
PERMANENT |= {"rq:clockout:schedules", "rq:clockout:schedules:tick"}
INDEXES = ("rq:clockout:runs:", "rq:clockout:timers:")
REQUEST = re.compile(r"\b(shutdown|restart|autoscale)-[0-9a-f]{10}$")
UPDATE_OUTCOME = re.compile(r"^rq:results:\w+:(~|u\d+-\d/add$)")
KEPT_LONGER = (
    "autoscaler:",
    "bell:",
    "decisions:clockout.worker.",
    "deploy:",
    "fleet",
    "last-requests",
    "log",
    "lost:",
    "map-items:",  # Of a decider that died before its commit.
    "stats:",
    "once:",
    "outbox:",
    "request:",
    "restarts",
    "scalings",
    "types:",
    "waking:",
    "worker:",
)


def _was_about_to_expire(store, expiry):
    """Redis expires keys by its own clock, and may take minutes to find one that is due. So a key stays longer if it
    was about to go, or came due at any time since the step before, when that clock was set back.
    """
    starts = [store.began, *(then - STEP_BACK for then in store.clock_before_steps)]
    stretches = zip(starts, store.clock_before_steps, strict=False)
    return any(start <= expiry <= end + RETENTION + 2 for start, end in stretches)


def leftovers(store):
    """Keys that are neither permanent, nor kept by design for longer than the run."""
    server, found = store.primary(), []
    for name in server.key_names():
        key = "rq" + name.removeprefix(store.prefix)
        if key.startswith(INDEXES):
            found += [
                f"{it} in {key}" for it in map(bytes.decode, server.raw.zrange(name, 0, -1)) if not REQUEST.search(it)
            ]
        elif key.startswith("rq:clockout:kept:"):
            entries = server.raw.zrange(name, 0, -1, withscores=True)
            found += [f"{id.decode()} in {key}" for id, expiry in entries if not _was_about_to_expire(store, expiry)]
        elif key == "rq:clockout:timer-queues":
            queues = [it.decode() for it in server.raw.zrange(name, 0, -1)]
            found += [
                f"{it} in {key}" for it in queues if not server.raw.exists(f"{store.prefix}:clockout:timers:{it}")
            ]
        elif key not in PERMANENT:
            by_design = key.removeprefix("rq:clockout:").startswith(KEPT_LONGER) or REQUEST.search(key)
            by_design = by_design or UPDATE_OUTCOME.match(key)
            expiry = server.raw.expiretime(name)
            if expiry == -1 or not (by_design or _was_about_to_expire(store, expiry) or expiry == -2):
                found.append(key)
    held = set(_of_values_that_are_held(store))
    return [it for it in found if it not in held]


def _of_values_that_are_held(store):
    """They go when their holder does, which is judged by itself."""
    raw, ours = store.primary().raw, f"{store.prefix}:clockout:"
    for name in raw.scan_iter(f"{ours}values-of:*", count=1000):
        if raw.exists(holder := name.decode().removeprefix(f"{ours}values-of:")):
            yield from (f"rq:clockout:values-of:{holder}", f"{holder} in rq:clockout:timers:holder")
            yield from (f"rq:clockout:value:{id.decode()}" for id in raw.smembers(name))
