"""The Prometheus metrics of task lists, by which an outside scaler sees the work that waits."""

from collections.abc import Iterator, Sequence

from prometheus_client.core import GaugeMetricFamily, Metric

from clockout._core.models import TaskListInfo

MOST_LISTS = 100


def list_metrics(lists: Sequence[TaskListInfo]) -> Iterator[Metric]:
    """Of more than `MOST_LISTS`, those with the largest backlogs."""
    backlog = GaugeMetricFamily("clockout_list_backlog", "Tasks that could start now.", labels=["task_list"])
    slots = GaugeMetricFamily(
        "clockout_list_backlog_slots", "The slots that a new worker could fill now.", labels=["task_list"]
    )
    oldest = GaugeMetricFamily(
        "clockout_list_oldest_wait_seconds", "How long the next task has waited.", labels=["task_list"]
    )
    blocked = GaugeMetricFamily(
        "clockout_list_blocked", "Tasks that flow control or a pause keeps from starting now.", labels=["task_list"]
    )
    paused = GaugeMetricFamily("clockout_list_paused", "1 while it is paused.", labels=["task_list"])
    for it in sorted(lists, key=lambda it: (-it.startable, -it.queued - it.blocked))[:MOST_LISTS]:
        backlog.add_metric([it.name], it.startable)
        slots.add_metric([it.name], it.startable + it.extra_slots)
        oldest.add_metric([it.name], (it.oldest_wait or 0) if it.startable else 0)
        blocked.add_metric([it.name], it.queued + it.blocked - it.startable - it.batched)
        paused.add_metric([it.name], it.paused)
    yield from (backlog, slots, oldest, blocked, paused)


def parked_metric(lists: Sequence[TaskListInfo]) -> Metric:
    parked = GaugeMetricFamily("clockout_list_parked", "Tasks that no live worker can run.", labels=["task_list"])
    for it in lists:
        parked.add_metric([it.name], it.parked)
    return parked


def unheard_metric(has_any: bool) -> Metric:
    about = "1 while a bad ending waits for a worker to report it."
    return GaugeMetricFamily("clockout_bad_endings_unheard", about, has_any)
