"""The options of flow control: `Limit`, `Rate`, `Unique`, `Batch` and `Header`, with their JSON forms."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from clockout._core.errors import InvalidInput
from clockout._core.limits import MAX_DURATION, Duration, check_name, optional_seconds, seconds
from clockout._core.text import quoted


@dataclass(frozen=True)
class Header:
    """A header as a key for flow control. Use it wherever an argument's name can go: `fair_by=Header("tenant")`.

    A call that lacks the header is refused. In a workflow, the header counts as `None` instead.

    Attributes:
        name: The header's name.
    """

    name: str

    def __post_init__(self) -> None:
        check_name("a header's name", self.name)


# An argument's name, a dotted path into one, a header, or several of those.
By = str | Header | tuple[str | Header, ...]

GATES = ("limit", "rate")
KEYED = ("fair_by", "ordered_by", *GATES, "unique")
# In the JSON form of a limit or a rate that a decorator gave. Its size then follows the deploys.
DECLARED = "declared"
# In the JSON form of `Unique(by=())`. With neither this nor a path, its key is all the arguments.
_ONE_KEY = "one_key"
# In JSON, a header is a path that begins so. No other can, since a path has no empty step.
_HEADER = ".header "

_MOST = 1_000_000
_DEBOUNCES_AT_MOST = 5
MOST_IN_BATCH = 1000


@dataclass(frozen=True, init=False)
class Limit:
    """A limit on how many tasks run at once, in the whole fleet.

    A task counts from its claim until its attempt has really ended, even if it ignores a cancellation. A dead worker's
    tasks stop counting when its lease ends. A worker that is only frozen may still be running those tasks, so a limit
    is not a lock.

    When a deploy changes a decorator's `count`, waiting tasks follow the latest build that has a running worker.
    A limit in `.options(...)` is for that call, and keeps the decorator's `name`. Give all of a key's tasks the same
    `count`, or the tasks with the smaller one wait for the others.

    Attributes:
        count: How many tasks may run at once for each key.
        by: The key: an argument's name, a dotted path into an argument, a `Header`, or a tuple of those. With `None`,
            all calls share one limit. An argument's default counts as its value, and `7` and `"7"` are one key. A path
            through `None` gives `None`. A call that lacks the value is refused, except in a workflow, where the value
            counts as `None`.
        name: Activities that give the same name share the limit, on any task lists. In one app they must agree on
            `count`, and on the number of values in `by`. The default is the activity's name.

    Example:
        ```python
        @app.activity(limit=Limit(3, by="tenant"))
        def export(tenant: str) -> None: ...
        ```
    """

    count: int
    by: By | None
    name: str | None

    def __init__(self, count: int, by: By | None = None, *, name: str | None = None) -> None:
        vars(self).update(count=_count("Limit's count", count), by=_by("Limit's by", by), name=_name("Limit", name))


@dataclass(frozen=True, init=False)
class Rate:
    """A limit on how many tasks start in any period of time, in the whole fleet.

    Starts are counted by Redis's clock, and a retry is a start. The code begins a moment after its start is counted, so
    leave a margin if an API counts exactly. A deploy changes a rate as it changes a `Limit`.

    Attributes:
        count: How many tasks may start in the period, for each key. They may all start together.
        per: The length of the period, in seconds. Give all rates of one name the same period.
        by: The key, as for `Limit`. With `None`, all calls share one rate.
        name: Activities that give the same name share the rate, as for `Limit`. The default is the activity's name.

    Example:
        ```python
        @app.activity(rate=Rate(100, per=60, name="crm-api"))
        def sync(contact: int) -> None: ...
        ```
    """

    count: int
    per: float
    by: By | None
    name: str | None

    def __init__(self, count: int, per: Duration = 1, by: By | None = None, *, name: str | None = None) -> None:
        vars(self).update(
            count=_count("Rate's count", count),
            per=seconds("Rate's per", per),
            by=_by("Rate's by", by),
            name=_name("Rate", name),
        )


@dataclass(frozen=True, init=False)
class Unique:
    """Merges a call into a matching task that is still waiting.

    Calls match if they have the same activity, task list, headers, deadlines and key. A merged call returns the waiting
    task, with `is_new` false, and does not store its own `id`. The task takes the sooner of the two times and the
    higher priority, and its deadline starts anew. Once the task has started, the next call makes a new task.

    With `ordered_by`, a call merges only into the last task of its key, so on, off, on stay three tasks.

    Runs and clients can share one unique task, and all get its result or its failure. The task is cancelled once every
    run has stopped waiting for it, unless a client or a schedule asked for it too.

    Attributes:
        by: The key, as for `Limit`, except that values must arrive equal: `7` and `"7"` are two keys. `None` compares
            all the arguments, and `()` compares none. The first call's other arguments and options are kept.
        debounce: Start only once no call has come for this many seconds. The last call's arguments and options are
            then used.
        max_delay: The longest that `debounce` may put the task off, from the first call. The default is 5 times
            `debounce`.

    Example:
        ```python
        @app.activity(unique=Unique(by="page", debounce=2))
        def reindex(page: str, version: int) -> None: ...
        ```
    """

    by: By | None
    debounce: float | None
    max_delay: float | None

    def __init__(
        self, by: By | None = None, *, debounce: Duration | None = None, max_delay: Duration | None = None
    ) -> None:
        wait = optional_seconds("Unique's debounce", debounce, zero=True)
        longest = optional_seconds("Unique's max_delay", max_delay, zero=True)
        if longest is not None and (wait is None or longest < wait):
            raise InvalidInput("Unique's max_delay goes with a debounce, and must be at least as long")
        if longest is None and wait is not None:
            longest = min(_DEBOUNCES_AT_MOST * wait, MAX_DURATION)
        paths = None if by is None else _by("Unique's by", by) or ()
        vars(self).update(by=paths, debounce=wait, max_delay=longest)


@dataclass(frozen=True, init=False)
class Batch:
    """Gives many tasks to one call of the function, as a list.

    Each task is one item, and keeps its own id, result, retries and cancellation. The function returns `None`, or a
    list with one result for each item. An exception in that list fails only its item. A list of the wrong length fails
    every item.

    If the function raises, times out or crashes, the batch is split and run again until the bad item is alone. Only
    then is an attempt used up. When a service that all items need is down, raise `RetryAfter`, which splits nothing.

    Tasks share a batch only if they have the same task list, headers, timeouts, priority, schedule tick, and keys for
    `fair_by`, `limit` and `rate`. A key is a path into the item, such as `"events.tenant"`. With `ordered_by`, a batch
    has one task of each key.

    A batch fills one slot, and counts once towards a `Limit` or a `Rate`. A running batch is cancelled only when all
    its tasks are. A batch has no heartbeat details, stream or token.

    Attributes:
        size: The most tasks in one batch, up to 1,000. A batch starts as soon as this many are waiting.
        wait: The seconds after which the oldest task starts anyway, in a smaller batch.

    Example:
        ```python
        @app.activity(batch=Batch(size=500, wait=1))
        def record(names: list[str]) -> list[int | Exception]:
            return [len(name) if name else ValueError("no name") for name in names]
        ```
    """

    size: int
    wait: float

    def __init__(self, size: int = 100, wait: Duration = 1) -> None:
        vars(self).update(
            size=_count("Batch's size", size, MOST_IN_BATCH), wait=seconds("Batch's wait", wait, zero=True)
        )


def check_batch(option: str, value: object) -> dict[str, Any] | None:
    if not isinstance(value, Batch | None):
        raise InvalidInput(f"{option} must be a clockout.Batch, such as Batch(size=500, wait=1), not {quoted(value)}")
    return None if value is None else dict(vars(value))


def load_batch(stored: Mapping[str, Any] | None) -> Batch | None:
    return None if stored is None else Batch(**stored)


Rule = TypeVar("Rule", Limit, Rate, Unique)

_EXAMPLES = {Limit: "Limit(3)", Rate: "Rate(100, per=60)", Unique: "Unique(by='user')"}


def check_rule(kind: type[Rule], option: str, value: object) -> dict[str, Any] | None:
    if value is None:
        return None
    if not isinstance(value, kind):
        raise InvalidInput(
            f"{option} must be a clockout.{kind.__name__}, such as {_EXAMPLES[kind]}, not {quoted(value)}"
        )
    return {**vars(value), "by": _listed(value.by)} | ({_ONE_KEY: True} if value.by == () else {})


def load_rule(kind: type[Rule], stored: Mapping[str, Any] | None) -> Rule | None:
    """From its JSON form, which also says whether a decorator declared it."""
    if stored is None:
        return None
    fields = {name: value for name, value in stored.items() if name in kind.__dataclass_fields__}
    fields["by"] = () if stored.get(_ONE_KEY) else load_by(stored["by"])
    return kind(**fields)


def check_by(option: str, value: object) -> list[str] | None:
    if option == "ordered_by" and value in ((), []):
        raise InvalidInput("ordered_by names no key. For one order of all calls, name a header that they all share")
    return _listed(_by(option, value)) or None


def load_by(stored: list[str] | None) -> By | None:
    return _by("by", [Header(name) if (name := header_in(path)) else path for path in stored or ()])


def check_priority(option: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not -100 <= value <= 100:
        raise InvalidInput(f"{option} must be a whole number from -100 to 100, not {quoted(value)}")
    return int(value)


def as_declared(given: Mapping[str, Any]) -> dict[str, Any]:
    """A decorator's options. Its None is not kept, since on a task that says to stay clear of what a deploy adds."""
    kept = {name: it for name, it in given.items() if it is not None or name not in KEYED}
    return {name: {**it, DECLARED: True} if name in GATES else it for name, it in kept.items()}


def paths_in(given: Mapping[str, Any], option: str) -> list[str]:
    """What one of the `KEYED` options names, if it is given."""
    value = given.get(option) or []
    return value if isinstance(value, list) else value["by"]


def keyed_paths(given: Mapping[str, Any], *, headers: bool = False) -> list[tuple[str, str]]:
    """Each of the `KEYED` options with each path that it names: those into the arguments, or else the `headers`."""
    found = [(option, path) for option in KEYED if option in given for path in paths_in(given, option)]
    return [it for it in found if it[1].startswith(_HEADER) == headers]


def header_in(path: str) -> str | None:
    return path.removeprefix(_HEADER) if path.startswith(_HEADER) else None


def is_unique_by_all_arguments(given: Mapping[str, Any]) -> bool:
    return bool((unique := given.get("unique")) and not unique["by"] and not unique.get(_ONE_KEY))


def difference(one: Mapping[str, Any], other: Mapping[str, Any]) -> str | None:
    """What keeps two limits, or two rates, from being one."""
    if (one["count"], one.get("per")) != (other["count"], other.get("per")):
        return "different sizes"
    return "keys that can never be equal" if len(one["by"]) != len(other["by"]) else None


def _count(what: str, value: object, most: int = _MOST) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 1 <= value <= most:
        raise InvalidInput(f"{what} must be a whole number from 1 to {most:,}, not {quoted(value)}")
    return int(value)


def _name(kind: str, value: str | None) -> str | None:
    return None if value is None else check_name(f"{kind}'s name", value)


def _by(what: str, value: object) -> By | None:
    paths: list[Any] = [] if value is None else list(value) if isinstance(value, tuple | list) else [value]
    for path in paths:
        if not (isinstance(path, Header) or (isinstance(path, str) and all(check_name(what, path).split(".")))):
            takes = "an argument's name, a dotted path into one, a Header, or a tuple of those"
            raise InvalidInput(f"{what} takes {takes}, not {quoted(value)}")
    return paths[0] if len(paths) == 1 else tuple(paths) or None


def _listed(by: By | None) -> list[str]:
    paths = [by] if isinstance(by, str | Header) else by or ()
    return [_HEADER + it.name if isinstance(it, Header) else it for it in paths]
