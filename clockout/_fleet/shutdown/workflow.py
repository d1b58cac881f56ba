"""The graceful-shutdown workflow, and the activity that it sends to each chosen worker."""

import asyncio
import dataclasses
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from clockout import workflow
from clockout._app.app import App
from clockout._core.errors import ActivityFailed, Cancelled, InvalidInput, Refused, WorkflowFailed
from clockout._core.reports import ExitReport
from clockout._fleet import choosing
from clockout._fleet.choosing import Action, Chosen
from clockout._fleet.requests import SHUTDOWN
from clockout._fleet.selection import Selection
from clockout._fleet.shutdown import orders
from clockout._redis.fields import OrderState
from clockout._redis.store import Store
from clockout._runs.replay.execution import current

app = App()

# Set by the supervisor that runs the activity: stop polling, wait for the tasks, and return the stored report.
drain: ContextVar[Callable[[float | None, int], ExitReport]] = ContextVar("drain")


@app.activity(start_to_close=None)
def graceful_shutdown(*, timeout: float | None, running: int) -> ExitReport:
    """Completes after the worker's tasks have ended, and before its hooks run. It had `running` when chosen."""
    return drain.get()(timeout, running)


def load_selection(selection: dict[str, Any]) -> Selection:
    """A bad one fails the run, which would otherwise be stuck."""
    try:
        return Selection(**selection)
    except InvalidInput as error:
        raise WorkflowFailed(str(error), type="InvalidInput") from None


@app.workflow(name=SHUTDOWN.workflow, decider_list=SHUTDOWN.decider_list)
async def shut_down(*, selection: dict[str, Any], by: str, origin: str) -> dict[str, Any]:
    """Reserve the workers, send each the activity, and gather what became of them.

    Choosing happens inside a decision and is recorded in the history, so it never waits for a free slot.
    """
    run = current()
    id, key = run.start["run_id"], run.start["key"]
    wanted = load_selection(selection)

    def choose(store: Store) -> list[dict[str, Any]] | str:
        try:
            return _plain(choosing.choose(store, Action.RETIRE, wanted, key, id, run.new_proof()))
        except Refused as refusal:
            return str(refusal)

    def replace(store: Store, worker: Chosen) -> list[dict[str, Any]]:
        is_withdrawn = orders.give_up(store, key, worker, run.new_proof()) is OrderState.WITHDRAWN
        if not is_withdrawn or wanted.workers or wanted.all:
            return []
        return _plain(choosing.replace(store, wanted, key, id, worker, run.new_proof()))

    def collect(store: Store) -> dict[str, Any]:
        return orders.report(id, *(orders.progress(store, key) or (0, []))).model_dump(mode="json")

    async def retire(worker: Chosen) -> None:
        order = graceful_shutdown.options(task_list=worker.own_list, schedule_to_start=worker.lease)
        try:
            await workflow.execute(order, timeout=wanted.timeout, running=worker.running)
        except (ActivityFailed, Cancelled):
            await retire_all(run.record(f"no answer from {worker.name}", lambda store: replace(store, worker)))

    async def retire_all(chosen: list[dict[str, Any]]) -> None:
        await asyncio.gather(*(retire(Chosen(**worker)) for worker in chosen))

    choice = run.record("choose", choose)
    if isinstance(choice, str):
        raise WorkflowFailed(choice, type="Refused")
    await retire_all(choice)
    collected: dict[str, Any] = run.record("collect", collect)
    return collected


def _plain(chosen: list[Chosen]) -> list[dict[str, Any]]:
    return [dataclasses.asdict(worker) for worker in chosen]
