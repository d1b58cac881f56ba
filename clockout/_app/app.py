"""The application: all that a worker is allowed to run."""

import ast
import inspect
import linecache
import sys
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar, Unpack, overload

from clockout._app import flow, references
from clockout._app.calls import WITH_ARTICLE, Kind
from clockout._app.definitions import (
    Activity,
    Defined,
    Definition,
    DjangoTask,
    Workflow,
    definition_of,
    importable_name,
)
from clockout._app.keywords import ActivityKeywords, OptionsOfAnyActivity, WorkflowKeywords
from clockout._app.options import RunOptions, TaskOptions, checked_defaults
from clockout._app.process_hooks import ProcessInfo
from clockout._app.retry import Retry
from clockout._app.schedule import PeriodicTask, Schedule, as_target
from clockout._app.sender import Sender
from clockout._core.errors import InvalidInput
from clockout._core.limits import HOOK, Duration, check_name
from clockout._core.text import quoted
from clockout._values import callables

if TYPE_CHECKING:
    from clockout._client.async_client import AsyncClient
    from clockout._client.client import Client
    from clockout._core.models import Description
    from clockout._core.reports import ExitReport


def is_now() -> bool:
    """True during an import, in Django's set-up, and in the part of a script that an import of it would run."""
    frame = inspect.currentframe()
    while frame:
        module, function = frame.f_globals.get("__name__"), frame.f_code.co_name
        if (module, function) == ("django.apps.registry", "populate"):
            return True
        if function == "<module>":
            return module != "__main__" or _is_outside_main_block(frame)
        frame = frame.f_back
    return False


def _is_outside_main_block(script: FrameType) -> bool:
    """A prompt and `python -c` have no file for a worker to import."""
    file = script.f_code.co_filename
    if file.startswith("<"):
        return False
    try:
        statements = ast.parse("".join(linecache.getlines(file))).body
    except SyntaxError:  # It has been edited since it began.
        return True
    return not any(
        isinstance(it, ast.If)
        and ast.unparse(it.test) in ("__name__ == '__main__'", "'__main__' == __name__")
        and it.lineno <= script.f_lineno <= (it.body[-1].end_lineno or 0)
        for it in statements
    )


# A hook's database may be down for a long weekend.
_HOOK_RETRY = Retry(attempts=None, within=7 * 86400)

Hooks = list[Callable[..., Any]]


@dataclass(eq=False)
class Registry:
    # The app's name, if it was given one, and the module that made it.
    name: str | None = None
    home: str = ""
    sender: Sender = field(default_factory=Sender)
    activities: dict[str, Definition] = field(default_factory=dict)
    workflows: dict[str, Definition] = field(default_factory=dict)
    periodic: dict[str, PeriodicTask] = field(default_factory=dict)
    schedules: dict[str, Schedule] = field(default_factory=dict)
    around_task: list[Callable[[], AbstractContextManager[Any]]] = field(default_factory=list)
    # For the activity of each hook, the kinds and names that it is for; or None, for all.
    on_end: dict[str, set[tuple[Kind, str]] | None] = field(default_factory=dict)
    on_process_start: Hooks = field(default_factory=list)
    on_process_exit: Hooks = field(default_factory=list)
    on_exit: Hooks = field(default_factory=list)
    on_host_exit: Hooks = field(default_factory=list)
    # The tables that its workers relay, each a `Database` of `_outbox`.
    outboxes: list[Any] = field(default_factory=list)
    # For each "limit" or "rate" and its name, the first activity that declared it.
    rules: dict[tuple[str, str], Definition] = field(default_factory=dict)

    def declare_rules(self, activity: Definition) -> None:
        """Activities that share a limit or a rate must agree on it."""
        for option in flow.GATES:
            if rule := activity.given.get(option):
                name = rule["name"] or activity.name
                first = self.rules.setdefault((option, name), activity)
                if first.name != activity.name and (difference := flow.difference(first.given[option], rule)):
                    both = f"{first.name} and {activity.name}"
                    raise InvalidInput(f"{both} share the {option} named {name!r}, but give it {difference}")

    @property
    def definitions(self) -> tuple[Definition, ...]:
        return *self.activities.values(), *self.workflows.values()

    def hooks_for(self, ended: Definition) -> list[Definition]:
        """A hook's own task has none."""
        names = (name for name, only in self.on_end.items() if only is None or (ended.kind, ended.name) in only)
        return [] if ended.is_hook else [self.activities[name] for name in names]

    def of_kind(self, kind: Kind) -> dict[str, Definition]:
        return self.activities if kind == "activity" else self.workflows

    def find(self, kind: Kind, name: str) -> Definition:
        """The activity or workflow of this name; without its code, if this app does not have it."""
        return self.of_kind(kind).get(name) or Definition(kind, None, name, {})


P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")
Plain = TypeVar("Plain", bound=Callable[[], object])
ProcessHook = TypeVar("ProcessHook", bound=Callable[[ProcessInfo], object] | Callable[[], object])
Ended = TypeVar("Ended", bound="Callable[[Description], object]")
Reporting = TypeVar("Reporting", bound="Callable[[ExitReport], object] | Callable[[], object]")


class _ActivityDecorator(Protocol):
    def __call__(self, function: Callable[P, R], /) -> Activity[P, R]: ...


class _BatchDecorator(Protocol):
    """Its tasks take one item and its function takes a list, which no one signature can say."""

    def __call__(self, function: Callable[[list[Any]], object], /) -> Activity[..., Any]: ...


class _WorkflowDecorator(Protocol):
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> Workflow[P, R]: ...


class App:
    """Your application: the activities, workflows, schedules and hooks that a worker may run.

    `worker --app MODULE` imports the module, and serves the `App` that is named `app` there.

    Args:
        name: Tells this app from other apps on the same Redis. Two named apps are versions of one app only if their
            names are equal. An app with no name is recognised by its module and its functions. If Clockout takes a
            renamed module for another app, give the old module's name here.
        defaults: Options for every activity that does not give its own. Options that only workflows have, such as
            `keep_history`, apply to every workflow.

    Example:
        ```python
        app = App(defaults={"retry": Retry(attempts=3), "keep_result": 3600})
        ```
    """

    def __init__(self, *, name: str | None = None, defaults: Mapping[str, Any] | None = None) -> None:
        home = importable_name(sys._getframe(1).f_globals.get("__name__"))
        self._registry = Registry(None if name is None else check_name("an app's name", name), home)
        self._was_made_at_import = is_now()
        self._activity_defaults, self._workflow_defaults = checked_defaults(defaults)

    @property
    def client(self) -> "Client":
        """The client that `enqueue` and `start` use when you call them on this app's activities and workflows.

        It is a plain `Client()` until you assign another. Inside a worker, it uses the worker's Redis.
        """
        return self._registry.sender.blocking

    @client.setter
    def client(self, client: "Client | AsyncClient") -> None:
        self._registry.sender.use(client)

    @overload
    def activity(
        self, function: Callable[P, R], /, *, name: str | None = None, **options: Unpack[ActivityKeywords]
    ) -> Activity[P, R]: ...
    @overload
    def activity(  # type: ignore[overload-overlap]
        self, /, *, batch: flow.Batch, name: str | None = None, **options: Unpack[OptionsOfAnyActivity]
    ) -> _BatchDecorator: ...
    @overload
    def activity(self, /, *, name: str | None = None, **options: Unpack[ActivityKeywords]) -> _ActivityDecorator: ...
    def activity(self, function: Any = None, /, *, name: str | None = None, **options: Any) -> Any:
        """Register a function for workers to run as tasks. Use it as a decorator, with or without options.

        The function's annotations check its arguments and its result. An annotation may be text, and may name a local
        class, or a type that is imported under `if TYPE_CHECKING`. Clockout then runs that import itself.

        Any callable can be an activity, such as a bound method, a partial or an object. A caller can override a
        partial's keywords, so bind by position whatever must stay fixed. A method that is decorated in its class runs
        on a new instance for each task. To keep an instance, register its method: `app.activity(Mailer(host).send)`.

        Args:
            function: A `def` or `async def` function. An async function must not block, since tasks share its loop.
            name: The name that tasks are stored under. The default is the function's name, or an object's class name.
            **options: Options for every call, such as `retry`, `task_list` and `start_to_close`.

        Returns:
            An `Activity`, which you can enqueue, or still call as an ordinary function.

        Raises:
            InvalidInput: An option is wrong, the name is taken, or the function is a generator.

        Example:
            ```python
            @app.activity(retry=Retry(attempts=3), start_to_close=120)
            def resize(path: str, width: int) -> str:
                return f"{width}-{path}"
            ```
        """
        return self._activity(function, name, options, self._activity_defaults)

    def _activity(self, function: Any, name: str | None, options: dict[str, Any], defaults: dict[str, Any]) -> Any:
        own = TaskOptions.check(options, ActivityKeywords.__optional_keys__)
        given = flow.as_declared(defaults | own)

        def register(function: Callable[..., Any]) -> Activity[..., Any]:
            if callables.is_generator(function):
                raise InvalidInput(f"activity {callables.name_of(function)} is a generator; return a list instead")
            made: Activity[..., Any] = Activity(function, _name_of(function, name), given)
            definition_of(made).from_defaults = defaults.keys() - own.keys()
            definition_of(made).check_batch()
            definition_of(made).check_keys()
            self._registry.declare_rules(definition_of(made))
            _register(self._registry, definition_of(made))
            return made

        return register if function is None else register(function)

    @overload
    def workflow(
        self,
        function: Callable[P, Coroutine[Any, Any, R]],
        /,
        *,
        name: str | None = None,
        **options: Unpack[WorkflowKeywords],
    ) -> Workflow[P, R]: ...
    @overload
    def workflow(self, /, *, name: str | None = None, **options: Unpack[WorkflowKeywords]) -> _WorkflowDecorator: ...
    def workflow(self, function: Any = None, /, *, name: str | None = None, **options: Any) -> Any:
        """Register an `async def` function as a workflow, whose runs survive restarts. Use it as a decorator.

        Workers replay the function over a run's history, so it must do the same thing each time. Leave files,
        databases and the network to activities.

        Args:
            function: An `async def` function.
            name: The name that runs are stored under. The default is the function's name.
            **options: Options for every run, such as `timeout` and `keep_history`.

        Returns:
            A `Workflow`, which you can start.

        Raises:
            InvalidInput: An option is wrong, the name is taken, or the function is not async.

        Example:
            ```python
            @app.workflow
            async def publish(path: str) -> str:
                await workflow.sleep(3600)
                return await workflow.execute(resize, path, 200)
            ```
        """
        given = self._workflow_defaults | RunOptions.check(options, WorkflowKeywords.__optional_keys__)

        def register(function: Callable[..., Any]) -> Workflow[..., Any]:
            made: Workflow[..., Any] = Workflow(function, _name_of(function, name), given)
            if not callables.is_async(function, through_decorators=True):
                raise InvalidInput(f"workflow {made.name} must be defined with `async def`")
            _register(self._registry, definition_of(made))
            return made

        return register if function is None else register(function)

    def every(
        self,
        interval: Duration,
        *,
        name: str | None = None,
        immediately: bool = True,
        timeout: Duration | None = None,
        jitter: Duration = 0,
    ) -> Callable[[Plain], Plain]:
        """Have every worker call a function at a fixed rate. For one call in the whole fleet, use `schedule`.

        The function is `def` or `async def`, and takes no arguments. Calls never overlap, and ticks that pass during a
        call are dropped. An exception is logged, and the next tick still comes.

        A worker runs all such functions in one child process. A stopping worker begins no new call, and treats a
        running call as it treats a task. These calls do not count as work for `--max-idle-time` or `--burst`, and a
        `--decider-only` worker makes none.

        Args:
            interval: The time between ticks, in seconds or as a `timedelta`.
            name: The name in logs and listings. The default is the function's name.
            immediately: Whether the first call comes when the worker starts, or after one interval.
            timeout: How long each call may take before it is cancelled.
            jitter: Delays each tick at random by up to this long. The delays do not add up.

        Raises:
            InvalidInput: The app's import is over, so no worker would learn of the function.

        Example:
            ```python
            @app.every(5, timeout=60)
            def clean_scratch_folder() -> None: ...
            ```
        """
        if callable(interval):
            raise InvalidInput("@app.every needs an interval, as in @app.every(5)")

        def register(function: Plain) -> Plain:
            task = PeriodicTask(function, interval, name=name, immediately=immediately, timeout=timeout, jitter=jitter)
            self._refuse_after_import(f"periodic task {task.name}", "@app.every")
            _add(self._registry.periodic, "a periodic task", task.name, task)
            return function

        return register

    def schedule(
        self,
        target: Activity[..., Any] | Workflow[..., Any] | DjangoTask,
        /,
        *,
        every: Duration | None = None,
        cron: str | None = None,
        timezone: str = "UTC",
        name: str | None = None,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        overlap: bool = False,
        catch_up: int = 1,
    ) -> None:
        """Enqueue an activity or start a workflow at set times, once for the whole fleet.

        Call this at the top level of a module that workers import. To make a schedule later, as from a web request,
        use `Client.put_schedule`.

        The latest build that has a running worker decides. Its schedules replace those of older builds, and a schedule
        that it lacks is removed. A pause lasts through deploys. Ticks follow Redis's clock. If that clock is set back
        by more than one tick, the schedule follows the new time.

        Args:
            target: An activity, a workflow or a Django task. It may have options, such as
                `report.options(priority=10)`, and each tick carries the headers that those options give.
            every: The time between ticks. They fall on its multiples since the epoch, so 3600 is on the hour.
            cron: A cron line, in place of `every`.
            timezone: The zone in which `cron` is read, such as `"Europe/Berlin"`.
            name: The schedule's name, which is unique in the fleet. The default is the target's name.
            args: The target's positional arguments.
            kwargs: The target's keyword arguments.
            overlap: Whether a tick fires while the previous tick's task or run is unfinished. By default the tick is
                skipped, unless a deploy has left the previous task parked or on a list that the schedule no longer
                uses.
            catch_up: How many of the latest missed ticks fire after downtime, oldest first, up to 10,000. With more
                than 1, a tick waits for the previous one instead of being skipped. With 0, a tick is dropped once it
                is a minute late, or the next is due.

        Raises:
            InvalidInput: The app's import is over, the cron line or the arguments are wrong, or the target has an
                option that means nothing for a tick, such as `id` or `run_at`. A `Unique` target cannot have both
                `overlap` and a `catch_up` above 1, since its ticks would merge.

        Example:
            ```python
            app.schedule(report, cron="30 2 * * *", timezone="Europe/Berlin", args=["nightly"])
            ```
        """
        if not isinstance(defined := as_target(target, args), Defined):
            raise InvalidInput(f"app.schedule takes an activity or a workflow, not {quoted(target)}")
        name = check_name("a schedule's name", defined.name if name is None else name)
        self._refuse_after_import(f"schedule {name}", "app.schedule")
        when: dict[str, Any] = {"every": every, "cron": cron, "timezone": timezone}
        made = Schedule(name, definition_of(defined), args, kwargs or {}, **when, overlap=overlap, catch_up=catch_up)
        definition_of(defined).resolve_again_later()
        _add(self._registry.schedules, "a schedule", name, made)

    def outbox(self, outbox: Any, /) -> None:
        """Have this app's workers move an outbox's calls from your database to Redis.

        Call this at the top level of a module that workers import.

        Args:
            outbox: A `clockout.outbox.Outbox`.
        """
        if isinstance(outbox, type) or not hasattr(outbox, "_join"):
            raise InvalidInput(f"app.outbox takes a clockout.outbox.Outbox(engine), not a {type(outbox).__name__}")
        self._refuse_after_import("the outbox's relay", "app.outbox")
        outbox._join(self._registry)

    def _refuse_after_import(self, what: str, call: str) -> None:
        if self._was_made_at_import and not is_now():
            raise InvalidInput(
                f"{what} would never run, since a worker has only what importing the app declares. "
                f"Move {call} to the top level of a module that the worker imports"
            )

    @overload
    def around_task(self, function: Plain, /) -> Plain: ...
    @overload
    def around_task(self, /) -> Callable[[Plain], Plain]: ...
    def around_task(self, function: Any = None, /) -> Any:
        """Wrap every attempt at an activity in your own code, for example to set the current tenant.

        The first wrapper that you register is the outermost. Django's tasks are wrapped too, but workflows, periodic
        functions and plain RQ jobs are not. Each attempt starts with a copy of the context variables as the import and
        `on_process_start` left them.

        Args:
            function: A plain generator that takes no arguments and yields once. It wraps async tasks too, and must not
                block if you have any. The task's exception is raised at the `yield`. If the generator catches the
                exception, the task returns `None`, which the task's annotation must allow.

        Example:
            ```python
            @app.around_task
            def as_its_tenant():
                tenant.set(activity.info().headers["tenant"])
                yield
            ```
        """

        def register(function: Callable[..., Any]) -> Callable[..., Any]:
            self._registry.around_task.append(_as_context_manager(function))
            return function

        return register if function is None else register(function)

    @overload
    def on_end(  # type: ignore[overload-overlap]
        self, /, *only: Activity[..., Any] | Workflow[..., Any], name: str | None = None
    ) -> Callable[[Ended], Ended]: ...
    @overload
    def on_end(self, function: Ended, /) -> Ended: ...
    def on_end(self, /, *only: Any, name: str | None = None) -> Any:
        """Call a function whenever a task or a run ends, however it ends.

        Completing, failing for good, timing out and being cancelled are endings, and so is the deletion of an open
        task. A retry and a `continue_as_new` are not. The function takes the `Description` of what ended, without the
        list of attempts.

        The hook runs as a task of its own, at least once, so make it safe to repeat. That task has the headers of what
        ended, and `around_task` wraps it. It goes ahead of other tasks on the same list, or on another list if that one
        has no worker. Hooks may finish in any order. A hook that raises is retried for a week, and then kept as a
        failed task.

        Args:
            *only: The activities and workflows to watch. With none, the hook watches the whole app, and Django's tasks.
            name: The hook's name, by default its module and function, as in `tracking.record`. When you rename a hook
                that has tasks waiting, give the old name here.

        Example:
            ```python
            @app.on_end(resize)
            def record(ended: Description) -> None:
                print(ended.id, ended.status, ended.error)
            ```
        """
        if len(only) == 1 and callable(only[0]) and not isinstance(only[0], Defined):
            return self.on_end(name=name)(only[0])
        for it in only:
            if not isinstance(it, Defined) or definition_of(it).app is not self._registry:
                raise InvalidInput(f"@app.on_end takes activities and workflows of this app, not {quoted(it)}")
        types = {(definition_of(it).kind, it.name) for it in only} or None

        def register(function: Callable[..., Any]) -> Callable[..., Any]:
            hook = _as_hook(function, name)
            known = self._registry.activities.get(hook.name)
            if not (known and known.is_hook and known.function is hook.function):  # It may be decorated twice.
                _register(self._registry, hook)
            before = self._registry.on_end.get(hook.name, set())
            self._registry.on_end[hook.name] = None if before is None or types is None else before | types
            return function

        return register

    @overload
    def on_process_start(self, function: ProcessHook, /) -> ProcessHook: ...
    @overload
    def on_process_start(self, /) -> Callable[[ProcessHook], ProcessHook]: ...
    def on_process_start(self, function: Any = None, /) -> Any:
        """Run a function in each child process before its first task, to open whatever tasks share.

        The worker is ready once a child process has run these hooks. They may take any time, unless the worker has a
        `--hook-timeout`. What a hook sets up lasts, except for an alarm, and handlers for TERM, INT and URG.

        Args:
            function: A `def` or `async def` function. An async hook runs on the loop that async activities use. A hook
                with no parameter runs in the processes for tasks and for periodic functions. A hook that takes a
                `ProcessInfo` runs in deciders too. If the parameter has a default, or the hook has another decorator,
                annotate the parameter as `ProcessInfo`, and have that decorator use `functools.wraps`.

        Example:
            ```python
            @app.on_process_start
            def connect() -> None:
                shared["db"] = sqlite3.connect("notes.db")
            ```
        """
        return _hook(self._registry.on_process_start, "on_process_start", function)

    @overload
    def on_process_exit(self, function: ProcessHook, /) -> ProcessHook: ...
    @overload
    def on_process_exit(self, /) -> Callable[[ProcessHook], ProcessHook]: ...
    def on_process_exit(self, function: Any = None, /) -> Any:
        """Run a function in each child process after its last task, to close whatever tasks shared.

        The last hook that you register runs first. A process that crashes or is killed runs no hooks.

        Args:
            function: A `def` or `async def` function, which may take a `ProcessInfo`, as for `on_process_start`.
        """
        return _hook(self._registry.on_process_exit, "on_process_exit", function)

    @overload
    def on_exit(self, function: Reporting, /) -> Reporting: ...
    @overload
    def on_exit(self, /) -> Callable[[Reporting], Reporting]: ...
    def on_exit(self, function: Any = None, /) -> Any:
        """Run a function once whenever the worker exits in good order, after its tasks have ended.

        The last hook that you register runs first. Each hook is limited by `--hook-timeout`, and a failure does not
        stop the others. Hooks run in a fork of the worker's main process, so they see nothing that tasks set up, and
        none of the import's threads.

        Args:
            function: A function that takes an `ExitReport`, or nothing.
        """
        return _hook(self._registry.on_exit, "on_exit", function)

    @overload
    def on_host_exit(self, function: Reporting, /) -> Reporting: ...
    @overload
    def on_host_exit(self, /) -> Callable[[Reporting], Reporting]: ...
    def on_host_exit(self, function: Any = None, /) -> Any:
        """Run a function when the last worker on a host retires, for example to power the machine off.

        A worker retires through `starter shutdown` or `--max-idle-time`. A signal or a crash never runs this hook.
        It runs after the `on_exit` hooks, and in the same way.

        Args:
            function: A function that takes an `ExitReport`, or nothing.
        """
        return _hook(self._registry.on_host_exit, "on_host_exit", function)


def registry_of(app: App) -> Registry:
    return app._registry


def _register(registry: Registry, definition: Definition) -> None:
    _add(registry.of_kind(definition.kind), WITH_ARTICLE[definition.kind], definition.name, definition)
    definition.app = registry
    definition.reference = references.register(definition.kind, definition.name, definition)


def _hook(hooks: Hooks, moment: str, function: Callable[..., Any] | None) -> Callable[..., Any]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        if not callable(function):
            raise InvalidInput(f"@app.{moment} takes a function, not {quoted(function)}")
        hooks.append(function)
        return function

    return register if function is None else register(function)


def _as_hook(function: Callable[..., Any], name: str | None) -> Definition:
    try:
        if isinstance(function, Defined) or callables.is_generator(function):
            raise TypeError
        callables.signature_of(function).bind(None)
    except TypeError:
        takes = "a plain `def` or `async def` with one parameter, for the Description of what has ended"
        raise InvalidInput(f"@app.on_end decorates {takes}, not {quoted(function)}") from None
    module = importable_name(getattr(callables.without_partials(function), "__module__", None))
    name = f"{module}.{callables.name_of(function)}" if name is None else name
    hook = Definition("activity", function, HOOK + name, TaskOptions.check({"retry": _HOOK_RETRY}, ["retry"]))
    hook.is_hook = True
    return hook


def _as_context_manager(function: Callable[..., Any]) -> Callable[[], AbstractContextManager[Any]]:
    if not any(map(inspect.isgeneratorfunction, callables.layers(function, through_decorators=True))):
        raise InvalidInput(
            f"@app.around_task takes a plain `def` with one `yield`, for async tasks too, not {quoted(function)}"
        )
    try:
        callables.signature_of(function).bind()
    except TypeError:
        raise InvalidInput("a function for @app.around_task takes no arguments; it can call activity.info()") from None

    def enter() -> AbstractContextManager[Any]:
        made = function()  # It may have `@contextmanager` on it already.
        return contextmanager(lambda: made)() if inspect.isgenerator(made) else made

    return enter


def _name_of(function: object, name: str | None) -> str:
    if not callable(function):
        raise InvalidInput(f"expected a function, not {quoted(function)}; options go by keyword, as in name=...")
    return name if name is not None else callables.name_of(function)


def _add(registry: dict[str, T], kind: str, name: str, item: T) -> None:
    if name in registry:
        raise InvalidInput(f"this app already has {kind} named {name!r}; give one of them another name=")
    registry[name] = item
