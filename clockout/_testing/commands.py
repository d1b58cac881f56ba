"""Carrying out a simulated run's commands, and keeping what they have left open."""

from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from clockout._app.calls import Call
from clockout._app.options import SESSION
from clockout._core.errors import Refused
from clockout._runs import events, map_progress
from clockout._runs.events import Event
from clockout._testing import task
from clockout._testing.maps import SimulatedMap
from clockout._testing.mocked_child import mocked_child
from clockout._testing.task import SimulatedTask
from clockout._testing.world import World
from clockout._values import failures

if TYPE_CHECKING:
    from clockout._testing.run import SimulatedRun


@dataclass(eq=False)
class _Begun:
    """A timer, a task, a map, a session or a child."""

    # The id of the session that it is, or that it belongs to.
    session: str | None = None
    # Of a session.
    idle_timeout: float | None = None
    last_task: object = None
    task: SimulatedTask | None = None
    # Whether other runs may be following the same task.
    is_shared: bool = False
    map: SimulatedMap | None = None
    child: "SimulatedRun | None" = None
    is_cleaning_up: bool = False


class Work:
    def __init__(self, world: World, run: "SimulatedRun") -> None:
        self._world, self._run = world, run
        self._open: dict[int, _Begun] = {}

    def perform(self, command: Event) -> None:
        seq = command.get("seq", 0)
        match command["type"]:
            case "ActivityTaskScheduled":
                self._schedule(command)
            case events.MAP:
                self._start_map(command)
            case "MapCancelRequested" if seq in self._open and (map := self._open[seq].map):
                map.cancel(is_heard="waits" in command)
            case "TimerStarted":
                timer = self._open[seq] = _Begun()
                fired = {"type": "TimerFired"}
                self._world.later(
                    command["seconds"], lambda: self._open.get(seq) is timer, lambda: self._end(seq, fired)
                )
            case events.SESSION:
                self._open[seq] = _Begun(session=command["session_id"], idle_timeout=command["seconds"])
            case "TimerCanceled" | events.SESSION_ENDED:
                self._open.pop(seq, None)
            case "ActivityTaskCancelRequested" if seq in self._open:
                self._cancel_task(seq, waits="waits" in command)
            case events.START_CHILD:
                self._start_child(command)
            case "RequestCancelExternalWorkflowExecutionInitiated" if seq in self._open:
                if (child := self._open[seq].child) and child.options.child_policy != "abandon":
                    self._open[seq].is_cleaning_up = True
                    child.request_cancel()
            case events.SIGNAL_OTHER | events.CANCEL_OTHER:
                self._send(command)
            case events.UPDATE_ACCEPTED | events.UPDATE_COMPLETED:
                self._run.updates.note(command)

    def wind_up(self, *, force: bool, but: Container[int] = ()) -> None:
        unfinished = [it for seq, it in self._open.items() if seq not in but]
        self._open = {seq: it for seq, it in self._open.items() if seq in but}
        for begun in unfinished:
            if begun.task and not begun.is_shared:
                begun.task.was_cancelled = True
            if begun.task:
                begun.task.end_if_unwanted()
            if begun.map:
                begun.map.cancel(is_heard=False)
            if not (child := begun.child):
                continue
            if child.options.child_policy == "request_cancel":
                child.request_cancel()
            elif child.options.child_policy == "terminate" and (force or not begun.is_cleaning_up):
                child.terminate("its parent run closed")

    def lose_sessions(self) -> int:
        """Those that a worker would hold, having been given a task."""
        held = [seq for seq, it in self._open.items() if it.idle_timeout and it.last_task]
        for seq in held:
            self._lose_session(seq, "was lost")
        return len(held)

    def _lose_session(self, seq: int, why: str) -> None:
        self._end(seq, {"type": events.SESSION_LOST, "error": failures.record("SessionLost", f"worker test {why}")})

    def _begin(self, command: Event) -> _Begun:
        begun = self._open[command["seq"]] = _Begun(session=command["options"].get(SESSION))
        if found := self._session_of(begun):
            found[1].last_task = begun
        return begun

    def _session_of(self, work: _Begun) -> tuple[int, _Begun] | None:
        sessions = ((seq, it) for seq, it in self._open.items() if it.idle_timeout and it.session == work.session)
        return next(sessions, None) if work.session else None

    def _forget(self, seq: int) -> None:
        """A session is idle from when its last task has ended."""
        if not (found := self._session_of(self._open.pop(seq))):
            return
        at, session = found
        last, others = session.last_task, (it for it in self._open.values() if it is not session)
        if session.idle_timeout and not any(it.session == session.session for it in others):
            self._world.later(
                session.idle_timeout,
                lambda: self._open.get(at) is session and session.last_task is last,
                lambda: self._lose_session(at, "was given no task of the session within its idle_timeout"),
            )

    def progress(self) -> map_progress.Progress | None:
        maps = [it.map.progress() for it in self._open.values() if it.map]
        return map_progress.summed(maps[: map_progress.MOST_SHOWN])

    def end_child(self, seq: int, child: "SimulatedRun", event: Event) -> None:
        if seq in self._open and self._open[seq].child is child:
            self._end(seq, event)

    def _end(self, seq: int, event: Event) -> None:
        self._forget(seq)
        self._run.notify({**event, "seq": seq})

    def _schedule(self, command: Event) -> None:
        run, seq, id = self._run, command["seq"], command["task_id"]
        if self._world.is_in_use(id):
            return self._refuse_id("ScheduleActivityTaskFailed", seq, id)
        begun = self._begin(command)
        begun.task, begun.is_shared = self._begin_task(
            command, f"{run.key}-{seq}", lambda: self._open.get(seq) is begun, run.append, partial(self._end, seq)
        )
        return None

    def _begin_task(
        self,
        command: Event,
        name: str,
        is_open: Callable[[], bool],
        append: Callable[[Event], None],
        end: Callable[[Event], None],
    ) -> tuple[SimulatedTask, bool]:
        """Returns the task that runs, and whether other runs may share it, in which case it is named after `name`."""
        world, run, id = self._world, self._run, command["task_id"]

        def emit(chunk: bytes, attempt: int, round: int = run.round) -> None:
            run.stream.add(chunk, round + attempt, id)

        world.holders[id] = is_open
        if command["options"].get("unique") and task.key_of(call := Call.load("activity", command)):
            return task.follow(world, f"{name}-shared", call, task.Follower(is_open, end, emit)), True
        return SimulatedTask(world, command, run.id, is_open=is_open, append=append, end=end, emit=emit), False

    def _start_map(self, command: Event) -> None:
        run, seq = self._run, command["seq"]
        begun = self._begin(command)

        def end(outcomes: list[Event], ending: Event, wakes: bool) -> None:
            ended = {"type": events.ITEMS_ENDED, "seq": seq, "result": outcomes}
            if self._open.get(seq) is not begun:
                return run.append_late(ended) if outcomes else None
            self._forget(seq)
            if outcomes:
                run.append(ended)
            return (run.notify if wakes else run.append)({**ending, "seq": seq})

        begun.map = SimulatedMap(command, run.execution.maps[seq], f"{run.key}-{seq}", self._begin_task, end)
        begun.map.fill()

    def _cancel_task(self, seq: int, *, waits: bool) -> None:
        begun = self._open[seq]
        assert begun.task is not None
        begun.task.was_cancelled |= not begun.is_shared
        if not (waits and begun.task.is_under_way):
            self._forget(seq)
            begun.task.end_if_unwanted()
            tell = self._run.notify if waits else self._run.append
            tell({**task.cancelled(), "seq": seq})

    def _start_child(self, command: Event) -> None:
        world, run, seq, id = self._world, self._run, command["seq"], command["run_id"]
        definition = world.definition("workflow", command["name"])
        if mock := world.mocks.get(("workflow", definition.name)):
            definition = mocked_child(definition, mock)
        call, key = Call.load("workflow", command), events.derived_key(run.key, seq)
        held = self._child_before_reset(id)
        if held and (held.is_cancelled or held.definition.name != definition.name):
            held.terminate("its parent run was reset")
            held = None
        try:
            if id == run.id:
                raise Refused
            child = held.adopt(run, seq) if held else type(run)(world, definition, call, id, key, (run, seq))
            self._open[seq] = _Begun(child=child)
        except Refused:
            return self._refuse_id("StartChildWorkflowExecutionFailed", seq, id)
        tell = run.notify if "tells_start" in command else run.append
        return tell({"type": "ChildWorkflowExecutionStarted", "seq": seq})

    def _child_before_reset(self, id: str) -> "SimulatedRun | None":
        """One that is still running, and that no open command stands for."""
        held = self._world.runs.get(id) if self._run.was_reset else None
        if held is None or held.status != "running" or held.parent_run is not self._run:
            return None
        return None if any(it.child is held for it in self._open.values()) else held

    def _refuse_id(self, event: str, seq: int, id: str) -> None:
        self._run.notify({"type": event, "seq": seq, "error": failures.record("IdInUse", f"the id {id} is in use")})

    def _send(self, command: Event) -> None:
        id, signal = events.addressed(command)
        other, error = self._world.runs.get(id), None
        if other is None:
            error = failures.record("NotFound", f"there is no run with the id {id}")
        elif other.status != "running" or ("is_child" in command and other.parent_run is not self._run):
            error = failures.record("Refused", f"run {id} has already ended")
        elif signal:
            other.notify({"type": events.SIGNALED, **signal})
        else:
            other.request_cancel()
        if error:
            ending = {"type": f"{'Signal' if signal else 'Cancel'}ExternalWorkflowExecutionFailed", "error": error}
        else:
            ending = {"type": f"ExternalWorkflowExecution{'Signaled' if signal else 'CancelRequested'}"}
        self._run.notify({**ending, "seq": command["seq"]})
