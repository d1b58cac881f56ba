"""The worker's side of a task: claiming it and settling it, in one call."""

import base64
import functools
import json
import logging
import time
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from clockout._core.encoding import dumps
from clockout._core.limits import millis
from clockout._define.options import TaskOptions
from clockout._store.keys import FORMAT
from clockout._store.redis.connection import Argument, Link
from clockout._store.redis.scripts import rq_exc_string
from clockout._store.states import rq_time

log = logging.getLogger("clockout.worker")

Role = Literal["alone", "shared", "solo", "orders"]
Settlement = tuple[Argument, ...]

_AMISS = {
    b"stale": "task %s is no longer this worker's, so its outcome here was rejected",
    b"deleted": "task %s was deleted or timed out while it ran, so its outcome is dropped",
    b"missing": "dropped %.200r from a task list: there is no such job",
}


class Claim:
    """A task that this process holds. Its methods write the settlement for each way that it can end."""

    def __init__(self, token: str, reply: Sequence[Any]) -> None:
        id, list, format, self._data, self._options, failures, self._details, run, verdict, deferrals, *rest = reply
        self.token = token
        self.id: str = id.decode()
        self.list: str = list.decode()
        # Enqueued with plain RQ, so its data may be a pickle.
        self.is_foreign = format is None
        self.is_too_new = format is not None and int(format) > FORMAT
        self.attempt = int(failures or 0) + 1
        self.run_id: str | None = run and run.decode()
        self.deferrals = int(deferrals or 0)
        self._enqueued_at, cancel = rest
        # How an earlier attempt ended whose process did not live to say so.
        self.verdict: str | None = (verdict or cancel) and (verdict or cancel).decode()
        self.new_details = b""

    @property
    def options(self) -> TaskOptions:
        return _options(self._options or b"{}")

    @property
    def details(self) -> Any:
        return json.loads(self._details) if self._details else None

    @property
    def job_hash(self) -> dict[bytes, bytes]:
        """The hash of a foreign job, without its empty fields, which mean the same to RQ as absent ones."""
        words = iter(self._data)
        return {field: value for field, value in zip(words, words, strict=True) if value}

    @property
    def waited(self) -> float:
        return max(time.time() - (rq_time(self._enqueued_at) or time.time()), 0)

    def call(self) -> tuple[str, list[Any], dict[str, Any]]:
        """The activity's name and input. RQ compresses them if it saves the job again, as a requeue does."""
        name, _, args, kwargs = json.loads(self._data if self._data[:1] == b"[" else zlib.decompress(self._data))
        return name, args, kwargs

    def completed(self, result: bytes, took: float) -> Settlement:
        if self.run_id is None:
            result = b"" if result == b"null" else base64.b64encode(result)
        return self._settlement("completed", result, "", took)

    def completed_foreign(self, serialized: bytes, default_ttl: int, took: float) -> Settlement:
        return self._settlement("completed", base64.b64encode(serialized), default_ttl, took)

    def failed(self, error: Mapping[str, Any], took: float = 0, *, timed_out: bool = False) -> Settlement:
        text = rq_exc_string(error["traceback"] or f"{error['type']}: {error['message']}")
        return self._settlement("timed_out" if timed_out else "failed", dumps(error), text, took)

    def retried(self, error: Mapping[str, Any], wait: float, took: float) -> Settlement:
        return self._settlement("retried", dumps(error), millis(wait), took)

    def deferred(self, note: str, wait: float) -> Settlement:
        return self._settlement("deferred", note, millis(wait), 0)

    def handed_back(self) -> Settlement:
        """Back to the front of its list, with no retry spent; or cancelled for good, if somebody asked for that."""
        return self._settlement("handed_back", "", "", 0)

    def _settlement(self, outcome: str, payload: Argument, text: Argument, took: float) -> Settlement:
        return self.id, self.token, self.list, outcome, payload, text, self.new_details, f"{took:.6f}"


@functools.lru_cache(maxsize=512)
def _options(stored: bytes) -> TaskOptions:
    return TaskOptions.load(json.loads(stored))


def call_number() -> int:
    """Rises across all the processes of a machine, so a seat's new occupant carries on from the last one."""
    return time.monotonic_ns() // 1000


class Seat:
    """One process's place in a worker. Only one thread may claim through it."""

    def __init__(self, link: Link, incarnation: str, name: str, role: Role) -> None:
        self._link = link
        self._incarnation = incarnation
        self._name = name
        self._role = role
        self._script = "exchange!" if role == "orders" else "exchange"
        # Whether the worker could claim, at the last exchange.
        self.is_open = True
        # Whether that exchange showed the lists to have no more.
        self.saw_empty = False
        # Foreign jobs that it could not settle, because they have dependents.
        self.left_to_rq: list[str] = []

    def exchange(self, settled: Iterable[Settlement], want: int, lists: Sequence[str], bell: str = "") -> list[Claim]:
        number = call_number()
        words = [word for settlement in settled for word in settlement]
        state, claimed, amiss = self._link.script(
            self._script, self._incarnation, self._name, number, want, self._role, ",".join(lists), bell, *words
        )
        self.is_open, self.saw_empty, self.left_to_rq = state != 0, state == 1 and len(claimed) < want, []
        for id, what in zip(amiss[::2], amiss[1::2], strict=True):
            if what == b"dependents":
                self.left_to_rq.append(id.decode())
            else:
                log.warning(_AMISS[what], id.decode(errors="replace"))
        token = f"{self._incarnation}.{self._name}.{number}"
        return [Claim(token, reply) for reply in claimed]


def store_details(link: Link, claim: Claim) -> str:
    """Returns why the attempt should stop, if it should."""
    return str(link.script("progress", claim.id, claim.token, claim.new_details).decode())


def release(link: Link, incarnation: str, seat: str, *, crashed: bool, note: str, verdicts: Mapping[str, str]) -> int:
    """Take back what the seat's last occupant held. Returns how many tasks went back to their lists."""
    pairs = [word for pair in verdicts.items() for word in pair]
    return int(link.script("release", incarnation, seat, call_number(), "crash" if crashed else "", note, *pairs))
