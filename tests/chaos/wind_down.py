"""The end of a chaos run: the work finishes, its retention passes, and the workers stop."""

import math
import time

from tests.chaos import app
from tests.chaos.chaos import WORKERS
from tests.chaos.leftovers import leftovers

_WORK = ("clockout:list:default", "clockout:running:default", "clockout:runs:running", "clockout:lanes:default")
_WORK += ("clockout:behind:default", "clockout:timers:due default")


class WindDown:
    """A wait that comes to nothing is a violation, and the rest goes on, so that the checker can say what is stuck."""

    def __init__(self, chaos):
        self._chaos, self._client = chaos, chaos.operator
        self._patience = 15 if chaos.without else 60
        self.violations = []
        # The shutdown requests that were met, each as its count and its report.
        self.requests = []
        # The workers that outlived those.
        self.survivors = set()

    def run(self):
        chaos, ticked = self._chaos, self._chaos.fleet.folder / "ticked"
        ticked.unlink(missing_ok=True)
        for thaw in chaos.thaws:
            thaw.join()
        self._wait("what was held after the last fault to be given up", chaos.watcher.has_judged_the_last_fault)
        self._wait("the schedule to fire", ticked.exists)
        app.put_schedule(self._client)  # Which changes nothing, unless a snapshot lacked it.
        (on_time := chaos.fleet.folder / "was-on-time").unlink(missing_ok=True)
        self._wait("the schedule that was made at run time to fire", on_time.exists)
        self._client.delete_schedule("on-time")
        self._wait("the shutdown requests to end", lambda: all(it.done() for it in chaos.requests))
        self._wait("the restarts to end", lambda: all(it.done() for it in chaos.rolls))
        chaos.note_orderly_stops()  # Those that follow have no timeout, and so may repeat nothing.
        while not any(chaos.slots[it.name] >= app.WEIGHT for it in chaos.serving() if it in chaos.fixed):
            chaos.fixed.append(chaos.launch())
        if "deploy" in chaos.kinds:
            self._restart_on_newest()
        self._wait("the callers to have their answers", chaos.load.is_done)
        self._wait("the work to end", lambda: not self._exists(*_WORK))
        self._wait("the spare workers to retire", lambda: not any(it.running for it in chaos.spare))
        chaos.autoscalers.stop()
        self._wait("the autoscalers' requests to end", lambda: not self._exists("clockout:runs:running"))
        reports = [it.result() for it in chaos.requests if it.done()] + chaos.autoscalers.reports(self._client)
        self.requests = [(chaos.counts.get(it.id, it.requested), it) for it in reports if it]
        chaos.store.settle()
        self._wait_out_retention()
        self._stop_workers()

    def _restart_on_newest(self):
        chaos = self._chaos
        chaos.deploy(app.NEWEST)
        self._wait("the workers to be ready", lambda: all(map(chaos.is_ready, chaos.serving())))
        chaos.ask_for_restart(all=True, batch=WORKERS)
        self._wait("the last restart to end", chaos.rolls[-1].done)

    def _wait_out_retention(self):
        chaos, store = self._chaos, self._chaos.store
        retired = {it.name for _, report in self.requests for it in report.workers if it.outcome != "withdrawn"}
        self._client._service.control.pause_schedule("tick", True)

        def is_quiet():
            serving = {it.name for it in chaos.running()}
            leases = store.primary().raw.zcard(f"{store.prefix}:clockout:leases")
            is_busy = self._exists(*_WORK) or serving & retired or leases != len(serving)
            if not is_busy:  # A large value whose writer was killed has two minutes.
                raw, timers = store.primary().raw, f"{store.prefix}:clockout:timers:new_value"
                for id in raw.zrange(timers, 0, -1):
                    if raw.zadd(timers, {id: 0}, xx=True, ch=True):
                        raw.zadd(f"{store.prefix}:clockout:timer-queues", {"new_value": 0})
            return not (is_busy or any(" in rq:" in it for it in leftovers(store)))

        self._wait("the retention to pass", is_quiet)

    def _stop_workers(self):
        running = self._chaos.running()
        for worker in running:
            self._chaos.note_children(worker)
            worker.term()
        for worker in running:
            worker.exits()
        self.survivors = {worker.name for worker in running}

    def _exists(self, *keys):
        store = self._chaos.store
        return store.primary().raw.exists(*(f"{store.prefix}:{key}" for key in keys))

    def _wait(self, what, condition):
        """For as long as the backlog shrinks. A busy machine leaves a long one, which the rate lets through slowly."""
        chaos, lowest, until, next_look = self._chaos, math.inf, math.inf, 0

        def is_over():
            nonlocal lowest, until, next_look
            if (now := time.monotonic()) > next_look:
                next_look = now + 0.5
                if chaos.store.may_forget_acknowledged or chaos.without:
                    chaos.load.end_open_runs_again()
                if (backlog := chaos.backlog()) < lowest:
                    lowest, until = backlog, now + self._patience
            return "met" if condition() else now > until and "in vain"

        if chaos.wait_with_workers(is_over, math.inf) == "in vain":
            self.violations.append(f"waited in vain for {what}")
            self._patience = 5
