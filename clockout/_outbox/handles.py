"""Handles on calls that may still be in an outbox."""

import asyncio
import math
import time
from datetime import UTC, datetime
from typing import Any, cast

from clockout._app.calls import Call, readable_input
from clockout._app.definitions import Definition
from clockout._client import transactions
from clockout._client.handles import Handle, RunHandle, TaskHandle
from clockout._client.service import Service
from clockout._core.errors import NotFound, Refused, ResultTimeout
from clockout._core.models import Description, RunInfo, TaskInfo
from clockout._outbox import bodies
from clockout._outbox.table import Database, Row, State, opened
from clockout._redis.store import Store
from clockout._tasks.merged import standing_for
from clockout._values import failures

_LOOK_EVERY = 0.02
_ACTIONS_WAIT = 10.0


def _read_row(store: Store, database: Database, id: str) -> tuple[Row, bodies.Body] | None:
    with opened(database) as table:
        row = table.find(id)
        body = row and table.body_of(row)
    return (row, bodies.opened(store.keyring, body)) if row and body else None


def describe_row(store: Store, database: Database, id: str) -> Description | None:
    """None unless the outbox has this row. One that was refused has failed."""
    if not (found := _read_row(store, database, id)):
        return None
    row, call = found
    is_refused, reason = row.state == State.REFUSED, store.keyring.shown_text(row.reason or "")
    return Description(
        id=call["options"].get("id") or id,
        name=row.name,
        status="failed" if is_refused else "queued" if row.kind == "activity" else "running",
        input=readable_input(**call["input"]),
        headers=dict(call["options"].get("headers") or {}),
        error=failures.record("Refused", reason) if is_refused else None,
        waits_for=None if is_refused else f"the outbox's relay{reason and ': '}{reason}",
        enqueued=datetime.fromtimestamp(row.written_at, UTC),
    )


def handle_for(service: Service, database: Database | None, row: str, call: Call, target: Definition) -> Handle[Any]:
    """There is no `database` under `testing.capture`."""
    kind = _Task if call.kind == "activity" else _Run
    handle: Handle[Any] = kind(service, call.options.id or row, target, True)
    if call.options.id or call.options.given.get("unique") or target.function is None:
        del handle.is_new
    if database:
        handle._service = cast(Service, _UntilRelayed(service, database, row, handle))
    return handle


def handle_of_row(service: Service, database: Database, id: str) -> Handle[Any] | None:
    """None unless the outbox has this row."""
    if not (found := _read_row(service._store, database, id)):
        return None
    row, call = found
    chosen = call["options"].get("id")
    handle: Handle[Any] = (TaskHandle if row.kind == "activity" else RunHandle)(service, chosen or id, None)
    handle._service = cast(Service, _UntilRelayed(service, database, id, handle))
    return handle


def _unset(handle: Handle[Any], name: str) -> Any:
    if name == "is_new":
        raise NotFound("an outbox does not ask Redis, so it cannot tell whether this call repeats another")
    return object.__getattribute__(handle, name)


_Task = type("TaskHandle", (TaskHandle,), {"__slots__": (), "__getattr__": _unset})
_Run = type("RunHandle", (RunHandle,), {"__slots__": (), "__getattr__": _unset})


class _UntilRelayed:
    """What a handle has in place of a service. It is its own `inspect`, and looks in the table before it asks Redis."""

    def __init__(self, service: Service, database: Database, row: str, handle: Handle[Any]) -> None:
        self._service, self._database, self._row, self._handle = service, database, row, handle
        self.inspect, self.whole = self, service.inspect.whole

    def describe(self, _: str, key: str | None) -> Description:
        found = describe_row(self._service._store, self._database, self._row)
        return found or self._service.inspect.describe(self._id(), key)

    def read(self, _: str, key: str | None) -> Description | TaskInfo | RunInfo:
        found = describe_row(self._service._store, self._database, self._row)
        return found or self._service.inspect.read(self._id(), key)

    def wait(self, _: str, timeout: float | None, key: str | None) -> TaskInfo | RunInfo:
        left = self._wait_for_relay(timeout)
        return self._service.inspect.wait(self._handle.id, left, key)

    async def wait_async(self, _: str, timeout: float | None, key: str | None) -> TaskInfo | RunInfo:
        until = _deadline(timeout)
        while not await asyncio.to_thread(self._has_left, until):
            await asyncio.sleep(_LOOK_EVERY)
        return await self._service.inspect.wait_async(self._handle.id, _left(until), key)

    def __getattr__(self, name: str) -> Any:
        """A handle reads its id after this, and so gets that of a unique twin."""
        if name in ("control", "incidents", "stream", "history"):
            self._wait_for_relay(_ACTIONS_WAIT)
        return getattr(self._service.inspect if name in ("stream", "history") else self._service, name)

    def _wait_for_relay(self, timeout: float | None) -> float | None:
        """Returns what is left of the timeout."""
        until = _deadline(timeout)
        while not self._has_left(until):
            time.sleep(_LOOK_EVERY)
        return _left(until)

    def _has_left(self, until: float) -> bool:
        transactions.refuse_if_unsent(self._row, transactions.open_now())  # Django shows a thread its own rows.
        with opened(self._database) as table:
            row = table.find(self._row)
        if row is None:
            self._id()
            return True
        reason = self._service._store.keyring.shown_text(row.reason or "is a worker of its app running?")
        if row.state == State.REFUSED:
            raise Refused(f"{self._handle.id} was refused when it was relayed: {reason}")
        if time.monotonic() >= until:
            raise ResultTimeout(f"{self._handle.id} is still in the outbox: {reason}")
        return False

    def _id(self) -> str:
        self._handle.id = standing_for(self._service._store, self._handle.id)
        return self._handle.id


def _deadline(timeout: float | None) -> float:
    return math.inf if timeout is None else time.monotonic() + timeout


def _left(until: float) -> float | None:
    return None if until == math.inf else max(until - time.monotonic(), 0)
