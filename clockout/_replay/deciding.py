"""Making one decision, within a history's limits. A worker's decider and the simulation both do it this way."""

import logging
from collections.abc import Sequence

from clockout._core import events
from clockout._core.events import CLOSINGS, Decided, Event
from clockout._core.limits import MAX_HISTORY, MAX_HISTORY_BYTES, WARN_HISTORY
from clockout._replay.execution import Execution

log = logging.getLogger("clockout.decider")

_ADVICE = "workflow.continue_as_new starts a fresh one"
# Cancelling what is open can double a history. A run that is still not done by this factor is failed as it stands.
_ROOM_FOR_CLEAN_UP = 3


class LookAgain(Exception):
    """Make the decision again, with a fresh execution and this `look_ahead_from`."""

    def __init__(self, event_number: int) -> None:
        self.event_number = event_number


def decide(execution: Execution, news: Sequence[Event], now: int, size: int, look_ahead_from: int | None) -> Decided:
    """`news` is the history from the execution's position on, and `size` is the whole history's, in bytes."""
    length = execution.position + len(news)
    commands = execution.decide(news, now, look_ahead_from=look_ahead_from)
    if look_ahead_from is None and not execution.unfinished and execution.missed_a_signal():
        raise LookAgain(execution.event_number)
    if commands and not (execution.closing or execution.unfinished):
        execution.loop.bugs.raise_any_accident()
    note = ""
    if not (execution.closing or execution.unfinished):
        commands, note = _within_limits(execution, commands, length, size, len(news))
    closing = commands.pop() if commands and commands[-1]["type"] in CLOSINGS else None
    facts = {**execution.facts, "seen": execution.position, "now": now}
    if execution.unfinished:
        facts = {"seen": execution.position, "now": execution.unfinished["now"]}
    decided = Decided(commands, closing, facts, note, next(iter(execution.loop.bugs.errors()), None))
    if closing:
        decided.bug, decided.unread = None, execution.unread_signals()
        decided.yields_to_signals = not execution.unfinished and (
            execution.loop.engine == 1 or bool(execution.looked_for)
        )
    return decided


def _within_limits(
    execution: Execution, commands: list[Event], length: int, size: int, new_events: int
) -> tuple[list[Event], str]:
    before, length = length - new_events, length + 1 + len(commands)
    fullness = max(length / MAX_HISTORY, size / MAX_HISTORY_BYTES)
    if fullness < WARN_HISTORY / MAX_HISTORY:
        return commands, ""
    is_long = fullness == length / MAX_HISTORY
    limit = f"{MAX_HISTORY:,}" if is_long else f"{MAX_HISTORY_BYTES // 2**20} MB"
    if fullness >= 1:
        why = f"the history reached its limit of {limit}{' events' if is_long else ''}; {_ADVICE}"
        if execution.loop.engine == 1 or fullness >= _ROOM_FOR_CLEAN_UP:
            return [events.failed_at_limit(why)], ""
        return commands if execution.main.is_over_limit else commands + execution.end_at_limit(why), why
    has = f"{length:,} events" if is_long else f"{size // 2**20} MB"
    note = f"its history has {has}, and the run fails at {limit}; {_ADVICE}"
    if length // WARN_HISTORY > before // WARN_HISTORY:
        run_id = execution.start["run_id"]
        log.warning("run %s: %s", run_id, note, extra={"run_id": run_id})
    return commands, note
