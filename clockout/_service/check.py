"""What this code would strand, if it replaced every other version of its app. Nothing here writes to Redis."""

import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from clockout._core import failures
from clockout._core.errors import InvalidInput, NonDeterminism, RedisUnavailable
from clockout._core.events import CLOSINGS, ENGINE
from clockout._define import stored_errors
from clockout._define.calls import Kind
from clockout._define.definitions import Definition
from clockout._define.options import unmet
from clockout._define.registry import Registry
from clockout._replay.checking import check_replay
from clockout._replay.execution import Execution, Halt
from clockout._store.fleet import apps, overview, types, versions
from clockout._store.fleet.apps import AppRecord
from clockout._store.fleet.membership import Identity
from clockout._store.runs import open_runs
from clockout._store.runs.open_runs import OpenRun
from clockout._store.store import Store
from clockout._store.tasks import inputs
from clockout._store.tasks.claims import Claim

_NOT_YET_SEEN = 2**62
_LATER_RELEASE = "it needs a later release of Clockout"


class Checked(NamedTuple):
    """One run or task. `id` is blank for one that is another's business, and so was passed over."""

    id: str
    name: str
    # Why this code cannot go on with it, if it cannot.
    trouble: str | None = None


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
        self._build = types.Publisher(registry, identity, entry).build.digest
        self._since = int(float(store.call("ZSCORE", store.keys.builds, self._build) or _NOT_YET_SEEN))
        known = apps.read(store).current()
        self._versions = [it.record for it in known if it.record.is_version_of(self._app)]
        self._other_apps = [it.record for it in known if it.is_live and it.record not in self._versions]
        self._is_later: dict[tuple[Kind, str, str | None], bool] = {}
        # For each patch that a replay has asked about, how many open runs passed it under code that did not have it.
        self.runs_without_patch: Counter[str] = Counter()

    def open_runs(self) -> int:
        return open_runs.count(self._store)

    def other_builds(self) -> list[str]:
        """Those that are live on its decider lists."""
        lists = set(self._identity.decider_lists)
        sharing = [worker for worker in overview.workers(self._store) if lists.intersection(worker.decider_lists)]
        return sorted({worker.build or "an earlier release" for worker in sharing} - {self._identity.build})

    def runs(self) -> Iterator[Checked]:
        lists = self._lists("workflow")
        for run in open_runs.each(self._store):
            if run.decider_list not in lists or self._is_another_apps("workflow", run.name, run.decider_list):
                yield _PASSED_OVER
            else:
                yield Checked(
                    run.id, run.name, self._why_not_taken("workflow", run.name, run.decider_list) or self._replay(run)
                )

    def tasks(self) -> Iterator[Checked]:
        for task_list in sorted(self._lists("activity")):
            yield from (self._check_task(task_list, task) for task in inputs.waiting_on(self._store, task_list))

    def _lists(self, kind: Kind) -> set[str]:
        """Those that it would serve, and those that an earlier version used and this one has given up."""

        def used_by(app: AppRecord) -> set[str]:
            return {about[0] for about in app.types[kind].values()}

        given_up = {name for version in self._versions for name in used_by(version)} - used_by(self._app)
        return given_up | set(self._app.serves[kind])

    def _is_another_apps(self, kind: Kind, name: str, on: str) -> bool:
        is_ours = name in self._app.types[kind] and on in self._app.serves[kind]
        return not is_ours and any(name in it.types[kind] and on in it.serves[kind] for it in self._other_apps)

    def _why_not_taken(self, kind: Kind, name: str, on: str) -> str | None:
        if name not in self._app.types[kind]:
            return f"this code has no {kind} of that name"
        return None if on in self._app.serves[kind] else f"it waits on the list {on}, which this code no longer serves"

    def _check_task(self, task_list: str, task: Claim) -> Checked:
        if task.needs_later_release:
            return Checked(task.id, "an activity", _LATER_RELEASE)
        try:
            name, args, kwargs = task.call()
        except Exception as error:
            return Checked(task.id, "an activity", f"its stored data cannot be read: {error}")
        if self._is_another_apps("activity", name, task_list):
            return _PASSED_OVER
        why = self._why_not_taken("activity", name, task_list)
        return Checked(task.id, name, why or self._refusal(self._registry.activities[name], args, kwargs, task.schema))

    def _refusal(self, definition: Definition, args: Any, kwargs: Any, schema: str | None) -> str | None:
        try:
            definition.signature.load_input(args, kwargs, lambda: self._is_for_later_code(definition, schema))
        except RedisUnavailable:
            raise
        except InvalidInput as error:
            return f"this code does not take its input: {error}"
        except Exception as error:
            return f"checking its input raised {stored_errors.summary_of(error)}"
        return None

    def _is_for_later_code(self, definition: Definition, schema: str | None) -> bool:
        if (key := (definition.kind, definition.name, schema)) not in self._is_later:
            others = {schema} - {None, definition.signature.digest}
            self._is_later[key] = versions.has_later_schema(self._store, self._build, definition, [*map(str, others)])
        return self._is_later[key]

    def _replay(self, run: OpenRun) -> str | None:
        definition, start = self._registry.workflows[run.name], run.history[0]
        if run.history[-1]["type"] in (*CLOSINGS, "WorkflowExecutionTerminated", "WorkflowExecutionTimedOut"):
            return None  # It has closed while it was being read.
        if start["engine"] > ENGINE or unmet(start.get("needs", ())):
            return _LATER_RELEASE
        if refusal := self._refusal(definition, **start["input"], schema=start.get("schema")):
            return refusal
        try:
            patches = check_replay(
                definition,
                self._resolve,
                run.history,
                is_same_code=False,
                build_since=self._since,
                watchdog=self._watchdog,
            )
        except NonDeterminism as difference:
            return str(difference)
        except (Exception, SystemExit, Halt) as bug:
            line = failures.users_line(traceback.extract_tb(stored_errors.frames_of(bug)))
            return f"its replay raised {stored_errors.summary_of(bug)}" + (f" (at {line})" if line else "")
        finally:
            self._watchdog(None)
        self.runs_without_patch.update({id: int(not is_patched) for id, is_patched in patches.answers.items()})
        return None

    def _resolve(self, kind: Kind, target: Definition | str) -> Definition:
        return self._registry.find(kind, target) if isinstance(target, str) else target
