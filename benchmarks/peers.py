"""Clockout beside its peers: in one run, in turns, on one Redis. `make peers` runs this."""

import argparse
import contextlib
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from benchmarks import latency, report, rig
from benchmarks.rig import System, percentile
from benchmarks.systems import NAP
from tests.support import servers


class Entry(NamedTuple):
    module: str
    # A second or two of work.
    tasks: int
    # The concurrent settings to try. The best one counts.
    slots: tuple[int, ...] = ()
    # How many times as many tasks those get.
    speed_up: int = 2
    worker: dict[str, Any] = {}  # noqa: RUF012
    input: dict[str, Any] = {}  # noqa: RUF012


# Close rivals are neighbours, so that each measure takes them at nearly the same time.
ENTRIES = {
    "Huey": Entry("huey", 2500, (4, 32)),
    "Clockout": Entry("clockout", 6000, (32,), 6),
    "BullMQ": Entry("bullmq", 6000, (32,), 5),
    "Clockout, async activity": Entry("clockout", 6000, (32,), 6, input={"is_async": True}),
    "ArdiQ": Entry("ardiq", 3000, (32,), 4),
    "Clockout, stock RQ jobs": Entry("rq", 4000, worker={"kind": "clockout"}),
    "RQ SimpleWorker": Entry("rq", 400, (4,)),
    "Taskiq": Entry("taskiq", 2000, (32,)),
    "RQ, forking": Entry("rq", 80, worker={"kind": "rq.Worker"}),
    "Celery": Entry("celery", 1000, (2, 16)),
    "Dramatiq": Entry("dramatiq", 2000, (4, 32)),
    "DBOS": Entry("dbos", 0),
    "Temporal": Entry("temporal", 0),
}
# These are the best peer in nothing, and slow to measure, so they are in the first few rounds only.
FAR_BEHIND, FEW_ROUNDS = ("RQ, forking", "Celery", "Dramatiq", "DBOS", "Temporal"), 3
BLOCKING = ("Clockout", "RQ SimpleWorker", "Celery", "Dramatiq", "Huey")
AWAITING = ("Clockout", "Taskiq", "BullMQ", "ArdiQ")
NAPPING = ("Clockout, async activity", "Taskiq", "BullMQ", "ArdiQ")
# How many workflows each starts at once.
ENGINES = {"Clockout": 200, "RQ SimpleWorker": 200, "BullMQ": 200, "DBOS": 200, "Temporal": 50}
# The slots for tasks that sleep, and the seconds added to each of their worker's round trips.
NAP_SLOTS, ROUND_TRIP = 100, 0.002

Figures = dict[str, dict[str, list[float]]]
Measured = Iterator[tuple[str, float]]


def one_round(server: servers.Redis, far_port: int, systems: dict[str, System], figures: Figures) -> None:
    for measure in (_drains, _enqueues, partial(_naps, far_port=far_port), _waits):
        for name, system in systems.items():
            for key, value in measure(server, name, system):
                figures[key][name].append(value)
                print(f"{name}, {key}: {rig.number(value)}", file=sys.stderr)


def _drains(server: servers.Redis, name: str, system: System) -> Measured:
    entry, rates = ENTRIES[name], []
    for slots in (1, *entry.slots) if entry.tasks else ():
        server.raw.flushall()
        count = entry.tasks * (entry.speed_up if slots > 1 else 1)
        cpu = rig.cpu_seconds([server.process.pid])
        (took,) = system.time("enqueue_many", count, **entry.input)
        rates.append(system.drain(count, slots, **entry.worker))
        if slots == 32:
            yield "cpu", 1e6 * (rig.cpu_seconds([server.process.pid]) - cpu) / count
        if slots == 1 and name in BLOCKING + AWAITING:
            yield "bulk", count / took
            yield "memory", system.bytes_in_redis() / count
    if rates:
        yield "one", rates[0]
    if entry.slots:
        yield "many", max(rates[1:])


def _enqueues(server: servers.Redis, name: str, system: System) -> Measured:
    for key, function, names in (("enqueue", "enqueue", BLOCKING), ("awaited", "enqueue_awaited", AWAITING)):
        if name in names:
            server.raw.flushall()
            system.time(function, times=200)
            yield key, 1000 / sum(system.time(function, times=1000))


def _naps(server: servers.Redis, name: str, system: System, far_port: int) -> Measured:
    if name in NAPPING:
        server.raw.flushall()
        count = 6000
        system.time("enqueue_naps", count)
        yield "busy", 100 * system.drain(count, NAP_SLOTS, worker_url=system.url_at(far_port)) * NAP / NAP_SLOTS


def _waits(server: servers.Redis, name: str, system: System) -> Measured:
    entry = ENTRIES[name]
    server.raw.flushall()
    if entry.tasks and not entry.input:
        with system.working(**entry.worker):
            system.time("round_trip", times=10)
            took = system.time("round_trip", times=min(entry.tasks, 300))
        yield "p50", 1000 * percentile(took, 0.5)
        yield "p99", 1000 * percentile(took, 0.99)
    if name in ENGINES:
        with system.working():
            system.time("workflows", ENGINES[name])  # Node compiles its code meanwhile.
            (together,) = system.time("workflows", ENGINES[name])
            took = system.time("workflows", 1, times=40)
        yield "runs", ENGINES[name] / together
        yield "run", 1000 * percentile(took, 0.5)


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
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--idle-samples", type=int, default=10)
    parser.add_argument(
        "--only",
        nargs="+",
        default=[],
        help="try the systems whose names start so, print their tables, and publish nothing",
    )
    options = parser.parse_args()
    figures: Figures = defaultdict(lambda: defaultdict(list))
    with rig.private_redis() as server, contextlib.ExitStack() as stack:
        far_port = stack.enter_context(latency.proxy(server.port, ROUND_TRIP))
        added = latency.added(server.port, far_port)
        systems = {}
        for database, (name, entry) in enumerate(ENTRIES.items()):
            if name.startswith(tuple(options.only) or ""):
                systems[name] = stack.enter_context(contextlib.closing(System(entry.module, server, database)))
                systems[name].time("worker", 1)  # Its imports are over before anything is timed.
        for number in range(options.rounds):
            taken = {name: it for name, it in systems.items() if number < FEW_ROUNDS or name not in FAR_BEHIND}
            one_round(server, far_port, taken, figures)
        if not options.only:
            server.raw.flushall()
            after_idling(systems, figures, options.idle_samples)
        rounds = f"{options.rounds} rounds, or {FEW_ROUNDS} for the slowest systems"
        setting = f"{rig.machine(server)}; medians of {rounds}, with their ranges."
    setting += f" The {1000 * ROUND_TRIP:g} ms added to a round trip measured {1000 * added:.2f} ms."
    names = sorted(systems, key=lambda it: not it.startswith("Clockout"))
    compared, in_full = report.comparison(figures, setting), report.every_system(figures, names)
    print(compared, in_full, sep="\n\n")
    if not options.only:
        report.publish(figures, compared, in_full)


if __name__ == "__main__":
    main()
