"""The fleet of a chaos run, and the faults that are dealt to it."""

import contextlib
import io
import math
import os
import re
import signal
import sys
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from clockout import Client, ClockoutError, Refused
from tests.chaos import app, mends
from tests.chaos.autoscaling import POOL, Autoscalers
from tests.chaos.load import Load, is_forbidden, persistently
from tests.chaos.log_pipes import LogPipes
from tests.chaos.watcher import Watcher
from tests.support.fleet import Fleet, children_of
from tests.support.servers import wait_until

LEASE = 4
WORKERS = 4
PAUSE = 0.8
# While more tasks than this are waiting, the next turn waits too, but only for so many seconds.
MOST_WAITING, LONGEST_CATCH_UP = 3000, 10
# Dealt like cards, so that even a short run has every kind. The store adds its own.
DECK = ["kill", "kill child", "term", "freeze", "shutdown", "cut", "deploy", "restart", "kill autoscaler"]
DECK += ["fill redis", "block log"]
# A restart is not among these, since it costs as much CPU as ten other faults: each worker imports everything twice.
DECK_REST = ["kill", "term", "shutdown"] * 3 + ["kill child", "cut"] * 4 + ["freeze", "deploy"] * 2


def birth_of(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19]


class Chaos:
    def __init__(self, folder, stack, chance, store, kinds, *, without, fresh, key, steady_pause):
        self.chance, self.store, self.kinds, self.without, self.key = chance, store, kinds, without, key
        self.fleet = Fleet(folder, store.url)
        if key:
            self.fleet.env["CLOCKOUT_KEYS"] = key
        self.fleet.fresh, self.logs = fresh, LogPipes(self.fleet._popen)
        stack.callback(self.close_fleet)
        if without:
            mends.turn_off(without, self.fleet)
        self.pool, self.clients = ThreadPoolExecutor(64), []
        self.faults, self.dealt, self.requests = defaultdict(list), Counter(), []
        self.spent, self.seen, self.thaws = set(), set(), []
        self.fixed, self.spare, self.rolls, self.full = [], [], [], None
        # By a worker's name: its host, and when it was first seen to be ready.
        self.hosts, self.slots, self.ready_at = {}, {}, {}
        self.behind_proxy = set()
        # How many workers each shutdown request asked for, by its id.
        self.counts = {}
        self.deploy(1 if "deploy" in kinds else app.NEWEST)
        self.autoscalers = Autoscalers(self.fleet)
        self.load = stack.enter_context(contextlib.closing(Load(self.client(), folder, steady_pause)))
        self.operator = self.client()
        self.watcher = stack.enter_context(contextlib.closing(Watcher(store, 2 * LEASE)))

    def close_fleet(self):
        self.pool.shutdown(wait=False)
        for client in self.clients:  # So that a caller who still waits ends when Redis does.
            client._service._store.retry_for = 0
        with contextlib.redirect_stdout(io.StringIO()):
            self.fleet.close()

    def client(self):
        self.clients.append(client := Client(self.store.url, keys=self.key))
        client._service._store.retry_for = 60  # Redis reads its append-only file at each restart.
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

    def is_ready(self, worker):
        if worker.name not in self.ready_at and "ready on" in worker.log:
            self.ready_at[worker.name] = time.monotonic()
        return worker.name in self.ready_at

    def top_up(self):
        self.fixed += [self.launch() for _ in range(WORKERS - sum(it in self.fixed for it in self.serving()))]
        self.spare += [self.launch(*POOL) for _ in range(self.autoscalers.workers_to_start())]

    def wait_with_workers(self, condition, timeout=90):
        """Workers that leave meanwhile are replaced. That means reading their logs, so it looks only now and then."""
        return wait_until(lambda: self.top_up() or condition() or time.sleep(0.05), timeout)

    def backlog(self):
        return sum(it.queued + it.blocked for it in self.operator.lists())

    def launch(self, *flags, host=None):
        """Workers share their hosts in pairs, in the order of their starts."""
        shapes = [("--processes", 2), ("--concurrency", 8), ("--concurrency", 4, "--url", self.store.side_url)]
        host, shape = host or f"host{len(self.hosts) // 2}", shapes[len(self.fleet.processes) % 3]
        flags += (*shape, "--host", host, "--term-timeout", 0.05, "--cancel-timeout", 1)
        worker = self.fleet.launch("-q", "--lease", LEASE, *flags, app="tests.chaos.app", popen=self.logs.popen)
        self.hosts[worker.name] = host
        self.slots[worker.name] = shape[1] if shape[0] == "--concurrency" else 1
        if "--url" in shape:
            self.behind_proxy.add(worker.name)
        return worker

    def strike(self, kind):
        ready = self.wait_with_workers(lambda: list(filter(self.is_ready, self.serving())))
        victim, now = self.chance.choice(ready), time.monotonic()
        fault = {"kind": kind, "from": now, "until": now}
        children = self.note_children(victim)
        self.dealt[kind] += 1
        if kind == "cut":
            return self.store.cut()
        if kind in self.store.faults:
            return self.strike_redis(kind)
        if kind == "fill redis":
            return self.fill_redis()
        if kind == "block log":  # No attempt may be repeated for it, so it is not among the worker's faults.
            return self.thaws.append(self.logs.block(victim.pid, LEASE + 2))
        if kind == "shutdown":
            return self.ask_for_shutdown(count=self.chance.choice([1, 1, 2]))
        if kind == "deploy":  # Or a rollback. The workers that start or restart from now on have it.
            return self.deploy(
                self.chance.choice([it for it in (self.version - 1, self.version + 1) if 1 <= it <= app.NEWEST])
            )
        if kind == "restart":
            return self.ask_for_restart(count=2, timeout=0.05)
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
            self.later(LEASE + 2, self.thaw, victim, fault)
        return None

    def later(self, seconds, action, *arguments):
        self.thaws.append(threading.Timer(seconds, action, arguments))
        self.thaws[-1].start()

    def strike_redis(self, kind):
        self.store.settle()
        if "shutdown" in self.kinds and self.chance.random() < 0.7:  # A request is over too soon to be hit by chance.
            self.ask_for_shutdown(count=1)
            time.sleep(self.chance.uniform(0, 0.15))
        began = time.monotonic()
        if kind == "lose a newcomer":
            self.lose_a_newcomer()
        else:
            with self.watcher.paused():
                self.store.strike(kind)
        for name in self.behind_proxy if kind == "refuse at proxy" else ():
            self.faults[name].append({"kind": "cut off", "from": began, "until": time.monotonic() + 1})
        if self.dealt[kind] % 2:  # The next faults would soon kill a worker that holds something in vain, and hide it.
            self.make_room()
            self.wait_with_workers(self.watcher.has_judged_the_last_fault)

    def lose_a_newcomer(self):
        """A worker is leaving its host when another joins there. Redis forgets that one, which is slow to notice."""
        self.make_room()
        host = f"host-of-newcomer{self.dealt['lose a newcomer']}"
        self.fixed.append(leaver := self.launch(host=host))
        (self.fleet.folder / f"hold-{leaver.name}").touch()
        wait_until(lambda: self.is_ready(leaver), 90)
        self.ask_for_shutdown(workers=[leaver.name])
        wait_until((self.fleet.folder / f"held-{leaver.name}").exists, 90)
        with self.watcher.paused(), self.store.forgetting():
            newcomer = None
            while not (newcomer and self.is_ready(newcomer)):  # On a starved machine, one may give up as it starts.
                self.fixed.append(newcomer := self.launch(host=host))
                wait_until(lambda it=newcomer: self.is_ready(it) or not it.running, 90)
            newcomer.signal(signal.SIGSTOP)  # Only its supervisor, and for much less than its lease.
        self.fleet.open(leaver.name)
        time.sleep(1)
        newcomer.signal(signal.SIGCONT)

    def note_orderly_stops(self):
        """From the workers' logs, since a request that Redis forgot gives no report."""
        for worker in (*self.fixed, *self.spare):
            if "stopping (" in worker.log:
                self.faults[worker.name].append({"kind": "orderly stop"})

    def note_children(self, worker):
        """With when each began, since a long run sees process ids come round again."""
        children = children_of(worker.pid)
        self.seen.update((pid, began) for pid in children if (began := birth_of(pid)))
        return children

    def fill_redis(self):
        """Through the next fault. A restart of Redis makes room sooner."""
        self.full = self.store.primary()
        self.full.raw.config_set("maxmemory", 1)

    def make_room(self):
        if self.full:
            self.full.raw.config_set("maxmemory", 0)
            self.full = None

    def thaw(self, victim, fault):
        victim.signal(signal.SIGCONT, tree=True)
        fault["until"] = time.monotonic()
        self.spent.discard(victim.name)

    def ask_for_shutdown(self, **selection):
        id = f"shutdown-{len(self.requests):010}"
        self.counts[id] = selection.get("count", 1)
        self.requests.append(self.pool.submit(self._ask, Client.shutdown, id, timeout=0.05, **selection))

    def ask_for_restart(self, **selection):
        self.rolls.append(self.pool.submit(self._ask, Client.restart, f"restart-{len(self.rolls):010}", **selection))

    def _ask(self, method, id, **selection):
        """Returns the report, or None. With its id, a request that Redis interrupts is joined, and not made twice."""
        try:
            with self.client() as client:
                return persistently(method, client, id=id, **selection)
        except ClockoutError as error:
            if not isinstance(error, Refused) or is_forbidden(error):
                self.load.told.errors.append((id, error))
            return None

    def play(self, task_count, run_count, fault_count):
        deck, kinds, began = [], self.kinds, time.monotonic()
        while len(deck) < fault_count:
            deck += self.chance.sample(kinds, len(kinds))
            deck += [it for it in self.chance.sample(DECK_REST, len(DECK_REST)) if it in kinds]
        app.put_schedule(self.operator)
        self.load.begin_steady_calls()
        for turn, kind in enumerate(deck[:fault_count], 1):
            self.load.add(turn, task_count * turn // fault_count, run_count * turn // fault_count)
            time.sleep(self.chance.uniform(0.05, 0.2))  # So that the fault lands while that work is under way.
            self.strike(kind)
            time.sleep(PAUSE)
            if kind != "fill redis":
                self.make_room()
                self.let_workers_catch_up()
            self.store.keep_restarts_short()
            self.load.is_done()
            if turn % 50 == 0:
                print(f"{turn} of {fault_count} faults in {time.monotonic() - began:.0f} s", file=sys.stderr)
        self.make_room()
        self.load.end_steady_calls()

    def let_workers_catch_up(self):
        """Or a slow machine would do most of the work after the last fault."""
        until = time.monotonic() + LONGEST_CATCH_UP
        while self.backlog() > MOST_WAITING and time.monotonic() < until:
            self.top_up()
            time.sleep(0.25)
