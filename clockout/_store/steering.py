"""Signalling, cancelling and terminating. Tasks and runs share their ids, so an id may turn out to be either."""

from typing import Any

from clockout._core.encoding import bounded, dumps
from clockout._core.errors import InvalidInput, NotFound, Refused
from clockout._core.failures import record
from clockout._core.ids import new_id
from clockout._core.limits import MAX_HISTORY, check_name
from clockout._store.scripting.script import WhenFull, script
from clockout._store.store import Store
from clockout._store.vocabulary import Steered

_WHY_NOT = {
    Steered.CLOSED: "it has already ended",
    Steered.IS_TASK: "it is a task, not a run",
    Steered.IS_RQ_JOB: "it was enqueued with plain RQ. Use RQ's job.cancel(), which also sees to its dependents",
    Steered.HISTORY_FULL: f"its history has reached {MAX_HISTORY:,} events. Long runs need workflow.continue_as_new",
}


@script("runs/signal.lua", WhenFull.RUN)
def _signal(*, id: str, nonce: str, attributes: bytes) -> Steered:
    """Add a signal to an open run's history."""


@script("cancel.lua", WhenFull.RUN)
def _cancel(*, id: str, nonce: str) -> Steered:
    """Ask a run or a running task to stop, or end a task that is waiting."""


@script("runs/terminate.lua", WhenFull.RUN)
def _terminate(*, id: str, nonce: str, error: bytes) -> Steered:
    """Close a run at once."""


def signal(store: Store, id: str, name: str, payload: Any) -> None:
    attributes = bounded(f"signal {name}", {"name": check_name("a signal's name", name), "payload": payload})
    _check("signal", id, _signal(store, id=id, nonce=new_id(), attributes=attributes[1:-1]))


def cancel(store: Store, id: str) -> None:
    _check("cancel", id, _cancel(store, id=id, nonce=new_id()))


def terminate(store: Store, id: str, reason: str) -> None:
    if not isinstance(reason, str):
        raise InvalidInput("the reason for a termination must be text")
    error = dumps(record("Terminated", reason or "the run was terminated"))
    _check("terminate", id, _terminate(store, id=id, nonce=new_id(), error=error))


def not_found(id: str) -> NotFound:
    return NotFound(f"there is no task or run with the id {id}; it may have passed its retention")


def _check(verb: str, id: str, reply: Steered) -> None:
    if reply is Steered.MISSING:
        raise not_found(id)
    if reply is not Steered.OK:
        raise Refused(f"cannot {verb} {id}: {_WHY_NOT[reply]}")
