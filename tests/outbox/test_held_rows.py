"""A row that cannot be sent is kept and reported, and holds up no other."""

import random

import pytest

from clockout import NotFound, Refused
from clockout._outbox.table import opened
from clockout._redis.store import Store
from clockout._values.sealing import new_key
from clockout._values.settings import ValueSettings
from tests.outbox import app
from tests.support.servers import wait_until

pytestmark = pytest.mark.slow


def store_with(fleet, keys):
    return Store(fleet.url, values=ValueSettings.of(keys))


def test_a_call_whose_id_is_taken_is_kept_and_reported(on_postgres, fleet):
    shop = on_postgres
    fleet.client.enqueue(app.deliver.options(id="taken"), "a", 0)
    before, refused, after = (
        shop.enqueue(app.deliver.options(id=id), "a", n) for n, id in enumerate([None, "taken", None], 1)
    )
    worker = shop.worker()
    assert (before.result(30), after.result(30)) == ("a1", "a3")
    with pytest.raises(Refused, match="belongs to another call of deliver, with other arguments"):
        refused.result(30)
    worker.says("was refused, and stays in the outbox")
    assert shop.doctor_says("has 1 refused row: the id taken belongs").level == "problem"
    assert "1 refused row" in fleet.starter("doctor", status=1).stdout


def test_a_refused_call_can_be_retried(on_sqlite, fleet):
    holder = fleet.client.enqueue(app.refresh.options(id="taken"), "ann")
    on_sqlite.enqueue(app.deliver.options(id="taken"), "a", 1)
    on_sqlite.turn()
    [held] = on_sqlite.outbox.held()
    assert (held.name, held.is_refused) == ("deliver", True)
    holder.delete()
    on_sqlite.outbox.retry(held.id)
    on_sqlite.turn()
    assert (fleet.client.task("taken").describe().name, on_sqlite.rows()) == ("deliver", [])


def test_a_refused_run_can_be_discarded(on_sqlite):
    for _ in range(2):
        on_sqlite.start(app.wait_for_go.options(id="one"))
    on_sqlite.turn()
    [held] = on_sqlite.outbox.held()
    assert "run one is still open" in held.reason
    on_sqlite.outbox.discard(held.id)
    assert on_sqlite.rows() == []


def test_a_call_that_is_not_held_cannot_be_discarded(on_sqlite):
    with pytest.raises(NotFound):
        on_sqlite.outbox.discard(on_sqlite.enqueue(app.deliver, "a", 1).id)


def test_the_same_call_under_one_id_is_a_repeat(on_sqlite):
    for _ in range(2):
        on_sqlite.enqueue(app.deliver.options(id="once"), "a", 1)
    last = on_sqlite.enqueue(app.deliver, "a", 2)
    on_sqlite.turn()
    assert (on_sqlite.queued(), on_sqlite.rows()) == (["once", last.id], [])


def test_a_row_that_makes_redis_fail_leaves_no_half_of_a_task(on_sqlite, server, fleet):
    server.raw.set(broken := fleet.store.keys.task_list + "broken", "not a list")
    tasks = [on_sqlite.enqueue(app.deliver.options(task_list=it), "a", 1) for it in ("default", "broken", "default")]
    on_sqlite.turn()
    server.raw.delete(broken)
    [held] = on_sqlite.outbox.held()
    assert (held.id, "WRONGTYPE" in held.reason) == (tasks[1].id, True)
    assert on_sqlite.queued() == [tasks[0].id, tasks[2].id]
    assert not server.raw.exists(fleet.store.keys.task + held.id)


def test_a_damaged_row_is_refused(on_sqlite):
    damaged = on_sqlite.enqueue(app.deliver, "a", 1)
    on_sqlite.sql("UPDATE clockout_outbox SET body = x'00ff'")
    sound = on_sqlite.enqueue(app.deliver, "a", 2)
    on_sqlite.turn()
    assert ([it.id for it in on_sqlite.outbox.held()], on_sqlite.queued()) == ([damaged.id], [sound.id])


def test_a_call_by_name_with_wrong_arguments_is_refused(on_sqlite):
    on_sqlite.worker()
    with pytest.raises(Refused, match="has no argument 'evnt'"):
        on_sqlite.enqueue("deliver", "a", evnt=1).result(30)


def test_a_call_by_name_waits_for_a_worker_that_has_it(on_postgres, fleet):
    shop = on_postgres
    shop.worker()
    early = shop.enqueue("later", 1)
    assert shop.enqueue(app.deliver, "a", 1).result(30)
    shop.doctor_says("1 row that cannot be sent yet: no worker has registered the activity later")
    source = "import clockout\napp = clockout.App()\n@app.activity(task_list='own')\ndef later(n: int): return n"
    fleet.worker(app=fleet.write("newer", source))
    assert early.result(30) == 1


@pytest.mark.redis("--maxmemory", "4mb")
def test_a_value_that_redis_has_no_room_for_is_postponed(on_sqlite, server):
    large = on_sqlite.enqueue(app.measure, random.Random(1).randbytes(6_000_000))
    small = on_sqlite.enqueue(app.deliver, "a", 1)
    on_sqlite.turn()
    assert [(it.id, it.is_refused) for it in on_sqlite.outbox.held()] == [(large.id, False)]
    assert on_sqlite.queued() == [small.id]
    server.raw.config_set("maxmemory", 0)
    on_sqlite.sql("UPDATE clockout_outbox SET retry_at = 0")
    on_sqlite.turn()
    assert on_sqlite.queued() == [small.id, large.id]


def test_a_sealed_fleets_rows_show_no_value_key_or_header(on_postgres, fleet, server):
    shop = on_postgres
    key = new_key()
    outbox = shop.with_client(keys=key, headers={"tenant": "hidden tenant"})
    small = shop.enqueue(app.in_line, "hidden endpoint", 1, outbox=outbox)
    large = shop.enqueue(app.measure, b"hidden " * 20_000, outbox=outbox)
    wrong = shop.enqueue("deliver", "a", "hidden number", outbox=outbox)
    assert "hidden" not in repr([[*row, bytes(row.body)] for row in shop.rows()])
    shop.worker(env={"CLOCKOUT_KEYS": key})
    assert (small.result(30), large.result(30)) == (None, 140_000)
    with pytest.raises(Refused, match="hidden number"):
        wrong.result(30)
    shop.doctor_says("1 refused row")
    assert "hidden" not in repr([shop.rows(), server.raw.hgetall(fleet.store.keys.outboxes)])


def test_rows_that_waited_for_their_key_go_before_later_ones(shop, fleet):
    old, new = new_key(), new_key()
    outbox = shop.with_client(keys=new)
    ids = [shop.enqueue(app.deliver, "a", n, outbox=outbox).id for n in range(3)]
    shop.turn(shop.relay(store_with(fleet, old)))
    assert [it.is_refused for it in outbox.held()] == [False] * 3
    ids.append(shop.enqueue(app.deliver, "a", 3, outbox=outbox).id)
    shop.turn(shop.relay(store_with(fleet, [old, new])))
    assert shop.queued() == ids


def test_a_worker_that_has_the_key_takes_over_from_one_that_lacks_it(on_sqlite):
    old, new = new_key(), new_key()
    on_sqlite.worker(env={"CLOCKOUT_KEYS": old})
    task = on_sqlite.enqueue(app.deliver, "a", 1, outbox=on_sqlite.with_client(keys=[new, old]))
    on_sqlite.doctor_says("which the worker lacks")
    on_sqlite.worker(env={"CLOCKOUT_KEYS": f"{old},{new}"})
    assert task.result(30) == "a1"
    assert wait_until(lambda: [it.level for it in on_sqlite.findings()] == ["ok"])


def test_a_plain_row_is_sealed_on_its_way_to_a_sealed_fleet_with_a_warning(on_sqlite, fleet, server, caplog):
    task = on_sqlite.enqueue(app.deliver, "hidden", 1)
    on_sqlite.turn(on_sqlite.relay(store_with(fleet, new_key())))
    assert b"hidden" not in server.raw.get(fleet.store.keys.task + task.id)
    assert "unsealed; give its producer CLOCKOUT_KEYS" in caplog.text


def test_a_row_that_makes_redis_fail_does_not_hold_up_its_key(on_sqlite, server, fleet):
    server.raw.set(broken := fleet.store.keys.task_list + "default", "not a list")
    on_sqlite.enqueue(app.in_line, "a", 1)
    on_sqlite.turn()
    server.raw.delete(broken)
    on_sqlite.worker("--concurrency", 4)
    with on_sqlite.engine.begin() as connection:
        tasks = [on_sqlite.outbox.enqueue(connection, app.in_line, "a", n) for n in range(2, 30)]
    tasks[-1].result(30)
    assert fleet.events("deliver") == [f"deliver a {n}" for n in range(2, 30)]


@pytest.mark.parametrize("is_in_one_batch", [True, False])
def test_an_ordered_row_does_not_overtake_a_postponed_one(shop, fleet, is_in_one_batch):
    old, new = new_key(), new_key()
    with_old, lacking = shop.with_client(keys=old), shop.relay(store_with(fleet, old))
    shop.enqueue(app.in_line, "a", 0, outbox=with_old)
    held = [shop.enqueue(app.in_line, "a", 1, outbox=shop.with_client(keys=new)).id]
    if not is_in_one_batch:
        shop.turn(lacking)
    held += [shop.enqueue(app.in_line, "a", n, outbox=with_old).id for n in (2, 3)]
    shop.enqueue(app.in_line.options(ordered_by=None), "b", 0, outbox=with_old)
    shop.enqueue(app.deliver.options(ordered_by="endpoint"), "c", 0, outbox=with_old)
    shop.turn(lacking)
    assert [it.id for it in with_old.held()] == held
    assert len({it.reason for it in with_old.held()}) == 1
    shop.worker(env={"CLOCKOUT_KEYS": f"{old},{new}"})
    fleet.sees("deliver a 3")
    assert fleet.events("deliver a") == [f"deliver a {n}" for n in range(4)]


def test_an_ordered_row_waits_only_for_rows_before_it(on_sqlite, fleet):
    keys = [new_key() for _ in range(3)]
    outboxes = [on_sqlite.with_client(keys=it) for it in keys]
    ids = [on_sqlite.enqueue(app.in_line, "a", n, outbox=it).id for n, it in enumerate(outboxes)]
    for known, held in [([keys[2]], ids), ([keys[2], keys[0]], ids[1:]), (keys, [])]:
        on_sqlite.turn(on_sqlite.relay(store_with(fleet, known)))
        assert [it.id for it in on_sqlite.outbox.held()] == held


def test_an_ordered_row_does_not_overtake_one_that_another_relay_has_just_released(shop, fleet):
    first = shop.enqueue(app.in_line, "a", 0)
    shop.sql("UPDATE clockout_outbox SET state = 1, reason = 'not yet', retry_at = 0")
    shop.enqueue(app.in_line, "a", 1)
    with opened(shop.outbox._database) as table:
        batch = table.next_batch()
        table.release_all_like(table.find(first.id))
        assert shop.relay()._unpack(table, batch) == []
    assert [it.state for it in shop.rows()] == [0, 0]
