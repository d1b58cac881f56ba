"""Imported, this is the producer. Run, it is the worker, since `ardiq run` has no option for its slots."""

import asyncio
import signal
import sys

from ardiq import Ardiq

from benchmarks.systems import NAP, URL, stamp

_slots = int(sys.argv[-1]) if sys.argv[-1].isdecimal() else 1
app = Ardiq(URL, "bench", concurrency=_slots, prefetch=8 * _slots)  # Its default is twice its slots, and slower.


@app.task(name="noop")
async def noop() -> int:
    return stamp()


@app.task(name="nap")
async def nap() -> int:
    await asyncio.sleep(NAP)
    return stamp()


def worker(slots: int) -> list[str]:
    return ["-m", __name__, str(slots)]


async def enqueue_awaited() -> None:
    await noop.enqueue()


async def enqueue_many(count: int) -> None:
    await app.enqueue_many(noop.prepare() for _ in range(count))


async def enqueue_naps(count: int) -> None:
    await app.enqueue_many(nap.prepare() for _ in range(count))


async def round_trip() -> None:
    job = await noop.enqueue()
    while await job.result() is None:  # This is a little quicker than its own wait.
        pass


async def work() -> None:
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, app.stop)
    await app.run()


if __name__ == "__main__":
    asyncio.run(work())
