"""The names that every script may use. A script may also use the types in its own declaration."""

import base64
import enum
import json
import zlib
from types import SimpleNamespace
from typing import NamedTuple

from clockout._app.headers import ALWAYS_INCIDENTAL
from clockout._app.options import FLOW_OPTIONS
from clockout._core.ids import MADE_UP
from clockout._core.limits import (
    FAILURES_KEPT,
    LEAST_KEPT,
    MAX_HISTORY,
    MAX_STREAM,
    MOST_SESSIONS,
    RESULTS_KEPT,
    SET_ASIDE,
)
from clockout._core.reasons import CANCELLED_WHILE_STUCK, Reason, StopReason
from clockout._redis import fields
from clockout._redis.formats import FORMAT, MISMATCH, NEEDS_KEY
from clockout._redis.keys import FOR_JOBS, OWN_LIST, RESTART_LIST, SHUTDOWN_LIST, Keys
from clockout._values import envelopes

REPEAT_WINDOW = 30  # The seconds within which a client may send a call again: its retries, and a timeout or two.
REQUEST_EXPIRY = 60  # The seconds within which a decider must take a shutdown request.
RELAY_WINDOW = 60  # The seconds within which a relay must send the rows that it has read from an outbox.
TOO_LATE = "too late"  # In place of a run's key, for a relay that took longer.
WRITE_AGAIN = -1  # The reply to an enqueue, if Redis has lost a large input since that was written.
FIRST_ROUND = "first"
# What one call carries each way, before the task that takes it past this.
CALL_BYTES = 256 * 1024
BATCH_BYTES = 4 * 2**20  # The same for the inputs of one batch.
BYTES_OF_AN_ENTRY = 64  # What each chunk counts for towards the size of its stream, on top of its own bytes.
MOST_CHUNKS = 500  # That one call adds to streams.
DEATHS_KEPT = 3600  # The seconds for which a worker's death is shown.
UNKNOWN_ACTIVITY = "waiting for a worker that knows the activity "
PUT_OFF = "waiting for its time"
MOST_IN_RECORD = 4096  # The bytes of an input or an output. A larger one lies beside its task's record.
# Results that are kept for the default time: beyond so many for one list, the oldest go once they are so old.
MOST_RECENT = 100_000
_ONE_UPSET = 60_000  # Signs of lost writes that come within so many milliseconds are taken for one loss.
UPSETS = {
    fields.Upset.REPLACED: "Redis has restarted, failed over or moved the fleet, and may have lost its last writes",
    fields.Upset.STRAYS: "Redis had claims that no process held, as it does after losing writes",
    fields.Upset.WENT_BACK: "Redis went back in time, as it does in a failover or a restore, and lacks its last writes",
}
_UPDATE_MEMORY = 120  # The seconds for which the outcome of an update is kept, if its id was made up.
FLEET_STATS = "fleet"  # The field of a step's statistics that is for no activity.
NO_LANE = "0 - - -"  # What a task would be in that has no priority, fair key, limit or rate. It is on the plain list.
HOOKS_LANE = "101 - - -"  # Above every priority, so that `on_end` hooks keep up with any backlog.
NO_KEY = "9Ij0jZvBQLls"  # The key of a limit or a rate that has no `by`.
# Pollers that are known by name, which is part of each claim's token.
SUSPECTS_POLLER = "suspects"  # Then a number, up to:
SUSPECTS_POLLERS = 4
ORDERS_POLLER = "orders"
BUILT_IN_POLLER = "shutdown"  # It decides shutdowns and restarts.


class Polling(enum.StrEnum):
    """Whether a worker may claim."""

    OPEN = "open"
    CUT_SHORT = "cut short"  # It may, and the call ended before the lists did.
    CLOSED = "closed"
    REPEAT = "repeat"  # The call had been made before, so this answers the first one.


class Start(enum.StrEnum):
    STARTED = "started"
    JOINED = "joined"
    HELD_BY_RUN = "run"
    HELD_BY_CLOSED_RUN = "closed run"
    HELD_BY_TASK = "task"
    VALUE_LOST = "value lost"  # Redis has lost a large value since that was written, so the caller writes it again.


class Steered(enum.StrEnum):
    OK = "ok"
    MISSING = "missing"
    CLOSED = "closed"
    IS_TASK = "task"
    IS_RQ_JOB = "rq job"
    HISTORY_FULL = "full"
    # A signal is sent again after these: once the run has tried to end, or once its payload has been checked.
    HELD = "held"
    UNCHECKED = "unchecked"
    VALUE_LOST = "value lost"  # The same, once its large payload has been written again.


class Choice(enum.StrEnum):
    """What came of choosing workers."""

    OK = "ok"
    TOO_FEW = "too_few"
    BELOW_KEEP = "keep"
    UNKNOWN_NAME = "unknown"
    EXPIRED = "expired"
    CLOSED = "closed"


class Placement(NamedTuple):
    """Where a task with flow control waits."""

    lane: str
    # The keys of its limit and its rate, in words as JSON; and the sizes of those that are declared.
    limit_key: str | None
    rate_key: str | None
    rules: str | None
    unique: str | None = None
    # In milliseconds.
    debounce: int | None = None
    max_delay: int | None = None
    # The key of its `ordered_by`, as a digest and in words.
    order: str | None = None
    order_key: str | None = None


class Receipt(NamedTuple):
    """For a call that comes from an outbox."""

    row: str
    read_at: int


def last_place(id: str, first_key: str) -> str:
    """What a closed run is stored under, once something else has taken its id."""
    return id + SET_ASIDE + first_key


def rq_exc_string(text: str) -> bytes:
    """A failure's text as RQ's result stream holds it."""
    return base64.b64encode(zlib.compress(text.encode(errors="backslashreplace")))


_CONSTANTS = SimpleNamespace(
    format=str(FORMAT),
    format_mismatch=MISMATCH,
    needs_key=NEEDS_KEY,
    start_of_large=envelopes.START_OF_LARGE.decode(),
    start_of_envelope=envelopes.START_OF_ANY.decode(),
    gathered=envelopes.GATHERED,
    sealed_text=envelopes.SEALED,
    compressed_text=envelopes.COMPRESSED,
    max_stream=MAX_STREAM,
    bytes_of_an_entry=BYTES_OF_AN_ENTRY,
    one_upset=_ONE_UPSET,
    upsets=json.dumps(UPSETS),
    no_lane=NO_LANE,
    hooks_lane=HOOKS_LANE,
    no_key=NO_KEY,
    always_incidental=",".join(sorted(ALWAYS_INCIDENTAL)),
    for_jobs=FOR_JOBS,
    flow_options=",".join(sorted(FLOW_OPTIONS)),
    most_in_record=MOST_IN_RECORD,
    most_recent=MOST_RECENT,
    least_kept=LEAST_KEPT,
    results_kept=RESULTS_KEPT,
    results_kept_as_text=str(RESULTS_KEPT),
    failures_kept=FAILURES_KEPT,
    fleet_stats=FLEET_STATS,
    other_stats="(other)\n(other)",
    put_off=PUT_OFF,
    cancelled_while_stuck=CANCELLED_WHILE_STUCK,
    made_up=MADE_UP,
    update_memory=_UPDATE_MEMORY,
    last_place=SET_ASIDE,
    repeat_window=REPEAT_WINDOW,
    relay_window=1000 * RELAY_WINDOW,
    too_late=TOO_LATE,
    write_again=WRITE_AGAIN,
    outbox_kept=86400,
    request_expiry=1000 * REQUEST_EXPIRY,
    first_round=FIRST_ROUND,
    own_list=OWN_LIST,
    shutdown_list=SHUTDOWN_LIST,
    restart_list=RESTART_LIST,
    call_bytes=CALL_BYTES,
    batch_bytes=BATCH_BYTES,
    deaths_kept=DEATHS_KEPT,
    unknown_activity=UNKNOWN_ACTIVITY,
    suspects_poller=SUSPECTS_POLLER,
    suspects_pollers=SUSPECTS_POLLERS,
    max_history=MAX_HISTORY,
    most_sessions=MOST_SESSIONS,
)


def names(prefix: str) -> dict[str, object]:
    stored = [kind for kind in vars(fields).values() if getattr(kind, "__module__", "") == fields.__name__]
    kinds = {kind.__name__: kind for kind in (*stored, StopReason, Reason, Polling, Start, Steered, Choice)}
    return {**kinds, "Key": Keys(prefix), "Const": _CONSTANTS}
