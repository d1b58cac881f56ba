"""Following the chunks of a task or a run. lua/lib/chunks.lua says how they are stored."""

import math
import re
import time
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any

from clockout._core.errors import InvalidInput, Refused, ResultTimeout, ValueLost
from clockout._core.limits import MAX_STREAM
from clockout._core.models import Chunk, RunInfo
from clockout._core.text import counted, in_bytes, quoted, span
from clockout._redis.fields import Run
from clockout._redis.store import Store
from clockout._redis.vocabulary import last_place
from clockout._results import reading, waiting
from clockout._results.waiting import Listen, Look, Steps
from clockout._tasks.record import Wants
from clockout._values.encoding import loads
from clockout._vault import packing


def check_chunk_id(after: object) -> None:
    if after is not None and not (isinstance(after, str) and re.fullmatch(r"[0-9]{1,15}-[0-9]{1,15}", after)):
        raise InvalidInput(f"after takes the id of a chunk, not {quoted(after)}")


def chunk_id(time: int, number: int) -> str:
    """Later ones sort later, as text too."""
    return f"{time:013}-{number:010}"


class Reader:
    """The chunks of one stream. Go through them once, with `for` or `async for`."""

    def __init__(
        self,
        store: Store,
        id: str,
        key: str | None,
        after: str | None,
        timeout: float | None,
        rebuild: Callable[[Any], Any],
    ) -> None:
        """`rebuild` makes a chunk's value from its plain data."""
        check_chunk_id(after)
        self._rebuild = rebuild
        self._store, self._id, self._key, self._timeout = waiting.for_wait(store, timeout), id, key, timeout
        self._until = time.monotonic() + (math.inf if timeout is None else timeout)
        self._cursor = after.encode() if after else b"0"
        # The number of the last chunk that this reader has had.
        self._number = int(after.partition("-")[2]) if after else None
        self._stream = self._place = ""
        self._is_open = self._will_hear = True
        self._must_look = False

    def __iter__(self) -> Iterator[Chunk]:
        while entries := waiting.follow(self._store, self._next_entries()):
            yield from map(self._chunk, entries)

    async def __aiter__(self) -> AsyncIterator[Chunk]:
        from clockout._results import async_wait

        while entries := await async_wait.follow(self._store, self._next_entries()):
            for entry in entries:
                yield self._chunk(entry)

    def _next_entries(self) -> Steps[list[Any]]:
        """Empty once the task or run has ended, and all its chunks have been read."""
        if not self._stream:
            yield self._find
        while True:
            if self._must_look:
                yield from self._look()
            # A stream gains an entry when its task or run ends. Until there is one, only the result stream would say.
            places = (
                (self._id, *[last_place(self._id, self._key or "")] * bool(self._key)) if self._cursor == b"0" else ()
            )
            streams = (self._stream, *(self._store.keys.results + place for place in places))
            left = max(self._until - time.monotonic(), 0)
            listen = Listen(self._place, streams, self._cursor, left, self._until)
            if self._is_open and left:
                reply = yield listen if self._will_hear else listen._replace(seconds=min(left, waiting.POLL))
            else:
                reply = yield partial(self._store.call, *listen._replace(streams=streams[:1]).at_once)
            entries = dict(reply or ()).get(self._stream.encode(), [])
            self._cursor = entries[-1][0] if entries else self._cursor
            chunks = [it for it in entries if len(it[1]) > 2]
            self._must_look = self._is_open and (not chunks or chunks[-1] is not entries[-1])
            if chunks or not (entries or self._is_open):
                return chunks
            if not (left or entries):
                yield from self._look()
                if self._is_open:
                    raise ResultTimeout(f"{self._id} has not ended after {span(self._timeout or 0)}")

    def _find(self) -> None:
        store = self._store
        self._place, found, task = reading.locate(store, self._id, self._key, Wants())
        if task and (task.is_rq_job or task.run_id):
            why = f"its chunks go to the stream of its run, {task.run_id}" if task.run_id else "it is a plain RQ job"
            raise Refused(f"task {self._id} has no stream: {why}")
        if isinstance(found, RunInfo):
            self._key = self._key or (store.call("HGET", store.keys.run + self._place, Run.first_key) or b"").decode()
        self._stream = store.keys.run_stream + self._key if self._key else store.keys.task_stream + self._id
        self._is_open, self._must_look = found.is_open, found.is_open and not self._key
        if self._number is not None:
            self._check_cursor(self._number)

    def _check_cursor(self, number: int) -> None:
        """It must be a chunk of this stream, or from before the oldest that is kept."""
        stream, at = self._stream, self._cursor
        same, oldest = self._store.batch([("XRANGE", stream, at, at), ("XRANGE", stream, "-", "+", "COUNT", 1)])
        if not (same or (oldest and number < int(oldest[0][0].partition(b"-")[2]))):
            raise InvalidInput(f"the stream of {self._id} has no chunk with the id {at.decode()}")

    def _look(self) -> Steps[None]:
        if self._key:
            found = yield partial(reading.read, self._store, self._id, self._key)
        else:
            found, self._will_hear = yield Look(self._id)
        self._is_open, self._must_look = found.is_open, False

    def _chunk(self, entry: Any) -> Chunk:
        (time, number), (*_, value, _, attempt, _, task_id) = map(int, entry[0].split(b"-")), entry[1]
        if self._number is not None and number > self._number + 1:
            missed = f"{counted(number - self._number - 1, 'chunk')} of {self._id} that this reader has not had"
            why = f"a stream keeps its newest {in_bytes(MAX_STREAM)}, or else Redis has lost writes"
            raise ValueLost(f"{missed} can no longer be had: {why}")
        self._number, plain = number, loads(packing.unpacked(self._store, value))
        return Chunk(chunk_id(time, number), self._rebuild(plain), int(attempt), task_id.decode() or None)
