"""The last chunks of a task or a run, for somebody who looks at it. It does not wait for more."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from clockout._core.limits import LARGE
from clockout._core.text import in_bytes
from clockout._redis.fields import Run
from clockout._redis.store import Store
from clockout._results import reading
from clockout._tasks import listing
from clockout._tasks.record import Wants
from clockout._values import envelopes
from clockout._values.encoding import loads
from clockout._values.notes import json_form
from clockout._vault import packing

_MOST_CHUNKS = 500
_MOST_PASSAGES = 30
_MOST_BYTES = 100_000
_PAGE = 100


class Part(NamedTuple):
    """One chunk; or texts that follow each other, joined."""

    value: Any
    # Whether the value only says that the chunk is large or sealed.
    is_withheld: bool = False


_SEALED = Part("Sealed: this console has no key for it.", True)


@dataclass
class Passage:
    """What one attempt has emitted."""

    # In a run's stream, the task that emitted it; and that task's name, while it is stored.
    task_id: str | None
    attempt: int
    task_name: str | None = None
    # Whether a later attempt has begun again.
    is_replaced: bool = False
    parts: list[Part] = field(default_factory=list)

    def add(self, part: Part) -> None:
        last = self.parts[-1] if self.parts else None
        if last == part == _SEALED:
            return
        if last and all(isinstance(it.value, str) and not it.is_withheld for it in (last, part)):
            self.parts[-1] = Part(last.value + part.value)
        else:
            self.parts.append(part)


class Latest(NamedTuple):
    passages: list[Passage]
    # Whether the stream has had chunks before these.
    has_earlier: bool = False
    # For a task of a run, whose stream has its chunks.
    run_id: str | None = None


def read(store: Store, id: str) -> Latest:
    place, _, task = reading.locate(store, id, None, Wants())
    run_id = task.run_id if task else None
    if task and not run_id:
        stream = store.keys.task_stream + id
    else:
        first_key = store.call("HGET", store.keys.run + (run_id or place), Run.first_key) or b""
        stream = store.keys.run_stream + first_key.decode()
    entries = [*_newest_first(store, stream)]
    passages: dict[tuple[str | None, int], Passage] = {}
    for _, (*_, value, _, attempt, _, task_id) in reversed(entries):
        key = task_id.decode() or None, int(attempt)
        if not run_id or key[0] == id:
            passages.setdefault(key, Passage(*key)).add(_part(store, value))
    has_earlier = len(passages) > _MOST_PASSAGES or (bool(entries) and not entries[-1][0].endswith(b"-1"))
    last_attempts = dict(sorted(passages, key=lambda it: it[1]))
    passages = dict([*passages.items()][-_MOST_PASSAGES:])
    names = {it.id: it.name for it in listing.stored_tasks(store, [it for it, _ in passages if it])}
    for (task_id, attempt), passage in passages.items():
        passage.task_name, passage.is_replaced = names.get(task_id or ""), attempt < last_attempts[task_id]
    return Latest([*passages.values()], has_earlier, run_id)


def _part(store: Store, stored: bytes) -> Part:
    if len(stored) > LARGE:
        return Part(f"A large chunk of {in_bytes(len(stored))}.", True)
    value = packing.shown(store, loads(stored), 0)
    return _SEALED if envelopes.token_in(value) else Part(json_form(value))


def _newest_first(store: Store, stream: str) -> Iterator[Any]:
    """A chunk may be large, so it asks for few at first."""
    before, count, size = b"+", 0, 0
    while page := store.call("XREVRANGE", stream, before, "-", "COUNT", min(count + 2, _PAGE)):
        before = b"(" + page[-1][0]
        for entry in page:
            if len(entry[1]) > 2:  # Any other says that the work has ended.
                yield entry
                count, size = count + 1, size + min(len(entry[1][3]), LARGE)
            if count == _MOST_CHUNKS or size >= _MOST_BYTES:
                return
