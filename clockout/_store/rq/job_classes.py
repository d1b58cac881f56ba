"""What a `--job-class` may change, given that our scripts take its jobs."""

import contextlib
from typing import Any

import redis
from rq.job import Job

from clockout._core.errors import InvalidInput
from clockout._store.keys import Keys
from clockout._store.redis import url

_ONLY_FOR_RUNNING = {"perform", "_execute"}


def overridden(job_class: type[Job]) -> set[str]:
    """The methods and properties of `Job` that it replaces, other than those which call the job's function."""
    own = {name for kind in job_class.__mro__ if kind not in Job.__mro__ for name in vars(kind)}
    replaced = {name for name in own & vars(Job).keys() if hasattr(vars(Job)[name], "__get__")}
    return replaced - _ONLY_FOR_RUNNING - {"__dict__", "__weakref__"}


def check(job_class: type[Job], address: str) -> None:
    """Refuse a class whose jobs our scripts would not find. They would take each id off its list, and drop it."""
    usual, name = Keys(None).job + "ID", f"{job_class.__module__}.{job_class.__qualname__}"
    keys = [(job_class.key_for("ID"), usual), (job_class.dependents_key_for("ID"), f"{usual}:dependents")]
    fields: Any = ["data"]
    pool = url.open_pool(address, 5)
    with contextlib.suppress(Exception):  # A class may need more than an id to make a job.
        job = job_class("ID", connection=redis.Redis(connection_pool=pool))
        keys += [(job.key, usual), (job.dependents_key, f"{usual}:dependents")]
        job.data = b""
        fields = job.to_dict()
    pool.disconnect()
    for key, expected in keys:
        if (key := key.decode() if isinstance(key, bytes) else key) != expected:
            raise InvalidInput(
                f"the job class {name} uses the key {key}, where Clockout looks for {expected}, so its jobs cannot run "
                "here. Keep `rq worker` for them, or give producers and workers an RQ_KEY_PREFIX in place of its prefix"
            )
    if "data" not in fields:
        raise InvalidInput(
            f"the job class {name} stores no `data` field, so its jobs cannot run here. Keep `rq worker` for them"
        )
