"""What a run's code is waiting for, and at which lines. Each decision records that, for `describe()`."""

import functools
import traceback
from itertools import islice
from os.path import basename
from typing import Any

from clockout._runs.events import MOST_NAMES, Event
from clockout._runs.replay.execution import Execution
from clockout._runs.replay.lines import awaited_at
from clockout._values.failures import is_users

_MOST_TASKS = 8


def summary(run: Execution, awaited: list[str], unread: dict[str, int]) -> Event:
    """Takes the signals that the code waits for, and those left unread. Redis knows the tasks, timers and children."""
    found: Event = {"at": users_lines(run)}
    if awaited:
        found["signals"] = awaited[:MOST_NAMES]
    if run.conditions:
        found["until"] = len(run.conditions)
    if unread:
        found["unread"] = dict(islice(unread.items(), MOST_NAMES))
    return found


def users_lines(run: Execution) -> list[str]:
    return list(dict.fromkeys(filter(None, map(_users_line, islice(run.loop.tasks.values(), _MOST_TASKS)))))[:3]


def frames(run: Execution) -> list[traceback.FrameSummary]:
    places = (place for coroutine in run.loop.tasks.values() for place in awaited_at(coroutine))
    return [traceback.FrameSummary(file, line, "", lookup_line=False) for file, line in places]


def _users_line(coroutine: Any) -> str | None:
    for file, line in reversed([*awaited_at(coroutine)]):
        if name := _name_if_users(file):
            return f"{name}:{line}"
    return None


@functools.lru_cache(maxsize=1024)
def _name_if_users(file: str) -> str | None:
    return basename(file) if is_users(file) else None
