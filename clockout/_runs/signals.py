"""Sending a run a signal, and reading those that wait outside its history. lib/signal_backlog.lua explains those."""

import json
import logging
import time
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from clockout._app.published import Published
from clockout._core.errors import InvalidInput
from clockout._core.ids import new_id
from clockout._core.limits import MAX_SIGNAL_BYTES
from clockout._core.text import suggest
from clockout._redis.fields import Run
from clockout._redis.scripts.script import WhenFull, script
from clockout._redis.store import Store
from clockout._redis.vocabulary import Steered
from clockout._runs import cancelling
from clockout._runs.events import MOST_NAMES, signal_id
from clockout._values.encoding import dumps
from clockout._vault import packing

log = logging.getLogger("clockout")

_HELD_FOR = 0.01
_MOST_WANTED = 100
_ANY_NAME = "\n"


class Waiting(NamedTuple):
    name: str
    signals: int


@script("read_backlog.lua", WhenFull.ONLY_READS)
def _read_backlog(*, id: str, name: str | None, most: int) -> list[Waiting]:
    """The first few names in the run's backlog, from this name on, each with its number of signals."""


def has_in_backlog(store: Store, id: str, name: str) -> bool:
    return any(it.name == name for it in _read_backlog(store, id=id, name=name, most=1))


def backlog_counts(store: Store, id: str) -> dict[str, int]:
    return dict(_read_backlog(store, id=id, name=None, most=MOST_NAMES))


def as_wanted(names: Sequence[str]) -> str:
    return "\n".join(names) if len(names) <= _MOST_WANTED else _ANY_NAME


class Signal(NamedTuple):
    attributes: bytes
    name: str
    id: str | None
    # What the signals of a history and its backlog may add up to.
    most_bytes: int


class Signalled(NamedTuple):
    steered: Steered
    # As `Run.handlers` has them, if the payload must be checked first.
    handlers: bytes | None


@script("signal.lua", WhenFull.REFUSE, stores_values=True)
def _signal(*, id: str, key: str | None, nonce: str, signal: Signal, is_checked: bool, written: list[str]) -> Signalled:
    """Add a signal to an open run's history, unless Redis has lost a large value that was `written` for it."""


@script("has_decider.lua", WhenFull.RUN)
def has_decider(*, run_id: str, requirement: str) -> bool:
    """Whether a worker that is polling this run's list meets the requirement."""


def stored(store: Store, message: Mapping[str, Any], *, frees_room: bool = False) -> Signal:
    return Signal(
        dumps(packing.packed_event(store, message, frees_room=frees_room))[1:-1],
        message["name"],
        signal_id(message),
        MAX_SIGNAL_BYTES,
    )


def signal(store: Store, id: str, message: Mapping[str, Any], key: str | None = None) -> None:
    written: list[str] = []
    store = store.noting_large_values(written.append)
    nonce, sent, is_checked = new_id(), stored(store, message), False
    send = partial(_signal, store, id=id, key=key, nonce=nonce, written=written)
    while (reply := send(signal=sent, is_checked=is_checked)).steered != "ok":
        if reply.steered is Steered.VALUE_LOST:
            written.clear()
            sent = stored(store, message)
        else:
            is_checked |= prepare_to_repeat(store, id, message, reply)


def prepare_to_repeat(store: Store, id: str, message: Mapping[str, Any], reply: Signalled) -> bool:
    """Raise a refusal, wait while the run is trying to end, or check the signal. Returns whether it did the last."""
    if reply.handlers:
        _check(store, id, message, json.loads(reply.handlers))
    elif reply.steered is Steered.HELD:
        time.sleep(_HELD_FOR)
    else:
        cancelling.check("signal", id, reply.steered)
    return reply.handlers is not None


def names_taken(store: Store, id: str) -> list[str]:
    known = json.loads(store.call("HGET", store.keys.run + id, Run.handlers) or "{}")
    return sorted({*known.get("schemas", ()), *known.get("awaited", ())})


def misfit_of(payload: Any, schema: Mapping[str, Any]) -> str | None:
    """Why a handler with this schema would not take the payload, if it would not."""
    return _checker(dumps(schema)).misfit(payload)


@lru_cache(maxsize=256)
def _checker(schema: bytes) -> Published:
    return Published("", {}, json.loads(schema))


def _check(store: Store, id: str, message: Mapping[str, Any], known: Mapping[str, Any]) -> None:
    """An unknown name is only doubtful, since the code may yet come to wait for it."""
    name, schemas = message["name"], known["schemas"]
    misfit = misfit_of(message["payload"], schemas[name]) if name in schemas else None
    is_known = name in schemas or name in known.get("awaited", [name])  # Too many names are not listed.
    if (is_known and not misfit) or has_decider(store, run_id=id, requirement=known["later_build"]):
        return
    if misfit:
        raise InvalidInput(f"the payload of signal {name}{misfit}")
    hint = suggest(name, [*schemas, *known["awaited"]])
    log.warning("run %s has no handler for the signal %r, and keeps it unread until it has.%s", id, name, hint)
