"""The checks of `worker --check`: the runs, tasks and schedules that this code could not go on with.

It supposes that this code replaces every other version of its app. Nothing here writes to Redis.
"""

import contextlib
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from clockout._app.app import Registry
from clockout._app.calls import Kind
from clockout._app.definitions import Definition
from clockout._core.errors import InvalidInput, NonDeterminism, OutOfReach, RedisUnavailable, ValueLost
from clockout._fleet import catalog, name_clashes, overview
from clockout._fleet.membership import Identity
from clockout._fleet.name_clashes import AppRecord
from clockout._fleet.schedules import actions, plans
from clockout._redis.store import Store
from clockout._runs import history
from clockout._runs.events import CLOSINGS, Event
from clockout._runs.history import OpenRun
from clockout._runs.replay.bugs import Halt
from clockout._runs.replay.checking import under_any_reading
from clockout._runs.replay.execution import Execution
from clockout._runs.replay.patches import Patches
from clockout._tasks import by_list, listing, versions
from clockout._tasks.claims import Claim
from clockout._values import failures, stored_errors
from clockout._vault import packing

_NOT_YET_SEEN = 2**62


class Checked(NamedTuple):
    """One run, task or schedule. `id` is blank for one that is another's business, and so was passed over."""

    id: str
    name: str
    # Why this code cannot go on with it, if it cannot.
    trouble: str | None = None
    # What may go wrong with it otherwise.
    warning: str | None = None


_PASSED_OVER = Checked("", "")


class Check:
    """`watchdog` is told whose code is about to run, and None when it has returned."""

    def __init__(
        self,
        store: Store,
        registry: Registry,
        identity: Identity,
        entry: str,
        watchdog: Callable[[Execution | None], object],
    ) -> None:
        self._store = store
        self._registry = registry
        self._identity = identity
        self._watchdog = watchdog
        self._app = AppRecord.of(registry, identity, entry)
        self._build = catalog.Publisher(registry, identity, entry, store.values.abilities).build.digest
        self._since = versions.first_seen(store, self._build) or _NOT_YET_SEEN
        known = name_clashes.read(store).current()
        self._versions = [it.record for it in known if it.record.is_version_of(self._app)]
        self._other_apps = [
            it.record for it in known if (it.is_live or it.record.name) and it.record not in self._versions
        ]
        self._workers = overview.workers(store)
        self._is_later: dict[tuple[Kind, str, str | None], bool] = {}
        # For each patch that a replay has asked about, how many open runs passed it under code that did not have it.
        self.runs_without_patch: Counter[str] = Counter()

    def open_runs(self) -> int:
        return history.count(self._store)

    def other_builds(self) -> list[str]:
        """Those that are live on its decider lists."""
        sharing = [it for it in self._workers if set(self._identity.decider_lists).intersection(it.decider_lists)]
        return sorted({worker.build for worker in sharing if worker.build} - {self._identity.build})

    def runs(self) -> Iterator[Checked]:
        """Those of its own workflows too that are on other lists, since they may still need a patch."""
        lists = self._lists("workflow")
        for run in history.each(self._store):
            name, on = run.name, run.decider_list
            if self._is_another_apps("workflow", name, on) or not (on in lists or name in self._registry.workflows):
                yield _PASSED_OVER
            elif on in lists and (why := self._why_not_taken("workflow", name, on)):
                yield Checked(run.id, name, why)
            else:
                checked = self._check_run(run)
                yield checked._replace(warning=checked.warning or self._if_unserved("workflow", on))

    def tasks(self) -> Iterator[Checked]:
        lists = self._lists("activity")
        for task_list in sorted(lists):
            yield from (
                self._check_task(task_list, task)
                for task in by_list.calls_on(self._store, task_list, are_running=False)
            )
            for task in by_list.calls_on(self._store, task_list, are_running=True):
                if (checked := self._check_task(task_list, task)).trouble:
                    at_risk = f"it is running, but could not run again: {checked.trouble}"
                    yield Checked(task.id, checked.name, warning=at_risk)
        for task_list in listing.list_names(self._store):
            if task_list not in lists and (warning := self._if_unserved("activity", task_list)):
                for task in by_list.calls_on(self._store, task_list, are_running=False):
                    if (name := self._check_task(task_list, task).name) in self._registry.activities:
                        yield Checked(task.id, name, None, warning)

    def schedules(self) -> Iterator[Checked]:
        """Those that were made at run time. They follow their function to another list."""
        lists = {"activity": self._lists("activity"), "workflow": self._lists("workflow")}
        for id, action in plans.actions_of_put(self._store):
            kind, name = action["kind"], action["name"]
            on = action["options"].get(catalog.LIST_OPTION[kind], "default")
            is_known = name in self._app.types[kind]
            if self._is_another_apps(kind, name, on) or not (is_known or on in lists[kind]):
                yield _PASSED_OVER
            elif not is_known:
                yield Checked(id, name, self._why_not_taken(kind, name, on))
            else:
                yield self._check_schedule(id, self._registry.find(kind, name), action)

    def _check_schedule(self, id: str, definition: Definition, action: actions.Action) -> Checked:
        try:
            input = actions.input_of(self._store, action)
        except (OutOfReach, ValueLost) as error:
            return Checked(id, definition.name, f"its stored data cannot be read: {error}")
        return self._check_input(id, definition, **input, schema=action["schema"])

    def _lists(self, kind: Kind) -> set[str]:
        """Those that it would serve, and those that an earlier version used and this one has given up."""
        given_up = {name for version in self._versions for name in _used_by(version, kind)} - _used_by(self._app, kind)
        return given_up | set(self._app.serves[kind])

    def _if_unserved(self, kind: Kind, on: str) -> str | None:
        """Its workers may be at zero, so this is no certain trouble."""
        served = (it.task_lists if kind == "activity" else it.decider_lists for it in self._workers)
        if on in self._app.serves[kind] or on in _used_by(self._app, kind) or any(on in lists for lists in served):
            return None
        return f"it waits on the list {on}, which neither this code nor any live worker serves"

    def _is_another_apps(self, kind: Kind, name: str, on: str) -> bool:
        is_ours = name in self._app.types[kind] and on in self._app.serves[kind]
        return not is_ours and any(name in it.types[kind] and on in it.serves[kind] for it in self._other_apps)

    def _why_not_taken(self, kind: Kind, name: str, on: str) -> str | None:
        if name not in self._app.types[kind]:
            return f"this code has no {kind} of that name"
        return None if on in self._app.serves[kind] else f"it waits on the list {on}, which this code no longer serves"

    def _check_task(self, task_list: str, task: Claim) -> Checked:
        try:
            task.data = packing.unpacked(self._store, task.data)
            name, (args, kwargs) = task.activity, task.arguments
        except RedisUnavailable:
            raise
        except Exception as error:
            return Checked(task.id, "an activity", f"its stored data cannot be read: {error}")
        if self._is_another_apps("activity", name, task_list):
            return _PASSED_OVER
        if why := self._why_not_taken("activity", name, task_list):
            return Checked(task.id, name, why)
        return self._check_input(task.id, self._registry.activities[name], args, kwargs, task.schema)

    def _check_input(self, id: str, definition: Definition, args: Any, kwargs: Any, schema: str | None) -> Checked:
        unknown: list[str] = []

        def is_for_later_code(field: InvalidInput) -> bool:
            unknown.append(f"this code would drop a field: {field}")
            if (key := (definition.kind, definition.name, schema)) not in self._is_later:
                others = [schema] if schema and schema != definition.signature.digest else []
                self._is_later[key] = versions.has_later_schema(self._store, self._build, definition, others)
            return self._is_later[key]

        try:
            definition.signature.load_input(args, kwargs, is_for_later_code)
        except RedisUnavailable:
            raise
        except InvalidInput as error:
            return Checked(id, definition.name, f"this code does not take its input: {error}")
        except Exception as error:
            return Checked(id, definition.name, f"checking its input raised {stored_errors.summary_of(error)}")
        return Checked(id, definition.name, None, next(iter(unknown), None))

    def _check_run(self, run: OpenRun) -> Checked:
        try:
            run = run._replace(history=packing.opened_history(self._store, run.history))
        except (OutOfReach, ValueLost) as error:
            return Checked(run.id, run.name, f"its stored data cannot be read: {error}")
        definition, start = self._registry.workflows[run.name], run.history[0]
        if run.history[-1]["type"] in (*CLOSINGS, "WorkflowExecutionTerminated", "WorkflowExecutionTimedOut"):
            return _PASSED_OVER  # It has closed while it was being read.
        if (checked := self._check_input(run.id, definition, **start["input"], schema=start.get("schema"))).trouble:
            return checked
        try:
            execution = under_any_reading(self._since, partial(self._rehearse, definition, run.history))
        except NonDeterminism as difference:
            return checked._replace(trouble=str(difference))
        except (Exception, SystemExit, Halt) as bug:
            line = failures.users_line(traceback.extract_tb(stored_errors.frames_of(bug)))
            raised = f"this code raised {stored_errors.summary_of(bug)}"
            return checked._replace(trouble=f"{raised} (at {line})" if line else raised)
        self.runs_without_patch.update({id: int(not is_on) for id, is_on in execution.patches.answers.items()})
        if execution.guard.would_stop:
            return checked._replace(warning=f"it goes on, but a new run would be stopped: {execution.guard.would_stop}")
        if execution.dropped:
            return checked._replace(warning=f"this code would pass over {execution.dropped[0]}")
        return checked

    def _rehearse(self, definition: Definition, history: list[Event], patches: Patches) -> Execution:
        """Replay the run, and make its next decision, of which nothing is stored."""
        execution = Execution(definition, self._resolve, patches=patches)
        execution.fetch = partial(packing.whole_event, self._store)
        try:
            self._watchdog(execution)
            execution.decide(history, history[-1]["time"])
            execution.loop.bugs.raise_any_accident()
        except Halt as halt:  # The watchdog struck between two steps of the workflow's code.
            raise execution.fault or halt from None
        finally:
            with contextlib.suppress(Halt):
                execution.drop()
            self._watchdog(None)
        return execution

    def _resolve(self, kind: Kind, target: Definition | str) -> Definition:
        return self._registry.find(kind, target) if isinstance(target, str) else target


def _used_by(app: AppRecord, kind: Kind) -> set[str]:
    return {about[0] for about in app.types[kind].values()}
