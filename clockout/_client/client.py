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
    """Enqueues tasks, starts runs, and looks at or steers the fleet.

    Make one client for the process. A client connects on first use, and is safe to share between threads and across
    a fork. For asyncio there is `AsyncClient`.

    Any method can raise `InvalidInput` for a bad argument, and `RedisUnavailable` if Redis cannot be reached. A client
    keeps trying for 10 s, or for 60 s while it waits for a result. It fails at once if Redis has never answered it.

    Args:
        url: Where Redis is. By default it is the URL of Django's task backend, or else `CLOCKOUT_URL`, `RQ_REDIS_URL`
            or `REDIS_URL`, or else localhost.
        prefix: What every key in Redis begins with. By default it is `RQ_KEY_PREFIX`, or else `rq`. Fleets with
            different prefixes share nothing.
        timeout: The limit for each call to Redis, retries included. Without it, a frozen Redis holds a call for 15 s.
            With Sentinel, finding the primary can take this long for each sentinel. A limit under about 4 s can run
            out while writes wait for a silent replica.
        headers: Text to send with every task and run, or a function that returns that text for each call. Headers
            from `.options(headers=...)` win over these. Calls with different headers are different calls, for an `id`
            and for `Unique`.
        incidental_headers: The names of headers that do not make calls different, such as a request's id.
        keys: The encryption keys, in place of `CLOCKOUT_KEYS`.
        blob_url: Where large values are stored, in place of `CLOCKOUT_BLOB_URL`. If that store cannot be reached, a
            call tries for 10 s, or for `timeout`, and then raises `BlobStoreUnavailable`.
        credential_provider: A function that returns the password or `(user, password)`, or a redis-py
            `CredentialProvider`. It is asked for each new connection, so it should cache its answer.

    Example:
        ```python
        client = Client("redis://localhost:6379/0", timeout=2)
        task = client.enqueue(resize, "a.png", width=200)
        print(task.result(timeout=30))
        ```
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
        """Store one task for a worker to run, and return its handle.

        A call can repeat a stored task, by its `id` option or under `Unique`. Then nothing is added, and the handle is
        that of the stored task, with `is_new` false.

        In a Django transaction, the call is checked at once and sent at the commit. Until then the handle's methods
        raise `NotFound`. If another call takes the `id` meanwhile, that is logged and they raise `Refused`.

        Args:
            activity: The activity, or its name. To give options, pass `activity.options(...)`. A call by name is
                checked against the schema that workers have registered, and your validators run only on the worker.
            *args: The activity's positional arguments.
            **kwargs: The activity's keyword arguments.

        Raises:
            InvalidInput: The arguments do not fit the activity, or cannot be stored.
            Refused: A different call has this `id`.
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
        """Store many tasks of one activity, and return their handles in order.

        Every input is checked before any is stored. With the `id` option the tasks are `<id>-1`, `<id>-2` and so on,
        so a repeat adds only what is missing. While one handle waits in `result()`, it collects the results of the
        others, so that none expires unread.

        Args:
            activity: The activity, or its name.
            inputs: The keyword arguments of each task.

        Example:
            ```python
            tasks = client.enqueue_many(resize, [{"path": path, "width": 200} for path in ("a.png", "b.png")])
            results = [task.result() for task in tasks]
            ```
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
        """Start a run of a workflow, and return its handle.

        An id has one open run at a time. The options `if_open`, `if_closed` and `signal` say what to do if the `id`
        is taken. With `"join"`, the handle is that of the existing run, with `is_new` false, and the new arguments and
        options are not used. In a Django transaction, the run starts at the commit.

        A failed or timed-out run whose id is taken stays listed under a longer id, such as `cart-7.last-5be01c…`, and
        can be reset by that id.

        Args:
            workflow: The workflow, or its name. To give options, pass `workflow.options(...)`.
            *args: The workflow's positional arguments.
            **kwargs: The workflow's keyword arguments.

        Raises:
            InvalidInput: The arguments do not fit the workflow, or cannot be stored.
            AlreadyRunning: A run with this `id` is open.
            Refused: The run to join has other headers, or `if_closed="refuse"` applies.

        Example:
            ```python
            run = client.start(cart.options(id="cart-7", if_open="join"))
            ```
        """
        service = self._service
        target = service.submit.resolve(self._target("workflow", workflow, "start"))
        call = service.submit.prepare(target, args, kwargs)
        if (connections := transactions.open_now()) and call.options.on_commit:
            return sending.run_at_commit(service, target, call, connections)
        id, key, is_new = service.submit.start(call)
        return RunHandle(service, id, target, is_new, key)

    def task(self, id: str) -> TaskHandle[Any]:
        """Return the handle of the task that has this `id`.

        The handle does not know the activity's annotations, so a result that is a model arrives as a dict.

        Raises:
            NotFound: No task has this id, or the task has expired.
            InvalidInput: The id is a run's.
        """
        return cast(TaskHandle[Any], self._handle_of(id, run=False))

    def run(self, id: str) -> RunHandle[Any]:
        """Return the handle of the run that has this `id`.

        The handle does not know the workflow's annotations, so a result that is a model arrives as a dict.

        Raises:
            NotFound: No run has this id, or its history has expired.
            InvalidInput: The id is a task's.
        """
        return cast(RunHandle[Any], self._handle_of(id, run=True))

    def complete(self, token: str, result: Any = None) -> None:
        """Complete a task that its activity has left open with `activity.complete_later()`.

        Args:
            token: The attempt's `activity.info().token`. It works even before the activity has returned.
            result: The task's result.

        Raises:
            InvalidInput: The result does not fit the JSON Schema of the activity's return annotation. A result that
                fits, but then fails a validator, reaches a workflow as `ActivityFailed`.
            Refused: The attempt has ended.
        """
        self._service.tokens.complete(token, result)

    def fail(self, token: str, message: str, *, type: str = "ActivityFailed") -> None:
        """Fail an attempt that its activity has left open. The task's `retry` option applies.

        Args:
            token: The attempt's `activity.info().token`.
            message: The error's message.
            type: The error's type, which `Retry(on=..., never=...)` can name. `"Cancelled"` cancels the task.

        Raises:
            Refused: The attempt has ended.
        """
        self._service.tokens.fail(token, message, type)

    def heartbeat(self, token: str, details: Any = None) -> None:
        """Say that a task which was left open is still being worked on. This puts off its `heartbeat_timeout`.

        Args:
            token: The attempt's `activity.info().token`.
            details: The progress to store, as for `activity.heartbeat`.

        Raises:
            Cancelled: The task has been asked to stop.
            Refused: The attempt has ended.
        """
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
        """Make a schedule at run time, or replace the schedule of this name.

        The schedule stays until it is deleted, through any deploy. Each tick has the headers that this client has now.
        Putting the same schedule again changes nothing, and a replaced schedule stays paused if it was paused. In a
        Django transaction, the change is made at the commit, unless the target has the option `on_commit=False`.

        The target's options follow the deployed code, except for those that you give with `.options(...)`. Any worker
        fires the schedule, and so does an autoscaler whose fleet is at zero.

        Args:
            name: The schedule's name, which is unique in the fleet.
            target: What each tick enqueues or starts: an activity, a workflow, a Django task, or the name of one.
            every: The time between ticks. Give this or `cron`.
            cron: A cron line, such as `"0 8 * * MON"`.
            timezone: The zone in which `cron` is read.
            args: The target's positional arguments.
            kwargs: The target's keyword arguments.
            overlap: Whether a tick fires while the last tick's work is unfinished.
            catch_up: How many missed ticks to make up after downtime.

        Raises:
            InvalidInput: The arguments do not fit the target.
            Refused: An app's code has a schedule of this name, or the schedule was put with other headers.

        Example:
            ```python
            client.put_schedule("acme-digest", digest, cron="0 8 * * MON", timezone="Europe/Oslo", args=["acme"])
            ```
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
        """List the schedules in code and those made at run time, by name.

        Args:
            prefix: Only schedules whose names begin with this.
            limit: The most to return. By default there is no limit.
            offset: How many to skip first.
        """
        return self._service.inspect.schedules(prefix, limit, offset)

    def delete_schedule(self, name: str, *, on_commit: bool = True) -> None:
        """Delete a schedule that was made at run time. The tasks and runs that it has started go on.

        Args:
            name: The schedule's name.
            on_commit: Whether to wait for the commit, in a Django transaction.

        Raises:
            NotFound: No schedule has this name.
            Refused: The schedule is in an app's code.
        """
        self._change_schedule(name, partial(self._service.control.delete_schedule, name), on_commit)

    def pause_schedule(self, name: str, *, on_commit: bool = True) -> None:
        """Stop a schedule from firing until it is resumed. The pause outlasts deploys.

        Args:
            name: The schedule's name.
            on_commit: Whether to wait for the commit, in a Django transaction.

        Raises:
            NotFound: No schedule has this name.
        """
        self._change_schedule(name, partial(self._service.control.pause_schedule, name, True), on_commit)

    def resume_schedule(self, name: str, *, on_commit: bool = True) -> None:
        """Let a paused schedule fire again. The ticks that fell in the pause are not made up.

        Args:
            name: The schedule's name.
            on_commit: Whether to wait for the commit, in a Django transaction.

        Raises:
            NotFound: No schedule has this name.
        """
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
        """Retire workers, as `starter shutdown` does. Each finishes its tasks, runs its exit hooks and exits.

        Say how many with exactly one of `count`, `to`, `workers` and `all`. The filters from `task_list` to
        `except_build` narrow the workers that are eligible. A draining worker is never eligible, and a decider-only
        worker is eligible only by name.

        Args:
            count: Exactly this many workers.
            to: As many workers as it takes to leave this many. This is safe to repeat.
            workers: The workers with these names.
            all: Every eligible worker.
            task_list: Only workers that serve this task list.
            host: Only workers on this host.
            labels: Only workers that have all these labels.
            build: Only workers of this build.
            except_build: Only workers of any other build.
            keep: Refuse to leave fewer workers than this.
            timeout: Cancel and hand back the tasks that are still running after this long.
            id: A name for the request. A repeat within 7 days joins the first request, and so does an `id` alone.
            wait: If false, return as soon as the workers are chosen.
            dry_run: Only report which workers would be chosen.

        Returns:
            What became of each worker. A lost worker or a failed hook raises nothing, so look at the report's `ok`.

        Raises:
            Refused: Too few workers are eligible. Nothing was changed.

        Example:
            ```python
            report = client.shutdown(count=2, timeout=600)
            print([worker.name for worker in report.workers])
            ```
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
        """Restart workers in turn onto the code that is on their disks, as `starter restart` does.

        Each worker tries the new code, finishes its tasks, and replaces itself. Its process hooks run, but its exit
        and host hooks do not. Say how many with exactly one of `count`, `to`, `workers` and `all`.

        Args:
            count: Exactly this many workers.
            to: As many workers as it takes to leave this many as they are.
            workers: The workers with these names.
            all: Every worker, decider-only workers too. A worker that is still booting restarts by itself, and is not
                in the report.
            task_list: Only workers that serve this task list.
            host: Only workers on this host.
            labels: Only workers that have all these labels.
            build: Only workers of this build.
            except_build: Only workers of any other build.
            batch: How many workers restart at a time.
            timeout: Cancel and hand back the tasks that are still running this long into a worker's drain.
            id: A name for the request. A repeat joins the first request, and so does an `id` alone.
            wait: If false, return as soon as the workers are chosen.

        Returns:
            What became of each worker. The first failure halts the restart and raises nothing, so look at the
            report's `ok`.

        Raises:
            Refused: Too few workers are eligible. Nothing was changed.
        """
        given = {"count": count, "to": to, "workers": workers, "all": all, "timeout": timeout}
        given |= {"task_list": task_list, "host": host, "labels": labels, "build": build, "except_build": except_build}
        return self._service.restart.run(given, batch, id, wait=wait, gives_up=gives_up.get())

    def quiet(self, count: int | None = None, **selection: Unpack[SelectionKeywords]) -> list[ChosenWorker]:
        """Make workers take no more tasks or decisions, without exiting. Their periodic functions go on.

        Args:
            count: Exactly this many workers.
            **selection: Another way to say how many, and filters, as for `shutdown`.

        Returns:
            The workers that were chosen.
        """
        return self._service.control.quiet(Selection.of_keywords(count, selection))

    def resume(self, count: int | None = None, **selection: Unpack[SelectionKeywords]) -> list[ChosenWorker]:
        """Make quiet workers take tasks again.

        Args:
            count: Exactly this many workers.
            **selection: Another way to say how many, and filters, as for `shutdown`.

        Returns:
            The workers that were chosen.
        """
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
        """Size the fleet to its work, as `starter autoscale` does. The call blocks until `stop` is set.

        Args:
            min: The fewest workers.
            max: The most workers.
            wait: The longest that a task should wait for a slot.
            scale: A shell command that sets the number of workers on your platform. It gets the total in
                `CLOCKOUT_WORKERS`, and the difference in `CLOCKOUT_CHANGE`. Only a dry run can do without it.
            down_after: How long a worker must have been spare before it is retired.
            boot_timeout: How long to wait for a new worker to join.
            task_list: Only workers that serve this task list.
            host: Only workers on this host.
            labels: Only workers that have all these labels.
            build: Only workers of this build.
            except_build: Only workers of any other build.
            dry_run: Make decisions, but change nothing.
            on_decision: Called with each decision. Without it, decisions go to the logger `clockout.autoscale`.
            stop: Set this event, from another thread, to make the call return.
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
        """List the last 1,000 decisions of all autoscalers, the oldest first."""
        return self._service.inspect.scaling_decisions()

    def workers(self) -> list[WorkerInfo]:
        """List the live workers by name, with the tasks that each is running."""
        return self._service.inspect.workers()

    def lists(self) -> list[TaskListInfo]:
        """List the task lists, with how many tasks wait on each and for how long."""
        return self._service.inspect.lists()

    def pause_list(self, name: str) -> None:
        """Stop every worker from starting the tasks of the task list `name`, until the list is resumed.

        Running tasks go on, and the list still takes new tasks. The pause also holds for workers that start later, but
        RQ's own workers ignore it.
        """
        if unheeding := self._service.control.task_list(name).pause():
            logging.getLogger("clockout").warning("%s will ignore the pause of %s", ", ".join(unheeding), name)

    def resume_list(self, name: str, *, lift_retry_after: bool = False) -> None:
        """Let the tasks of a paused task list start again.

        Args:
            name: The task list's name.
            lift_retry_after: Also free the tasks that are held back because another task raised `RetryAfter`.
        """
        self._service.control.task_list(name).resume(lift_retry_after=lift_retry_after)

    def purge_list(self, name: str, *, dry_run: bool = False) -> int:
        """Cancel every task that is waiting on a task list, delayed tasks too. It does not ask first.

        It takes blocked and parked tasks, and plain RQ jobs, whose dependents stay deferred. It spares `on_end` hooks,
        and tasks that arrive or start meanwhile. A purged task is kept for its `keep_result`, and can be retried.

        Args:
            name: The task list's name.
            dry_run: Only count the tasks.

        Returns:
            How many tasks were cancelled, or would be.
        """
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
        """List tasks, with their inputs but without their results.

        By default it lists the running tasks, and then the waiting tasks. Tasks that have ended come the newest first.

        Args:
            failed: Short for `status="failed"`.
            task_list: Only tasks on this task list.
            limit: The most to return. By default there is no limit, and Redis is read in pages.
            offset: How many to skip first.
            status: Only tasks with this status. `"failed"` includes those that timed out, `"open"` is the queued and
                the running, and `"any"` is every task.
            name: Only tasks of this activity.
            error: Only tasks whose error's type or message has this text, in any case. A `TaskGroup.label` takes
                exactly that group. With no `status`, it looks at failed tasks and those that wait for a retry.
            match: Only tasks that have these values. A key is a header, an argument, a path such as `customer.id`, or
                `*` for any of those. An argument matches even if it was passed by position or left to its default,
                unless the default may be a secret. A plain RQ job is matched by its description.
            since: Only tasks that ended at this time or later. An open task goes by when it was enqueued or started.
            until: Only tasks from before this time, in the same sense.

        Example:
            ```python
            for task in client.tasks(status="failed", match={"customer.id": 7}, since=timedelta(hours=1)):
                print(task.id, task.error["message"])
            ```
        """
        status = status_with_failed(status, failed=failed)
        filters: TaskFilters = {"status": status, "task_list": task_list, "name": name, "error": error, "match": match}
        wanted = self._service.inspect.task_selection(filters | {"since": since, "until": until})
        return self._service.incidents.find(wanted, limit=limit, offset=offset)

    def group_tasks(self, by: Literal["error", "name"] = "error", **filters: Unpack[TaskFilters]) -> list[TaskGroup]:
        """Count tasks in groups, the largest group first.

        Args:
            by: `"error"` groups failed tasks by activity, error type and line. `"name"` groups tasks by activity.
            **filters: Which tasks to count, as for `tasks`.

        Example:
            ```python
            for group in client.group_tasks("error"):
                client.retry_tasks(name=group.name, error=group.label)
            ```
        """
        return self._service.incidents.groups(self._service.inspect.task_selection(filters), by)

    def retry_tasks(self, *, dry_run: bool = False, **filters: Unpack[TaskFilters]) -> int:
        """Run failed tasks again, the oldest first. Each keeps its id, and gets its attempts anew. It does not ask.

        Args:
            dry_run: Only count the tasks.
            **filters: Which tasks, as for `tasks`. With none, it takes every failed task.

        Returns:
            How many tasks were retried, or would be.
        """
        return self._act_on_tasks("retry", filters, dry_run)

    def cancel_tasks(self, *, force: bool = False, dry_run: bool = False, **filters: Unpack[TaskFilters]) -> int:
        """Cancel queued and running tasks. A running task gets to clean up. It does not ask first.

        Args:
            force: End running tasks at once, as `TaskHandle.cancel` does with `force`.
            dry_run: Only count the tasks.
            **filters: Which tasks, as for `tasks`. With none, it takes every open task except `on_end` hooks.

        Returns:
            How many tasks were cancelled, or would be.
        """
        return self._act_on_tasks("force" if force else "cancel", filters, dry_run)

    def delete_tasks(self, *, dry_run: bool = False, **filters: Unpack[TaskFilters]) -> int:
        """Remove tasks for good, as `TaskHandle.delete` does. It does not ask first.

        Args:
            dry_run: Only count the tasks.
            **filters: Which tasks, as for `tasks`. With none, it takes every task except those that are running
                and `on_end` hooks that are waiting.

        Returns:
            How many tasks were deleted, or would be.
        """
        return self._act_on_tasks("delete", filters, dry_run)

    def stats(self, *, since: Moment = 3600, task_list: str | None = None, name: str | None = None) -> list[Stats]:
        """Count the attempts of each minute, by task list and activity, the oldest minute first.

        Workers add their counts every 10 s, so a worker that is killed loses its last few seconds.

        Args:
            since: The first minute. The default is an hour ago, and a week is kept.
            task_list: Only this task list.
            name: Only this activity.
        """
        return self._service.statistics.by_minute(since, task_list, name)

    def log(self, *, limit: int | None = None, before: str | None = None) -> list[LogEntry]:
        """List who did what to the fleet, the newest entry first.

        The log has the changes made by the console, `starter`, clients and autoscalers, and the workers that were
        lost. It leaves out a client's ordinary calls on one task or run.

        Args:
            limit: The most to return. By default it is all that is kept, which is about 10,000.
            before: Only entries older than the entry with this id. Use it to read the next page.
        """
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
        """List runs, the newest first, without their results.

        A status, one tag and the times are looked up in indexes. The other filters read each run that is left.

        Args:
            status: Only runs with this status, or those that are `"stuck"`.
            name: Only runs of this workflow.
            limit: The most to return. By default there is no limit, and Redis is read in pages.
            tags: Only runs that have all these tags.
            since: Only runs that started at this time or later.
            until: Only runs that started before this time.
            waits_for_signal: Only runs that wait for the signal of this name, or with `True`, for any signal. A run
                in `wait_until` waits for every signal that it has a handler for.
        """
        inspect = self._service.inspect
        given: RunFilters = {"status": status, "name": name, "tags": tags, "since": since, "until": until}
        wanted = inspect.selection({**given, "waits_for_signal": waits_for_signal})
        return [listed.run for listed in inspect.runs(wanted, limit=limit)]

    def count_runs(self, **filters: Unpack[RunFilters]) -> int:
        """Count the runs that match the `filters`, which are those of `runs`."""
        return self._service.inspect.count_runs(self._service.inspect.selection(filters))

    def cancel_runs(self, *, dry_run: bool = False, **filters: Unpack[RunFilters]) -> int:
        """Cancel open runs, as `RunHandle.cancel` does. It does not ask first.

        Args:
            dry_run: Only count the runs.
            **filters: Which runs, as for `runs`. Give at least one.

        Returns:
            How many runs were cancelled, or would be.
        """
        runs = self._service.control.many_runs(self._service.inspect.selection(filters))
        return runs.count_open if dry_run else runs.cancel()

    def reset_runs(self, to: int | str, *, dry_run: bool = False, **filters: Unpack[RunFilters]) -> int:
        """Rewind runs, as `RunHandle.reset` does. It does not ask first.

        Args:
            to: The first event to drop, such as `"last-failure"`. A run that has no such event is left alone.
            dry_run: Only count the runs.
            **filters: Which runs, as for `runs`. Give at least one. With no `status`, it takes only open runs.

        Returns:
            How many runs were reset, or would be.
        """
        runs = self._service.control.many_runs(self._service.inspect.selection(filters))
        return runs.preview_reset(to)[0] if dry_run else runs.reset(to)

    def delete_runs(self, *, dry_run: bool = False, **filters: Unpack[RunFilters]) -> int:
        """Remove closed runs for good, as `RunHandle.delete` does. It does not ask first.

        Args:
            dry_run: Only count the runs.
            **filters: Which runs, as for `runs`. With none, it takes every closed run. Each earlier run of an id is
                judged by its own tags.

        Returns:
            How many runs were deleted, or would be.
        """
        runs = self._service.control.closed_runs(self._service.inspect.selection(filters))
        return runs.count if dry_run else runs.delete()

    def close(self) -> None:
        """Close the client's connections, as leaving a `with` block does. A later call opens new connections."""
        self._own.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Client {self._own.shown_url}>"

    def _act_on_tasks(self, action: str, filters: TaskFilters, dry_run: bool) -> int:
        from clockout._incidents.task_actions import Action

        tasks = self._service.incidents.plan(Action(action), self._service.inspect.task_selection(filters))
        return tasks.count if dry_run else tasks.run()

    def _handle_of(self, id: str, *, run: bool) -> Handle[Any]:
        """Looks in Redis, and then in this process's outboxes."""
        transactions.refuse_if_unsent(id, transactions.open_now())
        try:
            handle = self._handle_from_redis(id)
        except NotFound:
            ours = [it for ref in outboxes.valuerefs() if (it := ref()) and it._is_for(self)]  # noqa: SLF001
            if not ours or not isinstance(service := self._service, Service):
                raise
            waiting = next(filter(None, (it._handle_of_row(id) for it in ours)), None)  # noqa: SLF001
            # Redis is read again, since the row may have been relayed meanwhile.
            handle = waiting or self._handle_from_redis(standing_for(service._store, id))  # noqa: SLF001
        if isinstance(handle, RunHandle) != run:
            kind = "task" if run else "run"
            raise InvalidInput(f"{id} is a {kind}; use client.{kind}()")
        return handle

    def _handle_from_redis(self, id: str) -> Handle[Any]:
        kind = RunHandle if isinstance(self._service.inspect.read(id), RunInfo) else TaskHandle
        return kind(self._service, id, None)
