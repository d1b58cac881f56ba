"""What a schedule's own record does not say: how its last tick has gone, and why its next one is late."""

from collections.abc import Mapping, Sequence
from typing import cast

from clockout._core.models import Status
from clockout._core.small_tools import cached_property
from clockout._fleet import overview
from clockout._redis.fields import Run, Schedule
from clockout._redis.store import Store
from clockout._tasks import listing

_LATE_AFTER = 5000  # In milliseconds. Until then, a worker is probably about to fire it.


def statuses_of(store: Store, ids: Sequence[str]) -> dict[str, Status]:
    """Of those of these tasks and runs that are still kept."""
    found = {it.id: listing.status_of(it.status) for it in listing.stored_tasks(store, ids)}
    others = [id for id in ids if id not in found]
    runs = zip(others, store.batch([("HGET", store.keys.run + id, Run.status) for id in others]), strict=True)
    return found | {id: cast(Status, status.decode()) for id, status in runs if status}


class Lateness:
    """It looks at the fleet once, and only if some schedule is late."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._now = int(1000 * store.clock())

    def why(self, record: Mapping[str, str], last_status: Status | None) -> str | None:
        """None unless the schedule's next tick is overdue."""
        tick = int(record[Schedule.next_tick])
        if Schedule.is_paused in record or self._now - tick < _LATE_AFTER:
            return None
        if not self._has_autoscaler:
            if Schedule.is_put not in record and not (self._has_worker and self._is_served(record[Schedule.deploy])):
                return f"no worker of its app, {record[Schedule.app]}, is running to fire it"
            if not self._has_worker:
                return "no worker is running to fire it"
        makes_up = int(record.get(Schedule.catch_up, 1)) > 1
        if makes_up and not record.get(Schedule.may_overlap) and last_status in ("queued", "running"):
            return f"it waits for its last tick, which is still {last_status}"
        if makes_up and tick <= int(record.get(Schedule.owed_until, 0)):
            return "it is making up the ticks that it missed"
        return "no worker has fired it yet; see their logs, and `starter doctor`"

    @cached_property
    def _has_worker(self) -> bool:
        return any(it.state != "draining" for it in overview.workers(self._store))

    @cached_property
    def _has_autoscaler(self) -> bool:
        return bool(overview.autoscaled_pools(self._store))

    def _is_served(self, deploy: str) -> bool:
        return bool(self._store.call("EXISTS", self._store.keys.deploy + deploy))
