"""Warnings about the task lists and the runs that are left without a worker when some workers stop."""

from collections.abc import Iterable

from clockout._cli.shared import say
from clockout._core.models import ChosenWorker, RunsLeftBehind
from clockout._core.text import counted


def warn_of_last_workers(chosen: Iterable[ChosenWorker]) -> None:
    for worker in chosen:
        if lists := ",".join(worker.last_of):
            say(f"warning: {worker.name} is the last worker of task list {lists}; its tasks will wait")


def warn_of_runs(runs: RunsLeftBehind) -> None:
    if runs.count:
        which = f"only the leaving workers can decide {counted(runs.count, 'open run')} ({runs.examples_in_words})"
        say(f"warning: {which}. Such a run waits until a worker that can replay it is back")
    if runs.unchecked:
        unchecked = counted(runs.unchecked, "open run")
        say(f"warning: there was no time to try {unchecked} on the builds that stay; `worker --check` tries them all")
