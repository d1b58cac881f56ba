"""Running the migrations that a fleet lacks, in order.

A migration goes in bounded steps, each of which is safe to repeat. Meanwhile the stored format is a mark that every
release refuses. So no process sees half a migration, and an interrupted migration can simply begin again.
"""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from clockout._core.errors import Refused
from clockout._core.models import Migration
from clockout._core.text import counted, first_few
from clockout._fleet import log
from clockout._migrations import to_format_2
from clockout._migrations.to_format_2 import Counts
from clockout._redis import formats
from clockout._redis.scripts.script import WhenFull, script
from clockout._redis.store import Store

# The migration to each format. It yields what each step has converted; or in a dry run, what the step would convert.
_MIGRATIONS: dict[int, Callable[[Store, bool], Iterator[Counts]]] = {2: to_format_2.steps}
_AUTOSCALER_LINGERS = 6.0


class Live(NamedTuple):
    """The processes of an earlier release that hold a lease."""

    workers: int
    some_names: list[str]
    autoscalers: int


@script("begin.lua", WhenFull.RUN, checks_format=False)
def _begin(*, expected: str, mark: str, dry_run: bool) -> Live | None:
    """Replace the `expected` format with the `mark`, unless something is live."""


@script("finish.lua", WhenFull.RUN, checks_format=False)
def _finish(*, mark: str, format: str) -> None:
    """Replace the `mark` with the format."""


def migrate(store: Store, *, dry_run: bool, on_progress: Callable[[Counts], object]) -> Migration:
    """The store must take any format. A dry run is not refused, and says what is in the way."""
    first, total, in_the_way = _stored_format(store), Counts(), None
    for target in range(first + 1, formats.FORMAT + 1):
        if live := _begin_unless_live(store, target, dry_run):
            in_the_way = _what_to_stop(live)
            if not dry_run:
                raise Refused(f"{in_the_way}. Nothing was changed")
        for counts in _MIGRATIONS[target](store, dry_run):
            on_progress(total := Counts(*map(sum, zip(total, counts, strict=True))))
        if not dry_run:
            _finish(store, mark=formats.unfinished(target), format=str(target))
    if first < formats.FORMAT and not dry_run:
        log.record(store, "migrate", f"from format {first} to {formats.FORMAT}")
    return Migration(first, formats.FORMAT, total.tasks, total.runs, in_the_way)


def _begin_unless_live(store: Store, target: int, dry_run: bool) -> Live | None:
    """An autoscaler's lease lasts a few seconds beyond an orderly stop, so this waits for the lease to end."""
    until = time.monotonic() + _AUTOSCALER_LINGERS
    while live := _begin(store, expected=str(target - 1), mark=formats.unfinished(target), dry_run=dry_run):
        if dry_run or live.workers or time.monotonic() > until:
            break
        time.sleep(0.1)
    return live


def _stored_format(store: Store) -> int:
    """The last format that the fleet had in full. In format 1, producers stored work without naming a format."""
    keys = store.keys
    stored = store.call("GET", keys.format)
    if stored is None:
        return 1 if store.call("EXISTS", keys.rq_queues, keys.decider_lists) else formats.FORMAT
    for target in _MIGRATIONS:
        if stored.decode(errors="replace") in (str(target - 1), formats.unfinished(target)):
            return target - 1
    formats.check(stored, store.redis.shown)
    return formats.FORMAT


def _what_to_stop(live: Live) -> str:
    names = first_few(sorted(live.some_names), 10)
    workers = [f"{counted(live.workers, 'worker')} ({names})"] if live.workers else []
    autoscalers = [counted(live.autoscalers, "autoscaler")] if live.autoscalers else []
    return (
        f"an earlier release is still running here, with {' and '.join(workers + autoscalers)}. Stop each with TERM, "
        "which lets a worker finish its tasks. One that has died is in the way only until its lease ends"
    )
