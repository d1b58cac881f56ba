"""The metrics by activity and task list, and the histograms of all tasks, summed over the children."""

import itertools
import math
import operator
import threading
from collections.abc import Iterator, Mapping, Sequence

from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from clockout_worker.process.activity_counts import (
    BUCKETS,
    OVERFLOW,
    ROW,
    RUN_TIME,
    TASK_OUTCOMES,
    WAIT_TIME,
    Labels,
    Pair,
)
from clockout_worker.supervisor.child_process import Serves
from clockout_worker.supervisor.supervisor import Supervisor

_LABELS = ("activity", "task_list")
# Served from the start, since `increase()` does not see the step by which a series appears.
_SERVED_AT_ZERO = ("completed", "failed", "timed_out", "retried")


def _histograms(name: str, about: str, start: int, rows: Mapping[Pair, Sequence[float]]) -> Iterator[Metric]:
    """One of all tasks, and one by activity and task list."""
    parts = {pair: row[start : start + len(BUCKETS) + 1] for pair, row in rows.items()}
    *counts, total = map(math.fsum, zip(*parts.values(), strict=True))
    yield HistogramMetricFamily(f"clockout_task_{name}", about, buckets=_cumulative(counts), sum_value=total)
    by_activity = HistogramMetricFamily(f"clockout_activity_{name}", about, labels=_LABELS)
    for pair, (*counts, total) in parts.items():
        if any(counts):
            by_activity.add_metric(pair, _cumulative(counts), total)
    yield by_activity


def _cumulative(counts: Sequence[float]) -> list[tuple[str, float]]:
    """A histogram's buckets as Prometheus takes them."""
    return list(zip(map(floatToGoString, BUCKETS), itertools.accumulate(counts), strict=True))


class ActivityMetrics(Collector):
    def __init__(self, supervisor: Supervisor) -> None:
        self._children = supervisor.children
        self._labels = Labels(supervisor.settings.registry.activities, supervisor.settings.identity.task_lists)
        self._scraping = threading.Lock()

    def collect(self) -> Iterator[Metric]:
        with self._scraping:
            rows = self._summed()
        attempts = CounterMetricFamily(
            "clockout_activity_attempts", "Attempts at tasks, by how they ended.", labels=[*_LABELS, "outcome"]
        )
        for pair, row in rows.items():
            for outcome, count in zip(TASK_OUTCOMES, row, strict=False):
                if count or outcome in _SERVED_AT_ZERO:
                    attempts.add_metric([*pair, outcome], count)
        yield attempts
        yield from _histograms("run_seconds", "How long attempts ran.", RUN_TIME, rows)
        yield from _histograms("wait_seconds", "How long tasks waited on their lists.", WAIT_TIME, rows)

    def _summed(self) -> dict[Pair, list[float]]:
        """Each child has met pairs of its own, so they are bounded again here."""
        rows = {pair: [0.0] * ROW for pair in self._labels.known}
        for child in self._children.serving(Serves.TASKS):
            counts = child.status.by_activity
            for pair, at in counts.places():
                label = self._labels.admit(pair)
                rows[label] = list(map(operator.add, rows.get(label, [0.0] * ROW), counts.numbers[at : at + ROW]))
        # What is taken back from a dead child is known only by its number.
        rows[OVERFLOW][TASK_OUTCOMES.index("handed_back")] += self._children.taken_back.handed_back
        return rows
