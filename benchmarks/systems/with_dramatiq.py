import dramatiq
from dramatiq.brokers.redis import RedisBroker
from dramatiq.results import Results
from dramatiq.results.backends import RedisBackend

from benchmarks.systems import URL, stamp

broker = RedisBroker(url=URL)
broker.add_middleware(Results(backend=RedisBackend(url=URL)))
dramatiq.set_broker(broker)
noop = dramatiq.actor(stamp, store_results=True)


def worker(slots: int) -> list[str]:
    """It is run with `dramatiq_queue_prefetch=1000`, without which it is several times slower."""
    return ["-m", "dramatiq", __name__, "--processes", "1", "--threads", str(slots)]


def enqueue() -> None:
    noop.send()


def enqueue_many(count: int) -> None:
    for _ in range(count):
        noop.send()


def round_trip() -> None:
    noop.send().get_result(block=True, timeout=100_000)
