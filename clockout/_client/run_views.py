"""What the console and `starter` show of runs, beyond what a handle tells. None of it fetches a large value."""

from collections.abc import Sequence
from typing import Any

from clockout._core.limits import check_id
from clockout._core.models import Description, RunInfo
from clockout._redis.store import Store
from clockout._results import describing, timeline
from clockout._results.steps import Step
from clockout._results.timeline import Timeline
from clockout._runs import run_status
from clockout._streams import latest


class RunViews:
    def __init__(self, store: Store) -> None:
        self._store = store

    def waits_for(self, runs: Sequence[RunInfo]) -> dict[str, str]:
        """In words, by the ids of those that are open."""
        ids = [it.id for it in runs if it.is_open]
        return {id: it.waits_for for id, it in zip(ids, run_status.read(self._store, ids), strict=True) if it.waits_for}

    def timeline(self, id: str, earlier: int = 0, known: Timeline | None = None) -> Timeline:
        return timeline.read(self._store, check_id(id), earlier, known)

    def looked_at(self, of: Timeline, steps: Sequence[Step]) -> dict[int, Step]:
        return timeline.looked_at(self._store, of, steps)

    def describe_ended(self, of: Timeline) -> Description:
        return describing.of_ended_history(self._store, of)

    def why_withheld(self, stored: Any) -> str | None:
        return describing.why_withheld(self._store, stored)

    def latest_chunks(self, id: str) -> latest.Latest:
        """Of a run, or of a task."""
        return latest.read(self._store, check_id(id))
