"""A Redis database as JSON, which any server can load and a reviewer can read.

Bytes are written as Latin-1. Loading starts each key's time to live afresh, and moves the timers on likewise.
"""

TIMERS = "rq:clockout:timers"


def text(value):
    if isinstance(value, dict):
        return {text(key): text(item) for key, item in sorted(value.items())}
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
        "hash": raw.hgetall,
        "list": lambda key: raw.lrange(key, 0, -1),
        "set": lambda key: sorted(raw.smembers(key)),
        "zset": lambda key: dict(raw.zrange(key, 0, -1, withscores=True)),
        "stream": raw.xrange,
    }
    keys = {}
    for key in sorted(raw.scan_iter()):
        if (kind := raw.type(key).decode()) != "none":
            keys[text(key)] = {"type": kind, "ttl": raw.pttl(key), "value": text(read[kind](key))}
    return {"taken": now(raw), "keys": keys}


def load(raw, snapshot):
    since = now(raw) - snapshot["taken"]
    for key, stored in snapshot["keys"].items():
        value = binary(stored["value"])
        match stored["type"]:
            case "string":
                raw.set(key, value)
            case "hash":
                raw.hset(key, mapping=value)
            case "list":
                raw.rpush(key, *value)
            case "set":
                raw.sadd(key, *value)
            case "zset":
                raw.zadd(key, {name: float(score) + (since if key == TIMERS else 0) for name, score in value.items()})
            case "stream":
                for id, entry in value:
                    raw.xadd(key, entry, id)
        if stored["ttl"] > 0:
            raw.pexpire(key, stored["ttl"])
