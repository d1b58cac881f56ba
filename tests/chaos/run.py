"""A seeded, bounded run of tasks and workflows under faults: `python -m tests.chaos.run`."""

import argparse
import contextlib
import io
import json
import logging
import math
import os
import random
import re
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from clockout import Client, Refused
from tests.chaos import app, checker, stores
from tests.chaos.autoscaling import POOL, Autoscalers
from tests.chaos.load import UPDATES, Load
from tests.chaos.log_pipes import LogPipes
from tests.support.fleet import Fleet, children_of, is_alive
from tests.support.proxy import Proxy
from tests.support.servers import WaitedInVain, wait_until

LEASE = 4
WORKERS = 4
PAUSE = 0.9
LONGEST_STALL = 30
# Dealt like cards, so that even a short run has every kind. The store adds its own.
DECK = ["kill", "kill child", "term", "freeze", "shutdown", "cut", "deploy", "restart", "kill autoscaler"]
DECK += ["fill redis", "block log"]
DECK_REST = ["kill", "kill child", "term", "shutdown", "cut"] * 3 + ["freeze", "deploy", "restart"] * 2


def birth_of(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19]


class Chaos:
    def __init__(self, folder, stack, seed, env, store, fresh):
        self.chance, self.env, self.store = random.Random(seed), env, store
        self.proxy = stack.enter_context(contextlib.closing(Proxy(store.nodes[0].port)))
        self.fleet = Fleet(folder, store.url)
        self.fleet.fresh, self.logs = fresh, LogPipes(self.fleet._popen)
        stack.callback(self.close_fleet)
        self.pool = stack.enter_context(ThreadPoolExecutor(64))
        self.faults, self.dealt, self.requests = defaultdict(list), Counter(), []
        self.spent, self.seen, self.thaws = set(), set(), []
        self.fixed, self.spare, self.rolls, self.full = [], [], [], None
        self.deploy(1)
        self.autoscalers = Autoscalers(self.fleet)
        self.load = stack.enter_context(contextlib.closing(Load(self.client())))

    def close_fleet(self):
        with contextlib.redirect_stdout(io.StringIO()):
            self.fleet.close()

    def client(self):
        client = Client(self.store.url)
        client._service._store.retry_for = 25  # Redis reads its append-only file at each restart.
        client._service._store.retrying_for(math.inf).call("PING")
        return client

    def deploy(self, version):
        self.version = version
        (self.fleet.folder / "deploying").write_text(str(version))
        (self.fleet.folder / "deploying").replace(self.fleet.folder / "deployed")

    def running(self):
        return [it for it in (*self.fixed, *self.spare) if it.running]

    def serving(self):
        running = [it for it in self.running() if it.name not in self.spent]
        return [it for it in running if not re.search(r"stopping \((?!restart)", it.log)]

    def top_up(self):
        self.fixed += [self.launch() for _ in range(WORKERS - sum(it in self.fixed for it in self.serving()))]
        self.spare += [self.launch(*POOL) for _ in range(self.autoscalers.workers_to_start())]

    def launch(self, *flags):
        shapes = [("--processes", 2), ("--concurrency", 8), ("--concurrency", 4, "--url", self.proxy.url)]
        flags += (*shapes[len(self.fleet.processes) % 3], "--term-timeout", 0.05, "--cancel-timeout", 1)
        return self.fleet.launch(
            "-q", "--lease", LEASE, *flags, app="tests.chaos.app", env=self.env, popen=self.logs.popen
        )

    def strike(self, kind):
        ready = wait_until(lambda: self.top_up() or [it for it in self.serving() if "ready on" in it.log], 90)
        victim, now = self.chance.choice(ready), time.monotonic()
        fault = {"kind": kind, "from": now, "until": now}
        children = self.note_children(victim)
        self.dealt[kind] += 1
        if kind == "cut":
            return self.proxy.cut()
        if kind in self.store.faults:
            return self.store.strike(kind)
        if kind == "fill redis":
            return self.fill_redis()
        if kind == "block log":  # No attempt may be repeated for it, so it is not among the worker's faults.
            return self.thaws.append(self.logs.block(victim.pid, LEASE + 2))
        if kind == "shutdown":
            return self.requests.append(self.pool.submit(self.request, self.chance.choice([1, 1, 2])))
        if kind == "deploy":  # Or a rollback. The workers that start or restart from now on have it.
            return self.deploy(
                self.chance.choice([it for it in (self.version - 1, self.version + 1) if 1 <= it <= app.NEWEST])
            )
        if kind == "restart":
            return self.rolls.append(self.pool.submit(self.roll, count=2, timeout=0.05))
        if kind == "kill autoscaler":
            return self.autoscalers.kill(self.chance.randrange(2))
        self.faults[victim.name].append(fault)
        if kind == "kill child":
            fault["pid"] = self.chance.choice(children or [0])
            with contextlib.suppress(ProcessLookupError):
                return fault["pid"] and os.kill(fault["pid"], signal.SIGKILL)
            return None
        self.spent.add(victim.name)
        victim.signal(
            {"kill": signal.SIGKILL, "term": signal.SIGTERM, "freeze": signal.SIGSTOP}[kind], tree=kind == "freeze"
        )
        if kind == "freeze":
            self.thaws.append(threading.Timer(LEASE + 2, self.thaw, [victim, fault]))
            self.thaws[-1].start()
        return None

    def note_children(self, worker):
        """With when each began, since a long run sees process ids come round again."""
        children = children_of(worker.pid)
        self.seen.update((pid, began) for pid in children if (began := birth_of(pid)))
        return children

    def fill_redis(self):
        """Through the next fault. A restart of Redis makes room sooner."""
        self.full = self.store.primary()
        self.full.raw.config_set("maxmemory", 1)

    def thaw(self, victim, fault):
        victim.signal(signal.SIGCONT, tree=True)
        fault["until"] = time.monotonic()
        self.spent.discard(victim.name)

    def request(self, count):
        try:
            report = self.client().shutdown(count=count, timeout=0.05)
        except Refused:
            return None
        for worker in report.workers:
            self.faults[worker.name].append({"kind": "shutdown", "from": 0, "until": 0})
        return count, report

    def roll(self, **selection):
        try:
            report = self.client().restart(**selection)
        except Refused:
            return []
        for worker in report.workers:
            self.faults[worker.name].append({"kind": "restart", "from": 0, "until": 0})
        return [worker.outcome for worker in report.workers]

    def play(self, task_count, run_count, fault_count):
        deck, every_kind = [], [*DECK, *self.store.faults]
        while len(deck) < fault_count:
            deck += [*self.chance.sample(every_kind, len(every_kind)), *self.chance.sample(DECK_REST, len(DECK_REST))]
        for turn, kind in enumerate(deck[:fault_count], 1):
            self.load.add(turn, task_count * turn // fault_count, run_count * turn // fault_count)
            time.sleep(self.chance.uniform(0.05, 0.2))  # So that the fault lands while that work is under way.
            was_full, self.full = self.full, None
            self.strike(kind)
            time.sleep(PAUSE - 0.1)
            if was_full:
                was_full.raw.config_set("maxmemory", 0)
            stores.keep_restarts_short(self.store.primary())
            self.load.is_done()
            if turn % 100 == 0:
                print(f"{turn} of {fault_count} faults", file=sys.stderr)
        self.store.primary().raw.config_set("maxmemory", 0)

    def wait_out_backlog(self):
        """For as long as it shrinks. A busy machine leaves a long one, which the rate lets through only slowly."""
        client, lowest = self.client(), math.inf

        def reaches_new_low():
            nonlocal lowest
            self.top_up()
            before, lowest = lowest, min(lowest, sum(it.queued + it.blocked for it in client.lists()))
            return lowest < before

        with contextlib.suppress(WaitedInVain):  # If it stands still, the next wait fails, or the checker does.
            while lowest:
                wait_until(reaches_new_low, LONGEST_STALL)

    def wind_down(self):
        """Let the work end and its retention pass. Returns the requests, and the workers that outlived them."""
        for thaw in self.thaws:
            thaw.join()
        requests = [done for request in self.requests if (done := self.top_up() or request.result(120))]
        self.deploy(app.NEWEST)
        self.outcomes = Counter(it for roll in self.rolls for it in self.top_up() or roll.result(120))
        wait_until(lambda: self.top_up() or all("ready on" in it.log for it in self.serving()), 90)
        self.outcomes.update(self.roll(all=True, batch=WORKERS))
        wait_until(lambda: self.top_up() or self.load.is_done(), 240, "the callers to have their answers")
        self.wait_out_backlog()
        wait_until(
            lambda: self.top_up() or not any(it.running for it in self.spare), 240, "the spare workers to retire"
        )
        self.autoscalers.stop()
        requests += self.autoscalers.requests(self.client())
        retired = {worker.name for _, report in requests for worker in report.workers if worker.outcome != "withdrawn"}
        server, prefix = self.store.primary(), self.store.prefix

        def is_quiet():
            self.top_up()
            serving = {it.name for it in self.running()}
            work = (
                "queue:default",
                "wip:default",
                "finished:default",
                "clockout:runs:running",
                "clockout:lanes:default",
            )
            busy = server.raw.exists(*(f"{prefix}:{key}" for key in work))
            return not (busy or serving & retired or server.raw.zcard(f"{prefix}:clockout:leases") != len(serving))

        with contextlib.suppress(WaitedInVain):  # Whatever is unfinished then, the checker reports.
            wait_until(lambda: is_quiet() and not any(" in rq:" in it for it in checker.leftovers(server, prefix)), 240)
        running = self.running()
        for worker in running:
            self.note_children(worker)
            worker.term()
        for worker in running:
            worker.exits()
        return requests, {worker.name for worker in running}


def run(folder, *, seed, tasks, runs, faults, cluster=False, stale_check=True, fresh=True):
    """Unless `fresh`, workers are forks of a template, which start sooner."""
    began = time.monotonic()
    with contextlib.ExitStack() as stack:
        store = (stores.OnCluster if cluster else stores.OneServer)(folder / "redis")
        stack.callback(store.kill)
        chaos = Chaos(folder, stack, seed, {} if stale_check else {"CHAOS_WITHOUT_STALE_CHECK": "1"}, store, fresh)
        chaos.play(tasks, runs, faults)
        played, load = time.monotonic(), chaos.load
        requests, survivors = chaos.wind_down()
        entries = chaos.fleet.entries()
        results, rate_starts = checker.read_writes(map(stores.keep_writes, store.nodes), store.prefix)
        wrong, repeats = checker.check_work(load.tasks, load.flows, entries, results, chaos.faults)
        wrong += checker.check_updates(load.tallies, UPDATES, load.places, results)
        wrong += checker.check_fans(load.fans, load.cancelled, entries, results, chaos.faults)
        wrong += checker.check_limit(app.LIMIT, entries, chaos.faults)
        wrong += checker.check_rate(*app.RATE, rate_starts)
        stall = max(checker.longest_stalls(entries, began, played).values())
        wrong += [f"one kind of work stood still for {stall:.0f} s"] * (stall > LONGEST_STALL)
        wrong += checker.check_requests(requests, entries, survivors)
        wrong += [f"left over: {key}" for key in checker.leftovers(store.primary(), store.prefix)]
        wrong += [f"process {pid} is left over" for pid, born in chaos.seen if birth_of(pid) == born and is_alive(pid)]
        logs = "".join(process.log for process in chaos.fleet.processes)
        wrong += ["a worker logged a traceback"] * ("Traceback" in logs)
        wrong += ["a run was stuck"] * ("is stuck: " in logs)
    return {
        "seed": seed,
        "tasks": len(load.tasks),
        "of them under a limit and a rate": sum(id[0] == "l" for id in load.tasks),
        "of them large": sum(id[0] == "b" for id in load.tasks),
        "runs": load.run_count,
        "updates": len(load.places),
        "cancelled fan-outs": len(load.cancelled),
        "faults": dict(chaos.dealt),
        "workers started": len(chaos.fixed) + len(chaos.spare),
        "of them by an autoscaler": len(chaos.spare),
        "restarts": dict(chaos.outcomes),
        "requests met": len(requests),
        "of them an autoscaler's": sum(report.id.startswith("autoscale-") for _, report in requests),
        "requests refused": sum(request.result() is None for request in chaos.requests),
        "repeated attempts": repeats,
        "stale results rejected": logs.count("was rejected"),
        "longest stall, in seconds": round(stall, 1),
        "seconds": round(time.monotonic() - began),
        "violations": len(wrong),
        "first violations": wrong[:10],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("seed", 1), ("tasks", 100_000), ("runs", 2000), ("faults", 210)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument(
        "--without-stale-check", dest="stale_check", action="store_false", help="to see the checker fail"
    )
    parser.add_argument("--cluster", action="store_true", help="on a Redis Cluster, with failovers and reshardings")
    parser.add_argument(
        "--keep", type=Path, metavar="FOLDER", help="a new folder in which to leave the logs and ledgers"
    )
    options = vars(parser.parse_args())
    logging.disable(logging.WARNING)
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
