"""Chunks, and following them."""

import asyncio
import datetime
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from clockout import ActivityFailed, AsyncClient, InvalidInput, Refused, ResultTimeout, ValueLost, activity, testing
from clockout._results.result_poller import poller_of
from tests.support.fleet import children_of
from tests.support.servers import wait_until
from tests.values import app
from tests.values.support import APP, MB

pytestmark = pytest.mark.slow


def values(chunks):
    return [chunk.value for chunk in chunks]


def test_a_reader_follows_live_and_another_resumes(fleet, client):
    words = ["a", {"b": 1}, None, b"\xff", datetime.date(2030, 1, 1)]
    task = client.enqueue(app.speak, words, gate="open")
    fleet.worker(app=APP)
    stream = task.stream(timeout=60)
    first = [next(stream) for _ in words]
    assert (values(first), task.status()) == (words, "running")
    with pytest.raises(ResultTimeout):
        list(task.stream(first[-1].id, timeout=0.05))
    fleet.open("open")
    assert values(stream) == ["through"]
    assert values(client.task(task.id).stream(after=first[2].id)) == [*words[3:], "through"]
    whole = list(task.stream(timeout=0))
    assert whole[:5] == first
    assert [it.id for it in whole] == sorted({it.id for it in whole})
    assert list(task.stream(whole[-1].id)) == []
    with pytest.raises(InvalidInput, match="the id of a chunk"):
        task.stream("latest")
    for foreign in ("1-2", "9999999999999-2"):
        with pytest.raises(InvalidInput, match="has no chunk with the id"):
            list(task.stream(foreign))


def test_it_ends_with_a_task_or_run_that_has_emitted_nothing(fleet, client):
    handles = client.enqueue(app.echo, 1), client.start(app.mirror, 1), client.enqueue(app.echo.options(delay=3600))
    with ThreadPoolExecutor() as pool:
        readers = [pool.submit(list, it.stream(timeout=60)) for it in handles]
        fleet.worker(app=APP)
        handles[2].cancel()
        assert [it.result() for it in readers] == [[], [], []]


def test_many_readers_each_get_all(fleet, client):
    fleet.worker(app=APP)
    task = client.enqueue(app.speak, list(range(300)), gate="open")

    async def read(handle, caught_up):
        found = []
        async for chunk in handle.stream(timeout=60):
            found.append(chunk.value)
            if len(found) == 300:
                await caught_up.wait()
                fleet.open("open")
        return found

    async def crowd():
        handle, caught_up = await AsyncClient(fleet.url).task(task.id), asyncio.Barrier(100)
        return await asyncio.gather(*(read(handle, caught_up) for _ in range(100)))

    assert asyncio.run(crowd()) == [[*range(300), "through"]] * 100


def test_each_attempt_has_its_own_number(fleet, client):
    worker = fleet.worker(app=APP)
    retried = client.enqueue(app.speak, ["a"], fails_once=True)
    assert [(it.value, it.attempt) for it in retried.stream(timeout=60)] == [("a", 1), ("a", 2)]
    assert [it.attempt for it in client.enqueue(app.hand_over).stream(timeout=60)] == [1, 2]
    failed = client.enqueue(app.complain, "no")
    last = list(failed.stream(timeout=60))[-1]
    failed.retry()
    assert [it.attempt for it in failed.stream(last.id, timeout=60)] == [3, 4]
    lost = client.enqueue(app.speak, ["a"], gate="open")
    stream = lost.stream(timeout=60)
    assert next(stream).attempt == 1
    for child in children_of(worker.pid):
        os.kill(child, signal.SIGKILL)
    assert next(stream).attempt == 2
    fleet.open("open")
    assert values(stream) == ["through"]


@pytest.mark.parametrize("before", [1, 1200])
def test_a_run_has_its_own_and_its_activities_in_order_and_a_replay_repeats_none(fleet, client, before):
    worker = fleet.worker(app=APP)
    run = client.start(app.narrator, before)
    stream = run.stream(timeout=60)
    first = [next(stream) for _ in range(before + 3)]
    assert values(first) == [*(f"before {number}" for number in range(before)), "a", "b", "between"]
    assert [it.task_id is None for it in first[-4:]] == [True, False, False, True]
    worker.term().exits()
    fleet.worker(app=APP)
    run.signal("go")
    assert values(stream) == ["after"]
    assert "between" not in json.dumps(run.history())
    run.reset("last-decision")
    assert [(it.value, it.attempt) for it in run.stream(first[-1].id, timeout=60)] == [("after", 1), ("after", 2)]


def test_a_run_keeps_one_stream_through_continuations_and_retries(fleet, client):
    fleet.worker(app=APP)
    run = client.start(app.keeper)
    run.signal("end", "continue")
    run.signal("end")
    assert values(run.stream(timeout=60)) == ["begun", "begun"]
    chunks = client.start(app.doomed, "no").stream(timeout=60)
    assert [it.attempt for it in chunks if not it.task_id] == [1, 2]
    assert values(client.start(app.refresher, "acme").stream(timeout=60)) == ["refreshing"]


def test_emitting_does_not_wait_for_redis_and_loses_and_repeats_nothing(server, proxy, make_fleet, client):
    fleet = make_fleet(proxy.url)
    fleet.worker(app=APP)
    task = client.enqueue(app.speak_when_told)
    fleet.sees("listening")
    proxy.cut(refuse=True)
    fleet.open("speak")
    fleet.sees("spoke")
    proxy.loses = lambda request: "chunks" if b"\r\n99\r\n" in request and len(proxy.lost) < 2 else None
    proxy.refusing = False
    assert values(task.stream(timeout=60)) == list(range(100))
    assert proxy.lost


def test_it_keeps_its_newest_and_a_reader_that_has_fallen_behind_is_told(server, fleet, client):
    fleet.worker(app=APP)
    task = client.enqueue(app.count_aloud, 400, 100_000)
    task.result(60)
    assert server.raw.memory_usage(f"rq:clockout:stream:task:{task.id}", samples=0) < 20 * MB
    kept = [number for number, _ in values(task.stream())]
    assert (kept, 150 < len(kept) < 170) == (list(range(400 - len(kept), 400)), True)
    with pytest.raises(ValueLost, match="keeps its newest 16 MB"):
        next(task.stream("1-1"))
    with pytest.raises(ActivityFailed, match=r"a chunk is .* over the limit"):
        client.enqueue(app.count_aloud, 1, 2 * MB).result(60)


def test_it_is_kept_as_long_as_the_result(server, fleet, client):
    fleet.worker(app=APP)
    task, run = (
        client.enqueue(app.speak.options(keep_result=500), ["a"]),
        client.start(app.keeper.options(keep_history=900)),
    )
    run.signal("end")
    task.result(60), run.result(60)
    ttls = [server.raw.ttl(name) for name in server.key_names() if ":stream:" in name]
    assert ttls == [pytest.approx(900, abs=60), pytest.approx(500, abs=60)]
    task.delete(), run.delete()
    assert not [name for name in server.key_names() if ":stream:" in name]


def test_a_task_of_a_run_has_none_of_its_own(fleet, client):
    fleet.worker(app=APP)
    client.start(app.held_up)
    fleet.sees("spoke")
    with pytest.raises(Refused, match="the stream of its run"):
        list(client.task(client.tasks()[0].id).stream())


def test_starter_prints_the_stream_and_then_the_result(fleet, client):
    fleet.worker(app=APP)
    task = client.enqueue(app.speak, ["Hel", "lo\x1b[2J", {"n": 1}, "two\nlines"], fails_once=True)
    done = fleet.starter("result", task.id, "--follow")
    assert done.stdout == 'Hello\\x1b[2J\n{"n": 1}\ntwo\nlines\n' * 2 + "4\n"
    assert "attempt 2" in done.stderr
    *chunks, last = map(json.loads, fleet.starter("result", task.id, "--follow", "--json").stdout.splitlines())
    assert ([it["attempt"] for it in chunks], last["result"]) == ([1] * 4 + [2] * 4, 4)
    held = client.enqueue(app.speak, ["a"], gate="never")
    fleet.sees("spoke")
    assert fleet.starter("result", held.id, "--follow", "--timeout", "0.5", status=1).stdout == "a\nrunning\n"


def test_in_the_testing_kit(client):
    run = testing.Environment(app.app).start(app.narrator)
    run.signal("go")
    assert values(run.stream()) == ["before 0", "a", "b", "between", "after"]
    with testing.capture(app.app):
        task = client.enqueue(app.speak, ["a", "b"], fails_once=True)
        chunks = list(task.stream())
        assert [(it.value, it.attempt) for it in chunks] == [("a", 1), ("b", 1), ("a", 2), ("b", 2)]
        assert list(task.stream(chunks[1].id)) == chunks[2:]
        assert values(client.start(app.refresher, "acme").stream()) == ["refreshing"]


def test_an_activity_that_is_called_directly_may_emit():
    assert app.speak(["a"]) == 1
    with pytest.raises(InvalidInput, match="a chunk"):
        activity.emit(object())


def test_a_task_that_a_reset_keeps_goes_on_in_the_same_attempt(fleet, client):
    fleet.worker(app=APP)
    run = client.start(app.gated)
    fleet.sees("spoke")
    assert run.reset(len(run.history())).goes_on
    fleet.open("open")
    assert [(it.value, it.attempt) for it in run.stream(timeout=60)] == [("own", 1), ("a", 1), ("through", 1)]


def test_chunks_that_redis_has_lost_leave_a_gap_and_take_no_others_with_them(server, fleet, client):
    fleet.worker(app=APP)
    run = client.start(app.gated)
    stream = run.stream(timeout=60)
    lost = [next(stream), next(stream)][1]
    server.raw.xdel(next(name for name in server.key_names() if ":stream:" in name), lost.id)
    server.raw.hset(f"rq:clockout:task-state:{lost.task_id}", "chunks", 0)
    fleet.open("open")
    run.result(60)
    stream = run.stream()
    assert next(stream).value == "own"
    with pytest.raises(ValueLost, match="Redis has lost writes"):
        next(stream)


def test_every_reader_hears_that_a_new_run_has_taken_the_id(server, client):
    run = client.start(app.mirror.options(id="one"), 1)
    with ThreadPoolExecutor(8) as pool:
        readers = [pool.submit(list, run.stream(timeout=120)) for _ in range(8)]
        wait_until(lambda: len(poller_of(client._service._store)._watches) == 4)
        client.start(app.mirror.options(id="one", if_open="terminate"), 2)
        assert [it.result(30) for it in readers] == [[]] * 8


def test_a_workflow_that_emits_without_end_is_stuck(fleet, client):
    fleet.worker(app=APP)
    run = client.start(app.chatterbox)
    wait_until(lambda: "more than a stream holds" in fleet.note(run.id))
