"""Activities and workflows: the objects that users hold, and the definition inside each."""

import contextlib
import functools
import math
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Set
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, ParamSpec, Protocol, Self, TypeVar, Unpack, overload

from clockout._app import by_name, flow, options
from clockout._app.calls import OPTIONS, WITH_ARTICLE, Call, Input, Kind
from clockout._app.headers import with_incidental
from clockout._app.keywords import RunKeywords, TaskKeywords
from clockout._app.options import Options, RunOptions, TaskOptions
from clockout._app.published import Published
from clockout._app.sender import OF_NO_APP, Sender
from clockout._app.signature import Signature
from clockout._core.errors import InvalidInput
from clockout._core.limits import check_name
from clockout._core.small_tools import Transparent, cached_property
from clockout._core.text import quoted

if TYPE_CHECKING:  # A producer that calls by name imports none of the modules that look at code.
    from clockout._app.references import Reference
    from clockout._client.async_handles import AsyncRunHandle, AsyncTaskHandle
    from clockout._client.handles import RunHandle, TaskHandle
    from clockout._values.annotations import Annotations

P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)


class DjangoTask(Protocol):
    def get_backend(self) -> Any: ...


class Owner(Protocol):
    """An app: the name that it was given, if any, and the module that made it."""

    name: str | None
    home: str
    sender: Sender
    around_task: list[Callable[[], AbstractContextManager[Any]]]
    on_end: "dict[str, set[tuple[Kind, str]] | None]"

    @property
    def definitions(self) -> "tuple[Definition, ...]": ...

    def hooks_for(self, ended: "Definition") -> "list[Definition]": ...


def importable_name(module: object) -> str:
    """A script is `__main__` to itself, and has its file's name in a worker."""
    if module in ("__main__", "__mp_main__"):
        main = sys.modules["__main__"]
        spec = getattr(main, "__spec__", None)
        return str(spec.name) if spec else Path(getattr(main, "__file__", None) or "__main__").stem
    return str(module or "")


class Definition:
    """A name and options, with the function if its code is at hand, or else perhaps what workers have published."""

    def __init__(self, kind: Kind, function: Callable[..., Any] | None, name: str, given: Mapping[str, Any]) -> None:
        self.kind = kind
        self.name = check_name(f"the name of {kind}", name)
        self.function: Callable[..., Any] | None = None
        self.is_async = False
        # Whether it is the activity that runs an `on_end` hook.
        self.is_hook = False
        # The options that were set, in their JSON form.
        self.given = dict(given)
        # Those of them that came from `.options(...)`.
        self.given_for_call: dict[str, Any] = {}
        # The names of those that are only its app's defaults.
        self.from_defaults: Set[str] = frozenset()
        self.published: Published | None = None
        self._published_schema: Mapping[str, Any] = {}
        self.app: Owner | None = None
        self.module = ""
        # What a pickle finds it by.
        self.reference: Reference | None = None
        self._annotations: Annotations | None = None
        self._origin = self
        if function is not None:
            self._take(function)

    def _take(self, function: Callable[..., Any]) -> None:
        # The last is for its signature, which may be built in a process that is out of descriptors.
        from clockout._values import (
            annotations,
            callables,
            parameter_codecs,  # noqa: F401
        )

        # A callable object may be a container too, which is false while it is empty.
        may_be_false = hasattr(type(function), "__len__") or hasattr(type(function), "__bool__")
        self.function = functools.partial(function) if may_be_false else function
        self.is_async = callables.is_async(function)
        self.module = importable_name(getattr(callables.without_partials(function), "__module__", None))
        self._annotations = annotations.Annotations(function)

    def __copy__(self) -> "Definition":
        made = object.__new__(Definition)
        vars(made).update(vars(self))
        return made

    def with_stand_in(self, function: Callable[..., Any]) -> "Definition":
        """With other code behind the same signature."""
        changed = self.__copy__()
        changed.function = function
        return changed

    @cached_property
    def signature(self) -> Signature:
        """Built on first use, when the annotations can be resolved, and shared with every copy that has options."""
        if self._origin is not self:
            return self._origin.signature
        return self._new_signature()

    def _new_signature(self) -> Signature:
        """A batch's is that of one item. A hook's arguments come from no caller."""
        function = None if self.is_hook else self.function
        return Signature(self.name, function, self._annotations, of_one_item=bool(self.given.get("batch")))

    def resolve_again_later(self) -> None:
        """For a signature that was needed in mid-import, when a circular import cannot give its types yet."""
        if self.signature.refusals:
            for definition in (self, self._origin):
                vars(definition).pop("signature", None)

    @cached_property
    def options(self) -> Options:
        return OPTIONS[self.kind].load(self.given)

    @property
    def declared_options(self) -> Mapping[str, Any]:
        """Those of its decorator."""
        return self._origin.given if self.function else {}

    @property
    def own_options(self) -> dict[str, Any]:
        """Those that its caller gave, with the headers of that one's client."""
        usual, given = self.declared_options, self.given.items()
        return {name: it for name, it in given if name in self.given_for_call or usual.get(name, ...) != it}

    def with_options(self, given: Mapping[str, Any]) -> "Definition":
        changed = self.__copy__()
        changed.given = Options.combine(self.given, given)
        vars(changed).pop("options", None)
        return changed

    def inheriting(
        self, headers: Mapping[str, str] | None, incidental: Iterable[str], priority: int | None = None
    ) -> "Definition":
        """With these too, which are checked already. Its own win."""
        inherited: dict[str, Any] = {"priority": priority} if priority and "priority" not in self.given else {}
        if all_headers := {**(headers or {}), **(self.given.get("headers") or {})}:
            inherited = with_incidental({**inherited, "headers": all_headers}, incidental)
        return self.with_options(inherited) if inherited else self

    def as_published(self, published: Published) -> "Definition":
        """With the options and the schema that workers have published. Options that were given here still win."""
        changed = self.as_described(published.options, published.schema)
        changed.published = published
        return changed

    def as_described(self, options: Mapping[str, Any], schema: Mapping[str, Any]) -> "Definition":
        """The same, but that the schema only serves to find what a `by` names, and checks no input."""
        changed = self.with_options(Options.combine(options, self.given))
        changed._published_schema = schema
        return changed

    def prepare(self, args: Any, kwargs: Mapping[str, Any], *, in_workflow: bool = False) -> Call:
        """Check a call's arguments, and put it in the form that is stored. Every task and run begins here.

        A workflow's call is made again at each replay, so a `by` that a deploy has added must not refuse it.
        """
        if self.given_for_call and not in_workflow:
            options.refuse_outside_workflow(self.name, self.given_for_call)
        input, lenient = self.signature.dump_input(args, kwargs), in_workflow
        if self.published is None:
            call = Call(self.kind, self.name, self.options, input, self.signature.digest if self.function else None)
        else:
            taker = self.published.that_takes(**input)
            call = Call(self.kind, self.name, self.options, by_name.as_meant(taker, args, kwargs, input), taker.digest)
            lenient |= taker is not self.published  # It is for an earlier build.
        if self.options.has_flow_control:
            call.keys = self.keys_in(call.input, lenient=lenient)
        if self.options.id:
            call.parameters = self.parameters
        return call

    def keys_in(self, input: Input, *, lenient: bool) -> dict[str, Any]:
        """The value of each path that its `by` options name."""
        if self.given.keys().isdisjoint(flow.KEYED):
            return {}
        from clockout._app import flow_keys, sameness

        keys = flow_keys.headers_in(self.name, self.given, lenient=lenient)
        if flow.is_unique_by_all_arguments(self.given):
            keys[sameness.ALL_ARGUMENTS] = sameness.digest_of_arguments(self.parameters, input)
        if not self.keyed_by:
            return keys
        try:
            return keys | flow_keys.values_in(self.name, self.given, self.parameters, input, lenient=lenient)
        except InvalidInput:
            flow_keys.check_paths(self.name, self.given, self.parameters)  # Which has better advice, if it applies.
            raise

    @property
    def keyed_by(self) -> set[str]:
        """The arguments that its `by` options name."""
        return {path.partition(".")[0] for _, path in flow.keyed_paths(self.given)}

    def check_keys(self) -> None:
        """Refuse a `by` that names nothing. Annotations that cannot be resolved yet are left to the worker's start."""
        if self.function is None or not self.keyed_by:
            return None
        from clockout._app import flow_keys
        from clockout._values import callables

        if "signature" in vars(self._origin):
            return flow_keys.check_paths(self.name, self.given, self.signature.whole_schema)
        schema = flow_keys.schema_of_names(callables.signature_of(self.function).parameters.values())
        if any("." in path for _, path in flow.keyed_paths(self.given)):
            with contextlib.suppress(Exception):
                if not (early := self._new_signature()).refusals:
                    schema = early.schema()
        return flow_keys.check_paths(self.name, self.given, schema)

    def check_batch(self) -> None:
        """Refuse a function that cannot take a batch. Annotations that cannot be resolved yet are left as above."""
        if (batch := self.given.get("batch")) and self._annotations:
            from clockout._values import batch_items

            batch_items.check(self.name, self._annotations)
            for deadline in ("schedule_to_start", "schedule_to_close"):
                if (self.given.get(deadline) or math.inf) <= batch["wait"]:
                    raise InvalidInput(f"the {deadline} of {self.name} must be longer than the wait of its Batch")

    def about(self) -> dict[str, Any]:
        """What a worker publishes."""
        schema = self.signature.schema_with_defaults(self.keyed_by)
        self.check_keys()
        about: dict[str, Any] = {"options": self.given, "schema": schema}
        if self.kind == "activity" and self.function and schema["properties"].keys() - set(schema["required"]):
            from clockout._app import defaults

            about["defaults"] = defaults.published(self.name, self.function, self.signature)
        returns = self.signature.result.schema if self.kind == "activity" else None
        return {**about, "returns": returns} if returns else about

    @property
    def parameters(self) -> Mapping[str, Any]:
        """As much of its schema as is known here."""
        return self.signature.whole_schema if self.function else self._published_schema

    @property
    def batch_schema(self) -> str | None:
        """The `schema` of every call that it prepares, if that is sure to be one."""
        if self.published is None:
            return self.signature.digest if self.function else None
        return None if self.published.earlier else self.published.digest

    def code(self) -> Callable[..., Any]:
        if self.function is None:
            raise InvalidInput(f"{self.name} is known here by name only, so it cannot be called directly")
        return self.function


class Defined(Transparent):
    """What `Activity` and `Workflow` share. They show users a name, their options and little else."""

    _kind: ClassVar[Kind]

    def __init__(self, function: Callable[..., Any] | None, name: str, options: Mapping[str, Any]) -> None:
        if function is not None:
            functools.update_wrapper(self, function, updated=())  # type: ignore[arg-type]
        self._definition = Definition(self._kind, function, name, options)
        self.name = name

    def _with(self, options: Mapping[str, Any]) -> Self:
        changed = self.__copy__()
        changed._definition = self._definition.with_options(options)
        changed._definition.given_for_call = {**self._definition.given_for_call, **options}
        return changed

    @property
    def _sender(self) -> Sender:
        loop = "asyncio" in sys.modules and sys.modules["asyncio"]._get_running_loop()
        if (guard := getattr(loop, "guard", None)) and guard.is_watching:  # Only a workflow's loop has one.
            call = "execute" if self._kind == "activity" else "child"
            raise InvalidInput(
                f"a replay would send {self.name} again. In a workflow, await workflow.{call}({self.name}, ...)"
            )
        return self._definition.app.sender if self._definition.app else OF_NO_APP

    def __set_name__(self, owner: type, name: str) -> None:
        from clockout._app import references

        definition, method = self._definition, self._definition.function
        if method is not None and references.is_method_of(owner, method):
            self.__wrapped__ = references.on_new_instances(owner, method)
            definition._take(self.__wrapped__)
            setattr(owner, name, references.MethodAttribute(self, method))

    def __copy__(self) -> Self:
        made = object.__new__(type(self))
        vars(made).update(vars(self))
        return made

    def __deepcopy__(self, _: object) -> Self:
        """It never changes, and its app must stay the same one."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        reference = self._definition.reference
        return _unpickled, (type(self), self.name, self._definition.given, reference and tuple(reference))

    @property
    def given_options(self) -> dict[str, Any]:
        """The options that the decorator and `.options(...)` gave, with every duration in seconds."""
        return OPTIONS[self._kind].as_given(self._definition.given)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Defined):
            return NotImplemented
        ours, theirs = self._definition, other._definition
        return all(getattr(ours, it) == getattr(theirs, it) for it in ("kind", "name", "function", "app", "given"))

    def __hash__(self) -> int:
        return hash((self._kind, self.name))

    def __repr__(self) -> str:
        usual = self._definition._origin.given
        changed = {name: value for name, value in self._definition.given.items() if usual.get(name, ...) != value}
        shown = "".join(f" {name}={value!r}" for name, value in OPTIONS[self._kind].as_given(changed).items())
        return f"<{type(self).__name__} {self.name}{shown}>"


def _unpickled(kind: type[Defined], name: str, given: dict[str, Any], reference: tuple[Any, ...] | None) -> Defined:
    """Without its code it is known by name only. To raise here would leave a process pool waiting for ever."""
    from clockout._app import references

    origin = reference and references.follow(references.Reference(*reference))
    made = kind(origin.function if origin else None, name, {})
    made._definition = (origin or made._definition).with_options({})
    made._definition.given = given
    return made


def definition_of(defined: Defined) -> Definition:
    return defined._definition


class Activity(Defined, Generic[P, R_co]):
    """A function that workers run as tasks. `@app.activity` makes an `Activity`.

    Calling an activity runs the function here and now, like any other function. `enqueue` has a worker run it.

    An activity can be copied and pickled with its options, as `multiprocessing` needs. The other process imports the
    module that registered the activity, and without that module knows it only by name.

    Attributes:
        name: The name that its tasks are stored under. By default it is the function's name.
    """

    _kind = "activity"

    @staticmethod
    def named(name: str) -> "Activity[..., Any]":
        """Return an activity that is known only by its `name`, to give options to a call whose code is elsewhere.

        Example:
            ```python
            client.enqueue(Activity.named("transcode").options(task_list="video"), path="a.mp4")
            ```
        """
        return Activity(None, name, {})

    def options(self, **options: Unpack[TaskKeywords]) -> Self:
        """Return a copy of the activity with these `options`, to use for one call or for many.

        The original does not change, and two copies with the same options are equal. `batch` and `slots` go only in
        the decorator. A `Limit` or a `Rate` that has no `name` keeps the name of the decorator's, and `None` lifts it.

        Example:
            ```python
            resize.options(id="resize-7", delay=60).enqueue("a.png", width=200)
            ```
        """
        if "batch" in options:
            raise InvalidInput(f"batch says what the function of {self.name} takes, and so goes only in its decorator")
        if "slots" in options:
            raise InvalidInput(f"slots says what a worker needs for {self.name}, and so goes only in its decorator")
        changed = self._with(TaskOptions.check(options, TaskOptions.declared))
        if not options.keys().isdisjoint(flow.KEYED):
            changed._definition.check_keys()
        return changed

    @overload
    def enqueue(self: "Activity[P, Awaitable[R]]", /, *args: P.args, **kwargs: P.kwargs) -> "TaskHandle[R]": ...
    @overload
    def enqueue(self: "Activity[P, R]", /, *args: P.args, **kwargs: P.kwargs) -> "TaskHandle[R]": ...
    def enqueue(self, /, *args: Any, **kwargs: Any) -> "TaskHandle[Any]":
        """Store one task that calls the function with `args` and `kwargs`, and return the task's handle.

        It is short for `app.client.enqueue(activity, ...)`. In a workflow, use `workflow.execute` instead.

        Raises:
            InvalidInput: The arguments do not fit the function, or cannot be stored.
            Refused: A different call has this `id` option.
        """
        return self._sender.blocking.enqueue(self, *args, **kwargs)

    @overload
    async def aenqueue(
        self: "Activity[P, Awaitable[R]]", /, *args: P.args, **kwargs: P.kwargs
    ) -> "AsyncTaskHandle[R]": ...
    @overload
    async def aenqueue(self: "Activity[P, R]", /, *args: P.args, **kwargs: P.kwargs) -> "AsyncTaskHandle[R]": ...
    async def aenqueue(self, /, *args: Any, **kwargs: Any) -> "AsyncTaskHandle[Any]":
        """The `enqueue` for asyncio: store one task with `args` and `kwargs`, and return its async handle."""
        return await self._sender.awaited.enqueue(self, *args, **kwargs)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R_co:
        result: R_co = self._definition.code()(*args, **kwargs)
        return result


class Workflow(Defined, Generic[P, R]):
    """An `async def` function that runs durably, through crashes and deploys. `@app.workflow` makes a `Workflow`.

    `start` begins a run. If another workflow calls and awaits this one directly, its steps become part of that run.

    Attributes:
        name: The name that its runs are stored under. By default it is the function's name.
    """

    _kind = "workflow"

    @staticmethod
    def named(name: str) -> "Workflow[..., Any]":
        """Return a workflow that is known only by its `name`, to give options to a call whose code is elsewhere."""
        return Workflow(None, name, {})

    def options(self, **options: Unpack[RunKeywords]) -> Self:
        """Return a copy of the workflow with these `options`, to use for one call or for many.

        Example:
            ```python
            cart.options(id="cart-7", if_open="join").start()
            ```
        """
        return self._with(RunOptions.check(options, RunOptions.declared))

    def start(self, /, *args: P.args, **kwargs: P.kwargs) -> "RunHandle[R]":
        """Start a run that calls the function with `args` and `kwargs`, and return the run's handle.

        It is short for `app.client.start(workflow, ...)`. In another workflow, use `workflow.child` instead.

        Raises:
            InvalidInput: The arguments do not fit the function, or cannot be stored.
            AlreadyRunning: A run with this `id` option is open.
        """
        return self._sender.blocking.start(self, *args, **kwargs)

    async def astart(self, /, *args: P.args, **kwargs: P.kwargs) -> "AsyncRunHandle[R]":
        """The `start` for asyncio: start a run with `args` and `kwargs`, and return its async handle."""
        return await self._sender.awaited.start(self, *args, **kwargs)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]:
        """The bare coroutine: awaited in another workflow, its steps become part of that run."""
        in_order, by_name = self._definition.signature.with_fresh_defaults(args, kwargs)
        coroutine: Coroutine[Any, Any, R] = self._definition.code()(*in_order, **by_name)
        return coroutine


def target_of(kind: Kind, given: object, caller: str) -> Definition:
    """The definition that a user means by an activity, a workflow or a name."""
    if isinstance(given, str):
        return Definition(kind, None, given, {})
    if not isinstance(given, Defined) or given._kind != kind:
        raise InvalidInput(f"{caller} takes {WITH_ARTICLE[kind]} or its name, not {quoted(given)}")
    return given._definition
