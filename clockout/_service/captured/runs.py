"""What clients can do with the runs in a simulation."""

import abc
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from clockout._core.cursors import Cursor
from clockout._core.errors import InvalidInput, Refused
from clockout._core.events import Event
from clockout._core.limits import check_limit
from clockout._core.models import RunInfo
from clockout._core.run_selection import RunFilters, RunSelection
from clockout._replay import rewinding
from clockout._replay.simulation import steering
from clockout._replay.simulation.run import SimulatedRun
from clockout._replay.simulation.world import World
from clockout._service.captured.held import HeldRun
from clockout._service.inspect import ListedRun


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

    def history(self, id: str, key: str | None, *, earlier: int, after: int, limit: int | None) -> list[Event]:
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
    return [(run, info) for run, info in found if wanted.matches(info)]
