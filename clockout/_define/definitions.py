"""Activities and workflows: a function, its name and its options."""

import copy
import functools
import inspect
from collections.abc import Callable, Coroutine, Mapping
from functools import cached_property
from typing import Any, Generic, ParamSpec, Self, TypeVar, Unpack

from clockout._core.errors import InvalidInput
from clockout._core.limits import check_name
from clockout._define.options import RunKeywords, TaskKeywords, check_options
from clockout._define.signature import Signature

P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)


class Definition:
    """What activities and workflows share. `_given` holds the options that were set, in their JSON form."""

    def __init__(self, function: Callable[..., Any] | None, name: str, options: Mapping[str, Any]) -> None:
        if function is not None:
            functools.update_wrapper(self, function, updated=())  # type: ignore[arg-type]
        self.name = check_name(f"the name of {type(self).__name__.lower()}", name)
        self._function = function
        self._given = dict(options)
        self._origin = self

    @cached_property
    def _signature(self) -> Signature:
        """Built on first use, when the annotations can be resolved, and shared with every copy that has options."""
        return Signature(self.name, self._function) if self._origin is self else self._origin._signature

    @cached_property
    def _is_async(self) -> bool:
        return inspect.iscoroutinefunction(self._function)

    def _with(self, options: Mapping[str, Any]) -> Self:
        changed = copy.copy(self)
        changed._given = {**self._given, **options}
        return changed

    def _code(self) -> Callable[..., Any]:
        if self._function is None:
            raise InvalidInput(f"{self.name} is known here by name only, so it cannot be called directly")
        return self._function

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"


class Activity(Definition, Generic[P, R_co]):
    """A function that workers run as tasks. Made by `@app.activity`, and still an ordinary function when called."""

    @staticmethod
    def named(name: str) -> "Activity[..., Any]":
        """An activity whose code is elsewhere, for giving options to a call by name."""
        return Activity(None, name, {})

    def options(self, **options: Unpack[TaskKeywords]) -> Self:
        """A copy with these options, for one call or many."""
        return self._with(check_options(options, TaskKeywords.__optional_keys__))

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co:
        result: R_co = self._code()(*args, **kwargs)
        return result


class Workflow(Definition, Generic[P, R]):
    """An `async def` function that deciders run durably. Made by `@app.workflow`."""

    @staticmethod
    def named(name: str) -> "Workflow[..., Any]":
        """A workflow whose code is elsewhere, for giving options to a call by name."""
        return Workflow(None, name, {})

    def options(self, **options: Unpack[RunKeywords]) -> Self:
        """A copy with these options, for one call or many."""
        return self._with(check_options(options, RunKeywords.__optional_keys__))

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]:
        """The bare coroutine: awaited in another workflow, its steps become part of that run."""
        coroutine: Coroutine[Any, Any, R] = self._code()(*args, **kwargs)
        return coroutine
