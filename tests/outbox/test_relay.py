"""Each row is sent once and in order, whatever becomes of the relay, Redis or the database."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy

from clockout import NotFound
from clockout._outbox import delivering
from clockout._outbox.relay import Relay
from clockout._outbox.table import Table, opened
from clockout.outbox import Outbox
from tests.outbox import app
from tests.outbox.conftest import Shop
from tests.support.servers import wait_until

pytestmark = pytest.mark.slow


def delivered(fleet, endpoint):
    return [int(it.split()[-1]) for it in fleet.events(f"deliver {endpoint} ")]


def is_gone(client, id):
    try:
        client._service.inspect.read(id)
    except NotFound:
        return True
    return False


def test_rows_of_different_activities_and_options_reach_redis_in_their_order(shop):
    with shop.engine.begin() as connection:
        targets = [app.deliver, app.deliver.options(headers={"a": "b"}), app.deliver.options(keep_result=5)]
        ids = [shop.outbox.enqueue(connection, targets[n % 3], "a", n).id for n in range(700)]
    shop.turn()
    assert shop.queued() == ids


def test_several_relays_at_once_send_each_row_once_and_in_order(shop):
    with shop.engine.begin() as connection:
        ids = [shop.outbox.enqueue(connection, app.deliver, "a", n).id for n in range(1200)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: shop.turn(), range(3)))
    assert (shop.queued(), shop.rows()) == (ids, [])


def test_a_transaction_that_commits_late_holds_nothing_up_and_is_not_missed(on_postgres):
    relay = on_postgres.relay()
    with on_postgres.engine.begin() as slow:
        late = on_postgres.outbox.enqueue(slow, app.deliver, "a", 1)
        early = on_postgres.enqueue(app.deliver, "b", 1)
        on_postgres.turn(relay)
    on_postgres.turn(relay)
    assert on_postgres.queued() == [early.id, late.id]


def test_a_relay_dies_before_deleting_rows_whose_work_has_run_and_expired(on_postgres, fleet):
    shop = on_postgres
    with shop.engine.begin() as connection:
        task = shop.outbox.enqueue(connection, app.deliver.options(keep_result=0), "task", 0)
        named = shop.outbox.enqueue(connection, app.deliver.options(keep_result=0, id="chosen"), "named", 0)
        run = shop.outbox.start(connection, app.ship.options(keep_history=0), "run")
    first = shop.worker(env={"PAUSE": "before deleting"})
    fleet.sees("paused before deleting")
    wait_until(lambda: len(fleet.events("deliver")) == 3)
    wait_until(lambda: all(is_gone(fleet.client, it.id) for it in (task, named, run)))
    first.kill()
    assert len(shop.rows()) == 3
    shop.worker()
    assert shop.start(app.ship, "last").result(30)
    assert sorted(fleet.events("deliver")) == [f"deliver {it} 0" for it in ("last", "named", "run", "task")]


def test_a_killed_relay_is_replaced_in_its_worker(on_sqlite, fleet):
    on_sqlite.worker(env={"PAUSE": "before deleting"})
    on_sqlite.enqueue(app.deliver, "a", 1)
    os.kill(fleet.sees("paused before deleting")["pid"], signal.SIGKILL)
    fleet.open("relay")
    on_sqlite.enqueue(app.deliver, "a", 2).result(30)
    assert delivered(fleet, "a") == [1, 2]


def test_another_worker_takes_over_from_a_relay_that_hangs_and_that_worker_still_stops(on_postgres, fleet):
    hung = on_postgres.worker(env={"PAUSE": "before deleting"})
    on_postgres.enqueue(app.in_line, "a", 1)
    fleet.sees("paused before deleting")
    on_postgres.worker()
    on_postgres.enqueue(app.in_line, "a", 2).result(30)
    hung.term().exits()
    assert delivered(fleet, "a") == [1, 2]


@pytest.mark.parametrize("write", [lambda it: it.enqueue(app.deliver, "a", 1), lambda it: it.start(app.ship, "a")])
def test_a_relay_that_wakes_after_the_receipts_have_gone_sends_nothing(on_sqlite, server, fleet, write):
    write(on_sqlite)
    frozen = on_sqlite.relay()
    frozen._check_in()
    with opened(on_sqlite.outbox._database) as table:
        parcels = frozen._unpack(table, table.next_batch())
    on_sqlite.turn()
    server.raw.set(fleet.store.keys.clock_ahead, 61_000)
    on_sqlite.turn()
    assert not server.raw.exists(fleet.store.keys.receipts)
    with pytest.raises(delivering.ReadTooLongAgo):
        delivering.deliver(fleet.store, parcels, frozen._read_at)


def test_a_receipt_outlasts_a_long_time_with_no_relay(on_sqlite, server, fleet, monkeypatch):
    task = on_sqlite.enqueue(app.deliver, "a", 1)
    with monkeypatch.context() as patch:
        patch.setattr(Table, "delete", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            on_sqlite.turn()
    fleet.client.task(task.id).delete()
    server.raw.set(fleet.store.keys.clock_ahead, 30 * 86400 * 1000)
    on_sqlite.turn()
    assert (on_sqlite.queued(), on_sqlite.rows()) == ([], [])


@pytest.mark.redis("--appendonly", "yes", "--appendfsync", "always")
def test_through_a_redis_outage(shop, server, fleet):
    worker = shop.worker()
    shop.enqueue(app.in_line, "a", 0).result(30)
    server.kill()
    tasks = [shop.enqueue(app.in_line, "a", n) for n in range(1, 20)]
    worker.says("cannot be relayed")
    server.start()
    tasks[-1].result(60)
    assert delivered(fleet, "a") == list(range(20))


def test_through_a_database_outage(on_postgres, postgres, fleet):
    worker = on_postgres.worker(env={"PAUSE": "before deleting"})
    on_postgres.enqueue(app.deliver, "a", 1)
    fleet.sees("paused before deleting")
    postgres.crash()
    try:
        fleet.open("relay")
        assert on_postgres.doctor_says("cannot be relayed").level == "problem"
    finally:
        postgres.start()
    on_postgres.enqueue(app.deliver, "a", 2).result(30)
    assert delivered(fleet, "a") == [1, 2]
    assert "Traceback" not in worker.says("is being relayed again").log


@pytest.mark.parametrize("change", [("CONFIG", "SET", "maxmemory"), ("ACL", "SETUSER", "default")])
def test_rows_wait_while_redis_is_full_or_forbids_a_write(on_sqlite, server, change):
    refuse, allow = ("1", "0") if "maxmemory" in change else ("-rpush", "+rpush")
    relay = on_sqlite.relay()
    ids = [on_sqlite.enqueue(app.deliver, "a", n).id for n in range(3)]
    server.raw.execute_command(*change, refuse)
    with pytest.raises(Exception, match=r"out of memory|refused a command"):
        on_sqlite.turn(relay)
    server.raw.execute_command(*change, allow)
    on_sqlite.turn(relay)
    assert on_sqlite.queued() == ids


def test_a_burst_relays_what_was_there_and_what_its_tasks_write(on_sqlite, fleet):
    on_sqlite.enqueue(app.count_down, 3)
    fleet.launch("--burst", app="tests.outbox.app").exits()
    assert fleet.events("count") == ["count 3", "count 2", "count 1", "count 0"]


def test_only_one_idle_worker_is_connected_to_the_database(on_postgres):
    on_postgres.fleet.workers(2, app="tests.outbox.app")
    on_postgres.enqueue(app.deliver, "a", 1).result(30)
    others = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    assert wait_until(lambda: on_postgres.sql(others) == [(1,)])


def test_a_relay_that_loses_the_lead_closes_its_connection(on_postgres):
    on_postgres.worker()
    on_postgres.loses_its_connection_with_the_lead(on_postgres.fleet.store)


@pytest.mark.parametrize("differs_in", ["user", "options"])
def test_tables_of_one_name_in_two_schemas_are_both_relayed(on_postgres, fleet, differs_in):
    other = on_postgres.engine.url.database + "_other"
    on_postgres.sql(f"CREATE ROLE {other} LOGIN; CREATE SCHEMA AUTHORIZATION {other}")
    on_postgres.sql(f"ALTER ROLE {other} SET search_path = {other}")
    on_postgres.worker()
    assert on_postgres.enqueue(app.deliver, "a", 1).result(30) == "a1"
    url = on_postgres.url
    url = url.replace("test@", f"{other}@") if differs_in == "user" else f"{url}?options=-csearch_path={other}"
    second = Shop(fleet, url)
    second.worker()
    assert second.enqueue(app.deliver, "b", 1).result(30) == "b1"


def test_a_password_has_no_part_in_a_lease(fleet):
    urls = [f"postgresql+psycopg://ann:{it}@127.0.0.1/shop?sslpassword={it}" for it in ("old", "new")]
    old, new = (Relay(fleet.store, Outbox(sqlalchemy.create_engine(it))._database) for it in urls)
    assert (old._name, old._label) == (new._name, "clockout_outbox of shop at 127.0.0.1")
