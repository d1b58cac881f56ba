import time

from huey import RedisHuey

from benchmarks.systems import URL, stamp

huey = RedisHuey("bench", url=URL, blocking=True)
noop = huey.task(name="noop")(stamp)


def worker(slots: int) -> list[str]:
    return ["-m", "huey.bin.huey_consumer", f"{__name__}.huey", "--workers", str(slots), "--quiet", "--no-periodic"]


def enqueue() -> None:
    noop()


def enqueue_many(count: int) -> None:
    for _ in range(count):
        noop()


def round_trip() -> None:
    result = noop()
    while result.get() is None:  # Its own blocking read starts by sleeping far longer.
        time.sleep(0.0002)
