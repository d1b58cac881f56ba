"""The client: enqueue tasks, start runs, look at the fleet, retire and restart workers."""

import logging
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, Literal, ParamSpec, Self, TypeVar, Unpack, cast, overload
from weakref import WeakValueDictionary

from clockout._app.calls import Kind
from clockout._app.definitions import Activity, Definition, DjangoTask, Workflow, target_of
from clockout._app.headers import check_headers, check_incidental
from clockout._client import django_settings, sending, transactions
from clockout._client.handles import Handle, RunHandle, TaskHandle
from clockout._client.service import Service
from clockout._core.errors import InvalidInput, NotFound
from clockout._core.limits import Duration, optional_seconds
from clockout._core.models import (
    ChosenWorker,
    LogEntry,
    RunInfo,
    ScheduleInfo,
    Stats,
    TaskGroup,
    TaskInfo,
    TaskListInfo,
    WorkerInfo,
)
from clockout._core.reports import RestartReport, ShutdownReport
from clockout._core.small_tools import never
from clockout._core.text import quoted
from clockout._core.times import Moment
from clockout._fleet.autoscale.goal import BOOT_TIMEOUT, DOWN_AFTER, Goal, ScalingDecision
from clockout._fleet.selection import Selection, SelectionKeywords
from clockout._incidents.selection import TaskFilters, TaskStatus, status_with_failed
from clockout._redis.credentials import Provider
from clockout._runs.selection import RunFilter, RunFilters
from clockout._tasks.merged import standing_for

P = ParamSpec("P")
R = TypeVar("R")

Headers = Mapping[str, str] | Callable[[], Mapping[str, str] | None]
# Whether the thread that waits for a shutdown or a restart should stop waiting, as when its coroutine is cancelled.
gives_up: ContextVar[Callable[[], bool]] = ContextVar("gives_up", default=never)
# This process's outboxes, each a `BaseOutbox` of `_outbox`.
outboxes: WeakValueDictionary[int, Any] = WeakValueDictionary()


class Client:
    """Safe to share between threads and across a fork. It connects on first use.

    Without a URL it takes that of Django's task backend, or reads `CLOCKOUT_URL`, `RQ_REDIS_URL` or `REDIS_URL`, and
    then tries localhost. Without a `prefix` for its keys it reads `RQ_KEY_PREFIX`, and then takes `rq`.
    `timeout` limits each call to Redis, with its retries. `keys` and `blob_url` stand for `CLOCKOUT_KEYS` and
    `CLOCKOUT_BLOB_URL`. A `credential_provider`, redis-py's or a function, gives each new connection its login.

    `headers` go with all that it enqueues or starts, and may be a function, which is called each time. Calls with
    different headers are different calls, for an `id` and for `Unique`, but for the `incidental_headers`.
    In a Django transaction, what it enqueues or starts is sent when that commits.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        prefix: str | None = None,
        timeout: Duration | None = None,
        headers: Headers | None = None,
        incidental_headers: Iterable[str] = (),
        keys: str | Iterable[str] | None = None,
        blob_url: str | None = None,
        credential_provider: Provider | None = None,
    ) -> None:
        self._keys, self._blob_url = [*keys] if isinstance(keys, Iterator) else keys, blob_url
        self._prefix, self._timeout = prefix, optional_seconds("timeout", timeout)
        self._credential_provider = credential_provider
        self._own = self._new_service(url, prefix)
        # Django's settings may be in mid-import now, so they are read at the first use.
        self._may_follow_django = url is None
        self._headers = headers if callable(headers) else check_headers("headers", headers)
        self._incidental = check_incidental(incidental_headers)

    def _new_service(self, url: str | None, prefix: str | None) -> Service:
        service = Service(
            url,
            prefix=prefix,
            timeout=self._timeout,
            keys=self._keys,
            blob_url=self._blob_url,
            credential_provider=self._credential_provider,
        )
        _ = service.submit, service.control  # Importing them later would fail in a process out of descriptors.
        return service

    @property
    def _service(self) -> Service:
        if self._may_follow_django and not Service.stand_in:
            url, prefix = django_settings.place()
            if url or prefix:
                self._own = self._new_service(url or self._own.url, self._prefix or prefix)
            self._may_follow_django = False
        return Service.stand_in or self._own

    def _target(self, kind: Kind, given: object, caller: str) -> Definition:
        return self._with_headers(target_of(kind, given, caller))

    def _with_headers(self, target: Definition) -> Definition:
        headers = self._headers
        if headers is None and not self._incidental:
            return target
        own = check_headers("what headers= returns", headers()) if callable(headers) else headers
        return target.inheriting(own, self._incidental)

    @overload
    def enqueue(self, activity: Activity[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs) -> TaskHandle[R]: ...
    @overload
    def enqueue(self, activity: Activity[P, R], /, *args: P.args, **kwargs: P.kwargs) -> TaskHandle[R]: ...
    @overload
    def enqueue(self, activity: str, /, *args: Any, **kwargs: Any) -> TaskHandle[Any]: ...
    def enqueue(self, activity: Any, /, *args: Any, **kwargs: Any) -> TaskHandle[Any]:
        """Store one task. If the `id` option names a stored task of the same call, that one is returned instead.

        So is the one that is waiting under the same key, with `Unique`. Raises `Refused` if anything else has that id.
        """
        service = self._service
        submit = service.submit
        target = submit.resolve(self._target("activity", activity, "enqueue"))
        call = submit.prepare(target, args, kwargs)
        if (connections := transactions.open_now()) and call.options.on_commit:
            return sending.task_at_commit(service, target, call, connections)
        id, is_new = submit.enqueue(call)
        return TaskHandle(service, id, target, is_new)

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
        return self._enqueue_many(activity, inputs, transactions.open_now())

    def _enqueue_many(
        self, activity: Any, inputs: Iterable[Mapping[str, Any]], connections: list[transactions.Connection]
    ) -> list[TaskHandle[Any]]:
        service = self._service
        target = service.submit.resolve(self._target("activity", activity, "enqueue"))
        return sending.tasks(service, target, service.submit.prepare_many(target, inputs), connections)

    @overload
    def start(self, workflow: Workflow[P, R], /, *args: P.args, **kwargs: P.kwargs) -> RunHandle[R]: ...
    @overload
    def start(self, workflow: str, /, *args: Any, **kwargs: Any) -> RunHandle[Any]: ...
    def start(self, workflow: Any, /, *args: Any, **kwargs: Any) -> RunHandle[Any]:
        """Start a run. Raises `AlreadyRunning` if the `id` option names one that is open, and `if_open` is not set."""
        service = self._service
        target = service.submit.resolve(self._target("workflow", workflow, "start"))
        call = service.submit.prepare(target, args, kwargs)
        if (connections := transactions.open_now()) and call.options.on_commit:
            return sending.run_at_commit(service, target, call, connections)
        id, key, is_new = service.submit.start(call)
        return RunHandle(service, id, target, is_new, key)

    def task(self, id: str) -> TaskHandle[Any]:
        """The handle of a stored task. Its result comes as plain JSON data."""
        return cast(TaskHandle[Any], self._expect(id, run=False))

    def run(self, id: str) -> RunHandle[Any]:
        """The handle of a stored run. Its result comes as plain JSON data."""
        return cast(RunHandle[Any], self._expect(id, run=True))

    def complete(self, token: str, result: Any = None) -> None:
        """End the task of an activity that called `complete_later`. Raises `Refused` if the token is stale."""
        self._service.tokens.complete(token, result)

    def fail(self, token: str, message: str, *, type: str = "ActivityFailed") -> None:
        """Fail that attempt, to which the task's `retry` applies. With the type `Cancelled`, the task is cancelled."""
        self._service.tokens.fail(token, message, type)

    def heartbeat(self, token: str, details: Any = None) -> None:
        """As `activity.heartbeat`, for that attempt. Raises `Cancelled` once the task has been asked to stop."""
        self._service.tokens.heartbeat(token, details)

    def put_schedule(
        self,
        name: str,
        target: Activity[..., Any] | Workflow[..., Any] | DjangoTask | str,
        *,
        every: Duration | None = None,
        cron: str | None = None,
        timezone: str = "UTC",
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        overlap: bool = False,
        catch_up: int = 1,
    ) -> None:
        """Make a schedule, or replace the one of this name. It stays until it is deleted, through any deploy.

            client.put_schedule("acme-digest", digest, cron="0 8 * * MON", timezone="Europe/Oslo", args=["acme"])

        The keywords are those of `app.schedule`, and each tick has the headers that this client has now. Putting the
        same again changes nothing, and a schedule that is replaced keeps its pause.

        Raises `InvalidInput` if the arguments do not fit the target, and `Refused` if an app's code has the name, or
        a schedule that was put with other headers.
        """
        from clockout._client import scheduling

        service = self._service
        asked = self._with_headers(scheduling.target_of(service, target, args))
        timing = {"every": every, "cron": cron, "timezone": timezone, "overlap": overlap, "catch_up": catch_up}
        schedule, put = scheduling.prepare(service, name, asked, args, {} if kwargs is None else kwargs, **timing)
        if connections := scheduling.to_wait_for(schedule.call.options.on_commit):
            service.control.refuse_to_put_over_code(name)
        scheduling.change(name, put, connections)

    def schedules(self, *, prefix: str = "", limit: int | None = None, offset: int = 0) -> list[ScheduleInfo]:
        """The schedules in code and those made at run time, by name; or those whose names begin with `prefix`."""
        return self._service.inspect.schedules(prefix, limit, offset)

    def delete_schedule(self, name: str, *, on_commit: bool = True) -> None:
        """Delete a schedule that was made at run time. What it has started goes on.

        Raises `NotFound` if there is none of this name, and `Refused` if it is in an app's code.
        """
        self._change_schedule(name, partial(self._service.control.delete_schedule, name), on_commit)

    def pause_schedule(self, name: str, *, on_commit: bool = True) -> None:
        """Fire none of a schedule's ticks until it is resumed. Raises `NotFound` if there is none of this name."""
        self._change_schedule(name, partial(self._service.control.pause_schedule, name, True), on_commit)

    def resume_schedule(self, name: str, *, on_commit: bool = True) -> None:
        """Go on with a schedule's next tick. Those of its pause are not made up."""
        self._change_schedule(name, partial(self._service.control.pause_schedule, name, False), on_commit)

    def _change_schedule(self, name: str, action: Callable[[], object], on_commit: bool) -> None:
        from clockout._client import scheduling

        scheduling.change(scheduling.check_schedule_name(name), action, scheduling.to_wait_for(on_commit))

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
        dry_run: bool = False,
        build: str | None = None,
        except_build: str | None = None,
    ) -> ShutdownReport:
        """Retire workers, as `starter shutdown` does. Raises `Refused`, and changes nothing, if too few are eligible.

        Without `wait` it returns as soon as the workers are chosen. An `id` alone follows an earlier request.
        """
        given = {"count": count, "to": to, "workers": workers, "all": all, "keep": keep, "timeout": timeout}
        given |= {"task_list": task_list, "host": host, "labels": labels, "build": build, "except_build": except_build}
        return self._service.shutdown.run(given, id, wait=wait, dry_run=dry_run, gives_up=gives_up.get())

    def restart(
        self,
        count: int | None = None,
        *,
        to: int | None = None,
        workers: Iterable[str] | None = None,
        all: bool = False,
        task_list: str | None = None,
        host: str | None = None,
        labels: Mapping[str, str] | None = None,
        build: str | None = None,
        except_build: str | None = None,
        batch: int = 1,
        timeout: Duration | None = None,
        id: str | None = None,
        wait: bool = True,
    ) -> RestartReport:
        """Restart workers onto the code on their disks, `batch` at a time, as `starter restart` does.

        A roll that halts raises nothing: its report is not `ok`. `wait` and `id` are as for `shutdown`.
        """
        given = {"count": count, "to": to, "workers": workers, "all": all, "timeout": timeout}
        given |= {"task_list": task_list, "host": host, "labels": labels, "build": build, "except_build": except_build}
        return self._service.restart.run(given, batch, id, wait=wait, gives_up=gives_up.get())

    def quiet(self, count: int | None = None, **selection: Unpack[SelectionKeywords]) -> list[ChosenWorker]:
        """Make workers take no more tasks, without exiting. It takes the selectors and filters of `shutdown`."""
        return self._service.control.quiet(Selection.of_keywords(count, selection))

    def resume(self, count: int | None = None, **selection: Unpack[SelectionKeywords]) -> list[ChosenWorker]:
        """Make quiet workers take tasks again."""
        return self._service.control.resume(Selection.of_keywords(count, selection))

    def autoscale(
        self,
        *,
        min: int = 0,
        max: int,
        wait: Duration,
        scale: str | None = None,
        down_after: Duration = DOWN_AFTER,
        boot_timeout: Duration = BOOT_TIMEOUT,
        task_list: str | None = None,
        host: str | None = None,
        labels: Mapping[str, str] | None = None,
        build: str | None = None,
        except_build: str | None = None,
        dry_run: bool = False,
        on_decision: Callable[[ScalingDecision], object] | None = None,
        stop: threading.Event | None = None,
    ) -> None:
        """Size the fleet, as `starter autoscale` does, until `stop` is set.

        Each decision goes to `on_decision`, or else to the logger `clockout.autoscale`.
        """
        goal = Goal.of(min=min, max=max, wait=wait, down_after=down_after, boot_timeout=boot_timeout)
        filters = Selection.of(
            all=True, task_list=task_list, host=host, labels=labels, build=build, except_build=except_build
        )
        if stop is not None and not hasattr(stop, "is_set"):
            raise InvalidInput(f"stop must be a threading.Event, not {quoted(stop)}")
        autoscaler = self._service.autoscaler(goal, filters, scale, dry_run=dry_run, on_decision=on_decision)
        autoscaler.run(stop or threading.Event())

    def autoscale_history(self) -> list[ScalingDecision]:
        """The stored decisions of every autoscaler, the oldest first."""
        return self._service.inspect.scaling_decisions()

    def workers(self) -> list[WorkerInfo]:
        """The workers that hold a lease, by name, and what each is running."""
        return self._service.inspect.workers()

    def lists(self) -> list[TaskListInfo]:
        """Each task list's depth and oldest wait."""
        return self._service.inspect.lists()

    def pause_list(self, name: str) -> None:
        """Start no task of this list until it is resumed, on any worker, present or to come."""
        if unheeding := self._service.control.task_list(name).pause():
            logging.getLogger("clockout").warning("%s will ignore the pause of %s", ", ".join(unheeding), name)

    def resume_list(self, name: str, *, lift_retry_after: bool = False) -> None:
        """End its pause; and with `lift_retry_after`, let the tasks go on that another's `RetryAfter` holds back."""
        self._service.control.task_list(name).resume(lift_retry_after=lift_retry_after)

    def purge_list(self, name: str, *, dry_run: bool = False) -> int:
        """Cancel every task that is waiting on this list, delayed ones too, and return how many that was."""
        purge = self._service.control.task_list(name).plan_purge()
        return purge.count if dry_run else purge.run()

    def tasks(
        self,
        *,
        failed: bool = False,
        task_list: str | None = None,
        limit: int | None = None,
        offset: int = 0,
        status: TaskStatus | None = None,
        name: str | None = None,
        error: str | None = None,
        match: Mapping[str, Any] | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
    ) -> list[TaskInfo]:
        """The tasks that are running, and then those that wait; or those that have ended so, the newest first.

        `match` takes arguments, dotted paths into them, and headers; under the key `*`, a value in any of those.
        `status="any"` looks at every task, and `failed=True` is `status="failed"`.
        """
        status = status_with_failed(status, failed=failed)
        filters: TaskFilters = {"status": status, "task_list": task_list, "name": name, "error": error, "match": match}
        wanted = self._service.inspect.task_selection(filters | {"since": since, "until": until})
        return self._service.incidents.find(wanted, limit=limit, offset=offset)

    def group_tasks(self, by: Literal["error", "name"] = "error", **filters: Unpack[TaskFilters]) -> list[TaskGroup]:
        """Count tasks by activity; or those that failed by activity, error type and line. The largest is first."""
        return self._service.incidents.groups(self._service.inspect.task_selection(filters), by)

    def retry_tasks(self, *, dry_run: bool = False, **filters: Unpack[TaskFilters]) -> int:
        """Retry every failed task that matches the filters of `tasks`, and return how many that was."""
        return self._mend("retry", filters, dry_run)

    def cancel_tasks(self, *, force: bool = False, dry_run: bool = False, **filters: Unpack[TaskFilters]) -> int:
        """The same, for cancelling those that are open."""
        return self._mend("force" if force else "cancel", filters, dry_run)

    def delete_tasks(self, *, dry_run: bool = False, **filters: Unpack[TaskFilters]) -> int:
        """The same, for deleting. Without a `status` it takes all but those that are running."""
        return self._mend("delete", filters, dry_run)

    def stats(self, *, since: Moment = 3600, task_list: str | None = None, name: str | None = None) -> list[Stats]:
        """For each minute, list and activity that had attempts, the oldest first. A week is kept."""
        return self._service.statistics.by_minute(since, task_list, name)

    def log(self, *, limit: int | None = None, before: str | None = None) -> list[LogEntry]:
        """Who did what, the newest first. `before` is the id of an entry."""
        return self._service.inspect.log(limit, before)

    def runs(
        self,
        *,
        status: RunFilter | None = None,
        name: str | None = None,
        limit: int | None = None,
        tags: Iterable[str] | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        waits_for_signal: bool | str | None = None,
    ) -> list[RunInfo]:
        """The runs that are stored, the newest first; or those with this status, of this workflow, with all these tags.

        `since` and `until` are about when a run started. Each is a `datetime`, or how long ago.
        `waits_for_signal` is a signal's name, or `True` for any.
        """
        inspect = self._service.inspect
        given: RunFilters = {"status": status, "name": name, "tags": tags, "since": since, "until": until}
        wanted = inspect.selection({**given, "waits_for_signal": waits_for_signal})
        return [listed.run for listed in inspect.runs(wanted, limit=limit)]

    def count_runs(self, **filters: Unpack[RunFilters]) -> int:
        """It takes the filters of `runs`."""
        return self._service.inspect.count_runs(self._service.inspect.selection(filters))

    def cancel_runs(self, *, dry_run: bool = False, **filters: Unpack[RunFilters]) -> int:
        """Cancel every open run that matches the filters of `runs`, and return how many that was."""
        runs = self._service.control.many_runs(self._service.inspect.selection(filters))
        return runs.count_open if dry_run else runs.cancel()

    def reset_runs(self, to: int | str, *, dry_run: bool = False, **filters: Unpack[RunFilters]) -> int:
        """Reset every run that matches and has such an event, and return how many. Without a status, only open ones."""
        runs = self._service.control.many_runs(self._service.inspect.selection(filters))
        return runs.preview_reset(to)[0] if dry_run else runs.reset(to)

    def delete_runs(self, *, dry_run: bool = False, **filters: Unpack[RunFilters]) -> int:
        """Delete every closed run that matches, as `run.delete()` does, and return how many that was."""
        runs = self._service.control.closed_runs(self._service.inspect.selection(filters))
        return runs.count if dry_run else runs.delete()

    def close(self) -> None:
        """Close its connections. It opens new ones if it is used again."""
        self._own.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Client {self._own.shown_url}>"

    def _mend(self, action: str, filters: TaskFilters, dry_run: bool) -> int:
        from clockout._incidents.task_actions import Action

        tasks = self._service.incidents.plan(Action(action), self._service.inspect.task_selection(filters))
        return tasks.count if dry_run else tasks.run()

    def _expect(self, id: str, *, run: bool) -> Handle[Any]:
        transactions.refuse_if_unsent(id, transactions.open_now())
        try:
            handle = self._stored(id)
        except NotFound:
            ours = [it for ref in outboxes.valuerefs() if (it := ref()) and it._is_for(self)]  # noqa: SLF001
            if not ours or not isinstance(service := self._service, Service):
                raise
            waiting = next(filter(None, (it._handle_of_row(id) for it in ours)), None)  # noqa: SLF001
            # Redis is read again, since the row may have been relayed meanwhile.
            handle = waiting or self._stored(standing_for(service._store, id))  # noqa: SLF001
        if isinstance(handle, RunHandle) != run:
            kind = "task" if run else "run"
            raise InvalidInput(f"{id} is a {kind}; use client.{kind}()")
        return handle

    def _stored(self, id: str) -> Handle[Any]:
        kind = RunHandle if isinstance(self._service.inspect.read(id), RunInfo) else TaskHandle
        return kind(self._service, id, None)
