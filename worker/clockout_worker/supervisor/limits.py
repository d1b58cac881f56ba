"""Making sure, before a worker joins, that the machine allows it the descriptors that it needs."""

import contextlib
import os
import resource

from clockout._core.shortages import DESCRIPTORS, Shortage

_FOR_EACH_CHILD = 2
# Connections to Redis, and the pipes of a fork.
_FOR_ITSELF = 10
_HEADROOM = 256


def reserve_descriptors(children: int) -> None:
    """A soft limit that is too low is raised, as far as the hard one allows."""
    try:
        needed = len(os.listdir("/dev/fd")) + _FOR_EACH_CHILD * children + _FOR_ITSELF
    except FileNotFoundError:
        return
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= needed:
        return
    if hard != resource.RLIM_INFINITY and hard < needed:
        raise Shortage(
            f"this worker needs {needed} file descriptors, but may open only {hard}. {DESCRIPTORS}, or run fewer "
            "--processes"
        )
    wanted = needed + _HEADROOM if hard == resource.RLIM_INFINITY else min(needed + _HEADROOM, hard)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
