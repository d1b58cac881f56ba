"""The simulation's state and its loop: the clock, what is due when, and all that simulated runs and tasks share."""

import heapq
import itertools
import math
from collections import defaultdict, deque
from collections.abc import Callable
from contextvars import Context
from typing import TYPE_CHECKING, Any, NamedTuple

from clockout._app.app import App, registry_of
from clockout._app.calls import Kind
from clockout._app.definitions import Definition
from clockout._app.options import Options
from clockout._core.errors import ClockoutError
from clockout._core.limits import millis
from clockout._runs.events import Event
from clockout._runs.replay.execution import Execution, Resolver
from clockout._testing.flow import Line
from clockout._testing.module_state import ModuleState
from clockout._values.encoding import dumps, loads

if TYPE_CHECKING:
    from clockout._testing.run import SimulatedRun
    from clockout._testing.task import SimulatedTask

_MOST_DECISIONS = 100_000


class Mock(NamedTuple):
    function: Callable[..., Any] | None = None
    takes: float = 0


def as_stored(value: Any) -> Any:
    """A copy, as it would be read back from Redis."""
    return loads(dumps(value))


def resolver(app: App, seen: dict[tuple[str, str], Definition]) -> Resolver:
    """Finds a definition by name. Those that workflows pass as code are added to `seen`."""

    def resolve(kind: Kind, target: Definition | str) -> Definition:
        if isinstance(target, str):
            target = registry_of(app).find(kind, target)
        if target.function or (kind, target.name) not in seen:
            seen[kind, target.name] = target
        return target

    return resolve


class World:
    def __init__(self, app: App, now: int, context: Context | None = None) -> None:
        """Each attempt runs in a copy of the `context`, or else of whichever is current."""
        self.now = now
        self.context = context
        self.mocks: dict[tuple[Kind, str], Mock] = {}
        # Whether each task or run that has had an id still holds it.
        self.holders: dict[str, Callable[[], bool]] = {}
        # The run that has each id, and all the histories that each has had, the oldest first.
        self.runs: dict[str, SimulatedRun] = {}
        self.histories: dict[str, list[list[Event]]] = {}
        # The run that each start with a signal reached, by the ids of the two.
        self.signalled_at_start: dict[tuple[str, str], SimulatedRun] = {}
        self.tokens: dict[str, SimulatedTask] = {}
        # Whether a task that has been left open times out.
        self.has_token_timeouts = True
        self.undecided: deque[Callable[[], None]] = deque()
        self.is_batching = False
        # For each run, the bug in a task of its that nobody has awaited so far.
        self.bugs: dict[str, BaseException | None] = {}
        self.line = Line()
        # The latest `SharedTask` for each key.
        self.unique_tasks: dict[str, Any] = {}
        # For each key of an `ordered_by`, its tasks that have not ended; and the tasks that wait for their batches.
        self.orders: dict[tuple[str, ...], deque[SimulatedTask]] = defaultdict(deque)
        self.gatherings: dict[str, Any] = {}
        self.on_drop: dict[object, Callable[[], None]] = {}
        self._seen: dict[tuple[str, str], Definition] = {}
        self.resolve = resolver(app, self._seen)
        self._agenda: list[tuple[int, int, Callable[[], bool], Callable[[], None]]] = []
        self._order = itertools.count()
        self._decisions = 0
        self._module_states: dict[object, ModuleState] = {}

    def definition(self, kind: Kind, name: str) -> Definition:
        found = self._seen[kind, name]
        return found if found.function else self.resolve(kind, name)

    def module_state(self, run: Execution) -> ModuleState:
        """That of a run's workflow, which its `unguarded` blocks may change."""
        if (code := run.definition.code()) not in self._module_states:
            self._module_states[code] = ModuleState(code, run.guard.app_package)
        run.guard.around_unguarded = self._module_states[code].unwatched
        return self._module_states[code]

    def is_in_use(self, id: str) -> bool:
        return id in self.holders and self.holders[id]()

    def first_bug(self) -> BaseException | None:
        return next((bug for bug in self.bugs.values() if bug is not None), None)

    def drop(self) -> None:
        for drop in list(self.on_drop.values()):
            drop()

    def delay_of(self, options: Options) -> float:
        """The seconds from now until a task or run with these options may begin."""
        delay: float = max(options.run_at - self.now / 1000, 0) if options.run_at else options.delay or 0
        return delay

    def deadline(self, timeout: float | None) -> int | None:
        return None if timeout is None else self.now + millis(timeout)

    def later(self, seconds: float, wanted: Callable[[], bool], action: Callable[[], None]) -> None:
        heapq.heappush(self._agenda, (self.now + millis(seconds), next(self._order), wanted, action))

    def advance(self, seconds: float) -> None:
        until = self.now + millis(seconds)
        self._decisions = 0
        while self._step(until):
            pass
        self.now = until

    def run_to(self, condition: Callable[[], bool], until: int | None) -> bool:
        """Not a step further than it takes. False if it does not hold, and nothing is left to happen by `until`."""
        self._decisions = 0
        while not condition():
            if not self._step(until):
                return False
        return True

    def _step(self, until: int | None) -> bool:
        if self.undecided and not self.is_batching:
            self._decisions += 1
            if self._decisions > _MOST_DECISIONS:
                raise ClockoutError(
                    f"no end after {_MOST_DECISIONS:,} decisions; step an endless workflow with advance()"
                )
            self.undecided.popleft()()
            return True
        next_due = self._agenda[0][0] if self._agenda else math.inf
        if self.line and next_due > self.now:
            opens = self.line.start_next(self.now)
            if opens < next_due and (until is None or opens <= until):
                self.now = int(opens)
                return True
        if not self._agenda or (until is not None and self._agenda[0][0] > until):
            return False
        due, _, wanted, action = heapq.heappop(self._agenda)
        if wanted():
            self.now = due
            action()
        return True
