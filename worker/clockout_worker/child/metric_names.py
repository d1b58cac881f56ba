"""The name under which an attempt is counted."""

import contextlib
import pickletools

from clockout._core.limits import MAX_NAME
from clockout._core.text import inert
from clockout._execute.attempt import Attempt
from clockout_worker.process.activity_counts import UNKNOWN


def metric_name(attempt: Attempt | None) -> str:
    """A task that had no attempt may have any name at all, and so shows none."""
    if attempt is None:
        return UNKNOWN
    if attempt.job is None:
        return attempt.name
    is_loaded = isinstance(vars(attempt.job).get("_func_name"), str)
    return inert((attempt.function_name if is_loaded else _name_in_data(attempt))[:MAX_NAME])[:MAX_NAME] or UNKNOWN


def _name_in_data(attempt: Attempt) -> str:
    """The job is not unpickled for its name, since that may be what hung or killed its last process."""
    with contextlib.suppress(Exception):
        if attempt.job.data.startswith(b"["):  # JSON, which runs nothing.
            return attempt.function_name
        if attempt.job.data.startswith(b"\x80"):
            return next(value for _, value, _ in pickletools.genops(attempt.job.data) if isinstance(value, str))
    return UNKNOWN
