"""What a client can do to a simulated run. Each refuses what a real one would."""

import dataclasses
from typing import Any

from clockout._app import headers
from clockout._app.calls import Call
from clockout._app.definitions import Definition
from clockout._core.errors import InvalidInput, NotFound, Refused, ResultTimeout
from clockout._core.ids import MADE_UP, new_id
from clockout._core.limits import MAX_HISTORY, millis
from clockout._core.models import ResetReport
from clockout._core.reasons import CANCELLED_WHILE_STUCK
from clockout._runs import events
from clockout._runs.deleting import still_open
from clockout._runs.events import Event
from clockout._runs.history import another_workflow
from clockout._runs.replay import rewinding
from clockout._runs.signals import misfit_of
from clockout._testing.run import SimulatedRun
from clockout._testing.world import World, as_stored
from clockout._values import stored_errors
from clockout._vault.packing import without_secrets_in


def start(world: World, definition: Definition, call: Call, id: str, key: str) -> SimulatedRun:
    """The run that is started, or joined."""
    if not (signal_id := call.options.signal and events.signal_id(call.options.signal)):
        return _start_or_join(world, definition, call, id, key)
    if (id, signal_id) not in world.signalled_at_start:
        world.signalled_at_start[id, signal_id] = _start_or_join(world, definition, call, id, key)
    return world.signalled_at_start[id, signal_id]


def _start_or_join(world: World, definition: Definition, call: Call, id: str, key: str) -> SimulatedRun:
    if not (held := run_to_join(world, call, id)):
        return SimulatedRun(world, definition, call, id, key)
    if call.options.signal:
        signal(held, call.options.signal)
    return held


def run_to_join(world: World, call: Call, id: str) -> SimulatedRun | None:
    options, held = call.options, world.runs.get(id)
    if not held:
        return None
    is_repeat = options.signal and events.signal_id(options.signal) in held.signal_ids
    if not (is_repeat or (options.joins_open if held.status == "running" else options.if_closed == "join")):
        return None
    if held.definition.name != call.name:
        raise another_workflow(id, held.definition.name, call)
    headers.refuse_to_join(id, options.given, held.options.given)
    return held


def signal(run: SimulatedRun, message: Event) -> None:
    if events.signal_id(message) in run.signal_ids:
        return
    _check_open(run, "signal")
    if len(run.history) >= MAX_HISTORY:
        raise Refused(f"cannot signal {run.id}: its history has reached {MAX_HISTORY:,} events")
    for handler in run.execution.handlers.of_signals():
        if handler.name == message["name"] and (misfit := misfit_of(message["payload"], handler.schema)):
            raise InvalidInput(f"the payload of signal {handler.name}{misfit}")
    run.add_signal(message)


def cancel(run: SimulatedRun) -> None:
    _check_open(run, "cancel")
    if run.stuck_by:
        why = stored_errors.summary_of(run.stuck_by)
        run.cancel_without_code(f"{CANCELLED_WHILE_STUCK}stuck: {why}")
    else:
        run.request_cancel()


def terminate(run: SimulatedRun, reason: str) -> None:
    _check_open(run, "terminate")
    run.terminate(reason)


def delete(world: World, run: SimulatedRun) -> None:
    if run.status == "running":
        raise still_open(run.id)
    run.is_deleted = True
    if world.runs.get(run.id) is run:
        del world.runs[run.id], world.histories[run.id]


def query(world: World, run: SimulatedRun, message: Event, timeout: float | None) -> Any:
    """Time is skipped only if the query would have to wait on a real fleet too."""

    def can_answer() -> bool:
        key = None
        while key != run.key:  # It may continue as new.
            key = run.key
            run.decide()
        return run.status != "running" or (
            run.execution.position > 0 and not run.execution.handlers.hold_signals_back()
        )

    _check_can_answer(world, run, "query")
    until = world.deadline(timeout)
    if not can_answer():
        _check_has_begun(world, run, "query", timeout)
    if not world.run_to(can_answer, until):
        raise ResultTimeout(f"run {run.id} did not answer query {message['name']} in time, since it is ending")
    return events.result_of(run.answer(message))


def update(world: World, run: SimulatedRun, message: Event, timeout: float | None) -> Any:
    """Time is skipped until it has an answer."""
    updates, id, name = run.updates, message.get("update_id") or MADE_UP + new_id(), message["name"]
    if id not in updates.answers and id not in updates.accepted:
        _check_open(run, "update")
        _check_can_answer(world, run, "update")
        _check_has_begun(world, run, "update", timeout)
        updates.waiting[id] = {**message, "update_id": id}
        run.queue_decision()
    try:
        world.run_to(lambda: id in updates.answers or run.status != "running", world.deadline(timeout))
    finally:
        is_withdrawn = updates.waiting.pop(id, None) is not None
    if id in updates.answers:
        return events.result_of(updates.answers.pop(id) if "refused" in updates.answers[id] else updates.answers[id])
    _check_open(run, "update")
    fate = "which has been withdrawn, and had no effect" if is_withdrawn else "which goes on"
    raise world.first_bug() or ResultTimeout(f"run {run.id} did not answer update {name} in time, {fate}")


class Reset:
    def __init__(self, world: World, run: SimulatedRun, to: int | str) -> None:
        rewinding.check_place(to)
        if world.runs[run.id] is not run:
            raise Refused(f"cannot reset {run.id}: another run has taken its id, and it did not fail")
        self._run, self._key = run, new_id()
        history, is_open = as_stored(run.history), run.status == "running"
        self._rewind = rewinding.plan(history, to, is_open=is_open, key=self._key, now=world.now)
        self.report: ResetReport = dataclasses.replace(self._rewind.report, id=run.id)

    def run(self) -> None:
        self._run.rewind(self._rewind, self._key)


def history(world: World, run: SimulatedRun, earlier: int, after: int, limit: int | None) -> list[Event]:
    events.check_page(earlier, after, limit)
    all_of_them = world.histories[run.id]
    place = next(at for at, it in enumerate(all_of_them) if it is run.history) - earlier
    if place < 0:
        raise NotFound(f"there is no history of the run {run.id} from that far back")
    return [*map(without_secrets_in, all_of_them[place][after : None if limit is None else after + limit])]


def _check_has_begun(world: World, run: SimulatedRun, verb: str, timeout: float | None) -> None:
    if run.status == "running" and timeout is not None and run.due > world.now + millis(timeout):
        raise Refused(f"cannot {verb} {run.id}: its time to begin has not come")


def _check_open(run: SimulatedRun, verb: str) -> None:
    if run.status != "running":
        raise Refused(f"cannot {verb} {run.id}: it has already ended")


def _check_can_answer(world: World, run: SimulatedRun, verb: str) -> None:
    if world.is_batching:
        raise InvalidInput(f"no run decides inside `batch()`, so {verb} it after that")
    if run.stuck_by:
        raise Refused(f"cannot {verb} {run.id}: it is stuck: {stored_errors.summary_of(run.stuck_by)}")
