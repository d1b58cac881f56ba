"""What the outboxes of SQLAlchemy and Django share: turning a call into a row, and seeing to the rows that are held."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

from clockout._app import options
from clockout._app.app import Registry
from clockout._app.calls import Call, Kind
from clockout._app.definitions import Definition
from clockout._client.client import Client, outboxes
from clockout._client.handles import Handle
from clockout._client.service import Service
from clockout._core.errors import InvalidInput, NotFound
from clockout._core.ids import new_id
from clockout._core.limits import check_id, check_limit
from clockout._execute import integrations
from clockout._outbox import bodies
from clockout._outbox.handles import handle_for, handle_of_row
from clockout._outbox.table import Database, NewRow, State, Table, opened


@dataclass(frozen=True)
class HeldCall:
    """A call that an outbox could not send, from `outbox.held()`.

    A call is postponed if no worker has its name or its encryption key, or if there is no room for its large value.
    The relay sends it once that changes. Later calls go ahead of it, except for those that must keep their order.

    A call is refused if its id is taken or its arguments do not fit. It stays until you retry or discard it, and its
    handle raises `Refused`. It never became a task or a run, so no `on_end` hook hears of it.

    Attributes:
        id: The id to give to `retry` or `discard`.
        name: The name of its activity or workflow.
        reason: Why it was not sent.
        is_refused: Whether it is refused, and not only postponed.
        written: When it was written to the table.
    """

    id: str
    name: str
    reason: str
    is_refused: bool
    written: datetime


class Written(NamedTuple):
    handle: Handle[Any]
    # Under `testing.capture` there is no row, and `capture` is to be called at the commit.
    row: NewRow | None
    capture: Callable[[], object] | None = None


class BaseOutbox:
    def __init__(self, database: Database, client: Client | None) -> None:
        self._database, self._given_client = database, client
        self._registry = Registry()
        outboxes[id(self)] = self

    @property
    def _client(self) -> Client:
        return self._given_client or self._registry.sender.blocking

    def held(self, limit: int = 100) -> list[HeldCall]:
        """Return the calls that were refused or postponed, the oldest first, and `limit` of them at most."""
        check_limit(limit)
        shown = self._client._own._store.keyring.shown_text
        with opened(self._database) as table:
            return [
                HeldCall(it.id, it.name, shown(it.reason or ""), it.state == State.REFUSED, _as_time(it.written_at))
                for it in table.held(limit)
            ]

    def retry(self, id: str) -> None:
        """Have the relay try the held call with this `id` again. Raises `NotFound` if no such call is held."""
        with opened(self._database) as table:
            _expect_held(table, id)
            table.put_in(State.WAITING, [id])

    def discard(self, id: str) -> None:
        """Delete the held call with this `id`, without sending it. Raises `NotFound` if no such call is held."""
        with opened(self._database) as table:
            _expect_held(table, id)
            table.delete([id])

    def _is_for(self, client: Client) -> bool:
        """It makes no client for an app that has none yet."""
        return client is (self._given_client or self._registry.sender._blocking)

    def _handle_of_row(self, id: str) -> Handle[Any] | None:
        """For `client.task` and `client.run`."""
        return handle_of_row(self._client._service, self._database, id)

    def _join(self, registry: Registry) -> None:
        """For `app.outbox`."""
        self._registry = registry
        if self._database not in registry.outboxes:
            registry.outboxes.append(self._database)

    def _write(self, kind: Kind, given: object, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Written:
        """It asks Redis nothing."""
        service, id = self._client._service, new_id()
        target = self._client._target(kind, given, "enqueue" if kind == "activity" else "start")
        options.refuse_outside_workflow(target.name, target.given_for_call)
        if not target.options.on_commit:
            raise InvalidInput(f"on_commit=False would do nothing for {target.name} in an outbox. Use a Client")
        if target.function is None and (known := self._registry.of_kind(kind).get(target.name)):
            target = known.with_options(target.given)
        if not isinstance(service, Service):
            return _captured(service, target, id, args, kwargs)
        call = service.allowing(_prepare, target, args, kwargs)
        with integrations.sending(kind, call.name, call.options, (call.options.id or id,)) as traced:
            keyring, is_checked = service._store.keyring, target.function is not None
            body = service.allowing(bodies.written, keyring, call.with_options(traced), is_checked=is_checked)
        row = NewRow(id, kind, call.name, time.time(), body)
        return Written(handle_for(service, self._database, id, call, target), row)


def _expect_held(table: Table, id: str) -> None:
    row = table.find(check_id(id))
    if row is None or row.state == State.WAITING:
        raise NotFound(f"the outbox holds no call with the id {id}; held() lists those that it does")


def _prepare(target: Definition, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
    if target.function is not None:
        return target.prepare(args, kwargs)
    return Call(target.kind, target.name, target.options, target.signature.dump_input(args, kwargs))


def _captured(service: Service, target: Definition, id: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Written:
    submit = service.submit
    call = submit.prepare(target := submit.resolve(target), args, kwargs)
    handle = handle_for(service, None, id, call, target)

    def send() -> None:
        handle.id = (submit.enqueue(call, handle.id) if call.kind == "activity" else submit.start(call, id))[0]

    return Written(handle, None, send)


def _as_time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
