"""A simulated task, whose activity runs for real unless it is mocked; with its unique key and its token."""

import copy
import math
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, cast

from clockout._app import flow_keys, sameness
from clockout._app.calls import Call, Input, arguments_in, readable_input
from clockout._app.definitions import Definition
from clockout._app.flow import MOST_IN_BATCH
from clockout._app.options import Options
from clockout._app.published import Published
from clockout._core import ids
from clockout._core.errors import ActivityTimedOut, Cancelled, ClockoutError, InvalidInput, Refused
from clockout._core.ids import new_id
from clockout._core.limits import millis
from clockout._core.models import Description, Status
from clockout._core.reasons import StopReason
from clockout._core.small_tools import do_nothing
from clockout._core.times import from_millis
from clockout._execute.activity_call import (
    TOO_LATE,
    ActivityCall,
    Completed,
    Conclusion,
    Failed,
    HookCall,
    Interrupted,
    LeftOpen,
    Postponed,
    failed_from_outside,
)
from clockout._execute.attempt import Attempt, stored_details
from clockout._execute.batch_call import Split
from clockout._runs import events
from clockout._runs.events import Event
from clockout._testing import batches
from clockout._testing.flow import Waiting
from clockout._testing.invoking import invoke_in_test
from clockout._testing.streams import Emit
from clockout._testing.world import Mock, World, as_stored
from clockout._values import failures
from clockout._values.codec import FOR_UNKNOWN_TYPE
from clockout._values.encoding import decoded
from clockout._values.notes import json_form

# An attempt that begins in the last instant of skipped time would otherwise end one way or the other by chance.
_LEAST_REAL_TIME = 0.5
_MOST_TRIES = 10_000


def cancelled() -> Event:
    """The ending of a task that was cancelled."""
    return {"type": "ActivityTaskCanceled", "error": failures.record("Cancelled", "the task was cancelled")}


def _with_priority(call: Call, priority: int) -> Call:
    if call.options.priority == priority:
        return call
    return call.with_options(type(call.options)({**call.options.given, "priority": priority}))


class SimulatedTask:
    """An activity's attempts. Each is called when it ends, which for a mock may be later than it begins."""

    def __init__(
        self,
        world: World,
        command: Event,
        run_id: str | None,
        *,
        is_open: Callable[[], bool],
        append: Callable[[Event], None],
        end: Callable[[Event], None],
        emit: Emit,
        least_delay: float = 0,
        ended: Description | None = None,
    ) -> None:
        """The task of an `on_end` hook has what has `ended`."""
        self._ended, self._enqueued, self._is_over = ended, world.now, False
        self._world, self._command, self._run_id = world, command, run_id
        self.is_open, self._append, self._on_end, self._emit = is_open, append, end, emit
        self.stored = Call.load("activity", command)
        self.definition = world.definition("activity", command["name"])
        self._mock = world.mocks.get(("activity", command["name"]), Mock())
        if not (self._mock.function or self.definition.function):
            raise InvalidInput(
                f"the code of activity {command['name']} is not at hand; mock it, or give Environment the app"
            )
        self.number, self.details = 1, command.get("details")
        self.is_running = self.was_cancelled = False
        # That of the attempt that is being called, or that has been left open.
        self.token = ""
        self._left_open: tuple[ActivityCall, Attempt] | None = None
        self._heartbeats = 0
        # When its last attempt began, and when its next may.
        self.started: int | None = None
        self.due = self._first_started = 0
        # Counts its waits, so that what was planned for an earlier one does not happen.
        self._turn = self._tries = 0
        self._has_slot = False
        options = self.stored.options
        self.batch_size = MOST_IN_BATCH
        # What it goes on with, while it waits for an earlier task of its key.
        self._when_first: Callable[[], None] = do_nothing
        self._order = world.orders[order_of(self.stored)] if options.ordered_by else deque()
        self._order.append(self)
        delay = max(world.delay_of(options), least_delay)
        self._begin_after(delay, at_front=options.at_front)
        self._last_trace = ""
        self._close_at(world.now / 1000 + delay + (options.schedule_to_close or math.inf))

    @property
    def is_under_way(self) -> bool:
        return self._has_slot or self._left_open is not None

    @property
    def is_left_open(self) -> bool:
        return self._left_open is not None

    @property
    def closes_in(self) -> float:
        return max(self._closes - self._world.now / 1000, _LEAST_REAL_TIME)

    @property
    def tried_for(self) -> float:
        return (self._world.now - self._first_started) / 1000

    def wait_for_token(self) -> None:
        """Until its next timeout, if it has been left open."""
        if self._left_open is None or not self._world.has_token_timeouts:
            return
        self._heartbeats += 1
        (call, attempt), turn = self._left_open, (self._turn, self._heartbeats)
        left = attempt.timeout - (self._world.now - (self.started or 0)) / 1000
        reason = StopReason.HEARTBEAT_TIMEOUT if attempt.heartbeat_timeout < left else StopReason.TIMEOUT
        attempt.details, attempt.closes_at = self.details, math.inf
        if (wait := min(left, attempt.heartbeat_timeout)) != math.inf:
            self._world.later(
                wait,
                lambda: self.is_open() and turn == (self._turn, self._heartbeats),
                lambda: self.fail(call.failed_by(reason)),
            )

    def _close(self) -> None:
        self.end("TimedOut", error=failures.record("ScheduleToCloseTimeout", TOO_LATE, self._last_trace))

    def hasten(self, call: Call) -> None:
        """It has not begun, and stands for this call too. So it becomes as urgent, and no less urgent than it was."""
        options, own, now = call.options, self.stored.options, self._world.now
        left = max(self.due - now, 0) / 1000
        wait = min(left, max(self._world.delay_of(options), (options.unique or {}).get("debounce") or 0))
        at_front = options.at_front and options.priority >= own.priority
        if wait < left or at_front or options.priority > own.priority:
            self.stored = _with_priority(self.stored, max(options.priority, own.priority))
            self._begin_after(wait, at_front=at_front or own.at_front)
            self._close_at(self._closes - (left - wait))

    def _close_at(self, moment: float) -> None:
        self._closes = moment
        if moment != math.inf:
            self._world.later(moment - self._world.now / 1000, self.is_open, self._close)

    def replace(self, call: Call, wait: float) -> None:
        """For a debounce. It is put off again only if it is not yet due."""
        self.stored = _with_priority(call, self.stored.options.priority)
        if self._world.now < self.due < self._world.now + millis(wait):
            self._begin_after(wait)

    def _begin_after(self, wait: float, *, at_front: bool = False) -> None:
        self._turn, self._has_slot, self.due = self._turn + 1, False, self._world.now + millis(wait)
        turn, self.token, self._left_open = self._turn, "", None

        def is_current() -> bool:
            return self._turn == turn and self.is_open()

        if self.stored.options.has_flow_control and not wait:
            self._arrive(is_current, at_front)
        else:
            self._when_first = do_nothing
            self._world.later(wait, is_current, lambda: self._arrive(is_current, at_front))

    def _arrive(self, is_current: Callable[[], bool], at_front: bool) -> None:
        world, options = self._world, self.stored.options
        if not (options.has_flow_control or world.line or world.line.slots):
            return self._begin()

        def is_waiting() -> bool:
            return is_current() and not self._has_slot

        if options.schedule_to_start:
            late = failures.record("ScheduleToStartTimeout", "no worker took the task within schedule_to_start")
            world.later(options.schedule_to_start, is_waiting, lambda: self.end("TimedOut", error=late))

        def join() -> None:
            if options.batch:
                batches.gather(world, self, is_current, self.due, at_front=at_front)
            else:
                world.line.join(self.stored, Waiting(is_waiting, self._begin, is_current), at_front=at_front)

        self._when_first = do_nothing if self._order[0] is self else join
        return join() if self._order[0] is self else None

    @property
    def is_last_of_its_key(self) -> bool:
        return bool(self._order) and self._order[-1] is self

    def take_slot(self) -> None:
        self._tries += 1
        if self._tries > _MOST_TRIES:
            why = "does it always fail, or put itself off?"
            raise ClockoutError(f"no end after {_MOST_TRIES:,} tries at {self.stored.name}; {why}")
        is_first, self.started, self._has_slot = self.started is None, self._world.now, True
        if self.number == 1:
            self._first_started = self._world.now
        if is_first:
            self._append({"type": "ActivityTaskStarted", "seq": self._command["seq"], "attempt": 1, "worker": "test"})

    def _begin(self) -> None:
        self.take_slot()
        limit = self.stored.options.start_to_close or math.inf
        if self._mock.takes > limit:
            self._world.later(limit, self.is_open, lambda: self.fail(self.prepare()[1].failed_by(StopReason.TIMEOUT)))
        else:
            self._world.later(self._mock.takes, self.is_open, self._call)

    def prepare(self) -> tuple[Attempt, ActivityCall]:
        options, (args, kwargs) = self.stored.options, arguments_in(self.stored.data)
        attempt = Attempt(
            self._command["task_id"],
            self.stored.name,
            number=self.number,
            worker="test",
            task_list=options.task_list,
            run_id=self._run_id,
            details=self.details,
            timeout=options.start_to_close or math.inf,
            heartbeat_timeout=options.heartbeat_timeout or math.inf,
            options=options,
            token_source=("", new_id()),
            tried_before=self.tried_for,
        )

        def heartbeat(details: object) -> None:
            attempt.record_heartbeat(stored_details(details)[0])
            self.details = attempt.details

        attempt.on_heartbeat, attempt.on_emit = heartbeat, lambda chunk: self._emit(chunk, self._tries)
        if ended := self._ended:
            return attempt, HookCall(self.definition, attempt, lambda: copy.deepcopy(ended))
        return attempt, ActivityCall(self.definition, attempt, args, kwargs, self._mock.function)

    def _call(self) -> None:
        attempt, call = self.prepare()
        if not self._mock.function:
            attempt.closes_at = attempt.started + self.closes_in
        if self.was_cancelled:
            attempt.cancel(StopReason.AWAITED)
        self.token = token = attempt.info().token
        self._world.tokens[token] = self
        context, self.is_running = self._world.context, True
        try:
            outcome = invoke_in_test(attempt, call.run, is_mock=self._mock.function is not None, context=context)
        finally:
            self.is_running = False
        if self.token != token:  # It has been used already.
            return
        # A mock may stand for a timeout or a cancellation.
        mock_raised = outcome.error if self._mock.function else None
        if isinstance(conclusion := call.conclude(outcome), LeftOpen):
            self._left_open, self._has_slot, self._turn = (call, attempt), False, self._turn + 1
            self.wait_for_token()
        else:
            self.conclude(conclusion, mock_raised)

    def conclude(self, conclusion: Conclusion | Split, mock_raised: BaseException | None = None) -> None:
        match conclusion:
            case Completed(result):
                self.end("Completed", result=decoded(result))
            case Interrupted() | Postponed() | Split() if self.was_cancelled:
                self.end("Canceled", error=cancelled()["error"])
            case Interrupted():
                self._begin_after(0, at_front=True)
            case Split(size):
                self.batch_size = size
                self._begin_after(0, at_front=True)
            case Postponed(seconds):
                self._postpone(seconds)
            case Failed() as failure if isinstance(mock_raised, Cancelled) and not failure.timed_out:
                self.end("Canceled", error=failure.error)
            case Failed() as failure:
                self.fail(failure._replace(timed_out=failure.timed_out or isinstance(mock_raised, ActivityTimedOut)))

    def fail(self, failure: Failed) -> None:
        if failure.retry_in is None or self.was_cancelled:
            self.end("TimedOut" if failure.timed_out else "Failed", error=failure.error)
        else:
            self.number, self._last_trace = self.number + 1, failure.error["traceback"]
            (self._postpone if failure.is_retry_after else self._begin_after)(failure.retry_in)

    def _postpone(self, seconds: float) -> None:
        self._world.line.hold_rate(self.stored, self._world.now + millis(seconds))
        self._begin_after(seconds, at_front=self.stored.options.rate is not None)

    def end(self, suffix: str, **outcome: object) -> None:
        self.token, self._left_open = "", None
        attempts = {"attempt": self.number} if self.number > 1 else {}
        details = {"details": self.details} if self.details is not None and suffix in ("Failed", "TimedOut") else {}
        ending = {"type": f"ActivityTask{suffix}", **attempts, **outcome, **details}
        self._wind_down(ending)
        self._on_end(ending)

    def end_if_unwanted(self) -> None:
        """Call it after cancelling this task for one of those who wait for it."""
        if not self.is_open():
            self._wind_down(cancelled())

    def _wind_down(self, ending: Event) -> None:
        """The next of its key may go, and its hooks run."""
        if self._is_over:
            return
        self._is_over, was_first = True, self._order[0] is self
        self._order.remove(self)
        if was_first and self._order:
            self._order[0]._when_first()  # noqa: SLF001
        call, world = self.stored, self._world
        if self.definition.app and self.definition.app.on_end:
            ended = Description(
                **common_facts(self._command["task_id"], call.name, call.options, call.input, ending),
                status=cast(Status, events.ENDINGS[ending["type"]]),
                attempt=self.number,
                progress=json_form(self.details),
                worker=None if self.started is None else "test",
                enqueued=from_millis(self._enqueued),
                started=from_millis(self.started),
                ended=from_millis(world.now),
                task_list=call.options.task_list,
                parent_id=self._run_id,
            )
            run_hooks(world, self.definition, ended)


def common_facts(id: str, name: str, options: Options, input: Input, ending: Event) -> dict[str, Any]:
    """For the `Description` of a task or a run."""
    return {
        "id": id,
        "name": name,
        "input": readable_input(**as_stored(input)),
        "headers": dict(options.headers or {}),
        "result": json_form(ending.get("result")),
        "error": failures.readable_error(ending.get("error")),
    }


def run_hooks(world: World, definition: Definition, ended: Description) -> None:
    """A hook that fails for good is a bug, which ends the test."""

    def end(id: str, ending: Event) -> None:
        if "error" in ending:
            world.bugs[id] = failures.rebuild("failed", ending["error"], run=False)

    for hook in definition.app.hooks_for(definition) if definition.app else ():
        id, call = new_id(), world.resolve("activity", hook).inheriting(ended.headers, ()).prepare((), {})
        command = {"seq": 0, "task_id": id, **call.plain()}
        SimulatedTask(
            world,
            command,
            None,
            is_open=lambda: True,
            append=do_nothing,
            end=partial(end, id),
            emit=do_nothing,
            ended=ended,
        )


def order_of(call: Call) -> tuple[str, ...]:
    return call.name, *flow_keys.as_key(call.options.ordered_by or (), call.keys or {})


class Follower(NamedTuple):
    is_open: Callable[[], bool]
    end: Callable[[Event], None]
    emit: Emit
    # A client's task has one, and a run's has none.
    id: str | None = None


class SharedTask:
    def __init__(self, world: World, id: str, call: Call, follower: Follower) -> None:
        self._world = world
        self._followers = [follower]
        command = {"seq": 0, "task_id": id, **call.plain()}
        unique = call.options.unique
        self.task = SimulatedTask(
            world,
            command,
            None,
            is_open=self._is_wanted,
            append=do_nothing,
            end=self._end,
            emit=self._emit,
            least_delay=unique["debounce"] or 0,
        )
        # How far a debounce may put it off.
        self._latest = max(self.task.due, world.now + millis(unique["max_delay"]))

    @property
    def is_waiting(self) -> bool:
        return self.task.started is None and self._is_wanted()

    @property
    def clients_id(self) -> str | None:
        return next((it.id for it in self._followers if it.id and it.is_open()), None)

    def merge(self, call: Call, follower: Follower | None) -> None:
        if follower:
            self._followers.append(follower)
        unique, now = call.options.unique, self._world.now
        self.task.hasten(call)
        if (debounce := unique["debounce"]) is not None:
            self._latest = min(self._latest, max(self.task.due, now + millis(unique["max_delay"])))
            self.task.replace(call, min(debounce, (self._latest - now) / 1000))

    def _is_wanted(self) -> bool:
        return any(it.is_open() for it in self._followers)

    def _emit(self, chunk: bytes, attempt: int) -> None:
        for follower in self._followers:
            if follower.is_open():
                follower.emit(chunk, attempt)

    def _end(self, ending: Event) -> None:
        for follower in self._followers:
            if follower.is_open():
                follower.end(ending)


def key_of(call: Call) -> str | None:
    key = sameness.unique_key(call.name, call.options.given, call.keys or {})
    return key and "\n".join(key)


def waiting_twin(world: World, call: Call) -> SharedTask | None:
    twin: SharedTask | None = world.unique_tasks.get(key_of(call) or "")
    keeps_order = twin and twin.task.is_last_of_its_key and order_of(twin.task.stored) == order_of(call)
    return twin if twin and twin.is_waiting and keeps_order else None


def follow(world: World, id: str, call: Call, follower: Follower) -> SimulatedTask:
    """Returns the task that stands for this call, which must have a `key_of`."""
    if twin := waiting_twin(world, call):
        twin.merge(call, follower)
    else:
        twin = world.unique_tasks[key_of(call) or ""] = SharedTask(world, id, call, follower)
    return twin.task


class SimulatedTokens:
    def __init__(self, world: World) -> None:
        self._world = world

    def complete(self, token: str, result: Any) -> None:
        task = self._task(token, Refused)
        signature = task.definition.signature
        plain = FOR_UNKNOWN_TYPE.dump(signature.what_it_returns, result)
        if misfit := Published("", {}, signature.result.schema).misfit(plain):
            raise InvalidInput(f"{signature.what_it_returns}{misfit}")
        task.end("Completed", result=plain, by_token=True)

    def fail(self, token: str, message: str, type: str) -> None:
        task = self._task(token, Refused)
        failed = failed_from_outside(message, type, task.stored.options.retry, task.number, task.tried_for)
        task.end("Canceled", error=failed.error) if type == Cancelled.__name__ else task.fail(failed)

    def heartbeat(self, token: str, details: Any) -> None:
        task = self._task(token, Cancelled)
        if (plain := stored_details(details)[0]) is not None:
            task.details = plain
        task.wait_for_token()
        if task.was_cancelled:
            raise Cancelled(ids.cancelled(ids.parse(token).task_id))

    def _task(self, token: str, if_cancelled: type[Exception]) -> SimulatedTask:
        id = ids.parse(token).task_id
        task = self._world.tokens.get(token)
        if task and task.token == token and task.is_open():
            return task
        raise if_cancelled(ids.cancelled(id)) if task and task.was_cancelled else Refused(ids.stale(id))
