"""The one seam for the libraries that have a part in every task or run: tracing, error reports, a framework's state.

While `ACTIVE` is empty, none of this costs a task anything.
"""

import logging
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from clockout._app.calls import Kind
from clockout._app.headers import with_incidental
from clockout._app.options import Options
from clockout._core.reports import BadEnding

if TYPE_CHECKING:  # It brings asyncio, which a producer has no need of.
    from clockout._execute.attempt import Attempt

log = logging.getLogger("clockout.worker")

NOTHING: AbstractContextManager[None] = nullcontext()


class Sending(NamedTuple):
    """Tasks of one activity, or a run, on the way to being stored."""

    kind: Kind
    name: str
    options: Options
    ids: Sequence[str]


class LiveRun(Protocol):
    @property
    def is_replaying(self) -> bool: ...

    @property
    def headers(self) -> Mapping[str, str]: ...


class Integration:
    """Each method does nothing, until a subclass says otherwise."""

    def sending(self, what: Sending, headers: dict[str, str]) -> AbstractContextManager[Any]:
        """Around the storing. What it adds to `headers` on entering is stored too."""
        return NOTHING

    def running(self, attempt: "Attempt") -> AbstractContextManager[Any]:
        """Around an attempt, in its context, and outside the app's `around_task`."""
        return NOTHING

    def failed(self, attempt: "Attempt", error: BaseException) -> None:
        """A task or periodic run has failed, and no retry follows. This is called in the context that it ended in."""

    def entering_run(self, run: LiveRun) -> None:
        """In the context that a run's code is about to have, whether it is new or being replayed."""

    def beginning_run(self, start: dict[str, Any], headers: dict[str, str]) -> Callable[[], object] | None:
        """Before a run's first decision, which may yet be lost. What it returns is called if that is stored, and what
        it adds to `headers` is then the run's."""

    def closed_run(self, start: dict[str, Any], headers: Mapping[str, str], closing: dict[str, Any]) -> None:
        """The decision with which a run's code ends it has been stored."""

    def stuck(self, run_id: str, workflow: str, error: BaseException) -> None:
        """A run cannot go on with this code. This comes again each time that it is tried."""

    def ended_badly(self, ending: BadEnding) -> None:
        """One worker's supervisor is told of each, whichever process ended it."""

    def forked(self) -> None:
        """In a new fork of the supervisor, which has no other thread yet."""

    def flush(self, timeout: float) -> None:
        """The process is about to end, or may be killed."""


ACTIVE: list[Integration] = []


def tell(news: Callable[[Integration], object]) -> None:
    """An integration that raises must not cost a task its settlement, or a run its decision."""
    for integration in ACTIVE:
        with _logging_errors_of(integration):
            news(integration)


@contextmanager
def _logging_errors_of(integration: Integration) -> Iterator[None]:
    try:
        yield
    except Exception:
        log.exception("the integration with %s failed", type(integration).__name__.lstrip("_"))


class _Harmless:
    """What is inside goes on, and ends as it would have, whatever the integration raises."""

    def __init__(self, integration: Integration, enter: Callable[[], AbstractContextManager[Any]]) -> None:
        self._integration, self._enter = integration, enter
        self._entered: AbstractContextManager[Any] = NOTHING

    def __enter__(self) -> None:
        with _logging_errors_of(self._integration):
            (manager := self._enter()).__enter__()
            self._entered = manager

    def __exit__(self, *raised: Any) -> None:
        with _logging_errors_of(self._integration):
            try:
                self._entered.__exit__(*raised)
            except Exception as error:
                if unmasked(error) is not raised[1]:
                    raise


def unmasked(error: BaseException) -> BaseException:
    """`contextmanager` sets the traceback of an exception that passes through it, which a frozen one refuses."""
    while issubclass(type(error), AttributeError) and error.__context__ is not None:
        last = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)][-2:]
        if not any(code.co_qualname == "_GeneratorContextManager.__exit__" for code in last):
            break
        if last[-1].co_name not in ("__exit__", "__setattr__"):
            break
        error = error.__context__
    return error


def around(attempt: "Attempt") -> list[Callable[[], AbstractContextManager[Any]]]:
    return [partial(_Harmless, it, partial(it.running, attempt)) for it in ACTIVE]


def sending(kind: Kind, name: str, options: Options, ids: Sequence[str]) -> AbstractContextManager[Options]:
    """Gives the options to store."""
    return _sending(Sending(kind, name, options, ids)) if ACTIVE else nullcontext(options)


@contextmanager
def _sending(what: Sending) -> Iterator[Options]:
    options, added = what.options, dict[str, str]()
    with ExitStack() as stack:
        for integration in ACTIVE:
            stack.enter_context(_Harmless(integration, partial(integration.sending, what, added)))
        own = options.headers or {}
        given = with_incidental({**options.given, "headers": added | own}, added.keys() - own.keys())
        yield type(options)(given) if added else options
