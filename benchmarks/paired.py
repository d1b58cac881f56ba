"""Today's code beside an earlier release, in alternating rounds on one Redis: `python -m benchmarks.paired`."""

import argparse
import contextlib
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable

from benchmarks import rig
from benchmarks.rig import System
from tests.releases import install


def drain(slots: int, count: int, **input: bool) -> Callable[[System], float]:
    def measure(system: System) -> float:
        system.time("enqueue_many", count, **input)
        return system.drain(count, slots)

    return measure


def workflows(system: System) -> float:
    with system.working():
        system.time("workflows", 1, times=3)
        return 400 / system.time("workflows", 400)[0]


MEASURES: dict[str, Callable[[System], float]] = {
    "Drain, one slot": drain(1, 5000),
    "Drain, 32 threads": drain(32, 12_000),
    "Drain, 32 async slots": drain(32, 12_000, is_async=True),
    "Enqueue": lambda system: 3000 / sum(system.time("enqueue", times=3000)),
    "Enqueue in bulk": lambda system: 20_000 / system.time("enqueue_many", 20_000)[0],
    "Workflows": workflows,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", default=install.RELEASES[0], metavar="COMMIT")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--only", nargs="+", default=[], help="try the measures that start so, and publish nothing")
    options = parser.parse_args()
    rows = []
    with rig.private_redis() as server, contextlib.ExitStack() as stack:
        earlier = System("clockout", server, 0, env=install.environment(options.against))
        systems = [stack.enter_context(contextlib.closing(it)) for it in (earlier, System("clockout", server, 1))]
        for name, measure in MEASURES.items():
            if not name.startswith(tuple(options.only) or ""):
                continue
            rates = defaultdict(list)
            for round in range(options.rounds):
                for system in systems if round % 2 else reversed(systems):
                    server.raw.flushall()
                    rates[system].append(measure(system))
            old, new = (rates[system] for system in systems)
            ratios = [after / before for before, after in zip(old, new, strict=True)]
            rows.append([name, *(rig.number(statistics.median(it)) for it in (old, new)), rig.spread(ratios)])
            print(*rows[-1], sep=" | ", file=sys.stderr)
        setting = f"{rig.machine(server)}; medians of {options.rounds} pairs of rounds."
    if not options.only:
        headings = ("A second", options.against, "Today", "Ratio within a pair")
        rig.publish("paired", f"{setting}\n\n{rig.table(headings, rows)}")


if __name__ == "__main__":
    main()
