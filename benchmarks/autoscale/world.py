"""A simulated fleet: one list, served in order, and workers that take time to boot and are paid for meanwhile."""

import bisect
import heapq
import itertools
import math
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from benchmarks import rig
from benchmarks.autoscale.loads import Load


class Setting(NamedTuple):
    boot: float = 60
    slots: int = 4
    wait: float = 30
    min: int = 1
    max: int = 100


@dataclass(eq=False)
class Worker:
    name: str
    joined: float
    # When each of its tasks began, by the task's number.
    running: dict[int, float] = field(default_factory=dict)
    finished: int = 0
    seconds_worked: float = 0
    is_draining: bool = False


class Outcome(NamedTuple):
    worker_seconds: float
    # The seconds of work that were thrown away with a worker.
    wasted: float
    p95: float
    # With each wait counted from when a worker could have been up, had it been asked for at the last jump in the load.
    p95_once_booted: float
    # Each change in the workers that were paid for.
    sizes: list[tuple[float, int]]


class Scaler(Protocol):
    starts_with: int
    interval: float

    def look(self, world: "World") -> None: ...


class World:
    def __init__(self, load: Load, setting: Setting) -> None:
        self.load, self.setting = load, setting
        self.now = 0.0
        self.queue: deque[int] = deque()
        self.workers: list[Worker] = []
        self.booting: list[Worker] = []
        # The workers that have retired, and are paid for until the scaler releases them.
        self.parked = 0
        self._parks = False
        # Those with a free slot. As on a bell, whoever has waited longest is woken.
        self._free: deque[Worker] = deque()
        self._events: list[tuple[float, int, Callable[..., None], tuple[object, ...]]] = []
        self._numbers = itertools.count()
        self._began: dict[int, float] = {}
        self._wasted = 0.0
        self._sizes: list[tuple[float, int]] = []

    def run(self, scaler: Scaler) -> Outcome:
        """Until every task has begun. Workers are paid for until the load ends."""
        self.start(scaler.starts_with, boot=0)
        self._after(0, self._look, scaler)
        for number, task in enumerate(self.load.tasks):
            self._pass(task.arrives)
            self.queue.append(number)
            self._dispatch()
        self._pass(self.load.seconds)
        while self.queue:
            self._pass(self.now + 1)
        return self._outcome()

    @property
    def serving(self) -> list[Worker]:
        return [worker for worker in self.workers if not worker.is_draining]

    def start(self, count: int, *, boot: float | None = None) -> None:
        boot = self.setting.boot if boot is None else boot
        for _ in range(count):
            self.booting.append(worker := Worker(f"w{next(self._numbers)}", self.now + boot))
            self._after(boot, self._join, worker)
        self._note_size()

    def retire(self, count: int, *, parks: bool) -> list[Worker]:
        """As a shutdown does: those with the fewest tasks, and with no timeout."""
        self._parks = parks
        chosen = sorted(self.serving, key=lambda worker: len(worker.running))[:count]
        self._drain(chosen)
        return chosen

    def release(self, count: int) -> None:
        self.parked -= count
        self._note_size()

    def term(self, count: int, grace: float) -> None:
        """As a ReplicaSet does: those that are not ready, and then the newest."""
        chosen = [*reversed(self.booting), *reversed(self.serving)][:count]
        self.booting = [worker for worker in self.booting if worker not in chosen]
        self._drain([worker for worker in chosen if worker in self.workers])
        for worker in chosen:
            self._after(grace, self._kill, worker)
        self._note_size()

    def _pass(self, until: float) -> None:
        while self._events and self._events[0][0] <= until:
            self.now, _, action, values = heapq.heappop(self._events)
            action(*values)
        self.now = until

    def _after(self, delay: float, action: Callable[..., None], *values: object) -> None:
        heapq.heappush(self._events, (self.now + delay, next(self._numbers), action, values))

    def _look(self, scaler: Scaler) -> None:
        scaler.look(self)
        self._after(scaler.interval, self._look, scaler)

    def _join(self, worker: Worker) -> None:
        if worker in self.booting:
            self.booting.remove(worker)
            self.workers.append(worker)
            self._free.append(worker)
            self._dispatch()

    def _dispatch(self) -> None:
        while self.queue and self._free:
            worker, number = self._free.popleft(), self.queue.popleft()
            worker.running[number] = self._began[number] = self.now
            self._after(self.load.tasks[number].takes, self._finish, worker, number)
            if len(worker.running) < self.setting.slots:
                self._free.append(worker)

    def _finish(self, worker: Worker, number: int) -> None:
        if number not in worker.running:
            return
        worker.seconds_worked += self.now - worker.running.pop(number)
        worker.finished += 1
        if worker.is_draining:
            self._leave_if_idle(worker)
        elif len(worker.running) == self.setting.slots - 1:
            self._free.append(worker)
            self._dispatch()

    def _drain(self, workers: Iterable[Worker]) -> None:
        for worker in workers:
            worker.is_draining = True
            if worker in self._free:
                self._free.remove(worker)
            self._leave_if_idle(worker)

    def _leave_if_idle(self, worker: Worker) -> None:
        if not worker.running:
            self.workers.remove(worker)
            self.parked += 1 if self._parks else 0
            self._note_size()

    def _kill(self, worker: Worker) -> None:
        if worker.running:
            self._wasted += sum(self.now - began for began in worker.running.values())
            self.queue.extendleft(worker.running)
            worker.running.clear()
            self._leave_if_idle(worker)
            self._dispatch()

    def _note_size(self) -> None:
        if self.now < self.load.seconds:
            self._sizes.append((self.now, len(self.workers) + len(self.booting) + self.parked))

    def _outcome(self) -> Outcome:
        load, waits, once_booted = self.load, [], []
        for number, task in enumerate(load.tasks):
            booted = load.jumps[bisect.bisect(load.jumps, task.arrives) - 1] + self.setting.boot
            waits.append(self._began[number] - task.arrives)
            once_booted.append(max(self._began[number] - max(task.arrives, booted), 0))
        steps = itertools.pairwise([*self._sizes, (load.seconds, 0)])
        paid = math.fsum(size * (end - start) for (start, size), (end, _) in steps)
        return Outcome(paid, self._wasted, rig.percentile(waits, 0.95), rig.percentile(once_booted, 0.95), self._sizes)
