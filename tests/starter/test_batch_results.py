"""A batch's result does not expire while its reader waits for an earlier one."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from clockout import ActivityFailed, App, AsyncClient, NotFound, ResultTimeout, Unique
from tests.support.ledger import is_open, note
from tests.support.servers import wait_until

pytestmark = pytest.mark.slow

app = App()


@app.activity(keep_result=3, keep_failure=3)
def convert(n: int) -> int:
    """The first waits for its gate, and the third fails."""
    note(f"begin {n}")
    if n == 1:
        wait_until(lambda: is_open("first"), 50)
    if n == 3:
        raise ValueError("bad row")
    return 10 * n


ROWS = [{"n": n} for n in (1, 2, 3, 4)]


@pytest.fixture(autouse=True)
def _worker(fleet):
    fleet.worker("--concurrency", 2, app="tests.starter.test_batch_results")


def once_the_others_have_expired(fleet, server, read):
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(read)
        fleet.sees("begin 4")
        wait_until(lambda: not server.raw.exists(*(f"rq:{it}:b-{n}" for it in ("job", "results") for n in (2, 3, 4))))
        fleet.open("first")
        return reading.result()


def test_the_command_shows_every_result(fleet, server):
    command = "enqueue", "convert", "--file", "-", "--id", "b", "--wait"
    done = once_the_others_have_expired(fleet, server, lambda: fleet.json(*command, input=b"n\n1\n2\n3\n4", status=1))
    assert (done["result"], done["error"]["message"]) == ([10, 20, None, 40], "bad row")


def test_the_command_names_a_task_that_had_gone_before_it_began_and_shows_the_rest(fleet, client):
    command = "enqueue", "convert", "--file", "-", "--id", "b", "--wait"
    fleet.starter(*command, input=b"n\n2")
    wait_until(lambda: not client.tasks(status="completed"))
    done = fleet.starter(*command, input=b"n\n2\n4", status=1)
    assert (done.stdout, "b-1" in done.stderr, "no longer kept" in done.stderr) == ("null\n40\n", True, True)


def test_a_clients_handles_give_every_result(fleet, server, client):
    first, second, third, fourth = client.enqueue_many(convert.options(id="b"), ROWS)
    assert once_the_others_have_expired(fleet, server, first.result) == 10
    assert (second.result(), fourth.result()) == (20, 40)
    with pytest.raises(ActivityFailed, match="bad row"):
        third.result()


def test_a_result_that_two_rows_share_is_kept_for_the_later_row(fleet, server, client):
    merging = convert.options(id="b", unique=Unique(by="n"))
    first, fourth, _, twin = client.enqueue_many(merging, [{"n": n} for n in (1, 4, 2, 4)])
    assert (twin.id, fourth.result(20)) == (fourth.id, 40)
    assert once_the_others_have_expired(fleet, server, first.result) == 10
    assert twin.result() == 40


def test_an_async_clients_handles_give_every_result(fleet, server):
    async def read():
        async with AsyncClient(fleet.url) as client:
            first, second, _, fourth = await client.enqueue_many(convert.options(id="b"), ROWS)
            return [await it.result() for it in (first, second, fourth)]

    assert once_the_others_have_expired(fleet, server, lambda: asyncio.run(read())) == [10, 20, 40]


def test_a_copy_does_not_outlive_a_retry_or_a_deletion(fleet, client):
    first, second, third, fourth = client.enqueue_many(convert.options(keep_result=60, keep_failure=60), ROWS)
    assert fourth.result(20) == 40
    first.batch._next_copy = 0
    with pytest.raises(ResultTimeout):
        first.result(0)
    client.pause_list("default")
    second.delete()
    third.retry()
    with pytest.raises(NotFound):
        second.result(0)
    with pytest.raises(ResultTimeout):
        third.result(0)
