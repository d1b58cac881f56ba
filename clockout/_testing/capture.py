"""What stands in for a client's `Service` under `testing.capture`. Whatever needs a real fleet is refused."""

import contextvars
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NoReturn

from clockout._app import sameness
from clockout._app.app import App, registry_of
from clockout._app.calls import OPTIONS, Call, Kind, arguments_in
from clockout._app.definitions import Definition
from clockout._app.flow_keys import Schema
from clockout._app.options import Options
from clockout._client.submit import Begun, Submit, Submitted
from clockout._core.errors import ClockoutError, InvalidInput, NotFound, Refused, ResultTimeout
from clockout._core.limits import check_id
from clockout._core.models import Description, RunInfo, TaskInfo
from clockout._core.small_tools import do_nothing
from clockout._core.text import suggest
from clockout._fleet.catalog import LIST_OPTION
from clockout._redis.vocabulary import Start
from clockout._runs import history
from clockout._tasks.enqueueing import TaskData
from clockout._testing import steering, task
from clockout._testing.captured import CapturedRuns, HeldRun, HeldTask, has_ended
from clockout._testing.run import SimulatedRun
from clockout._testing.schedules import CapturedSchedules
from clockout._testing.streams import Following
from clockout._testing.task import SimulatedTokens
from clockout._testing.world import World
from clockout._values import allowance

_MOST_MORE_TASKS = 10_000


class CapturedService(CapturedRuns, CapturedSchedules):
    """It is its own `inspect` and `control`."""

    def __init__(self, app: App) -> None:
        self.world = World(app, int(1000 * time.time()), contextvars.copy_context())
        self.held: dict[str, HeldTask | HeldRun] = {}
        self.submit = _CapturedSubmit(app, self.world, self.held)
        self.async_submit = _CapturedAsyncSubmit(self.submit)
        self.tokens = SimulatedTokens(self.world)
        self.world.has_token_timeouts = False  # Or `drain` would skip straight to them.
        self.inspect = self.control = self.place = self
        self.allowing = self.submit.allowing
        CapturedSchedules.__init__(self, registry_of(app), self.world, self.submit, lambda id: self.held[id].status)

    def __getattr__(self, name: str) -> NoReturn:
        raise Refused(f"{name} needs a real fleet, and testing.capture has only tasks, runs and schedules")

    def drain(self) -> None:
        most = len(self.held) + _MOST_MORE_TASKS
        if self.world.run_to(lambda: len(self.held) > most, None):
            raise ClockoutError(f"no end after {_MOST_MORE_TASKS:,} more tasks; does one always enqueue another?")
        if bug := self.world.first_bug():
            raise bug

    def whole(self, result: Any) -> Any:
        return result

    def stream(self, id: str, key: str | None, after: str | None, timeout: float | None) -> Following:
        held = self._find(id, key)
        return Following(self.world, id, held.stream, lambda: has_ended(held), after, timeout)

    def describe(self, id: str, key: str | None = None, most: float = 0) -> Description:
        return self._find(id, key).describe()

    def read(self, id: str, key: str | None = None) -> TaskInfo | RunInfo:
        held = self._find(id, key)
        found, kind = held.describe(), TaskInfo if isinstance(held, HeldTask) else RunInfo
        result, error = held.ending.get("result"), held.ending.get("error")
        return kind(id=id, status=found.status, name=found.name, result=result, error=error)

    def wait(self, id: str, timeout: float | None, key: str | None = None) -> TaskInfo | RunInfo:
        """Nobody else will run it."""
        held = self._find(id, key)
        until = None if timeout is None else self.world.now + int(1000 * timeout)
        if (timeout == 0 and not has_ended(held)) or not self.world.run_to(lambda: has_ended(held), until):
            late = f"{id} is still {held.status}, and waits for {held.describe().waits_for or 'its token'}"
            raise self.world.first_bug() or ResultTimeout(late)
        return self.read(id, key)

    async def wait_async(self, id: str, timeout: float | None, key: str | None = None) -> TaskInfo | RunInfo:
        return self.wait(id, timeout, key)

    def cancel(self, id: str, key: str | None = None) -> None:
        self._find(id, key).cancel()

    def force(self, id: str) -> None:
        self.cancel(id)

    def retry(self, id: str) -> None:
        held = self._find(id, None)
        assert isinstance(held, HeldTask)
        held.retry()

    def _find(self, id: str, key: str | None) -> HeldTask | HeldRun:
        held = self.held.get(id) if key is None else self.submit.runs_by_key[key]
        if isinstance(held, HeldRun) and held.simulated.is_deleted and (key or id not in self.world.runs):
            raise NotFound(f"there is no task or run with the id {id}")
        if key is not None:
            return self.submit.runs_by_key[key]
        if not isinstance(self.held.get(check_id(id)), HeldTask) and id in self.world.runs:
            return HeldRun(self.world.runs[id])
        if id not in self.held:
            raise NotFound(f"there is no task or run with the id {id}")
        return self.held[id]

    def _run(self, id: str, key: str | None) -> SimulatedRun:
        held = self._find(id, key)
        assert isinstance(held, HeldRun)
        return held.simulated


class _CapturedSubmit(Submit):
    def __init__(self, app: App, world: World, held: dict[str, HeldTask | HeldRun]) -> None:
        self._registry, self._world, self._held = registry_of(app), world, held
        self.runs_by_key: dict[str, HeldRun] = {}
        self._storing = threading.Lock()
        self.allowing = allowance.current().within
        self._check_namesakes = do_nothing  # No other app has a worker here.

    def kinds_named(self, name: str) -> list[Kind]:
        return [kind for kind in OPTIONS if name in self._registry.of_kind(kind)]

    def resolve(self, target: Definition) -> Definition:
        known = self._registry.of_kind(target.kind)
        if target.function is None and target.name in known:
            target = known[target.name].with_options(target.given)
        elif target.function is None and LIST_OPTION[target.kind] not in target.given:
            raise InvalidInput(f"the app has no {target.kind} named {target.name!r}.{suggest(target.name, known)}")
        elif target.function is not None and target.app is None:  # A Django task, which a worker adds to its app.
            target = target.with_options({})
            target.app = self._registry
        return self._world.resolve(target.kind, target)

    def already_stored(self, target: Definition, tasks: list[TaskData]) -> Collection[str]:
        calls = self._calls(target.name, target.options, None, tasks)
        return [id for id, call in calls.items() if self._same_call(id, call, target.parameters)]

    def would_join(self, call: Call) -> bool:
        return steering.run_to_join(self._world, call, call.options.id or "") is not None

    def _store_tasks(
        self, activity: str, options: Options, schema: str | None, tasks: list[TaskData], parameters: Schema | None
    ) -> dict[str, str]:
        with self._storing:
            calls, matched = self._calls(activity, options, schema, tasks), {}
            repeated = {id: self._same_call(id, call, parameters or {}) for id, call in calls.items()}
            for id, call in calls.items():
                if held := repeated[id]:
                    matched[id] = id
                    held.repeat(call)
                elif (twin := task.waiting_twin(self._world, call)) and twin.clients_id:
                    matched[id] = twin.clients_id
                    twin.merge(call, None)
                else:
                    self._held[id] = HeldTask(self._world, id, call)
        return matched

    def _calls(self, activity: str, options: Options, schema: str | None, tasks: list[TaskData]) -> dict[str, Call]:
        definition, calls = self._world.definition("activity", activity).with_options(options.given), {}
        for it in tasks:
            args, kwargs = arguments_in(it.data)
            call = calls[it.id] = Call("activity", activity, options, {"args": args, "kwargs": kwargs}, schema)
            call.keys = definition.keys_in(call.input, lenient=True)
        return calls

    def _same_call(self, id: str, call: Call, parameters: Schema) -> HeldTask | None:
        """The task that has this id, if any. Anything else that has it is refused."""
        if not self._world.is_in_use(id):
            return None
        if not (isinstance(held := self._held.get(id), HeldTask) and held.call.name == call.name):
            raise Refused(f"the id {id} belongs to an open run, or to a task of another activity")
        if (key := task.key_of(call)) and call.options.unique["debounce"] is not None and key == task.key_of(held.call):
            return held
        stored = {**held.options.given, "task_list": held.options.task_list}
        sameness.refuse_another_call(id, call.name, call.options.given, call.input, stored, held.call.input, parameters)
        return held

    def _store_run(self, call: Call, id: str, key: str) -> str:
        with self._storing:
            if isinstance(self._held.get(id), HeldTask):
                raise history.refusal(id, Start.HELD_BY_TASK)
            run = steering.start(self._world, self._world.definition("workflow", call.name), call, id, key)
            self._held[id] = self.runs_by_key[run.first_key] = HeldRun(run)
        return run.first_key


class _CapturedAsyncSubmit:
    def __init__(self, submit: Submit) -> None:
        self._submit = submit

    async def blocking(self, action: Callable[[], Any]) -> Any:
        return action()

    lengthy = blocking

    async def prepare(
        self, target: Definition, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Definition, Call]:
        resolved = self._submit.resolve(target)
        return resolved, self._submit.prepare(resolved, args, kwargs)

    async def enqueue(self, call: Call) -> Submitted:
        return self._submit.enqueue(call)

    async def start(self, call: Call) -> Begun:
        return self._submit.start(call)
