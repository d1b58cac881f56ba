"""Clockout beside its peers: in one run, in turns, on one Redis. `make bench` runs this."""

import argparse
import contextlib
import subprocess
import sys
import time
from collections import defaultdict
from typing import Any, NamedTuple

import redis

from benchmarks import report, rig
from benchmarks.rig import System, percentile
from tests.support import servers


class Entry(NamedTuple):
    module: str
    # About two seconds' work.
    tasks: int
    # The concurrent settings to try. The best one counts.
    slots: tuple[int, ...] = ()
    worker: dict[str, Any] = {}  # noqa: RUF012
    input: dict[str, Any] = {}  # noqa: RUF012


ENTRIES = {
    "Clockout": Entry("clockout", 8000, (32,)),
    "Clockout, async activity": Entry("clockout", 8000, (32,), input={"is_async": True}),
    "Clockout, stock RQ jobs": Entry("rq", 4000, worker={"kind": "clockout"}),
    "RQ SimpleWorker": Entry("rq", 500, (4,)),
    "RQ, forking": Entry("rq", 80, worker={"kind": "rq.Worker"}),
    "Celery": Entry("celery", 1500, (2, 16)),
    "Dramatiq": Entry("dramatiq", 3000, (4, 32)),
    "Huey": Entry("huey", 3000, (4, 32)),
    "Taskiq": Entry("taskiq", 3000, (32,)),
    "DBOS": Entry("dbos", 0),
}
PRODUCERS = ("Clockout", "RQ SimpleWorker", "Celery", "Dramatiq", "Huey", "Taskiq")
ENGINES = ("Clockout", "RQ SimpleWorker", "DBOS")

Figures = dict[str, dict[str, list[float]]]


def one_round(server: servers.Redis, systems: dict[str, System], figures: Figures) -> None:
    for name, system in systems.items():
        entry, raw = ENTRIES[name], redis.Redis.from_url(system.url)
        rates = []
        for slots in (1, *entry.slots) if entry.tasks else ():
            raw.flushdb()
            count = entry.tasks * (2 if slots > 1 else 1)
            before = _memory(server)
            (took,) = system.time("enqueue_many", count, **entry.input)
            rates.append(system.drain(count, slots, **entry.worker))
            if slots == 1 and name in PRODUCERS:
                figures["bulk"][name].append(count / took)
                figures["memory"][name].append((_memory(server) - before) / count)
        figures["one"][name] += rates[:1]
        figures["many"][name] += [max(rates[1:])] if entry.slots else []
        if name in PRODUCERS:
            figures["enqueue"][name].append(1000 / sum(system.time("enqueue", times=1000)))
        raw.flushdb()
        if entry.tasks and not entry.input:
            with system.working(**entry.worker):
                system.time("round_trip", times=10)
                took = system.time("round_trip", times=min(entry.tasks, 300))
            figures["p50"][name].append(1000 * percentile(took, 0.5))
            figures["p99"][name].append(1000 * percentile(took, 0.99))
        if name in ENGINES:
            with system.working():
                system.time("workflows", 1, times=3)
                figures["runs"][name].append(200 / system.time("workflows", 200)[0])
                figures["run"][name].append(1000 * percentile(system.time("workflows", 1, times=40), 0.5))
        print(name, {key: rig.number(by[name][-1]) for key, by in figures.items() if by[name]}, file=sys.stderr)


def _memory(server: servers.Redis) -> int:
    return int(server.raw.info("memory")["used_memory_dataset"])


def after_idling(systems: dict[str, System], figures: Figures, samples: int) -> None:
    """All the workers idle together, and take turns to be asked. So do `starter workers` and `rq info`."""
    asked = {name: system for name, system in systems.items() if ENTRIES[name].tasks and not ENTRIES[name].input}
    took, last = defaultdict(list), {}
    with contextlib.ExitStack() as stack:
        for name, system in asked.items():
            stack.enter_context(system.working(**ENTRIES[name].worker))
            system.time("round_trip", times=3)
            last[name] = time.monotonic()
        for _ in range(samples):
            for name, system in asked.items():
                time.sleep(max(last[name] + 5 - time.monotonic(), 0.3))
                took[name] += system.time("round_trip")
                last[name] = time.monotonic()
        commands = {"Clockout": ["clockout_starter", "workers"], "RQ SimpleWorker": ["rq.cli", "info"]}
        for _ in range(15):
            for name, command in commands.items():
                began = time.perf_counter()
                subprocess.run(
                    [sys.executable, "-m", *command, "--url", systems["Clockout"].url], check=True, capture_output=True
                )
                figures["command"][name].append(1000 * (time.perf_counter() - began))
    for name, times in took.items():
        figures["idle p50"][name].append(1000 * percentile(times, 0.5))
        figures["idle worst"][name].append(1000 * max(times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="of the environment that has the peers")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--idle-samples", type=int, default=20)
    parser.add_argument(
        "--only", nargs="+", default=[], help="try the systems whose names start so, and publish nothing"
    )
    options = parser.parse_args()
    figures: Figures = defaultdict(lambda: defaultdict(list))
    with rig.private_redis() as server, contextlib.ExitStack() as stack:
        systems = {}
        for database, (name, entry) in enumerate(ENTRIES.items()):
            if name.startswith(tuple(options.only) or ""):
                python = sys.executable if entry.module in ("clockout", "rq") else options.python
                systems[name] = stack.enter_context(contextlib.closing(System(entry.module, server, database, python)))
                systems[name].time("worker", 1)  # Its imports are over before anything is timed.
        for _ in range(options.rounds):
            one_round(server, systems, figures)
        if not options.only:
            after_idling(systems, figures, options.idle_samples)
            report.write(figures, f"{rig.machine(server)}; medians of {options.rounds} rounds, with their ranges.")


if __name__ == "__main__":
    main()
