"""`starter enqueue --file`: check every input, then enqueue them, in flat memory and with no duplicates."""

import contextlib
import hashlib
import itertools
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any

from clockout._cli.shared import say
from clockout._core.errors import InvalidInput, RedisFull, RedisUnavailable
from clockout._core.limits import check_id
from clockout._core.text import counted, quoted
from clockout._service.target import Target
from clockout._store.redis.connection import Link
from clockout._store.tasks import queue as tasks
from clockout_starter.input.task_file import records


def enqueue_file(link: Link, target: Target, path: str, shared: Mapping[str, Any], id: str) -> tuple[int, int]:
    """The tasks are `<id>-1`, `<id>-2` and so on. Returns how many there are, and how many of them were new.

    Redis keeps a mark of how far the batch came and a digest of what it held, since ids alone would stop guarding
    against a repeat once the first tasks had run and expired.
    """
    spec = target.task_spec
    with tempfile.TemporaryFile() as spool:
        total = _check(target, spec, path, shared, spool)
        check_id(f"{id}-{total}")
        spool.seek(0)
        lines, digest = (line.rstrip(b"\n") for line in spool), hashlib.sha256()
        stored, _, stored_digest = tasks.batch_mark(link, id).partition(" ")
        done, new = int(stored or 0), 0
        for data in itertools.islice(lines, done):
            digest.update(data)
        if done and digest.hexdigest() != stored_digest:
            raise InvalidInput(f"--id {id} was used for {counted(done, 'task')} that this file does not begin with")
        try:
            with _progress("enqueueing", total) as show:
                for group in tasks.in_groups((f"{id}-{number}", data) for number, data in enumerate(lines, done + 1)):
                    digest.update(b"".join(data for _, data in group))
                    new += tasks.enqueue(link, spec, group, id, f"{done + len(group)} {digest.hexdigest()}")
                    show(done := done + len(group))
        except (KeyboardInterrupt, RedisUnavailable, RedisFull):
            say(f"stopped after {done:,} of {counted(total, 'task')}. To add the rest, run it again with --id {id}")
            raise
    return total, new


def _check(target: Target, spec: tasks.TaskSpec, path: str, shared: Mapping[str, Any], spool: IO[bytes]) -> int:
    count, name = 0, "standard input" if path == "-" else path
    try:
        with _open(path) as source, _progress("checking", None) as show:
            for count, (line, value) in enumerate(records(source), 1):
                try:
                    if not isinstance(value, dict):
                        raise InvalidInput(f"expected a JSON object of arguments, not {quoted(value)}")
                    spool.write(spec.data(target.input((), {**shared, **value})) + b"\n")
                except InvalidInput as error:
                    raise InvalidInput(f"line {line}: {error}") from None
                show(count)
    except OSError as error:
        raise InvalidInput(f"cannot read {name}: {error.strerror}") from None
    except InvalidInput as error:
        raise InvalidInput(f"{name}: {str(error).rstrip('.')}. Nothing was enqueued.") from None
    return count


def _open(path: str) -> contextlib.AbstractContextManager[IO[bytes]]:
    return contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb")


@contextlib.contextmanager
def _progress(doing: str, total: int | None) -> Iterator[Callable[[int], object]]:
    if not sys.stderr.isatty():
        yield bool
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress

    with Progress(doing, BarColumn(), MofNCompleteColumn(), console=Console(stderr=True), transient=True) as progress:
        bar = progress.add_task(doing, total=total)
        yield lambda done: progress.update(bar, completed=done)
