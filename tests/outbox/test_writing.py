"""What a producer can put in an outbox, and the handle that it gets."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal

import pytest
import sqlalchemy
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from clockout import Activity, App, Cancelled, Client, ClockoutError, InvalidInput, NotFound, ResultTimeout
from clockout.outbox import Outbox
from tests.outbox import app

pytestmark = pytest.mark.slow

PARCEL = app.Parcel(weight=Decimal("1.10"), day=date(2030, 1, 2))


def test_a_task_and_a_run_are_sent_once_their_transaction_commits(shop):
    shop.worker()
    with Session(shop.engine) as session:
        task, run = shop.outbox.enqueue(session, app.deliver, "a", 1), shop.outbox.start(session, app.ship, "b")
        assert shop.rows() == []
        session.commit()
    assert (task.result(30), run.result(30)) == ("a1", "b0")
    assert shop.is_emptied()


def test_a_rollback_takes_the_call_with_it(shop):
    with Session(shop.engine) as session:
        task = shop.outbox.enqueue(session, app.deliver, "a", 1)
        session.rollback()
    assert shop.rows() == []
    with pytest.raises(NotFound):
        task.result(30)


def test_a_rollback_to_a_savepoint_takes_only_the_later_calls(on_postgres):
    session = scoped_session(sessionmaker(on_postgres.engine))
    kept = on_postgres.outbox.enqueue(session, app.deliver, "a", 1)
    savepoint = session.begin_nested()
    on_postgres.outbox.enqueue(session, app.deliver, "a", 2)
    savepoint.rollback()
    session.commit()
    assert [row.id for row in on_postgres.rows()] == [kept.id]


def test_writing_needs_no_redis(on_sqlite):
    nowhere = Outbox(on_sqlite.engine, client=Client(f"unix://{on_sqlite.fleet.folder}/no-redis"))
    on_sqlite.enqueue(app.in_line.options(id="chosen"), "a", 1, outbox=nowhere)
    on_sqlite.enqueue("deliver", "a", 2, outbox=nowhere)
    on_sqlite.enqueue(app.measure, bytes(200_000), outbox=nowhere)
    with on_sqlite.engine.begin() as connection:
        nowhere.start(connection, app.ship.options(id="run"), "a")
    assert len(on_sqlite.rows()) == 4


def test_values_arrive_equal_with_the_code_by_name_and_when_large(shop):
    shop.worker()
    assert shop.enqueue(app.weigh, PARCEL, at=Decimal(2)).result(30).weight == Decimal("2.20")
    assert shop.enqueue("weigh", PARCEL, Decimal(3)).result(30) == {"weight": Decimal("3.30"), "day": PARCEL.day}
    assert [shop.enqueue(it, b"\0\xff" * 600_000).result(30) for it in (app.measure, "measure")] == [1_200_000] * 2


def test_by_name_an_object_does_not_arrive_as_a_dict_where_no_annotation_can_rebuild_it(on_sqlite):
    on_sqlite.worker()
    assert on_sqlite.enqueue("kind_of", (1, 2)).result(30) == "tuple"
    with pytest.raises(ClockoutError, match="Parcel"):
        on_sqlite.enqueue("kind_of", PARCEL).result(30)


def test_a_call_has_its_clients_headers_and_its_own(on_sqlite):
    on_sqlite.worker()
    outbox = on_sqlite.with_client(headers=lambda: {"tenant": "acme"})
    task = on_sqlite.enqueue(app.headers.options(headers={"request": "7"}), outbox=outbox)
    assert task.result(30) == {"tenant": "acme", "request": "7"}


def test_the_default_client_is_the_apps(on_sqlite):
    own, outbox = App(), Outbox(on_sqlite.engine)
    own.outbox(outbox)
    own.client = Client(on_sqlite.fleet.url, headers={"tenant": "acme"})
    assert on_sqlite.enqueue(app.headers, outbox=outbox).describe().headers == {"tenant": "acme"}


def test_items_of_a_batch(on_sqlite):
    on_sqlite.worker()
    assert [on_sqlite.enqueue(it, 2).result(30) for it in (app.double, "double")] == [4, 4]


def test_a_handle_tells_of_a_call_that_is_still_in_the_outbox(on_sqlite):
    task = on_sqlite.enqueue(app.deliver, "a", 1)
    found = task.describe()
    assert (task.status(), found.waits_for) == ("queued", "the outbox's relay")
    assert found.input == {"endpoint": "a", "event": 1}
    with pytest.raises(ResultTimeout, match="still in the outbox"):
        task.result(0)


def test_a_handle_steers_its_task_and_its_run(on_sqlite):
    on_sqlite.worker()
    task, run = on_sqlite.enqueue(app.deliver.options(delay=3600), "a", 1), on_sqlite.start(app.wait_for_go)
    on_sqlite.is_emptied()
    task.cancel()
    run.signal("go", "now")
    assert run.result(30) == "now"
    with pytest.raises(Cancelled):
        task.result(30)


def test_the_handle_of_a_merged_call_follows_its_twin(on_sqlite):
    first, second = (on_sqlite.enqueue(app.refresh, "ann") for _ in range(2))
    on_sqlite.turn()
    assert on_sqlite.queued() == [first.id] == [second.describe().id]
    with pytest.raises(NotFound, match="cannot tell"):
        _ = second.is_new


def test_async_sessions_and_a_worker_with_an_async_engine(shop):
    url = shop.url.replace("sqlite:", "sqlite+aiosqlite:")
    shop.worker(env={"OUTBOX_URL": url, "IS_ASYNC": "1"})

    async def send():
        engine = create_async_engine(url)
        outbox = Outbox(engine, client=shop.fleet.client)
        outbox.create_table()
        async with AsyncSession(engine) as session, session.begin():
            task = await outbox.aenqueue(session, app.deliver, "a", 1)
            with pytest.raises(InvalidInput, match="await aenqueue"):
                outbox.enqueue(session, app.deliver, "a", 2)
        async with engine.begin() as connection:
            run = await outbox.astart(connection, app.ship, "b")
        await engine.dispose()
        return await task.result(30), await run.result(30), await task.status()

    assert asyncio.run(send()) == ("a1", "b0", "completed")


def test_several_processes_may_create_the_table_at_once(postgres):
    engine = sqlalchemy.create_engine(postgres.new_url(), poolclass=sqlalchemy.NullPool)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: Outbox(engine).create_table(), range(6)))
    assert sqlalchemy.inspect(engine).get_table_names() == ["clockout_outbox"]


def test_the_table_may_be_among_the_apps_own_in_a_schema(on_postgres):
    on_postgres.sql('CREATE SCHEMA "Shop"')
    metadata = sqlalchemy.MetaData(schema="Shop")
    on_postgres.outbox = Outbox(on_postgres.engine, table="Jobs", metadata=metadata, client=on_postgres.fleet.client)
    metadata.create_all(on_postgres.engine)
    task = on_postgres.enqueue(app.deliver, "a", 1)
    on_postgres.turn()
    assert on_postgres.queued() == [task.id]


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda it: it.enqueue(app.deliver, "a", "one"), "event"),
        (lambda it: it.enqueue(app.ship, "a"), "enqueue takes an activity"),
        (lambda it: it.enqueue(app.deliver.options(on_commit=False), "a", 1), "would do nothing"),
        (lambda it: it.enqueue(Activity.named("x").options(on_cancel="wait")), "would do nothing"),
        (lambda it: it.outbox.enqueue(it.engine, app.deliver, "a", 1), "a Session or a Connection, not Engine"),
        (lambda it: asyncio.run(it.outbox.aenqueue(Session(), app.deliver, "a", 1)), "an AsyncSession"),
        (lambda it: Outbox(it.url), "takes a SQLAlchemy engine"),
        (lambda it: Outbox(it.engine, table="a b"), "letters, digits"),
        (lambda it: Outbox(it.engine, metadata=Session), "Base.metadata"),
        (lambda it: Outbox(it.engine, client="redis://"), "clockout.Client"),
        (lambda it: App().outbox(it.engine), "Outbox\\(engine\\), not a Engine"),
    ],
)
def test_a_mistake_is_refused_and_stores_nothing(on_sqlite, call, said):
    with pytest.raises(InvalidInput, match=said):
        call(on_sqlite)
    assert on_sqlite.rows() == []


def test_a_call_by_name_is_checked_at_once_by_the_outboxs_own_app(on_sqlite):
    own = App()
    own.activity(app.deliver.__wrapped__)
    own.outbox(on_sqlite.outbox)
    with pytest.raises(InvalidInput, match="event"):
        on_sqlite.enqueue("deliver", "a", "one")
