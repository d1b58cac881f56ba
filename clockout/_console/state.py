"""What every request shares: the service, the console's settings, and what has been read lately."""

from collections.abc import Callable, Hashable
from typing import Annotated, TypeVar

from fastapi import Depends, Request

from clockout._client.service import Service
from clockout._console.readings import Reading, Readings, Tell
from clockout._core.models import TaskListInfo, WorkerInfo
from clockout._streams.latest import Latest

T = TypeVar("T")


class State:
    def __init__(self, service: Service, *, read_only: bool, signs_in: bool) -> None:
        self.service = service
        self.read_only = read_only
        self.signs_in = signs_in
        self.readings = Readings()

    def read(self, key: Hashable, read: Callable[[], T]) -> T:
        """Shared with whoever else asks for this key at about this time."""
        return self.readings.get(key, lambda _: read()).whole()

    def search(self, key: Hashable, search: Callable[[Tell], T]) -> Reading[T]:
        """The same, for what may take long: the reading then has only its progress."""
        return self.readings.get(key, search)

    def workers(self) -> list[WorkerInfo]:
        return self.read("workers", self.service.inspect.workers_in_brief)

    def lists(self) -> list[TaskListInfo]:
        return self.read("lists", lambda: self.service.inspect.lists(self.workers()))

    def stream(self, id: str) -> Latest:
        """The last chunks of a task or a run."""
        return self.read(("stream", id), lambda: self.service.inspect.run_views.latest_chunks(id))


async def _of_request(request: Request) -> State:
    state: State = request.app.state.console
    return state


Console = Annotated[State, Depends(_of_request)]
