"""An outbox for SQLAlchemy: a task or run is stored in your transaction, and the app's workers relay it to Redis."""

from collections.abc import Awaitable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, overload

from sqlalchemy import Connection, Engine, MetaData, Table
from sqlalchemy.orm import Session, scoped_session

from clockout._app.calls import Kind
from clockout._app.definitions import Activity, Workflow
from clockout._client.async_client import AsyncClient
from clockout._client.async_handles import AsyncRunHandle, AsyncTaskHandle
from clockout._client.client import Client
from clockout._client.handles import RunHandle, TaskHandle
from clockout._core.errors import InvalidInput
from clockout._core.text import quoted
from clockout._outbox import sqlalchemy_commits
from clockout._outbox.sqlalchemy_database import SqlAlchemyDatabase
from clockout._outbox.table import NAME, check_name
from clockout._outbox.writing import BaseOutbox, HeldCall

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, AsyncSession, async_scoped_session

    _AsyncSession = AsyncSession | AsyncConnection | async_scoped_session[Any]
    _Session = Session | Connection | scoped_session[Any]

__all__ = ["HeldCall", "Outbox"]

P = ParamSpec("P")
R = TypeVar("R")


class Outbox(BaseOutbox):
    """A table that stores tasks and runs in your own transactions, until the app's workers move them to Redis.

    A committed call reaches Redis exactly once, in the order of writing. A transaction that is still open holds up no
    other transaction's calls. A call that is rolled back is never sent.

    Each worker has one child process for each outbox, the relay. One relay at a time polls the table, every 20 ms, and
    another takes over about 2 s after it dies. If the database is a file or is on localhost, each host has an active
    relay, which is safe. `worker --burst` empties the outbox before it exits.

    Args:
        engine: The engine of your database. It may be async.
        table: The table's name.
        metadata: Define the table in this `MetaData`, so that Alembic or `create_all` creates it.
        client: Calls get this client's headers and keys, and their handles use its Redis. The default is `app.client`.

    Attributes:
        table: SQLAlchemy's `Table`.

    Example:
        ```python
        outbox = Outbox(engine)
        outbox.create_table()
        app.outbox(outbox)

        with Session(engine) as session, session.begin():
            outbox.enqueue(session, reserve, "lamp")
        ```
    """

    def __init__(
        self,
        engine: "Engine | AsyncEngine",
        *,
        table: str = NAME,
        metadata: MetaData | None = None,
        client: Client | AsyncClient | None = None,
    ) -> None:
        if not isinstance(client, Client | AsyncClient | None):
            raise InvalidInput(f"client must be a clockout.Client or AsyncClient, not {quoted(client)}")
        self._sql = SqlAlchemyDatabase(engine, check_name(table), metadata)
        super().__init__(self._sql, client._blocking if isinstance(client, AsyncClient) else client)
        self.table: Table = self._sql.definition
        self._insert = self.table.insert()

    def create_table(self) -> None:
        """Create the table, unless it is there. Several processes may call this at once."""
        self._sql.create()

    @overload
    def enqueue(
        self, session: "_Session", activity: Activity[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs
    ) -> TaskHandle[R]: ...
    @overload
    def enqueue(
        self, session: "_Session", activity: Activity[P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> TaskHandle[R]: ...
    @overload
    def enqueue(self, session: "_Session", activity: str, /, *args: Any, **kwargs: Any) -> TaskHandle[Any]: ...
    def enqueue(self, session: Any, activity: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Store a task in your transaction, without contacting Redis. The task runs only if the transaction commits.

        A `delay` and the timeouts count from when the row reaches Redis. Until then, only the handle and the outbox's
        own client can find the task.

        Args:
            session: A `Session` or a `Connection` on the outbox's database.
            activity: The activity, a copy from its `options(...)`, or its name.
            *args: The activity's positional arguments.
            **kwargs: The activity's keyword arguments.

        Returns:
            A handle that works after the commit. Its `result()` waits for the relay, and actions such as `cancel()`
                wait for up to 10 s. It has no `is_new` if the call is by name, or has an `id` or `Unique`.

        Raises:
            InvalidInput: The arguments do not fit. A call by name to another app is checked later, by the relay.
        """
        return self._add(session, "activity", activity, args, kwargs)

    @overload
    def start(
        self, session: "_Session", workflow: Workflow[P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> RunHandle[R]: ...
    @overload
    def start(self, session: "_Session", workflow: str, /, *args: Any, **kwargs: Any) -> RunHandle[Any]: ...
    def start(self, session: Any, workflow: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Store a run of `workflow` in the transaction of `session`. `args` and `kwargs` are as for `enqueue`."""
        return self._add(session, "workflow", workflow, args, kwargs)

    async def aenqueue(
        self, session: "_AsyncSession", activity: Activity[..., Any] | str, /, *args: Any, **kwargs: Any
    ) -> AsyncTaskHandle[Any]:
        """Store a task of `activity` with `args` and `kwargs`, as `enqueue` does, in an async `session`."""
        return AsyncTaskHandle(await self._add_async(session, "activity", activity, args, kwargs))

    async def astart(
        self, session: "_AsyncSession", workflow: Workflow[..., Any] | str, /, *args: Any, **kwargs: Any
    ) -> AsyncRunHandle[Any]:
        """Store a run of `workflow` with `args` and `kwargs`, as `start` does, in an async `session`."""
        return AsyncRunHandle(await self._add_async(session, "workflow", workflow, args, kwargs))

    def __repr__(self) -> str:
        return f"<Outbox {self._sql.place}>"

    def _add(self, session: Any, kind: Kind, target: object, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        session = session() if isinstance(session, scoped_session) else session
        if not isinstance(session, Session | Connection):
            advice = "await aenqueue or astart" if _is_async(session) else "give it the one that has your transaction"
            raise InvalidInput(f"an outbox takes a Session or a Connection, not {type(session).__name__}: {advice}")
        written = self._write(kind, target, args, kwargs)
        if written.capture:
            sqlalchemy_commits.at_commit(session, written.capture)
        elif written.row:
            session.execute(self._insert, written.row._asdict())
        return written.handle

    async def _add_async(self, session: Any, *call: Any) -> Any:
        if not _is_async(session):
            kind = type(session).__name__
            raise InvalidInput(f"aenqueue and astart take an AsyncSession or an AsyncConnection, not {kind}")
        return await (session if hasattr(session, "run_sync") else session()).run_sync(self._add, *call)


def _is_async(session: object) -> bool:
    """By name, since importing those classes needs greenlet."""
    return any(it.__name__ in ("AsyncSession", "AsyncConnection", "async_scoped_session") for it in type(session).mro())
