"""Shows whether a change has cost speed: `python -m benchmarks.paired --against COMMIT`.

The working tree and that commit take turns on one Redis, in short bursts. Nothing is published.
"""

import argparse
import contextlib
import statistics
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

from benchmarks import latency, rig
from benchmarks.rig import System
from tests.releases import install


class Measure(NamedTuple):
    # The slots of the worker that it needs, if any.
    slots: int
    rate: Callable[[System], float]
    # The seconds that are added to each of its worker's round trips.
    round_trip: float = 0


MEASURES = {
    "Drain, one slot": Measure(1, lambda system: system.burst(500)),
    "Drain, 32 threads": Measure(32, lambda system: system.burst(1500)),
    "Drain, 32 async slots": Measure(32, lambda system: system.burst(1500, is_async=True)),
    "Drain under fair_by and a limit, 32 slots": Measure(32, lambda system: system.burst(1500, keys=100)),
    "Tasks for a second of Redis's CPU, 32 slots": Measure(32, lambda it: it.burst_by_cpu(1500, of_redis=True)),
    "Tasks for a second of the worker's CPU, 32 slots": Measure(32, lambda it: it.burst_by_cpu(1500, of_redis=False)),
    "Enqueue": Measure(0, lambda system: 300 / sum(system.time("enqueue", times=300))),
    "Enqueue in bulk": Measure(0, lambda system: 2000 / system.time("enqueue_many", 2000)[0]),
    "Enqueue and wait for the result": Measure(1, lambda system: 200 / sum(system.time("round_trip", times=200))),
    "Workflows": Measure(1, lambda system: 40 / system.time("workflows", 40)[0]),
    "Workflows, 32 slots": Measure(32, lambda system: 100 / system.time("workflows", 100)[0]),
    "Workflows, 32 slots, 5 ms from Redis": Measure(32, lambda system: 100 / system.time("workflows", 100)[0], 0.005),
}


def in_pairs(systems: Sequence[System], measure: Measure, pairs: int, port: int) -> list[list[float]]:
    """Each system's rates. A shared machine's speed wanders over seconds, so the two of a pair are close in time."""
    rates: dict[System, list[float]] = {system: [] for system in systems}
    with contextlib.ExitStack() as stack:
        if measure.round_trip:
            port, pairs = stack.enter_context(latency.proxy(port, measure.round_trip)), max(pairs // 6, 2)
        for system in systems if measure.slots else ():
            stack.enter_context(system.working(measure.slots, worker_url=system.url_at(port)))
            system.time("round_trip", times=3)
        for pair in range(1 + pairs):
            for system in systems if pair % 2 else reversed(systems):
                rates[system].append(measure.rate(system))
    return [rates[system][1:] for system in systems]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", default=install.RELEASES[-1], metavar="COMMIT")
    parser.add_argument("--pairs", type=int, default=60)
    parser.add_argument("--only", nargs="+", default=[], help="take only the measures that start so")
    options = parser.parse_args()
    rows = []
    with rig.private_redis() as server, contextlib.ExitStack() as stack:
        earlier = System("clockout", server, 0, env=install.environment(options.against))
        systems = [stack.enter_context(contextlib.closing(it)) for it in (earlier, System("clockout", server, 1))]
        for name, measure in MEASURES.items():
            if not name.startswith(tuple(options.only) or ""):
                continue
            server.raw.flushall()
            old, new = in_pairs(systems, measure, options.pairs, server.port)
            low, middle, high = statistics.quantiles(after / before for before, after in zip(old, new, strict=True))
            medians = (rig.number(statistics.median(rates)) for rates in (old, new))
            rows.append([name, *medians, f"{middle:.2f} ({low:.2f}-{high:.2f})"])
            print(*rows[-1], sep=" | ", file=sys.stderr)
        setting = f"{rig.machine(server)}; medians of {options.pairs} pairs, or a sixth of that with latency."
    headings = ("A second", options.against, "Today", "Ratio within a pair, and its quartiles")
    print(f"{setting}\n\n{rig.table(headings, rows)}")


if __name__ == "__main__":
    main()
