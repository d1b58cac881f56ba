"""Handing results and signals to workflow code. One that does not fit its type may be meant for a later build."""

import logging
import pickle
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from clockout._core.errors import InvalidInput, NonDeterminism
from clockout._runs.replay.matching import PASSED_OVER, Mismatch
from clockout._runs.replay.signals import Signal
from clockout._values.codec import Codec

if TYPE_CHECKING:
    from clockout._runs.replay.execution import Execution

T = TypeVar("T")

log = logging.getLogger("clockout.workflow")


class ForLaterBuild(NonDeterminism):
    """This code would refuse a value or drop a field of it, and a later build is live."""


def copy_of(plain: T) -> T:
    """Plain data that workflow code may change. This is many times as fast as `copy.deepcopy`."""
    copied: T = pickle.loads(pickle.dumps(plain))
    return copied


def load_whole(run: "Execution", codec: Codec, what: str, plain: Any, load: Callable[[], T]) -> T:
    """`load` rebuilds the `plain` value, or raises `InvalidInput`."""
    try:
        value = load()
    except InvalidInput as refusal:
        _leave_if_outdated(run, refusal)
        raise
    try:
        codec.refuse_unknown_fields(what, plain)
    except InvalidInput as field:
        _leave_if_outdated(run, field)
        if not run.is_replaying:
            run.dropped.append(str(field))
            id = run.start["run_id"]
            log.warning("run %s has a field that this build does not know, which is dropped: %s", id, field)
    return value


def was_passed_over(run: "Execution", signal: Signal) -> bool:
    return run.has_remark(PASSED_OVER, signal.number)


def pass_over(run: "Execution", signal: Signal, why: InvalidInput) -> None:
    """A signal does not fit its type. If it fitted when it was first read, the run cannot go on without it."""
    if run.loop.rules.tracks_signals and not run.remark(PASSED_OVER, signal.number):
        run.halt(Mismatch(f"event {signal.number} is a signal that the run took, but it no longer fits: {why}"))
    if not run.is_replaying:
        run.dropped.append(str(why))
        log.warning("passed over a signal that does not fit: %s", why, extra={"run_id": run.start["run_id"]})


def _leave_if_outdated(run: "Execution", why: InvalidInput) -> None:
    if run.is_outdated():
        run.halt(ForLaterBuild(str(why)))
