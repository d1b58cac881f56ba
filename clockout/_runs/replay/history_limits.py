"""Keeping a history within its limits: a warning near them, the end of the run at them, and no fan-out past them."""

import asyncio
import logging
from typing import Any

from clockout._core.errors import InvalidInput
from clockout._core.limits import MAX_HISTORY, MAX_HISTORY_BYTES, SPLIT_IT, WARN_HISTORY
from clockout._runs import events
from clockout._runs.events import UNDOING, Event
from clockout._runs.replay import digests
from clockout._runs.replay.execution import Execution
from clockout._runs.replay.waits import users_lines

log = logging.getLogger("clockout.decider")

_ADVICE = "workflow.continue_as_new starts a fresh one"
# Cancelling what is open can double a history. A run that is still not done by this factor is failed as it stands.
_ROOM_FOR_CLEAN_UP = 3
_FAN_OUT = 100  # The fewest commands or asyncio tasks that count as a fan-out.
_EVENTS_OF_A_CALL = 4


def check_fan_out(run: Execution, commands: list[Event], new_tasks: int, length: int, size: int) -> None:
    """Stop the run if the work that this decision begins could not all end within the limits."""
    if len(commands) < _FAN_OUT and new_tasks < _FAN_OUT:
        return
    if not (begun := sum(it["type"] in UNDOING for it in commands)):
        return
    queued = sum(map(_waits_for_its_turn, run.loop.tasks.values())) if new_tasks >= _FAN_OUT else 0
    to_come = sum(1 if it.command["type"] == "TimerStarted" else 2 for it in run.open_work())
    needed = _counted(run, length + 1 + len(commands)) + to_come + _EVENTS_OF_A_CALL * queued
    if needed >= MAX_HISTORY:
        too_much = f"about {needed:,} events, and a history holds {MAX_HISTORY:,}"
    elif (size := size + sum(map(digests.size_in_history, commands))) >= MAX_HISTORY_BYTES:
        too_much = f"{size // 2**20} MB, and a history holds {MAX_HISTORY_BYTES // 2**20}"
    else:
        return
    where = "".join(f" at {line}" for line in users_lines(run)[:1])
    raise InvalidInput(
        f"the fan-out of {begun + queued:,} calls{where} would take {too_much}, so none has been started. {SPLIT_IT}"
    )


def keep_within(
    run: Execution, commands: list[Event], length: int, size: int, new_events: int
) -> tuple[list[Event], str]:
    """The decision's commands, with those that end the run if it is at a limit; and a note if it is near one."""
    before, length = length - new_events, length + 1 + len(commands)
    if length < WARN_HISTORY and size / MAX_HISTORY_BYTES < WARN_HISTORY / MAX_HISTORY:
        return commands, ""
    is_long = length / MAX_HISTORY >= size / MAX_HISTORY_BYTES
    fullness = max(_counted(run, length) / MAX_HISTORY, size / MAX_HISTORY_BYTES)
    in_events, in_bytes = f"{MAX_HISTORY:,}", f"{MAX_HISTORY_BYTES // 2**20} MB"
    if fullness >= 1:
        limit = in_bytes if size >= MAX_HISTORY_BYTES else f"{in_events} events"
        why = f"the history reached its limit of {limit}; {_ADVICE}"
        if not run.loop.rules.cleans_up or fullness >= _ROOM_FOR_CLEAN_UP:
            return [events.failed_at_limit(why)], ""
        return commands if run.main.is_over_limit else commands + run.end_at_limit(why), why
    has = f"{length:,} events" if is_long else f"{size // 2**20} MB"
    fate = (
        "so it takes no more signals"
        if length >= MAX_HISTORY
        else f"and the run fails at {in_events if is_long else in_bytes}"
    )
    note = f"its history has {has}, {fate}; {_ADVICE}"
    if length // WARN_HISTORY > before // WARN_HISTORY:
        run_id = run.start["run_id"]
        log.warning("run %s: %s", run_id, note, extra={"run_id": run_id})
    return commands, note


def _counted(run: Execution, length: int) -> int:
    """Decisions with no command are left out, since their number depends on how busy the deciders were.

    So are the events past the limit that accepted signals call for.
    """
    return length - run.idle_decisions - max(run.mailbox.room_until - MAX_HISTORY, 0)


def _waits_for_its_turn(coroutine: Any) -> bool:
    """At a semaphore or a lock, after which it will presumably make a call."""
    while getattr(getattr(coroutine, "cr_await", None), "cr_code", None):
        coroutine = coroutine.cr_await
    return getattr(coroutine, "cr_code", None) in (asyncio.Semaphore.acquire.__code__, asyncio.Lock.acquire.__code__)
