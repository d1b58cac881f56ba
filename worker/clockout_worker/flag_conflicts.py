"""Refusing flags that contradict each other, or that would do nothing beside the others."""

from collections.abc import Mapping
from typing import Any

import click

from clockout._redis.keys import BUILT_IN_LISTS

# Each with the value that it has when it is left out.
_FOR_TASKS = {
    "processes": 1,
    "concurrency": 1,
    "max_tasks_per_child": None,
    "max_memory_per_child": None,
    "sessions_per_child": None,
    "dequeue_strategy": "default",
}


def refuse(flags: Mapping[str, Any]) -> None:
    for name, default in _FOR_TASKS.items():
        if flags["decider_only"] and flags[name] not in (None, default):
            raise click.UsageError(f"--decider-only runs no tasks, so --{name.replace('_', '-')} would do nothing.")
    if flags["notice"] and (flags["term_timeout"] or 0) >= flags["notice"]:
        raise click.UsageError(
            "--notice ends first, so --term-timeout would do nothing. Leave it out: --notice sets that deadline itself."
        )
    if flags["verbose"] and flags["logging_level"] not in (None, "DEBUG"):
        raise click.UsageError("--verbose sets the level to DEBUG, so it cannot go with --logging-level.")
    if flags["no_decider"] and (flags["decider_only"] or flags["decider_list"]):
        raise click.UsageError("--no-decider cannot go with --decider-only or --decider-list.")
    if flags["decider_only"] and flags["task_lists"]:
        raise click.UsageError("--decider-only runs no tasks, so it takes no task list.")
    for built_in in set(BUILT_IN_LISTS) & set(flags["decider_list"]):
        raise click.UsageError(f"every worker serves the decider list {built_in} already; leave it out.")
