"""Logging, counting and reporting failed runs and expired tasks. Redis gives each to one worker, in a heartbeat."""

import dataclasses
import logging
from collections import Counter, deque
from collections.abc import Sequence
from operator import methodcaller
from typing import NamedTuple

from clockout._core.reports import BadEnding
from clockout._core.small_tools import do_nothing
from clockout._core.threads import BackgroundQueue
from clockout._execute.integrations import tell
from clockout._values.sealing import Keyring
from clockout_worker import integrations

log = logging.getLogger("clockout.endings")

_MOST_KINDS = 500
_MOST_UNREPORTED = 10_000
_REPORTED_AT_ONCE = 50
_OTHER = "(other)"


class Kind(NamedTuple):
    """What they are counted by."""

    kind: str
    name: str
    list: str
    status: str


class BadEndings:
    def __init__(self) -> None:
        self._counts: Counter[Kind] = Counter()
        self._unreported: deque[BadEnding] = deque(maxlen=_MOST_UNREPORTED)
        self._reports = BackgroundQueue("bad-endings")  # So that no integration holds up the lease.

    def counts(self) -> dict[Kind, int]:
        return dict(self._counts)

    def hear(self, notices: Sequence[bytes], keyring: Keyring) -> None:
        if not notices:
            return
        integrations.discover()
        for ending in map(BadEnding.load, notices):
            if ending.error:
                ending = dataclasses.replace(ending, error=keyring.shown_error(ending.error) or {})
            kind = Kind(ending.kind, ending.name, ending.list, ending.status)
            if kind not in self._counts and len(self._counts) >= _MOST_KINDS:
                kind = kind._replace(name=_OTHER, list=_OTHER)
            self._counts[kind] += ending.times
            of_task = {"task_id": ending.id, "run_id": ending.run_id, "activity": ending.name, "task_list": ending.list}
            log.error("%s", ending, extra=of_task if ending.kind == "task" else {"run_id": ending.id})
            self._unreported.append(ending)
        self._reports.add(self._report)

    def finish(self) -> None:
        if self._counts:
            self._reports.finish_with(do_nothing, integrations.FLUSH_FOR)

    def _report(self) -> None:
        """A few at a time, since Sentry drops what does not fit in its queue."""
        while self._unreported:
            for _ in range(min(len(self._unreported), _REPORTED_AT_ONCE)):
                tell(methodcaller("ended_badly", self._unreported.popleft()))
            integrations.flush()
