"""The key schema. Scripts reach these as `K.name`; a name that ends in a colon takes a suffix.

docs/architecture.md says what each key holds, and for how long.
"""

import os
import re
from types import SimpleNamespace

from clockout._core.errors import InvalidInput

FORMAT = 1
SHUTDOWN_LIST = "graceful-shutdown"
OWN_LIST = "clockout.worker."  # Then an incarnation: the task list that only this worker's supervisor serves.

_RQ = os.environ.get("RQ_KEY_PREFIX", "rq") + ":"
_OURS = _RQ + "clockout:"

K = SimpleNamespace(
    # What we assume of RQ's layout. The fields of its hashes are in lua/lib/rq.lua.
    canceled=_RQ + "canceled:",
    execution=_RQ + "execution:",
    executions=_RQ + "executions:",
    failed=_RQ + "failed:",
    finished=_RQ + "finished:",
    job=_RQ + "job:",
    queue=_RQ + "queue:",
    queues=_RQ + "queues",
    results=_RQ + "results:",
    rq_channel=_RQ + "pubsub:",
    rq_worker=_RQ + "worker:",
    rq_workers=_RQ + "workers",
    rq_workers_of=_RQ + "workers:",
    scheduled=_RQ + "scheduled:",
    started=_RQ + "wip:",
    suspended=_RQ + "suspended",
    # The fleet.
    claims=_OURS + "claims:",
    deciding=_OURS + "deciding:",
    fleet=_OURS + "fleet",
    format=_OURS + "format",
    host=_OURS + "host:",
    leases=_OURS + "leases",
    lost=_OURS + "lost:",
    names=_OURS + "names",
    request=_OURS + "request:",
    types=_OURS + "types:",
    worker=_OURS + "worker:",
    # Tasks, runs and schedules.
    batch=_OURS + "batch:",
    decisions=_OURS + "decisions:",
    decider_lists=_OURS + "decider-lists",
    deploy=_OURS + "deploy:",
    history=_OURS + "history:",
    isolated=_OURS + "isolated:",
    once=_OURS + "once:",
    open=_OURS + "open:",
    run=_OURS + "run:",
    runs=_OURS + "runs:",
    schedule=_OURS + "schedule:",
    schedules=_OURS + "schedules",
    stuck=_OURS + "stuck",
    timers=_OURS + "timers",
    watcher=_OURS + "watcher:",
    # Bells: lists of at most one token, on which idle processes block.
    decision_bell=_OURS + "bell:decisions:",
    empty_bell=_OURS + "bell:empty:",
    task_bell=_OURS + "bell:tasks:",
    timer_bell=_OURS + "bell:timers",
    worker_bell=_OURS + "bell:worker:",
)


def check_prefix() -> None:
    """RQ's own rule, which also makes the prefix safe to write into a script."""
    if not re.fullmatch(r"[A-Za-z0-9_.:/{}-]+:", _RQ):
        raise InvalidInput(f"RQ_KEY_PREFIX may hold only letters, digits and _ . : / - {{ }}, not {_RQ[:-1]!r}")
