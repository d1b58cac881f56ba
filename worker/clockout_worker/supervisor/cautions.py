"""What a worker says as it starts, about behaviour that would otherwise surprise somebody later."""

from collections.abc import Iterator

from clockout_worker.settings import Settings


def cautions(settings: Settings) -> Iterator[str]:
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
