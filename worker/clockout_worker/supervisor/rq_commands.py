"""Obeying RQ's tools, which give their orders by publishing them."""

import logging
from collections.abc import Callable

from clockout._core.errors import ClockoutError
from clockout._core.limits import check_id
from clockout._store.rq.commands import Commands
from clockout._store.store import Store
from clockout._store.tasks import queue

log = logging.getLogger("clockout.worker")


def obey_rq(commands: Commands, store: Store, incarnation: str, stop: Callable[[], None]) -> None:
    for command in commands:
        verb = command.get("command")
        if verb == "shutdown":
            stop()
        elif verb in ("stop-job", "stop-execution"):
            try:
                queue.stop(store, check_id(command.get("job_id", "")), incarnation)
            except ClockoutError as error:
                log.warning("cannot obey RQ's %s: %s", verb, error)
        elif verb == "kill-horse":
            log.warning("RQ's kill-horse is ignored, since a child may hold many jobs; use send_stop_job_command")
