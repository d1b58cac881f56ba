"""`starter enqueue --file`: check every input, then enqueue them, in flat memory and with no duplicates."""

import contextlib
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any

from clockout._cli.shared import say
from clockout._core.callbacks import do_nothing
from clockout._core.errors import InvalidInput, RedisFull, RedisUnavailable
from clockout._core.limits import check_id
from clockout._core.text import counted, quoted
from clockout._define.definitions import Definition
from clockout._service.submit import Submit
from clockout_starter.input.task_file import records


def enqueue_file(submit: Submit, target: Definition, path: str, shared: Mapping[str, Any], id: str) -> tuple[int, int]:
    """The tasks are `<id>-1`, `<id>-2` and so on. Returns how many there are, and how many of them were new."""
    done = 0
    with tempfile.TemporaryFile() as spool:
        total = _check(target, path, shared, spool)
        check_id(f"{id}-{total}")
        spool.seek(0)
        try:
            with _progress("enqueueing", total) as show:

                def advance(count: int) -> None:
                    nonlocal done
                    show(done := count)

                payloads = (line.rstrip(b"\n") for line in spool)
                return total, submit.enqueue_batch(target, id, total, payloads, advance)
        except (KeyboardInterrupt, RedisUnavailable, RedisFull):
            say(f"stopped after {done:,} of {counted(total, 'task')}. To add the rest, run it again with --id {id}")
            raise


def _check(target: Definition, path: str, shared: Mapping[str, Any], spool: IO[bytes]) -> int:
    count, name = 0, "standard input" if path == "-" else path
    try:
        with _open(path) as source, _progress("checking", None) as show:
            for count, (line, value) in enumerate(records(source), 1):
                try:
                    if not isinstance(value, dict):
                        raise InvalidInput(f"expected a JSON object of arguments, not {quoted(value)}")
                    spool.write(target.prepare((), {**shared, **value}).data + b"\n")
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
        yield do_nothing
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress

    with Progress(doing, BarColumn(), MofNCompleteColumn(), console=Console(stderr=True), transient=True) as progress:
        bar = progress.add_task(doing, total=total)
        yield lambda done: progress.update(bar, completed=done)
