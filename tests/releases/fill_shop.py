"""One of everything that release 0.2 can store, beyond what `record.fill` leaves.

A task is left waiting by putting it on a list that no worker serves. Ids begin with their kind, as in `record.fill`.
"""

import contextlib
import os
import signal
import threading

from rq import Queue

from clockout import ClockoutError, Limit, ResultTimeout, Retry, Unique
from tests.releases import app, install, shop
from tests.releases.shop import EVE, HOUR, SHOP
from tests.support.servers import wait_until

OURS = "rq:clockout:"
LEASE = ("--lease", 3)  # Tests wait this long for the dead to be recovered.
ENDLESS_HOOK = 'while [ -d "$TEST_FOLDER" ]; do sleep 0.1; done'
EARLIER_BUILD = """
    from tests.releases.shop import AGES, app, pack

    app.schedule(pack, every=AGES, args=["removed"], name="removed")
"""


class Filler:
    def __init__(self, fleet, raw):
        self.fleet, self.raw, self.client = fleet, raw, fleet.client
        self.ids = []

    def fill(self, fill_basics):
        """Returns the ids of all that it and `record.fill` have left."""
        self.before()
        ids, worker = fill_basics(self.fleet, self.raw)
        self.after(worker)
        return list(dict.fromkeys([*ids, *self.ids]))

    def task(self, id, activity, *args, until=None, **options):
        self.ids.append(id)
        handle = self.client.enqueue(activity.options(id=id, **options), *args)
        wait_until(lambda: until is None or until in (handle.status(), handle.describe().waits_for), what=id)
        return handle

    def run(self, id, workflow, *args, until="DecisionTaskCompleted", **options):
        self.ids.append(id)
        return self.reaches(self.client.start(workflow.options(id=id, **options), *args), until)

    def reaches(self, run, until):
        wait_until(lambda: until in (None, run.status(), *(it["type"] for it in run.history())), what=run.id)
        return run

    def stores(self, pattern):
        wait_until(lambda: self.raw.keys(OURS + pattern), what=pattern)

    def before(self):
        """What needs a worker of 0.1, and an earlier build. It leaves no worker behind."""
        fleet, client = self.fleet, self.client
        flags = ["--concurrency", 3, "--decider-list", "default", "--decider-list", "shop", *LEASE]
        first = fleet.worker(*flags, name="first", app=app.__name__, env=install.environment(install.FIRST))
        self.run("run-engine-1", app.sleeper, HOUR, until="TimerStarted")
        for number in (1, 2):
            self.task(f"task-lost-{number}", app.hold, "lost", until="running")
        client.quiet(workers=["first"])
        v1 = fleet.worker("shop", "--build", "v1", name="v1", app=fleet.write("shop_v1", EARLIER_BUILD))
        self.run("run-engine-1-of-0-2", shop.choosing).signal("item", "one")
        fleet.sees("pack one")
        late = self.run("run-engine-1-marked", shop.late_listener)
        late.signal("listen")
        late.signal("put", "early")
        self.reaches(late, "MarkerRecorded")
        client.restart(workers=["first"], id="restart-skipped")
        first.kill()
        self.stores("fleet:deaths")
        fleet.open("lost")
        wait_until(lambda: any(it["skipped"] for it in fleet.json("schedules")))
        fleet.starter("schedules", "pause", "often")
        fleet.write("shop_v1", f"from {SHOP} import app")
        assert client.restart(all=True, id="restart-done").ok
        self.ids += ["restart-skipped", "restart-done"]
        v1.term().exits()

    def after(self, busy):
        """`busy` is the worker that `record.fill` leaves draining. This ends with the death of the whole fleet."""
        lists = ["shop", "strays", "depot", "jobs", "--decider-list", "shop", "--decider-list", "strays"]
        flags = ["--concurrency", 12, "--rq-jobs", "--build", "v2", "--label", "pool=main", *LEASE]
        self.fleet.open("sweep-main")  # It is in the middle of a periodic task from then on.
        doomed = [busy, self.fleet.worker(*lists, *flags, name="main", app=SHOP)]
        self.dead_id()
        self.lanes()
        self.gates()
        self.unique_tasks()
        self.tokens()
        self.entities()
        self.other_runs()
        self.parked()
        self.rq_jobs()
        doomed += [*self.halted_runs(), self.suspects(), self.autoscaler()]
        self.unfinished_business()
        self.kill_together(doomed)
        self.unheard()

    def kill_together(self, doomed):
        for number in (signal.SIGSTOP, signal.SIGKILL):  # So that none of them sees another die.
            for process in doomed:
                process.signal(number, tree=True)
        for process in doomed:
            process.kill()

    def dead_id(self):
        """An id stays on its list only if it is over 200 from both ends."""
        filling = shop.headers.options(task_list="deep")
        self.client.enqueue_many(filling, [{}] * 200)
        around = [
            self.task(f"task-deep-{it}", shop.pack, it, task_list="deep") for it in ("first", "cancelled", "last")
        ]
        self.client.enqueue_many(filling, [{}] * 200)
        around[1].cancel()
        assert self.client.delete_tasks(task_list="deep", name="headers") == 400

    def lanes(self):
        for item, priority in (("low", -5), ("plain", 0), ("high", 5), ("high-too", 5), ("top", 100)):
            self.task(f"task-priority-{item}", shop.pack, item, task_list="ranked", priority=priority)
        for item in ("a1", "a2", "a3", "b1", "b2"):
            self.task(f"task-fair-{item}", shop.pack, item, item[0], task_list="fair", fair_by="tenant")
        self.client.pause_list("paused")
        self.task("task-paused", shop.pack, "paused", task_list="paused")
        self.task("task-paused-in-lane", shop.pack, "paused in a lane", task_list="paused", priority=1)
        self.task("task-headers", shop.headers, task_list="later", headers={"tenant": "acme"})
        self.task("task-zoned", shop.tomorrow, EVE, task_list="later")
        self.task("task-zoned-completed", shop.tomorrow, EVE, until="completed")
        self.task(
            "task-deadlines", shop.pack, "due", task_list="later", schedule_to_start=HOUR, schedule_to_close=3 * HOUR
        )

    def gates(self):
        for number in (1, 2, 3, 4):
            self.task(f"task-limit-{number}", shop.export, "acme", number, until="running" if number < 3 else None)
            self.task(f"task-rate-{number}", shop.text, number, until="completed" if number < 3 else None)
        for number in (1, 2):
            own = {"limit": Limit(1, by="tenant"), "until": "running" if number == 1 else None}
            self.task(f"task-own-limit-{number}", shop.export, "globex", number, **own)
        self.task("task-retry-after", shop.call_crm, "acme", until="the end of its RetryAfter")
        self.task("task-behind-hold", shop.call_crm, "acme")
        self.client.pause_list("shop")  # So that a plain task takes a turn beside a lane.
        both = [
            self.task("task-turn", shop.pack, "turn"),
            self.task("task-turn-fair", shop.pack, "turn", fair_by="item"),
        ]
        self.client.resume_list("shop")
        assert [it.result(30) for it in both] == ["turn", "turn"]

    def unique_tasks(self):
        self.task("task-unique", shop.mail, "ann", "from a client")
        for id, user in (("run-follower-1", "ann"), ("run-follower-2", "ann"), ("run-only-follower", "bob")):
            self.run(id, shop.mailing, user)
        debounce = Unique(by="user", debounce=HOUR)
        self.task("task-debounced", shop.mail, "cy", "first", unique=debounce)
        self.client.enqueue(shop.mail.options(unique=debounce), "cy", "last")

    def tokens(self):
        self.task("task-token", shop.approve, until="its token")
        self.task("task-token-heartbeat", shop.approve, until="its token", heartbeat_timeout=HOUR)
        self.task("task-token-cancelled", shop.approve, until="its token").cancel()
        self.run("run-token", shop.approval, "task-token-of-run")
        wait_until(lambda: self.client.task("task-token-of-run").describe().waits_for == "its token")
        self.ids.append("task-token-of-run")

    def entities(self):
        cart = self.run("run-cart", shop.cart, tags=["eu", "gold"], timeout=24 * HOUR)
        cart.update("add", "lamp", id="finished")
        cart.signal("put", "rug", id="once")
        with contextlib.suppress(ResultTimeout):
            cart.update("order", "desk", id="accepted", timeout=1)
        self.reaches(cart, "ActivityTaskScheduled")
        self.run("run-asked", shop.cart)
        self.run("run-errands", shop.errands, "run-errands-cart", until="TimerStarted")
        self.ids += ["run-errands-cart", "run-errands-cart-cancelled"]

    def other_runs(self):
        self.run("run-tagged", shop.packing, "tagged", until="completed", tags=["eu"], priority=5)
        self.run("run-delayed", shop.packing, "delayed", until=None, delay=HOUR)
        retried = self.run("run-retrying", shop.paying, until=None, retry=Retry(attempts=3, delay=HOUR))
        wait_until(lambda: retried.describe().attempt == 2)
        self.run("run-travelling", shop.travelling, EVE, headers={"tenant": "acme"})
        self.run("run-reused", shop.packing, "earlier", until="completed")
        self.run("run-reused", shop.choosing)
        reset = self.run("run-reset", shop.choosing)
        reset.signal("item", "again")
        self.reaches(reset, "ActivityTaskCompleted").reset("start")
        self.reaches(reset, "ActivityTaskCompleted")
        saga = self.run("run-saga", shop.charging)
        self.fleet.sees("charge")
        saga.cancel()
        self.reaches(saga, "ActivityTaskCancelRequested")
        self.run("run-unwinding", shop.packing_many, 104)
        wait_until(lambda: len(self.client.tasks(task_list="bulk")) == 104)

    def parked(self):
        """The shop's worker serves `strays`, and lacks the other app's functions."""
        for number in (1, 2):
            self.task(f"task-parked-{number}", app.add, number, task_list="strays")
        self.task("task-parked-start-by", app.fails_until, "fixed", task_list="strays", schedule_to_start=HOUR)
        self.run("run-parked", app.total, [1], until=None, decider_list="strays")
        wait_until(lambda: {it.name: it.parked for it in self.client.lists()}["strays"] == 3)
        wait_until(lambda: "knows the workflow" in (self.client.run("run-parked").describe().waits_for or ""))

    def rq_jobs(self):
        job = Queue("jobs", connection=self.raw).enqueue("operator.add", 2, 3, job_id="job-completed", result_ttl=-1)
        wait_until(job.return_value)
        self.ids.append(job.id)

    def halted_runs(self):
        """Their only decider leaves before they are cancelled. It stays in its hook, and a client waits for that."""
        flags = ["--decider-only", "--decider-list", "slow", "--host", "spare", "--hook-timeout", HOUR, *LEASE]
        leaving = self.fleet.worker(*flags, "--host-hook", ENDLESS_HOOK, name="leaving", app=SHOP)
        self.client.pause_list("depot")
        runs = [
            self.run("run-halted", shop.packing, "halted", "depot", decider_list="slow"),
            self.run("run-halted-regardless", shop.packing_regardless, "regardless", "depot", decider_list="slow"),
        ]
        guest = self.fleet.background("shutdown", "--worker", "leaving", "--timeout", HOUR, "--id", "shutdown-in-hook")
        incarnation = self.raw.hget(OURS + "names", "leaving").decode()
        wait_until(lambda: self.raw.hexists(f"{OURS}worker:{incarnation}", "election"))
        self.ids.append("shutdown-in-hook")
        runs.append(self.run("run-cancelled-undecided", shop.packing, "undecided", until=None, decider_list="slow"))
        for run in runs:
            run.cancel()
        self.client.resume_list("depot")
        for run in runs[:2]:
            self.stores(f"held:{run.id}")
        return leaving, guest

    def suspects(self):
        """Four suspects fill a worker's processes for them, so two more wait. A restart then waits for the four."""
        fleet = self.fleet
        worker = fleet.worker("risky", "--no-decider", "--concurrency", 4, *LEASE, name="crashing", app=SHOP)
        for numbers in ((1, 2, 3, 4), (5, 6)):
            for number in numbers:
                self.task(f"task-suspect-{number}", shop.carry, str(number), task_list="risky")
            (child,) = {fleet.sees(f"carry {number}")["pid"] for number in numbers}
            os.kill(child, signal.SIGKILL)
            if 1 in numbers:
                alone = [fleet.sees(f"carry {number}", 2)["pid"] for number in numbers]
                os.kill(alone[0], signal.SIGKILL)
                fleet.sees("carry 1", 3)
        wait_until(lambda: self.raw.llen(OURS + "isolated:risky") == 2)
        self.client.quiet(workers=["crashing"])
        self.client.restart(workers=["crashing"], id="restart-open", wait=False)
        wait_until(lambda: any(it.restarting for it in self.client.workers()))
        self.in_background(self.client.restart, workers=["crashing"], id="restart-behind", wait=False)
        wait_until(lambda: any(self.raw.hexists(it, "waits_for") for it in self.raw.keys(OURS + "request:*")))
        self.ids += ["restart-open", "restart-behind"]
        return worker

    def autoscaler(self):
        """It has asked for a worker, which has yet to join."""
        flags = ["--min", 1, "--max", 1, "--wait", 1, "--label", "pool=spare", "--boot-timeout", HOUR]
        process = self.fleet.background("autoscale", *flags, "--scale", "true")
        wait_until(self.client.autoscale_history)
        return process

    def unfinished_business(self):
        """The main worker takes a decision and never makes it, so an update and a query wait."""
        self.task("task-cancelling", shop.carry, "cancelling", until="running")
        wait_until(lambda: self.raw.exists("rq:executions:task-cancelling"))
        pondering = self.run("run-deciding", shop.pondering)
        pondering.signal("go", "decided")
        self.stores("deciding:*")
        pondering.signal("news")
        self.in_background(self.client.run("run-asked").update, "add", "vase", id="waiting", timeout=10)
        self.in_background(self.client.run("run-cart").query, "contents")
        self.stores("updates:*")
        self.stores("queried:*")

    def unheard(self):
        """What clients leave when there is no worker to see to it."""
        self.in_background(self.client.task("task-limit-1").stack)
        self.stores("worker:stacks:*")
        self.client.task("task-cancelling").cancel()
        # The run that gives way has more tasks than one call winds up. `terminate` would stay to finish the chore.
        self.run("run-unwinding", shop.packing, "successor", until=None, if_open="terminate")

    def in_background(self, function, *args, **kwargs):
        def call():
            with contextlib.suppress(ClockoutError):  # No answer will come.
                function(*args, **kwargs)

        threading.Thread(target=call, daemon=True).start()
