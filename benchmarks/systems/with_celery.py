from celery import Celery

from benchmarks.systems import URL, stamp

app = Celery("bench", broker=URL, backend=URL)
app.conf.update(task_acks_late=True, worker_prefetch_multiplier=64)
noop = app.task(stamp, name="noop")


def worker(slots: int) -> list[str]:
    pool = ["--pool", "solo"] if slots == 1 else ["--concurrency", str(slots)]
    quiet = ["--loglevel", "WARNING", "--without-gossip", "--without-mingle", "--without-heartbeat"]
    return ["-m", "celery", "--app", __name__, "worker", *pool, *quiet]


def enqueue() -> None:
    noop.delay()


def enqueue_many(count: int) -> None:
    with app.producer_or_acquire() as producer:
        for _ in range(count):
            noop.apply_async(producer=producer)


def round_trip() -> None:
    noop.delay().get()
