"""What Redis and the workers do for a run, in memory and on a clock that jumps. It is behind `clockout.testing`."""

import asyncio
import contextlib
import heapq
import itertools
import json
from collections import deque
from collections.abc import Callable, Mapping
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
    StartToCloseTimeout,
)
from clockout._core.events import Event
from clockout._core.limits import millis
from clockout._define.app import App
from clockout._define.definitions import Activity, Definition, Workflow
from clockout._define.options import RunOptions, TaskOptions, retry_wait
from clockout._execute.attempt import Attempt
from clockout._replay.execution import Execution, Resolver
from clockout._store.fleet.registry import Kind
from clockout._store.redis.connection import new_id
from clockout._store.states import Status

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

    def resolve(kind: str, target: Definition | str) -> Definition:
        if isinstance(target, str):
            target = app._find(kind, target)
        if target._function or (kind, target.name) not in seen:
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

    def definition(self, kind: Kind, name: str) -> Any:
        found = self._seen[kind, name]
        return found if found._function else self.resolve(kind, name)

    def start(self, workflow: Workflow[..., Any], input: Mapping[str, Any]) -> "SimulatedRun":
        key = new_id()
        run = SimulatedRun(self, workflow, workflow._given, input, workflow._given.get("id") or key, key, None)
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
        definition: Workflow[..., Any],
        given: Mapping[str, Any],
        input: Mapping[str, Any],
        id: str,
        key: str,
        parent: "tuple[SimulatedRun, int] | None",
    ) -> None:
        if id in simulation.runs and simulation.runs[id].status == "running":
            raise AlreadyRunning(f"the id {id} is in use")
        if definition._function is None:
            raise InvalidInput(f"the code of workflow {definition.name} is not at hand; give Environment the app")
        simulation.runs[id] = self
        self.id = id
        self.definition = definition
        self.status: Status = "running"
        self._simulation = simulation
        self._options = RunOptions.load(given)
        self._parent = parent
        self._cancel_requested = False
        self._begin(events.started(definition.name, input, id, key, parent[0].id if parent else None))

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
                for event in (
                    command["signals"] + [{"type": "WorkflowExecutionCancelRequested"}] * self._cancel_requested
                ):
                    self.append(event)
            case kind if kind in events.CLOSINGS:
                self._close(events.CLOSINGS[kind], {key: command[key] for key in ("result", "error") if key in command})

    def _start_child(self, command: Event) -> None:
        seq, definition = command["seq"], self._simulation.definition("workflow", command["name"])
        key = events.derived_key(self._execution.start["key"], seq)
        try:
            self._open[seq] = SimulatedRun(
                self._simulation, definition, command["options"], command["input"], command["run_id"], key, (self, seq)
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
        self._simulation, self._run, self._command, self._is_open = simulation, run, command, is_open
        self._options = options = TaskOptions.load(command["options"])
        self._activity: Activity[..., Any] = simulation.definition("activity", command["name"])
        mock, self._takes = simulation.mocks.get(command["name"], (None, 0))
        if not (function := mock or self._activity._function):
            raise InvalidInput(
                f"the code of activity {command['name']} is not at hand; mock it, or give Environment the app"
            )
        self._function = function
        self._attempt = Attempt(command["task_id"], command["name"])
        self._attempt.run_id, self._attempt.task_list, self._attempt.worker = run.id, options.task_list, "test"
        simulation.later(options.delay or 0, is_open, self._begin)
        if options.schedule_to_close:
            late = failures.record("ScheduleToCloseTimeout", "the task did not finish within schedule_to_close")
            wait = (options.delay or 0) + options.schedule_to_close
            simulation.later(wait, is_open, lambda: self._end("TimedOut", error=late))

    def _begin(self) -> None:
        seq, limit = self._command["seq"], self._options.start_to_close
        self._run.append({"type": "ActivityTaskStarted", "seq": seq, "attempt": self._attempt.number, "worker": "test"})
        if limit is not None and self._takes > limit:
            self._simulation.later(limit, self._is_open, lambda: self._fail(StartToCloseTimeout("it ran for too long")))
        else:
            self._simulation.later(self._takes, self._is_open, self._call)

    def _call(self) -> None:
        signature = self._activity._signature
        args, kwargs = signature.load_input(**json.loads(dumps(self._command["input"])))

        def call() -> Any:
            # A mock need not repeat the names of the parameters, so it gets them in order.
            bound = signature.in_order(args, kwargs)
            return self._function(*bound[0], **bound[1])

        try:
            with contextlib.ExitStack() as stack:
                if asyncio._get_running_loop() is None:
                    value = self._attempt.call(call)
                else:  # In an async test, whose loop must not be taken for the activity's.
                    value = stack.enter_context(ThreadPoolExecutor(1)).submit(self._attempt.call, call).result()
        except Exception as error:
            if isinstance(error, AssertionError) and self._function is not self._activity._function:
                raise  # From a mock: it should fail the test, not the activity.
            return self._fail(error)
        try:
            result = signature.dump_result(value)
        except InvalidInput as error:
            return self._end("Failed", error=failures.describe(error))
        return self._end("Completed", result=result)

    def _fail(self, error: Exception) -> None:
        wait = retry_wait(self._options.retry_policy, self._attempt.number, error)
        if wait is None or isinstance(error, Cancelled):
            ending = "TimedOut" if isinstance(error, ActivityTimedOut) else "Failed"
            self._end("Canceled" if isinstance(error, Cancelled) else ending, error=failures.describe(error))
        else:
            self._attempt.number += 1
            self._simulation.later(wait, self._is_open, self._begin)

    def _end(self, suffix: str, **outcome: Any) -> None:
        self._run.end(self._command["seq"], {"type": f"ActivityTask{suffix}", **outcome})
