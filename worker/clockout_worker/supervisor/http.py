"""The endpoints of `--http`: `/healthz`, `/readyz`, `/busy` and `/metrics`."""

from prometheus_client import generate_latest

from clockout._cli import http
from clockout._redis.store import Store
from clockout_worker.supervisor import metrics
from clockout_worker.supervisor.supervisor import Supervisor


def _busyness(supervisor: Supervisor, store: Store) -> str:
    """Whether removing the worker's machine would waste work. Under a notice, nothing can keep the machine."""
    if supervisor.state() == "parked":
        return "idle"
    stored = metrics.stored_load(supervisor, store)
    if stored and stored.is_under_notice:
        return "noticed"
    if supervisor.children.running() or (stored and stored.sessions):
        return "busy"
    return "idle" if stored else "unknown"


def serve(supervisor: Supervisor, host: str, port: int, inherited: int | None = None) -> int:
    """Returns the listening socket's descriptor, which is `inherited` after a restart."""
    store = Store(supervisor.settings.url, timeout=1, retry_for=0, nodes=supervisor.settings.nodes)
    registry = metrics.registry_of(supervisor, store)

    def answer(path: str) -> tuple[int, bytes]:
        if path == "/metrics":
            return 200, generate_latest(registry)
        if path == "/healthz":
            return (503, f"{trouble}\n".encode()) if (trouble := supervisor.trouble()) else (200, b"ok\n")
        if path == "/readyz":
            state = supervisor.state()
            return 200 if state in ("idle", "busy") else 503, f"{state}\n".encode()
        if path == "/busy":
            return 200, f"{_busyness(supervisor, store)}\n".encode()
        return 404, b"try /healthz, /readyz, /busy or /metrics\n"

    return http.serve(host, port, answer, inherited)
