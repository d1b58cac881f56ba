"""Signalling, cancelling and terminating. Tasks and runs share their ids, so an id may turn out to be either."""

import time
from typing import Any

from clockout._core.encoding import bounded, dumps
from clockout._core.errors import InvalidInput, NotFound, Refused
from clockout._core.failures import record
from clockout._core.ids import new_id
from clockout._core.limits import MAX_HISTORY, MAX_HISTORY_BYTES, check_name
from clockout._store.scripting.script import WhenFull, script
from clockout._store.store import Store
from clockout._store.vocabulary import Steered

_WHY_NOT = {
    Steered.CLOSED: "it has already ended",
    Steered.IS_TASK: "it is a task, not a run",
    Steered.IS_RQ_JOB: "it was enqueued with plain RQ. Use RQ's job.cancel(), which also sees to its dependents",
    Steered.HISTORY_FULL: (
        f"its history has reached {MAX_HISTORY:,} events or {MAX_HISTORY_BYTES // 2**20} MB. "
        "Long runs need workflow.continue_as_new"
    ),
}


@script("runs/signal.lua", WhenFull.REFUSE)
def _signal(*, id: str, nonce: str, attributes: bytes, most_bytes: int) -> Steered | None:
    """Add a signal to an open run's history. None while the run is trying to end, which takes a few seconds at most."""


@script("cancel.lua", WhenFull.RUN)
def _cancel(*, id: str, nonce: str) -> Steered:
    """Ask a run or a running task to stop, or end a task that is waiting."""


@script("runs/terminate.lua", WhenFull.RUN)
def _terminate(*, id: str, nonce: str, error: bytes) -> Steered:
    """Close a run at once."""


@script("do_chores.lua", WhenFull.RUN)
def _do_chores() -> bool:
    """Take a step of the work that is too large for one call. True if more is left."""


def signal(store: Store, id: str, name: str, dumped: dict[str, Any]) -> None:
    attributes = bounded(f"signal {name}", {"name": check_name("a signal's name", name), **dumped})
    nonce = new_id()
    while not (reply := _signal(store, id=id, nonce=nonce, attributes=attributes[1:-1], most_bytes=MAX_HISTORY_BYTES)):
        time.sleep(0.01)
    _check("signal", id, reply)


def cancel(store: Store, id: str) -> None:
    _check("cancel", id, _cancel(store, id=id, nonce=new_id()))


def terminate(store: Store, id: str, reason: str) -> None:
    if not isinstance(reason, str):
        raise InvalidInput("the reason for a termination must be text")
    error = dumps(record("Terminated", reason or "the run was terminated"))
    _check("terminate", id, _terminate(store, id=id, nonce=new_id(), error=error))
    while _do_chores(store):  # There may be no worker to wind the run up.
        pass


def not_found(id: str) -> NotFound:
    return NotFound(f"there is no task or run with the id {id}; it may have passed its retention")


def _check(verb: str, id: str, reply: Steered) -> None:
    if reply is Steered.MISSING:
        raise not_found(id)
    if reply is not Steered.OK:
        raise Refused(f"cannot {verb} {id}: {_WHY_NOT[reply]}")
