"""A task's arguments and traits in few words, for a row of `starter tasks` or of the console."""

from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any

from clockout._cli.values import compact
from clockout._core.models import Description, TaskInfo
from clockout._core.secret_names import is_secret
from clockout._core.text import in_bytes

_MOST_PARTS, _MOST_TEXT, _DEEPEST = 8, 500, 3
_MORE = "\N{HORIZONTAL ELLIPSIS}"


def in_brief(input: Mapping[str, Any], mask: Callable[[Any], Any] = lambda it: it) -> list[tuple[str, str]]:
    """The first few arguments, with the start of each value as JSON. One with a secret's name is hidden."""
    shown = mask(_start_of(dict(input), 0))
    return [(name, compact(value)) for name, value in shown.items() if name != _MORE]


def _start_of(value: Any, depth: int) -> Any:
    if isinstance(value, str):
        return value[:_MOST_TEXT]
    if not isinstance(value, dict | list):
        return value
    if depth == _DEEPEST:
        return _MORE
    has_more = len(value) > _MOST_PARTS
    if isinstance(value, list):
        return [_start_of(it, depth + 1) for it in value[:_MOST_PARTS]] + [_MORE] * has_more
    first = islice(value.items(), _MOST_PARTS)
    parts = {key: "***" if is_secret(key) and it is not None else _start_of(it, depth + 1) for key, it in first}
    return parts | ({_MORE: _MORE} if has_more else {})


def withheld(task: TaskInfo | Description, value: str) -> str:
    """What there is to say of its `input` or its `result`, if that is large or cannot be opened."""
    large = [f"large, {in_bytes(task.large[value])}"] if value in task.large else []
    return ", ".join(["sealed"] * (value in task.sealed) + large)


def traits(task: TaskInfo) -> list[str]:
    """Those that its note does not tell of already."""
    found = []
    if task.cancel_requested and task.note != "cancellation requested":
        found.append("cancellation requested")
    if task.order_key and not task.behind:
        found.append(f"in order for {task.order_key}")
    if task.batch and (task.is_open or task.since) and not (task.blocked_by or "").startswith("a batch"):
        found.append(f"{'for' if task.status == 'queued' else 'in'} a batch of up to {task.batch:,}")
    if task.session:
        found.append("in a session")
    if task.slots > 1:
        found.append(f"{task.slots:,} slots")
    return found
