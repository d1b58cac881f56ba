"""A seeded, bounded run of tasks and workflows under faults: `python -m tests.chaos.run`. See docs/chaos.md."""

import argparse
import compileall
import contextlib
import gc
import json
import logging
import os
import random
import re
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from clockout._values.sealing import new_key
from tests.chaos import app, checker, mends, writes
from tests.chaos.chaos import DECK, Chaos, birth_of
from tests.chaos.leftovers import leftovers
from tests.chaos.load import STEADY_PAUSE, UPDATES
from tests.chaos.stores import FORMS
from tests.chaos.wind_down import WindDown
from tests.support.fleet import ROOT, is_alive

LONGEST_STALL = 30
# Any but that of the activity which is meant to fail.
UNEXPECTED_TRACEBACK = re.compile(r"Traceback(?!.*\n+.*, in shaky\n)")


def run(
    folder,
    *,
    form,
    seed,
    tasks,
    runs,
    faults,
    only=None,
    without=None,
    fresh=True,
    sealed=False,
    steady_pause=STEADY_PAUSE,
):
    """`only` names the kinds of fault to deal. Unless `fresh`, workers are forks of a template, which start sooner."""
    began, chance = time.monotonic(), random.Random(seed)
    with contextlib.ExitStack() as stack:
        store = stack.enter_context(contextlib.closing(FORMS[form](folder / "redis", random.Random(seed))))
        kinds, key = only or [*DECK, *store.faults], new_key() if sealed else None
        chaos = Chaos(
            folder, stack, chance, store, kinds, without=without, fresh=fresh, key=key, steady_pause=steady_pause
        )
        chaos.play(tasks, runs, faults)
        (end := WindDown(chaos)).run()
        ended = time.monotonic()
        gc.disable()  # It would go through the millions of entries again and again, and free none.
        stack.callback(gc.enable)
        evidence = _gather(chaos)
        wrong, repeats = _judge(chaos, end, evidence)
        stall = max(checker.longest_stalls(evidence, ended).values())
        wrong += [f"one kind of work stood still for {stall:.0f} s"] * (stall > LONGEST_STALL)
    (folder / "violations").write_text("".join(f"{it}\n" for it in wrong))
    load, rolls = chaos.load, [it.result() for it in chaos.rolls if it.done()]
    return {
        "form": form,
        "seed": seed,
        "sealed": sealed,
        "tasks": len(load.tasks) + len(load.doomed),
        "of them under a limit and a rate": sum(id[0] == "l" for id in load.tasks),
        "of them large": sum(id[0] == "b" for id in load.tasks),
        "of them through an outbox": sum(id[0] == "d" for id in load.tasks),
        "of them retried": sum(id[0] == "e" for id in load.tasks),
        "of them failed for good": len(load.doomed),
        "of them delayed": len(load.told.due),
        "merged calls": sum(first == second for first, second, _ in load.told.twins),
        "runs": len(load.runs),
        "of them chains of children": len(load.chains),
        "of them maps": len(load.maps),
        "signals": sum(map(len, load.told.signals.values())),
        "updates": len(load.told.places),
        "cancelled fan-outs": len(load.told.cancelled),
        "results given to callers": len(load.told.results),
        "streams followed": len(load.told.chunks),
        "faults": dict(chaos.dealt),
        "writes that Redis forgot": evidence.forgotten.count,
        "workers started": len(chaos.fixed) + len(chaos.spare),
        "of them by an autoscaler": len(chaos.spare),
        "host hooks run": len(evidence.of("host hook")),
        "restarts": dict(Counter(worker.outcome for roll in rolls if roll for worker in roll.workers)),
        "requests met": len(end.requests),
        "of them an autoscaler's": sum(report.id.startswith("autoscale-") for _, report in end.requests),
        "requests refused": sum(it.done() and it.result() is None for it in chaos.requests),
        "repeated attempts": repeats,
        "stale results rejected": sum(it.log.count("was rejected") for it in chaos.fleet.processes),
        "longest hold, in seconds": round(chaos.watcher.longest, 1),
        "longest stall, in seconds": round(stall, 1),
        "seconds": round(time.monotonic() - began),
        "of them for the checker": round(time.monotonic() - ended),
        "violations": len(wrong),
        "first violations": [it[:400] for it in wrong[:10]],
    }


def _read_ledger(folder):
    """Many lines at a time, since the entries of one JSON document share their keys, which halves the memory."""
    with (folder / "ledger").open() as ledger:
        while lines := ledger.readlines(1 << 20):
            yield from json.loads(f"[{','.join(lines)}]")


def _gather(chaos):
    kept, forgotten = writes.read(chaos.store, chaos.key)
    entries, may_forget = _read_ledger(chaos.fleet.folder), chaos.store.may_forget_acknowledged
    return checker.Evidence(entries, chaos.faults, chaos.load.told, kept, forgotten, may_forget)


def _judge(chaos, end, evidence):
    """Returns the violations, and how many attempts were repeats."""
    load = chaos.load
    wrong = checker.check_acknowledged(evidence)
    wrong += checker.check_host_hooks(chaos.hosts, chaos.ready_at, evidence)
    wrong += checker.check_signals(load.collectors, evidence)
    wrong += chaos.watcher.violations
    of_work, repeats = checker.check_work(load.tasks, load.flows, evidence)
    wrong += of_work
    wrong += checker.check_order(load.tasks, evidence)
    wrong += checker.check_hooks(load.tasks, evidence)
    wrong += checker.check_work([], load.maps, evidence, app.ITEMS)[0]
    wrong += checker.check_work([], load.chains, evidence, app.LINKS)[0]
    wrong += checker.check_failures(load.doomed, app.ATTEMPTS, evidence)
    wrong += checker.check_delays(chaos.store.steps_forward, evidence)
    wrong += checker.check_twins(evidence)
    wrong += checker.check_headers(evidence)
    wrong += checker.check_streams(app.CHUNKS, evidence)
    if bool(in_the_clear := writes.files_with(app.SECRET, chaos.store)) == bool(chaos.key):
        wrong.append(f"{in_the_clear} of Redis's files have values in the clear")
    wrong += checker.check_updates(load.tallies, UPDATES, evidence)
    wrong += checker.check_fans(load.fans, evidence)
    wrong += checker.check_sessions(load.sessions, evidence)
    wrong += checker.check_weights(app.WEIGHT, chaos.slots, evidence)
    wrong += checker.check_limit(app.LIMIT, evidence)
    wrong += checker.check_rate(*app.RATE, evidence.kept.rate_starts)
    if not chaos.store.clock_before_steps:  # A schedule follows the clock.
        wrong += checker.check_ticks(evidence.kept.ticks)
    wrong += checker.check_requests(end.requests, end.survivors, evidence)
    wrong += end.violations
    wrong += [f"left over: {key}" for key in leftovers(chaos.store)]
    wrong += [f"process {pid} is left over" for pid, born in chaos.seen if birth_of(pid) == born and is_alive(pid)]
    for process in chaos.fleet.processes:
        wrong += [f"{process.name} logged a traceback"] * bool(UNEXPECTED_TRACEBACK.search(process.log))
        wrong += [f"{process.name} found a run stuck"] * ("is stuck: " in process.log)
    return wrong, repeats


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--form", choices=FORMS, default="server", help="the kind of Redis, which has its own faults")
    for name, default in (("seed", 1), ("tasks", 100_000), ("runs", 2000), ("faults", 210)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--sealed", action="store_true", help="give the fleet a key")
    parser.add_argument(
        "--forks", dest="fresh", action="store_false", help="fork each worker from a template, which saves its imports"
    )
    parser.add_argument(
        "--steady-pause", type=float, default=STEADY_PAUSE, metavar="SECONDS", help="between a steady caller's calls"
    )
    parser.add_argument("--only", action="append", metavar="KIND", help="deal only this kind of fault; may be repeated")
    parser.add_argument("--without", choices=mends.MENDS, help="turn this mend off, to see the checker fail")
    parser.add_argument(
        "--keep", type=Path, metavar="FOLDER", help="a new folder in which to leave the logs and ledgers"
    )
    options = vars(parser.parse_args())
    kinds = [*DECK, *FORMS[options["form"]].faults]
    if unknown := set(options["only"] or ()) - set(kinds):
        parser.error(f"this form has no fault {unknown.pop()!r}. It has: {', '.join(kinds)}")
    logging.disable(logging.WARNING)
    for source in ("clockout", "starter", "worker", "workflows", "tests"):  # The workers may not write bytecode.
        compileall.compile_dir(ROOT / source, quiet=1)
    os.environ["WORKER_TEMPLATE_IMPORTS"] = "clockout.outbox sqlalchemy.dialects.sqlite sqlite3 zstandard"
    keep = options.pop("keep")
    folder = (keep or Path(tempfile.mkdtemp(prefix="clockout-chaos-"))).absolute()
    folder.mkdir(exist_ok=True)
    print(f"The logs and ledgers are in {folder}, and stay there if it fails.", file=sys.stderr)
    summary = run(folder, **options)
    if not (keep or summary["violations"]):
        shutil.rmtree(folder)
    print(json.dumps(summary, indent=2))
    sys.exit(bool(summary["violations"]))


if __name__ == "__main__":
    main()
