"""A claimed task, and the settlement for each way that it can end."""

import enum
from binascii import b2a_base64
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from clockout._app.calls import arguments_in
from clockout._app.options import TaskOptions
from clockout._core.limits import LARGE, MAX_DURATION, millis
from clockout._core.reasons import StopReason
from clockout._redis.vocabulary import MOST_IN_RECORD, Placement
from clockout._tasks.record import parse_shared, run_id_in
from clockout._values import failures
from clockout._values.encoding import dumps, loads
from clockout._values.envelopes import START_OF_ANY
from clockout._values.sealing import Keyring

_WITHOUT_COLUMNS = 17  # The length of a record's first line that has only its kind and its time.


class Outcome(enum.StrEnum):
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    RETRIED = "retried"
    DEFERRED = "deferred"
    HANDED_BACK = "handed_back"
    POSTPONED = "postponed"
    REFILED = "refiled"
    LEFT_OPEN = "left open"
    SPLIT = "split"


class Setback(NamedTuple):
    """Any outcome but a result."""

    outcome: Outcome
    error: bytes | None = None
    # The milliseconds until the task is back on its list.
    wait: int | None = None
    # Whether its code was never called.
    is_unbegun: bool = False
    # For a retry that a `RetryAfter` has asked for.
    holds_rate: bool = False
    # For a deferral: why, and what it requires of a worker.
    note: str | None = None
    requirement: str | None = None
    # For a task that is filed anew: what it gains, and all the options of flow control that it then has.
    placement: Placement | None = None
    flow_options: str | None = None
    # For a task that is left open, whose `wait` is what is left of its `start_to_close`.
    secret: str | None = None
    heartbeat_within: int | None = None
    # For a task whose batch has failed as a whole.
    batch_size: int | None = None


class Settlement(Struct):
    id: str
    token: str
    task_list: str
    # In microseconds.
    took: int
    # Of its result, its details and its error, in bytes.
    size: int
    result: bytes | None = None
    # Whether it is like most: a success of a plain task, with a small result and no new details.
    is_plain: bool = False
    # The last heartbeat's, if this attempt sent any.
    details: bytes | None = None
    setback: Setback | None = None
    is_rq_job: bool = False
    # For a job that has succeeded and sets no `result_ttl`.
    default_ttl: int | None = None
    # Whether its result is large, and has yet to be stored apart.
    is_unpacked: bool = False
    # Whether another task of its batch counts for the call that they shared.
    is_batched: bool = False

    @property
    def is_counted(self) -> bool:
        """Among its worker's attempts that have completed or failed."""
        return not self.setback or bool(self.setback.error)


class Past(NamedTuple):
    """What a claimed task's record does not say."""

    # Its place in the reply, from 1.
    place: int = 0
    task_list: str = ""
    failures: int = 0
    deferrals: int = 0
    details: bytes | None = None
    # How an earlier attempt ended whose process did not live to say so.
    pending_failure: StopReason | None = None
    # What it required of a worker when it was last deferred.
    requirement: str | None = None
    queued_at: int | None = None
    flow_options: str = ""
    # The milliseconds that are left of its `schedule_to_close`.
    closes_in: int | None = None
    first_started: int | None = None


_JOB_OPTIONS = TaskOptions({})
_NO_KEYS = Keyring.empty()


class Claim:
    """A task or a plain RQ job that this process holds. Each way that it can end has a method, for its settlement."""

    # These are as most tasks have them.
    is_rq_job = False
    keyring = _NO_KEYS  # A plain RQ job is never sealed, since RQ's own code reads it.
    data = b""
    # On the first of a batch: all of its claims.
    batch: "Sequence[Claim]" = ()
    # Why its large input could not be fetched.
    unreadable: Exception | None = None
    run_id: str | None = None
    slots = 1
    attempt = 1
    deferrals = 0
    pending_failure: StopReason | None = None
    requirement: str | None = None
    closes_in: int | None = None
    # The seconds since its first attempt began.
    tried_before = 0.0
    new_details: bytes | None = None
    _details: bytes | None = None
    _queued_at: int | None = None

    def __init__(self, id: str, token: str, stored: Any, claimed_at: int, keyring: Keyring = _NO_KEYS) -> None:
        """`stored` is a task's record, or the words of a job's hash. `claimed_at` is by Redis's clock, in µs."""
        self.id, self.token, self._claimed_at = id, token, claimed_at
        if type(stored) is bytes:
            self._first_line, line, self.data = stored.split(b"\n", 2)
            self.keyring = keyring
            shared = parse_shared(line)
            self.task_list, self.activity, self.flow_options, self.schema, self.options, self._is_plain = shared
            if len(self._first_line) > _WITHOUT_COLUMNS and (run_id := run_id_in(self._first_line)):
                self.run_id, self._is_plain = run_id, False
        else:
            self.is_rq_job, self.activity, self.flow_options, self.options = True, "", [], _JOB_OPTIONS
            # Its empty fields mean the same to RQ as absent ones.
            words = iter(stored)
            self.job_hash = {field: value for field, value in zip(words, words, strict=True) if value}

    def add(self, past: Past) -> None:
        self.task_list, self.attempt, self.deferrals = past.task_list, past.failures + 1, past.deferrals
        self._details, self.pending_failure, self.requirement = past.details, past.pending_failure, past.requirement
        self._queued_at, self.closes_in = past.queued_at, past.closes_in
        if past.first_started:
            self.tried_before = max(self._claimed_at - past.first_started, 0) / 1e6
        self.flow_options = past.flow_options.split(",") if past.flow_options else []

    @property
    def arguments(self) -> tuple[list[Any], dict[str, Any]]:
        """A large input must have been fetched into `data`."""
        if self.unreadable:
            raise self.unreadable
        return arguments_in(self.keyring.open(self.data) if self.data.startswith(START_OF_ANY) else self.data)

    @property
    def details(self) -> Any:
        return self.keyring.open_value(loads(self._details)) if self._details else None

    @property
    def has_other_details(self) -> bool:
        """Than those with which its attempt began."""
        return bool(self.new_details and self.keyring.open_value(loads(self.new_details)) != self.details)

    @property
    def waited(self) -> float:
        """The seconds from when it joined its list until it was claimed."""
        since = self._queued_at or (self._claimed_at if self.is_rq_job else int(self._first_line[1:_WITHOUT_COLUMNS]))
        return (self._claimed_at - since) / 1e6 if self._claimed_at > since else 0

    def completed(self, result: bytes, took: float) -> Settlement:
        if len(result) > LARGE:
            return replace(self._set_back(None, took), result=result, is_unpacked=True)
        if self.keyring.seals:
            result = self.keyring.seal(result)
        size, details = len(result), self.new_details
        is_plain = self._is_plain and not details and size <= MOST_IN_RECORD
        size += len(details) if details else 0
        return Settlement(self.id, self.token, self.task_list, int(took * 1e6), size, result, is_plain, details)

    def completed_rq_job(self, serialized: bytes, default_ttl: int, took: float) -> Settlement:
        result = b2a_base64(serialized, newline=False)
        without = self._set_back(None, took)
        return replace(without, size=without.size + len(result), result=result, default_ttl=default_ttl)

    def failed(self, error: Mapping[str, Any], took: float = 0, *, timed_out: bool = False) -> Settlement:
        outcome = Outcome.TIMED_OUT if timed_out else Outcome.FAILED
        return self._set_back(Setback(outcome, self._stored(error)), took)

    def retried(self, error: Mapping[str, Any], wait: float, took: float, *, holds_rate: bool = False) -> Settlement:
        stored = self._stored(error)
        return self._set_back(Setback(Outcome.RETRIED, stored, wait=millis(wait) or None, holds_rate=holds_rate), took)

    def deferred(self, note: str, wait: float, requirement: str) -> Settlement:
        """Back on its list after the `wait`; or parked, if no live worker meets the `requirement`."""
        note = self.keyring.seal_note(note)
        setback = Setback(Outcome.DEFERRED, wait=millis(wait), is_unbegun=True, note=note, requirement=requirement)
        return self._set_back(setback)

    def postponed(self, wait: float, took: float) -> Settlement:
        """For a `RetryAfter`."""
        return self._set_back(Setback(Outcome.POSTPONED, wait=millis(wait)), took)

    def left_open(self, secret: str, took: float) -> Settlement:
        """To be completed by token."""
        wait = max(millis((self.options.start_to_close or MAX_DURATION) - took), 1)
        within = millis(self.options.heartbeat_timeout) or None
        return self._set_back(Setback(Outcome.LEFT_OPEN, wait=wait, secret=secret, heartbeat_within=within), took)

    def split(self, size: int, took: float) -> Settlement:
        """Back to the front, with no attempt spent, to run in a batch of at most this size."""
        return self._set_back(Setback(Outcome.SPLIT, batch_size=size), took)

    def refiled(self, placement: Placement, options: Iterable[str]) -> Settlement:
        """Under these options of flow control, with no attempt spent. The placement is of those that it gains."""
        flow_options = ",".join(sorted(options))
        return self._set_back(Setback(Outcome.REFILED, is_unbegun=True, placement=placement, flow_options=flow_options))

    def handed_back(self, *, has_begun: bool = True, wait: float = 0) -> Settlement:
        """Back to the front of its list, with no retry spent; or cancelled for good, if somebody asked for that."""
        return self._set_back(Setback(Outcome.HANDED_BACK, wait=millis(wait) or None, is_unbegun=not has_begun))

    def _stored(self, error: Mapping[str, Any]) -> bytes:
        """A history has its errors as they are, and so do RQ's tools. Runs may share a unique task."""
        if not (self.is_rq_job or self.run_id or "unique" in self.flow_options):
            error = failures.compressed(error)
        return dumps(self.keyring.seal_error(error))

    def _set_back(self, setback: Setback | None, took: float = 0) -> Settlement:
        micros, details = int(took * 1e6), self.new_details
        size = len(details or b"") + len((setback and setback.error) or b"")
        return Settlement(
            self.id, self.token, self.task_list, micros, size, None, False, details, setback, self.is_rq_job
        )
