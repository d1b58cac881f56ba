"""`/healthz`, `/readyz` and `/metrics`."""

import itertools
import socket
import socketserver
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from clockout._core.errors import Refused
from clockout._core.threads import spawn
from clockout_worker.process import output
from clockout_worker.process.log_queue import LOG_QUEUE
from clockout_worker.process.shared_status import BUCKETS, PERIODIC_OUTCOMES, TASK_OUTCOMES
from clockout_worker.supervisor.child_process import Serves
from clockout_worker.supervisor.supervisor import Supervisor

_STATES = ("starting", "idle", "busy", "quiet", "draining", "parked")


class _Metrics(Collector):
    """Sums over the children's shared statuses. No label holds a user's text, so the number of series is fixed."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor

    def collect(self) -> Iterator[Metric]:
        supervisor, children = self._supervisor, self._supervisor.children
        for name, about, outcomes in (
            ("clockout_tasks", "Attempts at tasks, by how they ended.", TASK_OUTCOMES),
            ("clockout_periodic_runs", "Runs of periodic tasks, by how they ended.", PERIODIC_OUTCOMES),
        ):
            counter = CounterMetricFamily(name, about, labels=["outcome"])
            for outcome in outcomes:
                taken_back = children.handed_back if outcome == "handed_back" else 0
                counter.add_metric([outcome.removeprefix("periodic_")], children.counted(outcome) + taken_back)
            yield counter
        for name, about, waits in (
            ("clockout_task_run_seconds", "How long attempts ran.", False),
            ("clockout_task_wait_seconds", "How long tasks waited on their lists.", True),
        ):
            columns = zip(*(child.status.histogram(waits=waits) for child in children.all), strict=True)
            *counts, total = list(map(sum, columns)) or [0] * (len(BUCKETS) + 1)
            buckets = list(zip(map(floatToGoString, BUCKETS), itertools.accumulate(counts), strict=True))
            yield HistogramMetricFamily(name, about, buckets=buckets, sum_value=total)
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
        yield GaugeMetricFamily(
            "clockout_slots", "Tasks that it can run at once.", identity.processes * identity.concurrency
        )
        yield GaugeMetricFamily("clockout_slots_in_use", "Tasks that it is running.", in_use)
        yield GaugeMetricFamily(
            "clockout_redis_up", "Whether its last heartbeat got through.", supervisor.is_connected()
        )
        states = GaugeMetricFamily("clockout_worker_state", "1 for the state that it is in.", labels=["state"])
        now = supervisor.state()
        for state in _STATES:
            states.add_metric([state], state == now)
        yield states


def serve(supervisor: Supervisor, host: str, port: int, inherited: int | None = None) -> int:
    """Returns the listening socket's descriptor, which is `inherited` after a restart."""
    registry = CollectorRegistry()
    registry.register(_Metrics(supervisor))

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path, state = self.path.partition("?")[0], supervisor.state()
            if path == "/metrics":
                status, body = 200, generate_latest(registry)
            elif path == "/healthz":
                status, body = (503, f"{trouble}\n".encode()) if (trouble := supervisor.trouble()) else (200, b"ok\n")
            elif path == "/readyz":
                status, body = 200 if state in ("idle", "busy") else 503, f"{state}\n".encode()
            else:
                status, body = 404, b"try /healthz, /readyz or /metrics\n"
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    class Server(socketserver.ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        allow_reuse_address = daemon_threads = True

        def handle_error(self, *_: object) -> None:
            """A probe that hangs up early is not worth a traceback."""

    try:
        server = Server((host, port), Handler, bind_and_activate=inherited is None)
    except OSError as error:
        raise Refused(f"cannot listen on {host}:{port} for --http: {error.strerror}") from None
    if inherited is not None:
        server.socket.close()
        server.socket = socket.socket(fileno=inherited)
    spawn("http", lambda: server.serve_forever(60))
    return server.fileno()
