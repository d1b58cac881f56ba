"""Test workflows with no server: time is skipped, activities can be mocked, and histories can be replayed."""

import json
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar

from clockout._core import events
from clockout._core.errors import InvalidInput, NonDeterminism
from clockout._core.failures import rebuild
from clockout._core.limits import Duration, check_name, seconds
from clockout._core.models import Status
from clockout._core.text import quoted, suggest
from clockout._define.app import App, registry_of
from clockout._define.codec import ANY
from clockout._define.definitions import Activity, Workflow, definition_of
from clockout._replay.execution import Execution
from clockout._replay.simulation import SimulatedRun, Simulation, resolver

__all__ = ["Environment", "Run", "replay"]

P = ParamSpec("P")
R = TypeVar("R")


class Run(Generic[R]):
    """A run in an `Environment`. Its methods return once it has done all that it can without time passing."""

    def __init__(self, environment: "Environment", run: SimulatedRun) -> None:
        self._environment = environment  # Its runs are dropped when it is collected.
        self._simulation = environment._simulation
        self._run = run
        self.id = run.id

    def result(self) -> R:
        """Skip time until the run closes. Raises its `Failure`, or the exception that would have left it stuck."""
        run = self._run
        self._simulation.run_until_closed(run)
        if run.status != "completed":
            raise rebuild(run.status, run.history[-1]["error"], run=True)
        result: R = run.definition.signature.load_result(run.history[-1]["result"])
        return result

    def status(self) -> Status:
        return self._run.status

    def signal(self, name: str, payload: Any = None) -> None:
        signal = {"name": check_name("a signal's name", name), "payload": ANY.dump(f"signal {name}", payload)}
        self._simulation.steer(self._run, lambda: self._run.notify({"type": "WorkflowExecutionSignaled", **signal}))

    def cancel(self) -> None:
        self._simulation.steer(self._run, self._run.request_cancel)

    def terminate(self, reason: str = "") -> None:
        self._simulation.steer(self._run, lambda: self._run.terminate(reason or "the run was terminated"))

    def history(self) -> list[dict[str, Any]]:
        return events.exported(self._run.history)


class Environment:
    """Runs workflows in this process, on the engine that workers use.

    Activities run for real, with their retries, unless they are mocked. Give the `app` if workflows call by name.
    """

    def __init__(self, app: App | None = None, *, now: datetime | None = None) -> None:
        self._simulation = Simulation(app or App(), int((now or datetime.now(UTC)).timestamp() * 1000))
        self._activities = registry_of(app).activities if app else {}
        weakref.finalize(self, self._simulation.drop)

    def mock(
        self, activity: Activity[..., Any] | str, function: Callable[..., Any] | None = None, *, takes: Duration = 0
    ) -> None:
        """Call `function` in place of the activity, and let each attempt use up `takes` of the skipped time."""
        name = activity if isinstance(activity, str) else activity.name
        if isinstance(activity, str) and self._activities and name not in self._activities:
            raise InvalidInput(
                f"the app has no activity named {name!r}.{suggest(name, self._activities)} "
                "To mock one of another app, pass Activity.named(...)."
            )
        self._simulation.mocks[name] = (function, seconds("takes", takes, zero=True))

    def start(self, workflow: Workflow[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Run[R]:
        """Start a run, and take it as far as it goes without time passing."""
        if not isinstance(workflow, Workflow):
            raise InvalidInput(f"start takes a workflow, not {quoted(workflow)}")
        definition = definition_of(workflow)
        return Run(self, self._simulation.start(definition, definition.prepare(args, kwargs)))

    def run(self, workflow: Workflow[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Start a run, and return its result."""
        return self.start(workflow, *args, **kwargs).result()

    def advance(self, duration: Duration) -> None:
        """Let this much time pass."""
        self._simulation.advance(seconds("the time to advance", duration, zero=True))

    def now(self) -> datetime:
        return datetime.fromtimestamp(self._simulation.now / 1000, UTC)


def replay(code: App | Workflow[..., Any], history: Sequence[Mapping[str, Any]] | str | os.PathLike[str]) -> None:
    """Check today's code against a history, or against the file that `starter history ID --json` wrote.

    Raises `NonDeterminism` if they differ, or the exception that would leave the run stuck. No activity is run.
    """
    if isinstance(history, str | os.PathLike):
        try:
            history = json.loads(Path(history).read_bytes())
        except ValueError:
            raise InvalidInput(f"{history} is not JSON; write it with `starter history ID --json`") from None
    recorded = json.loads(json.dumps(history))
    first = recorded[0] if isinstance(recorded, list) and recorded else None
    if not (isinstance(first, dict) and first.get("type") == "WorkflowExecutionStarted"):
        raise InvalidInput("a history is a list of events that begins with WorkflowExecutionStarted")
    name, app = recorded[0]["name"], code if isinstance(code, App) else App()
    definition = registry_of(app).workflows.get(name) if isinstance(code, App) else definition_of(code)
    if definition is None:
        raise InvalidInput(f"the history is of the workflow {name}, which this app does not have")
    execution = Execution(definition, resolver(app, {}))
    try:
        execution.replay(recorded)
    finally:
        execution.drop()
    last, closing = recorded[-1], execution.closing
    by_its_code = last["type"] in events.CLOSINGS and last.get("error", {}).get("type") != "HistoryLimit"
    if (last["type"] if by_its_code else None) != (closing and closing["type"]):
        instead = f"ended with {closing['type']}" if closing else "is still waiting"
        raise NonDeterminism(f"event {len(recorded)} is {last['type']}, but the code {instead}")
