"""What the benchmarks share: a private Redis, systems under test, and summaries."""

import argparse
import array
import contextlib
import io
import itertools
import json
import math
import os
import platform
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import redis

from tests.support import servers
from tests.support.fleet import Fleet, children_of

ROOT = Path(__file__).parents[1]


Row = tuple[str, str]  # What was measured, and the figure.


@contextlib.contextmanager
def private_redis(*options: Any) -> Iterator[servers.Redis]:
    with tempfile.TemporaryDirectory(prefix="clockout-bench-") as folder:
        server = servers.Redis(Path(folder), "--maxclients", 5000, *options)
        try:
            yield server
        finally:
            server.kill()


def machine(server: servers.Redis) -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())
    version = server.raw.info()["redis_version"]
    return f"{os.cpu_count()} cores ({model}), Python {platform.python_version()}, Redis {version}"


class System:
    """A system's driver, on a database of its own."""

    def __init__(
        self,
        module: str,
        server: servers.Redis,
        database: int,
        python: str = sys.executable,
        env: dict[str, str] | None = None,
        *,
        folder: str = "systems",
        url: str | None = None,
    ) -> None:
        self._database, self._server = database, server
        self.url = url or self.url_at(server.port)
        if (ROOT / f"benchmarks/{folder}/with_{module}.mjs").exists():
            self._program, driver = ["node"], [str(ROOT / "benchmarks/driver.mjs")]
        else:
            self._program, driver = [python, "-P"], ["-m", "benchmarks.driver"]
        self._stamps = server.folder / f"stamps-{database}"
        self._log = server.folder / f"log-{database}"
        self._env = {**os.environ, "BENCH_STAMPS": str(self._stamps), "PYTHONPATH": str(ROOT)}
        self._env |= {"dramatiq_queue_prefetch": "1000", "C_FORCE_ROOT": "1", **(env or {})}
        self._driver = self._start([*driver, folder, module], self.url, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def url_at(self, port: int) -> str:
        """Its database by way of another port, such as that of `latency.proxy`."""
        return f"redis://127.0.0.1:{port}/{self._database}"

    def _start(self, arguments: Sequence[str], url: str, **pipes: Any) -> "subprocess.Popen[str]":
        command = [*self._program, *(url if argument == self.url else argument for argument in arguments)]
        with self._log.open("a") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, **pipes}
            return subprocess.Popen(
                command, env=self._env | {"BENCH_URL": url}, text=True, start_new_session=True, **streams
            )

    def _ask(self, name: str, times: int, *args: Any, **kwargs: Any) -> Any:
        print(json.dumps([name, times, args, kwargs]), file=self._driver.stdin, flush=True)
        answer = self._driver.stdout.readline()
        assert answer, self._log.read_text()[-3000:]
        return json.loads(answer)

    def time(self, name: str, *args: Any, times: int = 1, **kwargs: Any) -> list[float]:
        return self._ask(name, times, *args, **kwargs)[0]

    @contextlib.contextmanager
    def working(self, slots: int = 1, *, worker_url: str | None = None, **options: Any) -> Iterator[None]:
        """Run a worker. Only it uses `worker_url`: the producer always reaches Redis directly."""
        arguments = self._ask("worker", 1, slots, **options)[1]
        with contextlib.ExitStack() as stack:
            if arguments:
                self._worker = self._start(arguments, worker_url or self.url)
                stack.callback(_stop, self._worker)
            yield

    def burst(self, count: int, **input: Any) -> float:
        """As `drain`, for a worker that is already running. It is frozen while the backlog is made."""
        self._signal(signal.SIGSTOP)
        os.truncate(self._stamps, 0)
        self.time("enqueue_many", count, **input)
        self._signal(signal.SIGCONT)
        return self._rate(count)

    def burst_by_cpu(self, count: int, *, of_redis: bool, **input: Any) -> float:
        """As `burst`, but for each second of CPU that Redis takes, with the enqueue; or else that the worker takes."""
        pids = [self._server.process.pid] if of_redis else [self._worker.pid, *children_of(self._worker.pid)]
        before = cpu_seconds(pids)
        self.burst(count, **input)
        return count / (cpu_seconds(pids) - before)

    def time_slice(self, count: int) -> float:
        """As `drain`, for a worker that has a long backlog. It is frozen afterwards, until the next slice."""
        os.truncate(self._stamps, 0)
        self._signal(signal.SIGCONT)
        rate = self._rate(count)
        self._signal(signal.SIGSTOP)
        return rate

    def _signal(self, number: int) -> None:
        for pid in [self._worker.pid, *children_of(self._worker.pid)]:
            os.kill(pid, number)

    def bytes_in_redis(self) -> int:
        """What all of its keys take."""
        with redis.Redis.from_url(self.url_at(self._server.port)) as raw, raw.pipeline(transaction=False) as sizes:
            for key in raw.scan_iter(count=1000):
                sizes.memory_usage(key, samples=0)
            return sum(filter(None, sizes.execute()))

    def done(self) -> int:
        return self._stamps.stat().st_size // 8

    def drain(self, count: int, slots: int = 1, **options: Any) -> float:
        """Tasks a second over `count` of those queued, from their own timestamps, leaving out the first tenth."""
        os.truncate(self._stamps, 0)
        with self.working(slots, **options):
            return self._rate(count)

    def time_to_first_task(self, **options: Any) -> float:
        """From the start of a worker. A task must be waiting."""
        os.truncate(self._stamps, 0)
        began = time.monotonic()
        with self.working(**options):
            while not self.done():
                assert self._worker.poll() is None, self._log.read_text()[-3000:]
                time.sleep(0.002)
            return time.monotonic() - began

    def _rate(self, count: int) -> float:
        until = time.monotonic() + 300
        while self.done() < count:
            assert time.monotonic() < until, self._log.read_text()[-3000:]
            time.sleep(0.05)
        stamps = sorted(array.array("d", self._stamps.read_bytes()))[count // 10 : count]
        return (len(stamps) - 1) / (stamps[-1] - stamps[0])

    def close(self) -> None:
        _stop(self._driver)


def _stop(process: "subprocess.Popen[str]") -> None:
    """RQ's pool and its work horses make process groups of their own, so each gets the chance to end them."""
    process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(2)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def cpu_seconds(pids: list[int]) -> float:
    threads = [thread for pid in pids for thread in Path(f"/proc/{pid}/task").iterdir()]
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[min(int(share * len(values)), len(values) - 1)]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def spread(values: Sequence[float]) -> str:
    """The median, then the range."""
    middle = number(statistics.median(values))
    return middle if len(values) == 1 else f"{middle} ({number(min(values))}-{number(max(values))})"


def range_of_median(values: Sequence[float]) -> tuple[float, float]:
    """A 90% confidence interval, by the sign test. With fewer than five values it is only their whole range."""
    count, ordered = len(values), sorted(values)
    chances = itertools.accumulate(math.comb(count, below) / 2**count for below in range(count))
    left_out = max(sum(chance <= 0.05 for chance in chances) - 1, 0)
    return ordered[left_out], ordered[-1 - left_out]


def ratio(values: Sequence[float]) -> str:
    low, high = range_of_median(values)
    return f"{statistics.median(values):.2f} ({low:.2f}-{high:.2f})"


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join("| " + " | ".join(row) + " |" for row in [headings, ["---"] * len(headings), *rows])


def publish(section: str, text: str) -> None:
    """Replace a marked section of docs/benchmarks.md or docs/costs.md."""
    begin, end = f"<!-- {section} -->\n", f"<!-- end {section} -->"
    (page,) = (it for it in (ROOT / "docs/benchmarks.md", ROOT / "docs/costs.md") if begin in it.read_text())
    before, _, rest = page.read_text().partition(begin)
    page.write_text(f"{before}{begin}{text}\n{end}{rest.partition(end)[2]}")


def take_measures(
    about: str, measures: Mapping[str, Callable[[servers.Redis, Fleet], Iterator[Row]]], section: str, remark: str
) -> None:
    """The whole of a command that takes each measure on a Redis of its own."""
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("names", nargs="*", help=f"try only these, and publish nothing: {', '.join(measures)}")
    names, rows = parser.parse_args().names, []
    for name in names or measures:
        with private_redis() as server:
            setting, fleet = machine(server), Fleet(server.folder, server.url)
            try:
                for row in measures[name](server, fleet):
                    print(*row, sep=" | ", file=sys.stderr)
                    rows.append(row)
            finally:
                with contextlib.redirect_stdout(io.StringIO()):
                    fleet.close()
    if not names:
        publish(section, f"{setting}{remark}\n\n{table(('Measure', 'Measured'), rows)}")
