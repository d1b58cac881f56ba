"""Serving the shutdown decider list, as every supervisor and every waiting `starter` does."""

import contextlib
import threading
from collections.abc import Iterator

from clockout._core.errors import ClockoutError
from clockout._core.threads import Waker, spawn
from clockout._service.decider import Decider
from clockout._store.fleet import membership
from clockout._store.keys import SHUTDOWN_LIST
from clockout._store.redis import bell
from clockout._store.redis.connection import Link
from clockout._store.runs.decisions import DeciderSeat
from clockout_workflows.shutdown import app

BELL = bell.decision_bells([SHUTDOWN_LIST])[0]


def shutdown_decider(link: Link, incarnation: str) -> Decider:
    return Decider(app, link, DeciderSeat(link, incarnation, "shutdown", [SHUTDOWN_LIST], urgent=True))


@contextlib.contextmanager
def as_guest(link: Link) -> Iterator[None]:
    """Decide in the background, under a short lease, so that the last worker's report still reaches its history."""
    guest, done, waker = membership.Identity("", lease=5), threading.Event(), Waker()
    link = link.with_patience(float("inf"), unless=done.is_set)

    def serve() -> None:
        decider, listener = shutdown_decider(link, guest.incarnation), bell.Listener(link, [BELL])
        with contextlib.suppress(ClockoutError), contextlib.closing(listener):
            rung = ""
            while not done.is_set():
                membership.join(link, guest)
                decider.serve(rung, done.is_set)
                rung = listener.wait(waker.fd, 1) or ""
            membership.leave(link, guest)

    thread = spawn("guest", serve)
    try:
        yield
    finally:
        done.set()
        waker.set()
        thread.join(2)
