"""Joining the fleet, and leaving it."""

import functools
import logging
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from clockout._core.errors import Refused
from clockout._core.ids import new_id
from clockout._core.limits import millis
from clockout._core.text import span
from clockout._core.version import __version__
from clockout._core.wording import Parameter, Wording
from clockout._redis.keys import OWN_LIST
from clockout._redis.scripts.script import WhenFull, script
from clockout._redis.store import Store
from clockout._tasks.builds import NO_CODE, Build
from clockout._values.encoding import dumps

log = logging.getLogger("clockout.worker")

_ASK_AGAIN_WITHIN = 0.5


class CannotJoin(Refused):
    """Another worker or app is in the way, so that it is no use trying again."""


class HostLeft(NamedTuple):
    why_it_stays: str | None
    # The milliseconds for which siblings may yet show themselves. If there are any, nothing is settled.
    wait: int


@dataclass(frozen=True)
class Identity:
    """One incarnation of a worker: a later worker of the same name is another."""

    name: str
    lease: float
    host: str = ""
    pid: int = 0
    task_lists: Sequence[str] = ()
    decider_lists: Sequence[str] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    processes: int = 0
    concurrency: int = 1
    # That of each child of tasks, under `--devices`.
    devices: Sequence[str] = ()
    rq_jobs: bool = False
    # What its code is called, and a digest of that code. A name may outlast the code, through a restart.
    build: str = ""
    source: str = ""
    incarnation: str = field(default_factory=lambda: new_id()[:12])
    token_key: str = field(default_factory=new_id, repr=False)

    @property
    def own_list(self) -> str:
        return OWN_LIST + self.incarnation

    @property
    def polled_decider_lists(self) -> list[str]:
        """With its own, to which other deciders pass the runs that they cannot take."""
        return [self.own_list, *self.decider_lists] if self.decider_lists else []


@script("join.lua", WhenFull.RUN, stores_values=True)
def _join(
    *,
    incarnation: str,
    name: str,
    host: str,
    pid: int,
    lease: int,
    task_lists: list[str],
    decider_lists: list[str],
    labels: bytes,
    processes: int,
    concurrency: int,
    devices: list[str],
    runs_rq_jobs: bool,
    version: str,
    rq_version: str,
    python_version: str,
    build_id: str,
    token_key: str,
    build: Build,
    keeps_uptime: bool,
    was_forgotten: bool,
    has_key: bool,
) -> bool:
    """Add a worker to the fleet, or bring back one that was taken for dead. False if a live worker has the name."""


@script("join_as_guest.lua", WhenFull.RUN)
def _join_as_guest(*, incarnation: str, lease: int) -> None:
    """Take or renew a lease that serves only for making decisions."""


@script("leave_host.lua", WhenFull.RUN)
def _leave_host(*, incarnation: str, has_hooks: bool, acknowledged: str | None) -> HostLeft:
    """Count a worker whose exit hooks have ended as off its host, and say why the host must stay up, if it must."""


@script("leave.lua", WhenFull.RUN)
def _leave(*, incarnation: str) -> bool:
    """Take a worker out of the fleet at its own wish. False if it still holds tasks, and must call again."""


@script("unseal.lua", WhenFull.RUN)
def _unseal() -> bool:
    """False, with nothing changed, while any worker has a lease."""


def unseal(store: Store) -> None:
    if not _unseal(store):
        raise Refused("the fleet has workers, which would go on sealing its values. Shut them down first")


@functools.cache
def _rq_version() -> str:
    from importlib.metadata import version

    return version("rq")


def join(
    store: Store, identity: Identity, build: Build = NO_CODE, *, keeps_uptime: bool = False, was_forgotten: bool = False
) -> None:
    has_joined = _join(
        store,
        incarnation=identity.incarnation,
        name=identity.name,
        host=identity.host,
        pid=identity.pid,
        lease=millis(identity.lease),
        task_lists=list(identity.task_lists),
        decider_lists=list(identity.decider_lists),
        labels=dumps(dict(identity.labels)),
        processes=identity.processes,
        concurrency=identity.concurrency,
        devices=list(identity.devices),
        runs_rq_jobs=identity.rq_jobs,
        version=__version__,
        rq_version=_rq_version(),
        python_version=sys.version,
        build_id=identity.build,
        token_key=identity.token_key,
        build=build,
        keeps_uptime=keeps_uptime,
        was_forgotten=was_forgotten,
        has_key=store.keyring.seals,
    )
    if not has_joined:
        taken = (
            "a worker named {} is already running. Choose another {}; "
            "if that one has died, the name is free once its lease ends"
        )
        raise CannotJoin(Wording(taken, identity.name, Parameter("name")))


def join_as_guest(store: Store, identity: Identity) -> None:
    _join_as_guest(store, incarnation=identity.incarnation, lease=millis(identity.lease))


def why_host_stays(
    store: Store, identity: Identity, *, has_hooks: bool, acknowledged: Callable[[], str | None]
) -> str | None:
    """None for exactly one of a host's workers: the last whose exit hooks end.

    If that one `has_hooks` and Redis may have lost a sibling, this takes up to a lease. `acknowledged` gives the number
    of the worker's last heartbeat.
    """
    has_said = False
    while True:
        left = _leave_host(store, incarnation=identity.incarnation, has_hooks=has_hooks, acknowledged=acknowledged())
        if not left.wait:
            return left.why_it_stays
        if not has_said:
            log.info("the host hooks wait %s, in case Redis has lost a worker of this host", span(left.wait / 1000))
            has_said = True
        time.sleep(min(left.wait / 1000, _ASK_AGAIN_WITHIN))


def leave(store: Store, identity: Identity) -> None:
    while not _leave(store, incarnation=identity.incarnation):
        pass
