import asyncio

from taskiq_redis import RedisAsyncResultBackend, RedisStreamBroker

from benchmarks.systems import URL, stamp

broker = RedisStreamBroker(URL, consumer_id="0").with_result_backend(RedisAsyncResultBackend(URL))
_loop = asyncio.new_event_loop()


@broker.task
async def noop() -> int:
    return stamp()


def worker(slots: int) -> list[str]:
    limits = ["--workers", "1", "--max-async-tasks", str(slots), "--max-prefetch", "100"]
    return ["-m", "taskiq", "worker", f"{__name__}:broker", *limits, "--log-level", "WARNING"]


def enqueue() -> None:
    _loop.run_until_complete(noop.kiq())


def enqueue_many(count: int) -> None:
    async def send() -> None:
        for _ in range(0, count, 20):
            await asyncio.gather(*(noop.kiq() for _ in range(20)))

    _loop.run_until_complete(send())


def round_trip() -> None:
    async def ask() -> None:
        task = await noop.kiq()
        while not await task.is_ready():  # `wait_result` sleeps for at least a millisecond between looks.
            await asyncio.sleep(0)
        await task.get_result()

    _loop.run_until_complete(ask())
