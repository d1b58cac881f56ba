import os

from dbos import DBOS

from benchmarks.systems import stamp

DBOS(
    config={
        "name": "bench",
        "system_database_url": f"sqlite:///{os.environ['BENCH_STAMPS']}.sqlite",
        "log_level": "ERROR",
    }
)
noop = DBOS.step(name="noop")(stamp)


@DBOS.workflow()
def three() -> int:
    return noop() + noop() + noop()


DBOS.launch()


def worker(slots: int) -> list[str]:
    """Its steps run in the caller's process."""
    return []


def workflows(count: int) -> None:
    for handle in [DBOS.start_workflow(three) for _ in range(count)]:
        handle.get_result()
