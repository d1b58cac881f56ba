"""The client: enqueue tasks, start runs, retire workers."""

from collections.abc import Awaitable, Iterable, Mapping
from typing import Any, ParamSpec, Self, TypeVar, overload

from clockout._client.handles import RunHandle, TaskHandle
from clockout._core.errors import InvalidInput
from clockout._core.limits import Duration, check_id
from clockout._core.reports import ShutdownReport
from clockout._core.text import quoted
from clockout._define.definitions import Activity, Workflow
from clockout._service.catalog import Catalog
from clockout._service.shutdown import Request
from clockout._service.target import Target
from clockout._store import states
from clockout._store.redis.connection import Link, new_id
from clockout._store.runs import records as runs
from clockout._store.shutdown.orders import Selection
from clockout._store.tasks import queue as tasks

P = ParamSpec("P")
R = TypeVar("R")


class Client:
    """Safe to share between threads and across a fork. It connects on first use.

    Without a URL it reads `CLOCKOUT_URL`, `RQ_REDIS_URL` or `REDIS_URL`, and then tries localhost.
    """

    def __init__(self, url: str | None = None) -> None:
        self._link = Link(url)
        self._catalog = Catalog(self._link)
        self._last: Target | None = None

    @overload
    def enqueue(self, activity: Activity[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs) -> TaskHandle[R]: ...
    @overload
    def enqueue(self, activity: Activity[P, R], /, *args: P.args, **kwargs: P.kwargs) -> TaskHandle[R]: ...
    @overload
    def enqueue(self, activity: str, /, *args: Any, **kwargs: Any) -> TaskHandle[Any]: ...
    def enqueue(self, activity: Any, /, *args: Any, **kwargs: Any) -> TaskHandle[Any]:
        """Store one task. If the `id` option names a task that is still stored, that one is returned instead."""
        target = self._activity(activity)
        spec = target.task_spec
        id = spec.id or new_id()
        tasks.enqueue(self._link, spec, ((id, spec.data(target.input(args, kwargs))),))
        return TaskHandle(self._link, id, target.definition)

    @overload
    def enqueue_many(
        self, activity: Activity[..., Awaitable[R]], inputs: Iterable[Mapping[str, Any]], /
    ) -> list[TaskHandle[R]]: ...
    @overload
    def enqueue_many(
        self, activity: Activity[..., R], inputs: Iterable[Mapping[str, Any]], /
    ) -> list[TaskHandle[R]]: ...
    @overload
    def enqueue_many(self, activity: str, inputs: Iterable[Mapping[str, Any]], /) -> list[TaskHandle[Any]]: ...
    def enqueue_many(self, activity: Any, inputs: Iterable[Mapping[str, Any]], /) -> list[TaskHandle[Any]]:
        """Store a task for each mapping of keyword arguments. All are checked before any is stored.

        With the `id` option the tasks are `<id>-1`, `<id>-2` and so on, so that a repeat adds no duplicates.
        """
        target = self._activity(activity)
        spec = target.task_spec
        checked = []
        for number, kwargs in enumerate(inputs, 1):
            try:
                if not isinstance(kwargs, Mapping):
                    raise InvalidInput(f"expected a mapping of keyword arguments, not {quoted(kwargs)}")
                id = check_id(f"{spec.id}-{number}") if spec.id else new_id()
                checked.append((id, spec.data(target.input((), kwargs))))
            except InvalidInput as error:
                raise InvalidInput(f"input {number}: {error}") from None
        for group in tasks.in_groups(checked):
            tasks.enqueue(self._link, spec, group)
        return [TaskHandle(self._link, id, target.definition) for id, _ in checked]

    @overload
    def start(self, workflow: Workflow[P, R], /, *args: P.args, **kwargs: P.kwargs) -> RunHandle[R]: ...
    @overload
    def start(self, workflow: str, /, *args: Any, **kwargs: Any) -> RunHandle[Any]: ...
    def start(self, workflow: Any, /, *args: Any, **kwargs: Any) -> RunHandle[Any]:
        """Start a run. Raises `AlreadyRunning` if the `id` option names a run that is still open."""
        target = Target(self._catalog, workflow, Workflow)
        id = runs.start(self._link, target.name, target.options, target.input(args, kwargs))
        return RunHandle(self._link, id, target.definition)

    def task(self, id: str) -> TaskHandle[Any]:
        """The handle of a stored task. Its result comes as plain JSON data."""
        self._expect(id, run=False)
        return TaskHandle(self._link, id, None)

    def run(self, id: str) -> RunHandle[Any]:
        """The handle of a stored run. Its result comes as plain JSON data."""
        self._expect(id, run=True)
        return RunHandle(self._link, id, None)

    def shutdown(
        self,
        count: int | None = None,
        *,
        to: int | None = None,
        workers: Iterable[str] | None = None,
        all: bool = False,
        task_list: str | None = None,
        host: str | None = None,
        labels: Mapping[str, str] | None = None,
        keep: int | None = None,
        timeout: Duration | None = None,
        id: str | None = None,
        wait: bool = True,
    ) -> ShutdownReport:
        """Retire workers, as `starter shutdown` does. Raises `Refused`, and changes nothing, if too few are eligible.

        Without `wait` it returns as soon as the workers are chosen.
        """
        request = Request(self._link, Selection.of(count, to, workers, all, task_list, host, labels, keep, timeout), id)
        for _ in request.follow():
            if not wait:
                break
        return request.report()

    def close(self) -> None:
        """Close its connections. It opens new ones if it is used again."""
        self._link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Client {self._link.shown}>"

    def _activity(self, given: object) -> Target:
        """Producers mostly enqueue one activity again and again, so the last that came as code is kept ready."""
        target = self._last
        if target is None or target.definition is not given or given is None:
            target = self._last = Target(self._catalog, given, Activity)
        return target

    def _expect(self, id: str, *, run: bool) -> None:
        if states.read(self._link, check_id(id)).is_run != run:
            kind = "task" if run else "run"
            raise InvalidInput(f"{id} is a {kind}; use client.{kind}()")
