"""Reading the fleet: its workers, what they run, and the task lists."""

import dataclasses
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Literal

from clockout._core.models import RunningTask, TaskInfo, TaskListInfo, WorkerInfo
from clockout._core.text import counted
from clockout._fleet.heartbeat import Death
from clockout._redis import clocks
from clockout._redis.connections import Command, as_dict
from clockout._redis.fields import Fleet, RqWorker, Upset, Worker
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
    keys, now, names = store.keys, store.clock(), listing.list_names(store) if only is None else only

    def queries(name: str) -> list[Command]:
        return [
            ("LINDEX", keys.task_list + name, 0),
            ("LINDEX", keys.rq_queue + name, 0),
            *(("LLEN", kind + name) for kind in (keys.task_list, keys.rq_queue, keys.suspects)),
            ("SCARD", keys.stale + name),
            ("HLEN", keys.running + name),
            ("ZCARD", keys.rq_started + name),
            *(("ZCARD", place.key) for place in by_list.delayed_places(store, name)),
            *(("ZCOUNT", key, int(now), "+inf") for key in (f"{keys.kept}failed {name}", keys.rq_failed + name)),
            ("EXISTS", keys.flow + name, keys.behind + name),
            ("EXISTS", keys.paused + name),
        ]

    replies = iter(store.batch([query for name in names for query in queries(name)]))
    rows = [[next(replies) for _ in queries(name)] for name in names]
    heads = listing.read_listed(store, [head for row in rows for head in row[:2]])
    waits = {task.id.encode(): _age(task, now) for task in heads if task.status == "queued"}
    polling = Counter(name for worker in fleet if worker.state in ("idle", "busy") for name in worker.task_lists)
    off_the_list, reasons = _parked(store, names)
    found = []
    for name, row in zip(names, rows, strict=True):
        stale, has_lanes, is_paused = row[5], row[12], row[13]
        running, scheduled, failed = sum(row[6:8]), sum(row[8:10]), sum(row[10:12])
        # The count of stale ids may be too high, and must not hide a live task.
        plain = max(sum(row[2:5]) - stale, sum(head in waits for head in row[:2]))
        flow = blocked_reasons.of_list(store, name) if has_lanes else blocked_reasons.ListFlow()
        oldest = [*map(waits.get, row[:2]), flow.waiting_since and max(now - flow.waiting_since, 0)]
        found.append(
            TaskListInfo(
                name=name,
                queued=plain + flow.queued,
                oldest_wait=max((it for it in oldest if it is not None), default=None),
                running=running,
                scheduled=scheduled,
                failed=failed,
                workers=polling[name],
                parked=off_the_list[name],
                parked_because=reasons[name],
                blocked=flow.blocked,
                blocked_because=list(flow.reasons),
                startable=0 if is_paused else plain + flow.startable,
                paused=bool(is_paused),
                batched=0 if is_paused else flow.batched,
                extra_slots=0 if is_paused else flow.extra_slots,
            )
        )
    return found


def furthest_behind(lists: Iterable[TaskListInfo]) -> list[TaskListInfo]:
    """Those that have a task waiting for a slot, the longest wait first. A paused list is not behind, but held."""
    return sorted((it for it in lists if it.oldest_wait and not it.paused), key=lambda it: -(it.oldest_wait or 0))


def waiting_jobs(store: Store, names: Sequence[str]) -> list[int]:
    """How many plain RQ jobs are among the `queued` of each of these lists."""
    return store.batch([("LLEN", store.keys.rq_queue + name) for name in names])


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


def _age(task: TaskInfo, now: float) -> float | None:
    return max(now - task.since.timestamp(), 0) if task.since else None


def _split(joined: str) -> list[str]:
    return joined.split(",") if joined else []


def autoscaled_pools(store: Store) -> list[str]:
    """The filters of each autoscaler that is acting, as JSON."""
    now = int(1000 * clocks.read(store).steady)
    return [it.decode() for it in store.call("ZRANGEBYSCORE", store.keys.pools, now, "+inf")]
