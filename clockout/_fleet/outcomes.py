"""How a shutdown or a restart has really gone, which the status of its run does not say.

A shutdown's run completes once each worker has reported or is lost, and the hooks run after that. And when the last
worker dies, nobody is left to record its death, or to close the run.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from clockout._core.models import RunInfo
from clockout._core.reports import RestartReport, ShutdownReport
from clockout._fleet.choosing import Chosen
from clockout._fleet.restart import turns
from clockout._fleet.restart.turns import Turn
from clockout._fleet.shutdown import orders
from clockout._fleet.shutdown.orders import Order
from clockout._redis import clocks
from clockout._redis.fields import OrderState, Run, TurnState
from clockout._redis.keys import SHUTDOWN_LIST
from clockout._redis.store import Store


class Outcome(NamedTuple):
    # A run's status; or `stopping`, while a shutdown's workers are.
    state: str
    troubles: Sequence[str]
    report: ShutdownReport | RestartReport
    # One for each worker of the report, in its order.
    parts: Sequence[Order | Turn]
    # An earlier restart, with some of the same workers.
    waits_for: str | None = None

    @property
    def is_over(self) -> bool:
        return self.state not in ("running", "stopping")


def of_request(store: Store, run: RunInfo) -> Outcome:
    key = (store.call("HGET", store.keys.run + run.id, Run.run_key) or b"").decode()
    if run.decider_list == SHUTDOWN_LIST:
        requested, given = _orders_now(store, key)
        return Outcome(*_of_shutdown(run, given), orders.report(run.id, requested, given), given)
    taken, waits_for = _turns_now(store, key)
    is_cancelled = run.status in ("cancelled", "terminated")
    report = turns.report(run.id, taken, has_closed=not run.is_open, is_cancelled=is_cancelled)
    return Outcome(*_of_restart(run, taken), report, sorted(taken, key=lambda it: it.worker.name), waits_for)


def with_outcome(store: Store, run: RunInfo) -> RunInfo:
    """For the run of a request. If that has completed although something went wrong, it then says so."""
    if run.status != "completed" or not (troubles := of_request(store, run).troubles):
        return run
    return dataclasses.replace(run, note=_in_brief(troubles), went_wrong=True)


def _in_brief(troubles: Sequence[str]) -> str:
    return "; ".join(troubles[:3]) + (f"; and {len(troubles) - 3:,} more" if troubles[3:] else "")


def _orders_now(store: Store, key: str) -> tuple[int, list[Order]]:
    """How many workers were asked for, and their orders, as those will stand once the dead have been noticed."""
    # A worker that leaves in good order gives its lease up too. So the orders are read again after the leases.
    silent = _silent(store, [it.worker for it in (orders.progress(store, key) or (0, []))[1] if not it.is_over])
    requested, found = orders.progress(store, key) or (0, [])

    def ended(order: Order) -> Order:
        has_reported = order.state is OrderState.REPORTED
        return dataclasses.replace(order, is_gone=True, state=order.state if has_reported else OrderState.LOST)

    return requested, [ended(it) if it.worker.incarnation in silent and not it.is_over else it for it in found]


def _turns_now(store: Store, key: str) -> turns.Progress:
    """The same, for a restart."""
    nothing = turns.Progress([], None)
    silent = _silent(store, [it.worker for it in (turns.progress(store, key) or nothing).turns if it.is_under_way])
    found, waits_for = turns.progress(store, key) or nothing

    def ended(turn: Turn) -> Turn:
        return dataclasses.replace(turn, state=TurnState.FAILED, why=f"it died or was cut off while {turn.state}")

    found = [ended(it) if it.worker.incarnation in silent and it.is_under_way else it for it in found]
    return turns.Progress(found, waits_for)


def _silent(store: Store, workers: Sequence[Chosen]) -> set[str]:
    """The incarnations of those that hold no lease."""
    if not (ids := [it.incarnation for it in workers]):
        return set()
    now = 1000 * clocks.read(store).steady
    ends = store.batch([("ZSCORE", store.keys.leases, id) for id in ids])
    return {id for id, end in zip(ids, ends, strict=True) if float(end or 0) < now}


def _of_shutdown(run: RunInfo, given: Sequence[Order]) -> tuple[str, list[str]]:
    troubles = [trouble for order in given for trouble in _troubles_of(order)]
    may_choose = not given or any(it.state is OrderState.WITHDRAWN for it in given)
    if not all(it.is_over for it in given) or (run.is_open and may_choose):
        return "stopping" if given else "running", troubles
    if run.status in ("running", "completed"):
        return "failed" if troubles else "completed", troubles
    return run.status, troubles or _error_of(run)


def _troubles_of(order: Order) -> Iterator[str]:
    name = order.worker.name
    if order.state is OrderState.LOST:
        yield f"worker {name} was lost"
    if order.state is OrderState.WITHDRAWN:
        yield f"worker {name} did not answer"
    for hook in order.hooks:
        if hook["status"] in ("failed", "timed_out"):
            yield f"hook {hook['name']} {hook['status'].replace('_', ' ')} on {name}"


def _of_restart(run: RunInfo, given: Sequence[Turn]) -> tuple[str, list[str]]:
    troubles = [f"halted at {it.worker.name}: {it.why}" for it in given if it.state is TurnState.FAILED]
    if any(it.is_under_way for it in given) or (run.is_open and not troubles):
        return "running", troubles
    if troubles and run.status in ("running", "completed"):
        return "failed", troubles
    return run.status, troubles or _error_of(run)


def _error_of(run: RunInfo) -> list[str]:
    return [run.error["message"]] if run.error and run.error["message"] else []
