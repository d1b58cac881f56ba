"""Which worker relays each outbox, and what it has last seen there. `doctor` has no database, and reads that.

One relay leads, so that an idle fleet does not poll a database from every worker. Nothing else depends on the lease:
two relays at once still send each row once, and in order.
"""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from clockout._core.models import Finding
from clockout._core.text import counted, span
from clockout._redis import clocks
from clockout._redis.scripts.script import WhenFull, script
from clockout._redis.store import Store

_BEHIND_AFTER = 10.0
_SILENT_AFTER = 10.0


class Report(msgspec.Struct, frozen=True):
    # The table and its database, in words.
    label: str
    waiting: int = 0
    # The seconds since the oldest of those was written.
    oldest: float = 0
    postponed: int = 0
    refused: int = 0
    # For the first row of each of those two kinds.
    why_postponed: str = ""
    why_refused: str = ""
    # Why nothing can be relayed.
    trouble: str = ""


class CheckedIn(NamedTuple):
    now: int
    leads: bool
    report: bytes | None


@script("check_in_relay.lua", WhenFull.RUN)
def check_in(
    *, outbox: str, relay: str, lease: int, takes_over: bool, deleted: list[str], report: bytes | None
) -> CheckedIn:
    """Lead for `lease` milliseconds unless another relay does; with 0, give up the lead. Only a leader reports."""


def parse(stored: bytes) -> tuple[int, Report]:
    """With the time at which it was stored."""
    at, _, text = stored.partition(b" ")
    return int(at), msgspec.json.decode(text, type=Report)


def _reports(store: Store) -> list[tuple[float, Report]]:
    """Each with its age in seconds. The newest is first."""
    reports = sorted(map(parse, store.call("HVALS", store.keys.outboxes)), key=lambda it: -it[0])
    now = clocks.read(store).steady if reports else 0
    return [(max(now - at / 1000, 0), report) for at, report in reports]


def silences(store: Store) -> list[bool]:
    """For each outbox that a worker has relayed in the last day, whether none is doing so now."""
    latest = {report.label: age for age, report in reversed(_reports(store))}
    return [age >= _SILENT_AFTER for age in latest.values()]


def findings(store: Store) -> Iterator[Finding]:
    """A database on the workers' own machines has a report from each, under one label."""
    seen = set[str]()
    for silent_for, report in _reports(store):
        if silent_for < _SILENT_AFTER or report.label not in seen:
            fine = Finding("ok", "outbox", f"the outbox {report.label} is keeping up")
            yield from list(_troubles(store, report, silent_for)) or [fine]
        seen.add(report.label)


def _troubles(store: Store, report: Report, silent_for: float) -> Iterator[Finding]:
    outbox, shown = f"the outbox {report.label}", store.keyring.shown_text
    if silent_for >= _SILENT_AFTER:
        found = f"no worker has relayed {outbox} for {span(silent_for)}, so it may be behind"
        advice = "Start a worker whose app has it. An outbox that is no longer used is forgotten after a day."
        yield Finding("problem", "outbox", found, advice)
    elif report.trouble:
        found = f"{outbox} is behind, since it cannot be relayed: {shown(report.trouble)}"
        yield Finding("problem", "outbox", found, "Its rows are safe, and go on once that is mended.")
    elif report.oldest > _BEHIND_AFTER:
        found = f"{outbox} is behind, with {counted(report.waiting, 'row')}; the oldest is {span(report.oldest)} old"
        yield Finding("problem", "outbox", found, "If that does not shrink, look at the load on its database.")
    if report.postponed:
        found = f"{outbox} has {counted(report.postponed, 'row')} that cannot be sent yet: {report.why_postponed}"
        yield Finding("problem", "outbox", found, "They go on by themselves once that is mended.")
    if report.refused:
        found = f"{outbox} has {counted(report.refused, 'refused row')}: {shown(report.why_refused)}"
        advice = "`outbox.held()` lists them, for `outbox.retry(id)` or `outbox.discard(id)`."
        yield Finding("problem", "outbox", found, advice)
