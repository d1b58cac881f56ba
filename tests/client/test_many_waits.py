"""Any number of waits share a few connections."""

import asyncio
import sys
import threading
from concurrent import futures
from concurrent.futures import ThreadPoolExecutor

import pytest

from clockout import ActivityFailed, AsyncClient, Cancelled, Client, NotFound, RedisUnavailable, ResultTimeout
from clockout._results.result_poller import poller_of
from tests.entities import app as entities
from tests.support import app
from tests.support.servers import wait_until
from tests.support.stored import state_of

pytestmark = pytest.mark.slow

FEW = 25


def connections(server):
    return server.raw.info("clients")["connected_clients"]


def watched(client):
    return len(poller_of(client._service._store)._watches)


@pytest.fixture
def crowded(client):
    """A client on which other waits have taken every turn to block."""
    handle = client.enqueue(app.add.options(delay=600), 1)
    with ThreadPoolExecutor(8) as pool:
        for _ in range(8):
            pool.submit(handle.result, 60)
        wait_until(lambda: watched(client) == 4)
        yield client
        handle.cancel()


def test_ten_thousand_awaited_results_share_a_few_connections(fleet, server):
    async def main():
        async with AsyncClient(fleet.url) as client:
            handles = await client.enqueue_many(app.add, [{"a": number} for number in range(10_000)])
            waits = asyncio.gather(*(handle.result(300) for handle in handles))
            await asyncio.to_thread(wait_until, lambda: watched(client._blocking) > 9_900, 150)
            assert connections(server) < FEW
            fleet.launch()
            assert await waits == list(range(10_000))
            assert connections(server) < 2 * FEW, "with the worker's"

    asyncio.run(main())


def test_threads_that_enqueue_and_wait_share_a_few_connections(fleet, client, server):
    together = threading.Barrier(500)

    def call(number):
        together.wait()
        return client.enqueue(app.add, number).result(60)

    with ThreadPoolExecutor(500) as pool:
        results = pool.map(call, range(500))
        wait_until(lambda: watched(client) > 490)
        assert connections(server) < FEW
        fleet.launch()
        assert list(results) == list(range(500))


def test_a_wait_in_a_crowd_times_out(crowded):
    with pytest.raises(ResultTimeout, match="still queued"):
        crowded.enqueue(app.add, 1).result(0.05)


def test_a_wait_in_a_crowd_hears_of_a_failure_and_of_a_runs_end(fleet, crowded):
    failing, run = crowded.enqueue(app.fails_until, "never"), crowded.start(app.total, [1])
    fleet.launch()
    with pytest.raises(ActivityFailed):
        failing.result(30)
    assert run.result(30) == 2


@pytest.mark.parametrize(("ending", "error"), [("cancel", Cancelled), ("delete", NotFound)])
def test_a_wait_in_a_crowd_notices_a_cancellation_and_a_deletion(crowded, server, ending, error):
    handle = crowded.enqueue(app.add, 1)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(handle.result, 60)
        wait_until(lambda: state_of(server.raw, handle.id, "is_watched"))
        getattr(handle, ending)()
        with pytest.raises(error):
            waiting.result(30)


@pytest.mark.parametrize("comes_back", [True, False])
def test_a_crowd_waits_out_an_outage_for_as_long_as_it_may(fleet, proxy, comes_back):
    client = Client(proxy.url)
    handles = client.enqueue_many(app.add, [{"a": 1}] * 20)
    with ThreadPoolExecutor(20) as pool:
        waits = [pool.submit(handle.result, 60 if comes_back else 2) for handle in handles]
        wait_until(lambda: watched(client) == 16)
        proxy.cut(refuse=True)
        if comes_back:
            fleet.worker()
            proxy.cut(refuse=False)
            assert [wait.result() for wait in waits] == [1] * 20
        else:
            assert {type(wait.exception()) for wait in waits} == {RedisUnavailable}


@pytest.mark.parametrize("is_async", [False, True])
def test_so_does_a_crowd_of_updates_which_look_again_every_few_seconds(fleet, proxy, is_async):
    fleet.worker(app=entities.__name__)
    client = AsyncClient(proxy.url) if is_async else Client(proxy.url)
    run = fleet.client.start(entities.cart)
    crowd = poller_of((client._blocking if is_async else client)._service._store)
    while crowd.take_turn():
        pass

    async def update():
        return await (await client.run(run.id)).update("when_full", 1, timeout=60)

    with ThreadPoolExecutor(1) as pool:
        if is_async:
            wait = pool.submit(asyncio.run, update())
        else:
            wait = pool.submit(client.run(run.id).update, "when_full", 1, timeout=60)
        while not (wait.done() or (crowd.error and crowd._watches)):  # Until the cut finds it listening.
            proxy.refusing = False  # Not a cut: a client that Redis has never answered gives up at once.
            wait_until(lambda: wait.done() or (crowd._watches and not crowd.error))
            proxy.cut(refuse=True)
            wait_until(lambda: wait.done() or crowd.error or not crowd._watches)
        futures.wait([wait], 2.5)  # Longer than it ever pauses.
        proxy.cut(refuse=False)
        run.update("put", "pear")
        assert wait.result() == 1


@pytest.mark.parametrize("call", ["client.enqueue(app.add, 1)", "loop.run_until_complete(other.enqueue(app.add, 1))"])
def test_a_lack_of_descriptors_is_an_error_of_ours(fleet, call):
    source = f"""
        import asyncio, os, resource
        from clockout import AsyncClient, Client, RedisUnavailable
        from tests.support import app

        client, other, loop, held = Client(), AsyncClient(), asyncio.new_event_loop(), []
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        try:
            while True:
                held.append(os.open(os.devnull, os.O_RDONLY))
        except OSError:
            pass
        try:
            {call}
        except RedisUnavailable as error:
            print(error)
        for descriptor in held:
            os.close(descriptor)
        {call}
    """
    assert "ulimit -n" in fleet.spawn("script", sys.executable, fleet.write("script", source) + ".py").exits().log
