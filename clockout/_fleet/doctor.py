"""The checks of `starter doctor`: what is wrong with Redis or the fleet, and what to do about it."""

import math
from collections.abc import Iterator, Sequence

from clockout._core.errors import BlobStoreUnavailable
from clockout._core.models import Finding, TaskListInfo, WorkerInfo
from clockout._core.text import counted, span
from clockout._fleet import name_clashes, outboxes, overview
from clockout._fleet.autoscale import leadership
from clockout._redis import server_check
from clockout._redis.keys import BUILT_IN_LISTS
from clockout._redis.store import Store
from clockout._redis.vocabulary import UPSETS
from clockout._runs.listing import decider_backlogs, waiting_for_code
from clockout._tasks import listing, parked
from clockout._tasks.flow import blocked_reasons
from clockout._tasks.flow import lists as flow_lists
from clockout._vault import large
from clockout._vault.blob_store import blob_store_of

_MOST_SHOWN = 20
_LONG_RETRY_AFTER = 300
_LONG_WAIT = 60
_ARE_QUIET = "Its workers are quiet: `starter resume`, or `rq resume`."


def examine(store: Store, fleet: Sequence[WorkerInfo]) -> list[Finding]:
    lists = overview.task_lists(store, fleet)
    return [
        *server_check.inspect(store),
        *_or_ok("lists", "every list with a backlog has a worker", _unserved(store, fleet, lists)),
        *_or_ok("waits", "no list that has a worker is over a minute behind", _behind(lists)),
        *_or_ok("parked", "no task is parked", _parked(store)),
        *_or_ok("flow", "no list is paused, and no task is blocked", _flow(store, lists)),
        _upsets(store),
        _deaths(store),
        *_or_ok("apps", "no two apps have a function of one name", name_clashes.shared_names(store)),
        *_or_ok("runs", "no run is stuck", _stuck(store)),
        *_blob_store(store),
        *outboxes.findings(store),
        *(Finding("problem", "autoscale", *trouble) for trouble in _autoscalers(store)),
    ]


def _blob_store(store: Store) -> Iterator[Finding]:
    if blobs := blob_store_of(store.values, is_patient=False):
        try:
            blobs.check(is_unused=large.has_no_values(store, blobs))
        except BlobStoreUnavailable as error:
            yield Finding("problem", "blobs", str(error), "Work that has large values waits until it can be used.")
        else:
            yield Finding("ok", "blobs", f"the blob store {blobs.url} answers")


def _or_ok(check: str, fine: str, found: Iterator[Finding | tuple[str, str]]) -> list[Finding]:
    """A pair is a problem: what was found, and the advice."""
    findings = [it if isinstance(it, Finding) else Finding("problem", check, *it) for it in found]
    return findings or [Finding("ok", check, fine)]


def _unserved(store: Store, fleet: Sequence[WorkerInfo], lists: Sequence[TaskListInfo]) -> Iterator[tuple[str, str]]:
    with_jobs = {name for served in overview.stock_workers(store).values() for name in served}
    with_jobs |= {name for it in fleet if it.rq_jobs and it.state in ("idle", "busy") for name in it.task_lists}
    for view, jobs in zip(lists, overview.waiting_jobs(store, [it.name for it in lists]), strict=True):
        quiet = any(view.name in worker.task_lists and worker.state == "quiet" for worker in fleet)
        if (tasks := view.queued + view.blocked - jobs) > 0 and not (view.workers or view.paused):
            advice = _ARE_QUIET if quiet else "Start a worker that serves it."
            yield f"task list {view.name} has {counted(tasks, 'task')} and no worker", advice
        if jobs and not (view.paused or view.name in with_jobs):
            advice = _ARE_QUIET if quiet else "Start a worker that serves it, with --rq-jobs."
            yield f"task list {view.name} has {counted(jobs, 'plain RQ job')} and no worker for them", advice
    served = {name for worker in fleet if worker.state in ("idle", "busy") for name in worker.decider_lists}
    for name, waiting in decider_backlogs(store).items():
        if waiting and name not in served and name not in BUILT_IN_LISTS:
            found = f"decider list {name} has {counted(waiting, 'decision')} and no worker"
            quiet = any(name in worker.decider_lists and worker.state == "quiet" for worker in fleet)
            yield found, _ARE_QUIET if quiet else "Start a worker whose app has those workflows, without --no-decider."


def _behind(lists: Sequence[TaskListInfo]) -> Iterator[Finding]:
    """A wait for a limit, a rate or a delay is no part of `oldest_wait`. A list with no worker is `_unserved`."""
    late = [it for it in overview.furthest_behind(lists) if it.workers and (it.oldest_wait or 0) > _LONG_WAIT]
    for it in late[:_MOST_SHOWN]:
        has = f"{counted(it.queued, 'task')} queued for {counted(it.workers, 'worker')}"
        found = f"task list {it.name} is {span(it.oldest_wait or 0)} behind, with {has}"
        advice = "Start more workers on it, or give them more slots. `starter workers` shows what fills theirs."
        yield Finding("warning", "waits", found, advice)


def _parked(store: Store) -> Iterator[tuple[str, str]]:
    groups = sorted(parked.groups(store, listing.list_names(store)), key=lambda group: -group.size)
    advice = "Start a worker on that list whose code can run them, and they go on; or cancel them."
    for group in groups[:_MOST_SHOWN]:
        yield f"task list {group.task_list} has {counted(group.size, 'task')} {parked.reason(store, group)}", advice
    if others := sum(group.size for group in groups[_MOST_SHOWN:]):
        yield f"{counted(others, 'more task')} cannot be run either", "`starter tasks` says why."


def _flow(store: Store, lists: Sequence[TaskListInfo]) -> Iterator[Finding]:
    """A limit or a rate that blocks tasks is doing its job."""
    for it in lists:
        if it.paused:
            found = f"task list {it.name} is paused, with {counted(it.queued + it.blocked, 'task')} waiting"
            yield Finding("warning", "flow", found, "`starter lists resume` lets it go on.")
        if it.blocked:
            found = f"task list {it.name} has blocked tasks: {'; '.join(it.blocked_because)}"
            if blocked_reasons.of_list(store, it.name).held_for > _LONG_RETRY_AFTER:
                advice = "If that RetryAfter is a mistake, `starter lists resume --lift-retry-after` ends it."
                yield Finding("warning", "flow", found, advice)
            else:
                yield Finding("ok", "flow", found)
        if it.paused and (others := flow_lists.stock_workers(store, it.name)):
            found = f"the pause of task list {it.name} is ignored by {', '.join(others[:_MOST_SHOWN])}"
            yield Finding("problem", "flow", found, "RQ's own workers do that. Quiet or stop them.")


def _autoscalers(store: Store) -> Iterator[tuple[str, str]]:
    for filters, trouble in leadership.troubles(store).items():
        whose = "the autoscaler" if filters == "{}" else f"the autoscaler for {filters}"
        yield f"{whose} cannot get workers: {trouble}", "See its log and theirs. After a deploy, roll back."


def _upsets(store: Store) -> Finding:
    if not (found := overview.last_upset(store)):
        return Finding("ok", "lost writes", "no worker has seen a sign of any in the last hour")
    kind, ago, gap = found
    advice = (
        "After a failover to a replica that was keeping up, all that a caller was told is stored is still there, and a "
        "few tasks may run twice. After a restore, work that came since the snapshot is gone, and must be sent again."
    )
    how_far = f"; it went back by about {span(math.ceil(gap))}" if gap else ""
    return Finding("warning", "lost writes", f"{UPSETS[kind]} ({span(ago)} ago){how_far}", advice)


def _deaths(store: Store) -> Finding:
    deaths = overview.recent_deaths(store)
    if not deaths:
        return Finding("ok", "workers", "no worker has died in the last hour")
    latest = "; ".join(
        f"{death.name} on {death.host}, {span(ago)} ago, with {counted(death.tasks, 'task')}"
        for death, ago in deaths[:3]
    )
    found = f"{counted(len(deaths), 'worker')} died or lost Redis in the last hour: {latest}"
    return Finding("warning", "workers", found, "Their tasks run again. Look at their logs, and for kills for memory.")


def _stuck(store: Store) -> Iterator[tuple[str, str]]:
    for run, waits_for_room in waiting_for_code(store, _MOST_SHOWN):
        remedy = "Make room in Redis" if waits_for_room else "Start a worker that can run it"
        advice = f"{remedy}, and it goes on; or use `starter reset` or `starter cancel` on {run.id}."
        yield f"run {run.id} of {run.name} is {run.note}", advice
