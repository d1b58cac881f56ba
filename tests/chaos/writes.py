"""What Redis wrote, read from its append-only files: the writes that it still has, and those that it forgot."""

import contextlib
import json
import mmap
import os
import re
import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import hiredis
import zstandard

from clockout._values.sealing import Keyring

# A large result is MessagePack: a list of one text, whose first line is its mark. The rest is padding.
_MARK = re.compile(rb"(?s)\x91\xdb.{4}([^\n]*)\n")
_LARGE = re.compile(rb"\$large:(\w+)")
_SEALED = re.compile(rb'\{"\$clockout":"\$sealed:[^"]+"\}')
_NEXT_COMMAND = re.compile(rb"(?:^|(?<=\r\n))\*\d+\r\n\$\d+\r\n[A-Za-z]+\r\n")
# How the names of the keys begin that the checker looks at.
_OUR_KEYS = ("task:", "running:", "history:", "value:", "gathered:", "stream:task:", "timers:due ", "fleet:deaths")


class Write(NamedTuple):
    """`stamp` tells it from a later write that says the same."""

    kind: str
    id: str
    value: object
    stamp: object = None


class Tail(NamedTuple):
    """A stretch of one append-only file. Redis forgot all of it that did not reach `heir`, the next primary."""

    file: Path
    start: int
    end: int
    heir: object = None


def keep_files(node):
    """Every append-only file that the node has had, the oldest first. They are linked, so a rewrite deletes none."""
    (kept := node.folder / "kept").mkdir(exist_ok=True)
    for path in node.folder.glob("appendonlydir/*.incr.aof"):
        with contextlib.suppress(FileExistsError, FileNotFoundError):
            os.link(path, kept / f"{int(path.name.split('.')[2]):06}")
    return sorted(kept.iterdir())


def files_with(word, store):
    """How many of Redis's files have this word in the clear."""
    files = [*(file for node in store.nodes for file in keep_files(node)), *(tail.file for tail in store.tails)]
    found = 0
    for file in {it for it in files if it.stat().st_size}:
        with _mapped(file) as data:
            found += data.find(word.encode()) >= 0
    return found


@contextlib.contextmanager
def _mapped(path):
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        yield data


def _commands(path, start=0, end=None):
    """`start` may be in the middle of a command, since it is a file's size at some moment."""
    end, reader = path.stat().st_size if end is None else end, hiredis.Reader()
    if start == end:
        return
    with _mapped(path) as data:
        first = _NEXT_COMMAND.search(data, start, end)
        for at in range(first.start() if first else end, end, 1 << 16):
            reader.feed(data[at : min(at + (1 << 16), end)])
            yield from iter(reader.gets, False)


def _pairs(words):
    return dict(zip(words[::2], words[1::2], strict=True))


class _Parser:
    """It turns Redis's commands into the writes that the checker looks at, and opens what is sealed."""

    def __init__(self, prefix, key):
        self._prefix, self._keyring = prefix, Keyring(key)
        self._keys = tuple(f"{prefix}:{it}".encode() for it in ("results:", *(f"clockout:{it}" for it in _OUR_KEYS)))
        # By the id of each large value.
        self._marks = {}

    def count(self, commands):
        wanted = (it for it in commands if len(it) > 2 and it[1].startswith(self._keys))
        return Counter(write for command in wanted for write in self._writes(*command))

    def with_mark(self, write):
        """A large result's pieces may be in another node's files, so this waits until all have been read."""
        if write.kind == "result" and (large := _LARGE.search(write.value)):
            return write._replace(value=b'"%b"' % self._marks[large[1].decode()][1])
        return write

    def _opened(self, data):
        return _SEALED.sub(lambda it: self._keyring.open(it[0]), data) if self._keyring.seals else data

    def _writes(self, name, key, *rest):
        name = name.upper()
        kind, _, id = key.decode().removeprefix(f"{self._prefix}:").removeprefix("clockout:").partition(":")
        if (name, kind) == (b"SET", "task") and len(lines := rest[0].split(b"\n")) == 5:
            yield Write("result", id, self._opened(lines[4]) if lines[0][:1] == b"c" else b"null", lines[0])
        elif name in (b"SET", b"MSETNX") and kind == "task":
            for task, record in _pairs([key, *rest]).items():
                yield Write("enqueue", task.decode().rpartition(":")[2], None, record[1:17])
                if tick := b"\ton_time\t" in record and re.search(rb'"scheduled_for":(\d+)', record):
                    yield Write("tick", "on-time", int(tick[1]), record[1:17])
        elif (name, kind) == (b"HSET", "running"):
            for task, entry in _pairs(rest).items():
                _, time, _, worker = entry.decode().split(" ", 3)
                yield Write("claim", task.decode(), sys.intern(worker), int(time) / 1e6)
        elif name in (b"LPUSH", b"RPUSH") and kind == "history":
            for text in rest:
                yield from _writes_of_event(id, json.loads(self._opened(text)))
        elif (name, kind) == (b"XADD", "results") and (b"key" in rest[4::2] or ":" in id):  # Of a run or an update.
            yield Write("result", id, self._opened(_pairs(rest[4:])[b"json"]) or b"null", rest[3])
        elif (name, kind, rest[0]) == (b"HSETNX", "value", b"0"):
            piece = self._keyring.open_piece(rest[1], f"{id}-0".encode()) if self._keyring.seals else rest[1]
            self._marks[id] = _MARK.search(zstandard.decompress(piece)[:200])
        elif (name, kind) == (b"APPEND", "gathered") and (mark := json.loads(self._opened(rest[0][:-1])).get("result")):
            yield Write("result", mark.split()[0], json.dumps(mark).encode())
        elif (name, kind) == (b"XADD", "stream"):
            yield Write("chunk", id.removeprefix("task:"), None, rest[0])
        elif (name, kind) == (b"ZADD", "timers"):
            yield Write("put off", rest[-1].decode(), None, rest[-2])
        elif (name, kind) == (b"ZADD", "fleet"):
            yield Write("death", json.loads(rest[1])[0], None, rest[0])


def _writes_of_event(run, event):
    kind = event["type"]
    if kind == "ActivityTaskCompleted" and isinstance(mark := event["result"], str):
        yield Write("result", mark.split()[0], json.dumps(mark).encode(), event["time"])
    elif kind == "MarkerRecorded" and run.startswith(("shutdown-", "autoscale-")) and type(event.get("value")) is list:
        yield from (Write("order", run, worker["name"], event["time"]) for worker in event["value"])
    yield Write(kind, run, json.dumps(event.get("payload")), (event["time"], event.get("seq")))


class Writes:
    """Some writes, sorted by what they say."""

    def __init__(self, writes=()):
        self.count = 0
        # The results of each task and run. A run's task goes by its key.
        self.results = defaultdict(list)
        # The tasks that were enqueued and the runs that were started.
        self.made = set()
        # How often each worker claimed each task, by (task id, worker's name).
        self.claims = Counter()
        # When each task under the rate was claimed, by Redis's clock.
        self.rate_starts = []
        # The payloads of each run's signals and accepted updates, in the order of its history.
        self.signals, self.updates = defaultdict(list), defaultdict(list)
        self.cancelled = set()
        self.runs_with_events = set()
        # The names of the workers that each shutdown request chose.
        self.orders = defaultdict(set)
        self.taken_for_dead = set()
        # The tick of each task of the schedule that was made at run time.
        self.ticks = []
        # How often each task was put off, as for a retry; and the tasks that emitted chunks.
        self.put_off, self.streamed = Counter(), set()
        for write in writes:
            self._add(*write)

    def _add(self, kind, id, value, stamp):
        self.count += 1
        if kind[0].isupper():
            self.runs_with_events.add(id)
        if kind == "result":
            self.results[id].append(json.loads(value))
        elif kind in ("enqueue", "WorkflowExecutionStarted"):
            self.made.add(id)
        elif kind == "claim":
            self.claims[id, value] += 1
            if id.startswith("l"):
                self.rate_starts.append(stamp)
        elif kind == "WorkflowExecutionSignaled":
            self.signals[id].append(json.loads(value))
        elif kind == "WorkflowExecutionUpdateAccepted":
            self.updates[id].append(json.loads(value))
        elif kind == "WorkflowExecutionCancelRequested":
            self.cancelled.add(id)
        elif kind == "order":
            self.orders[id].add(value)
        elif kind == "tick":
            self.ticks.append(value)
        elif kind == "put off":
            self.put_off[id] += 1
        elif kind == "chunk":
            self.streamed.add(id)
        elif kind == "death":
            self.taken_for_dead.add(id)


def read(store, key):
    """Returns the writes that Redis kept and those that it forgot. A write that was replicated counts once."""
    parser, written, forgotten = _Parser(store.prefix, key), Counter(), Counter()
    tails = [(it, parser.count(_commands(it.file, it.start, it.end))) for it in store.tails]
    for node in (*store.nodes, None):  # A tail with no heir was forgotten whole.
        of_node = parser.count(command for file in (keep_files(node) if node else ()) for command in _commands(file))
        for last in (last for tail, last in tails if tail.heir is node):
            for write, times in last.items():
                if times - of_node[write] > forgotten[write]:
                    forgotten[write] = times - of_node[write]
        # An outcome of a map has no stamp. If a primary's last one is sent again to its heir, which replicates it back,
        # the old primary has it twice. So the heir's files alone say how often it stands.
        for last in (last for tail, last in tails if tail.heir and node and tail.file.is_relative_to(node.folder)):
            of_node -= Counter({it: times for it, times in last.items() if (it.kind, it.stamp) == ("result", None)})
        written |= of_node
    written -= forgotten
    kept = list(written.elements())
    del written
    if len(store.nodes) > 1:  # A history is then spread over several nodes' files, and only its times give its order.
        kept.sort(key=lambda write: write.stamp[0] if write.kind[0].isupper() else 0)
    return Writes(map(parser.with_mark, kept)), Writes(map(parser.with_mark, forgotten.elements()))
