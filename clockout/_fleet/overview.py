"""Reading the fleet: its workers, what they run, and the task lists."""

import dataclasses
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Literal, NamedTuple

from clockout._core.models import RunningTask, TaskInfo, TaskListInfo, WorkerInfo
from clockout._core.text import counted
from clockout._fleet.heartbeat import Death
from clockout._redis import clocks
from clockout._redis.connections import Command, as_dict
from clockout._redis.fields import Fleet, Job, RqWorker, Upset, Worker
from clockout._redis.keys import OWN_LIST
from clockout._redis.store import Store
from clockout._redis.vocabulary import DEATHS_KEPT
from clockout._tasks import by_list, holdings, listing, parked
from clockout._tasks.flow import blocked_reasons

_CLAIMS_IN_A_READ = 1000
_REASONS_SHOWN = 3


def workers(store: Store, only: Sequence[str] | None = None) -> list[WorkerInfo]:
    """The workers that hold a lease, or those incarnations of them, by name. Their tasks have only ids so far."""
    keys, now = store.keys, clocks.read(store).steady
    if only is None:
        only = [id.decode() for id in store.call("ZRANGEBYSCORE", keys.leases, int(now * 1000), "+inf")]
    records = dict(zip(only, map(as_dict, store.batch([("HGETALL", keys.worker + id) for id in only])), strict=True))
    records = {id: record for id, record in records.items() if record and Worker.is_guest not in record}
    is_suspended = store.call("EXISTS", keys.suspended)
    counters = store.batch(
        [("HMGET", keys.rq_worker + it[Worker.name], RqWorker.succeeded, RqWorker.failed) for it in records.values()]
    )
    batches = dict(zip(records, store.batch([("HVALS", keys.batches + id) for id in records]), strict=True))
    weights = dict(zip(records, store.batch([("HVALS", keys.weights + id) for id in records]), strict=True))
    found = []
    for (id, record), held, (completed, failed) in zip(records.items(), _claims(store, records), counters, strict=True):
        ids = [claim.partition(":")[0] for claim, on in held.items() if on != OWN_LIST + id]
        tasks = [*(RunningTask(task, "", 0) for task in ids), *_periodic_runs(record, now)]
        calls = max(len(ids) - sum(map(int, batches[id])), min(len(batches[id]), len(ids)))
        found.append(
            WorkerInfo(
                name=record[Worker.name],
                host=record[Worker.host],
                pid=int(record[Worker.pid]),
                state=_state(record, is_suspended, is_busy=bool(tasks) or Worker.sessions in record),
                running=calls + len(tasks) - len(ids),
                slots=int(record[Worker.processes]) * int(record[Worker.concurrency]),
                task_lists=_split(record[Worker.task_lists]),
                decider_lists=_split(record[Worker.decider_lists]),
                labels=json.loads(record[Worker.labels]),
                completed=int(completed or 0) + int(record.get(Worker.completed, 0)),
                failed=int(failed or 0) + int(record.get(Worker.failed, 0)),
                uptime=now - int(record[Worker.joined]) / 1000,
                incarnation=id,
                rq_jobs=Worker.runs_rq_jobs in record,
                tasks=tasks,
                build=record.get(Worker.build_id) or None,
                slots_filled=calls + sum(map(int, weights[id])),
                sessions=int(record.get(Worker.sessions, 0)),
                restarting=Worker.is_restarting in record,
                devices=_split(record.get(Worker.devices, "")),
                notice_left=max(int(ends) / 1000 - now, 0) if (ends := record.get(Worker.notice_ends)) else None,
            )
        )
    return sorted(found, key=lambda worker: worker.name)


class Load(NamedTuple):
    """What only Redis knows of a worker, or knows before the worker's supervisor does."""

    # The slots that its heavy tasks fill, beyond one each.
    extra_slots: int
    sessions: int
    is_under_notice: bool


def load_of(store: Store, incarnation: str) -> Load:
    facts = ("HMGET", store.keys.worker + incarnation, Worker.sessions, Worker.notice_ends)
    weights, (sessions, notice_ends) = store.batch([("HVALS", store.keys.weights + incarnation), facts])
    return Load(sum(map(int, weights)), int(sessions or 0), bool(notice_ends))


def _claims(store: Store, incarnations: Iterable[str]) -> Iterator[dict[str, str]]:
    """The task list of each claim, for each worker. Most have so few that their first page is all."""
    ids = list(incarnations)
    first_pages = store.batch([("HSCAN", store.keys.claims + id, 0, "COUNT", _CLAIMS_IN_A_READ) for id in ids])
    for id, (cursor, flat) in zip(ids, first_pages, strict=True):
        yield as_dict(flat if cursor == b"0" else list(chain(*holdings.claims_of(store, id).items())))


def _periodic_runs(record: Mapping[str, str], now: float) -> list[RunningTask]:
    last_beat = (int(record[Worker.lease_end]) - int(record[Worker.lease])) / 1000
    running = json.loads(record.get(Worker.periodic, "{}"))
    return [RunningTask(None, name, seconds + now - last_beat) for name, seconds in running.items()]


def _state(
    record: Mapping[str, str], is_suspended: bool, *, is_busy: bool
) -> Literal["idle", "busy", "quiet", "draining"]:
    if Worker.order in record or Worker.is_draining in record:
        return "draining"
    if Worker.is_quiet in record or is_suspended:
        return "quiet"
    return "busy" if is_busy else "idle"


def with_tasks_described(store: Store, fleet: Sequence[WorkerInfo]) -> list[WorkerInfo]:
    """Fill in the name, age and progress of these workers' tasks, and put the oldest first."""
    found = listing.read_tasks(store, [task.id for worker in fleet for task in worker.tasks if task.id])
    now = store.clock()
    described = {it.id: RunningTask(it.id, it.name, _age(it, now) or 0, it.details) for it in found}

    def describe(tasks: Iterable[RunningTask]) -> list[RunningTask]:
        return sorted((described.get(task.id or "", task) for task in tasks), key=lambda task: -task.seconds)

    return [dataclasses.replace(worker, tasks=describe(worker.tasks)) for worker in fleet]


def task_lists(store: Store, fleet: Sequence[WorkerInfo], only: Sequence[str] | None = None) -> list[TaskListInfo]:
    now, names = store.clock(), listing.list_names(store) if only is None else only
    asked = [_reads_of_list(store, name, now) for name in names]
    replies = iter(store.batch([read for reads in asked for group in reads.values() for read in group]))
    rows = [{what: [next(replies) for _ in group] for what, group in reads.items()} for reads in asked]
    heads = listing.read_listed(store, [head for row in rows for head in row["heads"]])
    waits = {task.id.encode(): _age(task, now) for task in heads if task.status == "queued"}
    polling = Counter(name for worker in fleet if worker.state in ("idle", "busy") for name in worker.task_lists)
    off_the_list, reasons = _parked(store, names)
    found = []
    for name, row in zip(names, rows, strict=True):
        is_paused, has_lanes = any(row["paused"]), any(row["lanes"])
        # The count of stale ids may be too high, and must not hide a live task.
        plain = max(sum(row["listed"]) - sum(row["stale"]), sum(head in waits for head in row["heads"]))
        flow = blocked_reasons.of_list(store, name) if has_lanes else blocked_reasons.ListFlow()
        oldest = [*map(waits.get, row["heads"]), flow.waiting_since and max(now - flow.waiting_since, 0)]
        found.append(
            TaskListInfo(
                name=name,
                queued=plain + flow.queued,
                oldest_wait=max((it for it in oldest if it is not None), default=None),
                running=sum(row["running"]),
                scheduled=sum(row["scheduled"]),
                failed=sum(row["failed"]),
                workers=polling[name],
                parked=off_the_list[name],
                parked_because=reasons[name],
                blocked=flow.blocked,
                blocked_because=list(flow.reasons),
                startable=0 if is_paused else plain + flow.startable,
                paused=is_paused,
                batched=0 if is_paused else flow.batched,
                extra_slots=0 if is_paused else flow.extra_slots,
            )
        )
    return found


def _reads_of_list(store: Store, name: str, now: float) -> dict[str, list[Command]]:
    """By what they find. Most are pairs, for the list's tasks and for its plain RQ jobs."""
    keys = store.keys
    return {
        "heads": [("LINDEX", kind + name, 0) for kind in (keys.task_list, keys.rq_queue)],
        "listed": [("LLEN", kind + name) for kind in (keys.task_list, keys.rq_queue, keys.suspects)],
        "stale": [("SCARD", keys.stale + name)],
        "running": [("HLEN", keys.running + name), ("ZCARD", keys.rq_started + name)],
        "scheduled": [("ZCARD", place.key) for place in by_list.delayed_places(store, name)],
        "failed": [("ZCOUNT", key, int(now), "+inf") for key in (f"{keys.kept}failed {name}", keys.rq_failed + name)],
        "lanes": [("EXISTS", keys.flow + name, keys.behind + name)],
        "paused": [("EXISTS", keys.paused + name)],
    }


def furthest_behind(lists: Iterable[TaskListInfo]) -> list[TaskListInfo]:
    """Those that have a task waiting for a slot, the longest wait first. A paused list is not behind, but held."""
    return sorted((it for it in lists if it.oldest_wait and not it.paused), key=lambda it: -(it.oldest_wait or 0))


def waiting_jobs(store: Store, names: Sequence[str]) -> list[int]:
    """How many plain RQ jobs are among the `queued` of each of these lists."""
    return store.batch([("LLEN", store.keys.rq_queue + name) for name in names])


def headed_by_rq_job(store: Store, lists: Sequence[str]) -> str | None:
    """The first of these lists whose next job was enqueued with plain RQ, and which no other worker serves."""
    for name in lists:
        if (head := store.call("LINDEX", store.keys.rq_queue + name, 0)) and b":" not in head:
            # Format 1 marked its own tasks so. A heartbeat converts them.
            is_ours, origin = store.call("HMGET", store.keys.job.encode() + head, "clockout", Job.list)
            if origin and not is_ours and not store.call("EXISTS", store.keys.rq_workers_of + name):
                return name
    return None


def lists_with_due_jobs(store: Store, names: Sequence[str]) -> list[str]:
    """Those of these lists that have a scheduled RQ job which is due."""
    now = int(store.clock()) if names else 0
    counts = store.batch([("ZCOUNT", store.keys.rq_scheduled + name, 0, now) for name in names])
    return [name for name, count in zip(names, counts, strict=True) if count]


def _parked(store: Store, names: Sequence[str]) -> tuple[Counter[str], dict[str, list[str]]]:
    """For each list, how many tasks are parked, and the commonest reasons."""
    counts: Counter[str] = Counter()
    shown: Counter[str] = Counter()
    reasons: dict[str, list[str]] = {name: [] for name in names}
    for group in sorted(parked.groups(store, names), key=lambda group: -group.size):
        counts[group.task_list] += group.size
        if len(reasons[group.task_list]) < _REASONS_SHOWN:
            reasons[group.task_list].append(f"{counted(group.size, 'task')} {parked.reason(store, group)}")
            shown[group.task_list] += group.size
    for name in names:
        if others := counts[name] - shown[name]:
            reasons[name].append(f"{counted(others, 'task')} for other reasons")
    return counts, reasons


def recent_deaths(store: Store) -> list[tuple[Death, float]]:
    """The workers that died in the last hour, each with the seconds since it was recovered. The latest is first."""
    now = store.clock()
    flat = store.call("ZREVRANGEBYSCORE", store.keys.deaths, "+inf", int(1000 * (now - DEATHS_KEPT)), "WITHSCORES")
    return [
        (Death(*json.loads(death)[:3]), max(now - float(at) / 1000, 0))
        for death, at in zip(flat[::2], flat[1::2], strict=True)
    ]


def last_upset(store: Store) -> tuple[Upset, float, float] | None:
    """The latest sign in the last hour that Redis lost writes; the seconds since; and the seconds lost, if known."""
    kind, time, gap = store.call("HMGET", store.keys.fleet, Fleet.upset_kind, Fleet.upset, Fleet.upset_gap)
    ago = clocks.read(store).steady - int(time or 0) / 1000
    return (Upset(kind.decode()), max(ago, 0), int(gap or 0) / 1000) if ago < DEATHS_KEPT else None


def has_unheard_endings(store: Store) -> bool:
    return bool(store.call("EXISTS", store.keys.unheard))


def stuck_runs(store: Store) -> int:
    """How many runs' last decisions failed or found no code."""
    return int(store.call("ZCARD", store.keys.stuck))


def stock_workers(store: Store) -> dict[str, list[str]]:
    """RQ's own workers, and the lists of each."""
    keys = store.call("SMEMBERS", store.keys.rq_workers)
    records = store.batch([("HMGET", key, RqWorker.incarnation, RqWorker.queues) for key in keys])
    return {
        key.decode().removeprefix(store.keys.rq_worker): _split(lists.decode())
        for key, (incarnation, lists) in zip(keys, records, strict=True)
        if lists and not incarnation
    }


def autoscaled_pools(store: Store) -> list[str]:
    """The filters of each autoscaler that is acting, as JSON."""
    now = int(1000 * clocks.read(store).steady)
    return [it.decode() for it in store.call("ZRANGEBYSCORE", store.keys.pools, now, "+inf")]


def _age(task: TaskInfo, now: float) -> float | None:
    return max(now - task.since.timestamp(), 0) if task.since else None


def _split(joined: str) -> list[str]:
    return joined.split(",") if joined else []
