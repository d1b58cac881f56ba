"""What a worker says as it starts: what it serves, and behaviour that would otherwise surprise somebody later."""

import logging
from collections.abc import Iterable, Iterator

from clockout._core.models import Finding
from clockout._core.text import counted
from clockout._store.store import Store
from clockout_worker.settings import Settings

log = logging.getLogger("clockout.worker")


def say_ready(settings: Settings, store: Store, findings: Iterable[Finding]) -> None:
    identity = settings.identity
    serves = [*identity.task_lists, *(f"{name} (decisions)" for name in identity.decider_lists)]
    slots = counted(identity.processes * identity.concurrency, "slot")
    log.info("ready on %s with %s, serving %s", store.redis.shown, slots, ", ".join(serves) or "only the upkeep")
    for caution in _cautions(settings):
        log.info("%s", caution)
    for finding in findings:
        if finding.level != "ok":
            log.warning("%s. %s", finding.found, finding.advice)


def _cautions(settings: Settings) -> Iterator[str]:
    lists = settings.identity.task_lists
    if len(lists) > 1 and not settings.has_named_lists and settings.dequeue_strategy == "default":
        yield (
            f"no task list was named, so their priority is the order of their definition: {lists[1]} waits while "
            f"{lists[0]} has work. Name them in the order that you want, or pass --dequeue-strategy round_robin"
        )
    if settings.rq and lists:
        yield (
            "if this worker dies, only a Clockout worker can recover its jobs, and `rq worker` never will. "
            "In a canary or a rollback, keep a `worker --decider-only` running"
        )
