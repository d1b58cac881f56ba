"""A backend for Django's `TASKS` setting. It works with Django 6, and with the `django-tasks` backport."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeVar

from django.conf import settings
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.db.models.signals import post_migrate
from django.utils import timezone

from clockout._app.definitions import Activity, definition_of
from clockout._client import transactions
from clockout._client.django_settings import our_backends
from clockout._client.handles import Handle
from clockout._client.service import Service
from clockout._core.errors import InvalidInput, NotFound
from clockout._core.limits import check_id
from clockout._core.models import Description
from clockout._core.text import quoted
from clockout._django import api, declared, results, task_options
from clockout._django.config import Config, config_of
from clockout._django.envelope import Envelope
from clockout._django.outbox import DjangoOutbox, can_be_awaited
from clockout._outbox.handles import describe_row
from clockout._tasks import merged

__all__ = ["Backend", "options"]

T = TypeVar("T")


class Backend(api.BaseTaskBackend):
    """Stores each task as a task of an activity, on the list that has its queue's name, for `worker` to run."""

    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: Mapping[str, Any]) -> None:
        """Mistakes are left for `check` to report, since this is called while the project is being imported."""
        is_listed = isinstance(params.get("QUEUES", ()), list | tuple | set | frozenset)
        super().__init__(alias, params if is_listed else {**params, "QUEUES": ()})
        self._params = params

    def validate_task(self, task: Any) -> None:
        """Django calls this for each task that is declared, which is how a worker learns of them."""
        super().validate_task(task)
        declared.declare(task)

    @property
    def outbox(self) -> DjangoOutbox:
        """For sending Clockout's own activities and workflows through this backend's outbox, and for its held calls."""
        if (outbox := self._config().outbox) is None:
            raise ImproperlyConfigured(f"TASKS[{self.alias!r}] has no outbox. Add 'outbox': True to its OPTIONS")
        return outbox

    def enqueue(self, task: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        self.validate_task(task)
        config, now = self._config(), timezone.now()
        activity = _activity(task, config).options(**_options_of_call(task, config, len(args), now))
        handle = (config.outbox or config.client).enqueue(activity, *args, **kwargs)
        result = results.ready(task, transactions.id_so_far(handle), args, kwargs, now)

        def announce() -> None:
            _follow_merge(result, handle)
            api.signals.task_enqueued.send(type(self), task_result=result)

        if config.outbox:
            transactions.after_commits(can_be_awaited(transactions.open_now()), result.id, announce)
        else:
            transactions.when_sent(handle, announce)
        return result

    async def aenqueue(self, task: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Django enqueues in another thread, which under `asyncio.run` is not the one that has the transaction."""
        with transactions.lending(await transactions.open_around_the_loop()):
            return await super().aenqueue(task, args, kwargs)

    def get_result(self, result_id: str) -> Any:
        config = self._config()
        try:
            transactions.refuse_if_unsent(result_id, transactions.open_now())
        except NotFound as unsent:
            raise api.TaskResultDoesNotExist(str(unsent)) from None
        try:
            found, value = _read(config, result_id)
        except (NotFound, InvalidInput):
            raise api.TaskResultDoesNotExist(result_id) from None
        task = declared.find(found.name)
        if task is None:
            raise api.TaskResultDoesNotExist(f"{result_id} is of {quoted(found.name)}, which is not a declared task")
        return results.stored(task, self.alias, found, value)

    def check(self, **kwargs: Any) -> Iterator[Any]:
        """It does not connect to Redis."""
        try:
            self._config()
        except ImproperlyConfigured as error:
            yield checks.Error(str(error), id="clockout.E001")
        for key in (key for key in self._params if key not in ("BACKEND", "QUEUES", "OPTIONS")):
            yield checks.Warning(
                f"TASKS[{self.alias!r}]: {quoted(key)} has no effect.",
                hint="An entry takes BACKEND, QUEUES and OPTIONS. The URL goes in OPTIONS, as 'url'.",
                id="clockout.W001",
            )

    def _for_schedule(self, task: Any, by_position: int) -> Activity[..., Any]:
        """Only what `using` has changed is the schedule's own, so that the rest follows a deploy."""
        config, usual = self._config(), declared.as_declared(task)
        enqueued = definition_of(_activity(task, config))
        given = {**enqueued.given, "task_list": usual.queue_name}
        given |= {"priority": int(usual.priority)} if usual.priority else {}
        own: dict[str, Any] = {"on_commit": config.on_commit, "run_at": task.run_after}
        if task.queue_name != usual.queue_name or task.backend != usual.backend:
            own["task_list"] = task.queue_name
        if task.priority != usual.priority:
            own["priority"] = int(task.priority)
        priority = str(own["priority"]) if "priority" in own else None
        own["headers"] = Envelope(config.alias, by_position=by_position, priority=priority).as_headers()
        return Activity(enqueued.function, enqueued.name, given).options(**own)

    def _config(self) -> Config:
        try:
            return config_of(self.alias, self._params)
        except InvalidInput as error:
            raise ImproperlyConfigured(str(error)) from None


def options(**given: Any) -> Callable[[T], T]:
    """Give one task the options of an activity, such as `limit`, `rate`, `fair_by`, `unique` or `retry`.

        @task(priority=10)
        @options(limit=Limit(2, by="tenant"))
        def export(tenant): ...

    They win over the backend's `OPTIONS`. It may stand above `@task` too. Raises `InvalidInput` for a bad option.
    """
    checked = task_options.check(given)

    def decorate(target: T) -> T:
        function: Any = getattr(target, "func", None) if isinstance(target, api.Task) else target
        if not inspect.isfunction(function):
            raise InvalidInput(f"@options goes on a task or its function, not on {quoted(target)}")
        task_options.attach(function, checked)
        return target

    return decorate


def _activity(task: Any, config: Config) -> Activity[..., Any]:
    """Kept, since working out its schema takes far longer than enqueueing it."""
    if task.func not in config.activities:
        config.activities[task.func] = task_options.activity_of(task, config.alias, config.activity_options)
    return config.activities[task.func]


def _options_of_call(task: Any, config: Config, by_position: int, now: datetime) -> dict[str, Any]:
    priority, run_at = int(task.priority), task.run_after
    changed = str(priority) if priority != declared.as_declared(task).priority else None
    envelope = Envelope(
        config.alias, task.queue_name, by_position, now.isoformat(), run_at and run_at.isoformat(), changed
    )
    if run_at is not None and timezone.is_naive(run_at):
        run_at = timezone.make_aware(run_at, timezone.get_default_timezone())
    given = {"task_list": task.queue_name, "run_at": run_at, "headers": envelope.as_headers()}
    return given | {"on_commit": config.on_commit} | ({"priority": priority} if priority or changed else {})


def _follow_merge(result: Any, handle: Handle[Any]) -> None:
    """The id was given out before the commit, at which `Unique` may have merged the call into another."""
    if handle.id != result.id:
        if isinstance(service := handle._service, Service):  # noqa: SLF001
            merged.note_merged(service._store, id=result.id, twin=handle.id)  # noqa: SLF001
        results.update(result, id=handle.id)


def _read(config: Config, id: str) -> tuple[Description, Any]:
    """With its result. The outbox is read first, since a row is deleted only after Redis has it."""
    service = config.client._service  # noqa: SLF001
    if isinstance(service, Service):
        store, id = service._store, check_id(id)  # noqa: SLF001
        if config.database and (found := describe_row(store, config.database, id)):
            return found, None
        id = merged.standing_for(store, id)
    found = service.inspect.describe(id, most=math.inf)
    return found, Handle[Any](service, id, None).result(0) if found.status == "completed" else None


def _create_tables(using: str, **_: Any) -> None:
    """At the end of `migrate`."""
    for alias in our_backends(getattr(settings, "TASKS", None)):
        if (database := api.backends[alias]._config().database) and database.alias == using:  # noqa: SLF001
            database.create()


post_migrate.connect(_create_tables)
