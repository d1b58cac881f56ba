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
    """The backend to name in Django's `TASKS` setting, as `"clockout.django.Backend"`.

    Each task becomes an activity that is named by its dotted path, and each queue becomes a task list. Results,
    `run_after`, priorities and async tasks are supported. Django makes the backend from an `alias` in `TASKS` and that
    entry's `params`. The entry's `OPTIONS` may have:

    - `url`, `prefix` and `timeout`, as for `Client`. The first two also apply to the worker, and to any `Client()`
      that has no URL. If aliases differ, a worker takes the Redis of `default`, unless `--url` names another's.
    - `headers`: a dict, a function that returns a dict, or the dotted path of either.
    - `on_commit`: `False` sends tasks at once, even in a transaction. With autocommit off, Django reports no commit,
      so `enqueue` raises `Refused` unless this is `False` or there is an outbox.
    - `outbox`: `True`, or an alias in `DATABASES`, stores tasks in that database's transactions.
    - The options of an activity, as defaults for each task. A limit or a rate counts each function by itself, unless
      it has a `name`.

    A mistake in `OPTIONS` fails the system check `clockout.E001`, and stops a worker from starting.

    A worker closes stale database connections around each task, and rolls back a transaction that a task leaves open.
    A language or a time zone that a task activates ends with the task. With `--app`, the tasks become that app's own
    and run under its `around_task`, so give all the apps of one project the same `name`. With `--rq-jobs`, the prefix
    must be RQ's.

    The signal `task_started` is sent for each attempt, and `task_finished` for the last. Both come from the task's own
    process. A project that has both Django 6 and the backport gets the backport's classes, signals and exceptions.
    """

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
        """Check a `task`, and note it for the worker. Django calls this for each task that is declared."""
        super().validate_task(task)
        declared.declare(task)

    @property
    def outbox(self) -> DjangoOutbox:
        """The backend's outbox. It has `held`, `retry` and `discard`, as an `Outbox` does.

        Its `enqueue(activity, ...)` and `start(workflow, ...)` store Clockout's own calls in the open transaction.
        Outside a transaction, the row is committed at once. If only another database has a transaction open, the row
        is written when that transaction commits.

        The table is `clockout_outbox`. The first process that finds it missing creates it.

        Raises:
            ImproperlyConfigured: `OPTIONS` has no `outbox`.
        """
        if (outbox := self._config().outbox) is None:
            raise ImproperlyConfigured(f"TASKS[{self.alias!r}] has no outbox. Add 'outbox': True to its OPTIONS")
        return outbox

    def enqueue(self, task: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Store a call of `task` with `args` and `kwargs`, and return its `TaskResult`. `task.enqueue()` calls this.

        A missing or unknown argument is refused at once. Annotations are ignored. In a transaction, the task is sent
        once every open transaction has committed, and a rollback to an earlier savepoint drops it.
        """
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
        """The same as `enqueue`, with the same `task`, `args` and `kwargs`, for async code."""
        # Django enqueues in another thread, which under `asyncio.run` is not the one that has the transaction.
        with transactions.lending(await transactions.open_around_the_loop()):
            return await super().aenqueue(task, args, kwargs)

    def get_result(self, result_id: str) -> Any:
        """Return the `TaskResult` of the task whose id is `result_id`.

        Only the latest attempt is stored. So `errors` has only the final error, and `worker_ids` has `"unknown"` for
        earlier attempts. A task that was cancelled or timed out is `FAILED`. A task that is still in the outbox is
        `READY`, or `FAILED` if the relay refused it. If `Unique` merged the call into another task, the id leads to
        that task for a day, or for `keep_result` if that is longer.

        Raises:
            TaskResultDoesNotExist: No task has the id, its transaction has not committed, or this process does not
                declare its function.
        """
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
        """Yield the mistakes in the settings, for Django's system checks. It ignores `kwargs`, and needs no Redis."""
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
    """Give one Django task the options of an activity. They win over the backend's `OPTIONS`.

    The decorator may go above or below `@task`. Set the queue and the priority in `@task` itself.

    Args:
        **given: Options such as `retry`, `start_to_close`, `limit`, `rate`, `fair_by`, `ordered_by` and `unique`.

    Raises:
        InvalidInput: An option is unknown or has a wrong value.

    Example:
        ```python
        @task(priority=10)
        @options(limit=Limit(2, by="tenant"))
        def export(tenant): ...
        ```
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
