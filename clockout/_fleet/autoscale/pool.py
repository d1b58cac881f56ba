"""The workers that pass an autoscaler's filters, and the work that is theirs."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from clockout._app.calls import Kind
from clockout._core.models import TaskListInfo
from clockout._core.small_tools import pages_of
from clockout._core.text import counted
from clockout._fleet import build_profile, outboxes, overview
from clockout._fleet.autoscale import leadership
from clockout._fleet.autoscale.goal import Goal, Member, MemberState, Sample
from clockout._fleet.autoscale.memory import Memory, Serves
from clockout._fleet.autoscale.waking import Waking, Work, may_serve
from clockout._fleet.requests import SHUTDOWN, earlier
from clockout._fleet.restart import turns
from clockout._fleet.selection import Selection
from clockout._fleet.shutdown import orders
from clockout._redis import clocks
from clockout._redis.connections import Command
from clockout._redis.fields import OrderState, Run
from clockout._redis.keys import BUILT_IN_LISTS
from clockout._redis.scripts.script import WhenFull, script
from clockout._redis.store import Store
from clockout._tasks.builds import requires_function
from clockout._tasks.flow import blocked_reasons
from clockout._values.encoding import dumps

_PAGE = 100

# With no timeout at all, a worker would apply its own, and cancel tasks that nothing needs it to hurry.
_ENDLESS = 365 * 86400.0


class Surveyed(NamedTuple):
    """A worker. A member is one that a shutdown with these filters could choose, were it not stopping."""

    incarnation: str
    name: str
    is_member: bool
    task_lists: list[str]
    decider_lists: list[str]
    slots: int
    runs_rq_jobs: bool
    joined: int
    is_silent: bool
    has_order: bool
    is_draining: bool
    is_quiet: bool
    is_restarting: bool
    is_under_notice: bool
    has_devices: bool
    build: str
    sessions: int
    running: int
    finished: int
    seconds_worked: float

    @property
    def is_polling(self) -> bool:
        return not (self.is_silent or self.has_order or self.is_draining or self.is_under_notice or self.is_quiet)


@script("survey.lua", WhenFull.ONLY_READS)
def _survey(*, filters: bytes, incarnations: list[str]) -> list[Surveyed]:
    """Those of these incarnations that are workers."""


def workers(store: Store, filters: Selection) -> list[Surveyed]:
    """With those whose lease has ended, until they are given up: after an outage that is all of them."""
    ids, plain = [id.decode() for id in store.call("ZRANGE", store.keys.leases, 0, -1)], dumps(filters.plain())
    return [worker for page in pages_of(ids, _PAGE) for worker in _survey(store, filters=plain, incarnations=page)]


def is_suspended(store: Store) -> bool:
    return bool(store.call("EXISTS", store.keys.suspended))


def all_decider_lists(store: Store) -> list[str]:
    names = {name.decode() for name in store.call("SMEMBERS", store.keys.decider_lists)}
    return sorted(names.difference(BUILT_IN_LISTS))


class _WaitingRun(NamedTuple):
    work: Work
    was_tried: bool
    lacks_workflow: bool


def _waiting_runs(store: Store, reads: Sequence[Command]) -> list[_WaitingRun]:
    """The runs whose ids these commands give."""
    run, fields = store.keys.run.encode(), (Run.name, Run.decider_list, Run.tries, Run.requirement)
    found = []
    for row in store.batch([("HMGET", run + id, *fields) for ids in store.batch(reads) for id in ids]):
        workflow, decider_list, tries, requirement = (it.decode() if it else "" for it in row)
        if workflow:
            lacks_workflow = requirement == requires_function("workflow", workflow)
            found.append(_WaitingRun(Work("decision", decider_list, workflow), bool(tries), lacks_workflow))
    return found


def awaiting_decisions(store: Store, lists: Sequence[str]) -> set[Work]:
    """Those that have not been tried in vain. A stuck run is queued again and again."""
    runs = _waiting_runs(store, [("LRANGE", store.keys.decisions + name, -_PAGE, -1) for name in lists])
    return {it.work for it in runs if not it.was_tried}


def awaiting_answers(store: Store, lists: Sequence[str]) -> set[Work]:
    runs = _waiting_runs(store, [("ZRANGE", store.keys.queried + name, -_PAGE, -1) for name in lists])
    return {it.work for it in runs}


def _stuck_runs(store: Store) -> list[_WaitingRun]:
    """The latest."""
    return _waiting_runs(store, [("ZRANGE", store.keys.stuck, -_PAGE, -1)])


class Look(NamedTuple):
    sample: Sample
    # Every list of the fleet.
    lists: list[TaskListInfo]
    serves: Serves | None
    # Those of the autoscaler's shutdown requests that are not over.
    requests: tuple[str, ...]
    # The workers that do not pass the filters.
    outsiders: list[Surveyed]


class Pool:
    def __init__(self, store: Store, goal: Goal, filters: Selection, *, is_dry_run: bool = False) -> None:
        self._store = store
        self._goal = goal
        self._selection = filters
        self.filters: dict[str, Any] = filters.plain_filters
        self.filters_text = json.dumps(self.filters, sort_keys=True)
        self.id = leadership.pool_id(self.filters_text)
        self._waking = Waking(store, self.filters_text, is_dry_run=is_dry_run)

    def leaving(self, count: int) -> Selection:
        return replace(self._selection, all=False, to=count, timeout=_ENDLESS)

    def may_serve(self, serves: Serves | None, kind: Kind, list_name: str) -> bool:
        return may_serve(self.filters, serves, kind, list_name)

    def look(self, memory: Memory) -> Look:
        store, serves = self._store, memory.serves
        # The lists first, so that a task which is claimed meanwhile is not missed.
        lists, decider_lists = overview.task_lists(store, ()), all_decider_lists(store)
        fleet, now = workers(store, self._selection), clocks.read(store).steady
        # After the workers, so that one which has retired is never seen gone before it is seen chosen.
        chosen, is_choosing, open_requests = self._follow(memory.requests, {it.incarnation for it in fleet})
        ours = [it for it in fleet if it.is_member]
        if ours:
            known = frozenset([*decider_lists, *(it.name for it in lists)])
            serves = self._with_profiles(_served_by([it for it in ours if it.is_polling] or ours), serves)
            serves = replace(serves, known=known)
        sample = Sample(now, [_member(it, chosen) for it in ours], chosen=chosen, is_choosing=is_choosing)
        if not is_suspended(store):
            is_awake = any(it.is_polling for it in ours)
            self._waking.review(replace(memory, serves=serves), now, lists, is_awake=is_awake)
            others = [it for it in fleet if it.is_polling and not it.is_member]
            served = [it for it in lists if self.may_serve(serves, "activity", it.name)]
            decided = [name for name in decider_lists if self.may_serve(serves, "workflow", name)]
            runs_jobs = serves is None or serves.rq_jobs
            scheduled = [it.name for it in served if it.scheduled and runs_jobs]
            sample = self._with_backlog(sample, served if runs_jobs else self._without_jobs(served), others)
            sample = replace(sample, other_work=self._other_work(decided, scheduled, others))
            if not is_awake:
                stranded = self._stranded(lists, served, decider_lists, others)
                sample = replace(sample, stranded=stranded, last_restart=self._last_restart(memory.rest.last_join))
        return Look(sample, lists, serves, open_requests, [it for it in fleet if not it.is_member])

    def shared_with_others(self, members: Sequence[Member]) -> dict[str, str]:
        """For the filters of each other autoscaler that some of these workers pass, the name of one."""
        names = {member.name for member in members}
        return {
            filters: worker.name
            for filters in overview.autoscaled_pools(self._store)
            if filters != self.filters_text
            for worker in workers(self._store, Selection(all=True, **json.loads(filters)))
            if worker.is_member and worker.name in names
        }

    def _with_profiles(self, serves: Serves, before: Serves | None) -> Serves:
        """They are read only when the builds have changed."""
        if before and before.builds == serves.builds:
            return replace(serves, first_lists=before.first_lists, outbox_apps=before.outbox_apps)
        profiles = build_profile.read(self._store, sorted(serves.builds))
        first_lists = {name: first for it in profiles for name, first in it.first_lists.items()}
        apps = frozenset(it.outbox_app for it in profiles if it.outbox_app is not None)
        return replace(serves, first_lists=first_lists, outbox_apps=apps)

    def _stranded(
        self,
        lists: Sequence[TaskListInfo],
        ours: Sequence[TaskListInfo],
        decider_lists: Sequence[str],
        others: Sequence[Surveyed],
    ) -> str:
        """Work that the pool's last workers could not take, that no other worker is taking, and that is not another
        pool's to try."""
        store, served = self._store, _served_by(others)
        own = {it.name for it in ours}
        taken = own.union(served.task_lists, *overview.stock_workers(store).values())
        for it in lists:
            if it.name not in own and self._waking.is_served_elsewhere(it.name):
                continue
            if it.parked:
                return f"task list {it.name} has {counted(it.parked, 'parked task')}"
            if it.startable and it.name not in taken:
                return f"task list {it.name} has {counted(it.queued, 'task')} and no worker"
        undecided = [name for name in decider_lists if name not in served.decider_lists]
        decisions = {it.work for it in _stuck_runs(store)} | awaiting_decisions(store, undecided)
        if any(map(self._waking.should_try, decisions)):
            return "a run is waiting for code that can take it"
        return ""

    def _last_restart(self, since: float) -> float:
        restarts = turns.since(self._store, since)
        return max((time for time, selection in restarts if not selection.excludes(self._selection)), default=0)

    def _without_jobs(self, lists: Sequence[TaskListInfo]) -> list[TaskListInfo]:
        """Plain RQ jobs are no work for a pool that lacks `--rq-jobs`."""
        jobs = overview.waiting_jobs(self._store, [it.name for it in lists])
        return [
            replace(it, queued=max(it.queued - count, 0), startable=max(it.startable - count, 0))
            for it, count in zip(lists, jobs, strict=True)
        ]

    def _with_backlog(self, sample: Sample, lists: Sequence[TaskListInfo], others: Sequence[Surveyed]) -> Sample:
        """This is where tasks count or not. More workers cannot start what is delayed, parked, blocked or paused."""
        waiting = [it for it in lists if it.startable > 0 and self._is_our_backlog(it, sample.time, others)]
        oldest = max((it.oldest_wait or 0 for it in waiting), default=0)
        capped = [it for it in waiting if it.queued > it.startable + it.batched]
        return replace(
            sample,
            backlog=sum(it.startable + it.extra_slots for it in waiting),
            oldest_wait=oldest,
            new_sessions=blocked_reasons.count_new_sessions(self._store, [it.name for it in waiting]),
            behind_gates=sum(it.queued * it.startable // (it.startable + it.batched) - it.startable for it in capped),
            room_at_gates=sum(blocked_reasons.of_list(self._store, it.name).room for it in capped),
        )

    def _is_our_backlog(self, task_list: TaskListInfo, now: float, others: Sequence[Surveyed]) -> bool:
        """Where other workers serve a list too, its backlog is theirs until they fall behind."""
        if joins := [it.joined / 1000 for it in others if task_list.name in it.task_lists]:
            return min(task_list.oldest_wait or 0, now - min(joins)) > self._goal.wait / 2
        return self._waking.is_ours(Work("task", task_list.name))

    def _other_work(self, decider_lists: Sequence[str], task_lists: Sequence[str], others: Sequence[Surveyed]) -> str:
        store, waking, decided = self._store, self._waking, _served_by(others).decider_lists
        undecided = [name for name in decider_lists if name not in decided]
        if any(map(waking.is_ours, awaiting_decisions(store, undecided))):
            return "a workflow is waiting for a decision"
        if any(map(waking.is_ours, awaiting_answers(store, undecided))):
            return "a query is waiting for an answer"
        enqueued = _served_by([it for it in others if it.runs_rq_jobs]).task_lists
        # Only a worker can enqueue RQ's scheduled jobs, since that unpickles them.
        due = overview.lists_with_due_jobs(store, [name for name in task_lists if name not in enqueued])
        if any(waking.is_ours(Work("job", name)) for name in due):
            return "a scheduled RQ job is due"
        # Only a worker can see an outbox's rows, so nothing could wake a fleet that had none.
        has_fixed_worker = any(not waking.is_pooled(it.incarnation) for it in others)
        if any(is_silent or not has_fixed_worker for is_silent in outboxes.silences(store)) and waking.keeps_a_relay():
            return "an outbox needs a worker to relay it"
        unknown = {it.work for it in _stuck_runs(store) if it.lacks_workflow}
        if waking.has_tasks_come_back() or any(waking.may_have_code(it) and waking.is_ours(it) for it in unknown):
            return "work is waiting that other workers could not take"
        return ""

    def _follow(self, requests: Sequence[str], present: set[str]) -> tuple[frozenset[str], bool, tuple[str, ...]]:
        """Whom the requests have chosen, whether any has yet to choose, and which are not over."""
        chosen: set[str] = set()
        is_choosing, still_open = False, []
        for id in requests:
            if (key := earlier(self._store, SHUTDOWN, id)) is None:
                continue
            progress = orders.progress(self._store, key)
            given = progress[1] if progress else []
            held = {order.worker.incarnation for order in given if order.state is not OrderState.WITHDRAWN}
            chosen |= held
            is_choosing |= progress is None
            if progress is None or held & present:
                still_open.append(id)
        return frozenset(chosen), is_choosing, tuple(still_open)


def _served_by(workers: Sequence[Surveyed]) -> Serves:
    return Serves(
        frozenset(name for it in workers for name in it.task_lists),
        frozenset(name for it in workers for name in it.decider_lists),
        any(it.runs_rq_jobs for it in workers),
        has_only_devices=all(it.has_devices for it in workers),
        builds=frozenset(it.build for it in workers),
    )


def _member(worker: Surveyed, chosen: frozenset[str]) -> Member:
    state: MemberState = "serving"
    if worker.incarnation in chosen:
        state = "retiring"
    elif worker.is_under_notice:
        state = "noticed"
    elif worker.has_order or worker.is_draining:
        state = "draining"
    elif worker.is_quiet:
        state = "quiet"
    elif worker.is_silent:
        state = "silent"
    elif worker.is_restarting:
        state = "restarting"
    return Member(
        incarnation=worker.incarnation,
        name=worker.name,
        state=state,
        slots=worker.slots,
        joined=worker.joined / 1000,
        running=worker.running,
        finished=worker.finished,
        seconds_worked=worker.seconds_worked,
        has_order=worker.has_order,
        sessions=worker.sessions,
    )
