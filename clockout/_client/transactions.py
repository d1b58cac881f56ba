"""Holding a task or run back until Django's transaction commits. A process without Django pays a lookup for this."""

import contextlib
import contextvars
import functools
import logging
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast
from weakref import WeakKeyDictionary, WeakValueDictionary

from clockout._client.handles import Handle
from clockout._client.service import Service
from clockout._core.errors import ClockoutError, NotFound, Refused

log = logging.getLogger("clockout")

# One of Django's connections to a database.
Connection = Any

# How many blocks each connection had open when `testing.capture` began. They are the test's, like a `TestCase`'s own.
_blocks_of_a_test: dict[Connection, int] = {}
# The transactions around a coroutine, for the thread that works on its behalf.
_lent: contextvars.ContextVar[Sequence[Connection]] = contextvars.ContextVar("lent", default=())
# For each connection, the first call that was held back under each place and chosen id.
_by_id: WeakKeyDictionary[Connection, WeakValueDictionary[tuple[object, str], "Unsent"]] = WeakKeyDictionary()


def open_now() -> list[Connection]:
    """The connections of this thread that are in a transaction. One that is around a whole test does not count."""
    if "django.db" not in sys.modules:
        return []
    if found := _in_transactions():
        send_what_a_test_has_committed(found)
    return [it for it in found if _has_own_transaction(it)]


async def open_around_the_loop() -> list[Connection]:
    """The same for the code that waits for this coroutine, in `async_to_sync` or in `asyncio.run`."""
    if "django.db" not in sys.modules:
        return []
    from asgiref.sync import AsyncToSync, sync_to_async

    if getattr(AsyncToSync.executors, "current", None):
        return await sync_to_async(open_now)()
    return open_now()


@contextlib.contextmanager
def lending(connections: list[Connection]) -> Iterator[None]:
    """What is called inside, through `sync_to_async`, waits for these too."""
    token = _lent.set(connections)
    try:
        yield
    finally:
        _lent.reset(token)


class Unsent:
    """A callback for Django's `on_commit`. Until it has run, it is what the handles have in place of a service.

    `chosen` has the calls whose ids were chosen, by place and id, for `held_back` to find.
    """

    def __init__(
        self,
        connections: list[Connection],
        handles: Sequence[Handle[Any]],
        send: Callable[[], Sequence[Handle[Any]]],
        chosen: Mapping[tuple[object, str], Any],
        *,
        may_merge: bool = False,
    ) -> None:
        for connection in filter(is_manual, connections):
            raise Refused(
                f"nothing was sent: autocommit is off for the database {connection.alias!r}, so the call cannot wait "
                "for a commit. Use transaction.atomic() with autocommit on, or send it at once with on_commit=False"
            )
        self._handles, self._send, self._context = handles, send, contextvars.copy_context()
        self._ids, self._first_id, self.chosen = {it.id for it in handles}, handles[0].id, chosen
        self._commits = {connection: _Commit(self) for connection in connections}
        self._commits_left = len(connections)
        self._error: ClockoutError | None = None
        self.afterwards: list[Callable[[], object]] = []
        for handle in handles:
            handle._service = cast(Service, self)  # noqa: SLF001
            if may_merge:
                handle.__class__ = _with_no_id_yet(cast(Any, type(handle)))
                del handle.id, handle.is_new
        for connection, commit in self._commits.items():
            _on_commit(connection, commit)
            _by_id.setdefault(connection, WeakValueDictionary()).update(dict.fromkeys(chosen, self))

    def has(self, id: str) -> bool:
        return self._commits_left > 0 and id in self._ids

    def is_waiting(self) -> bool:
        """False once it is sent, or any of its transactions has rolled it back."""
        left = [commit in _commits_of(it) for it, commit in self._commits.items() if not commit.has_run]
        return bool(left) and all(left)

    def note_commit(self) -> None:
        """A refusal is logged and kept for the handles, since raising it would stop the commit's other callbacks."""
        self._commits_left -= 1
        if self._commits_left:
            return
        try:
            for handle, sent in zip(self._handles, self._context.run(self._send), strict=True):
                handle._become(sent)  # noqa: SLF001
        except ClockoutError as error:
            self._error = error
            if not isinstance(error, Refused):
                raise
            log.error("%s was refused when its transaction committed: %s", self._first_id, error)
            return
        for action in self.afterwards:
            action()

    def __getattr__(self, name: str) -> Any:
        send_what_a_test_has_committed()
        if (service := self._handles[0]._service) is not cast(Service, self):  # noqa: SLF001
            return getattr(service, name)
        raise self._error or _not_sent(self._first_id)


class _Commit:
    """One database's. A test may call it a second time."""

    def __init__(self, unsent: Unsent) -> None:
        self.unsent, self.has_run = unsent, False

    def __call__(self) -> None:
        if not self.has_run:
            self.has_run = True
            self.unsent.note_commit()


class _EarlierSavepoints(set[str]):
    """Django drops a callback at a rollback to a savepoint in its set, but puts only those of `atomic` there.

    This has those of `savepoint()` too. Their ids end in a number that rises.
    """

    latest = 0

    def __contains__(self, id: object) -> bool:
        number = str(id).rpartition("_x")[2]
        return super().__contains__(id) or (number.isdecimal() and int(number) <= self.latest)


def _on_commit(connection: Connection, commit: _Commit) -> None:
    connection.on_commit(commit)
    if connection.run_on_commit and connection.run_on_commit[-1][1] is commit:
        of_blocks, *rest = connection.run_on_commit[-1]
        savepoints = _EarlierSavepoints(of_blocks)
        savepoints.latest = connection.savepoint_state
        connection.run_on_commit[-1] = (savepoints, *rest)
        connection.clean_savepoints = functools.partial(_clean_savepoints, connection)


def _clean_savepoints(connection: Connection) -> None:
    """The numbers must go on rising while a call waits, or a later savepoint would pass for an earlier one."""
    if not any(_commits_of(connection)):
        type(connection).clean_savepoints(connection)


@functools.cache
def _with_no_id_yet(kind: Any) -> Any:
    """A handle's class for a call that `Unique` may merge at the commit. Other handles pay nothing for it."""

    def unset(handle: Handle[Any], name: str) -> Any:
        if name in ("id", "is_new"):
            send_what_a_test_has_committed()
            if isinstance(unsent := cast(object, handle._service), Unsent):  # noqa: SLF001
                raise unsent._error or NotFound(  # noqa: SLF001
                    f"this call has no {name} yet, since Unique may merge it with another when its transaction "
                    "commits. Read it after the commit, or send the call at once with on_commit=False"
                )
        return object.__getattribute__(handle, name)

    def shown(handle: Handle[Any]) -> str:
        is_unsent = isinstance(cast(object, handle._service), Unsent)  # noqa: SLF001
        return "<TaskHandle, not sent>" if is_unsent else str(kind.__repr__(handle))

    return type(kind.__name__, (kind,), {"__slots__": (), "__getattr__": unset, "__repr__": shown})


def held_back(key: tuple[object, str], connections: list[Connection]) -> Any:
    """What an earlier call that waits for one of these has in its `chosen`, or None."""
    for connection in connections:
        if (unsent := _by_id[connection].get(key) if connection in _by_id else None) and unsent.is_waiting():
            return unsent.chosen[key]
    return None


def when_sent(handle: Handle[Any], action: Callable[[], object]) -> None:
    if isinstance(service := cast(object, handle._service), Unsent):  # noqa: SLF001
        service.afterwards.append(action)
    else:
        action()


def id_so_far(handle: Handle[Any]) -> str:
    """Also of a call that `Unique` may yet merge at the commit."""
    service = cast(object, handle._service)  # noqa: SLF001
    return service._first_id if isinstance(service, Unsent) else handle.id  # noqa: SLF001


def after_commits(connections: list[Connection], id: str, action: Callable[[], object]) -> None:
    """Call `action` once these have all committed, or at once if there are none. Errors name it by the `id`."""
    handle = Handle[Any](cast(Service, None), id, None)

    def send() -> list[Handle[Any]]:
        action()
        return [Handle(cast(Service, None), id, None)]

    if connections:
        Unsent(connections, [handle], send, {})
    else:
        action()


def refuse_if_unsent(id: str, connections: list[Connection]) -> None:
    """For a lookup by id, which would otherwise say that there is no such thing."""
    if any(commit.unsent.has(id) for connection in connections for commit in _commits_of(connection)):
        raise _not_sent(id)


@contextlib.contextmanager
def in_a_test() -> Iterator[None]:
    before = dict(_blocks_of_a_test)
    _blocks_of_a_test.update({it: len(it.atomic_blocks) for it in _in_transactions()})
    try:
        yield
    finally:
        _blocks_of_a_test.clear()
        _blocks_of_a_test.update(before)


def send_what_a_test_has_committed(connections: list[Connection] | None = None) -> bool:
    """A `TestCase` never commits. So when somebody looks, what its blocks have left without a rollback is sent."""
    found = _in_transactions() if connections is None else connections
    due = [commit for it in found if not _has_own_transaction(it) for commit in _commits_of(it)]
    for commit in due:
        commit()
    return bool(due)


def _not_sent(id: str) -> NotFound:
    return NotFound(
        f"{id} has not been sent: that happens when its transaction commits, and never after a rollback. "
        "Use it after the commit, or send it at once with on_commit=False"
    )


def _in_transactions() -> list[Connection]:
    connections = getattr(sys.modules.get("django.db"), "connections", None)
    if connections is None or not sys.modules["django.conf"].settings.configured:
        return []
    found = [*connections.all(initialized_only=True), *_lent.get()]
    if (asyncio := sys.modules.get("asyncio")) and (loop := asyncio._get_running_loop()):  # noqa: SLF001
        asyncio._set_running_loop(None)  # noqa: SLF001  Django hides a thread's connections while a loop runs on it.
        try:
            found += connections.all(initialized_only=True)
        finally:
            asyncio._set_running_loop(loop)  # noqa: SLF001
    return [it for it in dict.fromkeys(found) if it.in_atomic_block or is_manual(it)]


def is_manual(connection: Connection) -> bool:
    """Whether autocommit was turned off by hand. Django then runs no callback at a commit, even for a block inside."""
    if connection.in_atomic_block:
        return not connection.commit_on_exit
    return connection.connection is not None and not connection.autocommit


def _has_own_transaction(connection: Connection) -> bool:
    if not connection.in_atomic_block:
        return is_manual(connection)
    own = connection.atomic_blocks[_blocks_of_a_test.get(connection, 0) :]
    return bool(own) and not own[-1]._from_testcase  # noqa: SLF001


def _commits_of(connection: Connection) -> Iterator[_Commit]:
    return (it for _, it, *_ in connection.run_on_commit if isinstance(it, _Commit) and not it.has_run)
