"""What every request shares."""

from collections.abc import Callable, Hashable
from typing import Annotated, TypeVar

from fastapi import Depends, Request

from clockout._client.service import Service
from clockout._console.readings import Reading, Readings, Tell
from clockout._core.models import TaskListInfo, WorkerInfo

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


async def _of_request(request: Request) -> State:
    state: State = request.app.state.console
    return state


Console = Annotated[State, Depends(_of_request)]
