"""Making and changing schedules at run time. With `connections`, a change is made when those have committed."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

from clockout._app.definitions import Defined, Definition, definition_of
from clockout._app.schedule import Schedule, as_target
from clockout._client import transactions
from clockout._client.service import Service
from clockout._client.transactions import Connection
from clockout._core.errors import InvalidInput
from clockout._core.limits import check_name
from clockout._core.text import quoted

# For the thread that works on behalf of a coroutine: the transactions around that.
around_the_loop: ContextVar[list[Connection] | None] = ContextVar("around_the_loop", default=None)


def target_of(service: Service, given: object, args: object = ()) -> Definition:
    """A name alone may be an activity's or a workflow's."""
    if isinstance(given := as_target(given, args), Defined):
        return definition_of(given)
    if not isinstance(given, str):
        raise InvalidInput(f"the target of a schedule is an activity, a workflow or its name, not {quoted(given)}")
    kinds = service.submit.kinds_named(check_name("the name of an activity or a workflow", given))
    if len(kinds) > 1:
        raise InvalidInput(f"{given} is an activity and a workflow. Say which, with Activity.named or Workflow.named")
    return Definition(kinds[0] if kinds else "activity", None, given, {})


def prepare(
    service: Service, name: str, asked: Definition, args: Sequence[Any], kwargs: Mapping[str, Any], **timing: Any
) -> tuple[Schedule, Callable[[], bool]]:
    """Check a schedule. The function stores it, and returns whether that changed anything."""
    resolved = service.submit.resolve(asked)
    schedule = Schedule(check_schedule_name(name), resolved, args, kwargs, prepare=service.submit.prepare, **timing)
    return schedule, partial(service.control.put_schedule, schedule, asked, resolved)


def check_schedule_name(name: str) -> str:
    return check_name("a schedule's name", name)


def to_wait_for(on_commit: bool) -> list[Connection]:
    if not on_commit:
        return []
    return transactions.open_now() if (lent := around_the_loop.get()) is None else lent


def change(name: str, action: Callable[[], object], connections: list[Connection]) -> None:
    transactions.after_commits(connections, f"a change of schedule {name}", action)
