"""Redis goes back in time while workers are running, and the fleet goes on from what is stored."""

import asyncio
import contextlib
import os
import signal
import time

import pytest

from clockout import Activity, AsyncClient
from clockout._fleet import choosing
from clockout._fleet.restart import turns
from clockout._redis.fields import Worker
from clockout._runs.decider.decisions import Fate
from clockout._tasks import enqueueing
from clockout._vault import packing
from tests.entities import app as entities
from tests.faults import shop
from tests.support.servers import wait_until
from tests.support.stored import KEYS, Timers

pytestmark = pytest.mark.slow

APP = "tests.faults.shop"
LEASE = 2
HOST = ("--host", "box", "--host-hook", "touch off")


class Restart:
    """Redis is killed, and comes back from a snapshot."""

    def __init__(self, server):
        self._server = server
        server.raw.save()

    def go_back(self):
        self._server.kill()
        self._server.start()


class InPlace:
    """The same process has older data from one instant to the next. No connection breaks, as behind a proxy."""

    DUMP_ALL = """
        local found = {}
        for i, key in ipairs(redis.call('KEYS', '*')) do
          found[i] = {key, math.max(redis.call('PTTL', key), 0), redis.call('DUMP', key)}
        end
        return found"""

    def __init__(self, server):
        self._raw = server.raw
        self._keys = server.raw.eval(self.DUMP_ALL, 0)

    def go_back(self):
        with self._raw.pipeline() as together:
            together.flushall()
            for key, ttl, dump in self._keys:
                together.restore(key, ttl, dump)
            together.execute()


@pytest.fixture(params=[Restart, InPlace])
def remember(request, server):
    return lambda: request.param(server)


@pytest.fixture
def start(fleet):
    return lambda *flags, **options: fleet.worker("--lease", LEASE, *flags, app=APP, **options)


def has_beaten_again(raw):
    """Wait until every worker has had a heartbeat that any snapshot so far lacks."""
    for incarnation in raw.zrange(KEYS.leases, 0, -1):
        key = KEYS.worker.encode() + incarnation
        for _ in range(2):  # The second shows that the first was acknowledged.
            last = raw.hget(key, Worker.last_beat)
            wait_until(lambda key=key, last=last: raw.hget(key, Worker.last_beat) != last)


def signals_in(run):
    return [it["payload"] for it in run.history() if it["type"] == "WorkflowExecutionSignaled" and it["name"] == "put"]


@pytest.mark.parametrize(("lost", "after"), [(1, 1), (3, 1), (1, 3)])
@pytest.mark.parametrize("decided_elsewhere", [False, True])
def test_a_decider_that_is_ahead_of_redis_goes_on_from_the_stored_history(
    hand, client, server, lost, after, decided_elsewhere
):
    run = client.start(shop.basket)
    with contextlib.closing(hand.decider(shop.app)) as decider:
        run.signal("put", "kept")
        decider.serve()
        before = InPlace(server)
        for _ in range(lost):
            run.signal("put", "lost")
            decider.serve()
        before.go_back()
        for _ in range(after):
            run.signal("put", "new")
            if decided_elsewhere:
                hand.decide(shop.app)
        run.signal("close")
        decider.serve()
    assert run.result(0) == signals_in(run) == ["kept", *["new"] * after]


def test_a_decision_whose_last_part_was_lost_is_finished(hand, client, server):
    run = client.start(shop.fan_out, 150)
    with contextlib.closing(hand.decider(shop.app)) as decider:
        decider.turn()
        assert decider.turn() == [Fate.PART_COMMITTED]
        before = InPlace(server)
        decider.serve()
        before.go_back()
        hand.die()
        hand.join()
        decider.serve()
        assert hand.claim_tasks() == 150
        for id in list(hand.claims):
            hand.complete(id, 1)
        decider.serve()
    assert run.result(0) == 150


def test_a_query_is_answered_from_the_stored_history(client, start, remember):
    start()
    run = client.start(shop.basket)
    run.signal("put", "kept")
    assert run.query("contents") == ["kept"]
    before = remember()
    run.signal("put", "lost")
    assert run.query("contents") == ["kept", "lost"]
    before.go_back()
    assert run.query("contents") == ["kept"]


@pytest.mark.parametrize("slots", [1, 4])
def test_a_task_whose_settlement_was_lost_runs_again_and_gives_its_permit_back(fleet, client, start, remember, slots):
    worker = start("--concurrency", slots)
    first = client.enqueue(shop.one_at_a_time, "first")
    fleet.sees("begin first")
    before = remember()
    fleet.open("first", "second", "later")
    first.result(20)
    client.enqueue(shop.gated, "later").result(20)  # A worker that has not had its reply would just settle again.
    before.go_back()
    assert client.enqueue(shop.one_at_a_time, "second").result(20) == "second"
    assert (first.result(20), fleet.events("begin first")) == ("first", ["begin first"] * 2)
    assert first.describe().attempt == 1
    worker.says("1 claim for this worker that it did not hold")


def test_a_lost_settlement_is_found_while_the_same_child_is_busy_and_cannot_answer(fleet, client, server, start):
    worker = start()
    first = client.enqueue(shop.gated, "first")
    fleet.sees("begin first")
    before = InPlace(server)
    fleet.open("first")
    client.enqueue(shop.gated, "long")
    child = fleet.sees("begin long")["pid"]
    with contextlib.ExitStack() as later:
        later.callback(worker.signal, signal.SIGCONT, tree=True)
        os.kill(child, signal.SIGSTOP)
        before.go_back()
        wait_until(lambda: first.status() == "queued")


def test_a_decision_whose_commit_was_lost_is_made_again(client, server, start):
    """The stored claim is of a decider that is not there, and of the one that is."""
    start()
    assert client.start(shop.fan_out, 1).result(20) == 1
    client.quiet(all=True)
    (worker,) = client.workers()
    runs = [client.start(shop.fan_out, 2) for _ in range(2)]
    with server.raw.pipeline() as together:
        for run, poller in zip(runs, ("decider1", "decider2"), strict=True):
            token = f"{worker.incarnation}.{poller}.1.1"
            together.hset(KEYS.run + run.id, "decision", token).hset(KEYS.deciding + worker.incarnation, token, run.id)
        together.delete(KEYS.decisions + "default").execute()
    client.resume(all=True)
    assert [run.result(20) for run in runs] == [2, 2]


def test_claims_that_are_held_are_never_given_back(fleet, client, server, start):
    worker = start("--concurrency", 32, "--lease", 1)
    long = client.enqueue(shop.gated, "long")
    fleet.sees("begin long")
    (incarnation,) = server.raw.zrange(KEYS.leases, 0, -1)
    beats = set()
    while len(beats) < 8:
        tasks, run = client.enqueue_many(shop.add, [{"a": 1}] * 300), client.start(shop.fan_out, 50)
        assert (tasks[-1].result(20), run.result(20)) == (1, 50)
        beats.add(server.raw.hget(KEYS.worker.encode() + incarnation, Worker.last_beat))
    fleet.open("long")
    assert (long.result(20), fleet.events("begin")) == ("long", ["begin long"])
    assert "did not hold" not in worker.log


def test_doctor_and_the_logs_say_that_redis_went_back(fleet, client, server, start, remember):
    def finding():
        return next(it for it in fleet.json("doctor")["findings"] if it["check"] == "lost writes")

    worker = start()
    before = remember()
    has_beaten_again(server.raw)
    assert finding()["level"] == "ok"
    before.go_back()
    worker.says("Redis went back in time")
    assert (finding()["level"], "went back in time" in finding()["found"]) == ("warning", True)
    assert sum("went back in time" in it["what"] for it in fleet.json("log")) == 1


def test_a_second_loss_soon_after_is_reported_too_with_how_far_redis_went_back(fleet, server, start):
    worker = start()
    for times in (1, 2):
        has_beaten_again(server.raw)
        before = Restart(server)
        has_beaten_again(server.raw)
        before.go_back()
        worker.says("Redis went back in time", times)
    assert sum("went back in time" in it["what"] for it in fleet.json("log")) == 2
    assert "it went back by about" in fleet.starter("doctor").stdout


def test_a_new_server_is_reported_even_if_no_loss_shows(start_redis, make_fleet):
    server = start_redis("--appendonly", "yes", "--appendfsync", "always")
    fleet = make_fleet(server.url)
    worker = fleet.worker("--lease", LEASE)
    has_beaten_again(server.raw)
    server.kill()
    server.start()
    worker.says("Redis has restarted, failed over")
    assert "may have lost its last writes" in fleet.starter("doctor").stdout
    assert "went back" not in worker.log


def test_a_worker_keeps_its_name_when_redis_goes_back_to_one_that_had_it(fleet, client, server, start, remember):
    first = start("--lease", 30, name="same")
    before = remember()
    first.term().exits()
    second = start(name="same")
    has_beaten_again(server.raw)
    before.go_back()
    second.says("it has joined again")
    assert (client.enqueue(shop.add, 1).result(20), second.running) == (1, True)


def test_a_worker_that_has_restarted_is_known_by_its_new_code_again(fleet, client, server, remember):
    source = "from clockout import App\napp = App()\napp.activity(lambda: 1, name={!r})"
    app = fleet.write("changing", source.format("old"))
    fleet.worker("--lease", LEASE, app=app, env={"PYTHONDONTWRITEBYTECODE": "1"})
    before, (old,) = remember(), client.workers()
    fleet.write("changing", source.format("newer"))
    assert client.restart(all=True).ok
    has_beaten_again(server.raw)
    before.go_back()
    wait_until(lambda: [it.build for it in client.workers() if it.build != old.build])
    assert fleet.json("enqueue", "newer", "--wait")["result"] == 1


def test_no_host_hook_runs_under_a_sibling_that_redis_has_lost(fleet, client, server, start, remember):
    """The sibling is frozen for part of a lease, so that it cannot show itself before the leaver asks."""
    leaver = start(*HOST, "--lease", 8, name="leaver")
    client.enqueue(shop.gated, "short")
    fleet.sees("begin short")
    client.shutdown(workers=["leaver"], wait=False)
    leaver.says("stopping (shutdown)")
    before = remember()
    sibling = start(*HOST, "--lease", 8, name="sibling")
    has_beaten_again(server.raw)
    sibling.signal(signal.SIGSTOP)
    before.go_back()
    fleet.open("short")
    leaver.says("the host hooks wait")
    sibling.signal(signal.SIGCONT)
    leaver.exits().says("sibling is still on this host")
    assert not (fleet.folder / "off").exists()


def test_a_host_hook_runs_a_lease_after_a_restart_of_redis(fleet, client, server, start):
    worker = start(*HOST)
    has_beaten_again(server.raw)
    Restart(server).go_back()
    back_at = time.time()
    worker.says("the fleet goes on from what is stored")
    assert client.shutdown(count=1).ok
    assert (fleet.folder / "off").stat().st_mtime > back_at + LEASE - 0.5


def test_a_host_hook_always_waits_where_redis_does_not_say_who_it_is(fleet, client, server, start):
    server.raw.execute_command("ACL", "SETUSER", "default", "-info")
    worker = start(*HOST)
    assert client.shutdown(count=1).ok
    assert ("the host hooks wait" in worker.exits().log, (fleet.folder / "off").exists()) == (True, True)


def freeze(workers):
    """So that this process makes a request's decisions. Returns what thaws them."""
    for worker in workers:
        worker.signal(signal.SIGSTOP)
    return lambda: [worker.signal(signal.SIGCONT) for worker in workers]


def test_a_shutdown_whose_acceptance_was_lost_retires_no_other_worker(fleet, client, server, start):
    workers = {name: start("--lease", 4, name=name) for name in ("a", "b")}
    client.enqueue_many(shop.gated, [{"key": "work"}] * 2)
    fleet.sees("begin work", 2)
    thaw = freeze(workers.values())
    (chosen,) = client.shutdown(count=1, id="once", wait=False).workers
    wait_until(lambda: client.run("once").history()[-1]["type"] == "ActivityTaskScheduled")
    before = InPlace(server)
    thaw()
    workers[chosen.name].says("stopping (shutdown)")
    before.go_back()
    (timer,) = [it for it in Timers(server.raw).all() if it.startswith("start ")]
    due = Timers(server.raw).time_of(timer)
    wait_until(lambda: Timers(server.raw).time_of(timer) != due)  # Its time to accept has run out once.
    has_beaten_again(server.raw)
    fleet.open("work")
    assert [(it.name, it.outcome) for it in client.shutdown(id="once").workers] == [(chosen.name, "drained")]
    assert len(client.workers()) == 1


def forget_first_call(monkeypatch, server, module, name, then):
    """Redis loses what the function's first call in a workflow wrote, and keeps the decision's older claim."""
    function, calls = getattr(module, name), []

    def forgotten_at_first(*given, **options):
        if asyncio._get_running_loop() is None:
            return function(*given, **options)
        before = None if calls else InPlace(server)
        calls.append(given)
        reply = function(*given, **options)
        if before:
            before.go_back()
        else:
            then()
        return reply

    monkeypatch.setattr(module, name, forgotten_at_first)
    return calls


def test_a_shutdown_whose_choice_was_lost_chooses_again_and_reports_who_left(client, server, start, monkeypatch):
    thaw = freeze([start("--lease", 10, name=name) for name in ("a", "b")])
    forget_first_call(monkeypatch, server, choosing, "choose", thaw)
    report = client.shutdown(count=1)
    (stays,) = [it.name for it in client.workers()]
    (left,) = {"a", "b"} - {stays}
    assert (report.requested, [(it.name, it.outcome) for it in report.workers]) == (1, [(left, "drained")])


@pytest.mark.parametrize(("module", "step"), [(choosing, "choose"), (turns, "reserve"), (turns, "review")])
def test_a_step_of_a_restart_that_was_lost_is_taken_again(client, server, start, monkeypatch, module, step):
    calls = forget_first_call(monkeypatch, server, module, step, freeze([start("--lease", 10, name="a")]))
    report = client.restart(all=True)
    assert ([(it.name, it.outcome) for it in report.workers], len(calls) > 1) == ([("a", "restarted")], True)


def test_what_a_dead_child_held_is_given_back_although_redis_refused_that(fleet, client, server, start):
    worker = start()
    task = client.enqueue(shop.gated, "work")
    child = fleet.sees("begin work")["pid"]
    server.raw.execute_command("ACL", "SETUSER", "default", "-hscan")
    os.kill(child, signal.SIGKILL)
    worker.says("'hscan' command")
    server.raw.execute_command("ACL", "SETUSER", "default", "+hscan")
    fleet.open("work")
    assert task.result(30) == "work"


@pytest.mark.parametrize("is_awaited", [False, True])
def test_a_large_input_that_is_lost_before_its_task_is_stored_is_written_again(
    fleet, client, server, hand, monkeypatch, is_awaited
):
    packed, calls, text = enqueueing.packed, [], os.urandom(100_000).hex()
    target = Activity.named("x").options(task_list="default")

    def forgotten_at_first(*given):
        calls.append(packed(*given))
        if len(calls) == 1:
            server.raw.delete(*server.raw.keys(KEYS.value + "*"))
        return calls[-1]

    async def awaited():
        async with AsyncClient(fleet.url) as other:
            return await other.enqueue(target, text)

    monkeypatch.setattr(enqueueing, "packed", forgotten_at_first)
    task = asyncio.run(awaited()) if is_awaited else client.enqueue(target, text)
    assert (len(calls), hand.claim_tasks(), hand.claims[task.id].arguments) == (2, 1, ([text], {}))


@pytest.mark.parametrize("sent_as", ["input", "first signal", "signal"])
def test_a_large_value_that_is_lost_on_its_way_to_a_run_is_written_again(fleet, client, server, monkeypatch, sent_as):
    packed, calls, text = packing.packed, [], os.urandom(100_000).hex()

    def forgotten_at_first(*given, **options):
        calls.append(packed(*given, **options))
        if len(calls) == 1:
            server.raw.delete(*server.raw.keys(KEYS.value + "*"))
        return calls[-1]

    monkeypatch.setattr(packing, "packed", forgotten_at_first)
    if sent_as == "input":
        run = client.start(entities.echo, text)
    elif sent_as == "first signal":
        run = client.start(entities.listener.options(id="run", signal=("go", text)))
    else:
        (run := client.start(entities.listener)).signal("go", text)
    fleet.worker(app=entities.__name__)
    assert (len(calls), run.result(30)) == (2, text)
