"""What `on_process_start` and `on_process_exit` hooks are told, and in which children they run."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from inspect import Parameter
from typing import Any, Literal

from clockout._values.callables import signature_of

_USUAL_NAMES = ("info", "process", "process_info")


@dataclass(frozen=True)
class ProcessInfo:
    """The child process in which an `on_process_start` or `on_process_exit` hook is running.

    A child process that replaces another has the same role, index and device.

    Attributes:
        role: What the process runs: `"tasks"`, `"periodic"` for `@app.every` functions, or `"decider"` for workflows.
        index: The process's number among the worker's processes of that role, from 0. Processes that rerun tasks after
            a crash are numbered after those of `--processes`.
        device: The process's `CUDA_VISIBLE_DEVICES` under `worker --devices`, and otherwise `None`. Only processes
            that run tasks have a device.

    Example:
        ```python
        @app.on_process_start
        def load(process: ProcessInfo) -> None:
            if process.role == "tasks":
                models["embedder"] = load_embedder()
        ```
    """

    role: Literal["tasks", "periodic", "decider"]
    index: int = 0
    device: str | None = None


def hooks_for(process: ProcessInfo | None, hooks: Iterable[Callable[..., Any]]) -> list[Callable[..., Any]]:
    """A hook that cannot tell where it is must not set up, in a decider, what only tasks need."""
    if process is None:
        return []
    return [hook for hook in hooks if process.role != "decider" or _parameter_for_info(hook)]


def call(hook: Callable[..., Any], process: ProcessInfo) -> Any:
    if (parameter := _parameter_for_info(hook)) is None:
        return hook(process) if _has_only_star_args(hook) else hook()
    is_first = parameter.name == next(iter(signature_of(hook).parameters))
    return hook(process) if is_first and parameter.kind != Parameter.KEYWORD_ONLY else hook(**{parameter.name: process})


def _parameter_for_info(hook: Callable[..., Any]) -> Parameter | None:
    """The one that asks for it, or else the one that nothing else would fill, as a default or a decorator may."""
    outermost = signature_of(hook, follow_wrapped=False).parameters.values()
    required = [it for it in outermost if it.default is it.empty and not _is_starred(it)]
    asking = [it for it in signature_of(hook).parameters.values() if _asks_for_info(it)] if outermost else []
    return next(iter(asking + required), None)


def _asks_for_info(parameter: Parameter) -> bool:
    if _is_starred(parameter):
        return False
    if parameter.annotation is parameter.empty:
        return parameter.name in _USUAL_NAMES and (parameter.default is parameter.empty or parameter.default is None)
    return ProcessInfo.__name__ in str(parameter.annotation)


def _is_starred(parameter: Parameter) -> bool:
    return parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def _has_only_star_args(hook: Callable[..., Any]) -> bool:
    """With `**kwargs` too, it is a decorator that hides its function, which may well take nothing."""
    kinds = [it.kind for it in signature_of(hook).parameters.values()]
    return kinds == [Parameter.VAR_POSITIONAL]
