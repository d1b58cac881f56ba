"""What `/metrics` serves: the worker's own counts, and what Redis says of the fleet."""

import contextlib
from collections import Counter
from collections.abc import Iterator

from prometheus_client import CollectorRegistry
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from clockout._core.errors import ClockoutError
from clockout._fleet import overview
from clockout._fleet.list_metrics import MOST_LISTS, list_metrics, parked_metric, unheard_metric
from clockout._redis.store import Store
from clockout._tasks import listing
from clockout_worker.process import output
from clockout_worker.process.activity_counts import OVERFLOW, TASK_OUTCOMES
from clockout_worker.process.log_queue import LOG_QUEUE
from clockout_worker.process.shared_status import PERIODIC_OUTCOMES
from clockout_worker.supervisor.activity_metrics import ActivityMetrics
from clockout_worker.supervisor.bad_endings import Kind
from clockout_worker.supervisor.child_process import Serves
from clockout_worker.supervisor.supervisor import Supervisor

_STATES = ("starting", "idle", "busy", "quiet", "draining", "parked")
_WORKFLOWS_AT_ZERO = 100
_OTHER_TASKS = Kind("task", *OVERFLOW, "timed_out")


def registry_of(supervisor: Supervisor, store: Store) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_Metrics(supervisor, store))
    registry.register(ActivityMetrics(supervisor))
    registry.register(_BadEndingMetrics(supervisor))
    registry.register(_FleetMetrics(supervisor, store))
    return registry


def stored_load(supervisor: Supervisor, store: Store) -> overview.Load | None:
    """None in an outage."""
    if supervisor.is_connected():
        with contextlib.suppress(ClockoutError):
            return overview.load_of(store, supervisor.settings.identity.incarnation)
    return None


class _Metrics(Collector):
    """Sums over the children's shared statuses. No label holds a user's text, so the number of series is fixed."""

    def __init__(self, supervisor: Supervisor, store: Store) -> None:
        self._supervisor = supervisor
        self._store = store

    def collect(self) -> Iterator[Metric]:
        supervisor, children = self._supervisor, self._supervisor.children
        for name, about, outcomes in (
            ("clockout_tasks", "Attempts at tasks, by how they ended.", TASK_OUTCOMES),
            ("clockout_periodic_runs", "Runs of periodic tasks, by how they ended.", PERIODIC_OUTCOMES),
        ):
            counter = CounterMetricFamily(name, about, labels=["outcome"])
            for outcome in outcomes:
                taken_back = children.taken_back.handed_back if outcome == "handed_back" else 0
                counter.add_metric([outcome.removeprefix("periodic_")], children.counted(outcome) + taken_back)
            yield counter
        deaths = CounterMetricFamily("clockout_child_deaths", "Children that died or were stuck.", labels=["cause"])
        for cause, count in children.deaths.items():
            deaths.add_metric([cause], count)
        yield deaths
        yield CounterMetricFamily(
            "clockout_workers_recovered", "Dead workers whose work it put back.", supervisor.workers_recovered()
        )
        yield CounterMetricFamily(
            "clockout_log_lines_dropped",
            "Lines of output that their reader fell too far behind to get.",
            output.lines_dropped() + LOG_QUEUE.records_dropped,
        )
        identity = supervisor.settings.identity
        in_use = sum(len(child.status.occupants()) for child in children.serving(Serves.TASKS))
        if stored := stored_load(supervisor, self._store):
            in_use += stored.extra_slots
            yield GaugeMetricFamily("clockout_sessions", "The open sessions that it holds.", stored.sessions)
        yield GaugeMetricFamily(
            "clockout_slots", "Tasks that it can run at once.", identity.processes * identity.concurrency
        )
        yield GaugeMetricFamily("clockout_slots_in_use", "The slots that its running tasks fill.", in_use)
        yield GaugeMetricFamily(
            "clockout_redis_up", "Whether its last heartbeat got through.", supervisor.is_connected()
        )
        states = GaugeMetricFamily("clockout_worker_state", "1 for the state that it is in.", labels=["state"])
        now = supervisor.state()
        for state in _STATES:
            states.add_metric([state], state == now)
        yield states


class _BadEndingMetrics(Collector):
    """The failed runs and expired tasks that this worker has reported, wherever in the fleet they ended."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._endings = supervisor.bad_endings
        self._workflows = list(supervisor.settings.registry.workflows)[:_WORKFLOWS_AT_ZERO]

    def collect(self) -> Iterator[Metric]:
        of_runs = Counter({(name, it): 0 for name in self._workflows for it in ("failed", "timed_out", "terminated")})
        tasks = CounterMetricFamily(
            "clockout_tasks_expired", "Tasks whose time ran out while they waited.", labels=["activity", "task_list"]
        )
        for kind, count in ({_OTHER_TASKS: 0} | self._endings.counts()).items():
            if kind.kind == "run":
                of_runs[kind.name, kind.status] += count
            else:
                tasks.add_metric([kind.name, kind.list], count)
        runs = CounterMetricFamily("clockout_run_failures", "Runs that ended badly.", labels=["workflow", "outcome"])
        for labels, count in of_runs.items():
            runs.add_metric(labels, count)
        yield from (runs, tasks)


class _FleetMetrics(Collector):
    """What Redis says of the fleet and of the worker's lists. It is left out in an outage, so that no scrape hangs."""

    def __init__(self, supervisor: Supervisor, store: Store) -> None:
        self._supervisor = supervisor
        self._store = store

    def collect(self) -> Iterator[Metric]:
        if self._supervisor.is_connected():
            with contextlib.suppress(ClockoutError):
                # A worker that only decides reports every list, so that a scaler can start from zero.
                names = self._supervisor.settings.identity.task_lists or listing.list_names(self._store)
                lists = overview.task_lists(self._store, (), names[:MOST_LISTS])
                yield from list_metrics(lists)
                yield parked_metric(lists)
                yield from self._troubles()

    def _troubles(self) -> Iterator[Metric]:
        yield GaugeMetricFamily(
            "clockout_runs_stuck", "Runs whose last decision failed or found no code.", overview.stuck_runs(self._store)
        )
        yield unheard_metric(overview.has_unheard_endings(self._store))
        deaths = [death for death, _ in overview.recent_deaths(self._store)]
        yield GaugeMetricFamily("clockout_recent_worker_deaths", "Workers that died in the last hour.", len(deaths))
        yield GaugeMetricFamily(
            "clockout_recent_tasks_recovered", "Tasks that were taken back from them.", sum(it.tasks for it in deaths)
        )
