"""What Redis and the workers do for a run, in memory and on a clock that jumps. It is behind `clockout.testing`."""

import asyncio
import heapq
import itertools
import json
import math
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from clockout._core import events, failures
from clockout._core.encoding import dumps
from clockout._core.errors import (
    ActivityTimedOut,
    AlreadyRunning,
    Cancelled,
    ClockoutError,
    InvalidInput,
    Refused,
)
from clockout._core.events import Event
from clockout._core.ids import new_id
from clockout._core.limits import millis
from clockout._core.models import Status
from clockout._core.reasons import StopReason
from clockout._define.app import App, registry_of
from clockout._define.calls import Call, Kind
from clockout._define.definitions import Definition
from clockout._execute.activity_call import ActivityCall, Completed, Failed
from clockout._execute.attempt import Attempt
from clockout._execute.invoke import invoke
from clockout._replay.execution import Execution, Resolver

_MOST_DECISIONS = 100_000
_SUFFIXES = {
    "completed": "Completed",
    "failed": "Failed",
    "timed_out": "TimedOut",
    "cancelled": "Canceled",
    "terminated": "Terminated",
}


def resolver(app: App, seen: dict[tuple[str, str], Definition]) -> Resolver:
    """Finds a definition by name. Those that workflows pass as code are added to `seen`."""

    def resolve(kind: Kind, target: Definition | str) -> Definition:
        if isinstance(target, str):
            target = registry_of(app).find(kind, target)
        if target.function or (kind, target.name) not in seen:
            seen[kind, target.name] = target
        return target

    return resolve


class Simulation:
    def __init__(self, app: App, now: int) -> None:
        self.now = now
        self.mocks: dict[str, tuple[Callable[..., Any] | None, float]] = {}
        self.runs: dict[str, SimulatedRun] = {}
        self.undecided: deque[SimulatedRun] = deque()
        self._seen: dict[tuple[str, str], Definition] = {}
        self.resolve = resolver(app, self._seen)
        self._agenda: list[tuple[int, int, Callable[[], bool], Callable[[], None]]] = []
        self._order = itertools.count()
        self._decisions = 0

    def definition(self, kind: Kind, name: str) -> Definition:
        found = self._seen[kind, name]
        return found if found.function else self.resolve(kind, name)

    def start(self, definition: Definition, call: Call) -> "SimulatedRun":
        key = new_id()
        run = SimulatedRun(self, definition, call, call.options.id or key, key, None)
        self.advance(0)
        return run

    def drop(self) -> None:
        for run in self.runs.values():
            run._execution.drop()

    def later(self, seconds: float, wanted: Callable[[], bool], action: Callable[[], None]) -> None:
        heapq.heappush(self._agenda, (self.now + millis(seconds), next(self._order), wanted, action))

    def steer(self, run: "SimulatedRun", action: Callable[[], None]) -> None:
        if run.status != "running":
            raise Refused(f"run {run.id} has already ended")
        action()
        self.advance(0)

    def advance(self, seconds: float) -> None:
        until = self.now + millis(seconds)
        self._decisions = 0
        while self._step(until):
            pass
        self.now = until

    def run_until_closed(self, run: "SimulatedRun") -> None:
        self._decisions = 0
        while run.status == "running":
            if not self._step(None):
                raise ClockoutError(
                    f"run {run.id} would wait for ever: it has no activity or timer, so it needs a signal"
                )
        self.advance(0)

    def _step(self, until: int | None) -> bool:
        if self.undecided:
            self._decisions += 1
            if self._decisions > _MOST_DECISIONS:
                raise ClockoutError(
                    f"no end after {_MOST_DECISIONS:,} decisions; step an endless workflow with advance()"
                )
            self.undecided.popleft().decide()
            return True
        if not self._agenda or (until is not None and self._agenda[0][0] > until):
            return False
        due, _, wanted, action = heapq.heappop(self._agenda)
        if wanted():
            self.now = due
            action()
        return True


class SimulatedRun:
    def __init__(
        self,
        simulation: Simulation,
        definition: Definition,
        call: Call,
        id: str,
        key: str,
        parent: "tuple[SimulatedRun, int] | None",
    ) -> None:
        if id in simulation.runs and simulation.runs[id].status == "running":
            raise AlreadyRunning(f"the id {id} is in use")
        if definition.function is None:
            raise InvalidInput(f"the code of workflow {definition.name} is not at hand; give Environment the app")
        simulation.runs[id] = self
        self.id = id
        self.definition = definition
        self.status: Status = "running"
        self._simulation = simulation
        self._options = call.options
        self._parent = parent
        self._cancel_requested = False
        self._begin(events.started(definition.name, call.input, id, key, parent[0].id if parent else None))

    def _begin(self, started: Event) -> None:
        self.history: list[Event] = []
        self._execution = execution = Execution(self.definition, self._simulation.resolve)
        # Each unfinished command's seq, and for a child, the child.
        self._open: dict[int, SimulatedRun | None] = {}
        self._cancelling: set[int] = set()
        self._queued = False
        self.notify(started)
        if self._options.timeout:
            late = failures.record("WorkflowTimedOut", "the run outlasted its timeout")
            self._simulation.later(
                self._options.timeout,
                lambda: self.status == "running" and self._execution is execution,
                lambda: self._close("timed_out", {"error": late}),
            )

    def append(self, event: Event) -> None:
        self.history.append({**json.loads(dumps(event)), "time": self._simulation.now})

    def notify(self, event: Event) -> None:
        self.append(event)
        if not self._queued:
            self._queued = True
            self._simulation.undecided.append(self)

    def request_cancel(self) -> None:
        if self.status == "running" and not self._cancel_requested:
            self._cancel_requested = True
            self.notify({"type": "WorkflowExecutionCancelRequested"})

    def terminate(self, why: str) -> None:
        if self.status == "running":
            self._close("terminated", {"error": failures.record("Terminated", why)})

    def decide(self) -> None:
        self._queued = False
        if self.status != "running":
            return
        execution, seen, now = self._execution, len(self.history), self._simulation.now
        try:
            commands = execution.decide(json.loads(dumps(self.history[execution.position :])), now)
        except BaseException:
            execution.drop()
            raise
        kept = [command for command in commands if command["type"] not in events.CLOSINGS]
        self.append(
            {"type": "DecisionTaskCompleted", "seen": seen, "now": now, "commands": len(kept), "worker": "test"}
        )
        for command in kept:
            self.append(command)
        for command in commands:
            self._perform(command)

    def _perform(self, command: Event) -> None:
        seq, execution = command.get("seq", 0), self._execution

        def is_open() -> bool:
            return self._execution is execution and seq in self._open

        match command["type"]:
            case "ActivityTaskScheduled":
                self._open[seq] = None
                _Task(self._simulation, self, command, is_open)
            case "TimerStarted":
                self._open[seq] = None
                self._simulation.later(command["seconds"], is_open, lambda: self.end(seq, {"type": "TimerFired"}))
            case "TimerCanceled":
                self._open.pop(seq, None)
            case "ActivityTaskCancelRequested" if self._open.pop(seq, False) is None:
                error = failures.record("Cancelled", "the task was cancelled")
                self.append({"type": "ActivityTaskCanceled", "seq": seq, "error": error})
            case "StartChildWorkflowExecutionInitiated":
                self._start_child(command)
            case "RequestCancelExternalWorkflowExecutionInitiated":
                if (child := self._open.get(seq)) and child._options.child_policy != "abandon":
                    self._cancelling.add(seq)
                    child.request_cancel()
            case "WorkflowExecutionContinuedAsNew":
                self._wind_up(force=False)
                self._begin(command["next"])
                for signal in command["signals"]:
                    self.append(signal)
                if self._cancel_requested:
                    self.append({"type": "WorkflowExecutionCancelRequested"})
            case kind if kind in events.CLOSINGS:
                self._close(events.CLOSINGS[kind], {key: command[key] for key in ("result", "error") if key in command})

    def _start_child(self, command: Event) -> None:
        seq, definition = command["seq"], self._simulation.definition("workflow", command["name"])
        key = events.derived_key(self._execution.start["key"], seq)
        try:
            self._open[seq] = SimulatedRun(
                self._simulation, definition, Call.load("workflow", command), command["run_id"], key, (self, seq)
            )
            self.append({"type": "ChildWorkflowExecutionStarted", "seq": seq})
        except AlreadyRunning as error:
            self.notify(
                {
                    "type": "StartChildWorkflowExecutionFailed",
                    "seq": seq,
                    "error": failures.record("IdInUse", str(error)),
                }
            )

    def end(self, seq: int, event: Event) -> None:
        del self._open[seq]
        self.notify({**event, "seq": seq})

    def _wind_up(self, *, force: bool) -> None:
        unfinished, self._open = self._open, {}
        for seq, child in unfinished.items():
            policy = child and child._options.child_policy
            if child and policy == "request_cancel":
                child.request_cancel()
            elif child and policy == "terminate" and (force or seq not in self._cancelling):
                child.terminate("its parent run closed")
        self._execution.drop()

    def _close(self, status: Any, outcome: Event) -> None:
        self.status = status
        self.append({"type": f"WorkflowExecution{_SUFFIXES[status]}", **outcome})
        self._wind_up(force=status == "terminated")
        if self._parent and self._parent[0]._open.get(self._parent[1]) is self:
            self._parent[0].end(self._parent[1], {"type": f"ChildWorkflowExecution{_SUFFIXES[status]}", **outcome})


class _Task:
    """An activity's attempts. Each is called when it ends, which for a mock may be later than it begins."""

    def __init__(self, simulation: Simulation, run: SimulatedRun, command: Event, is_open: Callable[[], bool]) -> None:
        self._simulation, self._run, self._seq, self._is_open = simulation, run, command["seq"], is_open
        self._stored = Call.load("activity", command)
        self._definition = simulation.definition("activity", command["name"])
        self._mock, self._takes = simulation.mocks.get(command["name"], (None, 0))
        if not (self._mock or self._definition.function):
            raise InvalidInput(
                f"the code of activity {command['name']} is not at hand; mock it, or give Environment the app"
            )
        options = self._stored.options
        self._attempt = Attempt(
            command["task_id"],
            command["name"],
            worker="test",
            task_list=options.task_list,
            run_id=run.id,
            timeout=options.start_to_close or math.inf,
        )
        simulation.later(options.delay or 0, is_open, self._begin)
        if options.schedule_to_close:
            late = failures.record("ScheduleToCloseTimeout", "the task did not finish within schedule_to_close")
            wait = (options.delay or 0) + options.schedule_to_close
            simulation.later(wait, is_open, lambda: self._end("TimedOut", error=late))

    def _begin(self) -> None:
        attempt = self._attempt
        self._run.append({"type": "ActivityTaskStarted", "seq": self._seq, "attempt": attempt.number, "worker": "test"})
        _, _, args, kwargs = json.loads(self._stored.data)
        call = ActivityCall(self._definition, attempt, args, kwargs, self._stored.options.retry, self._mock)
        if self._takes > attempt.timeout:
            self._simulation.later(
                attempt.timeout, self._is_open, lambda: self._fail(call.failed_by(StopReason.TIMEOUT))
            )
        else:
            self._simulation.later(self._takes, self._is_open, lambda: self._call(call))

    def _call(self, call: ActivityCall) -> None:
        if asyncio._get_running_loop() is None:
            outcome = invoke(self._attempt, call.run)
        else:  # In an async test, whose loop must not be taken for the activity's.
            with ThreadPoolExecutor(1) as thread:
                outcome = thread.submit(invoke, self._attempt, call.run).result()
        error = outcome.error
        if error is not None and (
            not isinstance(error, Exception) or (self._mock and isinstance(error, AssertionError))
        ):
            raise error  # It should end the test, not the activity.
        match call.conclude(outcome):
            case Completed(result):
                self._end("Completed", result=json.loads(result))
            case Failed() as failure if isinstance(error, Cancelled):
                self._end("Canceled", error=failure.error)
            case Failed() as failure:  # A mock may stand for a timeout by raising its error.
                self._fail(failure._replace(timed_out=isinstance(error, ActivityTimedOut)))

    def _fail(self, failure: Failed) -> None:
        if failure.retry_in is None:
            self._end("TimedOut" if failure.timed_out else "Failed", error=failure.error)
        else:
            self._attempt.number += 1
            self._simulation.later(failure.retry_in, self._is_open, self._begin)

    def _end(self, suffix: str, **outcome: Any) -> None:
        self._run.end(self._seq, {"type": f"ActivityTask{suffix}", **outcome})
