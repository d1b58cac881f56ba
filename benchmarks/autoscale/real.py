"""One short load on real processes and in the simulation, to see whether the two agree."""

import contextlib
import io
import itertools
import random
import sys
import time
from collections.abc import Sequence

from benchmarks import rig
from benchmarks.autoscale import loads, scalers
from benchmarks.autoscale.world import Setting
from tests.support.fleet import Fleet

SECONDS, DOWN_AFTER, SLEEP_AT_BOOT = 100, 5, 4
SETTING = Setting(slots=2, wait=5, min=1, max=10)

_APP = """
    import time
    from clockout import App

    app = App()

    @app.activity
    def nap(seconds: float) -> float:
        began = time.time()
        with open("attempts", "a") as attempts:
            attempts.write(".")
        time.sleep(seconds)
        return began
"""
_WORKER = ("--quiet", "--concurrency", SETTING.slots)
_SCALE = 'echo "$(date +%s.%N) $CLOCKOUT_WORKERS $CLOCKOUT_CHANGE" >> scaled'


def short_load() -> loads.Load:
    """One task a second, and six from the 20th second to the 60th. A task takes about a second."""
    dice = random.Random(1)
    tasks = loads.draw(dice, SECONDS, lambda now: 6 if 20 <= now < 60 else 1, 6, lambda: dice.uniform(0.5, 1.5))
    return loads.Load(SECONDS, tasks, [0, 20])


def compare() -> str:
    load = short_load()
    with rig.private_redis() as server:
        machine, fleet = rig.machine(server), Fleet(server.folder, server.url)
        try:
            real, boot = _run(fleet, load)
        finally:
            with contextlib.redirect_stdout(io.StringIO()):
                fleet.close()
    outcome = scalers.autoscale(load, SETTING._replace(boot=boot), DOWN_AFTER)
    peak = max(size for _, size in outcome.sizes)
    simulated = [f"{outcome.worker_seconds:.0f}", str(peak), f"{outcome.p95:.1f} s", f"{outcome.wasted:.0f}"]
    headings = ("", "Worker-seconds", "Most workers", "p95 wait", "Work repeated")
    table = rig.table(headings, [["Real processes", *real], ["Simulated", *simulated]])
    return f"{machine}; {len(load.tasks)} tasks, and boots of {boot:.1f} s.\n\n{table}"


def _run(fleet: Fleet, load: loads.Load) -> tuple[list[str], float]:
    """Returns the figures, and the mean time of a boot. The scale command writes a file, which this process obeys."""
    app, scaled = fleet.write("naps", _APP), fleet.folder / "scaled"
    scaled.touch()
    fleet.worker(*_WORKER, app=app)
    flags = ("--min", SETTING.min, "--max", SETTING.max, "--wait", SETTING.wait, "--down-after", DOWN_AFTER)
    autoscaler = fleet.spawn(
        "autoscale", sys.executable, "-m", "clockout_starter", "autoscale", *flags, "--scale", _SCALE
    )
    autoscaler.says("acting on")

    began, launched, due, handles, joined = time.time(), 0, list(reversed(load.tasks)), [], {}
    while (now := time.time()) < began + load.seconds:
        while due and began + due[-1].arrives <= now:
            handles.append((time.time(), fleet.client.enqueue("nap", due.pop().takes)))
        commands = [line.split() for line in scaled.read_text().split("\n")[:-1]]
        asked = [float(at) for at, _, change in commands for _ in range(int(change))]
        while launched < len(asked) and asked[launched] + SLEEP_AT_BOOT <= now:
            worker = fleet.launch(*_WORKER, app=app)
            joined[worker], launched = None, launched + 1
        for worker in [worker for worker, at in joined.items() if at is None and "ready on" in worker.log]:
            joined[worker] = now
        time.sleep(0.01)
    autoscaler.term().exits()

    waits = [handle.result(60) - enqueued for enqueued, handle in handles]
    boots = [at - start for at, start in zip(joined.values(), asked, strict=False) if at]
    sizes = [(began, SETTING.min), *((float(at), int(total)) for at, total, _ in commands)]
    repeats = (fleet.folder / "attempts").stat().st_size - len(handles)
    figures = [f"{_area(sizes, now):.0f}", str(max(size for _, size in sizes)), f"{rig.percentile(waits, 0.95):.1f} s"]
    return [*figures, str(repeats)], sum(boots) / len(boots)


def _area(sizes: Sequence[tuple[float, int]], end: float) -> float:
    return sum(size * (until - since) for (since, size), (until, _) in itertools.pairwise([*sizes, (end, 0)]))
