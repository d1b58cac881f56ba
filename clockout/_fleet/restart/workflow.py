"""The rolling-restart workflow, and the activity that it sends to each chosen worker in its turn."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from clockout import workflow
from clockout._core.errors import ActivityFailed, Cancelled, Refused, WorkflowFailed
from clockout._fleet import choosing
from clockout._fleet.choosing import Action, Chosen
from clockout._fleet.requests import RESTART
from clockout._fleet.restart import turns
from clockout._fleet.shutdown.workflow import app, load_selection
from clockout._redis.fields import TurnState
from clockout._redis.store import Store
from clockout._runs.replay.execution import current

__all__ = ["app", "restart", "restart_worker", "roll_through"]

_LONGEST_PAUSE = 30.0

# Set by the supervisor that runs the activity: take this roll's turn, and store how it ends.
restart: ContextVar[Callable[[str, float | None], None]] = ContextVar("restart")


@app.activity(start_to_close=None)
def restart_worker(*, roll: str, timeout: float | None) -> None:
    """The old code begins it. If that is replaced, the new code takes it again, and completes it once it is serving."""
    restart.get()(roll, timeout)


@app.workflow(name=RESTART.workflow, decider_list=RESTART.decider_list)
async def roll_through(*, selection: dict[str, Any], batch: int, by: str, origin: str) -> dict[str, Any]:
    """Choose the workers, wait for any other roll that has one of them, and restart them a batch at a time."""
    run = current()
    id, roll = run.start["run_id"], run.start["key"]
    wanted = load_selection(selection)

    def read_turns(store: Store) -> list[turns.Turn]:
        progress = turns.progress(store, roll)
        return progress.turns if progress else []

    def choose(store: Store) -> list[dict[str, Any]] | str:
        try:
            choosing.choose(store, Action.RESTART, wanted, roll, id, run.new_proof())
        except Refused as refusal:
            return str(refusal)
        return [dataclasses.asdict(turn.worker) for turn in read_turns(store) if turn.state is TurnState.WAITING]

    def reserve(store: Store) -> str | None:
        incarnations = [worker.incarnation for worker in workers]
        return turns.reserve(store, roll=roll, run_id=id, incarnations=incarnations, proof=run.new_proof())

    def state_of(worker: Chosen, *, must_end: bool) -> TurnState:
        def review(store: Store) -> str:
            proof = run.new_proof()
            return turns.review(store, roll=roll, incarnation=worker.incarnation, must_end=must_end, proof=proof).value

        return TurnState(run.record(f"state of {worker.name}", review))

    async def take_turn(worker: Chosen) -> TurnState:
        if (state := state_of(worker, must_end=False)) is not TurnState.WAITING:
            return state
        order = restart_worker.options(task_list=worker.own_list, schedule_to_start=worker.lease)
        with contextlib.suppress(ActivityFailed, Cancelled):
            await workflow.execute(order, roll=roll, timeout=wanted.timeout)
        return state_of(worker, must_end=True)

    choice = run.record("choose", choose)
    if isinstance(choice, str):
        raise WorkflowFailed(choice, type="Refused")
    workers = [Chosen(**worker) for worker in choice]

    pause = 0.25
    while run.record("reserve", reserve):
        await workflow.sleep(pause)
        pause = min(pause * 1.1, _LONGEST_PAUSE)

    for at in range(0, len(workers), batch):
        if TurnState.FAILED in await asyncio.gather(*map(take_turn, workers[at : at + batch])):
            break

    collected: dict[str, Any] = run.record("collect", lambda store: turns.report(id, read_turns(store)).model_dump())
    for worker in collected["workers"]:
        if worker["error"]:
            raise WorkflowFailed(f"halted at {worker['name']}: {worker['error']}", type="RestartFailed")
    return collected
