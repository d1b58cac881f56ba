"""A worker's life in Redis: joining, renewing its lease, reporting and leaving."""

import functools
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from clockout import __version__
from clockout._core.encoding import dumps
from clockout._core.errors import Refused
from clockout._core.limits import millis
from clockout._store.keys import OWN_LIST, SHUTDOWN_LIST, K
from clockout._store.redis.connection import Link, new_id


@dataclass(frozen=True)
class Identity:
    """One incarnation of a worker: a later worker of the same name is another. A guest has no name."""

    name: str
    lease: float
    host: str = ""
    pid: int = 0
    task_lists: Sequence[str] = ()
    decider_lists: Sequence[str] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    processes: int = 0
    concurrency: int = 1
    rq_jobs: bool = False
    incarnation: str = field(default_factory=lambda: new_id()[:12])

    @property
    def own_list(self) -> str:
        return OWN_LIST + self.incarnation


@dataclass(frozen=True)
class Beat:
    """What a heartbeat learned. beat.lua lists the states and flags."""

    state: str
    next_timer: float | None
    flags: frozenset[str]
    order_timeout: float | None
    revoked: list[tuple[str, str, str]]

    def has_decisions(self, lists: Sequence[str]) -> bool:
        return any(f"decisions {name}" in self.flags for name in lists)


@functools.cache
def _rq_version() -> str:
    from importlib.metadata import version

    return version("rq")


def join(link: Link, who: Identity) -> None:
    more = {
        "decider_lists": ",".join(who.decider_lists),
        "labels": dumps(dict(who.labels)).decode(),
        "processes": str(who.processes),
        "concurrency": str(who.concurrency),
        "version": __version__,
        **({"rq_jobs": "1"} if who.rq_jobs else {}),
    }
    reply = link.script(
        "join", who.incarnation, who.name, who.host, who.pid, millis(who.lease), ",".join(who.task_lists),
        _rq_version(), sys.version, *(word for pair in more.items() for word in pair),
    )  # fmt: skip
    if reply != b"ok":
        raise Refused(
            f"a worker named {who.name} is already running. Choose another --name; "
            "if that one has died, the name is free once its lease ends"
        )


def beat(link: Link, who: Identity, outage_gap: float, draining: bool, periodic: Mapping[str, float]) -> Beat:
    """`periodic` maps the periodic tasks that are running to the seconds they have run."""
    lists = ",".join([SHUTDOWN_LIST, *who.decider_lists])
    state, wait, flags, timeout, revoked = link.script(
        "beat", who.incarnation, millis(outage_gap), int(draining), dumps(periodic), len(periodic), lists
    )
    return Beat(
        state.decode(),
        None if wait < 0 else wait / 1000,
        frozenset(flag.decode() for flag in flags),
        float(timeout) if timeout else None,
        [(id.decode(), token.decode(), reason.decode()) for id, token, reason in revoked],
    )


def upkeep(link: Link, outage_gap: float) -> None:
    link.script("upkeep", millis(outage_gap))


def store_report(link: Link, who: Identity, report: Mapping[str, Any]) -> None:
    link.script("report", who.incarnation, "report", dumps(report))


def store_hooks(link: Link, who: Identity, hooks: Sequence[Mapping[str, Any]]) -> None:
    link.script("report", who.incarnation, "hooks", dumps(hooks))


def why_host_stays(link: Link, who: Identity) -> str:
    """Empty for exactly one of a host's workers: the last whose exit hooks end."""
    return str(link.script("elect", who.incarnation).decode())


def leave(link: Link, who: Identity) -> None:
    link.script("leave", who.incarnation)


def headed_by_foreign_job(link: Link, lists: Sequence[str]) -> str | None:
    """The first of these lists whose next job was enqueued with plain RQ."""
    for name in lists:
        if (head := link.call("LINDEX", K.queue + name, 0)) and b":" not in head:
            ours, origin = link.call("HMGET", K.job.encode() + head, "clockout", "origin")
            if origin and not ours:
                return name
    return None


def anybody_leased(link: Link, now: float) -> bool:
    return bool(link.call("ZCOUNT", K.leases, int(now * 1000), "+inf"))
