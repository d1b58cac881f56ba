"""What a shutdown and a restart share: making a request, and waiting on it.

A request is a run of a built-in workflow. Every supervisor decides those runs, and so does whoever waits
for one, since the fleet may be empty, or about to be.
"""

import contextlib
import math
import socket
import threading
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple, TypeVar

from clockout._app.app import registry_of
from clockout._core.errors import ClockoutError, InvalidInput, NotFound, Refused
from clockout._core.limits import check_new_id
from clockout._core.models import RunInfo, TaskInfo
from clockout._core.threads import Waker, spawn
from clockout._core.wording import Wording
from clockout._fleet import choosing, heartbeat, log, membership, requests
from clockout._fleet.choosing import Action
from clockout._fleet.restart.workflow import app  # It has the shutdown's workflow too.
from clockout._fleet.selection import ONE_SELECTOR, Selection, in_words
from clockout._redis.keys import BUILT_IN_LISTS
from clockout._redis.store import Store
from clockout._redis.vocabulary import BUILT_IN_POLLER, REQUEST_EXPIRY
from clockout._redis.wake_ups import Listener
from clockout._results import reading
from clockout._runs import cancelling
from clockout._runs.decider.decider import Decider
from clockout._runs.decider.decisions import DecisionPoller
from clockout._tasks.held_claims import UNWATCHED, HeldClaims

T = TypeVar("T")


class Made(NamedTuple):
    id: str
    key: str
    was_made_before: bool


def find(store: Store, kind: requests.Kind, id: str) -> Made | None:
    key = requests.earlier(store, kind, check_new_id(id))
    return Made(id, key, was_made_before=True) if key else None


def make(
    store: Store, kind: requests.Kind, plan: Action, selection: Selection | None, id: str | None, **more: Any
) -> Made:
    """Start the workflow, with `more` among its arguments, or join the earlier request that has this id."""
    if id is not None and (earlier := find(store, kind, id)):
        return earlier
    if selection is None:
        raise InvalidInput(Wording("there is no request {} to join. To make one, add {}.", id, ONE_SELECTOR))
    try:
        choosing.choose(store, plan, selection)  # So that a request which cannot be met leaves no trace.
    except Refused:
        if id is None or requests.earlier(store, kind, id) is None:  # Unless its twin has just taken the workers.
            raise
    asked = {
        "selection": selection.plain(),
        **more,
        "by": log.acting_as.get() or log.user(),
        "origin": socket.gethostname(),
    }
    id, key = requests.start(store, kind, id, {"args": [], "kwargs": asked})
    verb = "retire" if kind is requests.SHUTDOWN else "restart"
    with requests.named_in_an_outage(id):
        log.record(store, verb, f"{in_words(selection.plain())}, as {id}", ("request", id))
    return Made(id, key, was_made_before=False)


def watch(store: Store, id: str, look: Callable[[], T | None]) -> Generator[tuple[TaskInfo | RunInfo, T], None, None]:
    """Yield the run and then `look()`, many times a second, from when the workers are chosen and that is not None.

    This also does the fleet's upkeep, because a chosen worker that dies may have been the last.
    """
    began, upkept, pause = time.monotonic(), 0.0, 0.005
    with _deciding_as_guest(store):
        while True:
            if time.monotonic() - upkept > 0.5:
                heartbeat.upkeep(store, heartbeat.OUTAGE_GAP)
                upkept = time.monotonic()
            try:
                run = reading.read(store, id)
            except NotFound:
                lost = f"Redis no longer has the request {id}, as after a restore. A worker that had its order goes on"
                raise NotFound(f"{lost}; see `starter workers` before you ask again") from None
            if (found := look()) is not None:
                yield run, found
            elif not run.is_open:
                raise Refused((run.error or {}).get("message", f"request {id} chose no workers"))
            elif time.monotonic() - began > REQUEST_EXPIRY:
                with contextlib.suppress(Refused):
                    cancelling.terminate(store, id, choosing.EXPIRED)
            time.sleep(pause)
            pause = min(pause * 1.5, 0.1)


def follow_silently(id: str, steps: Generator[object, None, None], *, wait: bool, gives_up: Callable[[], bool]) -> None:
    """To their end; or without `wait`, until the workers are chosen."""
    with requests.named_in_an_outage(id), contextlib.closing(steps):
        for _ in steps:
            if not wait or gives_up():
                break


def has_closed(run: TaskInfo | RunInfo) -> bool:
    """A run that is stuck would be waited for in vain, so that is an error."""
    if isinstance(run, RunInfo) and run.stuck:
        raise ClockoutError(f"request {run.id} is stuck; see `starter result {run.id}`")
    return not run.is_open


def built_in_decider(store: Store, incarnation: str, held: HeldClaims = UNWATCHED) -> Decider:
    store = store.in_the_clear()
    poller = DecisionPoller(store, incarnation, BUILT_IN_POLLER, BUILT_IN_LISTS, for_shutdown=True, held=held)
    return Decider(registry_of(app), store, poller, is_built_in=True)


@contextlib.contextmanager
def _deciding_as_guest(store: Store) -> Iterator[None]:
    """Decide in the background, under a short lease, so that the last worker's report still reaches its history."""
    guest, done, waker = membership.Identity("", lease=5), threading.Event(), Waker()
    store = store.retrying_for(math.inf, unless=done.is_set)
    decider = built_in_decider(store, guest.incarnation)

    def serve() -> None:
        listener = Listener(store.redis, store.keys.decision_bells(BUILT_IN_LISTS))
        with contextlib.suppress(ClockoutError), contextlib.closing(listener), contextlib.closing(decider):
            rung = None
            while not done.is_set():
                with contextlib.suppress(Refused):  # The next turn gives back what this one held.
                    membership.join_as_guest(store, guest)
                    decider.serve(rung, done.is_set)
                rung = listener.wait(waker.fd, 1)
            membership.leave(store, guest)

    thread = spawn("guest", serve)
    try:
        yield
    finally:
        done.set()
        waker.set()
        thread.join(2)
        if not thread.is_alive():
            waker.close()
