"""Which children a worker has."""

import math
from collections.abc import Iterator
from functools import partial

from clockout._store.vocabulary import SUSPECTS_POLLER, SUSPECTS_POLLERS
from clockout_worker.child import serve_decisions
from clockout_worker.child.serve_periodic import serve_periodic
from clockout_worker.child.serve_tasks import serve_tasks
from clockout_worker.process.shared_status import SharedStatus
from clockout_worker.settings import Settings
from clockout_worker.supervisor.child_process import ChildProcess, Serves

_DECIDERS = 4


def plan_children(settings: Settings) -> Iterator[ChildProcess]:
    """Every child that these settings may call for."""
    identity, tasks = settings.identity, serve_tasks
    if settings.rq:  # Only then is RQ's own code imported.
        from clockout_worker.rq.job_work import RqJobRunner
        from clockout_worker.rq.serve_chores import serve_chores

        tasks = partial(serve_tasks, make_rq_runner=RqJobRunner)
        yield ChildProcess("rq", Serves.RQ_CHORES, serve_chores, SharedStatus(1), resident=True)
    for number in range(identity.processes):
        yield ChildProcess(str(number), Serves.TASKS, tasks, SharedStatus(identity.concurrency), resident=True)
    if identity.processes and identity.concurrency > 1:
        for number in range(1, SUSPECTS_POLLERS + 1):
            status = SharedStatus(math.ceil(identity.concurrency / SUSPECTS_POLLERS))
            yield ChildProcess(f"{SUSPECTS_POLLER}{number}", Serves.TASKS, tasks, status, for_suspects=True)
    if settings.runs_periodic:
        status = SharedStatus(len(settings.registry.periodic))
        yield ChildProcess("periodic", Serves.PERIODIC, serve_periodic, status, resident=True)
    if identity.decider_lists:
        for number in range(1, _DECIDERS + 1):
            yield ChildProcess(f"decider{number}", Serves.DECISIONS, serve_decisions.serve_decisions, SharedStatus(1))
