from redis import Redis
from rq import Queue

from benchmarks.systems import URL, stamp

queue = Queue(connection=Redis.from_url(URL, protocol=2, socket_timeout=120))


def worker(slots: int, *, kind: str = "rq.SimpleWorker") -> list[str]:
    if kind == "clockout":
        return ["-m", "clockout_worker", "--rq-jobs", "--url", URL, "--quiet"]
    how = ["worker"] if slots == 1 else ["worker-pool", "--num-workers", str(slots)]
    return ["-m", "rq.cli", *how, "--url", URL, "--quiet", "--worker-class", kind]


def enqueue() -> None:
    queue.enqueue(stamp)


def enqueue_many(count: int) -> None:
    queue.enqueue_many([Queue.prepare_data(stamp) for _ in range(count)])


def round_trip() -> None:
    queue.enqueue(stamp).latest_result(timeout=100)


def workflows(count: int) -> None:
    lasts = [
        queue.enqueue(stamp, depends_on=queue.enqueue(stamp, depends_on=queue.enqueue(stamp))) for _ in range(count)
    ]
    for last in lasts:
        last.latest_result(timeout=100)
