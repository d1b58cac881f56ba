"""The child that does RQ's chores under `--rq-jobs`. They unpickle jobs and run callbacks, so no supervisor may."""

import contextlib
import logging
import math
import time
from collections.abc import Iterator
from functools import partial

import redis

from clockout._core.errors import ClockoutError
from clockout._core.threads import spawn
from clockout._fleet import overview
from clockout._rq import jobs, upkeep
from clockout._tasks import listing
from clockout_worker.child import import_locks
from clockout_worker.child.child import Child
from clockout_worker.process.shared_status import Phase
from clockout_worker.settings import RqSettings

log = logging.getLogger("clockout.worker")

_CLEAN_EVERY = 30.0


def serve_chores(child: Child) -> None:
    identity, rq = child.settings.identity, child.settings.rq
    assert rq is not None
    import_locks.keep_unpatched()
    for name in identity.task_lists:
        spawn(f"watch-{name}", partial(_watch, child, name))
    queues = jobs.queues(child.store, identity.task_lists, rq.serializer, rq.job_class)
    cleaned = -math.inf
    while not child.stopping():
        cleans = time.monotonic() - cleaned > _CLEAN_EVERY
        for queue in queues:
            with _surviving(child, queue.name):
                upkeep.enqueue_due_jobs(queue)
                if cleans:
                    with rq.job_context():
                        upkeep.clean(queue, rq.exception_handlers)
        if not queues:
            _enqueue_on_every_list(child, rq)
        if cleans:
            cleaned = child.status.last_active = time.monotonic()
        child.enter(Phase.WAITING)
        child.pause(1.005 - time.time() % 1)  # RQ schedules in whole seconds.


def _enqueue_on_every_list(child: Child, rq: RqSettings) -> None:
    """A decider-only worker has no lists of its own, and may be all that is left of a fleet."""
    due = []
    with _surviving(child, "the lists"):
        store = child.store.retrying_for(0)
        due = overview.lists_with_due_jobs(store, listing.list_names(store))
    if due:
        queues = jobs.queues(child.store, due, rq.serializer, rq.job_class)
        for queue in queues:
            with _surviving(child, queue.name):
                upkeep.enqueue_due_jobs(queue)
        queues[0].connection.connection_pool.disconnect()


@contextlib.contextmanager
def _surviving(child: Child, subject: str) -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        log.debug("RQ's chores must wait: %s", child.store.redis.explain(error))
    except ClockoutError as error:
        log.debug("RQ's chores must wait: %s", error)
    except Exception:
        log.exception("RQ's chores failed on %s", subject)


def _watch(child: Child, name: str) -> None:
    while not child.stopping():
        with contextlib.suppress(ClockoutError):
            if upkeep.watch(child.store.retrying_for(0), name, child.settings.identity.incarnation):
                continue
        time.sleep(1)
