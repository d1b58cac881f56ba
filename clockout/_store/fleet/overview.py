"""Reading the fleet: its workers, what they run, and the task lists."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from clockout._store import states
from clockout._store.keys import OWN_LIST, K
from clockout._store.redis.connection import Command, Link, fields

_JOB_ID = re.compile(rb"[A-Za-z0-9_-]+")


@dataclass
class RunningTask:
    id: str | None
    name: str
    seconds: float
    details: Any = None


@dataclass
class WorkerView:
    name: str
    host: str
    pid: int
    state: Literal["idle", "busy", "quiet", "draining"]
    running: int
    slots: int
    task_lists: list[str]
    decider_lists: list[str]
    labels: dict[str, str]
    completed: int
    failed: int
    uptime: float
    incarnation: str
    rq_jobs: bool
    tasks: list[RunningTask] = field(default_factory=list)


@dataclass
class ListView:
    name: str
    queued: int
    oldest_wait: float | None
    running: int
    scheduled: int
    failed: int
    workers: int


def clock(link: Link) -> float:
    """Redis's time, by which every age is measured."""
    seconds, micros = link.call("TIME")
    return int(seconds) + int(micros) / 1e6


def workers(link: Link, only: Sequence[str] | None = None) -> list[WorkerView]:
    """The workers that hold a lease, or those incarnations of them, by name."""
    now = clock(link)
    if only is None:
        only = [id.decode() for id in link.call("ZRANGEBYSCORE", K.leases, int(now * 1000), "+inf")]
    queries: list[Command] = [("EXISTS", K.suspended)]
    for id in only:
        queries += [("HGETALL", K.worker + id), ("HGETALL", K.claims + id)]
    suspended, *replies = link.batch(queries)
    records = [
        (id, fields(worker), fields(claims))
        for id, worker, claims in zip(only, replies[::2], replies[1::2], strict=True)
        if worker and b"guest" not in worker[::2]
    ]
    counters = link.batch(
        [
            ("HMGET", K.rq_worker + worker["name"], "successful_job_count", "failed_job_count")
            for _, worker, _ in records
        ]
    )
    views = []
    for (id, worker, claims), (completed, failed) in zip(records, counters, strict=True):
        tasks = [RunningTask(claim.partition(":")[0], "", 0) for claim, on in claims.items() if on != OWN_LIST + id]
        beat = (int(worker["until"]) - int(worker["lease"])) / 1000
        periodic = json.loads(worker.get("periodic", "{}"))
        tasks += [RunningTask(None, name, seconds + now - beat) for name, seconds in periodic.items()]
        view = WorkerView(
            name=worker["name"],
            host=worker["host"],
            pid=int(worker["pid"]),
            state="busy" if tasks else "idle",
            running=len(tasks),
            slots=int(worker["processes"]) * int(worker["concurrency"]),
            task_lists=_split(worker["lists"]),
            decider_lists=_split(worker["decider_lists"]),
            labels=json.loads(worker["labels"]),
            completed=int(completed or 0),
            failed=int(failed or 0),
            uptime=now - int(worker["joined"]) / 1000,
            incarnation=id,
            rq_jobs="rq_jobs" in worker,
            tasks=tasks,
        )
        if "order" in worker or "draining" in worker:
            view.state = "draining"
        elif "quiet" in worker or suspended:
            view.state = "quiet"
        views.append(view)
    return sorted(views, key=lambda view: view.name)


def describe_tasks(link: Link, views: Sequence[WorkerView]) -> None:
    """Fill in the name, age and progress of these workers' tasks, and put the oldest first."""
    tasks = {task.id: task for view in views for task in view.tasks if task.id}
    found = states.read_tasks(link, list(tasks))
    now = clock(link)
    for state in found:
        task = tasks[state.id]
        task.name, task.seconds, task.details = state.name, max(now - (state.since or now), 0), state.details
    for view in views:
        view.tasks.sort(key=lambda task: -task.seconds)


def list_names(link: Link) -> list[str]:
    return sorted(key.decode(errors="replace").removeprefix(K.queue) for key in link.call("SMEMBERS", K.queues))


def task_lists(link: Link, fleet: Sequence[WorkerView]) -> list[ListView]:
    now, names = clock(link), list_names(link)
    queries: list[Command] = []
    for name in names:
        queries += [
            ("LLEN", K.queue + name),
            ("LLEN", K.isolated + name),
            ("LINDEX", K.queue + name, 0),
            ("ZCARD", K.started + name),
            ("ZCARD", K.scheduled + name),
            ("ZCOUNT", K.failed + name, int(now), "+inf"),
        ]
    replies = link.batch(queries)
    heads = {state.id: state.since for state in _read_listed(link, replies[2::6])}
    views = []
    for at, name in enumerate(names):
        queued, isolated, head, running, scheduled, failed = replies[6 * at : 6 * at + 6]
        since = heads.get(head.decode(errors="replace")) if head else None
        serving = sum(name in view.task_lists and view.state in ("idle", "busy") for view in fleet)
        wait = None if since is None else max(now - since, 0)
        views.append(ListView(name, queued + isolated, wait, running, scheduled, failed, serving))
    return views


def decider_backlogs(link: Link) -> dict[str, int]:
    names = sorted(name.decode() for name in link.call("SMEMBERS", K.decider_lists))
    return dict(zip(names, link.batch([("LLEN", K.decisions + name) for name in names]), strict=True))


def activity_lists(link: Link) -> set[str]:
    """The task lists of the activities that workers have published."""
    return {json.loads(it)["options"].get("task_list", "default") for it in link.call("HVALS", K.types + "activity")}


def stock_workers(link: Link) -> dict[str, list[str]]:
    """RQ's own workers, and the lists of each."""
    keys = link.call("SMEMBERS", K.rq_workers)
    found = zip(keys, link.batch([("HMGET", key, "clockout", "queues") for key in keys]), strict=True)
    return {
        key.decode().removeprefix(K.rq_worker): _split(lists.decode())
        for key, (ours, lists) in found
        if lists and not ours
    }


def tasks(link: Link, lists: Sequence[str], *, failed: bool, limit: int) -> list[states.State]:
    """The newest failed tasks; or the running ones, then those next in line, then those scheduled for later."""
    last = limit - 1
    queries: list[Command]
    if failed:
        queries = [("ZREVRANGE", K.failed + name, 0, last) for name in lists]
    else:
        places = [("ZRANGE", K.started), ("LRANGE", K.isolated), ("LRANGE", K.queue), ("ZRANGE", K.scheduled)]
        queries = [(verb, place + name, 0, last) for verb, place in places for name in lists]
    entries = [entry.partition(b":")[0] for reply in link.batch(queries) for entry in reply]
    found = [state for state in _read_listed(link, entries) if state.is_open != failed]
    return (sorted(found, key=lambda state: -(state.ended or 0)) if failed else found)[:limit]


def _read_listed(link: Link, entries: Sequence[bytes | None]) -> list[states.State]:
    """The tasks among a list's entries, which may hold repeats and rubbish."""
    ids = [entry.decode() for entry in dict.fromkeys(entries) if entry and _JOB_ID.fullmatch(entry)]
    kinds = link.batch([("TYPE", K.job + id) for id in ids])
    return states.read_tasks(link, [id for id, kind in zip(ids, kinds, strict=True) if kind == b"hash"])


def _split(joined: str) -> list[str]:
    return joined.split(",") if joined else []
