"""Everyday work beside the peers, in turns on one Redis: `make everyday`."""

import argparse
import contextlib
import json
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks import report, rig
from benchmarks.everyday.inputs import DOCUMENTS
from benchmarks.rig import System
from tests.support import servers

SLOTS = 8
IN_PYTHON = ("Huey", "Dramatiq", "Taskiq", "ArdiQ")
ALL = (*IN_PYTHON, "BullMQ")


class Case(NamedTuple):
    load: str
    count: int
    # Those that do the same.
    peers: tuple[str, ...]
    setting: str = "usual"


CASES = {
    "A no-op": Case("noop", 2000, ALL),
    "A model of 1 KB": Case("model 1", 1000, IN_PYTHON),
    "A model of 100 KB": Case("model 100", 60, IN_PYTHON),
    "JSON of 1 KB": Case("json 1", 1500, ALL),
    "JSON of 100 KB": Case("json 100", 100, ALL),
    "A call by name, 1 KB": Case("by name", 1000, ()),
    "A failure": Case("failure", 500, ALL),
    "A retry": Case("retry", 500, ALL),
    "A delay": Case("delay", 2000, ("Huey", "Dramatiq", "ArdiQ", "BullMQ")),
    "A header": Case("headers", 2000, ("Dramatiq", "Taskiq")),
    "Tracing": Case("noop", 1000, ("Taskiq",), "traced"),
    "A log line for each task": Case("noop", 2000, ("Huey", "Taskiq"), "logs"),
    "TLS": Case("noop", 2000, ("Huey", "Dramatiq", "Taskiq", "BullMQ"), "tls"),
}
# For each case, measure and system.
Figures = dict[tuple[str, str], dict[str, list[float]]]


def measures(server: servers.Redis, name: str, system: System, case: Case) -> Iterator[tuple[str, float]]:
    for function in ("send_awaited", "send") if name == "Clockout" else ("send",):
        if case.load == "by name":  # A worker must have said what the activity takes.
            server.raw.flushall()
            system.time("send", "noop", 1)
            system.time_to_first_task()
        system.time(function, case.load, 5)
        if case.load != "by name":
            server.raw.flushall()
        yield function, case.count / system.time(function, case.load, case.count)[0]
    yield "drain", system.drain(case.count, SLOTS, **({"logs": True} if case.setting == "logs" else {}))
    yield "memory", system.bytes_in_redis() / case.count


def worker_start(server: servers.Redis, systems: dict[str, System], rounds: int) -> str:
    found = defaultdict(list)
    for name, system in [*systems.items()] * rounds:
        server.raw.flushall()
        system.time("send", "noop", 1)
        found[name].append(1000 * system.time_to_first_task())
    ours, theirs = rig.number(median(found["Clockout"])), report.beside_the_best(found, is_rate=False)
    return f"From a worker's start to its first task, in ms: {ours}. The best peer: {theirs}."


def row(label: str, figures: Figures) -> list[str]:
    cells = [label]
    for measure, is_rate in (("send", True), ("drain", True), ("memory", False)):
        found = figures[label, measure]
        cells.append(rig.number(median(found["Clockout"])))
        if measure == "send":
            cells[-1] += f"; {rig.number(median(figures[label, 'send_awaited']['Clockout']))}"
        cells.append(report.beside_the_best(found, is_rate=is_rate))
    return cells


@contextlib.contextmanager
def systems_for(server: servers.Redis, tls_port: int, setting: str, names: set[str]) -> Iterator[dict[str, System]]:
    (documents := server.folder / "documents.json").write_text(json.dumps(DOCUMENTS))
    env = {"BENCH_DOCUMENTS": str(documents), "BENCH_TRACING": "1" * (setting == "traced")}
    with contextlib.ExitStack() as stack:
        systems = {}
        for database, name in enumerate(sorted(names)):
            url = f"rediss://127.0.0.1:{tls_port}/{database}?ssl_cert_reqs=none" if setting == "tls" else None
            system = System(name.lower(), server, database, env=env, folder="everyday", url=url)
            systems[name] = stack.enter_context(contextlib.closing(system))
            system.time("worker", 1)  # Its imports are over before anything is timed.
        yield systems


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", default=[], help="try the cases that hold these words; publish nothing")
    parser.add_argument("--peers", nargs="*", default=ALL, choices=ALL)
    options, figures = parser.parse_args(), defaultdict(lambda: defaultdict(list))
    cases = {label: it for label, it in CASES.items() if any(word in label for word in options.only or [""])}
    with tempfile.TemporaryDirectory() as folder:
        (key, certificate), port = servers.make_certificate(Path(folder)), servers.free_port()
        tls = ("--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no")
        with rig.private_redis(*tls) as server:
            setting = f"{rig.machine(server)}; medians of {options.rounds} rounds."
            for label, case in cases.items():
                names, began = {"Clockout", *(it for it in case.peers if it in options.peers)}, time.monotonic()
                with systems_for(server, port, case.setting, names) as systems:
                    for name, system in [*systems.items()] * options.rounds:
                        for measure, value in measures(server, name, system, case):
                            figures[label, measure][name].append(value)
                for measure in ("send", "send_awaited", "drain", "memory"):
                    found = (f"{name} {rig.number(median(it))}" for name, it in figures[label, measure].items())
                    print(f"{label}, {measure}: {', '.join(found)}", file=sys.stderr)
                print(f"({time.monotonic() - began:.0f} s)", file=sys.stderr)
            with systems_for(server, port, "usual", {"Clockout", *options.peers}) as systems:
                start = worker_start(server, systems, options.rounds)
    headings = ("Each task has", "Enqueued a second; awaited", "The best peer", "Run a second", "The best peer")
    text = rig.table((*headings, "Bytes kept", "The best peer"), [row(label, figures) for label in cases])
    print(text := f"{text}\n\n{start}")
    if not options.only:
        rig.publish("everyday", f"{setting}\n\n{text}")


if __name__ == "__main__":
    main()
