"""What keeps a worker from joining: too few descriptors, RQ's jobs that it cannot run, or a schedule's name in use."""

import contextlib
import os
import resource
from collections.abc import Iterable

from clockout._core.errors import DESCRIPTORS, Refused, Shortage
from clockout._fleet import overview
from clockout._fleet.schedules.putting import refuse_taken_names
from clockout._redis.store import Store
from clockout_worker.settings import Settings
from clockout_worker.supervisor.child_process import ChildProcess

_FOR_EACH_CHILD = 2
# Connections to Redis, and the pipes of a fork.
_FOR_ITSELF = 10
_HEADROOM = 256


def reserve_descriptors(children: Iterable[ChildProcess]) -> None:
    """A soft limit that is too low is raised, as far as the hard one allows."""
    try:
        needed = len(os.listdir("/dev/fd")) + _FOR_EACH_CHILD * sum(it.resident for it in children) + _FOR_ITSELF
    except FileNotFoundError:
        return
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= needed:
        return
    if hard != resource.RLIM_INFINITY and hard < needed:
        raise Shortage(
            f"this worker needs {needed} file descriptors, but may open only {hard}. {DESCRIPTORS}, or run fewer "
            "--processes"
        )
    wanted = needed + _HEADROOM if hard == resource.RLIM_INFINITY else min(needed + _HEADROOM, hard)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def check_fleet(settings: Settings, store: Store) -> None:
    if settings.rq and store.is_on_cluster():
        raise Refused(
            "--rq-jobs cannot work on a Redis Cluster: RQ's own code, which enqueues and settles such jobs, does "
            "not follow a hash slot that moves. Keep them on one server, or make them activities"
        )
    if not settings.rq and (name := overview.headed_by_rq_job(store, settings.identity.task_lists)):
        raise Refused(
            f"the next job on task list {name} was enqueued with plain RQ. Start the worker with --rq-jobs to run "
            "such jobs; that lets whoever can write to Redis run any code here"
        )
    refuse_taken_names(store, settings.registry.schedules)
