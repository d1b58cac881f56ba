"""Cancelling and terminating. Tasks and runs share their ids, so an id may turn out to be either.

A `key` is the first key of a run. With it, the call reaches only that run, and no later one that has its id.
"""

from clockout._core.errors import InvalidInput, NotFound, Refused
from clockout._core.ids import new_id
from clockout._core.limits import MAX_HISTORY, MAX_SIGNAL_BYTES
from clockout._redis.scripts.script import WhenFull, script
from clockout._redis.store import Store
from clockout._redis.vocabulary import Steered
from clockout._values.encoding import dumps
from clockout._values.failures import record

_WHY_NOT = {
    Steered.CLOSED: "it has already ended",
    Steered.IS_TASK: "it is a task, not a run",
    Steered.IS_RQ_JOB: "it was enqueued with plain RQ. Use RQ's job.cancel(), which also sees to its dependents",
    Steered.HISTORY_FULL: (
        f"its history and its waiting signals have reached {MAX_HISTORY:,} events, or {MAX_SIGNAL_BYTES // 2**20} MB "
        "of signals. Send it again once the run has caught up. Long runs need workflow.continue_as_new"
    ),
}


@script("cancel.lua", WhenFull.RUN)
def _cancel(*, id: str, key: str | None, nonce: str) -> Steered:
    """Ask a run or a running task to stop, or end a task that is waiting."""


@script("terminate.lua", WhenFull.RUN, stores_values=True)
def _terminate(*, id: str, key: str | None, nonce: str, error: bytes) -> Steered:
    """Close a run at once."""


@script("do_chores.lua", WhenFull.RUN)
def _do_chores() -> bool:
    """Take a step of the work that is too large for one call. True if more is left."""


def cancel(store: Store, id: str, key: str | None = None) -> None:
    check("cancel", id, _cancel(store, id=id, key=key, nonce=new_id()))


def terminate(store: Store, id: str, reason: str, key: str | None = None) -> None:
    if not isinstance(reason, str):
        raise InvalidInput("the reason for a termination must be text")
    store = store if reason else store.in_the_clear()  # With none of a user's words, it needs no key.
    error = dumps(store.keyring.seal_error(record("Terminated", reason or "the run was terminated")))
    check("terminate", id, _terminate(store, id=id, key=key, nonce=new_id(), error=error))
    finish_chores(store)


def finish_chores(store: Store) -> None:
    """There may be no worker to wind a run up."""
    while _do_chores(store):
        pass


def not_found(id: str) -> NotFound:
    return NotFound(f"there is no task or run with the id {id}; it may have passed its retention")


def check(verb: str, id: str, reply: Steered) -> None:
    if reply is Steered.MISSING:
        raise not_found(id)
    if reply is not Steered.OK:
        raise Refused(f"cannot {verb} {id}: {_WHY_NOT[reply]}")
