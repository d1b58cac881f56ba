"""Everything that the command line decided."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from clockout import App
from clockout._store.fleet.membership import Identity
from clockout._store.redis.connection import Link


@dataclass(frozen=True)
class RqSettings:
    serializer: Any
    job_class: Any
    result_ttl: int
    exception_handlers: Sequence[Callable[..., Any]]
    keep_failed: bool
    log_descriptions: bool


@dataclass(frozen=True)
class Settings:
    app: App
    app_name: str
    url: str
    who: Identity
    runs_periodic: bool
    shutdown_timeout: float | None
    term_timeout: float | None
    cancel_timeout: float
    hook_timeout: float
    reconnect_timeout: float
    exit_hooks: Sequence[str]
    host_hooks: Sequence[str]
    burst: bool
    max_idle_time: float | None
    park: bool
    http: tuple[str, int] | None
    max_tasks_per_child: int | None
    max_memory_per_child: int | None
    dequeue_strategy: str
    rq: RqSettings | None

    def link(self, patience: float) -> Link:
        """A connection that goes silent is given up in time to renew the lease on a new one."""
        return Link(self.url, timeout=min(max(self.who.lease / 4, 0.5), 5), patience=patience)
