"""Why a worker was chosen, and how it is getting on, in the words of both `starter` and the console."""

from clockout._core.models import ChosenWorker, WorkerInfo
from clockout._core.reports import WorkerReport
from clockout._core.text import counted
from clockout._fleet.restart.asking import Turn, TurnState
from clockout._fleet.shutdown.asking import Order, OrderState

_TURNS = {TurnState.CHECKING: "trying the new code", TurnState.STARTING: "starting the new code"}


def _work_of(worker: ChosenWorker | WorkerInfo) -> str:
    sessions = [counted(worker.sessions, "session")] if worker.sessions else []
    return " and ".join([counted(worker.running, "task"), *sessions] if worker.running or not sessions else sessions)


def why_chosen(worker: ChosenWorker) -> str:
    reasons = [f"busy with {_work_of(worker)}" if worker.running or worker.sessions else "idle"]
    if worker.empties_host:
        reasons.append("empties its host")
    reasons.append(f"last worker of {','.join(worker.last_of)}" if worker.last_of else "its lists keep other workers")
    return "; ".join(reasons)


def order_status(order: Order, busy: WorkerInfo | None) -> str:
    if order.state is OrderState.LOST:
        return "lost; its tasks go back to their lists"
    if order.state is OrderState.WITHDRAWN:
        return "did not answer, so its order is withdrawn"
    if order.is_gone:
        return "stopped"
    if order.state is OrderState.REPORTED:
        how = "drained" if order.report.get("outcome", "drained") == "drained" else "cut its tasks short"
        return how + "".join(f"; running hook {it['name']}" for it in order.hooks if it["status"] == "started")
    return f"finishing {_work_of(busy)}" if busy else "stopping"


def turn_status(turn: Turn, busy: WorkerInfo | None) -> str:
    return f"finishing {_work_of(busy)}" if busy else _TURNS.get(turn.state, turn.state)


def outcome_of(worker: WorkerReport) -> str:
    """A report has no outcome `killed`, but people are shown that if no task could be handed back."""
    only_killed = worker.outcome == "handed_back" and worker.tasks_killed and not worker.tasks_handed_back
    return "killed" if only_killed else worker.outcome
