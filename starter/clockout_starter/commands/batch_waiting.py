"""`starter enqueue --file --wait`: waiting for each task of a file, in the file's order."""

import time
from collections.abc import Iterator, Mapping
from itertools import islice

from clockout._app.definitions import Definition
from clockout._client.batch_handles import BatchResults
from clockout._client.service import Service
from clockout._core.errors import NotFound
from clockout._core.models import RunInfo, TaskInfo
from clockout._values.failures import record
from clockout_starter.commands import waiting

_READ_AHEAD = 200
_GONE = "it is no longer kept: it was deleted, or had ended too long ago"


class BatchWait:
    """The wait begins during the enqueueing, since the first results may expire before the last row is stored."""

    def __init__(self, service: Service, target: Definition, id: str) -> None:
        self._inspect, self._id, self._stored = service.inspect, id, 0
        self._twins: Mapping[str, str] = {}
        self._results = BatchResults(service, target.options, self._ids)

    def on_stored(self, count: int) -> None:
        self._stored = count
        self._results.copy_if_due()

    def endings(self, twins: Mapping[str, str], timeout: float | None) -> Iterator[TaskInfo | RunInfo]:
        """The task of each row, once it has ended; or still open, after the `timeout`."""
        self._twins, began, found = twins, time.monotonic(), dict[str, TaskInfo | RunInfo]()
        shared = set(twins.values())  # Each of these tasks may stand for several rows.
        ids = self._ids()
        while page := list(islice(ids, _READ_AHEAD)):
            ended = {task.id: task for task in self._inspect.retrying_for(waiting.OUTAGE_WAITED_OUT).ended_among(page)}
            for id in page:
                left = None if timeout is None else max(began + timeout - time.monotonic(), 0)
                ending = found.get(id) or self._wait_for(id, left, ended.get(id))
                if id in shared:
                    found[id] = ending
                yield ending

    def _wait_for(self, id: str, timeout: float | None, ended: TaskInfo | None) -> TaskInfo | RunInfo:
        """`ended` is the task, if it had ended when its page was read."""
        self._results.copy_if_due()
        try:
            return self._results.take(id) or ended or waiting.wait_for(self._inspect, id, timeout, self._results)
        except NotFound:
            return TaskInfo(id=id, status="failed", error=record("NotFound", _GONE, ""))

    def _ids(self) -> Iterator[str]:
        own_ids = (f"{self._id}-{number}" for number in range(1, self._stored + 1))
        return (self._twins.get(id, id) for id in own_ids)
