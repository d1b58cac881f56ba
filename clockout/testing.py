"""Test tasks and workflows with no Redis and no worker.

Use `capture` to test code that enqueues, `Environment` to test a workflow in skipped time, and `replay` to check a
change against a real history.
"""

import contextlib
import json
import os
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar, cast

from clockout._app.app import App, registry_of
from clockout._app.definitions import Activity, Workflow, definition_of
from clockout._client.service import Service
from clockout._client.transactions import in_a_test, send_what_a_test_has_committed
from clockout._core.errors import ClockoutError, InvalidInput, NotFound, ResultTimeout
from clockout._core.ids import new_id
from clockout._core.limits import Duration, check_number, optional_seconds, seconds
from clockout._core.models import Chunk, Description, ResetReport, Status
from clockout._core.text import quoted, span, suggest
from clockout._runs import events
from clockout._runs.events import QUERY_TIMEOUT
from clockout._runs.replay.checking import check_replay
from clockout._testing import steering
from clockout._testing.capture import CapturedService
from clockout._testing.captured import HeldRun, HeldTask, has_ended
from clockout._testing.run import SimulatedRun
from clockout._testing.streams import Following
from clockout._testing.task import SimulatedTokens
from clockout._testing.world import Mock, World, resolver
from clockout._values import message_payloads
from clockout._values.failures import rebuild

__all__ = ["Captured", "Environment", "Queue", "Run", "capture", "replay"]

P = ParamSpec("P")
R = TypeVar("R")


class Run(Generic[R]):
    """A run in an `Environment`, from its `start` or `find`.

    The methods are those of a `RunHandle`. Each returns once the run has done all that it can without time passing.

    Attributes:
        id: The run's id.
        is_new: Whether `start` began this run, and did not join an existing run.
    """

    def __init__(self, environment: "Environment", run: SimulatedRun, is_new: bool = False) -> None:
        self._environment = environment  # Its runs are dropped when it is collected.
        self._world = environment._world
        self._run = run
        self.id, self.is_new = run.id, is_new

    def result(self, timeout: Duration | None = None) -> R:
        """Skip time until the run closes, and return its result.

        A bug that would leave the run stuck is raised here as it is.

        Args:
            timeout: The most time to skip.

        Raises:
            Failure: The run failed, timed out, or was cancelled or terminated.
            ResultTimeout: The run is still open after `timeout`.
            ClockoutError: The run would wait for ever, since only a signal could move it on.
        """
        run, limit = self._run, optional_seconds("timeout", timeout, zero=True)
        if self._world.is_batching:
            raise InvalidInput("no run decides inside `batch()`, so ask for the result after it")
        if not self._world.run_to(lambda: run.status != "running", self._world.deadline(limit)):
            if limit is not None:
                raise self._world.first_bug() or ResultTimeout(f"{run.id} is still running after {span(limit)}")
            waits = f"run {run.id} would wait for ever: it has no activity or timer, so it needs a signal"
            raise self._world.first_bug() or ClockoutError(waits)
        self._world.advance(0)
        if run.status != "completed":
            raise rebuild(run.status, run.history[-1]["error"], run=True)
        result: R = run.definition.signature.load_result(run.history[-1]["result"])
        return result

    def stream(self, after: str | None = None, *, timeout: Duration | None = None) -> Iterator[Chunk]:
        """Yield the chunks of the run's stream, skipping time to each, until the run has closed.

        Args:
            after: Begin after the chunk that has this id.
            timeout: The most time to skip, in all.
        """
        run, limit = self._run, optional_seconds("timeout", timeout, zero=True)
        return iter(Following(self._world, run.id, run.stream, lambda: run.status != "running", after, limit))

    def status(self) -> Status:
        """Return the run's status, which is `"running"` while it is open."""
        return self._run.status

    def describe(self) -> Description:
        """Return all that is known of the run, including what it waits for."""
        return HeldRun(self._run).describe()

    def signal(self, name: str, payload: Any = None, *, id: str | None = None) -> None:
        """Send the signal `name`, with an optional `payload`. A repeat with the same `id` does nothing."""
        steering.signal(self._run, message_payloads.signal(name, payload, id))
        self._world.advance(0)

    def query(
        self, name: str, payload: Any = None, *, type: Any = Any, timeout: Duration | None = QUERY_TIMEOUT
    ) -> Any:
        """Return the answer of the query handler `name` to `payload`, rebuilt as `type`.

        Time is skipped only if the run cannot answer yet, and for `timeout` at most.
        """
        message = message_payloads.message("query", name, payload)
        limit = optional_seconds("timeout", timeout, zero=True)
        return message_payloads.result_as(type, name, steering.query(self._world, self._run, message, limit))

    def update(
        self, name: str, payload: Any = None, *, id: str | None = None, type: Any = Any, timeout: Duration | None = None
    ) -> Any:
        """Send the update `name` with `payload`, and return its handler's result, rebuilt as `type`.

        Time is skipped until the handler ends, and for `timeout` at most. A repeat with the same `id` gets the first
        outcome.
        """
        message, limit = message_payloads.update(name, payload, id), optional_seconds("timeout", timeout, zero=True)
        try:
            return message_payloads.result_as(type, name, steering.update(self._world, self._run, message, limit))
        finally:
            self._world.advance(0)

    def cancel(self) -> None:
        """Raise `asyncio.CancelledError` in the workflow, which may then clean up."""
        steering.cancel(self._run)
        self._world.advance(0)

    def terminate(self, reason: str = "") -> None:
        """Close the run at once, with no clean-up, and record the `reason`."""
        steering.terminate(self._run, reason)
        self._world.advance(0)

    def reset(self, to: int | str, *, dry_run: bool = False) -> ResetReport:
        """Rewind the run to just before the event `to`, as `RunHandle.reset` does. `dry_run` only reports."""
        reset = steering.Reset(self._world, self._run, to)
        if not dry_run:
            reset.run()
            self._world.advance(0)
        return reset.report

    def history(self, *, earlier: int = 0, after: int = 0, limit: int | None = None) -> list[dict[str, Any]]:
        """Return the run's events.

        Args:
            earlier: How many histories to go back, as after `continue_as_new`.
            after: Skip this many events.
            limit: Return at most this many events.
        """
        return events.exported(steering.history(self._world, self._run, earlier, after, limit), after)


class Environment:
    """Runs workflows in this process, on the engine that workers use, and skips the time that they wait.

    Activities and children run for real, with their retries and timeouts, unless they are mocked. A bug that would
    leave a run stuck is raised in the test. Each run is replayed as it closes, so code that a worker could not replay
    fails the test. So does a workflow that changes a variable of one of your modules, outside `workflow.unguarded()`.

    Flow control applies, as if all tasks were on one list. Process hooks do not run, so call them yourself if need be.
    Task lists are not simulated, so `schedule_to_start` never fires, and nor does `heartbeat_timeout` in skipped time.
    To test those, let a mock raise their errors. An activity that uses a `Client` talks to a real Redis, so mock it.

    Args:
        app: Your app. It is needed if workflows call anything by name.
        now: The time at which the clock starts. Use this and not freezegun, which would hold the clock still.
        slots: How many tasks can run at once, as on one worker with that `--concurrency`. The default is no limit.

    Example:
        ```python
        environment = testing.Environment(app)
        run = environment.start(order, "lamp")
        environment.advance(timedelta(days=29))
        run.signal("paid", "receipt-1")
        assert run.result() == "receipt-1"
        ```
    """

    def __init__(self, app: App | None = None, *, now: datetime | None = None, slots: int | None = None) -> None:
        app = app or App()
        self._world = World(app, int((now or datetime.now(UTC)).timestamp() * 1000))
        if slots is not None:
            check_number("slots", slots, 1)
        self._world.line.slots = slots
        self._registry = registry_of(app)
        weakref.finalize(self, self._world.drop)

    def mock(
        self,
        activity: Activity[..., Any] | Workflow[..., Any] | str,
        function: Callable[..., Any] | None = None,
        *,
        takes: Duration = 0,
    ) -> None:
        """Replace an activity or a child workflow.

        Args:
            activity: The activity or the workflow, or its name.
            function: What to call in its place, with the same arguments. Leave it out to change only the time taken.
            takes: How much skipped time each attempt uses up. Use this to test a timeout or a cancellation.

        Example:
            ```python
            environment.mock(reserve, lambda item: "hold-1", takes=60)
            ```
        """
        mock = Mock(function, seconds("takes", takes, zero=True))
        if isinstance(activity, Activity | Workflow):
            self._world.mocks[definition_of(activity).kind, activity.name] = mock
            return
        if not isinstance(activity, str):
            raise InvalidInput(f"mock takes an activity, a workflow or a name, not {quoted(activity)}")
        activities, workflows = self._registry.activities, self._registry.workflows
        if activities and activity not in activities and activity not in workflows:
            raise InvalidInput(
                f"the app has no activity named {activity!r}.{suggest(activity, [*activities, *workflows])} "
                "To mock one of another app, pass Activity.named(...)."
            )
        is_child = activity in workflows and activity not in activities
        self._world.mocks["workflow" if is_child else "activity", activity] = mock

    def start(self, workflow: Workflow[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Run[R]:
        """Start `workflow` with `args` and `kwargs`, and take the run as far as it goes without time passing."""
        if not isinstance(workflow, Workflow):
            raise InvalidInput(f"start takes a workflow, not {quoted(workflow)}")
        definition, key = definition_of(workflow), new_id()
        call = definition.prepare(args, kwargs)
        run = steering.start(self._world, definition, call, definition.options.id or key, key)
        self._world.advance(0)
        return Run(self, run, run.first_key == key)

    def run(self, workflow: Workflow[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Start `workflow` with `args` and `kwargs`, skip time until the run closes, and return its result."""
        return self.start(workflow, *args, **kwargs).result()

    def find(self, id: str) -> Run[Any]:
        """Return the run that has this `id`, such as a child. Raises `NotFound` if there is none."""
        if id not in self._world.runs:
            raise NotFound(f"there is no run with the id {id}")
        return Run(self, self._world.runs[id])

    def complete(self, token: str, result: Any = None) -> None:
        """Complete the task that has this `token` with `result`, as `Client.complete` does."""
        SimulatedTokens(self._world).complete(token, result)
        self._world.advance(0)

    def fail(self, token: str, message: str, *, type: str = "ActivityFailed") -> None:
        """Fail the attempt that has this `token` with an error's `message` and `type`, as `Client.fail` does."""
        SimulatedTokens(self._world).fail(token, message, type)
        self._world.advance(0)

    def heartbeat(self, token: str, details: Any = None) -> None:
        """Send a heartbeat with `details` for the task that has this `token`, as `Client.heartbeat` does."""
        SimulatedTokens(self._world).heartbeat(token, details)

    def lose_sessions(self) -> int:
        """Lose every session that has been given a task, as if its worker had died. Returns how many were lost."""
        lost = sum(run.work.lose_sessions() for run in list(self._world.runs.values()))
        self._world.advance(0)
        return lost

    def advance(self, duration: Duration) -> None:
        """Move the clock forward by `duration`, and run all that falls due in that time."""
        self._world.advance(seconds("the time to advance", duration, zero=True))

    @contextlib.contextmanager
    def batch(self) -> Iterator[None]:
        """Hold back all workflow code until the `with` block ends, as when no worker is up.

        The signals that you send in the block then reach their runs together.
        """
        was_batching, self._world.is_batching = self._world.is_batching, True
        try:
            yield
        finally:
            self._world.is_batching = was_batching
        self._world.advance(0)

    def now(self) -> datetime:
        """Return the time on the environment's clock, in UTC."""
        return datetime.fromtimestamp(self._world.now / 1000, UTC)


@dataclass(frozen=True)
class Captured:
    """A task or a run that was stored under `capture`.

    Attributes:
        id: Its id.
        name: The name of its activity or workflow.
        input: Its arguments by name, as plain JSON data.
        headers: Its headers.
        options: The options that it was given, with every duration in seconds.
    """

    id: str
    name: str
    input: dict[str, Any]
    headers: dict[str, str]
    options: dict[str, Any]


class Queue:
    """What the clients have stored under `capture`.

    Nothing runs until you call `drain` or `advance`, or wait for a result.
    """

    def __init__(self, service: CapturedService) -> None:
        self._service = service

    @property
    def tasks(self) -> list[Captured]:
        """The tasks that have not ended, the oldest first. A workflow's activities are not among them."""
        return self._open(HeldTask)

    @property
    def runs(self) -> list[Captured]:
        """The runs that are open, the oldest first."""
        return self._open(HeldRun)

    def drain(self) -> list[Description]:
        """Run all that can be run, and all that it enqueues, skipping delays and timers.

        Validation, `around_task` and retries apply as on a worker. A task that fails does not raise here, so check the
        statuses. A bug that would leave a run stuck does raise.

        Returns:
            A description of each task and run that ended.
        """
        return self._what_ends_in(self._service.drain, self._service.drain)

    def advance(self, duration: Duration) -> list[Description]:
        """Move the clock forward by `duration`. Schedules tick, and all that falls due runs.

        Returns:
            A description of each task and run that ended.
        """
        length = seconds("the time to advance", duration, zero=True)
        return self._what_ends_in(lambda: self._service.advance(length), lambda: self._service.advance(0))

    def _what_ends_in(self, first: Callable[[], None], after_a_commit: Callable[[], None]) -> list[Description]:
        send_what_a_test_has_committed()
        over = {id for id, held in self._service.held.items() if has_ended(held)}
        first()
        while send_what_a_test_has_committed():
            after_a_commit()
        return [held.describe() for id, held in self._service.held.items() if id not in over and has_ended(held)]

    def _open(self, kind: type[HeldTask | HeldRun]) -> list[Captured]:
        send_what_a_test_has_committed()
        found = []
        for held in list(self._service.held.values()):
            if isinstance(held, kind) and not has_ended(held):
                it, options = held.describe(), held.options
                found.append(Captured(it.id, it.name, it.input, it.headers, options.as_given(options.given)))
        return found


@contextlib.contextmanager
def capture(app: App | None = None) -> Iterator[Queue]:
    """Keep in memory what every `Client` and `AsyncClient` in the process sends during the `with` block.

    No client uses Redis, whatever its URL or its thread. Handles work, and `result()` runs tasks until it has its
    answer. Listings, shutdowns and the like raise `Refused`. `on_process_start` hooks do not run, and a task that is
    left open for a token never times out.

    In a Django `TestCase`, an `atomic` block that ends without a rollback counts as committed.

    Args:
        app: Your app. It is needed for calls by name, and to run Django's tasks under its `around_task`.

    Example:
        ```python
        with testing.capture(app) as queue:
            reserve.enqueue("lamp")
            assert queue.tasks[0].input == {"item": "lamp"}
            assert [task.status for task in queue.drain()] == ["completed"]
        ```
    """
    if not isinstance(app, App | None):
        raise InvalidInput(f"capture takes an App, not {quoted(app)}")
    service, before = CapturedService(app or App()), Service.stand_in
    Service.stand_in = cast(Service, service)
    try:
        with in_a_test():
            yield Queue(service)
    finally:
        Service.stand_in = before
        service.world.drop()


def replay(code: App | Workflow[..., Any], history: Sequence[Mapping[str, Any]] | str | os.PathLike[str]) -> None:
    """Check that the present code can replay a recorded run. No activity runs.

    A bug that would leave the run stuck is raised as it is.

    Args:
        code: The workflow, or the app that has it.
        history: The run's events, or the path of a file that `starter history ID --json` wrote.

    Raises:
        NonDeterminism: The code does not make the calls that the history records.

    Example:
        ```python
        testing.replay(app, "order-7.json")
        ```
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
    check_replay(definition, resolver(app, {}), recorded, is_same_code=False)
