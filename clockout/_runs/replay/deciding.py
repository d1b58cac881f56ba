"""Making one decision, within a history's limits. A worker's decider and the simulation both do it this way."""

import logging
import traceback
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from clockout._app.options import RunOptions
from clockout._core.errors import OutOfReach, RedisUnavailable
from clockout._runs import events
from clockout._runs.events import CLOSINGS, Decided, Event
from clockout._runs.replay import history_limits, waits
from clockout._runs.replay.bugs import Halt
from clockout._runs.replay.execution import Execution
from clockout._runs.replay.payloads import ForLaterBuild
from clockout._runs.replay.underway import Underway
from clockout._values import failures, stored_errors

log = logging.getLogger("clockout.decider")


@dataclass(frozen=True)
class Attempt:
    """What earlier tries at one decision have shown."""

    look_ahead_from: int | None = None
    # The updates that may not be tried again, with their answers.
    refusals: Mapping[str, Event] = field(default_factory=dict)
    # Those whose validators have accepted them, and may not be called again.
    validated: frozenset[str] = frozenset()


class TryAgain(Exception):
    """Make the decision again, with a fresh execution."""

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt


def decide(
    execution: Execution, news: Sequence[Event], updates: Sequence[Event], now: int, size: int, attempt: Attempt
) -> Decided:
    """`news` is the history from the execution's position on, and `size` is the whole history's, in bytes."""
    length, refusals = execution.position + len(news), dict(attempt.refusals)
    batch = execution.catch_up(news)
    tasks_before = len(execution.loop.tasks)
    if execution.unfinished:  # The decision has been made already, but its later parts were never stored.
        facts = {"seen": execution.position, "now": execution.unfinished["now"]}
        decided = _to_store(execution, execution.take_commands(), facts, "")
    elif _run(execution, batch, updates, now, attempt, refusals):
        if attempt.look_ahead_from is None and _missed_a_signal(execution):
            raise TryAgain(replace(attempt, look_ahead_from=execution.event_number))
        commands, note = execution.take_commands(), ""
        if not execution.closing:
            if commands:
                execution.loop.bugs.raise_any_accident()
            history_limits.check_fan_out(execution, commands, len(execution.loop.tasks) - tasks_before, length, size)
            commands, note = history_limits.keep_within(execution, commands, length, size, len(news))
        facts = {**execution.facts, "seen": execution.position, "now": now}
        if draws := execution.draws:
            facts["draws"] = draws
        decided = _to_store(execution, commands, facts, note)
    else:
        decided = Decided([], None, {"seen": execution.position}, only_refuses=True)
    decided.refusals, decided.is_ending = refusals, execution.handlers.take_no_more
    if execution.chunks:
        decided.chunks, execution.chunks = execution.chunks, []
    if not decided.closing:
        decided.bug = next(iter(execution.loop.bugs.errors()), None)
    return decided


def _to_store(execution: Execution, commands: list[Event], facts: Event, note: str) -> Decided:
    """With what the code is waiting for; or if the last command closes the run, with what it leaves undone."""
    if not (commands and commands[-1]["type"] in CLOSINGS):
        mailbox, handlers = execution.mailbox, execution.handlers
        wanted, unread = mailbox.awaited(), mailbox.counts()
        if execution.services is None:
            facts["waits"] = waits.summary(execution, wanted, unread)
        handled = handlers.of_signals()
        if handled or mailbox.looking_for:
            wanted = list({*wanted, *mailbox.looking_for, *(it.name for it in handled if not handlers.take_no_more)})
        return Decided(commands, None, facts, note, wanted=wanted, unread_count=sum(unread.values()))
    is_final = not execution.unfinished and CLOSINGS[commands[-1]["type"]] != "continued"
    left = [events.carried(signal.event) for signal in execution.mailbox.unread()]
    if left and is_final:
        facts["left_unread"] = dict(Counter(it["name"] for it in left).most_common(events.MOST_NAMES))
    return Decided(
        commands[:-1],
        commands[-1],
        facts,
        note,
        yields_to_signals=not execution.unfinished
        and (not execution.loop.rules.tracks_signals or bool(_would_take(execution))),
        unread=left,
        wanted=list(_would_take(execution)) if is_final else [],
        ended_children=[it.command["run_id"] for it in execution.open_work() if _is_terminated_by_a_close(it)],
        cut_short=execution.handlers.cut_short,
    )


def _is_terminated_by_a_close(work: Underway) -> bool:
    if work.command["type"] != events.START_CHILD or work.is_undone:
        return False
    return RunOptions.load(work.command["options"]).child_policy == "terminate"  # type: ignore[no-any-return]


def _missed_a_signal(execution: Execution) -> bool:
    """Whether the run closes without a signal that it would take, and that comes later in the same batch."""
    if execution.closing is None or CLOSINGS[execution.closing["type"]] == "continued":
        return False
    return any(map(execution.mailbox.is_ahead, _would_take(execution)))


def _would_take(execution: Execution) -> set[str]:
    """The names of the signals for which a close is made again: any that it looked for, or has a handler for."""
    handlers, looked_for = execution.handlers, execution.mailbox.looked_for
    if execution.closing is None or "result" not in execution.closing or handlers.are_held:
        return looked_for
    return looked_for | {it.name for it in handlers.of_signals()}


def _run(
    execution: Execution,
    batch: Sequence[Event],
    updates: Sequence[Event],
    now: int,
    attempt: Attempt,
    refusals: dict[str, Event],
) -> bool:
    """Run the code on the events, and then on each update that it accepts. False if there is nothing to record.

    Updates that come as the run is ending are left for its continuation, or for their callers to find it closed.
    """
    has_begun = not updates or any(map(execution.would_notice, batch))
    if has_begun:
        execution.go_on(batch, now, attempt.look_ahead_from)
    for update in updates:
        if (id := update["update_id"]) in refusals or execution.closing or execution.handlers.take_no_more:
            continue
        try:
            refusal = execution.handlers.refusal(update, is_validated=id in attempt.validated)
            if execution.handlers.has_spoilt:  # As reading a `defaultdict` does.
                known = {**attempt.refusals, id: refusal} if refusal else attempt.refusals
                raise TryAgain(replace(attempt, refusals=known, validated=attempt.validated | {id}))
            if refusal:
                refusals[id] = refusal
                continue
            if not has_begun:
                has_begun = True
                execution.go_on(batch, now, attempt.look_ahead_from)
            execution.accept(update, now)
        except (ForLaterBuild, RedisUnavailable, TryAgain):
            raise
        except (Exception, SystemExit, Halt) as error:  # One caller's update must not leave the run stuck.
            if isinstance(execution.fault, OutOfReach | RedisUnavailable):
                raise execution.fault from None
            broken = _broken(execution, update, execution.fault or error)
            raise TryAgain(replace(attempt, refusals={**attempt.refusals, id: broken})) from None
    return has_begun


def _broken(execution: Execution, update: Event, bug: BaseException) -> Event:
    line = failures.users_line(traceback.extract_tb(stored_errors.frames_of(bug)))
    why = f"update {update['name']} had no effect, since the code raised {stored_errors.summary_of(bug)}"
    run_id = execution.start["run_id"]
    log.error("run %s: %s", run_id, why, exc_info=bug, extra={"run_id": run_id})
    return events.refused(why + (f" (at {line})" if line else ""))
