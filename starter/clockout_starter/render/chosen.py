"""Why workers were chosen, and what follows from it."""

from collections.abc import Iterable

from clockout._cli.shared import say
from clockout._core.models import ChosenWorker
from clockout._core.text import counted, inert


def why_chosen(worker: ChosenWorker) -> str:
    reasons = [f"busy with {counted(worker.running, 'task')}" if worker.running else "idle"]
    if worker.empties_host:
        reasons.append("empties its host")
    reasons.append(f"last worker of {','.join(worker.last_of)}" if worker.last_of else "its lists keep other workers")
    return "; ".join(reasons)


def warn_of_last_workers(chosen: Iterable[ChosenWorker]) -> None:
    for worker in chosen:
        if lists := ",".join(worker.last_of):
            say(inert(f"warning: {worker.name} is the last worker of task list {lists}; its tasks will wait"))
