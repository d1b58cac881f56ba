"""Errors that mean that the machine has run out of something, and what to say about them."""

import errno

from clockout._core.errors import Refused

DESCRIPTORS = "Raise the limit on open files (`ulimit -n`, or systemd's LimitNOFILE)"
THREADS = "Raise the limit on processes and threads (`ulimit -u`, or systemd's TasksMax), or that on memory"

_ADVICE = {
    errno.EMFILE: DESCRIPTORS,
    errno.ENFILE: "Raise the machine's limit on open files (fs.file-max)",
    errno.EAGAIN: THREADS,
    errno.ENOMEM: "Free some memory, or raise the limit on it",
}


class Shortage(Refused):
    """There are no descriptors, threads, processes or memory to be had."""


def explain(error: OSError) -> str | None:
    """None if it is no shortage."""
    advice = _ADVICE.get(error.errno or 0)
    return advice and f"{error.strerror}. {advice}"
