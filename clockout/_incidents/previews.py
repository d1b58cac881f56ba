"""What a preview counted, kept until somebody confirms it. It is in Redis, so that any console process can go on."""

import hashlib
import itertools
import json
import zlib
from typing import Any

from clockout._core.errors import Refused
from clockout._redis.scripts.script import WhenFull, script
from clockout._redis.store import Store
from clockout._vault import packing

_KEPT_MINUTES = 30
_PART = 2**18


class Changed(Refused):
    """An action would no longer do what its preview showed, so nothing was changed."""


# A purge is how a full Redis is relieved, so its preview must work there.
@script("store_preview.lua", WhenFull.RUN)
def _store(*, digest: str, number: int, part: bytes, seconds: int) -> None:
    """Store one part of a preview."""


@script("forget_preview.lua", WhenFull.RUN)
def _forget(*, digest: str) -> None:
    """Free a preview that has been acted on."""


def time_now(store: Store) -> int:
    """Redis's time, in microseconds as a task's record has it."""
    return round(store.clock() * 1e6)


def save(store: Store, subject: str, counted_at: int, content: Any) -> str:
    """Returns its id. The `subject` says what was previewed. Previews of the same tasks share one copy."""
    data = store.keyring.seal(zlib.compress(json.dumps(content).encode(), 1))  # Its filters may quote values.
    digest = _digest(subject, data)
    for number, start in enumerate(range(0, len(data), _PART)):
        _store(store, digest=digest, number=number, part=data[start : start + _PART], seconds=60 * _KEPT_MINUTES)
    return f"{digest}@{counted_at}"


def load(store: Store, subject: str, id: str) -> tuple[int, Any]:
    """The time and the content that `save` was given."""
    digest, _, counted_at = id.partition("@")
    key = f"{store.keys.once}preview:{digest}"
    parts = (store.call("HGET", key, number) for number in itertools.count()) if id.isascii() else ()
    data = b"".join(itertools.takewhile(bool, parts))
    if not (data and counted_at.isdecimal()) or digest != _digest(subject, data):
        why = f"has been used, is over {_KEPT_MINUTES} minutes old, or is of another action"
        raise Refused(f"that preview {why}, so nothing was changed; look again")
    return int(counted_at), json.loads(zlib.decompress(packing.unpacked(store, data)))


def forget(store: Store, id: str) -> None:
    _forget(store, digest=id.partition("@")[0])


def _digest(subject: str, data: bytes) -> str:
    return hashlib.sha256(subject.encode() + b"\0" + data).hexdigest()[:32]
