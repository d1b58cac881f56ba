"""The caller's side of a query or an update: sending it, and waiting for its answer. Either is called an *ask*."""

import enum
import math
import time
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from clockout._core.errors import ClockoutError, Refused, ResultTimeout
from clockout._core.ids import MADE_UP, new_id
from clockout._core.limits import LARGE, millis
from clockout._core.text import span
from clockout._redis.connections import as_dict
from clockout._redis.fields import Result
from clockout._redis.scripts.script import WhenFull, script
from clockout._redis.store import Store
from clockout._results.waiting import Listen, Steps
from clockout._runs.cancelling import not_found
from clockout._values import envelopes
from clockout._values.encoding import dumps, loads, size_of
from clockout._vault import packing

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = {"query": 0.5, "update": 2.0}


class Withdrawn(ResultTimeout):
    """The run did not come to a query or an update in time, which therefore has no effect."""


class AskState(enum.StrEnum):
    WAITING = "waiting"
    ACCEPTED = "accepted"
    ANSWERED = "answered"
    # After any of the rest, the query or update is no longer stored.
    WITHDRAWN = "withdrawn"
    LOST = "lost"  # Its caller has been away for longer than an outcome is kept.
    MISSING = "missing"
    IS_TASK = "task"
    CLOSED = "closed"
    STUCK = "stuck"
    PUT_OFF = "put off"
    UNSERVED = "unserved"


class Asked(NamedTuple):
    state: AskState
    # The run's first key.
    key: str
    now: int
    # What holds the run up.
    note: str


_WHY_NOT = {
    AskState.IS_TASK: "it is a task, not a run",
    AskState.CLOSED: "it has already ended",
    AskState.STUCK: "it is {note}",
    AskState.PUT_OFF: "its time to begin has not come",
    AskState.UNSERVED: "{note}",
}


@script("ask.lua", WhenFull.REFUSE, stores_values=True)
def _ask(
    *,
    id: str,
    key: str | None,
    ask_id: str,
    is_update: bool,
    message: bytes,
    patience: int | None,
    last_look: int | None,
) -> Asked:
    """See that an ask is on its way, and say how it stands. `patience` is the milliseconds that its caller has left."""


def steps_of_ask(
    store: Store, kind: str, id: str, key: str | None, message: Mapping[str, Any], timeout: float | None
) -> Steps[dict[str, Any]]:
    """Gives the answer. The `message` of an update may have the `update_id` that its caller chose."""
    began, is_update = time.monotonic(), kind == "update"
    until, ask_id = began + (math.inf if timeout is None else timeout), message.get("update_id") or MADE_UP + new_id()
    pack = partial(packing.packed_event, store, {**message, "update_id": ask_id} if is_update else message)
    stored, last_look = dumps((yield pack) if size_of(message) > LARGE else pack()), None
    while True:
        left = max(until - time.monotonic(), 0)
        asked: Asked = yield partial(
            _ask if is_update and not last_look else _ask.even_when_full,
            store,
            id=id,
            key=key,
            ask_id=ask_id,
            is_update=is_update,
            message=stored,
            patience=None if timeout is None else millis(left),
            last_look=last_look,
        )
        is_late = asked.state is AskState.ACCEPTED and not left
        if is_late or asked.state not in (AskState.WAITING, AskState.ACCEPTED, AskState.ANSWERED):
            raise _error(asked._replace(note=store.keyring.shown_text(asked.note)), kind, message["name"], id, timeout)
        key, last_look = asked.key, asked.now
        pause = min(_FIRST_PAUSE + (time.monotonic() - began) / 2, _LONGEST_PAUSE[kind], until - time.monotonic())
        name = f"{key}:{ask_id}"
        if reply := (yield Listen(name, (store.keys.results + name,), b"0", max(pause, 0), until)):
            answer = packing.opened_event(store, loads(as_dict(reply[0][1][0][1])[Result.json].encode()))
            if envelopes.references_in(answer):
                answer = yield partial(packing.whole_event, store, answer)
            return answer


def _error(asked: Asked, kind: str, name: str, id: str, timeout: float | None) -> ClockoutError:
    note = f" ({asked.note})" if asked.note else ""
    if asked.state is AskState.MISSING:
        return not_found(id)
    if asked.state is AskState.LOST:
        return ClockoutError(f"the outcome of update {name} is no longer kept; give an update an id to keep it longer")
    if asked.state is AskState.ACCEPTED:
        return ResultTimeout(f"run {id} took update {name}, which goes on after {span(timeout or 0)}{note}")
    if asked.state is AskState.WITHDRAWN:
        effect = "; it has been withdrawn, and had no effect" if kind == "update" else ""
        return Withdrawn(f"run {id} did not answer {kind} {name} within {span(timeout or 0)}{note}{effect}")
    return Refused(f"cannot {kind} {id}: {_WHY_NOT[asked.state].format(note=asked.note)}")
