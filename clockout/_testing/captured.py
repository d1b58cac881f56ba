"""The tasks and runs that clients have stored in the simulation, and what clients can do with them."""

import abc
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from clockout._app.calls import Call
from clockout._app.options import Options
from clockout._client.inspect import ListedRun
from clockout._core.errors import InvalidInput, Refused
from clockout._core.limits import check_limit
from clockout._core.models import Description, RunInfo, Status
from clockout._core.times import from_millis
from clockout._runs import events
from clockout._runs.events import Event
from clockout._runs.replay import rewinding
from clockout._runs.selection import Cursor, RunFilters, RunSelection
from clockout._testing import steering
from clockout._testing.run import SimulatedRun
from clockout._testing.streams import Stream
from clockout._testing.task import Follower, SimulatedTask, cancelled, common_facts, follow, key_of
from clockout._testing.world import World
from clockout._values.notes import json_form


class HeldTask:
    """A client's task. If its code is not at hand it waits for ever, as it would for a worker that has the code."""

    def __init__(self, world: World, id: str, call: Call) -> None:
        self.id, self._call = id, call
        self._world = world
        self._enqueued = world.now
        self._ending: Event = {}
        self._ended: int | None = None
        self._simulated: SimulatedTask | None = None
        self._is_retried = False
        self.stream = Stream(world)
        # How many of its stream's attempts came before its last `retry`.
        self._earlier_attempts = 0
        world.holders[id] = lambda: True
        self._begin(call, is_unique=key_of(call) is not None)

    @property
    def call(self) -> Call:
        """A debounce may have replaced the first."""
        return self._simulated.stored if self._simulated and not self._is_retried else self._call

    @property
    def options(self) -> Options:
        return self.call.options

    @property
    def status(self) -> Status:
        if self._ending:
            return events.ENDINGS[self._ending["type"]]  # type: ignore[return-value]
        return "running" if (task := self._simulated) and (task.is_running or task.is_left_open) else "queued"

    @property
    def ending(self) -> Event:
        return self._ending

    def cancel(self) -> None:
        if self._ending:
            raise Refused(f"task {self.id} has already ended")
        if self._simulated:
            self._simulated.was_cancelled = not self.call.options.unique
        self._end(cancelled())
        if self._simulated:
            self._simulated.end_if_unwanted()

    def retry(self) -> None:
        if self.status in ("queued", "running", "completed"):
            raise Refused(f"task {self.id} is {self.status}, and only a failed or cancelled task can be retried")
        self._ending, self._ended, self._call, self._is_retried = {}, None, self.call, True
        self._earlier_attempts = self.stream.chunks[-1].attempt if self.stream.chunks else 0
        task = self._simulated
        left = max(task.due - self._world.now, 0) / 1000 if task and task.started is None else 0
        options = type(self.call.options)({**self.call.options.given, "delay": left or None, "run_at": None})
        self._begin(self.call.with_options(options))

    def repeat(self, call: Call) -> None:
        """The same call has come again, with its id."""
        if call.options.if_failed == "retry" and self.status in ("failed", "timed_out"):
            self.retry()
        elif self._simulated and self._simulated.started is None and not self._ending:
            self._simulated.hasten(call)

    def describe(self) -> Description:
        task, is_waiting = self._simulated, self.status == "queued"
        due = task.due if task and is_waiting and task.due > self._world.now else None
        return Description(
            **common_facts(self.id, self.call.name, self.call.options, self.call.input, self._ending),
            status=self.status,
            attempt=task.number if task else 1,
            progress=json_form(task.details) if task else None,
            worker="test" if task and task.started and not is_waiting else None,
            waits_for=("drain()" if task else f"the code of {self.call.name}") if is_waiting else None,
            enqueued=from_millis(self._enqueued),
            due=from_millis(due),
            started=from_millis(task.started if task else None),
            ended=from_millis(self._ended),
        )

    def _begin(self, call: Call, *, is_unique: bool = False) -> None:
        if self._world.definition("activity", call.name).function is None:
            return
        if is_unique:
            follower = Follower(lambda: not (self._ending or self._is_retried), self._end, self._emit, self.id)
            self._simulated = follow(self._world, self.id, call, follower)
            return
        self._simulated = task = SimulatedTask(
            self._world,
            {"seq": 0, "task_id": self.id, **call.plain()},
            None,
            is_open=lambda: self._simulated is task and not self._ending,
            append=lambda _: None,
            end=self._end,
            emit=self._emit,
        )

    def _emit(self, chunk: bytes, attempt: int) -> None:
        self.stream.add(chunk, self._earlier_attempts + attempt)

    def _end(self, ending: Event) -> None:
        self._ending, self._ended = self._ending or ending, self._world.now


class HeldRun:
    def __init__(self, simulated: SimulatedRun) -> None:
        self.id, self.options, self.simulated = simulated.id, simulated.options, simulated
        self.stream = simulated.stream

    @property
    def status(self) -> Status:
        return self.simulated.status

    @property
    def ending(self) -> Event:
        return {} if self.status == "running" else self.simulated.history[-1]

    def cancel(self) -> None:
        steering.cancel(self.simulated)

    def info(self) -> RunInfo:
        it = self.describe()
        same = {key: getattr(it, key) for key in ("id", "status", "name", "error", "ended", "tags", "cancel_requested")}
        stuck = self.simulated.stuck_by is not None
        return RunInfo(**same, since=it.enqueued, decider_list=self.options.decider_list, stuck=stuck)

    def describe(self) -> Description:
        run, is_open = self.simulated, self.status == "running"
        history = run.history
        decisions = (it for it in reversed(history) if it["type"] == "DecisionTaskCompleted")
        last: Event = next(decisions, {}) if is_open else {"seen": len(history)}
        waits, unseen = last.get("waits", {}), history[last.get("seen", 0) :]
        return Description(
            **common_facts(self.id, run.definition.name, self.options, history[0]["input"], self.ending),
            status=self.status,
            attempt=history[0].get("attempt", 1),
            progress=run.work.progress(),
            waits_for=(", ".join(events.named_waits(waits)) or "drain(), or a signal") if is_open else None,
            enqueued=from_millis(run.started),
            started=from_millis(run.started),
            ended=None if is_open else from_millis(history[-1]["time"]),
            tags=list(self.options.tags),
            waits_at=waits.get("at", []),
            unread_signals=events.unread_counts(waits, unseen),
            cancel_requested=is_open and run.is_cancelled,
        )


def has_ended(held: HeldTask | HeldRun) -> bool:
    return held.status not in ("queued", "running")


class CapturedRuns(abc.ABC):
    """The methods of `Inspect` and `Control` that are only for runs."""

    world: World

    def signal(self, id: str, message: Event, key: str | None = None) -> None:
        steering.signal(self._run(id, key), message)

    def terminate(self, id: str, reason: str, key: str | None = None) -> None:
        steering.terminate(self._run(id, key), reason)

    def ask(self, kind: str, id: str, message: Event, timeout: float | None, key: str | None = None) -> Any:
        run = self._run(id, key)
        return (
            steering.query(self.world, run, message, timeout)
            if kind == "query"
            else steering.update(self.world, run, message, timeout)
        )

    async def ask_async(self, kind: str, id: str, message: Event, timeout: float | None, key: str | None) -> Any:
        return self.ask(kind, id, message, timeout, key)

    def plan_reset(self, id: str, to: int | str, key: str | None = None) -> steering.Reset:
        return steering.Reset(self.world, self._run(id, key), to)

    def delete_run(self, id: str, key: str | None = None) -> None:
        steering.delete(self.world, self._run(id, key))

    def closed_runs(self, wanted: RunSelection) -> "_ManyRuns":
        return _ManyRuns(self.world, wanted)

    def history(
        self, id: str, key: str | None, *, earlier: int, after: int, limit: int | None, most: float
    ) -> list[Event]:
        return steering.history(self.world, self._run(id, key), earlier, after, limit)

    def selection(self, given: RunFilters) -> RunSelection:
        return RunSelection.of(given, lambda: datetime.fromtimestamp(self.world.now / 1000, UTC))

    def runs(self, wanted: RunSelection, *, limit: int | None = None) -> list[ListedRun]:
        check_limit(limit)
        return [ListedRun(info, Cursor(0), None) for _, info in _matching(self.world, wanted)][:limit]

    def count_runs(self, wanted: RunSelection) -> int:
        return len(_matching(self.world, wanted))

    def many_runs(self, wanted: RunSelection) -> "_ManyRuns":
        return _ManyRuns(self.world, wanted.for_action())

    @abc.abstractmethod
    def _run(self, id: str, key: str | None) -> SimulatedRun: ...


class _ManyRuns:
    def __init__(self, world: World, wanted: RunSelection) -> None:
        self._world, self._runs = world, [run for run, _ in _matching(world, wanted)]
        self.count_open = sum(run.status == "running" for run in self._runs)
        self.count = len(self._runs) - self.count_open

    def delete(self) -> int:
        return self._each(lambda run: steering.delete(self._world, run))

    def cancel(self) -> int:
        return self._each(steering.cancel)

    def reset(self, to: int | str) -> int:
        rewinding.check_place(to)
        return self._each(lambda run: steering.Reset(self._world, run, to).run())

    def preview_reset(self, to: int | str) -> tuple[int]:
        rewinding.check_place(to)
        return (self._each(lambda run: steering.Reset(self._world, run, to)),)

    def _each(self, action: Callable[[SimulatedRun], object]) -> int:
        done = 0
        for run in self._runs:
            try:
                action(run)
            except (Refused, InvalidInput):
                continue
            done += 1
        return done


def _matching(world: World, wanted: RunSelection) -> list[tuple[SimulatedRun, RunInfo]]:
    in_range = [run for run in reversed(world.runs.values()) if wanted.first <= 1000 * run.started <= wanted.last]
    found = [(run, HeldRun(run).info()) for run in sorted(in_range, key=lambda run: -run.started)]
    return [(run, info) for run, info in found if wanted.matches(info) and wanted.matches_signals(*run.awaited)]
